"""One pass that measures each matrix against a basis."""

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from commonsvd.basis.model.energies import unit_vectors
from commonsvd.basis.model.judging.outliers import coefficient_distances, outlyingness
from commonsvd.basis.model.passes import products_compiled
from commonsvd.basis.model.preparation import Preparation
from commonsvd.basis.model.structured import stays_structured
from commonsvd.engine.sources.source import CHUNK_BYTES, Chunk, Source
from commonsvd.engine.sources.structured.base import StructuredSource
from commonsvd.kernels.arrays import Array, double, to_numpy
from commonsvd.kernels.products import squared_norms, squared_sizes, two_sided
from commonsvd.kernels.scaling import balance, in_range

# Less than this share of a matrix is rounding, also where a residual is the root of a
# difference, or the data was once float32.
_ROUNDING = 1e-5
_LEADING = 6  # vectors of each side, whose coefficients are kept for every matrix


@dataclass(frozen=True)
class Measures:
    """Norms for each matrix, once centred and whitened, in float64."""

    sizes: np.ndarray
    residuals: np.ndarray
    plain_residuals: np.ndarray  # with the whitening undone
    along: np.ndarray  # (K, r + s): of each row, and each column, of the coefficients
    kept: np.ndarray
    leading: np.ndarray  # the first coefficients, as real rows; none for one side

    def outlyingness(self, source: Source) -> np.ndarray:
        """A score for each matrix, above 1 for an outlier. Weight zero scores 0."""
        judged = self.sizes > 0
        if source.weights is not None:
            judged &= source.weights > 0
        scores = np.zeros(len(judged))
        if not judged.any():
            return scores
        # A group is no outlier for having more rows than the others.
        roots = np.ones(len(judged))
        if source.free_axis is not None:
            roots = np.sqrt(getattr(source, "lengths", roots))
        along = (self.along / roots[:, None])[judged]
        scores[judged] = outlyingness(
            (self.residuals / roots)[judged],
            (self.kept / roots)[judged],
            coefficient_distances(along, _ROUNDING),
            _ROUNDING,
        )
        return scores


def measure(source: Source, basis: Any) -> Measures:
    """`source` is of any kind, as `source_for_basis` gives it."""
    U, V = unit_vectors(basis)
    if stays_structured(source, basis):
        table = _of_structure(source.widened(), U, V)
    else:
        table = _of_chunks(source, basis, U, V)
    sizes, residuals, plain_residuals, kept = table[:, :4].T
    count = sum(side.shape[1] for side in (U, V) if side is not None)
    along, leading = np.hsplit(table[:, 4:], [count])
    return Measures(sizes, residuals, plain_residuals, along, kept, leading)


def _of_structure(source: StructuredSource, U: Any, V: Any) -> np.ndarray:
    """The residuals are roots of differences, since the remainders would be dense."""
    ranks = [side.shape[1] for side in (U, V) if side is not None]
    along = np.zeros((len(source.norms), sum(ranks)))
    leading = along[:, :0]
    if all(ranks):
        parts = [
            (places, np.hstack(_along(U, V, C)), _leading(U, V, C))
            for places, C in source.coefficients(U, V)
        ]
        places, along, leading = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(places)
        along, leading = along[order], leading[order]
    kept = along[:, : ranks[0]].sum(axis=1)
    lost = np.maximum(source.norms - kept, 0)
    table = np.column_stack([source.norms, lost, lost, kept, along])
    with np.errstate(over="ignore"):
        return np.hstack([np.sqrt(table), leading]) * np.exp2(source.exponents)[:, None]


def _of_chunks(source: Source, basis: Any, U: Any, V: Any) -> np.ndarray:
    preparation = Preparation(basis.mean, basis.whitening)
    unwhitening = None
    if basis.whitening is not None:
        unwhitening = [np.linalg.inv(matrix) for matrix in basis.whitening]
    compiled = products_compiled(source)
    work = partial(_of_chunk, preparation, U, V, unwhitening, compiled)
    # A chunk is read several times, so it should stay in the cache.
    parts = source.reduce(work, operator.iadd, chunk_bytes=CHUNK_BYTES // 4)
    return np.concatenate(parts)


def _along(U: Any, V: Any, C: Array) -> list[np.ndarray]:
    """The energy along each vector, for each side that has any."""
    squares = squared_sizes(C)
    axes = [axis for axis, side in ((2, U), (1, V)) if side is not None]
    return [_on_host(squares.sum(axis)) for axis in axes]


def _leading(U: Any, V: Any, C: Array) -> np.ndarray:
    if U is None or V is None:
        return np.empty((len(C), 0))
    rows = _on_host(C[:, :_LEADING, :_LEADING]).reshape(len(C), -1)
    return np.hstack([rows.real, rows.imag]) if rows.dtype.kind == "c" else rows


def _of_chunk(
    preparation: Preparation,
    U: Any,
    V: Any,
    unwhitening: list[np.ndarray] | None,
    compiled: bool,
    chunk: Chunk,
) -> list[np.ndarray]:
    """A row of norms for each matrix, in the order that `measure` reads them."""
    A = preparation(chunk)
    scales = np.ones(len(A))
    total = squared_norms(A)
    if not in_range(A, total):
        A, exponents = balance(A)
        scales = np.exp2(to_numpy(exponents))
        total = squared_norms(A)
    total = _on_host(total)

    if any(side is not None and not side.size for side in (U, V)):
        rest, kept, along = A, np.zeros(len(A)), []
        leading = np.empty((len(A), 0))
    else:
        C = two_sided(U, A, V, compiled=compiled)
        rest = _remainder(U, A, V, C, compiled)
        along = _along(U, V, C)
        leading = _leading(U, V, C)
        kept = along[0].sum(axis=1)

    lost = _on_host(squared_norms(rest))
    plain = lost
    if unwhitening is not None:
        left, right = unwhitening
        plain = _on_host(squared_norms(two_sided(left, double(rest), right)))
    table = np.column_stack([total, lost, plain, kept, *along])
    with np.errstate(over="ignore"):
        return [np.hstack([np.sqrt(table), leading]) * scales[:, None]]


def _remainder(U: Any, A: Any, V: Any, C: Array, compiled: bool) -> Array:
    """U C Vᴴ − A."""
    left, right = (None if side is None else side.conj().T for side in (U, V))
    rest = two_sided(left, C, right, compiled=compiled)
    rest -= A
    return rest


def _on_host(values: Array) -> np.ndarray:
    return double(to_numpy(values))
