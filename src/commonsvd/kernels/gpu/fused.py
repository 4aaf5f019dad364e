"""Which chunks the Triton kernels take, and how a kernel is started.

Importing this loads neither torch nor Triton.
"""

import os
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np

from commonsvd.kernels.arrays import Array, is_complex, is_tensor, numpy_dtype

_PRODUCT_SIDE = 32  # larger tiles spill their registers
_JACOBI_SIDE = 64  # a whole matrix must fit the registers of one warp
_POLAR_SIDE = 64  # this tile takes 64 kB of shared memory, and the next four times that
_POLAR_FROM_RANK = 17  # below, rotations in registers cost less than forty products
_MOST_VALUES = 1 << 30  # the kernels count in 32 bits; the engine's chunks are smaller
_LEAST_CAPABILITY = (8, 0)  # the first cards with TF32 tensor cores


def fits_products(A: Array) -> bool:
    return _fits(A, _PRODUCT_SIDE)


def fits_rotations(A: Array) -> bool:
    return _fits(A, _JACOBI_SIDE)


def fits_polar(A: Array) -> bool:
    return _fits(A, _POLAR_SIDE)


def prefers_polar(A: Array) -> bool:
    """Whether the terms for p = ½ should come from the polar factor, not an SVD."""
    if not is_tensor(A) or is_complex(A):
        return False
    return min(A.shape[1:]) >= _POLAR_FROM_RANK or not fits_rotations(A)


def _fits(A: Array, side: int) -> bool:
    if not is_tensor(A) or max(A.shape[1:]) > side or numpy_dtype(A) != np.float32:
        return False
    if A.numel() > _MOST_VALUES:
        return False
    if A.is_cuda:
        return _card_runs_triton(A.device)
    return os.environ.get("TRITON_INTERPRET") == "1" and find_spec("triton") is not None


@cache
def _card_runs_triton(device: Any) -> bool:
    import torch

    capability = torch.cuda.get_device_capability(device)
    if torch.version.hip or capability < _LEAST_CAPABILITY:
        return False
    try:
        import triton

        # Builds Triton's helper, which needs a C compiler.
        triton.runtime.driver.active.get_current_target()
    except Exception:
        return False
    return True


def tile(side: int, least: int = 1) -> int:
    """The next power of two."""
    return max(least, 1 << (side - 1).bit_length())


def launch(kernel: Any, programs: int, *arguments: Any, **constants: Any) -> None:
    """Start a kernel on the card of its first argument, current or not."""
    import torch

    with torch.cuda.device_of(arguments[0]):
        kernel[(programs,)](*arguments, **constants)
