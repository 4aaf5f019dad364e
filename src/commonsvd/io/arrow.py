"""Using Arrow without the cost of loading pandas."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from commonsvd.engine.settings import current


class _NoPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


@contextmanager
def without_pandas() -> Iterator[None]:
    """Arrow imports pandas only to ask whether a value is one of its types, which takes a third of a short command."""
    finders = sys.meta_path if current().single_call else []
    finders.insert(0, finder := _NoPandas())
    try:
        yield
    finally:
        finders.remove(finder)
