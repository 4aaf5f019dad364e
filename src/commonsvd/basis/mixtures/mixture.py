"""A mixture of bases, and the transform that it defines.

Each matrix goes to the basis in which its coefficients, over their usual sizes, sum to
least. That is the likelihood of Laplace coefficients with a scale for each place and a
free loudness for each matrix.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from commonsvd.basis.model.normalization import unit
from commonsvd.basis.model.passes import products_compiled
from commonsvd.engine.sources.source import CHUNK_BYTES, Chunk, Source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, like, namespace
from commonsvd.kernels.lending import detached
from commonsvd.kernels.products import squared_norms, two_sided
from commonsvd.kernels.scaling import in_range

_CACHED_BYTES = 512 << 10  # coefficients are summed while a core's cache holds them


def spread_in(
    U: np.ndarray, V: np.ndarray, scales: np.ndarray, A: Array, compiled: bool
) -> Array:
    """Σ |c|/scale for each matrix, in one basis."""
    factors = like(1 / scales.ravel(), A)
    step = len(A)
    if isinstance(A, np.ndarray):
        step = max(1, _CACHED_BYTES // A[0].nbytes)
    spreads = []
    for start in range(0, len(A), step):
        C = two_sided(U, A[start : start + step], V, compiled=compiled)
        spreads.append(abs(C).reshape(len(C), -1) @ factors)
    return namespace(A).concat(spreads)


@dataclass(frozen=True)
class Mixture:
    """Stacks of bases U (B, n, n) and V (B, m, m), and of scales (B, n, m).

    The scales of each basis have the geometric mean one.
    """

    U: np.ndarray
    V: np.ndarray
    scales: np.ndarray

    def labels(self, source: Source) -> Array:
        """The basis of each matrix."""
        self._check(source, self.scales.shape[1:])
        compiled = products_compiled(source)
        return source.map(
            lambda chunk: self._labels(chunk.values, compiled), (), dtype=np.int64
        )

    def transform(self, source: Source, *, spread: bool = False) -> Array:
        """Each matrix's coefficients in its own basis, (K, n, m).

        With `spread` they stand at that basis's place among B·n·m zeros.
        """
        self._check(source, self.scales.shape[1:])
        work = partial(self._transform, spread, products_compiled(source))
        if not spread:
            return source.map(work, source.item_shape, chunk_bytes=CHUNK_BYTES)
        chunk_bytes = CHUNK_BYTES // len(self.U)
        return source.map(work, (self.scales.size,), chunk_bytes=chunk_bytes)

    def restore(self, source: Source, labels: np.ndarray | None) -> Array:
        """The inverse of `transform`. Spread coefficients need no labels."""
        shape = self.scales.shape[1:]
        self._check(source, (self.scales.size,) if labels is None else shape)
        work = partial(self._restore, labels, products_compiled(source))
        return source.map(work, shape)

    def _labels(self, A: Array, compiled: bool) -> Array:
        A = detached(A)  # a label has none
        if not in_range(A, squared_norms(A)):
            A = unit(A)
        bases = zip(self.U, self.V, self.scales, strict=True)
        spreads = [spread_in(U, V, scales, A, compiled) for U, V, scales in bases]
        xp = namespace(A)
        return xp.argmin(xp.stack(spreads), axis=0)

    def _transform(self, spread: bool, compiled: bool, chunk: Chunk) -> Array:
        A = chunk.values
        xp = namespace(A)
        labels = self._labels(A, compiled)
        C = _in_own_basis(self.U, A, self.V, labels, compiled)
        if not spread:
            return C
        out = xp.zeros((len(A), *self.scales.shape), dtype=A.dtype, device=A.device)
        out[xp.arange(len(A), device=A.device), labels] = C
        return out.reshape(len(A), -1)

    def _restore(
        self, labels: np.ndarray | None, compiled: bool, chunk: Chunk
    ) -> Array:
        C = chunk.values
        if labels is not None:
            own = like(labels[chunk.start : chunk.start + len(C)], C, np.int64)
            return _in_own_basis(self.U.mT, C, self.V.mT, own, compiled)
        C = C.reshape(len(C), *self.scales.shape)
        return (like(self.U, C) @ C @ like(self.V, C).mT).sum(1)

    @staticmethod
    def _check(source: Source, expected: tuple[int, ...]) -> None:
        if source.item_shape != expected:
            raise InputError(
                f"{source.name} holds items of shape {source.item_shape}, "
                f"and this mixture takes {expected}"
            )


def _in_own_basis(
    left: np.ndarray, A: Array, right: np.ndarray, labels: Any, compiled: bool
) -> Array:
    """leftᵀ A right for each matrix, with the pair of factors that its label names."""
    out = namespace(A).empty_like(A)
    for label in range(len(left)):
        members = labels == label
        if members.any():
            out[members] = two_sided(
                left[label], A[members], right[label], compiled=compiled
            )
    return out
