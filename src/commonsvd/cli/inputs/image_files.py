"""Images to index, which are read when they are needed."""

import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.errors import InputError
from commonsvd.io.files.wording import option
from commonsvd.io.pictures.images import (
    describe_image,
    list_images,
    read_frames,
    read_pages,
)

_PREVIEW = 320  # pixels


class ImageFiles(Sequence[np.ndarray]):
    """Every page of every image under `paths`. A page is decoded when it is asked for, and not kept."""

    def __init__(self, paths: Sequence[Path]) -> None:
        found = list(map(describe_image, list_images(list(paths))))
        self.shapes = [shape for info in found for shape in info.pages]
        self.names = [
            os.path.abspath(info.path) + (f"#{page + 1}" if len(info.pages) > 1 else "")  # noqa: PTH100  (keeps links)
            for info in found
            for page in range(len(info.pages))
        ]
        self._pages = lru_cache(4)(read_pages)  # a file's pages are decoded together
        self._places = dict(
            zip(
                self.names,
                ((info, frame) for info in found for frame in info.frames),
                strict=True,
            )
        )

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: Any) -> Any:
        info, frame = self._places[self.names[index]]
        if len(info.frames) == 1:
            return read_frames(info, info.frames)[0]
        return self._pages(info.path)[info.frames.index(frame)]


def locate(name: str) -> tuple[Path, int]:
    """The file and the page behind one of `ImageFiles.names`."""
    path, mark, page = name.rpartition("#")
    return (Path(path), int(page) - 1) if mark and page.isdecimal() else (Path(name), 0)


def read_preview(name: str) -> np.ndarray:
    """A small copy of the image behind one of `ImageFiles.names`, in colour if it has any."""
    path, page = locate(name)
    if not path.is_file():
        raise InputError(
            f"the indexed image {name} is not there to be drawn: index the files again, or drop {option('plot')}"
        )
    image = read_pages(path, colour=True)[page]
    step = max(1, max(image.shape[:2]) // _PREVIEW)
    return image[::step, ::step].copy()
