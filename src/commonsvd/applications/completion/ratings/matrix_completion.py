"""Predicting ratings and recommending items."""

import warnings
from collections.abc import Callable, Hashable, Iterable
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from commonsvd.applications.completion.frames import as_pandas
from commonsvd.applications.completion.ratings import factors, observations, textbook
from commonsvd.applications.completion.ratings.gibbs import sample_factors
from commonsvd.applications.completion.ratings.lists import Lister
from commonsvd.applications.completion.ratings.observations import (
    Ids,
    are_many,
    check_ratings,
    flat_ids,
    id_columns,
    last_ratings,
    summed_counts,
)
from commonsvd.applications.completion.ratings.ranking import Ranking, fit_ranking
from commonsvd.applications.completion.ratings.validation import Trial
from commonsvd.applications.completion.scaling import (
    Scaling,
    find_scaling,
    within_range,
)
from commonsvd.applications.estimator import ApplicationModel, check_is_fitted
from commonsvd.engine.blas import single_blas
from commonsvd.engine.checks import (
    check_choice,
    check_count,
    check_flag,
    check_seed,
    is_sparse,
)
from commonsvd.engine.memory import require_memory
from commonsvd.errors import AccuracyWarning, InputError
from commonsvd.linalg.products.sparse_operator import with_values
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
    events_: bool = False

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
        "events_",
    )

    def __init__(
        self,
        rank: int | None = None,
        *,
        method: Literal["bayes", "svd", "gradient"] = "bayes",
        counts: bool = False,
        max_iter: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.rank = rank
        self.method = method
        self.counts = counts
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, pairs: Data, ratings: ArrayLike | None = None) -> Self:
        """Learn from ratings, or from events such as clicks and purchases.

        Where a user rated an item more than once, the last rating counts. Repeated
        events add up.

        Parameters
        ----------
        pairs : array_like of shape (N, 2), or sparse matrix
            User and item ids, as an array, a data frame or a list. Or a sparse matrix
            of ratings.
        ratings : array_like of shape (N,), optional
            The rating of each pair or, with the parameter `counts`, its number of
            events. Without them, each pair is one event.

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
        events = check_flag(self.counts, "counts") or (
            ratings is None and not is_sparse(pairs)
        )
        ids, values = check_ratings(table, ratings, events=events)
        require_memory(
            _BYTES_PER_RATING * len(values),
            "Fitting these ratings",
            "use a sample of the users",
        )
        users, rows = Ids(np.empty(0), 0).extended(ids[0])
        items, columns = Ids(np.empty(0), 1).extended(ids[1])
        shape = len(users.values), len(items.values)
        history = _matrix_of(events)(rows, columns, values, shape)
        del rows, columns  # the factors need their memory

        self._fit_matrix(history, events)
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(table, "iloc"):
            self.feature_names_in_ = np.array(list(map(str, table.columns)), object)
        self._remember(users, items, history, len(values) - history.nnz)
        return self

    def _fit_matrix(self, history: csr_array, events: bool) -> None:
        fitted = self._factorise(history, events)
        self.scaling_, self.user_side_, self.item_side_, self.n_iter_ = fitted
        self.history_ = history
        self.events_ = events
        for name in ("ranking_", "_lister"):
            self.__dict__.pop(name, None)
        if events:  # whose only model this is
            self.ranking_ = self._fit_ranking(self.rank)

    def _factorise(
        self, history: csr_array, events: bool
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

        if events:  # each counts as a rating of one, which needs no factors
            sides = [factors.plain_side(np.zeros((side, 1))) for side in history.shape]
            return Scaling(1.0, 0.0, 1.0, 1.0), sides[0], sides[1], 0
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
        self.__dict__.pop("_lister", None)
        if repeats and not self.events_:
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
    def _lister(self) -> Lister:
        return Lister(self.history_, self.ranking_, self.user_side_, self.item_side_)

    @cached_property
    def ranking_(self) -> Ranking:
        """The model behind `recommend`, fitted when it is first needed or saved."""
        return self._fit_ranking()

    def _fit_ranking(self, rank: int | None = None) -> Ranking:
        with single_blas():
            return fit_ranking(self.history_, self._rng(), self.events_, rank)

    @property
    def _column_names(self) -> Any:
        return getattr(self, "feature_names_in_", None)

    @property
    def rank_(self) -> int:
        if self.events_:
            return self.ranking_.vectors.shape[1]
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
        self._warn_of_events()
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
        self._warn_of_events()
        table = {
            "prediction": self._mean(rows, columns),
            "std": self._std(rows, columns),
            "unseen_user": rows < 0,
            "unseen_item": columns < 0,
        }
        index = pairs.index if isinstance(pairs, pd.DataFrame) else None
        return pd.DataFrame(table, index)

    def _warn_of_events(self) -> None:
        if self.events_:
            message = (
                "the model was fitted to events, so every predicted rating is 1: "
                "use recommend, or pass ratings to fit"
            )
            warnings.warn(message, AccuracyWarning, stacklevel=3)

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
        self, user: Any, k: int = ..., *, return_ratings: Literal[False] = ...
    ) -> list[Any]: ...
    @overload
    def recommend(
        self, user: Hashable, k: int = ..., *, return_ratings: Literal[True]
    ) -> tuple[list[Any], FloatArray, FloatArray]: ...
    @overload
    def recommend(self, user: Any, k: int = ..., *, return_ratings: bool) -> Any: ...
    def recommend(self, user: Any, k: int = 10, *, return_ratings: bool = False) -> Any:
        """The ids of up to `k` items that the user has not yet chosen, best first.

        Parameters
        ----------
        user : id, or array_like of ids
            Many users, such as `users_`, get a list each. An unseen user gets the most
            popular items, with a warning.
        k : int, default 10
            The length of a list.
        return_ratings : bool, default False
            Also return the items' predicted ratings and their standard deviations.

        Returns
        -------
        items : list
            For many users, a list of such lists.
        ratings, std : ndarray of shape (len(items),)
            Only with `return_ratings`. For many users, a list of each.

        Raises
        ------
        InputError
            If `k` is not a count.
        """
        is_batch = are_many(user)
        _, rows, lists = self._lists(user if is_batch else [user], k)
        results = [[self.items_[best].tolist() for best in lists]]
        if return_ratings:
            self._warn_of_events()
            places = [
                (np.full(len(best), row), best)
                for row, best in zip(rows, lists, strict=True)
            ]
            results.append([self._mean(*pairs) for pairs in places])
            results.append([self._std(*pairs) for pairs in places])
        if not is_batch:
            results = [result[0] for result in results]
        return tuple(results) if return_ratings else results[0]

    def recommend_table(
        self, users: Iterable[Hashable] | None = None, k: int = 10
    ) -> "pd.DataFrame":
        """The lists of many users, as one data frame.

        Parameters
        ----------
        users : array_like of ids, optional
            By default, all.
        k : int, default 10
            The length of a list.

        Returns
        -------
        pandas.DataFrame
            A row for each recommendation, with `user`, `rank` (from 1) and `item`, for
            ratings `prediction` and `std`, and `unseen_user`.
        """
        import pandas as pd

        check_is_fitted(self)
        if users is None:
            users = self.users_
        asked, rows, lists = self._lists(users if are_many(users) else [users], k)
        owners = np.repeat(np.arange(len(lists)), [len(best) for best in lists])
        columns = np.concatenate([np.empty(0, np.intp), *lists])
        table = {
            "user": np.array(asked, object)[owners],
            "rank": np.arange(len(owners)) - np.searchsorted(owners, owners) + 1,
            "item": self.items_[columns],
        }
        if not self.events_:
            table["prediction"] = self._mean(rows[owners], columns)
            table["std"] = self._std(rows[owners], columns)
        table["unseen_user"] = rows[owners] < 0
        return pd.DataFrame(table).infer_objects()

    def _lists(
        self, users: Any, k: int
    ) -> tuple[list[Any], np.ndarray, list[np.ndarray]]:
        """The users' ids, their rows, and the columns of the best items for each."""
        k = check_count(k, "k")
        asked = flat_ids(users)
        rows = np.array([self._ids[0].find_one(user) for user in asked], np.intp)
        unseen = np.flatnonzero(rows < 0)
        if len(unseen):
            others = f", as are {len(unseen) - 1} more" if len(unseen) > 1 else ""
            message = (
                f"user {asked[unseen[0]]!r} is unseen{others}: "
                "these are the most rated items"
            )
            warnings.warn(message, AccuracyWarning, stacklevel=3)
        return asked, rows, self._lister.for_users(rows, k)

    @overload
    def similar_items(
        self, item: Hashable, k: int = ..., *, return_similarity: Literal[False] = ...
    ) -> list[Any]: ...
    @overload
    def similar_items(
        self, item: Hashable, k: int = ..., *, return_similarity: Literal[True]
    ) -> tuple[list[Any], FloatArray]: ...
    def similar_items(
        self, item: Hashable, k: int = 10, *, return_similarity: bool = False
    ) -> list[Any] | tuple[list[Any], FloatArray]:
        """The ids of up to `k` other items that the same users choose, closest first.

        Parameters
        ----------
        item : id
        k : int, default 10
            The length of the list.
        return_similarity : bool, default False
            Also return the similarities, from 0 to 1: cosines, shrunk where few users
            have chosen both items.

        Returns
        -------
        items : list
        similarity : ndarray of shape (len(items),)
            Only with `return_similarity`.

        Raises
        ------
        InputError
            If the item is unseen, or `k` is not a count.
        """
        k = check_count(k, "k")
        column = self._ids[1].find_one(item)
        if column < 0:
            raise InputError(f"item {item!r} is unseen: give the id of a fitted one")
        best, similarities = self._lister.like_item(column, k)
        items = self.items_[best].tolist()
        return (items, similarities) if return_similarity else items

    def fold_in(self, pairs: Data, ratings: ArrayLike | None = None) -> Self:
        """Add new users, or new ratings by known ones, without refitting.

        No other user's predictions change. A new item is remembered as rated, but has
        no factors until the next `fit`.

        Parameters
        ----------
        pairs : array_like of shape (N, 2)
            User and item ids.
        ratings : array_like of shape (N,), optional
            On the scale of the fitted ones. A model of events takes counts or nothing,
            and adds them to those that it has.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If a rating is further outside the fitted range than that range is wide.
        """
        check_is_fitted(self)
        ids, values = check_ratings(pairs, ratings, self._column_names, self.events_)
        self._require_on_scale(values)
        known_users, known_items = self._ids
        users, rows = known_users.extended(ids[0])
        items, columns = known_items.extended(ids[1])
        old = self.history_.tocoo()
        history = _matrix_of(self.events_)(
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
        user_side = self.user_side_.grown(history.shape[0])
        item_side = self.item_side_.grown(history.shape[1])
        if self.events_:
            return user_side, item_side
        own = history[changed]
        own.data = self.scaling_.standardise(own.data)
        earlier_counts = np.diff(self.history_.indptr)
        folded = factors.fold_in(self.user_side_, item_side, earlier_counts, own)
        for name, part in vars(folded).items():
            getattr(user_side, name)[changed] = part
        return user_side, item_side

    def _require_on_scale(self, values: np.ndarray) -> None:
        """Refuse a rating further outside the fitted range than that is wide."""
        if self.events_:
            return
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
            If the model has only one rating, or was fitted to events.
        """
        if self.events_:
            raise InputError("events have no ratings to miss: use held_out_ranking")
        return self._trial().errors()

    def held_out_ranking(self, k: int = 10) -> dict[str, float]:
        """Fit again without a tenth of the pairs, and look for those in the lists.

        Of ratings, only those at or above the mean are looked for.

        Parameters
        ----------
        k : int, default 10
            The length of a list.

        Returns
        -------
        dict
            The "recall" and the "ndcg", as means over the users with such pairs (at
            most 5,000; NaN if there is none). "popular_recall" and "popular_ndcg" are
            those of listing the most popular items that are new to each user.

        Raises
        ------
        InputError
            If the model has only one pair, or `k` is not a count.
        """
        k = check_count(k, "k")
        return self._trial().ranking(k, self._rng())

    def _held_out(self, k: int) -> dict[str, float]:
        """Both `held_out_ranking` and any `held_out_errors`, from one further fit."""
        trial = self._trial()
        errors = {} if self.events_ else trial.errors()
        return errors | trial.ranking(k, self._rng())

    def _trial(self) -> Trial:
        check_is_fitted(self)
        shown, hidden = observations.hold_out(self.history_, self._rng())
        if shown.nnz == 0:
            raise InputError(
                "one rating is too few to hold any out: fit to more ratings"
            )
        model = copy(self)
        model._fit_matrix(shown, self.events_)
        return Trial(model, hidden)


def _matrix_of(events: bool) -> Callable[..., csr_array]:
    return summed_counts if events else last_ratings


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
