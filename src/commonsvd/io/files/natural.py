"""The order in which people expect names with numbers in them."""

import re
from typing import Any


def natural_key(name: str) -> list[Any]:
    """A key for sorting, by which 2.png comes before 10.png."""
    pieces: list[Any] = re.split(r"(\d+)", name.casefold())
    pieces[1::2] = map(int, pieces[1::2])
    return pieces
