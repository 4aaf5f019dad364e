"""The common SVD followed by an optional refinement, as the estimator and the command offer it."""

from typing import Any

from commonsvd.basis.common import fit_basis, fit_measured
from commonsvd.basis.recipe import Recipe
from commonsvd.basis.result import Basis
from commonsvd.basis.scatter import Scatter
from commonsvd.engine.source import Source


def fit_and_refine(source: Source, recipe: Recipe, objective: Any) -> tuple[Basis, Scatter | None]:
    """The basis, and the sums if later batches can be added to them."""
    if objective is None:
        return fit_measured(source, recipe)
    from commonsvd.basis.objectives import check_objective
    from commonsvd.basis.refinement import refine

    check_objective(objective)
    source.require_repeatable("Refinement")
    start = fit_basis(source, recipe)[0]
    return refine(source, start, objective=objective, symmetric=recipe.symmetric, n_starts="auto"), None
