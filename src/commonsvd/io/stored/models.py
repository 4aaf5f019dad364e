"""Model files: one .npz archive that holds a JSON manifest and plain arrays.

Nothing is pickled.
"""

import json
import math
import os
import zipfile
from contextlib import suppress
from functools import partial
from io import BytesIO
from typing import Any, BinaryIO, TypeVar

import numpy as np

from commonsvd.engine.memory import require_memory
from commonsvd.errors import InputError
from commonsvd.io.files.atomic import replacing
from commonsvd.io.stored.classes import as_public, stored_name
from commonsvd.io.stored.manifest import PLAIN_KINDS, decode_model, encode_model

Model = TypeVar("Model")

# Version 2 adds classes and optional fields to 1, whose files are read as they are.
FORMAT_VERSION = 2
_MANIFEST = "manifest.json"
_PIECE = 1 << 18  # bytes that stay in the cache between the checksum and the copy
_MANIFEST_GROWTH = 30  # from JSON text to Python objects, at worst
_MOST_PACKING = 100  # `save` packs only the manifest, whose words shrink about tenfold
_HARMLESS = 16 << 20  # bytes, for a small model whose names are all alike
_LONGEST_CAUSE = 200  # characters of another library's message, to fit in one line
# An .npy member of version 2 opens with its signature and version, and then the length
# of its header.
_NPY_SIGNATURE_BYTES = 8
_NPY_LENGTH_BYTES = 4


def save(model: object, path: str | os.PathLike[str]) -> None:
    """Write a basis or a fitted estimator.

    An earlier file stays whole if the write fails.

    Parameters
    ----------
    model : Basis or estimator
        What to store.
    path : str or path
        The file, usually ending in .npz. No ending is added.

    Raises
    ------
    InputError
        If the model is not fitted, is not one of commonsvd's own, or needs a function
        of yours, which a file cannot safely hold.

    Examples
    --------
    >>> import tempfile, commonsvd as cs
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(cs.csvd(np.ones((4, 3, 2))), f"{folder}/model.npz")
    ...     load(f"{folder}/model.npz").U.shape
    (3, 3)
    """
    arrays: list[np.ndarray] = []
    tree = encode_model(model, arrays)
    manifest = {
        "format": "commonsvd",
        "version": FORMAT_VERSION,
        "arrays": len(arrays),
        "model": tree,
    }
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        archive.writestr(
            zipfile.ZipInfo(_MANIFEST), json.dumps(manifest), zipfile.ZIP_DEFLATED
        )
        for index, array in enumerate(arrays):
            _write_array(archive, index, array)


def _write_array(archive: zipfile.ZipFile, index: int, array: np.ndarray) -> None:
    """Write an .npy member straight from the array's memory, with no copy."""
    header = np.lib.format.header_data_from_array_1_0(array)
    flat = array.ravel("F" if header["fortran_order"] else "C")
    with archive.open(f"{index}.npy", "w", force_zip64=True) as member:
        np.lib.format.write_array_header_2_0(member, header)
        member.write(flat.view(np.uint8).data)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` or a command wrote. No code in the file can run.

    Parameters
    ----------
    path : str or path
        The file.

    Returns
    -------
    Basis or estimator
        The model, of the class that the file names. Arrays come back as NumPy arrays.

    Raises
    ------
    InputError
        If the file is damaged, or from a newer release.

    Examples
    --------
    >>> import tempfile, commonsvd as cs
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(cs.PCA(1).fit([[0, 0], [3, 4]]), f"{folder}/model.npz")
    ...     load(f"{folder}/model.npz")
    PCA(n_components=1)
    """
    return as_public(load_plain(path))


def load_plain(path: str | os.PathLike[str]) -> Any:
    """`load` for the commands: an application's model comes as its plain class."""
    with open(path, "rb") as file:  # noqa: PTH123
        try:
            return _read_model(file, path)
        except InputError:
            raise
        except Exception as error:
            # zipfile, NumPy and the stored classes raise almost any class on damage.
            cause = " ".join(str(error).split())[:_LONGEST_CAUSE]
            raise InputError(
                f"{path} is damaged or is not a model file ({cause}): "
                "restore it or fit again"
            ) from error


def load_as(path: str | os.PathLike[str], kind: type[Model]) -> Model:
    """`load_plain`, for a command that needs one kind of model."""
    model = load_plain(path)
    if not isinstance(model, kind):
        raise InputError(
            f"{path} holds a model of the class {stored_name(type(model))}, "
            f"and this needs {stored_name(kind)}"
        )
    return model


def is_model(path: str | os.PathLike[str]) -> bool:
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return _MANIFEST in archive.namelist()
    return False


def _read_model(file: BinaryIO, path: str | os.PathLike[str]) -> Any:
    with zipfile.ZipFile(file) as archive:
        _check_size(archive, os.fstat(file.fileno()).st_size, path)
        manifest = _read_manifest(archive, path)
        indices = range(manifest["arrays"])
        arrays = _UsedOnce(_read_array(archive, index) for index in indices)
        return decode_model(manifest["model"], arrays)


def _check_size(
    archive: zipfile.ZipFile, file_size: int, path: str | os.PathLike[str]
) -> None:
    """Refuse an archive that unpacks to far more than `save` could have put in."""
    size = sum(member.file_size for member in archive.infolist())
    require_memory(size, f"Loading {path}")
    if size > _HARMLESS + _MOST_PACKING * file_size:
        raise ValueError(f"it declares {size:,} bytes and has {file_size:,}")


class _UsedOnce(list[np.ndarray]):
    """Arrays that can each be taken once, as `save` names each once.

    A manifest that repeats one could multiply a small file's size.
    """

    def __getitem__(self, index: Any) -> Any:
        array = super().__getitem__(index)
        if array is None or index < 0:
            raise ValueError(f"array {index} is named twice")
        self[index] = None  # type: ignore[call-overload]
        return array


def _read_manifest(
    archive: zipfile.ZipFile, path: str | os.PathLike[str]
) -> dict[str, Any]:
    members = archive.namelist()
    if _are_plain_arrays(members):
        raise InputError(
            f"{path} holds plain arrays, and is not a model file: give one from "
            "commonsvd.save, commonsvd fit, or the option --model of pca and kpca"
        )
    if _MANIFEST not in members:
        raise ValueError("it has no manifest")
    size = archive.getinfo(_MANIFEST).file_size
    require_memory(_MANIFEST_GROWTH * size, f"Loading {path}")
    manifest = json.loads(_read_member(archive, _MANIFEST).tobytes())
    if manifest["format"] != "commonsvd":
        raise ValueError("its manifest is another program's")
    version = manifest["version"]
    if type(version) is not int or version < 1:
        raise ValueError("its manifest has no version")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}: upgrade commonsvd"
        )
    return manifest


def _are_plain_arrays(members: list[str]) -> bool:
    """Whether this is an archive of `numpy.savez`, not a model without its manifest."""
    if not members or "0.npy" in members:
        return False
    return all(name.endswith(".npy") for name in members)


def _read_member(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """The bytes of a member whose checksum is right.

    It is unpacked in pieces, so that it cannot outgrow its declared size.
    """
    info = archive.getinfo(name)
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is packed in an unknown way")
    content = np.empty(info.file_size, np.uint8)
    filled = 0
    with archive.open(name) as member:
        for piece in iter(partial(member.read, _PIECE), b""):
            content[filled : filled + len(piece)] = np.frombuffer(piece, np.uint8)
            filled += len(piece)
    return content[:filled]


def _read_array(archive: zipfile.ZipFile, index: int) -> np.ndarray:
    # The member is read whole, so that the checksum also covers the header.
    content = _read_member(archive, f"{index}.npy")
    header_start = _NPY_SIGNATURE_BYTES + _NPY_LENGTH_BYTES
    length_field = content[_NPY_SIGNATURE_BYTES:header_start].tobytes()
    data_start = header_start + int.from_bytes(length_field, "little")
    header = BytesIO(content[_NPY_SIGNATURE_BYTES:data_start].tobytes())
    shape, fortran, dtype = np.lib.format.read_array_header_2_0(header)

    declared = math.prod(shape) * dtype.itemsize
    if dtype.kind not in PLAIN_KINDS or declared != len(content) - data_start:
        raise ValueError(f"array {index} does not hold what its header declares")
    array = np.frombuffer(content, dtype, offset=data_start)
    array = array.reshape(shape, order="F" if fortran else "C")
    # Compiled kernels need aligned values in the machine's byte order.
    return np.require(array, dtype.newbyteorder("="), "A")
