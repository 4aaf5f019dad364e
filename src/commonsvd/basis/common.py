"""Duda's Common SVD (arXiv:2204.08242)."""

from dataclasses import replace
from typing import Any

import numpy as np

from commonsvd.basis.iterative import iterate, needs_iteration
from commonsvd.basis.means import plain_mean
from commonsvd.basis.passes import accumulate
from commonsvd.basis.power import choose_power
from commonsvd.basis.preparation import Preparation, prepare
from commonsvd.basis.recipe import ArrayFunction, Rank, Recipe
from commonsvd.basis.result import Basis
from commonsvd.basis.scatter import Scatter
from commonsvd.basis.solution import Solver
from commonsvd.engine.blas import quiet_blas
from commonsvd.engine.inputs import as_source
from commonsvd.engine.source import Source
from commonsvd.errors import InputError


def csvd(
    A: Any,
    weights: Any = None,
    *,
    p: float | str | ArrayFunction = 1.0,
    q: float = 1.0,
    rank: Rank = None,
    normalize: str | ArrayFunction | None = None,
    center: bool = False,
    whiten: Any = False,
    symmetric: bool = False,
) -> Basis:
    """One pair of orthogonal bases for a set: the eigenvectors of L = Σ wᵠ (A Aᵀ)ᵖ and R = Σ wᵠ (Aᵀ A)ᵖ.

    Args:
        A: The set, (K, n, m): an array, a list of matrices, a tensor, a Dask, HDF5 or Zarr array, or chunks.
        weights: One weight of zero or more for each matrix.
        p: A power above zero; "auto"; or a function that takes one matrix's singular values and returns what stands
            in place of σ²ᵖ.
        q: The power of the weights.
        rank: How many vectors to keep: a count, a pair (rows, columns), or a share of the energy such as 0.95.
        normalize: "rc", "margins", "correspondence", "unit", or a function of one matrix. It changes how the basis is
            learned, not what is transformed.
        center: Subtract the weighted mean matrix.
        whiten: True whitens covariance matrices by their mean. A pair of covariance matrices whitens rows and columns.
        symmetric: Find one basis U = V, from L + R.

    Example:
        >>> import commonsvd as cs, numpy as np
        >>> A = np.array([np.diag([1.0, 3.0]), np.diag([2.0, -4.0])])
        >>> cs.csvd(A).left_values
        array([25.,  5.])
    """
    return fit_basis(as_source(A).weighted(weights), Recipe(p, q, rank, normalize, center, whiten, symmetric))[0]


def mean_svd(A: Any, weights: Any = None, *, rank: Rank = None) -> Basis:
    """The SVD of the weighted mean matrix, as a basis to compare `csvd` with.

    Example:
        >>> import commonsvd as cs, numpy as np
        >>> cs.mean_svd([np.diag([1.0, 3.0]), np.diag([3.0, -1.0])]).left_values
        array([4., 1.])
    """
    source, recipe = as_source(A).weighted(weights), Recipe(rank=rank)
    recipe.check(source.item_shape)
    if not (mean := plain_mean(source)).any():
        raise InputError(f"the mean of {source.name} is zero, so it defines no basis: use csvd")
    scatter = accumulate(as_source(mean[None]), recipe, Preparation())
    return Solver(recipe, Preparation(), source.result([])).from_sums(scatter)


def fit_basis(source: Source, recipe: Recipe) -> tuple[Basis, Scatter | None]:
    """The basis, and the sums if later batches can be added to them."""
    recipe.check(source.item_shape)
    if isinstance(recipe.p, str):
        return choose_power(source, lambda p: fit_basis(source, replace(recipe, p=p))[0]), None
    if needs_iteration(source, recipe):
        return iterate(source, recipe), None
    preparation = prepare(source, recipe)
    scatter = accumulate(source, recipe, preparation)
    final, preparation = about_final_centre(scatter, preparation)
    second = (lambda: accumulate(source, recipe, preparation, break_ties=True)) if source.repeatable else None
    with quiet_blas(max(source.item_shape)):
        basis = Solver(recipe, preparation, source.result([])).from_sums(final, second)
    return basis, None if recipe.second_pass else scatter


def about_final_centre(scatter: Scatter, preparation: Preparation) -> tuple[Scatter, Preparation]:
    """Move a mean that was found along with the sums into the preparation."""
    if scatter.mean is None:
        return scatter, preparation
    mean = scatter.mean.value
    if preparation.whitening is not None:
        mean = np.linalg.solve(preparation.whitening[1], np.linalg.solve(preparation.whitening[0], mean).T).T
    return scatter.about_mean(), replace(preparation, mean=mean)
