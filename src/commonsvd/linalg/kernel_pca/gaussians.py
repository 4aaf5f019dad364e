"""Forms of the Gaussian kernel for rows that are very near or very far apart."""

import math
import operator
from typing import Any

import numpy as np

from commonsvd.engine.checks import is_sparse
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.kernels.arrays import Array, namespace, to_numpy
from commonsvd.kernels.pairwise import exponential, squared_distances
from commonsvd.linalg.kernel_pca.functions import (
    Kernel,
    dense_model,
    filled_in,
    gaussian_exponents,
    in_double,
)
from commonsvd.linalg.kernel_pca.sampling import take_rows

_MEDIAN_ROWS = 65  # the origin need only lie among most of the rows
# A mean distance of the values from one, below which they lose three digits to it.
_FLAT = 1e-3
# γ‖x − origin‖² beyond which rounding x − origin costs the values six digits.
_REMOTE = 1e12
# The columns of a left and of a right lifted row that hold −γ‖x − origin‖².
_LEFT_EXPONENT = -1
_RIGHT_EXPONENT = -2


class FlatGaussian(Kernel):
    """k(x, y) − k(x, o) − k(o, y) + 1 for the origin o.

    It centres to the same matrix, and holds no constant.
    """

    allows_single = False

    def between(self, left: Any, right: Any, compiled: bool = False) -> Array:
        expm1 = namespace(dense_model(left)).expm1
        values = expm1(gaussian_exponents(left, right))
        values = values - expm1(_column(left, _LEFT_EXPONENT))[:, None]
        return values - expm1(_column(right, _RIGHT_EXPONENT))

    def diagonal(self, rows: Any) -> Array:
        exponents = _column(self.lift(rows), _LEFT_EXPONENT)
        return -2 * namespace(exponents).expm1(exponents)


class FarGaussian(Kernel):
    """From differences of the rows as they are, when no origin is near them all.

    It is slower for many columns.
    """

    allows_single = False

    def lift(self, rows: Any, right: bool = False) -> Any:
        return in_double(rows)

    def between(self, left: Any, right: Any, compiled: bool = False) -> Array:
        with np.errstate(over="ignore"):
            distances = squared_distances(filled_in(left), filled_in(right))
            return exponential(distances * -self.gamma, compiled)

    def magnification(self, lifted: Any) -> float:
        return 1.0


def _column(lifted: Any, index: int) -> Array:
    if is_sparse(lifted):
        return lifted[:, [index]].toarray()[:, 0]
    return lifted[:, index]


def gaussian_for(rows: Source | Any, gamma: float) -> Kernel:
    """The form that keeps the most digits, for a source of known length or CSR rows."""
    origin = _median_row(rows) if isinstance(rows, Source) else None
    plain = Kernel("rbf", gamma, origin=origin)

    def exponents_of(values: Any) -> np.ndarray:
        return to_numpy(_column(plain.lift(values), _LEFT_EXPONENT))

    def of_chunk(chunk: Chunk) -> list[np.ndarray]:
        return [exponents_of(chunk.values).copy()]  # a view would keep the chunk

    if isinstance(rows, Source):
        exponents = np.concatenate(rows.reduce(of_chunk, operator.add))
    else:
        exponents = exponents_of(rows)
    if not -exponents.min() < _REMOTE:
        return FarGaussian("rbf", gamma)
    if 0 < -np.expm1(exponents).mean() < _FLAT:
        return FlatGaussian("rbf", gamma, origin=origin)
    return plain


def _median_row(source: Source) -> np.ndarray:
    """A median, since one wild row would drag the mean away from all others."""
    size = source.length or 1
    stride = math.ceil(size / _MEDIAN_ROWS)
    rows = take_rows(source, np.arange(0, size, stride))
    return np.sort(rows, axis=0)[len(rows) // 2]
