"""The biplot of a PCA, and the control chart of its T² and Q."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from commonsvd.engine.checks import as_array, check_count
from commonsvd.engine.labels.axis import Labels
from commonsvd.engine.labels.matching import aligned, first_axis
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import to_numpy
from commonsvd.plot.canvas import AxesGrid, canvas, one_panel
from commonsvd.plot.components import column_labels, fitted_attribute, scores
from commonsvd.types import Data

if TYPE_CHECKING:
    from commonsvd.estimators.pca import PCA
    from commonsvd.linalg.pca.principal import Principal
    from commonsvd.linalg.pca.tables.monitoring import Monitoring

_LONGEST_NAME = 24  # characters
_ARROW_REACH = 0.75  # of the way to the edge of the points, which leaves room for names
_NAME_ROOM = 1.5  # times the longest arrow
_NAME_LINES = 32  # that fit above each other in a panel
_NAMED_ALARMS = 3  # in each panel
_ARROW_COLOUR = "0.15"


def biplot(
    model: "PCA",
    X: Data,
    labels: ArrayLike | Sequence[Any] | None = None,
    *,
    names: ArrayLike | Sequence[Any] | None = None,
    components: Sequence[int] = (0, 1),
    count: int = 15,
    ax: Axes | None = None,
) -> Figure:
    """Draw the rows as points and the columns as arrows, in two components' plane.

    The axes give the components' shares of the variance. The arrows are the loadings,
    all stretched alike, and are read on the top and right axes.

    Parameters
    ----------
    model : PCA
        A fitted model with two components or more.
    X : array_like of shape (n_samples, n_features)
        The rows, as `transform` takes them.
    labels : array_like of shape (n_samples,), optional
        Groups or names of the rows, as for `scores`.
    names : array_like of shape (n_features,), optional
        The columns' names. By default, those of the fitted data.
    components : pair of int, default (0, 1)
        Which two, counted from 0.
    count : int, default 15
        The most arrows to draw. The longest are chosen.
    ax : Axes, optional
        Axes to draw on.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If the model lacks one of the `components`, or the labels or names do not fit.

    Examples
    --------
    >>> import commonsvd as cs
    >>> X = [[-3, 0], [3, 0], [0, 1], [0, -1]]
    >>> cs.plot.biplot(cs.PCA().fit(X), X).axes[0].get_xlabel()
    'component 1 (90.0%)'
    """
    found = fitted_attribute(model, "principal_")
    if found is None:
        raise InputError(f"model is a {type(model).__name__}: pass a fitted PCA")
    labels = aligned(labels, "labels", first_axis(X), "X")
    values = as_array(model.transform(X), "X", 2)
    columns = column_labels(model, names)
    return draw_biplot(found, values, labels, columns, components, count, ax)


def draw_biplot(
    found: "Principal",
    values: Any,
    labels: Any,
    names: Labels | None,
    components: Sequence[int] = (0, 1),
    count: int = 15,
    ax: Axes | None = None,
) -> Figure:
    """`biplot`, from the scores."""
    loadings = to_numpy(found.loadings)
    width, rank = loadings.shape
    if rank < 2:
        raise InputError(
            f"a biplot needs two components, and there is {rank}: fit more"
        )
    if names is not None and len(names) != width:
        raise InputError(
            f"there are {len(names)} names for {width} columns: pass one for each"
        )
    figure, panel = one_panel(ax, (6.5, 5.5))
    shares = found.shown.shares
    scores(values, labels, components=components, shares=shares, ax=panel)
    for points in panel.collections:
        points.set_alpha(0.6)

    tips = loadings[:, list(components)]
    lengths = np.hypot(*tips.T)
    drawn = np.argsort(-lengths, kind="stable")[: check_count(count, "count")]
    drawn = drawn[lengths[drawn] > 0]
    if not len(drawn):
        return figure
    reach = np.quantile(np.hypot(*to_numpy(values)[:, list(components)].T), 0.98)
    stretch = _ARROW_REACH * reach / lengths.max() or 1
    texts = [str(k + 1 if names is None else names[k]) for k in drawn]
    _draw_arrows(panel, stretch * tips[drawn], texts)

    both_ways = (lambda score: score / stretch, lambda loading: loading * stretch)
    panel.secondary_xaxis("top", functions=both_ways).set_xlabel("loading")
    panel.secondary_yaxis("right", functions=both_ways)
    return figure


def _draw_arrows(panel: Axes, tips: np.ndarray, names: list[str]) -> None:
    # With one scale on both axes, the angles between the arrows can be read.
    panel.set_aspect("equal", adjustable="datalim")
    panel.update_datalim(np.vstack([_NAME_ROOM * tips, [0, 0]]))
    panel.autoscale_view()
    panel.axhline(0, color="0.8", linewidth=0.6, zorder=0)
    panel.axvline(0, color="0.8", linewidth=0.6, zorder=0)
    size = max(np.ptp(panel.get_ylim()), 0.8 * np.ptp(panel.get_xlim()))
    heights = _apart(tips, size / _NAME_LINES)
    arrow = {"arrowstyle": "->", "color": _ARROW_COLOUR, "shrinkA": 0, "shrinkB": 0}
    for tip, height, name in zip(tips, heights, names, strict=True):
        panel.annotate("", tip, (0, 0), arrowprops=arrow)
        panel.text(
            tip[0],
            height,
            f" {name[:_LONGEST_NAME]} ",
            ha="left" if tip[0] >= 0 else "right",
            va="center",
            fontsize=8,
            parse_math=False,
        )


def _apart(tips: np.ndarray, spacing: float) -> np.ndarray:
    """Heights near the tips', at which the names on each side are a line apart."""
    from scipy.optimize import isotonic_regression

    heights = tips[:, 1].astype(float)
    for side in (tips[:, 0] >= 0, tips[:, 0] < 0):
        order = np.flatnonzero(side)[np.argsort(heights[side])]
        if len(order):
            lines = spacing * np.arange(len(order))
            heights[order] = isotonic_regression(heights[order] - lines).x + lines
    return heights


def control_chart(
    result: "Monitoring",
    names: ArrayLike | Sequence[Any] | None = None,
    *,
    ax: AxesGrid | None = None,
) -> Figure:
    """Draw each row's T² and Q in turn, with their limits.

    Parameters
    ----------
    result : Monitoring
        As `PCA.monitor` returns it.
    names : array_like of shape (n_samples,), optional
        The rows' names, of which the worst alarms' are shown. By default their labels.
    ax : two Axes, optional
        Axes to draw on.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import numpy as np, commonsvd as cs
    >>> X = np.random.default_rng(0).normal(size=(200, 3)) * [5, 1, 1]
    >>> figure = cs.plot.control_chart(cs.PCA(1).fit(X).monitor(X, fitted=True))
    """
    shown: Any = result.row_labels if names is None else np.asarray(names, object)
    if shown is not None and len(shown) != len(result.t2):
        raise InputError(
            f"there are {len(shown)} names for {len(result.t2)} rows: pass one for each"
        )
    figure, panels = canvas(ax, 2, 1, (7, 4.5))
    statistics = [("T²", result.t2, result.t2_limit), ("Q", result.q, result.q_limit)]
    for panel, (title, values, limit) in zip(panels[:, 0], statistics, strict=True):
        _draw_statistic(panel, to_numpy(values), limit, shown)
        panel.set(ylabel=title, ylim=(0, None))
    panels[0, 0].set_title(f"Limits for {100 * result.rate:g}% false alarms", size=10)
    panels[1, 0].set_xlabel("row")
    return figure


def _draw_statistic(panel: Axes, values: np.ndarray, limit: float, names: Any) -> None:
    rows = np.arange(1, len(values) + 1)
    alarms = np.flatnonzero(values > limit)
    panel.plot(rows, values, linewidth=0.6)
    panel.plot(rows[alarms], values[alarms], "C3.", markersize=4)
    panel.axhline(limit, color="C3", linestyle="--", linewidth=0.8)
    if names is None:
        return
    for row in alarms[np.argsort(-values[alarms])[:_NAMED_ALARMS]]:
        panel.annotate(
            str(names[row])[:_LONGEST_NAME],
            (row + 1, values[row]),
            xytext=(3, -3),
            textcoords="offset points",
            fontsize=7,
            parse_math=False,
        )
