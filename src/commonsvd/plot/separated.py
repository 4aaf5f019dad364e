"""Separated sources, and their patterns over the channels."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from commonsvd.engine.checks import as_array, check_count, check_positive, computed
from commonsvd.engine.labels.axis import Labels
from commonsvd.errors import InputError
from commonsvd.plot.canvas import AxesGrid, canvas
from commonsvd.plot.labelled import mark_labels, places_of
from commonsvd.types import Data

_MOST_POINTS = 2000  # of a trace; beyond that, the range in each stretch is shaded
_MOST_NAMES = 32
_ROW_HEIGHT = 0.8  # inches
_WIDTH = 9


def sources(
    model: Any,
    X: Data,
    *,
    components: int | Iterable[int] = 8,
    sample_rate: float | None = None,
    ax: AxesGrid | None = None,
) -> Figure:
    """Draw each source over time, beside its pattern over the channels.

    Parameters
    ----------
    model : SourceSeparation
        A fitted one.
    X : array_like of shape (n_samples, n_channels)
        The recording, or a stretch of it.
    components : int or iterable of int, default 8
        The most sources to draw, or their positions.
    sample_rate : float, optional
        Samples a second, for a time axis in seconds.
    ax : array of Axes of shape (n_drawn, 2), optional
        Axes to draw on.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If X does not suit the model, or `components` names no source.
    sklearn.exceptions.NotFittedError
        If the model is not fitted.

    Examples
    --------
    >>> import commonsvd as cs, numpy as np
    >>> X = np.random.default_rng(0).uniform(size=(2000, 2)) @ [[2, 1], [1, 1]]
    >>> figure = cs.plot.sources(cs.SourceSeparation().fit(X), X[:100])
    """
    if not hasattr(model, "inverse_transform") or not hasattr(type(model), "ties_"):
        raise InputError(
            f"model is a {type(model).__name__}: pass a SourceSeparation. "
            "For other patterns, use plot.loadings(patterns.T)"
        )
    traces = as_array(computed(model.transform(X)), "the sources", 2)
    (channels,) = getattr(model, "axis_labels_", (None,))
    return draw_sources(model.result_, traces, channels, components, sample_rate, ax)


def draw_sources(
    found: Any,
    traces: np.ndarray,
    channels: Labels | None,
    components: int | Iterable[int],
    sample_rate: float | None,
    ax: AxesGrid | None = None,
    first: int = 0,
) -> Figure:
    """For a `Separation`, with sources and channels counted from `first`."""
    if isinstance(components, Iterable):
        shown = found.positions(list(components), "components")
    else:
        shown = np.arange(traces.shape[1])[: check_count(components, "components")]
    if len(shown) == 0:
        raise InputError("components is empty: name at least one source")
    rate = 1 if sample_rate is None else check_positive(sample_rate, "sample_rate")
    figure, panels = canvas(ax, len(shown), 2, (_WIDTH, _ROW_HEIGHT * (len(shown) + 1)))
    if ax is None:
        panels[0, 0].get_gridspec().set_width_ratios([3, 2])

    tied = {source for group in found.ties for source in group}
    places = places_of(channels, len(found.patterns), first)
    for source, (trace_panel, pattern_panel) in zip(shown, panels, strict=True):
        colour = "0.55" if source in tied else "C0"
        _draw_trace(trace_panel, traces[:, source], rate, colour)
        note = "\nmixed" if source in tied else ""
        name = f"{source + first}\n{found.shares[source]:.0%}{note}"
        trace_panel.set_ylabel(name, rotation=0, ha="right", va="center", fontsize=8)
        pattern_panel.stem(
            places,
            found.patterns[:, source],
            linefmt=colour,
            markerfmt=".",
            basefmt="k",
        ).markerline.set_color(colour)
        for panel in (trace_panel, pattern_panel):
            panel.set_yticks([])
            panel.spines[["top", "right", "left"]].set_visible(False)
            panel.tick_params(labelbottom=source == shown[-1], labelsize=8)
        pattern_panel.locator_params(axis="x", **_whole_ticks(places))

    panels[0, 0].set_title("source, and its share of the variance", fontsize=9)
    panels[0, 1].set_title("pattern", fontsize=9)
    panels[-1, 0].set_xlabel("sample" if sample_rate is None else "seconds")
    panels[-1, 1].set_xlabel("channel")
    mark_labels(panels[-1, 1], channels, _MOST_NAMES, first)
    return figure


def _whole_ticks(places: np.ndarray) -> dict[str, bool]:
    return {"integer": True} if places.dtype.kind == "i" else {}


def _draw_trace(panel: Any, trace: np.ndarray, rate: float, colour: str) -> None:
    if len(trace) <= _MOST_POINTS:
        panel.plot(np.arange(len(trace)) / rate, trace, color=colour, linewidth=0.7)
    else:
        starts = np.linspace(0, len(trace), _MOST_POINTS // 2, False, dtype=int)
        low = np.minimum.reduceat(trace, starts)
        high = np.maximum.reduceat(trace, starts)
        panel.fill_between(starts / rate, low, high, color=colour, linewidth=0.5)
    panel.margins(x=0)
