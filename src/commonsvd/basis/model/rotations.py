"""The geometry of direct optimisation.

A point is a pair of orthogonal matrices. It moves by an angle for each pair of columns.
Unitary matrices have two for each pair, the parts of one complex angle. The phases of
single columns are left alone, since no built-in objective depends on them.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from commonsvd.kernels.dense_factors import safe_svd

Point: TypeAlias = tuple[np.ndarray, np.ndarray]  # U and V, in double precision

# The signs of det U and of det V in successive random starts: all four pairs, with the
# unchanged one last.
_DETERMINANTS = ((-1, 1, -1, 1), (1, -1, -1, 1))


@lru_cache(maxsize=16)
def _pairs(side: int) -> tuple[np.ndarray, np.ndarray]:
    """Flat positions of (a, b) and of (b, a), for a < b."""
    a, b = np.triu_indices(side, 1)
    return a * side + b, b * side + a


def nearest_orthogonal(matrix: np.ndarray) -> np.ndarray:
    """The polar factor."""
    left, _, right = safe_svd(matrix)
    return left @ right


def _turned(vectors: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Cayley's map, which agrees with the exponential to second order."""
    side = len(vectors)
    upper, lower = _pairs(side)
    matrix = np.eye(side, dtype=angles.dtype).ravel()
    matrix[upper] = -angles / 2
    matrix[lower] = angles.conj() / 2
    return 2 * vectors @ np.linalg.inv(matrix.reshape(side, side)) - vectors


@dataclass(frozen=True)
class Rotations:
    """The angles of U's pairs come first and then those of V's, unless U = V."""

    shape: tuple[int, ...]
    symmetric: bool = False
    unitary: bool = False

    def per_angle(self, left: np.ndarray, right: np.ndarray, sign: int) -> np.ndarray:
        """Entry (a, b) of M + sign·Mᴴ, for a matrix M of each side."""
        parts = []
        for matrix in self._sides(left, right):
            upper, _ = _pairs(len(matrix))
            parts.append((matrix + sign * matrix.T.conj()).take(upper))
        return self._for_each_angle(np.concatenate(parts))

    def pair_sums(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Entry a plus entry b, of a vector for each side."""
        parts = []
        for vector in self._sides(left, right):
            upper, _ = _pairs(len(vector))
            parts.append(np.add.outer(vector, vector).take(upper))
        return self._for_each_angle(np.concatenate(parts))

    def _for_each_angle(self, pairs: np.ndarray) -> np.ndarray:
        """A complex slope has a part for each angle, and a curvature serves both."""
        if not self.unitary:
            return pairs
        return pairs.view(np.float64) if pairs.dtype.kind == "c" else pairs.repeat(2)

    def _sides(self, left: np.ndarray, right: np.ndarray) -> list[np.ndarray]:
        """With U = V one angle turns both sides, so their terms add."""
        return [left + right] if self.symmetric else [left, right]

    def move(self, point: Point, angles: np.ndarray) -> Point:
        """U(I + G) and V(I + H) to first order; the skew G and H hold the angles."""
        if self.unitary:
            angles = np.ascontiguousarray(angles).view(np.complex128)
        split = self.shape[0] * (self.shape[0] - 1) // 2
        U = _turned(point[0], angles[:split])
        if self.symmetric:
            return U, U
        return U, _turned(point[1], angles[split:])

    def random(
        self, rng: "np.random.Generator", count: int, beside: Point | None = None
    ) -> list[Point]:
        """Uniformly random points.

        No turn changes det U or det V, so they take the four pairs of signs in turn.
        Those that differ from the signs of the point `beside` come first.
        """
        sides = self.shape[:1] if self.symmetric else self.shape
        stacks = []
        for index, side in enumerate(sides):
            normal = rng.standard_normal((count, side, side))
            if self.unitary:
                normal = normal + 1j * rng.standard_normal(normal.shape)
            Q, R = np.linalg.qr(normal)
            # QR alone favours certain signs.
            Q *= np.sign(R.diagonal(axis1=1, axis2=2))[:, None]
            wanted = np.resize(_DETERMINANTS[index], count)
            if beside is not None:
                wanted = wanted * np.linalg.slogdet(beside[index]).sign
            Q[:, :, 0] *= (wanted * np.linalg.slogdet(Q).sign)[:, None]
            stacks.append(Q)
        return list(zip(stacks[0], stacks[-1], strict=True))
