"""The passes over a set that the common SVD makes."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from commonsvd.basis.model.means import log_weights
from commonsvd.basis.model.normalization import unit
from commonsvd.basis.model.options import Recipe
from commonsvd.basis.model.preparation import Preparation
from commonsvd.basis.model.scatter import Scatter, chunk_scatter
from commonsvd.basis.model.structured import (
    PROBE_SEED,
    StructuredSums,
    require_options_suit,
    sums_by_structure,
)
from commonsvd.engine.compiling import worth_compiling
from commonsvd.engine.memory import require_memory
from commonsvd.engine.sources.source import CHUNK_BYTES, Chunk, Source
from commonsvd.engine.sources.structured.base import StructuredSource
from commonsvd.engine.thresholds import (
    SET_POWER_SAVING,
    SET_PRODUCT_SAVING,
    UNASKED_BASIS_SIDE,
)
from commonsvd.errors import InputError
from commonsvd.kernels import trials
from commonsvd.kernels.arrays import Array, like, namespace
from commonsvd.kernels.products import ROW_SUM_SIDE, two_sided

Frame: TypeAlias = tuple[Any, Any]  # bases for both sides; None leaves one as it is

_PROBE_PERIOD = 61  # where lengths may differ, the probe repeats after so many
_COPIES_OF_SUMS = 10  # room for partial sums, eigenvectors and LAPACK's workspace


def fixed_direction(source: Source) -> np.ndarray:
    """One flattened pseudo-random matrix, the same in every run.

    It orders matrices by their content alone.
    """
    rng = np.random.default_rng(PROBE_SEED)
    return rng.standard_normal(math.prod(source.item_shape))


def products_compiled(source: Source, shape: tuple[int, ...] = ()) -> bool:
    """Whether products with the set are worth a kernel.

    `shape` is that of the matrices, if the source holds fewer coefficients.
    """
    shape = shape or source.item_shape
    if not _has_kernels(source, shape):
        return False
    saving = SET_PRODUCT_SAVING * source.size * math.prod(shape)
    saving /= math.prod(source.item_shape)
    trial = (trials.set_products, shape, source.dtype)
    return worth_compiling(saving, trial, source.choices)


def sums_compiled(source: Source, recipe: Recipe) -> bool:
    """Whether the sums L and R are worth a kernel."""
    if not _has_kernels(source, source.item_shape):
        return False
    saving = SET_PRODUCT_SAVING if recipe.p == 1 else SET_POWER_SAVING
    power = 0.5 if callable(recipe.power) else recipe.power
    trial = (trials.set_sums, source.item_shape, source.dtype, power)
    return worth_compiling(saving * source.size, trial, source.choices)


def _has_kernels(source: Source, shape: tuple[int, ...]) -> bool:
    if source.on_device or isinstance(source, StructuredSource):
        return False
    return max(shape) <= ROW_SUM_SIDE


def _probe(source: Source) -> np.ndarray:
    """`fixed_direction` as a matrix."""
    if source.free_axis is None:
        return fixed_direction(source).reshape(source.item_shape)
    shape = list(source.item_shape)
    shape[source.free_axis] = _PROBE_PERIOD
    return np.random.default_rng(PROBE_SEED).standard_normal(shape)


def _repeated_to(probe: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if probe.shape == shape:
        return probe
    rows = probe.take(range(shape[0]), axis=0, mode="wrap")
    return rows.take(range(shape[1]), axis=1, mode="wrap")


@dataclass(frozen=True)
class Pass:
    """The work on one chunk. It holds no data, as it is sent to a cluster's workers."""

    recipe: Recipe
    preparation: Preparation
    compiled: bool
    probe: np.ndarray | None = None  # the direction that breaks ties
    frame: Frame | None = None  # the bases to sum in
    with_plain: bool = False  # also make the sums at p = q = 1

    def matrices(self, chunk: Chunk) -> tuple[Array, Array | None]:
        """The prepared matrices and log₂ of their weights."""
        A = self.preparation(chunk)
        logs = log_weights(chunk, self.recipe.q)
        if self.probe is None:
            return A, logs
        directions = unit(A).reshape(len(A), -1)
        probe = _repeated_to(self.probe, tuple(A.shape[1:])).ravel()
        overlap = like(abs(directions @ like(probe, A)), A, np.float64)
        with np.errstate(divide="ignore"):
            probe_logs = 2 * namespace(A).log2(overlap)
        if logs is None:
            return A, probe_logs
        return A, probe_logs + like(logs, probe_logs)

    def __call__(self, chunk: Chunk) -> Scatter:
        center = self.recipe.center and self.preparation.mean is None
        A, logs = self.matrices(chunk)
        if self.frame is not None:
            A = two_sided(self.frame[0], A, self.frame[1], compiled=self.compiled)
        summed = partial(
            chunk_scatter,
            chunk,
            compiled=self.compiled,
            center=center,
            side=self.recipe.only_side,
        )
        scatter = summed(A, logs, self.recipe.power)
        if not self.with_plain:
            return scatter
        A = replace(self.preparation, normalize=None)(chunk)
        return replace(scatter, plain=summed(A, log_weights(chunk), 1.0))


def plan(
    source: Source,
    recipe: Recipe,
    preparation: Preparation,
    *,
    break_ties: bool = False,
) -> Pass:
    """The work on each chunk.

    To break ties each weight is multiplied by ⟨A, G⟩²/‖A‖² for one fixed pseudo-random
    G, which does not depend on the order of the set.
    """
    probe = _probe(source) if break_ties else None
    return Pass(recipe, preparation, sums_compiled(source, recipe), probe)


def _chunk_bytes(source: Source, work: Pass) -> int:
    """Half of a small set, so that two threads have work, within limits."""
    recipe = work.recipe
    least = CHUNK_BYTES / 2
    if recipe.p != 1:
        # Factorising is slow, so even a small chunk is worth a thread.
        least = CHUNK_BYTES / 64
        most = CHUNK_BYTES / 2
    elif not work.preparation.is_nothing or recipe.center or work.probe is not None:
        most = CHUNK_BYTES / 2  # it is copied again and again: keep it in the cache
    elif source.copies:
        most = CHUNK_BYTES
    else:
        most = 2 * CHUNK_BYTES
    half_of_set = source.size * source.dtype.itemsize / 2
    return int(min(most, max(half_of_set, least)))


def accumulate(
    source: Source,
    recipe: Recipe,
    preparation: Preparation,
    *,
    break_ties: bool = False,
    compiled: bool = False,
    frame: Frame | None = None,
    with_plain: bool = False,
) -> Scatter:
    """L and R of the prepared set, or the one of the recipe's side, in one pass.

    `compiled` asks for the kernels even on a small set. `with_plain` adds the sums that
    bound the energy kept, if the recipe asks for a share and its own cannot.
    """
    require_options_suit(source, recipe)
    sums_bytes = _require_room_for_sums(source, recipe)
    with_plain = with_plain and recipe.share is not None and not recipe.sums_energy
    if sums_by_structure(source, recipe, preparation):
        sums = StructuredSums(source, recipe, preparation, break_ties).formed(frame)
        if not with_plain:
            return sums
        plain = accumulate(source, Recipe(side=recipe.side), preparation)
        return replace(sums, plain=plain)

    work = plan(source, recipe, preparation, break_ties=break_ties)
    work = replace(
        work, compiled=work.compiled or compiled, frame=frame, with_plain=with_plain
    )
    # A chunk much smaller than its sums would spend its time on merging them.
    chunk_bytes = max(_chunk_bytes(source, work), sums_bytes // 2)
    check = not preparation.is_nothing
    return source.reduce(work, Scatter.__add__, chunk_bytes=chunk_bytes, check=check)


def _require_room_for_sums(source: Source, recipe: Recipe) -> int:
    """Refuse sums that cannot be solved in memory. Returns their bytes."""
    n, m = source.item_shape
    entries = sum(
        source.item_shape[side] ** 2 for group in recipe.sums_to_solve for side in group
    )
    sums_bytes = source.widened().dtype.itemsize * entries
    remedy = f"pass a small count as the rank, such as rank={min(16, n, m)}"
    if recipe.only_side is None and isinstance(recipe.rank, tuple | list):
        remedy += ', with side="left" or "right" for one basis alone'
    if not source.repeatable:
        remedy += ", on data that can be read more than once"
    is_unasked = isinstance(source, StructuredSource) and recipe.rank is None
    if is_unasked and entries > 2 * UNASKED_BASIS_SIDE**2:
        raise InputError(
            f"The full bases of {n}×{m} matrices would take minutes or more: {remedy}"
        )
    require_memory(
        _COPIES_OF_SUMS * sums_bytes, f"The full bases of {n}×{m} matrices", remedy
    )
    return sums_bytes
