"""Least squares for a sparse matrix or an operator that is too large to fill in.

The routes are tried from the cheapest: LSMR, sparse LU, and filling in after all.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from commonsvd.engine.memory import available_memory
from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.sparse import sparse_source
from commonsvd.engine.thresholds import LAST_RESORT_WORK
from commonsvd.errors import AccuracyWarning, ConvergenceWarning
from commonsvd.linalg.lstsq.direct import direct_solution
from commonsvd.linalg.lstsq.equations import Equations
from commonsvd.linalg.lstsq.lsmr import LsmrResult, allowed_error, iterate
from commonsvd.linalg.lstsq.rounding_columns import (
    ColumnProfile,
    find_rounding_columns,
    without_rounding_columns,
)
from commonsvd.linalg.lstsq.scaling import rounded, safe_lengths
from commonsvd.linalg.lstsq.solution import (
    CENTRING_ADVICE,
    IN_SPAN,
    ColumnSpace,
    Solution,
    real_sides,
)
from commonsvd.linalg.lstsq.sparse_lu import lu_solution
from commonsvd.linalg.products.dense import EPSILON, epsilon
from commonsvd.linalg.products.operators import Operator
from commonsvd.linalg.svd.subspaces import Stopping

_FIRST_STEPS = 1000  # a problem that needs more is usually factorised sooner
_SEARCHED = 64  # of an operator's small columns, each of which costs a product to see
# Up to this estimate of the condition number, LSMR leaves six digits at the least.
_WORTH_FILLING_IN = 1e4
# Beyond this estimate, LSMR's error of `tol` times its square may be all of x.
_NEARLY_SINGULAR = 1e6
_DENSE_CELL_BYTES = 160  # twenty float64 copies, for the dense routes at their worst
_GRAM_CELL_BYTES = 40  # it, its eigenvectors, the root and LAPACK's workspace
_MOST_TERMS = 8000  # whose Gram matrix takes about a minute
_LEAST_SQUARE = 1e-10  # of the largest: such an eigenvalue still has six digits
_ORDINARY_PROFILE = (-1.0, 1.0, 0.0, 0.0)  # of a column that varies, with all digits


def large_solution(
    matrix: Operator, targets: np.ndarray, stopping: Stopping, dtype: np.dtype
) -> Solution:
    """The solution for columns `targets` of size about one, to be given in `dtype`."""
    if targets.dtype.kind == "c" and matrix.model.dtype.kind != "c":
        # A real operator takes only real blocks.
        found = large_solution(matrix, real_sides(targets), stopping, dtype)
        return found.with_complex_sides()
    targets = targets.astype(np.result_type(targets, matrix.model), copy=False)
    whole = Equations(matrix)

    def with_columns(used: np.ndarray) -> Solution:
        equations = whole if used.all() else Equations(matrix, used)
        found = _checked_solution(equations, targets, stopping)
        return replace(found, column_space=partial(_column_space, equations, stopping))

    sure, suspect = find_rounding_columns(
        whole.column_sizes, len(targets), matrix.model.dtype, partial(_profile, whole)
    )
    found = without_rounding_columns(sure, suspect, targets, with_columns)
    if epsilon(dtype) > EPSILON:  # the residual is that of the x which the user gets
        as_reals = np.ascontiguousarray(found.x).view(float)
        x = rounded(as_reals, dtype).view(found.x.dtype)
        found = replace(found, x=x, residual=whole.residuals(x, targets))
    return replace(found, x=found.x * matrix.scale)


def _column_space(
    equations: Equations, stopping: Stopping, unit: np.ndarray
) -> ColumnSpace:
    """From the sparse Gram matrix, if it is small enough and plainly regular or not."""
    width = equations.shape[1]
    ones = unit[:, None] / np.linalg.norm(unit)
    run = iterate(equations, ones, stopping.tol, stopping.max_iter)
    has_constant = bool(equations.residuals(run.x, ones)[0] ** 2 < 1 - IN_SPAN)
    unknown = ColumnSpace(None, np.ones(width, bool), has_constant)
    needed = _GRAM_CELL_BYTES * width**2
    if equations.entries is None or width > _MOST_TERMS or needed > available_memory():
        return unknown

    entries = equations.entries * equations.scales
    squares, vectors = np.linalg.eigh((entries.T @ entries).toarray())
    kept = squares > _LEAST_SQUARE * squares[-1]
    dropped = safe_lengths(entries @ vectors[:, ~kept].sum(axis=1, keepdims=True))
    if dropped[0] > _LEAST_SQUARE * math.sqrt(squares[-1]):
        return unknown
    vectors = vectors[:, kept]
    units = equations.scales * equations.matrix.scale
    root = vectors / np.sqrt(squares[kept]) * units[:, None]
    return ColumnSpace(root, np.square(vectors).sum(axis=1) > IN_SPAN, has_constant)


def _profile(equations: Equations, columns: np.ndarray) -> ColumnProfile:
    """Profile the columns that centring can have left, which have no empty cell.

    The others count as ordinary. The last is the largest, and is always looked at.
    """
    height, width = equations.shape
    if equations.entries is None:
        inspected = np.arange(len(columns)) < _SEARCHED
    else:
        counts = np.bincount(equations.entries.indices, minlength=width)
        inspected = counts[columns] >= height
    inspected[-1] = True

    fields = np.tile(np.array(_ORDINARY_PROFILE)[:, None], len(columns))
    for k in np.flatnonzero(inspected):
        unit_vector = np.eye(width, 1, -columns[k])
        column = equations.times(unit_vector) / equations.matrix.scale
        is_imaginary = np.abs(column.imag).max() > np.abs(column.real).max()
        larger_part = column.imag if is_imaginary else column.real
        fields[:, k : k + 1] = ColumnProfile.of(larger_part)
    return ColumnProfile(*fields)


def _checked_solution(
    equations: Equations, targets: np.ndarray, stopping: Stopping
) -> Solution:
    """The first route's solution that passes its checks, or else the best."""
    tol = stopping.tol
    max_iter = stopping.max_iter
    has_entries = equations.entries is not None
    steps = min(max_iter, _FIRST_STEPS) if has_entries else max_iter
    run = iterate(equations, targets, tol, steps)
    work_is_limited = not run.converged and max_iter < _FIRST_STEPS  # by the user
    if run.certified or work_is_limited:
        return _lsmr_solution(equations, targets, run, stopping)

    x = lu_solution(equations, targets) if has_entries else None
    if x is not None and _passes(equations, x, targets, tol, strict=False):
        residual = equations.residuals(x, targets)
        condition = partial(_condition, equations, run, x, targets)
        found = Solution(x, residual, None, condition, "sparse-lu")
        is_enough = _passes(equations, x, targets, tol, strict=True)
    else:
        if not run.converged and steps < max_iter:
            run = iterate(equations, targets, tol, max_iter)
        found = _lsmr_solution(equations, targets, run, stopping)
        is_accurate = run.passed_strictly and run.condition < _WORTH_FILLING_IN
        is_enough = is_accurate and found.warning is None
    if is_enough:
        return found
    return _filled_in(equations, targets) or found


def _passes(
    equations: Equations, x: np.ndarray, targets: np.ndarray, tol: float, strict: bool
) -> bool:
    sides = zip(x.T, targets.T, strict=True)
    errors = [equations.backward_error(*side, strict=strict) for side in sides]
    return max(errors) <= allowed_error(equations, tol)


def _filled_in(equations: Equations, targets: np.ndarray) -> Solution | None:
    """The solution by the dense routes, if time and memory allow."""
    height, width = equations.shape
    side = min(height, width)
    entries = equations.entries
    # A tall, real sparse matrix is filled in a chunk at a time.
    is_streamed = entries is not None and entries.dtype.kind == "f" and height >= width
    held_rows = side if is_streamed else height
    needed = _DENSE_CELL_BYTES * width * held_rows
    if height * width * side > LAST_RESORT_WORK or needed > available_memory():
        return None

    matrix = equations.matrix
    if entries is not None:
        unscaled = (entries / matrix.scale).astype(matrix.model.dtype)
        source = sparse_source(unscaled, "A")
    else:
        dense = matrix.unscaled()
        if equations.used is not None:
            dense = dense[:, equations.used]
        source = as_source(dense, "A", 2, allow_complex=True)
    found = direct_solution(source, targets, None, targets.dtype)
    return replace(found, x=found.x / matrix.scale)


def _lsmr_solution(
    equations: Equations, targets: np.ndarray, run: LsmrResult, stopping: Stopping
) -> Solution:
    residual = equations.residuals(run.x, targets)
    condition = partial(_condition, equations, run, run.x, targets)
    warning = _warning_for(run, stopping)
    return Solution(run.x, residual, None, condition, "lsmr", warning=warning)


def _warning_for(run: LsmrResult, stopping: Stopping) -> Warning | None:
    if not run.converged:
        return ConvergenceWarning(
            f"the iteration did not reach tol={stopping.tol:g} in "
            f"{stopping.max_iter} steps: raise max_iter or tol"
        )
    if not run.passed:
        return AccuracyWarning(
            "x may not fit the smaller rows of A, which others outweigh: "
            "bring rows to one size"
        )
    if run.condition > _NEARLY_SINGULAR:
        return AccuracyWarning(
            "the columns of A are nearly dependent, so x may be inaccurate: "
            f"{CENTRING_ADVICE}"
        )
    if not run.shortest:
        return AccuracyWarning(
            "the columns of A are dependent and of very unlike sizes: "
            "x fits best, but may not be the shortest such x"
        )
    return None


def _condition(
    equations: Equations, run: LsmrResult, x: np.ndarray, targets: np.ndarray
) -> float:
    """The largest of three estimates from below: LSMR's, the columns', ‖A‖‖x‖ / ‖b‖."""
    largest_column = float(equations.column_sizes.max())
    column_ratio = largest_column / float(equations.column_sizes.min())
    target_norm = max(float(np.linalg.norm(targets)), math.ulp(0))
    growth = largest_column * float(np.abs(x).max()) / target_norm
    return max(run.condition, column_ratio, growth)
