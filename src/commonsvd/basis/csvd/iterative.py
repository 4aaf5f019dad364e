"""The leading vectors of L and R, for matrices too large to form either sum."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from commonsvd.basis.csvd.precision import TooCoarse, is_trusted, trusted_count
from commonsvd.basis.csvd.solution import Solver
from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.options import Recipe
from commonsvd.basis.model.passes import Pass, plan
from commonsvd.basis.model.preparation import Preparation
from commonsvd.basis.model.scatter import Scatter, as_scatter
from commonsvd.basis.model.spectrum import Spectrum
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.engine.thresholds import (
    ITERATED_SIDE_FOR_POWERS,
    ITERATED_SIDE_FOR_PRODUCTS,
)
from commonsvd.kernels.arrays import Array, double, like, numpy_dtype, to_numpy
from commonsvd.kernels.factors import DenseFactors
from commonsvd.kernels.power_sums import (
    Power,
    PowerSums,
    relative_roots,
    weighted_factors,
)
from commonsvd.kernels.products import squared_norms
from commonsvd.kernels.scaling import balance

_EXTRA = 4  # vectors beyond the rank, which show the gap or a tie there
_BLOCK = 32  # each product is a pass over the set, so it should serve many vectors
_SIDE_PER_VECTOR = 10  # on a shorter side, the Krylov space would soon be all of it

# The tolerance of the iteration: clear of the products' rounding, in multiples of eps.
_TOL_ROUNDINGS = 30
_TIGHTEST_TOL = 1e-12


def needs_iteration(source: Source, recipe: Recipe) -> bool:
    """Whether few vectors of a long side are wanted, of a set that can be reread."""
    ranks = recipe.ranks(source.item_shape)
    longest = recipe.only_side
    if longest is None:
        longest = source.item_shape.index(max(source.item_shape))
    side = source.item_shape[longest]
    rank = ranks[longest]
    if not source.repeatable or not isinstance(rank, int):
        return False
    limit = ITERATED_SIDE_FOR_PRODUCTS if recipe.p == 1 else ITERATED_SIDE_FOR_POWERS
    return side > limit and _SIDE_PER_VECTOR * rank < side


def _weighted_rows(
    A: Array, logs: Array | None, p: Power, chunk: Chunk
) -> tuple[Array, Array, float]:
    """Rows F and G whose Fᴴ F and Gᴴ G are a chunk's L and R, and their exponent."""
    logs = like(np.zeros(len(A)) if logs is None else logs, A, np.float64)
    if p == 1:
        A, exponents = balance(A)
        roots, exponent = relative_roots(logs + 2 * exponents)
        A = A * like(roots, A)[:, None, None]
        return A.mT.conj(), A, exponent
    factors, roots, exponent = weighted_factors(
        A, logs, p, False, numpy_dtype(chunk.values)
    )
    assert isinstance(factors, DenseFactors)
    scale = like(roots.T, factors.left)[:, :, None]
    return factors.left * scale, factors.right * scale, exponent


@dataclass(frozen=True)
class _ImplicitSums:
    """The sums of a pass, known only by their traces and products with vectors."""

    work: Pass

    def traces(self, chunk: Chunk) -> Scatter:
        """A scatter whose 1×1 sums are the trace."""
        A, logs = self.work.matrices(chunk)
        rows, _, exponent = _weighted_rows(A, logs, self.work.recipe.power, chunk)
        traces = squared_norms(rows)
        total = np.full((1, 1), float(traces.sum()))
        left = None if self.work.recipe.only_side == 1 else total
        right = None if self.work.recipe.only_side == 0 else total
        sums = PowerSums(left, right, traces, exponent)
        return as_scatter(sums, A, logs, chunk.start)

    def times(
        self, source: Source, sides: list[int], block: Array, exponent: float
    ) -> np.ndarray:
        """The mean of these sides' sums times a block, in units of 2^exponent."""

        def part(chunk: Chunk) -> np.ndarray:
            A, logs = self.work.matrices(chunk)
            *both, own_exponent = _weighted_rows(A, logs, self.work.recipe.power, chunk)
            flat = [both[side].reshape(-1, len(block)) for side in sides]
            total = sum(rows.T @ (rows @ like(block, rows)).conj() for rows in flat)
            product = double(to_numpy(total)).conj()
            if not product.any():  # its exponent may then be anything
                return product
            return product * 2.0 ** (own_exponent - exponent)

        return source.reduce(part, operator.add, check=False) / len(sides)


def _leading(
    apply: Callable[[Array], np.ndarray],
    size: int,
    rank: int,
    trace: float,
    tol: float,
    dtype: np.dtype,
    noise: float = 0.0,
) -> Spectrum:
    """The leading eigenpairs of the operator `apply`; all of them if it is small."""
    from commonsvd.linalg.svd.lanczos import top_eigenpairs

    if size <= _SIDE_PER_VECTOR * (rank + _BLOCK):
        return Spectrum.of(apply(np.eye(size)))
    pairs = top_eigenpairs(
        apply,
        size,
        rank + _EXTRA,
        model=np.empty(0, dtype),
        tol=tol,
        block=_BLOCK,
        noise=noise,
    )
    return Spectrum(np.maximum(pairs.values, 0), pairs.vectors, trace)


def _sharpen(
    spectrum: Spectrum, apply: Callable[[Array], np.ndarray], rank: int, tol: float
) -> None:
    """Find the faint pairs again, with the large ones and their rounding deflated."""
    start = trusted_count(spectrum.values, np.dtype(np.float64))
    if start >= rank:
        return
    known = spectrum.vectors[:, :start]

    def outside(block: np.ndarray) -> np.ndarray:
        for _ in range(2):  # once leaves the rounding of what it took out
            block = block - known @ (known.conj().T @ block)
        return block

    def deflated(block: np.ndarray) -> np.ndarray:
        return outside(apply(outside(block)))

    count = len(spectrum.values) - start
    noise = spectrum.turning_error(start)
    wanted = max(1, count - _EXTRA)
    faint = _leading(deflated, len(known), wanted, 0.0, tol, known.dtype, noise)
    # Those of eigenvalue zero may be any vectors, also the known ones.
    Q, _ = np.linalg.qr(np.hstack([known, faint.vectors[:, :count]]))
    spectrum.replace_faint(start, faint.values[:count], Q[:, start:])


def iterate(source: Source, recipe: Recipe, preparation: Preparation) -> Basis:
    """Block Lanczos on each long side, with one pass over the set for each product.

    It may raise `TooCoarse`.
    """
    shape = source.item_shape
    solver = Solver(recipe, preparation, source.result([]), source.rank_bound)
    sums = _ImplicitSums(plan(source, recipe, preparation))
    scatter = source.reduce(sums.traces, Scatter.__add__)
    solver.require_nonzero(scatter)
    ranks = solver.ranks(shape)
    if scatter.single is not None and not recipe.symmetric and max(ranks) <= min(shape):
        return solver.from_matrix(scatter, scatter.single, full=False)

    groups = recipe.sums_to_solve
    dtype = source.widened().dtype
    tol = max(_TIGHTEST_TOL, _TOL_ROUNDINGS * float(np.finfo(solver.sum_dtype).eps))
    products = []
    spectra = []
    for group, rank in zip(groups, ranks, strict=False):
        apply = partial(sums.times, source, group, exponent=scatter.exponent)
        products.append(apply)
        spectra.append(
            _leading(apply, shape[group[0]], rank, scatter.trace, tol, dtype)
        )

    nonzero = solver.nonzero_ranks(scatter, shape)
    if not is_trusted(spectra, nonzero, solver.sum_dtype):
        if solver.sum_dtype != np.float64:
            raise TooCoarse
        for side, spectrum in enumerate(spectra):
            _sharpen(spectrum, products[side], nonzero[side], tol)

    tie_breaking = _ImplicitSums(plan(source, recipe, preparation, break_ties=True))

    def projected(side: int, span: np.ndarray) -> np.ndarray:
        image = tie_breaking.times(source, groups[side], span, scatter.exponent)
        return span.conj().T @ image

    return solver.from_spectra(scatter, spectra, projected)
