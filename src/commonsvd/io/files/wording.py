"""Naming an option in a message: a keyword in Python, and a flag in a command."""

from collections.abc import Iterator
from contextlib import contextmanager

_in_command = False  # not a context variable, which the pool's threads would not see


def option(name: str, value: object = None) -> str:
    """The option `name`, with a value if one is to be suggested or quoted.

    >>> option("key"), option("header", False), option("decimal", ",")
    ('`key=`', '`header=False`', "`decimal=','`")
    >>> with naming_flags():
    ...     option("key"), option("header", False), option("decimal", ",")
    ('--key', '--no-header', "--decimal ','")
    """
    if not _in_command:
        return f"`{name}=`" if value is None else f"`{name}={value!r}`"
    flag = name.replace("_", "-")
    if value is None or value is True:
        return f"--{flag}"
    if value is False:
        return f"--no-{flag}"
    return f"--{flag} {value!r}"


@contextmanager
def naming_flags() -> Iterator[None]:
    """While a command runs, `option` gives flags."""
    global _in_command
    earlier = _in_command
    _in_command = True
    try:
        yield
    finally:
        _in_command = earlier
