"""The libraries of the extra `science`, imported only for a file that needs them."""

from typing import Any

from commonsvd.errors import InputError, MissingExtraError, import_extra


def science_module(name: str, path: object) -> Any:
    try:
        return import_extra(name, "science")
    except MissingExtraError as error:
        raise InputError(f"{path} needs an extra. {error}") from error
