"""The one loop that runs every solver.

A solver is a generator of steps that never stops by itself unless it can go no further. The first step is the start.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from commonsvd.basis.model.rotations import Point
from commonsvd.errors import InputError

_SCREENING = (
    1e-4  # several starts are compared at this tolerance, and only the best is finished
)
_SCREENING_STEPS = 100


class Step(NamedTuple):
    point: Point
    value: float
    gain: float = (
        math.inf
    )  # about what the next step could still win, as a share of the objective


Steps: TypeAlias = Iterator[Step]


@dataclass
class Run:
    """A solver's progress from one start. `history` holds the best value so far, from the start's own on."""

    steps: Steps
    history: list[float] = field(init=False)
    stalled: bool = False

    def __post_init__(self) -> None:
        self.point, value, self.gain = next(self.steps)
        if not math.isfinite(value):
            raise InputError(
                "the objective or its gradient is not finite at a start: check its domain, or rescale the set"
            )
        self.history = [value]

    def advance(self, tol: float, max_iter: int, noise: float = 0.0) -> "Run":
        """Values within the share `noise` of the best cannot be told from it, and then the later point is trusted."""
        history = self.history
        while self.gain > tol and len(history) <= max_iter:
            if (step := next(self.steps, None)) is None:
                self.stalled = True
                break
            point, value, self.gain = step
            if value <= min(history[0], history[-1] + noise * abs(value)):
                self.point = point
            history.append(min(value, history[-1]))
        return self


def best_run(solvers: Iterable[Steps], tol: float, max_iter: int, noise: float) -> Run:
    """Run each solver until it is nearly done, and finish the best. Its history opens with the first one's start."""
    screening = max(tol, _SCREENING), min(max_iter, _SCREENING_STEPS), noise
    runs = (Run(steps).advance(*screening) for steps in solvers)
    best = next(runs)
    first = best.history[0]
    for run in runs:
        # An earlier start keeps a tie, so that rounding does not choose between equally good optima.
        if run.history[-1] < best.history[-1] - _SCREENING * min(
            abs(best.history[-1]), first - best.history[-1]
        ) - noise * abs(first):
            best = run
    best.advance(tol, max_iter, noise)
    best.history = [first, *(min(first, value) for value in best.history[1:])]
    return best
