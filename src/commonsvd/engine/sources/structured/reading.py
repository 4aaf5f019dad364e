"""Telling a sparse or factored set among what a caller passes."""

from typing import Any

from commonsvd.engine.checks import as_numbers, check_shape, is_sparse
from commonsvd.engine.labels.containers import labels_of, unwrapped
from commonsvd.engine.labels.matching import (
    Expected,
    matched,
    matched_items,
    with_rows_as_columns,
)
from commonsvd.engine.sources.dense import one_of_each
from commonsvd.engine.sources.named_items import named_items
from commonsvd.engine.sources.ragged import sharing_side
from commonsvd.engine.sources.source import Source
from commonsvd.engine.sources.structured.factored import Factored
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import is_tensor, to_numpy


def structured_source(
    data: Any,
    name: str,
    allow_complex: bool,
    expected: Expected,
    square: bool,
    side: int | None = None,
) -> Source | None:
    """The source, or None if the set is of another kind.

    The arguments are those of `matrix_source`.
    """
    items, names = named_items(data)
    if _is_sparse(items):
        check_shape(tuple(items.shape), 3, name)
        items = [items[place] for place in range(items.shape[0])]
    if isinstance(items, list | tuple) and len(items):
        examples = one_of_each(items, type)
        if all(isinstance(item, Factored) for item in examples):
            items = Factored([item.B for item in items], [item.A for item in items])
        elif any(_is_sparse(unwrapped(item, name)) for item in examples):
            source = _sparse_set(items, name, allow_complex, expected, square, side)
            source.labels = (names, *source.labels[1:])
            return source
    if not isinstance(items, Factored):
        return None
    from commonsvd.engine.sources.structured.factored_set import FactoredSet

    if len(items.shape) == 2:
        raise InputError(f"{name} is one product: pass Factored([B], [A]) for a set")
    source = FactoredSet(items, name, side, allow_complex)
    source.labels = items.axis_labels if names is None else (names, None, None)
    return source


def _is_sparse(value: Any) -> bool:
    return is_sparse(value) or (is_tensor(value) and "sparse" in str(value.layout))


def _sparse_set(
    items: Any,
    name: str,
    allow_complex: bool,
    expected: Expected,
    square: bool,
    side: int | None,
) -> Source:
    from commonsvd.engine.sources.structured.sparse_set import SparseSet

    first = items[0]
    items = [_from_tensor(item) if is_tensor(item) else item for item in items]
    if side is None:
        items = matched_items(matched(items, name, expected), name)
        if square:
            items = [with_rows_as_columns(item, name) for item in items]
        labels = labels_of(items) or (None, None, None)
    else:
        items, shared = sharing_side(items, name, side, expected)
        labels = (None, None, shared) if side else (None, shared, None)

    matrices = [unwrapped(item, name) for item in items]
    for place, matrix in enumerate(matrices):
        if not is_sparse(matrix):
            matrices[place] = as_numbers(matrix, f"{name}[{place}]")
    source = SparseSet(matrices, name, side, allow_complex)
    source.labels = labels
    if is_tensor(first):
        source.template = first.new_zeros(1).to_dense()[:0]
    return source


def _from_tensor(tensor: Any) -> Any:
    from scipy.sparse import coo_array

    entries = tensor.detach().to_sparse_coo().coalesce()
    places = tuple(to_numpy(entries.indices()))
    return coo_array((to_numpy(entries.values()), places), tuple(tensor.shape))
