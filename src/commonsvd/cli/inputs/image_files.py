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

_PREVIEW = 320  # pixels of a side, as many as a contact sheet shows
_CACHED_FILES = 4  # a few, as pages are asked for in order


class ImageFiles(Sequence[np.ndarray]):
    """Every page of every image under `paths`, decoded when it is asked for."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.shapes: list[Any] = []
        self.names: list[str] = []
        self._places: dict[str, Any] = {}
        for path in list_images(list(paths)):
            info = describe_image(path)
            self.shapes += info.pages
            file = os.path.abspath(info.path)  # noqa: PTH100  (keeps links)
            for page, frame in enumerate(info.frames, 1):
                name = f"{file}#{page}" if len(info.pages) > 1 else file
                self.names.append(name)
                self._places[name] = (info, frame)
        # A file's pages are decoded together.
        self._pages = lru_cache(_CACHED_FILES)(read_pages)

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
    if mark and page.isdecimal():
        return Path(path), int(page) - 1
    return Path(name), 0


def read_preview(name: str) -> np.ndarray:
    """A small copy of the image behind one of `ImageFiles.names`, with its colours."""
    path, page = locate(name)
    if not path.is_file():
        raise InputError(
            f"the indexed image {name} is not there to be drawn: index the files "
            f"again, or drop {option('plot')}"
        )
    image = read_pages(path, colour=True)[page]
    step = max(1, max(image.shape[:2]) // _PREVIEW)
    return image[::step, ::step].copy()
