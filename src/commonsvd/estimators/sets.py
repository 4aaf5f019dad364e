"""What estimators over sets of matrices share: scikit-learn passes tables, and they work on matrices."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import validate_data

from commonsvd.engine.checks import as_numbers, check_count, is_dask
from commonsvd.engine.containers import unwrapped
from commonsvd.engine.inputs import as_source, is_one_item
from commonsvd.engine.labels import track_columns
from commonsvd.engine.source import Source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, is_tensor


def as_set(X: Any, shape: tuple[int, int] | None) -> Source:
    """A set (K, n, m) as it is, or a table with a flattened matrix of `shape` in each row."""
    X = unwrapped(X, "X")
    if not is_one_item(X, 2):
        return as_source(X, "X")
    table = X if is_tensor(X) or is_dask(X) else as_numbers(X, "X")
    if shape is None:
        raise InputError(f"X is a table of shape {tuple(table.shape)}: pass a set (K, n, m), or give shape=(n, m)")
    if (
        np.shape(shape) != (2,)
        or check_count(shape[0], "shape[0]") * check_count(shape[1], "shape[1]") != table.shape[1]
    ):
        raise InputError(f"X has {table.shape[1]} features, which do not make a matrix of shape {shape}")
    source = as_source(table.reshape(table.shape[0], *shape), "X")
    source.labelled = X
    return source


class SetTransformer(TransformerMixin):
    """For estimators with the parameters `shape` and `flatten`."""

    shape: tuple[int, int] | None
    flatten: bool

    @property
    def _coefficient_shape(self) -> tuple[int, int]:
        raise NotImplementedError

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> Array:
        """`fit`, then `transform`."""
        if isinstance(X, Iterator):
            as_source(X, "X").require_repeatable("fit_transform")
        return self.fit(X, y, **options).transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """A name for each coefficient, such as `commonsvd0_2`."""
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{i}_{j}" for i, j in np.ndindex(self._coefficient_shape)], dtype=object)

    def _read(self, X: Any, *, reset: bool) -> Source:
        """The set in X. A data frame's column names are remembered, or checked against those remembered."""
        if hasattr(X, "columns"):
            validate_data(self, X, reset=reset, skip_check_array=True)
        elif reset:
            for name in ("feature_names_in_", "n_features_in_"):
                self.__dict__.pop(name, None)
        track_columns(self, X, reset=reset)
        source = as_set(X, self.shape)
        if reset and is_one_item(X, 2):
            self.n_features_in_ = math.prod(source.item_shape)
        return source

    def _as_output(self, coefficients: Array) -> Array:
        return coefficients.reshape(len(coefficients), -1) if self.flatten else coefficients

    def _as_input(self, matrices: Array) -> Array:
        return matrices if self.shape is None else matrices.reshape(len(matrices), -1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array = self.shape is not None
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
