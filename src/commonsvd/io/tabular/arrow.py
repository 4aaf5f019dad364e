"""Using Arrow without the cost of loading pandas."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Only the command sets this. Arrow remembers a failed import, which a caller's own use of it must not notice.
owns_process = False


class _NoPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


@contextmanager
def without_pandas() -> Iterator[None]:
    """Arrow imports pandas only to ask whether a value is one of its types, which takes a third of a short command."""
    finders = sys.meta_path if owns_process else []
    finders.insert(0, finder := _NoPandas())
    try:
        yield
    finally:
        finders.remove(finder)
