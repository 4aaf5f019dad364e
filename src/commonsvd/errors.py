"""The errors and warnings that commonsvd raises."""

from importlib import import_module
from types import ModuleType


class InputError(ValueError):
    """The input or an option cannot be used.

    The message says where, and what to do.
    """


class MissingExtraError(ImportError):
    """An optional dependency is not installed."""


class ConvergenceWarning(UserWarning):
    """An iteration stopped before it reached its tolerance."""


class AccuracyWarning(UserWarning):
    """A result is less complete or less accurate than was asked for."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{module} is not installed: "
            f"run pip install '.[{extra}]' in the commonsvd folder"
        ) from error
