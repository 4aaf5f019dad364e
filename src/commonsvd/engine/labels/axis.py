"""The names along an axis, and the one rule by which two sets of names are compared.

The same names in another order are matched, and other names are refused. `engine/labels/containers.py` knows where each
library keeps its names.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

import numpy as np

from commonsvd.errors import InputError

_SHOWN = 3  # labels of each side that a refusal names


@dataclass(frozen=True, eq=False)
class Labels(Sequence[Any]):
    """The names along one axis, of any type. They can be indexed, and turned into a list or an array.

    Attributes:
        values: The names.
        title: The name of the axis, if it has one.
        counted_from: If the names only count the positions, as pandas' default ones do, the first of them.
    """

    values: Any
    title: Hashable = None
    counted_from: int | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Any:
        return self.values[index]

    def __iter__(self) -> Iterator[Any]:
        short = (
            getattr(self.values, "dtype", None) == np.float32
        )  # pandas would turn 0.1 into 0.10000000149
        return iter(np.asarray(self.values) if short else self.values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if hasattr(self.values, "__array__"):
            array = np.array(self.values)
        else:  # NumPy would make text of mixed types, and a table of tuples
            array = np.fromiter(self.values, object, len(self))
        return array if dtype is None else array.astype(dtype)

    def frozen(self) -> "Labels":
        """With the names in a NumPy array of their own, as a model keeps them."""
        return Labels(np.asarray(self), self.title, self.counted_from)

    def taken(self, order: Any) -> "Labels":
        return Labels(np.asarray(self)[order], self.title)


Axes = tuple[
    Labels | None, ...
]  # the labels of each axis of an array; empty if it has none at all


def labels_from_file(names: Any, title: Hashable = None) -> Labels | None:
    """Whole numbers in a row under no title are those that pandas and R write for want of names."""
    if names is None or not len(names):
        return None
    if isinstance(names[0], np.float32):
        names = np.array(
            names
        )  # so that a model keeps their type, and with it their short digits
    first = str(names[0])
    if not title and first.isdecimal():
        counted = all(
            str(name) == str(place) for place, name in enumerate(names, int(first))
        )
        return Labels(names, None, int(first) if counted else None)
    return Labels(names, title or None)


def order_of(
    given: Labels | None,
    expected: Labels | None,
    refusal: "Refusal",
    spare: bool = False,
) -> np.ndarray | None:
    """The position in `given` of each expected label; None if the two can be paired by position as they are.

    With `spare`, `given` may have further labels.
    """
    if given is None or expected is None or _are_equal(given.values, expected.values):
        return None
    ours, theirs = list(given), list(expected)
    if set(ours) != set(theirs) and not all(
        isinstance(label, str) for label in (*ours, *theirs)
    ):
        ours, theirs = list(map(_as_read, ours)), list(map(_as_read, theirs))
    if ours == theirs:
        return None
    places = {label: place for place, label in enumerate(ours)}
    distinct = len(places) == len(ours) and len(set(theirs)) == len(theirs)
    if (
        distinct
        and places.keys() >= set(theirs)
        and (spare or len(ours) == len(theirs))
    ):
        return np.array([places[label] for label in theirs])
    unnamed = given.counted_from in (0, 1) or expected.counted_from in (0, 1)
    if unnamed and (len(ours) != len(theirs) or places.keys().isdisjoint(theirs)):
        return None  # unequal lengths are for the caller to refuse
    raise InputError(
        refusal.message(_surplus(given, ours, theirs), _surplus(expected, theirs, ours))
    )


@dataclass(frozen=True)
class Refusal:
    """The words for labels that cannot be matched: "the `what` of `name` are not those of `other`"."""

    name: str
    what: str
    other: str
    remedy: str = "pass an array to go by position"

    def message(self, extra: list[Any], lacking: list[Any]) -> str:
        subject = f"the {self.what} of {self.name}"
        if not extra and not lacking:
            return (
                f"{subject} are those of {self.other} in another order, and some of their labels repeat, so they "
                f"cannot be matched: put them in one order, or {self.remedy}"
            )
        faults = [
            f"{verb} {_few(labels)}"
            for verb, labels in (("has", extra), ("lacks", lacking))
            if labels
        ]
        return f"{subject} are not those of {self.other}: it {' and '.join(faults)}. Make them agree, or {self.remedy}"


def _are_equal(first: Any, second: Any) -> bool:
    """Quickly, for the usual case. False may be wrong."""
    if first is second:
        return True
    if hasattr(first, "equals") and hasattr(second, "equals"):
        return bool(first.equals(second))
    return (
        isinstance(first, np.ndarray | list)
        and type(first) is type(second)
        and _plain(first) == _plain(second)
    )


def _plain(values: Any) -> Any:
    if isinstance(values, list):
        return values
    return (
        values.tolist() if values.dtype == object else (values.dtype, values.tobytes())
    )


def _as_read(label: Any) -> Hashable:
    """What a label is once written to a table and read again, so that 400.0 meets "400" and a date its text."""
    text = str(label)
    with suppress(ArithmeticError):
        if (number := Decimal(text)).is_finite():
            return number
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    return text


def _surplus(labels: Labels, keys: list[Hashable], others: list[Hashable]) -> list[Any]:
    surplus = Counter(keys) - Counter(others)
    return list(
        {
            key: label
            for key, label in zip(keys, labels, strict=True)
            if key in surplus
        }.values()
    )


def _few(labels: list[Any]) -> str:
    shown = (
        f"{str(label)[:40]!r}" if isinstance(label, str) else f"{label!s:.40}"
        for label in labels[:_SHOWN]
    )
    return ", ".join(shown) + (
        f" and {len(labels) - _SHOWN} more" if len(labels) > _SHOWN else ""
    )
