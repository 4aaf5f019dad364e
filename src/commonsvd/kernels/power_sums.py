"""One chunk's part of L = Σ w (A Aᴴ)^p and R = Σ w (Aᴴ A)^p, at any scale of A and w.

Weights come as base-2 logarithms and the sums carry a base-2 exponent, so nothing
overflows.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from commonsvd.kernels.arrays import (
    Array,
    double,
    is_complex,
    is_tensor,
    like,
    namespace,
    numpy_dtype,
    real_dtype,
    to_numpy,
)
from commonsvd.kernels.factors import StackFactors, factorise
from commonsvd.kernels.gpu import fused
from commonsvd.kernels.products import product_sums, side_sum, squared_norms
from commonsvd.kernels.scaling import balance, in_range, safe_range

# A power, or a function from singular values (rank, K) to the terms that replace σ^2p.
Power: TypeAlias = float | Callable[[np.ndarray], np.ndarray]

# Rounding leaves a singular value that should be zero below 2·eps·σ₁.
_NOISE = 2.0
# It is known for rounding by a gap of this ratio above it.
_GAP = 1e3
# float32 leaves three digits of a singular value at this share of σ₁.
_FAINT = 1e-4
# Random matrices have a smaller part of such values, and so few do not affect the sums.
_FAINT_PART = 0.002
# Beyond this ratio of the sides, QR costs less than the sum that is not wanted.
_LONG_SIDE_RATIO = 4
# Up to this side, Jacobi on the real form of twice the size beats LAPACK.
_EMBEDDED_SIDE = 32


class PowerSums(NamedTuple):
    left: Any  # an array, or None if only the other side was asked for
    right: Any
    traces: Array  # what each matrix adds to the trace of either sum
    exponent: float  # all three are in units of 2^exponent


def power_sums(
    A: Array,
    log_weights: Array | None,
    p: Power,
    compiled: bool,
    stored: Any = None,
    side: int | None = None,
) -> PowerSums:
    """The chunk's sums. `stored` is the data's dtype, if A was widened.

    With `side` 0 only L is made, and with 1 only R. Raises `NotFiniteError` if A holds
    NaN or infinity.
    """
    if log_weights is not None:
        log_weights = like(log_weights, A, np.float64)
    if p == 1:
        return _through_products(A, log_weights, compiled, side)
    if side is not None:
        stored = stored or numpy_dtype(A)
        sums = power_sums(_shortened(A, side), log_weights, p, compiled, stored)
        return sums._replace(left=None) if side else sums._replace(right=None)
    is_small = max(A.shape[1:]) <= _EMBEDDED_SIDE
    if compiled and is_small and is_complex(A) and not callable(p):
        return _through_real_form(A, log_weights, p, stored)
    if p == 0.5 and fused.prefers_polar(A):
        return _through_polar(A, log_weights)
    factors, roots, exponent = weighted_factors(A, log_weights, p, compiled, stored)
    left, right = factors.sums(roots)
    traces = namespace(roots).einsum("ij,ij->j", roots, roots)
    return PowerSums(left, right, traces, exponent)


def _through_real_form(
    A: np.ndarray, log_weights: Array | None, p: float, stored: Any
) -> PowerSums:
    """By the kernels for real matrices: [[X, −Y], [Y, X]] multiplies as X + iY does."""
    count, n, m = A.shape
    real = np.empty((count, 2 * n, 2 * m), A.real.dtype)
    real[:, :n, :m] = real[:, n:, m:] = A.real
    real[:, n:, :m] = A.imag
    np.negative(A.imag, out=real[:, :n, m:])
    sums = power_sums(real, log_weights, p, True, stored and real_dtype(stored))
    left, right = _complex_form(sums.left), _complex_form(sums.right)
    return PowerSums(left, right, sums.traces / 2, sums.exponent)


def _complex_form(real: np.ndarray) -> np.ndarray:
    n = len(real) // 2
    return (real[:n, :n] + real[n:, n:] + 1j * (real[n:, :n] - real[:n, n:])) / 2


def _shortened(A: Array, side: int) -> Array:
    """Matrices with the same terms on this side, and no long other side."""
    kept = A.shape[1 + side]
    if A.shape[2 - side] <= _LONG_SIDE_RATIO * kept:
        return A
    rows = double(A if side else A.mT)
    if is_tensor(A):
        _, triangles = namespace(A).linalg.qr(rows, mode="r")
    else:
        triangles = np.linalg.qr(rows, mode="r")
    if side:
        return triangles
    return triangles.mT if is_tensor(A) else np.ascontiguousarray(triangles.mT)


def _through_products(
    A: Array, log_weights: Array | None, compiled: bool, side: int | None
) -> PowerSums:
    """The sums for p = 1: of A as it is, or if that went out of range, of A scaled."""
    sums, norms = _products(A, log_weights, compiled, side)
    if in_range(A, norms):
        low, _ = safe_range(A)
        if log_weights is None or float(sums.traces.max()) > low:
            return sums
    A, exponents = balance(A)
    log_scales = 2 * exponents
    if log_weights is not None:
        log_scales = log_scales + log_weights
    return _products(A, log_scales, compiled, side)[0]


def without_rounding(
    values: Array, side: int, p: Power, dtype: Any, stored: Any = None
) -> Array:
    """Singular values (rank, K), found in `dtype`, with zeros for mere rounding."""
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
) -> tuple[StackFactors, Array, float]:
    """Each matrix's factors, the roots of their weighted terms, and the exponent."""
    xp = namespace(A)
    dtype = numpy_dtype(A)
    scaled, norms, exponents = _within_range(A)
    factors = factorise(scaled, norms, 0.0 if callable(p) else p, compiled)
    is_delicate = real_dtype(dtype) == np.float32 and _magnifies_rounding(p)
    if is_delicate and _many_are_faint(factors.values):
        return weighted_factors(double(A), log_weights, p, compiled, dtype)
    largest = xp.max(factors.values, axis=0)
    values = without_rounding(factors.values, max(A.shape[1:]), p, dtype, stored)
    if callable(p):
        # The function's terms take the place of σ, whose own power is then ½.
        with np.errstate(over="ignore"):
            unscaled = like(values, A, np.float64) * 2.0**exponents
            values = like(p(to_numpy(unscaled)), A, np.float64)
        p = 0.5
        exponents = 0.0
        largest = xp.max(values, axis=0)
    if log_weights is None and isinstance(exponents, float):
        # One scale serves all matrices, which saves a logarithm each.
        top = float(largest.max()) or 1.0
        return factors, _raised(values / top, p, compiled), 2 * p * math.log2(top)
    gains, exponent = _gains(largest, exponents, log_weights, p)
    shares = values / xp.where(largest > 0, largest, 1.0)
    roots = _raised(shares, p, compiled) * like(gains, values)
    return factors, roots, exponent


def _raised(shares: Array, p: float, compiled: bool) -> Array:
    """Numbers from 0 to 1 to the power p. They may be overwritten."""
    if p == 0.5 or not compiled or is_tensor(shares):
        return shares**p
    from commonsvd.kernels.cpu.elementary import raise_to

    shares = np.ascontiguousarray(shares)
    raise_to(shares.reshape(-1), p)
    return shares


def _through_polar(A: Array, log_weights: Array | None) -> PowerSums:
    from commonsvd.kernels.polar import root_sums

    A, norms, exponents = _within_range(A)
    sizes = norms**0.5
    gains, exponent = _gains(sizes, exponents, log_weights, 0.5)
    weights = gains**2 / namespace(A).where(sizes > 0, sizes, 1.0)
    left, right, traces = root_sums(A, norms, weights)
    return PowerSums(left, right, traces, exponent)


def _within_range(A: Array) -> tuple[Array, Array, Array]:
    """The matrices, scaled if need be, their squared norms, and their exponents."""
    norms = squared_norms(A)
    if in_range(A, norms):
        return A, norms, 0.0
    A, exponents = balance(A)
    return A, squared_norms(A), exponents


def _gains(
    sizes: Array, exponents: Array, log_weights: Array | None, p: float
) -> tuple[Array, float]:
    """√(w·size^2p) relative to the largest, and the exponent of that one's square."""
    with np.errstate(divide="ignore"):
        log_sizes = namespace(sizes).log2(like(sizes, sizes, np.float64))
        logs = 2 * p * (log_sizes + exponents)
    if log_weights is not None:
        logs = logs + log_weights
    return relative_roots(logs)


def relative_roots(logs: Array) -> tuple[Array, float]:
    """√(2^logs) relative to the largest, and that largest logarithm."""
    top = float(logs.max())
    top = top if top > -math.inf else 0.0
    return namespace(logs).exp((logs - top) * (math.log(2) / 2)), top


def _products(
    A: Array, log_weights: Array | None, compiled: bool, side: int | None
) -> tuple[PowerSums, Array]:
    """The sums for p = 1, and the squared norms that tell whether to trust them."""
    roots = None
    exponent = 0.0
    if log_weights is not None:
        roots, exponent = relative_roots(log_weights)
    found: Any = None
    if side is not None:
        total, norms = side_sum(A, roots, side)
        found = (None, total, norms) if side else (total, None, norms)
    elif fused.fits_products(A):
        from commonsvd.kernels.gpu import vetted

        found = vetted.product_sums(A, roots)
    if found is None:
        found = product_sums(A, roots, compiled)
    left, right, norms = found
    with np.errstate(invalid="ignore"):
        traces = norms if roots is None else norms * roots**2
    return PowerSums(left, right, traces, exponent), norms
