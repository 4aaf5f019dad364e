"""Preconditioned corrections that go on until every entry has settled.

The result is checked against each column's own terms.
"""

import operator
from functools import partial

import numpy as np

from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.linalg.lstsq.bands import RowBands, chunk_bytes
from commonsvd.linalg.lstsq.doubled import (
    Pair,
    accurate_residual,
    add_pairs,
    balanced_product,
)
from commonsvd.linalg.lstsq.normal_equations import CERTIFIED_ERROR, Corrected
from commonsvd.linalg.lstsq.preconditioned import Preconditioner
from commonsvd.linalg.lstsq.scaling import (
    rounded,
    safe_lengths,
    with_floor,
    worst_share,
)
from commonsvd.linalg.lstsq.solution import CorrectionMonitor, chunk_part
from commonsvd.linalg.products.dense import EPSILON

# Times the lightest row. Lighter rows' rounding leaks less than a rounding into others.
_HEAVY = 2.0**24
_CHECK_MARGIN = 1e3  # for the check's own long sums


def solve_preconditioned(
    source: Source,
    preconditioner: Preconditioner,
    targets: np.ndarray,
    dtype: np.dtype,
    cutoff: float,
) -> Corrected:
    """The solution in the variables of the preconditioner's scales."""
    bands = preconditioner.bands
    width = len(bands.scales)
    solution = np.zeros((width, targets.shape[1]))
    if preconditioner.expand.size:
        solution = _refined(source, preconditioner, targets, solution, None)
        lightest, heaviest = _extreme_terms(source, bands, targets, solution)
        heavy = _HEAVY * lightest
        if (heaviest > heavy).any():
            solution = _refined(source, preconditioner, targets, solution, heavy)

    allowed = CERTIFIED_ERROR
    if preconditioner.rank < width:  # a dropped direction keeps its slope
        allowed = max(allowed, cutoff * width)
    error = _backward_error(source, bands, targets, solution)
    solution = rounded(solution, dtype)

    def residual_norms(chunk: Chunk) -> np.ndarray:
        return safe_lengths(_residual(bands, targets, solution, chunk)[0])

    def merge(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.hypot(first, second)

    size = chunk_bytes(source)
    residual = source.reduce(residual_norms, merge, chunk_bytes=size, check=False)
    return Corrected(solution, residual, error <= _CHECK_MARGIN * allowed)


def invert_preconditioned(source: Source, preconditioner: Preconditioner) -> np.ndarray:
    """The pseudoinverse. For a tall matrix, Newton's steps refine its small entries."""
    chunk = Chunk(source.load(), 0, None, source.name)
    orthonormal = preconditioner.coordinates(chunk)[0] @ preconditioner.project
    inverse = preconditioner.expand @ orthonormal.T
    rows = preconditioner.bands.rows(chunk)
    monitor = CorrectionMonitor()
    continues = len(rows) >= len(inverse)
    while continues:
        missing, _ = accurate_residual(np.eye(len(inverse)), inverse, rows)
        step = missing @ inverse
        inverse = inverse + step
        continues = monitor.continues(step, inverse)
    return preconditioner.bands.scales[:, None] * inverse


def _extreme_terms(
    source: Source, bands: RowBands, targets: np.ndarray, solution: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each right-hand side, the least positive and the largest |S||x| + |b|."""

    def of_chunk(chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        terms = np.abs(bands.rows(chunk)) @ np.abs(solution)
        terms += np.abs(chunk_part(targets, chunk))
        return terms.min(axis=0, initial=np.inf, where=terms > 0), terms.max(axis=0)

    def merge(first: tuple, second: tuple) -> tuple[np.ndarray, np.ndarray]:
        return np.minimum(first[0], second[0]), np.maximum(first[1], second[1])

    return source.reduce(of_chunk, merge, check=False)


def _refined(
    source: Source,
    preconditioner: Preconditioner,
    targets: np.ndarray,
    solution: np.ndarray,
    heavy: np.ndarray | None,
) -> np.ndarray:
    """Correct the solution, a pass at a time, until its entries settle."""
    monitor = CorrectionMonitor()
    size = chunk_bytes(source)
    while True:
        of_chunk = partial(_gradient, preconditioner, targets, solution, heavy)
        high, low = source.reduce(of_chunk, add_pairs, chunk_bytes=size, check=False)
        step = preconditioner.expand @ (preconditioner.project.T @ (high + low))
        solution = solution + step
        if not monitor.continues(step, solution):
            return solution


def _residual(
    bands: RowBands, targets: np.ndarray, solution: np.ndarray, chunk: Chunk
) -> Pair:
    return accurate_residual(chunk_part(targets, chunk), bands.rows(chunk), solution)


def _gradient(
    preconditioner: Preconditioner,
    targets: np.ndarray,
    solution: np.ndarray,
    heavy: np.ndarray | None,
    chunk: Chunk,
) -> Pair:
    """Lᵀ(b − Sx) for the preconditioned rows L.

    A row with terms above `heavy` counts as met if it is so to its own rounding.
    """
    residual, residual_low = _residual(preconditioner.bands, targets, solution, chunk)
    if heavy is not None:
        terms = np.abs(preconditioner.bands.rows(chunk)) @ np.abs(solution)
        unmet = (np.abs(residual) > 2 * EPSILON * terms) | (terms < heavy)
        residual = residual * unmet
        residual_low = residual_low * unmet
    rows, rows_low = preconditioner.coordinates(chunk)
    high, low = balanced_product(rows.T, residual)
    return high, low + (rows.T @ residual_low + rows_low.T @ residual)


def _backward_error(
    source: Source, bands: RowBands, targets: np.ndarray, solution: np.ndarray
) -> float:
    """The largest entry of |Sᵀ(b − Sx)| as a share of |S|ᵀ(|S||x| + |b|)."""
    sizes = with_floor(solution, bands.scales)

    def of_chunk(chunk: Chunk) -> np.ndarray:
        rows = bands.rows(chunk)
        wanted = chunk_part(targets, chunk)
        magnitudes = np.abs(rows)
        gradient = rows.T @ (wanted - rows @ solution)
        terms = magnitudes.T @ (magnitudes @ sizes + np.abs(wanted))
        return np.stack([gradient, terms])

    gradient, terms = source.reduce(of_chunk, operator.add, check=False)
    return worst_share(gradient, terms)
