"""The summary of a result, as text for a terminal and as HTML for a notebook.

A class gives its facts by name, and calls these from `__repr__` and `_repr_html_`.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

_SHOWN_VALUES = 8  # of a vector, so that it fits on a line
_SHOWN_ROWS = 20  # of a table, so that it fits on a screen
_SHOWN_COLUMNS = 12
_KEY_WIDTH = 18
# Notebooks typeset whatever stands between dollar signs, except in these classes.
_NO_MATHEMATICS = "tex2jax_ignore mathjax_ignore"


def brief(fact: Any) -> str:
    """One fact as a summary shows it: four digits, and the start of a vector."""
    if isinstance(fact, np.ndarray) and fact.ndim:
        text = " ".join(map(brief, fact.flat[:_SHOWN_VALUES]))
        return f"{text} ..." if fact.size > _SHOWN_VALUES else text
    if isinstance(fact, np.ndarray):
        return brief(fact[()])
    if isinstance(fact, float | complex | np.inexact):
        return f"{fact:.4g}"
    return _printable(str(fact))


def _printable(text: str) -> str:
    """Control codes, and the marks that turn text around, are spelled out."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def summary_text(title: str, facts: Mapping[str, Any]) -> str:
    """The title, and a line for each fact that is not None."""
    lines = [title]
    for key, fact in _shown(facts):
        lines.append(f"  {key:<{_KEY_WIDTH}} {brief(fact)}")
    return "\n".join(lines)


def summary_html(
    title: str,
    facts: Mapping[str, Any],
    columns: Mapping[Any, Sequence[Any] | np.ndarray] | None = None,
) -> str:
    """The title, the facts that are not None, and the start of a table of `columns`.

    Everything is escaped, so users' labels may be passed as they are. Tensors must be
    turned into arrays first.
    """
    rows = [_row([_cell("th", key), _cell("td", fact)]) for key, fact in _shown(facts)]
    parts = [f"<strong>{_escaped(title)}</strong>", _table(rows)]
    if columns:
        parts.append(_column_table(columns))
    return f'<div class="{_NO_MATHEMATICS}">{"".join(parts)}</div>'


def _shown(facts: Mapping[str, Any]) -> list[tuple[str, Any]]:
    known = {key: fact for key, fact in facts.items() if fact is not None}
    return [(key.replace("_", " "), fact) for key, fact in known.items()]


def _column_table(columns: Mapping[Any, Any]) -> str:
    shown = dict(islice(columns.items(), _SHOWN_COLUMNS))
    rows = [_row(_cell("th", name) for name in shown)]
    for values in islice(zip(*shown.values(), strict=True), _SHOWN_ROWS):
        rows.append(_row(_cell("td", value) for value in values))
    length = len(next(iter(shown.values())))
    if length <= _SHOWN_ROWS and len(columns) <= _SHOWN_COLUMNS:
        return _table(rows)
    return f"{_table(rows)}<p>{length:,} rows and {len(columns):,} columns in all</p>"


def _escaped(value: Any) -> str:
    import html  # its table of entities would slow every script's start

    return html.escape(brief(value))


def _cell(tag: str, value: Any) -> str:
    return f'<{tag} style="text-align: left">{_escaped(value)}</{tag}>'


def _row(cells: Iterable[str]) -> str:
    return f"<tr>{''.join(cells)}</tr>"


def _table(rows: list[str]) -> str:
    return f"<table>{''.join(rows)}</table>" if rows else ""
