"""A set of matrices from files and folders, read a run at a time."""

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.engine.checks import check_count
from commonsvd.engine.labels.axis import Axes, Labels
from commonsvd.engine.labels.containers import labels_of, unwrapped
from commonsvd.engine.labels.matching import NOTHING, Expected, matched
from commonsvd.engine.threads import ordered_map
from commonsvd.errors import InputError
from commonsvd.io.arrays import CONTAINERS, is_container, open_array
from commonsvd.io.files.loaded import FilePath, LazyArray, dimensions, listing
from commonsvd.io.files.names import is_named, labelled, position_remedy
from commonsvd.io.files.text import ending
from commonsvd.io.files.wording import option
from commonsvd.io.pictures.decoders import ImageInfo
from commonsvd.io.pictures.images import (
    as_paths,
    describe_image,
    is_image,
    list_files,
    read_frames,
)

_RUN_BYTES = 8 << 20  # of pages that are decoded together
_RUNS_KEPT = (
    4  # so that a large picture is not decoded again for each chunk of its blocks
)
_KEPT_BYTES = (
    64 << 20
)  # of small array files that stay in memory; later ones are read again when they are needed
_MATRIX_ENDINGS = (*CONTAINERS, ".csv", ".tsv", ".mtx", ".xlsx", ".parquet")


@dataclass
class _Part:
    """Matrices of one shape from one file. `load` gives an array of them, or one that is read on demand."""

    path: Path
    shape: tuple[int, int, int]
    dtype: np.dtype
    load: Callable[[], Any]
    image: bool = False
    first: int | None = (
        None  # the position of its first matrix in the file, if that holds several
    )
    columns: list[str] | None = None
    labels: Axes = ()


class MatrixSet(LazyArray):
    """A set of shape (K, n, m) that stays on disk. Slices and `numpy.asarray` read it."""

    def __init__(
        self,
        parts: list[_Part],
        blocks: tuple[int, int] | None,
        notes: list[str],
        reopen: Callable[..., "MatrixSet"] | None = None,
    ) -> None:
        self._reopen = reopen
        self.parts, self.blocks, self.notes = parts, blocks, notes
        self._starts = [
            0,
            *accumulate(part.shape[0] * math.prod(self._grid(part)) for part in parts),
        ]
        self._load = lru_cache(_RUNS_KEPT)(lambda index: parts[index].load())
        title = str(parts[0].path) + (
            " and the other inputs" if parts[-1].path != parts[0].path else ""
        )
        shape = (self._starts[-1], *(blocks or parts[0].shape[1:]))
        super().__init__(
            title, shape, np.result_type(*{part.dtype for part in parts}), self._read
        )
        self.axis_labels = () if blocks else _joined_labels(parts)
        if len(parts) == 1 and not blocks and not parts[0].image:
            self.chunks = getattr(self._load(0), "chunks", None)

    def __reduce__(self) -> tuple[Any, ...]:
        return MatrixSet, (self.parts, self.blocks, self.notes)

    def with_dimensions(self, titles: list[Any]) -> "MatrixSet":
        """The set with these dimensions as its rows and columns, if its files have them in another order."""
        own = _titles(self.axis_labels[1:])
        if (
            self._reopen is None
            or own == titles
            or not all(titles)
            or set(own).isdisjoint(titles)
        ):
            return self
        return self._reopen(titles=titles)

    def name(self, position: int) -> str:
        """Where a matrix comes from: its file, and its page or block, counted from 0."""
        index = bisect_right(self._starts, position) - 1
        part = self.parts[index]
        matrix, block = divmod(
            position - self._starts[index], math.prod(self._grid(part))
        )
        if len(self.parts) == 1 and self.axis_labels and (names := self.axis_labels[0]):
            return str(names[position])
        where = "" if part.first is None else f"[{part.first + matrix}]"
        return f"{part.path}{where}" + (f" block {block}" if self.blocks else "")

    @contextmanager
    def naming_files(self) -> Iterator[None]:
        """Within the block, an error that gives a position in the set gives the file, and the position in that."""

        def place(found: re.Match[str]) -> str:
            return self.name(int(found[1])) + (f" at [{found[2]}]" if found[2] else "")

        try:
            yield
        except InputError as error:
            if len(self.parts) == 1 and not self.blocks:
                raise
            raise InputError(
                re.sub(
                    re.escape(self.title) + r"\[(\d+)(?:, ([\d, ]+))?\]",
                    place,
                    str(error),
                )
            ) from error

    def _grid(self, part: _Part) -> tuple[int, int]:
        return (
            (part.shape[1] // self.blocks[0], part.shape[2] // self.blocks[1])
            if self.blocks
            else (1, 1)
        )

    def _read(self, start: int, stop: int) -> np.ndarray:
        def read_part(index: int) -> np.ndarray:
            first, last = self._starts[index : index + 2]
            return self._run(index, max(start, first) - first, min(stop, last) - first)

        indices = range(
            bisect_right(self._starts, start) - 1, bisect_right(self._starts, stop - 1)
        )
        if len(indices) == 1:
            return read_part(indices[0]).astype(self.dtype, copy=False)
        matrices = np.empty((stop - start, *self.shape[1:]), self.dtype)
        for index, run in zip(indices, ordered_map(read_part, indices), strict=True):
            matrices[max(0, self._starts[index] - start) :][: len(run)] = run
        return matrices

    def _run(self, index: int, start: int, stop: int) -> np.ndarray:
        matrices = self._load(index)
        if not self.blocks:
            return (
                matrices[start:stop].copy()
                if isinstance(matrices, np.ndarray)
                else matrices[start:stop]
            )
        (height, width), (down, across) = self.blocks, self._grid(self.parts[index])
        first, last = start // (down * across), (stop - 1) // (down * across) + 1
        strips = matrices[first:last][:, : down * height, : across * width].reshape(
            -1, down, height, across, width
        )
        # Whole rows of blocks are copied, and then trimmed to the run.
        rows = np.arange(start // across, (stop - 1) // across + 1) - first * down
        tiles = (
            strips[rows // down, rows % down].swapaxes(1, 2).reshape(-1, height, width)
        )
        return tiles[start % across :][: stop - start]


def _joined_labels(parts: list[_Part]) -> Axes:
    """Those of the first file that has any. The matrices have names if every file gives its own."""
    labels = max((part.labels for part in parts), key=lambda axes: _knowledge(axes[1:]))
    return (
        labels
        if len(parts) == 1 or not labels
        else (_matrix_labels(parts), *labels[1:])
    )


def _matrix_labels(parts: list[_Part]) -> Labels | None:
    own = [labels for part in parts for labels in part.labels[:1] if labels]
    names = [name for labels in own for name in labels]
    if len(own) < len(parts) or len(set(names)) < len(names):
        return None
    return Labels(names, own[0].title)


def _knowledge(axes: Axes) -> tuple[bool, bool]:
    """Names tell more than titles alone."""
    return any(map(is_named, axes)), any(axes)


def _titles(axes: Axes) -> list[Any]:
    return [labels and labels.title for labels in axes]


def open_set(
    paths: FilePath | Iterable[FilePath],
    *,
    key: str | None = None,
    axis: int | None = None,
    blocks: int | tuple[int, int] | None = None,
    by_position: bool = False,
    **options: Any,
) -> MatrixSet:
    """Open files and folders as one set of matrices, which every method reads in bounded memory.

    Args:
        paths: Array files, images and folders, one or several. Colour images are read as luma.
        key: The variable, dataset or channel, where a file holds several sets.
        axis: The axis that counts the matrices in an array file.
        blocks: Cut each matrix into blocks of this side, or of (rows, columns). Edges that fill no block are left out.
        by_position: Ignore the names of rows and columns. Otherwise each file is put in the order of the first.
        **options: Those of `read_table`, for matrices that are stored as tables.

    Returns:
        An array-like object of shape (K, n, m). Its `notes` say what was left out, and `name(k)` a matrix's origin.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/frames.npy", np.ones((5, 16, 24)))
    ...     open_set(f"{folder}/frames.npy", blocks=8).shape
    (30, 8, 8)
    """
    notes: list[str] = []
    files = [file for path in as_paths(paths) for file in _files(path, notes)]
    parts = list(
        _parts(
            files,
            notes,
            {"key": key, "axis": axis, **options},
            by_position or blocks is not None,
        )
    )
    if not parts:
        raise InputError("the set is empty: give at least one file or folder")
    if all(part.image for part in parts):
        refuse_for_images({"axis": axis or None, **options}, parts[0].path)
    _require_alike(
        [part for part in parts if part.image],
        lambda part: part.dtype,
        "convert them to one depth",
    )
    if blocks is None:
        _require_alike(
            parts,
            lambda part: dimensions(part.shape[1:]),
            f"make them one size, or pass {option('blocks')}",
        )
        return MatrixSet(
            parts, None, notes, partial(open_set, files, key=key, axis=axis, **options)
        )
    sides = (
        blocks
        if isinstance(blocks, tuple | list) and len(blocks) == 2
        else (blocks, blocks)
    )
    height, width = (check_count(side, "blocks") for side in sides)
    return MatrixSet(_cut(parts, height, width, notes), (height, width), notes)


def refuse_for_images(options: dict[str, Any], path: Path) -> None:
    for name, value in options.items():
        if value is not None and name != "key":  # which chooses a channel
            raise InputError(
                f"{option(name)} does not apply to images such as {path}: leave it out"
            )


def _files(path: Path, notes: list[str]) -> list[Path]:
    """A folder gives its images or, if it has none, its array files or, failing those, its text files."""
    if not path.is_dir() or is_container(path):
        return [path]
    files = list_files(path)
    chosen = list(filter(is_image, files)) or [
        file for file in files if ending(file) in _MATRIX_ENDINGS
    ]
    chosen = chosen or [file for file in files if ending(file) in (".txt", ".dat")]
    if not chosen:
        raise InputError(
            f"{path} holds no images and no array files: check the folder's name"
        )
    if others := sorted({*files} - {*chosen}):
        notes.append(
            f"left out of {path}: {listing([file.relative_to(path) for file in others], 3)}"
        )
    return chosen


def _parts(
    files: list[Path], notes: list[str], options: dict[str, Any], by_position: bool
) -> Iterator[_Part]:
    kept, transparent = 0, []
    channel = options["key"] if all(map(is_image, files)) else None
    remarks: dict[str, list[Path]] = {}
    expected = NOTHING
    for path in files:
        if is_image(path):
            info = describe_image(path, channel)
            transparent += [path] * info.transparent
            yield from _image_parts(info)
            continue
        if expected.axes:
            options = {**options, "titles": _titles(expected.axes)}
        loaded = open_array(path, ndim=3, lazy=True, gaps=False, **options)
        named = (
            loaded.values
            if by_position
            else matched(labelled(loaded), str(path), expected)
        )
        values, labels = unwrapped(named, str(path)), labels_of(named)
        if 0 in values.shape:
            raise InputError(
                f"{path} is empty ({dimensions(values.shape)}): leave it out"
            )
        for note in loaded.notes:
            remarks.setdefault(note, []).append(path)
        kept += getattr(
            values, "nbytes", _KEPT_BYTES
        )  # one that is read on demand may hold a file open
        load = (
            partial(_same, values)
            if kept <= _KEPT_BYTES or len(files) == 1
            else partial(_reopen, path, options, expected)
        )
        first = 0 if len(values) > 1 else None
        yield _Part(
            path,
            values.shape,
            values.dtype,
            load,
            False,
            first,
            loaded.column_names,
            labels,
        )
        if _knowledge(labels[1:]) > _knowledge(expected.axes):
            expected = Expected(labels[1:], str(path), position_remedy())
    if transparent:
        remarks["transparent parts are laid over white"] = transparent
    notes += [
        note if len(files) == 1 else f"{listing(where, 2)}: {note}"
        for note, where in remarks.items()
    ]


def _same(values: Any) -> Any:
    return values


def _reopen(path: Path, options: dict[str, Any], expected: Expected) -> Any:
    loaded = open_array(path, ndim=3, lazy=True, **options)
    return unwrapped(matched(labelled(loaded), str(path), expected), str(path))


def _image_parts(info: ImageInfo) -> Iterator[_Part]:
    for size, group in groupby(range(len(info.pages)), info.pages.__getitem__):
        pages = list(group)
        step = max(1, _RUN_BYTES // (math.prod(size) * info.dtype.itemsize))
        for start in range(0, len(pages), step):
            frames = [info.frames[page] for page in pages[start : start + step]]
            first = pages[start] if len(info.pages) > 1 else None
            yield _Part(
                info.path,
                (len(frames), *size),
                info.dtype,
                partial(_decode, info, frames, size),
                True,
                first,
            )


def _decode(info: ImageInfo, frames: list[int], size: tuple[int, int]) -> np.ndarray:
    pages = np.stack(read_frames(info, frames))
    if pages.shape[1:] != size:
        raise InputError(
            f"{info.path} is {dimensions(pages.shape[1:])}, not as its header says: save it again"
        )
    return pages


def _require_alike(
    parts: list[_Part], feature: Callable[[_Part], Any], remedy: str
) -> None:
    for part in parts:
        if feature(part) != feature(parts[0]):
            raise InputError(
                f"{part.path} is {feature(part)} but {parts[0].path} is {feature(parts[0])}: {remedy}"
            )


def _cut(parts: list[_Part], height: int, width: int, notes: list[str]) -> list[_Part]:
    """The parts that hold at least one block."""
    large = [
        part for part in parts if part.shape[1] >= height and part.shape[2] >= width
    ]
    if not large:
        raise InputError(
            f"{parts[0].path} is {dimensions(parts[0].shape[1:])}, less than a block of {height}×{width}: "
            f"pass a smaller {option('blocks')}"
        )
    if small := [
        part.path for part in parts if part.shape[1] < height or part.shape[2] < width
    ]:
        notes.append(f"left out as smaller than a block: {listing(small, 3)}")
    total = sum(math.prod(part.shape) for part in large)
    used = sum(
        count * (n - n % height) * (m - m % width)
        for count, n, m in (part.shape for part in large)
    )
    if used < total:
        notes.append(
            f"left out the bottom and right edges that fill no block: {100 * (1 - used / total):.2g}% of the values"
        )
    return large
