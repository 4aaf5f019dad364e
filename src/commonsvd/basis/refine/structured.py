"""The objective "energy" on a sparse or factored set, which needs no full basis."""

from typing import Any

import numpy as np

from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.options import Rank, Recipe
from commonsvd.basis.model.preparation import Preparation
from commonsvd.basis.model.rotations import Point
from commonsvd.basis.model.spectrum import Spectrum, with_stable_signs
from commonsvd.basis.model.structured import (
    StructuredSums,
    energy_roots,
    has_large_factors,
)
from commonsvd.basis.refine.driver import Run, Status, best_run
from commonsvd.basis.refine.refined_basis import RefinedBasis
from commonsvd.basis.refine.search import Search
from commonsvd.basis.refine.solvers.subspaces import (
    kept_energy,
    orthonormal,
    subspace_steps,
)
from commonsvd.basis.refine.starts import first_basis, require_truncated
from commonsvd.engine.checks import check_seed
from commonsvd.engine.sources.structured.base import StructuredSource
from commonsvd.kernels.arrays import double, real_dtype
from commonsvd.kernels.scaling import in_data_units

METHOD = "subspace"
_TOL = 1e-10
_VALUE_NOISE = 1e-15

# Factors that share much converge within a few steps. Those that share little creep
# for hundreds, and so a large set of them is then held to a looser default.
_STRICT_STEPS = 10
_LOOSE_TOL = 3e-3


def refine_energy(
    source: StructuredSource, start: Any, rank: Rank, symmetric: bool, search: Search
) -> RefinedBasis:
    """`refine`, by `subspace_steps`."""
    rng = check_seed(search.random_state)
    recipe = Recipe(rank=rank, symmetric=symmetric)
    recipe.check(source.item_shape)
    ranks = recipe.ranks(source.item_shape)
    narrows = has_large_factors(source) and not symmetric
    working = source.narrowed() if narrows else source.widened()

    has_counts = all(isinstance(count, int) for count in ranks)
    is_rough = start is None and has_counts and has_large_factors(source)
    if is_rough and _has_energy(source):
        first = _rough_basis(working, ranks, symmetric, rng)
    else:
        first = first_basis(source, start, rank, symmetric)
    require_truncated(first)
    starts = [first]
    if isinstance(search.n_starts, int):
        further = range(search.n_starts - 1)
        starts += [_rough_basis(working, first.rank, symmetric, rng) for _ in further]
    solvers = (
        subspace_steps(working, (each.U, each.V), symmetric, exact_start=not is_rough)
        for each in starts
    )

    tol = _TOL if search.tol is None else search.tol
    if search.tol is None and has_large_factors(source):
        run = best_run(solvers, tol, min(search.max_iter, _STRICT_STEPS), _VALUE_NOISE)
        tol = _LOOSE_TOL
        run.advance(tol, search.max_iter, _VALUE_NOISE)
    else:
        run = best_run(solvers, tol, search.max_iter, _VALUE_NOISE)
    run.warn_unless_converged(tol, stacklevel=3)
    found = _finished(source, run, symmetric, run.status(tol))
    return found.with_labels(first.expected.axes).with_labels(source.labels)


def _has_energy(source: StructuredSource) -> bool:
    weights = 1 if source.weights is None else source.weights
    return bool((weights * source.norms).any())


def _rough_basis(
    source: StructuredSource,
    ranks: tuple[int, int],
    symmetric: bool,
    rng: np.random.Generator,
) -> Basis:
    """Random vectors times L and R: one step toward the common SVD."""
    sums = StructuredSums(source, Recipe(), Preparation())
    sides = []
    for group in Recipe(symmetric=symmetric).sums_to_solve:
        block = rng.standard_normal((source.item_shape[group[0]], ranks[group[0]]))
        vectors, _ = np.linalg.qr(double(sums.times(group, block, sums.exponent)))
        sides.append(vectors)
    return Basis(U=sides[0], V=sides[-1], left_values=None, right_values=None)


def _finished(
    source: StructuredSource, run: Run, symmetric: bool, status: Status
) -> RefinedBasis:
    """With the energy measured in double precision, and the principal axes first."""
    point: Point = orthonormal(run.point[0]), orthonormal(run.point[1])
    precise = source.widened()
    roots, exponent = energy_roots(source)
    images = [precise.image(side, point[side]) for side in (0, 1)]
    energy = float(roots**2 @ source.norms)
    kept = min(energy, kept_energy(precise, roots, *images))

    sums = [precise.sum_along(side, images[side], roots) for side in (0, 1)]
    if symmetric:
        sums = [(sums[0] + sums[1]) / 2] * 2
    left, right = map(Spectrum.of, sums)
    U, V = with_stable_signs(point[0] @ left.vectors, point[1] @ right.vectors)
    with np.errstate(over="ignore"):
        left_values, right_values = (
            source.result(
                in_data_units(side.values, exponent), real_dtype(source.dtype)
            )
            for side in (left, right)
        )

    history = (
        np.array(run.history) - energy
    )  # what is reported is minus the energy kept
    history[-1] = -kept
    return RefinedBasis(
        U=source.result(U),
        V=source.result(V),
        left_values=left_values,
        right_values=right_values,
        energy_kept=kept / energy,
        route=METHOD,
        objective_name="energy",
        method=METHOD,
        history=in_data_units(np.maximum(history, -kept), exponent),
        status=status,
    )
