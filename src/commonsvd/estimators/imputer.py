"""`complete` as a scikit-learn transformer."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from commonsvd.applications.completion.gapped_tables import GappedTable, open_gapped
from commonsvd.applications.completion.tables.fitting import (
    FillOptions,
    fill_rows,
    fit_and_fill,
)
from commonsvd.applications.completion.tables.report import (
    CompletionReport,
    warn_of_doubts,
)
from commonsvd.applications.completion.tables.table_model import TableModel
from commonsvd.applications.estimator import check_is_fitted
from commonsvd.engine.labels.axis import Axes
from commonsvd.engine.labels.containers import labels_of
from commonsvd.engine.labels.matching import Expected, matched
from commonsvd.errors import InputError
from commonsvd.estimators.applications import ApplicationEstimator
from commonsvd.estimators.fitted_labels import FITTED, fitted_labels, remember_labels
from commonsvd.estimators.tables import require_columns
from commonsvd.types import Data, RandomState


class Imputer(OneToOneFeatureMixin, TransformerMixin, ApplicationEstimator):
    """Learns the model of `complete` from one table, and fills the gaps of others.

    The fitted table need not have gaps. Each new row is filled by itself. A table
    comes back as its own kind, with its labels, its text and its known cells.

    Parameters
    ----------
    rank : int, optional
        The number of factors besides the column means. By default it is chosen on
        held-out cells.
    n_clusters : int, optional
        The number of clusters of rows; 1 for no mixture. By default it is chosen on
        held-out cells, or is 1 if `rank` is given.
    tol : float, default 0.01
        Stop when an iteration moves the values by less than this share of the noise.
    max_iter : int, default 500
        The most iterations.
    random_state : int, Generator, RandomState or None, default 0
        Seed for the choice of held-out cells, and the starts of the clusters.

    Attributes
    ----------
    rank_, n_clusters_ : int
        The rank and the number of clusters that were used.
    error_ : float
        The RMSE on held-out cells, in standard deviations of the columns. Rows with
        more gaps than the fitted ones are filled less well.
    n_iter_ : int
        Iterations of the low-rank model's final fit.
    numeric_columns_ : ndarray
        The positions of the columns that are used and filled.
    n_features_in_ : int
        The number of columns, with those of text.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if all are strings. Later frames are read by them.

    Examples
    --------
    >>> imputer = Imputer().fit(np.outer(np.arange(1.0, 9), [1, 2, 3, 4]))
    >>> print(imputer.transform([[10, np.nan, 30, np.nan]]).round(3))
    [[10. 20. 30. 40.]]
    """

    model_: TableModel
    numeric_columns_: NDArray[np.intp]
    error_: float
    n_iter_: int
    n_features_in_: int
    feature_names_in_: NDArray[np.object_]
    axis_labels_: Axes

    _stored = ("model_", "numeric_columns_", "error_", "n_iter_", "axis_labels_")

    def __init__(
        self,
        rank: int | None = None,
        *,
        n_clusters: int | None = None,
        tol: float = 1e-2,
        max_iter: int = 500,
        random_state: RandomState = 0,
    ) -> None:
        self.rank = rank
        self.n_clusters = n_clusters
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    @property
    def rank_(self) -> int:
        return self.model_.rank

    @property
    def n_clusters_(self) -> int:
        return self.model_.n_clusters

    def fit(self, X: Data, y: ArrayLike | None = None) -> Self:
        """Learn from the known cells.

        Parameters
        ----------
        X : array_like, data frame or tensor of shape (m, n)
            A table whose gaps, if any, are NaN, null or masked.
        y : ignored

        Returns
        -------
        self

        Raises
        ------
        InputError
            As `complete` does, whose warnings it also gives.
        """
        _, report = self._fit_quietly(X)
        warn_of_doubts(report, self.max_iter)
        return self

    def fit_transform(self, X: Data, y: ArrayLike | None = None) -> Any:
        """Fit, and return what `complete` would.

        Parameters
        ----------
        X : array_like, data frame or tensor of shape (m, n)
        y : ignored

        Returns
        -------
        ndarray, data frame or tensor of shape (m, n)
        """
        filled, report = self._fit_quietly(X)
        warn_of_doubts(report, self.max_iter)
        return filled

    def transform(self, X: Data) -> Any:
        """Fill the gaps of any rows, in a copy.

        Parameters
        ----------
        X : array_like, data frame or tensor of shape (m, n)
            Labelled columns may come in any order. A column may be all gaps.

        Returns
        -------
        ndarray, data frame or tensor of shape (m, n)
            With the columns in the fitted order.

        Raises
        ------
        InputError
            If the columns are not those of the fit, or hold an infinity.

        Warns
        -----
        AccuracyWarning
            To name a known cell that contradicts its row, and so is not used.
        """
        check_is_fitted(self)
        filled, report = fill_rows(self.model_, self._new_rows(X))
        warn_of_doubts(report, self.max_iter)
        return filled

    def _fit_quietly(self, X: Any) -> tuple[Any, CompletionReport]:
        require_columns(tuple(getattr(X, "shape", ())))
        table = open_gapped(X, "X")
        options = FillOptions(**self.get_params())
        filled, report, self.model_ = fit_and_fill(table, options, for_new_rows=True)
        self.numeric_columns_ = np.array(table.places)
        self.error_ = report.error
        self.n_iter_ = report.n_iter
        self.n_features_in_ = table.width
        remember_labels(self, labels_of(X)[1:], reset=True)
        return table.restore(filled), report

    def _new_rows(self, X: Any) -> GappedTable:
        if _is_vector(X):
            raise InputError(
                "X is a vector. Reshape your data into a table of one row, "
                "as [row] or frame.iloc[[k]]"
            )
        X = matched(X, "X", Expected(fitted_labels(self), FITTED))
        labels = labels_of(X)
        if not labels and hasattr(self, "feature_names_in_"):
            message = (
                "X does not have valid feature names, but Imputer was fitted with "
                "feature names"
            )
            warnings.warn(message, UserWarning, stacklevel=4)
        if len(labels) == 2 and labels[1]:
            self._require_width(len(labels[1]))
        table = open_gapped(X, "X", self.numeric_columns_.tolist())
        self._require_width(table.width)
        if len(table.places) != len(self.numeric_columns_):
            raise InputError("the fitted table had columns of text: pass a data frame")
        return table

    def _require_width(self, width: int) -> None:
        if width != self.n_features_in_:
            raise InputError(
                f"X has {width} features, but Imputer is expecting "
                f"{self.n_features_in_} features as input"
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _is_vector(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return bool(X) and np.ndim(X[0]) == 0
    return getattr(X, "ndim", None) == 1
