"""Figures of a basis: its functions, its spectra, and what it does to matrices."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from commonsvd.basis.model.basis import Basis
from commonsvd.engine.checks import as_array, check_count
from commonsvd.engine.labels.containers import unwrapped
from commonsvd.engine.labels.matching import matched
from commonsvd.kernels.arrays import to_numpy
from commonsvd.plot.canvas import canvas
from commonsvd.plot.labelled import mark_labels, places_of

_LEFT, _RIGHT, _REFERENCE = "tab:blue", "tab:green", "tab:orange"
_TICKS = 8


def basis(
    basis: Basis,
    count: int = 8,
    *,
    reference: Any = None,
    label: str = "reference",
    ax: Any = None,
) -> Figure:
    """The first `count` vectors of U (top row) and V (bottom row) as curves, over the labels of the set if it had any.

    Args:
        basis: What to draw. Here and in the other figures, a fitted `CommonSVD` will do.
        count: The most vectors to show.
        reference: Columns to draw beneath them, such as DCT-II.
        label: The reference's name.
        ax: 2×count axes.
    """
    basis = getattr(basis, "basis_", basis)
    count = min(check_count(count, "count"), max(basis.rank))
    label = label.replace("$", r"\$")
    figure, axes = canvas(ax, 2, count, (1.4 * count + 1, 3))
    sides = (
        ("u", basis.U, basis.row_labels, _LEFT),
        ("v", basis.V, basis.column_labels, _RIGHT),
    )
    for row, (name, vectors, labels, colour) in zip(axes, sides, strict=True):
        places = places_of(labels, len(vectors))
        order = np.argsort(places, kind="stable")
        places, vectors = places[order], to_numpy(vectors)[order, :count]
        for index, (panel, vector) in enumerate(zip(row, vectors.T, strict=False)):
            if (
                reference is not None
                and len(reference) == len(vector)
                and index < len(reference[0])
            ):
                other = to_numpy(reference)[order, index]
                panel.plot(
                    places,
                    other * np.copysign(1, other @ vector),
                    color=_REFERENCE,
                    linewidth=3.5,
                    label=label,
                )
            panel.axhline(0, color="0.85", linewidth=0.8, zorder=0)
            panel.plot(
                places,
                vector,
                color=colour,
                marker="." if len(vector) <= 32 else None,
                linewidth=1.2,
            )
            panel.set(title=f"${name}_{{{index}}}$", xticks=[], yticks=[])
            mark_labels(panel, labels, _TICKS)
            panel.set_ylim(np.array([-1.15, 1.15]) * np.abs(vectors).max())
        for panel in row[vectors.shape[1] :]:
            panel.set_axis_off()
    if axes[0, 0].get_legend_handles_labels()[0]:
        axes[0, 0].legend(loc="lower center", fontsize="small", frameon=False)
    return figure


def spectra(basis: Basis, *, ax: Any = None) -> Figure:
    """The eigenvalues of L and R as shares of their sum, with the rank marked."""
    basis = getattr(basis, "basis_", basis)
    figure, ((panel,),) = canvas(ax, size=(5, 3.5))
    values = [to_numpy(basis.left_values), to_numpy(basis.right_values)]
    if basis.diagnosis is not None:  # shares stay finite where the values overflow
        values = [basis.diagnosis.left.shares, basis.diagnosis.right.shares]
    for name, side, rank, colour in zip(
        ("left (L)", "right (R)"), values, basis.rank, (_LEFT, _RIGHT), strict=True
    ):
        panel.plot(
            np.where(side > 0, side / side.sum(), np.nan),
            ".-",
            color=colour,
            label=name,
        )
        if rank < len(side):
            panel.axvline(rank - 0.5, color=colour, linestyle=":")
    panel.set(yscale="log", xlabel="vector", ylabel="share of the sum")
    if basis.energy_kept is not None and basis.rank != basis.shape:
        panel.set_title(
            f"the reconstruction keeps {basis.energy_kept:.2%} of the energy",
            fontsize="medium",
        )
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.legend(frameon=False)
    return figure


def matrices(basis: Basis, A: Any, count: int = 6, *, ax: Any = None) -> Figure:
    """`count` matrices from across a set (top row) and their coefficients (bottom row). `ax` is 2×count axes."""
    basis = getattr(basis, "basis_", basis)
    A = unwrapped(matched(A, "A", basis.expected), "A")
    chosen = np.unique(
        np.linspace(0, len(A) - 1, check_count(count, "count")).astype(int)
    ).tolist()
    before = as_array([to_numpy(A[index : index + 1])[0] for index in chosen], "A", 3)
    figure, axes = canvas(ax, 2, len(chosen), (1.5 * len(chosen) + 0.5, 3.3))
    for row, shown, name in zip(
        axes, (before, basis.transform(before)), ("before", "after"), strict=True
    ):
        for panel, matrix in zip(row, shown, strict=True):
            if name == "before" and matrix.min() >= 0:
                panel.imshow(matrix, cmap="gray", interpolation="nearest")
            else:  # square roots, or the largest coefficient would hide all others
                roots = np.sign(matrix) * np.sqrt(
                    np.abs(matrix) / (np.abs(matrix).max() or 1)
                )
                panel.imshow(
                    roots, cmap="RdBu_r", vmin=-1, vmax=1, interpolation="nearest"
                )
            panel.set(xticks=[], yticks=[])
        row[0].set_ylabel(name)
    for panel, index in zip(axes[0], chosen, strict=True):
        panel.set_title(f"matrix {index}", fontsize="small")
    return figure


def overview(
    fitted: Basis, A: Any = None, *, reference: Any = None, label: str = "reference"
) -> Figure:
    """The basis functions, the spectra and, if a set is given, some of its matrices before and after."""
    fitted = getattr(fitted, "basis_", fitted)
    figure = Figure(figsize=(12, 6.4), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False).flat
    basis(
        fitted,
        reference=reference,
        label=label,
        ax=top.subplots(2, min(8, max(fitted.rank))),
    )
    if A is None:
        spectra(fitted, ax=bottom.subplots())
        return figure
    left, right = bottom.subfigures(1, 2, width_ratios=[1, 2.2])
    spectra(fitted, ax=left.subplots())
    matrices(fitted, A, ax=right.subplots(2, min(6, len(unwrapped(A, "A")))))
    return figure
