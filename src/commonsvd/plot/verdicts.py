"""Where each matrix of a set stands in a basis: its residual and its scores."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from commonsvd.basis.model.basis import Basis, source_for_basis
from commonsvd.basis.model.judging.measures import Measures, measure
from commonsvd.basis.model.judging.residuals import Residuals, residuals_of
from commonsvd.errors import InputError
from commonsvd.plot.bases import HoldsBasis, basis_in
from commonsvd.plot.canvas import one_panel
from commonsvd.plot.labelled import matrix_name
from commonsvd.types import Data

_USUAL_COLOUR = "tab:blue"
_OUTLIER_COLOUR = "tab:red"
_MOST_NAMED = 30  # in a larger set, only the worst outliers are named
_WORST = 8
_NAME_SHARES = np.array([0.08, 0.05])  # of a panel's width and height, for a short name
_MOST_AS_VECTORS = 5000  # more points are drawn as pixels, also in a PDF
_HEADROOM = 1.15  # times the largest residual, which leaves room for its name
_ROUNDING = 1e-6  # of the largest score
_LOG_RANGE = 20  # residuals that differ by more get a log scale


def residuals(basis: Basis | HoldsBasis, A: Data, *, ax: Axes | None = None) -> Figure:
    """Draw the residual of each matrix, with the outliers in red and named.

    Parameters
    ----------
    basis : Basis or CommonSVD
        The basis that reconstructs the matrices.
    A : array_like of shape (K, n, m)
        The set, in any form that `csvd` takes.
    ax : Axes, optional
        Axes to draw on.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import commonsvd as cs
    >>> A = np.random.default_rng(0).random((20, 6, 5))
    >>> cs.plot.residuals(cs.csvd(A, rank=2), A).axes[0].get_ylabel()
    'residual norm'
    """
    fitted = basis_in(basis)
    source = source_for_basis(fitted, A)
    figure, panel = one_panel(ax, size=(5, 3.5))
    draw_residuals(panel, residuals_of(source, measure(source, fitted)))
    return figure


def matrix_scores(
    basis: Basis | HoldsBasis, A: Data, *, ax: Axes | None = None
) -> Figure:
    """Draw each matrix as a point, so that similar matrices lie close together.

    The axes are the first two principal components of the leading 6×6 coefficients,
    found without the outliers. With a one-sided basis, they are the norms of each
    matrix along the first two vectors.

    Parameters
    ----------
    basis : Basis or CommonSVD
        The basis of the coefficients.
    A : array_like of shape (K, n, m)
        The set, in any form that `csvd` takes.
    ax : Axes, optional
        Axes to draw on.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import commonsvd as cs
    >>> A = np.random.default_rng(0).random((20, 6, 5))
    >>> cs.plot.matrix_scores(cs.csvd(A, rank=2), A).axes[0].get_xlabel()
    'first score'
    """
    fitted = basis_in(basis)
    if 0 in fitted.rank:
        raise InputError("this basis has no vectors, so there are no scores to draw")
    source = source_for_basis(fitted, A)
    measures = measure(source, fitted)
    figure, panel = one_panel(ax, size=(5, 3.5))
    draw_scores(panel, fitted, measures, residuals_of(source, measures))
    return figure


def draw_residuals(panel: Any, found: Residuals) -> None:
    values = np.asarray(found, float)
    places = np.arange(len(values))
    _draw_points(panel, places, values, found)
    if len(values) <= _MOST_NAMED and found.labels:
        names = [matrix_name(found.labels, place) for place in range(len(values))]
        panel.set_xticks(places, names, rotation=90, fontsize=7, parse_math=False)
    else:
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        _name_points(panel, places, values, found, _worst(found))
    if values.min() > 0 and values.max() > _LOG_RANGE * np.median(values):
        panel.set_yscale("log")
    else:
        panel.set_ylim(0, _HEADROOM * values.max() or 1)
    panel.set(xlabel="matrix", ylabel="residual norm")
    title = f"error {found.error:.3g}; outliers: {len(found.outliers) or 'none'}"
    panel.set_title(title, fontsize="medium")


def draw_scores(panel: Any, basis: Basis, measures: Measures, found: Residuals) -> None:
    if basis.side == "both":
        scores = _principal_scores(measures.leading, found)
        titles = "first score", "second score"
    else:
        scores = measures.along[:, :2]
        letter = "u" if basis.side == "left" else "v"
        titles = f"norm along ${letter}_0$", f"norm along ${letter}_1$"
    if scores.shape[1] > 1:
        x, y = scores.T
        panel.set(xlabel=titles[0], ylabel=titles[1])
    else:
        x, y = np.arange(len(scores)), scores[:, 0]
        panel.set(xlabel="matrix", ylabel=titles[0])
    _draw_points(panel, x, y, found)
    named = np.arange(len(x)) if len(x) <= _MOST_NAMED else _worst(found)
    _name_points(panel, x, y, found, _apart(x, y, named, found))

    # Huge outliers would leave the rest as one dot.
    is_usual = found.outlyingness <= 1
    for values, set_scale in ((x, panel.set_xscale), (y, panel.set_yscale)):
        usual = np.abs(values[is_usual]).max(initial=0)
        largest = np.abs(values).max()
        if _ROUNDING * largest < usual < largest / _LOG_RANGE:
            set_scale("symlog", linthresh=10 ** np.ceil(np.log10(usual)), linscale=3)
    panel.set_title("scores of the matrices", fontsize="medium")


def _principal_scores(rows: np.ndarray, found: Residuals) -> np.ndarray:
    is_usual = found.outlyingness <= 1
    rows = rows - rows[is_usual].mean(axis=0)
    usual = rows[is_usual] / (np.abs(rows[is_usual]).max() or 1)
    _, axes = np.linalg.eigh(usual.T @ usual)
    return rows @ axes[:, :-3:-1]


def _apart(
    x: np.ndarray, y: np.ndarray, places: np.ndarray, found: Residuals
) -> np.ndarray:
    """Those of the places whose names leave each other legible, the oddest first."""
    points = np.column_stack([x, y])
    room = _NAME_SHARES * np.ptp(points, axis=0)
    kept: list[int] = []
    for place in places[np.argsort(-found.outlyingness[places], kind="stable")]:
        is_covered = (np.abs(points[kept] - points[place]) <= room).all(axis=1).any()
        if not is_covered or found.outlyingness[place] > 1:
            kept.append(place)
    return np.array(kept, int)


def _worst(found: Residuals) -> np.ndarray:
    outliers = found.outliers
    return outliers[np.argsort(-found.outlyingness[outliers])[:_WORST]]


def _draw_points(panel: Any, x: np.ndarray, y: np.ndarray, found: Residuals) -> None:
    is_outlier = found.outlyingness > 1
    is_many = len(x) > _MOST_AS_VECTORS
    for shown, colour in ((~is_outlier, _USUAL_COLOUR), (is_outlier, _OUTLIER_COLOUR)):
        panel.plot(
            x[shown],
            y[shown],
            "o",
            color=colour,
            markersize=1 if is_many else 4,
            rasterized=is_many,
        )
    panel.margins(0.1)


def _name_points(
    panel: Any, x: np.ndarray, y: np.ndarray, found: Residuals, places: np.ndarray
) -> None:
    for place in places.tolist():
        name = matrix_name(found.labels, place) if found.labels else str(place)
        label = panel.annotate(
            name,
            (x[place], y[place]),
            (0, 4),
            textcoords="offset points",
            ha="center",
            fontsize=7,
            parse_math=False,
        )
        label.set_in_layout(False)
