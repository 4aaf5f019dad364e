"""Putting the blocks of pictures together again.

Coefficients do not tell the size of their picture, so a small file beside them does.
"""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from commonsvd.engine.checks import check_count
from commonsvd.errors import InputError
from commonsvd.io.files.atomic import new_folder, replacing
from commonsvd.io.files.loaded import refusing
from commonsvd.io.files.text import read_text
from commonsvd.io.matrix_set import MatrixSet
from commonsvd.io.pictures.images import is_image, write_image

_LAYOUT_ENDING = ".blocks.json"


@dataclass(frozen=True)
class PictureLayout:
    """A picture, or one page of it, before it was cut."""

    name: str
    height: int
    width: int
    dtype: str

    def grid(self, block: tuple[int, int]) -> tuple[int, int]:
        """How many blocks fit down and across."""
        return self.height // block[0], self.width // block[1]


def layouts_of(pictures: MatrixSet) -> list[PictureLayout]:
    """The pictures of a set in its order, named by as much of the path as differs."""
    paths = [part.path for part in pictures.parts]
    by_name = len({path.stem for path in paths}) == len(set(paths))
    layouts = []
    for part in pictures.parts:
        name = part.path.stem
        if not by_name:
            name = f"{part.path.absolute().parent.name}-{name}"
        count, height, width = part.shape
        for page in range(count):
            own = name if part.first is None else f"{name}-{part.first + page}"
            layouts.append(PictureLayout(own, height, width, part.dtype.name))
    return layouts


def layout_path(coefficients: Path) -> Path:
    return coefficients.with_name(coefficients.name + _LAYOUT_ENDING)


def write_layouts(coefficients: Path, layouts: list[PictureLayout]) -> None:
    """Without pictures, the file of earlier coefficients of this name is removed."""
    path = layout_path(coefficients)
    if not layouts:
        path.unlink(missing_ok=True)
        return
    with replacing(path) as temporary:
        temporary.write_text(json.dumps([asdict(each) for each in layouts]), "utf-8")


def read_layouts(coefficients: Path) -> list[PictureLayout]:
    """The pictures of which these are the coefficients; none if that is not known."""
    path = layout_path(coefficients)
    if not path.exists():
        return []
    with refusing(path):
        layouts = [PictureLayout(**fields) for fields in json.loads(read_text(path))]
        for layout in layouts:
            check_count(layout.height, f"a height in {path}")
            check_count(layout.width, f"a width in {path}")
            if np.dtype(layout.dtype).kind not in "iuf":
                raise ValueError(f"a picture of {layout.dtype}")
            if Path(layout.name).name != layout.name:
                raise ValueError(f"the name {layout.name!r} holds a path")
    return layouts


def block_count(layouts: list[PictureLayout], block: tuple[int, int]) -> int:
    grids = (layout.grid(block) for layout in layouts)
    return sum(down * across for down, across in grids)


def write_pictures(
    output: Path,
    chunks: Iterator[np.ndarray],
    layouts: list[PictureLayout],
    block: tuple[int, int],
) -> None:
    """Join the blocks. One picture goes to a file, and several to a folder."""
    pictures = _assembled(chunks, layouts, block)
    if is_image(output):
        if len(layouts) > 1:
            raise InputError(
                f"these are the blocks of {len(layouts)} pictures, and {output} holds "
                "one: give the name of a new folder"
            )
        write_image(output, next(pictures))
        return
    with new_folder(output) as folder:
        for place, (layout, picture) in enumerate(zip(layouts, pictures, strict=True)):
            ending = ".png" if picture.dtype in (np.uint8, np.uint16) else ".tif"
            path = folder / (layout.name + ending)
            if path.exists():
                path = folder / f"{layout.name}-{place}{ending}"
            write_image(path, picture)


def _assembled(
    chunks: Iterator[np.ndarray], layouts: list[PictureLayout], block: tuple[int, int]
) -> Iterator[np.ndarray]:
    """The pictures one at a time, each at the depth that it had."""
    waiting: list[np.ndarray] = []
    for layout in layouts:
        down, across = layout.grid(block)
        count = down * across
        while sum(map(len, waiting)) < count:
            waiting.append(next(chunks))
        blocks = np.concatenate(waiting) if len(waiting) > 1 else waiting[0]
        waiting = [blocks[count:]]
        strips = blocks[:count].reshape(down, across, *block).swapaxes(1, 2)
        picture = strips.reshape(down * block[0], across * block[1])
        yield _at_depth(picture, np.dtype(layout.dtype))


def _at_depth(picture: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if picture.dtype.kind == "c":
        raise InputError("a picture cannot hold complex numbers: write a .npy file")
    if dtype.kind == "f":
        return picture.astype(dtype)
    limits = np.iinfo(dtype)
    return np.rint(picture).clip(limits.min, limits.max).astype(dtype)
