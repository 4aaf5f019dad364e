"""What the readers return, and how they refuse."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from commonsvd.engine.memory import require_memory
from commonsvd.errors import InputError

FilePath: TypeAlias = str | os.PathLike[str]


@dataclass
class Loaded:
    """An array from a file, with names, and notes on what was chosen or set aside.

    Rows and columns are the last two axes, and a set's matrices the first; a vector has
    only rows. Names are text, numbers or dates, and a title says what they name.
    """

    values: Any
    column_names: list[Any] | None = None
    row_names: list[Any] | None = None
    row_title: str | None = None
    notes: list[str] = field(default_factory=list)
    column_title: str | None = None
    matrix_names: list[Any] | None = None
    matrix_title: str | None = None
    # Numbers by which rows without names are matched; they are not written.
    row_range: range | None = None


class LazyArray:
    """An array that stays on disk.

    `read(start, stop)` fetches a run of its first axis, from any thread.
    """

    def __init__(
        self,
        title: str,
        shape: tuple[int, ...],
        dtype: Any,
        read: Callable[[int, int], np.ndarray],
        chunks: Any = None,
    ) -> None:
        self.title = title
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self.read = read
        self.chunks = chunks
        self.ndim = len(shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<{self.title}: shape {self.shape}, {self.dtype}, read on demand>"

    def __getitem__(self, index: Any) -> np.ndarray:
        first, *rest = index if isinstance(index, tuple) else (index,)
        run = range(len(self))[first]
        if isinstance(run, int):
            return self[run : run + 1][(0, *rest)]
        if not run:
            return np.empty((0, *self.shape[1:]), self.dtype)[(slice(None), *rest)]
        start = min(run[0], run[-1])
        stop = max(run[0], run[-1]) + 1
        require_array(self.title, (stop - start, *self.shape[1:]), self.dtype)
        with refusing(self.title):
            return self.read(start, stop)[(slice(None, None, run.step), *rest)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def dimensions(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape)) or "one number"


def require_array(
    title: object, shape: Sequence[int], dtype: Any, copies: float = 1
) -> None:
    """Refuse an array that a file declares, before anything is allocated for it."""
    size = copies * math.prod(map(int, shape)) * np.dtype(dtype).itemsize
    require_memory(
        size,
        f"Reading {title} ({dimensions(shape)})",
        "check the file, or use a part of it",
    )


def listing(items: Sequence[object], most: int = 12) -> str:
    """Items for a one-line message."""
    text = ", ".join(map(str, items[:most]))
    if len(items) > most:
        text += f" and {len(items) - most} more"
    return text


@contextmanager
def refusing(path: object) -> Iterator[None]:
    """Turn a parser's failure into a refusal that names the file.

    On damaged files they raise almost any class.
    """
    try:
        yield
    except (InputError, FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except MemoryError as error:
        raise InputError(
            f"{path} does not fit in memory ({error}): "
            "check the file, or use a part of it"
        ) from error
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(
            f"{path} is damaged or is not what its name says ({cause}): save it again"
        ) from error
