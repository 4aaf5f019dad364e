"""A model as a JSON tree plus a list of arrays, and back.

A stored class is a dataclass, whose fields are stored, or an estimator, whose
parameters and the attributes named in its `_stored` are. Parameters named in
`_fit_only` may hold a user's function: only its name is kept. `io/stored/fields.py`
says what each field may hold, and which may be absent.
"""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from commonsvd.applications.estimator import parameter_names
from commonsvd.engine.checks import is_sparse
from commonsvd.errors import InputError
from commonsvd.io.stored.classes import CLASSES, is_storable, plain_class, stored_name
from commonsvd.io.stored.fields import check_model, may_be_absent
from commonsvd.io.stored.label_types import Typed, plain_label, typed_label
from commonsvd.kernels.arrays import is_tensor, to_numpy

PLAIN_KINDS = "biufcSUmM"  # the dtypes whose arrays hold no Python objects
# scikit-learn sets these only for some inputs.
_COLUMNS = ("n_features_in_", "feature_names_in_")


def field_names(kind: Any) -> list[str]:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return [*parameter_names(kind), *kind._stored]


def encode_model(model: Any, arrays: list[np.ndarray]) -> dict[str, Any]:
    """The tree for `model`. Its arrays are appended to `arrays`."""
    tree = _encode_model(model, arrays)
    try:
        decode_model(tree, arrays)  # or the file could never be opened
    except ValueError as error:
        raise InputError(
            f"this {tree['class']} cannot be saved ({error}): fit it again"
        ) from error
    return tree


def decode_model(tree: Any, arrays: list[np.ndarray]) -> Any:
    """The inverse of `encode_model`, checked.

    A tree that it cannot have made raises ValueError or LookupError.
    """
    if not (isinstance(tree, dict) and tree.keys() == {"class", "fields"}):
        raise ValueError("its manifest holds no model")
    model = _decode(tree, arrays)
    try:
        with np.errstate(all="ignore"):
            check_model(model, stored_name(type(model)))
    except InputError as error:
        # The model's own refusal, whose remedy is meant for its user's input.
        raise ValueError(str(error).partition(": ")[0]) from error
    return model


def _encode_model(model: Any, arrays: list[np.ndarray]) -> dict[str, Any]:
    name = stored_name(type(model))
    if not is_storable(type(model)):
        raise InputError(f"a {name} cannot be saved: only commonsvd's own models can")
    if name == "Labels":  # a result may hold a frame's own index
        model = model.frozen()
    fields = {}
    columns = [field for field in _COLUMNS if field in vars(model)]
    for field in field_names(type(model)) + columns:
        if not hasattr(model, field):
            if may_be_absent(name, field):
                continue
            raise InputError(f"this {name} is not fitted: call fit before saving it")
        value = getattr(model, field)
        if name == "Labels":
            value = _storable_labels(value)
        if field in getattr(model, "_fit_only", ()) and not _is_plain(value):
            value = f"<{getattr(value, '__name__', type(value).__name__)}>"
        fields[field] = _encode(value, arrays, f"{name}.{field}")
    return {"class": name, "fields": fields}


def _storable_labels(value: Any) -> Any:
    """A field of `Labels`: the names, their title or their first number."""
    if not isinstance(value, np.ndarray):
        return plain_label(value)
    if value.dtype.kind in PLAIN_KINDS:
        return value
    return _objects(map(plain_label, value), len(value))


def _objects(items: Iterable[Any], count: int) -> np.ndarray:
    """Unlike `numpy.array`, this leaves tuples whole."""
    return np.fromiter(items, object, count)


def _is_plain(value: Any) -> bool:
    """Whether a file can hold this value."""
    try:
        _encode(value, [], "")
    except InputError:
        return False
    return True


def _encode(value: Any, arrays: list[np.ndarray], where: str) -> Any:
    """A JSON value. Anything that JSON lacks is an object whose key says what it is."""
    if isinstance(value, Typed):
        return {"label": [value.kind, _encode(value.parts, arrays, where)]}
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) or is_tensor(value) or is_sparse(value):
        return _encode_array(value, arrays, where)
    if isinstance(value, list | tuple):
        items = [_encode(item, arrays, where) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, dict):
        return {"dict": [_encode(list(pair), arrays, where) for pair in value.items()]}
    if is_storable(type(value)):
        return _encode_model(value, arrays)
    what = "your own function" if callable(value) else f"a {type(value).__name__}"
    raise InputError(
        f"{where} is {what}, which the model needs and a file cannot safely hold: "
        "use a built-in choice"
    )


def _encode_array(value: Any, arrays: list[np.ndarray], where: str) -> dict[str, Any]:
    if is_sparse(value):
        rows = value.tocsr()
        parts = [rows.data, rows.indices, rows.indptr, rows.shape]
        return {"csr": _encode(parts, arrays, where)}
    array = to_numpy(value)
    if array.dtype == object:
        return {"objects": _encode(array.tolist(), arrays, where)}
    arrays.append(array)
    return {"array": len(arrays) - 1}


def _decode(node: Any, arrays: list[np.ndarray]) -> Any:
    """The inverse of `_encode`."""
    if isinstance(node, list):
        return [_decode(item, arrays) for item in node]
    if isinstance(node, dict):
        return _decode_object(node, arrays)
    return node


def _decode_object(node: dict[str, Any], arrays: list[np.ndarray]) -> Any:
    match node:
        case {"array": int(index)}:
            return arrays[index]
        case {"objects": list(items)}:
            return _objects(_decode(items, arrays), len(items))
        case {"label": [str(kind), parts]}:
            return typed_label(kind, _decode(parts, arrays))
        case {"tuple": list(items)}:
            return tuple(_decode(items, arrays))
        case {"dict": list(pairs)}:
            return dict(_decode(pairs, arrays))
        case {"csr": list(parts)}:
            return _sparse_matrix(*_decode(parts, arrays))
        case {"class": str(name), "fields": dict(fields)}:
            return _decode_class(name, fields, arrays)
    raise ValueError("unknown kind of entry")


def _sparse_matrix(values: Any, columns: Any, starts: Any, shape: Any) -> Any:
    from scipy.sparse import csr_array

    # SciPy would take other things for a shape or for coordinates, and its own check
    # skips a matrix without entries.
    for vector, kinds in ((values, "biufc"), (columns, "i"), (starts, "i")):
        if not isinstance(vector, np.ndarray) or vector.dtype.kind not in kinds:
            raise ValueError("a sparse matrix is not made of values and indices")
    matrix = csr_array((values, columns, starts), shape=shape)
    if (starts[1:] < starts[:-1]).any():
        raise ValueError("the rows of a sparse matrix are out of order")
    matrix.check_format(full_check=True)
    return matrix


def _decode_class(name: str, fields: dict[str, Any], arrays: list[np.ndarray]) -> Any:
    if name not in CLASSES:
        raise ValueError(f"unknown class {name!r}")
    kind = plain_class(name)
    known = field_names(kind)
    unknown = sorted(fields.keys() - {*known, *_COLUMNS})
    if unknown:
        raise ValueError(
            f"{name} has unknown fields, perhaps of a newer release: {unknown}"
        )
    required = [field for field in known if not may_be_absent(name, field)]
    missing = [field for field in required if field not in fields]
    if missing:
        raise ValueError(f"{name} lacks the fields {missing}")
    values = {field: _decode(node, arrays) for field, node in fields.items()}
    if dataclasses.is_dataclass(kind):
        return kind(**values)  # type: ignore[operator]
    model = kind()  # a parameter that is newer than the file keeps its default
    vars(model).update(values)
    return model
