"""What estimators over sets of matrices share: scikit-learn passes tables, and they work on matrices."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import TransformerMixin

from commonsvd.engine.checks import as_numbers, check_count, is_dask
from commonsvd.engine.labels.containers import labels_of, unwrapped
from commonsvd.engine.labels.matching import NOTHING, Expected, first_axis, matched
from commonsvd.engine.sources.inputs import as_source, is_one_item
from commonsvd.engine.sources.source import Source
from commonsvd.errors import InputError
from commonsvd.estimators.fitted_labels import FITTED, fitted_labels, remember_labels
from commonsvd.kernels.arrays import Array, is_tensor


def as_set(
    X: Any,
    shape: tuple[int, int] | None,
    expected: Expected = NOTHING,
    square: bool = False,
) -> Source:
    """A set (K, n, m) as it is, or a table with a flattened matrix of `shape` in each row."""
    if not is_table(X):
        return as_source(
            X,
            "X",
            expected=expected if len(expected.axes) == 2 else NOTHING,
            square=square,
        )
    rows, X = first_axis(X), unwrapped(X, "X")
    table = X if is_tensor(X) or is_dask(X) else as_numbers(X, "X")
    if shape is None:
        raise InputError(
            f"X is a table of shape {tuple(table.shape)}: pass a set (K, n, m), or give shape=(n, m)"
        )
    if (
        np.shape(shape) != (2,)
        or check_count(shape[0], "shape[0]") * check_count(shape[1], "shape[1]")
        != table.shape[1]
    ):
        raise InputError(
            f"X has {table.shape[1]} features, which do not make a matrix of shape {shape}"
        )
    source = as_source(table.reshape(table.shape[0], *shape), "X")
    source.labels = (rows, None, None)
    return source


def is_table(X: Any) -> bool:
    return is_one_item(unwrapped(X, "X"), 2)


class SetTransformer(TransformerMixin):
    """For estimators with the parameters `shape` and `flatten`."""

    shape: tuple[int, int] | None
    flatten: bool

    @property
    def _coefficient_shape(self) -> tuple[int, int]:
        raise NotImplementedError

    @property
    def _is_square(self) -> bool:
        """Whether the matrices' rows and columns are the same things."""
        return False

    def fit_transform(self, X: Any, y: Any = None, **options: Any) -> Array:
        """`fit`, then `transform`."""
        if isinstance(X, Iterator):
            as_source(X, "X").require_repeatable("fit_transform")
        return self.fit(X, y, **options).transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """A name for each coefficient, such as `commonsvd0_2`."""
        prefix = type(self).__name__.lower()
        return np.array(
            [f"{prefix}{i}_{j}" for i, j in np.ndindex(self._coefficient_shape)],
            dtype=object,
        )

    def _read(self, X: Any, shape: Any, *, reset: bool, adding: bool = False) -> Source:
        """The set in X. Its labels are remembered, or it is put in the order of those remembered."""
        expected = NOTHING if reset else Expected(fitted_labels(self), FITTED)
        table = is_table(X)
        if table and len(expected.axes) == 1:
            X = matched(X, "X", expected)
        source = as_set(X, shape, expected, self._is_square)
        if reset or adding:
            remember_labels(
                self, labels_of(X)[1:] if table else source.labels[1:], reset=reset
            )
        if reset:
            self.__dict__.pop("n_features_in_", None)
        if reset and table:
            self.n_features_in_ = math.prod(source.item_shape)
        return source

    def _as_output(self, coefficients: Array) -> Array:
        return (
            coefficients.reshape(len(coefficients), -1)
            if self.flatten
            else coefficients
        )

    def _as_input(self, matrices: Array) -> Array:
        return matrices if self.shape is None else matrices.reshape(len(matrices), -1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array = self.shape is not None
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
