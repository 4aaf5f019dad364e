"""The common SVD and an optional refinement, for the estimator and the command."""

from dataclasses import replace
from typing import Any

from commonsvd.basis.csvd.decomposition import fit_basis, fit_measured
from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.options import Recipe
from commonsvd.basis.model.scatter import Scatter
from commonsvd.basis.model.structured import has_large_factors
from commonsvd.basis.model.weights import without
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

    check_objective(objective)
    source.require_repeatable("Refinement")
    if objective == "energy" and has_large_factors(source) and _is_plain(recipe):
        rank: Any = recipe.rank
        return refine(
            source, objective=objective, rank=rank
        ), None  # its start is quicker
    start, _ = fit_basis(source, recipe)
    if 0 in start.rank:
        return start, None
    source = without(source, start.outliers)
    refined = refine(
        source, start, objective=objective, symmetric=recipe.symmetric, n_starts="auto"
    )
    return replace(refined, record=start.record), None


def _is_plain(recipe: Recipe) -> bool:
    """Whether it asks for nothing but a given rank."""
    if recipe.whitens or recipe.chooses_rank:
        return False
    return replace(recipe, rank=None) == Recipe()
