"""From the sums L and R to a basis."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import TypeAlias

import numpy as np

from commonsvd.basis.csvd.precision import TooCoarse, is_trusted, trusted_count
from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.diagnosis import Diagnosis, SideDiagnosis, dominant_matrices
from commonsvd.basis.model.options import Recipe, check_ranks
from commonsvd.basis.model.preparation import Preparation
from commonsvd.basis.model.scatter import Scatter
from commonsvd.basis.model.spectrum import Spectrum, with_stable_signs
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, like, numpy_dtype
from commonsvd.kernels.factors import lapack_svd
from commonsvd.kernels.power_sums import without_rounding
from commonsvd.kernels.scaling import in_data_units
from commonsvd.linalg.products.signs import stable_signs

# For side 0 or 1 and some orthonormal columns, the second sum within their span.
Projected: TypeAlias = Callable[[int, np.ndarray], np.ndarray]

_DOUBLE = np.dtype(np.float64)
_FEWEST_DIGITS = 256  # times its rounding: a value that was not summed again is resolved from here on


@dataclass(frozen=True)
class Solver:
    """`example` is an array with the dtype, library and device that the results are to have.

    A rank that is a share gives the whole basis, because the sums cannot tell what a cut keeps.
    """

    recipe: Recipe
    preparation: Preparation
    example: Array

    @property
    def eps(self) -> float:
        """That of the data."""
        return float(np.finfo(numpy_dtype(self.example)).eps)

    @property
    def sum_dtype(self) -> np.dtype:
        return _DOUBLE if self.preparation.widen else numpy_dtype(self.example)

    def ranks(self, shape: tuple[int, ...]) -> list[int]:
        """How many vectors of each side to keep."""
        spans = self.preparation.spans
        most = list(shape) if spans is None else [span.shape[1] for span in spans]
        if self.recipe.symmetric:
            most = [max(most)] * 2
        if self.recipe.rank is None or self.recipe.share is not None:
            return most
        ranks = list(check_ranks(self.recipe.rank, shape, self.recipe.symmetric))
        if ranks[0] > most[0] or ranks[1] > most[1]:
            raise InputError(
                f"rank is {self.recipe.rank}, but the covariances that whiten the rows and the columns have the ranks "
                f"{most[0]} and {most[1]}: pass no more than that"
            )
        return ranks

    def nonzero_ranks(self, scatter: Scatter, shape: tuple[int, ...]) -> list[int]:
        """`ranks`, less the eigenvalues that are known to be zero, which no second pass would change."""
        terms = scatter.count * min(shape) * (2 if self.recipe.symmetric else 1)
        lost = int(
            self.recipe.normalize == "margins"
        )  # every row and column then sums to zero
        return [
            min(rank, side - lost, terms)
            for rank, side in zip(self.ranks(shape), shape, strict=True)
        ]

    def from_sums(
        self, scatter: Scatter, again: Callable[..., Scatter] | None = None
    ) -> Basis:
        """The basis for sums about their final centre. Raises `TooCoarse` if they are to be made again in float64.

        `again` makes another pass, and takes the options of `accumulate`. It is called only for ties and faint values.
        """
        self.require_nonzero(scatter)
        symmetric = self.recipe.symmetric
        if scatter.single is not None and not symmetric:
            return self.from_matrix(scatter, scatter.single, full=True)
        spectra = [Spectrum.of(matrix) for matrix in _sides(scatter, symmetric)]
        if again is None:
            return self.from_spectra(scatter, spectra, None)
        frame = None
        if not is_trusted(
            spectra,
            self.nonzero_ranks(scatter, (len(scatter.left), len(scatter.right))),
            self.sum_dtype,
        ):
            if self.sum_dtype != _DOUBLE:
                raise TooCoarse
            frame = spectra[0].vectors.copy(), spectra[-1].vectors.copy()
            self._sharpen(spectra, again(frame=frame), scatter.exponent)
        second = cache(lambda: _sides(again(frame=frame, break_ties=True), symmetric))

        def projected(side: int, span: np.ndarray) -> np.ndarray:
            span = span if frame is None else frame[side].T @ span
            return span.T @ second()[side] @ span

        return self.from_spectra(scatter, spectra, projected)

    def _sharpen(
        self, spectra: list[Spectrum], turned: Scatter, exponent: float
    ) -> None:
        """In sums made in their own eigenvectors, the faint directions have entries that no large term has rounded."""
        for spectrum, matrix in zip(
            spectra, _sides(turned, self.recipe.symmetric), strict=True
        ):
            start = trusted_count(spectrum.values, _DOUBLE)
            if start < len(matrix):
                faint = Spectrum.of(
                    matrix[start:, start:] * 2.0 ** (turned.exponent - exponent)
                )
                spectrum.replace_faint(
                    start, faint.values, spectrum.vectors[:, start:] @ faint.vectors
                )

    def from_spectra(
        self, scatter: Scatter, spectra: list[Spectrum], second: Projected | None
    ) -> Basis:
        ranks = self.ranks((len(spectra[0].vectors), len(spectra[-1].vectors)))
        sides = [
            self._ordered(spectrum, ranks[side], second and partial(second, side))
            for side, spectrum in enumerate(spectra)
        ]
        return self._basis(
            scatter,
            spectra,
            sides,
            *with_stable_signs(spectra[0].vectors, spectra[-1].vectors),
        )

    def from_matrix(self, scatter: Scatter, matrix: np.ndarray, full: bool) -> Basis:
        """One matrix's own SVD: L and R alone cannot pair the vectors of equal singular values."""
        (U,), (S,), (Vh,) = lapack_svd(matrix[None].astype(np.float64), full)
        power, trace = self.recipe.power, scatter.trace
        S = without_rounding(
            S[:, None], max(matrix.shape), power, _DOUBLE, numpy_dtype(self.example)
        )[:, 0]
        terms = (
            power(S[:, None])[:, 0] if callable(power) else (S / S[0]) ** (2 * power)
        )
        order, signs = np.argsort(-terms, kind="stable"), stable_signs(U)[0, : len(S)]
        spectra, sides = [], []
        for vectors in (U, Vh.T):
            vectors[:, : len(S)] = (vectors[:, : len(S)] * signs)[:, order]
            vectors[:, len(S) :] *= stable_signs(vectors)[:, len(S) :]
            values = np.pad(
                terms[order] / terms.sum() * trace, (0, vectors.shape[1] - len(S))
            )
            spectra.append(Spectrum(values, vectors, trace))
        for spectrum, rank in zip(spectra, self.ranks(matrix.shape), strict=True):
            resolved = min(spectrum.resolved(0.0), int((self.eps / 2 * S[0] < S).sum()))
            ties = [
                tie
                for tie in spectrum.ties(resolved, 0.0, self._tie_tolerance)
                if tie[0] < rank
            ]
            sides.append(
                SideDiagnosis(
                    spectrum.values / trace, rank, ties, ties, max(0, rank - resolved)
                )
            )
        return self._basis(scatter, spectra, sides, U, Vh.T)

    def require_nonzero(self, scatter: Scatter) -> None:
        if scatter.exponent == -math.inf:
            what = (
                "are all zero once normalised"
                if self.recipe.normalize
                else "are all zero"
            )
            what = (
                "do not vary"
                if self.recipe.center and not self.recipe.normalize
                else what
            )
            raise InputError(
                f"the matrices of positive weight {what}, so they define no basis: check the data"
            )

    @property
    def _data_noise(self) -> float:
        """The share of the largest eigenvalue that rounding the data itself gives to an empty direction."""
        p = self.recipe.power
        return (self.eps / 2) ** (1.0 if callable(p) else min(2.0, max(1.0, 2 * p)))

    @property
    def _tie_tolerance(self) -> float:
        """The relative gap that rounding in the sums can open between equal eigenvalues."""
        if self.preparation.whitening is None or not self.recipe.whitens_by_mean:
            return self.eps ** (2 / 3)
        return max(
            self.eps ** (2 / 3),
            min(
                1e-6, 2e-15 * float(np.linalg.cond(self.preparation.whitening[0])) ** 2
            ),
        )

    def _ordered(
        self, spectrum: Spectrum, rank: int, second: Callable[..., np.ndarray] | None
    ) -> SideDiagnosis:
        """Order, in place, the vectors that the eigenvalues leave open."""
        eps, tolerance = float(np.finfo(self.sum_dtype).eps), self._tie_tolerance
        margin = _FEWEST_DIGITS if spectrum.faint is None else 1
        resolved = spectrum.resolved(margin * eps, self._data_noise)
        ties = open_ties = [
            tie
            for tie in spectrum.ties(resolved, min(eps, 1e-9), tolerance)
            if tie[0] < rank
        ]
        if second:
            open_ties = [
                rest
                for tie in ties
                for rest in spectrum.rotate(*tie, second, tolerance)
            ]
        # Values below float32's rounding may still carry information, so only true zeros are settled.
        if (null := spectrum.resolved()) < rank:
            spectrum.settle(null, len(spectrum.values))
        for start, stop in open_ties:
            spectrum.settle(start, stop)
        return SideDiagnosis(
            spectrum.values / spectrum.trace,
            rank,
            ties,
            open_ties,
            max(0, rank - resolved),
        )

    def _basis(
        self,
        scatter: Scatter,
        spectra: list[Spectrum],
        sides: list[SideDiagnosis],
        U: Array,
        V: Array,
    ) -> Basis:
        p = None if callable(self.recipe.p) else float(self.recipe.p)
        with np.errstate(over="ignore"):
            return Basis(
                U=like(U[:, : sides[0].rank].copy(), self.example),
                V=like(V[:, : sides[-1].rank].copy(), self.example),
                left_values=like(
                    in_data_units(spectra[0].values, scatter.exponent), self.example
                ),
                right_values=like(
                    in_data_units(spectra[-1].values, scatter.exponent), self.example
                ),
                mean=self.preparation.mean,
                whitening=self.preparation.whitening,
                diagnosis=Diagnosis(
                    scatter.count, p, sides[0], sides[-1], dominant_matrices(scatter)
                ),
            )


def _sides(scatter: Scatter, symmetric: bool) -> list[np.ndarray]:
    return (
        [(scatter.left + scatter.right) / 2]
        if symmetric
        else [scatter.left, scatter.right]
    )
