"""Products of tensors that keep float32's full accuracy, whatever the caller has switched on."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from commonsvd.kernels.arrays import Array, to_numpy

_RUN = 1024  # rows that are summed in the data's own precision
_LONGEST_SUM = 1 << 15
_PRODUCTS = {"matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "mv", "addmm", "baddbmm", "einsum", "tensordot"}


class _DoubleProducts(TorchFunctionMode):
    """Runs this thread's float32 products in float64 if an operand's last axis is over `longest`."""

    def __init__(self, longest: int) -> None:
        super().__init__()
        self.longest = longest

    def __torch_function__(self, function: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        is_product = getattr(function, "__name__", "").removeprefix("linalg_") in _PRODUCTS
        if not is_product or not any(_is_single(x) and x.ndim and x.shape[-1] > self.longest for x in args):
            return function(*args, **kwargs)
        wide = [x.double() if _is_single(x) else x for x in args]
        result = function(*wide, **{name: value for name, value in kwargs.items() if name != "out"})
        return result.float() if kwargs.get("out") is None else kwargs["out"].copy_(result)


def _is_single(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype == torch.float32


@contextmanager
def full_precision(device: Any) -> Iterator[None]:
    """Shield this thread's products from TF32, bfloat16, autocast and the rounding of very long sums.

    torch's switches are global, so they are only read. No switch rounds a float64 product.
    """
    switches = {torch.backends.cuda.matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision}
    with ExitStack() as stack:
        if torch.is_autocast_enabled(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        stack.enter_context(_DoubleProducts(_LONGEST_SUM if switches <= {"none", "ieee"} else 0))
        yield


def outer_sum(first: Array, second: Array) -> np.ndarray:
    """Σ x yᵀ over the rows x and y of two tables, as float64 on the host.

    Short runs of rows make a batch: one long, thin product would lose digits and leave most of a card idle.
    """
    run = max(_RUN, 4 * first.shape[1])
    whole = len(first) // run * run
    total = (first[whole:].T @ second[whole:]).double()
    if whole:
        x, y = (table[:whole].unflatten(0, (-1, run)) for table in (first, second))
        total += (x.mT @ y).sum(0, dtype=torch.float64)
    return to_numpy(total)
