"""A source for a set of matrices of any kind that a common basis can be fitted to."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from commonsvd.engine.labels.containers import Labelled
from commonsvd.engine.labels.matching import NOTHING, Expected
from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.named_items import named_items
from commonsvd.engine.sources.ragged import RaggedSource, sharing_side
from commonsvd.engine.sources.source import Source
from commonsvd.engine.sources.streams import Chunks, StreamSource
from commonsvd.engine.sources.structured.factored import Factored
from commonsvd.engine.sources.structured.reading import structured_source


def matrix_source(
    data: Any,
    name: str = "A",
    *,
    expected: Expected = NOTHING,
    square: bool = False,
    side: int | None = None,
) -> Source:
    """As `as_source`, for methods that also take the less usual kinds of set.

    The matrices may be complex, and a dictionary names them. With `side` 0 they need
    share only their rows, and with 1 only their columns.
    """
    if isinstance(data, Source):
        return data
    if side is not None:
        structured = structured_source(data, name, True, expected, square, side)
        if structured is not None:
            return structured
    items, names = named_items(data)
    if side is not None and isinstance(items, list | tuple) and len(items):
        source = _one_sided(items, name, side, expected)
    elif side is not None and isinstance(data, Chunks | Iterator):
        return StreamSource(data, name, 3, True, expected, square, 1 - side)
    else:
        if isinstance(data, Mapping | Labelled) and isinstance(items, list):
            data = items
        source = as_source(
            data, name, allow_complex=True, expected=expected, square=square
        )
    if names is not None:
        source.labels = (names, *(source.labels[1:] or (None, None)))
    return source


def shared_side(data: Any) -> int | None:
    """For a list of matrices that agree in the length of one side only, that side."""
    items, _ = named_items(data)
    if isinstance(items, Factored) and items.shape.count(None) == 1:
        return 1 if items.shape[1] is None else 0
    if not isinstance(items, list | tuple):
        return None
    shapes = {getattr(item, "shape", ()) for item in items}
    if len(shapes) < 2 or any(len(shape) != 2 for shape in shapes):
        return None
    for side in (0, 1):
        if len({shape[side] for shape in shapes}) == 1:
            return side
    return None


def _one_sided(
    items: Sequence[Any], name: str, side: int, expected: Expected
) -> Source:
    matrices, labels = sharing_side(items, name, side, expected)
    source: Source
    if len({matrix.shape for matrix in matrices}) == 1:
        source = as_source(matrices, name, allow_complex=True)
    else:
        source = RaggedSource(matrices, name, 1 - side)
    if labels is not None:
        source.labels = (None, None, labels) if side else (None, labels, None)
    return source
