"""The leading vectors of L and R, for matrices too large to form either sum."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from commonsvd.basis.csvd.precision import TooCoarse, is_trusted, trusted_count
from commonsvd.basis.csvd.solution import Solver
from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.options import Recipe
from commonsvd.basis.model.passes import Pass, plan
from commonsvd.basis.model.preparation import Preparation
from commonsvd.basis.model.scatter import Scatter, as_scatter
from commonsvd.basis.model.spectrum import Spectrum
from commonsvd.basis.model.structured import (
    StructuredSums,
    has_large_factors,
    sums_by_structure,
)
from commonsvd.engine.memory import require_memory
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.engine.threads import parallel_map
from commonsvd.engine.thresholds import (
    ITERATED_SIDE_FOR_POWERS,
    ITERATED_SIDE_FOR_PRODUCTS,
    ITERATED_SIDE_FOR_STRUCTURE,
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
_CLEAR_GAP = 1e-4  # of the last value kept: a tie would have converged beyond that
_BLOCK = 32  # each product is a pass over the set, so it should serve many vectors
_SIDE_PER_VECTOR = 10  # on a shorter side, the Krylov space would soon be all of it
_COPIES_OF_SUM = 6  # the identity, the sum, its eigenvectors and LAPACK's workspace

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
    if sums_by_structure(source, recipe, Preparation()):
        limit = ITERATED_SIDE_FOR_STRUCTURE
    if ranks[1 - longest] is None and source.item_shape[1 - longest] > limit:
        return False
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


@dataclass(frozen=True)
class _ChunkedSums:
    """`StructuredSums` for a dense set. A cluster is sent only `sums`."""

    source: Source
    sums: _ImplicitSums
    block = _BLOCK

    def traces(self) -> Scatter:
        return self.source.reduce(self.sums.traces, Scatter.__add__)

    def times(self, sides: list[int], block: Array, exponent: float) -> np.ndarray:
        return self.sums.times(self.source, sides, block, exponent)


def _sums_of(
    source: Source, recipe: Recipe, preparation: Preparation, break_ties: bool = False
) -> _ChunkedSums | StructuredSums:
    if sums_by_structure(source, recipe, preparation):
        return StructuredSums(source, recipe, preparation, break_ties)
    work = plan(source, recipe, preparation, break_ties=break_ties)
    return _ChunkedSums(source, _ImplicitSums(work))


def _leading(
    apply: Callable[[Array], np.ndarray],
    size: int,
    rank: int,
    trace: float,
    tol: float,
    dtype: np.dtype,
    block: int,
    noise: float = 0.0,
    sparing: bool = False,
) -> Spectrum:
    """The leading eigenpairs of the operator `apply`; all of them if it is small.

    With `sparing`, pairs beyond the rank are found only if there is a tie. They often
    lie in a flat bulk, where they take ten times as many products as the others.
    """
    from commonsvd.linalg.svd.lanczos import top_eigenpairs

    if size <= _SIDE_PER_VECTOR * (rank + _BLOCK):
        require_memory(
            _COPIES_OF_SUM * size**2 * dtype.itemsize,
            f"{rank} vectors of length {size}",
            "pass a smaller rank for this side, or find the other alone with side=",
        )
        return Spectrum.of(double(apply(np.eye(size))))
    model = np.empty(0, dtype)
    find = partial(top_eigenpairs, model=model, tol=tol, block=block, noise=noise)
    pairs = find(apply, size, rank) if sparing else None
    if pairs is None or pairs.following >= (1 - _CLEAR_GAP) * pairs.values[-1]:
        pairs = find(apply, size, rank + _EXTRA)
    return Spectrum(np.maximum(pairs.values, 0), pairs.vectors, trace)


def _filtered(
    sums: _ChunkedSums | StructuredSums,
    groups: list[list[int]],
    ranks: list[int],
    scatter: Scatter,
) -> list[Spectrum | None]:
    """For each group of sides, its spectrum by the quick route of sparse sets."""
    if not isinstance(sums, StructuredSums) or not sums.has_sparse_rows:
        return [None] * len(groups)
    from commonsvd.basis.csvd.filtered import filtered_spectrum

    def of_group(place: int) -> Spectrum | None:
        rows = sums.sparse_rows(groups[place], scatter.exponent)
        return filtered_spectrum(rows, ranks[place], scatter.trace)

    return parallel_map(of_group, range(len(groups)))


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
    faint = _leading(deflated, len(known), wanted, 0.0, tol, known.dtype, _BLOCK, noise)
    # Those of eigenvalue zero may be any vectors, also the known ones.
    Q, _ = np.linalg.qr(np.hstack([known, faint.vectors[:, :count]]))
    spectrum.replace_faint(start, faint.values[:count], Q[:, start:])


def iterate(source: Source, recipe: Recipe, preparation: Preparation) -> Basis:
    """Block Lanczos on each long side, with one pass over the set for each product.

    It may raise `TooCoarse`.
    """
    shape = source.item_shape
    solver = Solver(recipe, preparation, source.result([]), source.rank_bound)
    sums = _sums_of(source, recipe, preparation)
    scatter = sums.traces()
    solver.require_nonzero(scatter)
    ranks = solver.ranks(shape)
    if scatter.single is not None and not recipe.symmetric and max(ranks) <= min(shape):
        return solver.from_matrix(scatter, scatter.single, full=False)

    groups = recipe.sums_to_solve
    dtype = source.widened().dtype
    tol = max(_TIGHTEST_TOL, _TOL_ROUNDINGS * float(np.finfo(solver.sum_dtype).eps))
    products = [
        partial(sums.times, group, exponent=scatter.exponent) for group in groups
    ]
    leading = partial(_leading, trace=scatter.trace, tol=tol, dtype=dtype)
    sparing = has_large_factors(source)
    spectra = []
    for side, found in enumerate(_filtered(sums, groups, ranks, scatter)):
        if found is None:
            wanted = products[side], shape[groups[side][0]], ranks[side]
            found = leading(*wanted, block=sums.block, sparing=sparing)
        spectra.append(found)

    nonzero = solver.nonzero_ranks(scatter, shape)
    if not is_trusted(spectra, nonzero, solver.sum_dtype):
        if solver.sum_dtype != np.float64:
            raise TooCoarse
        for side, spectrum in enumerate(spectra):
            _sharpen(spectrum, products[side], nonzero[side], tol)

    tie_breaking = cache(partial(_sums_of, source, recipe, preparation, True))

    def projected(side: int, span: np.ndarray) -> np.ndarray:
        image = tie_breaking().times(groups[side], span, scatter.exponent)
        return span.conj().T @ image

    return solver.from_spectra(scatter, spectra, projected)
