"""Principal axes, and the coordinates of rows along them."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.kernels.arrays import (
    Array,
    double,
    like,
    namespace,
    numpy_dtype,
    to_numpy,
)
from commonsvd.linalg.pca.rounding import equal_runs
from commonsvd.linalg.products.dense import epsilon, length
from commonsvd.linalg.products.sparse_operator import has_long_sums, split_shift
from commonsvd.linalg.products.streamed_operator import flat_rows

# Values further apart are told apart, whatever their cautious bound. It is twice the
# default tolerance.
_WIDEST_TIE = 2e-6

# Taking off a mean of up to this many deviations after projecting costs under a digit.
_NEAR_MEAN = 8

# Rows are projected in chunks that stay in the cache, but wide ones get enough rows for
# BLAS, up to a limit on memory.
_SCORE_BYTES = 2 << 20
_SCORE_ROWS = 128
_WIDE_SCORE_BYTES = 32 << 20

# The same for rows that are rebuilt from their scores.
_REBUILT_BYTES = 4 << 20
_REBUILT_COLUMN_BYTES = 512


@dataclass(eq=False)
class Principal:
    """The result of a PCA.

    Only `axes` has the input's dtype and device. The rest is float64, on the host.

    Attributes
    ----------
    mean : ndarray of shape (columns,)
        The mean row.
    axes : array or tensor of shape (components, columns)
        Orthonormal rows, by falling variance.
    singular_values : ndarray of shape (components,)
        Those of the centred rows; exactly zero for a component that is only rounding.
    norm : float
        The Frobenius norm of the centred rows.
    count : int
        The number of rows.
    freedom : float
        What sums of squares are divided by: `count` − 1, or its counterpart for
        unequal weights.
    residual : float
        A bound on the relative error of the singular values.
    remainder : ndarray of shape (others, columns) or None
        The other axes times their singular values, where they are known. More rows can
        then be added.
    n_iter : int
        Products with a block of vectors; one where the matrix was factorised directly.
    following : float or None
        The singular value after the last, where it is known.
    rest : float or None
        The Frobenius norm of what the axes leave out, where it was measured.
    route : str
        Which route ran: "lapack", "gram", "qr" or "lanczos", followed by ", deflated"
        and ", redone in float64" where they apply. It is "unknown" in a model that was
        stored without it.
    """

    mean: np.ndarray
    axes: Array
    singular_values: np.ndarray
    norm: float
    count: int
    freedom: float
    residual: float = 0.0
    remainder: np.ndarray | None = None
    n_iter: int = 1
    following: float | None = None
    rest: float | None = None
    route: str = "unknown"

    @property
    def deviations(self) -> np.ndarray:
        """The standard deviation along each axis."""
        return self.singular_values / math.sqrt(self.freedom or 1)

    @property
    def variances(self) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.deviations**2

    @property
    def shares(self) -> np.ndarray:
        """Each component's share of the total variance."""
        return (self.singular_values / (self.norm or 1)) ** 2

    @property
    def ties(self) -> list[tuple[int, int]]:
        """Ranges (start, stop) of components with one variance.

        Their axes are an arbitrary basis of their span. A range that ends beyond the
        last component says that one left out has the same variance.
        """
        values = np.append(self.singular_values, self.following or 0)
        values = values[values > 0]
        # Across a smaller gap, the axes would keep under a third of their digits.
        of_rounding = epsilon(numpy_dtype(self.axes)) ** (2 / 3)
        of_iteration = min(2 * self.residual, _WIDEST_TIE)
        return equal_runs(values, max(of_rounding, of_iteration) * values[:-1])

    def scores(self, rows: Source | Any, whiten: bool = False) -> Array:
        """The coordinates of a source's flattened items, or of checked CSR rows."""
        factors = self._whitening() if whiten else None
        if isinstance(rows, Source):
            return self._source_scores(rows, factors)
        return self._sparse_scores(rows, factors)

    def rows(self, scores: Source, whiten: bool = False) -> Array:
        """The rows that have these coordinates."""

        def expand(chunk: Chunk) -> Array:
            values = chunk.values
            if whiten:
                deviations = like(self.deviations, values, np.float64)
                values = like(double(values) * deviations, values)
            # With the mean as one more axis, the rows are written once.
            xp = namespace(values)
            axes = like(self.axes, values)
            left = xp.concat([values, xp.ones_like(values[:, :1])], axis=1)
            right = xp.concat([axes, like(self.mean[None], axes)])
            if chunk.out is None:
                return left @ right
            return np.matmul(left, right, out=chunk.out)

        # A chunk is measured in scores, but it is the rows that must fit.
        column_bytes = max(_REBUILT_BYTES // len(self.mean), _REBUILT_COLUMN_BYTES)
        chunk_bytes = column_bytes * len(self.axes)
        return scores.map(expand, (len(self.mean),), chunk_bytes=chunk_bytes)

    def leading(self, count: int) -> "Principal":
        """The first `count` components."""
        kept = replace(
            self, axes=self.axes[:count], singular_values=self.singular_values[:count]
        )
        dropped = self.singular_values[count:]
        if self.remainder is not None:
            dropped_rows = dropped[:, None] * to_numpy(self.axes[count:])
            kept.remainder = np.concatenate([dropped_rows, self.remainder])
        if len(dropped):
            kept.following = float(dropped[0])
            if self.rest is not None:
                kept.rest = math.hypot(self.rest, length(dropped))
        return kept

    def typed(self, values: Any) -> Array:
        """Numbers in the dtype and on the device of the axes."""
        with np.errstate(over="ignore"):
            return like(np.asarray(values).astype(numpy_dtype(self.axes)), self.axes)

    def _whitening(self) -> np.ndarray:
        """The factor that gives each score unit variance, or zero if it has none."""
        factors = np.zeros(len(self.axes))
        return np.divide(1, self.deviations, out=factors, where=self.deviations > 0)

    def _sparse_scores(self, rows: Any, factors: np.ndarray | None) -> np.ndarray:
        rows, shift = split_shift(rows, self.mean)
        dtype = np.float64 if has_long_sums(rows) else None
        scores = rows @ like(self.axes.mT, rows.data, dtype)
        scores -= like(shift @ to_numpy(self.axes.mT), scores)
        if factors is not None:
            scores = scores * factors
        return like(scores, rows.data)

    def _source_scores(self, rows: Source, factors: np.ndarray | None) -> Array:
        weights = self.axes.mT
        shift, offset = self._split_mean(rows.dtype)

        def project(chunk: Chunk) -> Array:
            values = flat_rows(chunk)
            with np.errstate(invalid="ignore", over="ignore"):
                if shift is not None:
                    values = values - like(shift, values)
                scores = values @ like(weights, values)
                # Every entry of a row enters its first score.
                if not namespace(scores).isfinite(scores[:, 0].sum()):
                    chunk.require_finite()
            scores -= like(offset, scores)
            if factors is None:
                return scores
            return scores * like(factors, scores, np.float64)

        row_bytes = len(self.mean) * rows.dtype.itemsize
        chunk_bytes = max(_SCORE_BYTES, min(_SCORE_ROWS * row_bytes, _WIDE_SCORE_BYTES))
        return rows.in_any_layout().map(
            project, (len(self.axes),), chunk_bytes=chunk_bytes, check=False
        )

    def _split_mean(self, dtype: np.dtype) -> tuple[np.ndarray | None, np.ndarray]:
        """What to take off the rows, if anything, and what then off their scores.

        Only rows far from zero are shifted first, since that costs a copy.
        """
        far = float(np.abs(self.mean).max()) > _NEAR_MEAN * float(self.deviations[-1])
        if not far:
            return None, self.mean @ to_numpy(self.axes.mT)
        shift = self.mean.astype(dtype)
        if dtype != np.float32:
            return shift, np.zeros(1)
        return shift, (self.mean - shift) @ to_numpy(self.axes.mT)
