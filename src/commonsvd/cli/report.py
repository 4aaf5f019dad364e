"""Printing what a command returns: a short table for people, or JSON."""

import json
import math
import re
from typing import Any, TypeAlias

from commonsvd.io.files.escaping import escape_controls

# Values are numbers, text, vectors, or tables as lists of rows, each row a dict.
Report: TypeAlias = dict[str, Any]

_VECTOR_ITEMS = 10  # printed of a vector, which then fits a line; JSON has them all


def table_rows(columns: dict[str, Any]) -> list[Report]:
    """A table for a report, from columns of equal length."""
    rows = zip(*columns.values(), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def files_written(paths: list[Any]) -> Any:
    """For a report's "output": the file, or a list if there are several."""
    return paths[0] if len(paths) == 1 else paths


def _plain(value: Any) -> Any:
    """The value in the types that JSON has."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)  # JSON has neither
    if value is None or isinstance(value, int | float):
        return value
    return str(value)


def printable(text: str) -> str:
    """One line in which users' text cannot steer the terminal."""
    return escape_controls(re.sub(r"[\0-\x1f\x7f-\x9f\u2028\u2029]", " ", text))


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, dict):
        return ", ".join(f"{_cell(key)}: {_cell(item)}" for key, item in value.items())
    if isinstance(value, list):
        return _vector(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value is None else printable(str(value))


def _vector(values: list[Any]) -> str:
    if not values:
        return "none"
    text = ", ".join(map(_cell, values[:_VECTOR_ITEMS]))
    if len(values) > _VECTOR_ITEMS:
        text += f", ... ({len(values)} in all)"
    return text


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _table(rows: list[Report]) -> str:
    names = list(rows[0])
    lines = [[_cell(name).replace("_", " ") for name in names]]
    for row in rows:
        lines.append([_cell(row.get(name)) for name in names])
    return _aligned(lines)


def render(report: Report, as_json: bool) -> str:
    """JSON, or the single facts followed by the notes and tables. None is left out."""
    plain = _plain(report)
    if as_json:
        return json.dumps(plain)
    facts = []
    tables = []
    for key, value in plain.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            tables.append(_table(value))
        elif key == "notes" and value:
            tables.append("\n".join(f"note: {_cell(note)}" for note in value))
        elif value is not None:
            facts.append([key.replace("_", " "), _cell(value)])
    return "\n\n".join(filter(None, [_aligned(facts), *tables]))
