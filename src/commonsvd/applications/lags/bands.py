"""How far a feature strays from zero by chance."""

import math

import numpy as np
from scipy.special import chdtri

from commonsvd.applications.lags.ranks import RankFunctions

_POINTS = 256


def tabulate(functions: RankFunctions) -> tuple[np.ndarray, np.ndarray]:
    """The functions at evenly spaced quantiles, and across the distinct values however rare; a row for each point."""
    ordered = np.sort(functions.ranks)
    quantiles = ordered[
        ((np.arange(_POINTS) + 0.5) * len(ordered) / _POINTS).astype(np.int64)
    ]
    distinct = ordered[np.concatenate([[True], ordered[1:] != ordered[:-1]])]
    spread = distinct[
        np.linspace(0, len(distinct) - 1, _POINTS).round().astype(np.int64)
    ]
    return functions.at(quantiles).T, functions.at(spread).T


def variance_inflation(
    matrices: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Bartlett's factor for each feature of two unrelated series, whose own coefficients are `first` and `second`."""
    factors = [
        1 + 2 * np.sum((first[1:] @ matrix) * (matrix @ second[1:]))
        for matrix in matrices
    ]
    return np.maximum(factors, 1)


def chance_bands(
    matrices: np.ndarray,
    values: list[np.ndarray],
    pairs: np.ndarray,
    inflation: np.ndarray,
    level: float,
) -> np.ndarray:
    """Half-widths (lags, features) that independent samples pass, anywhere, with a chance of about `level` or less.

    The features were chosen for straying far, so the band must hold in every direction (Scheffé). Where a single
    pair of rare values moves a feature far, its tails are long, and Bernstein's term widens the band.
    """
    tail = level / len(pairs)
    gaussian = chdtri(matrices[0].size, tail) * inflation / pairs[:, None]
    largest = np.array(
        [np.abs(values[0] @ matrix @ values[-1].T).max() for matrix in matrices]
    )
    jump = largest * -math.log(tail) / (3 * pairs[:, None])
    return jump + np.sqrt(jump**2 + gaussian)
