"""The `commonsvd` command."""

import gc
import signal
from typing import Annotated

import typer

from commonsvd.cli import (
    bases,
    codec,
    completion,
    demo,
    images,
    lags,
    linalg,
    paper,
    ratings,
    text,
)
from commonsvd.cli.command import group
from commonsvd.cli.encodings import print_any_character
from commonsvd.io.tabular import arrow

app = group(
    "One pair of orthogonal bases for a set of matrices, and the SVD's everyday work."
)
for module in (demo, bases, linalg, completion, lags, paper):
    app.add_typer(module.app)
for name, module in {
    "text": text,
    "images": images,
    "ratings": ratings,
    "codec": codec,
}.items():
    app.add_typer(module.app, name=name)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(version("commonsvd"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, help="Print the version."),
    ] = False,
) -> None:
    pass


def main() -> None:
    signal.signal(
        signal.SIGTERM, signal.default_int_handler
    )  # unwind as for Ctrl-C, so no partial file stays
    arrow.owns_process = True
    print_any_character()
    try:
        app(prog_name="commonsvd")
    finally:
        gc.freeze()  # the last collection would walk all that was imported, for up to a quarter of a short run
