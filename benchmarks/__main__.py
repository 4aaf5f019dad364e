"""Run benchmark groups.

A group is a module in benchmarks/groups; its functions named `bench_*` yield rows.
"""

import argparse
import os
import pkgutil
from importlib import import_module

import commonsvd as cs
from benchmarks import groups, machine, page
from benchmarks.harness import COLUMNS, Skip

ROW_FILTERS = ("COMMONSVD_CALLS", "COMMONSVD_COMMANDS")


def run(group: str, only: list[str]) -> tuple[list[str], list[str]]:
    """The header of the group's table, and the rows of the functions named, or of
    all.
    """
    members = dict(vars(import_module(f"benchmarks.groups.{group}")))
    functions = {
        name.removeprefix("bench_"): value
        for name, value in members.items()
        if name.startswith("bench_")
    }
    unknown = [name for name in only if name not in functions]
    if unknown:
        raise SystemExit(
            f"{group} has no function {unknown[0]}: choose from {', '.join(functions)}"
        )
    columns = members.get("COLUMNS", COLUMNS)
    header, rows = [page.line(columns), "|---" * len(columns) + "|"], []
    print(f"\n## {group}\n", *header, sep="\n", flush=True)
    for name in only or functions:
        try:
            for row in functions[name]():
                rows.append(page.line(row))
                print(rows[-1], flush=True)
        except (Skip, ModuleNotFoundError) as reason:
            print(f"skipped {name}: {reason}", flush=True)
    return header, rows


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules(groups.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "groups", nargs="*", help=f"any of {', '.join(names)}; all by default"
    )
    parser.add_argument(
        "--only",
        default="",
        help="functions of one group, without `bench_`, with commas",
    )
    parser.add_argument(
        "--write",
        action="store_true",
        help="put the rows into benchmarks/README.md; a partial run keeps the others",
    )
    options = parser.parse_args()
    only = options.only.split(",") if options.only else []
    if only and len(options.groups) != 1:
        parser.error("--only chooses within one group: name it")
    partial = bool(only) or any(os.environ.get(name) for name in ROW_FILTERS)
    print(machine.describe())
    for group in options.groups or names:
        with cs.settings(single_call=False):  # first calls have a group of their own
            header, rows = run(group, only)
        if options.write and rows:
            page.write(group, header, rows, machine.describe(), keep_others=partial)


if __name__ == "__main__":
    main()
