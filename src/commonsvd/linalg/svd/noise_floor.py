"""Which singular values stand above white noise whose level is not known.

Those of noise follow the Marchenko–Pastur law, so the median value tells its level.
A component is worth keeping above the threshold of Gavish and Donoho (2014), which
minimises the error of the truncation. Over half of the values must be those of noise.
"""

import math
from functools import lru_cache

import numpy as np

# Of the midpoint rule for the law's distribution: the median then has six digits.
_QUADRATURE_POINTS = 2048


@lru_cache(256)
def marchenko_pastur_median(aspect: float) -> float:
    """The median eigenvalue of the covariance of unit noise.

    `aspect` is the matrix's shorter side over its longer one.

    >>> round(marchenko_pastur_median(1.0), 4)
    0.6528
    """

    def eigenvalue(angle: np.ndarray) -> np.ndarray:
        return 1 + aspect - 2 * math.sqrt(aspect) * np.cos(angle)

    # Over this angle, the density has no pole and no root at the edges.
    edges = np.linspace(0, math.pi, _QUADRATURE_POINTS + 1)
    middles = (edges[:-1] + edges[1:]) / 2
    density = np.sin(middles) ** 2 / eigenvalue(middles)
    mass = np.append(0, density.cumsum())
    return float(np.interp(mass[-1] / 2, mass, eigenvalue(edges)))


def noise_level(values: np.ndarray, shape: tuple[int, int]) -> float:
    """The deviation of the noise in one entry, from all the singular values."""
    short, long = sorted(shape)
    median = float(np.median(values[:short]))
    return median / math.sqrt(long * marchenko_pastur_median(short / long))


def noise_edge(level: float, shape: tuple[int, int]) -> float:
    """About the largest singular value of noise with this deviation."""
    return level * (math.sqrt(shape[0]) + math.sqrt(shape[1]))


def optimal_threshold(level: float, shape: tuple[int, int]) -> float:
    """The singular value below which a component adds more noise than signal."""
    short, long = sorted(shape)
    aspect = short / long
    root = math.sqrt(aspect**2 + 14 * aspect + 1)
    square = 2 * (aspect + 1) + 8 * aspect / (aspect + 1 + root)
    return level * math.sqrt(square * long)


def count_above_noise(values: np.ndarray, shape: tuple[int, int]) -> int:
    """How many of all of a matrix's singular values are signal. It may be none.

    >>> count_above_noise(np.array([90, 40, 11, 10, 10, 9, 9]), (100, 7))
    2
    """
    threshold = optimal_threshold(noise_level(values, shape), shape)
    return int(np.count_nonzero(values > threshold))
