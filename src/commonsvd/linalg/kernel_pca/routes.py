"""Kernel principal components, by the cheapest route that reaches the tolerance."""

import warnings
from typing import Any

import numpy as np

from commonsvd.engine.device import exact_products
from commonsvd.engine.memory import available_memory, format_bytes
from commonsvd.engine.sources.resident import gathered
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.engine.sources.sparse import sparse_source
from commonsvd.engine.thresholds import EXACT_ROWS, FALLBACK_ROWS
from commonsvd.errors import AccuracyWarning
from commonsvd.kernels.arrays import Array, to_numpy
from commonsvd.linalg.kernel_pca.exact import from_matrix
from commonsvd.linalg.kernel_pca.features import (
    feature_count,
    from_features,
    linear_components,
)
from commonsvd.linalg.kernel_pca.fitted_components import KernelComponents
from commonsvd.linalg.kernel_pca.functions import Kernel, table_shape
from commonsvd.linalg.kernel_pca.projected import from_landmarks
from commonsvd.linalg.products.dense import EPSILON, epsilon
from commonsvd.linalg.svd.subspaces import Stopping

# Up to so many features, with so many rows for each, their QR is the quickest route.
FEW_FEATURES = 300
_ROWS_A_FEATURE = 20
# Up to here it is taken when the kernel matrix, which squares them, has too few digits.
MOST_FEATURES = 3000

# So small a tolerance asks for what rounding allows, and is content with the second.
_UNREACHABLE = 1e-14
_FULL_PRECISION = 1e-9
# The rounding of long sums, which affects even the largest eigenvalue.
_SUM_ROUNDING = 1024 * EPSILON
# A row's squared length, over the usual one, at which its rounding can hide components.
_DOMINANT = 1e8
_USER_FRAME = 6  # from a function that `kernel_pca` calls to the caller of `fit`


def kernel_pca(
    rows: Source | Any,
    kernel: Kernel,
    count: int | None,
    stopping: Stopping,
    memory: float,
) -> KernelComponents:
    """The components of a repeatable source of known length, or of checked CSR rows.

    Without `count`, all positive components are found.
    """
    size, width = table_shape(rows)
    features = feature_count(kernel, width)
    has_constant = kernel.name == "poly" and kernel.coef0 > 0
    # The components that centring can leave.
    possible = min(count or size, size - 1, features - has_constant)
    is_source = isinstance(rows, Source)

    binding_memory = None
    if kernel.name == "linear":
        found = linear_components(rows, count, stopping)
    elif is_source and features <= min(FEW_FEATURES, size / _ROWS_A_FEATURE):
        found = from_features(rows, kernel, count)
    else:
        if is_source and count and size > EXACT_ROWS and kernel.is_definite:
            found, binding_memory = _of_many_rows(rows, kernel, count, stopping, memory)
        else:
            found = _of_all_entries(rows, kernel, count, stopping, memory)
        has_fewer = np.count_nonzero(found.roots) < possible
        falls_short = found.error > stopping.tol or has_fewer
        if falls_short and features <= MOST_FEATURES and found.route != "features":
            found = from_features(_as_source(rows), kernel, count)

    is_unbounded = kernel.name in ("poly", "precomputed")
    if is_unbounded and np.count_nonzero(found.roots) < possible:
        _warn_if_dominated(_as_source(rows), kernel, found.route == "features")
    _warn_if_inaccurate(found, stopping.tol, binding_memory)
    _warn_if_degenerate(found)
    # The eigenvalues are given out in the rows' precision.
    found.error += _SUM_ROUNDING + epsilon(rows.dtype) / 2
    return found


def _of_many_rows(
    source: Source, kernel: Kernel, count: int, stopping: Stopping, memory: float
) -> tuple[KernelComponents, float | None]:
    """By landmarks, or by a safer route if they fall short.

    With the components comes `memory`, if there was no safer route.
    """
    size, width = table_shape(source)
    has_features = feature_count(kernel, width) <= MOST_FEATURES
    last_resort = not has_features and not _tiles_can_follow(size, width, count)
    found = from_landmarks(source, kernel, count, stopping, memory, last_resort)
    if found is not None:
        return found, memory if last_resort else None
    if has_features:
        return from_features(source, kernel, count), None
    return _of_all_entries(source, kernel, count, stopping, memory), None


def _of_all_entries(
    rows: Source | Any,
    kernel: Kernel,
    count: int | None,
    stopping: Stopping,
    memory: float,
) -> KernelComponents:
    values = gathered(rows) if isinstance(rows, Source) else rows
    with exact_products(values):
        return from_matrix(values, kernel, count, stopping, memory)


def _as_source(rows: Source | Any) -> Source:
    return rows if isinstance(rows, Source) else sparse_source(rows, "X")


def _tiles_can_follow(size: int, width: int, count: int) -> bool:
    """Whether the route of tiles would fit in time and memory."""
    # It holds the rows in four forms, and a few hundred Lanczos vectors.
    columns = 4 * width + 6 * count + 400
    return size <= FALLBACK_ROWS and 8 * size * columns < available_memory()


def _warn_if_dominated(source: Source, kernel: Kernel, unsquared: bool) -> None:
    """Warn of a row whose rounding hides the others. Features allow twice the range."""

    def diagonal_of(chunk: Chunk) -> Array:
        if kernel.is_definite:
            return kernel.diagonal(chunk.values)
        return abs(chunk.values.diagonal(chunk.start))

    diagonal = to_numpy(source.map(diagonal_of, (), dtype=np.float64))
    dominant = _DOMINANT**2 if unsquared else _DOMINANT
    if diagonal.max() > dominant * np.median(diagonal) > 0:
        message = (
            f"row {diagonal.argmax()} is so far out that its rounding may hide "
            "components, which are given as zero: correct it or leave it out"
        )
        warnings.warn(message, AccuracyWarning, stacklevel=_USER_FRAME)


def _warn_if_inaccurate(
    found: KernelComponents, tol: float, memory: float | None
) -> None:
    """Warn if no route reached `tol`. `memory` is given if it was the limit."""
    allowed = _FULL_PRECISION if tol <= _UNREACHABLE else tol
    if not found.error > allowed:
        return
    if memory is None:
        cause = "rounding, or max_iter,"
        remedy = "ask for fewer components"
    else:
        cause = f"the memory budget of {format_bytes(memory)}"
        remedy = "raise memory, or lower gamma"
    message = (
        f"{cause} allows eigenvalues only within {found.error:.1e} of the truth, "
        f"not tol={tol:g}: {remedy}"
    )
    warnings.warn(message, AccuracyWarning, stacklevel=_USER_FRAME)


def _warn_if_degenerate(found: KernelComponents) -> None:
    """Warn of a kernel matrix that is indefinite, or zero once it is centred."""
    if found.negative:
        message = (
            "the kernel is not positive definite: its negative part is left out, "
            f"with eigenvalues down to at least {found.negative:.3g} "
            f"beside a largest of {found.roots[0] ** 2:.3g}"
        )
        warnings.warn(message, AccuracyWarning, stacklevel=_USER_FRAME)
    elif len(found.scores) > 1 and not found.roots.any():
        message = (
            "the kernel tells no two rows apart, so all scores are zero: "
            "if the rows differ, standardise them"
        )
        warnings.warn(message, AccuracyWarning, stacklevel=_USER_FRAME)
