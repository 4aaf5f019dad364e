"""Writing delimited text. Arrow prints the numbers, in the fewest digits that read back exactly."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from commonsvd.engine.threads import ordered_map
from commonsvd.io.files.escaping import disarm, escape
from commonsvd.io.tabular.cells import is_number

_PLAIN_NUMBER = re.compile(r"[-+]?\d+\.?\d*([eE][-+]?\d+)?")
_CELLS_AT_ONCE = 1 << 16
_CELLS_PER_BLOCK = (
    256  # every step pays for each block, so many blocks need longer steps
)


class LabelColumn(NamedTuple):
    """A column in which row k holds `distinct[codes[k]]`."""

    codes: np.ndarray
    distinct: Sequence[Any]


def is_plain_number(label: Any) -> bool:
    return _PLAIN_NUMBER.fullmatch(str(label)) is not None


def write_text_table(
    file: Path,
    names: Sequence[Any] | None,
    blocks: Sequence[Any],
    separator: str,
    mark: str = ".",
    gap: str = "nan",
    passed_on: bool = False,
) -> None:
    """Each block is a matrix of numbers, or `LabelColumn`. They stand side by side. `passed_on` is as in `write_table`."""

    def cell(label: Any) -> str:
        text = str(label).encode(errors="backslashreplace").decode()
        text = disarm(text) if passed_on else escape(text)
        # Quoted for the separators of other countries too, unless it is a number with its decimal comma.
        quoted = re.search(f'["\r\n\t;{separator}]', text) or (
            "," in text and not is_number(text)
        )
        return '"{}"'.format(text.replace('"', '""')) if quoted else text

    def coded(labels: LabelColumn) -> Any:
        return pa.DictionaryArray.from_arrays(
            labels.codes, list(map(cell, labels.distinct))
        )

    def printed(block: Any) -> Any:
        if isinstance(block, pa.Array):
            return block.dictionary_decode()
        cells = pc.fill_null(
            pa.array(block.ravel(), from_pandas=True).cast(pa.string()), gap
        )
        if (
            block.dtype.kind == "f"
        ):  # whole ones keep their ".0", so that they read back as they were
            ends = pc.if_else(pc.ascii_is_decimal(pc.ascii_ltrim(cells, "-")), ".0", "")
            cells = pc.binary_join_element_wise(cells, ends, "")
        cells = cells if mark == "." else pc.replace_substring(cells, ".", mark)
        starts = pa.array(np.arange(len(block) + 1, dtype=np.int32) * block.shape[1])
        return pc.binary_join(pa.ListArray.from_arrays(starts, cells), separator)

    def lines(start: int) -> bytes:
        rows = pc.binary_join_element_wise(
            *(printed(block[start : start + step]) for block in blocks), separator
        )
        return (
            pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "\r\n")[0]
            .as_buffer()
            .to_pybytes()
        )

    width = sum(
        1 if isinstance(block, LabelColumn) else block.shape[1] or 1 for block in blocks
    )
    step = max(1, max(_CELLS_AT_ONCE, _CELLS_PER_BLOCK * len(blocks)) // width)
    blocks = [
        coded(block) if isinstance(block, LabelColumn) else block for block in blocks
    ]
    with file.open("wb") as stream:
        if names:
            stream.write(separator.join(map(cell, names)).encode() + b"\r\n")
        for text in ordered_map(lines, range(0, len(blocks[0]), step)):
            stream.writelines([text, b"\r\n"])
