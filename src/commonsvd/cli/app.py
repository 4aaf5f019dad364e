"""The `commonsvd` command."""

import gc
import signal
from typing import Annotated

import typer

from commonsvd.cli import (
    bases,
    codec,
    completion,
    compression,
    demo,
    images,
    lags,
    paper,
    ratings,
    separation,
    text,
)
from commonsvd.cli.command import group
from commonsvd.cli.encodings import print_any_character
from commonsvd.cli.linalg import kpca, lstsq, monitor, pca, svd
from commonsvd.cli.multiway import commands as multiway

app = group(
    "One pair of orthogonal bases for a set of matrices, and the SVD's everyday work."
)
_OF_TABLES = (svd, pca, monitor, kpca, lstsq, completion)
for module in (
    demo,
    bases,
    *_OF_TABLES,
    separation,
    multiway,
    compression,
    lags,
    paper,
):
    app.add_typer(module.app)
app.add_typer(text.app, name="text")
app.add_typer(images.app, name="images")
app.add_typer(ratings.app, name="ratings")
app.add_typer(codec.app, name="codec")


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
    # Unwind as for Ctrl-C, so that no partial file stays.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print_any_character()
    try:
        app(prog_name="commonsvd")
    finally:
        # The last collection would walk all that was imported, for up to a quarter of
        # a short run.
        gc.freeze()
