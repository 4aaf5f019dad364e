"""Choosing the transform of a tile while applying it, from what samples would cost."""

import math

import numpy as np

from commonsvd.applications.compression.kernels.values import rough_bits
from commonsvd.applications.compression.learning import (
    WAVELET_GAIN,
    learn_axis,
    stored_bits,
)
from commonsvd.applications.compression.quantising import NOISE, Sizes
from commonsvd.applications.compression.sampling import (
    coprime_stride,
    fibres_at,
    some_fibres,
    spread_picks,
)
from commonsvd.applications.compression.transform import (
    MOST_STAGES,
    AxisBasis,
    Stage,
    apply_axis,
    coarse_box,
    coarse_length,
    most_levels,
)

_FIRST_LEVELS = 2  # more go only to an axis that is smooth where the others are not
_SAMPLED_VALUES = 1 << 15
_LEAST_FIBRES = 16
_SHORT = 8  # fibres of a shorter axis take as long to pick as those of this length
_SMALLEST_CORNER = 32  # values, below which a stage would not repay its own bytes
_HISTOGRAM_VALUES = 1 << 18
_LEARNED_STAGES = 2  # later corners are too small to repay the time
_LEAST_SAVING = 0.002  # of the bits; each level spreads a sharp feature further


def _fibre_count(length: int) -> int:
    return max(_LEAST_FIBRES, _SAMPLED_VALUES // max(length, _SHORT))


def _best_levels(
    fibres: np.ndarray, most: int, noise: float, gain: float
) -> tuple[int, float]:
    """How many levels suit these columns, and the bits that they save on each value."""
    flat = fibres.reshape(-1)
    plain = rough_bits(flat, noise)
    best = (plain, 0)
    for levels in range(1, min(most, most_levels(len(fibres))) + 1):
        apply_axis(fibres, 0, 1, length=coarse_length(len(fibres), levels - 1))
        bits = rough_bits(flat, noise / gain)
        if bits >= (1 - _LEAST_SAVING) * best[0]:
            break
        best = (bits, levels)
    return best[1], (plain - best[0]) / fibres.size


def _first_levels(values: np.ndarray, axis: int, noise: float) -> tuple[int, float]:
    fibres = some_fibres(values, axis, _fibre_count(values.shape[axis]))
    return _best_levels(fibres, _FIRST_LEVELS, noise, WAVELET_GAIN)


def _further_levels(
    values: np.ndarray, axis: int, levels: list[int], noise: float
) -> int:
    """They are judged outside the coarse corner, which the next stage can serve."""
    sides = list(values.shape)
    length = sides.pop(axis)
    others = levels[:axis] + levels[axis + 1 :]
    picks = spread_picks(math.prod(sides), _fibre_count(length))
    if any(others):
        places = np.unravel_index(picks, sides)
        corner = [coarse_length(*pair) for pair in zip(sides, others, strict=True)]
        picks = picks[(np.transpose(places) >= corner).any(axis=1)]
    fibres = fibres_at(values, axis, picks)[: coarse_length(length, levels[axis])]
    if fibres.size == 0:
        return 0
    return _best_levels(fibres, most_levels(length), noise, 1)[0]


def _apply_wavelets(values: np.ndarray, noise: float) -> tuple[list[int], list[int]]:
    """The levels of each axis, and the axes from the smoothest on."""
    alone = [_first_levels(values, axis, noise) for axis in range(values.ndim)]
    order = sorted(range(values.ndim), key=lambda axis: -alone[axis][1])
    levels = [0] * values.ndim
    for axis in order:
        # What the smoother axes have left may no longer be smooth along this one.
        found = _first_levels(values, axis, noise) if any(levels) else alone[axis]
        levels[axis] = found[0]
        apply_axis(values, axis, levels[axis])
    for axis in order:
        if levels[axis] == _FIRST_LEVELS:
            further = _further_levels(values, axis, levels, noise)
            length = coarse_length(values.shape[axis], _FIRST_LEVELS)
            apply_axis(values, axis, further, length=length)
            levels[axis] += further
    return levels, order


def _noise(coefficients: np.ndarray, error: float | None) -> float:
    if error is None:
        return 1.0
    stride = coprime_stride(coefficients.size, _HISTOGRAM_VALUES)
    return max(error, NOISE * Sizes(coefficients, stride).step_for(error))


def _learned(
    values: np.ndarray, plain: Stage, order: list[int], noise: float
) -> tuple[Stage, np.ndarray | None]:
    """Apply the bases that pay. If there are any, also give the values before them."""
    stage = list(plain)
    before = None
    for axis in order:
        levels = plain[axis].levels
        stage[axis] = learn_axis(values, axis, levels, noise)
        if stage[axis].rank and before is None:
            before = values.copy()
        if stage[axis].levels != levels:
            apply_axis(values, axis, levels, inverse=True)
        apply_axis(values, axis, normals=stage[axis].normals)
    return stage, before


def _bits(values: np.ndarray, stages: list[Stage], noise: float) -> float:
    """Roughly, with those of the learned bases."""
    bases = (basis for stage in stages for basis in stage)
    return rough_bits(values.reshape(-1), noise) + sum(map(stored_bits, bases))


def _on_corner(
    values: np.ndarray, stage: Stage, noise: float, most: int, learning: int
) -> tuple[np.ndarray, list[Stage]]:
    """A copy of the coarse corner, after the stages that follow `stage`, and those."""
    corner = values[coarse_box(values.shape, stage)]
    if most == 1 or not _SMALLEST_CORNER <= corner.size < values.size:
        return corner, []
    corner = corner.copy()
    return corner, analyse(corner, noise, None, most - 1, learning - 1)


def analyse(
    values: np.ndarray,
    noise: float,
    error: float | None,
    most: int = MOST_STAGES,
    learning: int = _LEARNED_STAGES,
) -> list[Stage]:
    """Turn values into coefficients, in place.

    `noise` is the least error that a coded coefficient will have. With an RMS `error`
    it rises, since the many coefficients that become zero have less. There are at
    `most` so many stages, of which the first `learning` may have learned bases.
    """
    levels, order = _apply_wavelets(values, noise)
    noise = max(noise, _noise(values, error))
    plain = [AxisBasis(count) for count in levels]
    box = coarse_box(values.shape, plain)
    stage, before = (
        _learned(values, plain, order, noise) if learning > 0 else (plain, None)
    )

    corner, later = _on_corner(values, stage, noise, most, learning)
    values[coarse_box(values.shape, stage)] = corner
    if before is not None:
        # What a basis gained may be less than it has cost the later stages.
        corner, others = _on_corner(before, plain, noise, most, 0)
        before[box] = corner
        if _bits(before, others, noise) < _bits(values, [stage, *later], noise):
            values[...] = before
            stage, later = plain, others
    if not any(basis.levels or basis.rank for basis in stage):
        return []
    return [stage, *later]
