"""Writing a basis for other programs, and the results of its transform."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.basis.model.basis import Basis
from commonsvd.cli.options import parse_blocks
from commonsvd.engine.checks import is_sparse
from commonsvd.engine.sources.source import Source
from commonsvd.errors import InputError
from commonsvd.io import blocks
from commonsvd.io.files.names import axis_naming, by_field
from commonsvd.io.listed.listed_set import ListedSet
from commonsvd.io.output.writing import write_array, write_arrays, write_set
from commonsvd.io.pictures.images import is_image
from commonsvd.kernels.arrays import to_numpy

_TEXT_ENDINGS = (".csv", ".tsv", ".txt")


def write_plain_arrays(basis: Basis, output: Path, inputs: list[Path]) -> list[Path]:
    """Write the basis for other programs. Returns the files."""
    arrays = {
        "U": basis.U,
        "V": basis.V,
        "left_values": basis.left_values,
        "right_values": basis.right_values,
        "mean": basis.mean,
    }
    if basis.whitening:
        arrays["left_whitening"], arrays["right_whitening"] = basis.whitening
    present = {name: array for name, array in arrays.items() if array is not None}
    rows, columns = basis.expected.axes
    namings = {
        "U": axis_naming("row", rows),
        "V": axis_naming("row", columns),
        "mean": axis_naming("row", rows) | axis_naming("column", columns),
    }
    return write_arrays(output, present, inputs=inputs, **by_field(namings))


def write_result(
    output: Path,
    basis: Basis,
    matrices: Any,
    source: Source,
    from_table: bool,
    inverse: bool,
) -> tuple[int, ...]:
    """The transform of the set that `source` reads. Returns the shape."""
    chunks = basis.stream(source, inverse=inverse)
    is_listed = isinstance(matrices, ListedSet)
    is_groups = is_listed and (None in matrices.shape or not is_sparse(matrices[0]))
    is_text = output.suffix.lower() in _TEXT_ENDINGS
    if basis.side != "both" and (is_groups or is_text):
        return _write_stacked(output, chunks, basis, matrices, inverse)

    naming = _naming(basis, matrices, from_table, inverse)
    shape = write_set(output, chunks, str if from_table else matrices.name, **naming)
    if not inverse:
        is_pictures = not is_listed and all(part.image for part in matrices.parts)
        blocks.write_layouts(output, blocks.layouts_of(matrices) if is_pictures else [])
    return shape


def _naming(
    basis: Basis, matrices: Any, from_table: bool, inverse: bool
) -> dict[str, Any]:
    """The labels of what `apply` writes. The rows of one table name its matrices."""
    own = matrices.axis_labels or (None, None, None)
    if not from_table:
        matrix_labels = own[0]
    elif len(matrices) == 1:
        matrix_labels = own[1]
    else:
        matrix_labels = None
    naming = axis_naming("matrix", matrix_labels)
    if basis.U is None:
        naming |= axis_naming("row", own[1])
    elif inverse:
        naming |= axis_naming("row", basis.row_labels)
    if basis.V is None:
        naming |= axis_naming("column", own[2])
    elif inverse:
        naming |= axis_naming("column", basis.column_labels)
    return naming


def _write_stacked(
    output: Path, chunks: Iterator[Any], basis: Basis, matrices: Any, inverse: bool
) -> tuple[int, ...]:
    """A one-sided basis gives one table: all rows below, or all columns beside."""
    axis = 0 if basis.U is None else 1
    free, shared = ("row", "column") if axis == 0 else ("column", "row")
    parts = [matrix for chunk in chunks for matrix in to_numpy(chunk)]
    table = np.concatenate(parts, axis)
    names, title = _line_names(matrices, [part.shape[axis] for part in parts], axis)
    positions = getattr(matrices, "positions", None)
    if positions is not None:  # back into the order of the table that was split
        order = np.argsort(positions)
        table = table[order]
        names = [names[place] for place in order]

    naming = {f"{free}_names": names, f"{free}_title": title}
    if inverse:
        naming |= axis_naming(shared, basis.expected.axes[1 - axis])
    else:
        count = table.shape[1 - axis]
        naming[f"{shared}_names"] = [f"{'vu'[axis]}{place}" for place in range(count)]
    write_array(output, table, **naming)
    return table.shape


def _line_names(matrices: Any, lengths: list[int], axis: int) -> tuple[list[Any], Any]:
    """A name for each row or column of all matrices, and their title."""
    own = getattr(matrices, "own_labels", None)
    if own is None:
        own = [(matrices.axis_labels or (None,) * 3)[1 + axis]] * len(lengths)
    if all(own):
        names = [name for labels in own for name in labels]
        is_one_table = getattr(matrices, "positions", None) is not None
        if is_one_table or len(set(names)) == len(names):
            return names, own[0].title
    return [
        f"{matrices.name(index)}: {name}"
        for index, (labels, length) in enumerate(zip(own, lengths, strict=True))
        for name in labels or range(length)
    ], None


def wants_pictures(output: Path) -> bool:
    """Whether the name is that of a picture, or of a folder."""
    return is_image(output) or not output.suffix


def write_pictures(
    output: Path, basis: Basis, source: Source, data: list[Path], size: str | None
) -> dict[str, Any]:
    """Put the blocks together again. Returns facts for the report."""
    if basis.side != "both" and basis.mean is None:
        sides = zip(basis.shape, source.item_shape, strict=True)
        block: Any = tuple(own or given for own, given in sides)
    else:
        block = basis.shape if basis.mean is None else basis.mean.shape
    sides_given = parse_blocks(size, "--size")
    if sides_given:
        down, across = (
            side // own for side, own in zip(sides_given, block, strict=True)
        )
        count = (source.length or 0) // max(1, down * across)
        dtype = "float32" if output.suffix.lower() in (".tif", ".tiff") else "uint8"
        layouts = [
            blocks.PictureLayout(str(k), *sides_given, dtype) for k in range(count)
        ]
    else:
        layouts = [each for path in data for each in blocks.read_layouts(path)]
    if not layouts and not sides_given:
        raise InputError(
            f"{blocks.layout_path(data[0])} is missing, which apply writes beside the "
            "coefficients of pictures: give the pictures' --size, as in 480x640"
        )
    if blocks.block_count(layouts, block) != source.length:
        raise InputError(
            f"{source.name} holds {source.length} blocks of {block[0]}×{block[1]}, "
            "which do not make up the pictures: give their --size, as in 480x640"
        )
    chunks = map(to_numpy, basis.stream(source, inverse=True))
    blocks.write_pictures(output, chunks, layouts, block)
    is_cut = any(each.height % block[0] or each.width % block[1] for each in layouts)
    notes = ["the bottom and right edges that filled no block are missing"]
    return {"pictures": len(layouts), "notes": notes if is_cut else None}
