"""The names along an axis, and the one rule by which two sets of names are compared.

The same names in another order are matched, and other names are refused.
`containers.py` knows where each library keeps its names.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from commonsvd.errors import InputError

_SHOWN = 3  # labels of each side that a refusal names
_SHOWN_CHARACTERS = 40  # of each label, so that the message stays readable


@dataclass(frozen=True, eq=False)
class Labels(Sequence[Any]):
    """The names along one axis, of any type.

    They can be indexed, and turned into a list or an array.

    Attributes
    ----------
    values : sequence of shape (n,)
        The names.
    title : hashable or None
        The name of the axis, if it has one.
    counted_from : int or None
        If the names only count the positions, as pandas' default ones do, the first of
        them.

    Examples
    --------
    >>> import commonsvd as cs
    >>> labels = cs.Labels(["red", "green", "blue"], title="band")
    >>> labels[1], len(labels)
    ('green', 3)
    """

    values: Any
    title: Hashable = None
    counted_from: int | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Any:
        return self.values[index]

    def __iter__(self) -> Iterator[Any]:
        if getattr(self.values, "dtype", None) == np.float32:
            # pandas would turn 0.1 into 0.10000000149.
            return iter(np.asarray(self.values))
        return iter(self.values)

    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[Any]:
        if hasattr(self.values, "__array__"):
            array = np.array(self.values)
        else:  # NumPy would make text of mixed types, and a table of tuples
            array = np.fromiter(self.values, object, len(self))
        return array if dtype is None else array.astype(dtype)

    def frozen(self) -> "Labels":
        """The same labels with the names in a NumPy array of their own.

        Returns
        -------
        Labels
            As a model keeps them.
        """
        return Labels(np.asarray(self), self.title, self.counted_from)

    def taken(self, order: ArrayLike | slice) -> "Labels":
        """Some of the labels, or all in another order.

        Parameters
        ----------
        order : array_like of int, shape (k,), or slice
            Their positions.

        Returns
        -------
        Labels
            The k names, under the same title.
        """
        names: Any = np.asarray(self)
        return Labels(names[order], self.title)


# The labels of each axis of an array; empty if it has none at all.
Axes = tuple[Labels | None, ...]


def labels_from_file(names: Any, title: Hashable = None) -> Labels | None:
    """Labels from the names in a file.

    Consecutive whole numbers under no title only count: pandas and R write those for
    want of names.
    """
    if names is None or not len(names):
        return None
    if isinstance(names[0], np.float32):
        # So that a model keeps their type, and with it their short digits.
        names = np.array(names)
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
    """The position in `given` of each expected label.

    None means that the two can be paired by position as they are. With `spare`,
    `given` may have further labels.
    """
    if given is None or expected is None or _are_equal(given.values, expected.values):
        return None
    ours, theirs = _comparable(given, expected)
    if ours == theirs:
        return None
    places = {label: place for place, label in enumerate(ours)}
    same_length = len(ours) == len(theirs)
    distinct = len(places) == len(ours) and len(set(theirs)) == len(theirs)
    has_all = places.keys() >= set(theirs)
    if distinct and has_all and (spare or same_length):
        return np.array([places[label] for label in theirs])
    unnamed = given.counted_from in (0, 1) or expected.counted_from in (0, 1)
    if unnamed and (not same_length or places.keys().isdisjoint(theirs)):
        return None  # unequal lengths are for the caller to refuse
    extra = _surplus(given, ours, theirs)
    lacking = _surplus(expected, theirs, ours)
    raise InputError(refusal.message(extra, lacking))


def _comparable(given: Labels, expected: Labels) -> tuple[list[Any], list[Any]]:
    """Both as lists: as they are, or if their types may differ, as read from text."""
    ours = list(given)
    theirs = list(expected)
    if set(ours) == set(theirs):
        return ours, theirs
    if all(isinstance(label, str) for label in (*ours, *theirs)):
        return ours, theirs
    return list(map(_as_read, ours)), list(map(_as_read, theirs))


@dataclass(frozen=True)
class Refusal:
    """The words for labels that cannot be matched.

    They read "the `what` of `name` are not those of `other`".
    """

    name: str
    what: str
    other: str
    remedy: str = "pass an array to go by position"

    def message(self, extra: list[Any], lacking: list[Any]) -> str:
        subject = f"the {self.what} of {self.name}"
        if not extra and not lacking:
            return (
                f"{subject} are those of {self.other} in another order, "
                "and some of their labels repeat, so they cannot be matched: "
                f"put them in one order, or {self.remedy}"
            )
        faults = []
        if extra:
            faults.append(f"has {_few(extra)}")
        if lacking:
            faults.append(f"lacks {_few(lacking)}")
        return (
            f"{subject} are not those of {self.other}: it {' and '.join(faults)}. "
            f"Make them agree, or {self.remedy}"
        )


def _are_equal(first: Any, second: Any) -> bool:
    """Quickly, for the usual case. False may be wrong."""
    if first is second:
        return True
    if hasattr(first, "equals") and hasattr(second, "equals"):
        return bool(first.equals(second))
    if type(first) is not type(second) or not isinstance(first, np.ndarray | list):
        return False
    return _plain(first) == _plain(second)


def _plain(values: Any) -> Any:
    """A list or an array in a form for which `==` gives one answer."""
    if isinstance(values, list):
        return values
    if values.dtype == object:
        return values.tolist()
    return values.dtype, values.tobytes()


def _as_read(label: Any) -> Hashable:
    """What a label is once written to a table and read again.

    So 400.0 meets "400", and a date meets its text.
    """
    from decimal import Decimal

    text = str(label)
    with suppress(ArithmeticError):
        number = Decimal(text)
        if number.is_finite():
            return number
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    return text


def _surplus(labels: Labels, keys: list[Hashable], others: list[Hashable]) -> list[Any]:
    """The labels whose keys are more frequent here than among `others`."""
    surplus = Counter(keys) - Counter(others)
    label_of = dict(zip(keys, labels, strict=True))
    return [label for key, label in label_of.items() if key in surplus]


def _few(labels: list[Any]) -> str:
    """The first few labels, for a message."""
    shown = []
    for label in labels[:_SHOWN]:
        text = str(label)[:_SHOWN_CHARACTERS]
        shown.append(repr(text) if isinstance(label, str) else text)
    listed = ", ".join(shown)
    if len(labels) > _SHOWN:
        return f"{listed} and {len(labels) - _SHOWN} more"
    return listed
