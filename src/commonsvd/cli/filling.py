"""What `complete` shares with `apply`, which fills rows from its saved model."""

from pathlib import Path
from typing import Any

import commonsvd as cs
from commonsvd.applications.completion.gapped_tables import open_gapped
from commonsvd.applications.completion.tables.fitting import FillOptions, fill_rows
from commonsvd.applications.completion.tables.report import (
    CompletionReport,
    warn_of_doubts,
)
from commonsvd.cli.inputs.gapped import Fitted, Gapped, read_gapped
from commonsvd.cli.reading import Reading
from commonsvd.cli.report import Report
from commonsvd.engine.labels.axis import Labels
from commonsvd.errors import InputError
from commonsvd.estimators.fitted_labels import fitted_labels


def fit_imputer(
    table: Gapped, options: FillOptions, path: Path
) -> tuple[Any, CompletionReport]:
    """Fill the table, and save its model. Only this imports scikit-learn."""
    imputer = cs.Imputer(**options._asdict())
    filled, report = imputer._fit_quietly(table.numbers)
    cs.save(imputer, path)
    return filled, report


def write_filled(
    output: Path | None,
    table: Gapped,
    filled: Any,
    report: CompletionReport,
    max_iter: int,
) -> list[Report]:
    """Warn of any doubts and write the table. Returns the outliers and their lines."""
    outliers = [
        {"place": table.place(cell.row), **cell._asdict()} for cell in report.outliers
    ]
    places = [f"{cell['place']}, column {cell['column']!r}" for cell in outliers]
    warn_of_doubts(report, max_iter, places)
    if output:
        table.write(output, filled)
    return outliers


def apply_imputer(
    imputer: Any, data: Path, output: Path, reading: Reading, by_position: bool
) -> Report:
    """Write the rows of a file with their gaps filled."""
    (labels,) = fitted_labels(imputer) or (None,)
    names = None
    if labels and labels.counted_from is None and not by_position:
        names = Labels(labels.values[imputer.numeric_columns_])
    table = read_gapped(data, output, fitted=Fitted(names), **reading)
    rows = open_gapped(table.numbers, str(data))
    width = len(imputer.numeric_columns_)
    if rows.width != width:
        raise InputError(
            f"{data} has {rows.width} columns and the model takes {width}: "
            "give --columns"
        )
    filled, report = fill_rows(imputer.model_, rows)
    outliers = write_filled(output, table, filled, report, imputer.max_iter)
    return {
        "rows": len(rows.values),
        "columns": width,
        "gaps_filled": report.gaps,
        "expected_error": imputer.error_,
        "outliers": outliers,
        "output": output,
        "notes": table.notes or None,
    }
