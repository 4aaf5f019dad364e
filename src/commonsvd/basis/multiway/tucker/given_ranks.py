"""The best bases of given ranks: truncation axis by axis, and then alternation."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from commonsvd.basis.multiway.axes import fibre_count, frobenius_norm
from commonsvd.basis.multiway.projections import Factors, Held, Projection, Streamed
from commonsvd.kernels.arrays import Array

_INNER_SWEEPS = 5  # about the cost of a pass over the data
_SMALL_ERROR = 0.025  # below it the tolerance shrinks with the error


class Model(NamedTuple):
    """A core and its bases, with the share of the energy that they lose."""

    core: Array
    factors: Factors
    loss: float
    n_iter: int = 0
    converged: bool = True


def working_order(data: Projection, axes: Iterable[int]) -> list[int]:
    """The axes as given, but those last whose bases cost far more at the start."""

    def is_costly(axis: int) -> bool:
        if isinstance(data, Streamed) and axis == 0:
            return True
        return data.shape[axis] > fibre_count(data.shape, axis)

    return sorted(axes, key=is_costly)


def most_reduced_first(data: Projection, ranks: Mapping[int, int]) -> list[int]:
    axes = sorted(ranks, key=lambda axis: ranks[axis] / data.shape[axis])
    return working_order(data, axes)


def truncated(
    data: Projection, ranks: Mapping[int, int], order: Iterable[int] = ()
) -> tuple[Held, Factors]:
    """The sequentially truncated higher-order SVD."""
    factors = {}
    for axis in order or most_reduced_first(data, ranks):
        factors[axis] = data.spectrum(axis, ranks[axis]).leading(ranks[axis])
        data = data.along({axis: factors[axis]})
    return data.held(), factors


def swept(
    data: Projection, factors: Factors, ranks: Mapping[int, int]
) -> tuple[Held, Factors]:
    """One sweep of orthogonal iteration: each basis is the best for the others."""
    order = most_reduced_first(data, ranks)
    later = dict(factors)
    found = {}
    for axis in order:
        del later[axis]
        spectrum = data.along(later).spectrum(axis, ranks[axis])
        found[axis] = spectrum.leading(ranks[axis])
        data = data.along({axis: found[axis]})
    return data.held(), found


def loss_of(core: Held, norm: float) -> float:
    return max(0.0, 1 - (frobenius_norm(core.values) / norm) ** 2)


def fit_ranks(
    data: Projection,
    ranks: Mapping[int, int],
    norm: float,
    tol: float,
    max_iter: int,
    rounding: float,
) -> Model:
    """Improve the bases in turn, until the error falls by less than `tol`.

    The first axis reduces the array most, so the others are swept on that reduced array
    until they settle, and only its own basis takes a pass over the data. A change of
    the loss within `rounding` counts as none.
    """

    def has_settled(before: float, after: float) -> bool:
        error = math.sqrt(after + rounding)
        return math.sqrt(before) - error <= tol * min(1, error / _SMALL_ERROR)

    first, *others = most_reduced_first(data, ranks)
    inner = {axis: ranks[axis] for axis in others}
    lead = {first: data.spectrum(first, ranks[first]).leading(ranks[first])}
    reduced = data.along(lead)
    core, factors = truncated(reduced, inner)
    loss = loss_of(core, norm)
    cut_axes = sum(rank < data.shape[axis] for axis, rank in ranks.items())
    if cut_axes < 2 or len(data.shape) == 2 or not max_iter:
        return Model(core.values, factors | lead, loss)

    for n_iter in range(1, max_iter + 1):
        for _ in range(_INNER_SWEEPS if len(others) > 1 else 1):
            core, factors = swept(reduced, factors, inner)
            before, loss = loss, loss_of(core, norm)
            if has_settled(before, loss):
                break
        inner_settled = len(others) == 1 or has_settled(before, loss)
        core, lead = swept(data.along(factors), lead, {first: ranks[first]})
        before, loss = loss, loss_of(core, norm)
        if inner_settled and has_settled(before, loss):
            return Model(core.values, factors | lead, loss, n_iter)
        reduced = data.along(lead)
    return Model(core.values, factors | lead, loss, max_iter, converged=False)
