"""What users are told of a fill."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from commonsvd.errors import AccuracyWarning, ConvergenceWarning
from commonsvd.summaries import summary_html

# Errors that call for a warning, in standard deviations of the columns, in which the
# column means alone have an error of one.
_LARGE_ERROR = 0.6
_AVOIDABLE_ERROR = 0.25  # lower, for a table that more known cells would improve
_NAMED_OUTLIERS = 5  # more would make the warning too long to read


class Outlier(NamedTuple):
    """A known cell that contradicts the rest of its table.

    Attributes
    ----------
    row : hashable
        Its label in a data frame, or else its position.
    column : hashable
        The same for its column.
    value : float
        What the cell holds.
    expected : float
        What it would have been filled with.
    """

    row: Any
    column: Any
    value: float
    expected: float


@dataclass(frozen=True)
class CompletionReport:
    """How a table was filled.

    Attributes
    ----------
    gaps : int
        The number of cells filled.
    rank : int or tuple of int
        The rank of the whole table's model, besides the column means. An array of more
        than two axes has one for each.
    errors : dict of rank to float
        For each rank tried, the RMSE on held-out cells, in standard deviations of
        their columns, without a mixture. Rank 0 is the column means alone. With more
        than two axes, the deviation is that of all known values.
    n_iter : int
        Iterations of the final fit.
    converged : bool
        Whether that fit reached its tolerance.
    error : float
        The RMSE to expect of the fills, on the scale of `errors`.
    outliers : tuple of Outlier
        The known cells that the fit left out, each with its `row`, `column`, `value`
        and `expected` value.
    barely_determined : bool
        Whether the known cells are few for a model of this rank.
    n_clusters : int
        The clusters of rows in the mixture, or 1 where the one model is used alone.
    """

    gaps: int
    rank: Any
    errors: dict[Any, float]
    n_iter: int = 0
    converged: bool = True
    error: float = 0.0
    outliers: tuple[Outlier, ...] = ()
    barely_determined: bool = False
    n_clusters: int = 1

    def _repr_html_(self) -> str:
        facts = {**vars(self), "errors": None, "outliers": len(self.outliers)}
        by_rank: dict[str, list[Any]] = {
            "rank": list(self.errors),
            "held-out error": list(self.errors.values()),
        }
        return summary_html("How the table was filled", facts, by_rank)


def warn_of_doubts(
    report: CompletionReport, max_iter: int, places: Sequence[str] | None = None
) -> None:
    """Warn the caller's caller. `places` says where each outlier is."""
    if not report.converged:
        message = (
            f"the fill was still moving after {max_iter} iterations: "
            "raise max_iter or lower the rank"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    if report.outliers:
        message = _outlier_message(report.outliers, places)
        warnings.warn(message, AccuracyWarning, stacklevel=3)

    if report.barely_determined:
        limit = _AVOIDABLE_ERROR
        cause = "too few cells are known"
    else:
        limit = _LARGE_ERROR
        parts = "slices" if isinstance(report.rank, tuple) else "columns"
        cause = f"the {parts} say little about each other"
    if report.error > limit:
        message = (
            f"the fills have a held-out error of {report.error:.2f} standard "
            f"deviations, because {cause}: treat them as rough guesses"
        )
        warnings.warn(message, AccuracyWarning, stacklevel=3)


def _outlier_message(outliers: Sequence[Outlier], places: Sequence[str] | None) -> str:
    if places is None:
        places = [f"row {cell.row!r}, column {cell.column!r}" for cell in outliers]
    details = [
        f"{place} is {cell.value:.7g}, expected {cell.expected:.4g}"
        for place, cell in zip(places[:_NAMED_OUTLIERS], outliers, strict=False)
    ]
    if len(places) > _NAMED_OUTLIERS:
        details.append(f"and {len(places) - _NAMED_OUTLIERS} more")
    return (
        f"{len(places)} known cell(s) contradict the rest of the table, and were kept "
        f"but not used ({'; '.join(details)}): correct any slip, or make it a gap"
    )


def name_outliers(
    cells: np.ndarray, values: np.ndarray, fitted: np.ndarray, frame: Any
) -> tuple[Outlier, ...]:
    """`frame`, unless it is None, has the labels of the rows and the columns."""
    if not cells.any():
        return ()
    rows, columns = np.nonzero(cells)
    if frame is not None:
        rows = frame.index[rows]
        columns = frame.columns[columns]
    fields = [part.tolist() for part in (rows, columns, values[cells], fitted[cells])]
    return tuple(map(Outlier, *fields))
