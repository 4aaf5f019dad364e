"""Probabilistic PCA: the Gaussian with the principal variances along the axes, and one noise variance elsewhere."""

import math

import numpy as np

from commonsvd.engine.memory import require_memory
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, like, to_numpy
from commonsvd.linalg.pca.principal import Principal
from commonsvd.linalg.products.dense import double, length


def noise_deviation(found: Principal) -> float:
    """The root of the mean variance of the components left out."""
    others = min(found.count, len(found.mean)) - len(found.axes)
    if others <= 0 or found.singular_values[-1] == 0:
        return 0.0
    if found.rest is not None:
        rest = found.rest
    elif found.remainder is not None and found.remainder.size:
        rest = length(found.remainder)
    else:
        rest = found.norm * math.sqrt(max(0.0, 1 - found.shares.sum()))
    return rest / math.sqrt(others * (found.freedom or 1))


def noise_variance(found: Principal) -> float:
    deviation = noise_deviation(found)
    return deviation * deviation  # a power would raise where this overflows


def covariance_power(found: Principal, power: int) -> Array:
    """The covariance matrix or its inverse. Directions without variance stay zero."""
    width = len(found.mean)
    require_memory(
        24 * width**2,
        f"A covariance matrix of {width} columns",
        "use components_ and explained_variance_",
    )
    deviations = np.append(found.deviations, noise_deviation(found))
    values = np.power(
        deviations, 2 * power, out=np.zeros(len(deviations)), where=deviations > 0
    )
    axes = to_numpy(double(found.axes))
    matrix = (axes.T * (values[:-1] - values[-1])) @ axes
    matrix.flat[:: width + 1] += values[-1]
    return found.typed(matrix)


def log_densities(found: Principal, rows: Source) -> Array:
    """The log-density of each row; −∞ if the Gaussian is flat in some direction."""
    width, noise = len(found.mean), noise_deviation(found)
    others = width - len(found.axes)
    if found.deviations[-1] == 0 or (others and noise == 0):
        return rows.map(
            lambda chunk: like(np.full(len(chunk.values), -math.inf), chunk.values), ()
        )
    constant = (
        width * math.log(2 * math.pi) / 2
        + np.log(found.deviations).sum()
        + others * math.log(noise or 1)
    )

    def density(chunk: Chunk) -> Array:
        centred = double(chunk.values) - like(found.mean, chunk.values, np.float64)
        axes = like(found.axes, centred)
        scores = centred @ axes.mT
        distances = ((scores / like(found.deviations, scores)) ** 2).sum(1)
        if others:
            distances += (((centred - scores @ axes) / noise) ** 2).sum(1)
        return -distances / 2 - float(constant)

    return rows.map(density, ())


def likeliest_rank(found: Principal) -> int:
    """Minka's Laplace approximation (NIPS 2000) to the evidence for each rank, from all the components."""
    count, width = found.count, len(found.mean)
    if count < width:
        raise InputError(
            f"n_components='mle' needs at least as many rows as columns ({width}): pass a count"
        )
    rank = int(np.count_nonzero(found.singular_values))
    if rank < width or width == 1:
        return max(rank, 1)
    values, evidence, between_kept, gaps = found.shares, [], 0.0, 0.0
    with np.errstate(divide="ignore"):
        for k in range(1, width):
            noise, last, free = (
                values[k:].mean(),
                values[k - 1],
                width * k - k * (k + 1) / 2,
            )
            gaps += np.log(last - values[k:]).sum()
            between_kept += np.log(1 / last - 1 / values[: k - 1]).sum()
            curvature = (
                gaps
                + between_kept
                + (width - k) * np.log(np.maximum(1 / noise - 1 / values[:k], 0)).sum()
            )
            halves = (width - np.arange(k)) / 2
            prior = (
                sum(map(math.lgamma, halves))
                - halves.sum() * math.log(math.pi)
                - k * math.log(2)
            )
            fit = np.log(values[:k]).sum() + (width - k) * math.log(noise)
            evidence.append(
                prior
                + ((free + k) * math.log(2 * math.pi / count) - count * fit - curvature)
                / 2
            )
    return int(np.argmax(evidence)) + 1
