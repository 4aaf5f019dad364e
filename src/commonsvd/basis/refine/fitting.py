"""The common SVD and an optional refinement, for the estimator and the command."""

from dataclasses import replace
from typing import Any

from commonsvd.basis.csvd.decomposition import fit_basis, fit_measured
from commonsvd.basis.csvd.robust import without
from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.options import Recipe
from commonsvd.basis.model.scatter import Scatter
from commonsvd.engine.sources.source import Source


def fit_and_refine(
    source: Source, recipe: Recipe, objective: Any
) -> tuple[Basis, Scatter | None]:
    """The basis, and the sums if later batches can be added to them."""
    if objective is None:
        return fit_measured(source, recipe)

    # Imported here, so that a plain fit does not load the solvers.
    from commonsvd.basis.refine.objectives import check_objective
    from commonsvd.basis.refine.refinement import refine
    from commonsvd.basis.refine.structured import is_large

    check_objective(objective)
    source.require_repeatable("Refinement")
    is_plain = not recipe.whitens and recipe == Recipe(rank=recipe.rank)
    if (
        objective == "energy"
        and is_large(source)
        and is_plain
        and not recipe.chooses_rank
    ):
        rank: Any = recipe.rank
        return refine(source, objective=objective, rank=rank), None
    start, _ = fit_basis(source, recipe)
    if 0 in start.rank:
        return start, None
    source = without(source, start.outliers)
    refined = refine(
        source, start, objective=objective, symmetric=recipe.symmetric, n_starts="auto"
    )
    return replace(refined, record=start.record), None
