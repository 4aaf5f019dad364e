"""A factor model of a standardised table with gaps, fitted by variational Bayes.

A cell is x·w + noise, with x for its row (the last entry is one, for the column's mean), w for its column, and a noise
level for each column. Both keep a covariance, which shrinks each fit by as much as its few known cells call for.
"""

from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from commonsvd.engine.threads import ordered_map
from commonsvd.linalg.decomposition import svd

_BLOCK_NUMBERS = 1 << 19
_LEAST_NOISE = 1e-10
_POOLING = 4.0  # cells' worth of pull of each column's noise towards the table's


@dataclass
class _Block:
    """Rows with zeros in their gaps. Those with the same gaps share a covariance, which is found once."""

    values: np.ndarray
    known: np.ndarray
    patterns: np.ndarray
    pattern_of: np.ndarray


@dataclass
class Columns:
    """Each column's posterior mean of w, its second moment (packed), and its noise variance."""

    means: np.ndarray
    moments: np.ndarray
    noise: np.ndarray


class _Packing:
    """Symmetric matrices stored as their lower triangles, which halves the work of summing them."""

    def __init__(self, size: int) -> None:
        self.rows, self.columns = np.tril_indices(size)
        self.places = np.empty((size, size), np.intp)
        self.places[self.rows, self.columns] = self.places[self.columns, self.rows] = np.arange(len(self.rows))

    def pack(self, matrices: np.ndarray) -> np.ndarray:
        size = matrices.shape[-1]  # a smaller matrix gives the start of the packed form
        return matrices.reshape(len(matrices), -1).take((self.rows * size + self.columns)[self.rows < size], axis=1)

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        return packed.take(self.places, axis=-1)

    def outer(self, vectors: np.ndarray) -> np.ndarray:
        return vectors.take(self.rows, axis=1) * vectors.take(self.columns, axis=1)


def _blocks(table: np.ndarray, rank: int) -> list[_Block]:
    length = max(64, _BLOCK_NUMBERS // ((rank + 1) ** 2 + table.shape[1] // 2))
    blocks = []
    for rows in np.array_split(table, 1 if len(table) <= length else 2 * -(-len(table) // (2 * length))):
        known = ~np.isnan(rows)
        first = np.append(True, (known[1:] != known[:-1]).any(axis=1))
        blocks.append(_Block(np.where(known, rows, 0), known, known[first], np.cumsum(first) - 1))
    return blocks


def _infer_rows(block: _Block, columns: Columns, packing: _Packing) -> tuple[np.ndarray, np.ndarray]:
    """The rows' posterior means, and a covariance for each pattern of gaps."""
    rank = columns.means.shape[1] - 1
    sums = packing.unpack((block.patterns / columns.noise) @ columns.moments)
    covariances = np.linalg.inv(sums[:, :rank, :rank] + np.eye(rank))
    pull = block.values @ (columns.means[:, :rank] / columns.noise[:, None]) - sums[block.pattern_of, rank, :rank]
    means = np.ones((len(pull), rank + 1))
    means[:, :rank] = np.einsum("ij,ijk->ik", pull, covariances[block.pattern_of])
    return means, covariances


def _row_sums(columns: Columns, packing: _Packing, block: _Block) -> tuple[np.ndarray, list[np.ndarray]]:
    """The rows' means, and Σ E[x xᵀ] over all rows, Σ E[x xᵀ] for each column and Σ value·x for each column."""
    means, covariances = _infer_rows(block, columns, packing)
    moments, spread = packing.outer(means), packing.pack(covariances)
    moments[:, : spread.shape[1]] += spread[block.pattern_of]
    return means, [moments.sum(axis=0), block.known.T.astype(np.float64) @ moments, block.values.T @ means]


def _fit_columns(sums: list[np.ndarray], squares: np.ndarray, old: Columns, packing: _Packing) -> Columns:
    """The columns given the rows, in coordinates in which the rows are white: that removes the slowest drift."""
    rank, overall, moments = old.means.shape[1] - 1, packing.unpack(sums[0]), packing.unpack(sums[1])
    counts = moments[:, rank, rank]
    root = np.linalg.cholesky(overall[::-1, ::-1] / overall[rank, rank])[::-1, ::-1]  # keeps the last entry at one
    scatter = packing.unpack((old.moments / len(counts)).sum(axis=0))
    prior = np.eye(rank + 1)
    prior[:rank, :rank] = np.linalg.inv(scatter[:rank, :rank] + 1e-8 * np.eye(rank))
    covariances = np.linalg.inv(moments / old.noise[:, None, None] + prior)
    means = np.einsum("ij,ijk->ik", sums[2] / old.noise[:, None], covariances)
    second = covariances + means[:, :, None] * means[:, None, :]
    error = np.maximum(
        squares - 2 * np.einsum("ij,ij->i", means, sums[2]) + np.einsum("ijk,ijk->i", second, moments), 0
    )
    noise = (error + _POOLING * error.sum() / counts.sum()) / (counts + _POOLING)
    return Columns(means @ root, packing.pack(root.T @ second @ root), np.maximum(noise, _LEAST_NOISE))


def _start(table: np.ndarray, rank: int, packing: _Packing) -> Columns:
    known = ~np.isnan(table)
    means = np.zeros((table.shape[1], rank + 1))
    if rank:
        _, S, Vh = svd(np.where(known, table, 0), rank, tol=1e-2)
        means[:, :rank] = Vh.T * S / np.sqrt(known.sum() / len(means))
    return Columns(means, packing.outer(means), np.full(len(means), 0.1))


def fit_table(table: np.ndarray, rank: int, tol: float, max_iter: int) -> tuple[np.ndarray, int, bool]:
    """The model's value for every cell, the number of iterations, and whether they converged.

    They stop once the values change by less than `tol` of the noise. Rows with the same gaps should be neighbours.
    """
    packing, blocks = _Packing(rank + 1), _blocks(table, rank)
    columns, squares = _start(table, rank, packing), np.nansum(table**2, axis=0)
    fitted = np.zeros(table.shape)
    parts = np.split(fitted, np.cumsum([len(block.values) for block in blocks[:-1]], dtype=int))
    for iteration in range(1, max_iter + 1):
        results = ordered_map(partial(_visit, columns, packing), zip(blocks, parts, strict=True))
        change, *sums = reduce(lambda total, part: list(map(np.add, total, part)), results)
        if iteration > 2 and change <= tol**2 * table.size * columns.noise.mean():
            return fitted, iteration, True
        columns = _fit_columns(sums, squares, columns, packing)
    return fitted, max_iter, False


def _visit(columns: Columns, packing: _Packing, task: tuple[_Block, np.ndarray]) -> list[np.ndarray]:
    """Refresh a block's fitted values. Returns their squared change, then the sums that the columns need."""
    block, fitted = task
    means, sums = _row_sums(columns, packing, block)
    values = means @ columns.means.T
    fitted -= values
    change = np.vdot(fitted, fitted)
    fitted[...] = values
    return [change, *sums]
