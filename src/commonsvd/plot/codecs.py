"""Rate-distortion curves."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from commonsvd.plot.canvas import canvas

if TYPE_CHECKING:
    from commonsvd.applications.codec.comparison import Comparison


def rate_distortion(comparison: "Comparison", *, ax: Any = None) -> Figure:
    """PSNR against bits per pixel for each codec. Higher and further left is better.

    A point is the mean PSNR and the geometric mean size of the images at one setting, so that each image counts
    alike, as it does in a BD-rate. A setting that keeps an image exactly has no PSNR and is not drawn.

    Args:
        comparison: What `commonsvd.compare_codecs` returned.
        ax: Axes to draw on.

    Examples:
        >>> import commonsvd as cs
        >>> from skimage import data
        >>> len(rate_distortion(cs.compare_codecs({}, [data.coins()], peers=["JPEG"])).axes[0].lines)
        1
    """
    figure, axes = canvas(ax, size=(7, 4.5))
    panel, lines = axes[0, 0], []
    for points in comparison.curves.values():
        sizes, qualities = (
            np.exp(np.log(points[..., 0]).mean(axis=0)),
            points[..., 1].mean(axis=0),
        )
        lines += panel.plot(
            sizes,
            np.where(np.isfinite(qualities), qualities, np.nan),
            marker="o",
            markersize=4,
        )
    panel.set(xscale="log", xlabel="bits per pixel", ylabel="PSNR (dB)")
    panel.xaxis.set(
        major_locator=LogLocator(subs=(1, 2, 5)),
        major_formatter=StrMethodFormatter("{x:g}"),
        minor_formatter=NullFormatter(),
    )
    panel.grid(alpha=0.3)
    for text in panel.legend(
        lines, list(comparison.curves), loc="lower right"
    ).get_texts():
        text.set_parse_math(False)
    return figure
