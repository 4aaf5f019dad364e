"""Scree, score and loading plots."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from commonsvd.engine.checks import as_array, check_count
from commonsvd.engine.labels.axis import Labels
from commonsvd.engine.labels.containers import labels_of
from commonsvd.engine.labels.matching import aligned, first_axis
from commonsvd.errors import InputError
from commonsvd.plot.canvas import canvas
from commonsvd.plot.labelled import mark_labels, places_of

_MOST_POINTS = 50_000
_MOST_GROUPS = 10
_MOST_NAMES = 30


def _part(model: Any, *names: str) -> Any:
    if hasattr(model, "fit"):
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(model)
    return next((getattr(model, name) for name in names if hasattr(model, name)), None)


def scree(model: Any, *, ax: Any = None) -> Figure:
    """The size of each component.

    Args:
        model: A fitted `PCA` (shares of the variance, and their running sum), a fitted `KernelPCA` (eigenvalues), a
            result of `svd`, or a vector of singular values.
        ax: Axes to draw on.

    >>> figure = scree([9.06, 1.71, 0.2])
    """
    figure, ((axes,),) = canvas(ax)
    if (shares := _part(model, "explained_variance_ratio_", "shares")) is not None:
        values = as_array(shares, "model", 1)
        numbers = np.arange(1, len(values) + 1)
        axes.stairs(values, np.arange(len(values) + 1) + 0.5, fill=True, label="each")
        axes.plot(numbers, values.cumsum(), "C1.-", label="together")
        axes.set(ylabel="share of the variance", ylim=(0, 1.02))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(loc="center right")
    else:
        given = _part(model, "eigenvalues_", "eigenvalues", "S")
        values = as_array(model if given is None else given, "model", 1)
        axes.plot(np.arange(1, len(values) + 1), values, ".-")
        if values.max() > 50 * values.min(initial=np.inf, where=values > 0):
            axes.set_yscale("log", nonpositive="mask")
        else:
            axes.set_ylim(bottom=0)
        axes.set_ylabel(
            "eigenvalue"
            if given is not None and not hasattr(model, "S")
            else "singular value"
        )
    axes.set_xlabel("component")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


def scores(
    values: Any,
    labels: Sequence[Any] | None = None,
    *,
    components: Sequence[int] = (0, 1),
    ax: Any = None,
) -> Figure:
    """The rows as points in the plane of two components. Of more than 50,000 rows, a random 50,000 are drawn.

    Args:
        values: Scores, as `transform` returns them. A single column is drawn against the row number.
        labels: One for each row. Up to ten groups get colours, and up to thirty rows get their names.
        components: Which two columns, counted from 0.
        ax: Axes to draw on.

    >>> figure = scores([[1.0, 0.5], [-1.0, 0.2], [0.0, -0.7]], ["a", "b", "a"])
    """
    labels = aligned(labels, "labels", first_axis(values), "values")
    values = as_array(values, "values", 2)
    if labels is not None and len(labels) != len(values):
        raise InputError(
            f"there are {len(labels)} labels for {len(values)} rows: pass one for each"
        )
    figure, ((axes,),) = canvas(ax)
    if values.shape[1] == 1:
        points = np.c_[np.arange(1, len(values) + 1), values]
        axes.set(xlabel="row", ylabel="component 1")
    else:
        first, second = (
            check_count(k, "components", least=0, most=values.shape[1] - 1)
            for k in components
        )
        points = values[:, [first, second]]
        axes.set(xlabel=f"component {first + 1}", ylabel=f"component {second + 1}")
    shown = np.sort(np.random.default_rng(0).permutation(len(points))[:_MOST_POINTS])
    axes.ticklabel_format(scilimits=(-3, 4))  # longer numbers would run into each other
    _draw_points(
        axes,
        points[shown],
        None if labels is None else np.asarray(labels, object)[shown].astype(str),
    )
    return figure


def _draw_points(axes: Any, points: np.ndarray, labels: np.ndarray | None) -> None:
    style = {
        "s": np.clip(4000 / len(points), 2, 24),
        "linewidths": 0,
        "rasterized": len(points) > 5000,
    }
    groups = Counter([] if labels is None else labels)
    if 0 < len(groups) <= _MOST_GROUPS and len(groups) < len(points):
        handles = [
            axes.scatter(*points[labels == group].T, **style) for group in groups
        ]
        for text in axes.legend(
            handles, [group[:30] for group in groups], fontsize=8
        ).get_texts():
            text.set_parse_math(False)
        return
    axes.scatter(*points.T, **style)
    if labels is not None and len(points) <= _MOST_NAMES:
        for label, point in zip(labels, points, strict=True):
            axes.annotate(
                label[:30],
                point,
                xytext=(3, 3),
                textcoords="offset points",
                fontsize=8,
                parse_math=False,
            )


def _column_labels(model: Any) -> Labels | None:
    if hasattr(model, "fit"):
        from commonsvd.estimators.fitted_labels import fitted_labels

        return next(iter(fitted_labels(model)), None)
    return getattr(model, "column_labels", None) or next(
        iter(labels_of(model)[1:]), None
    )


def loadings(
    model: Any, names: Sequence[Any] | None = None, *, count: int = 3, ax: Any = None
) -> Figure:
    """The weight of each column in the leading components.

    Args:
        model: A fitted `PCA`, a result of `svd`, or a matrix with an axis in each row.
        names: The columns' names. By default, the labels of the data that the model was fitted on.
        count: The most components to draw.
        ax: Axes to draw on.

    >>> figure = loadings([[0.6, 0.8], [0.8, -0.6]], ["height", "weight"])
    """
    given = _part(model, "components_", "axes", "Vh")
    rows = as_array(model if given is None else given, "model", 2)[
        : check_count(count, "count")
    ]
    width = rows.shape[1]
    if not isinstance(names, Labels):
        names = _column_labels(model) if names is None else Labels(list(names))
    if names is not None and len(names) != width:
        raise InputError(
            f"there are {len(names)} names for {width} columns: pass one for each"
        )
    figure, ((axes,),) = canvas(ax)
    places = (
        np.arange(1, width + 1)
        if width <= _MOST_NAMES
        else places_of(names, width, first=1)
    )
    order = np.argsort(places, kind="stable")
    for k, row in enumerate(rows):
        if width <= _MOST_NAMES:
            axes.barh(
                places + 0.8 * ((k + 0.5) / len(rows) - 0.5),
                row,
                0.8 / len(rows),
                label=f"component {k + 1}",
            )
        else:
            axes.plot(
                places[order], row[order], linewidth=0.8, label=f"component {k + 1}"
            )
    if width <= _MOST_NAMES:
        axes.set_yticks(
            places,
            [str(name)[:30] for name in (places if names is None else names)],
            parse_math=False,
        )
        axes.set(xlabel="loading", ylim=(width + 0.6, 0.4))
        axes.axvline(0, color="black", linewidth=0.6)
    else:
        axes.set(xlabel="column", ylabel="loading")
        mark_labels(axes, names, _MOST_NAMES, first=1)
    axes.legend(
        fontsize=8, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False
    )
    return figure
