"""Arrays and tensors on their way to and from a function of the user's."""

from typing import Any

import numpy as np

from commonsvd.kernels.arrays import Array, is_tensor


def read_only(array: Array) -> Array:
    """A view that cannot be written to. A tensor has no such flag, and is as it was."""
    if is_tensor(array):
        return array
    view = array.view()
    view.flags.writeable = False
    return view


def received(result: Any) -> tuple[Array, bool]:
    """The result as an array or a tensor, and whether it can pass for real numbers."""
    if is_tensor(result):
        return result, True
    array = np.asarray(result)
    return array, array.dtype.kind in "biuf"


def detached(array: Array) -> Array:
    """The same values, outside torch's graph."""
    return array.detach() if is_tensor(array) else array
