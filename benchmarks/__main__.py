"""Run benchmark groups. A group is a module in benchmarks/groups; its functions named `bench_*` yield rows."""

import argparse
import os
import pkgutil
import platform
import re
from importlib import import_module
from pathlib import Path

from benchmarks import groups
from benchmarks.harness import COLUMNS, Skip

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"


def line(cells) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def run(group: str, only: str) -> list[str]:
    members = dict(vars(import_module(f"benchmarks.groups.{group}")))
    columns = members.get("COLUMNS", COLUMNS)
    lines = [line(columns), "|---" * len(columns) + "|"]
    print(f"\n## {group}\n", *lines, sep="\n", flush=True)
    for name, function in members.items():
        if name.startswith("bench_") and only in name:
            try:
                for row in function():
                    lines.append(line(row))
                    print(lines[-1], flush=True)
            except (Skip, ModuleNotFoundError) as reason:
                print(f"skipped {name}: {reason}", flush=True)
    return lines


def write(group: str, lines: list[str]) -> None:
    """Replace the group's table, which stands between two comments in the page."""
    start, end = f"<!-- {group} -->", f"<!-- /{group} -->"
    page, count = re.subn(
        f"{start}.*{end}", lambda _: "\n".join([start, *lines, end]), PAGE.read_text("utf-8"), flags=re.DOTALL
    )
    if count != 1:
        raise SystemExit(f"{PAGE} has no place for the table: add {start} and {end}")
    PAGE.write_text(page, "utf-8")


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules(groups.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(names)}; all by default")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", default="", help="run the functions whose name contains this")
    choice.add_argument("--write", action="store_true", help="put the tables into docs/performance.md")
    options = parser.parse_args()
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for group in options.groups or names:
        lines = run(group, options.only)
        if options.write and lines[2:]:
            write(group, lines)


if __name__ == "__main__":
    main()
