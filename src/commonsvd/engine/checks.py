"""Checks of arrays and options. Their errors say where the fault is and what to do."""

import math
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from commonsvd.engine.labels.containers import is_pandas, unwrapped
from commonsvd.engine.labels.matching import matched_items
from commonsvd.errors import InputError, import_extra
from commonsvd.kernels.arrays import Array, is_tensor, to_numpy

_DEEPEST = 32  # levels of nesting: more than any data has, and fewer than NumPy's 64
_SEED_BOUND = 1 << 30  # within a C long on every platform
_FORMS = {
    1: "a vector",
    2: "a matrix (rows, columns)",
    3: "a set of matrices (K, n, m)",
}


def is_sparse(value: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(value)


def is_dask(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("dask.array"), "Array", ()))


def computed(values: Any) -> Any:
    """The values of a Dask array. Anything else stays as it is."""
    return values.compute() if is_dask(values) else values


def is_masked_array(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ()))


def working_dtype(dtype: Any, name: str, *, allow_complex: bool = False) -> np.dtype:
    """The dtype to compute in: single precision stays, and integers become float64."""
    dtype = np.dtype(dtype)
    if dtype.kind == "c":
        if not allow_complex:
            raise InputError(
                "Complex data not supported: "
                f"pass the real part or the magnitude of {name}"
            )
        return np.dtype(np.complex64 if dtype.itemsize == 8 else np.complex128)
    if dtype.kind not in "biuf":
        raise InputError(
            f"{name} holds {dtype} values, not numbers: "
            "convert it, or leave those columns out"
        )
    is_single = dtype.kind == "f" and dtype.itemsize <= 4
    return np.dtype(np.float32 if is_single else np.float64)


def position(name: str, index: Any, start: int = 0) -> str:
    """`A[3, 0, 1]`, for an index into a chunk that begins at item `start`."""
    places = [int(place) for place in index]
    if places:
        places[0] += start
    return f"{name}[{', '.join(map(str, places))}]"


def require_dense(data: Any, name: str) -> None:
    if is_sparse(data) or (is_tensor(data) and "sparse" in str(data.layout)):
        raise InputError(
            f"{name} is sparse, which is not supported here: make it dense first"
        )


def as_native_array(data: Any, name: str) -> Array:
    """As `as_numbers`, but a tensor or a Dask array stays where it is."""
    if is_tensor(data) or is_dask(data):
        return data
    return as_numbers(data, name)


def as_numbers(data: Any, name: str, start: int = 0, depth: int = 0) -> np.ndarray:
    """A NumPy array from an array, a tensor, a data frame or nested lists.

    Nothing is copied needlessly. `start` is the position of its first item, and
    `depth` the number of containers around it.
    """
    if type(data) is np.ndarray and data.dtype != object:
        return data
    data = unwrapped(data, name)
    _require_finite_depth(data, name, depth)
    if is_masked_array(data) and np.ma.is_masked(data):
        where = position(name, np.argwhere(data.mask)[0], start)
        raise InputError(
            f"{where} is masked: "
            "fill the gaps first, for example with commonsvd.complete"
        )
    if isinstance(data, list | tuple) and _holds_special_arrays(data):
        data = matched_items(data, name)
        data = [
            as_numbers(item, f"{name}[{start + k}]", depth=depth + 1)
            for k, item in enumerate(data)
        ]
    require_dense(data, name)
    array = _converted(data, name, depth)
    if array.dtype != object:
        return array
    if array.ndim == 0:
        raise InputError(f"{name} is a {type(data).__name__}: pass an array or a list")
    if array.ndim == 1 and array.size and isinstance(array[0], Mapping):
        raise InputError(
            f"{name} holds a dictionary for each row: "
            f"make a table of them first, as with pandas.DataFrame({name})"
        )
    if array.ndim == 1 and array.size and _is_collection(array[0]):
        # A column of matrices.
        return as_numbers(list(array), name, start, depth + 1)
    return _objects_as_floats(array, data, name)


def _converted(data: Any, name: str, depth: int) -> np.ndarray:
    """An array of whatever dtype the container gives."""
    try:
        if is_pandas(data):
            return data.to_numpy()  # NumPy's way takes ten times as long
        return to_numpy(data)
    except (TypeError, ValueError) as error:
        if isinstance(data, Sequence):
            raise InputError(raggedness(data, name, depth)) from error
        raise InputError(
            f"{name} is a {type(data).__name__} that gives no array ({error}): "
            "convert it"
        ) from error


def _objects_as_floats(array: np.ndarray, data: Any, name: str) -> np.ndarray:
    """The array of objects that came from `data`, as float64."""
    try:
        gaps = getattr(data, "isna", None)
        if gaps:  # pandas' own missing value does not convert
            array = np.where(gaps(), np.nan, array)
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        if hasattr(data, "iloc") and data.ndim == 2:
            for label, column in data.items():  # the one at fault raises, by its name
                as_numbers(column.astype(object), f"column {label!r} of {name}")
        if isinstance(error, TypeError) and not hasattr(data, "iloc"):
            raise  # as scikit-learn expects for an array of arbitrary objects
        raise InputError(
            f"{name} holds values that are not numbers ({error}): leave those out"
        ) from error


def _is_collection(value: Any) -> bool:
    """Whether NumPy would look inside it."""
    if hasattr(value, "shape"):
        return np.size(value.shape) > 0
    return (
        hasattr(value, "__len__")
        and hasattr(value, "__getitem__")
        and not isinstance(value, str | bytes | Mapping)
    )


def _require_finite_depth(data: Any, name: str, depth: int) -> None:
    """Refuse an object whose items are such objects too. NumPy would never end."""
    for _ in range(depth, _DEEPEST):
        if hasattr(data, "__array__") or is_sparse(data) or not _is_collection(data):
            return
        try:
            data = unwrapped(data[0], name)
        except (LookupError, TypeError, NotImplementedError):
            return
    outermost = name.partition("[")[0]
    raise InputError(
        f"{outermost} holds items within items without end: pass an array of numbers"
    )


def _holds_special_arrays(items: Sequence[Any]) -> bool:
    """Whether NumPy would fail on some item, or drop its mask or its names."""
    if items and np.isscalar(items[0]):
        return False
    kinds = set(map(type, items)) - {list, tuple, np.ndarray}
    return any(
        hasattr(kind, "shape") and not issubclass(kind, np.generic) for kind in kinds
    )


def raggedness(data: Any, name: str, depth: int = 0) -> str:
    """Why the items of a sequence do not make one array."""
    first = None
    for k, item in enumerate(data):
        shape = as_numbers(item, f"{name}[{k}]", depth=depth + 1).shape
        if first is None:
            first = shape
        if shape != first:
            return (
                f"{name}[{k}] has shape {shape} but {name}[0] has {first}: "
                "crop or pad them to one shape"
            )
    return f"{name} is not an array of numbers"


def check_shape(shape: tuple[int, ...], ndim: int | Collection[int], name: str) -> None:
    allowed = [ndim] if isinstance(ndim, int) else sorted(ndim)
    if 0 in shape:
        raise InputError(
            f"{name} is empty (shape {shape}): pass at least one value along each axis"
        )
    if len(shape) not in allowed:
        forms = [_FORMS.get(count, f"{count}-dimensional") for count in allowed]
        wanted = " or ".join(forms)
        raise InputError(
            f"{name} has shape {shape} but must be {wanted}. Reshape your data"
        )


def as_array(
    data: Any,
    name: str,
    ndim: int | Collection[int],
    *,
    allow_complex: bool = False,
    finite: bool = True,
) -> np.ndarray:
    """A checked floating-point array. It may be the caller's: do not write to it."""
    array = as_numbers(data, name)
    check_shape(array.shape, ndim, name)
    dtype = working_dtype(array.dtype, name, allow_complex=allow_complex)
    array = array.astype(dtype, copy=False)
    if finite:
        require_finite(array, name)
    return array


def require_finite(
    values: Array,
    name: str,
    start: int = 0,
    remedy: str = "remove it or fill it in first",
) -> None:
    """Refuse NaN and infinity, giving the position of the first."""
    if is_tensor(values):
        if bool(values.sum().isfinite()):
            return
        values = to_numpy(values)
    elif values.flags.forc:
        flat = values.ravel(order="K")
        # One read at BLAS's speed. An overflow falls through to the exact test.
        if np.isfinite(np.vdot(flat, flat)):
            return
    good = np.isfinite(values)
    if not good.all():
        index = np.unravel_index(np.argmin(good), values.shape)
        what = "NaN" if np.isnan(values[index]) else "infinity"
        raise InputError(f"{position(name, index, start)} is {what}: {remedy}")


def check_weights(
    weights: Any, length: int | None, name: str = "weights"
) -> np.ndarray | None:
    """One finite weight ≥ 0 for each item, as float64."""
    if weights is None:
        return None
    array = as_array(weights, name, 1).astype(np.float64, copy=False)
    if length is not None and len(array) != length:
        raise InputError(
            f"{name} has {len(array)} entries for {length} items: pass one for each"
        )
    if array.min() < 0:
        raise InputError(
            f"{name}[{array.argmin()}] is {array.min():g}: weights must be zero or more"
        )
    if array.max() == 0:
        raise InputError(
            f"all {name} are zero: give at least one item a positive weight"
        )
    return array


def check_count(
    value: Any, name: str, *, least: int = 1, most: int | None = None
) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(
            f"{name} is {value!r}: pass a whole number of at least {least}"
        )
    if most is not None and int(value) > most:
        raise InputError(f"{name} is {value}, but the largest allowed here is {most}")
    return int(value)


def check_positive(value: Any, name: str) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not is_number or not 0 < float(value) < math.inf:
        raise InputError(f"{name} is {value!r}: pass a finite number above zero")
    return float(value)


def check_flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} is {value!r}: pass True or False")
    return bool(value)


# The result's type is quoted, so that only random methods load `numpy.random`.
def check_seed(random_state: Any) -> "np.random.Generator":
    """A generator from a seed, a generator or scikit-learn's kind of one.

    None is the seed 0, so that results repeat.
    """
    if isinstance(random_state, np.random.Generator):
        return random_state
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(_SEED_BOUND)
    if random_state is None:
        random_state = 0
    return np.random.default_rng(check_count(random_state, "random_state", least=0))


def check_choice(value: Any, name: str, choices: Collection[Any]) -> Any:
    for choice in choices:
        # Only text is compared by value: 1 must not pass for True.
        if value is choice or (isinstance(value, str) and value == choice):
            return value
    listed = ", ".join(map(repr, choices))
    raise InputError(f"{name} is {value!r}: choose one of {listed}")


def check_device(device: Any) -> str:
    """The name of a device that is there."""
    name = str(device)
    if not re.fullmatch(r"cpu|torch|cuda(:(0|[1-9][0-9]*))?", name):
        raise InputError(
            f"the device is {name!r}: "
            "choose cpu, cuda, or one of several cards such as cuda:1"
        )
    if name == "cpu":
        return name
    torch = import_extra("torch", "gpu")
    if name != "torch":
        _require_card(torch, name)
    return name


def _require_card(torch: Any, name: str) -> None:
    if not torch.cuda.is_available():
        if torch.backends.cuda.is_built():
            fault = "no card was found: check the driver with nvidia-smi"
        else:
            fault = "this torch was built without CUDA: install its CUDA build"
        raise InputError(
            f"the device {name} is not available, because {fault}, "
            "or use the device cpu"
        )
    number = name.partition(":")[2]
    count = torch.cuda.device_count()
    if number and int(number) >= count:
        raise InputError(
            f"there is no card {name}: choose one from cuda:0 to cuda:{count - 1}"
        )
