"""Corrections that go on until every entry has settled, and the check of the result against each column's own terms."""

import operator
from functools import partial

import numpy as np

from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.linalg.lstsq.bands import Bands, chunk_bytes
from commonsvd.linalg.lstsq.doubled import Pair, add_pairs, balanced_product, difference
from commonsvd.linalg.lstsq.normal_equations import CERTAIN, Corrected, rounded
from commonsvd.linalg.lstsq.preconditioned import Preconditioner
from commonsvd.linalg.lstsq.solution import (
    Progress,
    column_lengths,
    with_floor,
    worst_share,
)
from commonsvd.linalg.products.dense import EPSILON

_HEAVY = (
    2.0**24
)  # times the lightest row. The rounding of lighter ones leaks less than a rounding into any other


def solve_carefully(
    source: Source,
    preconditioner: Preconditioner,
    targets: np.ndarray,
    dtype: np.dtype,
    cutoff: float,
) -> Corrected:
    """The solution in the variables of the preconditioner's scales."""
    bands = preconditioner.bands
    solution = np.zeros((len(bands.scales), targets.shape[1]))
    allowed = CERTAIN
    if preconditioner.expand.shape[1] < len(
        solution
    ):  # a dropped direction keeps its slope
        allowed = max(allowed, cutoff * len(solution))
    if preconditioner.expand.size:
        solution = _settled(source, preconditioner, targets, solution, None)
        heavy, heaviest = _heavy_terms(source, bands, targets, solution)
        if (heaviest > heavy).any():
            solution = _settled(source, preconditioner, targets, solution, heavy)
    error = _backward_error(source, bands, targets, solution)
    solution = rounded(solution, dtype)
    residual = source.reduce(
        lambda chunk: column_lengths(_residual(bands, targets, solution, chunk)[0]),
        lambda a, b: np.hypot(a, b),
        chunk_bytes=chunk_bytes(source),
        check=False,
    )
    return Corrected(
        solution, residual, error <= 1e3 * allowed
    )  # the margin is for the check's own long sums


def invert_carefully(source: Source, preconditioner: Preconditioner) -> np.ndarray:
    """The pseudoinverse. Newton's steps give the small entries of a tall matrix's their own digits."""
    rows = source.load()
    chunk = Chunk(rows, 0, None, source.name)
    inverse = (
        preconditioner.expand
        @ (preconditioner.coordinates(chunk)[0] @ preconditioner.project).T
    )
    rows, progress = preconditioner.bands.rows(chunk), Progress()
    while len(rows) >= len(inverse):
        missing = difference(np.eye(len(inverse)), balanced_product(inverse, rows))[0]
        step = missing @ inverse
        inverse = inverse + step
        if not progress.continues(step, inverse):
            break
    return preconditioner.bands.scales[:, None] * inverse


def _heavy_terms(
    source: Source, bands: Bands, targets: np.ndarray, solution: np.ndarray
) -> np.ndarray:
    """For each side, the size of |S||x| + |b| from which a row's rounding can drown another row, and the largest."""

    def extremes(chunk: Chunk) -> np.ndarray:
        rows = np.abs(bands.rows(chunk))
        terms = rows @ np.abs(solution) + np.abs(targets[chunk.start :][: len(rows)])
        return np.stack(
            [-terms.min(axis=0, initial=np.inf, where=terms > 0), terms.max(axis=0)]
        )

    return source.reduce(extremes, lambda a, b: np.maximum(a, b), check=False) * [
        [-_HEAVY],
        [1],
    ]


def _settled(
    source: Source,
    preconditioner: Preconditioner,
    targets: np.ndarray,
    solution: np.ndarray,
    heavy: np.ndarray | None,
) -> np.ndarray:
    progress = Progress()
    while True:
        of_chunk = partial(_gradient, preconditioner, targets, solution, heavy)
        high, low = source.reduce(
            of_chunk, add_pairs, chunk_bytes=chunk_bytes(source), check=False
        )
        step = preconditioner.expand @ (preconditioner.project.T @ (high + low))
        solution = solution + step
        if not progress.continues(step, solution):
            break
    return solution


def _residual(
    bands: Bands, targets: np.ndarray, solution: np.ndarray, chunk: Chunk
) -> Pair:
    rows = bands.rows(chunk)
    return difference(
        targets[chunk.start :][: len(rows)], balanced_product(rows, solution)
    )


def _gradient(
    preconditioner: Preconditioner,
    targets: np.ndarray,
    solution: np.ndarray,
    heavy: np.ndarray | None,
    chunk: Chunk,
) -> Pair:
    """Lᵀ(b − Sx). A row with terms above `heavy` counts as met if it is so to its own rounding."""
    residual, residual_low = _residual(preconditioner.bands, targets, solution, chunk)
    if heavy is not None:
        terms = np.abs(preconditioner.bands.rows(chunk)) @ np.abs(solution)
        unmet = (np.abs(residual) > 2 * EPSILON * terms) | (terms < heavy)
        residual, residual_low = residual * unmet, residual_low * unmet
    rows, rows_low = preconditioner.coordinates(chunk)
    high, low = balanced_product(rows.T, residual)
    return high, low + (rows.T @ residual_low + rows_low.T @ residual)


def _backward_error(
    source: Source, bands: Bands, targets: np.ndarray, solution: np.ndarray
) -> float:
    """The largest entry of |Sᵀ(b − Sx)| as a share of |S|ᵀ(|S||x| + |b|)."""
    sizes = with_floor(solution, bands.scales)

    def sums(chunk: Chunk) -> np.ndarray:
        rows = bands.rows(chunk)
        wanted, magnitudes = targets[chunk.start :][: len(rows)], np.abs(rows)
        return np.stack(
            [
                rows.T @ (wanted - rows @ solution),
                magnitudes.T @ (magnitudes @ sizes + np.abs(wanted)),
            ]
        )

    return worst_share(*source.reduce(sums, operator.add, check=False))
