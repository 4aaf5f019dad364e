"""Opening files and folders as one set of matrices."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np

from commonsvd.engine.checks import check_choice, check_count
from commonsvd.engine.labels.containers import labels_of, unwrapped
from commonsvd.engine.labels.matching import NOTHING, Expected, matched
from commonsvd.errors import InputError
from commonsvd.io.files.loaded import FilePath, dimensions, listing
from commonsvd.io.files.names import labelled, position_remedy
from commonsvd.io.files.options import MatrixOptions
from commonsvd.io.files.text import ending
from commonsvd.io.files.wording import option
from commonsvd.io.formats import (
    CONTAINERS,
    MARKET_ENDINGS,
    given_options,
    is_container,
    open_file,
)
from commonsvd.io.listed.detection import EDGE_ENDINGS, is_edge_list
from commonsvd.io.listed.listed_set import ListedSet
from commonsvd.io.matrix_set import MatrixSet, SetPart, axis_titles, label_detail
from commonsvd.io.pictures.decoders import ImageInfo
from commonsvd.io.pictures.images import (
    as_paths,
    describe_image,
    is_image,
    list_files,
    read_frames,
)

_RUN_BYTES = 8 << 20  # of pages that are decoded together, about a chunk of the engine
# Array files stay in memory up to this total. Later ones are read again when needed.
_KEPT_BYTES = 64 << 20
_MATRIX_ENDINGS = (*CONTAINERS, ".csv", ".tsv", ".xlsx", ".parquet")
_MATRIX_ENDINGS += MARKET_ENDINGS + EDGE_ENDINGS
_TEXT_ENDINGS = (".txt", ".dat")
_SIDES = {"both": None, "left": 0, "right": 1}


def open_set(
    paths: FilePath | Iterable[FilePath],
    *,
    key: str | None = None,
    axis: int | None = None,
    blocks: int | tuple[int, int] | None = None,
    by_position: bool = False,
    edges: bool | None = None,
    undirected: bool = False,
    nodes: Sequence[Any] | None = None,
    groups: str | int | None = None,
    side: Literal["both", "left", "right"] = "both",
    center_each: bool = False,
    **options: Unpack[MatrixOptions],
) -> MatrixSet | ListedSet:
    """Open files and folders as one set, which every method reads in bounded memory.

    Parameters
    ----------
    paths : str, path-like or iterable of them
        Array files, images, edge lists and folders, one or several. Colour images are
        read as luma.
    key : str, optional
        The variable, dataset or channel, where a file holds several sets.
    axis : int, optional
        The axis that counts the matrices in an array file.
    blocks : int or (int, int), optional
        Cut each matrix into blocks of this side, or of (rows, columns). Edges that
        fill no block are left out.
    by_position : bool, default False
        Ignore the names of rows and columns. Otherwise each file is put in the order
        of the first.
    edges : bool, optional
        Read lines of layer, node, node and weight as a sparse matrix for each layer.
        By default, files are read so if they end in .edges or .edgelist, or if their
        header names a source and a target.
    undirected : bool, default False
        Count each edge in both directions.
    nodes : sequence, optional
        All of the nodes in their order, such as the `row_labels` of a basis.
    groups : str or int, optional
        The column that sorts a table's rows into matrices, or that variable in a file
        of arrays.
    side : {"both", "left", "right"}, default "both"
        With "right" the files need share only their columns, and with "left" their
        rows, as for `csvd`.
    center_each : bool, default False
        With `groups` or `side`, subtract from each matrix its own mean row, or for
        "left" its mean column.
    **options
        Those of `read_table`, and `labels` as in `read`, for matrices that are stored
        as tables.

    Returns
    -------
    MatrixSet or ListedSet of shape (K, n, m)
        An array-like object, which is in memory for groups, edge lists and .mtx files
        of over 256×256. Its `notes` say what was left out, and `name(k)` a
        matrix's origin.

    Raises
    ------
    InputError
        If there is no matrix, if a file is damaged, if the matrices differ in size or
        in their names, or if images differ in depth.
    OSError
        If a file cannot be opened.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/frames.npy", np.ones((5, 16, 24)))
    ...     open_set(f"{folder}/frames.npy", blocks=8).shape
    (30, 8, 8)
    """
    notes: list[str] = []
    files = _all_files(paths, notes)
    shared = _SIDES[check_choice(side, "side", _SIDES)]
    reading = {"key": key, **options}
    open_dense = partial(
        _dense_set, files, notes, key, axis, blocks, by_position, options
    )

    if edges is None:
        edges = groups is None and all(map(is_edge_list, files))
    if edges:
        from commonsvd.io.listed.edges import open_edges

        others = {"axis": axis, "blocks": blocks, "groups": groups}
        _refuse(others | {"center_each": center_each or None}, "an edge list")
        return open_edges(files, notes, given_options(reading), undirected, nodes)
    what = f"a set that is not read with {option('edges', True)}"
    _refuse({"undirected": undirected or None, "nodes": nodes}, what)

    if groups is not None or center_each:
        _refuse({"axis": axis, "blocks": blocks}, "groups")
        return _groups(files, notes, reading, groups, shared, center_each, by_position)
    if blocks is not None or axis is not None:
        return open_dense()
    if all(ending(file) in MARKET_ENDINGS for file in files):
        from commonsvd.io.listed.markets import open_markets

        sparse = open_markets(files, notes, reading, shared)
        if sparse is not None:
            return sparse
    if shared is None or len(files) == 1 or any(map(is_image, files)):
        return open_dense()
    if all(map(is_container, files)):
        with suppress(InputError):  # of one size, they can stay on disk
            return open_dense()
    return _groups(files, notes, reading, None, shared, False, by_position)


def _refuse(options: dict[str, Any], what: str) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputError(f"{option(name)} does not apply to {what}: leave it out")


def _groups(
    files: list[Path],
    notes: list[str],
    reading: dict[str, Any],
    groups: str | int | None,
    shared: int | None,
    center_each: bool,
    by_position: bool,
) -> ListedSet:
    from commonsvd.io.listed.groups import each_centred, open_group_files, split_table

    if groups is not None:
        if len(files) > 1 or shared == 0:
            raise InputError(
                f"{option('groups')} splits the rows of one table, which then share "
                f"their columns: give one file, without {option('side', 'left')}"
            )
        shared = 1
        found = split_table(files[0], groups, notes, reading)
    elif shared is None:
        raise InputError(
            f"{option('center_each', True)} needs {option('groups')} or "
            f"{option('side')}, to tell along which side to centre"
        )
    else:
        found = open_group_files(files, shared, notes, reading, by_position)
    return each_centred(found, shared) if center_each else found


def open_dense_set(
    paths: FilePath | Iterable[FilePath],
    *,
    key: str | None = None,
    axis: int | None = None,
    blocks: int | tuple[int, int] | None = None,
    by_position: bool = False,
    **options: Any,
) -> MatrixSet:
    """`open_set` for the callers that need an array of one shape."""
    notes: list[str] = []
    files = _all_files(paths, notes)
    return _dense_set(files, notes, key, axis, blocks, by_position, options)


def _all_files(paths: FilePath | Iterable[FilePath], notes: list[str]) -> list[Path]:
    files = [file for path in as_paths(paths) for file in _files(path, notes)]
    if not files:
        raise InputError("the set is empty: give at least one file or folder")
    return files


def _dense_set(
    files: list[Path],
    notes: list[str],
    key: str | None,
    axis: int | None,
    blocks: Any,
    by_position: bool,
    options: Any,
) -> MatrixSet:
    reading = {"key": key, "axis": axis, **options}
    parts = _parts(files, notes, reading, by_position or blocks is not None)
    images = [part for part in parts if part.image]
    if len(images) == len(parts):
        refuse_for_images({"axis": axis or None, **options}, parts[0].path)
    depths = [part.dtype for part in images]
    _require_alike(images, depths, "convert them to one depth")
    if blocks is not None:
        height, width = _block_shape(blocks)
        return MatrixSet(_cut(parts, height, width, notes), (height, width), notes)
    sizes = [dimensions(part.shape[1:]) for part in parts]
    _require_alike(parts, sizes, f"make them one size, or pass {option('blocks')}")
    reopen = partial(open_dense_set, files, key=key, axis=axis, **options)
    return MatrixSet(parts, None, notes, reopen)


def _block_shape(blocks: Any) -> tuple[int, int]:
    if isinstance(blocks, tuple | list) and len(blocks) == 2:
        return check_count(blocks[0], "blocks"), check_count(blocks[1], "blocks")
    side = check_count(blocks, "blocks")
    return side, side


def refuse_for_images(options: dict[str, Any], path: Path) -> None:
    for name, value in options.items():
        if value is not None and name != "key":  # which chooses a channel
            raise InputError(
                f"{option(name)} does not apply to images such as {path}: leave it out"
            )


def _files(path: Path, notes: list[str]) -> list[Path]:
    """A folder gives its images, or else its array files, or else its text files."""
    if not path.is_dir() or is_container(path):
        return [path]
    files = list_files(path)
    chosen = [file for file in files if is_image(file)]
    if not chosen:
        chosen = [file for file in files if ending(file) in _MATRIX_ENDINGS]
    if not chosen:
        chosen = [file for file in files if ending(file) in _TEXT_ENDINGS]
    if not chosen:
        raise InputError(
            f"{path} holds no images and no array files: check the folder's name"
        )
    others = [file.relative_to(path) for file in sorted(set(files) - set(chosen))]
    if others:
        notes.append(f"left out of {path}: {listing(others, 3)}")
    return chosen


def _parts(
    files: list[Path], notes: list[str], options: dict[str, Any], by_position: bool
) -> list[SetPart]:
    """Survey the files. The first that has labels sets the order of the later ones."""
    channel = options["key"] if all(map(is_image, files)) else None
    parts: list[SetPart] = []
    remarks: dict[str, list[Path]] = {}
    transparent = []
    expected = NOTHING
    kept_bytes = 0
    for path in files:
        if is_image(path):
            info = describe_image(path, channel)
            if info.transparent:
                transparent.append(path)
            parts.extend(_image_parts(info))
            continue
        if expected.axes:
            options = {**options, "titles": axis_titles(expected.axes)}
        part, file_notes = _array_part(path, options, expected, by_position)
        for note in file_notes:
            remarks.setdefault(note, []).append(path)
        # One that is read on demand counts in full, as it may hold a file open.
        kept_bytes += getattr(part.load(), "nbytes", _KEPT_BYTES)
        if kept_bytes > _KEPT_BYTES and len(files) > 1:
            part.load = partial(_reopen, path, options, expected)
        parts.append(part)
        if label_detail(part.labels[1:]) > label_detail(expected.axes):
            expected = Expected(part.labels[1:], str(path), position_remedy())
    if transparent:
        remarks["transparent parts are laid over white"] = transparent
    notes.extend(_located(remarks) if len(files) > 1 else remarks)
    return parts


def _located(remarks: dict[str, list[Path]]) -> list[str]:
    """Each note once, after the files that it is about."""
    return [f"{listing(paths, 2)}: {note}" for note, paths in remarks.items()]


def _array_part(
    path: Path, options: dict[str, Any], expected: Expected, by_position: bool
) -> tuple[SetPart, list[str]]:
    """An array file as a part that keeps its values, and the notes on it."""
    loaded = open_file(path, ndim=3, lazy=True, gaps=False, **options)
    named = loaded.values
    if not by_position:
        named = matched(labelled(loaded), str(path), expected)
    values = unwrapped(named, str(path))
    if 0 in values.shape:
        raise InputError(f"{path} is empty ({dimensions(values.shape)}): leave it out")
    part = SetPart(
        path,
        values.shape,
        values.dtype,
        load=partial(_same, values),
        first=0 if len(values) > 1 else None,
        columns=loaded.column_names,
        labels=labels_of(named),
    )
    return part, loaded.notes


def _same(values: Any) -> Any:
    """Unlike a lambda, a partial of this can be pickled."""
    return values


def _reopen(path: Path, options: dict[str, Any], expected: Expected) -> Any:
    loaded = open_file(path, ndim=3, lazy=True, **options)
    named = matched(labelled(loaded), str(path), expected)
    return unwrapped(named, str(path))


def _image_parts(info: ImageInfo) -> Iterator[SetPart]:
    """Runs of consecutive pages of one size."""
    for size, group in groupby(range(len(info.pages)), info.pages.__getitem__):
        pages = list(group)
        step = max(1, _RUN_BYTES // (math.prod(size) * info.dtype.itemsize))
        for start in range(0, len(pages), step):
            frames = [info.frames[page] for page in pages[start : start + step]]
            yield SetPart(
                info.path,
                (len(frames), *size),
                info.dtype,
                load=partial(_decode, info, frames, size),
                image=True,
                first=pages[start] if len(info.pages) > 1 else None,
            )


def _decode(info: ImageInfo, frames: list[int], size: tuple[int, int]) -> np.ndarray:
    pages = np.stack(read_frames(info, frames))
    if pages.shape[1:] != size:
        raise InputError(
            f"{info.path} is {dimensions(pages.shape[1:])}, not as its header says: "
            "save it again"
        )
    return pages


def _require_alike(parts: list[SetPart], features: list[Any], remedy: str) -> None:
    """Refuse the first part whose feature differs from that of the first."""
    for part, feature in zip(parts, features, strict=True):
        if feature != features[0]:
            raise InputError(
                f"{part.path} is {feature} but {parts[0].path} is {features[0]}: "
                f"{remedy}"
            )


def _cut(
    parts: list[SetPart], height: int, width: int, notes: list[str]
) -> list[SetPart]:
    """The parts that hold at least one block."""
    large = []
    small = []
    total = 0
    used = 0
    for part in parts:
        count, rows, columns = part.shape
        if rows < height or columns < width:
            small.append(part.path)
            continue
        large.append(part)
        total += count * rows * columns
        used += count * (rows - rows % height) * (columns - columns % width)
    if not large:
        raise InputError(
            f"{parts[0].path} is {dimensions(parts[0].shape[1:])}, less than a block "
            f"of {height}×{width}: "
            f"pass a smaller {option('blocks')}"
        )
    if small:
        notes.append(f"left out as smaller than a block: {listing(small, 3)}")
    if used < total:
        percent = 100 * (1 - used / total)
        notes.append(
            "left out the bottom and right edges that fill no block: "
            f"{percent:.2g}% of the values"
        )
    return large
