"""What kernels are written with, in a form that needs no compiler to be imported."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(eq=False)
class Definition:
    """A kernel's Python function, and its options for `numba.njit`."""

    function: Callable[..., Any]
    options: dict[str, Any]


@dataclass
class Instruction:
    """Stands for the function of this name in `instructions.py`."""

    name: str


def flattened(arguments: tuple) -> Iterator[Any]:
    """The arrays and numbers among arguments that may hold tuples."""
    for argument in arguments:
        if isinstance(argument, tuple):
            yield from flattened(argument)
        elif argument is not None:
            yield argument
