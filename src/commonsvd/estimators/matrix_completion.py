"""The rating model as a scikit-learn regressor."""

from typing import ClassVar

from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED

from commonsvd.applications.completion.ratings.matrix_completion import RatingModel
from commonsvd.applications.completion.ratings.observations import check_ratings
from commonsvd.applications.estimator import check_is_fitted
from commonsvd.estimators.applications import ApplicationEstimator
from commonsvd.types import Data


class MatrixCompletion(RatingModel, RegressorMixin, ApplicationEstimator):
    """Predicts ratings and recommends items, from ratings with any ids, on any scale.

    It also recommends from events without ratings, such as clicks and purchases.

    The model keeps every user's ratings, because `recommend` needs them. So does a
    file that it is saved to.

    Parameters
    ----------
    rank : int, optional
        Factors for each user and item. By default "bayes" takes 14, or 30 on rich
        data, and shrinks those that it does not need; the other methods choose on
        held-out ratings. For events it is the most directions of the ranking (128).
    method : {"bayes", "svd", "gradient"}, default "bayes"
        "bayes" for Gibbs sampling, "svd" to fill and truncate, or "gradient" for
        gradient descent.
    counts : bool, default False
        The values given to `fit`, or those of a sparse matrix, are numbers of events
        and not ratings.
    max_iter : int, optional
        The number of sweeps of "bayes" (64, or 40 above three million ratings), or the
        most passes of the other methods (200).
    random_state : int, Generator or None, default 0
        Seed of the sampler and of the held-out ratings.

    Attributes
    ----------
    users_, items_ : ndarray of shape (n_users,) and (n_items,)
        The ids, in the order of the rows and columns of `history_`.
    feature_names_in_ : ndarray of shape (2,)
        The names of the two columns, if `fit` was given a frame. Later frames are read
        by them.
    history_ : csr_array of shape (n_users, n_items)
        The ratings, or the numbers of events, as a sparse matrix.
    events_ : bool
        Whether the model was fitted to events. It then predicts no ratings.
    rank_, n_iter_ : int
        The rank, and the number of sweeps or passes.
    n_repeats_ : int
        How many ratings the last `fit` or `fold_in` dropped for a later one of the
        same pair, or how many events it added to an earlier one.

    Examples
    --------
    >>> pairs = [("ann", "tea"), ("ann", "jam"), ("bo", "tea"), ("bo", "jam")]
    >>> pairs.append(("cy", "tea"))
    >>> MatrixCompletion().fit(pairs, [5, 4, 4, 5, 5]).recommend("cy", 1)
    ['jam']
    """

    # To scikit-learn's routing, any argument but X and y would be metadata.
    __metadata_request__fit: ClassVar = {"pairs": UNUSED, "ratings": UNUSED}
    __metadata_request__predict: ClassVar = {"pairs": UNUSED}
    __metadata_request__score: ClassVar = {"pairs": UNUSED, "ratings": UNUSED}

    @property
    def n_features_in_(self) -> int:
        check_is_fitted(self)
        return 2  # a user's id and an item's

    def score(self, pairs: Data, ratings: ArrayLike) -> float:
        """The share of the ratings' variance that the predictions explain (R²).

        Parameters
        ----------
        pairs : array_like of shape (N, 2)
            User and item ids.
        ratings : array_like of shape (N,)
            The true ratings.

        Returns
        -------
        float
        """
        from sklearn.metrics import r2_score  # slow to import

        _, actual = check_ratings(pairs, ratings, self._column_names)
        predicted = self._mean(*self._find(pairs))
        standardise = self.scaling_.standardise  # so that no square overflows
        return float(r2_score(standardise(actual), standardise(predicted)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = False  # a sparse matrix holds its own ratings
        tags.input_tags.categorical = True
        tags.input_tags.string = True
        return tags
