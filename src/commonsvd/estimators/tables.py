"""What estimators over the rows of a table share: their input and its names."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import Tags

from commonsvd.engine.checks import is_masked_array, is_sparse, require_finite
from commonsvd.engine.labels.axis import Axes
from commonsvd.engine.labels.containers import labels_of, unwrapped
from commonsvd.engine.labels.matching import NOTHING, Expected, matched
from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.resident import in_memory
from commonsvd.engine.sources.source import Source
from commonsvd.engine.sources.sparse import as_csr, sparse_source
from commonsvd.engine.sources.sparse_inputs import (
    backed_runs,
    chunked_runs,
    filled_in,
    gapped_source,
)
from commonsvd.engine.sources.streams import Chunks
from commonsvd.errors import InputError
from commonsvd.estimators.fitted_labels import (
    FITTED,
    fitted_labels,
    in_output_order,
    remember_labels,
)
from commonsvd.kernels.arrays import is_complex
from commonsvd.linalg.svd.lanczos import MAX_ITER
from commonsvd.linalg.svd.subspaces import Stopping
from commonsvd.types import RandomState

FULL_PRECISION = 1e-14  # a tolerance that rounding in float64 still lets a route reach


class TableTransformer(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator
):
    """For estimators with the parameters `tol`, `max_iter` and `random_state`."""

    n_features_in_: int
    feature_names_in_: NDArray[np.object_]
    axis_labels_: Axes
    tol: float
    max_iter: int | None
    random_state: RandomState

    _takes_sparse_runs = False  # sparse rows on disk or in batches, as they are
    _takes_gaps = False
    _takes_complex = False

    def _rows(self, X: Any, *, reset: bool, adding: bool = False) -> Source | Any:
        """A source or a checked CSR matrix.

        The columns are remembered, or put in the order of those remembered.
        """
        expected = NOTHING if reset else Expected(fitted_labels(self), FITTED)
        X = matched(X, "X", expected)
        rows, labels = self._opened(X, expected)
        width = rows.item_shape[0] if isinstance(rows, Source) else rows.shape[1]

        is_unnamed = not labels and not isinstance(X, Source)
        if reset or (adding and width == self.n_features_in_):
            remember_labels(self, labels[1:], reset=reset)
        elif is_unnamed and hasattr(self, "feature_names_in_"):
            message = (
                f"X does not have valid feature names, but {type(self).__name__} "
                "was fitted with feature names"
            )
            warnings.warn(message, UserWarning, stacklevel=3)

        if reset:
            self.n_features_in_ = width
        elif width != self.n_features_in_:
            self._refuse_width(rows, width)
        return rows

    def _opened(self, X: Any, expected: Expected) -> tuple[Source | Any, Axes]:
        if self._takes_gaps:
            X = _with_gaps_as_nan(X)
        if not self._takes_sparse_runs:
            return _read_table(X, expected)
        backed = backed_runs(X, "X")
        if backed is not None:
            backed.labels = labels_of(X)
            return backed, backed.labels
        try:
            table = filled_in(X) if isinstance(X, Iterator) else X
            return _read_table(table, expected, self._takes_complex)
        except InputError:
            # Looking at the first chunk beforehand would cost dense ones a pass.
            chunked = chunked_runs(X, "X")
            if chunked is None:
                raise
            return chunked, ()

    def _refuse_width(self, rows: Source | Any, width: int) -> None:
        values = in_memory(rows) if isinstance(rows, Source) else None
        if values is not None and not self._takes_gaps:
            require_finite(values, "X")  # scikit-learn reports this fault first
        raise InputError(
            f"X has {width} features, but {type(self).__name__} is expecting "
            f"{self.n_features_in_} features as input"
        )

    def _scores(self, X: Any) -> Source:
        """The input of `inverse_transform`, in the order of the components."""
        ordered = in_output_order(X, self)
        scores = as_source(ordered, "X", 2, allow_complex=self._takes_complex)
        width = scores.item_shape[0]
        if width != self._n_features_out:
            raise InputError(
                f"X has {width} columns: pass scores, one column for each of "
                f"{self._n_features_out} components"
            )
        return scores

    def _stopping(self) -> Stopping:
        # To scikit-learn, a tolerance of zero means full precision.
        tol = FULL_PRECISION if self.tol == 0 else self.tol
        max_iter = MAX_ITER if self.max_iter is None else self.max_iter
        return Stopping(tol, max_iter, self.random_state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self._takes_gaps
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def require_columns(shape: tuple[int, ...]) -> None:
    """Refuse a table without columns, in scikit-learn's words."""
    if shape[1:] == (0,):
        raise InputError(
            f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required: "
            "add a column"
        )


def _with_gaps_as_nan(X: Any) -> Any:
    """Masked cells become NaN, and a sparse matrix with NaN a source that allows it."""
    if is_masked_array(X):
        return np.where(np.ma.getmaskarray(X), np.nan, X.data)
    if backed_runs(X, "X") is not None:
        return X
    values = unwrapped(X, "X")
    source = gapped_source(values, "X") if is_sparse(values) else None
    if source is None:
        return X
    source.labels = labels_of(X)
    return source


def _read_table(
    X: Any, expected: Expected, allow_complex: bool = False
) -> tuple[Source | Any, Axes]:
    """The rows as a source or a checked CSR matrix, and the labels of both axes."""
    values = unwrapped(X, "X")
    require_columns(tuple(getattr(values, "shape", ())))
    if is_sparse(values):
        rows = as_csr(values, "X", allow_complex=allow_complex)
        # The routes that keep rows sparse are for real ones.
        return sparse_source(rows, "X") if is_complex(rows) else rows, labels_of(X)
    # A stream's chunks are matched as they come. Any other input is in order already.
    is_stream = isinstance(X, Chunks | Iterator)
    expected = expected if is_stream else NOTHING
    rows = as_source(X, "X", 2, allow_complex=allow_complex, expected=expected)
    return rows, rows.labels
