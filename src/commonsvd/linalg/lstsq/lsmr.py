"""Least squares by iteration, in rounds that end on a check of every row and column."""

from dataclasses import dataclass, replace

import numpy as np

from commonsvd.linalg.lstsq.doubled import unit_powers
from commonsvd.linalg.lstsq.equations import Equations
from commonsvd.linalg.lstsq.solution import (
    LIKE_SIZES,
    Progress,
    column_lengths,
    spread,
    worst_share,
)

_WELL_CONDITIONED = (
    1e3  # up to this estimate, a small backward error is taken for a small error
)
_STRICT_ROUNDS = 4  # for entries of b that are rounding beside the largest. Each round gains about `tol`
_SEEN = 1e-8  # how well a random solution must meet each row
_FAINT = 1e-6  # of the median row. Among many rows, some are that light by chance
_SLACK = 100  # LSMR meets `tol` in a norm. The worst row or column may miss it by this factor
_SAME_FIT = 1e-9  # the difference of two fits to a right-hand side of size one
_RECOVERED = 1e-5  # how well a random solution must come back. In a null space it is lost altogether


@dataclass(frozen=True)
class IterationResult:
    x: np.ndarray
    condition: float
    converged: bool  # whether LSMR stopped within its steps
    passed: bool  # whether x passed the check
    strictly: bool  # also for entries of b that are rounding beside the largest
    shortest: bool = True  # False if another x may fit as well and be shorter

    @property
    def is_certain(self) -> bool:
        return (
            self.converged
            and self.passed
            and self.strictly
            and self.shortest
            and self.condition < _WELL_CONDITIONED
        )


def allowed_error(equations: Equations, tol: float) -> float:
    return _SLACK * max(tol, 16 * equations.rounding)


def iterate(
    equations: Equations, targets: np.ndarray, tol: float, max_iter: int
) -> IterationResult:
    """LSMR's solution, and how it fared in the checks."""
    height, width = equations.shape
    lsmr = _Lsmr(
        equations, np.ones(height), equations.scales, tol, max_iter, rows_only=False
    )
    if not _has_uneven_rows(equations):
        return _shortest(lsmr, targets)

    # Weights change the best fit, unless it meets every row.
    weights = unit_powers(equations.row_terms(np.ones(width)))
    scales = unit_powers(equations.column_terms(weights))
    balanced = _shortest(
        replace(lsmr, weights=weights, scales=scales, rows_only=True), targets
    )
    if balanced.passed or (not balanced.converged and height <= width):
        return balanced

    # A check of the columns sees only their heaviest rows. A random solution shows whether LSMR heeds the others.
    run = _shortest(lsmr, targets)
    if not (run.passed and run.converged):
        return run
    return replace(
        run, passed=lsmr.heeds_every_row(run.x.sum(axis=1), targets.sum(axis=1))
    )


def _has_uneven_rows(equations: Equations) -> bool:
    height, width = equations.shape
    for scales in (equations.scales, np.ones(width)):
        sizes = equations.row_terms(scales)
        sizes = sizes[sizes > 0]
        median = np.median(sizes)
        faint = _FAINT if height > width else 1 / LIKE_SIZES
        if sizes.max() > LIKE_SIZES * median or sizes.min() < faint * median:
            return True
    return False


def _shortest(scaled: "_Lsmr", targets: np.ndarray) -> IterationResult:
    """Unscaled, LSMR overlooks small columns. Scaled, it finds the shortest solution only if there is no other."""
    plain = replace(scaled, scales=np.ones_like(scaled.scales))
    if spread(scaled.scales) <= LIKE_SIZES:
        return plain.solve(targets)
    run = scaled.solve(targets)
    if not run.converged:
        return run
    probe, found = scaled.recover()
    if np.abs((found - probe) / scaled.scales).max() < _RECOVERED:
        return run
    unscaled = plain.solve(targets)
    if unscaled.passed:
        return unscaled
    if (
        not scaled.rows_only
        and np.abs(scaled.equations.times(unscaled.x - run.x)).max() < _SAME_FIT
    ):
        return replace(run, x=unscaled.x)
    return replace(run, shortest=False)


@dataclass(frozen=True)
class _Lsmr:
    """For diag(weights)·A·diag(scales)."""

    equations: Equations
    weights: np.ndarray
    scales: np.ndarray
    tol: float
    max_iter: int
    rows_only: bool

    def solve(self, targets: np.ndarray) -> IterationResult:
        runs = [self._rounds(b) for b in targets.T]
        x, condition = (
            np.stack([run.x for run in runs], axis=1),
            max(run.condition for run in runs),
        )
        converged, passed = (
            all(run.converged for run in runs),
            all(run.passed for run in runs),
        )
        return IterationResult(
            x, condition, converged, passed, all(run.strictly for run in runs)
        )

    def recover(self) -> tuple[np.ndarray, np.ndarray]:
        """A random solution, and what LSMR makes of its right-hand side."""
        probe = self.scales * np.random.default_rng(0).standard_normal(len(self.scales))
        return probe, self.step(self.equations.times(probe))[0]

    def heeds_every_row(self, x: np.ndarray, b: np.ndarray) -> bool:
        """Whether a random solution of x's size, as scaled and as given, is found again beside x's residual."""
        residual = self.equations.unmet(x, b)
        for scales in (self.scales, np.ones_like(self.scales)):
            sizes = scales * (np.abs(x / scales).max() or 1)
            probe = sizes * np.random.default_rng(0).standard_normal(len(sizes))
            found = self._rounds(self.equations.times(probe) + residual).x
            if (
                worst_share(
                    self.equations.times(found - probe), self.equations.row_terms(sizes)
                )
                > _SEEN
            ):
                return False
        return True

    def _rounds(self, b: np.ndarray) -> IterationResult:
        allowed = allowed_error(self.equations, self.tol)
        x, condition, converged = self.step(b)
        progress, gaining = Progress(), True
        while True:
            strictly = self.equations.error(x, b, True, self.rows_only) <= allowed
            passed = (
                strictly or self.equations.error(x, b, False, self.rows_only) <= allowed
            )
            if (
                strictly
                or (passed and progress.count >= _STRICT_ROUNDS)
                or not (converged and gaining)
            ):
                return IterationResult(x, condition, converged, passed, strictly)
            step, estimate, converged = self.step(self.equations.unmet(x, b))
            x, condition = x + step, max(condition, estimate)
            gaining = progress.continues(step / self.scales, x / self.scales)

    def step(self, b: np.ndarray) -> tuple[np.ndarray, float, bool]:
        """One run of LSMR: its solution, its estimate of the condition number, and whether it stopped in time."""
        from scipy.sparse.linalg import LinearOperator, lsmr

        equations, weights, scales = self.equations, self.weights, self.scales
        linear = LinearOperator(
            equations.shape,
            lambda x: weights * equations.times(scales * x),
            lambda y: scales * equations.adjoint_times(weights * y),
            dtype=np.result_type(equations.matrix.model, b),
        )
        b = weights * b
        unit = unit_powers(column_lengths(b[:, None]))[0]
        found = lsmr(
            linear,
            unit * b,
            atol=self.tol,
            btol=self.tol,
            conlim=0,
            maxiter=self.max_iter,
        )
        return scales * found[0] / unit, found[6], found[1] < 6
