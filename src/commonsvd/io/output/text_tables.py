"""Writing delimited text.

Arrow prints the numbers, in the fewest digits that read back exactly.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from commonsvd.engine.threads import ordered_map
from commonsvd.io.files.escaping import disarm, escape
from commonsvd.io.tabular.arrow import from_numpy, from_texts, text_scalar
from commonsvd.io.tabular.cells import is_number

_PLAIN_NUMBER = re.compile(r"[-+]?\d+\.?\d*([eE][-+]?\d+)?")
_CELLS_AT_ONCE = 1 << 16  # bounds the text that each thread holds
_LINE_END = "\r\n"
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
    """Write blocks side by side, each a matrix of numbers or a `LabelColumn`.

    `passed_on` is as in `write_table`.
    """

    def cells(labels: Sequence[Any]) -> list[str]:
        return [_label_cell(label, separator, passed_on) for label in labels]

    width = 0
    sliceable = []
    for block in blocks:
        if isinstance(block, LabelColumn):
            codes = from_numpy(block.codes)
            distinct = from_texts(cells(block.distinct))
            sliceable.append(pa.DictionaryArray.from_arrays(codes, distinct))
            width += 1
        else:
            sliceable.append(block)
            width += block.shape[1] or 1
    cells_at_once = max(_CELLS_AT_ONCE, _CELLS_PER_BLOCK * len(blocks))
    step = max(1, cells_at_once // width)

    def printed(block: Any) -> Any:
        if isinstance(block, pa.Array):
            return block.dictionary_decode()
        return _join_runs(_number_cells(block, mark, gap), len(block), separator)

    def lines(start: int) -> bytes:
        parts = [printed(block[start : start + step]) for block in sliceable]
        rows = pc.binary_join_element_wise(*parts, text_scalar(separator))
        text = _join_runs(rows, 1, _LINE_END)[0]
        return text.as_buffer().to_pybytes()

    with file.open("wb") as stream:
        if names:
            stream.write((separator.join(cells(names)) + _LINE_END).encode())
        for text in ordered_map(lines, range(0, len(sliceable[0]), step)):
            stream.writelines([text, _LINE_END.encode()])


def _label_cell(label: Any, separator: str, passed_on: bool) -> str:
    text = str(label).encode(errors="backslashreplace").decode()
    text = disarm(text) if passed_on else escape(text)
    # Quoted for the separators of other countries too, unless it is a number with
    # its decimal comma.
    has_comma = "," in text and not is_number(text)
    if has_comma or re.search(f'["\r\n\t;{separator}]', text):
        return '"' + text.replace('"', '""') + '"'
    return text


def _number_cells(matrix: np.ndarray, mark: str, gap: str) -> Any:
    """The entries as text, row after row."""
    values = matrix.ravel()
    if values.dtype.kind != "f":
        return from_numpy(values).cast(pa.string())
    cells = from_numpy(values, nulls=np.isnan(values)).cast(pa.string())
    cells = pc.fill_null(cells, text_scalar(gap))
    # Whole numbers keep their ".0", so that they read back as they were.
    whole = pc.ascii_is_decimal(pc.ascii_ltrim(cells, "-"))
    nothing = text_scalar("")
    ends = pc.if_else(whole, text_scalar(".0"), nothing)
    cells = pc.binary_join_element_wise(cells, ends, nothing)
    return cells if mark == "." else pc.replace_substring(cells, ".", mark)


def _join_runs(texts: Any, count: int, separator: str) -> Any:
    """Cut the texts into `count` runs of one length, and join each run."""
    starts = np.arange(count + 1, dtype=np.int32) * (len(texts) // count)
    runs = pa.ListArray.from_arrays(from_numpy(starts), texts)
    return pc.binary_join(runs, text_scalar(separator))
