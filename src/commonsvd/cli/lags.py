"""`commonsvd lags`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from commonsvd.cli.command import command, group
from commonsvd.cli.options import Plot, check_model_path
from commonsvd.cli.reading import Reading, reading_options
from commonsvd.cli.report import Report
from commonsvd.errors import InputError

app = group()


@command(app)
@reading_options()
def lags(
    signal: Annotated[
        Path, Argument(help="A series: .mat, .wav, .csv, .npy and the like.")
    ],
    reading: Reading,
    rate: Annotated[
        float | None, Option(help="Samples a second. A sound file gives its own.")
    ] = None,
    times: Annotated[
        str | None,
        Option(
            help="Column or variable of the file's times, or none. Found by its values "
            "by default."
        ),
    ] = None,
    second: Annotated[
        Path | None, Option(help="File of a second series, taken at the later time.")
    ] = None,
    second_key: Annotated[
        str | None, Option(help="Variable of the second series.")
    ] = None,
    second_column: Annotated[
        str | None, Option(help="Column or channel of the second series.")
    ] = None,
    max_lag: Annotated[
        int | None,
        Option(help="The largest lag, in samples. Suits the length by default."),
    ] = None,
    degree: Annotated[int, Option(help="How many polynomials of the ranks.")] = 10,
    lines: Annotated[
        int, Option(min=1, help="The most lines to list, and the most resonances.")
    ] = 10,
    max_frequency: Annotated[
        float | None, Option(help="List and draw only what lies up to here.")
    ] = None,
    mark: Annotated[
        list[str] | None,
        Option(help="An expected frequency: 107.3 or outer=107.3. Repeatable."),
    ] = None,
    lag: Annotated[
        int | None,
        Option(help="Lag of the figure's joint density. The strongest by default."),
    ] = None,
    plot: Plot = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="Save the analysis to this .npz file."),
    ] = None,
) -> Report:
    """Find what recurs in a signal: features over the lag, spectral lines and
    resonances.
    """
    import commonsvd as cs
    from commonsvd.cli.inputs.signals import read_signal
    from commonsvd.engine.checks import check_positive
    from commonsvd.io.output.figures import write_figure

    highest = float("inf")
    if max_frequency is not None:
        highest = check_positive(max_frequency, "--max-frequency")
    if rate is not None:
        check_positive(rate, "--rate")
    markers = dict(map(_parse_marker, mark or []))
    check_model_path(output)
    signals = [read_signal(signal, rate, times=times, **reading)]
    if second or second_key or second_column:
        second_reading = reading | {
            "key": second_key or reading.get("key"),
            "columns": second_column or reading.get("columns"),
        }
        second_file = second or signal
        signals.append(read_signal(second_file, rate, times=times, **second_reading))
    notes = [note for one in signals for note in one.notes]
    file_rates = {one.rate for one in signals if one.rate}
    if len(file_rates) > 1:
        raise InputError(
            f"{signal} and {second} have different sample rates: resample one of them"
        )
    if rate is None and not file_rates:
        notes.append(
            "frequencies are in cycles a sample: give the samples a second with --rate "
            "to get them in Hz"
        )
    if rate is None:
        rate = next(iter(file_rates), 1.0)

    analysis = _fitted(
        signals, signal, sample_rate=rate, max_lag=max_lag, degree=degree
    )
    if max(markers.values(), default=0) > analysis.sample_rate / 2:
        raise InputError(
            f"a --mark is above half the sample rate ({analysis.sample_rate:g}): give "
            "--rate"
        )
    if plot:
        title = " and ".join(one.name for one in signals)
        figure = cs.plot.lags(
            analysis, markers=markers, lag=lag, max_frequency=max_frequency, title=title
        )
        write_figure(plot, figure)
    if output:
        cs.save(analysis, output)
    peaks = [peak for peak in analysis.peaks_ if peak.frequency <= highest]
    resonances = [one for one in analysis.resonances_ if one.frequency <= highest]
    expected = [
        _beside_nearest(name, frequency, analysis.peaks_)
        for name, frequency in markers.items()
    ]
    return {
        "series": [one.name for one in signals],
        "samples": len(signals[0].values),
        **_summary(analysis),
        "notes": notes or None,
        "lines": [vars(peak) for peak in peaks[:lines]],
        "resonances": [_resonance_row(one) for one in resonances[:lines]],
        "expected": expected or None,
    }


def _fitted(signals: list[Any], path: Path, **settings: Any) -> Any:
    """The analysis of one series or two. Its refusals name the file."""
    from commonsvd.applications.lags.analysis import LagModel

    analysis = LagModel(**settings)
    try:
        analysis.fit(*(one.values for one in signals))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return analysis


def _summary(analysis: Any) -> Report:
    return {
        "sample_rate": analysis.sample_rate,
        "frequency_unit": analysis.frequency_unit_,
        "max_lag": len(analysis.lags_),
        "significant_lags": len(analysis.significant_lags_),
        "feature_shares": analysis.explained_variance_ratio_.round(4),
        "basis_functions": analysis.parity_[0],
        "verdict": analysis.verdict_,
    }


def _resonance_row(resonance: Any) -> Report:
    """Tables are printed without titles, so the first column says what this is."""
    return {"kind": "resonance", **vars(resonance)}


def _parse_marker(text: str) -> tuple[str, float]:
    from commonsvd.engine.checks import check_positive

    name, _, value = text.rpartition("=")
    try:
        return name or value, check_positive(float(value), "--mark")
    except ValueError:
        raise InputError(
            f"--mark is {text!r}: give a frequency above zero, such as 107.3 or "
            "outer=107.3"
        ) from None


def _beside_nearest(name: str, frequency: float, peaks: list[Any]) -> Report:
    """An expected frequency beside the spectral line that is nearest to it."""
    row: Report = {
        "marker": name,
        "frequency": frequency,
        "nearest_line": None,
        "off_by_percent": None,
        "strength": None,
    }
    if peaks:
        nearest = min(peaks, key=lambda peak: abs(peak.frequency - frequency))
        percent = 100 * (nearest.frequency / frequency - 1)
        row["nearest_line"] = nearest.frequency
        row["off_by_percent"] = round(percent, 2) + 0.0  # the sum turns -0.0 into 0.0
        row["strength"] = nearest.strength
    return row
