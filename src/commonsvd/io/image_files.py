"""Images to index, which are read when they are needed."""

import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.errors import InputError
from commonsvd.io.images import describe_image, list_images, read_pages

_PREVIEW = 320  # pixels


class ImageFiles(Sequence[np.ndarray]):
    """Every page of every image under `paths`. A page is decoded when it is asked for, and not kept."""

    def __init__(self, paths: Sequence[Path]) -> None:
        found = [(path, describe_image(path).pages) for path in list_images(list(paths))]
        self.shapes = [shape for _, pages in found for shape in pages]
        self.names = [
            os.path.abspath(path) + (f"#{page + 1}" if len(pages) > 1 else "")  # noqa: PTH100  (links keep their names)
            for path, pages in found
            for page in range(len(pages))
        ]
        self._pages = lru_cache(4)(read_pages)  # a file's pages are decoded together

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: Any) -> Any:
        path, page = _locate(self.names[index])
        return self._pages(path)[page]


def _locate(name: str) -> tuple[Path, int]:
    path, mark, page = name.rpartition("#")
    return (Path(path), int(page) - 1) if mark and page.isdecimal() else (Path(name), 0)


def read_preview(name: str) -> np.ndarray:
    """A small copy of the image behind one of `ImageFiles.names`, in colour if it has any."""
    path, page = _locate(name)
    if not path.is_file():
        raise InputError(f"the indexed image {name} is not there to be drawn: index the files again, or drop --plot")
    image = read_pages(path, colour=True)[page]
    step = max(1, max(image.shape[:2]) // _PREVIEW)
    return image[::step, ::step].copy()
