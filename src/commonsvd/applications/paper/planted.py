"""The paper's Fig. 3: how well a basis is found again after a random rotation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from commonsvd.basis.csvd.decomposition import csvd, mean_svd
from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.options import NormalizationName
from commonsvd.basis.refine.refinement import refine
from commonsvd.engine.progress import progress

ONES = (1, 2, 3, 4, 8, 16)
POWERS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
NORMALIZATIONS: tuple[NormalizationName | None, ...] = (None, "rc")
_COUNT = 10  # matrices in a set, as in the paper
_SIDE = 10


def planted_ones(rng: np.random.Generator, ones: int) -> tuple[np.ndarray, np.ndarray]:
    """Ten 10×10 matrices U M Vᵀ, and the M, each with `ones` ones among zeros."""
    places = rng.random((_COUNT, _SIDE * _SIDE)).argsort(axis=1)
    M = (places < ones).reshape(_COUNT, _SIDE, _SIDE).astype(np.float64)
    Q, R = np.linalg.qr(rng.standard_normal((2, _SIDE, _SIDE)))
    signs = np.sign(np.diagonal(R, axis1=1, axis2=2))  # they make Q uniformly random
    U, V = Q * signs[:, None]
    return U @ M @ V.T, M


def score(basis: Basis, A: np.ndarray, M: np.ndarray) -> float:
    """Σ c⁴ as a share of what the planted basis gives, which may not be the most."""
    return float(np.sum((basis.U.T @ A @ basis.V) ** 4) / np.sum(M**4))


@dataclass(frozen=True)
class Sweep:
    """Scores, with one index for each of `ONES` and one for each draw.

    Attributes
    ----------
    common : ndarray
        Of the common SVD, with two more indices: for `NORMALIZATIONS` and for `POWERS`.
    refined : ndarray
        Of one run of `refine` from each of those.
    others : dict
        Of other methods, by name.
    """

    common: np.ndarray
    refined: np.ndarray
    others: dict[str, np.ndarray]

    def rows(self) -> list[dict[str, Any]]:
        """Mean scores, with a column for each number of ones."""
        lines = dict(self.others)
        lines |= _named_scores(self.common, (0.5, 1.0, 4.0), "")
        lines |= _named_scores(self.refined, (1.0,), ", refined")
        rows = []
        for name, scores in lines.items():
            means = zip(ONES, scores.mean(axis=1), strict=True)
            columns = {f"o={ones}": round(mean, 2) for ones, mean in means}
            rows.append({"score_of": name, **columns})
        return rows


def _named_scores(
    scores: np.ndarray, powers: tuple[float, ...], ending: str
) -> dict[str, np.ndarray]:
    named = {}
    for index, normalize in enumerate(NORMALIZATIONS):
        normalised = f", {normalize}" if normalize else ""
        for power in powers:
            name = f"p = {power:g}{normalised}{ending}"
            named[name] = scores[..., index, POWERS.index(power)]
    return named


def _with_open_ties(A: np.ndarray) -> Basis:
    """p = 1 to the letter: between equal eigenvalues, rounding picks the vectors."""
    left, U = np.linalg.eigh((A @ A.mT).sum(axis=0))
    right, V = np.linalg.eigh((A.mT @ A).sum(axis=0))
    return Basis(U=U, V=V, left_values=left, right_values=right)


def sweep_powers(draws: int, rng: np.random.Generator) -> Sweep:
    methods: dict[str, Any] = {
        "refine's default": refine,
        "SVD of the mean": mean_svd,
        "p = 1, ties left open": _with_open_ties,
    }
    shape = (len(ONES), draws, len(NORMALIZATIONS), len(POWERS))
    sweep = Sweep(
        np.empty(shape),
        np.empty(shape),
        {name: np.empty(shape[:2]) for name in methods},
    )
    with progress("Planted bases", len(ONES) * draws) as advance:
        for place in np.ndindex(shape[:2]):
            A, M = planted_ones(rng, ONES[place[0]])
            for name, method in methods.items():
                sweep.others[name][place] = score(method(A), A, M)
            for i, j in np.ndindex(shape[2:]):
                basis = csvd(A, p=POWERS[j], normalize=NORMALIZATIONS[i])
                sweep.common[*place, i, j] = score(basis, A, M)
                sweep.refined[*place, i, j] = score(refine(A, basis, tol=1e-6), A, M)
            advance(1)
    return sweep
