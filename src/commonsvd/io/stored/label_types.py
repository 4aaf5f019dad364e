"""Labels that JSON has no type for, as a name from a fixed table and plain parts, and back."""

import sys
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from importlib import import_module
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

import numpy as np

_STANDARD: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "datetime": (
        datetime,
        datetime.isoformat,
        datetime.fromisoformat,
    ),  # before date, of which it is a kind
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "timedelta": (
        timedelta,
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda parts: timedelta(*parts),
    ),
    "datetime64": (np.datetime64, str, np.datetime64),
    "decimal": (Decimal, str, Decimal),
    "fraction": (
        Fraction,
        lambda ratio: [ratio.numerator, ratio.denominator],
        lambda parts: Fraction(*parts),
    ),
    "complex": (
        complex,
        lambda number: [number.real, number.imag],
        lambda parts: complex(*parts),
    ),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "uuid": (UUID, str, UUID),
    "path": (PurePath, str, Path),
    "frozenset": (
        frozenset,
        lambda members: [plain_label(member) for member in members],
        frozenset,
    ),
}
_PANDAS: dict[str, Callable[[Any], list[Any]]] = {
    "Timestamp": lambda moment: [moment.isoformat()],
    "Timedelta": lambda span: [span.isoformat()],
    "Period": lambda period: [period.start_time.isoformat(), period.freqstr],
    "Interval": lambda interval: [
        plain_label(interval.left),
        plain_label(interval.right),
        interval.closed,
    ],
}


class Typed:
    """A label on its way into a file."""

    def __init__(self, kind: str, parts: Any) -> None:
        self.kind, self.parts = kind, parts


def plain_label(label: Any) -> Any:
    """The label as JSON's own types, tuples and `Typed`. One of any other class is kept as its text."""
    if isinstance(label, np.generic) and not isinstance(label, np.datetime64):
        label = label.item()
    if label is None or type(label) in (bool, int, float, str):
        return label
    if isinstance(label, tuple):
        return tuple(map(plain_label, label))
    if (pandas := sys.modules.get("pandas")) is not None:
        if label is pandas.NA or label is pandas.NaT:
            return Typed("missing", "NA" if label is pandas.NA else "NaT")
        for kind, parts in _PANDAS.items():
            if isinstance(label, getattr(pandas, kind)):
                return Typed(kind, parts(label))
    for kind, (cls, written, _) in _STANDARD.items():
        if isinstance(label, cls):
            return Typed(kind, written(label))
    return str(label)


def typed_label(kind: str, parts: Any) -> Any:
    if kind in _STANDARD:
        return _STANDARD[kind][2](parts)
    if kind in _PANDAS:
        return getattr(import_module("pandas"), kind)(*parts)
    if kind == "missing" and parts in ("NA", "NaT"):
        return getattr(import_module("pandas"), parts)
    raise ValueError(f"unknown type of label {kind!r:.40}")
