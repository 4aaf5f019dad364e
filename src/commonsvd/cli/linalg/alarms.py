"""The reports, files and figures of T² and Q, for `pca` and `monitor`."""

from pathlib import Path
from typing import Any

import numpy as np

import commonsvd as cs
from commonsvd.cli.report import Report, table_rows
from commonsvd.engine.sources.source import Source
from commonsvd.io.files.loaded import Loaded
from commonsvd.io.output.writing import write_table
from commonsvd.linalg.pca.principal import Principal
from commonsvd.linalg.pca.tables.monitoring import Monitoring, chief_columns

_MOST_LISTED = 10  # alarms, which keeps the report within one screen


def alarm_report(
    result: Monitoring, found: Principal, rows: Source, loaded: Loaded, names: Any
) -> Report:
    """The limits, the counts, and the rows that exceed a limit furthest."""
    t2 = np.asarray(result.t2)
    q = np.asarray(result.q)
    excess = np.maximum(t2 / (result.t2_limit or 1), q / (result.q_limit or 1))
    alarms = np.flatnonzero(np.asarray(result.alarms))
    worst = alarms[np.argsort(-excess[alarms], kind="stable")[:_MOST_LISTED]]
    if not len(worst):
        return result.facts()

    ascending = np.sort(worst)
    chief = chief_columns(found, rows, ascending)
    chief = chief[np.searchsorted(ascending, worst)]
    names_of_rows = {}
    if loaded.row_names:
        names_of_rows["name"] = [loaded.row_names[row] for row in worst]
    columns = {
        "row": worst + 1,
        **names_of_rows,
        "t2": t2[worst],
        "q": q[worst],
        **_causes(result, worst, chief, names),
    }
    return {**result.facts(), "worst_rows": table_rows(columns)}


def write_alarms(
    output: Path,
    result: Monitoring,
    found: Principal,
    rows: Source,
    loaded: Loaded,
    names: Any,
) -> None:
    positions = np.arange(len(result.t2))
    columns = {
        "t2": result.t2,
        "q": result.q,
        "alarm": result.alarms.astype(int),
        **_causes(result, positions, chief_columns(found, rows), names),
    }
    title = str(loaded.row_title or "row")
    if title in columns:
        title = f"row {title}"
    write_table(output, {title: loaded.row_names or positions + 1, **columns})


def _causes(
    result: Monitoring, positions: np.ndarray, chief: np.ndarray, names: Any
) -> dict[str, np.ndarray]:
    """For each limit that a row exceeds, the column with the largest part."""
    labels = (chief + 1).astype(str) if not names else np.array(names, str)[chief]
    exceeds_t2 = np.asarray(result.t2)[positions] > result.t2_limit
    exceeds_q = np.asarray(result.q)[positions] > result.q_limit
    return {
        "t2_column": np.where(exceeds_t2, labels[:, 0], ""),
        "q_column": np.where(exceeds_q, labels[:, 1], ""),
    }


def draw_alarms(path: Path, result: Monitoring, loaded: Loaded) -> None:
    from commonsvd.io.output.figures import write_figure

    write_figure(path, cs.plot.control_chart(result, loaded.row_names))
