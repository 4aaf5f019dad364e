"""From L or R to its eigenvectors: ties, what is below rounding, and signs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from commonsvd.linalg.pca.rounding import equal_runs
from commonsvd.linalg.products.signs import stable_signs

_SAME_DIRECTION = 0.8
_DOUBLE_EPS = float(np.finfo(np.float64).eps)
_FAINTEST = 1e-25  # as a share of the largest eigenvalue: turning the matrices leaves three digits of such a value


@dataclass
class Spectrum:
    values: np.ndarray  # descending, in units of the sums' exponent
    vectors: np.ndarray
    trace: float
    faint: int | None = (
        None  # the values from here on were summed again, apart from the larger ones
    )

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Spectrum":
        values, vectors = np.linalg.eigh(matrix)
        return cls(
            np.maximum(values[::-1], 0), vectors[:, ::-1].copy(), float(matrix.trace())
        )

    def rounding(self, eps: float) -> np.ndarray:
        """About how far each eigenvalue is off, if the sums were rounded to `eps`."""
        top = self.values[0]
        errors = np.full(len(self.values), 4 * eps * top)
        if self.faint is not None:
            faint = self.values[self.faint :]
            coupling = errors[0] * (
                errors[0] / self.values[self.faint - 1]
            )  # with the larger ones, now left out
            floor = max(_FAINTEST * top, coupling, 4 * eps * faint[0])
            errors[self.faint :] = floor + 16 * eps * np.sqrt(top) * np.sqrt(faint)
        return errors

    def turning_error(self, start: int) -> float:
        """The rounding that stays in the values from `start` on, once they are summed apart from the larger ones."""
        top = self.values[0]
        faint = max(
            0.0, self.values[start] - 16 * _DOUBLE_EPS * top
        )  # less what may be rounding itself
        return float(_FAINTEST * top + _DOUBLE_EPS * np.sqrt(top) * np.sqrt(faint))

    def resolved(self, eps: float = _DOUBLE_EPS, noise: float = 0.0) -> int:
        """How many eigenvalues stand above their rounding, and above the share `noise` of the largest."""
        return int(
            (self.values > np.maximum(self.rounding(eps), noise * self.values[0])).sum()
        )

    def ties(self, count: int, eps: float, tolerance: float) -> list[tuple[int, int]]:
        """Ranges (start, stop) among the first `count` eigenvalues that are equal to within rounding."""
        slack = tolerance * self.values + self.rounding(eps)
        return equal_runs(self.values[:count], slack[: count - 1])

    def replace_faint(
        self, start: int, values: np.ndarray, vectors: np.ndarray
    ) -> None:
        """Put in the pairs from `start` on, which were found apart from the larger ones."""
        self.values[start:] = np.minimum(values, self.values[start - 1])
        self.vectors[:, start:] = vectors
        self.faint = start

    def rotate(
        self, start: int, stop: int, second: Callable[..., np.ndarray], tolerance: float
    ) -> list[tuple[int, int]]:
        """Turn a range of vectors into eigenvectors of `second(vectors)`. Returns the ties that remain."""
        span = self.vectors[:, start:stop]
        inner = Spectrum.of(second(span))
        self.vectors[:, start:stop] = span @ inner.vectors
        return [
            (start + a, start + b)
            for a, b in equal_runs(inner.values, tolerance * inner.values[0])
        ]

    def settle(self, start: int, stop: int) -> None:
        """Choose vectors that the data leaves open by their span alone."""
        if stop - start > 1:
            self.vectors[:, start:stop] = nearest_axes(self.vectors[:, start:stop])


def nearest_axes(span: np.ndarray) -> np.ndarray:
    """Orthonormal columns that depend on the span of these alone, and lie as near the axes as it allows."""
    order = np.sqrt(np.arange(len(span), 0, -1))
    return span @ Spectrum.of(span.T * order @ span).vectors


def energy_along(vectors: np.ndarray, scatter: np.ndarray) -> np.ndarray:
    return np.maximum((vectors * (scatter @ vectors)).sum(axis=0), 0)


def with_stable_signs(U: np.ndarray, V: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sign rule on each column, except that a column of V that runs along U's takes its direction."""
    U, V = U * stable_signs(U), V * stable_signs(V)
    if len(U) == len(V):
        shared = min(U.shape[1], V.shape[1])
        V[:, :shared] *= np.where(
            np.vecdot(U.T[:shared], V.T[:shared]) < -_SAME_DIRECTION, -1, 1
        )
    return U, V
