"""Model files: one .npz archive that holds a JSON manifest and plain arrays. Nothing is pickled."""

import json
import math
import os
import zipfile
import zlib
from io import BytesIO
from typing import Any, TypeVar

import numpy as np

from commonsvd.engine.memory import require_memory
from commonsvd.errors import InputError
from commonsvd.io.atomic import replacing
from commonsvd.io.manifest import decode, encode_model

Model = TypeVar("Model")

FORMAT_VERSION = 1
_MANIFEST = "manifest.json"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError, LookupError, TypeError)


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a basis or a fitted estimator to exactly this path. An earlier file stays whole if the write fails."""
    arrays: list[np.ndarray] = []
    tree = encode_model(model, arrays)
    manifest = {"format": "commonsvd", "version": FORMAT_VERSION, "arrays": len(arrays), "model": tree}
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest), zipfile.ZIP_DEFLATED)
        for index, array in enumerate(arrays):
            with archive.open(f"{index}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, version=(2, 0), allow_pickle=False)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` or a command wrote. Arrays come back as NumPy arrays."""
    with open(path, "rb") as file:  # noqa: PTH123
        try:
            with zipfile.ZipFile(file) as archive:
                require_memory(sum(member.file_size for member in archive.infolist()), f"Loading {path}")
                manifest = _read_manifest(archive, path)
                return decode(manifest["model"], [_read_array(archive, i) for i in range(manifest["arrays"])])
        except InputError:
            raise
        except _DAMAGE as error:
            raise InputError(f"{path} is damaged or is not a model file ({error}): restore it or fit again") from error


def load_as(path: str | os.PathLike[str], kind: type[Model]) -> Model:
    """`load`, for a command that needs one kind of model."""
    if not isinstance(model := load(path), kind):
        raise InputError(f"{path} holds a {type(model).__name__}, and this command needs a {kind.__name__}")
    return model


def _read_manifest(archive: zipfile.ZipFile, path: str | os.PathLike[str]) -> dict[str, Any]:
    if _MANIFEST not in archive.namelist():
        raise ValueError("it has no manifest")
    manifest = json.loads(archive.read(_MANIFEST))
    if manifest["format"] != "commonsvd":
        raise ValueError("its manifest is another program's")
    if manifest["version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {manifest['version']}, and this release reads up to {FORMAT_VERSION}: "
            "upgrade commonsvd"
        )
    return manifest


def _read_array(archive: zipfile.ZipFile, index: int) -> np.ndarray:
    # Read whole before it is parsed, so that the checksum also covers the header.
    with archive.open(f"{index}.npy") as member:
        content = bytearray(member.read())
    length = 12 + int.from_bytes(content[8:12], "little")
    shape, fortran, dtype = np.lib.format.read_array_header_2_0(BytesIO(content[8:length]))
    if dtype.hasobject or math.prod(shape) * dtype.itemsize != len(content) - length:
        raise ValueError(f"array {index} does not hold what its header declares")
    return np.frombuffer(content, dtype, offset=length).reshape(shape, order="F" if fortran else "C")
