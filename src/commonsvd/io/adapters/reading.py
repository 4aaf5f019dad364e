"""LoRA adapters in .safetensors files, with PEFT's key names and scaling."""

import json
import math
import os
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.applications.adapters.adapter import Adapter, Adapters, LayerForm
from commonsvd.errors import InputError
from commonsvd.io.adapters.finding import ENDING, tensor_files
from commonsvd.io.files.loaded import FilePath, dimensions, listing, refusing
from commonsvd.io.files.science import science_module
from commonsvd.io.files.text import read_text
from commonsvd.io.pictures.images import as_paths

WEIGHTS_NAME = "adapter_model.safetensors"
CONFIG_NAME = "adapter_config.json"
MODEL_PREFIX = "base_model.model."  # which PEFT puts before the name of each module

# A state dictionary of a live model has the adapter's own name before "weight".
_LEFT_KEY = re.compile(
    r"(?P<layer>.+)\.lora_(?:embedding_)?(?P<factor>B)(?:\.[^.]+)??(?:\.weight)?"
)
_DTYPES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_DEFAULT_ALPHA = 8  # PEFT's
# With these options, a layer's change is not the product of its two factors.
_OTHER_LAYOUTS = ("target_parameters", "use_bdlora", "use_qalora", "kasa_config")


def open_adapters(paths: FilePath | Iterable[FilePath]) -> Adapters:
    """Open LoRA adapters of one network, as PEFT saves them.

    Only the names and shapes are read now, and later one layer at a time. This needs
    the extra `science`.

    Parameters
    ----------
    paths : str, path-like or iterable of them
        .safetensors files, and folders that are searched for them. The
        adapter_config.json beside a file gives its scaling.

    Returns
    -------
    Adapters
        It maps the name of each layer to a `Factored` set. Its `notes` say what was
        assumed or left as it is.

    Raises
    ------
    InputError
        If a file is damaged or holds no LoRA factors, or if the adapters differ in the
        shape of a layer.
    OSError
        If a file cannot be opened.
    """
    files = [file for path in as_paths(paths) for file in _files(path)]
    if not files:
        raise InputError("there are no adapters: give at least one file or folder")
    remarks: dict[str, list[str]] = {}
    adapters = []
    for file, name in zip(files, _names(files), strict=True):
        adapter, notes = _open_adapter(file, name)
        adapters.append(adapter)
        for note in notes:
            remarks.setdefault(note, []).append(name)
    located = [f"{listing(names, 3)}: {note}" for note, names in remarks.items()]
    return Adapters(adapters, located)


def _files(path: Path) -> list[Path]:
    """A folder with an adapter of its own stands for that, without its checkpoints."""
    if not path.is_dir():
        path.stat()
        return [path]
    found = tensor_files(path)
    if not found:
        raise InputError(f"{path} holds no {ENDING} file: check the folder's name")
    owners = {file.parent for file in found if file.name == WEIGHTS_NAME}

    def is_part_of_another(file: Path) -> bool:
        own = {file.parent} if file.name == WEIGHTS_NAME else set()
        return not (owners - own).isdisjoint(file.parents)

    return [file for file in found if not is_part_of_another(file)]


def _names(files: list[Path]) -> list[str]:
    """Each adapter's folder or file, with as much of its path as tells them apart."""
    # Not Path.resolve, so that links keep their names.
    whole = [Path(os.path.abspath(file)) for file in files]  # noqa: PTH100
    places = [
        file.parent if file.name == WEIGHTS_NAME else file.with_suffix("")
        for file in whole
    ]
    for depth in range(1, max(len(place.parts) for place in places)):
        names = ["/".join(place.parts[1:][-depth:]) for place in places]
        if len(set(names)) == len(names):
            return names
    repeated = next(place for place in places if places.count(place) > 1)
    raise InputError(f"the adapter {repeated} is given twice: give it once")


def open_tensors(path: Path) -> Any:
    """The safetensors library's reader of a file, as a context."""
    science_module("ml_dtypes", path)  # which teaches NumPy bfloat16
    library = science_module("safetensors", path)
    with refusing(path):
        return library.safe_open(path, framework="numpy")


def read_tensors(path: Path, keys: list[str]) -> list[np.ndarray]:
    with open_tensors(path) as file, refusing(path):
        return [file.get_tensor(key) for key in keys]


def _open_adapter(path: Path, name: str) -> tuple[Adapter, list[str]]:
    with open_tensors(path) as file, refusing(path):
        keys = list(file.keys())
        shapes = {key: tuple(file.get_slice(key).get_shape()) for key in keys}
        dtypes = {key: file.get_slice(key).get_dtype() for key in keys}
    notes = []
    config = _read_config(path.with_name(CONFIG_NAME))
    if not config:
        notes.append(f"no {CONFIG_NAME}, so the scaling is taken to be 1")

    layers: dict[str, LayerForm] = {}
    for key in keys:
        found = _LEFT_KEY.fullmatch(key)
        if found and not key.endswith(".bias"):
            if found["layer"] in layers:
                raise InputError(f"{path} holds several adapters: save each by itself")
            layers[found["layer"]] = _layer_form(
                path, found, shapes, dtypes[key], config
            )
    if not layers:
        raise InputError(
            f"{path} holds no LoRA factors under PEFT's names, which end in "
            f"lora_A.weight and lora_B.weight, only {listing(keys, 2) or 'nothing'}: "
            "give adapters that PEFT has saved"
        )

    factors = {key for form in layers.values() for key in form.keys}
    others = [key for key in keys if key not in factors]
    for key in others:
        if re.search(r"\.lora_(embedding_)?A\b", key):
            raise InputError(f"{path} has {key} without its lora_B: save it again")
    if others:
        notes.append(f"not factors, and kept as they are: {listing(others, 2)}")
    return Adapter(name, layers, others, config, partial(read_tensors, path)), notes


def _read_config(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    with refusing(path):
        config = dict(json.loads(read_text(path)))
    kind = str(config.get("peft_type", "LORA"))
    unknown = [name for name in _OTHER_LAYOUTS if config.get(name)]
    if kind.upper() != "LORA" or unknown:
        raise InputError(
            f"{path} describes an adapter with {listing(unknown) or kind}, whose "
            "change to a layer is not one product B·A: give plain LoRA adapters"
        )
    return config


def _layer_form(
    path: Path,
    found: re.Match[str],
    shapes: dict[str, tuple[int, ...]],
    dtype: str,
    config: dict[str, Any],
) -> LayerForm:
    left_key = found.string
    if dtype not in _DTYPES:
        raise InputError(
            f"{path} has {left_key} in {dtype}: save it in 16 bits or more"
        )
    place = found.start("factor")
    right_key = f"{left_key[:place]}A{left_key[place + 1 :]}"
    if right_key not in shapes:
        raise InputError(f"{path} has {left_key} without its lora_A: save it again")
    left = shapes[left_key]
    right = shapes[right_key]
    # A convolution keeps its window in A, and has a window of one in B.
    are_matrices = min(len(left), len(right)) >= 2 and 0 not in (*left, *right)
    if not are_matrices or not left[1] == right[0] == math.prod(left[1:]):
        raise InputError(
            f"{path}: the factors of {found['layer']} are {dimensions(left)} and "
            f"{dimensions(right)}, which make no product: save the adapter again"
        )
    with refusing(path.with_name(CONFIG_NAME)):
        scale = _scale(config, found["layer"].removeprefix(MODEL_PREFIX), right[0])
    return LayerForm((left_key, right_key), (left, right), scale, _DTYPES[dtype])


def _scale(config: dict[str, Any], module: str, rank: int) -> float:
    """α/r, or α/√r for rank-stabilised LoRA. The first pattern that fits gives α."""
    if not config:
        return 1.0
    alpha = config.get("lora_alpha", _DEFAULT_ALPHA)
    for pattern, own_alpha in (config.get("alpha_pattern") or {}).items():
        if re.fullmatch(rf"(.*\.)?({pattern})", module):
            alpha = own_alpha
            break
    divisor = math.sqrt(rank) if config.get("use_rslora") else rank
    return float(alpha) / divisor
