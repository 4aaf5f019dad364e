"""Least squares on real rows by the corrected seminormal equations.

One pass gives a triangular factor of S = A·diag(scales). Each further pass corrects the
solution from Sᵀ(b − Sx), computed in doubled precision.
"""

import functools
import math
import operator
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from commonsvd.engine.residual_passes import plan_residual_pass
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.kernels.arrays import Array, double, like, namespace, to_numpy
from commonsvd.kernels.dense_factors import safe_svd, triangular_factor
from commonsvd.linalg.lstsq.doubled import Pair, SlicedMatrix, add_pairs, difference
from commonsvd.linalg.lstsq.scaling import (
    LIKE_SIZES,
    column_scales,
    rounded,
    safe_lengths,
    worst_share,
)
from commonsvd.linalg.lstsq.solution import chunk_part
from commonsvd.linalg.products.dense import (
    EPSILON,
    epsilon,
    equilibrated_cholesky,
    largest,
)
from commonsvd.linalg.svd.thin import thin_svd

# The error bound, beside an entry or a row's terms, that certifies a solution.
CERTIFIED_ERROR = 1e-13
FACTOR_ROUNDING = 8 * EPSILON  # a generous backward error for one factorisation

_SVD_ROUNDING = 64 * EPSILON  # and for one that an SVD follows
_MAX_CORRECTIONS = 12  # two or three are usual; more means that they hardly converge
_GRAM_CONDITION = 1e9  # each correction then still gains seven digits
_DOUBLED_ROUNDING = 2.0**-88  # of a sum in doubled precision, beside its largest term
_SMALL_ENTRY = 1e-4  # of the largest. Smaller entries do not prolong the corrections
_MOST_CLEARED = 1e-8  # no larger entry of an echelon form is taken for rounding
_SAFE_SQUARES = (1e-280, 1e280)  # sums in this range have lost nothing at its ends
_CHUNK_BYTES = 2 << 20  # enough rows to outweigh the calls
_CHUNK_BYTES_A_CELL = 32  # of the factor: four times its rows, in float64

_Method: TypeAlias = Literal["cholesky", "qr", "svd"]


@dataclass
class ScaledFactors:
    """For S = A·diag(scales): SᵀS = factorᵀ·factor.

    `expand @ project.T` takes Sᵀr to the correction of the solution.
    """

    scales: np.ndarray
    factor: np.ndarray
    project: np.ndarray
    expand: np.ndarray
    contraction: float  # a bound on the share of the error that one correction leaves
    moments: np.ndarray  # Sᵀ times the targets, or zeros where that was out of range
    sums: np.ndarray  # Sᵀ times the column of ones, weighted as the source's rows are
    condition: float  # of S, within a factor of its width
    method: _Method  # that gave the factor; a wide matrix is its own, and takes an SVD

    @property
    def rank(self) -> int:
        return self.expand.shape[1]


class Corrected(NamedTuple):
    """A solution in the scaled variables."""

    solution: np.ndarray
    residual: np.ndarray
    certified: bool  # whether its error bound passed the check


def factorise(source: Source, cutoff: float, targets: np.ndarray) -> ScaledFactors:
    """Factorise the scaled matrix, without singular values below the `cutoff` share."""
    factor, method, moments = _row_factor(source, targets)
    scales = column_scales(factor)
    factor = factor * scales
    moments, sums = np.hsplit(moments * scales[:, None], [-1])
    power = 2 if method == "cholesky" else 1  # the Gram matrix squares the condition

    inverse, condition = _triangular_inverse(factor, cutoff)
    if inverse is not None:
        project = expand = inverse
        contraction = FACTOR_ROUNDING * condition**power
    else:
        project, expand, condition = _truncated_inverse(factor, scales, cutoff)
        contraction = _SVD_ROUNDING * condition**power
    return ScaledFactors(
        scales,
        factor,
        project,
        expand,
        contraction,
        moments,
        sums[:, 0],
        condition,
        method,
    )


def _triangular_inverse(
    factor: np.ndarray, cutoff: float
) -> tuple[np.ndarray | None, float]:
    """The inverse, if the rank is plainly full, and the Frobenius condition number."""
    is_square = factor.shape[0] == factor.shape[1]
    if not (is_square and np.abs(factor.diagonal()).min() > cutoff):
        return None, math.inf
    with np.errstate(all="ignore"):
        inverse = np.linalg.inv(factor)
        condition = float(np.linalg.norm(factor) * np.linalg.norm(inverse))
    if condition * cutoff < 1:
        return inverse, condition
    return None, condition


def _truncated_inverse(
    factor: np.ndarray, scales: np.ndarray, cutoff: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """`project`, `expand` and the condition number, from the factor's SVD."""
    _, values, right = thin_svd(factor)
    rank = numerical_rank(values, cutoff)
    values = values[:rank]
    right = right[:rank] * factor.any(axis=0)  # exact zeros for zero columns
    condition = values[0] / values[-1] if rank else 1.0
    expand = right.T
    if 0 < rank < len(scales):
        expand = shortest_inverse(right, scales, FACTOR_ROUNDING * condition)
    return right.T / values, expand / values, condition


def numerical_rank(values: np.ndarray, cutoff: float) -> int:
    """How many descending singular values exceed this share of the first."""
    return int((values > cutoff * values[0]).sum())


def condition_number(
    scales: np.ndarray, factor: np.ndarray, expand: np.ndarray
) -> float:
    """‖A‖·‖A⁺‖ from the parts of `ScaledFactors`.

    Two largest singular values are accurate where a smallest would not be.
    """
    if not expand.size:
        return math.inf
    norm = safe_svd(factor / scales, compute_uv=False)[0]
    inverse_norm = safe_svd(expand * scales[:, None], compute_uv=False)[0]
    return float(norm) * float(inverse_norm)


def _row_factor(
    source: Source, targets: np.ndarray
) -> tuple[np.ndarray, _Method, np.ndarray]:
    """Few rows with the source's Gram matrix, how they were found, and Aᵀ·[b, 1]."""
    width = source.item_shape[0]
    moments = np.zeros((width, targets.shape[1] + 1))
    if (source.length or 0) < width:
        rows = double(source.load())
        with np.errstate(all="ignore"):
            moments[:, -1] = _ones(len(rows), source.weights) @ rows
        return rows, "svd", moments

    chunk_bytes = max(_CHUNK_BYTES, _CHUNK_BYTES_A_CELL * width**2)
    with np.errstate(all="ignore"):
        sums = source.reduce(
            partial(_cross_products, targets),
            operator.add,
            chunk_bytes=chunk_bytes,
            check=False,
        )
    sums = to_numpy(sums)
    if _SAFE_SQUARES[0] < sums.diagonal().max() < _SAFE_SQUARES[1]:
        moments = sums[width:].T
    moments[:, -1] = sums[-1]
    factor = equilibrated_cholesky(sums[:width], _GRAM_CONDITION)
    if factor is not None:
        return factor, "cholesky", moments

    def of_chunk(chunk: Chunk) -> Array:
        return triangular_factor(chunk.values)

    def merge(first: Array, second: Array) -> Array:
        return triangular_factor(namespace(first).concat([first, second]))

    factor = source.reduce(of_chunk, merge, chunk_bytes=chunk_bytes, check=False)
    return to_numpy(factor), "qr", moments


def _cross_products(targets: np.ndarray, chunk: Chunk) -> Array:
    """AᵀA above bᵀA and 1ᵀA, for a chunk. Its diagonal also shows NaN or infinity."""
    rows = double(chunk.values)
    wanted = _targets_beside(chunk, targets)
    ones = like(_ones(len(rows), chunk.weights)[None], rows)
    with np.errstate(all="ignore"):
        sums = namespace(rows).concat([rows.mT @ rows, wanted.mT @ rows, ones @ rows])
        if not math.isfinite(sums.diagonal().sum()):
            chunk.require_finite()
    return sums


def _ones(count: int, weights: np.ndarray | None) -> np.ndarray:
    """A column of ones, weighted as the rows of a `Design` are."""
    return np.ones(count) if weights is None else np.sqrt(weights)


def _targets_beside(chunk: Chunk, targets: np.ndarray) -> Array:
    """The chunk's rows of the targets, on its device."""
    return like(chunk_part(targets, chunk), chunk.values, np.float64)


def shortest_inverse(rows: np.ndarray, scales: np.ndarray, noise: float) -> np.ndarray:
    """The right inverse of orthonormal `rows` that is shortest in the user's units."""
    if scales.max() == scales.min():
        return rows.T
    weights = scales.min() / scales
    elimination = np.eye(len(rows))
    if weights.min() < 1 / LIKE_SIZES:
        # Rounding must not tie a small column to a dependence among large ones, so it
        # is cleared in echelon form.
        from scipy.linalg import qr

        pivots = qr(rows, mode="r", pivoting=True)[1][: len(rows)]
        elimination = np.linalg.inv(rows[:, pivots])
        rows = elimination @ rows
        rows[np.abs(rows) < min(noise, _MOST_CLEARED)] = 0

    # Householder steps are accurate on rows and columns of falling size.
    row_order = np.argsort(-weights, kind="stable")
    weights = weights[row_order, None]
    weighted = rows.T[row_order] * weights
    units = column_scales(weighted)
    column_order = np.argsort(units, kind="stable")
    basis, triangle = np.linalg.qr((weighted * units)[:, column_order])
    right_sides = (units[:, None] * elimination)[column_order]
    inverse = np.empty_like(rows.T)
    inverse[row_order] = (basis * weights) @ np.linalg.solve(triangle.T, right_sides)
    return inverse


def solve_seminormal(
    source: Source, factors: ScaledFactors, targets: np.ndarray, dtype: np.dtype
) -> Corrected:
    """The solution for columns `targets` of size about one, with `dtype`'s digits."""
    tol = epsilon(dtype)
    # How far a unit change of the fitted values can move each entry.
    sensitivity = np.linalg.norm(factors.expand, axis=1)[:, None]
    solution = factors.expand @ (factors.project.T @ factors.moments)
    moved_before = math.inf
    for _ in range(_MAX_CORRECTIONS):
        gradient, squares = _summed_gradient(source, factors.scales, targets, solution)
        explained = factors.project.T @ gradient
        start = solution
        step = factors.expand @ explained
        solution = start + step
        moved = np.linalg.norm(explained, axis=0)  # the change of the fitted values
        if moved.any() and not start.any():
            continue  # the residual would be the difference of two large sums

        sizes = np.abs(solution)
        sizes = np.maximum(sizes, _SMALL_ENTRY * sizes.max(axis=0))
        has_converged = (factors.contraction * sensitivity * moved <= tol * sizes).all()
        if has_converged or moved.max() > moved_before / 2:
            break
        moved_before = moved.max()

    terms = safe_lengths(solution) + factors.condition * np.sqrt(squares)
    error = sensitivity * (factors.contraction * moved + _DOUBLED_ROUNDING * terms)
    needed = error / max(tol, CERTIFIED_ERROR)
    certified = _has_needed_sizes(source, factors.scales, targets, solution, needed)

    # The residual is that of the x which the user gets.
    least_residual = np.sqrt(np.maximum(squares - moved**2, 0))
    solution = rounded(solution, dtype)
    rounding = factors.factor @ ((solution - start) - step)
    residual = np.hypot(least_residual, safe_lengths(rounding))
    return Corrected(solution, residual, certified)


def _has_needed_sizes(
    source: Source,
    scales: np.ndarray,
    targets: np.ndarray,
    solution: np.ndarray,
    needed: np.ndarray,
) -> bool:
    """Whether each entry has the size that its error needs, or each row's terms do."""
    sizes = np.abs(solution)
    if (needed <= sizes).all():
        return True
    if (needed > sizes.max(axis=0)).any():
        return False

    def share(chunk: Chunk) -> float:
        rows = np.abs(to_numpy(chunk.values) * scales)
        terms = rows @ sizes + np.abs(chunk_part(targets, chunk))
        return worst_share(rows @ needed, terms)

    return source.reduce(share, max, check=False) <= 1


def _summed_gradient(
    source: Source, scales: np.ndarray, targets: np.ndarray, solution: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sᵀ(b − Sx) over all rows, and the squared residuals."""
    compiled, chunk_bytes = plan_residual_pass(source, targets.shape[1])
    gradient = _compiled_gradient if compiled else _sliced_gradient
    of_chunk = partial(gradient, scales, targets, solution)
    (high, low), squares = source.reduce(
        of_chunk, _add_gradients, chunk_bytes=chunk_bytes, check=False
    )
    return to_numpy(high + low), to_numpy(squares)


def _add_gradients(
    first: tuple[Pair, Array], second: tuple[Pair, Array]
) -> tuple[Pair, Array]:
    return add_pairs(first[0], second[0]), first[1] + second[1]


def _compiled_gradient(
    scales: np.ndarray, targets: np.ndarray, solution: np.ndarray, chunk: Chunk
) -> tuple[Pair, Array]:
    """As `_sliced_gradient`, by a kernel that takes one right-hand side at a time."""
    from commonsvd.kernels.cpu.vector.doubled_sums import gradient

    rows = double(chunk.values)
    terms = []
    squares = []
    for b, x in zip(_targets_beside(chunk, targets).T, solution.T, strict=True):
        partial_sums, square = gradient(rows, scales, b, x)
        terms.append(partial_sums)
        squares.append(square)
    pairs = ((term, 0.0) for term in np.array(terms).T)
    return functools.reduce(add_pairs, pairs), np.array(squares)


def _sliced_gradient(
    scales: np.ndarray, targets: np.ndarray, solution: np.ndarray, chunk: Chunk
) -> tuple[Pair, Array]:
    """A chunk's Sᵀ(b − Sx) in doubled precision, and its squared residuals."""
    rows = double(chunk.values) * like(scales, chunk.values, np.float64)
    sliced = SlicedMatrix(rows, largest(rows))
    fitted = sliced.times(like(solution, rows))
    residual, low = difference(_targets_beside(chunk, targets), fitted)
    return sliced.times(residual, low, transposed=True), (residual * residual).sum(0)
