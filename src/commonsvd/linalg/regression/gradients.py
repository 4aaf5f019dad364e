"""A regression's matrix and right-hand sides, as tensors that keep their graph."""

from typing import Any

import numpy as np
import torch

from commonsvd.kernels.arrays import is_tensor, like, numpy_dtype
from commonsvd.linalg.lstsq.design import design_rows
from commonsvd.linalg.lstsq.least_squares import dense_entries


def tracked_design(
    A: Any,
    b: Any,
    given: np.ndarray,
    x: torch.Tensor,
    weights: np.ndarray | None,
    intercept: bool,
    ridge: float,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The ordinary problem that x solves. `given` is b as a checked array."""
    if not is_tensor(A):
        entries = dense_entries(A)
        A = like(entries, x, entries.dtype)
    if not is_tensor(b):
        b = like(given, x, given.dtype)
    sides = b.to(x.device).broadcast_to(given.shape).reshape(*A.shape[:-1], -1)
    if weights is None and not intercept and not ridge:
        return A, sides

    # The dtype still tells which singular values are rounding.
    design = like(design_rows(A, weights, intercept), A, _inexact(A))
    sides = design_rows(sides, weights, False)
    if ridge:
        rows = like(np.eye(design.shape[-1])[int(intercept) :] * ridge**0.5, design)
        design = torch.cat([design, rows.expand(*A.shape[:-2], -1, -1)], dim=-2)
        sides = torch.nn.functional.pad(sides, (0, 0, 0, len(rows)))
    return design, sides


def _inexact(A: torch.Tensor) -> np.dtype:
    return np.result_type(numpy_dtype(A), np.float32)
