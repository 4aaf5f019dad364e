"""Matrices that share only their columns, or only their rows."""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np

from commonsvd.engine.checks import as_numbers, check_shape, is_sparse, working_dtype
from commonsvd.engine.labels.axis import Labels
from commonsvd.engine.labels.containers import (
    labels_of,
    unwrapped,
    with_first_dimension,
)
from commonsvd.engine.labels.matching import Expected, matched
from commonsvd.engine.sources.source import Piece, Source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import (
    Array,
    is_tensor,
    like,
    namespace,
    needs_gradient,
    numpy_dtype,
)

AXIS_WORDS = ("rows", "columns")

# A chunk may be this many times as large as its matrices, once they are padded.
_MOST_PADDING = 2


class RaggedSource(Source):
    """A list of matrices whose lengths differ along `free_axis`.

    `item_shape` is that of the longest. A chunk's matrices are padded with zeros to one
    shape, which adds nothing to the sums of the shared side.
    """

    pads = True

    def __init__(self, items: Sequence[Array], name: str, free_axis: int) -> None:
        self.items = items
        self.free_axis = free_axis
        self.lengths = [item.shape[free_axis] for item in items]
        longest = items[int(np.argmax(self.lengths))]
        super().__init__(
            name, len(items), tuple(longest.shape), common_dtype(items, name)
        )
        if is_tensor(items[0]):
            self.template = items[0].new_empty(0)

    @property
    def needs_gradient(self) -> bool:
        return needs_gradient(*self.items)

    @property
    def size(self) -> float:
        return sum(self.lengths) * self._shared_length

    @property
    def rank_bound(self) -> float:
        return int(np.minimum(self.lengths, self._shared_length).sum())

    @property
    def _shared_length(self) -> int:
        assert self.free_axis is not None
        return self.item_shape[1 - self.free_axis]

    def unpadded(self) -> Self:
        other = copy(self)
        other.pads = False
        return other

    def pieces(self, count: int) -> Iterator[Piece]:
        room = count * max(self.lengths)
        start = 0
        while start < len(self.items):
            stop = self._end_of_run(start, room)
            yield start, stop, partial(self._stacked, start, stop)
            start = stop

    def _end_of_run(self, start: int, room: int) -> int:
        """Where to stop, so that the padded lengths add up to `room` at most."""
        longest = total = self.lengths[start]
        for stop in range(start + 1, len(self.lengths)):
            length = self.lengths[stop]
            longest = max(longest, length)
            total += length
            padded = (stop - start + 1) * longest
            allowed = _MOST_PADDING * total if self.pads else total
            if padded > min(room, allowed):
                return stop
        return len(self.lengths)

    def _stacked(self, start: int, stop: int) -> Array:
        items = self.items[start:stop]
        if len(items) == 1:
            return items[0][None]
        longest = items[int(np.argmax(self.lengths[start:stop]))]
        model = like(np.empty(0), items[0], self.dtype)
        stack = namespace(model).zeros(
            (len(items), *longest.shape), dtype=model.dtype, device=model.device
        )
        for place, item in enumerate(items):
            n, m = item.shape
            stack[place, :n, :m] = like(item, model)
        return stack


def common_dtype(items: Sequence[Any], name: str) -> np.dtype:
    """The dtype in which to compute with all of these arrays."""
    dtypes = set(map(numpy_dtype, items))
    return np.result_type(
        *(working_dtype(dtype, name, allow_complex=True) for dtype in dtypes)
    )


def matched_on_side(
    item: Any, name: str, side: int, expected: Labels | None, owner: str
) -> tuple[Any, Labels | None]:
    """A matrix with its rows (side 0) or columns in this order, and their labels."""
    if expected is not None:
        if side == 0:
            item = with_first_dimension(item, expected.title)
        axes = (expected,) if side else (expected, None)
        item = matched(item, name, Expected(axes, owner))
    labels = labels_of(item)
    return item, labels[side - 2] if len(labels) >= 2 else None


def sharing_side(
    items: Sequence[Any], name: str, side: int, expected: Expected
) -> tuple[list[Array], Labels | None]:
    """The items as matrices that agree on one side, and the labels of that side.

    Those of the other side are not compared.
    """
    labels = expected.axes[side] if expected.axes else None
    owner = expected.owner
    matrices: list[Array] = []
    for place, item in enumerate(items):
        where = f"{name}[{place}]"
        item, own = matched_on_side(item, where, side, labels, owner)
        if own and (labels is None or labels.counted_from is not None):
            labels, owner = own, where
        matrix = unwrapped(item, where)
        if not is_tensor(matrix) and not is_sparse(matrix):
            matrix = as_numbers(matrix, where)
        check_shape(tuple(matrix.shape), 2, where)
        matrices.append(matrix)
        require_shared(matrix.shape, matrices[0].shape, side, where, name)
    return matrices, labels


def require_shared(
    shape: tuple[int, ...], first: tuple[int, ...], side: int, where: str, name: str
) -> None:
    if shape[side] != first[side]:
        raise InputError(
            f"{where} has {shape[side]} {AXIS_WORDS[side]} but {name}[0] has "
            f"{first[side]}: all must have the same {AXIS_WORDS[side]}"
        )
