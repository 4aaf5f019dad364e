"""Least squares for a sparse matrix or an operator that is too large to fill in: the routes, cheapest first."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from commonsvd.engine.memory import available_memory
from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.thresholds import LAST_RESORT_WORK
from commonsvd.errors import AccuracyWarning, ConvergenceWarning
from commonsvd.linalg.lstsq.direct import direct_solution
from commonsvd.linalg.lstsq.equations import Equations
from commonsvd.linalg.lstsq.lsmr import IterationResult, allowed_error, iterate
from commonsvd.linalg.lstsq.normal_equations import rounded
from commonsvd.linalg.lstsq.residues import Profile, find_residues, without_residues
from commonsvd.linalg.lstsq.solution import CENTRE, Solution
from commonsvd.linalg.lstsq.sparse_lu import lu_solution
from commonsvd.linalg.products.dense import EPSILON, epsilon
from commonsvd.linalg.products.operators import Operator
from commonsvd.linalg.products.sparse_operator import sparse_source
from commonsvd.linalg.svd.subspaces import Stopping

_FIRST_STEPS = (
    1000  # a problem that needs more is usually factorised sooner than iterated
)
_SEARCHED = 64  # of an operator's small columns, each of which costs a product to see
_WORTH_FILLING_IN = 1e4  # up to this estimate of the condition number, LSMR leaves six digits at the least
_NEARLY_SINGULAR = (
    1e6  # beyond this estimate, LSMR's error of `tol` times its square may be all of x
)


def large_solution(
    matrix: Operator, targets: np.ndarray, stopping: Stopping, dtype: np.dtype
) -> Solution:
    """The solution for columns `targets` of size about one, which will be given in `dtype`."""
    if (
        targets.dtype.kind == "c" and matrix.model.dtype.kind != "c"
    ):  # a real operator takes only real blocks
        found = large_solution(
            matrix, np.hstack([targets.real, targets.imag]), stopping, dtype
        )
        real, imaginary = np.hsplit(found.x, 2)
        return replace(
            found,
            x=real + 1j * imaginary,
            residual=np.hypot(*np.split(found.residual, 2)),
        )
    targets = targets.astype(np.result_type(targets, matrix.model), copy=False)
    whole = Equations(matrix)

    def with_columns(used: np.ndarray) -> Solution:
        return _checked(
            whole if used.all() else Equations(matrix, used), targets, stopping
        )

    residues = find_residues(
        whole.column_sizes, len(targets), matrix.model.dtype, partial(_profile, whole)
    )
    found = without_residues(*residues, targets, with_columns)
    if epsilon(dtype) > EPSILON:  # the residual is that of the x which the user gets
        x = rounded(np.ascontiguousarray(found.x).view(float), dtype).view(
            found.x.dtype
        )
        found = replace(found, x=x, residual=whole.residuals(x, targets))
    return replace(found, x=found.x * matrix.scale)


def _profile(equations: Equations, columns: np.ndarray) -> Profile:
    """Of the columns that centring can have left, which have no empty cell. The others count as ordinary."""
    count, width = equations.shape
    if equations.entries is None:
        seen = np.arange(len(columns)) < _SEARCHED
    else:
        seen = np.bincount(equations.entries.indices, minlength=width)[columns] >= count
    seen[-1] = True
    parts = np.tile([[-1.0], [1.0], [0.0], [0.0]], len(columns))
    for k in np.flatnonzero(seen):
        column = equations.times(np.eye(width, 1, -columns[k])) / equations.matrix.scale
        parts[:, k : k + 1] = Profile.of(
            max(column.real, column.imag, key=lambda part: np.abs(part).max())
        )
    return Profile(*parts)


def _checked(equations: Equations, targets: np.ndarray, stopping: Stopping) -> Solution:
    tol, max_iter = stopping.tol, stopping.max_iter
    explicit = equations.entries is not None
    steps = min(max_iter, _FIRST_STEPS) if explicit else max_iter
    run = iterate(equations, targets, tol, steps)
    if run.is_certain:
        return _as_solution(equations, targets, run, stopping)
    if (
        not run.converged and max_iter < _FIRST_STEPS
    ):  # the user has asked for little work
        return _as_solution(equations, targets, run, stopping)

    x = lu_solution(equations, targets) if explicit else None
    if x is not None and _passes(equations, x, targets, tol, strict=False):
        found = Solution(
            x,
            equations.residuals(x, targets),
            None,
            partial(_condition, equations, run, x, targets),
        )
        if _passes(equations, x, targets, tol, strict=True):
            return found
        return _filled_in(equations, targets) or found
    if not run.converged and steps < max_iter:
        run = iterate(equations, targets, tol, max_iter)
    found = _as_solution(equations, targets, run, stopping)
    if found.doubt is None and run.strictly and run.condition < _WORTH_FILLING_IN:
        return found
    return _filled_in(equations, targets) or found


def _passes(
    equations: Equations, x: np.ndarray, targets: np.ndarray, tol: float, strict: bool
) -> bool:
    errors = [
        equations.error(solution, b, strict)
        for solution, b in zip(x.T, targets.T, strict=True)
    ]
    return max(errors) <= allowed_error(equations, tol)


def _filled_in(equations: Equations, targets: np.ndarray) -> Solution | None:
    """The solution by the dense routes, if time and memory allow. A tall sparse matrix is filled in by chunks."""
    height, width = equations.shape
    side = min(height, width)
    streamed = (
        equations.entries is not None
        and equations.entries.dtype.kind == "f"
        and height >= width
    )
    needed = 160 * width * (side if streamed else height)
    if height * width * side > LAST_RESORT_WORK or needed > available_memory():
        return None
    dtype, scale = equations.matrix.model.dtype, equations.matrix.scale
    if equations.entries is not None:
        source = sparse_source((equations.entries / scale).astype(dtype), "A")
    else:
        dense = equations.matrix.unscaled()
        source = as_source(
            dense if equations.used is None else dense[:, equations.used],
            "A",
            2,
            allow_complex=True,
        )
    found = direct_solution(source, targets, None, targets.dtype)
    return replace(found, x=found.x / scale)


def _as_solution(
    equations: Equations, targets: np.ndarray, run: IterationResult, stopping: Stopping
) -> Solution:
    doubt: Warning | None = None
    if not run.converged:
        doubt = ConvergenceWarning(
            f"the iteration did not reach tol={stopping.tol:g} in {stopping.max_iter} steps: raise max_iter or tol"
        )
    elif not run.passed:
        doubt = AccuracyWarning(
            "x may not fit the smaller rows of A, which others outweigh: bring rows to one size"
        )
    elif run.condition > _NEARLY_SINGULAR:
        doubt = AccuracyWarning(
            f"the columns of A are nearly dependent, so x may be inaccurate: {CENTRE}"
        )
    elif not run.shortest:
        doubt = AccuracyWarning(
            "the columns of A are dependent and of very unlike sizes: x fits best, but may not be the shortest such x"
        )
    condition = partial(_condition, equations, run, run.x, targets)
    return Solution(
        run.x, equations.residuals(run.x, targets), None, condition, doubt=doubt
    )


def _condition(
    equations: Equations, run: IterationResult, x: np.ndarray, targets: np.ndarray
) -> float:
    """The largest of three estimates from below: LSMR's, the ratio of the columns' sizes, and ‖A‖‖x‖ / ‖b‖."""
    sizes = equations.column_sizes
    growth = (
        float(sizes.max())
        * float(np.abs(x).max())
        / max(float(np.linalg.norm(targets)), math.ulp(0))
    )
    return max(run.condition, float(sizes.max()) / float(sizes.min()), growth)
