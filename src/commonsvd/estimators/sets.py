"""What estimators over sets of matrices share.

scikit-learn passes tables, and these estimators work on matrices.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import TransformerMixin
from sklearn.utils import Tags

from commonsvd.engine.checks import as_native_array, as_numbers, check_count
from commonsvd.engine.labels.axis import Axes
from commonsvd.engine.labels.containers import labels_of, unwrapped
from commonsvd.engine.labels.matching import NOTHING, Expected, first_axis, matched
from commonsvd.engine.sources.inputs import as_source, is_one_item
from commonsvd.engine.sources.source import Source
from commonsvd.engine.sources.structured.base import StructuredSource
from commonsvd.errors import InputError
from commonsvd.estimators.fitted_labels import (
    FITTED,
    check_input_features,
    fitted_labels,
    remember_labels,
)
from commonsvd.estimators.tables import require_columns
from commonsvd.kernels.arrays import Array, is_complex
from commonsvd.types import Data, FloatArray, TensorT


def _plain_set(X: Any) -> Source:
    return as_source(X, "X")


def as_set(
    X: Any,
    shape: tuple[int, int] | None,
    read: Callable[[Any], Source] = _plain_set,
) -> Source:
    """A set (K, n, m) as it is, or a table with a flattened matrix in each row."""
    if not is_table(X):
        return read(X)
    row_labels = first_axis(X)
    table = as_native_array(unwrapped(X, "X"), "X")
    if shape is None:
        raise InputError(
            f"X is a table of shape {tuple(table.shape)}: "
            "pass a set (K, n, m), or give shape=(n, m)"
        )
    count, width = table.shape
    require_columns((count, width))
    if _entry_count(shape) != width:
        raise InputError(
            f"X has {width} features, which do not make a matrix of shape {shape}"
        )
    if is_complex(table):  # scikit-learn's rule for tables
        raise InputError(
            "Complex data not supported in a table: pass X as a set (K, n, m)"
        )
    source = read(table.reshape(count, *shape))
    source.labels = (row_labels, None, None)
    return source


def _entry_count(shape: Any) -> int | None:
    """n·m, or None if `shape` is not a pair."""
    if np.shape(shape) != (2,):
        return None
    return check_count(shape[0], "shape[0]") * check_count(shape[1], "shape[1]")


def is_table(X: Any) -> bool:
    return is_one_item(unwrapped(X, "X"), 2)


class SetTransformer(TransformerMixin):
    """For estimators with the parameters `shape` and `flatten`."""

    shape: tuple[int, int] | None
    flatten: bool
    n_features_in_: int
    feature_names_in_: NDArray[np.object_]
    axis_labels_: Axes

    @property
    def _coefficient_shape(self) -> tuple[int, ...]:
        """The shape of what a row of `transform` holds, flattened."""
        raise NotImplementedError

    @property
    def _feature_prefix(self) -> str:
        return type(self).__name__.lower()

    @overload
    def fit_transform(self, X: TensorT, y: object = ..., **options: Any) -> TensorT: ...
    @overload
    def fit_transform(self, X: Data, y: object = ..., **options: Any) -> FloatArray: ...
    def fit_transform(self, X: Any, y: object = None, **options: Any) -> Array:
        """`fit`, then `transform`.

        Parameters
        ----------
        X, y
            As for `fit`.
        **options
            Passed to `fit`, such as `sample_weight`.

        Returns
        -------
        ndarray or tensor
            As from `transform`.

        Raises
        ------
        InputError
            If X is an iterator, which cannot be read twice.
        """
        if isinstance(X, Iterator):
            self._set_source(X, NOTHING, True).require_repeatable("fit_transform")
        return self.fit(X, y, **options).transform(X)

    def get_feature_names_out(
        self, input_features: ArrayLike | None = None
    ) -> NDArray[np.object_]:
        """A name for each column of `transform`.

        Parameters
        ----------
        input_features : array_like of str, optional
            Only compared with the columns of the table that was fitted.

        Returns
        -------
        ndarray of str
            Such as `commonsvd0_2` for a coefficient, or `basis1_0_2` for one in a
            mixture's second basis.
        """
        shape = self._coefficient_shape
        check_input_features(self, input_features)
        names = []
        for place in np.ndindex(shape):
            names.append(self._feature_prefix + "_".join(map(str, place)))
        return np.array(names, dtype=object)

    def _read(self, X: Any, shape: Any, *, reset: bool, adding: bool = False) -> Source:
        """The set in X.

        Its labels are remembered, or it is put in the order of those remembered.
        """
        if hasattr(X, "__array__") and not hasattr(X, "shape"):
            X = as_numbers(X, "X")  # nothing else tells a table from a set
        expected = NOTHING if reset else Expected(fitted_labels(self), FITTED)
        table = is_table(X)
        if table and len(expected.axes) == 1:
            X = matched(X, "X", expected)
        if table and not reset:
            self._check_width(X)
        if len(expected.axes) != 2:  # the labels of a table say nothing about a set
            expected = NOTHING
        read = partial(self._set_source, expected=expected, fitting=reset or adding)
        source = as_set(X, shape, read)
        if reset or adding:
            labels = labels_of(X) if table else source.labels
            remember_labels(self, labels[1:], reset=reset)
        if reset:
            self.__dict__.pop("n_features_in_", None)
        if reset and table:
            self.n_features_in_ = math.prod(source.item_shape)
        return source

    def _set_source(self, X: Any, expected: Expected, fitting: bool) -> Source:
        source = as_source(X, "X", expected=expected)
        if isinstance(source, StructuredSource):
            source.require_dense_chunks()
        return source

    def _check_width(self, table: Any) -> None:
        """Refuse, in scikit-learn's words, a table of another width than the fitted."""
        fitted = vars(self).get("n_features_in_")
        shape: tuple[int, ...] = getattr(table, "shape", ())
        if fitted is not None and len(shape) == 2 and shape[1] != fitted:
            raise InputError(
                f"X has {shape[1]} features, but {type(self).__name__} is expecting "
                f"{fitted} features as input"
            )

    def _as_output(self, coefficients: Array) -> Array:
        if self.flatten and not isinstance(coefficients, list):
            return coefficients.reshape(len(coefficients), -1)
        return coefficients

    def _as_input(self, matrices: Array) -> Array:
        if self.shape is None or isinstance(matrices, list):
            return matrices
        return matrices.reshape(len(matrices), -1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array = self.shape is not None
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
