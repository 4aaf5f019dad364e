"""From the sums L and R to a basis."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from commonsvd.basis.diagnosis import Diagnosis, Side, dominant_matrices
from commonsvd.basis.preparation import Preparation
from commonsvd.basis.recipe import Recipe, check_rank
from commonsvd.basis.result import Basis
from commonsvd.basis.scatter import Scatter
from commonsvd.basis.spectrum import Spectrum, with_stable_signs
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array
from commonsvd.kernels.factors import lapack_svd
from commonsvd.linalg.signs import stable_signs


def solve(
    scatter: Scatter,
    recipe: Recipe,
    preparation: Preparation,
    dtype: np.dtype,
    deliver: Callable[[np.ndarray], Array],
    second_sum: Callable[[], Scatter] | None = None,
) -> Basis:
    """The basis for sums about their final centre.

    `deliver` turns a float64 result into what the caller expects. `second_sum` is called only if there are ties.
    """
    if scatter.exponent == -math.inf:
        what = "do not vary" if recipe.center else "are all zero" + (" once normalised" if recipe.normalize else "")
        raise InputError(f"the matrices of positive weight {what}, so they define no basis: check the data")
    eps = float(np.finfo(dtype).eps)
    wanted = check_rank(recipe.rank, (len(scatter.left), len(scatter.right)), recipe.symmetric)
    spectra = [Spectrum.of(matrix) for matrix in _sides(scatter, recipe.symmetric)]
    if scatter.single is not None and not recipe.symmetric:
        sides = _from_svd(scatter.single, spectra, recipe, wanted, eps)
        U, V = spectra[0].vectors, spectra[1].vectors
    else:
        second = second_sum and cache(lambda: _sides(second_sum(), recipe.symmetric))
        tolerance = _tie_tolerance(eps, recipe, preparation)
        sides = [_finish(spectrum, wanted[i], eps, tolerance, second, i) for i, spectrum in enumerate(spectra)]
        U, V = with_stable_signs(spectra[0].vectors, spectra[-1].vectors)
    p = None if callable(recipe.p) else float(recipe.p)
    with np.errstate(over="ignore"):
        return Basis(
            U=deliver(U[:, : sides[0].rank].copy()),
            V=deliver(V[:, : sides[-1].rank].copy()),
            left_values=deliver(_in_units(spectra[0].values, scatter.exponent)),
            right_values=deliver(_in_units(spectra[-1].values, scatter.exponent)),
            mean=preparation.mean,
            whitening=preparation.whitening,
            diagnosis=Diagnosis(scatter.count, p, sides[0], sides[-1], dominant_matrices(scatter)),
        )


def _sides(scatter: Scatter, symmetric: bool) -> list[np.ndarray]:
    return [(scatter.left + scatter.right) / 2] if symmetric else [scatter.left, scatter.right]


def _in_units(values: np.ndarray, exponent: float) -> np.ndarray:
    whole = math.floor(exponent)
    return np.ldexp(values * 2 ** (exponent - whole), max(-9999, min(9999, whole)))


def _tie_tolerance(eps: float, recipe: Recipe, preparation: Preparation) -> float:
    """The relative gap that rounding in the sums can open between equal eigenvalues."""
    if preparation.whitening is None or not recipe.whitens_by_mean:
        return eps ** (2 / 3)
    return max(eps ** (2 / 3), min(1e-6, 2e-15 * float(np.linalg.cond(preparation.whitening[0])) ** 2))


def _finish(
    spectrum: Spectrum,
    wanted: int | float | None,
    eps: float,
    tolerance: float,
    second: Callable[[], list[np.ndarray]] | None,
    index: int,
) -> Side:
    """Order the vectors that the eigenvalues leave open, in place."""
    rank, resolved = spectrum.rank(wanted), spectrum.resolved(eps)
    ties = open_ties = [tie for tie in spectrum.ties(eps, tolerance) if tie[0] < rank]
    if second:
        open_ties = [rest for tie in ties for rest in spectrum.rotate(*tie, second()[index], tolerance)]
    # Unresolved values may still carry information in single precision, so only true zeros are settled.
    if (null := spectrum.resolved(np.finfo(np.float64).eps)) < rank:
        spectrum.settle(null, len(spectrum.values))
    for start, stop in open_ties:
        spectrum.settle(start, stop)
    return Side(spectrum.values / spectrum.trace, rank, ties, open_ties, max(0, rank - resolved))


def _from_svd(matrix: np.ndarray, spectra: list[Spectrum], recipe: Recipe, wanted: tuple, eps: float) -> list[Side]:
    """One matrix's own SVD, put into `spectra`: L and R alone cannot pair the vectors of equal singular values."""
    U, (S,), Vh = lapack_svd(matrix[None].astype(np.float64), full=True)
    S = S * (max(matrix.shape) * eps * S[0] < S)
    terms = recipe.power(S[:, None])[:, 0] if callable(recipe.power) else (S / S[0]) ** (2 * recipe.power)
    order, signs = np.argsort(-terms, kind="stable"), stable_signs(U[0])[0, : len(S)]
    sides = []
    for spectrum, vectors, rank in zip(spectra, (U[0], Vh[0].T), wanted, strict=True):
        vectors[:, : len(S)] = (vectors[:, : len(S)] * signs)[:, order]
        vectors[:, len(S) :] *= stable_signs(vectors)[:, len(S) :]
        spectrum.vectors = vectors
        spectrum.values = np.pad(terms[order] / terms.sum() * spectrum.trace, (0, len(vectors) - len(S)))
        rank = spectrum.rank(rank)
        ties = [tie for tie in spectrum.ties(0.0, eps ** (2 / 3)) if tie[0] < rank]
        sides.append(Side(spectrum.values / spectrum.trace, rank, ties, ties, max(0, rank - spectrum.resolved(0.0))))
    return sides
