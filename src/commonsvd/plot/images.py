"""Eigenimages and contact sheets."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray

from commonsvd.engine.checks import as_array, as_numbers, check_count
from commonsvd.errors import InputError
from commonsvd.plot.canvas import one_panel

if TYPE_CHECKING:
    from commonsvd.applications.search.images import ImageIndex

_MOST_IMAGES = (
    1000  # each is an image of its own to Matplotlib, which draws them slowly
)
_TILE_PIXELS = 320  # of a side, about twice what a tile takes on a screen
_LONGEST_LINE = 22  # characters of a caption, as wide as a tile
_WIDENING = 1.3  # times the columns of a square sheet, as screens are wide

# The layout, in units of a tile's longer side. The vertical axis points down.
_PITCH = 1.08  # a tile and the gap beside it
_CAPTIONED_PITCH = 1.32  # with two lines of text below
_BASELINE = 1.04  # a tile and half the gap above it
_CAPTION_GAP = 0.03
_COLUMN_INCHES = 1.5


def contact_sheet(
    images: Sequence[ArrayLike | None] | NDArray[Any],
    labels: Sequence[Any] | NDArray[Any] | None = None,
    *,
    columns: int | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw images of any sizes side by side.

    Parameters
    ----------
    images : sequence of array_like of shape (height, width) or (height, width, 3)
        At most 1,000 grey or colour images. None leaves a place empty.
    labels : sequence, optional
        A caption for each. Long lines keep their ends.
    columns : int, optional
        How many in a row. By default the sheet is somewhat wider than it is high.
    ax : Axes, optional
        One axes to draw on.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If there are no images or too many, one has another shape, or `labels` has
        another length.

    Examples
    --------
    >>> import commonsvd as cs
    >>> images = np.random.default_rng(0).random((6, 8, 8))
    >>> figure = cs.plot.contact_sheet(images, labels="abcdef")
    """
    count = check_count(len(images), "the number of images", most=_MOST_IMAGES)
    if labels is not None and len(labels) != count:
        raise InputError(
            f"labels has {len(labels)} entries for {count} images: pass one for each"
        )
    if columns is None:
        columns = min(count, math.ceil(_WIDENING * count**0.5))
    columns = check_count(columns, "columns")
    rows = math.ceil(count / columns)
    row_pitch = _PITCH if labels is None else _CAPTIONED_PITCH
    size = (_COLUMN_INCHES * columns, _COLUMN_INCHES * row_pitch * rows / _PITCH)
    figure, sheet = one_panel(ax, size)
    for k, image in enumerate(images):
        if image is None:
            continue
        row, column = divmod(k, columns)
        centre = _PITCH * column + _PITCH / 2
        bottom = row_pitch * row + _BASELINE
        _draw_tile(sheet, _tile(image, f"images[{k}]"), centre, bottom)
        if labels is not None:
            _draw_caption(sheet, str(labels[k]), centre, bottom + _CAPTION_GAP)
    sheet.set(xlim=(0, _PITCH * columns), ylim=(row_pitch * rows, 0))
    sheet.set_axis_off()
    return figure


def _tile(image: Any, name: str) -> np.ndarray:
    """A small copy with values from 0 to 1.

    Bytes keep their brightness, and other depths are stretched.
    """
    raw = as_numbers(image, name)
    if raw.ndim < 2 or raw.shape[2:] not in ((), (3,), (4,)):
        raise InputError(
            f"{name} has shape {raw.shape}: pass (height, width), or (height, width, "
            "3) for colour"
        )
    step = max(1, max(raw.shape[:2]) // _TILE_PIXELS)
    values = as_array(raw[::step, ::step], name, (2, 3))
    if raw.dtype == np.uint8:
        return values / 255
    low = min(values.min(), 0)
    span = values.max() - low
    return (values - low) / (span or 1)


def _draw_tile(sheet: Axes, tile: np.ndarray, centre: float, bottom: float) -> None:
    height, width = np.divide(tile.shape[:2], max(tile.shape[:2]))
    extent = (centre - width / 2, centre + width / 2, bottom, bottom - height)
    sheet.imshow(tile, cmap="gray", vmin=0, vmax=1, extent=extent)


def _draw_caption(sheet: Axes, caption: str, centre: float, top: float) -> None:
    """Long lines keep their ends, where paths differ."""
    lines = []
    for line in caption.split("\n"):
        if len(line) > _LONGEST_LINE:
            line = "…" + line[1 - _LONGEST_LINE :]
        lines.append(line)
    text = "\n".join(lines)
    sheet.text(centre, top, text, ha="center", va="top", fontsize=8, parse_math=False)


def eigenimages(
    index: "ImageIndex", count: int = 12, *, ax: Axes | None = None
) -> Figure:
    """Draw the directions in which the images of a fitted `ImageSearch` vary most.

    Parameters
    ----------
    index : ImageSearch
        The fitted model.
    count : int, default 12
        The most to draw.
    ax : Axes, optional
        One axes to draw on.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If `count` is not a positive integer.

    Examples
    --------
    >>> import commonsvd as cs
    >>> images = np.random.default_rng(0).random((20, 16, 16))
    >>> figure = cs.plot.eigenimages(cs.ImageSearch().fit(images))
    """
    images = index.eigenimages_[: check_count(count, "count")]
    from_black = [image - image.min() for image in images]
    return contact_sheet(from_black, range(1, len(images) + 1), ax=ax)
