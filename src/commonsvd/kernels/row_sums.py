"""Sums over the rows of a table, which keep their digits in single precision."""

import numpy as np

from commonsvd.kernels.arrays import Array, double, is_tensor, like
from commonsvd.kernels.products import gram

# Rows summed in single precision before the sum goes on in double. The roundings of a
# longer run of equal terms would add up.
_SUMMED_ROWS = 256

# The same for the products of rows. A device sums in a tree, which loses less,
# and pays more for each call.
_PRODUCT_ROWS = 1 << 13
_TENSOR_PRODUCT_ROWS = 1 << 20

# Rows converted to double precision at a time, so that they stay in the cache.
_WIDENED_ROWS = 1 << 12


def weighted_row_sum(weights: np.ndarray, rows: Array) -> Array:
    """weights·rows in double precision."""
    weights = like(weights, rows)
    whole = len(rows) - len(rows) % _SUMMED_ROWS
    if not whole or is_tensor(rows) or rows.dtype != np.float32:
        return double(weights @ rows)
    run_weights = weights[:whole].reshape(-1, 1, _SUMMED_ROWS)
    runs = rows[:whole].reshape(-1, _SUMMED_ROWS, rows.shape[1])
    of_runs = (run_weights @ runs).sum(axis=(0, 1), dtype=np.float64)
    return of_runs + weights[whole:] @ rows[whole:]


def shifted_sums(
    rows: Array, centre: np.ndarray, compiled: bool
) -> tuple[Array, Array]:
    """The sum of the rows less `centre`, and of their outer products, in float64.

    The compiled kernel needs C-contiguous rows, and subtracts without a copy.
    """
    if compiled:
        from commonsvd.kernels.cpu.vector.row_scatter import shifted_products

        return shifted_products(rows, centre)
    if centre.any():
        rows = rows - like(centre, rows)
    sums = weighted_row_sum(np.ones(len(rows)), rows)
    return sums, like(gram(rows), rows, np.float64)


def rows_widened_at_once(rows: Array) -> int:
    """How many of these rows to convert to double precision at a time."""
    if is_tensor(rows) or rows.dtype.char not in "fF":
        return len(rows)
    return _WIDENED_ROWS


def rows_multiplied_at_once(rows: Array) -> int:
    """Over how many of these rows products may be summed in single precision."""
    return _TENSOR_PRODUCT_ROWS if is_tensor(rows) else _PRODUCT_ROWS
