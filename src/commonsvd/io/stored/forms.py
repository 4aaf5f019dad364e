"""The forms that a stored field may have.

Fields of one model share the lengths of their axes by name.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from commonsvd.engine.checks import is_sparse

Sizes = dict[str, int]
# A name such as "rows" or "rows+1", a fixed length, or None for any length.
Axis = str | int | None

LARGEST = float(np.finfo(np.float64).max)
TINIEST = math.ulp(0.0)
_BLOCK = 1 << 16  # values that stay in the cache between their minimum and maximum
_INT64_END = 2**63


class MisfitError(ValueError):
    """A field does not have its form."""


def require(holds: Any, fault: str) -> None:
    if not holds:
        raise MisfitError(fault)


def bind(sizes: Sizes, axis: Axis, length: int, where: str) -> None:
    """Note the length of a named axis, or compare it with that noted."""
    if isinstance(axis, str):
        name, _, extra = axis.partition("+")
        more = int(extra or 0)
        axis = sizes.setdefault(name, length - more) + more
    require(
        axis in (None, length),
        f"{where} has a side of {length}, where the other fields need {axis}",
    )


class Form(ABC):
    """What a field may hold. `a | b` allows either form."""

    @abstractmethod
    def suits(self, value: Any) -> bool:
        """Whether the value is of this form's type."""

    def check(self, value: Any, where: str, sizes: Sizes) -> None:
        """Raise MisfitError unless the value has this form and the axes in `sizes`."""
        require(self.suits(value), f"{where} cannot be {_described(value)}")
        self.check_contents(value, where, sizes)

    def check_contents(self, value: Any, where: str, sizes: Sizes) -> None:  # noqa: B027
        """For a value that suits."""

    def __or__(self, other: "Form") -> "Form":
        return Either(self, other)


def _described(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype} with shape {value.shape}"
    if value is None or isinstance(value, int | float | str):
        return f"{value!r:.40}"
    return f"a {type(value).__name__}"


@dataclass(frozen=True)
class Either(Form):
    """The first of two forms that suits the value."""

    first: Form
    second: Form

    def suits(self, value: Any) -> bool:
        return self.first.suits(value) or self.second.suits(value)

    def check_contents(self, value: Any, where: str, sizes: Sizes) -> None:
        form = self.first if self.first.suits(value) else self.second
        form.check_contents(value, where, sizes)


@dataclass(frozen=True)
class Plain(Form):
    """A value that passes a test."""

    test: Callable[[Any], bool]

    def suits(self, value: Any) -> bool:
        return self.test(value)


def choice(*names: str) -> Form:
    """One of these strings."""
    return Plain(lambda value: isinstance(value, str) and value in names)


def number(low: float = -LARGEST, high: float = LARGEST) -> Form:
    """An int or a float in this range. By default it is finite."""
    return Plain(lambda value: isinstance(value, int | float) and low <= value <= high)


@dataclass(frozen=True)
class Whole(Form):
    """A whole number, which may be the length of an axis."""

    low: int = 0
    axis: Axis = None

    def suits(self, value: Any) -> bool:
        return type(value) is int and self.low <= value < _INT64_END

    def check_contents(self, value: Any, where: str, sizes: Sizes) -> None:
        bind(sizes, self.axis, value, where)


class Values(Form):
    """An array with these axes, and with values from `low` to `high`.

    By default they are finite real numbers.
    """

    def __init__(
        self,
        *axes: Axis,
        low: float = -LARGEST,
        high: float = LARGEST,
        dtypes: tuple[type, ...] = (np.float32, np.float64),
        may_be_empty: bool = False,
    ) -> None:
        self.axes = axes
        self.low = low
        self.high = high
        self.dtypes = dtypes
        self.may_be_empty = may_be_empty

    def suits(self, value: Any) -> bool:
        return isinstance(value, np.ndarray) and self._is_of_kind(value)

    def _is_of_kind(self, value: Any) -> bool:
        has_dtype = issubclass(value.dtype.type, self.dtypes)
        return has_dtype and value.ndim == len(self.axes)

    def check_contents(self, value: Any, where: str, sizes: Sizes) -> None:
        self._check_array(value.shape, value.ravel("K"), where, sizes)

    def _check_array(
        self, shape: tuple[int, ...], flat: np.ndarray, where: str, sizes: Sizes
    ) -> None:
        require(flat.size or self.may_be_empty, f"{where} is empty")
        for axis, length in zip(self.axes, shape, strict=True):
            bind(sizes, axis, length, where)
        if flat.dtype.kind == "c":
            flat = flat.view(flat.real.dtype)  # the bounds hold for both parts
        for start in range(0, len(flat), _BLOCK):
            block = flat[start : start + _BLOCK]
            for extreme in (float(block.min()), float(block.max())):
                require(
                    self.low <= extreme <= self.high, f"{where} cannot hold {extreme:g}"
                )


class Sparse(Values):
    """As `Values`, for a CSR matrix. Its indices were checked when it was made."""

    def suits(self, value: Any) -> bool:
        return is_sparse(value) and self._is_of_kind(value)

    def check_contents(self, value: Any, where: str, sizes: Sizes) -> None:
        self._check_array(value.shape, value.data, where, sizes)


@dataclass(frozen=True)
class Items(Form):
    """Any number of items of one form, in a list, a tuple or an array of objects."""

    item: Form
    axis: Axis = None
    containers: tuple[type, ...] = (list,)

    def suits(self, value: Any) -> bool:
        if isinstance(value, np.ndarray) and (value.dtype != object or value.ndim != 1):
            return False
        return isinstance(value, self.containers)

    def check_contents(self, value: Any, where: str, sizes: Sizes) -> None:
        bind(sizes, self.axis, len(value), where)
        if isinstance(self.item, Plain) and all(map(self.item.test, value)):
            return  # the quick way, since a vocabulary is long
        for index, item in enumerate(value):
            self.item.check(item, f"{where}[{index}]", sizes)


class Row(Form):
    """A tuple or a list with a form for each place."""

    def __init__(self, *places: Form) -> None:
        self.places = places

    def suits(self, value: Any) -> bool:
        return isinstance(value, tuple | list) and len(value) == len(self.places)

    def check_contents(self, value: Any, where: str, sizes: Sizes) -> None:
        for index, form in enumerate(self.places):
            form.check(value[index], f"{where}[{index}]", sizes)


@dataclass(frozen=True)
class Lookup(Form):
    """A dictionary."""

    key: Form
    item: Form

    def suits(self, value: Any) -> bool:
        return isinstance(value, dict)

    def check_contents(self, value: Any, where: str, sizes: Sizes) -> None:
        for key, item in value.items():
            self.key.check(key, f"a key of {where}", sizes)
            self.item.check(item, f"{where}[{key!r:.40}]", sizes)


NONE = Plain(lambda value: value is None)
TEXT = Plain(lambda value: isinstance(value, str))
FLAG = Plain(lambda value: isinstance(value, bool))
ANYTHING = Plain(lambda value: True)
