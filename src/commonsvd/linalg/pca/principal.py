"""Principal axes, and the coordinates of rows along them."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.kernels.arrays import Array, like, namespace, numpy_dtype, to_numpy
from commonsvd.linalg.pca.rounding import equal_runs
from commonsvd.linalg.products.dense import double, epsilon, length
from commonsvd.linalg.products.sparse_operator import has_long_sums, split_shift
from commonsvd.linalg.products.streamed_operator import flat_rows

_WIDEST_TIE = 2e-6  # values further apart are told apart, whatever their cautious bound


@dataclass(eq=False)
class Principal:
    """The result of a PCA. Only `axes` has the input's dtype and device; the rest is float64 on the host.

    Attributes:
        mean: The mean row.
        axes: Orthonormal rows, by falling variance.
        singular_values: Those of the centred rows; exactly zero for a component that is only rounding.
        norm: The Frobenius norm of the centred rows.
        count: The number of rows.
        freedom: What sums of squares are divided by: `count` − 1, or its counterpart for unequal weights.
        residual: A bound on the relative error of the singular values.
        remainder: The other axes times their singular values, where they are known. More rows can then be added.
        n_iter: Products with a block of vectors; one where the matrix was factorised directly.
        following: The singular value after the last, where it is known.
        rest: The Frobenius norm of what the axes leave out, where it was measured.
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
        """Ranges (start, stop) of components with one variance, whose axes are an arbitrary basis of their span.

        A range that ends beyond the last component says that one left out has the same variance.
        """
        values = np.append(self.singular_values, self.following or 0)
        values = values[values > 0]
        slack = max(
            epsilon(numpy_dtype(self.axes)) ** (2 / 3),
            min(2 * self.residual, _WIDEST_TIE),
        )
        return equal_runs(values, slack * values[:-1])

    def scores(self, rows: Source | Any, whiten: bool = False) -> Array:
        """The coordinates of a source's flattened items, or of the rows of a checked CSR matrix."""
        weights, factors = self.axes.mT, self._whitening() if whiten else None
        if not isinstance(rows, Source):
            rows, shift = split_shift(rows, self.mean)
            scores = rows @ like(
                weights, rows.data, np.float64 if has_long_sums(rows) else None
            )
            scores -= like(shift @ to_numpy(weights), scores)
            return like(scores if factors is None else scores * factors, rows.data)
        # Rows far from zero are shifted first. What rounding leaves of the mean is taken off afterwards.
        far = float(np.abs(self.mean).max()) > 8 * float(self.deviations[-1])
        shift = self.mean.astype(rows.dtype) if far else np.zeros(1)
        offset = (
            (self.mean - shift) @ to_numpy(weights)
            if not far or rows.dtype == np.float32
            else np.zeros(1)
        )

        def project(chunk: Chunk) -> Array:
            values = flat_rows(chunk)
            with np.errstate(invalid="ignore", over="ignore"):
                scores = (values - like(shift, values) if far else values) @ like(
                    weights, values
                )
                if not namespace(scores).isfinite(
                    scores[:, 0].sum()
                ):  # every entry of a row enters each of its scores
                    chunk.require_finite()
            scores -= like(offset, scores)
            return (
                scores
                if factors is None
                else scores * like(factors, scores, np.float64)
            )

        width = len(self.mean) * rows.dtype.itemsize
        chunk_bytes = max(2 << 20, min(128 * width, 32 << 20))
        return rows.in_any_layout().map(
            project, (len(self.axes),), chunk_bytes=chunk_bytes, check=False
        )

    def rows(self, scores: Source, whiten: bool = False) -> Array:
        """The rows that have these coordinates."""

        def expand(chunk: Chunk) -> Array:
            values = chunk.values
            values = (
                like(double(values) * like(self.deviations, values, float), values)
                if whiten
                else values
            )
            xp, axes = namespace(values), like(self.axes, values)
            # With the mean as one more axis, the rows are written once.
            left, right = (
                xp.concat([values, xp.ones_like(values[:, :1])], axis=1),
                xp.concat([axes, like(self.mean[None], axes)]),
            )
            return (
                left @ right
                if chunk.out is None
                else np.matmul(left, right, out=chunk.out)
            )

        chunk_bytes = max((4 << 20) // len(self.mean), 512) * len(self.axes)
        return scores.map(expand, (len(self.mean),), chunk_bytes=chunk_bytes)

    def leading(self, count: int) -> "Principal":
        """The first `count` components."""
        rest = self.singular_values[count:, None] * to_numpy(self.axes[count:])
        remainder = (
            None if self.remainder is None else np.concatenate([rest, self.remainder])
        )
        kept = replace(
            self,
            axes=self.axes[:count],
            singular_values=self.singular_values[:count],
            remainder=remainder,
        )
        if len(dropped := self.singular_values[count:]):
            kept.following = float(dropped[0])
            kept.rest = (
                None if self.rest is None else math.hypot(self.rest, length(dropped))
            )
        return kept

    def typed(self, values: Any) -> Array:
        """Numbers in the dtype and on the device of the axes."""
        with np.errstate(over="ignore"):
            return like(np.asarray(values).astype(numpy_dtype(self.axes)), self.axes)

    def _whitening(self) -> np.ndarray:
        return np.divide(
            1, self.deviations, out=np.zeros(len(self.axes)), where=self.deviations > 0
        )
