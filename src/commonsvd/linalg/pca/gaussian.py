"""Probabilistic PCA.

Its Gaussian has the principal variances along the axes, and one noise variance in all
other directions.
"""

import math
from dataclasses import replace

import numpy as np

from commonsvd.engine.memory import require_memory
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, double, like, to_numpy
from commonsvd.linalg.pca.columns import with_gaps
from commonsvd.linalg.pca.principal import Principal
from commonsvd.linalg.products.dense import length


def rest_norm(found: Principal) -> float:
    """The Frobenius norm of what the axes leave out of the fitted rows."""
    if found.rest is not None:
        return found.rest
    if found.remainder is not None:
        return length(found.remainder) if found.remainder.size else 0.0
    return found.norm * math.sqrt(max(0.0, 1 - found.shares.sum()))


def noise_deviation(found: Principal) -> float:
    """The root of the mean variance of the components left out."""
    others = min(found.count, len(found.mean)) - len(found.axes)
    if others <= 0 or not found.singular_values.all():
        return 0.0
    return rest_norm(found) / math.sqrt(others * (found.freedom or 1))


def noise_variance(found: Principal) -> float:
    deviation = noise_deviation(found)
    return deviation * deviation  # a power would raise where this overflows


def covariance_power(found: Principal, power: int) -> Array:
    """The covariance matrix or its inverse. Directions without variance stay zero."""
    width = len(found.mean)
    require_memory(
        24 * width**2,  # it and two copies, in float64
        f"A covariance matrix of {width} columns",
        "use components_ and explained_variance_",
    )
    deviations = np.append(found.deviations, noise_deviation(found))
    powers = np.zeros(len(deviations))
    np.power(deviations, 2 * power, out=powers, where=deviations > 0)
    along_axes = powers[:-1]
    elsewhere = powers[-1]

    axes = to_numpy(double(found.axes))
    matrix = (axes.T * (along_axes - elsewhere)) @ axes.conj()
    matrix.flat[:: width + 1] += elsewhere
    if found.scale is not None:
        matrix *= np.outer(found.scale**power, found.scale**power)
    matrix = found.over_all_columns(found.over_all_columns(matrix, 0).T, 0).T
    return found.typed(matrix)


def log_densities(found: Principal, rows: Source, gaps: bool = False) -> Array:
    """The log-density of each row; −∞ if the Gaussian is flat in some direction.

    With `gaps`, it is the density of a row's known cells.
    """
    found.require_real("The log-density")
    width = len(found.mean)
    others = width - len(found.axes)
    noise = noise_deviation(found)
    if not found.deviations.all() or (others and noise == 0):
        return rows.map(_impossible, (), check=not gaps)
    log_normaliser = (
        width * math.log(2 * math.pi) / 2
        + np.log(found.deviations).sum()
        + others * math.log(noise or 1)
        + np.log(found.units).sum()
    )

    def density(chunk: Chunk) -> Array:
        values = chunk.values
        if found.used is not None:
            values = values[:, like(found.used, values, np.bool_)]
        centred = double(values) - like(found.mean, values, np.float64)
        if found.scale is not None:
            centred = centred / like(found.scale, centred)
        if gaps and np.isnan(with_gaps(replace(chunk, values=values))).any():
            return like(_marginal_densities(found, to_numpy(centred)), centred)
        axes = like(found.axes, centred)
        scores = centred @ axes.mT
        distances = ((scores / like(found.deviations, scores)) ** 2).sum(1)
        if others:
            distances += (((centred - scores @ axes) / noise) ** 2).sum(1)
        return -distances / 2 - float(log_normaliser)

    return rows.map(density, (), check=not gaps)


def _marginal_densities(found: Principal, rows: np.ndarray) -> np.ndarray:
    """Of the known cells of centred rows, once for each pattern of gaps."""
    # With all the axes, the last one's variance is as good as noise.
    noise = noise_deviation(found) or found.deviations.min()
    excess = np.maximum((found.deviations / noise) ** 2 - 1, 0)
    loadings = to_numpy(double(found.axes)).T * np.sqrt(excess)
    log_units = np.log(found.units * noise * math.sqrt(2 * math.pi))

    densities = np.empty(len(rows))
    patterns, kinds = np.unique(np.isfinite(rows), axis=0, return_inverse=True)
    for kind, known in enumerate(patterns):
        alike = kinds == kind
        cells = rows[np.ix_(alike, known)] / noise
        part = loadings[known]
        system = part.T @ part + np.eye(len(excess))
        factors = np.linalg.solve(system, part.T @ cells.T).T
        distances = ((cells - factors @ part.T) ** 2).sum(1) + (factors**2).sum(1)
        log_determinant = np.linalg.slogdet(system)[1]
        densities[alike] = -(distances + log_determinant) / 2 - log_units[known].sum()
    return densities


def _impossible(chunk: Chunk) -> Array:
    return like(np.full(len(chunk.values), -math.inf), chunk.values)


def likeliest_rank(found: Principal) -> int:
    """The rank with the most evidence, given all the components."""
    found.require_real("n_components='mle'")
    width = len(found.mean)
    if found.count < width:
        raise InputError(
            f"n_components='mle' needs at least as many rows as columns ({width}): "
            "pass a count, or 'auto'"
        )
    rank = int(np.count_nonzero(found.singular_values))
    if rank < width or width == 1:
        return max(rank, 1)
    with np.errstate(divide="ignore"):
        evidence = _log_evidence(found.shares, found.freedom + 1)
    return int(np.argmax(evidence)) + 1


def _log_evidence(variances: np.ndarray, count: float) -> list[float]:
    """Minka's Laplace approximation (NIPS 2000), for each rank from one upward."""
    width = len(variances)
    evidence = []
    # Two sums in the Hessian's log-determinant grow by a few terms with each rank.
    log_gaps = 0.0
    log_precision_gaps = 0.0
    for rank in range(1, width):
        kept = variances[:rank]
        left_out = variances[rank:]
        noise = left_out.mean()

        log_gaps += np.log(kept[-1] - left_out).sum()
        log_precision_gaps += np.log(1 / kept[-1] - 1 / kept[:-1]).sum()
        against_noise = np.log(np.maximum(1 / noise - 1 / kept, 0)).sum()
        log_hessian = log_gaps + log_precision_gaps + len(left_out) * against_noise

        log_determinant = np.log(kept).sum() + len(left_out) * math.log(noise)
        angles = width * rank - rank * (rank + 1) / 2  # that fix so many axes
        log_volume = (angles + rank) * math.log(2 * math.pi / count)
        laplace = (log_volume - count * log_determinant - log_hessian) / 2
        evidence.append(_log_uniform_axes(width, rank) + laplace)
    return evidence


def _log_uniform_axes(width: int, rank: int) -> float:
    """The log-density of the uniform prior on orthonormal axes (Stiefel manifold)."""
    halves = (width - np.arange(rank)) / 2
    log_gammas = sum(map(math.lgamma, halves))
    return log_gammas - halves.sum() * math.log(math.pi) - rank * math.log(2)
