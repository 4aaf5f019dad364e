"""What estimators over the rows of a table share: their input, and their columns' names."""

from typing import Any

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import validate_data

from commonsvd.engine.checks import is_sparse, require_finite
from commonsvd.engine.containers import unwrapped
from commonsvd.engine.inputs import as_source
from commonsvd.engine.labels import track_columns
from commonsvd.engine.source import Source
from commonsvd.errors import InputError
from commonsvd.linalg.lanczos import MAX_ITER
from commonsvd.linalg.operators import in_memory
from commonsvd.linalg.sparse import as_csr
from commonsvd.linalg.truncated import Stopping


class TableTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """For estimators with the parameters `tol`, `max_iter` and `random_state`."""

    tol: float
    max_iter: int | None
    random_state: Any

    def _rows(self, X: Any, *, reset: bool) -> Source | Any:
        """A source or a checked CSR matrix. The columns are remembered, or compared with those remembered."""
        X = unwrapped(X, "X")
        if (shape := tuple(getattr(X, "shape", ())))[1:] == (0,):
            raise InputError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required: add a column")
        rows = as_csr(X, "X") if is_sparse(X) else as_source(X, "X", 2)
        width = rows.item_shape[0] if isinstance(rows, Source) else rows.shape[1]
        if hasattr(X, "columns") or hasattr(self, "feature_names_in_"):
            try:
                validate_data(self, X, reset=reset, skip_check_array=True)
            except (TypeError, ValueError) as error:
                raise InputError(str(error)) from error
        track_columns(self, X, reset=reset)
        if reset:
            self.n_features_in_ = width
        elif width != self.n_features_in_:
            if isinstance(rows, Source) and (values := in_memory(rows)) is not None:
                require_finite(values, "X")  # scikit-learn reports this fault first
            name, expected = type(self).__name__, self.n_features_in_
            raise InputError(f"X has {width} features, but {name} is expecting {expected} features as input")
        return rows

    def _scores(self, X: Any) -> Source:
        scores = as_source(X, "X", 2)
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
