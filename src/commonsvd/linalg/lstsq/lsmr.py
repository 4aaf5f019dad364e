"""Least squares by LSMR, in rounds that end on a check of every row and column."""

from dataclasses import dataclass, replace

import numpy as np

from commonsvd.linalg.lstsq.equations import Equations
from commonsvd.linalg.lstsq.scaling import (
    LIKE_SIZES,
    dynamic_range,
    safe_lengths,
    unit_powers,
    worst_share,
)
from commonsvd.linalg.lstsq.solution import RECOVERED, CorrectionMonitor

# Up to this estimate, a small backward error is taken for a small error.
_WELL_CONDITIONED = 1e3
# For entries of b that are rounding beside the largest. Each round gains about `tol`.
_STRICT_ROUNDS = 4
_ROW_MISFIT = 1e-8  # how well a random solution must meet each row
_FAINT = 1e-6  # of the median row. Among many rows, some are that light by chance
_SLACK = 100  # LSMR meets `tol` in a norm; the worst row or column may miss it so much
_LEAST_ROUNDINGS = 16  # the check's own products allow no smaller tolerance
_SAME_FIT = 1e-9  # the difference of two fits to a right-hand side of size one
_FIRST_FAILURE = 6  # SciPy's `istop` for too large a condition number; 7 is `maxiter`


@dataclass(frozen=True)
class LsmrResult:
    """A solution, and how it fared in the checks."""

    x: np.ndarray
    condition: float
    converged: bool  # whether LSMR stopped within its steps
    passed: bool  # whether x passed the check
    passed_strictly: bool  # also for entries of b that are rounding beside the largest
    shortest: bool = True  # False if another x may fit as well and be shorter

    @property
    def certified(self) -> bool:
        """Whether no other route need be tried."""
        checks = (self.converged, self.passed, self.passed_strictly, self.shortest)
        return all(checks) and self.condition < _WELL_CONDITIONED


def allowed_error(equations: Equations, tol: float) -> float:
    """The backward error up to which a solution passes."""
    return _SLACK * max(tol, _LEAST_ROUNDINGS * equations.rounding)


def iterate(
    equations: Equations, targets: np.ndarray, tol: float, max_iter: int
) -> LsmrResult:
    """Solve by LSMR, with columns and rows scaled if they differ widely."""
    height, width = equations.shape
    unweighted = _Lsmr(
        equations, np.ones(height), equations.scales, tol, max_iter, rows_only=False
    )
    if not _has_uneven_rows(equations):
        return _shortest(unweighted, targets)

    # Weights change the best fit, unless it meets every row.
    weights = unit_powers(equations.row_terms(np.ones(width)))
    scales = unit_powers(equations.column_terms(weights))
    weighted = replace(unweighted, weights=weights, scales=scales, rows_only=True)
    run = _shortest(weighted, targets)
    if run.passed or (not run.converged and height <= width):
        return run

    run = _shortest(unweighted, targets)
    if not (run.passed and run.converged):
        return run
    # A check of the columns sees only their heaviest rows. A random solution shows
    # whether LSMR heeds the others.
    passed = unweighted.heeds_every_row(run.x.sum(axis=1), targets.sum(axis=1))
    return replace(run, passed=passed)


def _has_uneven_rows(equations: Equations) -> bool:
    """Whether rows differ widely in size, with the columns scaled or as given."""
    height, width = equations.shape
    faint = _FAINT if height > width else 1 / LIKE_SIZES
    for scales in (equations.scales, np.ones(width)):
        sizes = equations.row_terms(scales)
        sizes = sizes[sizes > 0]
        median = np.median(sizes)
        if sizes.max() > LIKE_SIZES * median or sizes.min() < faint * median:
            return True
    return False


def _shortest(scaled: "_Lsmr", targets: np.ndarray) -> LsmrResult:
    """The shortest solution, as far as it can be had.

    Unscaled, LSMR overlooks small columns. Scaled, it finds the shortest solution only
    if there is no other.
    """
    unscaled = replace(scaled, scales=np.ones_like(scaled.scales))
    if dynamic_range(scaled.scales) <= LIKE_SIZES:
        return unscaled.solve(targets)
    run = scaled.solve(targets)
    if not run.converged or scaled.has_full_rank():
        return run
    unscaled_run = unscaled.solve(targets)
    if unscaled_run.passed:
        return unscaled_run
    if not scaled.rows_only:
        change_of_fit = scaled.equations.times(unscaled_run.x - run.x)
        if np.abs(change_of_fit).max() < _SAME_FIT:
            return replace(run, x=unscaled_run.x)
    return replace(run, shortest=False)


def _random_solution(sizes: np.ndarray) -> np.ndarray:
    return sizes * np.random.default_rng(0).standard_normal(len(sizes))


@dataclass(frozen=True)
class _Lsmr:
    """The solver for diag(weights)·A·diag(scales)."""

    equations: Equations
    weights: np.ndarray
    scales: np.ndarray
    tol: float
    max_iter: int
    rows_only: bool  # whether x must meet every row, and not only fit best

    def solve(self, targets: np.ndarray) -> LsmrResult:
        """All right-hand sides, with the worst of their checks."""
        runs = [self._rounds(b) for b in targets.T]
        return LsmrResult(
            x=np.stack([run.x for run in runs], axis=1),
            condition=max(run.condition for run in runs),
            converged=all(run.converged for run in runs),
            passed=all(run.passed for run in runs),
            passed_strictly=all(run.passed_strictly for run in runs),
        )

    def has_full_rank(self) -> bool:
        """Whether a random solution is found again from its right-hand side."""
        probe = _random_solution(self.scales)
        found, _, _ = self._run(self.equations.times(probe))
        return np.abs((found - probe) / self.scales).max() < RECOVERED

    def heeds_every_row(self, x: np.ndarray, b: np.ndarray) -> bool:
        """Whether a random solution of x's size is found again beside x's residual."""
        equations = self.equations
        residual = equations.unmet(x, b)
        for scales in (self.scales, np.ones_like(self.scales)):
            sizes = scales * (np.abs(x / scales).max() or 1)
            probe = _random_solution(sizes)
            found = self._rounds(equations.times(probe) + residual).x
            misfit = equations.times(found - probe)
            if worst_share(misfit, equations.row_terms(sizes)) > _ROW_MISFIT:
                return False
        return True

    def _passes(self, x: np.ndarray, b: np.ndarray, strict: bool) -> bool:
        error = self.equations.backward_error(
            x, b, strict=strict, rows_only=self.rows_only
        )
        return error <= allowed_error(self.equations, self.tol)

    def _rounds(self, b: np.ndarray) -> LsmrResult:
        """Repeat LSMR on the rows that are still unmet, while that helps."""
        x, condition, converged = self._run(b)
        monitor = CorrectionMonitor()
        is_improving = True
        while True:
            strictly = self._passes(x, b, strict=True)
            passed = strictly or self._passes(x, b, strict=False)
            is_enough = strictly or (passed and monitor.count >= _STRICT_ROUNDS)
            if is_enough or not converged or not is_improving:
                return LsmrResult(x, condition, converged, passed, strictly)
            step, estimate, converged = self._run(self.equations.unmet(x, b))
            x = x + step
            condition = max(condition, estimate)
            is_improving = monitor.continues(step / self.scales, x / self.scales)

    def _run(self, b: np.ndarray) -> tuple[np.ndarray, float, bool]:
        """One run: the solution, its condition estimate, and whether it converged."""
        from scipy.sparse.linalg import LinearOperator, lsmr

        def times(x: np.ndarray) -> np.ndarray:
            return self.weights * self.equations.times(self.scales * x)

        def adjoint_times(y: np.ndarray) -> np.ndarray:
            return self.scales * self.equations.adjoint_times(self.weights * y)

        dtype = np.result_type(self.equations.matrix.model, b)
        matrix = LinearOperator(self.equations.shape, times, adjoint_times, dtype=dtype)
        b = self.weights * b
        unit = unit_powers(safe_lengths(b[:, None]))[0]
        x, stop_reason, *_, condition, _ = lsmr(
            matrix,
            unit * b,
            atol=self.tol,
            btol=self.tol,
            conlim=0,
            maxiter=self.max_iter,
        )
        return self.scales * x / unit, condition, stop_reason < _FIRST_FAILURE
