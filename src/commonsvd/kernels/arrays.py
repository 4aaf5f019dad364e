"""What differs between arrays and tensors, so that the mathematics is written once."""

import sys
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from commonsvd.errors import InputError

Array: TypeAlias = Any  # a NumPy array or a torch tensor


def is_tensor(value: object) -> bool:
    if type(value) is np.ndarray:
        return False
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def needs_gradient(*values: Any) -> bool:
    """Whether torch would record what is computed from any of these."""
    tracked = any(is_tensor(value) and value.requires_grad for value in values)
    return tracked and sys.modules["torch"].is_grad_enabled()


def require_supported_device(tensor: Array) -> None:
    """Refuse devices, such as Apple's, that lack the double precision of our sums."""
    if tensor.device.type not in ("cpu", "cuda"):
        raise InputError(
            f"tensors on the device {tensor.device} are not supported: "
            "move them with .cpu()"
        )


def namespace(array: Array) -> Any:
    """The array-API module for this array."""
    if not is_tensor(array):
        return np
    import array_api_compat.torch

    return array_api_compat.torch


def to_numpy(array: Any) -> np.ndarray:
    """The array on the host; a view where that is possible."""
    if not is_tensor(array):
        return np.asarray(array)
    if array.is_floating_point() and array.element_size() < 4:
        array = array.float()  # NumPy has no bfloat16
    return array.numpy(force=True)


def like(array: Any, model: Array, dtype: Any = None) -> Array:
    """`array` in the library and on the device of `model`.

    It takes the model's dtype, unless a NumPy dtype is given.
    """
    if not is_tensor(model):
        return to_numpy(array).astype(dtype or model.dtype, copy=False)
    torch = sys.modules["torch"]
    require_supported_device(model)
    if not is_tensor(array):
        array = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    if dtype is None:
        return array.to(model.device, model.dtype)
    return array.to(model.device, getattr(torch, np.dtype(dtype).name))


def numpy_dtype(array: Any) -> np.dtype:
    return _tensor_dtype(array.dtype) if is_tensor(array) else np.dtype(array.dtype)


@cache
def _tensor_dtype(dtype: Any) -> np.dtype:
    return to_numpy(sys.modules["torch"].empty(0, dtype=dtype, device="cpu")).dtype


def is_complex(array: Array) -> bool:
    return numpy_dtype(array).kind == "c"


def real_dtype(dtype: Any) -> np.dtype:
    """That of a complex number's parts. A real dtype stays as it is."""
    return np.finfo(dtype).dtype


def double(array: Array) -> Array:
    """The array in double precision, where it is."""
    return like(array, array, np.result_type(numpy_dtype(array), np.float64))


def first_tensor(*inputs: Any, default: np.ndarray) -> Array:
    """The input whose library and device a result takes."""
    return next(filter(is_tensor, inputs), default)
