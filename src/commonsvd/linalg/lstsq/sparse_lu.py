"""Least squares by sparse LU, for a matrix of full rank that iteration cannot solve."""

from collections.abc import Callable
from typing import Any

import numpy as np

from commonsvd.engine.thresholds import SPARSE_LU_WORK
from commonsvd.linalg.lstsq.equations import Equations
from commonsvd.linalg.lstsq.scaling import unit_powers
from commonsvd.linalg.lstsq.solution import RECOVERED, CorrectionMonitor
from commonsvd.linalg.products.fill_in import elimination_work

# The augmented matrix is best conditioned if this is near the least singular value.
_DAMPINGS = (1e-4, 1e-9)
_MOST_WEIGHT = 1e100  # its square is still finite


def lu_solution(equations: Equations, targets: np.ndarray) -> np.ndarray | None:
    """The solution, or None if the factors would be too large or the rank not full."""
    from scipy.sparse import diags_array

    entries = equations.entries.copy()
    entries.sum_duplicates()
    entries.eliminate_zeros()
    has_entries = np.diff(entries.indptr) > 0
    entries = entries[has_entries]
    height, width = entries.shape

    # A wide matrix keeps its columns' units, in which x is to be shortest.
    scales = _column_units(entries) if height >= width else np.ones(width)
    entries = entries @ diags_array(scales)
    weights = unit_powers(abs(entries).max(axis=1).toarray())
    entries = diags_array(weights) @ entries
    targets = weights[:, None] * targets[has_entries]
    if height == width:
        solve = _solver(entries)
        return None if solve is None else scales[:, None] * solve(targets)

    for damping in _DAMPINGS:
        solve = _solver(_augmented(entries, weights, damping))
        if solve is not None:
            zeros = np.zeros((width, targets.shape[1]))
            solution = solve(np.concatenate([zeros, targets]))
            return scales[:, None] * solution[:width]
    return None


def _augmented(entries: Any, weights: np.ndarray, damping: float) -> Any:
    """The square system whose solution for [0, b] begins with x."""
    from scipy.sparse import block_array, diags_array, eye_array

    height, width = entries.shape
    adjoint = entries.conj().T
    if height < width:
        return block_array([[damping * eye_array(width), adjoint], [entries, None]])
    # The rows' weights move into the diagonal, where a heavy row becomes a constraint.
    relative = np.minimum(weights / np.median(weights), _MOST_WEIGHT)
    corner = diags_array(damping * relative**2)
    return block_array([[None, adjoint], [entries, corner]])


def _column_units(entries: Any) -> np.ndarray:
    """Scales by each column's lower median, which a few heavy rows do not move."""
    columns = abs(entries).tocsc()
    counts = np.diff(columns.indptr)
    column_of_entry = np.repeat(np.arange(len(counts)), counts)
    order = np.lexsort((columns.data, column_of_entry))
    middles = columns.indptr[:-1] + np.maximum(counts - 1, 0) // 2
    middles = np.minimum(middles, len(order) - 1)  # the last columns may be empty
    return unit_powers(columns.data[order[middles]])


def _solver(system: Any) -> Callable[[np.ndarray], np.ndarray] | None:
    """A solver with iterative refinement, if the system is affordable and regular."""
    from scipy.sparse.linalg import splu

    if elimination_work(system) >= SPARSE_LU_WORK:
        return None
    try:
        factors = splu(system.tocsc())
    except (RuntimeError, MemoryError):  # exactly singular, or larger than estimated
        return None

    def solve(targets: np.ndarray) -> np.ndarray:
        solution = factors.solve(targets.astype(system.dtype))
        monitor = CorrectionMonitor()
        while True:
            step = factors.solve(targets - system @ solution)
            solution += step
            if not monitor.continues(step, solution):
                return solution

    probe = np.random.default_rng(0).standard_normal((system.shape[0], 1))
    with np.errstate(all="ignore"):
        error = np.abs(solve(system @ probe) - probe).max()
    return solve if error < RECOVERED else None
