"""Least squares on real rows: one factorisation, then corrections from residuals in doubled precision."""

import functools
import math
import operator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from commonsvd.engine.settings import worth_compiling
from commonsvd.engine.source import Chunk, Source
from commonsvd.kernels.arrays import like, namespace, to_numpy
from commonsvd.linalg.dense import EPSILON, double, equilibrated_cholesky, largest, triangular_factor
from commonsvd.linalg.doubled import Pair, SlicedMatrix, add_pairs, two_sum
from commonsvd.linalg.truncated import thin_svd

_MAX_CORRECTIONS = 12
_COMPILED_SIDES = 10  # the kernel takes one right-hand side at a time; matrix products of slices take all at once
_GRAM_CONDITION = 1e9  # each correction then still gains seven digits


def column_scales(matrix: np.ndarray) -> np.ndarray:
    """The powers of two that bring each column's largest entry near one. A zero column counts as the smallest."""
    sizes = np.abs(matrix).max(axis=0)
    if np.count_nonzero(sizes) < len(sizes):
        sizes[sizes == 0] = sizes.min(initial=sizes.max() or 1, where=sizes > 0)
    return np.ldexp(1.0, -np.minimum(np.maximum(np.frexp(sizes)[1], -1000), 1000))


@dataclass
class Factors:
    """For S = A·diag(scales): SᵀS = factorᵀ·factor, and `expand @ project.T` takes Sᵀr to the correction."""

    scales: np.ndarray
    factor: np.ndarray
    project: np.ndarray
    expand: np.ndarray
    gain: float  # a bound on the share of the error that one correction leaves
    moments: np.ndarray  # Sᵀ times the targets, or zeros where that was out of range


def factorise(source: Source, cutoff: float, targets: np.ndarray) -> Factors:
    factor, power, moments = _row_factor(source, targets)
    scales = column_scales(factor)
    factor, moments = factor * scales, moments * scales[:, None]
    if factor.shape[0] == factor.shape[1] and np.abs(factor.diagonal()).min() > cutoff:
        with np.errstate(all="ignore"):
            inverse = np.linalg.inv(factor)
            condition = float(np.linalg.norm(factor) * np.linalg.norm(inverse))
        if condition * cutoff < 1:
            return Factors(scales, factor, inverse, inverse, 8 * EPSILON * condition**power, moments)
    _, values, right = thin_svd(factor)
    rank = int((values > cutoff * values[0]).sum())
    values, right = values[:rank], right[:rank] * factor.any(axis=0)
    condition = values[0] / values[-1] if rank else 1.0
    expand = _shortest(right, scales, 8 * EPSILON * condition) if 0 < rank < len(scales) else right.T
    return Factors(scales, factor, right.T / values, expand / values, 64 * EPSILON * condition**power, moments)


def _row_factor(source: Source, targets: np.ndarray) -> tuple[np.ndarray, int, np.ndarray]:
    """Few rows with the source's Gram matrix; 2 if they were found by way of it, or else 1; and Aᵀ·targets."""
    width, nothing = source.item_shape[0], np.zeros((source.item_shape[0], targets.shape[1]))
    if (source.length or 0) < width:
        return double(source.load()), 1, nothing
    chunk_bytes = max(2 << 20, 32 * width**2)

    def products(chunk: Chunk) -> Any:
        rows = double(chunk.values)
        with np.errstate(all="ignore"):
            sums = namespace(rows).concat([rows.mT @ rows, _targets_of(chunk, targets).mT @ rows])
            if not math.isfinite(sums.diagonal().sum()):
                chunk.require_finite()
        return sums

    with np.errstate(all="ignore"):
        sums = to_numpy(source.reduce(products, operator.add, chunk_bytes=chunk_bytes, check=False))
    moments = sums[width:].T if 1e-280 < sums.diagonal().max() < 1e280 else nothing
    if (factor := equilibrated_cholesky(sums[:width], _GRAM_CONDITION)) is not None:
        return factor, 2, moments
    factor = source.reduce(
        lambda chunk: triangular_factor(chunk.values),
        lambda a, b: triangular_factor(namespace(a).concat([a, b])),
        chunk_bytes=chunk_bytes,
        check=False,
    )
    return to_numpy(factor), 1, moments


def _targets_of(chunk: Chunk, targets: np.ndarray) -> Any:
    return like(targets[chunk.start :][: len(chunk.values)], chunk.values, np.float64)


def _shortest(rows: np.ndarray, scales: np.ndarray, noise: float) -> np.ndarray:
    """The right inverse of orthonormal `rows` whose columns are shortest in the user's variables, not the scaled."""
    if scales.max() == scales.min():
        return rows.T
    turn, weights = np.eye(len(rows)), scales.min() / scales
    if weights.min() < 2.0**-10:
        # Rounding must not tie a small column to a dependence among large ones, so it is cleared in echelon form.
        from scipy.linalg import qr

        turn = np.linalg.inv(rows[:, qr(rows, mode="r", pivoting=True)[1][: len(rows)]])
        rows = turn @ rows
        rows[np.abs(rows) < min(noise, 1e-8)] = 0
    order = np.argsort(-weights, kind="stable")  # Householder steps are accurate on rows of falling size
    columns = rows.T[order] * weights[order, None]
    sizes = column_scales(columns)
    falling = np.argsort(sizes, kind="stable")
    basis, triangle = np.linalg.qr((columns * sizes)[:, falling])
    inverse = np.empty_like(rows.T)
    inverse[order] = (basis * weights[order, None]) @ np.linalg.solve(triangle.T, (sizes[:, None] * turn)[falling])
    return inverse


def solve(source: Source, factors: Factors, targets: np.ndarray, tol: float) -> tuple[np.ndarray, np.ndarray]:
    """The solution in the scaled variables for columns `targets` of size about one, and the residuals' norms."""
    width, sides = source.item_shape[0], targets.shape[1]
    compiled = sides <= _COMPILED_SIDES and not source.on_device and worth_compiling(1e-8 * source.size)
    chunk_bytes = max(1 << 18, 64 * width * source.dtype.itemsize)  # slices take several times the chunk's room
    chunk_bytes = 2 << 20 if compiled else max(chunk_bytes // (1 + sides // width), 1 << 14)
    solution, before = factors.expand @ (factors.project.T @ factors.moments), math.inf
    for _ in range(_MAX_CORRECTIONS):
        (high, low), squares = source.reduce(
            partial(_compiled_gradient if compiled else _gradient, factors.scales, targets, solution),
            lambda a, b: (add_pairs(a[0], b[0]), a[1] + b[1]),
            chunk_bytes=chunk_bytes,
            check=False,
        )
        explained = factors.project.T @ to_numpy(high + low)
        solution = solution + factors.expand @ explained
        moved = np.linalg.norm(explained, axis=0)
        left_over = factors.gain * np.linalg.norm(factors.expand, axis=1)[:, None] * moved
        size = np.maximum(np.abs(solution), 1e-4 * np.abs(solution).max(axis=0))
        if (left_over <= tol * size).all() or moved.max() > before / 2:
            break
        before = moved.max()
    return solution, np.sqrt(np.maximum(to_numpy(squares) - moved**2, 0))


def _compiled_gradient(scales: np.ndarray, targets: np.ndarray, solution: np.ndarray, chunk: Chunk) -> tuple[Pair, Any]:
    from commonsvd.kernels.doubled_sums import gradient

    rows, sides = double(chunk.values), zip(_targets_of(chunk, targets).T, solution.T, strict=True)
    terms, squares = map(np.array, zip(*(gradient(rows, scales, b, x) for b, x in sides), strict=True))
    return functools.reduce(add_pairs, ((term, 0.0) for term in terms.T)), squares


def _gradient(scales: np.ndarray, targets: np.ndarray, solution: np.ndarray, chunk: Chunk) -> tuple[Pair, Any]:
    """Sᵀ(b − Sx) in doubled precision, and the squared residuals."""
    rows, wanted = double(chunk.values) * like(scales, chunk.values, np.float64), _targets_of(chunk, targets)
    sliced = SlicedMatrix(rows, largest(rows))
    fitted, fitted_low = sliced.times(like(solution, rows))
    residual, low = two_sum(wanted, -fitted)
    residual, low = two_sum(residual, low - fitted_low)
    return sliced.times(residual, low, transposed=True), (residual * residual).sum(0)
