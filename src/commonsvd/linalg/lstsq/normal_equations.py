"""Least squares on real rows: one factorisation, then corrections from residuals in doubled precision."""

import functools
import math
import operator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from commonsvd.engine.settings import worth_compiling
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.engine.thresholds import COMPILED_RIGHT_SIDES, RESIDUAL_SAVING
from commonsvd.kernels.arrays import like, namespace, to_numpy
from commonsvd.linalg.lstsq.doubled import (
    Pair,
    SlicedMatrix,
    add_pairs,
    difference,
    unit_powers,
)
from commonsvd.linalg.lstsq.solution import column_lengths, worst_share
from commonsvd.linalg.products.dense import (
    EPSILON,
    double,
    epsilon,
    equilibrated_cholesky,
    largest,
    safe_svd,
    triangular_factor,
)
from commonsvd.linalg.svd.thin import thin_svd

_MAX_CORRECTIONS = 12
_GRAM_CONDITION = 1e9  # each correction then still gains seven digits
_DOUBLED_ROUNDING = (
    2.0**-88
)  # of a sum in doubled precision, as a share of its largest term
CERTAIN = 1e-13  # the error bound, as a share of an entry or of a row's terms, at which a solution is accepted


def column_scales(matrix: np.ndarray) -> np.ndarray:
    """The powers of two that bring each column's largest entry near one. A zero column counts as the smallest."""
    sizes = np.abs(matrix).max(axis=0)
    if np.count_nonzero(sizes) < len(sizes):
        sizes[sizes == 0] = sizes.min(initial=sizes.max() or 1, where=sizes > 0)
    return unit_powers(sizes)


@dataclass
class ScaledFactors:
    """For S = A·diag(scales): SᵀS = factorᵀ·factor, and `expand @ project.T` takes Sᵀr to the correction."""

    scales: np.ndarray
    factor: np.ndarray
    project: np.ndarray
    expand: np.ndarray
    gain: float  # a bound on the share of the error that one correction leaves
    moments: np.ndarray  # Sᵀ times the targets, or zeros where that was out of range
    condition: float  # of S, within a factor of its width

    @property
    def rank(self) -> int:
        return self.expand.shape[1]


class Corrected(NamedTuple):
    """A solution in the scaled variables."""

    solution: np.ndarray
    residual: np.ndarray
    certain: bool  # whether its error bound passed the check


def factorise(source: Source, cutoff: float, targets: np.ndarray) -> ScaledFactors:
    factor, power, moments = _row_factor(source, targets)
    scales = column_scales(factor)
    factor, moments = factor * scales, moments * scales[:, None]
    if factor.shape[0] == factor.shape[1] and np.abs(factor.diagonal()).min() > cutoff:
        with np.errstate(all="ignore"):
            inverse = np.linalg.inv(factor)
            condition = float(np.linalg.norm(factor) * np.linalg.norm(inverse))
        if condition * cutoff < 1:
            return ScaledFactors(
                scales,
                factor,
                inverse,
                inverse,
                8 * EPSILON * condition**power,
                moments,
                condition,
            )
    _, values, right = thin_svd(factor)
    rank = int((values > cutoff * values[0]).sum())
    values, right = values[:rank], right[:rank] * factor.any(axis=0)
    condition = values[0] / values[-1] if rank else 1.0
    expand = (
        shortest_inverse(right, scales, 8 * EPSILON * condition)
        if 0 < rank < len(scales)
        else right.T
    )
    gain = 64 * EPSILON * condition**power
    return ScaledFactors(
        scales, factor, right.T / values, expand / values, gain, moments, condition
    )


def condition_number(
    scales: np.ndarray, factor: np.ndarray, expand: np.ndarray
) -> float:
    """‖A‖·‖A⁺‖ from the parts of `ScaledFactors`. Two largest singular values are accurate where a smallest would not be."""
    if not expand.size:
        return math.inf
    forward, backward = factor / scales, expand * scales[:, None]
    return math.prod(
        float(safe_svd(part, compute_uv=False)[0]) for part in (forward, backward)
    )


def _row_factor(
    source: Source, targets: np.ndarray
) -> tuple[np.ndarray, int, np.ndarray]:
    """Few rows with the source's Gram matrix; 2 if they were found by way of it, or else 1; and Aᵀ·targets."""
    width, nothing = (
        source.item_shape[0],
        np.zeros((source.item_shape[0], targets.shape[1])),
    )
    if (source.length or 0) < width:
        return double(source.load()), 1, nothing
    chunk_bytes = max(2 << 20, 32 * width**2)

    def products(chunk: Chunk) -> Any:
        rows = double(chunk.values)
        with np.errstate(all="ignore"):
            sums = namespace(rows).concat(
                [rows.mT @ rows, targets_of(chunk, targets).mT @ rows]
            )
            if not math.isfinite(sums.diagonal().sum()):
                chunk.require_finite()
        return sums

    with np.errstate(all="ignore"):
        sums = to_numpy(
            source.reduce(products, operator.add, chunk_bytes=chunk_bytes, check=False)
        )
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


def targets_of(chunk: Chunk, targets: np.ndarray) -> Any:
    return like(targets[chunk.start :][: len(chunk.values)], chunk.values, np.float64)


def shortest_inverse(rows: np.ndarray, scales: np.ndarray, noise: float) -> np.ndarray:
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
    order = np.argsort(
        -weights, kind="stable"
    )  # Householder steps are accurate on rows of falling size
    columns = rows.T[order] * weights[order, None]
    sizes = column_scales(columns)
    falling = np.argsort(sizes, kind="stable")
    basis, triangle = np.linalg.qr((columns * sizes)[:, falling])
    inverse = np.empty_like(rows.T)
    inverse[order] = (basis * weights[order, None]) @ np.linalg.solve(
        triangle.T, (sizes[:, None] * turn)[falling]
    )
    return inverse


def solve(
    source: Source, factors: ScaledFactors, targets: np.ndarray, dtype: np.dtype
) -> Corrected:
    """The solution for columns `targets` of size about one, rounded to `dtype`'s digits, and whether it is certain."""
    tol = epsilon(dtype)
    reach = np.linalg.norm(factors.expand, axis=1)[
        :, None
    ]  # how far a unit change of the fit can move each entry
    solution, before = factors.expand @ (factors.project.T @ factors.moments), math.inf
    for _ in range(_MAX_CORRECTIONS):
        gradient, squares = _summed_gradient(source, factors.scales, targets, solution)
        explained = factors.project.T @ gradient
        start, step = solution, factors.expand @ explained
        solution = start + step
        moved = np.linalg.norm(explained, axis=0)
        if (
            moved.any() and not start.any()
        ):  # the residual would be the difference of two large sums
            continue
        size = np.maximum(np.abs(solution), 1e-4 * np.abs(solution).max(axis=0))
        if (
            factors.gain * reach * moved <= tol * size
        ).all() or moved.max() > before / 2:
            break
        before = moved.max()

    least = np.sqrt(np.maximum(squares - moved**2, 0))
    noise = _DOUBLED_ROUNDING * (
        column_lengths(solution) + factors.condition * np.sqrt(squares)
    )
    error = reach * (factors.gain * moved + noise)
    certain = _is_certain(
        source, factors.scales, targets, solution, error / max(tol, CERTAIN)
    )
    solution = rounded(solution, dtype)
    rounding = factors.factor @ (
        (solution - start) - step
    )  # the residual is that of the x which the user gets
    return Corrected(solution, np.hypot(least, column_lengths(rounding)), certain)


def rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Real values with only the digits that `dtype` holds, whatever their range."""
    if epsilon(dtype) == EPSILON:
        return values
    fractions, exponents = np.frexp(values)
    return np.ldexp(double(fractions.astype(np.float32)), exponents)


def _is_certain(
    source: Source,
    scales: np.ndarray,
    targets: np.ndarray,
    solution: np.ndarray,
    needed: np.ndarray,
) -> bool:
    """Whether each entry has the size that its error bound needs, or else each row's terms have."""
    sizes = np.abs(solution)
    if (needed <= sizes).all():
        return True
    if (needed > sizes.max(axis=0)).any():
        return False

    def share(chunk: Chunk) -> float:
        rows = np.abs(to_numpy(chunk.values) * scales)
        return worst_share(
            rows @ needed, rows @ sizes + np.abs(targets[chunk.start :][: len(rows)])
        )

    return source.reduce(share, max, check=False) <= 1


def _summed_gradient(
    source: Source, scales: np.ndarray, targets: np.ndarray, solution: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sᵀ(b − Sx) over all rows, and the squared residuals."""
    width, sides = source.item_shape[0], targets.shape[1]
    compiled = (
        sides <= COMPILED_RIGHT_SIDES
        and not source.on_device
        and worth_compiling(RESIDUAL_SAVING * source.size)
    )
    chunk_bytes = max(
        1 << 18, 64 * width * source.dtype.itemsize
    )  # slices take several times the chunk's room
    chunk_bytes = (
        2 << 20 if compiled else max(chunk_bytes // (1 + sides // width), 1 << 14)
    )
    (high, low), squares = source.reduce(
        partial(
            _compiled_gradient if compiled else _gradient, scales, targets, solution
        ),
        lambda a, b: (add_pairs(a[0], b[0]), a[1] + b[1]),
        chunk_bytes=chunk_bytes,
        check=False,
    )
    return to_numpy(high + low), to_numpy(squares)


def _compiled_gradient(
    scales: np.ndarray, targets: np.ndarray, solution: np.ndarray, chunk: Chunk
) -> tuple[Pair, Any]:
    from commonsvd.kernels.cpu.vector.doubled_sums import gradient

    rows, sides = (
        double(chunk.values),
        zip(targets_of(chunk, targets).T, solution.T, strict=True),
    )
    terms, squares = map(
        np.array, zip(*(gradient(rows, scales, b, x) for b, x in sides), strict=True)
    )
    return functools.reduce(add_pairs, ((term, 0.0) for term in terms.T)), squares


def _gradient(
    scales: np.ndarray, targets: np.ndarray, solution: np.ndarray, chunk: Chunk
) -> tuple[Pair, Any]:
    """Sᵀ(b − Sx) in doubled precision, and the squared residuals."""
    rows, wanted = (
        double(chunk.values) * like(scales, chunk.values, np.float64),
        targets_of(chunk, targets),
    )
    sliced = SlicedMatrix(rows, largest(rows))
    residual, low = difference(wanted, sliced.times(like(solution, rows)))
    return sliced.times(residual, low, transposed=True), (residual * residual).sum(0)
