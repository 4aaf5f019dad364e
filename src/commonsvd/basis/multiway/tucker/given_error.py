"""The smallest core within an error.

Each axis is first cut generously. The loss of every block in the corner of that core
is then known exactly, and the smallest block that loses little enough is kept.
"""

import math
from collections.abc import Sequence

import numpy as np

from commonsvd.basis.multiway.axes import around, fibre_count, multiplied
from commonsvd.basis.multiway.projections import Factors, Held, Projection
from commonsvd.basis.multiway.tucker.given_ranks import Model, loss_of, working_order
from commonsvd.kernels.arrays import Array, double, to_numpy
from commonsvd.kernels.products import squared_sizes
from commonsvd.linalg.products.signs import stable_signs

# Fibres in a sample, for each entry of a fibre. The basis then loses about a tenth more
# than the best.
_SAMPLED_FIBRES = 8
_LEAST_SAVING = 4  # a sample is taken if all the fibres are this many times as many
_LEAST_VALUES = 1 << 18  # of an array whose sums take long enough to matter

# Shares of the budget. The first cut decides the work of all later steps, so it is
# tried boldly. The later cuts leave the search free to move the loss between axes.
_BOLD_CUT = 0.5
_LATER_CUTS = 0.35
_SAMPLE_SLACK = 1.25  # a sampled basis may lose this many times its share


def fit_error(
    data: Projection, modes: Sequence[int], norm: float, budget: float
) -> Model:
    """A model that loses at most the share `budget` of the energy."""
    longest_first = sorted(modes, key=lambda axis: -data.shape[axis])
    first, *others = working_order(data, longest_first)
    sampled = _from_sample(data, first, norm, _BOLD_CUT * budget) if others else None
    if sampled:
        reduced, vectors, lost = sampled
        model = _cut(reduced, {first: vectors}, others, norm, lost, budget)
        was_too_bold = model.factors[first].shape == vectors.shape
        if not was_too_bold or lost <= budget / len(modes):
            return model
    spectrum = data.spectrum(first)
    rank = spectrum.rank_for(budget / (len(modes) + 1), norm)
    lead = {first: spectrum.leading(rank)}
    lost = spectrum.losses(norm)[rank - 1]
    return _cut(data.along(lead), lead, others, norm, lost, budget)


def _cut(
    data: Projection,
    factors: Factors,
    axes: Sequence[int],
    norm: float,
    lost: float,
    budget: float,
) -> Model:
    """Go on along these axes, from data that is in the bases of `factors`."""
    for axis in axes:
        spectrum = data.spectrum(axis)
        rank = spectrum.rank_for(_LATER_CUTS * budget / len(axes), norm)
        lost += spectrum.losses(norm)[rank - 1]
        factors[axis] = spectrum.leading(rank)
        data = data.along({axis: factors[axis]})
    core = data.held()
    if not core.precise:
        lost = loss_of(core, norm)
    return _smallest_block(core.values, factors, norm, lost, budget)


def _from_sample(
    data: Projection, axis: int, norm: float, allowance: float
) -> tuple[Held, np.ndarray, float] | None:
    """The array in a basis found from some fibres, that basis, and its loss.

    None unless it serves all the fibres.
    """
    count = fibre_count(data.shape, axis)
    wanted = _SAMPLED_FIBRES * data.shape[axis]
    if not isinstance(data, Held) or data.precise:
        return None
    if count < _LEAST_SAVING * wanted or count * data.shape[axis] < _LEAST_VALUES:
        return None
    blocks = around(data.values, axis)
    # Steps of the golden ratio fall in with no period of the data.
    places = np.sort(np.arange(wanted) * (math.sqrt(5) - 1) / 2 % 1) * count
    before, after = np.divmod(places.astype(int), blocks.shape[2])
    spectrum = Held(blocks[before, :, after]).spectrum(1)
    rank = spectrum.rank_for(allowance * wanted / count, norm)
    vectors = spectrum.leading(rank)
    reduced = data.along({axis: vectors})
    lost = loss_of(reduced, norm)
    if lost > _SAMPLE_SLACK * allowance:
        return None
    # All the data decides the order within that span.
    turn = reduced.spectrum(axis).vectors
    turn = turn * stable_signs(vectors @ turn)
    return reduced.along({axis: turn}), vectors @ turn, lost


def _smallest_block(
    core: Array, factors: Factors, norm: float, lost: float, budget: float
) -> Model:
    """Cut a core that has `lost` some energy already."""
    modes = sorted(factors)
    others = tuple(axis for axis in range(core.ndim) if axis not in factors)
    energies = to_numpy(squared_sizes(double(core) / norm))
    losses = block_losses(energies.sum(axis=others) if others else energies)

    # For all ranks of the other axes, the least rank of the last that will do.
    last_ranks = 1 + np.count_nonzero(losses > max(0.0, budget - lost), axis=-1)
    *sides, last_side = losses.shape
    counts = math.prod(np.ix_(*(np.arange(1, side + 1) for side in sides)))
    sizes = np.where(last_ranks <= last_side, counts * last_ranks, np.inf)
    best = np.unravel_index(sizes.argmin(), sizes.shape)
    corner = (*best, last_ranks[best] - 1)

    kept = [slice(None)] * core.ndim
    for axis, place in zip(modes, corner, strict=True):
        kept[axis] = slice(int(place) + 1)
    factors = {axis: factors[axis][:, kept[axis]] for axis in modes}
    return Model(core[tuple(kept)], factors, lost + float(losses[corner]))


def block_losses(energies: np.ndarray) -> np.ndarray:
    """At each place, the energy outside the block that ends there.

    It is a sum of what is left out, since a difference would lose a small one.
    """
    *sides, last = energies.shape
    beyond = energies @ np.tri(last, k=-1)
    for axis, side in enumerate(sides):
        beyond = multiplied(beyond, axis, np.tri(side))  # faster than `cumsum`
    if sides:
        beyond += block_losses(energies @ np.ones(last))[..., None]
    return beyond
