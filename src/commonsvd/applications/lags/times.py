"""Whether the samples of a series are evenly spaced."""

import numpy as np

FILL_THE_GAP = (
    "fill it in, for example by interpolation, or analyse a stretch without gaps"
)

# One odd step in this many, such as a change of the clocks, moves no line.
_RARE = 2000

# Of the median step. Months and jitter stay between these, and a lost sample does not.
_SHORTEST_STEP = 0.6
_LONGEST_STEP = 1.6

# Steps by which times may scatter about a line: rounding to whole steps gives 0.29.
_SCATTER = 0.3


def first_uneven(times: np.ndarray) -> int | None:
    """The position of the first time that is out of step.

    Months, some jitter, and rounded or repeated stamps are in step.
    """
    elapsed = (times - times[0]).astype(np.float64)
    steps = np.diff(elapsed)
    if not steps.any():
        return None
    moving = steps != 0
    ratios = steps / np.quantile(steps[moving], 0.5, method="lower")
    is_odd = (ratios < _SHORTEST_STEP) | (ratios > _LONGEST_STEP)
    uneven = np.flatnonzero(moving & is_odd)
    if len(uneven) * _RARE <= len(steps) or _are_scattered(elapsed, ratios[uneven]):
        return None
    return int(uneven[0]) + 1


def _are_scattered(elapsed: np.ndarray, odd_ratios: np.ndarray) -> bool:
    """Whether rounding or jitter explains the odd steps.

    Those make short steps too, and leave the times near a line. Missing samples make
    only long ones.
    """
    short = (odd_ratios < 1).sum()
    if len(odd_ratios) <= 2 or 2 * short < len(odd_ratios):
        return False
    counts = np.arange(len(elapsed))
    step = abs(np.polyfit(counts, elapsed, 1)[0])
    return bool(np.std(elapsed - step * counts) < _SCATTER * step)


def counts_of_dates(dates: np.ndarray) -> list[np.ndarray]:
    """Dates as seconds and, if none is on a weekend, as working days."""
    seconds = (dates - dates[0]) / np.timedelta64(1, "s")
    days = dates.astype("datetime64[D]")
    if np.isnat(days).any() or not np.is_busday(days).all() or not np.diff(days).all():
        return [seconds]
    return [seconds, np.busday_count(days[0], days)]
