"""Printing what a command returns: a short table for people, or JSON."""

import json
import math
import re
from typing import Any, TypeAlias

from commonsvd.io.files.escaping import escape_controls

# Values are numbers, text, vectors, or tables as lists of rows, each row a dict.
Report: TypeAlias = dict[str, Any]

_VECTOR_ITEMS = 10
_JSON_ONLY = (
    "written",
    "model",
    "arrays",
    "picture",
)  # other names of "output", which programs may rely on


def files_written(paths: list[Any]) -> Any:
    """For a report's "output": the file, or a list if there are several."""
    return paths[0] if len(paths) == 1 else paths


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)  # JSON has neither
    return value if value is None or isinstance(value, int | float) else str(value)


def printable(text: str) -> str:
    """One line in which users' text cannot steer the terminal."""
    return escape_controls(re.sub(r"[\0-\x1f\x7f-\x9f\u2028\u2029]", " ", text))


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, dict):
        return ", ".join(f"{_cell(key)}: {_cell(item)}" for key, item in value.items())
    if isinstance(value, list):
        more = f", ... ({len(value)} in all)" if len(value) > _VECTOR_ITEMS else ""
        return ", ".join(map(_cell, value[:_VECTOR_ITEMS])) + more if value else "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value is None else printable(str(value))


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def render(report: Report, as_json: bool) -> str:
    plain = _plain(report)
    if as_json:
        return json.dumps(plain)
    facts, tables = [], []
    for key, value in plain.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            names = list(value[0])
            rows = [[_cell(row.get(name)) for name in names] for row in value]
            tables.append(
                _aligned([[_cell(name).replace("_", " ") for name in names], *rows])
            )
        elif key == "notes" and value:
            tables.append("\n".join(f"note: {_cell(note)}" for note in value))
        elif value is not None and key not in _JSON_ONLY:
            facts.append([key.replace("_", " "), _cell(value)])
    return "\n\n".join(filter(None, [_aligned(facts), *tables]))
