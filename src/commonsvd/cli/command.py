"""What every command shares: --json, --threads, safe outputs, and errors on one line."""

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

_SHARED = {
    "as_json": (Annotated[bool, typer.Option("--json", help="Print JSON.")], False),
    "threads": (
        Annotated[int | None, typer.Option(help="The most threads to use.")],
        None,
    ),
}
_WRITTEN = {"output": "--output", "plot": "--plot", "saved_model": "--model"}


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

    Its path parameters `output`, `plot` and `saved_model` are written, and named in the report; all others are read.
    Its parameters `device` and `scheduler`, if it has them, are in force while it runs.
    """

    def register(function: Callable[..., Report]) -> Callable[..., Report]:
        @functools.wraps(function)
        def run(as_json: bool, threads: int | None, **options: Any) -> None:
            with _one_line_messages(), naming_flags(), ExitStack() as stack:
                from commonsvd.engine.settings import settings

                _check_paths(options)
                stack.enter_context(
                    settings(
                        threads=threads,
                        device=options.get("device"),
                        progress=True,
                        single_call=True,
                    )
                )
                if options.get("scheduler"):
                    from commonsvd.engine.sources.cluster import connect

                    stack.enter_context(connect(options["scheduler"]))
                    options = {key: _absolute(value) for key, value in options.items()}
                report = function(**options)
            report |= {
                key: options[key]
                for key in _WRITTEN
                if options.get(key) and not report.get(key)
            }
            typer.echo(render(report, as_json))

        own = inspect.signature(function).parameters.values()
        shared = [
            inspect.Parameter(
                key,
                inspect.Parameter.KEYWORD_ONLY,
                annotation=annotation,
                default=default,
            )
            for key, (annotation, default) in _SHARED.items()
        ]
        run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        run.__annotations__ = {
            parameter.name: parameter.annotation for parameter in [*own, *shared]
        }
        app.command(name)(run)
        return function

    return register


def source_of(data: Any, name: str, scheduler: str | None) -> Any:
    """Data from files as a source with their labels. A cluster's workers read it for themselves."""
    from commonsvd.engine.labels.containers import labels_of, unwrapped
    from commonsvd.engine.sources.cluster import on_workers
    from commonsvd.engine.sources.inputs import as_source

    values = unwrapped(data, name)
    source = as_source(
        on_workers(values) if scheduler else values, name, len(values.shape)
    )
    source.labels = labels_of(data)
    return source


def _absolute(option: Any) -> Any:
    """Workers have their own current folder, where a relative name may mean another file."""
    if isinstance(option, list):
        return list(map(_absolute, option))
    return option.absolute() if isinstance(option, Path) else option


def _say(kind: str, message: object) -> None:
    typer.echo(f"{kind}: {printable(str(message))}", err=True)


@contextmanager
def _one_line_messages() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say("warning", message)
        try:
            yield
        except (InputError, MissingExtraError) as error:
            _say("error", error)
        except OSError as error:
            _say(
                "error",
                f"{error.filename}: {error.strerror}" if error.filename else error,
            )
        except MemoryError as error:
            _say("error", f"out of memory ({error}): use a smaller input or rank")
        else:
            return
    raise typer.Exit(1)


def _check_paths(options: dict[str, Any]) -> None:
    """Refuse, before any work is done, an output that cannot be written or would replace an input."""
    from commonsvd.io.output.figures import check_figure_path

    outputs = [options[key] for key in _WRITTEN if options.get(key)]
    given = (value for key, value in options.items() if key not in _WRITTEN)
    inputs = [
        path
        for value in given
        for path in (value if isinstance(value, list) else [value])
    ]
    inputs = [path for path in inputs if isinstance(path, Path)]
    for path in inputs:
        if not path.exists():
            raise InputError(f"{path} does not exist: check the name")
    if options.get("plot"):
        check_figure_path(options["plot"])
    for first, second in combinations(filter(options.get, _WRITTEN), 2):
        if options[first].resolve() == options[second].resolve():
            both = f"{_WRITTEN[first]} and {_WRITTEN[second]}"
            raise InputError(
                f"{both} are both {options[first]}: give them different names"
            )
    for output in outputs:
        if not output.parent.is_dir():
            raise InputError(
                f"cannot write {output}: the folder {output.parent} does not exist"
            )
        if output.exists() and any(_is_part_of(output, path) for path in inputs):
            raise InputError(
                f"{output} is one of the inputs and would be lost: choose another output name"
            )


def _is_part_of(output: Path, given: Path) -> bool:
    from commonsvd.io.stored.models import is_model

    # A model kept beside the images that it was fitted on may be fitted again.
    within = given.resolve() in (*output.resolve().parents, output.parent.resolve())
    return output.samefile(given) or (within and not is_model(output))
