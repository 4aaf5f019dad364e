"""Figures and axes to draw on."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from commonsvd.errors import InputError

# Several axes, as `subplots` returns them or in lists.
AxesGrid: TypeAlias = NDArray[Any] | Sequence[Axes] | Sequence[Sequence[Axes]]


def canvas(
    ax: Axes | AxesGrid | None,
    rows: int = 1,
    columns: int = 1,
    size: tuple[float, float] = (6, 4),
) -> tuple[Figure, Any]:
    """The figure and a (rows, columns) array of axes: the caller's, or else new ones.

    `size` is that of a new figure, in inches.
    """
    if ax is None:
        # Not through pyplot, which would keep every figure alive and may open a window.
        figure = Figure(figsize=size, layout="constrained")
        return figure, figure.subplots(rows, columns, squeeze=False)
    axes = np.asarray(ax, dtype=object)
    if axes.size != rows * columns:
        raise InputError(
            f"this figure needs {rows * columns} axes ({rows}×{columns}), but ax holds "
            f"{axes.size}"
        )
    return axes.flat[0].get_figure(root=True), axes.reshape(rows, columns)


def one_panel(
    ax: Axes | None, size: tuple[float, float] = (6, 4)
) -> tuple[Figure, Any]:
    """`canvas` for a figure with a single axes."""
    figure, axes = canvas(ax, size=size)
    return figure, axes[0, 0]
