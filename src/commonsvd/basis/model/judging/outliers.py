"""Which matrices lie far from the rest of their set.

A matrix is judged by its residual, by its residual beside what the basis keeps of it,
and by its coefficients. The last finds those that have drawn the basis to themselves,
and so leave no residual. Each is compared with the set's median on a log scale.
"""

import numpy as np

_DEVIATIONS = 3.5  # robust standard deviations: the usual limit of Iglewicz and Hoaglin
_MAD_TO_DEVIATION = 1.4826  # for a normal distribution
# The spread of few values is uncertain. With this over their count, the limit widens
# as Student's t does at the 37% efficiency of the median absolute deviation.
_FEW_VALUES = 9
# However alike the rest are, a matrix within these factors of them is no outlier.
_LEAST_RESIDUAL_FACTOR = 1.5
_LEAST_DISTANCE_FACTOR = 2.0
_LEAST_NOISE_FACTOR = 1.2  # the residuals of small matrices vary by as much
FEWEST_MATRICES = 3  # of two, neither is the odd one


def coefficient_distances(energies: np.ndarray, rounding: float) -> np.ndarray:
    """The size of each matrix's coefficients, against the usual for each vector.

    `energies` has the root of the energy along each vector, in a row for each matrix.
    """
    if not energies.size:
        return np.zeros(len(energies))
    usual = np.median(energies, axis=0)
    usual = np.maximum(usual, rounding * usual.max())
    if not usual.any():  # the basis serves only a minority
        usual = np.full_like(usual, rounding * energies.max() or 1.0)
    return np.hypot.reduce(energies / usual, axis=1)


def outlyingness(
    residuals: np.ndarray, kept: np.ndarray, distances: np.ndarray, rounding: float
) -> np.ndarray:
    """A score for each nonzero matrix, which is above 1 for an outlier.

    `kept` holds the norms of the coefficients. Less than the share `rounding` of a
    matrix counts as that much.
    """
    if len(residuals) < FEWEST_MATRICES:
        return np.zeros(len(residuals))
    log_floors = np.log(np.hypot(residuals, kept)) + np.log(rounding)
    with np.errstate(divide="ignore"):
        log_residuals = np.maximum(np.log(residuals), log_floors)
        log_kept = np.maximum(np.log(kept), log_floors)
    log_distances = np.log(np.maximum(distances, rounding))

    by_residual = _excess(log_residuals, _LEAST_RESIDUAL_FACTOR)
    by_share = _excess(log_residuals - log_kept, _LEAST_RESIDUAL_FACTOR)
    # A faint matrix is mostly noise, and no more than the usual noise is no fault.
    is_faint = log_residuals < np.median(log_residuals) + np.log(_LEAST_NOISE_FACTOR)
    by_share[is_faint] = np.minimum(by_share[is_faint], 1)
    by_distance = _excess(log_distances, _LEAST_DISTANCE_FACTOR)
    # Where sizes vary widely, a matrix of the usual size hides among the large ones.
    by_shape = _excess(log_distances - log_kept, _LEAST_DISTANCE_FACTOR)
    is_modest = distances < _LEAST_DISTANCE_FACTOR * np.median(distances)
    by_shape[is_modest] = np.minimum(by_shape[is_modest], 1)
    return np.max([by_residual, by_share, by_distance, by_shape], axis=0)


def _excess(logs: np.ndarray, least_factor: float) -> np.ndarray:
    """How far each value is above the median, where 1 is the limit."""
    above = logs - np.median(logs)
    deviation = _MAD_TO_DEVIATION * np.median(np.abs(above))
    limit = _DEVIATIONS * (1 + _FEW_VALUES / len(logs)) * deviation
    return above / max(limit, np.log(least_factor))
