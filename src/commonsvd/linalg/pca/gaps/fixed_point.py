"""The fixed point of a slowly converging step, by Anderson's extrapolation."""

import warnings
from collections import deque
from collections.abc import Callable

import numpy as np

from commonsvd.engine.progress import progress
from commonsvd.errors import ConvergenceWarning

# Earlier steps that are mixed: more slow directions than this are seldom resolved.
_MEMORY = 8

# An extrapolation that makes the next step this much longer is taken back.
_SETBACK = 2

# Steps that differ in less than this share of their length tell nothing new.
_CUTOFF = 1e-8


def fixed_point(
    step: Callable[[np.ndarray], np.ndarray | None],
    start: np.ndarray,
    allowed: Callable[[np.ndarray], float],
    max_iter: int,
) -> tuple[np.ndarray, int]:
    """The vector that `step` moves by no more than is `allowed`, and the steps taken.

    `step` returns None for a vector that it cannot use, but never for its own results.
    """
    results: deque[np.ndarray] = deque(maxlen=_MEMORY + 1)
    moves: deque[np.ndarray] = deque(maxlen=_MEMORY + 1)
    point = start
    last = start
    last_length = np.inf
    with progress("Fitting around the gaps", None) as advance:
        for done in range(1, max_iter + 1):
            result = step(point)
            advance(1)
            length = np.inf if result is None else float(np.linalg.norm(result - point))
            is_setback = len(moves) > 1 and not length <= _SETBACK * last_length
            if result is None or is_setback:
                results.clear()
                moves.clear()
                point = last
                continue
            if length <= allowed(result):
                return result, done
            last = result
            last_length = length
            results.append(result)
            moves.append(result - point)
            point = _extrapolated(np.array(results), np.array(moves))
    message = (
        f"the fit around the gaps did not settle in {max_iter} passes: "
        "leave out the columns with the fewest values, or raise max_iter or tol"
    )
    warnings.warn(message, ConvergenceWarning, stacklevel=7)
    return last, max_iter


def _extrapolated(results: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """The mix of the results whose moves cancel best."""
    if len(results) == 1:
        return results[0]
    changes = np.diff(moves, axis=0)
    mix = np.linalg.lstsq(changes.T, moves[-1], rcond=_CUTOFF)[0]
    return results[-1] - mix @ np.diff(results, axis=0)
