"""A stored array as the wanted matrix or set, with names, in memory or on demand."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, product
from typing import Any

import numpy as np

from commonsvd.io.containers.variables import Axis, Variable
from commonsvd.io.files.loaded import LazyArray, Loaded, dimensions

# For each axis of the result, the stored axes that it runs through.
Groups = list[list[int]]


def group_axes(variable: Variable, first: int | None, wanted: set[int]) -> Groups:
    """Put the axis `first` first, and merge surplus axes if their meaning is known.

    A set's matrices are then the last two axes, and a matrix has a row for each step of
    the first.
    """
    ndim = max(wanted, default=0)
    merging = bool(variable.nesting) and 2 <= ndim < len(variable.shape)
    order = list(variable.nesting if merging else range(len(variable.shape)))
    order.sort(key=lambda axis: axis != first)
    if not merging:
        return [[axis] for axis in order]
    if ndim > 2:
        merged = len(order) - ndim + 1
        return [order[:merged]] + [[axis] for axis in order[merged:]]
    # Leading axes of length one join the rows, as long as one axis stays for columns.
    merged = 1
    while merged < len(order) - 1 and variable.shape[order[merged - 1]] <= 1:
        merged += 1
    return [order[:merged], order[merged:]]


def ending_in(groups: Groups, variable: Variable, titles: Sequence[Any]) -> Groups:
    """With the axes of these titles last, if the array has them all.

    A merged axis has its parts' titles.
    """
    if not titles or not all(titles):
        return groups
    stored: list[Any] = [axis.title for axis in variable.axes]
    last = []
    for title in titles:
        parts = [title] if title in stored else str(title).split()
        if any(stored.count(part) != 1 for part in parts):
            return groups
        last.append([stored.index(part) for part in parts])
    placed = list(chain(*last))
    leading = [axis for axis in chain(*groups) if axis not in placed]
    regrouped = [leading, *last] if leading else last
    if len(regrouped) != len(groups) or len(set(placed)) < len(placed):
        return groups
    return regrouped


def arranged(variable: Variable, groups: Groups, title: str, *, lazy: bool) -> Loaded:
    """The array with one axis for each group, and with the names along them."""
    shape = tuple(math.prod(variable.shape[axis] for axis in group) for group in groups)
    order = list(chain(*groups))
    if lazy and variable.read:
        read = partial(_read_run, variable.read, variable.shape, groups, shape)
        chunks = _chunks(variable, groups, shape)
        values = LazyArray(title, shape, variable.dtype, read, chunks)
    elif variable.sparse:
        values = variable.load().T.tocsr() if order[0] else variable.load()
    else:
        values = variable.load().transpose(order).reshape(shape)
    loaded = Loaded(values, notes=list(variable.notes))
    axes = [_merged(variable, group) for group in groups]
    if len(groups) < len(order):
        sides = " × ".join(map(_describe_side, shape, axes))
        loaded.notes.append(f"{dimensions(variable.shape)} is read as {sides}")
    _name(loaded, axes)
    return loaded


def _describe_side(length: int, axis: Axis) -> str:
    return f"{length} ({axis.title})" if axis.title else str(length)


def _chunks(
    variable: Variable, groups: Groups, shape: tuple[int, ...]
) -> tuple[int, ...] | None:
    """The run of the first axis that shares stored chunks, and is best read at once."""
    if not variable.chunks:
        return None
    leading = groups[0]
    shared = 0  # the slowest merged axis along which a chunk extends
    while shared < len(leading) - 1 and variable.chunks[leading[shared]] <= 1:
        shared += 1
    within = math.prod(variable.shape[axis] for axis in leading[shared + 1 :])
    return (variable.chunks[leading[shared]] * within, *shape[1:])


def _read_run(
    read: Callable[[Any], np.ndarray],
    stored: tuple[int, ...],
    groups: Groups,
    shape: tuple[int, ...],
    start: int,
    stop: int,
) -> np.ndarray:
    """Read a run of the result's first axis, which may merge several stored axes.

    It is sliced from the slowest of them whose steps are no longer than the run, so
    that little else is read. Each position on the slower axes takes one read.
    """
    merged = groups[0]
    order = list(chain(*groups))
    sides = [stored[axis] for axis in merged]
    level = 0
    while math.prod(sides[level + 1 :]) > stop - start:
        level += 1
    step = math.prod(sides[level + 1 :])  # items in one step of the sliced axis
    period = step * sides[level]  # and in all its steps
    pieces = []
    for turn in range(start // period, (stop - 1) // period + 1):
        low = max(start - turn * period, 0)
        high = min(stop - turn * period, period)
        index = [slice(None)] * len(stored)
        places = np.unravel_index(turn, sides[:level])
        for axis, place in zip(merged[:level], places, strict=True):
            index[axis] = slice(int(place), int(place) + 1)
        index[merged[level]] = slice(low // step, (high - 1) // step + 1)
        piece = read(tuple(index)).transpose(order).reshape(-1, *shape[1:])
        offset = low % step
        pieces.append(piece[offset : offset + high - low])
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def _merged(variable: Variable, group: list[int]) -> Axis:
    """One axis for several, with names such as "month=1 level=200".

    Axes of length one add nothing to them.
    """
    if not variable.axes:
        return Axis()
    axes = [variable.axes[axis] for axis in group if variable.shape[axis] > 1]
    if not axes:
        return variable.axes[group[0]]
    if len(axes) == 1:
        return axes[0]
    if not all(axis.title for axis in axes):
        return Axis()
    title = " ".join(str(axis.title) for axis in axes)
    return Axis(title, partial(_combined_names, axes))


def _combined_names(axes: list[Axis]) -> list[str] | None:
    parts = []
    for axis in axes:
        names = axis.read_names()
        if not names:
            return None
        parts.append([f"{axis.title}={name!s}" for name in names])
    return [" ".join(combination) for combination in product(*parts)]


def _name(loaded: Loaded, axes: list[Axis]) -> None:
    if len(axes) == 3:
        loaded.matrix_title = axes[0].title
        loaded.matrix_names = axes[0].read_names()
    if len(axes) > 1:
        loaded.column_title = axes[-1].title
        loaded.column_names = axes[-1].read_names()
    if axes:
        rows = axes[-2] if len(axes) > 1 else axes[0]
        loaded.row_title = rows.title
        loaded.row_names = rows.read_names()
