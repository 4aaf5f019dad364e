"""Long products split across the engine's threads.

An iteration whose operator runs on those threads must not wake BLAS's own between
steps: they would go on spinning.
"""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from itertools import pairwise
from typing import TypeAlias, TypeVar

import numpy as np

from commonsvd.engine.blas import single_blas
from commonsvd.engine.threads import parallel_map, thread_count
from commonsvd.engine.thresholds import POOLED_VALUES, THREAD_VALUES
from commonsvd.kernels.arrays import Array, double, is_tensor, namespace

T = TypeVar("T")
_Products: TypeAlias = tuple[np.ndarray, np.ndarray]  # rows·block, and rowsᴴ·that

# A panel has enough rows for BLAS to work well, and otherwise stays in the cache.
_PANEL_ROWS = 128
_PANEL_VALUES = 1 << 18

# Values in one call of BLAS's dot. A longer sum in single precision loses digits, and
# one in double need only fit a 32-bit index.
_SINGLE_DOT_VALUES = 1 << 14
_DOUBLE_DOT_VALUES = 1 << 30

# Vectors in a block. On the host a row of it fills one cache line, and a device needs
# more work to cover each launch.
DOUBLE_BLOCK = 8
_SINGLE_BLOCK = 16
_TENSOR_BLOCK = 32


def can_pool(model: Array) -> bool:
    """Whether the engine's threads can work on arrays of this kind."""
    return not is_tensor(model)


def over_runs(function: Callable[[slice], T], length: int, values: int) -> list[T]:
    """`function` of runs that cover `range(length)`, in parallel.

    There is one run for each thread that a job over so many `values` can keep busy.
    """
    count = 1
    if values >= 2 * THREAD_VALUES:
        count = min(thread_count(), values // THREAD_VALUES, length)
    edges = [length * k // count for k in range(count + 1)]
    runs = [slice(start, stop) for start, stop in pairwise(edges)]
    return parallel_map(function, runs)


def _suits_kernel(rows: np.ndarray) -> bool:
    return rows.flags.c_contiguous and rows.flags.aligned and rows.dtype.kind == "f"


def both_ways(
    tile: Array, right: Array, left: Array, compiled: bool
) -> tuple[Array, Array]:
    """tile·right and tileᵀ·left, on the calling thread."""
    if not (compiled and isinstance(tile, np.ndarray) and _suits_kernel(tile)):
        return tile @ right, tile.mT @ left
    from commonsvd.kernels.cpu.vector import thin_products

    return thin_products.normal_product(tile, right, left)


def normal_product(rows: np.ndarray, block: np.ndarray, compiled: bool) -> _Products:
    """rows·block, and rowsᴴ times that, with one read of the rows."""
    if not (compiled and _suits_kernel(rows)):
        return _by_panels(rows, block)
    from commonsvd.kernels.cpu.vector import thin_products

    def of_run(run: slice) -> _Products:
        return thin_products.normal_product(rows[run], block)

    return _joined(over_runs(of_run, len(rows), rows.size))


def _by_panels(rows: np.ndarray, block: np.ndarray) -> _Products:
    """By BLAS, which uses each panel twice while it is in the cache."""
    columns = np.ascontiguousarray(block.T)
    height = max(_PANEL_ROWS, _PANEL_VALUES // rows.shape[1])

    def of_panel(panel: np.ndarray) -> _Products:
        image = columns @ panel.T
        return image.T, (image.conj() @ panel).conj().T

    def of_run(run: slice) -> _Products:
        own = rows[run]
        starts = range(0, len(own), height)
        return _joined(of_panel(own[start : start + height]) for start in starts)

    return _joined(over_runs(of_run, len(rows), rows.size))


def _joined(parts: Iterable[_Products]) -> _Products:
    """The products of all rows, from those of consecutive runs."""
    remaining = iter(parts)
    image, total = next(remaining)
    images = [image]
    for image, back in remaining:
        images.append(image)
        total += back
    return np.concatenate(images), total


def pooled_product(coefficients: np.ndarray, rows: np.ndarray) -> Array:
    """coefficients·rows."""
    width = rows.shape[1]
    out = np.empty((len(coefficients), width), np.result_type(coefficients, rows))

    def fill(run: slice) -> None:
        np.matmul(coefficients, rows[:, run], out=out[:, run])

    over_runs(fill, width, rows.size)
    return out


def block_size(matrix: Array) -> int:
    """The vectors that one product handles for little more than one costs."""
    if is_tensor(matrix):
        return _TENSOR_BLOCK
    return _SINGLE_BLOCK if matrix.dtype == np.float32 else DOUBLE_BLOCK


def sum_of_squares(matrix: Array) -> float:
    """The squared Frobenius norm, which may overflow or underflow."""
    if is_tensor(matrix):
        row_norms = namespace(matrix).linalg.vector_norm(matrix, axis=1)
        return float(double(row_norms).square().sum())
    flat = matrix.ravel(order="K")
    step = _SINGLE_DOT_VALUES if flat.dtype.char in "fF" else _DOUBLE_DOT_VALUES

    def of_run(run: slice) -> float:
        values = flat[run]
        parts = (values[start : start + step] for start in range(0, len(values), step))
        return sum(float(np.vdot(part, part).real) for part in parts)

    # A dot product is so little work that a thread needs four times the usual values.
    with single_blas() if len(flat) > POOLED_VALUES else nullcontext():
        return sum(over_runs(of_run, len(flat), len(flat) // 4))
