"""Predicting ratings and recommending items."""

import math
import warnings
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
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

if TYPE_CHECKING:
    import pandas as pd

METHODS = ("bayes", "svd", "gradient")
_TEXTBOOK = {"svd": textbook.fill_and_truncate, "gradient": textbook.gradient_descent}
_PASSES = 200
_SWEEPS, _FEW_SWEEPS, _MANY_RATINGS = 64, 40, 3_000_000
_SMALL_RANK, _LARGE_RANK, _RICH_DATA = (
    14,
    30,
    25,
)  # the last is a number of ratings for each user and item
_TILT = 0.4  # for each standard deviation of the predicted rating
_BYTES_PER_RATING = 80


class RatingModel(ApplicationModel):
    """Factors of users and items. `commonsvd.MatrixCompletion` documents it."""

    _stored = (
        "users_", "items_", "history_", "scaling_", "user_side_", "item_side_", "ranking_", "n_iter_", "n_repeats_",
    )  # fmt: skip

    def __init__(
        self,
        rank: int | None = None,
        *,
        method: str = "bayes",
        max_iter: int | None = None,
        random_state: int = 0,
    ) -> None:
        self.rank = rank
        self.method = method
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, pairs: Any, ratings: Any = None) -> Self:
        """Learn from ratings. Where a user rated an item more than once, the last rating counts.

        Args:
            pairs: (N, 2) user and item ids, as an array, a data frame or a list. Or a sparse matrix of ratings.
            ratings: N numbers.
        """
        check_choice(self.method, "method", METHODS)
        pairs = as_pandas(pairs)
        columns, values = check_ratings(pairs, ratings)
        require_memory(
            _BYTES_PER_RATING * len(values),
            "Fitting these ratings",
            "use a sample of the users",
        )
        (users, rows), (items, places) = (
            Ids(np.empty(0), side).extended(columns[side]) for side in (0, 1)
        )
        history = last_ratings(
            rows, places, values, (len(users.values), len(items.values))
        )
        del rows, places
        self.scaling_, self.user_side_, self.item_side_, self.n_iter_ = self._factorise(
            history
        )
        for name in ("ranking_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        if hasattr(pairs, "iloc"):
            self.feature_names_in_ = np.array(list(map(str, pairs.columns)), object)
        self._remember(users, items, history, len(values) - history.nnz)
        return self

    def _factorise(
        self, history: csr_array
    ) -> tuple[Scaling, factors.Side, factors.Side, int]:
        most = min(history.shape)
        rank = None if self.rank is None else check_count(self.rank, "rank", most=most)
        max_iter = (
            None if self.max_iter is None else check_count(self.max_iter, "max_iter")
        )
        size = (
            40 * sum(history.shape) * ((rank or _LARGE_RANK) + 20)
            + 256 * (rank or 0) ** 2
        )
        require_memory(size, "The factors", "use a smaller rank")
        scaling = find_scaling(history.data)
        matrix = with_values(
            history, scaling.standardise(history.data).astype(np.float32)
        )
        with single_blas():  # the sampler would magnify a difference in rounding
            if self.method != "bayes":
                method = _TEXTBOOK[self.method]
                return scaling, *textbook.fit_on_held_out(
                    method, matrix, rank, max_iter or _PASSES, self._rng()
                )
            rank = rank or min(
                most,
                _LARGE_RANK
                if history.nnz > _RICH_DATA * sum(history.shape)
                else _SMALL_RANK,
            )
            sweeps = max_iter or (
                _FEW_SWEEPS if history.nnz > _MANY_RATINGS else _SWEEPS
            )
            return scaling, *sample_factors(matrix, rank, sweeps, self._rng()), sweeps

    def _rng(self) -> np.random.Generator:
        return check_seed(self.random_state)

    def _remember(
        self, users: Ids, items: Ids, history: csr_array, repeats: int
    ) -> None:
        self.users_, self.items_, self.history_, self.n_repeats_ = (
            users.values,
            items.values,
            history,
            repeats,
        )
        self._ids = users, items
        self.__dict__.pop("_popularity", None)
        if repeats:
            message = f"{repeats} of the ratings repeat a pair of user and item: the last of each counts"
            warnings.warn(message, UserWarning, stacklevel=3)

    @cached_property
    def _ids(self) -> tuple[Ids, Ids]:
        check_is_fitted(self)
        return Ids(self.users_, 0), Ids(self.items_, 1)

    @cached_property
    def _popularity(self) -> np.ndarray:
        return np.bincount(self.history_.indices, minlength=len(self.items_))

    @cached_property
    def ranking_(self) -> Ranking:
        """The model behind `recommend`. It is fitted when it is first needed, which saving counts as."""
        with single_blas():
            return fit_ranking(self.history_, self._rng())

    @property
    def _names(self) -> Any:
        return getattr(self, "feature_names_in_", None)

    @property
    def rank_(self) -> int:
        return self.user_side_.vectors.shape[1] - 1

    def predict(self, pairs: Any, *, return_std: bool = False) -> Any:
        """The expected ratings, within the range seen in `fit`. Warns if a user or an item is unseen.

        Args:
            pairs: (N, 2) user and item ids.
            return_std: Also return the standard deviation of each rating around its prediction.
        """
        rows, columns = self._find(pairs)
        if unseen := np.count_nonzero((rows < 0) | (columns < 0)):
            message = (
                f"{unseen} of {len(rows)} pairs have an unseen user or item, and are predicted from what is known "
                "of the other: predict_table shows which"
            )
            warnings.warn(message, AccuracyWarning, stacklevel=2)
        return (
            (self._mean(rows, columns), self._std(rows, columns))
            if return_std
            else self._mean(rows, columns)
        )

    def predict_table(self, pairs: Any) -> "pd.DataFrame":
        """A row for each of the (N, 2) `pairs`, with `prediction`, `std`, `unseen_user` and `unseen_item`."""
        import pandas as pd

        rows, columns = self._find(pairs)
        table = {
            "prediction": self._mean(rows, columns),
            "std": self._std(rows, columns),
        }
        index = pairs.index if isinstance(pairs, pd.DataFrame) else None
        return pd.DataFrame(
            {**table, "unseen_user": rows < 0, "unseen_item": columns < 0}, index
        )

    def _find(self, pairs: Any) -> list[np.ndarray]:
        return [
            ids.find(column)
            for ids, column in zip(
                self._ids, id_columns(pairs, self._names), strict=True
            )
        ]

    def _mean(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        standard = factors.predict(
            self.user_side_.vectors, self.item_side_.vectors, rows, columns
        )
        return self.scaling_.restore(standard, clip=True).astype(self.history_.dtype)

    def _std(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        users, items = self.user_side_, self.item_side_
        variance = (
            users.noise[rows] * items.noise[columns]
            + users.doubt[rows]
            + items.doubt[columns]
        )
        with np.errstate(over="ignore"):
            std = np.sqrt(variance, dtype=np.float64) * self.scaling_.spread
        return within_range(std, self.history_.dtype).astype(self.history_.dtype)

    def knows_user(self, user: Any) -> bool:
        """Whether the model has ratings by this user."""
        return self._ids[0].find_one(user) >= 0

    def knows_item(self, item: Any) -> bool:
        """Whether the model has ratings of this item."""
        return self._ids[1].find_one(item) >= 0

    def recommend(self, user: Any, k: int = 10, *, return_ratings: bool = False) -> Any:
        """The ids of up to `k` items that the user has not rated, best first.

        Args:
            user: An id. An unseen user gets the most rated items, with a warning.
            k: The length of the list.
            return_ratings: Also return the items' predicted ratings and their standard deviations.
        """
        k, row = check_count(k, "k"), self._ids[0].find_one(user)
        if row < 0:
            warnings.warn(
                f"user {user!r} is unseen: these are the most rated items",
                AccuracyWarning,
                stacklevel=2,
            )
        scores = self._popularity if row < 0 else self._scores(row)
        best = np.array(best_first(scores, k, -np.inf), np.intp)
        items, rows = self.items_[best].tolist(), np.full(len(best), row)
        return (
            (items, self._mean(rows, best), self._std(rows, best))
            if return_ratings
            else items
        )

    def _scores(self, row: int) -> np.ndarray:
        """How likely the user is to choose each item, tilted towards those that they would rate highly."""
        own = slice(*self.history_.indptr[row : row + 2])
        rated, items = self.history_.indices[own], self.item_side_.vectors[:-1]
        chance = self.ranking_.scores(rated, self.history_.data[own], len(items))
        rating = np.einsum(
            "ij,j->i", items, np.append(np.float32(1), self.user_side_.vectors[row, 1:])
        )
        tilted = chance * np.exp(_TILT * rating.clip(-5, 5))
        # Popularity decides among the items of which the ranking says nothing.
        scores = np.where(
            np.abs(chance) > 1e-4 * np.abs(chance).max(),
            tilted,
            1e-24 * self._popularity,
        )
        scores[rated] = -np.inf
        return scores

    def fold_in(self, pairs: Any, ratings: Any = None) -> Self:
        """Add new users, or new ratings by known ones, without refitting. No other user's predictions change.

        A new item is remembered as rated, but has no factors until the next `fit`.

        Args:
            pairs: (N, 2) user and item ids.
            ratings: N numbers, on the scale of the fitted ones. One further outside their range than that is wide is
                refused.
        """
        check_is_fitted(self)
        columns, values = check_ratings(pairs, ratings, self._names)
        self._require_on_scale(values)
        (users, rows), (items, places) = (
            ids.extended(column) for ids, column in zip(self._ids, columns, strict=True)
        )
        old = self.history_.tocoo()
        history = last_ratings(
            np.append(old.row, rows),
            np.append(old.col, places),
            np.append(old.data, values.astype(old.dtype)),
            (len(users.values), len(items.values)),
        )
        changed = np.unique(rows)
        own = history[changed]
        own.data = self.scaling_.standardise(own.data)
        user_side, item_side = (
            self.user_side_.grown(len(users.values)),
            self.item_side_.grown(len(items.values)),
        )
        folded = factors.fold_in(
            self.user_side_, item_side, np.diff(self.history_.indptr), own
        )
        for name, part in vars(folded).items():
            getattr(user_side, name)[changed] = part
        # The ranking is settled now, so that it does not depend on whether `recommend` was called before.
        self.user_side_, self.item_side_, self.ranking_ = (
            user_side,
            item_side,
            self.ranking_,
        )
        self._remember(users, items, history, old.nnz + len(values) - history.nnz)
        return self

    def _require_on_scale(self, values: np.ndarray) -> None:
        low, high = float(self.scaling_.low), float(self.scaling_.high)
        reach = high - low or abs(high) or 1
        for row in np.flatnonzero(
            (values < np.float64(low - reach)) | (values > np.float64(high + reach))
        )[:1]:
            raise InputError(
                f"ratings[{row}] is {values[row]:g}, far outside the scale of the fitted ones ({low:g} to {high:g}): "
                "convert the ratings, or fit again"
            )

    def held_out_errors(self) -> dict[str, float]:
        """Fit again without a tenth of the ratings. Returns the RMSE on them of the "model" and of "biases" alone."""
        check_is_fitted(self)
        shown, hidden = observations.hold_out(self.history_, self._rng())
        if shown.nnz == 0:
            raise InputError(
                "one rating is too few to hold any out: fit to more ratings"
            )
        scaling, users, items, _ = self._factorise(shown)
        biases = factors.fit_biases(with_values(shown, scaling.standardise(shown.data)))
        errors, unit = {}, float(self.scaling_.spread) or 1.0
        for name, (left, right) in {
            "model": (users.vectors, items.vectors),
            "biases": biases,
        }.items():
            standard = factors.predict(left, right, entry_rows(hidden), hidden.indices)
            misses = (scaling.restore(standard, clip=True) / 2 - hidden.data / 2) / (
                unit / 2
            )  # halves cannot overflow
            errors[name] = unit * math.sqrt(np.mean(misses**2))
        return errors

    def score(self, pairs: Any, ratings: Any) -> float:
        """The share of the variance of `ratings` that the predictions for `pairs` explain (R²)."""
        from sklearn.metrics import r2_score

        both = (
            check_ratings(pairs, ratings, self._names)[1],
            self._mean(*self._find(pairs)),
        )
        return float(r2_score(*map(self.scaling_.standardise, both)))
