"""From a kernel's options and checked rows to its components."""

import math
import operator
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from commonsvd.engine.checks import check_choice, check_count, check_positive
from commonsvd.engine.sources.source import Source
from commonsvd.engine.thresholds import FILLED_KERNEL_WIDTH
from commonsvd.errors import InputError
from commonsvd.linalg.kernel_pca.fitted_components import KernelComponents
from commonsvd.linalg.kernel_pca.functions import NAMES, Kernel, blockwise
from commonsvd.linalg.kernel_pca.gaussians import gaussian_for
from commonsvd.linalg.kernel_pca.routes import kernel_pca
from commonsvd.linalg.kernel_pca.sampling import take_rows
from commonsvd.linalg.products.sparse_operator import sparse_source
from commonsvd.linalg.svd.subspaces import Stopping


def suited_rows(rows: Source | Any, kernel: Any) -> Source | Any:
    """A source, or the checked CSR matrix itself if the kernel gains from its zeros."""
    if isinstance(rows, Source) or (
        kernel in NAMES
        and kernel != "precomputed"
        and rows.shape[1] > FILLED_KERNEL_WIDTH
    ):
        return rows
    return sparse_source(rows, "X")


def check_gamma(gamma: float | None, width: int) -> float:
    return 1 / width if gamma is None else check_positive(gamma, "gamma")


def fit_components(
    rows: Source | Any,
    count: int | None,
    stopping: Stopping,
    *,
    kernel: str | Callable[..., Any],
    gamma: float | None,
    degree: float,
    coef0: float,
    memory: float,
    kernel_params: dict[str, Any] | None = None,
) -> KernelComponents:
    """For `suited_rows`. The options are those of `KernelPCA`."""
    if isinstance(rows, Source):
        rows.require_repeatable("Kernel PCA")
        rows.length = rows.reduce(
            lambda chunk: len(chunk.values), operator.add
        )  # this also checks the values
        size, width = rows.length, rows.item_shape[0]
    else:
        size, width = rows.shape
    count = None if count is None else check_count(count, "n_components", most=size)
    if callable(kernel):
        chosen = Kernel(
            blockwise(kernel, kernel_params or {}, take_rows(rows, np.array([0]))[0])
        )
    else:
        name = check_choice(kernel, "kernel", NAMES).replace("polynomial", "poly")
        if name == "precomputed" and size != width:
            raise InputError(
                f"a precomputed kernel matrix must be square, and X is {size}×{width}"
            )
        if not isinstance(coef0, Real) or not math.isfinite(coef0):
            raise InputError(f"coef0 is {coef0!r}: pass a finite number")
        chosen = Kernel(
            name,
            check_gamma(gamma, width),
            check_positive(degree, "degree"),
            float(coef0),
        )
        if name == "rbf":
            chosen = gaussian_for(rows, chosen.gamma)
    return kernel_pca(rows, chosen, count, stopping, check_positive(memory, "memory"))
