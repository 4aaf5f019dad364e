"""Long products split across the engine's threads.

An iteration whose operator runs on those threads must not wake BLAS's own between steps: they would go on spinning.
"""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import TypeVar

import numpy as np

from commonsvd.engine.threads import parallel_map, thread_count
from commonsvd.engine.thresholds import THREAD_VALUES
from commonsvd.kernels.arrays import Array, is_tensor

T = TypeVar("T")

_PANEL_ROWS, _PANEL_VALUES = 128, 1 << 18


def over_runs(function: Callable[[slice], T], length: int, values: int) -> list[T]:
    """`function` of one run of `range(length)` for each thread that a job over so many values can keep busy."""
    count = (
        min(thread_count(), values // THREAD_VALUES, length)
        if values >= 2 * THREAD_VALUES
        else 1
    )
    return parallel_map(
        function,
        [
            slice(*ends)
            for ends in pairwise(length * k // count for k in range(count + 1))
        ],
    )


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


def normal_product(
    rows: np.ndarray, block: np.ndarray, compiled: bool
) -> tuple[np.ndarray, np.ndarray]:
    """rows·block, and rowsᴴ times that."""
    if not (compiled and _suits_kernel(rows)):
        return _by_panels(rows, block)
    from commonsvd.kernels.cpu.vector import thin_products

    return _joined(
        over_runs(
            lambda run: thin_products.normal_product(rows[run], block),
            len(rows),
            rows.size,
        )
    )


def _by_panels(rows: np.ndarray, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    columns, height = (
        np.ascontiguousarray(block.T),
        max(_PANEL_ROWS, _PANEL_VALUES // rows.shape[1]),
    )

    def panel_products(
        panel: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:  # used twice while it is in cache
        image = columns @ panel.T
        return image.T, (image.conj() @ panel).conj().T

    def part(run: slice) -> tuple[np.ndarray, np.ndarray]:
        return _joined(
            panel_products(rows[run][at : at + height])
            for at in range(0, run.stop - run.start, height)
        )

    return _joined(over_runs(part, len(rows), rows.size))


def _joined(
    parts: Iterable[tuple[np.ndarray, np.ndarray]],
) -> tuple[np.ndarray, np.ndarray]:
    image, total = next(parts := iter(parts))
    images = [image]
    for image, back in parts:
        images.append(image)
        total += back
    return np.concatenate(images), total


def pooled_product(coefficients: np.ndarray, rows: np.ndarray) -> Array:
    """coefficients·rows."""
    out = np.empty(
        (len(coefficients), rows.shape[1]), np.result_type(coefficients, rows)
    )
    over_runs(
        lambda run: np.matmul(coefficients, rows[:, run], out=out[:, run]),
        rows.shape[1],
        rows.size,
    )
    return out


def can_pool(model: Array) -> bool:
    """Whether the engine's threads can work on arrays of this kind."""
    return not is_tensor(model)
