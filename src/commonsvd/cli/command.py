"""What every command shares: --json, --threads, safe outputs and one-line errors."""

import functools
import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any

import typer

from commonsvd.cli.report import Report, printable, render
from commonsvd.errors import InputError, MissingExtraError
from commonsvd.io.files.wording import naming_flags

_SHARED_PARAMETERS = [
    inspect.Parameter(
        "as_json",
        inspect.Parameter.KEYWORD_ONLY,
        annotation=Annotated[bool, typer.Option("--json", help="Print JSON.")],
        default=False,
    ),
    inspect.Parameter(
        "threads",
        inspect.Parameter.KEYWORD_ONLY,
        annotation=Annotated[int | None, typer.Option(help="The most threads to use.")],
        default=None,
    ),
]
# The parameters that name files to write, with their flags.
_WRITTEN = {
    "output": "--output",
    "plot": "--plot",
    "saved_model": "--model",
    "residuals": "--residuals",
}


def group(summary: str | None = None) -> typer.Typer:
    # Plain help keeps Rich out of the start-up.
    return typer.Typer(
        help=summary,
        rich_markup_mode=None,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )


def command(
    app: typer.Typer, name: str | None = None
) -> Callable[[Callable[..., Report]], Callable[..., Report]]:
    """Register a function that returns a report.

    Its path parameters that `_WRITTEN` lists are written, and named in the report;
    all others are read. Its parameters `device` and `scheduler`, if it has
    them, are in force while it runs.
    """

    def register(function: Callable[..., Report]) -> Callable[..., Report]:
        @functools.wraps(function)
        def run(as_json: bool, threads: int | None, **options: Any) -> None:
            with _one_line_messages(), naming_flags():
                report = _run(function, options, threads)
            typer.echo(render(report, as_json))

        # Typer reads the options from the signature and the annotations.
        own = inspect.signature(function).parameters.values()
        parameters = [*own, *_SHARED_PARAMETERS]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        app.command(name)(run)
        return function

    return register


def _run(
    function: Callable[..., Report], options: dict[str, Any], threads: int | None
) -> Report:
    """Call a command under its settings, and add its files to the report."""
    from commonsvd.engine.settings import settings

    _check_paths(options)
    device = options.get("device")
    with ExitStack() as stack:
        stack.enter_context(
            settings(threads=threads, device=device, progress=True, single_call=True)
        )
        if options.get("scheduler"):
            from commonsvd.engine.sources.cluster import connect

            stack.enter_context(connect(options["scheduler"]))
            options = {key: _absolute(value) for key, value in options.items()}
        report = function(**options)
    for key in _WRITTEN:
        if options.get(key) and not report.get(key):
            report[key] = options[key]
    return report


def _absolute(option: Any) -> Any:
    """Workers have their own current folder, where a name may mean another file."""
    if isinstance(option, list):
        return [_absolute(item) for item in option]
    if isinstance(option, Path):
        return option.absolute()
    return option


def _say(kind: str, message: object) -> None:
    typer.echo(f"{kind}: {printable(str(message))}", err=True)


def _show_warning(message: Warning | str, *_place: Any, **_options: Any) -> None:
    _say("warning", message)


@contextmanager
def _one_line_messages() -> Iterator[None]:
    """Print warnings and expected errors without a traceback. An error exits with 1."""
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            yield
        except (InputError, MissingExtraError) as error:
            _say("error", error)
        except OSError as error:
            if error.filename:
                _say("error", f"{error.filename}: {error.strerror}")
            else:
                _say("error", error)
        except MemoryError as error:
            _say("error", f"out of memory ({error}): use a smaller input or rank")
        else:
            return
    raise typer.Exit(1)


def _input_paths(options: dict[str, Any]) -> list[Path]:
    paths: list[Path] = []
    for key, value in options.items():
        if key not in _WRITTEN:
            items = value if isinstance(value, list) else [value]
            paths += [item for item in items if isinstance(item, Path)]
    return paths


def _check_paths(options: dict[str, Any]) -> None:
    """Refuse at once an output that cannot be written or would replace an input."""
    from commonsvd.io.output.figures import check_figure_path

    inputs = _input_paths(options)
    outputs = {flag: options[key] for key, flag in _WRITTEN.items() if options.get(key)}
    for path in inputs:
        if not path.exists():
            raise InputError(f"{path} does not exist: check the name")
    if options.get("plot"):
        check_figure_path(options["plot"])
    for first, second in combinations(outputs, 2):
        if outputs[first].resolve() == outputs[second].resolve():
            raise InputError(
                f"{first} and {second} are both {outputs[first]}: give them different "
                "names"
            )
    for output in outputs.values():
        if not output.parent.is_dir():
            raise InputError(
                f"cannot write {output}: the folder {output.parent} does not exist"
            )
        if output.exists() and any(_is_part_of(output, path) for path in inputs):
            raise InputError(
                f"{output} is one of the inputs and would be lost: choose another "
                "output name"
            )


def _is_part_of(output: Path, given: Path) -> bool:
    from commonsvd.io.stored.models import is_model

    # A model kept beside the images that it was fitted on may be fitted again.
    within = given.resolve() in (*output.resolve().parents, output.parent.resolve())
    return output.samefile(given) or (within and not is_model(output))
