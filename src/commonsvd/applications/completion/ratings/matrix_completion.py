"""Predicting ratings and recommending items."""

import math
import warnings
from collections.abc import Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from commonsvd.applications.completion.frames import as_pandas
from commonsvd.applications.completion.ratings import factors, observations, textbook
from commonsvd.applications.completion.ratings.gibbs import sample_factors
from commonsvd.applications.completion.ratings.observations import (
    Ids,
    check_ratings,
    id_columns,
    last_ratings,
)
from commonsvd.applications.completion.ratings.ranking import Ranking, fit_ranking
from commonsvd.applications.completion.scaling import (
    Scaling,
    find_scaling,
    within_range,
)
from commonsvd.applications.estimator import ApplicationModel, check_is_fitted
from commonsvd.applications.search.index import best_first
from commonsvd.engine.blas import single_blas
from commonsvd.engine.checks import check_choice, check_count, check_seed
from commonsvd.engine.memory import require_memory
from commonsvd.errors import AccuracyWarning, InputError
from commonsvd.linalg.products.sparse_operator import entry_rows, with_values
from commonsvd.types import Data, FloatArray, RandomState

if TYPE_CHECKING:
    import pandas as pd

METHODS = ("bayes", "svd", "gradient")
_TEXTBOOK = {"svd": textbook.fill_and_truncate, "gradient": textbook.gradient_descent}
_TEXTBOOK_PASSES = 200  # a ceiling: the error on held-out ratings stops them sooner

# Gibbs sweeps. With many ratings each sweep is dear and the posterior is narrow.
_SWEEPS = 64
_FEW_SWEEPS = 40
_MANY_RATINGS = 3_000_000

# The sampler's default rank. More factors pay only with many ratings for each id.
_SMALL_RANK = 14
_LARGE_RANK = 30
_RICH_RATINGS_PER_ID = 25

# An item's chance is multiplied by exp(_TILT × its standardised predicted rating),
# which is clipped so that no wild prediction outweighs the chance itself.
_TILT = 0.4
_LARGEST_TILTED_RATING = 5
_NEGLIGIBLE_CHANCE = 1e-4  # beside the largest: the rounding of float32 sums
_POPULARITY_WEIGHT = 1e-24  # so small that it orders only the items without a chance

# Allowances for working memory.
_BYTES_PER_RATING = 80  # the ids, their positions, and the matrix in both orders
_BYTES_PER_FACTOR = 40  # of one user or item: a few float64 copies
_EXTRA_FACTORS = 20  # stand for what each id needs beside its factors
_BYTES_PER_GRAM_ENTRY = 256  # the rank × rank matrices that are held at once


class RatingModel(ApplicationModel):
    """Factors of users and items. `commonsvd.MatrixCompletion` documents it."""

    users_: NDArray[Any]
    items_: NDArray[Any]
    feature_names_in_: NDArray[np.object_]
    history_: csr_array
    scaling_: Scaling
    user_side_: factors.Side
    item_side_: factors.Side
    n_iter_: int
    n_repeats_: int

    _stored = (
        "users_",
        "items_",
        "history_",
        "scaling_",
        "user_side_",
        "item_side_",
        "ranking_",
        "n_iter_",
        "n_repeats_",
    )

    def __init__(
        self,
        rank: int | None = None,
        *,
        method: Literal["bayes", "svd", "gradient"] = "bayes",
        max_iter: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.rank = rank
        self.method = method
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, pairs: Data, ratings: ArrayLike | None = None) -> Self:
        """Learn from ratings.

        Where a user rated an item more than once, the last rating counts.

        Parameters
        ----------
        pairs : array_like of shape (N, 2), or sparse matrix
            User and item ids, as an array, a data frame or a list. Or a sparse matrix
            of ratings.
        ratings : array_like of shape (N,), optional
            The rating of each pair.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If the ids, the ratings or a parameter cannot be used.
        """
        check_choice(self.method, "method", METHODS)
        table = as_pandas(pairs)
        ids, values = check_ratings(table, ratings)
        require_memory(
            _BYTES_PER_RATING * len(values),
            "Fitting these ratings",
            "use a sample of the users",
        )
        users, rows = Ids(np.empty(0), 0).extended(ids[0])
        items, columns = Ids(np.empty(0), 1).extended(ids[1])
        shape = len(users.values), len(items.values)
        history = last_ratings(rows, columns, values, shape)
        del rows, columns  # the factors need their memory

        fitted = self._factorise(history)
        self.scaling_, self.user_side_, self.item_side_, self.n_iter_ = fitted
        for name in ("ranking_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        if hasattr(table, "iloc"):
            self.feature_names_in_ = np.array(list(map(str, table.columns)), object)
        self._remember(users, items, history, len(values) - history.nnz)
        return self

    def _factorise(
        self, history: csr_array
    ) -> tuple[Scaling, factors.Side, factors.Side, int]:
        """The ratings' scaling, the users' and items' factors, and the iterations."""
        rank = None
        if self.rank is not None:
            rank = check_count(self.rank, "rank", most=min(history.shape))
        max_iter = None
        if self.max_iter is not None:
            max_iter = check_count(self.max_iter, "max_iter")
        size = _factor_bytes(history, rank)
        require_memory(size, "The factors", "use a smaller rank")

        scaling = find_scaling(history.data)
        standard = scaling.standardise(history.data).astype(np.float32)
        matrix = with_values(history, standard)
        with single_blas():  # the sampler would magnify a difference in rounding
            if self.method == "bayes":
                rank = rank or _default_rank(history)
                n_iter = max_iter or _default_sweeps(history)
                users, items = sample_factors(matrix, rank, n_iter, self._rng())
            else:
                passes = max_iter or _TEXTBOOK_PASSES
                users, items, n_iter = textbook.fit_on_held_out(
                    _TEXTBOOK[self.method], matrix, rank, passes, self._rng()
                )
        return scaling, users, items, n_iter

    def _rng(self) -> np.random.Generator:
        return check_seed(self.random_state)

    def _remember(
        self, users: Ids, items: Ids, history: csr_array, repeats: int
    ) -> None:
        """Keep the ids and the ratings, and warn of any that were repeated."""
        self.users_ = users.values
        self.items_ = items.values
        self.history_ = history
        self.n_repeats_ = repeats
        self._ids = users, items
        self.__dict__.pop("_popularity", None)
        if repeats:
            message = (
                f"{repeats} of the ratings repeat a pair of user and item: "
                "the last of each counts"
            )
            warnings.warn(message, UserWarning, stacklevel=3)

    @cached_property
    def _ids(self) -> tuple[Ids, Ids]:
        """Look-ups for the users and the items."""
        check_is_fitted(self)
        return Ids(self.users_, 0), Ids(self.items_, 1)

    @cached_property
    def _popularity(self) -> np.ndarray:
        """How many ratings each item has."""
        return np.bincount(self.history_.indices, minlength=len(self.items_))

    @cached_property
    def ranking_(self) -> Ranking:
        """The model behind `recommend`, fitted when it is first needed or saved."""
        with single_blas():
            return fit_ranking(self.history_, self._rng())

    @property
    def _column_names(self) -> Any:
        return getattr(self, "feature_names_in_", None)

    @property
    def rank_(self) -> int:
        return self.user_side_.vectors.shape[1] - 1  # the first column is the bias

    @overload
    def predict(
        self, pairs: Data, *, return_std: Literal[False] = ...
    ) -> FloatArray: ...
    @overload
    def predict(
        self, pairs: Data, *, return_std: Literal[True]
    ) -> tuple[FloatArray, FloatArray]: ...
    @overload
    def predict(
        self, pairs: Data, *, return_std: bool
    ) -> FloatArray | tuple[FloatArray, FloatArray]: ...
    def predict(
        self, pairs: Data, *, return_std: bool = False
    ) -> FloatArray | tuple[FloatArray, FloatArray]:
        """The expected ratings, within the range seen in `fit`.

        Warns if a user or an item is unseen.

        Parameters
        ----------
        pairs : array_like of shape (N, 2)
            User and item ids.
        return_std : bool, default False
            Also return the standard deviation of each rating around its prediction.

        Returns
        -------
        ratings : ndarray of shape (N,)
        std : ndarray of shape (N,)
            Only with `return_std`.

        Raises
        ------
        InputError
            If `pairs` is not two columns of ids.
        """
        rows, columns = self._find(pairs)
        unseen = np.count_nonzero((rows < 0) | (columns < 0))
        if unseen:
            message = (
                f"{unseen} of {len(rows)} pairs have an unseen user or item, and are "
                "predicted from what is known of the other: predict_table shows which"
            )
            warnings.warn(message, AccuracyWarning, stacklevel=2)
        mean = self._mean(rows, columns)
        if return_std:
            return mean, self._std(rows, columns)
        return mean

    def predict_table(self, pairs: Data) -> "pd.DataFrame":
        """Predictions with their uncertainty, as a data frame.

        Parameters
        ----------
        pairs : array_like of shape (N, 2)
            User and item ids.

        Returns
        -------
        pandas.DataFrame
            A row for each pair, with `prediction`, `std`, `unseen_user` and
            `unseen_item`.
        """
        import pandas as pd

        rows, columns = self._find(pairs)
        table = {
            "prediction": self._mean(rows, columns),
            "std": self._std(rows, columns),
            "unseen_user": rows < 0,
            "unseen_item": columns < 0,
        }
        index = pairs.index if isinstance(pairs, pd.DataFrame) else None
        return pd.DataFrame(table, index)

    def _find(self, pairs: Any) -> tuple[np.ndarray, np.ndarray]:
        """The row and column of each pair in `history_`; −1 for an unseen id."""
        users, items = self._ids
        user_ids, item_ids = id_columns(pairs, self._column_names)
        return users.find(user_ids), items.find(item_ids)

    def _mean(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The posterior mean of each rating."""
        standard = factors.predict(
            self.user_side_.vectors, self.item_side_.vectors, rows, columns
        )
        return self.scaling_.restore(standard, clip=True).astype(self.history_.dtype)

    def _std(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Each rating's deviation: its noise, and the factors' posterior variances."""
        users = self.user_side_
        items = self.item_side_
        noise = users.noise[rows] * items.noise[columns]
        variance = noise + users.doubt[rows] + items.doubt[columns]
        with np.errstate(over="ignore"):
            std = np.sqrt(variance, dtype=np.float64) * self.scaling_.spread
        return within_range(std, self.history_.dtype).astype(self.history_.dtype)

    def knows_user(self, user: Hashable) -> bool:
        """Whether the model has ratings by this user.

        Parameters
        ----------
        user : id

        Returns
        -------
        bool
        """
        return self._ids[0].find_one(user) >= 0

    def knows_item(self, item: Hashable) -> bool:
        """Whether the model has ratings of this item.

        Parameters
        ----------
        item : id

        Returns
        -------
        bool
        """
        return self._ids[1].find_one(item) >= 0

    @overload
    def recommend(
        self, user: Hashable, k: int = ..., *, return_ratings: Literal[False] = ...
    ) -> list[Any]: ...
    @overload
    def recommend(
        self, user: Hashable, k: int = ..., *, return_ratings: Literal[True]
    ) -> tuple[list[Any], FloatArray, FloatArray]: ...
    @overload
    def recommend(
        self, user: Hashable, k: int = ..., *, return_ratings: bool
    ) -> list[Any] | tuple[list[Any], FloatArray, FloatArray]: ...
    def recommend(
        self, user: Hashable, k: int = 10, *, return_ratings: bool = False
    ) -> list[Any] | tuple[list[Any], FloatArray, FloatArray]:
        """The ids of up to `k` items that the user has not rated, best first.

        Parameters
        ----------
        user : id
            An unseen user gets the most rated items, with a warning.
        k : int, default 10
            The length of the list.
        return_ratings : bool, default False
            Also return the items' predicted ratings and their standard deviations.

        Returns
        -------
        items : list
        ratings, std : ndarray of shape (len(items),)
            Only with `return_ratings`.

        Raises
        ------
        InputError
            If `k` is not a count.
        """
        k = check_count(k, "k")
        row = self._ids[0].find_one(user)
        if row < 0:
            message = f"user {user!r} is unseen: these are the most rated items"
            warnings.warn(message, AccuracyWarning, stacklevel=2)
            scores = self._popularity
        else:
            scores = self._scores(row)
        best = np.array(best_first(scores, k, -np.inf), np.intp)
        items = self.items_[best].tolist()
        if not return_ratings:
            return items
        rows = np.full(len(best), row)
        return items, self._mean(rows, best), self._std(rows, best)

    def _scores(self, row: int) -> np.ndarray:
        """How likely the user is to choose each item, tilted towards high ratings."""
        own = slice(*self.history_.indptr[row : row + 2])
        rated = self.history_.indices[own]
        items = self.item_side_.vectors[:-1]  # the last row stands for unseen items
        chance = self.ranking_.scores(rated, self.history_.data[own], len(items))

        # The 1 picks each item's bias. The user's own bias would change no order.
        user = np.append(np.float32(1), self.user_side_.vectors[row, 1:])
        rating = np.einsum("ij,j->i", items, user)
        rating = rating.clip(-_LARGEST_TILTED_RATING, _LARGEST_TILTED_RATING)
        tilted = chance * np.exp(_TILT * rating)

        # Popularity decides among the items of which the ranking says nothing.
        size = np.abs(chance)
        is_ranked = size > _NEGLIGIBLE_CHANCE * size.max()
        scores = np.where(is_ranked, tilted, _POPULARITY_WEIGHT * self._popularity)
        scores[rated] = -np.inf
        return scores

    def fold_in(self, pairs: Data, ratings: ArrayLike | None = None) -> Self:
        """Add new users, or new ratings by known ones, without refitting.

        No other user's predictions change. A new item is remembered as rated, but has
        no factors until the next `fit`.

        Parameters
        ----------
        pairs : array_like of shape (N, 2)
            User and item ids.
        ratings : array_like of shape (N,)
            On the scale of the fitted ones.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If a rating is further outside the fitted range than that range is wide.
        """
        check_is_fitted(self)
        ids, values = check_ratings(pairs, ratings, self._column_names)
        self._require_on_scale(values)
        known_users, known_items = self._ids
        users, rows = known_users.extended(ids[0])
        items, columns = known_items.extended(ids[1])
        old = self.history_.tocoo()
        history = last_ratings(
            np.append(old.row, rows),
            np.append(old.col, columns),
            np.append(old.data, values.astype(old.dtype)),
            (len(users.values), len(items.values)),
        )
        user_side, item_side = self._refitted_users(history, np.unique(rows))
        # The ranking is settled from the old ratings, so that it does not depend on
        # whether `recommend` was called before.
        self.ranking_ = self.ranking_
        self.user_side_ = user_side
        self.item_side_ = item_side
        self._remember(users, items, history, old.nnz + len(values) - history.nnz)
        return self

    def _refitted_users(
        self, history: csr_array, changed: np.ndarray
    ) -> tuple[factors.Side, factors.Side]:
        """Both sides, grown to suit `history`, with new factors for these users."""
        own = history[changed]
        own.data = self.scaling_.standardise(own.data)
        user_side = self.user_side_.grown(history.shape[0])
        item_side = self.item_side_.grown(history.shape[1])
        earlier_counts = np.diff(self.history_.indptr)
        folded = factors.fold_in(self.user_side_, item_side, earlier_counts, own)
        for name, part in vars(folded).items():
            getattr(user_side, name)[changed] = part
        return user_side, item_side

    def _require_on_scale(self, values: np.ndarray) -> None:
        """Refuse a rating further outside the fitted range than that is wide."""
        low = float(self.scaling_.low)
        high = float(self.scaling_.high)
        reach = high - low
        if reach == 0:  # all fitted ratings were equal
            reach = abs(high) or 1
        too_low = values < np.float64(low - reach)
        too_high = values > np.float64(high + reach)
        outside = np.flatnonzero(too_low | too_high)
        if len(outside):
            row = outside[0]
            raise InputError(
                f"ratings[{row}] is {values[row]:g}, far outside the scale of the "
                f"fitted ones ({low:g} to {high:g}): convert the ratings, or fit again"
            )

    def held_out_errors(self) -> dict[str, float]:
        """Fit again without a tenth of the ratings, and measure the error on those.

        Returns
        -------
        dict
            The RMSE of the "model", and of "biases" alone.

        Raises
        ------
        InputError
            If the model has only one rating.
        """
        check_is_fitted(self)
        shown, hidden = observations.hold_out(self.history_, self._rng())
        if shown.nnz == 0:
            raise InputError(
                "one rating is too few to hold any out: fit to more ratings"
            )
        scaling, users, items, _ = self._factorise(shown)
        biases = factors.fit_biases(with_values(shown, scaling.standardise(shown.data)))
        candidates = {"model": (users.vectors, items.vectors), "biases": biases}
        unit = float(self.scaling_.spread) or 1.0
        errors = {}
        for name, (left, right) in candidates.items():
            standard = factors.predict(left, right, entry_rows(hidden), hidden.indices)
            predicted = scaling.restore(standard, clip=True)
            # A difference of halves cannot overflow.
            misses = (predicted / 2 - hidden.data / 2) / (unit / 2)
            errors[name] = unit * math.sqrt(np.mean(misses**2))
        return errors


def _factor_bytes(history: csr_array, rank: int | None) -> int:
    """The memory for fitting. None is a rank that has yet to be chosen."""
    per_id = _BYTES_PER_FACTOR * ((rank or _LARGE_RANK) + _EXTRA_FACTORS)
    return per_id * sum(history.shape) + _BYTES_PER_GRAM_ENTRY * (rank or 0) ** 2


def _default_rank(history: csr_array) -> int:
    is_rich = history.nnz > _RICH_RATINGS_PER_ID * sum(history.shape)
    rank = _LARGE_RANK if is_rich else _SMALL_RANK
    return min(rank, *history.shape)


def _default_sweeps(history: csr_array) -> int:
    return _FEW_SWEEPS if history.nnz > _MANY_RATINGS else _SWEEPS
