"""What estimators over the rows of a table share: their input, and their columns' names."""

import warnings
from collections.abc import Iterator
from typing import Any

from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)

from commonsvd.engine.checks import is_sparse, require_finite
from commonsvd.engine.labels.containers import labels_of, unwrapped
from commonsvd.engine.labels.matching import NOTHING, Expected, matched
from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.source import Source
from commonsvd.engine.sources.streams import Chunks
from commonsvd.errors import InputError
from commonsvd.estimators.fitted_labels import (
    FITTED,
    fitted_labels,
    in_output_order,
    remember_labels,
)
from commonsvd.linalg.products.operators import in_memory
from commonsvd.linalg.products.sparse_operator import as_csr
from commonsvd.linalg.svd.lanczos import MAX_ITER
from commonsvd.linalg.svd.subspaces import Stopping


class TableTransformer(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator
):
    """For estimators with the parameters `tol`, `max_iter` and `random_state`."""

    n_features_in_: int
    tol: float
    max_iter: int | None
    random_state: Any

    def _rows(self, X: Any, *, reset: bool, adding: bool = False) -> Source | Any:
        """A source or a checked CSR matrix. The columns are remembered, or put in the order of those remembered."""
        expected = NOTHING if reset else Expected(fitted_labels(self), FITTED)
        X = matched(X, "X", expected)
        values = unwrapped(X, "X")
        if (shape := tuple(getattr(values, "shape", ())))[1:] == (0,):
            raise InputError(
                f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required: add a column"
            )
        if is_sparse(values):
            rows, labels = as_csr(values, "X"), labels_of(X)
        else:
            rows = as_source(
                X,
                "X",
                2,
                expected=expected if isinstance(X, Chunks | Iterator) else NOTHING,
            )
            labels = rows.labels
        width = rows.item_shape[0] if isinstance(rows, Source) else rows.shape[1]
        if reset or (adding and width == self.n_features_in_):
            remember_labels(self, labels[1:], reset=reset)
        elif (
            hasattr(self, "feature_names_in_")
            and not labels
            and not isinstance(X, Source)
        ):
            message = f"X does not have valid feature names, but {type(self).__name__} was fitted with feature names"
            warnings.warn(message, UserWarning, stacklevel=3)
        if reset:
            self.n_features_in_ = width
        elif width != self.n_features_in_:
            if isinstance(rows, Source) and (values := in_memory(rows)) is not None:
                require_finite(values, "X")  # scikit-learn reports this fault first
            name, count = type(self).__name__, self.n_features_in_
            raise InputError(
                f"X has {width} features, but {name} is expecting {count} features as input"
            )
        return rows

    def _scores(self, X: Any) -> Source:
        scores = as_source(in_output_order(X, self), "X", 2)
        if (width := scores.item_shape[0]) != self._n_features_out:
            raise InputError(
                f"X has {width} columns: pass scores, one column for each of {self._n_features_out} components"
            )
        return scores

    def _stopping(self) -> Stopping:
        # To scikit-learn, a tolerance of zero means full precision.
        return Stopping(
            1e-14 if self.tol == 0 else self.tol,
            MAX_ITER if self.max_iter is None else self.max_iter,
            self.random_state,
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
