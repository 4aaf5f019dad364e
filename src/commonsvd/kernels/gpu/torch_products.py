"""Products of tensors at float32's full accuracy, whatever the caller switched on."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from commonsvd.kernels.arrays import Array, to_numpy

_RUN = 1024  # terms that are summed in the data's own precision
_LONG_SUM = 4 * _RUN  # longer sums lose digits, and are split into runs
_LEAST_STEP = 64  # terms of one widened product: fewer would leave the card idle
_BATCH_VALUES = 1 << 24  # bounds the temporary arrays of one product
_MATRIX_PRODUCTS = {"matmul", "__matmul__", "mm"}
_PRODUCTS = _MATRIX_PRODUCTS | {
    "__rmatmul__",
    "bmm",
    "mv",
    "addmm",
    "baddbmm",
    "einsum",
    "tensordot",
    "vecdot",
}
_DOUBLE = {torch.float32: torch.float64, torch.complex64: torch.complex128}

_local = threading.local()


class _FullPrecision(TorchFunctionMode):
    """Takes over this thread's float32 products, so that no setting need change."""

    def __torch_function__(
        self,
        function: Callable,
        types: Any,
        args: tuple = (),
        kwargs: dict | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "").removeprefix("linalg_")
        if name not in _PRODUCTS:
            return function(*args, **kwargs)
        singles = list(filter(_is_single, args))
        if not singles:
            return function(*args, **kwargs)
        dtype = singles[0].dtype
        with _without_autocast(singles[0].device.type):
            is_rounded = _products_are_rounded()
            is_plain = not kwargs and _is_matrix_product(name, args)
            if is_plain and (is_rounded or args[0].shape[-1] > _LONG_SUM):
                return _product_by_runs(*args).to(dtype)
            if not is_rounded:
                return function(*args, **kwargs)
            out = kwargs.pop("out", None)
            result = function(*map(_widened, args), **kwargs).to(dtype)
            return result if out is None else out.copy_(result)


def _without_autocast(device: str) -> AbstractContextManager[Any]:
    if torch.is_autocast_enabled(device):
        return torch.autocast(device, enabled=False)
    return nullcontext()


def _is_matrix_product(name: str, args: tuple) -> bool:
    """Whether this call multiplies two matrices or vectors, and no stacks."""
    return name in _MATRIX_PRODUCTS and args[0].ndim <= 2 and args[1].ndim <= 2


def _is_single(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in _DOUBLE


def _widened(value: Any) -> Any:
    return value.to(_DOUBLE[value.dtype]) if _is_single(value) else value


def _products_are_rounded() -> bool:
    """Whether TF32 or bfloat16 products are on.

    These switches are global, so they are only read.
    """
    switches = {
        torch.backends.cuda.matmul.fp32_precision,
        torch.backends.mkldnn.matmul.fp32_precision,
    }
    return not switches <= {"none", "ieee"}


@contextmanager
def full_precision() -> Iterator[None]:
    """Shield this thread's products from TF32, bfloat16, autocast and long sums."""
    if getattr(_local, "mode", None) is not None:
        yield
        return
    _local.mode = _FullPrecision()
    try:
        with _local.mode:
            yield
    finally:
        _local.mode = None


@contextmanager
def callers_precision() -> Iterator[None]:
    """Lift `full_precision` while the user's own code runs."""
    mode = getattr(_local, "mode", None)
    _local.mode = None
    if mode is not None:
        mode.__exit__(None, None, None)
    try:
        yield
    finally:
        if mode is not None:
            mode.__enter__()
        _local.mode = mode


def _product_by_runs(left: Array, right: Array) -> Array:
    """left @ right in double precision, with no copy of a whole operand."""
    if left.ndim == 1:
        return _product_by_runs(left[None], right)[0]
    if right.ndim == 1:
        return _product_by_runs(left, right[:, None])[:, 0]
    height, terms = left.shape
    width = right.shape[1]
    total = left.new_zeros((height, width), dtype=_DOUBLE.get(left.dtype, left.dtype))
    if _products_are_rounded():  # no switch rounds a double-precision product
        step = max(_LEAST_STEP, _BATCH_VALUES // max(height, width, 1))
        for start in range(0, terms, step):
            batch = slice(start, start + step)
            total += _widened(left[:, batch]) @ _widened(right[batch])
        return total
    # Short runs make a batch: one long, thin product would lose digits and leave most
    # of a card idle.
    run = min(max(_RUN, 4 * min(height, width)), _LONG_SUM)
    whole = terms // run * run
    step = run * max(1, _BATCH_VALUES // max(height * width, 1))
    for start in range(0, whole, step):
        batch = slice(start, min(start + step, whole))
        lefts = left[:, batch].unflatten(1, (-1, run)).transpose(0, 1)
        rights = right[batch].unflatten(0, (-1, run))
        total += torch.bmm(lefts, rights).sum(0, dtype=total.dtype)
    return total + left[:, whole:] @ right[whole:]


def outer_sum(first: Array, second: Array) -> np.ndarray:
    """Σ x yᵀ over the rows x and y of two tables, as float64 on the host."""
    return to_numpy(_product_by_runs(first.T, second))
