"""Kernel principal components, by the cheapest route that reaches the tolerance."""

import warnings
from typing import Any

import numpy as np

from commonsvd.engine.memory import available_memory, format_bytes
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.engine.thresholds import EXACT_ROWS, FALLBACK_ROWS
from commonsvd.errors import AccuracyWarning
from commonsvd.kernels.arrays import Array, to_numpy
from commonsvd.linalg.kernel_pca.exact import from_matrix
from commonsvd.linalg.kernel_pca.features import (
    FeatureKernel,
    feature_count,
    from_features,
    linear_components,
)
from commonsvd.linalg.kernel_pca.fitted_components import KernelComponents
from commonsvd.linalg.kernel_pca.functions import Kernel
from commonsvd.linalg.kernel_pca.projected import from_landmarks
from commonsvd.linalg.products.dense import EPSILON, epsilon
from commonsvd.linalg.products.operators import exact_products, gathered
from commonsvd.linalg.products.sparse_operator import sparse_source
from commonsvd.linalg.svd.subspaces import Stopping

FEW_FEATURES = 300  # up to here, and to a twentieth of the rows, QR of the features is the quickest route
MOST_FEATURES = 3000  # and up to here it is taken when the kernel matrix, which squares them, has too few digits
_UNREACHABLE, _FULL_PRECISION = (
    1e-14,
    1e-9,
)  # so small a tol asks for what rounding allows, and is content with this
_SUMS = (
    1024 * EPSILON
)  # the rounding of long sums, which affects even the largest eigenvalue
_DOMINANT = 1e8  # a row's squared length, over the usual one, at which its rounding can hide components


def kernel_pca(
    rows: Source | Any,
    kernel: Kernel,
    count: int | None,
    stopping: Stopping,
    memory: float,
) -> KernelComponents:
    """For a repeatable source of known length or a checked CSR matrix. Without `count`, all positive components."""
    size, width = (
        (rows.length or 0, rows.item_shape[0])
        if isinstance(rows, Source)
        else rows.shape
    )
    features = feature_count(kernel, width)
    has_constant = kernel.name == "poly" and kernel.coef0 > 0
    most = min(
        count or size, size - 1, features - has_constant
    )  # components that centring can leave
    limit = None
    if kernel.name == "linear":
        found = linear_components(rows, count, stopping)
    elif isinstance(rows, Source) and features <= min(FEW_FEATURES, size / 20):
        found = from_features(rows, kernel, count)
    else:
        if (
            count
            and size > EXACT_ROWS
            and kernel.is_definite
            and isinstance(rows, Source)
        ):
            found, limit = _of_many_rows(rows, kernel, count, stopping, memory)
        else:
            found = _of_all_entries(rows, kernel, count, stopping, memory)
        falls_short = found.error > stopping.tol or np.count_nonzero(found.roots) < most
        if (
            falls_short
            and features <= MOST_FEATURES
            and not isinstance(found.expansion.kernel, FeatureKernel)
        ):
            found = from_features(_as_source(rows), kernel, count)
    if kernel.name in ("poly", "precomputed") and np.count_nonzero(found.roots) < most:
        _warn_if_dominated(
            _as_source(rows), kernel, isinstance(found.expansion.kernel, FeatureKernel)
        )
    _review(found, stopping.tol, limit)
    found.error += (
        _SUMS + epsilon(rows.dtype) / 2
    )  # the eigenvalues are given out in the rows' precision
    return found


def _of_many_rows(
    source: Source, kernel: Kernel, count: int, stopping: Stopping, memory: float
) -> tuple[KernelComponents, float | None]:
    """By landmarks, or by a safer route if they fall short. With it comes `memory`, if there was no safer route."""
    size, width = source.length or 0, source.item_shape[0]
    has_features = feature_count(kernel, width) <= MOST_FEATURES
    last_resort = not has_features and not _tiles_can_follow(size, width, count)
    if (
        found := from_landmarks(source, kernel, count, stopping, memory, last_resort)
    ) is not None:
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
    """They hold the rows in four forms, and a few hundred Lanczos vectors."""
    return (
        size <= FALLBACK_ROWS
        and 8 * size * (4 * width + 6 * count + 400) < available_memory()
    )


def _warn_if_dominated(source: Source, kernel: Kernel, unsquared: bool) -> None:
    def entries(chunk: Chunk) -> Array:
        return (
            kernel.diagonal(chunk.values)
            if kernel.is_definite
            else abs(chunk.values.diagonal(chunk.start))
        )

    diagonal = to_numpy(source.map(entries, (), dtype=np.float64))
    dominant = _DOMINANT**2 if unsquared else _DOMINANT
    if diagonal.max() > dominant * np.median(diagonal) > 0:
        message = (
            f"row {diagonal.argmax()} is so far out that its rounding may hide components, which are given as zero: "
            "correct it or leave it out"
        )
        warnings.warn(message, AccuracyWarning, stacklevel=6)


def _review(found: KernelComponents, tol: float, memory: float | None) -> None:
    """Warn of what no route could mend. `memory` is given if it was the limit."""
    if found.error > (_FULL_PRECISION if tol <= _UNREACHABLE else tol):
        cause = (
            "rounding, or max_iter,"
            if memory is None
            else f"the memory budget of {format_bytes(memory)}"
        )
        remedy = (
            "ask for fewer components"
            if memory is None
            else "raise memory, or lower gamma"
        )
        message = f"{cause} allows eigenvalues only within {found.error:.1e} of the truth, not tol={tol:g}: {remedy}"
        warnings.warn(message, AccuracyWarning, stacklevel=6)
    if len(found.scores) > 1 and not (found.roots.any() or found.negative):
        message = "the kernel tells no two rows apart, so all scores are zero: if the rows differ, standardise them"
        warnings.warn(message, AccuracyWarning, stacklevel=6)
    if found.negative:
        message = (
            f"the kernel is not positive definite: its negative part is left out, with eigenvalues down to at least "
            f"{found.negative:.3g} beside a largest of {found.roots[0] ** 2:.3g}"
        )
        warnings.warn(message, AccuracyWarning, stacklevel=6)
