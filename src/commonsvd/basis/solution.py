"""From the sums L and R to a basis."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np

from commonsvd.basis.diagnosis import Diagnosis, SideDiagnosis, dominant_matrices
from commonsvd.basis.preparation import Preparation
from commonsvd.basis.recipe import Recipe, check_ranks
from commonsvd.basis.result import Basis
from commonsvd.basis.scatter import Scatter
from commonsvd.basis.spectrum import Spectrum, with_stable_signs
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, like, numpy_dtype
from commonsvd.kernels.factors import lapack_svd
from commonsvd.kernels.scaling import in_data_units
from commonsvd.linalg.signs import stable_signs

# For side 0 or 1 and some orthonormal columns, the second sum within their span.
Projected: TypeAlias = Callable[[int, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Solver:
    """`example` is an array with the dtype, library and device that the results are to have."""

    recipe: Recipe
    preparation: Preparation
    example: Array

    @property
    def eps(self) -> float:
        return float(np.finfo(numpy_dtype(self.example)).eps)

    def from_sums(self, scatter: Scatter, second_sum: Callable[[], Scatter] | None = None) -> Basis:
        """The basis for sums about their final centre. `second_sum` is called only if there are ties."""
        self.require_nonzero(scatter)
        symmetric = self.recipe.symmetric
        if scatter.single is not None and not symmetric:
            return self.from_matrix(scatter, scatter.single, full=True)
        spectra = [Spectrum.of(matrix) for matrix in _sides(scatter, symmetric)]
        if second_sum is None:
            return self.from_spectra(scatter, spectra, None)
        second = cache(lambda: _sides(second_sum(), symmetric))
        return self.from_spectra(scatter, spectra, lambda side, span: span.T @ second()[side] @ span)

    def from_spectra(self, scatter: Scatter, spectra: list[Spectrum], second: Projected | None) -> Basis:
        sides = [
            self._ordered(spectrum, wanted, second and partial(second, side))
            for side, (spectrum, wanted) in enumerate(zip(spectra, self._wanted(spectra), strict=False))
        ]
        return self._basis(scatter, spectra, sides, *with_stable_signs(spectra[0].vectors, spectra[-1].vectors))

    def from_matrix(self, scatter: Scatter, matrix: np.ndarray, full: bool) -> Basis:
        """One matrix's own SVD: L and R alone cannot pair the vectors of equal singular values."""
        (U,), (S,), (Vh,) = lapack_svd(matrix[None].astype(np.float64), full)
        S, power, trace = S * (max(matrix.shape) * self.eps * S[0] < S), self.recipe.power, scatter.trace
        terms = power(S[:, None])[:, 0] if callable(power) else (S / S[0]) ** (2 * power)
        order, signs = np.argsort(-terms, kind="stable"), stable_signs(U)[0, : len(S)]
        spectra, sides = [], []
        for vectors in (U, Vh.T):
            vectors[:, : len(S)] = (vectors[:, : len(S)] * signs)[:, order]
            vectors[:, len(S) :] *= stable_signs(vectors)[:, len(S) :]
            values = np.pad(terms[order] / terms.sum() * trace, (0, vectors.shape[1] - len(S)))
            spectra.append(Spectrum(values, vectors, trace))
        for spectrum, wanted in zip(spectra, self._wanted(spectra), strict=True):
            rank = spectrum.rank(wanted)
            ties = [tie for tie in spectrum.ties(0.0, self._tie_tolerance) if tie[0] < rank]
            sides.append(
                SideDiagnosis(spectrum.values / trace, rank, ties, ties, max(0, rank - spectrum.resolved(0.0)))
            )
        return self._basis(scatter, spectra, sides, U, Vh.T)

    def require_nonzero(self, scatter: Scatter) -> None:
        if scatter.exponent == -math.inf:
            what = "are all zero once normalised" if self.recipe.normalize else "are all zero"
            what = "do not vary" if self.recipe.center and not self.recipe.normalize else what
            raise InputError(f"the matrices of positive weight {what}, so they define no basis: check the data")

    def _wanted(self, spectra: list[Spectrum]) -> tuple[Any, Any]:
        return check_ranks(self.recipe.rank, (len(spectra[0].vectors), len(spectra[-1].vectors)), self.recipe.symmetric)

    @property
    def _tie_tolerance(self) -> float:
        """The relative gap that rounding in the sums can open between equal eigenvalues."""
        if self.preparation.whitening is None or not self.recipe.whitens_by_mean:
            return self.eps ** (2 / 3)
        return max(self.eps ** (2 / 3), min(1e-6, 2e-15 * float(np.linalg.cond(self.preparation.whitening[0])) ** 2))

    def _ordered(
        self, spectrum: Spectrum, wanted: float | None, second: Callable[..., np.ndarray] | None
    ) -> SideDiagnosis:
        """Order, in place, the vectors that the eigenvalues leave open."""
        rank, tolerance = spectrum.rank(wanted), self._tie_tolerance
        ties = open_ties = [tie for tie in spectrum.ties(self.eps, tolerance) if tie[0] < rank]
        if second:
            open_ties = [rest for tie in ties for rest in spectrum.rotate(*tie, second, tolerance)]
        # Values below float32's rounding may still carry information, so only true zeros are settled.
        if (null := spectrum.resolved(float(np.finfo(np.float64).eps))) < rank:
            spectrum.settle(null, len(spectrum.values))
        for start, stop in open_ties:
            spectrum.settle(start, stop)
        return SideDiagnosis(
            spectrum.values / spectrum.trace, rank, ties, open_ties, max(0, rank - spectrum.resolved(self.eps))
        )

    def _basis(
        self, scatter: Scatter, spectra: list[Spectrum], sides: list[SideDiagnosis], U: Array, V: Array
    ) -> Basis:
        p = None if callable(self.recipe.p) else float(self.recipe.p)
        with np.errstate(over="ignore"):
            return Basis(
                U=like(U[:, : sides[0].rank].copy(), self.example),
                V=like(V[:, : sides[-1].rank].copy(), self.example),
                left_values=like(in_data_units(spectra[0].values, scatter.exponent), self.example),
                right_values=like(in_data_units(spectra[-1].values, scatter.exponent), self.example),
                mean=self.preparation.mean,
                whitening=self.preparation.whitening,
                diagnosis=Diagnosis(scatter.count, p, sides[0], sides[-1], dominant_matrices(scatter)),
            )


def _sides(scatter: Scatter, symmetric: bool) -> list[np.ndarray]:
    return [(scatter.left + scatter.right) / 2] if symmetric else [scatter.left, scatter.right]
