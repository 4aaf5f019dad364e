"""A set of matrices that stays in its files, and is read a run at a time."""

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.engine.labels.axis import Axes, Labels
from commonsvd.engine.threads import ordered_map
from commonsvd.errors import InputError
from commonsvd.io.files.loaded import LazyArray
from commonsvd.io.files.names import is_named

# So that a large picture is not decoded again for each chunk of its blocks.
_PARTS_KEPT = 4
_POSITION = r"\[(\d+)(?:, ([\d, ]+))?\]"  # [k] or [k, i, j], as messages give it


@dataclass
class SetPart:
    """Matrices of one shape from one file."""

    path: Path
    shape: tuple[int, int, int]
    dtype: np.dtype
    load: Callable[[], Any]  # gives an array of them, or one that is read on demand
    image: bool = False
    first: int | None = None  # its first matrix's position, in a file of several
    columns: list[str] | None = None
    labels: Axes = ()


class MatrixSet(LazyArray):
    """A set of matrices that stays on disk, as `open_set` returns it.

    Slices and `numpy.asarray` read it.

    Attributes
    ----------
    shape : tuple of int
        (K, n, m), for K matrices of n×m.
    dtype : numpy.dtype
        A type that holds the values of every file.
    notes : list of str
        What was chosen or left out.
    blocks : tuple of int or None
        The height and width of the blocks, if the matrices are cut.
    """

    def __init__(
        self,
        parts: list[SetPart],
        blocks: tuple[int, int] | None,
        notes: list[str],
        reopen: Callable[..., "MatrixSet"] | None = None,
    ) -> None:
        self.parts = parts
        self.blocks = blocks
        self.notes = notes
        self._reopen = reopen
        self._load = lru_cache(_PARTS_KEPT)(lambda index: parts[index].load())
        counts = [part.shape[0] * math.prod(self._grid(part)) for part in parts]
        self._starts = [0, *accumulate(counts)]

        title = str(parts[0].path)
        if parts[-1].path != parts[0].path:
            title += " and the other inputs"
        matrix_shape = blocks or parts[0].shape[1:]
        dtype = np.result_type(*{part.dtype for part in parts})
        super().__init__(title, (sum(counts), *matrix_shape), dtype, self._read)
        self.axis_labels = () if blocks else _joined_labels(parts)
        if len(parts) == 1 and not blocks and not parts[0].image:
            self.chunks = getattr(self._load(0), "chunks", None)

    def __reduce__(self) -> tuple[Any, ...]:
        return MatrixSet, (self.parts, self.blocks, self.notes)

    def with_dimensions(self, titles: list[Any]) -> "MatrixSet":
        """The set with these dimensions as its rows and columns.

        It is opened again if its files have them in another order.
        """
        if self._reopen is None or not all(titles):
            return self
        own = axis_titles(self.axis_labels[1:])
        if own == titles or set(own).isdisjoint(titles):
            return self
        return self._reopen(titles=titles)

    def name(self, position: int) -> str:
        """Tell where a matrix comes from.

        Parameters
        ----------
        position : int
            The matrix's position in the set, from 0.

        Returns
        -------
        str
            Its file, and its page or block, counted from 0. In a set from one file
            that names its matrices, that name.
        """
        if len(self.parts) == 1 and self.axis_labels:
            names = self.axis_labels[0]
            if names:
                return str(names[position])
        index = self._part_at(position)
        part = self.parts[index]
        blocks_per_matrix = math.prod(self._grid(part))
        matrix, block = divmod(position - self._starts[index], blocks_per_matrix)
        name = str(part.path)
        if part.first is not None:
            name += f"[{part.first + matrix}]"
        if self.blocks:
            name += f" block {block}"
        return name

    @contextmanager
    def naming_files(self) -> Iterator[None]:
        """Within the block, an error gives the file for a position in the set."""

        def place(found: re.Match[str]) -> str:
            name = self.name(int(found[1]))
            return f"{name} at [{found[2]}]" if found[2] else name

        try:
            yield
        except InputError as error:
            if len(self.parts) == 1 and not self.blocks:
                raise
            pattern = re.escape(self.title) + _POSITION
            raise InputError(re.sub(pattern, place, str(error))) from error

    def _part_at(self, position: int) -> int:
        return bisect_right(self._starts, position) - 1

    def _grid(self, part: SetPart) -> tuple[int, int]:
        """How many blocks fit down and across each matrix of a part."""
        if not self.blocks:
            return 1, 1
        height, width = self.blocks
        return part.shape[1] // height, part.shape[2] // width

    def _read(self, start: int, stop: int) -> np.ndarray:
        def read_part(index: int) -> np.ndarray:
            first, last = self._starts[index : index + 2]
            return self._run(index, max(start, first) - first, min(stop, last) - first)

        indices = range(self._part_at(start), self._part_at(stop - 1) + 1)
        if len(indices) == 1:
            return read_part(indices[0]).astype(self.dtype, copy=False)
        matrices = np.empty((stop - start, *self.shape[1:]), self.dtype)
        filled = 0
        for run in ordered_map(read_part, indices):
            matrices[filled : filled + len(run)] = run
            filled += len(run)
        return matrices

    def _run(self, index: int, start: int, stop: int) -> np.ndarray:
        """The matrices or blocks from `start` to `stop`, counted within one part."""
        matrices = self._load(index)
        if self.blocks:
            return _read_blocks(matrices, self.blocks, start, stop)
        run = matrices[start:stop]
        if isinstance(matrices, np.ndarray):
            return run.copy()  # the caller may write to it, and the part is kept
        return run


def _read_blocks(
    matrices: Any, block: tuple[int, int], start: int, stop: int
) -> np.ndarray:
    """Blocks are counted along each row of blocks, matrix after matrix."""
    height, width = block
    down = matrices.shape[1] // height
    across = matrices.shape[2] // width
    first = start // (down * across)
    last = (stop - 1) // (down * across)
    cropped = matrices[first : last + 1][:, : down * height, : across * width]
    strips = cropped.reshape(-1, down, height, across, width)
    # Whole rows of blocks are copied, and then trimmed to the run.
    rows = np.arange(start // across, (stop - 1) // across + 1) - first * down
    chosen = strips[rows // down, rows % down]
    blocks = chosen.swapaxes(1, 2).reshape(-1, height, width)
    offset = start % across
    return blocks[offset : offset + stop - start]


def _joined_labels(parts: list[SetPart]) -> Axes:
    """The labels of the first file that has any.

    The matrices have names if every file gives its own.
    """
    best = max(parts, key=lambda part: label_detail(part.labels[1:]))
    if len(parts) == 1 or not best.labels:
        return best.labels
    return (_matrix_labels(parts), *best.labels[1:])


def _matrix_labels(parts: list[SetPart]) -> Labels | None:
    own = []
    for part in parts:
        labels = part.labels[0] if part.labels else None
        if not labels:
            return None
        own.append(labels)
    names = [name for labels in own for name in labels]
    if len(set(names)) < len(names):
        return None
    return Labels(names, own[0].title)


def label_detail(axes: Axes) -> tuple[bool, bool]:
    """A key for sorting: names tell more than titles alone, and those than nothing."""
    return any(map(is_named, axes)), any(axes)


def axis_titles(axes: Axes) -> list[Any]:
    return [labels.title if labels else None for labels in axes]
