"""From L or R to its eigenvectors: ties, what is below rounding, and signs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from commonsvd.linalg.products.signs import stable_signs
from commonsvd.linalg.products.ties import equal_runs

_DOUBLE_EPS = float(np.finfo(np.float64).eps)

# A cosine above 1/√2, so that a column can run along one other at most.
_SAME_DIRECTION = 0.8

# Of the largest eigenvalue: turning the matrices leaves three digits of such a value.
_FAINTEST = 1e-25

# Multiples of eps: the rounding of a sum, and that of matrices turned from both sides.
_SUM_ROUNDING = 4
_TURN_ROUNDING = 16


@dataclass
class Spectrum:
    """The eigenpairs of L or of R.

    The values from `faint` on, if any, were summed again, apart from the larger ones.
    """

    values: np.ndarray  # descending, in units of the sums' exponent
    vectors: np.ndarray
    trace: float
    faint: int | None = None

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Spectrum":
        values, vectors = np.linalg.eigh(matrix)
        descending = np.maximum(values[::-1], 0)
        return cls(descending, vectors[:, ::-1].copy(), float(matrix.trace().real))

    def rounding(self, eps: float) -> np.ndarray:
        """About how far each eigenvalue is off, if the sums were rounded to `eps`."""
        top = self.values[0]
        error = _SUM_ROUNDING * eps * top
        errors = np.full(len(self.values), error)
        if self.faint is None:
            return errors
        faint = self.values[self.faint :]
        # Leaving out their coupling with the larger ones is an error of second order.
        coupling = error * (error / self.values[self.faint - 1])
        floor = max(_FAINTEST * top, coupling, _SUM_ROUNDING * eps * faint[0])
        turning = _TURN_ROUNDING * eps * np.sqrt(top) * np.sqrt(faint)
        errors[self.faint :] = floor + turning
        return errors

    def turning_error(self, start: int) -> float:
        """The rounding that stays in the values from `start` on, summed apart."""
        top = self.values[0]
        may_be_rounding = _TURN_ROUNDING * _DOUBLE_EPS * top
        faint = max(0.0, self.values[start] - may_be_rounding)
        return float(_FAINTEST * top + _DOUBLE_EPS * np.sqrt(top) * np.sqrt(faint))

    def resolved(self, eps: float = _DOUBLE_EPS, noise: float = 0.0) -> int:
        """How many values exceed their rounding, and the share `noise` of the top."""
        floor = np.maximum(self.rounding(eps), noise * self.values[0])
        return int((self.values > floor).sum())

    def ties(self, count: int, eps: float, tolerance: float) -> list[tuple[int, int]]:
        """Ranges (start, stop) of the first `count` values, equal within rounding."""
        slack = tolerance * self.values + self.rounding(eps)
        return equal_runs(self.values[:count], slack[: count - 1])

    def replace_faint(
        self, start: int, values: np.ndarray, vectors: np.ndarray
    ) -> None:
        """Put in the pairs from `start` on, found apart from the larger ones."""
        self.values[start:] = np.minimum(values, self.values[start - 1])
        self.vectors[:, start:] = vectors
        self.faint = start

    def rotate(
        self, start: int, stop: int, second: Callable[..., np.ndarray], tolerance: float
    ) -> list[tuple[int, int]]:
        """Turn a range of vectors into eigenvectors of `second(vectors)`.

        Returns the ties that remain.
        """
        span = self.vectors[:, start:stop]
        inner = Spectrum.of(second(span))
        self.vectors[:, start:stop] = span @ inner.vectors
        inner_ties = equal_runs(inner.values, tolerance * inner.values[0])
        return [(start + first, start + last) for first, last in inner_ties]

    def settle(self, start: int, stop: int) -> None:
        """Choose vectors that the data leaves open by their span alone."""
        if stop - start > 1:
            self.vectors[:, start:stop] = nearest_axes(self.vectors[:, start:stop])


def nearest_axes(span: np.ndarray) -> np.ndarray:
    """Orthonormal columns that depend on this span alone, and lie nearest the axes."""
    axis_weights = np.sqrt(np.arange(len(span), 0, -1))
    return span @ Spectrum.of(span.conj().T * axis_weights @ span).vectors


def energy_along(vectors: np.ndarray, scatter: np.ndarray) -> np.ndarray:
    """vᴴ S v for each column v."""
    energies = (vectors.conj() * (scatter @ vectors)).sum(axis=0)
    return np.maximum(energies.real, 0)


def with_stable_signs(U: np.ndarray, V: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sign rule; but a column of V that runs along U's takes its direction."""
    U = U * stable_signs(U)
    V = V * stable_signs(V)
    if len(U) == len(V):
        shared = min(U.shape[1], V.shape[1])
        cosines = np.vecdot(U.T[:shared], V.T[:shared])
        is_along = np.abs(cosines) > _SAME_DIRECTION
        V[:, :shared] *= np.where(is_along, np.sign(cosines).conj(), 1)
    return U, V
