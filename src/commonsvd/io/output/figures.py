"""Writing figures."""

from pathlib import Path
from typing import Any

from commonsvd.errors import InputError
from commonsvd.io.files.atomic import replacing

_ENDINGS = (".png", ".jpg", ".jpeg", ".pdf", ".svg")


def check_figure_path(path: Path) -> None:
    if path.suffix.lower() not in _ENDINGS:
        raise InputError(
            f"cannot draw to {path}: end the name with one of {', '.join(_ENDINGS)}"
        )


def write_figure(path: Path, figure: Any) -> None:
    check_figure_path(path)
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=120)
