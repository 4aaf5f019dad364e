"""Checks of the modes, ranks and errors that a Tucker model is asked for."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from commonsvd.engine.checks import check_count
from commonsvd.engine.labels.axis import Axes
from commonsvd.errors import InputError


def check_modes(modes: Any, ndim: int, labels: Axes) -> list[int]:
    """The axes that get a basis, given by number or by title, in the caller's order."""
    if modes is None:
        return list(range(ndim))
    titles = [own.title if own else None for own in labels]
    given = (
        list(modes) if np.iterable(modes) and not isinstance(modes, str) else [modes]
    )
    axes = []
    for mode in given:
        if isinstance(mode, str) and mode in titles:
            axes.append(titles.index(mode))
        elif _is_whole(mode) and -ndim <= mode < ndim:
            axes.append(int(mode) % ndim)
        else:
            named = "".join(f", or {title!r}" for title in titles if title)
            raise InputError(
                f"modes holds {mode!r}: pass axes from 0 to {ndim - 1}{named}"
            )
    if not axes or len(set(axes)) < len(axes):
        raise InputError(f"modes is {modes!r}: name at least one axis, and none twice")
    return axes


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def is_share(rank: Any) -> bool:
    return isinstance(rank, Real) and not isinstance(rank, Integral)


def check_error(rank: Any, error: Any) -> float | None:
    """The error allowed, which a share of the energy gives too."""
    if rank is not None and error is not None:
        raise InputError("both rank and error are given: pass one of them")
    if is_share(rank):
        if not 0 < rank < 1:
            raise InputError(
                f"rank is {rank!r}: pass whole numbers, or a share between 0 and 1"
            )
        return math.sqrt(1 - rank)
    if error is None:
        return None
    if not isinstance(error, Real) or not 0 < float(error) < 1:
        raise InputError(f"error is {error!r}: pass a share between 0 and 1, as 0.01")
    return float(error)


def check_ranks(rank: Any, modes: list[int], shape: tuple[int, ...]) -> dict[int, int]:
    """The rank of each mode. One number serves all, as far as their sides allow."""
    if rank is None:
        size = math.prod(shape)
        return {axis: min(shape[axis], size // shape[axis]) for axis in modes}
    if not np.iterable(rank) or isinstance(rank, str):
        most = max(shape[axis] for axis in modes)
        count = check_count(rank, "rank", most=most)
        return {axis: min(count, shape[axis]) for axis in modes}
    counts = list(rank)
    if len(counts) != len(modes):
        raise InputError(
            f"rank has {len(counts)} entries for {len(modes)} axes of an array of "
            f"shape {shape}: pass one for each, or choose the axes with modes"
        )
    return {
        axis: check_count(count, f"the rank of axis {axis}", most=shape[axis])
        for axis, count in zip(modes, counts, strict=True)
    }
