"""When a job takes the compiled kernels, and when it stays with NumPy.

Loading the first kernel costs more than a small job saves, and compiling one costs more
than a large job saves. So a process loads kernels once their absence has cost it as
much, and its first large job does not wait for the compiler.
"""

from typing import Any

from commonsvd.engine.settings import current
from commonsvd.engine.thresholds import CALL_SECONDS, COMPILE_SECONDS, LOAD_SECONDS


class _Ledger:
    wanted_seconds = 0.0  # what kernels have saved this process, or would have

    def __init__(self) -> None:
        self.trials: set[tuple] = set()  # that a job has asked for


ledger = _Ledger()


def worth_compiling(
    seconds_saved: float,
    trial: tuple[Any, ...] | None = None,
    choices: dict[Any, bool] | None = None,
) -> bool:
    """Whether to use a compiled kernel that would save about this much time.

    `trial` is a function and its arguments: see `kernels/cpu/background.py`. A job that
    asks more than once passes its source's `choices`, and gets one answer.
    """
    if seconds_saved <= CALL_SECONDS:
        return False
    if choices is None:
        return _choose(seconds_saved, trial)
    if trial not in choices:
        choices[trial] = _choose(seconds_saved, trial)
    return choices[trial]


def _choose(seconds_saved: float, trial: tuple[Any, ...] | None) -> bool:
    single_call = current().single_call
    if single_call is False:
        return True
    ledger.wanted_seconds += seconds_saved
    if (seconds_saved if single_call else ledger.wanted_seconds) <= LOAD_SECONDS:
        return False
    if trial is None:
        return True
    from commonsvd.kernels.cpu import background

    is_first = trial not in ledger.trials
    ledger.trials.add(trial)
    if not is_first or not LOAD_SECONDS < seconds_saved < COMPILE_SECONDS:
        background.finish(trial)
        return True
    return background.is_compiled(trial) or not background.start(trial)
