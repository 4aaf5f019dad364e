"""Labels that JSON has no type for, as a name from a fixed table and plain parts."""

import sys
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from importlib import import_module
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np


class _LabelType(NamedTuple):
    """A class of labels, and how to turn one into plain parts and back."""

    cls: type
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


_STANDARD = {
    # A datetime is a kind of date, so it comes first.
    "datetime": _LabelType(datetime, datetime.isoformat, datetime.fromisoformat),
    "date": _LabelType(date, date.isoformat, date.fromisoformat),
    "time": _LabelType(time, time.isoformat, time.fromisoformat),
    "timedelta": _LabelType(
        timedelta,
        write=lambda span: [span.days, span.seconds, span.microseconds],
        read=lambda parts: timedelta(*parts),
    ),
    "datetime64": _LabelType(np.datetime64, str, np.datetime64),
    "decimal": _LabelType(Decimal, str, Decimal),
    "fraction": _LabelType(
        Fraction,
        write=lambda ratio: [ratio.numerator, ratio.denominator],
        read=lambda parts: Fraction(*parts),
    ),
    "complex": _LabelType(
        complex,
        write=lambda number: [number.real, number.imag],
        read=lambda parts: complex(*parts),
    ),
    "bytes": _LabelType(bytes, bytes.hex, bytes.fromhex),
    "uuid": _LabelType(UUID, str, UUID),
    "path": _LabelType(PurePath, str, Path),
    "frozenset": _LabelType(
        frozenset,
        write=lambda members: [plain_label(member) for member in members],
        read=frozenset,
    ),
}

# For each of pandas' classes, the arguments with which it makes the label again.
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
        self.kind = kind
        self.parts = parts


def plain_label(label: Any) -> Any:
    """The label as JSON's own types, tuples and `Typed`.

    One of any other class is kept as its text.
    """
    if isinstance(label, np.generic) and not isinstance(label, np.datetime64):
        label = label.item()
    if label is None or type(label) in (bool, int, float, str):
        return label
    if isinstance(label, tuple):
        return tuple(map(plain_label, label))
    typed = _pandas_label(label)  # first, since its classes derive from standard ones
    if typed is not None:
        return typed
    for kind, label_type in _STANDARD.items():
        if isinstance(label, label_type.cls):
            return Typed(kind, label_type.write(label))
    return str(label)


def _pandas_label(label: Any) -> Typed | None:
    pandas = sys.modules.get("pandas")
    if pandas is None:  # then no label can be one of its own
        return None
    for name in ("NA", "NaT"):
        if label is getattr(pandas, name):
            return Typed("missing", name)
    for kind, arguments in _PANDAS.items():
        if isinstance(label, getattr(pandas, kind)):
            return Typed(kind, arguments(label))
    return None


def typed_label(kind: str, parts: Any) -> Any:
    """The label that was written as `Typed(kind, parts)`."""
    if kind in _STANDARD:
        return _STANDARD[kind].read(parts)
    if kind in _PANDAS:
        return getattr(import_module("pandas"), kind)(*parts)
    if kind == "missing" and parts in ("NA", "NaT"):
        return getattr(import_module("pandas"), parts)
    raise ValueError(f"unknown type of label {kind!r:.40}")
