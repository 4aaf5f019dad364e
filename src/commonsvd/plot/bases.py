"""Figures of a basis: its functions, its spectra, and what it does to matrices."""

from typing import Any, Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from commonsvd.basis.model.basis import Basis
from commonsvd.engine.checks import as_array, check_count
from commonsvd.engine.labels.axis import Labels
from commonsvd.engine.labels.containers import unwrapped
from commonsvd.engine.labels.matching import matched
from commonsvd.kernels.arrays import to_numpy
from commonsvd.plot.canvas import AxesGrid, canvas, one_panel
from commonsvd.plot.labelled import mark_labels, places_of
from commonsvd.types import Shaped

_LEFT_COLOUR = "tab:blue"
_RIGHT_COLOUR = "tab:green"
_REFERENCE_COLOUR = "tab:orange"
# What a small panel has room for.
_MOST_TICKS = 8
_MOST_MARKERS = 32
_HEADROOM = 1.15  # times the largest entry, so that no curve touches the frame
# What fits across an overview.
_OVERVIEW_VECTORS = 8
_OVERVIEW_MATRICES = 6


class HoldsBasis(Protocol):
    """A fitted estimator with a basis, such as `CommonSVD`."""

    @property
    def basis_(self) -> Any: ...


def _basis_in(model: Any) -> Any:
    return getattr(model, "basis_", model)


def basis(
    basis: Basis | HoldsBasis,
    count: int = 8,
    *,
    reference: ArrayLike | None = None,
    label: str = "reference",
    ax: AxesGrid | None = None,
) -> Figure:
    """Draw the first vectors of U (top row) and V (bottom row) as curves.

    They are drawn over the labels of the set, if it had any.

    Parameters
    ----------
    basis : Basis or CommonSVD
        What to draw. Here and in the other figures, a fitted `CommonSVD` will do.
    count : int, default 8
        The most vectors to show.
    reference : array_like of shape (length, k), optional
        Columns to draw beneath the vectors of that length, such as DCT-II.
    label : str, default "reference"
        The reference's name.
    ax : array of Axes of shape (2, count), optional
        Axes to draw on.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If `count` is not a positive integer, or `ax` holds another number of axes.

    Examples
    --------
    >>> import commonsvd as cs
    >>> A = np.random.default_rng(0).random((20, 6, 5))
    >>> len(cs.plot.basis(cs.csvd(A), 3).axes)
    6
    """
    fitted = _basis_in(basis)
    count = min(check_count(count, "count"), max(fitted.rank))
    label = label.replace("$", r"\$")
    figure, axes = canvas(ax, 2, count, (1.4 * count + 1, 3))
    sides = (
        ("u", fitted.U, fitted.row_labels, _LEFT_COLOUR),
        ("v", fitted.V, fitted.column_labels, _RIGHT_COLOUR),
    )
    for panels, (name, vectors, labels, colour) in zip(axes, sides, strict=True):
        shown = to_numpy(vectors)[:, :count]
        if reference is not None:
            _draw_reference(panels, shown, labels, reference, label)
        _draw_vectors(panels, shown, labels, name, colour)
    handles, _ = axes[0, 0].get_legend_handles_labels()
    if handles:
        axes[0, 0].legend(loc="lower center", fontsize="small", frameon=False)
    return figure


def _in_drawing_order(vectors: np.ndarray, labels: Labels | None) -> tuple[Any, Any]:
    """The places on the horizontal axis from left to right, and the rows at them."""
    places = places_of(labels, len(vectors))
    order = np.argsort(places, kind="stable")
    return places[order], vectors[order]


def _draw_reference(
    panels: Any, vectors: np.ndarray, labels: Labels | None, reference: Any, name: str
) -> None:
    """Each column of the reference, with the sign that agrees with its vector."""
    if len(reference) != len(vectors):
        return
    columns = to_numpy(reference)
    for panel, vector, column in zip(panels, vectors.T, columns.T, strict=False):
        signed = column * np.copysign(1, column @ vector)
        places, values = _in_drawing_order(signed, labels)
        panel.plot(places, values, color=_REFERENCE_COLOUR, linewidth=3.5, label=name)


def _draw_vectors(
    panels: Any, vectors: np.ndarray, labels: Labels | None, name: str, colour: str
) -> None:
    """A vector in each panel, all on one scale. Spare panels are hidden."""
    places, vectors = _in_drawing_order(vectors, labels)
    marker = "." if len(vectors) <= _MOST_MARKERS else None
    for index, (panel, vector) in enumerate(zip(panels, vectors.T, strict=False)):
        panel.axhline(0, color="0.85", linewidth=0.8, zorder=0)
        panel.plot(places, vector, color=colour, marker=marker, linewidth=1.2)
        panel.set(title=f"${name}_{{{index}}}$", xticks=[], yticks=[])
        mark_labels(panel, labels, _MOST_TICKS)
        limit = _HEADROOM * float(np.abs(vectors).max())
        panel.set_ylim(-limit, limit)
    for panel in panels[vectors.shape[1] :]:
        panel.set_axis_off()


def spectra(basis: Basis | HoldsBasis, *, ax: Axes | None = None) -> Figure:
    """Draw the eigenvalues of L and R as shares of their sum, with the rank marked.

    Parameters
    ----------
    basis : Basis or CommonSVD
        What to draw.
    ax : Axes, optional
        Axes to draw on.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If `ax` holds several axes.

    Examples
    --------
    >>> import commonsvd as cs
    >>> A = np.random.default_rng(0).random((20, 6, 5))
    >>> cs.plot.spectra(cs.csvd(A)).axes[0].get_ylabel()
    'share of the sum'
    """
    fitted = _basis_in(basis)
    figure, panel = one_panel(ax, size=(5, 3.5))
    values = [to_numpy(fitted.left_values), to_numpy(fitted.right_values)]
    if fitted.diagnosis is not None:  # shares stay finite where the values overflow
        values = [fitted.diagnosis.left.shares, fitted.diagnosis.right.shares]
    names = ("left (L)", "right (R)")
    colours = (_LEFT_COLOUR, _RIGHT_COLOUR)
    for name, side, rank, colour in zip(
        names, values, fitted.rank, colours, strict=True
    ):
        shares = np.where(side > 0, side / side.sum(), np.nan)
        panel.plot(shares, ".-", color=colour, label=name)
        if rank < len(side):
            panel.axvline(rank - 0.5, color=colour, linestyle=":")
    panel.set(yscale="log", xlabel="vector", ylabel="share of the sum")
    if fitted.energy_kept is not None and fitted.rank != fitted.shape:
        title = f"the reconstruction keeps {fitted.energy_kept:.2%} of the energy"
        panel.set_title(title, fontsize="medium")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.legend(frameon=False)
    return figure


def matrices(
    basis: Basis | HoldsBasis,
    A: ArrayLike | Shaped,
    count: int = 6,
    *,
    ax: AxesGrid | None = None,
) -> Figure:
    """Draw matrices from across a set (top row) and their coefficients (bottom row).

    Parameters
    ----------
    basis : Basis or CommonSVD
        The basis of the coefficients.
    A : array_like of shape (K, n, m)
        The set. Only the matrices that are drawn are read.
    count : int, default 6
        The most matrices to show.
    ax : array of Axes of shape (2, count), optional
        Axes to draw on.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If the matrices do not suit the basis, `count` is not a positive integer, or
        `ax` holds another number of axes.

    Examples
    --------
    >>> import commonsvd as cs
    >>> A = np.random.default_rng(0).random((20, 6, 5))
    >>> len(cs.plot.matrices(cs.csvd(A), A, 4).axes)
    8
    """
    fitted = _basis_in(basis)
    values = unwrapped(matched(A, "A", fitted.expected), "A")
    spaced = np.linspace(0, len(values) - 1, check_count(count, "count"))
    chosen = np.unique(spaced.astype(int)).tolist()
    picked = [to_numpy(values[index : index + 1])[0] for index in chosen]
    before = as_array(picked, "A", 3)
    figure, axes = canvas(ax, 2, len(chosen), (1.5 * len(chosen) + 0.5, 3.3))
    after = fitted.transform(before)
    for k, index in enumerate(chosen):
        top, bottom = axes[:, k]
        if before[k].min() >= 0:
            top.imshow(before[k], cmap="gray", interpolation="nearest")
        else:
            _draw_signed(top, before[k])
        _draw_signed(bottom, after[k])
        top.set_title(f"matrix {index}", fontsize="small")
    for panel in axes.flat:
        panel.set(xticks=[], yticks=[])
    axes[0, 0].set_ylabel("before")
    axes[1, 0].set_ylabel("after")
    return figure


def _draw_signed(panel: Axes, matrix: np.ndarray) -> None:
    """By square roots, or the largest entry would hide all others."""
    sizes = np.abs(matrix)
    roots = np.sign(matrix) * np.sqrt(sizes / (sizes.max() or 1))
    panel.imshow(roots, cmap="RdBu_r", vmin=-1, vmax=1, interpolation="nearest")


def overview(
    fitted: Basis | HoldsBasis,
    A: ArrayLike | Shaped | None = None,
    *,
    reference: ArrayLike | None = None,
    label: str = "reference",
) -> Figure:
    """Draw the basis functions, the spectra, and some matrices before and after.

    Parameters
    ----------
    fitted : Basis or CommonSVD
        What to draw.
    A : array_like of shape (K, n, m), optional
        The set. Without it, no matrices are drawn.
    reference : array_like of shape (length, k), optional
        Columns to draw beneath the basis functions, such as DCT-II.
    label : str, default "reference"
        The reference's name.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If the matrices do not suit the basis.

    Examples
    --------
    >>> import commonsvd as cs
    >>> A = np.random.default_rng(0).random((20, 6, 5))
    >>> figure = cs.plot.overview(cs.csvd(A), A)
    """
    figure = Figure(figsize=(12, 6.4), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False).flat
    n_vectors = min(_OVERVIEW_VECTORS, max(_basis_in(fitted).rank))
    basis(
        fitted,
        n_vectors,
        reference=reference,
        label=label,
        ax=top.subplots(2, n_vectors),
    )
    if A is None:
        spectra(fitted, ax=bottom.subplots())
        return figure
    left, right = bottom.subfigures(1, 2, width_ratios=[1, 2.2])
    spectra(fitted, ax=left.subplots())
    n_matrices = min(_OVERVIEW_MATRICES, len(unwrapped(A, "A")))
    matrices(fitted, A, _OVERVIEW_MATRICES, ax=right.subplots(2, n_matrices))
    return figure
