"""Which values beside a series are its times, and whether they agree with its rate."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from commonsvd.applications.lags.times import counts_of_dates, first_uneven
from commonsvd.engine.labels.matching import aligned, first_axis
from commonsvd.errors import InputError

_DAY = 86_400
_CALENDAR = {
    "minute": 60,
    "hour": 3600,
    "day": _DAY,
    "week": 7 * _DAY,
    "month": 30.44 * _DAY,
    "year": 365.25 * _DAY,
}
_UNIT_NAMES = {
    r"s|secs?|seconds?": 1,
    r"ms|msecs?|millis(econds?)?": 1e-3,
    r"[uμµ]s|[uμµ]secs?|micros(econds?)?": 1e-6,
    r"ns|nsecs?|nanos(econds?)?": 1e-9,
    r"min": 60,
    r"hr?": 3600,
    **{f"{name}s?": seconds for name, seconds in _CALENDAR.items()},
}
_SECOND_PARTS = {
    1: "seconds",
    1e-3: "milliseconds",
    1e-6: "microseconds",
    1e-9: "nanoseconds",
}
_USUAL_UNITS = (*_SECOND_PARTS, _DAY)  # spreadsheets count in days
_TIME_NAME = re.compile(
    r"(t|ts|time|time_?stamp|seconds?|secs?|ms|elapsed|year)([\W_].*)?", re.IGNORECASE
)

_FEWEST = 8  # samples; fewer are often in order by chance
_PROBES = 1000  # samples, which rule out a measured channel at little cost
_DRIFT = 0.01  # of a clock against its rate; 1,000 and 1,024 must differ by more
_COARSEST = 0.25  # the rounding of times, as a share of their span
_PAUSE = 10  # steps; a rare one this long says nothing of the rate
_ROUNDED = 0.95  # samples over which rounded times may range; a lost sample makes 1
_SWAPPED = 0.01  # of the span, by which a few swapped stamps may go back
_UNIX_TIMES = 1e8  # seconds from 1973 on; smaller numbers in steps of 1 count rows
_JITTER_CORRELATION = 0.25  # half of what pure jitter gives to successive steps


@dataclass(frozen=True)
class Reading:
    """Times in ticks, and the seconds that a tick may last.

    Counts of rows, months or working days have no such units.
    """

    ticks: np.ndarray
    units: tuple[float, ...] = ()

    def uneven_at(self, rate: float | None) -> int | None:
        """The first time that is out of step.

        Times with too few decimals to look even pass if each is within a sample of
        where the rate puts it.
        """
        row = first_uneven(self.ticks)
        if row is None or not rate:
            return row
        elapsed = abs(self.ticks - self.ticks[0])
        counts = np.arange(len(self.ticks))
        for unit in self.units:
            if np.ptp(elapsed * (unit * rate) - counts) < _ROUNDED:
                return None
        return row

    def mean_step(self) -> tuple[float, float]:
        """The ticks between samples, and the share by which rounding may alter that."""
        steps = np.diff(self.ticks).astype(np.float64)
        usual = np.median(abs(steps[steps != 0]))
        steps = steps[abs(steps) <= _PAUSE * usual]
        return abs(steps.mean()), np.ptp(steps) / abs(steps).sum()

    @property
    def shows_rate(self) -> bool:
        """A count does not, and nor does a date that changes only a few times."""
        return bool(self.units) and self.mean_step()[1] < _COARSEST

    def period_of(self, rate: float) -> str | None:
        """The span that holds `rate` samples.

        It is a second or, for samples a minute or more apart, one of the calendar.
        """
        step, rounding = self.mean_step()
        for unit in self.units:
            periods: dict[str, float] = {"second": 1}
            if step * unit >= _CALENDAR["minute"] * (1 - _DRIFT):
                periods |= _CALENDAR
            for name, seconds in periods.items():
                if abs(seconds / (rate * step * unit) - 1) <= _DRIFT + rounding:
                    return name
        return None


@dataclass(frozen=True)
class Clock:
    """Each way to read some times.

    They are `declared` by their type or name, or else only look like times.
    """

    readings: list[Reading]
    declared: bool
    title: str
    place: Callable[[int], str]
    cell: Callable[[int], Any]

    @property
    def tells_samples_apart(self) -> bool:
        return bool(np.diff(self.readings[0].ticks).all())


def readings_of_dates(dates: np.ndarray) -> list[Reading]:
    seconds, *working_days = counts_of_dates(dates)
    return [Reading(seconds, (1,)), *map(Reading, working_days)]


def is_time_name(name: str) -> bool:
    return _TIME_NAME.fullmatch(name) is not None


def reading_of_numbers(values: np.ndarray, name: str, leading: bool) -> Reading | None:
    """A column of numbers as times, or None for a measurement.

    Times run one way, and mostly by one step; a running total's steps vary. Those of
    the `leading` column, or of one with a name such as "time", need only be in order.
    """
    if _forward_steps(values[:: 1 + len(values) // _PROBES]) is None:
        return None
    steps = _forward_steps(values)
    if steps is None:
        return None
    if not is_time_name(name):
        mostly_stays = np.mean(steps > 0) < 0.5  # as a trial number or a setting does
        if len(values) < _FEWEST or mostly_stays:
            return None
        if not leading and not _is_steady(steps):
            return None

    values = values.astype(np.float64)
    unit = _unit_in(name)
    if unit:
        return Reading(values, (unit,))
    steps_by_one = np.median(steps) == 1 and not (steps % 1).any()
    if steps_by_one and values[0] < _UNIX_TIMES:
        return Reading(values)
    return Reading(values, _USUAL_UNITS)


def _forward_steps(values: np.ndarray) -> np.ndarray | None:
    """The steps of values that run one way, taken as positive."""
    if not np.isfinite(values).all():
        return None
    steps = np.diff(values.astype(np.float64))
    steps *= np.sign(steps.sum())
    backward = -steps[steps < 0].sum()
    return steps if backward < _SWAPPED * steps.sum() else None


def _is_steady(steps: np.ndarray) -> bool:
    """Whether many steps are alike, or long and short ones alternate, as in jitter."""
    # Below the median, since half of the steps may span lost samples.
    usual = np.quantile(steps[steps > 0], 0.3, method="lower")
    alike = abs(steps - usual) <= 0.05 * usual
    if np.mean(alike) >= 0.4:
        return True
    single = steps < 1.7 * usual  # short of the two steps that a lost sample makes
    changes = np.where(single, steps - steps[single].mean(), 0)
    beyond_chance = 3 / np.sqrt(len(steps))
    least = max(_JITTER_CORRELATION, beyond_chance)
    return changes[1:] @ changes[:-1] < -least * (changes @ changes)


def _unit_in(name: str) -> float | None:
    """The seconds of a unit that ends a name, as in "Time (ms)", "t_ms", "TimeUS"."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z][A-Za-z]|S$)", " ", name)
    words = re.findall(r"[^\W\d_]+", parted.lower())
    if not words:
        return None
    for pattern, seconds in _UNIT_NAMES.items():
        if re.fullmatch(pattern, words[-1]):
            return seconds
    return None


def check_clocks(
    clocks: list[Clock], rate: float | None, rate_name: str, remedy: str
) -> str | None:
    """Refuse uneven times, and a rate that they contradict.

    Declared times decide. Among those that only look like times, one that runs evenly
    clears the others. Returns the span of time that the rate counts in.
    """
    if rate == 1:  # which stands for cycles a sample
        rate = None
    even = [(clock, _even_readings(clock, rate)) for clock in clocks]
    has_times = any(_gives_times(clock, readings) for clock, readings in even)
    for clock, readings in even:
        if not readings and (clock.declared or not has_times):
            raise InputError(_unevenness(clock, rate, rate_name, remedy))
    if not rate:
        return None

    timed = _readings_with_rates(even)
    if not timed:
        return None
    for _, reading in timed:
        period = reading.period_of(rate)
        if period:
            return period
    clock, reading = timed[0]
    raise InputError(
        f"{rate_name} is {rate:g}, but {clock.title} gives {_own_rate(reading, rate)}: "
        f"correct it, or {remedy}"
    )


def _even_readings(clock: Clock, rate: float | None) -> list[Reading]:
    return [reading for reading in clock.readings if reading.uneven_at(rate) is None]


def _gives_times(clock: Clock, even: list[Reading]) -> bool:
    """Whether a clock with these even readings is more than a count of the rows."""
    if not even or not clock.tells_samples_apart:
        return False
    return clock.declared or bool(even[0].units)


def _unevenness(clock: Clock, rate: float | None, rate_name: str, remedy: str) -> str:
    rows = [reading.uneven_at(rate) for reading in clock.readings]
    row = max(filter(None, rows))
    return (
        f"{clock.place(row)}: the times are not evenly spaced ({clock.cell(row)} "
        f"follows {clock.cell(row - 1)}): resample the series, give {rate_name} if "
        f"they are only rounded, or {remedy}"
    )


def _readings_with_rates(
    even: list[tuple[Clock, list[Reading]]],
) -> list[tuple[Clock, Reading]]:
    """Those of declared clocks, if any of these shows a rate; else those of all."""
    timed = []
    for clock, readings in even:
        timed += [(clock, reading) for reading in readings if reading.shows_rate]
    declared = [(clock, reading) for clock, reading in timed if clock.declared]
    return declared or timed


def _own_rate(reading: Reading, stated: float) -> str:
    """The rate that the times give, in the unit that comes nearest the stated one."""
    step = reading.mean_step()[0]
    if len(reading.units) == 1:
        return f"{1 / (step * reading.units[0]):.6g} samples a second"
    unit = min(_SECOND_PARTS, key=lambda unit: abs(np.log(stated * step * unit)))
    rate = 1 / (step * unit)
    return f"{rate:.6g} samples a second, if it counts {_SECOND_PARTS[unit]}"


def check_indexes(x: Any, y: Any, rate: float | None = None) -> None:
    """`check_clocks` for the times in a pandas index or an xarray coordinate."""
    y = aligned(y, "y", first_axis(x), "x")
    for name, data in (("x", x), ("y", y)):
        if hasattr(data, "indexes"):
            indexes = data.indexes.values()
        else:
            indexes = [getattr(data, "index", None)]
        clocks = [_clock_of_index(index, name) for index in indexes]
        remedy = f"pass {name}.to_numpy() to disregard its index"
        check_clocks(list(filter(None, clocks)), rate, "sample_rate", remedy)


def _clock_of_index(index: Any, name: str) -> Clock | None:
    if not hasattr(index, "nlevels") or index.nlevels > 1 or len(index) < 2:
        return None
    readings = _readings_of_index(index)
    if not readings or not np.diff(readings[0].ticks).any():
        return None
    title = f"the index of {name}"
    return Clock(readings, True, title, lambda row: name, index.__getitem__)


def _readings_of_index(index: Any) -> list[Reading]:
    kind = index.dtype.kind
    has_ticks = getattr(index, "asi8", None) is not None
    if has_ticks and (kind not in "mM" or index.hasnans):
        return [Reading(index.asi8)]  # periods, or times of which one is missing
    if kind in "mM":
        return _readings_of_times(index)
    if kind in "iuf":
        return _readings_of_numeric_index(index)
    return []


def _readings_of_times(index: Any) -> list[Reading]:
    seconds = (index - index[0]).total_seconds().to_numpy()
    readings = [Reading(seconds, (1,))]
    if index.dtype.kind == "M":
        local_times = index.tz_localize(None).to_numpy()
        readings += readings_of_dates(local_times)
    if index.freq is not None:  # even by its own calendar, such as business hours
        readings.append(Reading(np.arange(len(index))))
    return readings


def _readings_of_numeric_index(index: Any) -> list[Reading]:
    title = str(index.name or "")
    if hasattr(index, "step") and not title:  # pandas' default
        return []
    # Unnamed whole numbers are what is left of the default, after rows were chosen.
    are_positions = index.dtype.kind != "f" and not title
    values = index.to_numpy(np.float64, na_value=np.nan)
    reading = reading_of_numbers(values, title, leading=not are_positions)
    if reading is None:
        return []
    return [Reading(reading.ticks) if are_positions else reading]
