"""How far a feature strays from zero by chance."""

import math

import numpy as np
from scipy.special import chdtri

from commonsvd.applications.lags.ranks import RankFunctions

# Many more points than any polynomial has extremes, so that none of those is missed.
_POINTS = 256


def tabulate(functions: RankFunctions) -> tuple[np.ndarray, np.ndarray]:
    """The functions at evenly spaced quantiles, and across the distinct values.

    The second table holds rare values too. Both have a row for each point.
    """
    ordered = np.sort(functions.ranks)
    middles = (np.arange(_POINTS) + 0.5) * len(ordered) / _POINTS
    quantiles = ordered[middles.astype(np.int64)]

    is_new = np.concatenate([[True], ordered[1:] != ordered[:-1]])
    distinct = ordered[is_new]
    chosen = np.linspace(0, len(distinct) - 1, _POINTS).round().astype(np.int64)
    return functions.at(quantiles).T, functions.at(distinct[chosen]).T


def variance_inflation(
    matrices: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Bartlett's factor for each feature of two unrelated series.

    `first` and `second` are the lag coefficients of each series with itself.
    """
    factors = []
    for matrix in matrices:
        autocorrelations = (first[1:] @ matrix) * (matrix @ second[1:])
        factors.append(1 + 2 * np.sum(autocorrelations))
    return np.maximum(factors, 1)


def chance_bands(
    matrices: np.ndarray,
    values: list[np.ndarray],
    pairs: np.ndarray,
    inflation: np.ndarray,
    level: float,
) -> np.ndarray:
    """Half-widths (lags, features) that independent samples seldom pass anywhere.

    Their chance to do so is about `level` or less. The features were chosen for
    straying far, so the band must hold in every direction (Scheffé). Where a single
    pair of rare values moves a feature far, its tails are long, and Bernstein's term
    widens the band.
    """
    tail = level / len(pairs)
    gaussian = chdtri(matrices[0].size, tail) * inflation / pairs[:, None]
    largest = [np.abs(values[0] @ matrix @ values[-1].T).max() for matrix in matrices]
    bernstein = np.array(largest) * -math.log(tail) / (3 * pairs[:, None])
    return bernstein + np.sqrt(bernstein**2 + gaussian)
