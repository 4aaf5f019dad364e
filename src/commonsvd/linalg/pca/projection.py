"""From rows to their scores, and back."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.engine.sources.sparse_runs import SparseRuns
from commonsvd.kernels.arrays import (
    Array,
    double,
    like,
    namespace,
    real_dtype,
    to_numpy,
)
from commonsvd.linalg.products.sparse_operator import has_long_sums, split_shift
from commonsvd.linalg.products.streamed_operator import flat_rows

# Rows are projected in chunks that stay in the cache, but wide ones get enough rows for
# BLAS, up to a limit on memory.
_SCORE_BYTES = 2 << 20
_SCORE_ROWS = 128
_WIDE_SCORE_BYTES = 32 << 20

# The same for rows that are rebuilt from their scores.
_REBUILT_BYTES = 4 << 20
_REBUILT_COLUMN_BYTES = 512


@dataclass(eq=False)
class Projection:
    """Scores are ((row − mean) @ weights * factors) @ mixing.

    Only rows that are far from zero, as `is_far` says, are shifted before the product,
    since that costs a copy.
    """

    mean: np.ndarray
    weights: Array
    is_far: bool = False
    factors: np.ndarray | None = None
    mixing: np.ndarray | None = None

    def scores(self, rows: Source | Any) -> Array:
        """Those of a source's flattened items, or of checked CSR rows."""
        if isinstance(rows, SparseRuns):
            parts = rows.each_run(lambda run, *_: self._of_sparse(run))
            return np.concatenate(list(parts))
        if isinstance(rows, Source):
            return self._of_source(rows)
        return self._of_sparse(rows)

    def _finished(self, scores: Array) -> Array:
        if self.factors is not None:
            scores = scores * like(self.factors, scores, np.float64)
        if self.mixing is not None:
            scores = scores @ like(self.mixing, scores)
        return scores

    def _of_sparse(self, rows: Any) -> np.ndarray:
        rows, shift = split_shift(rows, self.mean)
        dtype = np.float64 if has_long_sums(rows) else None
        scores = rows @ like(self.weights, rows.data, dtype)
        scores -= like(shift @ to_numpy(self.weights), scores)
        return like(self._finished(scores), rows.data)

    def _of_source(self, rows: Source) -> Array:
        shift, offset = self._split_mean(rows.dtype)

        def project(chunk: Chunk) -> Array:
            values = flat_rows(chunk)
            with np.errstate(invalid="ignore", over="ignore"):
                if shift is not None:
                    values = values - like(shift, values)
                scores = values @ like(self.weights, values)
                # Every entry of a row enters its first score.
                if not namespace(scores).isfinite(scores[:, :1].sum()):
                    chunk.require_finite()
            scores -= like(offset, scores)
            return self._finished(scores)

        row_bytes = len(self.mean) * rows.dtype.itemsize
        chunk_bytes = max(_SCORE_BYTES, min(_SCORE_ROWS * row_bytes, _WIDE_SCORE_BYTES))
        return rows.in_any_layout().map(
            project, (self.weights.shape[1],), chunk_bytes=chunk_bytes, check=False
        )

    def _split_mean(self, dtype: np.dtype) -> tuple[np.ndarray | None, np.ndarray]:
        """What to take off the rows, if anything, and what then off their scores."""
        if not self.is_far:
            return None, self.mean @ to_numpy(self.weights)
        shift = self.mean.astype(dtype)
        if real_dtype(dtype) != np.float32:
            return shift, np.zeros(1)
        return shift, (self.mean - shift) @ to_numpy(self.weights)


def rebuilt(
    scores: Source, factors: np.ndarray | None, patterns: Array, mean: np.ndarray
) -> Array:
    """The rows (scores * factors) @ patterns + mean."""

    def expand(chunk: Chunk) -> Array:
        values = chunk.values
        if factors is not None:
            values = like(double(values) * like(factors, values, np.float64), values)
        # With the mean as one more axis, the rows are written once.
        xp = namespace(values)
        axes = like(patterns, values)
        left = xp.concat([values, xp.ones_like(values[:, :1])], axis=1)
        right = xp.concat([axes, like(mean[None], axes)])
        if chunk.out is None:
            return left @ right
        return np.matmul(left, right, out=chunk.out)

    # A chunk is measured in scores, but it is the rows that must fit.
    column_bytes = max(_REBUILT_BYTES // len(mean), _REBUILT_COLUMN_BYTES)
    return scores.map(expand, (len(mean),), chunk_bytes=column_bytes * len(patterns))
