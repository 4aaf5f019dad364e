"""Rate-distortion curves."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from commonsvd.plot.canvas import one_panel

if TYPE_CHECKING:
    from commonsvd.applications.codec.comparison import Comparison


def rate_distortion(comparison: "Comparison", *, ax: Axes | None = None) -> Figure:
    """Draw PSNR against bits per pixel for each codec.

    Higher and further left is better. A point is the mean PSNR and the geometric mean
    size of the images at one setting, so that each image counts alike, as it does in a
    BD-rate. A setting that keeps an image exactly has no PSNR and is not drawn.

    Parameters
    ----------
    comparison : Comparison
        What `commonsvd.compare_codecs` returned.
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
    >>> from skimage import data
    >>> comparison = cs.compare_codecs({}, [data.coins()], peers=["JPEG"])
    >>> len(cs.plot.rate_distortion(comparison).axes[0].lines)
    1
    """
    figure, panel = one_panel(ax, size=(7, 4.5))
    lines = []
    for points in comparison.curves.values():
        sizes = np.exp(np.log(points[..., 0]).mean(axis=0))
        qualities = points[..., 1].mean(axis=0)
        qualities = np.where(np.isfinite(qualities), qualities, np.nan)
        lines += panel.plot(sizes, qualities, marker="o", markersize=4)
    panel.set(xscale="log", xlabel="bits per pixel", ylabel="PSNR (dB)")
    panel.xaxis.set(
        major_locator=LogLocator(subs=(1, 2, 5)),
        major_formatter=StrMethodFormatter("{x:g}"),
        minor_formatter=NullFormatter(),
    )
    panel.grid(alpha=0.3)
    legend = panel.legend(lines, list(comparison.curves), loc="lower right")
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure
