"""The report of a lag analysis."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from commonsvd.applications.estimator import check_is_fitted
from commonsvd.engine.checks import check_positive
from commonsvd.errors import InputError
from commonsvd.plot.canvas import one_panel

if TYPE_CHECKING:
    from commonsvd.applications.lags.analysis import LagModel

_SHOWN = 4  # features, a row each
_MOST_MARKED = 5  # lines, and resonances, whose names can be read in one spectrum
_HEADROOM = 1.45  # times the highest line, for the names above the lines
_COLOURS = {"even": "tab:purple", "odd": "tab:green"}
# The density's colours span most of its deviations from 1, so that a few corners do not
# set the scale, and at least a fixed amount, so that noise stays pale.
_SPANNED_SHARE = 0.98
_LEAST_SPAN = 0.5


def _layout() -> Any:
    """The panels' names on a grid of six columns. A repeated name spans its cells."""
    rows = []
    for k in range(_SHOWN):
        rows.append([f"polynomial {k}", f"common {k}"] + [f"curve {k}"] * 4)
    rows.append(["functions"] * 2 + ["spectrum"] * 3 + ["density"])
    return rows


def lags(
    analysis: "LagModel",
    *,
    markers: Mapping[str, float] | Iterable[float] = (),
    lag: int | None = None,
    max_frequency: float | None = None,
    title: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw a fitted `LagAnalysis`.

    The report has its four leading features, the common basis, the spectrum and a
    joint density.

    Parameters
    ----------
    analysis : LagAnalysis
        The fitted model.
    markers : mapping of str to float, or iterable of float, optional
        Expected frequencies to mark on the spectrum, with or without names.
    lag : int, optional
        Where to show the joint density, in samples. By default
        `analysis.strongest_lag_`.
    max_frequency : float, optional
        Where the spectrum's axis ends.
    title : str, optional
        Put before the verdict, above the figure.
    ax : Axes, optional
        One axes, whose place the report takes.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    InputError
        If a frequency is not positive, or a marker is above half the sample rate.
    sklearn.exceptions.NotFittedError
        If the analysis is not fitted.

    Examples
    --------
    >>> import commonsvd as cs
    >>> analysis = cs.LagAnalysis(100).fit(np.sin(np.arange(2000)))
    >>> figure = cs.plot.lags(analysis, markers={"motor": 16})
    """
    check_is_fitted(analysis)
    if lag is None:
        lag = analysis.strongest_lag_
    density = analysis.density(lag)
    named = _named_markers(markers, analysis.sample_rate)

    figure, place = one_panel(ax, size=(14, 11))
    report = figure.add_subfigure(place.get_subplotspec())
    place.remove()
    panels = report.subplot_mosaic(_layout(), height_ratios=[1] * _SHOWN + [1.5])
    _draw_features(panels, analysis)
    _draw_functions(panels["functions"], analysis)
    _draw_spectrum(panels["spectrum"], analysis, named, max_frequency)
    _draw_density(panels["density"], density, lag)
    heading = f"{title}: {analysis.verdict_}" if title else analysis.verdict_
    report.suptitle(heading, parse_math=False)
    return figure


def _named_markers(
    markers: Mapping[str, float] | Iterable[float], sample_rate: float
) -> list[tuple[str, float]]:
    """Checked frequencies with their names. One without a name goes by its value."""
    if isinstance(markers, Mapping):
        named = list(markers.items())
    else:
        named = [(f"{value:g}", value) for value in markers]
    for name, value in named:
        if check_positive(value, f"marker {name}") > sample_rate / 2:
            raise InputError(
                f"marker {name} is above half the sample rate ({sample_rate:g}): give "
                "the rate"
            )
    return named


def _draw_features(panels: dict[Any, Any], analysis: "LagModel") -> None:
    """A row for each feature: its matrix in two bases, and its curve over the lag."""
    features = analysis.features_
    count = min(_SHOWN, len(analysis.eigenmatrices_))
    for k in range(count, _SHOWN):
        for kind in ("polynomial", "common", "curve"):
            panels[f"{kind} {k}"].remove()
    for k, matrix in enumerate(analysis.eigenmatrices_[:count]):
        common = analysis.basis_.U.T @ matrix @ analysis.basis_.V
        for kind, values in (("polynomial", matrix), ("common", common)):
            panels[f"{kind} {k}"].imshow(values, cmap="RdBu_r", vmin=-1, vmax=1)
            panels[f"{kind} {k}"].set(xticks=[], yticks=[])
        share = analysis.explained_variance_ratio_[k]
        panels[f"polynomial {k}"].set_ylabel(f"feature {k + 1}: {share:.1%}")
        curve = panels[f"curve {k}"]
        band = analysis.bands_[:, k]
        curve.fill_between(analysis.lags_, -band, band, color="0.8", linewidth=0)
        curve.plot(analysis.lags_, features[:, k], linewidth=0.7)
        curve.set_xlim(0, analysis.lags_[-1])
    panels["polynomial 0"].set_title("In polynomials")
    panels["common 0"].set_title("In the common basis")
    panels["curve 0"].set_title("Over the lag (grey: within chance)")
    panels[f"curve {count - 1}"].set_xlabel("lag (samples)")


def _draw_functions(ax: Any, analysis: "LagModel") -> None:
    first, second = (functions[:, :_SHOWN] for functions in analysis.functions_)
    quantiles = (np.arange(len(first)) + 0.5) / len(first)
    for k, values in enumerate(first.T):
        label = f"{k + 1}: {analysis.parity_[0][k]}"
        ax.plot(quantiles, values, color=f"C{k}", label=label)
    if not np.array_equal(first, second):
        for k, values in enumerate(second.T):
            label = f"{k + 1} of y: {analysis.parity_[1][k]}"
            ax.plot(quantiles, values, "--", color=f"C{k}", label=label)
    ax.set(
        title="Leading functions of the common basis", xlabel="quantile", xlim=(0, 1)
    )
    ax.legend(fontsize="small", ncols=2)


def _draw_spectrum(
    ax: Any,
    analysis: "LagModel",
    markers: list[tuple[str, float]],
    max_frequency: float | None,
) -> None:
    limit = analysis.sample_rate / 2
    if max_frequency is not None:
        limit = min(limit, check_positive(max_frequency, "max_frequency"))
    shown = analysis.frequencies_ <= limit
    strengths = analysis.spectrum_[shown]
    ax.plot(analysis.frequencies_[shown], strengths, color="0.3", linewidth=0.8)

    peaks = [peak for peak in analysis.peaks_ if peak.frequency <= limit]
    for peak in peaks[:_MOST_MARKED]:
        height = np.interp(peak.frequency, analysis.frequencies_, analysis.spectrum_)
        _draw_peak(ax, peak, height)
    resonances = [one for one in analysis.resonances_ if one.frequency <= limit]
    _draw_resonances(ax, resonances[:_MOST_MARKED])
    for name, frequency in markers:
        _draw_marker(ax, name, frequency)
    ax.set(
        title="Spectral lines and resonances",
        xlabel=f"frequency ({analysis.frequency_unit_})",
        ylabel="strength",
    )
    ax.set(xlim=(0, limit), ylim=(0, _HEADROOM * strengths.max()))


def _draw_peak(ax: Any, peak: Any, height: Any) -> None:
    colour = _COLOURS[peak.parity]
    ax.plot(peak.frequency, height, ".", color=colour)
    ax.annotate(
        f"{peak.frequency:.4g} {peak.parity}",
        (peak.frequency, height),
        xytext=(2, 3),
        textcoords="offset points",
        color=colour,
        fontsize="small",
        rotation=90,
    )


def _draw_resonances(ax: Any, resonances: list[Any]) -> None:
    for k, resonance in enumerate(resonances):
        low = resonance.frequency - resonance.width / 2
        high = resonance.frequency + resonance.width / 2
        label = "resonance" if k == 0 else None  # one entry in the legend
        ax.axvspan(low, high, color="tab:orange", alpha=0.25, zorder=0, label=label)
    if resonances:
        ax.legend(fontsize="small")


def _draw_marker(ax: Any, name: str, frequency: float) -> None:
    ax.axvline(frequency, color="tab:red", linestyle=":", linewidth=1, zorder=0)
    ax.annotate(
        name,
        (frequency, 0.98),
        xycoords=("data", "axes fraction"),
        parse_math=False,
        color="tab:red",
        fontsize="small",
        rotation=90,
        ha="right",
        va="top",
    )


def _draw_density(ax: Any, density: np.ndarray, lag: int) -> None:
    usual = float(np.quantile(np.abs(density - 1), _SPANNED_SHARE))
    reach = max(usual, _LEAST_SPAN)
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
