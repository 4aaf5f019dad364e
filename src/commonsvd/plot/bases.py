"""Figures of a basis: its vectors and its spectra."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.judging.stability import Stability
from commonsvd.engine.checks import check_count
from commonsvd.engine.labels.axis import Labels
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import to_numpy
from commonsvd.plot.canvas import AxesGrid, canvas, one_panel
from commonsvd.plot.labelled import is_scale, mark_labels, places_of, short

_LEFT_COLOUR = "tab:blue"
_RIGHT_COLOUR = "tab:green"
_REFERENCE_COLOUR = "tab:orange"
# What a small panel has room for.
_MOST_TICKS = 8
_MOST_MARKERS = 32
_HEADROOM = 1.15  # times the largest entry, so that no curve touches the frame
_ROUNDING = 1e-15  # of the largest eigenvalue: a smaller one would stretch the axis
_NODE_TITLES = ("source", "target")  # as the reader of edge lists gives them


class HoldsBasis(Protocol):
    """A fitted estimator with a basis, such as `CommonSVD`."""

    @property
    def basis_(self) -> Any: ...


def basis_in(model: Any) -> Any:
    return getattr(model, "basis_", model)


def basis(
    basis: Basis | HoldsBasis,
    count: int = 8,
    *,
    stability: Stability | None = None,
    reference: ArrayLike | None = None,
    label: str = "reference",
    ax: AxesGrid | None = None,
) -> Figure:
    """Draw the first vectors of U (top row) and V (bottom row) as curves.

    They are drawn over the labels of the set, if it had any. Over many names, such as
    genes, the largest entries are drawn as bars. A one-sided basis has one row.

    Parameters
    ----------
    basis : Basis or CommonSVD
        What to draw. Here and in the other figures, a fitted `CommonSVD` will do.
    count : int, default 8
        The most vectors to show.
    stability : Stability, optional
        What `Basis.stability` found, for a band around each vector and its angle.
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
    fitted = basis_in(basis)
    if not vector_count(fitted):
        raise InputError("this basis has no vectors to draw: see plot.spectra")
    count = min(check_count(count, "count"), vector_count(fitted))
    label = label.replace("$", r"\$")
    sides = _sides(fitted, count, stability)
    figure, axes = canvas(ax, len(sides), count, (1.6 * count + 1, 2 * len(sides)))
    for panels, side in zip(axes, sides, strict=True):
        if len(side.vectors) > _MOST_MARKERS and _has_no_order(side.labels):
            _draw_largest_entries(panels, side)
        else:
            if reference is not None:
                _draw_reference(panels, side.vectors, side.labels, reference, label)
            _draw_curves(panels, side)
        for index, panel in enumerate(panels):
            if index < side.vectors.shape[1]:
                panel.set_title(side.title(index), fontsize="medium")
            else:
                panel.set_axis_off()
    handles, _ = axes[0, 0].get_legend_handles_labels()
    if handles:
        axes[0, 0].legend(loc="lower center", fontsize="small", frameon=False)
    return figure


def vector_count(basis: Basis) -> int:
    """The number of vectors on the side that has more."""
    return max(rank or 0 for rank in basis.rank)


@dataclass
class _Side:
    """The vectors of U or of V that are drawn."""

    letter: str
    axis_title: str
    colour: str
    labels: Labels | None
    vectors: np.ndarray
    is_modulus: bool
    angles: np.ndarray | None
    bands: np.ndarray | None

    def title(self, index: int) -> str:
        name = f"{self.letter}_{{{index}}}"
        title = f"$|{name}|$" if self.is_modulus else f"${name}$"
        if self.angles is None:
            return title
        return f"{title}  ±{self.angles[index]:.0f}°"

    def band(self, index: int) -> np.ndarray | None:
        """The lower and the upper ends, as two columns."""
        if self.bands is None or index >= self.bands.shape[2]:
            return None
        return self.bands[:, :, index].T


def _sides(basis: Basis, count: int, stability: Stability | None) -> list[_Side]:
    sides = []
    for name, vectors, style in (
        ("left", basis.U, ("u", "row", _LEFT_COLOUR, basis.row_labels)),
        ("right", basis.V, ("v", "column", _RIGHT_COLOUR, basis.column_labels)),
    ):
        if vectors is None:
            continue
        angles: Any = getattr(stability, name, None)
        bands = getattr(stability, f"{name}_bands", None)
        if stability and (
            bands is None or (bands.shape[1], len(angles)) != vectors.shape
        ):
            raise InputError("stability is that of another basis: pass this one's")
        shown = to_numpy(vectors[:, :count])
        is_complex = shown.dtype.kind == "c"
        if is_complex:
            shown = np.abs(shown)
        sides.append(_Side(*style, shown, is_complex, angles, bands))
    return sides


def _has_no_order(labels: Labels | None) -> bool:
    """Whether these are names, or the numbers of a network's nodes."""
    if not labels:
        return False
    return labels.title in _NODE_TITLES or not is_scale(labels)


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


def _draw_curves(panels: Any, side: _Side) -> None:
    """A vector in each panel, all on one scale."""
    places, vectors = _in_drawing_order(side.vectors, side.labels)
    marker = "." if len(vectors) <= _MOST_MARKERS else None
    limit = float(np.abs(vectors).max())
    if side.bands is not None:
        limit = max(limit, np.abs(side.bands[:, :, : len(panels)]).max())
    for index, (panel, vector) in enumerate(zip(panels, vectors.T, strict=False)):
        panel.axhline(0, color="0.85", linewidth=0.8, zorder=0)
        panel.plot(places, vector, color=side.colour, marker=marker, linewidth=1.2)
        band = side.band(index)
        if band is not None:
            _, band = _in_drawing_order(band, side.labels)
            panel.fill_between(places, *band.T, color=side.colour, alpha=0.2, lw=0)
        panel.set_ylim(0 if side.is_modulus else -_HEADROOM * limit, _HEADROOM * limit)
        panel.xaxis.set_major_locator(MaxNLocator(3, integer=True))
        panel.set_xlabel(side.axis_title, fontsize="small")
        panel.tick_params(labelsize=7, labelleft=index == 0)
        mark_labels(panel, side.labels, _MOST_TICKS)
    panels[0].set_ylabel("entry", fontsize="small")


def _draw_largest_entries(panels: Any, side: _Side) -> None:
    """A curve over many names says nothing, so a vector shows its largest entries."""
    assert side.labels is not None
    places = np.arange(_MOST_TICKS)
    for index, (panel, vector) in enumerate(zip(panels, side.vectors.T, strict=False)):
        largest = np.argsort(-np.abs(vector), kind="stable")[:_MOST_TICKS]
        panel.barh(places, vector[largest], color=side.colour)
        band = side.band(index)
        if band is not None:
            panel.hlines(places, *band[largest].T, color="0.2", linewidth=0.8)
        names = [short(side.labels[place]) for place in largest.tolist()]
        panel.set_yticks(places, names, parse_math=False)
        panel.invert_yaxis()
        panel.set_xlabel("largest entries", fontsize="small")
        panel.tick_params(labelsize=7)
    title = short(side.labels.title or side.axis_title)
    panels[0].set_ylabel(title, fontsize="small", parse_math=False)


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
    fitted = basis_in(basis)
    figure, panel = one_panel(ax, size=(5, 3.5))
    names = ("left", "right")
    colours = (_LEFT_COLOUR, _RIGHT_COLOUR)
    for name, rank, colour in zip(names, fitted.rank, colours, strict=True):
        if rank is None:
            continue
        if fitted.diagnosis is None:
            side = to_numpy(getattr(fitted, f"{name}_values"))
            total = side.sum()
        else:  # shares stay finite where the values overflow
            side = getattr(fitted.diagnosis, name).shares
            total = 1.0
        shares = np.where(side > _ROUNDING * side.max(), side / total, np.nan)
        panel.plot(shares, ".-", color=colour, label=f"{name} ({name[0].upper()})")
        if rank < len(side):
            panel.axvline(rank - 0.5, color=colour, linestyle=":")
    panel.set(yscale="log", xlabel="vector", ylabel="share of the sum")
    if fitted.energy_kept is not None and fitted.rank != fitted.shape:
        title = f"the reconstruction keeps {fitted.energy_kept:.2%} of the energy"
        panel.set_title(title, fontsize="medium")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.legend(frameon=False)
    return figure
