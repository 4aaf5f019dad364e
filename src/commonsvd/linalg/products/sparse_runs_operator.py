"""Centred sparse rows that are read again for each product."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from commonsvd.engine.memory import require_memory
from commonsvd.engine.sources.sparse_runs import SparseRuns
from commonsvd.linalg.products.dense import length, unit_scale
from commonsvd.linalg.products.operators import Operator
from commonsvd.linalg.products.sparse_operator import (
    SparseOperator,
    split_shift,
    with_values,
)


class SparseRunsOperator(Operator):
    """The rows less `mean`, over `units`, and times the roots of their weights.

    `norms` are those of its columns. It works in double precision.
    """

    block = 16  # wider than in memory, since a pass costs more than its arithmetic
    pooled = True

    def __init__(
        self, rows: SparseRuns, mean: np.ndarray, units: np.ndarray, norms: np.ndarray
    ) -> None:
        self.rows = rows.widened()
        self.mean = mean
        self.shape = rows.shape
        self.model = np.empty(0)
        self.scale = unit_scale(length(norms))
        self.size = length(norms) * self.scale
        self.factors = self.scale / units
        # Only a mean beyond its column's deviation could cancel digits.
        weight = rows.shape[0] if rows.weights is None else rows.weights.sum()
        self.has_offsets = bool((np.abs(mean / units) > norms / np.sqrt(weight)).any())

    def _terms(
        self, term: Callable[[Operator, int], np.ndarray]
    ) -> Iterator[np.ndarray]:
        """`term` of each run's operator and first position."""

        def of_run(rows: Any, start: int, weights: np.ndarray | None) -> np.ndarray:
            return term(self._of_run(rows, weights), start)

        return self.rows.each_run(of_run)

    def _of_run(self, rows: Any, weights: np.ndarray | None) -> Operator:
        shift = self.mean
        if self.has_offsets:
            rows, shift = split_shift(rows, shift)
        values = rows.data
        if (self.factors != 1).any():
            values = values * self.factors[rows.indices]
        roots = np.ones(rows.shape[0])
        if weights is not None:
            roots = np.sqrt(weights)
            values = values * np.repeat(roots, np.diff(rows.indptr))
        outer = (roots, shift * self.factors)
        return SparseOperator(with_values(rows, values), 1.0, outer)

    def times(self, block: np.ndarray) -> np.ndarray:
        require_memory(
            24 * self.shape[0] * block.shape[1],  # with two copies, in float64
            "The left singular vectors",
            "ask for fewer",
        )
        return np.concatenate(list(self._terms(lambda run, _: run.times(block))))

    def adjoint_times(self, block: np.ndarray) -> np.ndarray:
        def term(run: Operator, start: int) -> np.ndarray:
            return run.adjoint_times(block[start : start + run.shape[0]])

        return functools.reduce(operator.iadd, self._terms(term))

    def normal(self, block: np.ndarray) -> np.ndarray:
        terms = self._terms(lambda run, _: run.normal(block))
        return functools.reduce(operator.iadd, terms)

    def norm(self) -> float:
        return self.size

    def is_better_transposed(self, rank: int | float) -> bool:
        return False  # that would take two passes for each step
