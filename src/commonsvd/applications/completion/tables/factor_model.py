"""A factor model of a standardised table with gaps, fitted by variational Bayes.

A cell is x·w + noise, with x for its row (the last entry is one, for the column's mean), w for its column, and a noise
level for each column. Both keep a covariance, which shrinks each fit by as much as its few known cells call for.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial, reduce
from typing import NamedTuple

import numpy as np

from commonsvd.applications.completion.scaling import without_gaps
from commonsvd.engine.memory import require_memory
from commonsvd.engine.settings import worth_compiling
from commonsvd.engine.threads import ordered_map
from commonsvd.engine.thresholds import POSTERIOR_SAVING
from commonsvd.linalg.svd.decomposition import svd

_BLOCK_NUMBERS = 1 << 18
_COMPILED_FACTORS = 2000
_LEAST_NOISE = 1e-10
SCORE_NOISE = 1e-6  # the least noise variance in a score, so that rounding cannot swamp a leverage
_POOLING = 4.0  # cells' worth of pull of each column's noise towards the table's


@dataclass
class _Block:
    """Rows with zeros in their gaps, and the model's values for them."""

    values: np.ndarray
    known: np.ndarray
    fitted: np.ndarray


@dataclass
class Columns:
    """Each column's posterior mean of w, its second moment (packed), and its noise variance."""

    means: np.ndarray
    moments: np.ndarray
    noise: np.ndarray


class Fit(NamedTuple):
    values: np.ndarray
    rank: int
    n_iter: int
    converged: bool
    columns: Columns


class TrianglePacking:
    """Symmetric matrices stored as their lower triangles, which halves the work of summing them."""

    def __init__(self, size: int) -> None:
        self.rows, self.columns = np.tril_indices(size)
        self.places = np.empty((size, size), np.intp)
        self.places[self.rows, self.columns] = self.places[self.columns, self.rows] = (
            np.arange(len(self.rows))
        )

    def pack(self, matrices: np.ndarray) -> np.ndarray:
        size = matrices.shape[-1]  # a smaller matrix gives the start of the packed form
        return matrices.reshape(len(matrices), -1).take(
            (self.rows * size + self.columns)[self.rows < size], axis=1
        )

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        return packed.take(self.places, axis=-1)

    def outer(self, vectors: np.ndarray) -> np.ndarray:
        return vectors.take(self.rows, axis=1) * vectors.take(self.columns, axis=1)


packing_of = cache(
    TrianglePacking
)  # a search makes dozens of fits, and each would build the same indices


def _blocks(
    values: np.ndarray, known: np.ndarray, fitted: np.ndarray, rank: int
) -> list[_Block]:
    length = max(256, _BLOCK_NUMBERS // ((rank + 1) ** 2 // 2 + values.shape[1]))
    count = 1 if len(values) <= length else 2 * -(-len(values) // (2 * length))
    return list(
        map(_Block, *(np.array_split(part, count) for part in (values, known, fitted)))
    )


def _second_moments(
    packing: TrianglePacking, packed: np.ndarray, means: np.ndarray
) -> None:
    """What the kernel of this name does, for jobs too small to load it."""
    rank = means.shape[1]
    covariances = np.linalg.inv(packing.unpack(packed)[:, :rank, :rank] + np.eye(rank))
    means[...] = np.einsum("ij,ijk->ik", means, covariances)
    packed[...] = packing.outer(np.column_stack([means, np.ones(len(means))]))
    packed[:, : -rank - 1] += packing.pack(covariances)


def _solver(rows: int, rank: int) -> Callable[..., None]:
    if rows * rank >= _COMPILED_FACTORS and worth_compiling(
        rows * rank**2 * POSTERIOR_SAVING
    ):
        from commonsvd.kernels.cpu.vector.lane_cholesky import second_moments

        return second_moments
    return partial(_second_moments, packing_of(rank + 1))


def _row_moments(
    columns: Columns, solve: Callable[..., None], values: np.ndarray, known: np.ndarray
) -> np.ndarray:
    """Each row's E[x xᵀ], packed. Its last entries are E[x], with the final one."""
    rank = columns.means.shape[1] - 1
    moments = known @ (columns.moments / columns.noise[:, None])
    means = (
        values @ (columns.means[:, :rank] / columns.noise[:, None])
        - moments[:, -rank - 1 : -1]
    )
    solve(moments, means)
    return moments


def _fit_rows(
    columns: Columns, solve: Callable[..., None], block: _Block
) -> list[np.ndarray]:
    """Refresh a block's fitted values. Returns their squared change, and the sums that the columns need.

    Those are Σ E[x xᵀ] over all rows, then Σ E[x xᵀ] and Σ value·x over each column's known cells.
    """
    rank, known = columns.means.shape[1] - 1, block.known.astype(np.float64)
    moments = _row_moments(columns, solve, block.values, known)
    means = moments[:, -rank - 1 :]
    values = means @ columns.means.T
    block.fitted -= values
    change = np.vdot(block.fitted, block.fitted)
    block.fitted[...] = values
    return [change, moments.sum(axis=0), known.T @ moments, block.values.T @ means]


def _fit_columns(
    sums: list[np.ndarray], squares: np.ndarray, old: Columns, packing: TrianglePacking
) -> Columns:
    """The columns given the rows, in coordinates in which the rows are white: that removes the slowest drift."""
    rank, overall, moments = (
        old.means.shape[1] - 1,
        packing.unpack(sums[0]),
        packing.unpack(sums[1]),
    )
    counts = moments[:, rank, rank]
    root = np.linalg.cholesky(overall[::-1, ::-1] / overall[rank, rank])[
        ::-1, ::-1
    ]  # keeps the last entry at one
    scatter = packing.unpack((old.moments / len(counts)).sum(axis=0))
    prior = np.eye(rank + 1)
    prior[:rank, :rank] = np.linalg.inv(scatter[:rank, :rank] + 1e-8 * np.eye(rank))
    covariances = np.linalg.inv(moments / old.noise[:, None, None] + prior)
    means = np.einsum("ij,ijk->ik", sums[2] / old.noise[:, None], covariances)
    second = covariances + means[:, :, None] * means[:, None, :]
    error = np.maximum(
        squares
        - 2 * np.einsum("ij,ij->i", means, sums[2])
        + np.einsum("ijk,ijk->i", second, moments),
        0,
    )
    noise = (error + _POOLING * error.sum() / counts.sum()) / (counts + _POOLING)
    return Columns(means @ root, packing.pack(root.T @ second @ root), noise)


def start_columns(values: np.ndarray, count: int, rank: int) -> np.ndarray:
    """A first w for each column, from the truncated SVD of a table with `count` known cells and zeros elsewhere."""
    means = np.zeros((values.shape[1], rank + 1))
    if rank:
        _, S, Vh = svd(values, rank, tol=1e-2)
        means[:, :rank] = Vh.T * S / np.sqrt(count / len(means))
    return means


def fit_table(
    table: np.ndarray,
    rank: int,
    tol: float,
    max_iter: int,
    cooling: float = 1,
    start: Fit | None = None,
) -> Fit:
    """Iterate until the values change by less than `tol` of the noise, and the noise no longer falls fast.

    A `cooling` below one forces the noise down by that factor each time, which ends in plain least squares.
    `start` is a fit to nearly the same table.
    """
    require_memory(
        48 * table.shape[1] * (rank + 1) ** 2, f"Rank {rank}", "pass a smaller rank"
    )
    packing, solve = packing_of(rank + 1), _solver(len(table), rank)
    known, values, fitted = ~np.isnan(table), without_gaps(table), np.zeros(table.shape)
    blocks, squares = (
        _blocks(values, known, fitted, rank),
        np.einsum("ij,ij->j", values, values),
    )
    if start:
        columns, least_iter = start.columns, 2
    else:
        means = start_columns(values, int(np.count_nonzero(known)), rank)
        columns, least_iter = (
            Columns(means, packing.outer(means), np.full(len(means), 0.1)),
            2 + bool(rank),
        )
    noise = np.inf
    for iteration in range(1, max_iter + 1):
        results = ordered_map(partial(_fit_rows, columns, solve), blocks)
        change, *sums = reduce(
            lambda total, part: list(map(np.add, total, part)), results
        )
        noise, before = columns.noise.mean(), noise
        if (
            iteration >= least_iter
            and change <= tol**2 * table.size * noise
            and noise > 0.8 * before
        ):
            return Fit(fitted, rank, iteration, True, columns)
        columns = _fit_columns(sums, squares, columns, packing)
        columns.noise = np.maximum(
            np.minimum(columns.noise, 2 * cooling**iteration), _LEAST_NOISE
        )
    return Fit(fitted, rank, max_iter, False, columns)


def studentised_residuals(
    table: np.ndarray, shown: np.ndarray, columns: Columns
) -> np.ndarray:
    """How far each cell is from what the other `shown` cells of its row predict, in standard deviations."""
    rank = columns.means.shape[1] - 1
    packing, solve = packing_of(rank + 1), _solver(len(table), rank)
    products, diagonal = packing.outer(columns.means), packing.rows == packing.columns
    doubt_of_columns = np.maximum(
        (columns.moments - products)[:, diagonal].sum(axis=1), 0
    )
    noise = np.maximum(columns.noise + doubt_of_columns, SCORE_NOISE)
    fixed, weights = (
        Columns(columns.means, products, noise),
        (np.where(diagonal, 1, 2) * products).T,
    )

    def score(block: _Block) -> None:
        known = block.known.astype(np.float64)
        moments = _row_moments(fixed, solve, without_gaps(block.values) * known, known)
        predicted = moments[:, -rank - 1 :] @ columns.means.T
        doubt = moments @ weights - predicted**2
        variances = (
            noise + (1 - 2 * known) * doubt
        )  # a row bends towards the cells that it is shown
        block.fitted[...] = np.abs(block.values - predicted) / np.sqrt(
            np.maximum(variances, 1e-6 * noise)
        )

    scores = np.empty(table.shape)
    list(ordered_map(score, _blocks(table, shown, scores, rank)))
    return scores
