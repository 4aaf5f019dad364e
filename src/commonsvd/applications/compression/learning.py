"""Learning the common basis of one axis, as far as it repays the bits that store it."""

import numpy as np

from commonsvd.applications.compression.kernels.transforms import round_directions
from commonsvd.applications.compression.kernels.values import rough_bits
from commonsvd.applications.compression.sampling import some_fibres
from commonsvd.applications.compression.transform import (
    MOST_RANK,
    AxisBasis,
    apply_axis,
)

# A wavelet is not quite orthogonal, which makes the errors of its coefficients grow.
WAVELET_GAIN = 1.03

_SHORT = 64  # an axis whose whole basis is quickly found, with or without the wavelet
_TRIAL_RANK = 6  # vectors of a longer one, which show whether more are worth finding
_LONG_RANK = 48  # the most for an axis whose scatter matrix would take too long
_SPARE_VECTORS = 4  # speed up the subspace iteration
_ITERATIONS = 3
_SAMPLED_VALUES = 1 << 17
_LEAST_SAMPLED_FIBRES = 512
_LEAST_TRIAL_FIBRES = 96
_TRIAL_SHARE = 16
_FIBRES_PER_ENTRY = 128  # to fit a whole basis, for each entry of a vector
_LEAST_GAIN = 0.003  # of the bits, below which learning is not worth its time
_PROMISING_GAIN = 0.01  # from the trial vectors, below which they are all there is
_LEAST_BITS = 400  # for each entry of a vector, below which none could pay

_FLOOR = 3  # the energy, in squared noise, at which a coefficient starts to cost bits
_FINENESS = 3.0  # about √12: rounding then costs as many bits as it saves
_ROUNDING_NOISE = 0.29  # 1/√12
_VECTOR_BITS = 16  # beyond those of its entries
_FIELD_BITS = 120  # for the start of the field of directions
_GROWTH = 1.4  # between the ranks that are tried


def _bits(values: np.ndarray, noise: float = 1.0) -> float:
    return rough_bits(values.reshape(-1), noise)


def stored_bits(basis: AxisBasis) -> float:
    """About what the learned vectors of an axis take in a file."""
    if basis.directions is None:
        return 0.0
    return _FIELD_BITS + _vector_bits(basis.directions)


def _vector_bits(directions: np.ndarray) -> float:
    return _bits(directions, _ROUNDING_NOISE) + _VECTOR_BITS * len(directions)


def _leading_vectors(fibres: np.ndarray, rank: int) -> np.ndarray:
    """Rows that diagonalise a scatter matrix in which no fibre outweighs the others.

    Bits grow with the logarithm of a size, so the few large fibres count for little.
    """
    length = len(fibres)
    energies = np.einsum("ij,ij->j", fibres, fibres) / length
    fibres *= 1 / np.sqrt(_FLOOR + energies)
    if length <= max(_SHORT, 4 * rank):
        vectors = np.linalg.eigh((fibres @ fibres.T).astype(np.float64))[1]
        return vectors[:, : -rank - 1 : -1].T.copy()
    strongest = np.argsort(energies)[-(rank + _SPARE_VECTORS) :]
    space = fibres[:, strongest]
    for _ in range(_ITERATIONS):
        space = np.linalg.qr(fibres @ (fibres.T @ np.linalg.qr(space)[0]))[0]
    inside = (space.T @ fibres).astype(np.float64)
    vectors = space @ np.linalg.eigh(inside @ inside.T)[1]
    return vectors[:, : -rank - 1 : -1].T.copy()


def _rounded(
    vectors: np.ndarray, fibres: np.ndarray, weight: float
) -> tuple[np.ndarray, np.ndarray]:
    """Directions and normals, each only as fine as its share of the data deserves.

    An error in a vector leaks its coefficient into the others, which costs the more
    bits the smaller those are. `weight` is how many fibres each of these stands for.
    """
    squares = np.square(vectors.astype(fibres.dtype) @ fibres)
    rest = np.square(fibres).sum(axis=0) - squares.sum(axis=0)
    left_out = len(fibres) - len(vectors)
    sensitivity = (1 / (_FLOOR + squares)).sum(axis=0)
    sensitivity += left_out / (_FLOOR + np.maximum(rest, 0) / left_out)
    leaks = weight * (squares @ sensitivity).astype(np.float64) / len(fibres)
    coarsest = 1 / np.sqrt(len(fibres))  # the size of an entry
    steps = _FINENESS / np.sqrt(np.maximum(leaks, (_FINENESS / coarsest) ** 2))
    directions = np.zeros_like(vectors)
    normals = np.zeros_like(vectors)
    round_directions(vectors, np.maximum(steps, 2.0**-44), directions, normals)
    return directions, normals


def _best_directions(
    fitted: np.ndarray, tested: np.ndarray, rank: int, total: int
) -> tuple[float, np.ndarray]:
    """The bits of all `total` fibres with the directions that pay, and those.

    The two samples are overwritten.
    """
    weight = total / tested.shape[1]
    directions, normals = _rounded(_leading_vectors(fitted, rank), tested, weight)
    best = (weight * _bits(tested), 0)
    stored: float = _FIELD_BITS
    done = 0
    while done < len(normals):
        stop = min(len(normals), int(done * _GROWTH) + 1)
        apply_axis(tested, 0, normals=normals[done:stop])
        stored += _vector_bits(directions[done:stop])
        best = min(best, (weight * _bits(tested) + stored, stop))
        done = stop
    return best[0], directions[: best[1]]


def _sample(
    coefficients: np.ndarray, axis: int, count: int, noise: float, turn: int
) -> np.ndarray:
    fibres = some_fibres(coefficients, axis, count, turn)
    fibres *= 1 / noise
    return fibres


def _trial(
    coefficients: np.ndarray, axis: int, count: int, rank: int, noise: float
) -> tuple[float, np.ndarray]:
    """The share of the bits that a few vectors of a long axis save, and those."""
    length = coefficients.shape[axis]
    total = coefficients.size // length
    # Where fibres are few, only a large gain repays long vectors, and few show it.
    count = min(count, max(_LEAST_TRIAL_FIBRES, total // _TRIAL_SHARE))
    tested = _sample(coefficients, axis, count, noise, 0)
    plain = _bits(tested) * total / tested.shape[1]
    if plain < _LEAST_BITS * length:
        return 0.0, tested[:0]
    fitted = _sample(coefficients, axis, count, noise, 1)
    bits, directions = _best_directions(fitted, tested, rank, total)
    return 1 - bits / plain, directions


def learn_axis(
    coefficients: np.ndarray, axis: int, levels: int, noise: float
) -> AxisBasis:
    """The best basis for an axis that has had `levels` so far. It may have none."""
    length = coefficients.shape[axis]
    total = coefficients.size // length
    most = min(length - 1, total // 2, MOST_RANK if length <= MOST_RANK else _LONG_RANK)
    if most == 0:
        return AxisBasis(levels)
    count = max(_LEAST_SAMPLED_FIBRES, _SAMPLED_VALUES // max(length, _SHORT // 2))
    fitted_count = max(count, _FIBRES_PER_ENTRY * length)
    if length > _SHORT:
        rank = min(most, _TRIAL_RANK)
        gain, directions = _trial(coefficients, axis, count, rank, noise)
        if gain < _PROMISING_GAIN:
            return AxisBasis(levels, directions if gain > _LEAST_GAIN else None)
        count *= 4

    tested = _sample(coefficients, axis, count, noise, 0)
    if _bits(tested) * total / tested.shape[1] < _LEAST_BITS * length:
        return AxisBasis(levels)
    fitted = _sample(coefficients, axis, fitted_count, noise, 1)
    options = []
    if levels and length <= _SHORT:
        undone = (fitted.copy(), tested.copy())
        for sample in undone:
            apply_axis(sample, 0, levels, inverse=True)
        options.append((*_best_directions(*undone, most, total), 0))
        tested *= WAVELET_GAIN
    plain = _bits(tested) * total / tested.shape[1]
    options.append((*_best_directions(fitted, tested, most, total), levels))
    bits, directions, kept = min(options, key=lambda option: option[0])
    if bits > (1 - _LEAST_GAIN) * plain or len(directions) == 0:
        return AxisBasis(levels)
    return AxisBasis(kept, directions)
