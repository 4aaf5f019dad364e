"""One chunk's part of L = Σ w (A Aᵀ)^p and R = Σ w (Aᵀ A)^p, whatever the scale of A and w.

Weights come as base-2 logarithms and the sums carry a base-2 exponent, so nothing overflows.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from commonsvd.kernels.arrays import (
    Array,
    is_tensor,
    like,
    namespace,
    numpy_dtype,
    to_numpy,
)
from commonsvd.kernels.factors import Factors, factorise
from commonsvd.kernels.gpu import fused
from commonsvd.kernels.products import product_sums, squared_norms
from commonsvd.kernels.scaling import balance, in_range, safe_range

# A power, or a function from singular values (rank, K) to the terms that replace σ^2p.
Power: TypeAlias = float | Callable[[np.ndarray], np.ndarray]

# Rounding leaves a singular value that should be zero below 2·eps·σ₁. It is known for rounding by the gap above it.
_NOISE, _GAP = 2.0, 1e3
_FAINT = 1e-4  # float32 leaves three digits of a singular value at this share of σ₁
_FAINT_PART = 0.002  # random matrices have fewer such values than this, and so few have no effect on the sums


class PowerSums(NamedTuple):
    left: np.ndarray
    right: np.ndarray
    traces: Array  # what each matrix adds to the trace of either sum
    exponent: float  # all three are in units of 2^exponent


def power_sums(
    A: Array, log_weights: Array | None, p: Power, compiled: bool, stored: Any = None
) -> PowerSums:
    """`stored` is the data's dtype, if A was widened. Raises `NotFiniteError` if A holds NaN or infinity."""
    if log_weights is not None:
        log_weights = like(log_weights, A, np.float64)
    if p == 0.5 and fused.prefers_polar(A):
        return _through_polar(A, log_weights)
    if p != 1:
        factors, roots, exponent = weighted_factors(A, log_weights, p, compiled, stored)
        return PowerSums(
            *factors.sums(roots),
            namespace(roots).einsum("ij,ij->j", roots, roots),
            exponent,
        )
    sums, norms = _products(A, log_weights, compiled)
    if in_range(A, norms) and (
        log_weights is None or float(sums.traces.max()) > safe_range(A)[0]
    ):
        return sums
    A, exponents = balance(A)
    return _products(
        A, 2 * exponents + (0 if log_weights is None else log_weights), compiled
    )[0]


def without_rounding(
    values: Array, side: int, p: Power, dtype: Any, stored: Any = None
) -> Array:
    """Singular values (rank, K), found in `dtype`, with zeros in place of those that are rounding."""
    xp = namespace(values)
    largest = xp.max(values, axis=0)
    values = values * (values > side * float(np.finfo(dtype).eps) * largest)
    if stored is None or stored == dtype or not _magnifies_rounding(p):
        return values
    noise = _NOISE * float(np.finfo(stored).eps) * largest
    no_gap = xp.any((values > noise) & (values < _GAP * noise), axis=0)
    return values * ((values > noise) | no_gap)


def _magnifies_rounding(p: Power) -> bool:
    return callable(p) or p < 0.5


def _many_are_faint(values: Array) -> bool:
    faint = values < _FAINT * namespace(values).max(values, axis=0)
    return int(faint.sum()) > _FAINT_PART * math.prod(values.shape)


def weighted_factors(
    A: Array, log_weights: Array | None, p: Power, compiled: bool, stored: Any = None
) -> tuple[Factors, Array, float]:
    """Each matrix's factors, the square roots of the weighted terms that go with them, and the terms' exponent."""
    xp, dtype = namespace(A), numpy_dtype(A)
    scaled, norms, exponents = _within_range(A)
    factors = factorise(scaled, norms, 0.0 if callable(p) else p, compiled)
    if (
        dtype == np.float32
        and _magnifies_rounding(p)
        and _many_are_faint(factors.values)
    ):
        return weighted_factors(like(A, A, np.float64), log_weights, p, compiled, dtype)
    largest = xp.max(factors.values, axis=0)
    values = without_rounding(factors.values, max(A.shape[1:]), p, dtype, stored)
    if callable(p):
        with np.errstate(over="ignore"):
            values = like(
                p(to_numpy(like(values, A, np.float64) * 2.0**exponents)), A, np.float64
            )
        p, exponents, largest = 0.5, 0.0, xp.max(values, axis=0)
    if log_weights is None and isinstance(
        exponents, float
    ):  # one scale serves all, which saves a logarithm each
        top = float(largest.max()) or 1.0
        return factors, _raised(values / top, p, compiled), 2 * p * math.log2(top)
    gains, exponent = _gains(largest, exponents, log_weights, p)
    return (
        factors,
        _raised(values / xp.where(largest > 0, largest, 1.0), p, compiled)
        * like(gains, values),
        exponent,
    )


def _raised(shares: Array, p: float, compiled: bool) -> Array:
    if p == 0.5 or not compiled or is_tensor(shares):
        return shares**p
    from commonsvd.kernels.cpu.elementary import raise_to

    raise_to((shares := np.ascontiguousarray(shares)).reshape(-1), p)
    return shares


def _through_polar(A: Array, log_weights: Array | None) -> PowerSums:
    from commonsvd.kernels.polar import root_sums

    A, norms, exponents = _within_range(A)
    sizes = norms**0.5
    gains, exponent = _gains(sizes, exponents, log_weights, 0.5)
    return PowerSums(
        *root_sums(A, norms, gains**2 / namespace(A).where(sizes > 0, sizes, 1.0)),
        exponent,
    )


def _within_range(A: Array) -> tuple[Array, Array, Array]:
    """The matrices, scaled if they need it; their squared norms; and the exponents that were taken out."""
    if in_range(A, norms := squared_norms(A)):
        return A, norms, 0.0
    A, exponents = balance(A)
    return A, squared_norms(A), exponents


def _gains(
    sizes: Array, exponents: Array, log_weights: Array | None, p: float
) -> tuple[Array, float]:
    """√(w·size^2p) for each matrix relative to the largest, and the exponent of that largest's square."""
    with np.errstate(divide="ignore"):
        logs = (
            2 * p * (namespace(sizes).log2(like(sizes, sizes, np.float64)) + exponents)
        )
    return relative_roots(logs if log_weights is None else logs + log_weights)


def relative_roots(logs: Array) -> tuple[Array, float]:
    """√(2^logs) relative to the largest, and that largest logarithm."""
    top = float(logs.max())
    top = top if top > -math.inf else 0.0
    return namespace(logs).exp((logs - top) * (math.log(2) / 2)), top


def _products(
    A: Array, log_weights: Array | None, compiled: bool
) -> tuple[PowerSums, Array]:
    roots, exponent = (
        (None, 0.0) if log_weights is None else relative_roots(log_weights)
    )
    found = None
    if fused.fits_products(A):
        from commonsvd.kernels.gpu import vetted

        found = vetted.product_sums(A, roots)
    left, right, norms = found or product_sums(A, roots, compiled)
    with np.errstate(invalid="ignore"):
        return PowerSums(
            left, right, norms if roots is None else norms * roots**2, exponent
        ), norms
