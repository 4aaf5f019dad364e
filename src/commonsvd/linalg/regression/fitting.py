"""`lstsq`: reading a problem, and handing it to the route for its kind."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, Literal, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike

from commonsvd.engine.checks import (
    as_array,
    check_choice,
    check_flag,
    check_positive,
    check_weights,
)
from commonsvd.engine.labels.axis import Axes, Labels
from commonsvd.engine.labels.containers import is_data_array, labels_of
from commonsvd.engine.labels.matching import Expected, aligned, matched
from commonsvd.engine.sources.inputs import as_source, is_small_array
from commonsvd.engine.sources.source import Source
from commonsvd.engine.sources.sparse import sparse_source
from commonsvd.engine.thresholds import LAST_RESORT_WORK
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import (
    double,
    first_tensor,
    like,
    needs_gradient,
    real_dtype,
)
from commonsvd.kernels.pairwise import untracked
from commonsvd.linalg.lstsq.design import design_operator, design_rows
from commonsvd.linalg.lstsq.large import large_solution
from commonsvd.linalg.lstsq.least_squares import (
    is_filled_in,
    require_rows,
    solved,
    tracked,
)
from commonsvd.linalg.lstsq.scaling import column_scales, safe_lengths
from commonsvd.linalg.lstsq.solution import ColumnSpace
from commonsvd.linalg.products.operators import Operator
from commonsvd.linalg.products.sparse_operator import SparseOperator
from commonsvd.linalg.regression import stacks
from commonsvd.linalg.regression.fit import LeastSquares
from commonsvd.linalg.regression.spectral import Spectrum
from commonsvd.linalg.regression.uncertainty import TargetSizes, Uncertainty
from commonsvd.linalg.svd.inputs import as_dense, matrix_shape, open_matrix
from commonsvd.linalg.svd.stopping import Stopping
from commonsvd.types import Data, InexactArray, Shaped, TensorT

# A penalty, several to choose from, or "auto".
Ridge: TypeAlias = float | Sequence[float] | np.ndarray | Literal["auto"]


@dataclass(frozen=True)
class _Options:
    """`ridge` is a penalty, an array to choose from, or "auto"."""

    ridge: Any
    intercept: bool
    total: bool
    rtol: float | None
    stopping: Stopping

    @property
    def chooses_ridge(self) -> bool:
        return not isinstance(self.ridge, float)

    @property
    def has_ridge(self) -> bool:
        return self.chooses_ridge or self.ridge > 0


@overload
def lstsq(  # type: ignore[overload-overlap]
    A: TensorT,
    b: TensorT | ArrayLike | Shaped,
    weights: ArrayLike | Shaped | None = ...,
    ridge: Ridge = ...,
    *,
    intercept: bool = ...,
    total: bool = ...,
    rtol: float | None = ...,
    tol: float = ...,
    max_iter: int = ...,
) -> LeastSquares[TensorT]: ...
@overload
def lstsq(  # type: ignore[overload-overlap]
    A: Data,
    b: TensorT,
    weights: ArrayLike | Shaped | None = ...,
    ridge: Ridge = ...,
    *,
    intercept: bool = ...,
    total: bool = ...,
    rtol: float | None = ...,
    tol: float = ...,
    max_iter: int = ...,
) -> LeastSquares[TensorT]: ...
@overload
def lstsq(
    A: Data,
    b: ArrayLike | Shaped,
    weights: ArrayLike | Shaped | None = ...,
    ridge: Ridge = ...,
    *,
    intercept: bool = ...,
    total: bool = ...,
    rtol: float | None = ...,
    tol: float = ...,
    max_iter: int = ...,
) -> LeastSquares[InexactArray]: ...
def lstsq(
    A: Any,
    b: Any,
    weights: Any = None,
    ridge: Ridge = 0.0,
    *,
    intercept: bool = False,
    total: bool = False,
    rtol: float | None = None,
    tol: float = 1e-14,
    max_iter: int = 20_000,
) -> LeastSquares[Any]:
    """The x that minimises ‖b − Ax‖, and the shortest such x if there are several.

    Parameters
    ----------
    A : matrix of shape (m, n), or stack of shape (..., m, n)
        Real or complex, in any form that `svd` takes. Its columns may be in any units.
    b : array-like of shape (m,) or (m, k)
        A vector, or a column for each right-hand side. For a stack it has the same
        leading axes, or is one vector for all. Tensors A and b that require a gradient
        get it.
    weights : array-like of shape (m,), optional
        Each row's squared error counts so many times: use the inverse variances. A
        stack may have its own for each problem.
    ridge : float, sequence of float or "auto", default 0
        Adds ridge·‖x‖² to the sum of squares. Of a sequence, or with "auto" of all
        sizes, the penalty with the least leave-one-out error is chosen.
    intercept : bool, default False
        Put a column of ones before A's. No ridge shrinks its coefficient, and total
        least squares takes it as exact.
    total : bool, default False
        Total least squares, for equal noise in A and b: make the least change to both
        that lets x fit exactly.
    rtol : float, optional
        Once the columns are scaled to one size, singular values up to this share of the
        largest count as zero. It is for a fit without `ridge` or `total`.
    tol : float, default 1e-14
        For a sparse matrix too large to fill in: the relative change to A and b for
        which x is exact.
    max_iter : int, default 20_000
        The most steps for such a matrix.

    Returns
    -------
    LeastSquares
        A result with `x`, `residual`, `rank`, `standard_errors`, `r_squared`,
        `intervals()`, `table()` and `predict()`. It holds tensors if A or b is one.

    Raises
    ------
    InputError
        If A, b and the weights differ in their rows or hold NaN or infinity, or if no
        x is best in total least squares.

    Warns
    -----
    AccuracyWarning
        If no route gives a solution that passes its check.
    ConvergenceWarning
        If `max_iter` steps are too few.

    Examples
    --------
    >>> fit = lstsq([[1, 0], [1, 1], [1, 2]], [1, 3, 5])
    >>> fit.x, fit.rank
    (array([1., 2.]), 2)
    """
    options = _Options(
        _checked_ridge(ridge),
        check_flag(intercept, "intercept"),
        check_flag(total, "total"),
        rtol,
        Stopping(tol, max_iter),
    )
    if options.has_ridge + total + (rtol is not None) > 1:
        raise InputError("ridge, total and rtol each replace the others: pass only one")
    if needs_gradient(weights) or (total and needs_gradient(A, b)):
        raise InputError(
            "there is no gradient for weights, or through total least squares: "
            "detach those tensors"
        )

    A = _with_rows_first(A, b)
    labels = labels_of(A)
    matrix, stacked = (A, ()) if is_small_array(A) else open_matrix(untracked(A))
    if stacked:
        b, given, weights = _stacked_sides(b, weights, labels, matrix, stacked)
        fit = _stack_fit(matrix, stacked, given, weights, options)
    else:
        rows = (None, None, *labels)[-2]
        b = aligned(b, "b", rows, "A")
        given = as_array(b, "b", (1, 2), allow_complex=True)
        require_rows(matrix, len(given))
        if weights is not None:
            weights = check_weights(aligned(weights, "weights", rows, "A"), len(given))
        fit_of = _penalised_fit if options.has_ridge or total else _ordinary_fit
        fit = fit_of(matrix, given.reshape(len(given), -1), weights, options)

    model = first_tensor(A, b, default=given)
    x = like(fit["x"], model, fit["x"].dtype)
    residual = like(fit["residual"], model, real_dtype(fit["x"].dtype))
    if needs_gradient(A, b):
        x, residual = _with_gradient(A, b, given, weights, options, fit, x, residual)
    is_vector = given.ndim == len(stacked) + 1
    if is_vector:
        x = x[..., 0]
        residual = residual[..., 0][()]

    terms = _terms(labels, intercept)
    if terms:
        fit["left_out"] = tuple(terms[column] for column in fit["left_out"])
    b_labels = labels_of(b)
    targets = b_labels[-1] if b_labels and not is_vector else None
    fit |= {"x": x, "residual": residual}
    return LeastSquares(**fit, terms=terms, targets=targets, intercept=intercept)


def _checked_ridge(ridge: Any) -> Any:
    if isinstance(ridge, str):
        return check_choice(ridge, "ridge", ["auto"])
    if isinstance(ridge, Real):
        return 0.0 if ridge == 0 else check_positive(ridge, "ridge")
    penalties = as_array(ridge, "ridge", (0, 1)).astype(float)
    if not penalties.ndim:
        return _checked_ridge(float(penalties))
    check_positive(float(penalties.min()), "the least of ridge")
    return np.unique(penalties)


def _with_rows_first(A: Any, b: Any) -> Any:
    """An xarray whose columns are last: the one dimension that b does not have."""
    if not (is_data_array(A) and is_data_array(b)):
        return A
    own = [dimension for dimension in A.dims if dimension not in b.dims]
    return A.transpose(..., *own) if len(own) == 1 else A


def _terms(labels: Axes, intercept: bool) -> Labels | None:
    columns = labels[-1] if labels else None
    if columns is None or not intercept:
        return columns
    names = np.fromiter(["intercept", *columns], object, len(columns) + 1)
    return Labels(names, columns.title, columns.counted_from)


def _ordinary_fit(
    matrix: Any, b: np.ndarray, weights: np.ndarray | None, options: _Options
) -> dict[str, Any]:
    """The fields of the result, with an axis for the right-hand sides."""
    targets = design_rows(b, weights, False)
    scales = column_scales(targets)
    targets = targets * scales
    settings = (b.dtype, options.rtol, options.stopping)
    found, dtype = solved(matrix, targets, weights, options.intercept, *settings)
    if found.warning is not None:
        warnings.warn(found.warning, stacklevel=3)

    uncertainty = None
    if dtype.kind == "f" and found.column_space is not None:
        sizes = TargetSizes.of(targets, scales, weights)
        uncertainty = partial(sizes.uncertainty, found.column_space)
    return {
        "x": (found.x / scales).astype(dtype, copy=False),
        "residual": found.residual / scales,
        "rank": found.rank,
        "left_out": found.left_out,
        "route": found.route,
        "condition": found.condition,
        "_uncertainty": uncertainty,
    }


def _penalised_fit(
    matrix: Any, b: np.ndarray, weights: np.ndarray | None, options: _Options
) -> dict[str, Any]:
    """Likewise for a ridge or for total least squares."""
    targets = design_rows(b, weights, False)
    scales = column_scales(targets)
    sizes = TargetSizes.of(targets * scales, scales, weights)
    if isinstance(matrix, Operator) and not is_filled_in(matrix):
        if not (options.total or options.chooses_ridge):
            return _large_ridge(matrix, b.dtype, targets, sizes, options)
        matrix = _streamed(matrix)
    elif isinstance(matrix, Operator):
        matrix = as_dense(matrix)
    source = as_source(matrix, "A", 2, allow_complex=True).in_any_layout()
    source.weights = weights
    spectrum = Spectrum(source, double(b), options.intercept)

    fit: dict[str, Any] = {"route": "ridge", "ridge": options.ridge}
    if options.chooses_ridge:
        fit |= _cross_validated(spectrum, options.ridge, sizes.rows)
    if options.total:
        fit["route"] = "total"
        slopes = spectrum.total(sizes.rows)
    else:
        slopes = spectrum.ridge(fit["ridge"])
    found = spectrum.with_intercept(slopes)
    dtype = np.result_type(source.dtype, b)
    if dtype.kind == "f":
        space = ColumnSpace(found.root, np.ones(len(found.x), bool), has_constant=True)
        fit["_uncertainty"] = partial(
            Uncertainty.of_space, space, sizes.about_mean, sizes.rows, found.used
        )
    return fit | {
        "x": found.x.astype(dtype),
        "residual": spectrum.residual(slopes.x),
        "rank": len(spectrum.values) + options.intercept,
        "left_out": (),
        "condition": float(spectrum.condition),
    }


def _cross_validated(spectrum: Spectrum, ridge: Any, rows: int) -> dict[str, Any]:
    if rows < 2:
        raise InputError("one row leaves none to choose a ridge by: pass a number")
    penalties = spectrum.penalties() if isinstance(ridge, str) else ridge
    errors = spectrum.left_out_errors(penalties)
    best = float(penalties[errors.argmin()])
    return {"ridge": best, "penalties": penalties, "validation_errors": errors}


def _streamed(matrix: Operator) -> Source:
    """A large sparse matrix, to be filled in a chunk at a time."""
    height, width = matrix.shape
    work = height * width * min(height, width)
    if not isinstance(matrix, SparseOperator) or work > LAST_RESORT_WORK:
        raise InputError(
            f"A is {height:,}×{width:,}, too large for the dense factor that total "
            "least squares and the choice of a ridge need: pass one number as ridge"
        )
    return sparse_source(matrix.rows.tocsr() / matrix.scale, "A")


def _large_ridge(
    matrix: Operator,
    dtype: np.dtype,
    targets: np.ndarray,
    sizes: TargetSizes,
    options: _Options,
) -> dict[str, Any]:
    """By the ordinary routes, with the penalty as further rows."""
    dtype = np.result_type(matrix.model.dtype, dtype)
    design = design_operator(matrix, sizes.weights, options.intercept, options.ridge)
    scales = column_scales(targets)
    padded = np.pad(targets * scales, ((0, matrix.shape[1]), (0, 0)))
    found = large_solution(design, padded, options.stopping, dtype)
    if found.warning is not None:
        warnings.warn(found.warning, stacklevel=4)
    x = found.x / scales
    fitted = design.times(x)[: len(targets)] / design.scale

    uncertainty = None
    if dtype.kind == "f":
        space = ColumnSpace(None, np.ones(len(x), bool), has_constant=True)
        uncertainty = Uncertainty.of_space(
            space, sizes.about_mean, sizes.rows, math.inf
        )
    return {
        "x": x.astype(dtype),
        "residual": safe_lengths(targets - fitted),
        "rank": None,
        "left_out": found.left_out,
        "route": found.route,
        "condition": found.condition,
        "ridge": options.ridge,
        "_uncertainty": uncertainty,
    }


def _stacked_sides(
    b: Any, weights: Any, labels: Axes, source: Source, stacked: tuple[int, ...]
) -> tuple[Any, np.ndarray, np.ndarray | None]:
    """b in A's order, as given and as an array; and the weights of each problem."""
    shape = (*stacked, source.item_shape[0])
    b = _matched_to_stack(b, "b", labels, len(shape))
    allowed = (1, len(shape), len(shape) + 1)
    given = as_array(b, "b", allowed, allow_complex=True, finite=False)
    given = _broadcast(given, "b", shape + given.shape[len(shape) :])
    if weights is None:
        return b, given, None
    weights = _matched_to_stack(weights, "weights", labels, len(shape))
    weights = as_array(weights, "weights", (1, len(shape)))
    if weights.min() < 0 or not weights.any(axis=-1).all():
        raise InputError(
            "weights must be zero or more, and not all zero in any problem"
        )
    return b, given, _broadcast(double(weights), "weights", shape)


def _matched_to_stack(values: Any, name: str, labels: Axes, ndim: int) -> Any:
    own = labels_of(values)
    if len(own) > ndim and labels:  # the last axis counts the right-hand sides
        titles = [axis.title for axis in labels[:-1] if axis]
        extra = [axis for axis in own if not axis or axis.title not in titles]
        return matched(values, name, Expected((*labels[:-1], extra[-1]), "A"))
    return matched(values, name, Expected(labels[:-1], "A"))


def _broadcast(values: np.ndarray, name: str, shape: tuple[int, ...]) -> np.ndarray:
    try:
        return np.broadcast_to(values, shape)
    except ValueError:
        raise InputError(
            f"{name} has shape {values.shape}, where the stack A needs {shape}: "
            "pass one value for each row of each matrix"
        ) from None


def _stack_fit(
    source: Source,
    stacked: tuple[int, ...],
    b: np.ndarray,
    weights: np.ndarray | None,
    options: _Options,
) -> dict[str, Any]:
    if options.total or options.chooses_ridge:
        raise InputError(
            "a stack takes one number as ridge, and no total least squares: "
            "fit its matrices one by one"
        )
    height, width = matrix_shape(source)
    width += options.intercept
    targets = b.reshape(math.prod(stacked), height, -1)
    solver = stacks.StackSolver(
        targets, None, options.intercept, options.ridge, options.rtol
    )
    rows: Any = height
    if weights is not None:
        solver = replace(solver, weights=weights.reshape(-1, height))
        rows = np.count_nonzero(weights, axis=-1)
    records = solver.records(source)
    records = records.reshape(*stacked, *records.shape[1:])

    dtype = np.result_type(source.dtype, b)
    facts = records.real
    return {
        "x": records[..., :width].mT.astype(dtype, "C"),
        "residual": facts[..., stacks.RESIDUAL],
        "rank": facts[..., 0, stacks.RANK].astype(np.intp),
        "left_out": (),
        "route": "stack",
        "condition": facts[..., 0, stacks.CONDITION],
        "ridge": options.ridge,
        "_uncertainty": partial(stacks.uncertainty, records, rows, options.ridge),
    }


def _with_gradient(
    A: Any,
    b: Any,
    given: np.ndarray,
    weights: np.ndarray | None,
    options: _Options,
    fit: dict[str, Any],
    x: Any,
    residual: Any,
) -> tuple[Any, Any]:
    if fit["rank"] is None:
        raise InputError(
            "A is too large to fill in, which the gradient for b needs: pass b.detach()"
        )
    from commonsvd.linalg.regression.gradients import tracked_design

    ridge = fit.get("ridge", 0.0)
    design, sides = tracked_design(A, b, given, x, weights, options.intercept, ridge)
    height = design.shape[-2] - (x.shape[-2] - options.intercept) * bool(ridge)
    return tracked(design, sides, height, options.rtol, fit["left_out"], x, residual)
