"""The `commonsvd` command."""

import gc
import signal
import sys
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Annotated, Any

if TYPE_CHECKING:
    import typer

# Each module of `cli` with its commands, in the order of the help.
MODULES = {
    "demo": ["demo"],
    "bases": ["fit", "apply", "info"],
    "linalg.svd": ["svd"],
    "linalg.pca": ["pca"],
    "linalg.monitor": ["monitor"],
    "linalg.kpca": ["kpca"],
    "linalg.lstsq": ["lstsq"],
    "completion": ["complete"],
    "separation": ["separate"],
    "multiway.commands": ["tucker", "parafac", "denoise"],
    "compression": ["compress", "decompress"],
    "lags": ["lags"],
    "paper": ["paper"],
}
# The modules that are groups of commands under their own name.
GROUPS = ["text", "images", "ratings", "codec"]

# Imports make many objects and no garbage. At Python's own threshold of 700, looking
# for some takes a tenth of a short run.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def application(wanted: str | None = None) -> "typer.Typer":
    """With only the module of the `wanted` command, or else with all."""
    import typer

    from commonsvd.cli.command import group

    app = group(
        "One pair of orthogonal bases for a set of matrices, and the SVD's everyday "
        "work."
    )
    commands = MODULES | {name: [name] for name in GROUPS}
    needed = [module for module, names in commands.items() if wanted in names]
    for module in needed or commands:
        part = import_module(f"commonsvd.cli.{module}").app
        app.add_typer(part, name=module if module in GROUPS else None)

    version = typer.Option("--version", callback=_version, help="Print the version.")

    @app.callback()
    def options(_: Annotated[bool, version] = False) -> None:
        pass

    return app


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("commonsvd"))
        sys.exit()


@cache
def __getattr__(name: str) -> Any:
    """`app`, with every command, is built only for those who ask for it."""
    if name != "app":
        raise AttributeError(name)
    return application()


def main() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    from commonsvd.cli.encodings import print_any_character

    # Unwind as for Ctrl-C, so that no partial file stays.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print_any_character()
    try:
        application(*sys.argv[1:2])(prog_name="commonsvd")
    finally:
        # The last collection would walk all that was imported, for up to a quarter of
        # a short run.
        gc.freeze()
