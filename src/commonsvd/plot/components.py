"""Scree, score and loading plots."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from commonsvd.basis.multiway.parafac.fit import ParafacFit
from commonsvd.basis.multiway.tucker.fit import TuckerFit
from commonsvd.engine.checks import as_array, check_count
from commonsvd.engine.labels.axis import Labels
from commonsvd.engine.labels.containers import labels_of
from commonsvd.engine.labels.matching import aligned, first_axis
from commonsvd.errors import InputError
from commonsvd.plot.canvas import one_panel
from commonsvd.plot.labelled import mark_labels, places_of
from commonsvd.plot.multiway import factors

if TYPE_CHECKING:
    from commonsvd.estimators.kernel_pca import KernelPCA
    from commonsvd.estimators.pca import PCA
    from commonsvd.linalg.svd.factors import SVD

_MOST_POINTS = 50_000  # more would only cover each other
_MOST_VECTOR_POINTS = 5000  # more are drawn as pixels, to keep a PDF or SVG small
_MOST_GROUPS = 10  # the colours of Matplotlib's cycle
_MOST_NAMES = 30  # that can be read in one panel
_LONGEST_NAME = 30  # characters
_LINEAR_RANGE = 50  # on a linear axis, values this far below the largest look like zero
# Marker areas in points². All points share the total, within the two limits.
_TOTAL_AREA = 4000
_AREA_LIMITS = (2, 24)
_BAR_GROUP = 0.8  # of the distance between two columns, which leaves a gap


def fitted_attribute(model: Any, *names: str) -> Any:
    """The first of these attributes that a fitted model or a result has, or None."""
    if hasattr(model, "fit"):
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(model)
    for name in names:
        if hasattr(model, name):
            return getattr(model, name)
    return None


def scree(
    model: "PCA | KernelPCA | SVD | ArrayLike", *, ax: Axes | None = None
) -> Figure:
    """Draw the size of each component.

    Parameters
    ----------
    model : PCA, KernelPCA, SVD or array_like of shape (k,)
        A fitted `PCA` (shares of the variance, and their running sum), a fitted
        `KernelPCA` (eigenvalues), a result of `svd`, or a vector of singular values.
    ax : Axes, optional
        Axes to draw on.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If the values are not a vector of finite numbers.
    sklearn.exceptions.NotFittedError
        If the model is not fitted.

    Examples
    --------
    >>> import commonsvd as cs
    >>> cs.plot.scree([9.06, 1.71, 0.2]).axes[0].get_ylabel()
    'singular value'
    """
    figure, panel = one_panel(ax)
    shares = fitted_attribute(model, "explained_variance_ratio_", "shares")
    if shares is not None:
        _draw_shares(panel, as_array(shares, "model", 1))
    else:
        given = fitted_attribute(model, "eigenvalues_", "eigenvalues", "S")
        _draw_values(panel, as_array(model if given is None else given, "model", 1))
        is_singular = given is None or hasattr(model, "S")
        panel.set_ylabel("singular value" if is_singular else "eigenvalue")
    panel.set_xlabel("component")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


def _draw_shares(panel: Axes, shares: np.ndarray) -> None:
    edges = np.arange(len(shares) + 1) + 0.5
    panel.stairs(shares, edges, fill=True, label="each")
    panel.plot(np.arange(1, len(shares) + 1), shares.cumsum(), "C1.-", label="together")
    panel.set(ylabel="share of the variance", ylim=(0, 1.02))
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    panel.legend(loc="center right")


def _draw_values(panel: Axes, values: np.ndarray) -> None:
    panel.plot(np.arange(1, len(values) + 1), values, ".-")
    least_positive = values.min(initial=np.inf, where=values > 0)
    if values.max() > _LINEAR_RANGE * least_positive:
        panel.set_yscale("log", nonpositive="mask")
    else:
        panel.set_ylim(bottom=0)


def scores(
    values: ArrayLike,
    labels: ArrayLike | Sequence[Any] | None = None,
    *,
    components: Sequence[int] = (0, 1),
    shares: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw the rows as points in the plane of two components.

    Of more than 50,000 rows, a random 50,000 are drawn.

    Parameters
    ----------
    values : array_like of shape (n_samples, n_components)
        Scores, as `transform` returns them. A single column is drawn against the row
        number.
    labels : array_like of shape (n_samples,), optional
        One for each row. Up to ten groups get colours, and up to thirty rows get their
        names.
    components : pair of int, default (0, 1)
        Which two columns, counted from 0.
    shares : array_like of shape (n_components,), optional
        `explained_variance_ratio_`, to name on the axes.
    ax : Axes, optional
        Axes to draw on.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If `values` is not a matrix of finite numbers, the labels do not match its
        rows, or it lacks one of the `components`.

    Examples
    --------
    >>> import commonsvd as cs
    >>> values = [[1.0, 0.5], [-1.0, 0.2], [0.0, -0.7]]
    >>> figure = cs.plot.scores(values, ["a", "b", "a"])
    """
    names = aligned(labels, "labels", first_axis(values), "values")
    table = as_array(values, "values", 2)
    if names is not None and len(names) != len(table):
        raise InputError(
            f"there are {len(names)} labels for {len(table)} rows: pass one for each"
        )
    figure, panel = one_panel(ax)
    titles = [f"component {k + 1}" for k in range(table.shape[1])]
    if shares is not None:
        for k, share in enumerate(as_array(shares, "shares", 1)[: len(titles)]):
            titles[k] += f" ({share:.1%})"
    if table.shape[1] == 1:
        points = np.c_[np.arange(1, len(table) + 1), table]
        panel.set(xlabel="row", ylabel=titles[0])
    else:
        last = table.shape[1] - 1
        first, second = (
            check_count(k, "components", least=0, most=last) for k in components
        )
        points = table[:, [first, second]]
        panel.set(xlabel=titles[first], ylabel=titles[second])
    shown = np.sort(np.random.default_rng(0).permutation(len(points))[:_MOST_POINTS])
    if names is not None:
        names = np.asarray(names, object)[shown].astype(str)
    # Longer numbers would run into each other.
    panel.ticklabel_format(scilimits=(-3, 4))
    _draw_points(panel, points[shown], names)
    return figure


def _draw_points(panel: Any, points: np.ndarray, labels: np.ndarray | None) -> None:
    """In colours if the labels are a few groups, or with names if the rows are few."""
    style = {
        "s": np.clip(_TOTAL_AREA / len(points), *_AREA_LIMITS),
        "linewidths": 0,
        "rasterized": len(points) > _MOST_VECTOR_POINTS,
    }
    groups = Counter([] if labels is None else labels)
    if 0 < len(groups) <= _MOST_GROUPS and len(groups) < len(points):
        handles = [
            panel.scatter(*points[labels == group].T, **style) for group in groups
        ]
        names = [group[:_LONGEST_NAME] for group in groups]
        for text in panel.legend(handles, names, fontsize=8).get_texts():
            text.set_parse_math(False)
        return
    panel.scatter(*points.T, **style)
    if labels is None or len(points) > _MOST_NAMES:
        return
    for label, point in zip(labels, points, strict=True):
        panel.annotate(
            label[:_LONGEST_NAME],
            point,
            xytext=(3, 3),
            textcoords="offset points",
            fontsize=8,
            parse_math=False,
        )


def loadings(
    model: "PCA | SVD | ParafacFit | TuckerFit | ArrayLike",
    names: ArrayLike | Sequence[Any] | Labels | None = None,
    *,
    count: int | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw the weight of each column in the leading components.

    Up to thirty columns are drawn as bars, and more as curves.

    Parameters
    ----------
    model : PCA, SVD or array_like of shape (k, n_features)
        A fitted `PCA`, a result of `svd`, or a matrix with an axis in each row. The
        result of `parafac` or `tucker` is drawn by `factors`.
    names : array_like of shape (n_features,), optional
        The columns' names. By default, the labels of the data that the model was
        fitted on.
    count : int, optional
        The most components to draw; by default three.
    ax : Axes, optional
        Axes to draw on.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If the axes are not a matrix of finite numbers, `names` has another length, or
        `count` is not a positive integer.
    sklearn.exceptions.NotFittedError
        If the model is not fitted.

    Examples
    --------
    >>> import commonsvd as cs
    >>> figure = cs.plot.loadings([[0.6, 0.8], [0.8, -0.6]], ["height", "weight"])
    """
    if isinstance(model, ParafacFit | TuckerFit):
        if names is not None:
            raise InputError("names are for one axis: fit labelled data, as an xarray")
        return factors(model, count=count, ax=None if ax is None else np.ravel([ax]))
    given = fitted_attribute(model, "components_", "axes", "Vh")
    weights = as_array(model if given is None else given, "model", 2)
    weights = weights[: 3 if count is None else check_count(count, "count")]
    width = weights.shape[1]
    labels = column_labels(model, names)
    if labels is not None and len(labels) != width:
        raise InputError(
            f"there are {len(labels)} names for {width} columns: pass one for each"
        )
    figure, panel = one_panel(ax)
    if width <= _MOST_NAMES:
        _draw_bars(panel, weights, labels)
    else:
        _draw_curves(panel, weights, labels)
    panel.legend(
        fontsize=8, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False
    )
    return figure


def column_labels(model: Any, names: Any) -> Labels | None:
    """The given names, or else those that the model or the matrix carries."""
    if isinstance(names, Labels):
        return names
    if names is not None:
        return Labels(list(names))
    if hasattr(model, "fit"):
        from commonsvd.estimators.fitted_labels import fitted_labels

        return next(iter(fitted_labels(model)), None)
    if getattr(model, "column_labels", None):
        return model.column_labels
    return next(iter(labels_of(model)[1:]), None)


def _draw_bars(panel: Axes, weights: np.ndarray, labels: Labels | None) -> None:
    """A group of horizontal bars for each column, the first at the top."""
    count, width = weights.shape
    places = np.arange(1, width + 1)
    for k, row in enumerate(weights):
        offset = _BAR_GROUP * ((k + 0.5) / count - 0.5)
        panel.barh(places + offset, row, _BAR_GROUP / count, label=f"component {k + 1}")
    names: Any = places if labels is None else labels
    ticks = [str(name)[:_LONGEST_NAME] for name in names]
    panel.set_yticks(places, ticks, parse_math=False)
    panel.set(xlabel="loading", ylim=(width + 0.6, 0.4))
    panel.axvline(0, color="black", linewidth=0.6)


def _draw_curves(panel: Axes, weights: np.ndarray, labels: Labels | None) -> None:
    places = places_of(labels, weights.shape[1], first=1)
    order = np.argsort(places, kind="stable")
    for k, row in enumerate(weights):
        panel.plot(places[order], row[order], linewidth=0.8, label=f"component {k + 1}")
    panel.set(xlabel="column", ylabel="loading")
    mark_labels(panel, labels, _MOST_NAMES, first=1)
