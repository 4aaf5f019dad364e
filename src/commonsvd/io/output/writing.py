"""Writing arrays and tables. Each file appears whole or not at all."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.engine.memory import require_memory
from commonsvd.errors import InputError
from commonsvd.io.files.atomic import check_writable, replacing
from commonsvd.io.files.loaded import FilePath, dimensions
from commonsvd.io.files.science import science_module
from commonsvd.io.output.hdf5_output import (
    stream_hdf5,
    stream_netcdf,
    write_hdf5,
    write_netcdf,
)
from commonsvd.io.output.naming import Naming, are_numbers
from commonsvd.kernels.arrays import to_numpy

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_HDF5 = (".h5", ".hdf5")
ARCHIVE_ENDINGS = (".npz", ".mat", *_HDF5, ".nc")  # these hold several arrays
_ARRAY_ENDINGS = (".npy", *ARCHIVE_ENDINGS, *_SEPARATORS)
_TABLE_ENDINGS = (*_SEPARATORS, ".parquet", ".jsonl")
_MAT_LIMIT = 2**31  # bytes in one variable of a version 5 file
_MAT_HEADER_LENGTH = 116  # bytes of free text


def check_output(path: FilePath, kind: str = "array") -> str:
    """Refuse a name that cannot be written, before any work. Returns its ending."""
    check_writable(Path(path))
    endings: tuple[str, ...] = _ARRAY_ENDINGS
    if kind == "table":
        endings = _TABLE_ENDINGS
    elif kind == "table or array":
        endings = tuple(dict.fromkeys(_TABLE_ENDINGS + _ARRAY_ENDINGS))
    suffix = Path(path).suffix.lower()
    if suffix not in endings:
        raise InputError(
            f"cannot write {path}: end the name with one of {', '.join(endings)}"
        )
    if suffix == ".nc":
        science_module("h5netcdf", path)
    return suffix


def write_array(
    path: FilePath, values: Any, *, name: str = "data", **names: Any
) -> None:
    """Write one array.

    `names` are the fields of `Naming`. Every format keeps them but .npy, which has no
    place.
    """
    suffix = check_output(path)
    with replacing(path) as temporary:
        if suffix in ARCHIVE_ENDINGS:
            _write_archive(temporary, path, {name: values}, {name: Naming(**names)})
        else:
            _write_single(temporary, path, to_numpy(values), Naming(**names))


def write_arrays(
    path: FilePath,
    arrays: Mapping[str, Any],
    *,
    inputs: Iterable[FilePath] = (),
    **names: Mapping[str, Any] | None,
) -> list[Path]:
    """Write several arrays to one archive, and return the files written.

    For .npy and text these are out.U.csv and so on. None of them may be among `inputs`.
    `names` are the fields of `Naming`, each with a value for some of the arrays:
    `row_names={"U": ...}, row_title={"U": ...}`.
    """
    suffix = check_output(path)
    path = Path(path)
    namings = {
        name: Naming(
            **{field: given.get(name) for field, given in names.items() if given}
        )
        for name in arrays
    }
    if suffix in ARCHIVE_ENDINGS:
        with replacing(path) as temporary:
            _write_archive(temporary, path, arrays, namings)
        return [path]
    targets = {name: path.with_suffix(f".{name}{path.suffix}") for name in arrays}
    for given in inputs:
        if any(
            target.exists() and target.samefile(given) for target in targets.values()
        ):
            raise InputError(
                f"{given} is one of the inputs and would be lost: "
                "choose another output name"
            )
    with ExitStack() as stack:  # none is renamed until all are written
        for name, target in targets.items():
            temporary = stack.enter_context(replacing(target))
            _write_single(temporary, target, to_numpy(arrays[name]), namings[name])
    return list(targets.values())


def _write_single(
    file: Path, path: FilePath, values: np.ndarray, naming: Naming
) -> None:
    """Write a format that holds one array to `file`. Messages name `path`."""
    if file.suffix.lower() == ".npy":
        _stream_npy(file, np.atleast_1d(values), iter(()))
        return
    remedy = "end the name with .npy, .mat or .h5"
    if values.ndim > 2:
        raise InputError(
            f"{path} cannot hold an array of {dimensions(values.shape)}: {remedy}"
        )
    if values.dtype.kind == "c":
        raise InputError(f"{path} cannot hold complex numbers: {remedy}")
    matrix = values.reshape(-1, 1) if values.ndim < 2 else values
    _write_text_matrix(file, matrix, naming)


def _write_text_matrix(file: Path, matrix: np.ndarray, naming: Naming) -> None:
    from commonsvd.io.output.text_tables import (
        LabelColumn,
        is_plain_number,
        write_text_table,
    )

    dtype = np.uint8 if matrix.dtype == bool else matrix.dtype.newbyteorder("=")
    blocks: list[Any] = [matrix.astype(dtype, copy=False)]
    columns = naming.names("column")
    rows = naming.names("row")
    # An empty corner keeps names that are numbers from being read back as data.
    numbered_columns = bool(columns and are_numbers(columns))
    if rows is None and numbered_columns:
        rows = list(range(len(matrix)))
    if rows is not None:
        numbered_rows = 2 * sum(map(is_plain_number, rows)) >= len(rows)
        corner = naming.title("row") or ""
        if numbered_rows or numbered_columns:
            corner = ""
        if not columns:
            columns = [f"column {index + 1}" for index in range(matrix.shape[1])]
        columns = [corner, *columns]
        blocks.insert(0, LabelColumn(np.arange(len(rows)), rows))
    write_text_table(file, columns, blocks, _SEPARATORS[file.suffix.lower()])


def _write_archive(
    file: Path, path: FilePath, arrays: Mapping[str, Any], namings: Mapping[str, Naming]
) -> None:
    """Write a format that holds several arrays to `file`. Messages name `path`."""
    members: dict[str, Any] = {name: to_numpy(arrays[name]) for name in arrays}
    suffix = file.suffix.lower()
    if suffix == ".nc":
        write_netcdf(file, path, members, namings)
        return
    for name in arrays:
        for key, names in namings[name].beside(name).items():
            # NumPy would pickle an array of objects.
            as_text = suffix == ".npz" and names.dtype == object
            members[key] = names.astype(str) if as_text else names
    if suffix == ".npz":
        with file.open("w+b") as stream:
            np.savez(stream, **members)
    elif suffix == ".mat":
        _write_mat(file, path, members)
    else:
        write_hdf5(file, members)


def _write_mat(file: Path, path: FilePath, arrays: dict[str, np.ndarray]) -> None:
    from scipy.io import savemat

    from commonsvd.io.containers.matlab import OUR_HEADER

    if any(array.nbytes >= _MAT_LIMIT for array in arrays.values()):
        raise InputError(
            f"{path} cannot hold an array of 2 GB or more: "
            "end the name with .h5 or .npy"
        )
    with file.open("wb") as stream:
        savemat(stream, arrays, oned_as="column")
        stream.seek(0)
        stream.write(OUR_HEADER.ljust(_MAT_HEADER_LENGTH))


def write_table(
    path: FilePath,
    table: Any,
    *,
    header: bool | list[str] = True,
    semicolons: bool = False,
    mark: str = ".",
    passed_on: bool = False,
) -> None:
    """Write a data frame, or a dictionary of columns, of text and numbers.

    The options are for delimited text: other names or none, semicolons in place of
    commas, and the decimal mark. `passed_on` says that the text is that of the user's
    own table, and is changed only where it would run.
    """
    import pandas as pd

    suffix = check_output(path, "table")
    frame = pd.DataFrame(table)
    with replacing(path) as temporary:
        if suffix == ".parquet":
            frame.to_parquet(temporary, index=False)
            return
        if suffix == ".jsonl":
            _write_json_lines(temporary, frame)
            return
        from commonsvd.io.output.text_tables import write_text_table

        separator = _SEPARATORS[suffix]
        if suffix == ".csv" and (semicolons or mark == ","):
            separator = ";"
        names = None
        if isinstance(header, list):
            names = header
        elif header:
            names = list(frame.columns)
        blocks = list(_blocks(frame))
        write_text_table(
            temporary, names, blocks, separator, mark, gap="", passed_on=passed_on
        )


def _write_json_lines(file: Path, frame: Any) -> None:
    with_nulls = frame.astype(object).where(frame.notna(), None)
    records = with_nulls.to_dict("records")
    lines = (json.dumps(record, default=str) + "\n" for record in records)
    file.write_text("".join(lines), "utf-8")


def _blocks(frame: Any) -> Iterator[Any]:
    """Each run of columns of one numeric type as a matrix; others as `LabelColumn`."""
    start = 0
    for dtype, run in groupby(frame.dtypes):
        stop = start + len(list(run))
        if isinstance(dtype, np.dtype) and dtype.kind in "iuf":
            yield frame.iloc[:, start:stop].to_numpy()
        else:
            yield from (_labels(frame.iloc[:, index]) for index in range(start, stop))
        start = stop


def _labels(column: Any) -> Any:
    from commonsvd.io.output.text_tables import LabelColumn

    if column.dtype == object:
        column = column.map(str, na_action="ignore")
    codes, distinct = column.factorize()
    return LabelColumn(codes + 1, ["", *distinct])  # a gap has the code −1


def write_chunks(
    path: FilePath, chunks: Iterable[Any], **names: Any
) -> tuple[int, ...]:
    """Join chunks along their first axis, and return the shape.

    .npy, HDF5 and NetCDF take bounded memory.
    """
    suffix = check_output(path)
    arrays = map(to_numpy, chunks)
    first = next(arrays, None)
    if first is None:
        raise InputError(f"there is nothing to write to {path}: the input is empty")
    rest = (_like_first(array, first) for array in arrays)
    if suffix not in (".npy", ".nc", *_HDF5):
        whole = _gather(path, first, rest)
        write_array(path, whole, **names)
        return whole.shape
    with replacing(path) as temporary:
        if suffix == ".npy":
            return _stream_npy(temporary, first, rest)
        if suffix == ".nc":
            return stream_netcdf(temporary, path, first, rest, Naming(**names))
        return stream_hdf5(temporary, first, rest, Naming(**names))


def entry_names(shape: Sequence[int]) -> list[str]:
    return [f"entry_{i}_{j}" for i, j in np.ndindex(*shape)]


def write_set(
    path: FilePath, chunks: Iterator[Any], name: Callable[[int], str], **names: Any
) -> tuple[int, ...]:
    """`write_chunks` for a set.

    Text gets a row for each matrix, labelled by its name, or by `name(position)`.
    """
    if check_output(path) not in _SEPARATORS:
        return write_chunks(path, chunks, **names)
    arrays = map(to_numpy, chunks)
    whole = _gather(path, next(arrays), arrays)
    naming = Naming(**names)
    rows = {
        "row_names": naming.names("matrix") or list(map(name, range(len(whole)))),
        "row_title": naming.matrix_title,
    }
    write_array(
        path,
        whole.reshape(len(whole), -1),
        column_names=entry_names(whole.shape[1:]),
        **rows,
    )
    return whole.shape


def _like_first(array: np.ndarray, first: np.ndarray) -> np.ndarray:
    if array.shape[1:] != first.shape[1:] or not np.can_cast(array.dtype, first.dtype):
        raise InputError(
            f"a chunk is {array.shape} {array.dtype}, and the first {first.shape} "
            f"{first.dtype}: match them"
        )
    return array.astype(first.dtype, copy=False)


def _gather(
    path: FilePath, first: np.ndarray, rest: Iterator[np.ndarray]
) -> np.ndarray:
    parts = []
    size = 0
    for array in chain([first], rest):
        parts.append(array.copy())
        size += array.nbytes
        require_memory(
            2 * size,
            f"Gathering {path}",
            "end the name with .npy or .h5, which are written as they come",
        )
    return np.concatenate(parts)


def _stream_npy(
    file: Path, first: np.ndarray, rest: Iterator[np.ndarray]
) -> tuple[int, ...]:
    """Write the chunks one after another, and then the header again with the length."""
    header: Any = {
        "descr": np.lib.format.dtype_to_descr(first.dtype),
        "fortran_order": False,
        "shape": first.shape,
    }
    length = 0
    with file.open("wb") as stream:
        # NumPy leaves room for the first axis to grow.
        np.lib.format.write_array_header_1_0(stream, header)
        for array in chain([first], rest):
            start = stream.tell()
            stream.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            length += len(array)
            if hasattr(os, "posix_fadvise"):
                # This starts the write to disk, which the last step must wait for.
                advice = os.POSIX_FADV_DONTNEED
                os.posix_fadvise(stream.fileno(), start, array.nbytes, advice)
        header["shape"] = (length, *first.shape[1:])
        stream.seek(0)
        np.lib.format.write_array_header_1_0(stream, header)
    return header["shape"]
