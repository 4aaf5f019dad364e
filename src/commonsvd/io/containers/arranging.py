"""A stored array as the matrix or the set that is wanted, with its names, in memory or on demand."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, product
from typing import Any

import numpy as np

from commonsvd.io.containers.variables import Axis, Variable
from commonsvd.io.files.loaded import LazyArray, Loaded, dimensions

Groups = list[
    list[int]
]  # for each axis of the result, the stored axes that it runs through


def group_axes(variable: Variable, first: int | None, wanted: set[int]) -> Groups:
    """The axis `first` leads. Where the format says what its axes mean, surplus ones are merged.

    A set's matrices are then the last two axes, and a matrix has a row for each step of the first.
    """
    ndim = max(wanted, default=0)
    merging = variable.nesting and 2 <= ndim < len(variable.shape)
    order = list(variable.nesting if merging else range(len(variable.shape)))
    order.sort(key=lambda axis: axis != first)
    if not merging:
        return [[axis] for axis in order]
    if ndim > 2:
        return [order[: 1 - ndim], *([axis] for axis in order[1 - ndim :])]
    rows = (
        next(
            (k for k, axis in enumerate(order[:-1]) if variable.shape[axis] > 1),
            len(order) - 2,
        )
        + 1
    )
    return [order[:rows], order[rows:]]


def ending_in(groups: Groups, variable: Variable, titles: Sequence[Any]) -> Groups:
    """With the axes of these titles last, if the array has them all. A merged axis has its parts' titles."""
    stored: list[Any] = [axis.title for axis in variable.axes]
    parts = [[title] if title in stored else str(title).split() for title in titles]
    if (
        not titles
        or not all(titles)
        or any(stored.count(title) != 1 for title in chain(*parts))
    ):
        return groups
    last = [[stored.index(title) for title in part] for part in parts]
    placed = list(chain(*last))
    leading = [axis for axis in chain(*groups) if axis not in placed]
    regrouped = [leading, *last] if leading else last
    return (
        regrouped
        if len(regrouped) == len(groups) and len(set(placed)) == len(placed)
        else groups
    )


def arranged(variable: Variable, groups: Groups, title: str, *, lazy: bool) -> Loaded:
    shape = tuple(math.prod(variable.shape[axis] for axis in group) for group in groups)
    order = list(chain(*groups))
    if lazy and variable.read:
        read = partial(_read_run, variable.read, variable.shape, groups, shape)
        values = LazyArray(
            title, shape, variable.dtype, read, _chunks(variable, groups, shape)
        )
    elif variable.sparse:
        values = variable.load().T.tocsr() if order[0] else variable.load()
    else:
        values = variable.load().transpose(order).reshape(shape)
    loaded = Loaded(values, notes=list(variable.notes))
    axes = [_merged(variable, group) for group in groups]
    if len(groups) < len(order):
        sides = [
            f"{side} ({axis.title})" if axis.title else side
            for side, axis in zip(shape, axes, strict=True)
        ]
        loaded.notes.append(
            f"{dimensions(variable.shape)} is read as {' × '.join(map(str, sides))}"
        )
    _name(loaded, axes)
    return loaded


def _chunks(
    variable: Variable, groups: Groups, shape: tuple[int, ...]
) -> tuple[int, ...] | None:
    """The run of the result's first axis that is best read at once, as it shares stored chunks."""
    if not variable.chunks:
        return None
    leading = groups[0]
    shared = next(
        (k for k, axis in enumerate(leading) if variable.chunks[axis] > 1),
        len(leading) - 1,
    )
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
    """The run is sliced from the slowest merged axis whose steps are no longer than it, so little else is read."""
    sides = [stored[axis] for axis in groups[0]]
    level = next(
        k for k in range(len(sides)) if math.prod(sides[k + 1 :]) <= stop - start
    )
    step, period = math.prod(sides[level + 1 :]), math.prod(sides[level:])
    pieces = []
    for turn in range(start // period, (stop - 1) // period + 1):
        low, high = max(start - turn * period, 0), min(stop - turn * period, period)
        index = [slice(None)] * len(stored)
        for axis, place in zip(
            groups[0][:level], np.unravel_index(turn, sides[:level]), strict=True
        ):
            index[axis] = slice(int(place), int(place) + 1)
        index[groups[0][level]] = slice(low // step, (high - 1) // step + 1)
        piece = (
            read(tuple(index)).transpose(list(chain(*groups))).reshape(-1, *shape[1:])
        )
        pieces.append(piece[low % step :][: high - low])
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def _merged(variable: Variable, group: list[int]) -> Axis:
    """One axis for several, with names such as "month=1 level=200". Axes of length one add nothing to them."""
    if not variable.axes:
        return Axis()
    axes = [variable.axes[axis] for axis in group if variable.shape[axis] > 1] or [
        variable.axes[group[0]]
    ]
    if len(axes) == 1:
        return axes[0]
    title = (
        " ".join(str(axis.title) for axis in axes)
        if all(axis.title for axis in axes)
        else None
    )
    return Axis(title, partial(_combined_names, axes) if title else None)


def _combined_names(axes: list[Axis]) -> list[str] | None:
    parts = [
        [f"{axis.title}={name!s}" for name in axis.read_names() or ()] for axis in axes
    ]
    return list(map(" ".join, product(*parts))) or None


def _name(loaded: Loaded, axes: list[Axis]) -> None:
    if len(axes) == 3:
        loaded.matrix_title, loaded.matrix_names = axes[0].title, axes[0].read_names()
    if len(axes) > 1:
        loaded.column_title, loaded.column_names = axes[-1].title, axes[-1].read_names()
    for rows in axes[-2:][:1]:
        loaded.row_title, loaded.row_names = rows.title, rows.read_names()
