"""Eigenimages and contact sheets."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from commonsvd.engine.checks import as_array, as_numbers, check_count
from commonsvd.errors import InputError
from commonsvd.plot.canvas import canvas

_MOST_IMAGES = 1000
_TILE = 160  # pixels
_LABEL = 22  # characters


def contact_sheet(
    images: Sequence[Any],
    labels: Sequence[Any] | None = None,
    *,
    columns: int | None = None,
    ax: Any = None,
) -> Figure:
    """Draw images of any sizes side by side.

    Args:
        images: At most 1,000 grey or colour images. None leaves a place empty.
        labels: A caption for each. Long lines keep their ends.
        columns: How many in a row. By default the sheet is somewhat wider than it is high.
        ax: One axes to draw on.

    >>> figure = contact_sheet(np.random.default_rng(0).random((6, 8, 8)), labels="abcdef")
    """
    count = check_count(len(images), "the number of images", most=_MOST_IMAGES)
    if labels is not None and len(labels) != count:
        raise InputError(
            f"labels has {len(labels)} entries for {count} images: pass one for each"
        )
    columns = (
        min(count, math.ceil(1.3 * count**0.5))
        if columns is None
        else check_count(columns, "columns")
    )
    rows, pitch = math.ceil(count / columns), 1.08 if labels is None else 1.32
    figure, ((sheet,),) = canvas(ax, size=(1.5 * columns, 1.5 * pitch * rows / 1.08))
    for k, image in enumerate(images):
        if image is None:
            continue
        tile, x, y = (
            _tile(image, f"images[{k}]"),
            1.08 * (k % columns) + 0.54,
            pitch * (k // columns) + 1.04,
        )
        height, width = np.divide(tile.shape[:2], max(tile.shape[:2]))
        sheet.imshow(
            tile,
            cmap="gray",
            vmin=0,
            vmax=1,
            extent=(x - width / 2, x + width / 2, y, y - height),
        )
        if labels is not None:
            lines = (
                line if len(line) <= _LABEL else "…" + line[1 - _LABEL :]
                for line in str(labels[k]).split("\n")
            )
            sheet.text(
                x,
                y + 0.03,
                "\n".join(lines),
                ha="center",
                va="top",
                fontsize=8,
                parse_math=False,
            )
    sheet.set(xlim=(0, 1.08 * columns), ylim=(pitch * rows, 0))
    sheet.set_axis_off()
    return figure


def _tile(image: Any, name: str) -> np.ndarray:
    """A small copy with values from 0 to 1. Bytes keep their brightness, and other depths are stretched."""
    raw = as_numbers(image, name)
    if raw.ndim < 2 or raw.shape[2:] not in ((), (3,), (4,)):
        raise InputError(
            f"{name} has shape {raw.shape}: pass (height, width), or (height, width, 3) for colour"
        )
    step = max(1, max(raw.shape[:2]) // (2 * _TILE))
    values = as_array(raw[::step, ::step], name, (2, 3))
    low, high = (
        (0, 255) if raw.dtype == np.uint8 else (min(values.min(), 0), values.max())
    )
    return (values - low) / ((high - low) or 1)


def eigenimages(index: Any, count: int = 12, *, ax: Any = None) -> Figure:
    """Draw the directions in which the images of a fitted `ImageSearch` vary most.

    Args:
        index: The fitted model.
        count: The most to draw.
        ax: One axes to draw on.

    >>> import commonsvd as cs
    >>> figure = eigenimages(cs.ImageSearch().fit(np.random.default_rng(0).random((20, 16, 16))))
    """
    images = index.eigenimages_[: check_count(count, "count")]
    return contact_sheet(
        [image - image.min() for image in images], range(1, len(images) + 1), ax=ax
    )
