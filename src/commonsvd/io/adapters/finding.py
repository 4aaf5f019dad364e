"""Finding the files of adapters, without loading what reads them."""

from pathlib import Path

from commonsvd.io.formats import is_container
from commonsvd.io.pictures.images import list_files

ENDING = ".safetensors"


def tensor_files(path: Path) -> list[Path]:
    """This file, or those in this folder, if they have the ending."""
    is_folder = path.is_dir() and not is_container(path)
    files = list_files(path) if is_folder else [path]
    return [file for file in files if file.suffix.lower() == ENDING]


def holds_adapters(path: Path) -> bool:
    return bool(tensor_files(path))
