"""`commonsvd separate`."""

import warnings
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from commonsvd.cli.command import command, group
from commonsvd.cli.options import (
    Device,
    OptionalOutput,
    Plot,
    Scheduler,
    check_model_path,
)
from commonsvd.cli.reading import Reading, reading_options
from commonsvd.cli.report import Report, table_rows
from commonsvd.errors import AccuracyWarning, InputError

app = group()

_DRAWN = 16  # sources in the figure
_PEAK = 0.9  # of full scale, which leaves room for a player's resampling


@command(app)
@reading_options(labels=True)
def separate(
    signal: Annotated[
        list[Path],
        Argument(
            help="A sound file, table or array with a channel in each column; or a "
            "sound file for each microphone."
        ),
    ],
    reading: Reading,
    components: Annotated[
        int | None,
        Option(
            "--components",
            "--sources",
            "-k",
            min=1,
            help="How many sources. By default one for each independent channel.",
        ),
    ] = None,
    method: Annotated[
        str,
        Option(help="auto, loudness, spectrum, sobi, or distribution (also jade)."),
    ] = "auto",
    exclude: Annotated[
        str | None,
        Option(
            help="Write the channels without these sources: numbers from 1, as 1,3."
        ),
    ] = None,
    split: Annotated[
        bool,
        Option("--split", help="Write a sound file for each: out.1.wav and so on."),
    ] = False,
    transpose: Annotated[
        bool, Option("--transpose", help="The file has a channel in each row.")
    ] = False,
    rate: Annotated[
        float | None, Option(help="Samples a second. A sound file gives its own.")
    ] = None,
    block_length: Annotated[
        int | None, Option(min=1, help="Samples over which loudness is steady.")
    ] = None,
    max_lag: Annotated[
        int | None, Option(min=1, help="The largest lag for spectra, in samples.")
    ] = None,
    output: OptionalOutput = None,
    saved_model: Annotated[
        Path | None, Option("--model", help="Save the fitted model, for --using.")
    ] = None,
    using: Annotated[
        Path | None, Option(help="Take the filters of this saved model, and fit none.")
    ] = None,
    plot: Plot = None,
    device: Device = "cpu",
    scheduler: Scheduler = None,
) -> Report:
    """Separate mixed signals into their sources, or remove some of those.

    An .npz, .mat, .h5 or .nc output also gets the filters and patterns.
    """
    from commonsvd.applications.separation.separating import Options
    from commonsvd.cli.inputs.recordings import read_channels
    from commonsvd.cli.inputs.sources import source_of
    from commonsvd.engine.checks import computed

    options = Options(components, method, block_length, max_lag)
    if using and (options != Options() or saved_model):
        raise InputError("--using fits nothing: leave out --model and a fit's options")
    if exclude is not None and not output:
        raise InputError("--exclude writes the cleaned channels: give --output")
    _check_output(output, split)
    check_model_path(saved_model)
    channels = read_channels(signal, reading, transpose)
    rate = _rate(rate, channels.rate, output)
    loaded = channels.loaded
    found = _saved(using, channels, reading) if using else None
    rows = source_of(loaded.values, channels.title, scheduler)
    if found is None:
        found = _fitted(rows, options)
    left_out = _parse_sources(exclude, len(found.filters))

    sources = computed(found.sources(rows)) if output or plot else None
    written = None
    if output:
        values = sources
        if left_out is not None:
            values = computed(found.without(rows, left_out))
        if _is_sound(output):
            inputs = [*signal, *filter(None, [using])]
            sounds = _sounds(output, values, left_out is None, split, inputs, loaded)
            written = _write_sounds(sounds, rate)
        else:
            _write_arrays(output, values, left_out is None, found, loaded)
    if saved_model:
        _save(saved_model, found, options, loaded)
    if plot:
        _draw(plot, found, sources, loaded, rate)

    table = {
        "source": range(1, len(found.filters) + 1),
        "variance_share": found.shares,
        "method": found.methods,
    }
    return {
        **found.describe(first=1),
        "samples": len(loaded.values),
        "notes": loaded.notes or None,
        "output": written if split else output,
        "components": table_rows(table),
    }


def _is_sound(output: Path | None) -> bool:
    from commonsvd.io.output.sound_output import SOUND_FORMATS

    return output is not None and output.suffix.lower() in SOUND_FORMATS


def _check_output(output: Path | None, split: bool) -> None:
    from commonsvd.io.output.writing import check_output

    if _is_sound(output):
        return
    if split:
        raise InputError("--split writes sound files: give --output a name in .wav")
    if output:
        try:
            check_output(output)
        except InputError as error:
            raise InputError(f"{error}; or for sound, .wav, .flac or .aiff") from error


def _rate(given: float | None, own: float | None, output: Path | None) -> Any:
    from commonsvd.engine.checks import check_positive

    if given is None:
        if own is None and _is_sound(output):
            raise InputError(f"{output} needs the samples a second: give --rate")
        return own
    if own not in (None, given):
        raise InputError(f"--rate is {given:g}, but the sound's own rate is {own:g}")
    return check_positive(given, "--rate")


def _parse_sources(text: str | None, count: int) -> list[int] | None:
    """Positions from 0, for numbers from 1."""
    if text is None:
        return None
    numbers = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and 1 <= int(part) <= count for part in numbers):
        raise InputError(
            f"--exclude is {text!r}: give numbers from 1 to {count}, with commas"
        )
    return [int(part) - 1 for part in numbers]


def _fitted(rows: Any, options: Any) -> Any:
    from commonsvd.applications.separation import separating
    from commonsvd.basis.refine.search import Search

    if rows.item_shape[0] < 2:
        raise InputError(
            f"{rows.name} has one channel: it takes at least one for each source"
        )
    search = Search("auto", 1, separating.TOL, separating.MAX_ITER, 0)
    found = separating.separate(rows, options, search, "give --transpose")
    if found.ties:
        message = separating.tie_message(found, options.method, first=1)
        warnings.warn(message, AccuracyWarning, stacklevel=1)
    return found


def _saved(path: Path, channels: Any, reading: Reading) -> Any:
    """The model's result. The recording's channels are put in its order."""
    import commonsvd as cs
    from commonsvd.cli.inputs.samples import choose_fitted_columns
    from commonsvd.estimators.fitted_labels import fitted_labels

    model = cs.load(path)
    if not isinstance(model, cs.SourceSeparation):
        raise InputError(f"{path} holds no separation: make one with separate --model")
    (fitted,) = fitted_labels(model) or (None,)
    listed = reading["columns"] is not None
    choose_fitted_columns(channels.loaded, fitted, channels.title, listed=listed)
    count = channels.loaded.values.shape[1]
    if count != model.n_features_in_:
        raise InputError(
            f"{channels.title} has {count} channels and {path} takes "
            f"{model.n_features_in_}: give --columns"
        )
    return model.result_


def _save(path: Path, found: Any, options: Any, loaded: Any) -> None:
    import numpy as np

    import commonsvd as cs
    from commonsvd.cli.linalg.saved_models import save_fitted

    fields = {"result_": found, "_example": np.empty(0)}
    save_fitted(path, cs.SourceSeparation(**vars(options)), fields, loaded)


def _sounds(
    output: Path,
    values: Any,
    are_sources: bool,
    split: bool,
    inputs: list[Path],
    loaded: Any,
) -> dict[Path, Any]:
    """The samples of each file. Sources have no level of their own; channels do."""
    peaks = abs(values).max(axis=0)
    if are_sources:
        values = values * (_PEAK / (peaks + (peaks == 0)))
    elif peaks.max() > 1:
        values = values * (_PEAK / peaks.max())
        loaded.notes.append(f"scaled by {_PEAK / peaks.max():.3g}, so as not to clip")
    if not split:
        return {output: values}
    sounds = {
        output.with_suffix(f".{number}{output.suffix}"): column[:, None]
        for number, column in enumerate(values.T, 1)
    }
    for path in sounds:
        if path.exists() and any(map(path.samefile, inputs)):
            raise InputError(
                f"{path} is one of the inputs and would be lost: choose another "
                "output name"
            )
    return sounds


def _write_sounds(sounds: dict[Path, Any], rate: float) -> list[Path]:
    from commonsvd.io.output.sound_output import write_sounds

    write_sounds(sounds, rate)
    return list(sounds)


def _write_arrays(
    output: Path, values: Any, are_sources: bool, found: Any, loaded: Any
) -> None:
    from commonsvd.io.files.names import by_field, loaded_naming
    from commonsvd.io.output.writing import ARCHIVE_ENDINGS, write_array, write_arrays

    if not are_sources:
        write_array(output, values, **loaded_naming(loaded, "row", "column"))
        return
    names = [f"source {number + 1}" for number in range(values.shape[1])]
    naming = {"column_names": names, **loaded_naming(loaded, "row")}
    if output.suffix.lower() not in ARCHIVE_ENDINGS:
        write_array(output, values, **naming)
        return
    by_channel = {"row_names": loaded.column_names, "row_title": loaded.column_title}
    namings = {
        "sources": naming,
        "filters": loaded_naming(loaded, "column"),
        "patterns": by_channel,
        "mean": by_channel,
    }
    arrays = {name: getattr(found, name) for name in ("filters", "patterns", "mean")}
    write_arrays(output, {"sources": values, **arrays}, **by_field(namings))


def _draw(path: Path, found: Any, sources: Any, loaded: Any, rate: Any) -> None:
    from commonsvd.engine.labels.axis import labels_from_file
    from commonsvd.io.output.figures import write_figure
    from commonsvd.plot.separated import draw_sources

    names = labels_from_file(loaded.column_names, loaded.column_title)
    write_figure(path, draw_sources(found, sources, names, _DRAWN, rate, first=1))
