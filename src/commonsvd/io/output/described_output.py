"""Writing an array of any number of axes, with its labels and attributes."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.engine.progress import progress
from commonsvd.errors import InputError
from commonsvd.io.containers.variables import axis_kinds
from commonsvd.io.files.atomic import check_writable, replacing
from commonsvd.io.files.description import Attributes, Companion, Description
from commonsvd.io.files.loaded import FilePath, dimensions, refusing, require_array
from commonsvd.io.files.science import science_module
from commonsvd.io.files.text import ending
from commonsvd.io.output.hdf5_output import as_times, creating, new_variable
from commonsvd.io.output.writing import (
    ARCHIVE_ENDINGS,
    check_output,
    write_array,
    write_arrays,
    write_chunks,
)
from commonsvd.io.pictures.images import is_image, write_image

_RUN_BYTES = 64 << 20  # written at a time, which bounds the memory
_NIFTI_1_BYTES = 348  # the length of its header, by which the two versions are told
_NIFTI_1_SIDE = 2**15  # it counts in 16-bit integers
_TIFF = (".tif", ".tiff")


def check_described_output(path: FilePath, shape: tuple[int, ...] = ()) -> None:
    """Refuse a name that cannot be written, or cannot hold an array of this shape."""
    path = Path(path)
    check_writable(path)
    if _is_nifti(path):
        science_module("nibabel", path)
        return
    if is_image(path):
        fits = path.suffix.lower() in _TIFF or shape[2:] in ((), (3,))
    else:
        fits = check_output(path) in (".npy", *ARCHIVE_ENDINGS) or len(shape) <= 2
    if not fits:
        raise InputError(
            f"{path} cannot hold an array of {dimensions(shape)}: "
            "end the name with .nc, .h5, .npy, .npz or .mat"
        )


def write_described(path: FilePath, values: Any, description: Description) -> None:
    """Write `values` with as much of the description as the format has a place for.

    `values` needs only `shape`, `dtype` and slices of its first axis. .npy, HDF5 and
    NetCDF take them a run at a time.
    """
    path = Path(path)
    check_described_output(path, values.shape)
    description.require_shape(values.shape)
    suffix = path.suffix.lower()
    if suffix == ".npy":
        write_chunks(path, (run for _, run in _runs(values, path)))
    elif suffix == ".nc":
        _write_netcdf(path, values, description)
    elif suffix in (".h5", ".hdf5"):
        _write_hdf5(path, values, description)
    else:
        require_array(path, values.shape, values.dtype)
        _write_whole(path, np.asarray(values[:]), description)


def _is_nifti(path: Path) -> bool:
    return ending(path) == ".nii" and path.suffix.lower() in (".nii", ".gz")


def _runs(values: Any, path: Path) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of the first axis, which split none of the array's own chunks."""
    length = values.shape[0]
    item_bytes = math.prod(values.shape[1:]) * values.dtype.itemsize
    step = max(1, _RUN_BYTES // max(1, item_bytes))
    chunks = getattr(values, "chunks", None)
    if chunks and isinstance(chunks[0], int):
        step = max(1, step // chunks[0]) * chunks[0]
    with progress(f"Writing {path}", length) as advance:
        for start in range(0, length, step):
            run = slice(start, min(start + step, length))
            yield run, np.asarray(values[run])
            advance(run.stop - run.start)


def _write_whole(path: Path, values: np.ndarray, description: Description) -> None:
    suffix = path.suffix.lower()
    if _is_nifti(path):
        _write_nifti(path, values, description)
    elif suffix in _TIFF and values.shape[2:] not in ((), (3,)):
        from tifffile import imwrite

        with replacing(path) as temporary:
            imwrite(temporary, values, photometric="minisblack")
    elif is_image(path):
        write_image(path, values)
    elif suffix in ARCHIVE_ENDINGS:
        name = _array_name(description, suffix)
        beside = _names_beside(name, values.ndim, description)
        if suffix == ".npz":  # NumPy would pickle an array of objects
            beside = {key: np.array(names.tolist()) for key, names in beside.items()}
        write_arrays(path, {name: values, **beside})
    else:
        naming: dict[str, Any] = {}
        axes = description.axes(values.ndim)
        for kind, (title, names) in zip(axis_kinds(values.ndim), axes, strict=True):
            naming |= {f"{kind}_title": title, f"{kind}_names": names}
        write_array(path, values, **naming)


def _array_name(description: Description, suffix: str) -> str:
    """The array's own name, if the format can have it."""
    pattern = r"[A-Za-z]\w{,40}" if suffix == ".mat" else r"\w[^/\\\0-\x1f]*"
    is_reserved = description.name in ("file", "allow_pickle")  # by `numpy.savez`
    if is_reserved or not re.fullmatch(pattern, description.name, re.ASCII):
        return Description.name
    return description.name


def _names_beside(
    name: str, ndim: int, description: Description
) -> dict[str, np.ndarray]:
    """The names of each axis as archives keep them, with dates as text."""
    beside = {}
    for kind, (_, names) in zip(axis_kinds(ndim), description.axes(ndim), strict=True):
        if names is None:
            continue
        if names.dtype.kind not in "iuf":
            names = np.array(list(map(str, names.tolist())), object)
        beside[f"{name}_{kind}_names"] = names
    return beside


def _with_dimensions(name: str, ndim: int, description: Description) -> Description:
    """Each axis with a title of its own, and its names among the companions."""
    companions = {
        key: companion
        for key, companion in description.companions.items()
        if key != name and key.strip(".") and "/" not in key
    }
    listed = str(description.attributes.get("coordinates", "")).split()
    titles: list[str] = []
    axes = description.axes(ndim)
    for kind, (given, names) in zip(axis_kinds(ndim), axes, strict=True):
        title = re.sub(r"[/\0-\x1f]+", "_", given or "").strip(". ") or f"{name}_{kind}"
        while title in (name, *titles):
            title += "_2"
        titles.append(title)
        along = [key for key in companions if companions[key].dimensions == (title,)]
        if names is None or {title, *listed}.intersection(along):
            continue
        if names.dtype.kind == "M":
            companions[title] = Companion((title,), *as_times(list(names)))
        else:
            companions[title] = Companion((title,), names)
    return replace(description, titles=tuple(titles), companions=companions)


def _for_hdf5(values: np.ndarray) -> np.ndarray:
    """Text in the type that h5py writes."""
    import h5py

    if values.dtype.kind in "OUT":
        return np.array(values.tolist(), h5py.string_dtype())
    return values


def _set_attributes(node: Any, attributes: Attributes) -> None:
    for key, value in attributes.items():
        is_text = isinstance(value, str)
        node.attrs[key] = value if is_text else _for_hdf5(np.asarray(value))


def _write_netcdf(path: Path, values: Any, description: Description) -> None:
    library_file = science_module("h5netcdf", path).File
    name = _array_name(description, ".nc")
    description = _with_dimensions(name, len(values.shape), description)
    titles = tuple(map(str, description.titles))
    lengths = dict(zip(titles, values.shape, strict=True))
    for companion in description.companions.values():
        lengths |= zip(companion.dimensions, companion.values.shape, strict=True)

    with replacing(path) as temporary, creating(temporary, library_file) as opened:
        archive, stream = opened
        archive.dimensions = lengths
        _set_attributes(archive, description.file_attributes)
        for key, companion in description.companions.items():
            stored = _for_hdf5(companion.values)
            if stored.dtype == bool:
                stored = stored.astype(np.int8)
            node = archive.create_variable(
                key, companion.dimensions, stored.dtype, data=stored
            )
            _set_attributes(node, companion.attributes)
        data = new_variable(archive, path, name, titles, values.dtype)
        _set_attributes(data, description.attributes)
        for run, part in _runs(values, path):
            data[run] = part.astype(data.dtype, copy=False)
            stream.check()


def _write_hdf5(path: Path, values: Any, description: Description) -> None:
    """Titled axes get dimension scales, and others their names beside the array."""
    import h5py

    name = _array_name(description, ".h5")
    ndim = len(values.shape)
    beside = {}
    if any(description.titles):
        description = _with_dimensions(name, ndim, description)
    else:
        beside = _names_beside(name, ndim, description)

    with replacing(path) as temporary, creating(temporary, h5py.File) as opened:
        archive, stream = opened
        _set_attributes(archive, description.file_attributes)
        archive.update(beside)
        data = archive.create_dataset(name, values.shape, values.dtype)
        _set_attributes(data, description.attributes)
        for run, part in _runs(values, path):
            data[run] = part
            stream.check()
        _add_scales(archive, data, description)


def _add_scales(archive: Any, data: Any, description: Description) -> None:
    if not any(description.titles):
        return
    titled = [(data, description.titles)]
    for key, companion in description.companions.items():
        node = archive.create_dataset(key, data=_for_hdf5(companion.values))
        _set_attributes(node, companion.attributes)
        if companion.dimensions == (key,):
            node.make_scale(key)
        else:
            titled.append((node, companion.dimensions))
    for node, titles in titled:
        for axis, title in zip(node.dims, titles, strict=True):
            axis.label = title
            if title in description.companions and archive[title].is_scale:
                axis.attach_scale(archive[title])


def _write_nifti(path: Path, values: np.ndarray, description: Description) -> None:
    """The header of the input places the volume, and gives its voxels their size."""
    nibabel = science_module("nibabel", path)
    if values.dtype in (np.bool_, np.float16):  # NIfTI has neither
        values = values.astype(np.uint8 if values.dtype == bool else np.float32)
    stored = description.nifti_header
    if stored is None:
        is_small = max(values.shape) < _NIFTI_1_SIDE
        kind = nibabel.Nifti1Image if is_small else nibabel.Nifti2Image
        image = kind(values, np.eye(4), dtype=values.dtype)
    else:
        is_first = stored.nbytes == _NIFTI_1_BYTES
        kind = nibabel.Nifti1Image if is_first else nibabel.Nifti2Image
        with refusing("the NIfTI header"):
            header = kind.header_class(stored.tobytes())
            image = kind(values, header.get_best_affine(), header, dtype=values.dtype)
    with replacing(path) as temporary:
        nibabel.save(image, temporary)
