"""Duda's Common SVD (arXiv:2204.08242)."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from commonsvd.basis.csvd.energy import cut_to_share, with_energy, with_least_energy
from commonsvd.basis.csvd.iterative import iterate, needs_iteration
from commonsvd.basis.csvd.power import choose_power
from commonsvd.basis.csvd.precision import TooCoarse, trusted_count
from commonsvd.basis.csvd.solution import Solver
from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.means import in_double, plain_mean
from commonsvd.basis.model.options import ArrayFunction, Rank, Recipe
from commonsvd.basis.model.passes import accumulate
from commonsvd.basis.model.preparation import Preparation, prepare
from commonsvd.basis.model.scatter import Scatter
from commonsvd.basis.model.whitening import matched_covariances
from commonsvd.engine.blas import quiet_blas
from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.source import Source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array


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
        rank: How many vectors to keep: a count, a pair (rows, columns), or a share such as 0.95 of the set's energy,
            which the reconstruction then keeps.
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
    source = as_source(A, square=symmetric is True or whiten is True).weighted(weights)
    whiten = matched_covariances(whiten, source.labels)
    return fit_measured(
        source, Recipe(p, q, rank, normalize, center, whiten, symmetric)
    )[0]


def mean_svd(A: Any, weights: Any = None, *, rank: Rank = None) -> Basis:
    """The SVD of the weighted mean matrix, as a basis to compare `csvd` with.

    Example:
        >>> import commonsvd as cs, numpy as np
        >>> cs.mean_svd([np.diag([1.0, 3.0]), np.diag([3.0, -1.0])]).left_values
        array([4., 1.])
    """
    source, recipe = as_source(A).weighted(weights), Recipe(rank=rank)
    recipe.check(source.item_shape)
    if recipe.share is not None:
        source.require_repeatable("A share of the energy")
    basis = _of_mean(
        source if source.repeatable else in_double(source), recipe, source.result([])
    )
    basis = basis.with_labels(source.labels)
    if recipe.share is not None:
        return cut_to_share(source, basis, recipe.share, False)
    return with_energy(source, basis) if source.repeatable else basis


def _of_mean(source: Source, recipe: Recipe, example: Array) -> Basis:
    if not (mean := plain_mean(source)).any():
        raise InputError(
            f"the mean of {source.name} is zero, so it defines no basis: use csvd"
        )
    scatter = accumulate(as_source(mean[None]), recipe, Preparation())
    basis = Solver(recipe, Preparation(), example).from_sums(scatter)
    assert basis.diagnosis is not None
    singular_values = np.sqrt(
        basis.diagnosis.left.shares
    )  # nothing was squared in the data's precision
    if source.dtype == np.float32 and trusted_count(
        singular_values, source.dtype
    ) < min(basis.rank):
        return _of_mean(in_double(source), recipe, example)
    return basis


def fit_measured(source: Source, recipe: Recipe) -> tuple[Basis, Scatter | None]:
    """`fit_basis`, with the share of the energy that the basis keeps."""
    basis, sums = fit_basis(source, recipe)
    return (with_energy(source, basis) if source.repeatable else basis), sums


def fit_basis(source: Source, recipe: Recipe) -> tuple[Basis, Scatter | None]:
    """The basis, and the sums if later batches can be added to them."""
    recipe.check(source.item_shape)
    if not source.repeatable:
        preparation = prepare(source, recipe)
        once = accumulate(source, recipe, preparation, with_plain=True)
        return solve_sums(once, recipe, preparation, source.result([])).with_labels(
            source.labels
        ), once
    if isinstance(recipe.p, str):
        basis, sums = (
            choose_power(
                source, lambda p: _fit_checked(source, replace(recipe, p=p))[0]
            ),
            None,
        )
    else:
        basis, sums = _fit_checked(source, recipe)
    if recipe.share is not None:
        basis = cut_to_share(source, basis, recipe.share, recipe.symmetric)
    return basis.with_labels(source.labels), sums


def solve_sums(
    sums: Scatter, recipe: Recipe, preparation: Preparation, example: Array
) -> Basis:
    """The basis of a set that cannot be read again."""
    final, preparation = about_final_centre(sums, preparation)
    with quiet_blas(max(len(sums.left), len(sums.right))):
        basis = Solver(recipe, preparation, example).from_sums(final)
    return with_least_energy(
        basis, energy_sums(final, recipe), recipe.share, recipe.symmetric
    )


def energy_sums(sums: Scatter, recipe: Recipe) -> Scatter | None:
    """L and R at p = q = 1, if these sums hold them. A rank that is a share cannot do without."""
    plain = sums if recipe.sums_energy else sums.plain
    if plain is None and recipe.share is not None:
        raise InputError(
            f"rank is {recipe.share}, and earlier batches were summed without their energy: "
            "set rank to a count or a pair, or call fit to start again"
        )
    return plain


def _fit_checked(source: Source, recipe: Recipe) -> tuple[Basis, Scatter | None]:
    """In the data's precision, and again in float64 if the spectrum shows that to be too coarse."""
    iterating = needs_iteration(source, recipe)
    preparation = prepare(source, recipe, center_first=iterating and recipe.center)

    def fit(preparation: Preparation) -> tuple[Basis, Scatter | None]:
        return (
            (iterate(source, recipe, preparation), None)
            if iterating
            else _by_sums(source, recipe, preparation)
        )

    with suppress(TooCoarse):
        return fit(preparation)
    return fit(replace(preparation, widen=True))


def _by_sums(
    source: Source, recipe: Recipe, preparation: Preparation
) -> tuple[Basis, Scatter | None]:
    can_go_on = not recipe.second_pass
    sums = accumulate(source, recipe, preparation, with_plain=can_go_on)
    final, preparation = about_final_centre(sums, preparation)
    again = partial(accumulate, source, recipe, preparation)
    with quiet_blas(max(source.item_shape)):
        basis = Solver(recipe, preparation, source.result([])).from_sums(final, again)
    return basis, sums if can_go_on else None


def about_final_centre(
    scatter: Scatter, preparation: Preparation
) -> tuple[Scatter, Preparation]:
    """Move a mean that was found along with the sums into the preparation."""
    if scatter.mean is None:
        return scatter, preparation
    mean = scatter.mean.value
    if preparation.whitening is not None:
        mean = np.linalg.solve(
            preparation.whitening[1], np.linalg.solve(preparation.whitening[0], mean).T
        ).T
    return scatter.about_mean(), replace(preparation, mean=mean)
