"""Models of arrays of any order, and what denoising removed."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from commonsvd.basis.multiway.inputs import order_of_array
from commonsvd.basis.multiway.parafac.fit import ParafacFit
from commonsvd.basis.multiway.tucker.fit import TuckerFit
from commonsvd.engine.checks import as_numbers, check_count, computed
from commonsvd.engine.labels.axis import Labels
from commonsvd.engine.labels.containers import unwrapped
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import to_numpy
from commonsvd.plot.canvas import AxesGrid, canvas
from commonsvd.plot.labelled import mark_labels, places_of
from commonsvd.types import Data

_PANEL = 3.0  # inches
_MOST_COLUMNS = 4
_MOST_TICKS = 16
_MOST_MARKED = 30  # entries of an axis, which are then drawn as points too
_TUCKER_VECTORS = 4  # by default; later ones oscillate and hide the first
_COLOURS = 10  # in Matplotlib's cycle
_CLIPPED = 0.5  # percent at each end of a picture's values


def factors(
    fit: TuckerFit | ParafacFit, *, count: int | None = None, ax: AxesGrid | None = None
) -> Figure:
    """Draw the loadings of a PARAFAC or Tucker model, with a panel for each axis.

    They are drawn over the axis's labels, such as wavelengths, if the data had any. For
    PARAFAC the first panel has the `scores`. Of complex vectors the size is drawn.

    Parameters
    ----------
    fit : ParafacFit or TuckerFit
        What `parafac` or `tucker` returned.
    count : int, optional
        The most components to draw. By default ten for PARAFAC, and four for Tucker.
    ax : sequence of Axes, optional
        Axes to draw on, one for each factor.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If `fit` is no such model, or `count` is not a positive integer.

    Examples
    --------
    >>> import commonsvd as cs, numpy as np
    >>> figure = cs.plot.factors(cs.parafac(np.ones((2, 3, 4)), 1))
    """
    if isinstance(fit, ParafacFit):
        vectors = dict(enumerate([fit.scores, *fit.factors[1:]]))
        most = _COLOURS
    elif isinstance(fit, TuckerFit):
        vectors = dict(zip(fit.modes, fit.factors, strict=True))
        most = _TUCKER_VECTORS
    else:
        raise InputError(
            f"fit is a {type(fit).__name__}: pass what parafac or tucker returned"
        )
    if count is not None:
        most = check_count(count, "count")
    figure, panels = _panels(ax, len(vectors))
    for panel, axis in zip(panels, vectors, strict=True):
        labels = fit.labels[axis] if fit.labels else None
        panel.set_xlabel(f"axis {axis}")
        _draw_columns(panel, to_numpy(vectors[axis])[:, :most], labels)
    panels[0].set_ylabel("score" if isinstance(fit, ParafacFit) else "loading")
    fullest = max(panels, key=lambda panel: len(panel.lines))
    if ax is None:
        figure.legend(handles=fullest.lines, loc="outside right upper", fontsize=8)
    else:
        fullest.legend(fontsize=8)
    return figure


def _panels(ax: AxesGrid | None, count: int) -> tuple[Figure, list[Any]]:
    columns = count if ax is not None else min(count, _MOST_COLUMNS)
    rows = math.ceil(count / columns)
    figure, panels = canvas(ax, rows, columns, (_PANEL * columns, _PANEL * rows))
    for spare in panels.flat[count:]:
        spare.remove()
    return figure, list(panels.flat[:count])


def _draw_columns(panel: Any, columns: np.ndarray, labels: Labels | None) -> None:
    places = places_of(labels, len(columns))
    order = np.argsort(places, kind="stable")
    marker = "o" if len(columns) <= _MOST_MARKED else ""
    if np.iscomplexobj(columns):
        columns = np.abs(columns)
    for number, column in enumerate(columns[order].T, 1):
        name = f"component {number}"
        panel.plot(places[order], column, marker=marker, ms=3, lw=1, label=name)
    panel.tick_params(labelsize=7)
    if labels:
        mark_labels(panel, labels, _MOST_TICKS)
    else:
        panel.locator_params(axis="x", integer=True, min_n_ticks=1)


def denoising(X: Data, clean: Data, *, ax: AxesGrid | None = None) -> Figure:
    """Draw a plane of an array before and after `denoise`, and what was removed.

    What was removed should show no structure. The plane is that of two long axes,
    halfway along the others.

    Parameters
    ----------
    X : array_like
        The noisy array.
    clean : array_like
        The result of `denoise`.
    ax : sequence of three Axes, optional
        Axes to draw on.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If the arrays differ in shape, or have fewer than two axes.

    Examples
    --------
    >>> import commonsvd as cs, numpy as np
    >>> X = np.random.default_rng(0).normal(5, 1, (4, 20, 30))
    >>> figure = cs.plot.denoising(X, cs.denoise(X))
    """
    arrays = [_indexable(X, "X"), _indexable(clean, "clean")]
    shape, other = (tuple(values.shape) for values in arrays)
    if shape != other or order_of_array(arrays[0]) < 2:
        raise InputError(
            f"X has shape {shape} and clean {other}: pass an array of two axes or "
            "more, and what denoise made of it"
        )
    first = _picture_axis(shape)
    index: list[Any] = [side // 2 for side in shape]
    index[first : first + 2] = [slice(None)] * 2
    before, after = (
        to_numpy(computed(values[tuple(index)])).astype(float) for values in arrays
    )
    removed = before - after
    low, high = _range(after)
    reach = max(map(abs, _range(removed)))
    where = ", ".join(":" if isinstance(at, slice) else str(at) for at in index)

    figure, panels = _panels(ax, 3)
    pictures = {
        f"given, at [{where}]": (before, "gray", low, high),
        "denoised": (after, "gray", low, high),
        "removed": (removed, "RdBu_r", -reach, reach),
    }
    for panel, title in zip(panels, pictures, strict=True):
        values, colours, least, most = pictures[title]
        image = panel.imshow(values, colours, vmin=least, vmax=most, aspect="auto")
        panel.set_title(title, fontsize=9)
        panel.set_axis_off()
        bar = figure.colorbar(image, location="bottom", shrink=0.8, pad=0.02)
        bar.ax.tick_params(labelsize=7)
    return figure


def _indexable(data: Any, name: str) -> Any:
    values = unwrapped(data, name)
    return values if hasattr(values, "shape") else as_numbers(values, name)


def _picture_axis(shape: tuple[int, ...]) -> int:
    """The first of the plane's two axes. Two equal sides are most likely a picture."""
    pairs = list(pairwise(shape))
    return max(
        range(len(pairs)),
        key=lambda axis: (min(pairs[axis]), len(set(pairs[axis])) == 1, axis),
    )


def _range(values: np.ndarray) -> tuple[float, float]:
    known = values[np.isfinite(values)]
    if not known.size:
        return 0.0, 1.0
    low, high = np.percentile(known, [_CLIPPED, 100 - _CLIPPED])
    return float(low), float(high)
