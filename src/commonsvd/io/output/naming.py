"""The names that go with an array that is written, in the forms that files can hold."""

from dataclasses import dataclass
from datetime import date, datetime
from numbers import Real
from typing import Any

import numpy as np

from commonsvd.io.containers.variables import AXIS_KINDS, as_names


@dataclass(frozen=True)
class Naming:
    """Names of any type, in any sequence, and the titles of their axes.

    The fields are those of `Loaded`.
    """

    column_names: Any = None
    row_names: Any = None
    matrix_names: Any = None
    column_title: Any = None
    row_title: Any = None
    matrix_title: Any = None

    def names(self, kind: str) -> list[Any] | None:
        given = getattr(self, f"{kind}_names")
        if given is None:
            return None
        if hasattr(given, "__array__"):
            return as_names(np.asarray(given))
        return list(given)

    def title(self, kind: str) -> str | None:
        given = getattr(self, f"{kind}_title")
        return None if given is None else str(given)

    def beside(self, name: str) -> dict[str, np.ndarray]:
        """The arrays that an archive keeps next to the array `name`."""
        named = {kind: self.names(kind) for kind in AXIS_KINDS[3]}
        return {
            f"{name}_{kind}_names": storable(names)
            for kind, names in named.items()
            if names is not None
        }


def are_numbers(names: list[Any]) -> bool:
    return all(isinstance(name, Real) and not isinstance(name, bool) for name in names)


def are_dates(names: list[Any]) -> bool:
    """Without a time zone, which NumPy's have not."""
    kinds = date | datetime | np.datetime64
    return all(
        isinstance(name, kinds)
        and getattr(name, "tzinfo", None) is None
        and name == name
        for name in names
    )


def storable(names: list[Any]) -> np.ndarray:
    """Numbers stay numbers. All else becomes text, in an array of objects."""
    if are_numbers(names):
        numbers = np.array(names)
        if numbers.dtype.kind in "iuf" and numbers.tolist() == names:
            return numbers
    return np.array(list(map(str, names)), object)
