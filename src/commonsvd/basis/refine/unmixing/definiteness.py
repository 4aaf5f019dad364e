"""Whether every matrix is positive definite, as Pham's loss needs."""

from functools import partial

import numpy as np

from commonsvd.basis.refine.unmixing.losses import Pham, Sums
from commonsvd.basis.refine.unmixing.working_set import WorkingSet
from commonsvd.engine.sources.source import Chunk
from commonsvd.kernels.arrays import Array, to_numpy

# A pivot of Cholesky's below this share of its diagonal entry is rounding: for data in
# double precision, and in units of eps for data in single.
_LEAST_PIVOT = 1e-12
_LEAST_PIVOT_IN_EPS = 8


def pham_loss(matrices: WorkingSet, eps: float) -> Pham | None:
    """The loss; or None if a matrix is not positive definite beyond rounding `eps`."""
    (log_det,) = matrices.summed(partial(_weighted_log_dets, eps))
    return Pham(float(log_det), matrices.compiled) if np.isfinite(log_det) else None


def first_indefinite(matrices: WorkingSet, eps: float) -> int:
    """The position of the first matrix that `pham_loss` objects to."""
    search = partial(_first_indefinite, matrices.prepare, eps)
    return int(matrices.source.reduce(search, min, check=False))


def _log_dets(eps: float, C: np.ndarray) -> np.ndarray:
    """NaN for those at fault, and perhaps for others too."""
    try:
        factors = np.linalg.cholesky(C)
    except np.linalg.LinAlgError:
        return np.full(len(C), np.nan)
    pivots = np.linalg.diagonal(factors).real ** 2
    least = max(_LEAST_PIVOT, _LEAST_PIVOT_IN_EPS * eps) * np.linalg.diagonal(C).real
    return np.log(np.where(pivots > least, pivots, np.nan)).sum(axis=1)


def _weighted_log_dets(eps: float, C: Array, weights: np.ndarray) -> Sums:
    return (weights @ _log_dets(eps, to_numpy(C)),)


def _first_indefinite(prepare: partial | None, eps: float, chunk: Chunk) -> float:
    assert chunk.weights is not None
    C = to_numpy(chunk.values if prepare is None else prepare(chunk))
    for index in np.flatnonzero(chunk.weights):
        if np.isnan(_log_dets(eps, C[index][None])[0]):
            return chunk.start + int(index)
    return np.inf
