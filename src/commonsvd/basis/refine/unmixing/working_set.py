"""The set as the solver sees it: whitened, cut to the rank, in memory if it fits."""

import math
from collections.abc import Callable
from copy import copy
from functools import partial

import numpy as np

from commonsvd.basis.refine.unmixing.losses import Sums
from commonsvd.engine.kernel_choices import unmixing_compiled
from commonsvd.engine.sources.resident import host_array, is_lazy, mapped_into_memory
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.engine.thresholds import REFINED_IN_MEMORY_BYTES
from commonsvd.kernels.arrays import Array, double, like, namespace, to_numpy
from commonsvd.kernels.products import gram, two_sided

ChunkSums = Callable[[Array, np.ndarray], Sums]

_CHUNK_BYTES = 512 << 10  # a chunk and its product stay in the second-level cache
_LEAST_MATRICES = 8  # in a chunk, so that its products outweigh merging their sums
_COMPILED_GROWTH = 3  # of a chunk, since the kernel keeps only one matrix's product

# The weight, in the start, of a term that no symmetry of the set cancels. It decides
# only where the common SVD has a tie, which would be a saddle of the loss.
_TIE_BREAK = 1e-6


def with_shares(source: Source, count: int) -> tuple[Source, float]:
    """The `count` matrices with weights that add up to one, and the weights' sum."""
    weights = np.ones(count) if source.weights is None else source.weights
    top = float(weights.max())
    total = float((weights / top).sum())
    source = copy(source)
    source.weights = weights / top / total
    return source, top * total


def projected(
    projection: np.ndarray, symmetrise: bool, chunk: Chunk, compiled: bool = False
) -> Array:
    """Pᴴ C P for each matrix."""
    C = chunk.values
    if symmetrise:
        C = C / 2 + C.mT.conj() / 2
    if chunk.weights is None or chunk.weights.all():
        return two_sided(projection, C, projection, chunk.out, compiled)
    # What has no weight must have no say, even if it is singular or overflows.
    has_weight = like(chunk.weights > 0, C, bool)[:, None, None]
    with np.errstate(all="ignore"):
        C = two_sided(projection, C, projection)
    return namespace(C).where(has_weight, C, like(np.eye(C.shape[1]), C))


def _on_chunk(
    function: ChunkSums, prepare: Callable[[Chunk], Array] | None, chunk: Chunk
) -> Sums:
    """No sums at all, if no matrix has weight."""
    assert chunk.weights is not None
    if not chunk.weights.any():
        return ()
    C = chunk.values if prepare is None else prepare(chunk)
    with np.errstate(all="ignore"):  # a trial point may be singular, and is refused
        return function(C, chunk.weights)


def _add_present(first: Sums, second: Sums) -> Sums:
    if first and second:
        return tuple(map(np.add, first, second))
    return first or second


class WorkingSet:
    """The matrices Pᴴ C P for the `projection` P, in double precision.

    The source is checked already, and its weights add up to one. Without a
    projection, it is used as it is.
    """

    def __init__(
        self,
        source: Source,
        projection: np.ndarray | None = None,
        symmetrise: bool = False,
    ) -> None:
        assert source.weights is not None
        self.weights = source.weights
        self.compiled = unmixing_compiled(source)
        self.prepare = None
        self.side = source.item_shape[0]
        if projection is not None:
            source = source.widened()
            self.prepare = partial(
                projected, projection, symmetrise, compiled=self.compiled
            )
            self.side = projection.shape[1]
        self.dtype = source.dtype
        matrix_bytes = self.side**2 * self.dtype.itemsize
        set_bytes = len(self.weights) * matrix_bytes
        self.chunk_bytes = max(_CHUNK_BYTES, _LEAST_MATRICES * matrix_bytes)
        if self.compiled:
            self.chunk_bytes *= _COMPILED_GROWTH

        fits = set_bytes <= REFINED_IN_MEMORY_BYTES and not is_lazy(source)
        if self.prepare is not None and fits:
            source = mapped_into_memory(source, self.prepare, (self.side, self.side))
            self.prepare = None
        self.source = source

        # One chunk in memory is not worth the engine's calls.
        self.whole = None
        if self.prepare is None and set_bytes <= self.chunk_bytes:
            self.whole = host_array(source)

    @property
    def count(self) -> int:
        """The number of matrices with a positive weight."""
        return int(np.count_nonzero(self.weights))

    def summed(self, function: ChunkSums) -> Sums:
        """One pass: the sums that `function` makes of matrices and their weights."""
        if self.whole is not None:
            with np.errstate(all="ignore"):
                return function(self.whole, self.weights)
        work = partial(_on_chunk, function, self.prepare)
        return self.source.reduce(
            work, _add_present, chunk_bytes=self.chunk_bytes, check=False
        )

    def squares(self) -> np.ndarray:
        """Σ w C²."""
        return self.summed(_squares)[0]

    def common_vectors(self) -> np.ndarray:
        """The start, as rows: the common SVD of the matrices plus half the identity.

        The shift tells apart profiles that differ only in sign.
        """
        steps = np.arange(self.side**2, dtype=float)
        probe = np.sin(steps**2).astype(self.dtype)
        if self.dtype.kind == "c":
            probe += 1j * np.cos(math.sqrt(2) * steps**2)
        (scatter,) = self.summed(partial(_shifted_squares, probe / self.side))
        return np.linalg.eigh(scatter)[1].conj().T[::-1].copy()


def _squares(C: Array, weights: np.ndarray) -> Sums:
    if weights.min() == weights.max():
        return (gram(C) * weights[0],)
    return (gram(C * like(np.sqrt(weights), C)[:, None, None]),)


def _shifted_squares(probe: np.ndarray, C: Array, weights: np.ndarray) -> Sums:
    flat = C.reshape(len(C), -1)
    overlaps = to_numpy((flat @ like(probe, C)).real)
    linear = like(weights * (1 + _TIE_BREAK * overlaps), C) @ flat
    (squares,) = _squares(C, weights)
    return (squares + to_numpy(double(linear)).reshape(squares.shape),)
