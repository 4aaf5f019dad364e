"""How filters move: B becomes (I + E) B, with two entries of E for each pair of rows.

The solver takes real vectors, so complex entries count as two numbers each.
"""

from functools import lru_cache

import numpy as np

from commonsvd.basis.refine.solvers.quasi_newton import Axes

_TINY = 1e-150  # its square is still a float64
_FLAT = 1e-10  # the least curvature of a tied pair, as a share of its own size


@lru_cache(maxsize=16)
def _places(side: int) -> np.ndarray:
    """Flat positions of (i, j) in the first row and of (j, i) in the second; i < j."""
    i, j = np.triu_indices(side, 1)
    return np.stack([i * side + j, j * side + i])


class _PairAxes(Axes):
    """For each pair a shear, then for each a turn. `balance` evens out the two rows."""

    def __init__(self, balance: np.ndarray) -> None:
        self.factors = np.stack([1 / balance, balance])

    def slopes(self, gradient: np.ndarray) -> np.ndarray:
        return _sum_and_difference(gradient.reshape(2, -1) * self.factors).ravel()

    def step(self, lengths: np.ndarray) -> np.ndarray:
        return (_sum_and_difference(lengths.reshape(2, -1)) * self.factors).ravel()


_SIGNS = np.array([[1.0, 1.0], [1.0, -1.0]])


def _sum_and_difference(rows: np.ndarray) -> np.ndarray:
    return _SIGNS @ rows


class Invertible:
    """Any filters. A step holds each Eᵢⱼ, and then the conjugate of each Eⱼᵢ."""

    def __init__(self, side: int, dtype: np.dtype) -> None:
        self.places = _places(side)
        self.dtype = dtype
        self.identity = np.eye(side, dtype=dtype)

    def flat(self, gradient: np.ndarray) -> np.ndarray:
        """The derivative by each number of a step, from that by each entry of E."""
        return self._pairs(gradient).view(np.float64).ravel()

    def move(self, filters: np.ndarray, step: np.ndarray) -> np.ndarray:
        upper, lower = step.view(self.dtype).reshape(2, -1)
        return self._with_entries(upper, lower) @ filters

    def curvatures(
        self, own: np.ndarray, coupling: np.ndarray
    ) -> tuple[np.ndarray, Axes]:
        """From the second derivative by each Eᵢⱼ, and the one by Eᵢⱼ and Eⱼᵢ."""
        upper, lower = np.sqrt(self._for_each_part(own) + _TINY)
        mixed, _ = self._for_each_part(coupling)
        level = upper * lower
        shear_and_turn = np.abs([level + mixed, level - mixed]) + _FLAT * level
        return 2 * shear_and_turn.ravel(), _PairAxes(np.sqrt(upper / lower))

    def _pairs(self, matrix: np.ndarray) -> np.ndarray:
        pairs = matrix.take(self.places)
        if self.dtype.kind == "c":
            pairs[1] = pairs[1].conj()
        return pairs

    def _for_each_part(self, matrix: np.ndarray) -> np.ndarray:
        """Real and imaginary parts have the same curvature."""
        pairs = matrix.take(self.places)
        if self.dtype.kind == "c":
            return pairs.repeat(2, axis=1)
        return pairs

    def _with_entries(self, upper: np.ndarray, lower: np.ndarray) -> np.ndarray:
        matrix = self.identity.copy()
        entries = matrix.ravel()
        entries[self.places[0]] = upper
        entries[self.places[1]] = lower.conj()
        return matrix


class Unitary(Invertible):
    """Orthonormal filters. E is skew, so a step holds only each Eᵢⱼ."""

    def flat(self, gradient: np.ndarray) -> np.ndarray:
        upper, lower = self._pairs(gradient)
        return (upper - lower).view(np.float64)

    def move(self, filters: np.ndarray, step: np.ndarray) -> np.ndarray:
        """By Cayley's map, which agrees with the exponential to second order."""
        half = step.view(self.dtype) / 2
        return 2 * np.linalg.solve(self._with_entries(-half, half), filters) - filters

    def curvatures(
        self, own: np.ndarray, coupling: np.ndarray
    ) -> tuple[np.ndarray, Axes]:
        upper, lower = self._for_each_part(own - coupling)
        return np.abs(upper + lower), Axes()
