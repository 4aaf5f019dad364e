"""The passes over a set that the common SVD makes."""

import math
from dataclasses import dataclass, replace

import numpy as np

from commonsvd.basis.model.means import log_weights
from commonsvd.basis.model.normalization import unit
from commonsvd.basis.model.options import Recipe
from commonsvd.basis.model.preparation import Preparation
from commonsvd.basis.model.scatter import Scatter, chunk_scatter
from commonsvd.engine.memory import require_memory
from commonsvd.engine.settings import worth_compiling
from commonsvd.engine.sources.source import CHUNK_BYTES, Chunk, Source
from commonsvd.engine.thresholds import SET_POWER_SAVING, SET_PRODUCT_SAVING
from commonsvd.kernels.arrays import Array, like, namespace
from commonsvd.kernels.products import two_sided


def fixed_direction(source: Source) -> np.ndarray:
    """One flattened pseudo-random matrix, the same in every run. It orders matrices by their content alone."""
    return np.random.default_rng(2204).standard_normal(math.prod(source.item_shape))


def products_compiled(source: Source, shape: tuple[int, ...] = ()) -> bool:
    """`shape` is that of the matrices, if the source holds fewer coefficients."""
    return worth_compiling(
        SET_PRODUCT_SAVING
        * source.size
        * math.prod(shape or source.item_shape)
        / math.prod(source.item_shape)
    )


@dataclass(frozen=True)
class Pass:
    """The work on one chunk. It holds no data, because it is sent to a cluster's workers."""

    recipe: Recipe
    preparation: Preparation
    compiled: bool
    probe: np.ndarray | None = None
    frame: tuple[np.ndarray, np.ndarray] | None = (
        None  # the bases in which the sums are made
    )
    with_plain: bool = False

    def matrices(self, chunk: Chunk) -> tuple[Array, Array | None]:
        """The prepared matrices and log₂ of their weights."""
        A, logs = self.preparation(chunk), log_weights(chunk, self.recipe.q)
        if self.probe is None:
            return A, logs
        overlap = like(unit(A).reshape(len(A), -1) @ like(self.probe, A), A, np.float64)
        with np.errstate(divide="ignore"):
            extra = 2 * namespace(A).log2(abs(overlap))
        return A, extra if logs is None else extra + like(logs, extra)

    def __call__(self, chunk: Chunk) -> Scatter:
        center = self.recipe.center and self.preparation.mean is None
        A, logs = self.matrices(chunk)
        if self.frame is not None:
            A = two_sided(self.frame[0], A, self.frame[1], compiled=self.compiled)
        scatter = chunk_scatter(
            chunk, A, logs, self.recipe.power, self.compiled, center
        )
        if not self.with_plain:
            return scatter
        A = replace(self.preparation, normalize=None)(chunk)
        return replace(
            scatter,
            plain=chunk_scatter(
                chunk, A, log_weights(chunk), 1.0, self.compiled, center
            ),
        )


def plan(
    source: Source,
    recipe: Recipe,
    preparation: Preparation,
    *,
    break_ties: bool = False,
) -> tuple[Pass, int]:
    """The work on each chunk, and the bytes of a chunk.

    To break ties each weight is multiplied by ⟨A, G⟩²/‖A‖² for one fixed pseudo-random G, which does not depend on
    the order of the set.
    """
    probe = fixed_direction(source) if break_ties else None
    half = (
        source.size * source.dtype.itemsize / 2
    )  # so that a small set still has work for two threads
    if recipe.p != 1:
        chunk_bytes = min(CHUNK_BYTES / 2, max(half, CHUNK_BYTES / 64))
        return Pass(
            recipe, preparation, worth_compiling(SET_POWER_SAVING * source.size), probe
        ), int(chunk_bytes)
    plain = preparation.is_nothing and not (
        recipe.center or break_ties
    )  # so a chunk is not copied again and again
    most = (
        CHUNK_BYTES / 2
        if not plain
        else CHUNK_BYTES
        if source.copies
        else 2 * CHUNK_BYTES
    )
    chunk_bytes = min(most, max(half, CHUNK_BYTES / 2))
    return Pass(recipe, preparation, products_compiled(source), probe), int(chunk_bytes)


def accumulate(
    source: Source,
    recipe: Recipe,
    preparation: Preparation,
    *,
    break_ties: bool = False,
    compiled: bool = False,
    frame: tuple[np.ndarray, np.ndarray] | None = None,
    with_plain: bool = False,
) -> Scatter:
    """L and R of the prepared set, in one pass. `compiled` asks for the kernels even on a small set.

    `with_plain` adds the sums that bound the energy kept, if the recipe asks for a share and its own cannot.
    """
    n, m = source.item_shape
    sums_bytes = 8 * (n * n + m * m)
    remedy = "pass a rank as a count or a pair, on data that can be read more than once"
    require_memory(10 * sums_bytes, f"The full bases of {n}×{m} matrices", remedy)
    work, chunk_bytes = plan(source, recipe, preparation, break_ties=break_ties)
    with_plain = with_plain and recipe.share is not None and not recipe.sums_energy
    work = replace(
        work, compiled=work.compiled or compiled, frame=frame, with_plain=with_plain
    )
    chunk_bytes = max(chunk_bytes, sums_bytes // 2)
    return source.reduce(
        work, Scatter.__add__, chunk_bytes=chunk_bytes, check=not preparation.is_nothing
    )
