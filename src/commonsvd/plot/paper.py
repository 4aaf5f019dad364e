"""The paper's second and third figures. Its first is the report of a lag analysis."""

import numpy as np
from matplotlib.figure import Figure

from commonsvd.applications.paper.blocks import BlockStudy
from commonsvd.applications.paper.planted import NORMALIZATIONS, ONES, POWERS, Sweep
from commonsvd.plot.bases import basis
from commonsvd.plot.canvas import canvas


def _mosaic(matrices: np.ndarray) -> np.ndarray:
    """Square matrices in rows of eight, with a gap around each."""
    side = matrices.shape[1] + 1
    padded = np.pad(
        matrices, ((0, -len(matrices) % 8), (0, 1), (0, 1)), constant_values=np.nan
    )
    return (
        padded.reshape(-1, 8, side, side).swapaxes(1, 2).reshape(-1, 8 * side)[:-1, :-1]
    )


def block_bases(study: BlockStudy) -> Figure:
    """The eigenmatrices in DCT-II and in their common basis, above the vectors of both."""
    figure = Figure(figsize=(11, 8.6), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=[2, 1]).flat
    learned, cosines = next(iter(study.bases.values())), study.bases["DCT-II"]
    for panel, shown, name in zip(
        top.subplots(1, 2),
        (cosines, learned),
        ("DCT-II", "their common basis"),
        strict=True,
    ):
        image = panel.imshow(
            _mosaic(shown.transform(study.matrices)), cmap="RdBu_r", vmin=-1, vmax=1
        )
        panel.set(
            title=f"The {len(study.matrices)} eigenmatrices in {name}",
            xticks=[],
            yticks=[],
            facecolor="0.6",
        )
    top.colorbar(image, ax=top.axes, shrink=0.7)
    basis(learned, reference=cosines.U, label="DCT-II", ax=bottom.subplots(2, 8))
    return figure


def power_sweep(sweep: Sweep) -> Figure:
    """The score against p: a column for each number of ones, and a row with and without the normalisation."""
    figure, axes = canvas(None, len(NORMALIZATIONS), len(ONES), (14, 5.6))
    for row, column in np.ndindex(axes.shape):
        panel = axes[row, column]
        for scores, colour, name in (
            (sweep.common, "tab:blue", "common SVD"),
            (sweep.refined, "tab:red", "refined from it"),
        ):
            panel.plot(
                POWERS,
                scores[column, :, row].T,
                ".",
                color=colour,
                alpha=0.25,
                markersize=4,
            )
            panel.plot(
                POWERS, scores[column, :, row].mean(axis=0), color=colour, label=name
            )
        panel.axhline(
            1, color="0.4", linewidth=0.8, linestyle=":", label="planted basis"
        )
        panel.set(
            xscale="log",
            ylim=(0, 1.05 * sweep.refined.max()),
            title=f"o = {ONES[column]}",
            xlabel="p",
        )
        panel.set_xticks(POWERS, [f"{power:g}" for power in POWERS])
        panel.minorticks_off()
        panel.set_ylabel(
            "score, with A − r cᵀ" if NORMALIZATIONS[row] else "score, not normalised"
        )
        panel.label_outer()
    figure.legend(
        *axes[0, 0].get_legend_handles_labels(),
        loc="outside upper center",
        ncols=3,
        frameon=False,
    )
    return figure
