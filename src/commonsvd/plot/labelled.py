"""An axis of a figure that runs over the data's own labels."""

from contextlib import suppress
from datetime import date
from typing import Any

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from commonsvd.engine.labels.axis import Labels
from commonsvd.summaries import brief

_LONGEST = 20  # characters of a label or a title
_LOCAL_TIME = len("2000-01-01 00:00:00")  # a date's characters before its zone
_DATES = "datetime64[us]"


def places_of(labels: Labels | None, count: int, first: int = 0) -> np.ndarray:
    """Where to draw each entry: at its label if that is a number or a date.

    Otherwise the entries are at their positions, counted from `first`.
    """
    scale = _scale(labels) if labels else None
    return np.arange(first, first + count) if scale is None else scale


def mark_labels(axes: Any, labels: Labels | None, most: int, first: int = 0) -> None:
    """Ticks and a title for a horizontal axis that was drawn over `places_of`.

    Users' text is never parsed as mathematics.
    """
    if not labels:
        return
    scale = _scale(labels)
    if scale is None:
        shown = np.unique(np.linspace(0, len(labels) - 1, most).round().astype(int))
        names = [str(labels[place])[:_LONGEST] for place in shown]
        axes.set_xticks(shown + first, names, rotation=90, parse_math=False)
    elif scale.dtype.kind == "M":
        locator = AutoDateLocator(minticks=1, maxticks=most)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        # Fewer than of names, which stand upright.
        axes.xaxis.set_major_locator(MaxNLocator(most // 3 + 1))
    axes.tick_params(axis="x", labelsize=7)
    if labels.title is not None:
        axes.set_xlabel(str(labels.title)[:_LONGEST], parse_math=False)


def short(label: Any) -> str:
    """A label as text that fits beside an axis."""
    return brief(str(label))[:_LONGEST]


def matrix_name(labels: Labels | None, position: int) -> str:
    """Of a long name the end is kept, where paths differ."""
    if not labels:
        return f"matrix {position}"
    name = brief(str(labels[position]))
    if labels.title is not None and name.isdecimal():
        name = f"{short(labels.title)} {name}"
    return name if len(name) <= _LONGEST else f"…{name[1 - _LONGEST :]}"


def is_scale(labels: Labels) -> bool:
    """Whether the labels are numbers or dates."""
    return _scale(labels) is not None


def _scale(labels: Labels) -> np.ndarray | None:
    """The labels as numbers or dates, also if a file gave them as text."""
    values = np.asarray(labels)
    if isinstance(values[0], date):
        values = np.array([str(label)[:_LOCAL_TIME] for label in values])
    dtypes = (_DATES,) if values.dtype.kind == "M" else (float, _DATES)
    for dtype in dtypes:
        with suppress(TypeError, ValueError, OverflowError):
            scale = values.astype(dtype)
            return scale if scale.ndim == 1 and np.isfinite(scale).all() else None
    return None
