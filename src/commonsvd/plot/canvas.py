"""Figures and axes to draw on."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from commonsvd.errors import InputError


def canvas(
    ax: Any, rows: int = 1, columns: int = 1, size: tuple[float, float] = (6, 4)
) -> tuple[Figure, Any]:
    """The figure and a (rows, columns) array of axes: the caller's `ax`, or new ones when that is None."""
    if ax is None:
        # Not through pyplot, which would keep every figure alive and may open a window.
        figure = Figure(figsize=size, layout="constrained")
        return figure, figure.subplots(rows, columns, squeeze=False)
    axes = np.asarray(ax, dtype=object)
    if axes.size != rows * columns:
        raise InputError(
            f"this figure needs {rows * columns} axes ({rows}×{columns}), but ax holds {axes.size}"
        )
    return axes.flat[0].get_figure(root=True), axes.reshape(rows, columns)
