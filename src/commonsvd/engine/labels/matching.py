"""Putting one labelled input into the order of another, wherever two meet."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from commonsvd.engine.labels.axis import Axes, Labels, Refusal, order_of
from commonsvd.engine.labels.containers import (
    first_labelled,
    holds_containers,
    labels_of,
    taken,
    with_dimensions,
    with_first_dimension,
)

_WORDS = ("matrices", "rows", "columns")


@dataclass(frozen=True)
class Expected:
    """The labels that the last axes of some data must have, and whose they are."""

    axes: Axes = ()
    owner: str = ""
    remedy: str = Refusal.remedy

    def refined(self, axes: Axes, owner: str) -> "Expected":
        """With a matched item's names on the axes that have none yet, or only count."""
        if not self.axes or len(axes) < len(self.axes):
            return self
        pairs = zip(self.axes, axes[-len(self.axes) :], strict=True)
        best = tuple(
            new if _are_names(new) and not _are_names(old) else old
            for old, new in pairs
        )
        return self if best == self.axes else Expected(best, owner, self.remedy)


NOTHING = Expected()


def matched(data: Any, name: str, expected: Expected, depth: int = 0) -> Any:
    """`data` with its last axes in the expected order."""
    if not any(expected.axes):
        return data
    if holds_containers(data):
        items = data.copy()
        for place, item in enumerate(matched(list(data), name, expected, depth)):
            items.iat[place] = item
        return items
    if isinstance(data, list | tuple):
        if first_labelled(data, depth) is None:
            return data
        return list(_matched_in_turn(data, name, expected, depth))
    return _matched_one(data, name, expected)[0]


def _matched_one(data: Any, name: str, expected: Expected) -> tuple[Any, Axes]:
    """One container in the expected order, and its labels in that order."""
    titles = [labels.title if labels else labels for labels in expected.axes]
    stored = with_dimensions(data, titles)
    given = labels_of(stored)
    data = stored
    for back in range(1, min(len(given), len(expected.axes)) + 1):
        ours = given[-back]
        theirs = expected.axes[-back]
        if back == 2 and _are_windows(ours, theirs):
            continue
        what = _WORDS[-back] if len(given) > 1 and back <= len(_WORDS) else "entries"
        refusal = Refusal(name, what, expected.owner, expected.remedy)
        order = order_of(ours, theirs, refusal)
        if order is not None:
            data = taken(data, order, len(given) - back)
    if data is stored:
        return data, given
    return data, labels_of(data)


def _matched_in_turn(
    items: Sequence[Any], name: str, expected: Expected, depth: int
) -> Iterator[Any]:
    """Items with names must agree, also after one that goes by position."""
    for place, given in enumerate(items):
        where = f"{name}[{place}]"
        if isinstance(given, list | tuple) or holds_containers(given):
            item = matched(given, where, expected, depth + 1)
            labels = labels_of(item)
        else:
            item, labels = _matched_one(given, where, expected)
        yield item
        expected = expected.refined(labels, where)


def _are_names(labels: Labels | None) -> bool:
    return labels is not None and labels.counted_from is None


def matched_items(items: list[Any] | tuple[Any, ...], name: str) -> Any:
    """The items of a list, each in the order of the first that has labels."""
    first = first_labelled(items)
    if first is None:
        return items
    return matched(items, name, Expected(labels_of(items[first]), f"{name}[{first}]"))


def aligned(
    values: Any,
    name: str,
    rows: Labels | None,
    other: str,
    remedy: str = Refusal.remedy,
) -> Any:
    """`values`, with something for each row or matrix of `other`, in their order."""
    values = with_first_dimension(values, rows.title if rows else None)
    if not rows:
        return values
    order = order_of(first_axis(values), rows, Refusal(name, "rows", other, remedy))
    return values if order is None else taken(values, order, 0)


def first_axis(data: Any) -> Labels | None:
    """The labels of the rows of a table, or of the matrices of a set."""
    if isinstance(data, list | tuple):
        return None
    axes = labels_of(data)
    return axes[0] if axes else None


def with_rows_as_columns(data: Any, name: str) -> Any:
    """Matrices whose rows and columns have the same labels, with both in one order."""
    given = labels_of(data)
    if len(given) < 2:
        return data
    rows, columns = given[-2:]
    if not rows or not columns or set(rows) != set(columns):
        return data
    rows_in_order = Labels(columns.values, rows.title)
    return matched(data, name, Expected((rows_in_order, columns), "its columns"))


def _are_windows(first: Labels | None, second: Labels | None) -> bool:
    """Whether both matrices' rows only count, as in pieces cut from one long table."""
    if not first or not second:
        return False
    return first.counted_from is not None and second.counted_from is not None
