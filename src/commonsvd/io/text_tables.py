"""Writing delimited text. Arrow prints the numbers, in the fewest digits that read back exactly."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from commonsvd.engine.threads import ordered_map

_FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"[-+]?\d+\.?\d*([eE][-+]?\d+)?")
_CELLS_AT_ONCE = 1 << 16


def is_plain_number(label: Any) -> bool:
    return _PLAIN_NUMBER.fullmatch(str(label)) is not None


def write_text_table(
    file: Path, names: Sequence[Any] | None, blocks: Sequence[Any], separator: str, mark: str = ".", gap: str = "nan"
) -> None:
    """Each block is a matrix of numbers, or a list with a label for each row. They stand side by side."""

    @cache
    def cell(text: str) -> str:
        text = text.encode(errors="backslashreplace").decode()
        text = f"'{text}" if _FORMULA.match(text) and not is_plain_number(text) else text  # no spreadsheet runs this
        return '"{}"'.format(text.replace('"', '""')) if re.search(f'["\r\n{separator}]', text) else text

    def printed(block: Any) -> Any:
        if isinstance(block, list):
            return pa.array(list(map(cell, map(str, block))), pa.string())
        cells = pc.fill_null(pa.array(block.ravel(), from_pandas=True).cast(pa.string()), gap)
        if block.dtype.kind == "f":  # whole ones keep their ".0", so that they read back as they were
            ends = pc.if_else(pc.ascii_is_decimal(pc.ascii_ltrim(cells, "-")), ".0", "")
            cells = pc.binary_join_element_wise(cells, ends, "")
        cells = cells if mark == "." else pc.replace_substring(cells, ".", mark)
        starts = pa.array(np.arange(len(block) + 1, dtype=np.int32) * block.shape[1])
        return pc.binary_join(pa.ListArray.from_arrays(starts, cells), separator)

    def lines(start: int) -> bytes:
        rows = pc.binary_join_element_wise(*(printed(block[start : start + step]) for block in blocks), separator)
        return pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "\r\n")[0].as_buffer().to_pybytes()

    step = max(1, _CELLS_AT_ONCE // sum(1 if isinstance(block, list) else block.shape[1] or 1 for block in blocks))
    with file.open("wb") as stream:
        if names:
            stream.write(separator.join(map(cell, map(str, names))).encode() + b"\r\n")
        for text in ordered_map(lines, range(0, len(blocks[0]), step)):
            stream.writelines([text, b"\r\n"])
