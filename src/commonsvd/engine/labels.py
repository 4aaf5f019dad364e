"""Checks that labelled data is in the order that its positions are taken to mean."""

from collections.abc import Sequence
from typing import Any

from commonsvd.errors import InputError


def require_same_labels(items: Sequence[Any], name: str) -> None:
    labelled = [(f"{name}[{k}]", item) for k, item in enumerate(items) if hasattr(item, "columns") or _has_index(item)]
    for title, item in labelled[1:]:
        first_title, first = labelled[0]
        for axis, what in (("index", "rows"), ("columns", "columns")):
            refusal = f"{title} has the {what} of {first_title} in another order: match them with reindex_like"
            require_same_order(getattr(item, axis, None), getattr(first, axis, None), refusal)


def _has_index(data: Any) -> bool:
    return hasattr(data, "iloc")


def is_reordered(names: list[Any], first: list[Any]) -> bool:
    return names != first and set(names) == set(first)


def require_same_order(labels: Any, first: Any, refusal: str) -> None:
    """Refuse the labels of `first` in another order. Each is a sequence, a pandas index or None."""
    if labels is None or first is None or len(labels) != len(first):
        return
    if not (hasattr(labels, "equals") and labels.equals(first)) and is_reordered(list(labels), list(first)):
        raise InputError(refusal)


def require_aligned(values: Any, name: str, data: Any, data_name: str) -> None:
    """Refuse pandas `values` for the rows of pandas `data` that list those rows in another order."""
    if _has_index(values) and _has_index(data):
        refusal = f"{name} has the rows of {data_name} in another order: pass {name}.loc[{data_name}.index], or arrays"
        require_same_order(values.index, data.index, refusal)


def track_columns(model: Any, X: Any, *, reset: bool) -> None:
    """Remember a frame's column labels, or compare them. scikit-learn does so only where they are text."""
    labels = list(X.columns) if hasattr(X, "columns") else None
    if reset:
        model._columns = labels
    refusal = "X has the fitted columns in another order: select them in the order that fit was given"
    require_same_order(labels, getattr(model, "_columns", None), refusal)
