"""`commonsvd complete` for an array of three axes or more."""

from pathlib import Path

from commonsvd.applications.completion.tables.fitting import FillOptions
from commonsvd.applications.completion.tables.report import warn_of_doubts
from commonsvd.applications.completion.tables.stacks import fill_array
from commonsvd.cli.multiway.files import open_stack, write_like
from commonsvd.cli.reading import Reading
from commonsvd.cli.report import Report, table_rows
from commonsvd.io.arrays import array_shapes, is_table
from commonsvd.io.described import open_described
from commonsvd.io.formats import is_container


def holds_stack(path: Path, key: str | None) -> bool:
    """Whether the array has more than two axes, and the file offers no matrix."""
    if is_table(path):
        return False
    if is_container(path) and key is None:
        shapes = list(array_shapes(path).values())
    else:
        shapes = [open_described(path, lazy=True, key=key).values.shape]
    orders = {len(shape) - shape.count(1) for shape in shapes}
    return 2 not in orders and max(orders, default=0) > 2


def complete_stack(
    path: Path, output: Path | None, reading: Reading, options: FillOptions
) -> Report:
    data, source = open_stack([path], reading, like_it=output)
    filled, report = fill_array(source, options)
    warn_of_doubts(report, options.max_iter)
    if output:
        write_like(output, filled, data)
    tried = {"rank": list(report.errors), "held_out_error": report.errors.values()}
    return {
        "shape": filled.shape,
        "gaps_filled": report.gaps,
        "rank": report.rank if report.gaps else None,
        "expected_error": report.error if report.gaps else None,
        "output": output or "none: give -o FILE to write the filled array",
        "notes": data.notes or None,
        "held_out": table_rows(tried) or None,
    }
