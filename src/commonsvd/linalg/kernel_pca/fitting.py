"""From a kernel's options and checked rows to its components."""

import math
import operator
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from commonsvd.engine.checks import check_choice, check_count, check_positive
from commonsvd.engine.sources.source import Source
from commonsvd.engine.sources.sparse import sparse_source
from commonsvd.engine.thresholds import FILLED_KERNEL_WIDTH
from commonsvd.errors import InputError
from commonsvd.linalg.kernel_pca.fitted_components import KernelComponents
from commonsvd.linalg.kernel_pca.functions import NAMES, Kernel, blockwise, table_shape
from commonsvd.linalg.kernel_pca.gaussians import gaussian_for
from commonsvd.linalg.kernel_pca.routes import kernel_pca
from commonsvd.linalg.kernel_pca.sampling import take_rows
from commonsvd.linalg.pca.tables.standardizing import Standardizing
from commonsvd.linalg.svd.subspaces import Stopping


def suited_rows(rows: Source | Any, kernel: Any) -> Source | Any:
    """A source, or the checked CSR matrix itself if the kernel gains from its zeros."""
    if isinstance(rows, Source):
        return rows
    takes_sparse = kernel in NAMES and kernel != "precomputed"
    if takes_sparse and rows.shape[1] > FILLED_KERNEL_WIDTH:
        return rows
    return sparse_source(rows, "X")


def kernel_scaling(rows: Source | Any, kernel: Any) -> Standardizing:
    if kernel == "precomputed":
        raise InputError("a precomputed kernel has no columns to scale: leave that out")
    return Standardizing.of(rows)


def check_gamma(gamma: float | None, width: int) -> float:
    """The user's gamma, or scikit-learn's default of one over the width."""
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
    """The components of `suited_rows`. The options are those of `KernelPCA`."""
    if isinstance(rows, Source):
        rows.require_repeatable("Kernel PCA")
        # This pass also checks the values.
        rows.length = rows.reduce(lambda chunk: len(chunk.values), operator.add)
    if count is not None:
        count = check_count(count, "n_components", most=table_shape(rows)[0])
    if callable(kernel):
        first_row = take_rows(rows, np.array([0]))[0]
        chosen = Kernel(blockwise(kernel, kernel_params or {}, first_row))
    else:
        chosen = _named_kernel(rows, kernel, gamma, degree, coef0)
    return kernel_pca(rows, chosen, count, stopping, check_positive(memory, "memory"))


def _named_kernel(
    rows: Source | Any, name: str, gamma: float | None, degree: float, coef0: float
) -> Kernel:
    """Check the options of a built-in kernel, and choose its form for these rows."""
    size, width = table_shape(rows)
    name = check_choice(name, "kernel", NAMES).replace("polynomial", "poly")
    if name == "precomputed" and size != width:
        raise InputError(
            f"a precomputed kernel matrix must be square, and X is {size}×{width}"
        )
    if not isinstance(coef0, Real) or not math.isfinite(coef0):
        raise InputError(f"coef0 is {coef0!r}: pass a finite number")
    gamma = check_gamma(gamma, width)
    degree = check_positive(degree, "degree")
    if name == "rbf":
        return gaussian_for(rows, gamma)
    return Kernel(name, gamma, degree, float(coef0))
