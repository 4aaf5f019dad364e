"""The singular vectors along one axis: the common basis of all its fibres."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from commonsvd.basis.model.scatter import Scatter, chunk_scatter
from commonsvd.basis.model.spectrum import Spectrum
from commonsvd.basis.multiway.axes import around, fibres
from commonsvd.engine.chunk import Chunk
from commonsvd.kernels.arrays import Array, to_numpy
from commonsvd.kernels.dense_factors import safe_svd, triangular_factor
from commonsvd.kernels.scaling import in_data_units
from commonsvd.linalg.products.dense import extend_orthonormal
from commonsvd.linalg.products.signs import stable_signs


@dataclass(frozen=True)
class AxisSpectrum:
    """Singular values, largest first, and their vectors as columns on the host."""

    values: np.ndarray
    vectors: np.ndarray

    def leading(self, rank: int) -> np.ndarray:
        """The first vectors, with arbitrary ones beyond those that the data has."""
        vectors = self.vectors[:, :rank]
        side, known = vectors.shape
        if known < rank:
            rows = np.zeros((rank, side), vectors.dtype)
            rows[:known] = vectors.T
            vectors = extend_orthonormal(rows, known).T
        return vectors * stable_signs(vectors)

    def losses(self, norm: float) -> np.ndarray:
        """For each rank from 1, the energy beyond it, as a share of `norm`²."""
        shares = (self.values[:0:-1] / norm) ** 2
        return np.append(shares.cumsum()[::-1], 0)

    def rank_for(self, loss: float, norm: float) -> int:
        """The least rank that loses at most this share."""
        return 1 + int(np.count_nonzero(self.losses(norm) > loss))


def as_matrices(values: Array, axis: int) -> tuple[Array, int]:
    """A set of matrices that has the axis as one side, and the number of that side."""
    if axis == values.ndim - 1:
        return values.reshape(-1, *values.shape[-2:]), 1
    return around(values, axis), 0


def axis_sums(values: Array, axis: int) -> Scatter:
    """The sum of `csvd(side=...)` for the fibres along an axis."""
    matrices, side = as_matrices(values, axis)
    chunk = Chunk(matrices, 0, None, "X")
    return chunk_scatter(chunk, matrices, None, 1.0, False, False, side)


def spectrum_of_sums(sums: Scatter) -> AxisSpectrum:
    matrix: Any = sums.left if sums.right is None else sums.right.conj()
    spectrum = Spectrum.of(matrix)
    exponent = sums.exponent / 2 if math.isfinite(sums.exponent) else 0.0
    values = in_data_units(np.sqrt(spectrum.values), exponent)
    return AxisSpectrum(values, spectrum.vectors)


def axis_triangle(values: Array, axis: int) -> np.ndarray:
    """The R of the fibres' QR. It keeps the faint directions that squares lose."""
    return to_numpy(triangular_factor(fibres(values, axis)))


def joined_triangles(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return triangular_factor(np.concatenate([first, second]))


def spectrum_of_rows(rows: Array) -> AxisSpectrum:
    _, values, right = safe_svd(rows)
    return AxisSpectrum(to_numpy(values).astype(float), to_numpy(right).T)
