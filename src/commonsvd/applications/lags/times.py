"""Whether the samples of a series are evenly spaced."""

import numpy as np

FILL_THE_GAP = (
    "fill it in, for example by interpolation, or analyse a stretch without gaps"
)
_RARE = 2000  # one odd step in this many, such as a change of the clocks, moves no line


def first_uneven(times: np.ndarray) -> int | None:
    """The first time that is out of step. Months, some jitter, and rounded or repeated stamps are in step."""
    steps = np.diff(times := (times - times[0]).astype(np.float64))
    if not steps.any():
        return None
    ratios = steps / np.quantile(steps[steps != 0], 0.5, method="lower")
    uneven = np.flatnonzero((steps != 0) & ((ratios < 0.6) | (ratios > 1.6)))
    if len(uneven) * _RARE <= len(steps):
        return None
    counts = np.arange(len(times))
    step = abs(np.polyfit(counts, times, 1)[0])
    # Rounding and jitter make short steps too, and leave the times near a line. Missing samples make only long ones.
    scattered = (
        2 * (ratios[uneven] < 1).sum() >= len(uneven) > 2
        and np.std(times - step * counts) < 0.3 * step
    )
    return None if scattered else int(uneven[0]) + 1


def counts_of_dates(dates: np.ndarray) -> list[np.ndarray]:
    """Dates as seconds and, if none is on a weekend, as working days."""
    readings, days = (
        [(dates - dates[0]) / np.timedelta64(1, "s")],
        dates.astype("datetime64[D]"),
    )
    if not np.isnat(days).any() and np.is_busday(days).all() and np.diff(days).all():
        readings.append(np.busday_count(days[0], days))
    return readings
