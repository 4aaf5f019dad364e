"""Products along the axes of an array or a tensor."""

import math
from collections.abc import Mapping

import numpy as np

from commonsvd.kernels.arrays import Array, is_tensor, like, namespace, to_numpy
from commonsvd.kernels.products import squared_norms
from commonsvd.kernels.scaling import safe_range
from commonsvd.linalg.products.dense import length

# Values in one sum of squares, which then keeps its digits in single precision.
_RUN = 1024


def contiguous(values: Array) -> Array:
    return values.contiguous() if is_tensor(values) else np.ascontiguousarray(values)


def around(values: Array, axis: int) -> Array:
    """The array as (all axes before, the axis, all axes after)."""
    return values.reshape(math.prod(values.shape[:axis]), values.shape[axis], -1)


def fibres(values: Array, axis: int) -> Array:
    """A row for each line of values along the axis."""
    return around(values, axis).mT.reshape(-1, values.shape[axis])


def fibre_count(shape: tuple[int, ...], axis: int) -> int:
    return math.prod(shape) // shape[axis]


def resized(shape: tuple[int, ...], sides: Mapping[int, int]) -> tuple[int, ...]:
    """The shape with other lengths for some axes."""
    return tuple(sides.get(axis, side) for axis, side in enumerate(shape))


def multiplied(values: Array, axis: int, matrix: Array) -> Array:
    """`matrix` times each fibre along the axis."""
    matrix = like(matrix, values)
    blocks = around(values, axis)
    shape = resized(values.shape, {axis: len(matrix)})
    if blocks.shape[2] == 1:
        return (blocks[..., 0] @ matrix.T).reshape(shape)
    return (matrix @ blocks).reshape(shape)


def multiplied_along(values: Array, matrices: Mapping[int, Array]) -> Array:
    """`multiplied` along several axes, in the order that keeps the work least."""

    def saving(axis: int) -> float:
        rows, columns = matrices[axis].shape
        return 1 / rows - 1 / columns

    for axis in sorted(matrices, key=saving, reverse=True):
        values = multiplied(values, axis, matrices[axis])
    return values


def adjoints(factors: Mapping[int, Array]) -> dict[int, Array]:
    """The matrices that give coefficients in these orthonormal bases."""
    return {axis: vectors.conj().T for axis, vectors in factors.items()}


def frobenius_norm(values: Array) -> float:
    """At any scale, and NaN or infinite if an entry is."""
    flat = values.reshape(-1)
    whole = len(flat) - len(flat) % _RUN
    runs = [flat[:whole].reshape(-1, _RUN), flat[whole:][None]]
    with np.errstate(over="ignore", invalid="ignore"):
        parts = [to_numpy(squared_norms(run)) for run in runs if 0 not in run.shape]
        energy = float(np.concatenate(parts).sum(dtype=float))
        low, high = safe_range(values)
        if low < energy < high:
            return math.sqrt(energy)
        if not namespace(flat).isfinite(flat).all():
            return math.nan
        return length(flat)
