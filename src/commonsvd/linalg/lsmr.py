"""Least squares by iteration, for a sparse matrix or an operator that is too large to factorise."""

import warnings
from typing import NamedTuple

import numpy as np

from commonsvd.errors import AccuracyWarning
from commonsvd.linalg.dense import length
from commonsvd.linalg.lanczos import warn_unconverged
from commonsvd.linalg.normal_equations import column_scales
from commonsvd.linalg.operators import Operator
from commonsvd.linalg.truncated import Stopping

_LIKE_SIZES = 2.0**10  # columns within this ratio of each other are left as they are
_PROBES = 8


class _Run(NamedTuple):
    solution: np.ndarray
    condition: float
    converged: bool


def iterated_solution(
    matrix: Operator, targets: np.ndarray, stopping: Stopping
) -> tuple[np.ndarray, np.ndarray, float]:
    """The solution for columns `targets` of size about one, the residuals' norms, and an estimate of the condition."""
    if targets.dtype.kind == "c" and matrix.model.dtype.kind != "c":  # a real operator takes only real blocks
        parts, norms, condition = iterated_solution(matrix, np.hstack([targets.real, targets.imag]), stopping)
        real, imaginary = np.hsplit(parts, 2)
        return real + 1j * imaginary, np.hypot(*np.split(norms, 2)), condition
    sketch = matrix.adjoint_times(stopping.generator().standard_normal((matrix.shape[0], _PROBES)))
    scales = column_scales(sketch.T)
    if scales.max() <= _LIKE_SIZES * scales.min():
        run = _lsmr(matrix, np.ones_like(scales), targets, stopping)
    else:
        run = _with_scaled_columns(matrix, scales, sketch.any(axis=1), targets, stopping)
    if not run.converged:
        warn_unconverged(stopping.max_iter, stopping.tol)
    residual = np.array([length(column) for column in (targets - matrix.times(run.solution)).T])
    return run.solution * matrix.scale, residual, run.condition


def _with_scaled_columns(
    matrix: Operator, scales: np.ndarray, used: np.ndarray, targets: np.ndarray, stopping: Stopping
) -> _Run:
    """Unscaled, LSMR overlooks small columns. Scaled, it finds the shortest solution only if there is no other."""
    probe = stopping.generator().standard_normal(len(scales)) * used
    run = _lsmr(matrix, scales, np.hstack([targets, matrix.times((probe * scales)[:, None])]), stopping)
    unique = np.abs(run.solution[:, -1] / scales - probe).max() < 1e-5
    run = _Run(run.solution[:, :-1], max(run.condition, float(scales.max()) / float(scales.min())), run.converged)
    if unique or not run.converged:
        return run
    plain = _lsmr(matrix, np.ones_like(scales), targets, stopping)
    if np.abs(matrix.times(plain.solution - run.solution)).max() < 1e-8:
        return plain
    message = "the columns of A are dependent and of very unlike sizes: x fits best, but may not be the shortest such x"
    warnings.warn(message, AccuracyWarning, stacklevel=5)
    return run


def _lsmr(matrix: Operator, scales: np.ndarray, targets: np.ndarray, stopping: Stopping) -> _Run:
    from scipy.sparse.linalg import LinearOperator, lsmr

    scales, tol = scales[:, None], stopping.tol
    linear = LinearOperator(
        matrix.shape,
        lambda x: matrix.times(scales * x.reshape(-1, 1)),
        lambda y: scales * matrix.adjoint_times(y.reshape(-1, 1)),
        dtype=np.result_type(matrix.model, targets),
    )
    runs = [lsmr(linear, b, atol=tol, btol=tol, conlim=0, maxiter=stopping.max_iter) for b in targets.T]
    solution = scales * np.stack([run[0] for run in runs], axis=1)
    return _Run(solution, max(run[6] for run in runs), all(run[1] < 6 for run in runs))
