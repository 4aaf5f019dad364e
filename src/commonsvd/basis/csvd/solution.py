"""From the sums L and R to a basis."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np

from commonsvd.basis.csvd.precision import TooCoarse, is_trusted, trusted_count
from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.diagnosis import Diagnosis, SideDiagnosis, dominant_matrices
from commonsvd.basis.model.options import Recipe
from commonsvd.basis.model.preparation import Preparation
from commonsvd.basis.model.scatter import Scatter
from commonsvd.basis.model.spectrum import Spectrum, with_stable_signs
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, double, like, numpy_dtype, real_dtype
from commonsvd.kernels.factors import lapack_svd
from commonsvd.kernels.power_sums import without_rounding
from commonsvd.kernels.scaling import in_data_units
from commonsvd.linalg.products.signs import stable_signs

# For side 0 or 1 and some orthonormal columns, the second sum within their span.
Projected: TypeAlias = Callable[[int, np.ndarray], np.ndarray]

_DOUBLE = np.dtype(np.float64)

# A value that was not summed again is resolved from this many times its rounding on,
# which leaves it two digits.
_RESOLVED_MARGIN = 256

# Values are not called tied merely because float32's rounding of the largest hides the
# gap between them.
_MOST_TIE_EPS = 1e-9

# Whitening opens gaps between equal values: about ten times float64's eps, times the
# covariance's condition. The cap keeps true gaps from passing for ties.
_WHITENING_ROUNDING = 2e-15
_MOST_WHITENING_GAP = 1e-6


@dataclass(frozen=True)
class Solver:
    """Turns sums, or their spectra, into a `Basis`.

    `example` is an array with the dtype, library and device that results are to have. A
    rank that is a share gives the whole basis: the sums cannot tell what a cut keeps.
    With U = V or with one side, there is one spectrum, and both ranks are its own.
    """

    recipe: Recipe
    preparation: Preparation
    example: Array
    rank_bound: float = math.inf  # of the sum of the matrices' ranks

    @property
    def eps(self) -> float:
        """That of the data."""
        return float(np.finfo(numpy_dtype(self.example)).eps)

    @property
    def sum_dtype(self) -> np.dtype:
        """The precision of the sums, as a real dtype."""
        if self.preparation.widen:
            return _DOUBLE
        return real_dtype(numpy_dtype(self.example))

    def ranks(self, shape: tuple[int, ...]) -> list[int]:
        """How many vectors of each side to keep."""
        spans = self.preparation.spans
        most = list(shape) if spans is None else [span.shape[1] for span in spans]
        if self.recipe.symmetric:
            most = [max(most)] * 2
        if self.recipe.only_side is not None:
            most = [most[self.recipe.only_side]] * 2
        if self.recipe.rank is None or self.recipe.share is not None:
            return most
        asked = zip(self.recipe.ranks(shape), most, strict=True)
        ranks = [rank or limit for rank, limit in asked]
        if ranks[0] > most[0] or ranks[1] > most[1]:
            raise InputError(
                f"rank is {self.recipe.rank}, but the covariances that whiten the rows "
                f"and the columns have the ranks {most[0]} and {most[1]}: "
                "pass no more than that"
            )
        return ranks

    def nonzero_ranks(self, scatter: Scatter, shape: tuple[int, ...]) -> list[int]:
        """`ranks`, less the values known to be zero, which no second pass changes."""
        side = self.recipe.only_side
        lengths = shape if side is None else (shape[side],) * 2
        terms = int(min(scatter.count * min(lengths), self.rank_bound))
        if self.recipe.symmetric:
            terms *= 2
        # Without its margins, every row and column of a matrix sums to zero.
        lost = 1 if self.recipe.normalize == "margins" else 0
        sides = zip(self.ranks(shape), lengths, strict=True)
        return [min(rank, length - lost, terms) for rank, length in sides]

    def from_sums(
        self, scatter: Scatter, sum_again: Callable[..., Scatter] | None = None
    ) -> Basis:
        """The basis for sums about their final centre.

        `sum_again` makes another pass, and takes the options of `accumulate`. It is
        called only for ties and faint values. Raises `TooCoarse` if the sums are to be
        made again in float64.
        """
        self.require_nonzero(scatter)
        symmetric = self.recipe.symmetric
        if scatter.single is not None and not symmetric:
            return self.from_matrix(scatter, scatter.single, full=True)
        spectra = [Spectrum.of(matrix) for matrix in _sides(scatter, symmetric)]
        if sum_again is None:
            return self.from_spectra(scatter, spectra, None)

        frame = None
        ranks = self.nonzero_ranks(scatter, scatter.shape)
        if not is_trusted(spectra, ranks, self.sum_dtype):
            if self.sum_dtype != _DOUBLE:
                raise TooCoarse
            frame = spectra[0].vectors.copy(), spectra[-1].vectors.copy()
            turned = sum_again(frame=self._on_kept_sides(*frame))
            self._sharpen(spectra, turned, scatter.exponent)

        @cache
        def tie_breaking_sums() -> list[np.ndarray]:
            kept = frame and self._on_kept_sides(*frame)
            return _sides(sum_again(frame=kept, break_ties=True), symmetric)

        def projected(side: int, span: np.ndarray) -> np.ndarray:
            if frame is not None:
                span = frame[side].conj().T @ span
            return span.conj().T @ tie_breaking_sums()[side] @ span

        return self.from_spectra(scatter, spectra, projected)

    def _on_kept_sides(self, left: Any, right: Any) -> tuple[Any, Any]:
        """The pair, with None for a side that gets no vectors."""
        side = self.recipe.only_side
        if side is None:
            return left, right
        return (None, right) if side else (left, None)

    def _sharpen(
        self, spectra: list[Spectrum], turned: Scatter, exponent: float
    ) -> None:
        """Replace the faint eigenpairs by those of sums made in the eigenvectors.

        There the faint directions have entries that no large term has rounded.
        """
        matrices = _sides(turned, self.recipe.symmetric)
        for spectrum, matrix in zip(spectra, matrices, strict=True):
            start = trusted_count(spectrum.values, _DOUBLE)
            if start >= len(matrix):
                continue
            block = matrix[start:, start:] * 2.0 ** (turned.exponent - exponent)
            faint = Spectrum.of(block)
            vectors = spectrum.vectors[:, start:] @ faint.vectors
            spectrum.replace_faint(start, faint.values, vectors)

    def from_spectra(
        self, scatter: Scatter, spectra: list[Spectrum], second: Projected | None
    ) -> Basis:
        """The basis for each side's eigenpairs. `second`, if given, breaks ties."""
        ranks = self.ranks((len(spectra[0].vectors), len(spectra[-1].vectors)))
        sides = []
        for side, spectrum in enumerate(spectra):
            break_tie = None if second is None else partial(second, side)
            sides.append(self._ordered(spectrum, ranks[side], break_tie))
        U, V = with_stable_signs(spectra[0].vectors, spectra[-1].vectors)
        return self._basis(scatter, spectra, sides, U, V)

    def from_matrix(self, scatter: Scatter, matrix: np.ndarray, full: bool) -> Basis:
        """One matrix's own SVD: L and R cannot pair the vectors of equal values."""
        (U,), (S,), (Vh,) = lapack_svd(double(matrix[None]), full)
        V = Vh.conj().T
        power = self.recipe.power
        dtype = real_dtype(numpy_dtype(self.example))
        S = without_rounding(S[:, None], max(matrix.shape), power, _DOUBLE, dtype)[:, 0]
        if callable(power):
            terms = power(S[:, None])[:, 0]
        else:
            terms = (S / S[0]) ** (2 * power)
        order = np.argsort(-terms, kind="stable")
        values = terms[order] / terms.sum() * scatter.trace

        # Paired vectors change sign and place together. The others have the value zero.
        paired = len(S)
        signs = stable_signs(U)[0, :paired]
        spectra = []
        for vectors in (U, V):
            vectors[:, :paired] = (vectors[:, :paired] * signs)[:, order]
            vectors[:, paired:] *= stable_signs(vectors)[:, paired:]
            padded = np.pad(values, (0, vectors.shape[1] - paired))
            spectra.append(Spectrum(padded, vectors, scatter.trace))

        above_rounding = int((self.eps / 2 * S[0] < S).sum())
        sides = []
        for spectrum, rank in zip(spectra, self.ranks(matrix.shape), strict=True):
            resolved = min(spectrum.resolved(0.0), above_rounding)
            ties = self._kept_ties(spectrum, rank, resolved, 0.0)
            sides.append(_side_diagnosis(spectrum, rank, resolved, ties, ties))
        return self._basis(scatter, spectra, sides, U, V)

    def require_nonzero(self, scatter: Scatter) -> None:
        if scatter.exponent != -math.inf:
            return
        if self.recipe.normalize:
            fault = "are all zero once normalised"
        elif self.recipe.center:
            fault = "do not vary"
        else:
            fault = "are all zero"
        raise InputError(
            f"the matrices of positive weight {fault}, so they define no basis: "
            "check the data"
        )

    @property
    def _data_noise(self) -> float:
        """The share of the top eigenvalue that the data's rounding puts anywhere."""
        p = self.recipe.power
        if callable(p):
            return self.eps / 2
        return (self.eps / 2) ** min(2.0, max(1.0, 2 * p))

    @property
    def _tie_tolerance(self) -> float:
        """The relative gap that rounding in the sums can open between equal values."""
        tolerance = self.eps ** (2 / 3)  # the last third of the digits may be rounding
        if self.preparation.whitening is None or not self.recipe.whitens_by_mean:
            return tolerance
        condition = float(np.linalg.cond(self.preparation.whitening[0])) ** 2
        return max(tolerance, min(_MOST_WHITENING_GAP, _WHITENING_ROUNDING * condition))

    def _kept_ties(
        self, spectrum: Spectrum, rank: int, resolved: int, eps: float
    ) -> list[tuple[int, int]]:
        ties = spectrum.ties(resolved, eps, self._tie_tolerance)
        return [(start, stop) for start, stop in ties if start < rank]

    def _ordered(
        self, spectrum: Spectrum, rank: int, second: Callable[..., np.ndarray] | None
    ) -> SideDiagnosis:
        """Order, in place, the vectors that the eigenvalues leave open."""
        eps = float(np.finfo(self.sum_dtype).eps)
        margin = _RESOLVED_MARGIN if spectrum.faint is None else 1
        resolved = spectrum.resolved(margin * eps, self._data_noise)
        ties = self._kept_ties(spectrum, rank, resolved, min(eps, _MOST_TIE_EPS))

        open_ties = ties
        if second is not None and ties:
            tolerance = self._tie_tolerance
            open_ties = []
            for start, stop in ties:
                open_ties += spectrum.rotate(start, stop, second, tolerance)

        # Values below float32's rounding may carry information: settle only true zeros.
        nonzero = spectrum.resolved()
        if nonzero < rank:
            spectrum.settle(nonzero, len(spectrum.values))
        for start, stop in open_ties:
            spectrum.settle(start, stop)
        return _side_diagnosis(spectrum, rank, resolved, ties, open_ties)

    def _basis(
        self,
        scatter: Scatter,
        spectra: list[Spectrum],
        sides: list[SideDiagnosis],
        U: Array,
        V: Array,
    ) -> Basis:
        """The result, cut to the ranks, in the data's units and kind of array."""
        p = None if callable(self.recipe.p) else float(self.recipe.p)
        real = real_dtype(numpy_dtype(self.example))
        with np.errstate(over="ignore"):
            dominant = dominant_matrices(scatter)
            values = [
                like(in_data_units(side.values, scatter.exponent), self.example, real)
                for side in (spectra[0], spectra[-1])
            ]
        U = like(U[:, : sides[0].rank].copy(), self.example)
        V = like(V[:, : sides[-1].rank].copy(), self.example)
        U, V = self._on_kept_sides(U, V)
        left_values, right_values = self._on_kept_sides(*values)
        left, right = self._on_kept_sides(sides[0], sides[-1])
        return Basis(
            U=U,
            V=V,
            left_values=left_values,
            right_values=right_values,
            mean=self.preparation.mean,
            whitening=self.preparation.whitening,
            diagnosis=Diagnosis(scatter.count, p, left, right, dominant),
        )


def _side_diagnosis(
    spectrum: Spectrum,
    rank: int,
    resolved: int,
    ties: list[tuple[int, int]],
    open_ties: list[tuple[int, int]],
) -> SideDiagnosis:
    shares = spectrum.values / spectrum.trace
    return SideDiagnosis(shares, rank, ties, open_ties, max(0, rank - resolved))


def _sides(scatter: Scatter, symmetric: bool) -> list[np.ndarray]:
    """The matrices to diagonalise: L and R, one of them, or their mean if U = V."""
    if scatter.only_side is not None:
        return [scatter.right if scatter.only_side else scatter.left]
    if symmetric:
        return [(scatter.left + scatter.right) / 2]
    return [scatter.left, scatter.right]
