"""Writing arrays and tables. Each file appears whole or not at all."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain, groupby, islice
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
from commonsvd.io.tabular.arrow import without_pandas
from commonsvd.kernels.arrays import to_numpy

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_HDF5 = (".h5", ".hdf5")
ARCHIVE_ENDINGS = (".npz", ".mat", *_HDF5, ".nc")  # these hold several arrays
_ARRAY_ENDINGS = (".npy", *ARCHIVE_ENDINGS, *_SEPARATORS)
_TABLE_ENDINGS = (*_SEPARATORS, ".parquet", ".jsonl")
_MAT_LIMIT = 2**31  # bytes in one variable of a version 5 file


def check_output(path: FilePath, kind: str = "array") -> str:
    """Refuse a name that cannot be written, before the work is done. Returns its ending."""
    check_writable(Path(path))
    either = tuple(dict.fromkeys(_TABLE_ENDINGS + _ARRAY_ENDINGS))
    endings = {"table": _TABLE_ENDINGS, "table or array": either}.get(
        kind, _ARRAY_ENDINGS
    )
    if (suffix := Path(path).suffix.lower()) not in endings:
        raise InputError(
            f"cannot write {path}: end the name with one of {', '.join(endings)}"
        )
    if suffix == ".nc":
        science_module("h5netcdf", path)
    return suffix


def write_array(
    path: FilePath, values: Any, *, name: str = "data", **names: Any
) -> None:
    """Write one array. `names` are the fields of `Naming`. Every format keeps them but .npy, which has no place."""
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
    """Write several arrays to one archive or, for .npy and text, to out.U.csv and so on. Returns the files.

    None of them may be among `inputs`. `names` are the fields of `Naming`, each with a value for some of the arrays:
    `row_names={"U": ...}, row_title={"U": ...}`.
    """
    suffix, path = check_output(path), Path(path)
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
                f"{given} is one of the inputs and would be lost: choose another output name"
            )
    with ExitStack() as stack:  # none is renamed until all are written
        for name, target in targets.items():
            temporary = stack.enter_context(replacing(target))
            _write_single(temporary, target, to_numpy(arrays[name]), namings[name])
    return list(targets.values())


def _write_single(
    file: Path, path: FilePath, values: np.ndarray, naming: Naming
) -> None:
    if file.suffix.lower() == ".npy":
        _stream_npy(file, np.atleast_1d(values), iter(()))
        return
    if values.ndim > 2 or values.dtype.kind == "c":
        what = (
            "complex numbers"
            if values.ndim <= 2
            else f"an array of {dimensions(values.shape)}"
        )
        raise InputError(
            f"{path} cannot hold {what}: end the name with .npy, .mat or .h5"
        )
    from commonsvd.io.output.text_tables import (
        LabelColumn,
        is_plain_number,
        write_text_table,
    )

    matrix = values.reshape(-1, 1) if values.ndim < 2 else values
    blocks: list[Any] = [
        matrix.astype(
            np.uint8 if matrix.dtype == bool else matrix.dtype.newbyteorder("="),
            copy=False,
        )
    ]
    columns, rows, title = (
        naming.names("column"),
        naming.names("row"),
        naming.title("row"),
    )
    if rows is None and columns and are_numbers(columns):
        rows = list(
            range(len(matrix))
        )  # an empty corner above them shows that the first row is names
    if rows is not None:
        if 2 * sum(map(is_plain_number, rows)) >= len(rows) or (
            columns and are_numbers(columns)
        ):
            title = (
                ""  # an empty corner keeps these labels from being read back as data
            )
        blocks.insert(0, LabelColumn(np.arange(len(rows)), rows))
        columns = [
            title or "",
            *(columns or (f"column {k + 1}" for k in range(matrix.shape[1]))),
        ]
    with without_pandas():
        write_text_table(file, columns, blocks, _SEPARATORS[file.suffix.lower()])


def _write_archive(
    file: Path, path: FilePath, arrays: Mapping[str, Any], namings: Mapping[str, Naming]
) -> None:
    numbers: dict[str, Any] = {
        name: to_numpy(values) for name, values in arrays.items()
    }
    if (suffix := file.suffix.lower()) == ".nc":
        write_netcdf(file, path, numbers, namings)
        return
    labels: dict[str, Any] = {
        key: names
        for name in arrays
        for key, names in namings[name].beside(name).items()
    }
    if suffix == ".npz":
        texts: dict[str, Any] = {
            key: names.astype(str)
            for key, names in labels.items()
            if names.dtype == object
        }
        with file.open("w+b") as stream:
            np.savez(stream, **(numbers | labels | texts))
    elif suffix == ".mat":
        _write_mat(file, path, numbers | labels)
    else:
        write_hdf5(file, numbers | labels)


def _write_mat(file: Path, path: FilePath, arrays: dict[str, np.ndarray]) -> None:
    from scipy.io import savemat

    from commonsvd.io.containers.matlab import OUR_HEADER

    if any(array.nbytes >= _MAT_LIMIT for array in arrays.values()):
        raise InputError(
            f"{path} cannot hold an array of 2 GB or more: end the name with .h5 or .npy"
        )
    with file.open("wb") as stream:
        savemat(stream, arrays, oned_as="column")
        stream.seek(0)
        stream.write(OUR_HEADER.ljust(116))


def write_table(
    path: FilePath,
    table: Any,
    *,
    header: bool | list[str] = True,
    semicolons: bool = False,
    mark: str = ".",
    passed_on: bool = False,
) -> None:
    """Write a data frame, or a dictionary of columns, with text and numbers side by side.

    The options are for delimited text: other names or none, semicolons in place of commas, and the decimal mark.
    `passed_on` says that the text is that of the user's own table, and is changed only where it would run.
    """
    import pandas as pd

    suffix, frame = check_output(path, "table"), pd.DataFrame(table)
    with replacing(path) as temporary:
        if suffix == ".parquet":
            frame.to_parquet(temporary, index=False)
        elif suffix == ".jsonl":
            records = frame.astype(object).where(frame.notna(), None).to_dict("records")
            temporary.write_text(
                "".join(json.dumps(record, default=str) + "\n" for record in records),
                "utf-8",
            )
        else:
            from commonsvd.io.output.text_tables import write_text_table

            separator = (
                ";"
                if suffix == ".csv" and (semicolons or mark == ",")
                else _SEPARATORS[suffix]
            )
            names = (
                header
                if isinstance(header, list)
                else list(frame.columns)
                if header
                else None
            )
            write_text_table(
                temporary, names, list(_blocks(frame)), separator, mark, "", passed_on
            )


def _blocks(frame: Any) -> Iterator[Any]:
    """Each run of columns with one type of number as a matrix, and each other column as `LabelColumn`."""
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

    codes, distinct = (
        column.map(str, na_action="ignore") if column.dtype == object else column
    ).factorize()
    return LabelColumn(codes + 1, ["", *distinct])  # a gap has the code −1


def write_chunks(
    path: FilePath, chunks: Iterable[Any], **names: Any
) -> tuple[int, ...]:
    """Join chunks along their first axis, and return the shape. .npy, HDF5 and NetCDF take bounded memory."""
    suffix, arrays = check_output(path), map(to_numpy, chunks)
    if not (head := list(islice(arrays, 1))):
        raise InputError(f"there is nothing to write to {path}: the input is empty")
    first = head[0]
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
    """`write_chunks` for a set. Text gets a row for each matrix, labelled by its name, or by `name(position)`."""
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
            f"a chunk is {array.shape} {array.dtype}, and the first {first.shape} {first.dtype}: match them"
        )
    return array.astype(first.dtype, copy=False)


def _gather(
    path: FilePath, first: np.ndarray, rest: Iterator[np.ndarray]
) -> np.ndarray:
    parts, size = [], 0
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
    header: Any = {
        "descr": np.lib.format.dtype_to_descr(first.dtype),
        "fortran_order": False,
        "shape": first.shape,
    }
    length = 0
    with file.open("wb") as stream:
        np.lib.format.write_array_header_1_0(
            stream, header
        )  # NumPy leaves room for the first axis to grow
        for array in chain([first], rest):
            stream.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            length += len(array)
            if hasattr(
                os, "posix_fadvise"
            ):  # this starts the write to disk, which the last step must wait for
                os.posix_fadvise(
                    stream.fileno(),
                    stream.tell() - array.nbytes,
                    array.nbytes,
                    os.POSIX_FADV_DONTNEED,
                )
        header["shape"] = (length, *first.shape[1:])
        stream.seek(0)
        np.lib.format.write_array_header_1_0(stream, header)
    return header["shape"]
