"""Some matrices of a set beside their coefficients, each row on one colour scale."""

from typing import Any

import numpy as np
from matplotlib.colors import FuncNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from commonsvd.basis.model.basis import Basis, source_for_basis
from commonsvd.engine.checks import as_array, check_count
from commonsvd.engine.labels.axis import Labels
from commonsvd.engine.sources.cluster import DaskSource
from commonsvd.engine.sources.dense import ArraySource
from commonsvd.engine.sources.ragged import RaggedSource
from commonsvd.engine.sources.source import Source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import to_numpy
from commonsvd.plot.bases import HoldsBasis, basis_in
from commonsvd.plot.canvas import AxesGrid, canvas
from commonsvd.plot.labelled import matrix_name, short
from commonsvd.types import Data

# Beyond this many times the usual matrix's peak, an outlier would blank the others.
_MOST_PEAK = 4
_BAR_BOX = (1.08, 0.0, 0.07, 1.0)  # beside the last panel, in shares of it


def matrices(
    basis: Basis | HoldsBasis, A: Data, count: int = 6, *, ax: AxesGrid | None = None
) -> Figure:
    """Draw matrices from across a set (top row) and their coefficients (bottom row).

    Each row has one colour scale. Complex numbers are drawn by their modulus.

    Parameters
    ----------
    basis : Basis or CommonSVD
        The basis of the coefficients.
    A : array_like of shape (K, n, m)
        A dense set. Only the matrices that are drawn are read.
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
    fitted = basis_in(basis)
    source = source_for_basis(fitted, A)
    if not can_draw(fitted, source):
        raise InputError(
            "only an array or a list of dense matrices can be drawn, in a basis that "
            "has vectors: see plot.residuals and plot.matrix_scores"
        )
    assert source.length is not None
    spaced = np.linspace(0, source.length - 1, check_count(count, "count"))
    chosen = np.unique(spaced.astype(int)).tolist()
    before = [_matrix_at(source, index) for index in chosen]
    after = [fitted.transform(matrix) for matrix in before]

    figure, (top, bottom) = canvas(ax, 2, len(chosen), (1.5 * len(chosen) + 1.5, 3.8))
    _draw_row(top, before, "value", by_roots=False)
    _draw_row(bottom, after, "coefficient", by_roots=True)
    for panel, index in zip(top, chosen, strict=True):
        name = matrix_name(source.item_names, index)
        panel.set_title(name, fontsize="small", parse_math=False)
    _mark(top[0].yaxis, fitted.row_labels, len(before[0]), "row")
    _mark(top[0].xaxis, fitted.column_labels, before[0].shape[1], "column")
    left = "row" if fitted.U is None else "left vector"
    right = "column" if fitted.V is None else "right vector"
    _mark(bottom[0].yaxis, None, len(after[0]), left)
    _mark(bottom[0].xaxis, None, after[0].shape[1], right)
    return figure


def can_draw(basis: Basis, source: Source) -> bool:
    is_dense = isinstance(source, ArraySource | DaskSource | RaggedSource)
    return is_dense and 0 not in basis.rank


def _matrix_at(source: Any, index: int) -> np.ndarray:
    if isinstance(source, RaggedSource):
        matrix = to_numpy(source.items[index])
    else:
        matrix = to_numpy(source.data[index : index + 1])[0]
    return as_array(matrix, f"{source.name}[{index}]", 2, allow_complex=True)


def _signed_root(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.sqrt(np.abs(values))


def _signed_square(roots: np.ndarray) -> np.ndarray:
    return roots * np.abs(roots)


def _draw_row(panels: Any, shown: list[np.ndarray], title: str, by_roots: bool) -> None:
    """`by_roots` is for values of which the largest would hide all others."""
    if shown[0].dtype.kind == "c":
        shown = [np.abs(matrix) for matrix in shown]
        title = f"|{title}|"
    peaks = [float(np.abs(matrix).max()) for matrix in shown]
    peak = min(max(peaks), _MOST_PEAK * float(np.median(peaks))) or max(peaks) or 1.0
    norm = Normalize(-peak, peak)
    colours = "RdBu_r"
    if by_roots:
        norm = FuncNorm((_signed_root, _signed_square), -peak, peak)
    elif min(matrix.min() for matrix in shown) >= 0:
        norm = Normalize(0, peak)
        colours = "gray"
    for panel, matrix in zip(panels, shown, strict=True):
        image = panel.imshow(
            matrix, colours, norm, aspect="auto", interpolation="nearest"
        )
        panel.set(xticks=[], yticks=[])

    extend = "both" if peak < max(peaks) else "neither"
    box = panels[-1].inset_axes(_BAR_BOX)
    bar = box.figure.colorbar(image, cax=box, label=title, extend=extend)
    if by_roots:
        bar.set_ticks([-peak, -peak / 4, 0, peak / 4, peak])
        bar.formatter = StrMethodFormatter("{x:.3g}")
    box.tick_params(labelsize=7)


def _mark(axis: Any, labels: Labels | None, length: int, title: str) -> None:
    """The title of an image's axis, and its first and last label."""
    ends = sorted({0, length - 1})
    names = [short(labels[end] if labels else end) for end in ends]
    axis.set_ticks(ends, names, fontsize=7, parse_math=False)
    if labels and labels.title is not None:
        title = short(labels.title)
    axis.set_label_text(title, fontsize="small", parse_math=False)
