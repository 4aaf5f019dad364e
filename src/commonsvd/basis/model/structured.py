"""The sums and the energies of a sparse or factored set, from products alone."""

import functools
import math
import operator
from collections.abc import Iterator
from functools import partial
from typing import Any, TypeGuard

import numpy as np

from commonsvd.basis.model.options import Recipe
from commonsvd.basis.model.preparation import Preparation
from commonsvd.basis.model.scatter import Scatter, as_scatter
from commonsvd.engine.checks import is_sparse
from commonsvd.engine.sources.source import Source
from commonsvd.engine.sources.structured.base import SideSum, StructuredSource
from commonsvd.engine.threads import ordered_map
from commonsvd.engine.thresholds import LARGE_FACTOR_VALUES
from commonsvd.kernels.arrays import double, like
from commonsvd.kernels.power_sums import PowerSums, relative_roots
from commonsvd.kernels.products import gram, squared_sizes

PROBE_SEED = 2204  # arbitrary, but it decides the order of tied vectors


def stays_structured(source: Source, prepared: Any) -> TypeGuard[StructuredSource]:
    """Whether the set is sparse or factored, also for a basis or a preparation."""
    is_plain = prepared.mean is None and prepared.whitening is None
    return is_plain and isinstance(source, StructuredSource)


def has_large_factors(source: Source) -> bool:
    """Whether this is a factored set, each of whose products is worth sparing."""
    if not isinstance(source, StructuredSource) or source.kind != "factored":
        return False
    return source.rank_bound * sum(source.item_shape) > LARGE_FACTOR_VALUES


def sums_by_structure(
    source: Source, recipe: Recipe, preparation: Preparation
) -> TypeGuard[StructuredSource]:
    if not stays_structured(source, preparation):
        return False
    return _forming_option(source, recipe) is None


def require_options_suit(source: Source, recipe: Recipe) -> None:
    """Refuse an option that would form matrices that are too large for that."""
    if isinstance(source, StructuredSource):
        forming = _forming_option(source, recipe)
        if forming is not None:
            source.require_formable(*forming)


def _forming_option(source: StructuredSource, recipe: Recipe) -> tuple[str, str] | None:
    """An option that needs each matrix in full, and what to do instead."""
    if recipe.center:
        return "center=True", "leave it out"
    if recipe.whitens:
        return "whiten", "leave it out"
    if recipe.normalize not in (None, "unit"):
        return "This normalisation", "pass normalize='unit', or none"
    if not source.takes_power(recipe.p):
        reason = "A function as p" if callable(recipe.p) else f"p={recipe.p!r}"
        remedy = "pass p=1 or p=2, with normalize='unit' if a few matrices dominate"
        return reason, remedy
    return None


def _log2(values: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log2(values)


def _log_weights(source: StructuredSource, q: float = 1.0) -> np.ndarray:
    if source.weights is None:
        return np.zeros(len(source.exponents))
    return q * _log2(source.weights)


def _roots(logs: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, float]:
    """√(2^logs) in the units of the largest 2^logs·size, and their exponent."""
    roots, exponent = relative_roots(logs + _log2(sizes))
    return roots / np.sqrt(np.where(sizes > 0, sizes, 1)), exponent


def energy_roots(source: StructuredSource) -> tuple[np.ndarray, float]:
    """The factors that weight each Xᴴ Y, with the energy in units of 2^exponent."""
    return _roots(_log_weights(source) + 2 * source.exponents, source.norms)


def coefficient_squares(
    source: StructuredSource, U: Any, V: Any
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """As `source.coefficients`, with a row of squares for each matrix.

    A side without vectors counts as one.
    """
    for places, coefficients in source.coefficients(U, V):
        squares = squared_sizes(double(coefficients))
        if U is None or V is None:
            squares = squares.sum(1 if U is None else 2)
        yield places, squares.reshape(len(places), -1)


class StructuredSums:
    """L and R. `break_ties` multiplies weights by |xᴴ A y|²/‖A‖², for fixed x, y."""

    def __init__(
        self,
        source: StructuredSource,
        recipe: Recipe,
        preparation: Preparation,
        break_ties: bool = False,
    ) -> None:
        if preparation.widen:
            source = source.widened()
        self.recipe = recipe
        self.block = source.block
        self.has_sparse_rows = source.kind == "sparse" and recipe.p == 1
        self.logs = _log_weights(source, recipe.q)
        log_norms = _log2(np.where(source.norms > 0, source.norms, 1))
        if break_ties:
            self.logs = self.logs + _log2(_probed(source, recipe)) - log_norms
        exponents = -log_norms / 2 if recipe.normalize else source.exponents
        self.terms = source.terms(recipe.power, exponents)
        logs = self.logs + self.terms.exponents
        self.roots, self.exponent = _roots(logs, self.terms.traces)
        self.sums: dict[int, SideSum] = {}

    def _side(self, side: int) -> SideSum:
        if side not in self.sums:
            self.sums[side] = self.terms.summed(side, self.roots)
        return self.sums[side]

    def times(self, sides: list[int], block: np.ndarray, exponent: float) -> np.ndarray:
        """The mean of these sides' sums times a block, in units of 2^exponent."""
        products = [self._side(side).times(block) for side in sides]
        factor = 2.0 ** (self.exponent - exponent) / len(sides)
        total = functools.reduce(operator.iadd, products)
        return total if factor == 1 else total * factor

    def sparse_rows(self, sides: list[int], exponent: float) -> Any:
        """The F for which Fᴴ F is what `times` multiplies by."""
        from scipy.sparse import vstack

        blocks = [rows for side in sides for rows in self._side(side).row_blocks()]
        rows = blocks[0] if len(blocks) == 1 else vstack(blocks, "csr")
        return rows * math.sqrt(2.0 ** (self.exponent - exponent) / len(sides))

    def traces(self) -> Scatter:
        """A scatter whose 1×1 sums are the trace."""
        trace = np.full((1, 1), self.roots**2 @ self.terms.traces)
        return self._scatter(lambda side: trace)

    def formed(self, frame: tuple[Any, Any] | None) -> Scatter:
        """The sums themselves, in the bases `frame` if those are given."""

        def matrix(side: int) -> np.ndarray:
            work = partial(_gram_in, frame and frame[side])
            parts = ordered_map(work, self._side(side).row_blocks())
            return functools.reduce(operator.iadd, parts)

        return self._scatter(matrix)

    def _scatter(self, matrix: Any) -> Scatter:
        left = None if self.recipe.only_side == 1 else matrix(0)
        right = None if self.recipe.only_side == 0 else matrix(1)
        traces = self.roots**2 * self.terms.traces
        sums = PowerSums(left, right, traces, self.exponent)
        return as_scatter(sums, None, self.logs, 0)


def _probed(source: StructuredSource, recipe: Recipe) -> np.ndarray:
    rng = np.random.default_rng(PROBE_SEED)
    probes: list[Any] = [rng.standard_normal((side, 1)) for side in source.item_shape]
    if recipe.only_side is not None:
        probes[1 - recipe.only_side] = None
    overlaps = np.empty(len(source.exponents))
    for places, squares in coefficient_squares(source, *probes):
        overlaps[places] = squares[:, 0]
    return overlaps


def _gram_in(vectors: np.ndarray | None, rows: Any) -> np.ndarray:
    """Fᴴ F for the rows F times these vectors."""
    if not is_sparse(rows):
        return gram(rows if vectors is None else rows @ like(vectors, rows))
    if vectors is None:
        return (rows.T.conj() @ rows).toarray()
    step = max(len(vectors), 1024)  # the product is dense, and no larger than the sum
    starts = range(0, max(1, rows.shape[0]), step)
    parts = (gram(rows[start : start + step] @ vectors) for start in starts)
    return functools.reduce(operator.iadd, parts)
