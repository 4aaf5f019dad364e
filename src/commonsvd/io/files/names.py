"""The names in a file, as the labels that the engine compares."""

from typing import Any

from commonsvd.engine.labels.axis import Labels, labels_from_file
from commonsvd.engine.labels.containers import Labelled
from commonsvd.io.files.loaded import Loaded
from commonsvd.io.files.wording import option


def labelled(loaded: Loaded) -> Labelled:
    """The file's array with its names."""
    shape = loaded.values.shape
    rows = labels_from_file(loaded.row_names, loaded.row_title)
    columns = labels_from_file(loaded.column_names, loaded.column_title)
    matrices = labels_from_file(loaded.matrix_names, loaded.matrix_title)
    numbers = loaded.row_range
    if not rows and numbers and len(shape) < 3 and len(numbers) == shape[0]:
        counted_from = numbers.start if numbers.step == 1 else None
        rows = Labels(numbers, None, counted_from)
    if len(shape) > 1 and not columns:
        columns = _bare_dimension(shape[-1], loaded.column_title)
    if len(shape) > 2 and not rows:
        rows = _bare_dimension(shape[-2], loaded.row_title)
    by_ndim = {1: (rows,), 2: (rows, columns), 3: (matrices, rows, columns)}
    axes = by_ndim.get(len(shape), ())
    return Labelled(loaded.values, axes if any(axes) else ())


def _bare_dimension(length: int, title: str | None) -> Labels | None:
    """A dimension without coordinates is still found by its title."""
    return Labels(range(length), title, 0) if title else None


def is_named(labels: Labels | None) -> bool:
    """Whether there are labels, and more than a dimension's title."""
    return bool(labels and not (labels.title and labels.counted_from == 0))


def axis_naming(kind: str, labels: Labels | None) -> dict[str, Any]:
    """The writers' arguments for the axis `kind`: "matrix", "row" or "column"."""
    if not labels:
        return {}
    return {
        f"{kind}_names": list(labels) if is_named(labels) else None,
        f"{kind}_title": labels.title,
    }


def loaded_naming(loaded: Loaded, *kinds: str) -> dict[str, Any]:
    """The writers' arguments for the axes that a result shares with the file."""
    return {
        field: getattr(loaded, field)
        for kind in kinds
        for field in (f"{kind}_names", f"{kind}_title")
    }


def by_field(namings: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Each array's arguments, in the form that `write_arrays` takes."""
    fields = {field for naming in namings.values() for field in naming}
    return {
        field: {name: naming.get(field) for name, naming in namings.items()}
        for field in fields
    }


def position_remedy() -> str:
    return f"pass {option('by_position', True)}"
