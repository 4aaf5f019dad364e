"""Model files: one .npz archive that holds a JSON manifest and plain arrays. Nothing is pickled."""

import json
import math
import os
import zipfile
from contextlib import suppress
from io import BytesIO
from typing import Any, TypeVar

import numpy as np

from commonsvd.engine.memory import require_memory
from commonsvd.errors import InputError
from commonsvd.io.files.atomic import replacing
from commonsvd.io.stored.classes import as_public, stored_name
from commonsvd.io.stored.manifest import decode_model, encode_model

Model = TypeVar("Model")

FORMAT_VERSION = 2  # it adds classes and optional fields to version 1, whose files are read as they are
_MANIFEST = "manifest.json"
_PIECE = 1 << 18  # bytes that stay in the cache between the checksum and the copy
_MANIFEST_GROWTH = 30  # from JSON text to Python objects, at worst
_MOST_PACKING = 100  # `save` packs only the manifest, whose words shrink about tenfold
_HARMLESS = 16 << 20  # bytes, for a small model whose names are all alike


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a basis or a fitted estimator. An earlier file stays whole if the write fails.

    Args:
        model: What to store.
        path: The file, usually ending in .npz. No ending is added.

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
            with archive.open(f"{index}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_2_0(
                    member, header := np.lib.format.header_data_from_array_1_0(array)
                )
                member.write(
                    array.ravel("F" if header["fortran_order"] else "C")
                    .view(np.uint8)
                    .data
                )  # with no copy


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` or a command wrote. Arrays come back as NumPy arrays, and no code in the file can run.

    Args:
        path: The file. One that is damaged, or from a newer release, raises `InputError`.
    """
    return as_public(load_plain(path))


def load_plain(path: str | os.PathLike[str]) -> Any:
    """`load` for the commands: an application's model comes as its plain class."""
    with open(path, "rb") as file:  # noqa: PTH123
        try:
            with zipfile.ZipFile(file) as archive:
                _check_size(archive, os.fstat(file.fileno()).st_size, path)
                manifest = _read_manifest(archive, path)
                arrays = _UsedOnce(
                    _read_array(archive, index) for index in range(manifest["arrays"])
                )
                return decode_model(manifest["model"], arrays)
        except InputError:
            raise
        except Exception as error:  # zipfile, NumPy and the stored classes raise almost any class on damaged input
            cause = " ".join(str(error).split())[:200]
            raise InputError(
                f"{path} is damaged or is not a model file ({cause}): restore it or fit again"
            ) from error


def _check_size(
    archive: zipfile.ZipFile, file_size: int, path: str | os.PathLike[str]
) -> None:
    size = sum(member.file_size for member in archive.infolist())
    require_memory(size, f"Loading {path}")
    if size > _HARMLESS + _MOST_PACKING * file_size:
        raise ValueError(f"it declares {size:,} bytes and has {file_size:,}")


class _UsedOnce(list[np.ndarray]):
    """`save` names each array once. A manifest that repeats one could multiply a small file's size."""

    def __getitem__(self, index: Any) -> Any:
        if (array := super().__getitem__(index)) is None or index < 0:
            raise ValueError(f"array {index} is named twice")
        self[index] = None  # type: ignore[call-overload]
        return array


def load_as(path: str | os.PathLike[str], kind: type[Model]) -> Model:
    """`load`, for a command that needs one kind of model."""
    if not isinstance(model := load_plain(path), kind):
        raise InputError(
            f"{path} holds a model of the class {stored_name(type(model))}, and this needs {stored_name(kind)}"
        )
    return model


def is_model(path: str | os.PathLike[str]) -> bool:
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return _MANIFEST in archive.namelist()
    return False


def _read_manifest(
    archive: zipfile.ZipFile, path: str | os.PathLike[str]
) -> dict[str, Any]:
    if _MANIFEST not in (members := archive.namelist()):
        if (
            members
            and all(name.endswith(".npy") for name in members)
            and "0.npy" not in members
        ):
            raise InputError(
                f"{path} holds plain arrays, and is not a model file: "
                "give one from commonsvd.save, commonsvd fit, or the option --model of pca and kpca"
            )
        raise ValueError("it has no manifest")
    require_memory(
        _MANIFEST_GROWTH * archive.getinfo(_MANIFEST).file_size, f"Loading {path}"
    )
    manifest = json.loads(_read_member(archive, _MANIFEST).tobytes())
    if manifest["format"] != "commonsvd":
        raise ValueError("its manifest is another program's")
    if type(manifest["version"]) is not int or manifest["version"] < 1:
        raise ValueError("its manifest has no version")
    if manifest["version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {manifest['version']}, and this release reads up to {FORMAT_VERSION}: "
            "upgrade commonsvd"
        )
    return manifest


def _read_member(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """A member whose checksum is right, unpacked in pieces so that it cannot outgrow its declared size."""
    if archive.getinfo(name).compress_type not in (
        zipfile.ZIP_STORED,
        zipfile.ZIP_DEFLATED,
    ):
        raise ValueError(f"{name} is packed in an unknown way")
    content, filled = np.empty(archive.getinfo(name).file_size, np.uint8), 0
    with archive.open(name) as member:
        while piece := member.read(_PIECE):
            content[filled : (filled := filled + len(piece))] = np.frombuffer(
                piece, np.uint8
            )
    return content[:filled]


def _read_array(archive: zipfile.ZipFile, index: int) -> np.ndarray:
    content = _read_member(
        archive, f"{index}.npy"
    )  # whole, so that the checksum also covers the header
    length = 12 + int.from_bytes(content[8:12].tobytes(), "little")
    shape, fortran, dtype = np.lib.format.read_array_header_2_0(
        BytesIO(content[8:length].tobytes())
    )
    if (
        dtype.kind not in "biufcSUmM"
        or math.prod(shape) * dtype.itemsize != len(content) - length
    ):
        raise ValueError(f"array {index} does not hold what its header declares")
    array = np.frombuffer(content, dtype, offset=length).reshape(
        shape, order="F" if fortran else "C"
    )
    return np.require(
        array, dtype.newbyteorder("="), "A"
    )  # as compiled kernels need it
