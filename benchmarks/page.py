"""The tables of README.md in this folder.

Each group's stands between two comments, with its machines named below it.

Rows from another machine than the rest of their table carry daggers. A table that names
none for its plain rows leaves that to the page's own text.
"""

import re
from pathlib import Path
from typing import NamedTuple

PAGE = Path(__file__).with_name("README.md")
_CAPTION = re.compile(r"^(†*) ?Measured on (.+)\.$", re.MULTILINE)
_ROW = re.compile(r"^(\| .+?)(?: (†+))?( \| .*)$", re.MULTILINE)


class Measured(NamedTuple):
    row: str
    machine: str | None


def line(cells) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _case_and_peer(measured: Measured) -> tuple[str, str]:
    cells = measured.row.split(" | ")
    return cells[0], cells[2].partition(":")[0]


def _parsed(block: str) -> tuple[list[Measured], str | None]:
    """The rows below the header, and the machine of those without a dagger."""
    machines = dict(_CAPTION.findall(block))
    rows = [
        Measured(case + rest, machines.get(mark))
        for case, mark, rest in _ROW.findall(block)
    ]
    return rows[1:], machines.get("")


def _merged(table: list[Measured], rows: list[Measured]) -> list[Measured]:
    """The table with each row in place of the one of the same case.

    A new case follows the row measured before it.
    """
    table = list(table)
    place = None
    for row in rows:
        case, peer = _case_and_peer(row)
        same = [k for k, old in enumerate(table) if _case_and_peer(old)[0] == case]
        if same:
            # A case may have one row for each of two peers.
            place = next(
                (k for k in same if _case_and_peer(table[k])[1] == peer), same[0]
            )
            table[place] = row
        else:
            place = len(table) if place is None else place + 1
            table.insert(place, row)
    return table


def _lines(table: list[Measured], plain: str | None) -> list[str]:
    """The rows and their captions. The rows of the machine `plain` get no dagger."""
    machines = list(dict.fromkeys(machine for _, machine in table))
    if plain not in machines:
        plain = machines[0]
    others = [machine for machine in machines if machine != plain]
    marks = {plain: ""} | {
        machine: "†" * count + " " for count, machine in enumerate(others, 1)
    }
    lines = [row.replace(" | ", f" {marks[machine]}| ", 1) for row, machine in table]
    for machine in filter(None, marks):
        lines += ["", f"{marks[machine]}Measured on {machine}."]
    return lines


def write(
    group: str,
    header: list[str],
    rows: list[str],
    machine: str,
    keep_others: bool,
    page: Path = PAGE,
) -> None:
    """Replace the group's table, or with `keep_others` only these rows of it."""
    start, end = f"<!-- {group} -->", f"<!-- /{group} -->"
    text = page.read_text("utf-8")
    found = re.search(f"{start}\n(.*){end}", text, re.DOTALL)
    if not found:
        raise SystemExit(f"{page} has no place for the table: add {start} and {end}")
    table, plain = [Measured(row, machine) for row in rows], machine
    if keep_others:
        old, plain = _parsed(found[1])
        table = _merged(old, table)
    block = "\n".join([start, *header, *_lines(table, plain), end])
    page.write_text(text[: found.start()] + block + text[found.end() :], "utf-8")
