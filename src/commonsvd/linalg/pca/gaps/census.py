"""Where a table has gaps, and the mean and spread of its known cells."""

from dataclasses import dataclass

import numpy as np

from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.linalg.pca.columns import column_norms, with_gaps


@dataclass
class Census:
    """For each column the weight, mean and centred norm of its known cells.

    `gaps` counts each column's gaps in the rows that have any value, and `empty` has
    the positions of the other rows.
    """

    count: int
    weights: np.ndarray
    mean: np.ndarray
    norms: np.ndarray
    gaps: np.ndarray
    empty: np.ndarray

    def merged(self, other: "Census") -> "Census":
        weights = self.weights + other.weights
        share = other.weights / np.where(weights, weights, 1)
        step = other.mean - self.mean
        between = np.sqrt(self.weights * share) * step
        return Census(
            count=self.count + other.count,
            weights=weights,
            mean=self.mean + share * step,
            norms=np.hypot(np.hypot(self.norms, other.norms), between),
            gaps=self.gaps + other.gaps,
            empty=np.concatenate([self.empty, other.empty]),
        )


def census_of(source: Source) -> Census:
    return source.reduce(_of_chunk, Census.merged, check=False)


def _of_chunk(chunk: Chunk) -> Census:
    rows = with_gaps(chunk).astype(np.float64)
    gaps = np.isnan(rows)
    is_empty = gaps.all(axis=1)
    row_weights = np.ones(len(rows)) if chunk.weights is None else chunk.weights
    weights = row_weights @ ~gaps

    # Measured from one of its own cells, a constant column is exactly zero.
    first = (~gaps & (row_weights > 0)[:, None]).argmax(axis=0)
    anchor = np.where(weights, rows[first, np.arange(rows.shape[1])], 0)
    rows -= anchor
    np.copyto(rows, 0, where=gaps)
    offset = row_weights @ rows / np.where(weights, weights, 1)
    rows -= offset
    np.copyto(rows, 0, where=gaps)
    if chunk.weights is not None:
        rows *= np.sqrt(row_weights)[:, None]
    return Census(
        count=len(rows),
        weights=weights,
        mean=anchor + offset,
        norms=column_norms(rows),
        gaps=gaps.sum(axis=0) - is_empty.sum(),
        empty=chunk.start + np.flatnonzero(is_empty),
    )
