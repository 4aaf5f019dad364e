"""Writing adapters as PEFT does, and their coefficients as one file."""

import json
from dataclasses import asdict
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from commonsvd.applications.adapters.adapter import Adapters, LayerForm
from commonsvd.applications.adapters.bases import AdapterBases
from commonsvd.applications.adapters.coded import CodedAdapter
from commonsvd.errors import InputError
from commonsvd.io.adapters.reading import CONFIG_NAME, WEIGHTS_NAME, open_tensors
from commonsvd.io.files.atomic import new_folder, replacing
from commonsvd.io.files.loaded import FilePath, refusing
from commonsvd.io.files.science import science_module

_MANIFEST_KEY = "commonsvd"  # in the metadata of a file of coefficients
_MANIFEST_VERSION = 1


def write_adapters(adapters: Adapters, folder: FilePath) -> None:
    """Write each adapter to a folder of its own, in the form that PEFT loads.

    Parameters
    ----------
    adapters : Adapters
        Such as those of `AdapterBases.reconstruct`.
    folder : str or path-like
        A new or empty folder. It appears whole or not at all.

    Raises
    ------
    InputError
        If the folder holds anything.
    """
    with new_folder(folder) as temporary:
        for adapter in adapters.members:
            own = temporary / adapter.name
            own.mkdir(parents=True, exist_ok=True)
            keys = [key for form in adapter.layers.values() for key in form.keys]
            keys += adapter.others
            tensors = dict(zip(keys, adapter.read(keys), strict=True))
            _save(tensors, own / WEIGHTS_NAME, {"format": "pt"})
            if adapter.config:
                text = json.dumps(adapter.config, indent=2)
                (own / CONFIG_NAME).write_text(text, "utf-8")


def _save(tensors: dict[str, np.ndarray], path: Path, metadata: dict[str, str]) -> None:
    library = science_module("safetensors.numpy", path)
    # The library writes an array's memory as it lies.
    in_order = {key: np.asarray(each, order="C") for key, each in tensors.items()}
    path.write_bytes(library.save(in_order, metadata))


def write_coefficients(path: Path, bases: AdapterBases, adapters: Adapters) -> None:
    """The keys are "adapter/layer", and "adapter/key" for what no basis covers."""
    tensors = {}
    members = []
    for coded in bases._coded(adapters):
        for key, tensor in (coded.coefficients | coded.plain).items():
            tensors[f"{coded.name}/{key}"] = tensor
        members.append(
            {
                "name": coded.name,
                "layers": {name: asdict(form) for name, form in coded.layers.items()},
                "config": coded.config,
                "coefficients": list(coded.coefficients),
                "plain": list(coded.plain),
            }
        )
    manifest = {
        "version": _MANIFEST_VERSION,
        "bases": bases._checksum(),
        "adapters": members,
    }
    with replacing(path) as temporary:
        _save(tensors, temporary, {_MANIFEST_KEY: json.dumps(manifest)})


def read_coefficients(path: Path, bases: AdapterBases) -> Adapters:
    """The adapters that `write_coefficients` stored."""
    with open_tensors(path) as file, refusing(path):
        text = (file.metadata() or {}).get(_MANIFEST_KEY)
        if text is None:
            raise InputError(
                f"{path} holds no coefficients: give a .safetensors file that "
                "commonsvd apply has written"
            )
        manifest = json.loads(text)
        if manifest["version"] != _MANIFEST_VERSION:
            raise InputError(f"{path} is from a newer release: upgrade commonsvd")
        if manifest["bases"] != bases._checksum():
            raise InputError(
                f"{path} holds coefficients in other bases: use their own model"
            )
        return bases._decoded([_coded(file, each) for each in manifest["adapters"]])


def _coded(file: Any, member: dict[str, Any]) -> CodedAdapter:
    name = member["name"]
    parts = PurePosixPath(name.replace("\\", "/").replace(":", "/")).parts
    if not parts or parts[0].startswith("/") or ".." in parts:
        raise ValueError(f"the name {name!r} leaves its folder")
    layers = {layer: LayerForm(**form) for layer, form in member["layers"].items()}
    coefficients, plain = (
        {key: file.get_tensor(f"{name}/{key}") for key in member[kind]}
        for kind in ("coefficients", "plain")
    )
    return CodedAdapter(name, layers, member["config"], coefficients, plain)
