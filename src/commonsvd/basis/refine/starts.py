"""Where direct optimisation begins, and the problem that a start and a set define together."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from commonsvd.basis.csvd.decomposition import fit_basis
from commonsvd.basis.csvd.precision import trusted_count
from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.means import in_double
from commonsvd.basis.model.options import Rank, Recipe, check_ranks
from commonsvd.basis.model.passes import accumulate
from commonsvd.basis.model.preparation import Preparation
from commonsvd.basis.model.rotations import Point, Rotations, nearest_orthogonal
from commonsvd.basis.refine.objectives import Objective, OwnPenalty, named_penalty
from commonsvd.basis.refine.problem import Problem
from commonsvd.engine.checks import as_array, is_dask
from commonsvd.engine.labels.matching import NOTHING, aligned
from commonsvd.engine.memory import require_memory
from commonsvd.engine.settings import current
from commonsvd.engine.sources.dense import ArraySource
from commonsvd.engine.sources.inputs import as_source, is_one_item
from commonsvd.engine.sources.source import Source
from commonsvd.engine.thresholds import REFINED_IN_MEMORY_BYTES
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import is_tensor

_ORTHONORMAL = 1e-3


def source_for(A: Any, start: Any, symmetric: bool) -> Source:
    """The set, in the order of a start that has labels."""
    basis = getattr(start, "basis_", start)
    return as_source(
        A,
        expected=basis.expected if isinstance(basis, Basis) else NOTHING,
        square=symmetric is True,
    )


def first_basis(source: Source, start: Any, rank: Rank, symmetric: bool) -> Basis:
    """The start, checked, cut to the rank, and with vectors that are orthonormal in float64."""
    Recipe(rank=rank, symmetric=symmetric).check(source.item_shape)
    if start is None:
        start, rank = fit_basis(source, Recipe(rank=rank, symmetric=symmetric))[0], None
    elif isinstance(start, str):
        if start != "identity":
            remedy = "pass None, 'identity', a Basis, or a pair (U, V). An objective goes after it, or in objective="
            raise InputError(f"start is {start!r}: {remedy}")
        start = tuple(map(np.eye, source.item_shape))
    if not isinstance(start, Basis):
        start = getattr(start, "basis_", start)
    if not isinstance(start, Basis):
        pair = (
            isinstance(start, tuple | list)
            and len(start) == 2
            and is_one_item(start[0], 2)
        )
        U, V = start if pair else (start, start)
        rows, columns = source.labels[1:] or (None, None)
        U, V = (
            aligned(U, "the start's U", rows, source.name),
            aligned(V, "the start's V", columns, source.name),
        )
        start = Basis(U=U, V=V, left_values=None, right_values=None)
    U, V = (
        _orthonormal(start.U, "U", source.item_shape[0]),
        _orthonormal(start.V, "V", source.item_shape[1]),
    )
    if isinstance(
        (counts := check_ranks(rank, (U.shape[1], V.shape[1]), symmetric))[0], float
    ):
        raise InputError(
            f"rank is {rank}: with a start of your own, pass a count or a pair"
        )
    U, V = U[:, : counts[0]], V[:, : counts[1]]
    if symmetric and (
        U.shape != V.shape or np.abs((U * V).sum(axis=0)).min() < 1 - _ORTHONORMAL
    ):
        raise InputError(
            "symmetric=True needs a start with U = V: pass csvd(A, symmetric=True), or start.U alone"
        )
    return replace(start, U=U, V=U if symmetric else V)


def _orthonormal(vectors: Any, name: str, side: int) -> np.ndarray:
    vectors = as_array(vectors, f"the start's {name}", 2).astype(np.float64)
    if len(vectors) != side:
        raise InputError(
            f"the start's {name} has {len(vectors)} rows, and these matrices need {side}"
        )
    with np.errstate(over="ignore", invalid="ignore"):
        error = np.abs(vectors.T @ vectors - np.eye(vectors.shape[1])).max()
    if not error < _ORTHONORMAL:
        raise InputError(
            f"the start's {name} is {error:.2g} from orthonormal: pass orthonormal columns, as QR gives"
        )
    return vectors if error < 1e-14 else nearest_orthogonal(vectors)


def pose(
    source: Source, first: Basis, objective: str | Objective, symmetric: bool
) -> tuple[Problem, Point, Any]:
    """The problem, its first point, and the spans (or None) by which its points become bases of the set.

    A truncated start is turned within its span, except under "energy", whose whole purpose is to move the span.
    """
    given, point, spans, factors = source, (first.U, first.V), None, first.whitening
    if objective == "energy":
        if first.rank == first.shape:
            raise InputError(
                "objective='energy' needs a rank below the matrices' size: pass rank, or a truncated start"
            )
        point = _completed(first.U), _completed(first.V)
    elif first.rank != first.shape:
        spans, point = point, (np.eye(first.rank[0]), np.eye(first.rank[1]))
        factors = (
            spans if factors is None else (factors[0] @ spans[0], factors[1] @ spans[1])
        )
    rotations = Rotations((len(point[0]), len(point[1])), symmetric)
    require_memory(
        600 * sum(side * side for side in rotations.shape),
        "Refinement",
        "pass a smaller rank",
    )
    whole = isinstance(objective, Objective) and objective.over == "set"
    source, preparation = _read_once(
        source, Preparation(first.mean, factors), rotations.shape, whole
    )
    problem = _in_working_units(
        Problem(source, named_penalty("l4", (), first.rank), rotations, preparation)
    )
    if isinstance(objective, str):
        if source.dtype == np.float32 and _is_too_coarse(problem):
            return pose(in_double(given), first, objective, symmetric)
        return (
            problem.with_penalty(named_penalty(objective, rotations.shape, first.rank)),
            point,
            spans,
        )
    penalty = OwnPenalty(objective, 2.0**problem.exponent, source.result(np.empty(0)))
    return problem.with_penalty(penalty), point, spans


def _is_too_coarse(problem: Problem) -> bool:
    """Whether some direction is so faint that float32's rounding of the others would decide its vectors."""
    spectra = [np.linalg.eigvalsh(side) for side in problem.side_scatter]
    terms = problem.count * min(problem.rotations.shape)
    return any(
        trusted_count(values, problem.source.dtype) < min(len(values), terms)
        for values in spectra
    )


def _completed(vectors: np.ndarray) -> np.ndarray:
    return np.hstack(
        [vectors, np.linalg.qr(vectors, "complete")[0][:, vectors.shape[1] :]]
    )


def _read_once(
    source: Source, preparation: Preparation, shape: Any, needed: bool
) -> tuple[Source, Preparation]:
    """The set in memory, if every pass would otherwise read, convert or prepare it again and it is small."""
    data, size = (
        getattr(source, "data", None),
        (source.length or math.inf) * math.prod(shape) * source.dtype.itemsize,
    )
    ready = is_tensor(data) or (
        type(data) is np.ndarray
        and data.dtype == source.dtype
        and data.flags.c_contiguous
    )
    if not needed and (
        is_dask(data)
        or size > REFINED_IN_MEMORY_BYTES
        or (ready and preparation.is_nothing)
    ):
        return source, preparation
    if needed and source.length and not source.on_device:
        require_memory(
            5 * size, "An objective over the whole set", "write it over each matrix"
        )
    values = source.map(preparation, shape)
    kept = ArraySource(
        values.compute() if is_dask(values) else values, source.name, source.dtype
    )
    kept.weights = source.weights
    return kept, Preparation()


def _in_working_units(problem: Problem) -> Problem:
    """One pass, which also checks the values, to find the units in which their root mean square is one."""
    source = problem.source
    compiled = (
        source.size > 20_000 and not current().single_call
    )  # in a long process, the solvers load Numba anyway
    scatter = accumulate(source, Recipe(), problem.preparation, compiled=compiled)
    if scatter.exponent == -math.inf:
        raise InputError(
            "the matrices of positive weight are all zero in this basis, so nothing can be refined"
        )
    top = 1.0 if source.weights is None else float(source.weights.max())
    total = (
        scatter.count if source.weights is None else float((source.weights / top).sum())
    )
    factor = total * math.prod(problem.rotations.shape) / scatter.left.trace()
    exponent = (scatter.exponent - math.log2(top) - math.log2(factor)) / 2
    sides = scatter.left * factor, scatter.right * factor
    return replace(
        problem,
        exponent=exponent,
        top_weight=top,
        scatter=sides,
        total_weight=total,
        count=scatter.count,
    )
