"""The paper's second and third figures. Its first is the report of a lag analysis."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from commonsvd.applications.paper.blocks import BlockStudy
from commonsvd.applications.paper.planted import NORMALIZATIONS, ONES, POWERS, Sweep
from commonsvd.plot.bases import basis
from commonsvd.plot.canvas import canvas

_ACROSS = 8  # matrices or vectors in a row, the side of a block


def _mosaic(matrices: np.ndarray) -> np.ndarray:
    """Square matrices in rows of eight, with gaps of NaN between them."""
    pitch = matrices.shape[1] + 1
    missing = -len(matrices) % _ACROSS
    padded = np.pad(matrices, ((0, missing), (0, 1), (0, 1)), constant_values=np.nan)
    grid = padded.reshape(-1, _ACROSS, pitch, pitch).swapaxes(1, 2)
    return grid.reshape(-1, _ACROSS * pitch)[:-1, :-1]


def block_bases(study: BlockStudy) -> Figure:
    """The eigenmatrices in DCT-II and in their common basis, and the vectors."""
    figure = Figure(figsize=(11, 8.6), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=[2, 1]).flat
    learned = next(iter(study.bases.values()))
    cosines = study.bases["DCT-II"]
    shown = {"DCT-II": cosines, "their common basis": learned}
    for panel, name in zip(top.subplots(1, 2), shown, strict=True):
        coefficients = shown[name].transform(study.matrices)
        image = panel.imshow(_mosaic(coefficients), cmap="RdBu_r", vmin=-1, vmax=1)
        title = f"The {len(study.matrices)} eigenmatrices in {name}"
        panel.set(title=title, xticks=[], yticks=[], facecolor="0.6")
    top.colorbar(image, ax=top.axes, shrink=0.7)
    basis(learned, reference=cosines.U, label="DCT-II", ax=bottom.subplots(2, _ACROSS))
    return figure


def power_sweep(sweep: Sweep) -> Figure:
    """The score against p, for each normalisation (row) and number of ones (column)."""
    figure, axes = canvas(None, len(NORMALIZATIONS), len(ONES), (14, 5.6))
    highest = 1.05 * sweep.refined.max()
    for row, column in np.ndindex(axes.shape):
        panel = axes[row, column]
        _draw_draws(panel, sweep.common[column, :, row], "tab:blue", "common SVD")
        _draw_draws(panel, sweep.refined[column, :, row], "tab:red", "refined from it")
        panel.axhline(
            1, color="0.4", linewidth=0.8, linestyle=":", label="planted basis"
        )
        title = f"o = {ONES[column]}"
        panel.set(xscale="log", ylim=(0, highest), title=title, xlabel="p")
        panel.set_xticks(POWERS, [f"{power:g}" for power in POWERS])
        panel.minorticks_off()
        treatment = "with A − r cᵀ" if NORMALIZATIONS[row] else "not normalised"
        panel.set_ylabel(f"score, {treatment}")
        panel.label_outer()
    handles, names = axes[0, 0].get_legend_handles_labels()
    figure.legend(handles, names, loc="outside upper center", ncols=3, frameon=False)
    return figure


def _draw_draws(panel: Axes, scores: np.ndarray, colour: str, name: str) -> None:
    """Scores of shape (draws, powers) as dots, and their mean as a line."""
    panel.plot(POWERS, scores.T, ".", color=colour, alpha=0.25, markersize=4)
    panel.plot(POWERS, scores.mean(axis=0), color=colour, label=name)
