"""The geometry of direct optimisation: pairs of orthogonal matrices, moved by an angle for each pair of columns."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from commonsvd.linalg.products.dense import safe_svd

Point: TypeAlias = tuple[np.ndarray, np.ndarray]  # U and V, in float64

_DETERMINANTS = (
    (-1, 1, -1, 1),
    (1, -1, -1, 1),
)  # of U and of V, in successive random starts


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
    (upper, lower), matrix = _pairs(side), np.eye(side).ravel()
    matrix[upper], matrix[lower] = -angles / 2, angles / 2
    return 2 * vectors @ np.linalg.inv(matrix.reshape(side, side)) - vectors


@dataclass(frozen=True)
class Rotations:
    """The angles of U's pairs come first and then those of V's, unless U = V."""

    shape: tuple[int, ...]
    symmetric: bool = False

    def per_angle(self, left: np.ndarray, right: np.ndarray, sign: int) -> np.ndarray:
        """Entry (a, b) plus `sign` times entry (b, a) of a matrix for each side. With U = V the sides add."""
        parts = []
        for matrix in [left + right] if self.symmetric else [left, right]:
            parts.append((matrix + sign * matrix.T).take(_pairs(len(matrix))[0]))
        return np.concatenate(parts)

    def pair_sums(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Entry a plus entry b of a vector for each side."""
        sides = [left + right] if self.symmetric else [left, right]
        return np.concatenate(
            [np.add.outer(side, side).take(_pairs(len(side))[0]) for side in sides]
        )

    def move(self, point: Point, angles: np.ndarray) -> Point:
        """U(I + G) and V(I + H) to first order, for the antisymmetric G and H that hold the angles."""
        split = self.shape[0] * (self.shape[0] - 1) // 2
        U = _turned(point[0], angles[:split])
        return U, U if self.symmetric else _turned(point[1], angles[split:])

    def random(
        self, rng: np.random.Generator, count: int, beside: Point | None = None
    ) -> list[Point]:
        """Uniformly random points. No turn changes det U or det V, so they take the four pairs of signs in turn.

        Those that differ from the signs of the point `beside` come first.
        """
        sides = self.shape[:1] if self.symmetric else self.shape
        stacks = []
        for index, side in enumerate(sides):
            stack, triangles = np.linalg.qr(rng.standard_normal((count, side, side)))
            stack *= np.sign(triangles.diagonal(axis1=1, axis2=2))[
                :, None
            ]  # QR alone favours certain signs
            wanted = np.resize(_DETERMINANTS[index], count)
            if beside is not None:
                wanted = wanted * np.linalg.slogdet(beside[index]).sign
            stack[:, :, 0] *= (wanted * np.linalg.slogdet(stack).sign)[:, None]
            stacks.append(stack)
        return list(zip(stacks[0], stacks[-1], strict=True))
