"""Where direct optimisation begins, and the problem that a start and a set define."""

import math
from dataclasses import replace
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np

from commonsvd.basis.csvd.decomposition import fit_basis
from commonsvd.basis.csvd.precision import trusted_count
from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.options import Rank, Recipe, check_ranks
from commonsvd.basis.model.passes import accumulate
from commonsvd.basis.model.preparation import Preparation
from commonsvd.basis.model.reading import read_set
from commonsvd.basis.model.rotations import Point, Rotations, nearest_orthogonal
from commonsvd.basis.model.structured import stays_structured
from commonsvd.basis.model.transform import Transform
from commonsvd.basis.refine.objectives import Objective, OwnPenalty, named_penalty
from commonsvd.basis.refine.penalties import Penalty, Quartic
from commonsvd.basis.refine.problem import Problem
from commonsvd.engine.checks import as_array
from commonsvd.engine.kernel_choices import first_pass_compiled
from commonsvd.engine.labels.matching import NOTHING, aligned
from commonsvd.engine.memory import require_memory
from commonsvd.engine.sources.dense import ArraySource
from commonsvd.engine.sources.inputs import as_source, is_one_item
from commonsvd.engine.sources.resident import is_lazy, is_resident, mapped_into_memory
from commonsvd.engine.sources.source import Source
from commonsvd.engine.sources.structured.base import StructuredSource
from commonsvd.engine.thresholds import (
    REFINED_IN_MEMORY_BYTES,
)
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import is_complex
from commonsvd.types import Shaped

# Vectors this near orthonormal, such as ones printed to a few digits, are repaired.
_NEARLY_ORTHONORMAL = 1e-3
_ORTHONORMAL = 1e-14  # only float64's rounding is left, and they are used as they are

_SOLVER_BYTES = 600  # for each entry of U and V: L-BFGS's history, the sums, workspace
_WHOLE_SET_COPIES = 5  # the set, its coefficients, the gradient, the user's temporaries


class _FittedEstimator(Protocol):
    @property
    def basis_(self) -> Any: ...


StartOption: TypeAlias = (
    Literal["identity"]
    | Basis[Any]
    | _FittedEstimator
    | Shaped
    | tuple[Any, ...]
    | list[Any]
    | None
)


def source_for(A: Any, start: Any, symmetric: bool) -> Source:
    """The set, in the order of a start that has labels."""
    basis = getattr(start, "basis_", start)
    expected = basis.expected if isinstance(basis, Basis) else NOTHING
    return as_source(A, expected=expected, square=symmetric is True)


def read_for(A: Any, start: Any, recipe: Recipe) -> tuple[Source, Recipe]:
    """As `source_for`, for a set of any kind. A start's one side is the recipe's."""
    basis = getattr(start, "basis_", start)
    if not isinstance(basis, Basis):
        return read_set(A, recipe)
    if basis.side != "both":
        if recipe.side not in ("both", basis.side):
            raise InputError(
                f"side is {recipe.side!r}, and the start has only {basis.side} "
                "vectors: leave it out"
            )
        recipe = replace(recipe, side=basis.side)
    source, recipe = read_set(A, recipe, expected=basis.expected)
    if is_complex(basis.V if basis.U is None else basis.U):
        source = source.promoted(np.complex64)
    return source, recipe


def first_basis(source: Source, start: Any, rank: Rank, symmetric: bool) -> Basis:
    """The start: checked, cut to the rank, and orthonormal in double precision."""
    recipe = Recipe(rank=rank, symmetric=symmetric)
    recipe.check(source.item_shape)
    is_whole = rank is None and (start is None or isinstance(start, str))
    if is_whole and isinstance(source, StructuredSource):
        source.require_formable("Refinement of full bases", "pass a rank")
    if start is None:
        basis, _ = fit_basis(source, recipe)
        rank = None  # it is cut already
    else:
        basis = _as_basis(start, source)

    U = orthonormal_start(basis.U, "U", source)
    V = orthonormal_start(basis.V, "V", source)
    rows, columns = check_ranks(rank, (U.shape[1], V.shape[1]), symmetric)
    if isinstance(rows, float):
        raise InputError(
            f"rank is {rank}: with a start of your own, pass a count or a pair"
        )
    U = U[:, :rows]
    V = V[:, :columns]

    if symmetric:
        _require_equal_up_to_sign(U, V)
        V = U
    return replace(basis, U=U, V=V)


def _as_basis(start: Any, source: Source) -> Basis:
    """A basis from any form of start that the user may give."""
    if isinstance(start, str):
        if start != "identity":
            raise InputError(
                f"start is {start!r}: pass None, 'identity', a Basis, or a pair "
                "(U, V). An objective goes after it, or in objective="
            )
        n, m = source.item_shape
        start = np.eye(n), np.eye(m)
    start = getattr(start, "basis_", start)
    if isinstance(start, Basis):
        if start.side != "both" or 0 in start.rank:
            raise InputError(
                f"the start has the rank {start.rank}: pass vectors for both sides"
            )
        return start

    has_two_items = isinstance(start, tuple | list) and len(start) == 2
    if has_two_items and is_one_item(start[0], 2):
        U, V = start
    else:
        U = V = start
    rows, columns = source.labels[1:] or (None, None)
    U = aligned(U, "the start's U", rows, source.name)
    V = aligned(V, "the start's V", columns, source.name)
    return Basis(U=U, V=V, left_values=None, right_values=None)


def orthonormal_start(vectors: Any, name: str, source: Source) -> np.ndarray:
    """The start's "U" or "V", complex if the set is."""
    dtype = source.widened().dtype
    given = as_array(vectors, f"the start's {name}", 2, allow_complex=dtype.kind == "c")
    vectors = given.astype(dtype)
    side = source.item_shape["UV".index(name)]
    if len(vectors) != side:
        raise InputError(
            f"the start's {name} has {len(vectors)} rows, "
            f"and these matrices need {side}"
        )
    with np.errstate(over="ignore", invalid="ignore"):
        error = np.abs(vectors.conj().T @ vectors - np.eye(vectors.shape[1])).max()
    if error < _ORTHONORMAL:
        return vectors
    if error < _NEARLY_ORTHONORMAL:
        return nearest_orthogonal(vectors)
    raise InputError(
        f"the start's {name} is {error:.2g} from orthonormal: "
        "pass orthonormal columns, as QR gives"
    )


def _require_equal_up_to_sign(U: np.ndarray, V: np.ndarray) -> None:
    if U.shape == V.shape:
        cosines = np.abs((U.conj() * V).sum(axis=0))
        if cosines.min() >= 1 - _NEARLY_ORTHONORMAL:
            return
    raise InputError(
        "symmetric=True needs a start with U = V: "
        "pass csvd(A, symmetric=True), or start.U alone"
    )


def pose(
    source: Source, first: Basis, objective: str | Objective, symmetric: bool
) -> tuple[Problem, Point, Point | None]:
    """The problem, its first point, and the spans that make its points into bases.

    The spans are None unless the search is confined to those of a truncated start.
    """
    point, spans = _first_point(first, objective)
    unitary = source.dtype.kind == "c"
    rotations = Rotations((len(point[0]), len(point[1])), symmetric, unitary)
    entries = sum(side * side for side in rotations.shape)
    n_bytes = _SOLVER_BYTES * entries * (1 + unitary)
    require_memory(n_bytes, "Refinement", "pass a smaller rank")

    preparation = Preparation(first.mean, _whiten_and_project(first.whitening, spans))
    whole_set = isinstance(objective, Objective) and objective.over == "set"
    if spans is not None and stays_structured(source, first):
        working, preparation = _held_coefficients(source, spans), Preparation()
    else:
        shape = rotations.shape
        working, preparation = _read_once(source, preparation, shape, whole_set)
    # The user's penalty needs the units, so any penalty stands in until they are known.
    problem = _in_working_units(Problem(working, Quartic(), rotations, preparation))

    penalty: Penalty
    if isinstance(objective, Objective):
        example = working.result(np.empty(0))
        penalty = OwnPenalty(objective, 2.0**problem.exponent, example)
    elif working.is_single and _is_too_coarse(problem):
        return pose(source.widened(), first, objective, symmetric)
    else:
        penalty = named_penalty(objective, rotations.shape, first.rank)
    return problem.with_penalty(penalty), point, spans


def _first_point(
    first: Basis, objective: str | Objective
) -> tuple[Point, Point | None]:
    """Square orthogonal matrices to start from, and the spans that they act in.

    A truncated start is turned within its span, except under "energy", whose whole
    purpose is to move the span.
    """
    if objective == "energy":
        require_truncated(first)
        return (_completed(first.U), _completed(first.V)), None
    vectors = first.U, first.V
    if first.rank == first.shape:
        return vectors, None
    left, right = (np.eye(rank, dtype=first.U.dtype) for rank in first.rank)
    return (left, right), vectors


def require_truncated(first: Basis) -> None:
    if first.rank == first.shape:
        raise InputError(
            "objective='energy' needs a rank below the matrices' size: "
            "pass rank, or a truncated start"
        )


def _completed(vectors: np.ndarray) -> np.ndarray:
    """These orthonormal columns, followed by a basis of their complement."""
    Q, _ = np.linalg.qr(vectors, "complete")
    return np.hstack([vectors, Q[:, vectors.shape[1] :]])


def _whiten_and_project(whitening: Point | None, spans: Point | None) -> Point | None:
    """The two factors that whiten a matrix and then project it on the spans."""
    if spans is None:
        return whitening
    if whitening is None:
        return spans
    return whitening[0] @ spans[0], whitening[1] @ spans[1]


def _is_too_coarse(problem: Problem) -> bool:
    """Whether float32's rounding of large directions would decide a faint one."""
    most_nonzero = problem.count * min(problem.rotations.shape)
    for scatter in problem.side_scatter:
        values = np.linalg.eigvalsh(scatter)
        if trusted_count(values, problem.source.dtype) < min(len(values), most_nonzero):
            return True
    return False


def _held_coefficients(source: StructuredSource, spans: Point) -> Source:
    """Those of a sparse or factored set, which are small and dense."""
    coefficients = Transform(*spans, None, None, NOTHING)(source)
    held = ArraySource(coefficients, source.name, source.dtype)
    held.weights = source.weights
    return held


def _read_once(
    source: Source, preparation: Preparation, shape: tuple[int, ...], required: bool
) -> tuple[Source, Preparation]:
    """The prepared set in memory, if that is `required` or saves work in every pass."""
    n_bytes = (source.length or math.inf) * math.prod(shape) * source.dtype.itemsize
    if not required:
        nothing_to_save = is_resident(source) and preparation.is_nothing
        if nothing_to_save or is_lazy(source) or n_bytes > REFINED_IN_MEMORY_BYTES:
            return source, preparation
    elif source.length and not source.on_device:
        require_memory(
            _WHOLE_SET_COPIES * n_bytes,
            "An objective over the whole set",
            "write it over each matrix",
        )
    return mapped_into_memory(source, preparation, shape), Preparation()


def _in_working_units(problem: Problem) -> Problem:
    """Find the units in which the values' root mean square is one.

    It takes one pass, which also checks the values.
    """
    source = problem.source
    compiled = first_pass_compiled(source)
    scatter = accumulate(source, Recipe(), problem.preparation, compiled=compiled)
    if scatter.exponent == -math.inf:
        raise InputError(
            "the matrices of positive weight are all zero in this basis, "
            "so nothing can be refined"
        )

    top_weight = 1.0
    total_weight: float = scatter.count
    if source.weights is not None:
        top_weight = float(source.weights.max())
        total_weight = float((source.weights / top_weight).sum())

    # The trace of L is the energy, which is to become one for each weighted value.
    factor = total_weight * math.prod(problem.rotations.shape) / scatter.trace
    exponent = (scatter.exponent - math.log2(top_weight) - math.log2(factor)) / 2
    return replace(
        problem,
        exponent=exponent,
        top_weight=top_weight,
        scatter=(scatter.left * factor, scatter.right * factor),
        total_weight=total_weight,
        count=scatter.count,
    )
