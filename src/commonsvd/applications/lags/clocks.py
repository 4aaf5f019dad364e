"""Which values beside a series are its times, and whether they agree with the sample rate."""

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
_USUAL_UNITS = (1, 1e-3, 1e-6, 1e-9, _DAY)  # the last is that of spreadsheets
_TIME_NAME = re.compile(
    r"(t|ts|time|time_?stamp|seconds?|secs?|ms|elapsed|year)([\W_].*)?", re.IGNORECASE
)
_FEWEST = 8  # samples; fewer are often in order by chance
_PROBES = 1000  # samples
_DRIFT = (
    0.01  # of a clock against its nominal rate. 1,000 and 1,024 must differ by more
)
_COARSEST = 0.25  # the rounding of times, as a share of their span
_PAUSE = 10  # steps; a rare one this long says nothing of the rate


@dataclass(frozen=True)
class Reading:
    """Times in ticks, and the seconds that a tick may last. Counts of rows, months or working days have none."""

    ticks: np.ndarray
    units: tuple[float, ...] = ()

    def uneven_at(self, rate: float | None) -> int | None:
        """Times with too few decimals to look even pass if each is within a sample of where the rate puts it."""
        row = first_uneven(self.ticks)
        if row is None or not rate:
            return row
        elapsed, counts = abs(self.ticks - self.ticks[0]), np.arange(len(self.ticks))
        rounded = any(
            np.ptp(elapsed * (unit * rate) - counts) < 0.95 for unit in self.units
        )
        return None if rounded else row

    def mean_step(self) -> tuple[float, float]:
        """The ticks from one sample to the next, and the share by which their rounding may have changed that."""
        steps = np.diff(self.ticks).astype(np.float64)
        usual = np.median(abs(steps[steps != 0]))
        steps = steps[abs(steps) <= _PAUSE * usual]
        return abs(steps.mean()), np.ptp(steps) / abs(steps).sum()

    @property
    def shows_rate(self) -> bool:
        """A count does not, and nor does a date that changes only a few times."""
        return bool(self.units) and self.mean_step()[1] < _COARSEST

    def period_of(self, rate: float) -> str | None:
        """The span that holds `rate` samples: a second or, for samples a minute or more apart, one of the calendar."""
        step, rounding = self.mean_step()
        for unit in self.units:
            periods = {"second": 1} | (
                _CALENDAR if step * unit >= 60 * (1 - _DRIFT) else {}
            )
            for name, seconds in periods.items():
                if abs(seconds / (rate * step * unit) - 1) <= _DRIFT + rounding:
                    return name
        return None


@dataclass(frozen=True)
class Clock:
    """Each way to read some times. They are `declared` by their type or name, or else only look like times."""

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
    """None for a measurement. Times run one way, and mostly by one step; a running total's steps vary.

    Those of the `leading` column, or of one with a name such as "time", need only be in order.
    """
    # A sample rules out the other channels of a recording at little cost.
    if (
        _forward_steps(values[:: 1 + len(values) // _PROBES]) is None
        or (steps := _forward_steps(values)) is None
    ):
        return None
    if not is_time_name(name):
        moving = np.mean(steps > 0)  # a trial number or a setting mostly stays
        if len(values) < _FEWEST or moving < 0.5 or not (leading or _is_steady(steps)):
            return None
    values = values.astype(np.float64)
    if unit := _unit_in(name):
        return Reading(values, (unit,))
    counts_rows = (
        np.median(steps) == 1 and values[0] < 1e8 and not (steps % 1).any()
    )  # larger ones are Unix times
    return Reading(values, () if counts_rows else _USUAL_UNITS)


def _forward_steps(values: np.ndarray) -> np.ndarray | None:
    """The steps of values that run one way, taken as positive. A few stamps may be swapped."""
    if not np.isfinite(values).all():
        return None
    steps = np.diff(values.astype(np.float64))
    steps *= np.sign(steps.sum())
    return steps if -steps[steps < 0].sum() < 0.01 * steps.sum() else None


def _is_steady(steps: np.ndarray) -> bool:
    """Whether many steps are alike, or a long one is followed by a short one, as with jitter and rounding."""
    usual = np.quantile(
        steps[steps > 0], 0.3, method="lower"
    )  # below the median, since half may span lost samples
    if np.mean(abs(steps - usual) <= 0.05 * usual) >= 0.4:
        return True
    single = steps < 1.7 * usual
    changes = np.where(single, steps - steps[single].mean(), 0)
    least = max(
        0.25, 3 / np.sqrt(len(steps))
    )  # half the correlation that pure jitter gives, and beyond chance
    return changes[1:] @ changes[:-1] < -least * (changes @ changes)


def _unit_in(name: str) -> float | None:
    """The seconds of a unit that ends a name, as in "Time (ms)", "t_ms" and "TimeUS"."""
    words = re.findall(
        r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z][A-Za-z]|S$)", " ", name).lower()
    ) or [""]
    return next(
        (
            seconds
            for pattern, seconds in _UNIT_NAMES.items()
            if re.fullmatch(pattern, words[-1])
        ),
        None,
    )


def check_clocks(
    clocks: list[Clock], rate: float | None, rate_name: str, remedy: str
) -> str | None:
    """Refuse uneven times, and a rate that they contradict. Returns the span of time that the rate counts in.

    Declared times decide. Among those that only look like times, one that runs evenly clears the others.
    """
    rate = None if rate == 1 else rate  # which stands for cycles a sample
    even = [(clock, _even_readings(clock, rate)) for clock in clocks]
    has_times = any(
        readings and clock.tells_samples_apart and (clock.declared or readings[0].units)
        for clock, readings in even
    )
    for clock, readings in even:
        if not readings and (clock.declared or not has_times):
            row = max(
                filter(None, (reading.uneven_at(rate) for reading in clock.readings))
            )
            raise InputError(
                f"{clock.place(row)}: the times are not evenly spaced ({clock.cell(row)} follows "
                f"{clock.cell(row - 1)}): resample the series, give {rate_name} if they are only rounded, or {remedy}"
            )
    if not rate:
        return None
    timed = [
        (clock, reading)
        for clock, readings in even
        for reading in readings
        if reading.shows_rate
    ]
    timed = [(clock, reading) for clock, reading in timed if clock.declared] or timed
    if not timed:
        return None
    if period := next(
        filter(None, (reading.period_of(rate) for _, reading in timed)), None
    ):
        return period
    clock, reading = timed[0]
    raise InputError(
        f"{rate_name} is {rate:g}, but {clock.title} gives {_own_rate(reading, rate)}: correct it, or {remedy}"
    )


def _even_readings(clock: Clock, rate: float | None) -> list[Reading]:
    return [reading for reading in clock.readings if reading.uneven_at(rate) is None]


def _own_rate(reading: Reading, stated: float) -> str:
    step = reading.mean_step()[0]
    if len(reading.units) == 1:
        return f"{1 / (step * reading.units[0]):.6g} samples a second"
    names = dict(
        zip(
            _USUAL_UNITS,
            ("seconds", "milliseconds", "microseconds", "nanoseconds"),
            strict=False,
        )
    )
    unit = min(names, key=lambda unit: abs(np.log(stated * step * unit)))
    return f"{1 / (step * unit):.6g} samples a second, if it counts {names[unit]}"


def check_indexes(x: Any, y: Any, rate: float | None = None) -> None:
    """For the times in a pandas index or an xarray coordinate."""
    for name, data in (("x", x), ("y", aligned(y, "y", first_axis(x), "x"))):
        indexes = (
            data.indexes.values()
            if hasattr(data, "indexes")
            else [getattr(data, "index", None)]
        )
        clocks = [clock for index in indexes if (clock := _clock_of_index(index, name))]
        check_clocks(
            clocks,
            rate,
            "sample_rate",
            f"pass {name}.to_numpy() to disregard its index",
        )


def _clock_of_index(index: Any, name: str) -> Clock | None:
    if not hasattr(index, "nlevels") or index.nlevels > 1 or len(index) < 2:
        return None
    kind, title = index.dtype.kind, str(index.name or "")
    if getattr(index, "asi8", None) is not None and (kind not in "mM" or index.hasnans):
        readings = [Reading(index.asi8)]  # periods, or times of which one is missing
    elif kind in "mM":
        readings = [Reading((index - index[0]).total_seconds().to_numpy(), (1,))]
        if kind == "M":
            readings += readings_of_dates(
                index.tz_localize(None).to_numpy()
            )  # by the local clock
        if index.freq is not None:
            readings.append(
                Reading(np.arange(len(index)))
            )  # even by its own calendar, such as business hours
    elif kind in "iuf" and not (
        hasattr(index, "step") and not title
    ):  # pandas' default is a range without a name
        positions = (
            kind != "f" and not title
        )  # what is left of the default, after rows were chosen
        reading = reading_of_numbers(
            index.to_numpy(np.float64, na_value=np.nan), title, leading=not positions
        )
        readings = (
            []
            if reading is None
            else [Reading(reading.ticks) if positions else reading]
        )
    else:
        return None
    if not readings or not np.diff(readings[0].ticks).any():
        return None
    return Clock(
        readings, True, f"the index of {name}", lambda row: name, index.__getitem__
    )
