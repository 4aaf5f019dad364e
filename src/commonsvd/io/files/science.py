"""The libraries of the extra `science`, imported only for a file that needs them."""

from importlib import import_module
from typing import Any

from commonsvd.errors import InputError


def science_module(name: str, path: object) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise InputError(
            f"{path} needs the package {name}: pip install 'commonsvd[science]'"
        ) from error
