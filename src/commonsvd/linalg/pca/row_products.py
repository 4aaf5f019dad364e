"""Principal axes of few, long rows, from their products with each other.

The rows are centred a panel of columns at a time, in the cache, and never copied whole.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from commonsvd.engine.blas import quiet_blas
from commonsvd.engine.panels import over_runs
from commonsvd.engine.sources.resident import in_memory
from commonsvd.engine.sources.source import Source
from commonsvd.engine.thresholds import (
    DENSE_GRAM_SIDE,
    PCA_REMAINDER_SIDE,
    SIDE_PER_VECTOR,
    SMALL_PCA_VALUES,
)
from commonsvd.linalg.pca.moments import RowMean
from commonsvd.linalg.pca.principal import Principal
from commonsvd.linalg.pca.solvers import Wanted, finished, kept_count
from commonsvd.linalg.products.dense import (
    EPSILON,
    descending_eigh,
    extend_orthonormal,
    length,
)

_PANEL_COLUMNS = 512
_EXACT_IN_SINGLE = 2**24  # float32 holds every whole number below it

# The last product is with the rows as they are. A mean of so many times a component's
# deviation leaves its axis twelve digits.
_MOST_OFFSET = 1e4
# The axes of variances down to this share of the largest are orthogonal to as many.
_LEAST_SHARE = 1e-4
_SQUARES_RANGE = (1e-200, 1e200)


def suits_row_products(source: Source, vectors: int) -> bool:
    """Whether the rows are few and long enough, for so many components."""
    count = source.length or 0
    width = math.prod(source.item_shape)
    is_plain = source.dtype == np.float64 and source.weights is None
    is_wide = width > max(2 * count, PCA_REMAINDER_SIDE) and count > 2
    is_large = is_wide and source.size > SMALL_PCA_VALUES
    is_short = count <= DENSE_GRAM_SIDE + SIDE_PER_VECTOR * vectors
    return is_plain and is_large and is_short


def of_row_products(source: Source, wanted: Wanted) -> Principal | None:
    """The components, or None where this route would lose digits.

    That is where the rows are not finite, are far from zero, or have a steep spectrum.
    """
    rows = in_memory(source)
    if not isinstance(rows, np.ndarray):
        return None
    rows = rows.reshape(len(rows), -1)
    count, width = rows.shape
    with np.errstate(all="ignore"):
        mean = np.ones(count) @ rows / count
        # One row tells, before the work, whether the mean is much too large.
        if not length(mean) * math.sqrt(count) < _MOST_OFFSET * length(rows[0] - mean):
            return None
        parts = over_runs(partial(_gram_of_run, rows, mean), width, rows.size)
        gram = np.sum(parts, axis=0)
    if not _SQUARES_RANGE[0] < np.trace(gram) < _SQUARES_RANGE[1]:
        return None
    gram -= gram.mean(axis=0)
    gram -= gram.mean(axis=1, keepdims=True)
    with quiet_blas(count):
        squares, mixes = descending_eigh(gram)
    values = np.sqrt(np.maximum(squares[:-1], 0))  # centring has made the last zero
    norm = math.sqrt(np.trace(gram))

    kept = kept_count(wanted, values, norm, count)
    rank = min(kept, count - 1)
    least = values[rank - 1]
    offset = length(mean) * math.sqrt(count)
    if least**2 < _LEAST_SHARE * squares[0] or offset > _MOST_OFFSET * least:
        return None
    mixes = mixes[:, :rank] - mixes[:, :rank].mean(axis=0)  # so that the mean drops out
    axes = np.empty((kept, width))
    _multiply(mixes.T / values[:rank, None], rows, axes[:rank])

    # Each axis has length one only if its value is that of all the data.
    lengths = np.sqrt(np.vecdot(axes[:rank], axes[:rank]))
    rounding = EPSILON * (math.sqrt(width) * squares[0] / least**2 + offset / least)
    error = rounding + 2 * float(np.abs(lengths - 1).max())
    extend_orthonormal(axes, rank)
    remainder = np.empty((0, width)) if kept == count else None
    summary = RowMean(count, count, mean)
    found = finished(summary, axes, values[:rank], norm, rows.dtype, remainder)

    others = np.append(values[rank:], 0)
    is_clear = rank == count - 1 or others[0] ** 2 > math.sqrt(EPSILON) * squares[0]
    is_resolved = remainder is None and is_clear
    return replace(
        found,
        residual=found.residual + error,
        following=float(others[0]),
        left_out=others if is_resolved else None,
        route="gram",
    )


def _gram_of_run(rows: np.ndarray, mean: np.ndarray, run: slice) -> np.ndarray:
    """The products of the rows over these columns, less about their mean."""
    gram = np.zeros((len(rows), len(rows)))
    for start in range(run.start, run.stop, _PANEL_COLUMNS):
        columns = slice(start, min(start + _PANEL_COLUMNS, run.stop))
        products = _exact_products(rows[:, columns], mean[columns])
        if products is None:
            centred = rows[:, columns] - mean[columns]
            products = centred @ centred.T
        gram += products
    return gram


def _exact_products(panel: np.ndarray, mean: np.ndarray) -> np.ndarray | None:
    """In float32, twice as fast, if these are whole numbers such as pixels or counts.

    No partial sum exceeds the largest sum of squares, so none of them is rounded.
    """
    if (panel[0] != np.rint(panel[0])).any():
        return None
    whole = panel.astype(np.int16)
    if not np.array_equal(whole, panel):
        return None
    centred = whole.astype(np.float32)
    centred -= np.rint(mean).astype(np.float32)
    products = centred @ centred.T
    return products if products.diagonal().max() < _EXACT_IN_SINGLE else None


def _multiply(mixes: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """On the pool, whose threads are awake while those of BLAS sleep."""

    def of_run(run: slice) -> None:
        np.matmul(mixes, rows[:, run], out=out[:, run])

    over_runs(of_run, rows.shape[1], rows.size)
