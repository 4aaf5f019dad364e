"""From L or R to its eigenvectors: ties, what is below rounding, signs and the rank."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from commonsvd.linalg.rounding import equal_runs
from commonsvd.linalg.signs import stable_signs

_SAME_DIRECTION = 0.8


@dataclass
class Spectrum:
    values: np.ndarray  # descending, in units of the sums' exponent
    vectors: np.ndarray
    trace: float

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Spectrum":
        values, vectors = np.linalg.eigh(matrix)
        return cls(np.maximum(values[::-1], 0), vectors[:, ::-1].copy(), float(matrix.trace()))

    def resolved(self, eps: float) -> int:
        """How many eigenvalues stand above the rounding of the largest."""
        return int((self.values > 4 * eps * self.values[0]).sum())

    def ties(self, eps: float, tolerance: float) -> list[tuple[int, int]]:
        """Ranges (start, stop) of resolved eigenvalues that are equal to within rounding."""
        values = self.values[: self.resolved(eps)]
        return equal_runs(values, tolerance * values[:-1] + min(eps, 1e-9) * 4 * self.values[0])

    def rank(self, wanted: int | float | None) -> int:
        if wanted is None or isinstance(wanted, int):
            return wanted or len(self.values)
        reached = np.cumsum(self.values)
        return int(np.searchsorted(reached, wanted * reached[-1] * (1 - 1e-14))) + 1

    def rotate(
        self, start: int, stop: int, second: Callable[..., np.ndarray], tolerance: float
    ) -> list[tuple[int, int]]:
        """Turn a range of vectors into eigenvectors of `second(vectors)`. Returns the ties that remain."""
        span = self.vectors[:, start:stop]
        inner = Spectrum.of(second(span))
        self.vectors[:, start:stop] = span @ inner.vectors
        return [(start + a, start + b) for a, b in equal_runs(inner.values, tolerance * inner.values[0])]

    def settle(self, start: int, stop: int) -> None:
        """Choose vectors that the data leaves open by their span alone, as near the axes as it allows."""
        if stop - start > 1:
            order = np.sqrt(np.arange(len(self.vectors), 0, -1))
            self.rotate(start, stop, lambda span: span.T * order @ span, 0.0)


def with_stable_signs(U: np.ndarray, V: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sign rule on each column, except that a column of V that runs along U's takes its direction."""
    U, V = U * stable_signs(U), V * stable_signs(V)
    if len(U) == len(V):
        shared = min(U.shape[1], V.shape[1])
        V[:, :shared] *= np.where(np.vecdot(U.T[:shared], V.T[:shared]) < -_SAME_DIRECTION, -1, 1)
    return U, V
