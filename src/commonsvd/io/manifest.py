"""A model as a JSON tree plus a list of arrays, and back.

A stored class is a dataclass, whose fields are stored, or an estimator, whose parameters and the attributes named in
its `_stored` are. Parameters named in `_fit_only` may hold a user's function: only its name is kept. A class may
have a method `_check_stored`, which raises ValueError if its fields do not fit together.
"""

import dataclasses
from importlib import import_module
from typing import Any

import numpy as np

from commonsvd.engine.checks import is_sparse
from commonsvd.errors import InputError
from commonsvd.io.classes import CLASSES
from commonsvd.kernels.arrays import is_tensor, to_numpy

_OPTIONAL = ("n_features_in_", "feature_names_in_")  # scikit-learn sets these only for some inputs


def _class_name(value: Any) -> str | None:
    kind = type(value)
    return kind.__name__ if CLASSES.get(kind.__name__) == kind.__module__.removeprefix("commonsvd.") else None


def _field_names(kind: Any) -> list[str]:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return [*kind._get_param_names(), *kind._stored]


def encode_model(model: Any, arrays: list[np.ndarray]) -> dict[str, Any]:
    """The tree for `model`. Its arrays are appended to `arrays`."""
    if (name := _class_name(model)) is None:
        raise InputError(f"a {type(model).__name__} cannot be saved: only commonsvd's own models can")
    fields = {}
    for field in _field_names(type(model)) + [extra for extra in _OPTIONAL if extra in vars(model)]:
        if not hasattr(model, field):
            raise InputError(f"this {name} is not fitted: call fit before saving it")
        value = getattr(model, field)
        if field in getattr(model, "_fit_only", ()) and not _is_plain(value):
            value = f"<{getattr(value, '__name__', type(value).__name__)}>"
        fields[field] = _encode(value, arrays, f"{name}.{field}")
    try:
        _checked(model)  # or the file could never be opened
    except ValueError as error:
        raise InputError(f"this {name} cannot be saved ({error}): fit it again") from error
    return {"class": name, "fields": fields}


def _checked(model: Any) -> Any:
    if hasattr(model, "_check_stored"):
        model._check_stored()
    return model


def _is_plain(value: Any) -> bool:
    try:
        _encode(value, [], "")
    except InputError:
        return False
    return True


def _encode(value: Any, arrays: list[np.ndarray], where: str) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) or is_tensor(value):
        array = to_numpy(value)
        if array.dtype == object:
            return {"objects": _encode(array.tolist(), arrays, where)}
        arrays.append(array)
        return {"array": len(arrays) - 1}
    if is_sparse(value):
        rows = value.tocsr()
        return {"csr": _encode([rows.data, rows.indices, rows.indptr, rows.shape], arrays, where)}
    if isinstance(value, list | tuple):
        items = [_encode(item, arrays, where) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, dict):
        return {"dict": [_encode(list(pair), arrays, where) for pair in value.items()]}
    if _class_name(value):
        return encode_model(value, arrays)
    what = "your own function" if callable(value) else f"a {type(value).__name__}"
    raise InputError(f"{where} is {what}, which the model needs and a file cannot safely hold: use a built-in choice")


def decode(node: Any, arrays: list[np.ndarray]) -> Any:
    """The inverse of `encode_model`. A tree that it cannot have made raises ValueError or LookupError."""
    match node:
        case list():
            return [decode(item, arrays) for item in node]
        case {"array": int(index)}:
            return arrays[index]
        case {"objects": list(items)}:
            return np.array(decode(items, arrays), dtype=object)
        case {"tuple": list(items)}:
            return tuple(decode(items, arrays))
        case {"dict": list(pairs)}:
            return dict(decode(pairs, arrays))
        case {"csr": list(parts)}:
            from scipy.sparse import csr_array

            *vectors, shape = decode(parts, arrays)
            matrix = csr_array(tuple(vectors), shape=shape)
            matrix.check_format(full_check=True)
            return matrix
        case {"class": str(name), "fields": dict(fields)}:
            return _decode_model(name, fields, arrays)
        case dict():
            raise ValueError("unknown kind of entry")
    return node


def _decode_model(name: str, fields: dict[str, Any], arrays: list[np.ndarray]) -> Any:
    if name not in CLASSES:
        raise ValueError(f"unknown class {name!r}")
    kind = getattr(import_module(f"commonsvd.{CLASSES[name]}"), name)
    if wrong := set(fields).symmetric_difference(_field_names(kind)).difference(_OPTIONAL):
        raise ValueError(f"{name} has missing or unknown fields: {sorted(wrong)}")
    values = {field: decode(node, arrays) for field, node in fields.items()}
    if dataclasses.is_dataclass(kind):
        return _checked(kind(**values))  # type: ignore[operator]
    model = kind.__new__(kind)
    vars(model).update(values)
    return _checked(model)
