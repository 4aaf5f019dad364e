"""Bringing an image index up to date with its files.

The names of its images are their paths, and `sources_` holds each file's size and times
when it was read.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from commonsvd.cli.inputs.image_files import ImageFiles, locate
from commonsvd.cli.inputs.updates import Changes, gone_files, real_paths
from commonsvd.errors import InputError

_ROUNDING = 1e-4  # between two projections of one image, in float32


def stamps_of(names: Sequence[str]) -> list[str]:
    """Texts that change whenever the images' files do."""
    found = (locate(name)[0].stat() for name in names)
    return [f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}" for stat in found]


class _ImageEntry(NamedTuple):
    """What an index knows of an image besides its vector."""

    name: str
    stamp: str


def update_images(index: Any, files: ImageFiles, given: Sequence[Path]) -> Changes:
    """Add new and changed images, and remove those that `given` no longer holds.

    Images are matched by a key, their real path.
    """
    names = [index.name(k) for k in range(len(index.vectors_))]
    stamps = index.sources_ or [""] * len(names)
    indexed = list(map(_ImageEntry, names, stamps))
    # An image that was added from Python may have a name that is no path.
    keys = [
        key if Path(name).is_absolute() else ""
        for name, key in zip(names, real_paths(names), strict=True)
    ]
    entries = map(_ImageEntry, files.names, stamps_of(files.names))
    offered = dict(zip(real_paths(files.names), entries, strict=True))
    changed = _changed_vectors(index, files, indexed, keys, offered)

    holders = [str(locate(key)[0]) for key in keys]
    # A file that was read again has lost any page that it does not offer now.
    gone = gone_files(set(holders), given) | {str(locate(key)[0]) for key in offered}
    kept = [
        k
        for k, key in enumerate(keys)
        if key not in changed and (key in offered or holders[k] not in gone)
    ]
    if not kept and not changed:
        raise InputError(
            "no image would be left in the index: check the folder, or delete the index"
        )
    index.vectors_ = np.vstack([index.vectors_[kept], *changed.values()])
    updated = [offered.get(keys[k], indexed[k]) for k in kept]
    updated += [offered[key] for key in changed]
    index.names_ = [entry.name for entry in updated]
    index.sources_ = [entry.stamp for entry in updated]
    return Changes(len(changed), len(names) - len(kept))


def _changed_vectors(
    index: Any,
    files: ImageFiles,
    indexed: list[_ImageEntry],
    keys: list[str],
    offered: dict[str, _ImageEntry],
) -> dict[str, np.ndarray]:
    """The vectors of the images that are new or differ from the indexed ones.

    Only files with a new stamp are read: `files` is narrowed to those.
    """
    places = {key: k for k, key in enumerate(keys)}
    doubtful = [
        key
        for key, entry in offered.items()
        if key not in places or indexed[places[key]].stamp != entry.stamp
    ]
    if not doubtful:
        return {}
    files.names = [offered[key].name for key in doubtful]
    changed = {}
    for key, vector in zip(doubtful, index._absorb(files), strict=True):
        earlier = index.vectors_[places[key]] if key in places else None
        if earlier is None or not np.allclose(vector, earlier, atol=_ROUNDING):
            changed[key] = vector
    return changed
