"""The report of a lag analysis."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from commonsvd.applications.estimator import check_is_fitted
from commonsvd.engine.checks import check_positive
from commonsvd.errors import InputError
from commonsvd.plot.canvas import canvas

if TYPE_CHECKING:
    from commonsvd.applications.lags.analysis import LagModel

_SHOWN = 4
_COLOURS = {"even": "tab:purple", "odd": "tab:green"}
_LAYOUT = [
    *([f"polynomial {k}", f"common {k}", *[f"curve {k}"] * 4] for k in range(_SHOWN)),
    ["functions"] * 2 + ["spectrum"] * 3 + ["density"],
]


def lags(
    analysis: "LagModel",
    *,
    markers: Mapping[str, float] | Iterable[float] = (),
    lag: int | None = None,
    max_frequency: float | None = None,
    title: str | None = None,
    ax: Any = None,
) -> Figure:
    """Draw a fitted `LagAnalysis`: its four leading features, the common basis, the spectrum and a joint density.

    Args:
        analysis: The fitted model.
        markers: Expected frequencies to mark on the spectrum, with or without names.
        lag: Where to show the joint density, in samples. By default `analysis.strongest_lag_`.
        max_frequency: Where the spectrum's axis ends.
        title: Put before the verdict, above the figure.
        ax: One axes, whose place the report takes.

    >>> import commonsvd as cs
    >>> figure = lags(cs.LagAnalysis(100).fit(np.sin(np.arange(2000))), markers={"motor": 16})
    """
    check_is_fitted(analysis)
    lag = analysis.strongest_lag_ if lag is None else lag
    density = analysis.density(lag)
    named = (
        list(markers.items())
        if isinstance(markers, Mapping)
        else [(f"{value:g}", value) for value in markers]
    )
    for name, value in named:
        if check_positive(value, f"marker {name}") > analysis.sample_rate / 2:
            raise InputError(
                f"marker {name} is above half the sample rate ({analysis.sample_rate:g}): give the rate"
            )
    figure, axes = canvas(ax, size=(14, 11))
    panel = figure.add_subfigure(axes[0, 0].get_subplotspec())
    axes[0, 0].remove()
    parts = panel.subplot_mosaic(_LAYOUT, height_ratios=[1] * _SHOWN + [1.5])  # type: ignore[arg-type]
    _draw_features(parts, analysis)
    _draw_functions(parts["functions"], analysis)
    _draw_spectrum(parts["spectrum"], analysis, named, max_frequency)
    _draw_density(parts["density"], density, lag)
    panel.suptitle(
        f"{title}: {analysis.verdict_}" if title else analysis.verdict_,
        parse_math=False,
    )
    return figure


def _draw_features(parts: dict[Any, Any], analysis: "LagModel") -> None:
    features, count = analysis.features_, min(_SHOWN, len(analysis.eigenmatrices_))
    for k in range(count, _SHOWN):
        for kind in ("polynomial", "common", "curve"):
            parts[f"{kind} {k}"].remove()
    for k, matrix in enumerate(analysis.eigenmatrices_[:count]):
        common = analysis.basis_.U.T @ matrix @ analysis.basis_.V
        for kind, values in (("polynomial", matrix), ("common", common)):
            parts[f"{kind} {k}"].imshow(values, cmap="RdBu_r", vmin=-1, vmax=1)
            parts[f"{kind} {k}"].set(xticks=[], yticks=[])
        parts[f"polynomial {k}"].set_ylabel(
            f"feature {k + 1}: {analysis.explained_variance_ratio_[k]:.1%}"
        )
        curve, band = parts[f"curve {k}"], analysis.bands_[:, k]
        curve.fill_between(analysis.lags_, -band, band, color="0.8", linewidth=0)
        curve.plot(analysis.lags_, features[:, k], linewidth=0.7)
        curve.set_xlim(0, analysis.lags_[-1])
    parts["polynomial 0"].set_title("In polynomials")
    parts["common 0"].set_title("In the common basis")
    parts["curve 0"].set_title("Over the lag (grey: within chance)")
    parts[f"curve {count - 1}"].set_xlabel("lag (samples)")


def _draw_functions(ax: Any, analysis: "LagModel") -> None:
    first, second = (functions[:, :_SHOWN] for functions in analysis.functions_)
    quantiles = (np.arange(len(first)) + 0.5) / len(first)
    for k, values in enumerate(first.T):
        ax.plot(
            quantiles, values, color=f"C{k}", label=f"{k + 1}: {analysis.parity_[0][k]}"
        )
    if not np.array_equal(first, second):
        for k, values in enumerate(second.T):
            ax.plot(
                quantiles,
                values,
                "--",
                color=f"C{k}",
                label=f"{k + 1} of y: {analysis.parity_[1][k]}",
            )
    ax.set(
        title="Leading functions of the common basis", xlabel="quantile", xlim=(0, 1)
    )
    ax.legend(fontsize="small", ncols=2)


def _draw_spectrum(
    ax: Any,
    analysis: "LagModel",
    markers: list[tuple[str, float]],
    limit: float | None,
) -> None:
    limit = min(
        analysis.sample_rate / 2,
        np.inf if limit is None else check_positive(limit, "max_frequency"),
    )
    shown = analysis.frequencies_ <= limit
    ax.plot(
        analysis.frequencies_[shown],
        analysis.spectrum_[shown],
        color="0.3",
        linewidth=0.8,
    )
    peaks = [peak for peak in analysis.peaks_ if peak.frequency <= limit][:5]
    for peak in peaks:
        top = (
            peak.frequency,
            np.interp(peak.frequency, analysis.frequencies_, analysis.spectrum_),
        )
        ax.plot(*top, ".", color=_COLOURS[peak.parity])
        style: dict[str, Any] = {
            "color": _COLOURS[peak.parity],
            "fontsize": "small",
            "rotation": 90,
        }
        ax.annotate(
            f"{peak.frequency:.4g} {peak.parity}",
            top,
            (2, 3),
            textcoords="offset points",
            **style,
        )
    resonances = [one for one in analysis.resonances_ if one.frequency <= limit][:5]
    for k, one in enumerate(resonances):
        edges = one.frequency - one.width / 2, one.frequency + one.width / 2
        ax.axvspan(
            *edges,
            color="tab:orange",
            alpha=0.25,
            zorder=0,
            label=None if k else "resonance",
        )
    if resonances:
        ax.legend(fontsize="small")
    for name, frequency in markers:
        ax.axvline(frequency, color="tab:red", linestyle=":", linewidth=1, zorder=0)
        style = {
            "color": "tab:red",
            "fontsize": "small",
            "rotation": 90,
            "ha": "right",
            "va": "top",
        }
        ax.annotate(
            name,
            (frequency, 0.98),
            xycoords=("data", "axes fraction"),
            parse_math=False,
            **style,
        )
    ax.set(
        title="Spectral lines and resonances",
        xlabel=f"frequency ({analysis.frequency_unit_})",
        ylabel="strength",
    )
    ax.set(xlim=(0, limit), ylim=(0, 1.45 * analysis.spectrum_[shown].max()))


def _draw_density(ax: Any, density: np.ndarray, lag: int) -> None:
    reach = max(
        float(np.quantile(np.abs(density - 1), 0.98)), 0.5
    )  # so that noise stays pale
    image = ax.imshow(
        density.T,
        origin="lower",
        extent=(0, 1, 0, 1),
        cmap="RdBu_r",
        vmin=1 - reach,
        vmax=1 + reach,
    )
    ax.figure.colorbar(image, ax=ax, location="bottom")
    ax.set(
        title=f"Density at lag {lag}",
        xlabel="earlier quantile",
        ylabel="later quantile",
    )
