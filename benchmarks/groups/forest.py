"""Filling against a forest of the default size, on the table where it does best."""

from collections.abc import Iterator

from benchmarks.groups.filling import against_forest, white_wine
from benchmarks.harness import Row


def bench_white_wine() -> Iterator[Row]:
    yield against_forest("white wine", white_wine(), 0.72, 100, 10, speed_target=20)
