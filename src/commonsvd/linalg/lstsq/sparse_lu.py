"""Least squares by a sparse LU factorisation, for a matrix of full rank that iteration cannot solve."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from commonsvd.engine.memory import available_memory
from commonsvd.engine.thresholds import SPARSE_LU_WORK
from commonsvd.linalg.lstsq.doubled import unit_powers
from commonsvd.linalg.lstsq.equations import Equations
from commonsvd.linalg.lstsq.solution import Progress

_RECOVERED = 1e-5  # how well a random solution must come back. In a null space it is lost altogether
_DAMPINGS = (
    1e-4,
    1e-9,
)  # the augmented matrix is best conditioned if this is near the least singular value


def lu_solution(equations: Equations, targets: np.ndarray) -> np.ndarray | None:
    """The solution, or None if the factors would be too large or the matrix is not of full rank."""
    from scipy.sparse import block_array, diags_array, eye_array

    entries = equations.entries.copy()
    entries.sum_duplicates()
    entries.eliminate_zeros()
    filled = np.diff(entries.indptr) > 0
    entries, targets = entries[filled], targets[filled]
    height, width = entries.shape

    # A wide matrix keeps its columns' units, in which x is to be shortest.
    scales = _column_units(entries) if height >= width else np.ones(width)
    entries = entries @ diags_array(scales)
    weights = unit_powers(abs(entries).max(axis=1).toarray())
    entries = diags_array(weights) @ entries
    targets = weights[:, None] * targets
    if height == width:
        solve = _solver(entries)
        return None if solve is None else scales[:, None] * solve(targets)

    for damping in _DAMPINGS:
        if height < width:
            corner = damping * eye_array(width)
            system = block_array([[corner, entries.conj().T], [entries, None]])
        else:  # the rows' weights move into the diagonal, where a heavy row becomes a constraint
            corner = diags_array(
                damping * np.minimum(weights / np.median(weights), 1e100) ** 2
            )
            system = block_array([[None, entries.conj().T], [entries, corner]])
        if (solve := _solver(system)) is not None:
            return (
                scales[:, None]
                * solve(np.concatenate([np.zeros((width, targets.shape[1])), targets]))[
                    :width
                ]
            )
    return None


def _column_units(entries: Any) -> np.ndarray:
    """Scales by each column's lower median entry, which a few heavy rows do not move."""
    columns = abs(entries).tocsc()
    counts = np.diff(columns.indptr)
    order = np.lexsort((columns.data, np.repeat(np.arange(len(counts)), counts)))
    middles = np.minimum(
        columns.indptr[:-1] + np.maximum(counts - 1, 0) // 2, len(order) - 1
    )
    return unit_powers(columns.data[order[middles]])


def _solver(system: Any) -> Callable[[np.ndarray], np.ndarray] | None:
    """A function that solves a square system and corrects the solution, if the system is affordable and regular."""
    from scipy.sparse.linalg import splu

    if not _is_affordable(system):
        return None
    try:
        factors = splu(system.tocsc())
    except (
        RuntimeError,
        MemoryError,
    ):  # exactly singular, or larger than was estimated
        return None

    def solve(targets: np.ndarray) -> np.ndarray:
        solution, progress = factors.solve(targets.astype(system.dtype)), Progress()
        while True:
            step = factors.solve(targets - system @ solution)
            solution += step
            if not progress.continues(step, solution):
                return solution

    probe = np.random.default_rng(0).standard_normal((system.shape[0], 1))
    with np.errstate(all="ignore"):
        return (
            solve if np.abs(solve(system @ probe) - probe).max() < _RECOVERED else None
        )


def _is_affordable(system: Any) -> bool:
    """Judged by the envelope in a bandwidth-reducing order, with the few dense rows and columns set aside."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    pattern = abs(system).tocsr()
    pattern = pattern + pattern.T
    side = pattern.shape[0]
    thin = np.flatnonzero(
        np.diff(pattern.indptr) <= 10 * math.sqrt(side)
    )  # as COLAMD tells a dense row
    widths = np.full(len(thin), float(side - len(thin)))
    if len(thin):
        pattern = pattern[thin][:, thin]
        place = np.argsort(reverse_cuthill_mckee(pattern, symmetric_mode=True))
        rows, columns = pattern.nonzero()
        first = place.copy()
        np.minimum.at(first, rows, place[columns])
        widths += place - first
    work = widths @ widths + float(side - len(thin)) ** 3
    return work < SPARSE_LU_WORK and 4 * widths.sum() < available_memory()
