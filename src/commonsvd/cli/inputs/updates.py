"""What bringing a text index and an image index up to date have in common."""

# There is a path for each item, and strings are many times faster than Path objects.
# ruff: noqa: PTH113, PTH118

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Changes:
    """An item that was edited counts as one removed and one added."""

    added: int
    removed: int


def real_paths(paths: Iterable[Any]) -> list[str]:
    """One spelling for each path, whichever way led to its folder.

    A link to a file stays a file of its own.
    """
    real_folder = cache(os.path.realpath)
    return [
        os.path.join(real_folder(folder), name)
        for folder, name in map(os.path.split, paths)
    ]


def gone_files(files: set[str], given: Sequence[Path]) -> set[str]:
    """Those of the real paths that are within the given folders and exist no more."""
    folders = tuple(os.path.join(path.resolve(), "") for path in given if path.is_dir())
    return {
        file for file in files if file.startswith(folders) and not os.path.isfile(file)
    }
