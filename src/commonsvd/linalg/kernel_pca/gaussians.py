"""Forms of the Gaussian kernel for rows that are very near one another, or very far apart."""

import math
import operator
from typing import Any

import numpy as np

from commonsvd.engine.checks import is_sparse
from commonsvd.engine.sources.source import Source
from commonsvd.kernels.arrays import Array, namespace, to_numpy
from commonsvd.linalg.kernel_pca.functions import (
    Kernel,
    exponential,
    gaussian_exponents,
    squared_distances,
)
from commonsvd.linalg.kernel_pca.sampling import take_rows
from commonsvd.linalg.products.dense import double

_MEDIAN_ROWS = 65  # the origin need only lie among most of the rows
_FLAT = 1e-3  # a mean distance of the values from one, below which they lose three digits to it
_REMOTE = (
    1e12  # γ‖x − origin‖² beyond which rounding x − origin costs the values six digits
)


class FlatGaussian(Kernel):
    """k(x, y) − k(x, o) − k(o, y) + 1 for the origin o. It centres to the same matrix, and holds no constant."""

    allows_single = False

    def between(self, left: Any, right: Any, compiled: bool = False) -> Array:
        expm1 = namespace(np.empty(0) if is_sparse(left) else left).expm1
        values = expm1(gaussian_exponents(left, right))
        values = values - expm1(_column(left, -1))[:, None]
        return values - expm1(_column(right, -2))

    def diagonal(self, rows: Any) -> Array:
        exponents = _column(self.lift(rows), -1)
        return -2 * namespace(exponents).expm1(exponents)


class FarGaussian(Kernel):
    """From differences of the rows as they are, when no origin is near them all. It is slower for many columns."""

    allows_single = False

    def lift(self, rows: Any, right: bool = False) -> Any:
        return rows.astype(np.float64) if is_sparse(rows) else double(rows)

    def between(self, left: Any, right: Any, compiled: bool = False) -> Array:
        with np.errstate(over="ignore"):
            return exponential(squared_distances(left, right) * -self.gamma, compiled)

    def magnification(self, lifted: Any) -> float:
        return 1.0


def _column(lifted: Any, index: int) -> Array:
    return lifted[:, [index]].toarray()[:, 0] if is_sparse(lifted) else lifted[:, index]


def gaussian_for(rows: Source | Any, gamma: float) -> Kernel:
    """The form that keeps the most digits for all rows of a source of known length, or of a CSR matrix."""
    origin = _middle(rows) if isinstance(rows, Source) else None
    plain = Kernel("rbf", gamma, origin=origin)

    def exponents(values: Any) -> np.ndarray:
        return to_numpy(_column(plain.lift(values), -1))

    if isinstance(rows, Source):
        reaches = -np.concatenate(
            rows.reduce(lambda chunk: [exponents(chunk.values).copy()], operator.add)
        )
    else:
        reaches = -exponents(rows)
    if not reaches.max() < _REMOTE:
        return FarGaussian("rbf", gamma)
    is_flat = 0 < -np.expm1(-reaches).mean() < _FLAT
    return FlatGaussian("rbf", gamma, origin=origin) if is_flat else plain


def _middle(source: Source) -> np.ndarray:
    """A median, since one wild row would drag the mean away from all others."""
    size = source.length or 1
    rows = take_rows(source, np.arange(0, size, math.ceil(size / _MEDIAN_ROWS)))
    return np.sort(rows, axis=0)[len(rows) // 2]
