"""The report and the files of a regression, and its predictions for `apply`."""

from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.cli.inputs.regression import Problem
from commonsvd.cli.inputs.samples import (
    as_rows,
    check_width,
    choose_fitted_columns,
    open_matrix,
)
from commonsvd.cli.reading import Reading
from commonsvd.cli.report import Report, table_rows
from commonsvd.engine.checks import computed
from commonsvd.errors import InputError
from commonsvd.io.files.names import by_field, loaded_naming
from commonsvd.io.output.writing import (
    ARCHIVE_ENDINGS,
    write_array,
    write_arrays,
    write_table,
)
from commonsvd.linalg.regression.fit import (
    LeastSquares,
    column_labels,
    term_numbers,
)

_MOST_UNNAMED = 20  # terms without names that are listed, to stay within one screen


def fit_report(fit: Any, problem: Problem, level: float, in_full: bool) -> Report:
    """The statistics of a large sparse fit take long, and are given only `in_full`."""
    shape = (*problem.matrix.values.shape[:-1], len(problem.terms))
    if problem.is_stack:
        return _stack_report(fit, shape, problem.notes)
    has_statistics = fit.x.dtype.kind == "f" and (in_full or fit.rank is not None)
    is_single = fit.x.shape[1] == 1

    def of_targets(name: str, is_known: bool = True) -> Any:
        if not is_known:
            return None
        values = getattr(fit, name)
        return values[..., 0] if is_single else values

    numbers = term_numbers(fit, level) if has_statistics else {"x": fit.x}
    is_listed = problem.has_names or len(fit.x) <= _MOST_UNNAMED
    left_out = fit.left_out
    if fit.terms is None:
        left_out = [problem.terms[place] for place in left_out]
    return {
        "shape": shape,
        "rank": fit.rank,
        "left_out": list(left_out) or None,
        "condition": fit.condition,
        "ridge": fit.ridge or None,
        "held_out_error": _least(fit.validation_errors),
        "residual": of_targets("residual"),
        "residual_deviation": of_targets("residual_deviation", has_statistics),
        "degrees_of_freedom": fit.degrees_of_freedom if has_statistics else None,
        "r_squared": of_targets("r_squared", has_statistics),
        "adjusted_r_squared": of_targets("adjusted_r_squared", has_statistics),
        "x": of_targets("x"),
        "level": level if "lower" in numbers else None,
        "notes": problem.notes or None,
        "coefficients": _coefficients(numbers, problem) if is_listed else None,
        "statistics": _statistics(numbers, problem) if is_listed else None,
    }


def _least(errors: np.ndarray | None) -> float | None:
    return None if errors is None else float(errors.min())


def _stack_report(fit: Any, shape: tuple[int, ...], notes: list[str]) -> Report:
    return {
        "shape": shape,
        "problems": len(fit.x),
        "of_lower_rank": int(np.count_nonzero(fit.rank < min(shape[1:]))),
        "ridge": fit.ridge or None,
        "largest_residual": fit.residual.max(),
        "notes": notes or None,
    }


def _coefficients(numbers: dict[str, Any], problem: Problem) -> list[Report]:
    """A row for each term, with its statistics or with x for each of many targets."""
    x = numbers["x"]
    if x.shape[1] == 1:
        return table_rows(_term_columns(numbers, problem))
    headings = [f"x for {name}" for name in problem.target_names]
    return table_rows({"term": problem.terms, **dict(zip(headings, x.T, strict=True))})


def _statistics(numbers: dict[str, Any], problem: Problem) -> list[Report] | None:
    if len(numbers) == 1 or numbers["x"].shape[1] == 1:
        return None
    return table_rows(_term_columns(numbers, problem))


def _term_columns(numbers: dict[str, Any], problem: Problem) -> dict[str, Any]:
    count, sides = numbers["x"].shape
    names = {"term": problem.terms * sides}
    if sides > 1:
        targets = [name for name in problem.target_names for _ in range(count)]
        names = {"target": targets, **names}
    return names | {key: values.T.ravel() for key, values in numbers.items()}


def _naming(problem: Problem, ndim: int) -> dict[str, Any]:
    """For x. In a stack with one target each, the terms are its columns."""
    terms = problem.terms if problem.has_names else None
    if not problem.is_stack:
        targets = problem.targets.column_names
        return {"row_names": terms, "row_title": "term", "column_names": targets}
    if ndim == 2:
        rows = {"row_names": problem.matrix.matrix_names, "column_names": terms}
        return rows | {"row_title": problem.matrix.matrix_title}
    return {**loaded_naming(problem.matrix, "matrix"), "row_names": terms}


def write_solution(output: Path, fit: Any, problem: Problem) -> None:
    write_array(output, fit.x, name="x", **_naming(problem, fit.x.ndim))


def write_statistics(output: Path, fit: Any, problem: Problem, level: float) -> None:
    """A table of the terms, or an array for each of its columns."""
    numbers = term_numbers(fit, level)
    if len(numbers) == 1:
        numbers["standard_error"] = fit.standard_errors  # which says why there are none
    if output.suffix.lower() in (*ARCHIVE_ENDINGS, ".npy"):
        namings = dict.fromkeys(numbers, _naming(problem, fit.x.ndim))
        arrays = {**numbers, "r_squared": fit.r_squared}
        write_arrays(output, arrays, inputs=problem.files, **by_field(namings))
    elif problem.is_stack:
        raise InputError(
            f"{output} cannot hold the statistics of a stack: end the name with .npz, "
            ".mat or .h5"
        )
    else:
        write_table(output, _term_columns(numbers, problem))


def predict(
    fit: LeastSquares[Any],
    data: Path,
    output: Path,
    reading: Reading,
    by_position: bool,
    level: float | None,
) -> Report:
    """Write the fitted values of new rows, and with a `level` their intervals."""
    columns = column_labels(fit)
    loaded = open_matrix(data, output, reading, (2, 3) if fit.route == "stack" else 2)
    if loaded.values.ndim == 2 and not by_position:
        listed = reading["columns"] is not None
        choose_fitted_columns(loaded, columns, data, listed=listed)
    check_width(loaded, fit.n_columns, data)
    if fit.route == "stack":
        if level is not None:
            raise InputError("the fit of a stack has no --intervals: leave it out")
        fitted = fit.predict(loaded.values[:])
        naming = {}
    else:
        fitted, names = _predictions(fit, as_rows(loaded.values, data, None), level)
        naming = {**loaded_naming(loaded, "row"), "column_names": names}
    write_array(output, fitted, name="predictions", **naming)
    return {"output": output, "shape": fitted.shape, "notes": loaded.notes or None}


def _predictions(
    fit: LeastSquares[Any], rows: Any, level: float | None
) -> tuple[np.ndarray, list[str]]:
    """The columns to write, and their names."""
    fitted = np.c_[computed(fit.predict(rows))]
    names = _prediction_names(fit, fitted.shape[1])
    if level is None:
        return fitted, names
    ends = fit.prediction_intervals(rows, level).reshape(*fitted.shape, 2)
    bounds = [f"{name} {end}" for end in ("lower", "upper") for name in names]
    return np.hstack([fitted, ends[..., 0], ends[..., 1]]), names + bounds


def _prediction_names(fit: LeastSquares[Any], count: int) -> list[str]:
    if fit.targets and fit.targets.counted_from is None:
        return [str(name) for name in fit.targets]
    if count == 1:
        return ["prediction"]
    return [f"prediction {number}" for number in range(1, count + 1)]
