"""Bringing an image index up to date with its files.

The names of its images are their paths, and `sources_` holds each file's size and times when it was read.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.cli.inputs.image_files import ImageFiles, locate
from commonsvd.cli.inputs.updates import Changes, gone_files, real_paths
from commonsvd.errors import InputError

_ROUNDING = 1e-4  # between two projections of one image, in float32


def stamps_of(names: Sequence[str]) -> list[str]:
    """Texts that change whenever the images' files do."""
    found = (locate(name)[0].stat() for name in names)
    return [f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}" for stat in found]


def update_images(index: Any, files: ImageFiles, given: Sequence[Path]) -> Changes:
    """Add new and changed images, and remove those that the `given` files and folders no longer hold."""
    names = [index.name(k) for k in range(len(index.vectors_))]
    stamps = index.sources_ or [""] * len(names)
    keys = [
        key if Path(name).is_absolute() else ""
        for name, key in zip(names, real_paths(names), strict=True)
    ]
    places = {key: k for k, key in enumerate(keys)}
    offered = dict(
        zip(
            real_paths(files.names),
            zip(files.names, stamps_of(files.names), strict=True),
            strict=True,
        )
    )

    def is_current(key: str) -> bool:
        return key in places and stamps[places[key]] == offered[key][1]

    doubtful = [key for key in offered if not is_current(key)]
    files.names = [offered[key][0] for key in doubtful]
    vectors = index._absorb(files) if doubtful else index.vectors_[:0]
    changed = {
        key: vector
        for key, vector in zip(doubtful, vectors, strict=True)
        if key not in places
        or not np.allclose(vector, index.vectors_[places[key]], atol=_ROUNDING)
    }

    holders = [str(locate(key)[0]) for key in keys]
    gone = gone_files(set(holders), given) | {str(locate(key)[0]) for key in offered}
    left = [
        k
        for k, key in enumerate(keys)
        if key not in changed and (key in offered or holders[k] not in gone)
    ]
    if not left and not changed:
        raise InputError(
            "no image would be left in the index: check the folder, or delete the index"
        )
    index.vectors_ = np.vstack([index.vectors_[left], *changed.values()])
    entries = [offered.get(keys[k], (names[k], stamps[k])) for k in left] + [
        offered[key] for key in changed
    ]
    index.names_, index.sources_ = map(list, zip(*entries, strict=True))
    return Changes(len(changed), len(names) - len(left))
