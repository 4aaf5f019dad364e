"""The arrays of a file, listed without reading them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np

from commonsvd.io.files.description import Description
from commonsvd.io.files.loaded import require_array
from commonsvd.io.files.packing import Packing

# Real data does not shrink further; an array that was declared and never written does.
_BEST_PACKING = 2000
# By the number of axes.
AXIS_KINDS = {
    1: ("row",),
    2: ("row", "column"),
    3: ("matrix", "row", "column"),
}


def axis_kinds(ndim: int) -> tuple[str, ...]:
    """The words for an array's axes. Beyond three they are numbered from 0."""
    return AXIS_KINDS.get(ndim) or tuple(f"axis{axis}" for axis in range(ndim))


class Role(IntEnum):
    """Without a key, the choice is among the variables of the highest role."""

    AUXILIARY = 0  # coordinates, names, parts of another variable, and its second names
    DATA = 1
    MAIN = 2


@dataclass(frozen=True)
class Axis:
    title: str | None = None
    names: Callable[[], list[Any] | None] | None = None

    def read_names(self) -> list[Any] | None:
        return self.names() if self.names else None


@dataclass
class Variable:
    shape: tuple[int, ...]
    dtype: np.dtype
    load: Callable[[], Any]
    # Takes a slice of each axis, if it can stay on disk.
    read: Callable[[tuple[slice, ...]], np.ndarray] | None = None
    chunks: tuple[int, ...] | None = None
    sparse: bool = False
    runs: Callable[[], Any] | None = None  # opens sparse rows that can stay on disk
    set_axis: int | None = 0  # None where the format has no custom
    axes: tuple[Axis, ...] = ()  # one for each, or none
    # The axes from outermost to innermost, if the format says what they mean.
    nesting: tuple[int, ...] = ()
    role: Role = Role.DATA
    fault: str | None = None  # why it cannot be read
    notes: list[str] = field(default_factory=list)
    # Reads its attributes and companions, which only a copy of the array needs.
    describe: Callable[[], Description] = Description

    @property
    def size(self) -> int:
        """In bytes."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_numeric(self) -> bool:
        return self.dtype.kind in "biufc"


def in_memory(array: Any, **fields: Any) -> Variable:
    return Variable(
        array.shape,
        array.dtype,
        lambda: array,
        sparse=not isinstance(array, np.ndarray),
        **fields,
    )


def on_disk(
    shape: Any,
    dtype: Any,
    fetch: Callable[[Any], Any],
    stored_bytes: int,
    chunks: Any = None,
) -> Variable:
    """`fetch` takes a tuple of slices, or `...` for everything."""
    variable = Variable(
        tuple(shape), np.dtype(dtype), partial(fetch, ...), chunks=chunks
    )
    if variable.size <= _BEST_PACKING * stored_bytes:
        variable.read = fetch
    return variable


def unreadable(fault: str, **fields: Any) -> Variable:
    """It is listed all the same, so that another array is not taken in its place.

    Its shape is not known.
    """
    return in_memory(np.empty(()), fault=fault, **fields)


def unpacked(variable: Variable, packing: Packing | None) -> Variable:
    """The variable with its scale, offset and gaps applied whenever it is read."""
    if packing is None:
        return variable

    def load() -> np.ndarray:
        return packing.unpack(variable.load(), whole=True)

    read = None
    if variable.read is not None:
        read = partial(_read_unpacked, packing, variable.read)
    return replace(variable, dtype=packing.dtype, load=load, read=read)


def _read_unpacked(
    packing: Packing, read: Callable[[Any], np.ndarray], index: Any
) -> np.ndarray:
    return packing.unpack(read(index))


def with_stored_names(variables: dict[str, Variable]) -> dict[str, Variable]:
    """Give each array the names that our own writer stores beside it."""
    for name, variable in variables.items():
        kinds = axis_kinds(len(variable.shape))
        axes = list(variable.axes) or [Axis()] * len(kinds)
        for axis, kind in enumerate(kinds):
            names = variables.get(f"{name}_{kind}_names")
            if (
                names
                and not names.fault
                and math.prod(names.shape) == variable.shape[axis]
            ):
                names.role = Role.AUXILIARY
                axes[axis] = Axis(axes[axis].title, partial(_load_names, names))
                variable.axes = tuple(axes)
    return variables


def _load_names(variable: Variable) -> list[Any]:
    return as_names(variable.load())


def as_names(values: np.ndarray) -> list[Any]:
    """Stored labels as text, numbers or datetimes."""
    if values.dtype.kind in "Mm":
        # Finer ones would become integers.
        values = values.astype(f"{values.dtype.kind}8[us]")
    if values.dtype.kind == "f" and values.dtype.itemsize < 8:
        return list(values.ravel())  # a Python float would print 0.1 as 0.10000000149
    return [
        name.decode(errors="replace") if isinstance(name, bytes) else name
        for name in values.ravel().tolist()
    ]


def checked_sparse(matrix: Any, title: object) -> Any:
    """A CSR array with checked indices, since SciPy's routines trust them."""
    from scipy.sparse import csr_array

    require_array(f"the row index of {title}", matrix.shape[:1], np.int64)
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    return csr_array(matrix)
