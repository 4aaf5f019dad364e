"""A factor model of a standardised table with gaps, fitted by variational Bayes.

A cell is x·w + noise, with x for its row (the last entry is one, for the column's
mean), w for its column, and a noise level for each column. Both keep a covariance,
which shrinks each fit by as much as its few known cells call for.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from commonsvd.applications.completion.scaling import without_gaps
from commonsvd.engine.compiling import worth_compiling
from commonsvd.engine.memory import require_memory
from commonsvd.engine.threads import ordered_map
from commonsvd.engine.thresholds import POSTERIOR_SAVING
from commonsvd.linalg.svd.decomposition import svd

_BLOCK_NUMBERS = 1 << 18  # 2 MiB for a block's work, so that it stays in the cache
_LEAST_BLOCK_ROWS = 256  # shorter blocks would spend their time in Python
_COMPILED_FACTORS = 2000  # rows × rank; fewer are too quick to be worth a kernel
_BYTES_PER_MOMENT = 48  # six float64 copies of each column's second moment

# Noise variances, for columns of unit variance.
_START_NOISE = 0.1  # low, so that weak factors are not shrunk away at once
_MOST_NOISE = 2  # above that of any column, so it binds only under cooling
_LEAST_NOISE = 1e-10  # keeps the precisions of an exact fit finite
SCORE_NOISE = 1e-6  # the least in a score, so that rounding cannot swamp a leverage

_POOLING = 4.0  # cells' worth of pull of each column's noise towards the table's
_STEADY = 0.8  # a noise that falls by more in one iteration has not settled
_PRIOR_RIDGE = 1e-8  # keeps the prior finite for a factor that has shrunk to zero
_START_TOLERANCE = 1e-2  # the iteration corrects a rough start anyway
_LEAST_RESIDUAL_SHARE = 1e-6  # of the noise, for a cell that its row fits exactly


@dataclass
class _RowBlock:
    """Rows with zeros in their gaps, and the model's values for them."""

    values: np.ndarray
    known: np.ndarray
    fitted: np.ndarray


@dataclass
class ColumnPosterior:
    """For each column: the mean of w, its second moment (packed), and the noise."""

    means: np.ndarray
    moments: np.ndarray
    noise: np.ndarray


class FactorFit(NamedTuple):
    """The model's `values` for every cell, and how they were reached."""

    values: np.ndarray
    rank: int
    n_iter: int
    converged: bool
    columns: ColumnPosterior


class _RowSums(NamedTuple):
    """What a pass over the rows gives. Moments are packed."""

    change: np.ndarray  # the squared change of the fitted values
    overall: np.ndarray  # Σ E[x xᵀ] over all rows
    moments: np.ndarray  # Σ E[x xᵀ] over each column's known cells
    cross: np.ndarray  # Σ value·E[x] over each column's known cells


class TrianglePacking:
    """Symmetric matrices as their lower triangles, which halves the work of sums."""

    def __init__(self, size: int) -> None:
        self.rows, self.columns = np.tril_indices(size)
        positions = np.arange(len(self.rows))
        self.places = np.empty((size, size), np.intp)
        self.places[self.rows, self.columns] = positions
        self.places[self.columns, self.rows] = positions

    def pack(self, matrices: np.ndarray) -> np.ndarray:
        size = matrices.shape[-1]  # a smaller matrix gives the start of the packed form
        entries = (self.rows * size + self.columns)[self.rows < size]
        return matrices.reshape(len(matrices), -1).take(entries, axis=1)

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        return packed.take(self.places, axis=-1)

    def outer(self, vectors: np.ndarray) -> np.ndarray:
        return vectors.take(self.rows, axis=1) * vectors.take(self.columns, axis=1)


# A search makes dozens of fits, and each would build the same indices.
packing_of = cache(TrianglePacking)


def _blocks(
    values: np.ndarray, known: np.ndarray, fitted: np.ndarray, rank: int
) -> list[_RowBlock]:
    """Views of equal runs of rows: one, or an even number for the threads to share."""
    numbers_per_row = (rank + 1) ** 2 // 2 + values.shape[1]
    length = max(_LEAST_BLOCK_ROWS, _BLOCK_NUMBERS // numbers_per_row)
    count = 1
    if len(values) > length:
        count = 2 * math.ceil(len(values) / (2 * length))
    parts = [np.array_split(array, count) for array in (values, known, fitted)]
    return list(map(_RowBlock, *parts))


def _second_moments(
    packing: TrianglePacking, packed: np.ndarray, means: np.ndarray
) -> None:
    """What the kernel of this name does, for jobs too small to load it."""
    rank = means.shape[1]
    precisions = packing.unpack(packed)[:, :rank, :rank] + np.eye(rank)
    covariances = np.linalg.inv(precisions)
    means[...] = np.einsum("ij,ijk->ik", means, covariances)
    packed[...] = packing.outer(np.column_stack([means, np.ones(len(means))]))
    packed[:, : -rank - 1] += packing.pack(covariances)


def _solver(rows: int, rank: int) -> Callable[..., None]:
    """The routine that turns rows' precisions into their second moments, in place."""
    saving = rows * rank**2 * POSTERIOR_SAVING
    if rows * rank >= _COMPILED_FACTORS and worth_compiling(saving):
        from commonsvd.kernels.cpu.vector.lane_cholesky import second_moments

        return second_moments
    return partial(_second_moments, packing_of(rank + 1))


def _row_moments(
    columns: ColumnPosterior,
    solve: Callable[..., None],
    values: np.ndarray,
    known: np.ndarray,
) -> np.ndarray:
    """Each row's E[x xᵀ], packed. Its last entries are E[x], with the final one."""
    rank = columns.means.shape[1] - 1
    noise = columns.noise[:, None]
    # Both start as the terms of the normal equations, which `solve` overwrites.
    moments = known @ (columns.moments / noise)
    from_column_means = moments[:, -rank - 1 : -1]
    means = values @ (columns.means[:, :rank] / noise) - from_column_means
    solve(moments, means)
    return moments


def _fit_rows(
    columns: ColumnPosterior, solve: Callable[..., None], block: _RowBlock
) -> _RowSums:
    """Refresh a block's fitted values, and form the sums that the columns need."""
    rank = columns.means.shape[1] - 1
    known = block.known.astype(np.float64)
    moments = _row_moments(columns, solve, block.values, known)
    means = moments[:, -rank - 1 :]
    values = means @ columns.means.T
    block.fitted -= values
    change = np.vdot(block.fitted, block.fitted)
    block.fitted[...] = values
    return _RowSums(
        change=change,
        overall=moments.sum(axis=0),
        moments=known.T @ moments,
        cross=block.values.T @ means,
    )


def _fit_all_rows(
    columns: ColumnPosterior, solve: Callable[..., None], blocks: list[_RowBlock]
) -> _RowSums:
    """`_fit_rows` on every block, with the sums added in a fixed order."""
    parts = iter(ordered_map(partial(_fit_rows, columns, solve), blocks))
    total = next(parts)
    for part in parts:
        total = _RowSums(*map(np.add, total, part))
    return total


def _fit_columns(
    sums: _RowSums, squares: np.ndarray, old: ColumnPosterior, packing: TrianglePacking
) -> ColumnPosterior:
    """The columns given the rows. `squares` is each column's sum of squared values."""
    rank = old.means.shape[1] - 1
    moments = packing.unpack(sums.moments)
    counts = moments[:, rank, rank]

    # The prior of the loadings is their own spread over the columns.
    scatter = packing.unpack((old.moments / len(counts)).sum(axis=0))
    prior_covariance = scatter[:rank, :rank] + _PRIOR_RIDGE * np.eye(rank)
    prior_precision = np.eye(rank + 1)
    prior_precision[:rank, :rank] = np.linalg.inv(prior_covariance)

    covariances = np.linalg.inv(moments / old.noise[:, None, None] + prior_precision)
    means = np.einsum("ij,ijk->ik", sums.cross / old.noise[:, None], covariances)
    second = covariances + means[:, :, None] * means[:, None, :]

    # E[Σ (value − x·w)²] for each column, term by term.
    cross_term = np.einsum("ij,ij->i", means, sums.cross)
    fitted_squares = np.einsum("ijk,ijk->i", second, moments)
    error = np.maximum(squares - 2 * cross_term + fitted_squares, 0)
    noise = (error + _POOLING * error.sum() / counts.sum()) / (counts + _POOLING)

    # Coordinates in which the rows are white remove the slowest drift. A Cholesky
    # factor in reversed order keeps the last entry of x at one.
    overall = packing.unpack(sums.overall)
    root = np.linalg.cholesky(overall[::-1, ::-1] / overall[rank, rank])[::-1, ::-1]
    return ColumnPosterior(means @ root, packing.pack(root.T @ second @ root), noise)


def start_columns(values: np.ndarray, count: int, rank: int) -> np.ndarray:
    """A first w for each column, from the truncated SVD.

    `values` has `count` known cells, and zeros elsewhere.
    """
    means = np.zeros((values.shape[1], rank + 1))
    if rank:
        _, S, Vh = svd(values, rank, tol=_START_TOLERANCE)
        means[:, :rank] = Vh.T * S / np.sqrt(count / len(means))
    return means


def fit_table(
    table: np.ndarray,
    rank: int,
    tol: float,
    max_iter: int,
    cooling: float = 1,
    start: FactorFit | None = None,
) -> FactorFit:
    """Iterate until the values move by under `tol` of the noise, and that is steady.

    A `cooling` below one forces the noise down by that factor each time, which ends in
    plain least squares. `start` is a fit to nearly the same table.
    """
    needed = _BYTES_PER_MOMENT * table.shape[1] * (rank + 1) ** 2
    require_memory(needed, f"Rank {rank}", "pass a smaller rank")
    packing = packing_of(rank + 1)
    solve = _solver(len(table), rank)
    known = ~np.isnan(table)
    values = without_gaps(table)
    fitted = np.zeros(table.shape)
    blocks = _blocks(values, known, fitted, rank)
    squares = np.einsum("ij,ij->j", values, values)

    least_iter = 2  # a change needs two sets of values
    if start:
        columns = start.columns
    else:
        means = start_columns(values, int(np.count_nonzero(known)), rank)
        start_noise = np.full(len(means), _START_NOISE)
        columns = ColumnPosterior(means, packing.outer(means), start_noise)
        if rank:
            least_iter += 1  # the first values come from the SVD, not from the model

    noise_before = np.inf
    for iteration in range(1, max_iter + 1):
        sums = _fit_all_rows(columns, solve, blocks)
        noise = columns.noise.mean()
        values_settled = sums.change <= tol**2 * table.size * noise
        noise_settled = noise > _STEADY * noise_before
        if iteration >= least_iter and values_settled and noise_settled:
            return FactorFit(fitted, rank, iteration, True, columns)
        noise_before = noise

        columns = _fit_columns(sums, squares, columns, packing)
        cooled = np.minimum(columns.noise, _MOST_NOISE * cooling**iteration)
        columns.noise = np.maximum(cooled, _LEAST_NOISE)
    return FactorFit(fitted, rank, max_iter, False, columns)


def predict_rows(table: np.ndarray, columns: ColumnPosterior) -> np.ndarray:
    """The model's value for every cell of further rows."""
    rank = columns.means.shape[1] - 1
    solve = _solver(len(table), rank)

    def predict(block: _RowBlock) -> None:
        known = block.known.astype(np.float64)
        moments = _row_moments(columns, solve, block.values, known)
        block.fitted[...] = moments[:, -rank - 1 :] @ columns.means.T

    fitted = np.empty(table.shape)
    blocks = _blocks(without_gaps(table), ~np.isnan(table), fitted, rank)
    list(ordered_map(predict, blocks))
    return fitted


def studentised_residuals(
    table: np.ndarray, shown: np.ndarray, columns: ColumnPosterior
) -> np.ndarray:
    """Each cell's distance from what the other `shown` cells of its row predict.

    The unit is the standard deviation of that prediction's error.
    """
    rank = columns.means.shape[1] - 1
    packing = packing_of(rank + 1)
    solve = _solver(len(table), rank)
    products = packing.outer(columns.means)
    diagonal = packing.rows == packing.columns

    # Hold the columns at their means, and count their posterior variance as noise.
    column_variance = (columns.moments - products)[:, diagonal].sum(axis=1)
    noise = np.maximum(columns.noise + np.maximum(column_variance, 0), SCORE_NOISE)
    fixed = ColumnPosterior(columns.means, products, noise)
    # A packed entry off the diagonal stands for two.
    quadratic_forms = (np.where(diagonal, 1, 2) * products).T

    def score(block: _RowBlock) -> None:
        known = block.known.astype(np.float64)
        moments = _row_moments(fixed, solve, without_gaps(block.values) * known, known)
        predicted = moments[:, -rank - 1 :] @ columns.means.T
        posterior_variance = moments @ quadratic_forms - predicted**2
        # A row bends towards the cells that it is shown, so there the sign is minus.
        variances = noise + (1 - 2 * known) * posterior_variance
        variances = np.maximum(variances, _LEAST_RESIDUAL_SHARE * noise)
        block.fitted[...] = np.abs(block.values - predicted) / np.sqrt(variances)

    scores = np.empty(table.shape)
    list(ordered_map(score, _blocks(table, shown, scores, rank)))
    return scores
