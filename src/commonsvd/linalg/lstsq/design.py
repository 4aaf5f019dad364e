"""The matrix of a regression: A with a column of ones, and with its rows weighted."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.kernels.arrays import Array, double, like, namespace
from commonsvd.linalg.products.operators import Operator
from commonsvd.linalg.products.sparse_operator import SparseOperator, sparse_operator


def design_rows(rows: Array, weights: np.ndarray | None, intercept: bool) -> Array:
    """The rows of a matrix or a stack after a one, times the roots of their weights."""
    rows = double(rows)
    if intercept:
        xp = namespace(rows)
        rows = xp.concat([xp.ones_like(rows[..., :1]), rows], axis=-1)
    if weights is not None:
        rows = rows * like(np.sqrt(weights)[..., None], rows)
    return rows


class Design(Source):
    """The `design_rows` of a source, made a chunk at a time."""

    def __init__(
        self, plain: Source, weights: np.ndarray | None, intercept: bool
    ) -> None:
        width = plain.item_shape[0] + intercept
        super().__init__(plain.name, plain.length, (width,), plain.dtype)
        self.plain = plain.in_any_layout()
        self.plain.weights = self.weights = weights
        self.intercept = intercept
        self.template = plain.template

    def unweighted(self) -> "Design":
        return Design(self.plain, None, self.intercept)

    def pieces(self, count: int) -> Iterable[tuple[int, int, Callable[[], Any]]]:
        # The plain source does the walking, since it may be on a cluster.
        raise NotImplementedError

    def reduce(
        self,
        function: Callable[[Chunk], Any],
        merge: Callable[[Any, Any], Any],
        **options: Any,
    ) -> Any:
        # Checked here, so that a message counts the user's own columns.
        options["check"] = True
        of_chunk = partial(_of_design_rows, function, self.intercept)
        return self.plain.reduce(of_chunk, merge, **options)

    def load(self) -> np.ndarray:
        return design_rows(self.plain.load(), self.weights, self.intercept)


def _of_design_rows(
    function: Callable[[Chunk], Any], intercept: bool, chunk: Chunk
) -> Any:
    rows = design_rows(chunk.values, chunk.weights, intercept)
    return function(replace(chunk, values=rows))


def design_operator(
    matrix: Operator, weights: np.ndarray | None, intercept: bool, ridge: float = 0.0
) -> Operator:
    """The same for a sparse matrix or an operator, above rows that hold a penalty."""
    if weights is None and not intercept and not ridge:
        return matrix
    from scipy import sparse

    height, width = matrix.shape
    roots = np.ones(height) if weights is None else np.sqrt(weights)
    if not isinstance(matrix, SparseOperator):
        return _DesignOperator(matrix, roots, intercept, ridge)
    blocks = [sparse.diags_array(roots / matrix.scale) @ matrix.rows]
    if ridge:
        blocks.append(sparse.eye_array(width) * ridge**0.5)
    rows = sparse.vstack(blocks)
    if intercept:
        ones = np.pad(roots, (0, rows.shape[0] - height))
        rows = sparse.hstack([ones[:, None], rows])
    return sparse_operator(sparse.csr_array(rows))


class _DesignOperator(Operator):
    def __init__(
        self, plain: Operator, roots: np.ndarray, intercept: bool, ridge: float
    ) -> None:
        self.plain = plain
        self.roots = roots[:, None]
        self.first = int(intercept)
        self.penalty = ridge**0.5
        height, width = plain.shape
        self.shape = (height + width * bool(ridge), self.first + width)
        self.model = plain.model

    def times(self, block: Array) -> Array:
        slopes = block[self.first :]
        fitted = double(self.plain.times(slopes)) / self.plain.scale
        fitted = self.roots * (fitted + block[: self.first].sum(axis=0))
        if not self.penalty:
            return fitted
        return np.concatenate([fitted, self.penalty * slopes])

    def adjoint_times(self, block: Array) -> Array:
        weighted = self.roots * block[: len(self.roots)]
        slopes = double(self.plain.adjoint_times(weighted)) / self.plain.scale
        if self.penalty:
            slopes += self.penalty * block[len(self.roots) :]
        sums = weighted.sum(axis=0, keepdims=True)
        return np.concatenate([sums[: self.first], slopes])

    def norm(self) -> float:
        raise NotImplementedError  # no route of least squares asks for it
