"""What the commands report and draw about how well a basis suits its set."""

from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.judging.measures import measure
from commonsvd.basis.model.judging.residuals import Residuals, names_at, residuals_of
from commonsvd.cli.report import Report, table_rows
from commonsvd.engine.sources.source import Source

_MOST_LISTED = 50  # layers or groups, of which each gets a line


def facts(basis: Basis) -> Report:
    return {"shape": basis.shape, "rank": basis.rank, **basis.describe()}


def outlier_rows(basis: Basis) -> list[Report] | None:
    """All that a robust fit left out, of which the summary names only the first."""
    if not basis.record or not basis.record.outliers:
        return None
    names = basis.record.outlier_names
    return table_rows({"outlier": names, "position": basis.record.outliers})


def judge(basis: Basis, source: Source, path: Path | None, listed: bool) -> Report:
    """One pass for the residuals. With `listed`, a small set reports each matrix."""
    listed = listed and (source.length or 0) <= _MOST_LISTED
    if not path and not listed:
        return {}
    found = residuals_of(source, measure(source, basis))
    if path:
        from commonsvd.io.output.writing import write_table

        write_table(path, _columns(found, np.arange(len(found))))
    shown = np.arange(len(found)) if listed else found.outliers
    return {
        "error": found.error,
        "matrix_errors": table_rows(_columns(found, shown)) or None,
    }


def _columns(found: Residuals, positions: np.ndarray) -> dict[str, Any]:
    return {
        "matrix": names_at(found.labels, positions),
        "residual": found[positions],
        "error": found.relative[positions],
        "outlier": found.outlyingness[positions] > 1,
    }


def draw(path: Path | None, basis: Basis, source: Any, stability: Any = None) -> None:
    if path:
        from commonsvd.io.output.figures import write_figure
        from commonsvd.plot.basis_overview import overview

        write_figure(path, overview(basis, source, stability=stability))
