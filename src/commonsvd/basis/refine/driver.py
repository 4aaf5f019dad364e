"""The one loop that runs every solver.

A solver is a generator of steps that never stops by itself unless it can go no further.
The first step is the start.
"""

import math
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from commonsvd.errors import ConvergenceWarning, InputError

Status: TypeAlias = Literal["converged", "max_iter", "stalled"]

# Starts are compared once they are this near their minima, or have had this many steps.
# Only the best is finished.
_SCREENING_TOL = 1e-4
_SCREENING_STEPS = 100


class Step(NamedTuple):
    """`gain` is about what the next step could win, as a share of the objective."""

    point: Any  # a pair of bases, or a matrix of filters
    value: float
    gain: float = math.inf


Steps: TypeAlias = Iterator[Step]


@dataclass
class Run:
    """A solver's progress from one start.

    `point` is the best so far, and `history` holds the best value after each step, from
    the start's own on.
    """

    steps: Steps
    history: list[float] = field(init=False)
    stalled: bool = False

    def __post_init__(self) -> None:
        start = next(self.steps)
        if not math.isfinite(start.value):
            raise InputError(
                "the objective or its gradient is not finite at a start: "
                "check its domain, or rescale the set"
            )
        self.point = start.point
        self.gain = start.gain
        self.history = [start.value]

    def advance(self, tol: float, max_iter: int, noise: float = 0.0) -> "Run":
        """Step on until the gain is below `tol`, or `max_iter` steps are made in all.

        Values within the share `noise` of the best cannot be told from it, and then the
        later point is trusted.
        """
        history = self.history
        while self.gain > tol and len(history) <= max_iter:
            step = next(self.steps, None)
            if step is None:
                self.stalled = True
                break
            self.gain = step.gain
            nearly_best = history[-1] + noise * abs(step.value)
            if step.value <= min(history[0], nearly_best):
                self.point = step.point
            history.append(min(step.value, history[-1]))
        return self

    def status(self, tol: float) -> Status:
        if self.gain <= tol:
            return "converged"
        if self.stalled:
            return "stalled"
        return "max_iter"

    def warn_unless_converged(self, tol: float, stacklevel: int) -> None:
        """Say what went wrong, and the remedy."""
        if self.gain <= tol:
            return
        n_iter = len(self.history) - 1
        if self.stalled:
            message = (
                "no step along the gradient lowered the objective "
                f"after {n_iter} iterations, and tol is {tol:g}: raise tol; "
                "or for your own objective, smooth its corners, "
                "or test it with check_gradient"
            )
        else:
            previous, last = self.history[-2:]
            last_gain = (previous - last) / (abs(last) or 1)
            message = (
                f"not converged after {n_iter} iterations: the last gained "
                f"{last_gain:.1e} of the objective, and tol is {tol:g}. Raise max_iter"
            )
        warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel + 1)


def best_run(solvers: Iterable[Steps], tol: float, max_iter: int, noise: float) -> Run:
    """Run each solver until it is nearly done, and finish the best.

    The history opens with the value at the first solver's start.
    """
    rough_tol = max(tol, _SCREENING_TOL)
    rough_steps = min(max_iter, _SCREENING_STEPS)
    runs = (Run(steps).advance(rough_tol, rough_steps, noise) for steps in solvers)
    best = next(runs)
    first_value = best.history[0]
    for run in runs:
        # An earlier start keeps a tie, so that rounding does not choose between optima.
        best_value = best.history[-1]
        margin = _SCREENING_TOL * min(abs(best_value), first_value - best_value)
        if run.history[-1] < best_value - margin - noise * abs(first_value):
            best = run

    best.advance(tol, max_iter, noise)
    later_values = [min(first_value, value) for value in best.history[1:]]
    best.history = [first_value, *later_values]
    return best
