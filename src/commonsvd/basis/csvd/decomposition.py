"""Duda's Common SVD (arXiv:2204.08242)."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, overload

import numpy as np

from commonsvd.basis.csvd.energy import cut_to_share, with_energy, with_least_energy
from commonsvd.basis.csvd.growing import grow_to_share
from commonsvd.basis.csvd.iterative import iterate, needs_iteration
from commonsvd.basis.csvd.power import choose_power
from commonsvd.basis.csvd.precision import TooCoarse, trusted_count
from commonsvd.basis.csvd.solution import Solver
from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.judging.record import FitRecord
from commonsvd.basis.model.means import plain_mean
from commonsvd.basis.model.options import (
    NormalizeOption,
    PowerOption,
    Rank,
    RankOption,
    Recipe,
    Side,
    WhitenOption,
)
from commonsvd.basis.model.passes import accumulate, sums_compiled
from commonsvd.basis.model.preparation import Preparation, prepare
from commonsvd.basis.model.reading import read_set
from commonsvd.basis.model.routes import IN_DOUBLE, REDONE_IN_DOUBLE, describe_route
from commonsvd.basis.model.scatter import Scatter
from commonsvd.basis.model.structured import require_options_suit
from commonsvd.basis.model.weights import without
from commonsvd.engine.blas import quiet_blas
from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.source import Source
from commonsvd.engine.sources.structured.base import StructuredSource
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array
from commonsvd.types import Data, FloatArray, TensorT


@overload
def csvd(  # type: ignore[overload-overlap]
    A: TensorT | list[TensorT],
    weights: Data | None = ...,
    *,
    p: PowerOption = ...,
    q: float = ...,
    rank: RankOption = ...,
    normalize: NormalizeOption = ...,
    center: bool = ...,
    whiten: WhitenOption = ...,
    symmetric: bool = ...,
    side: Side = ...,
    robust: bool = ...,
) -> Basis[TensorT]: ...


@overload
def csvd(
    A: Data,
    weights: Data | None = ...,
    *,
    p: PowerOption = ...,
    q: float = ...,
    rank: RankOption = ...,
    normalize: NormalizeOption = ...,
    center: bool = ...,
    whiten: WhitenOption = ...,
    symmetric: bool = ...,
    side: Side = ...,
    robust: bool = ...,
) -> Basis[FloatArray]: ...


def csvd(
    A: Any,
    weights: Data | None = None,
    *,
    p: PowerOption = 1.0,
    q: float = 1.0,
    rank: RankOption = None,
    normalize: NormalizeOption = None,
    center: bool = False,
    whiten: WhitenOption = False,
    symmetric: bool = False,
    side: Side = "both",
    robust: bool = False,
) -> Basis[Any]:
    """One pair of orthogonal bases for a set of matrices.

    They are the eigenvectors of L = Σ wᵠ (A Aᴴ)ᵖ and R = Σ wᵠ (Aᴴ A)ᵖ.

    Parameters
    ----------
    A : array_like of shape (K, n, m)
        The set, real or complex: an array, a list or a dictionary of dense or sparse
        matrices, `Factored`, a tensor, a Dask, HDF5 or Zarr array, or chunks.
    weights : array_like of shape (K,), optional
        One weight of zero or more for each matrix.
    p : float, "auto" or callable, default 1.0
        A power above zero; "auto"; or a function that takes one matrix's singular
        values and returns what stands in place of σ²ᵖ.
    q : float, default 1.0
        The power of the weights.
    rank : int, pair of ints, float or "auto", optional
        How many vectors to keep: a count, a pair (rows, columns), or a share such as
        0.95 of the set's energy, which the reconstruction then keeps. None, also
        within a pair, keeps all. "auto" keeps those above the noise, which may be none.
    normalize : {"rc", "margins", "correspondence", "unit"} or callable, optional
        A normalisation, or a function of one matrix. It changes how the basis is
        learned, not what is transformed.
    center : bool, default False
        Subtract the weighted mean matrix.
    whiten : bool, or pair of array_like of shapes (n, n) and (m, m), default False
        True whitens covariance matrices by their mean. A pair of covariance matrices
        whitens rows and columns.
    symmetric : bool, default False
        Find one basis U = V, from L + R.
    side : {"both", "left", "right"}, default "both"
        "right" finds V alone, for matrices that need share only their columns, and
        "left" finds U alone.
    robust : bool, default False
        Leave out the matrices that lie far from the rest. The result's `outliers` holds
        their positions.

    Returns
    -------
    Basis
        U of shape (n, r) and V of shape (m, s), with their eigenvalues. They are
        tensors if `A` is one.

    Raises
    ------
    InputError
        If the set is not finite or is all zero, if an option does not suit it, or if
        an option needs a second pass over data that can be read only once.

    Examples
    --------
    >>> import commonsvd as cs, numpy as np
    >>> A = np.array([np.diag([1.0, 3.0]), np.diag([2.0, -4.0])])
    >>> cs.csvd(A).left_values
    array([25.,  5.])
    """
    recipe = Recipe(p, q, rank, normalize, center, whiten, symmetric, side, robust)
    source, recipe = read_set(A, recipe)
    source = source.weighted(weights)
    basis, _ = fit_measured(source, recipe)
    return basis


@overload
def mean_svd(  # type: ignore[overload-overlap]
    A: TensorT | list[TensorT], weights: Data | None = ..., *, rank: Rank = ...
) -> Basis[TensorT]: ...


@overload
def mean_svd(
    A: Data, weights: Data | None = ..., *, rank: Rank = ...
) -> Basis[FloatArray]: ...


def mean_svd(A: Any, weights: Data | None = None, *, rank: Rank = None) -> Basis[Any]:
    """The SVD of the weighted mean matrix, as a basis to compare `csvd` with.

    Parameters
    ----------
    A : array_like of shape (K, n, m)
        The set, in any form that `csvd` takes.
    weights : array_like of shape (K,), optional
        One weight of zero or more for each matrix.
    rank : int, pair of ints or float, optional
        How many vectors to keep, as for `csvd`.

    Returns
    -------
    Basis
        The mean's singular vectors. Its values are the squared singular values.

    Raises
    ------
    InputError
        If the mean is zero, or if `rank` is a share and the set can be read only once.

    Examples
    --------
    >>> import commonsvd as cs, numpy as np
    >>> cs.mean_svd([np.diag([1.0, 3.0]), np.diag([3.0, -1.0])]).left_values
    array([4., 1.])
    """
    source = as_source(A, allow_complex=True).weighted(weights)
    recipe = Recipe(rank=rank)
    recipe.check(source.item_shape)
    if recipe.share is not None:
        source.require_repeatable("A share of the energy")

    basis = _fit_mean(source, recipe).with_labels(source.labels)
    if recipe.share is not None:
        return cut_to_share(source, basis, recipe.share, symmetric=False)
    if source.repeatable:
        return with_energy(source, basis)
    return basis


def _fit_mean(source: Source, recipe: Recipe) -> Basis:
    """The mean's basis, from a mean in float32 only if that resolves the rank."""
    example = source.result([])
    if not source.is_single:
        return _basis_of_mean(source, recipe, example, None)
    if not source.repeatable:
        return _basis_of_mean(source.widened(), recipe, example, IN_DOUBLE)

    basis = _basis_of_mean(source, recipe, example, None)
    assert basis.diagnosis is not None
    # Nothing was squared in the data's precision, so the singular values decide.
    singular_values = np.sqrt(basis.diagnosis.left.shares)
    if trusted_count(singular_values, source.dtype) >= min(basis.rank):
        return basis
    return _basis_of_mean(source.widened(), recipe, example, REDONE_IN_DOUBLE)


def _basis_of_mean(
    source: Source, recipe: Recipe, example: Array, precision: str | None
) -> Basis:
    mean = plain_mean(source)
    if not mean.any():
        raise InputError(
            f"the mean of {source.name} is zero, so it defines no basis: use csvd"
        )
    scatter = accumulate(
        as_source(mean[None], allow_complex=True), recipe, Preparation()
    )
    basis = Solver(recipe, Preparation(), example).from_sums(scatter)
    route = describe_route("SVD of the mean", precision)
    return replace(basis, route=route, record=FitRecord("mean_svd"))


def fit_measured(source: Source, recipe: Recipe) -> tuple[Basis, Scatter | None]:
    """`fit_basis`, with the share of the energy that the basis keeps."""
    basis, sums = fit_basis(source, recipe)
    if source.repeatable:
        basis = with_energy(without(source, basis.outliers), basis)
    return basis, sums


def fit_basis(source: Source, recipe: Recipe) -> tuple[Basis, Scatter | None]:
    """The basis, and the sums if later batches can be added to them."""
    recipe.check(source.item_shape)
    require_options_suit(source, recipe)
    # The rarer routes are imported here, so that a script does not wait for them.
    if recipe.robust:
        from commonsvd.basis.csvd.robust import fit_robustly

        return fit_robustly(source, recipe, _basis_alone), None
    if recipe.chooses_rank:
        from commonsvd.basis.csvd.auto_rank import fit_above_noise

        return fit_above_noise(source, recipe, _basis_alone), None
    if recipe.share is not None and isinstance(source, StructuredSource):
        grown = grow_to_share(source, recipe, _basis_alone)
        if grown is not None:
            return grown, None
    if recipe.sees_shapes:
        source = source.unpadded()
    if not source.repeatable:
        return _fit_in_one_pass(source, recipe)

    if isinstance(recipe.p, str):
        basis = choose_power(source, partial(_fit_at_power, source, recipe))
        sums = None
    else:
        basis, sums = _fit_precisely(source, recipe)
    if recipe.share is not None:
        basis = cut_to_share(source, basis, recipe.share, recipe.symmetric)
    basis = replace(basis, record=FitRecord.of(recipe))
    return basis.with_labels(source.labels), sums


def _basis_alone(source: Source, recipe: Recipe) -> Basis:
    basis, _ = fit_basis(source, recipe)
    return basis


def _fit_in_one_pass(source: Source, recipe: Recipe) -> tuple[Basis, Scatter]:
    preparation = prepare(source, recipe)
    compiled = _sums_use_kernels(source, recipe)
    sums = accumulate(source, recipe, preparation, with_plain=True)
    basis = solve_sums(sums, recipe, preparation, source.result([]))
    precision = IN_DOUBLE if preparation.widen else None
    basis = replace(basis, route=describe_route("sums", precision, compiled))
    return basis.with_labels(source.labels), sums


def solve_sums(
    sums: Scatter, recipe: Recipe, preparation: Preparation, example: Array
) -> Basis:
    """The basis of a set that cannot be read again."""
    final, preparation = about_final_centre(sums, preparation)
    with quiet_blas(max(filter(None, sums.shape))):
        basis = Solver(recipe, preparation, example).from_sums(final)
    basis = replace(basis, route=describe_route("sums"), record=FitRecord.of(recipe))
    plain = energy_sums(final, recipe)
    return with_least_energy(basis, plain, recipe.share, recipe.symmetric)


def energy_sums(sums: Scatter, recipe: Recipe) -> Scatter | None:
    """L and R at p = q = 1, if these sums hold them. A share cannot do without."""
    plain = sums if recipe.sums_energy else sums.plain
    if plain is None and recipe.share is not None:
        raise InputError(
            f"rank is {recipe.share}, "
            "and earlier batches were summed without their energy: "
            "set rank to a count or a pair, or call fit to start again"
        )
    return plain


def _fit_at_power(source: Source, recipe: Recipe, p: float) -> Basis:
    basis, _ = _fit_precisely(source, replace(recipe, p=p))
    return basis


def _fit_precisely(source: Source, recipe: Recipe) -> tuple[Basis, Scatter | None]:
    """In the data's precision, and again in float64 if that proves too coarse."""
    iterating = needs_iteration(source, recipe)
    preparation = prepare(source, recipe, center_first=iterating and recipe.center)
    fit = _fit_by_iteration if iterating else _fit_by_sums
    precision = IN_DOUBLE if preparation.widen else None
    with suppress(TooCoarse):
        return fit(source, recipe, preparation, precision)
    return fit(source, recipe, replace(preparation, widen=True), REDONE_IN_DOUBLE)


def _fit_by_iteration(
    source: Source, recipe: Recipe, preparation: Preparation, precision: str | None
) -> tuple[Basis, Scatter | None]:
    basis = iterate(source, recipe, preparation)
    return replace(basis, route=describe_route("iteration", precision)), None


def _fit_by_sums(
    source: Source, recipe: Recipe, preparation: Preparation, precision: str | None
) -> tuple[Basis, Scatter | None]:
    can_add_batches = not recipe.second_pass
    route = describe_route("sums", precision, _sums_use_kernels(source, recipe))
    sums = accumulate(source, recipe, preparation, with_plain=can_add_batches)

    final, preparation = about_final_centre(sums, preparation)
    solver = Solver(recipe, preparation, source.result([]), source.rank_bound)
    sum_again = partial(accumulate, source, recipe, preparation)
    with quiet_blas(max(filter(None, sums.shape))):
        basis = replace(solver.from_sums(final, sum_again), route=route)
    if can_add_batches:
        return basis, sums
    return basis, None


def _sums_use_kernels(source: Source, recipe: Recipe) -> bool:
    is_plain_product = recipe.p == 1 and recipe.only_side is not None
    if is_plain_product or source.on_device:
        return False
    return sums_compiled(source, recipe)


def about_final_centre(
    scatter: Scatter, preparation: Preparation
) -> tuple[Scatter, Preparation]:
    """Move a mean that was found along with the sums into the preparation."""
    if scatter.mean is None:
        return scatter, preparation
    mean = scatter.mean.value
    if preparation.whitening is not None:
        # That is the mean of the whitened matrices, and a preparation's is of the raw.
        left, right = preparation.whitening
        mean = np.linalg.solve(left, mean)
        mean = np.linalg.solve(right.T, mean.T).T
    return scatter.about_mean(), replace(preparation, mean=mean)
