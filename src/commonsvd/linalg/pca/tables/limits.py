"""The values of T² and Q that normal rows exceed at a given rate.

The textbook limits take the fitted axes for the true ones. But the fit has moved some
of its rows' residuals into the components, so new rows have smaller scores and larger
residuals. That is corrected here, by the overlap of sample and true eigenvectors that
Ledoit and Péché (2011) derive.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from commonsvd.engine.sources.source import Source
from commonsvd.engine.sources.sparse_runs import SparseRuns
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import double, numpy_dtype, to_numpy
from commonsvd.linalg.pca.columns import standard_sparse
from commonsvd.linalg.pca.gaussian import rest_norm
from commonsvd.linalg.pca.principal import Principal
from commonsvd.linalg.products.dense import epsilon, length

# The third moment of the residuals cannot be estimated from fewer.
_LEAST_FREEDOM = 3

# The roundings that a row in the span of the axes may have in its residual.
_ROUNDINGS = 64

# The rows whose residuals stand for all: their products cost about as much as one step
# of the iteration, within these limits.
_SAMPLE_PRODUCTS_PER_ROW = 16
_SAMPLE_LIMITS = (64, 512)
_SAMPLE_VALUES = 1 << 23


class Limits(NamedTuple):
    """The limits of Hotelling's T² and of Q."""

    t2: float
    q: float


def limits(found: Principal, rate: float, fitted: bool = False) -> Limits:
    """For new rows, or with `fitted` for those that the model was fitted on."""
    if not (isinstance(rate, float | np.floating) and 0 < rate < 1):
        raise InputError(f"rate is {rate!r}: pass a share of the rows, such as 0.01")
    rank = int(np.count_nonzero(found.singular_values))
    if found.freedom - rank < _LEAST_FREEDOM:
        raise InputError(
            f"{found.freedom + 1:.4g} rows are too few for the limits of {rank} "
            "components: keep fewer, or fit more rows"
        )
    rest = rest_norm(found)
    t2 = _t2_limit(found, rank, rate, fitted)
    rounding = _rounding(found)
    if rest <= rounding * math.sqrt(found.freedom):
        return Limits(t2, rounding * rounding)  # a power would raise on overflow

    shape = _rest_shape(found, rank)
    variance = rest * rest / found.freedom
    if fitted:
        rows = found.freedom + 1
        q = variance * found.freedom / rows * _fitted_quantile(found, rank, shape, rate)
        return Limits(t2, q)

    energies = (found.singular_values[:rank] / rest) ** 2
    kept = _kept_out_of_sample(found, energies, shape)
    growth = (1 + energies @ (1 - kept)) * (1 + 1 / (found.freedom + 1))
    if found.scale is not None:  # the deviations are estimates too
        growth *= found.freedom / (found.freedom - 2)
    q = variance * growth * _new_quantile(found, rank, shape, rate)
    return Limits(t2 * float(kept.mean()) if rank else 0.0, float(q))


def _rounding(found: Principal) -> float:
    """The length of a residual that is only rounding."""
    size = length(found.mean / found.units) + found.norm / math.sqrt(found.freedom)
    return _ROUNDINGS * epsilon(numpy_dtype(found.axes)) * size


def _t2_limit(found: Principal, rank: int, rate: float, fitted: bool) -> float:
    """By the beta distribution for fitted rows, and by F for new ones."""
    from scipy.special import betainccinv

    if not rank:
        return 0.0
    rows = found.freedom + 1
    if fitted:
        share = betainccinv(rank / 2, (rows - rank - 1) / 2, rate)
        return float(share * (rows - 1) ** 2 / rows)
    share = betainccinv(rank / 2, (rows - rank) / 2, rate)
    return float(share / (1 - share) * (rows - 1 / rows))


def _kept_out_of_sample(
    found: Principal, energies: np.ndarray, shape: tuple[float, float]
) -> np.ndarray:
    """The share of each component's variance that new rows have along its axis.

    `energies` are the variances, in units of all that is left out.
    """
    freedom = found.freedom - len(energies)
    others = _left_out_energies(found, len(energies))
    if others is None:  # as if all had their weighted mean
        others = np.array([shape[0] + 1 / freedom])
        masses = np.ones(1)
    else:
        masses = others
    gaps = np.maximum(energies[:, None] - others, 0)
    # Values closer than their usual spacing would decide the sum by chance.
    blur = others / math.sqrt(freedom * max(1, 1 / shape[0]))
    pull = (masses / np.hypot(gaps, blur)).sum(axis=1) / freedom
    return 1 / (1 + pull) ** 2


def _left_out_energies(found: Principal, rank: int) -> np.ndarray | None:
    """Each one's share of the residual variance, if they are known."""
    values = found.spectrum
    if values is None or not values[rank:].any():
        return None
    values = values[rank:][values[rank:] > 0]
    return (values / length(values)) ** 2


def _rest_shape(found: Principal, rank: int) -> tuple[float, float]:
    """The sums of the squares and the cubes of the true residual variances' shares."""
    energies = _left_out_energies(found, rank)
    if energies is not None:
        return _true_shape(energies, found.freedom - rank, len(found.mean) - rank)
    if found.rest_shape is not None:
        return found.rest_shape
    # As unequal as they can be, which gives fewer alarms.
    largest = found.following or found.singular_values[rank - 1]
    share = min(1.0, largest / rest_norm(found)) ** 2
    return share, share**2


def _true_shape(
    energies: np.ndarray, freedom: float, width: int
) -> tuple[float, float]:
    """`_rest_shape`, without the spread that a Wishart matrix adds to its values."""
    n = freedom
    squares = float(np.sum(energies**2))
    cubes = float(np.sum(energies**3))
    second = (squares - 1 / n) * n**2 / ((n - 1) * (n + 2))
    third = cubes - 3 * squares / n + 2 / n**2
    third *= n**4 / ((n - 1) * (n - 2) * (n + 2) * (n + 4))
    second = min(max(second, 1 / max(width, 1)), 1.0)
    return second, min(max(third, second**2), second**1.5)


def _quantile(variance: float, third: float, rate: float) -> float:
    """Of the shifted χ² with mean one and these cumulants (Pearson's fit)."""
    from scipy.special import chdtri

    freedom = 8 * variance**3 / third**2
    standard = (chdtri(freedom, rate) - freedom) / math.sqrt(2 * freedom)
    return max(float(1 + math.sqrt(variance) * standard), 0.0)


def _new_quantile(
    found: Principal, rank: int, shape: tuple[float, float], rate: float
) -> float:
    """Of a new row's Q, over its estimated mean."""
    from scipy.special import chdtri, fdtri

    second, third = shape
    freedom = found.freedom - rank
    # A row far out along the axes also has more of their error in its residual.
    leverage = 2 * rank / (freedom + rank) / freedom
    variance = 2 * second + leverage * (1 + 2 * second)
    skew = 8 * third + 12 * leverage * second + 4 * leverage / freedom
    # The mean is an estimate, which turns χ² into F.
    terms = 1 / second
    widening = fdtri(terms, terms * freedom, 1 - rate) * terms / chdtri(terms, rate)
    return _quantile(variance, skew, rate) * float(widening)


def _fitted_quantile(
    found: Principal, rank: int, shape: tuple[float, float], rate: float
) -> float:
    """Of a fitted row's Q, over its mean."""
    second, third = shape
    freedom = found.freedom - rank
    leverage = 2 * rank / (freedom + rank) / freedom
    # A row is part of the mean that it is compared with, which turns χ² into beta.
    narrowing = freedom / (freedom + 1 + 2 * second)
    variance = 2 * second * narrowing + leverage * (1 + 2 * second)
    return _quantile(variance, 8 * third * narrowing**3, rate)


def with_rest_shape(
    found: Principal, rows: Source | Any, weights: np.ndarray | None
) -> Principal:
    """With what the limit of Q needs, from a sample, unless the spectrum is known."""
    if found.spectrum is not None or not rest_norm(found) or math.isinf(found.norm):
        return found
    width = len(found.mean)
    size = math.isqrt(_SAMPLE_PRODUCTS_PER_ROW * found.count)
    size = int(np.clip(min(size, _SAMPLE_VALUES // width), *_SAMPLE_LIMITS))
    # Evenly spaced in the running total of the weights.
    totals = np.arange(1, found.count + 1) if weights is None else weights.cumsum()
    marks = (np.arange(size) + np.random.default_rng(0).random(size)) / size
    positions = np.unique(np.searchsorted(totals, marks * totals[-1]))

    rank = len(found.axes)
    freedom = len(positions) * (1 - (rank + 1) / found.count)
    if freedom < _LEAST_FREEDOM:
        return found
    gram = _residual_gram(found, rows, positions)
    energies = np.linalg.eigvalsh(gram).clip(0)
    if not energies.any():
        return found
    shape = _true_shape(energies / energies.sum(), freedom, width - rank)
    return replace(found, rest_shape=shape)


def _residual_gram(found: Principal, rows: Any, positions: np.ndarray) -> np.ndarray:
    """The products of these rows' residuals, in units that keep them in range."""
    axes = to_numpy(double(found.axes))
    units = found.units * found.norm
    if isinstance(rows, SparseRuns):
        sample = rows.sparse_rows(positions)
    elif isinstance(rows, Source):
        sample = (rows.take(positions, check=False) - found.mean) / units
        sample -= (sample @ axes.T) @ axes
        return sample @ sample.T
    else:
        sample = rows[positions]
    sample, shift = standard_sparse(sample, found.mean, units)
    along = sample @ shift - shift @ shift / 2
    scores = sample @ axes.T - axes @ shift
    products = (sample @ sample.T).toarray()
    return products - along - along[:, None] - scores @ scores.T
