"""Writing arrays and tables. Each file appears whole or not at all."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from io import FileIO
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.engine.memory import require_memory
from commonsvd.errors import InputError
from commonsvd.io.arrow import without_pandas
from commonsvd.io.atomic import check_writable, replacing
from commonsvd.io.loaded import FilePath, dimensions
from commonsvd.io.matlab import OUR_HEADER
from commonsvd.kernels.arrays import to_numpy

Names = Sequence[Any] | None

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_HDF5 = (".h5", ".hdf5")
_ARRAY_ENDINGS = (".npy", ".npz", ".mat", *_HDF5, *_SEPARATORS)
_TABLE_ENDINGS = (*_SEPARATORS, ".parquet", ".jsonl")
_MAT_LIMIT = 2**31  # bytes in one variable of a version 5 file


def check_output(path: FilePath, kind: str = "array") -> str:
    """Refuse a name that cannot be written, before the work is done. Returns its ending."""
    check_writable(Path(path))
    either = tuple(dict.fromkeys(_TABLE_ENDINGS + _ARRAY_ENDINGS))
    endings = {"table": _TABLE_ENDINGS, "table or array": either}.get(kind, _ARRAY_ENDINGS)
    if (suffix := Path(path).suffix.lower()) not in endings:
        raise InputError(f"cannot write {path}: end the name with one of {', '.join(endings)}")
    return suffix


def write_array(
    path: FilePath,
    values: Any,
    *,
    column_names: Names = None,
    row_names: Names = None,
    row_title: str | None = None,
    name: str = "data",
) -> None:
    """Write one array. Text, .mat, .npz and HDF5 files keep the names; .npy has no place for them."""
    suffix = check_output(path)
    with replacing(path) as temporary:
        if suffix == ".npy" or suffix in _SEPARATORS:
            _write_single(temporary, path, to_numpy(values), column_names, row_names, row_title)
        else:
            _write_archive(temporary, path, {name: values}, {name: column_names}, {name: row_names})


def write_arrays(
    path: FilePath,
    arrays: Mapping[str, Any],
    *,
    column_names: Mapping[str, Names] | None = None,
    row_names: Mapping[str, Names] | None = None,
    inputs: Iterable[FilePath] = (),
) -> list[Path]:
    """Write several arrays to one archive or, for .npy and text, to out.U.csv and so on. Returns the files.

    None of them may be among `inputs`.
    """
    suffix, path = check_output(path), Path(path)
    columns, rows = column_names or {}, row_names or {}
    if suffix != ".npy" and suffix not in _SEPARATORS:
        with replacing(path) as temporary:
            _write_archive(temporary, path, arrays, columns, rows)
        return [path]
    targets = {name: path.with_suffix(f".{name}{path.suffix}") for name in arrays}
    for given in inputs:
        if any(target.exists() and target.samefile(given) for target in targets.values()):
            raise InputError(f"{given} is one of the inputs and would be lost: choose another output name")
    with ExitStack() as stack:  # none is renamed until all are written
        for name, target in targets.items():
            temporary = stack.enter_context(replacing(target))
            _write_single(temporary, target, to_numpy(arrays[name]), columns.get(name), rows.get(name), None)
    return list(targets.values())


def _write_single(file: Path, path: FilePath, values: np.ndarray, columns: Names, rows: Names, title: Any) -> None:
    if file.suffix.lower() == ".npy":
        _stream_npy(file, np.atleast_1d(values), iter(()))
        return
    if values.ndim > 2 or values.dtype.kind == "c":
        what = "complex numbers" if values.ndim <= 2 else f"an array of {dimensions(values.shape)}"
        raise InputError(f"{path} cannot hold {what}: end the name with .npy, .mat or .h5")
    from commonsvd.io.text_tables import Labels, is_plain_number, write_text_table

    matrix = values.reshape(-1, 1) if values.ndim < 2 else values
    blocks: list[Any] = [
        matrix.astype(np.uint8 if matrix.dtype == bool else matrix.dtype.newbyteorder("="), copy=False)
    ]
    if rows is not None:
        if 2 * sum(map(is_plain_number, rows)) >= len(rows):
            title = ""  # an empty corner keeps these labels from being read back as data
        blocks.insert(0, Labels(np.arange(len(rows)), rows))
        columns = [title or "", *(columns or (f"column {k + 1}" for k in range(matrix.shape[1])))]
    with without_pandas():
        write_text_table(file, columns, blocks, _SEPARATORS[file.suffix.lower()])


def _write_archive(
    file: Path, path: FilePath, arrays: Mapping[str, Any], columns: Mapping[str, Names], rows: Mapping[str, Names]
) -> None:
    numbers: dict[str, Any] = {name: to_numpy(values) for name, values in arrays.items()}
    labels: dict[str, Any] = {
        f"{name}_{kind}_names": np.array(list(map(str, names)), object)
        for kind, given in (("column", columns), ("row", rows))
        for name, names in given.items()
        if names is not None
    }
    if file.suffix.lower() == ".npz":
        with file.open("w+b") as stream:
            np.savez(stream, **(numbers | {name: names.astype(str) for name, names in labels.items()}))
    elif file.suffix.lower() == ".mat":
        _write_mat(file, path, numbers | labels)
    else:
        with _new_hdf5(file) as (archive, _):
            archive.update(numbers | labels)


def _write_mat(file: Path, path: FilePath, arrays: dict[str, np.ndarray]) -> None:
    from scipy.io import savemat

    if any(array.nbytes >= _MAT_LIMIT for array in arrays.values()):
        raise InputError(f"{path} cannot hold an array of 2 GB or more: end the name with .h5 or .npy")
    with file.open("wb") as stream:
        savemat(stream, arrays, oned_as="column")
        stream.seek(0)
        stream.write(OUR_HEADER.ljust(116))


def write_table(
    path: FilePath, table: Any, *, header: bool | list[str] = True, semicolons: bool = False, mark: str = "."
) -> None:
    """Write a data frame, or a dictionary of columns, with text and numbers side by side.

    The options are for delimited text: other names or none, semicolons in place of commas, and the decimal mark.
    """
    import pandas as pd

    suffix, frame = check_output(path, "table"), pd.DataFrame(table)
    with replacing(path) as temporary:
        if suffix == ".parquet":
            frame.to_parquet(temporary, index=False)
        elif suffix == ".jsonl":
            records = frame.astype(object).where(frame.notna(), None).to_dict("records")
            temporary.write_text("".join(json.dumps(record, default=str) + "\n" for record in records), "utf-8")
        else:
            from commonsvd.io.text_tables import write_text_table

            separator = ";" if suffix == ".csv" and (semicolons or mark == ",") else _SEPARATORS[suffix]
            names = header if isinstance(header, list) else list(frame.columns) if header else None
            write_text_table(temporary, names, list(_blocks(frame)), separator, mark, "")


def _blocks(frame: Any) -> Iterator[Any]:
    """Each run of columns with one type of number as a matrix, and each other column as `Labels`."""
    start = 0
    for dtype, run in groupby(frame.dtypes):
        stop = start + len(list(run))
        if isinstance(dtype, np.dtype) and dtype.kind in "iuf":
            yield frame.iloc[:, start:stop].to_numpy()
        else:
            yield from (_labels(frame.iloc[:, index]) for index in range(start, stop))
        start = stop


def _labels(column: Any) -> Any:
    from commonsvd.io.text_tables import Labels

    codes, distinct = (column.map(str, na_action="ignore") if column.dtype == object else column).factorize()
    return Labels(codes + 1, ["", *distinct])  # a gap has the code −1


def write_chunks(path: FilePath, chunks: Iterable[Any]) -> tuple[int, ...]:
    """Join chunks along their first axis into one file, and return its shape. .npy and HDF5 take bounded memory."""
    suffix, arrays = check_output(path), map(to_numpy, chunks)
    if not (head := list(islice(arrays, 1))):
        raise InputError(f"there is nothing to write to {path}: the input is empty")
    first = head[0]
    rest = (_like_first(array, first) for array in arrays)
    if suffix != ".npy" and suffix not in _HDF5:
        whole = _gather(path, first, rest)
        write_array(path, whole)
        return whole.shape
    with replacing(path) as temporary:
        return (_stream_npy if suffix == ".npy" else _stream_hdf5)(temporary, first, rest)


def entry_names(shape: Sequence[int]) -> list[str]:
    return [f"entry_{i}_{j}" for i, j in np.ndindex(*shape)]


def write_set(path: FilePath, chunks: Iterator[Any], name: Callable[[int], str]) -> tuple[int, ...]:
    """`write_chunks` for a set. Text gets a row for each matrix, labelled by `name` of its position."""
    if check_output(path) not in _SEPARATORS:
        return write_chunks(path, chunks)
    arrays = map(to_numpy, chunks)
    whole = _gather(path, next(arrays), arrays)
    rows = list(map(name, range(len(whole))))
    write_array(path, whole.reshape(len(whole), -1), column_names=entry_names(whole.shape[1:]), row_names=rows)
    return whole.shape


def _like_first(array: np.ndarray, first: np.ndarray) -> np.ndarray:
    if array.shape[1:] != first.shape[1:] or not np.can_cast(array.dtype, first.dtype):
        raise InputError(
            f"a chunk is {array.shape} {array.dtype}, and the first {first.shape} {first.dtype}: match them"
        )
    return array.astype(first.dtype, copy=False)


def _gather(path: FilePath, first: np.ndarray, rest: Iterator[np.ndarray]) -> np.ndarray:
    parts, size = [], 0
    for array in chain([first], rest):
        parts.append(array.copy())
        size += array.nbytes
        require_memory(2 * size, f"Gathering {path}", "end the name with .npy or .h5, which are written as they come")
    return np.concatenate(parts)


def _stream_npy(file: Path, first: np.ndarray, rest: Iterator[np.ndarray]) -> tuple[int, ...]:
    header: Any = {"descr": np.lib.format.dtype_to_descr(first.dtype), "fortran_order": False, "shape": first.shape}
    length = 0
    with file.open("wb") as stream:
        np.lib.format.write_array_header_1_0(stream, header)  # NumPy leaves room for the first axis to grow
        for array in chain([first], rest):
            stream.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            length += len(array)
            if hasattr(os, "posix_fadvise"):  # this starts the write to disk, which the last step must wait for
                os.posix_fadvise(stream.fileno(), stream.tell() - array.nbytes, array.nbytes, os.POSIX_FADV_DONTNEED)
        header["shape"] = (length, *first.shape[1:])
        stream.seek(0)
        np.lib.format.write_array_header_1_0(stream, header)
    return header["shape"]


def _stream_hdf5(file: Path, first: np.ndarray, rest: Iterator[np.ndarray]) -> tuple[int, ...]:
    item = first.shape[1:]
    run = max(1, min(len(first), (1 << 20) // max(1, first[:1].nbytes)))
    with _new_hdf5(file) as (archive, stream):
        data = archive.create_dataset("data", (0, *item), first.dtype, maxshape=(None, *item), chunks=(run, *item))
        for array in chain([first], rest):
            data.resize(len(data) + len(array), axis=0)
            data[len(data) - len(array) :] = array
            stream.check()
        return data.shape


class _PatientFile(FileIO):
    """Keeps a failure for later, because the HDF5 library ends the process if a write fails while it closes."""

    failure: BaseException | None = None

    def write(self, content: Any) -> int:
        rest = whole = memoryview(content).cast("B")
        try:
            while rest and self.failure is None:
                rest = rest[super().write(rest) :]
        except (OSError, KeyboardInterrupt) as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error
            return 0

    def check(self) -> None:
        if self.failure is not None:
            raise self.failure


@contextmanager
def _new_hdf5(file: Path) -> Iterator[tuple[Any, _PatientFile]]:
    import h5py

    with _PatientFile(file, "w+") as stream:
        try:
            with h5py.File(stream, "w") as archive:
                yield archive, stream
        finally:
            stream.check()
