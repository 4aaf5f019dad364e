"""Signs that a PARAFAC model has too many components."""

from collections.abc import Sequence

import numpy as np

from commonsvd.basis.multiway.axes import multiplied_along
from commonsvd.basis.multiway.projections import Projection
from commonsvd.kernels.arrays import to_numpy

_LARGEST_CORE = 1 << 22  # values
_OPPOSED = -0.85  # Bro's bound on the cosine between two components
_EXCESS = 5  # times the energy of the whole model, which only cancelling gives one part
_NEGLIGIBLE = 1e-6  # of the largest weight


def core_consistency(
    data: Projection, weights: np.ndarray, factors: Sequence[np.ndarray]
) -> float | None:
    """100 less the percentage by which the best core for these factors is not diagonal.

    As Bro and Kiers (2003) define it, with each weight spread evenly over the axes.
    None if the factors do not determine a core.
    """
    ndim = len(factors)
    rank = len(weights)
    has_spare = weights[-1] <= _NEGLIGIBLE * weights[0]
    if ndim < 3 or rank > min(data.shape) or rank**ndim > _LARGEST_CORE or has_spare:
        return None
    grams = np.array([factor.T @ factor for factor in factors])
    try:
        inverses = np.linalg.inv(grams) / weights[:, None] ** (1 / ndim)
    except np.linalg.LinAlgError:
        return None
    overlaps = to_numpy(data.along(dict(enumerate(factors))).held().values)
    core = multiplied_along(overlaps, dict(enumerate(inverses)))
    core[np.diag_indices(rank, ndim)] -= 1
    return float(100 * (1 - np.vdot(core, core) / rank))


def cancelling(weights: np.ndarray, factors: Sequence[np.ndarray]) -> tuple[int, ...]:
    """The components that are large only to undo each other."""
    if not weights[0]:
        return ()
    shares = weights / weights[0]
    cosines = np.prod([factor.T @ factor for factor in factors], axis=0)
    counts = shares > _NEGLIGIBLE
    is_opposed = (cosines[:, counts] < _OPPOSED).any(axis=1) & counts
    is_excessive = shares**2 > _EXCESS * (shares @ cosines @ shares)
    return tuple(np.flatnonzero(is_opposed | is_excessive).tolist())
