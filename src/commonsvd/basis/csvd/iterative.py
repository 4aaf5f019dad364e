"""The leading vectors of L and R for matrices so large that neither sum can be formed."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from commonsvd.basis.csvd.precision import TooCoarse, is_trusted, trusted_count
from commonsvd.basis.csvd.solution import Solver
from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.options import Recipe, check_ranks
from commonsvd.basis.model.passes import Pass, plan
from commonsvd.basis.model.preparation import Preparation
from commonsvd.basis.model.scatter import Scatter, as_scatter
from commonsvd.basis.model.spectrum import Spectrum
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.engine.thresholds import (
    ITERATED_SIDE_FOR_POWERS,
    ITERATED_SIDE_FOR_PRODUCTS,
)
from commonsvd.kernels.arrays import Array, like, numpy_dtype, to_numpy
from commonsvd.kernels.factors import DenseFactors
from commonsvd.kernels.power_sums import (
    Power,
    PowerSums,
    relative_roots,
    weighted_factors,
)
from commonsvd.kernels.products import squared_norms
from commonsvd.kernels.scaling import balance

# Beyond this side, iterating beats forming the sum. It is larger where each pass must factorise the matrices again.
_EXTRA = 4  # vectors beyond the rank, which show the gap or a tie there
_BLOCK = 32


def needs_iteration(source: Source, recipe: Recipe) -> bool:
    ranks = check_ranks(recipe.rank, source.item_shape, recipe.symmetric)
    side, rank = max(
        zip(source.item_shape, ranks, strict=True), key=lambda pair: pair[0]
    )
    large = side > (
        ITERATED_SIDE_FOR_PRODUCTS if recipe.p == 1 else ITERATED_SIDE_FOR_POWERS
    )
    return large and source.repeatable and isinstance(rank, int) and 10 * rank < side


def _weighted_rows(
    A: Array, logs: Array | None, p: Power, chunk: Chunk
) -> tuple[Array, Array, float]:
    """For each side, rows F whose Fᵀ F is the chunk's part of that side's sum; and the sums' exponent."""
    logs = like(np.zeros(len(A)) if logs is None else logs, A, np.float64)
    if p == 1:
        A, exponents = balance(A)
        roots, exponent = relative_roots(logs + 2 * exponents)
        A = A * like(roots, A)[:, None, None]
        return A.mT, A, exponent
    factors, roots, exponent = weighted_factors(
        A, logs, p, False, numpy_dtype(chunk.values)
    )
    assert isinstance(factors, DenseFactors)
    scale = like(roots.T, factors.left)[:, :, None]
    return factors.left * scale, factors.right * scale, exponent


@dataclass(frozen=True)
class _Terms:
    """The sums of a pass, known only by their traces and their products with vectors."""

    work: Pass

    def traces(self, chunk: Chunk) -> Scatter:
        """A scatter whose 1×1 sums are the trace."""
        A, logs = self.work.matrices(chunk)
        rows, _, exponent = _weighted_rows(A, logs, self.work.recipe.power, chunk)
        traces = squared_norms(rows)
        total = np.full((1, 1), float(traces.sum()))
        return as_scatter(
            PowerSums(total, total, traces, exponent), A, logs, chunk.start
        )

    def times(
        self, source: Source, sides: list[int], block: Array, exponent: float
    ) -> np.ndarray:
        """The mean of these sides' sums times a block, in units of 2^exponent."""

        def part(chunk: Chunk) -> np.ndarray:
            *both, own = _weighted_rows(
                *self.work.matrices(chunk), self.work.recipe.power, chunk
            )
            flat = [both[side].reshape(-1, len(block)) for side in sides]
            product = to_numpy(
                sum(rows.T @ (rows @ like(block, rows)) for rows in flat)
            ).astype(np.float64)
            return product * 2.0 ** (own - exponent) if product.any() else product

        return source.reduce(part, operator.add, check=False) / len(sides)


def _leading(
    apply: Callable[[Array], np.ndarray],
    size: int,
    rank: int,
    trace: float,
    tol: float,
    noise: float = 0.0,
) -> Spectrum:
    from commonsvd.linalg.svd.lanczos import top_eigenpairs

    if size <= 10 * (rank + _BLOCK):
        return Spectrum.of(apply(np.eye(size)))
    pairs = top_eigenpairs(
        apply, size, rank + _EXTRA, tol=tol, block=_BLOCK, noise=noise
    )
    return Spectrum(np.maximum(pairs.values, 0), pairs.vectors, trace)


def _sharpen(
    spectrum: Spectrum, apply: Callable[[Array], np.ndarray], rank: int, tol: float
) -> None:
    """Find the faint pairs again with the large ones taken out of each block, so that their rounding is too."""
    start = trusted_count(spectrum.values, np.dtype(np.float64))
    if start >= rank:
        return
    known = spectrum.vectors[:, :start]

    def outside(block: np.ndarray) -> np.ndarray:
        for _ in range(2):  # once leaves the rounding of what it took out
            block = block - known @ (known.T @ block)
        return block

    count = len(spectrum.values) - start
    noise = spectrum.turning_error(start)
    faint = _leading(
        lambda block: outside(apply(outside(block))),
        len(known),
        max(1, count - _EXTRA),
        0.0,
        tol,
        noise,
    )
    # Those of eigenvalue zero may be any vectors, also the known ones.
    vectors = np.linalg.qr(np.hstack([known, faint.vectors[:, :count]]))[0][:, start:]
    spectrum.replace_faint(start, faint.values[:count], vectors)


def iterate(source: Source, recipe: Recipe, preparation: Preparation) -> Basis:
    """Block Lanczos on each long side, with one pass over the set for each product. It may raise `TooCoarse`."""
    solver = Solver(recipe, preparation, source.result([]))
    terms, probed = (
        _Terms(plan(source, recipe, preparation, break_ties=ties))
        for ties in (False, True)
    )
    scatter = source.reduce(terms.traces, Scatter.__add__)
    solver.require_nonzero(scatter)
    ranks = solver.ranks(source.item_shape)
    if (
        scatter.single is not None
        and not recipe.symmetric
        and max(ranks) <= min(source.item_shape)
    ):
        return solver.from_matrix(scatter, scatter.single, full=False)
    sides = [[0, 1]] if recipe.symmetric else [[0], [1]]
    products = [
        partial(terms.times, source, side, exponent=scatter.exponent) for side in sides
    ]
    tol = max(1e-12, 30 * float(np.finfo(solver.sum_dtype).eps))
    spectra = [
        _leading(apply, size, rank, scatter.trace, tol)
        for apply, size, rank in zip(products, source.item_shape, ranks, strict=False)
    ]
    nonzero = solver.nonzero_ranks(scatter, source.item_shape)
    if not is_trusted(spectra, nonzero, solver.sum_dtype):
        if solver.sum_dtype != np.float64:
            raise TooCoarse
        for spectrum, apply, rank in zip(spectra, products, nonzero, strict=False):
            _sharpen(spectrum, apply, rank, tol)

    def second(side: int, span: np.ndarray) -> np.ndarray:
        return span.T @ probed.times(source, sides[side], span, scatter.exponent)

    return solver.from_spectra(scatter, spectra, second)
