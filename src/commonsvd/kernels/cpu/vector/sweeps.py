"""Jacobi sweeps over a set that lies side by side, one matrix in each lane.

Entry (i, j) of the set is a run of vectors. Each pair of basis vectors is turned by
`boost` times its best angle, which has a closed form. A kernel turns the set and the
rows of the transposed bases in place, and returns the objective afterwards. A boost of
zero only measures.
"""

import math

import numpy as np

from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.vector.lanes import Pointer, rotate
from commonsvd.kernels.cpu.vector.simd import fma, shift, splat, total, vectors

_NOISE = 1e-29  # a few roundings, squared
_QUARTIC_NOISE = 1e-20  # of the sum of fourth powers: smaller gains are ignored


@kernel
def _turn_rows(basis: np.ndarray, p: int, q: int, c: float, s: float) -> None:
    for k in range(basis.shape[1]):
        new_p = c * basis[p, k] + s * basis[q, k]
        new_q = c * basis[q, k] - s * basis[p, k]
        basis[p, k] = new_p
        basis[q, k] = new_q


@kernel
def _phase(real: float, imaginary: float, noise: float) -> float:
    """The argument of a complex number; zero if turning it gains only rounding."""
    return (
        math.atan2(imaginary, real)
        if real < -noise or imaginary * imaginary > noise * (real + noise)
        else 0.0
    )


@kernel(forceinline=True)
def _quartic_side(
    X: Pointer,
    step: int,
    runs: int,
    pitch: int,
    length: int,
    basis: np.ndarray,
    boost: float,
) -> None:
    """With z = x + iy, x⁴ + y⁴ is a constant plus Re z⁴/4.

    Vector p owns `runs` runs of `length`, from X + p·step.
    """
    for p in range(len(basis) - 1):
        for q in range(p + 1, len(basis)):
            x = shift(X, p * step)
            y = shift(X, q * step)
            even = odd = mixed = splat(X, 0)
            for run in range(runs):
                for k in range(run * pitch, run * pitch + length):
                    u = (x[k] - y[k]) * (x[k] + y[k])
                    v = x[k] * y[k]
                    even = fma(u, u, even)
                    odd = fma(v, v, odd)
                    mixed = fma(u, v, mixed)
            plus = total(even)
            minus = 4 * total(odd)
            share = boost / 4
            real = plus - minus
            imaginary = 4 * total(mixed)
            noise = _QUARTIC_NOISE * (plus + minus) + _NOISE
            angle = share * _phase(real, imaginary, noise)
            if angle != 0:
                c = math.cos(angle)
                s = math.sin(angle)
                _turn_rows(basis, p, q, c, s)
                for run in range(runs):
                    x_run = shift(x, run * pitch)
                    y_run = shift(y, run * pitch)
                    rotate(x_run, y_run, length, splat(X, c), splat(X, s))


@kernel
def quartic_sweep(
    stack: np.ndarray, left: np.ndarray, right: np.ndarray, boost: float
) -> float:
    """For −Σc⁴."""
    n, m, length, _ = stack.shape
    X = vectors(stack)
    if boost:
        _quartic_side(X, m * length, 1, 0, m * length, left, boost)
        _quartic_side(X, length, n, m * length, length, right, boost)
    value = splat(X, 0)
    for k in range(n * m * length):
        value = fma(X[k] * X[k], X[k] * X[k], value)
    return -total(value)


@kernel
def _squared_phase(
    a: Pointer, d: Pointer, b: Pointer, c: Pointer, length: int, sign: float
) -> float:
    """The argument of Σ z², for z = (a − sign·d) + i(c + sign·b)."""
    even = odd = mixed = size = splat(a, 0)
    for k in range(length):
        u = fma(splat(a, -sign), d[k], a[k])
        v = fma(splat(a, sign), b[k], c[k])
        even = fma(u, u, even)
        odd = fma(v, v, odd)
        mixed = fma(u, v, mixed)
        size = fma(a[k], a[k], size)
    return _phase(
        total(even - odd), 2 * total(mixed), _NOISE * total(size + even + odd)
    )


@kernel
def _energy(X: Pointer, count: int) -> float:
    value = splat(X, 0)
    for k in range(count):
        value = fma(X[k], X[k], value)
    return total(value)


@kernel
def symmetric_sweep(
    stack: np.ndarray, left: np.ndarray, right: np.ndarray, boost: float
) -> float:
    """For the off-diagonal energy of symmetric matrices under U = V.

    Only the lower triangle is used.
    """
    n, _, length, _ = stack.shape
    X = vectors(stack)
    row = n * length
    for p in range(n - 1 if boost else 0):
        for q in range(p + 1, n):
            # The pair's block is [[a, b], [b, d]].
            a = shift(X, p * (row + length))
            b = shift(X, q * row + p * length)
            d = shift(X, q * (row + length))
            angle = boost / 4 * _squared_phase(a, d, b, b, length, 1.0)
            if angle == 0:
                continue
            _turn_rows(left, p, q, math.cos(angle), math.sin(angle))
            c = splat(X, math.cos(angle))
            s = splat(X, math.sin(angle))
            rotate(shift(X, p * row), shift(X, q * row), p * length, c, s)
            for i in range(p + 1, n):
                if i != q:
                    rotate(
                        shift(X, i * row + p * length),
                        shift(X, max(i, q) * row + min(i, q) * length),
                        length,
                        c,
                        s,
                    )
            # The block itself turns from both sides.
            for k in range(length):
                top = c * a[k] + s * b[k]
                side = c * b[k] + s * d[k]
                under = c * b[k] - s * a[k]
                bottom = c * d[k] - s * b[k]
                new_a = c * top + s * side
                new_b = c * under + s * bottom
                new_d = c * bottom - s * under
                a[k] = new_a
                b[k] = new_b
                d[k] = new_d
    value = 0.0
    for i in range(n):
        value += 2 * _energy(shift(X, i * row), i * length)
    return value


@kernel
def two_sided_sweep(
    stack: np.ndarray, left: np.ndarray, right: np.ndarray, boost: float
) -> float:
    """For the off-diagonal energy of square or tall matrices, with U and V apart.

    A 2×2 block is a rotation plus a reflection. The first turns by the difference of
    the two angles, and the second by their sum, so each can be set alone.
    """
    n, m, length, _ = stack.shape
    X = vectors(stack)
    row = m * length
    for p in range(m if boost else 0):
        for q in range(p + 1, n):
            # The pair's block is [[a, b], [c, d]]; below the square it is a column.
            a = shift(X, p * (row + length))
            c = shift(X, q * row + p * length)
            if q < m:
                b = shift(X, p * row + q * length)
                d = shift(X, q * (row + length))
                both, apart = (
                    _squared_phase(a, d, b, c, length, 1.0),
                    _squared_phase(a, d, b, c, length, -1.0),
                )
                cosine = math.cos(boost / 4 * (both - apart))
                sine = math.sin(boost / 4 * (both - apart))
                _turn_rows(right, p, q, cosine, sine)
                for i in range(n):
                    x = shift(X, i * row + p * length)
                    y = shift(X, i * row + q * length)
                    rotate(x, y, length, splat(X, cosine), splat(X, sine))
            else:
                both = apart = _squared_phase(a, a, c, c, length, 0.0)
            cosine = math.cos(boost / 4 * (both + apart))
            sine = math.sin(boost / 4 * (both + apart))
            _turn_rows(left, p, q, cosine, sine)
            upper = shift(X, p * row)
            lower = shift(X, q * row)
            rotate(upper, lower, row, splat(X, cosine), splat(X, sine))
    value = _energy(shift(X, m * row), (n - m) * row)
    for i in range(m):
        value += _energy(shift(X, i * row), i * length)
        value += _energy(shift(X, i * row + (i + 1) * length), (m - i - 1) * length)
    return value
