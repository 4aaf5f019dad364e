"""Jacobi sweeps over a set that lies side by side: entry (i, j) is a run of vectors with one matrix in each lane.

Each pair of basis vectors is turned by `boost` times its best angle, which has a closed form. A kernel turns the set
and the rows of the transposed bases in place, and returns the objective afterwards. A boost of zero only measures.
"""

import math

import numpy as np

from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.vector.lanes import Pointer, rotate
from commonsvd.kernels.cpu.vector.simd import fma, shift, splat, total, vectors

_NOISE = 1e-29  # a few roundings, squared


@kernel
def _turn_rows(basis: np.ndarray, p: int, q: int, c: float, s: float) -> None:
    for k in range(basis.shape[1]):
        basis[p, k], basis[q, k] = (
            c * basis[p, k] + s * basis[q, k],
            c * basis[q, k] - s * basis[p, k],
        )


@kernel
def _phase(real: float, imaginary: float, noise: float) -> float:
    """The argument of a complex number, or zero if turning it to the real axis would gain only rounding."""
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
    """With z = x + iy, x⁴ + y⁴ is a constant plus Re z⁴/4. Vector p owns `runs` runs of `length`, from X + p·step."""
    for p in range(len(basis) - 1):
        for q in range(p + 1, len(basis)):
            x, y = shift(X, p * step), shift(X, q * step)
            even = odd = mixed = splat(X, 0)
            for run in range(runs):
                for k in range(run * pitch, run * pitch + length):
                    u, v = (x[k] - y[k]) * (x[k] + y[k]), x[k] * y[k]
                    even, odd, mixed = fma(u, u, even), fma(v, v, odd), fma(u, v, mixed)
            plus, minus = total(even), 4 * total(odd)
            angle = (
                boost
                / 4
                * _phase(
                    plus - minus, 4 * total(mixed), 1e-20 * (plus + minus) + _NOISE
                )
            )
            if angle != 0:
                c, s = math.cos(angle), math.sin(angle)
                _turn_rows(basis, p, q, c, s)
                for run in range(runs):
                    rotate(
                        shift(x, run * pitch),
                        shift(y, run * pitch),
                        length,
                        splat(X, c),
                        splat(X, s),
                    )


@kernel
def quartic_sweep(
    stack: np.ndarray, left: np.ndarray, right: np.ndarray, boost: float
) -> float:
    """For −Σc⁴."""
    (n, m, length, _), X = stack.shape, vectors(stack)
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
        u, v = fma(splat(a, -sign), d[k], a[k]), fma(splat(a, sign), b[k], c[k])
        even, odd, mixed, size = (
            fma(u, u, even),
            fma(v, v, odd),
            fma(u, v, mixed),
            fma(a[k], a[k], size),
        )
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
    """For the off-diagonal energy of symmetric matrices under U = V. Only the lower triangle is used."""
    (n, _, length, _), X = stack.shape, vectors(stack)
    row = n * length
    for p in range(n - 1 if boost else 0):
        for q in range(p + 1, n):
            a, b, d = (
                shift(X, p * (row + length)),
                shift(X, q * row + p * length),
                shift(X, q * (row + length)),
            )
            angle = boost / 4 * _squared_phase(a, d, b, b, length, 1.0)
            if angle == 0:
                continue
            _turn_rows(left, p, q, math.cos(angle), math.sin(angle))
            c, s = splat(X, math.cos(angle)), splat(X, math.sin(angle))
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
            for k in range(length):
                top, side, under, bottom = (
                    c * a[k] + s * b[k],
                    c * b[k] + s * d[k],
                    c * b[k] - s * a[k],
                    c * d[k] - s * b[k],
                )
                a[k], b[k], d[k] = (
                    c * top + s * side,
                    c * under + s * bottom,
                    c * bottom - s * under,
                )
    value = 0.0
    for i in range(n):
        value += 2 * _energy(shift(X, i * row), i * length)
    return value


@kernel
def two_sided_sweep(
    stack: np.ndarray, left: np.ndarray, right: np.ndarray, boost: float
) -> float:
    """For the off-diagonal energy of square or tall matrices, with U and V apart.

    A 2×2 block is a rotation plus a reflection. The first turns by the difference of the two angles, and the second by
    their sum, so each can be set alone.
    """
    (n, m, length, _), X = stack.shape, vectors(stack)
    row = m * length
    for p in range(m if boost else 0):
        for q in range(p + 1, n):
            a, c = shift(X, p * (row + length)), shift(X, q * row + p * length)
            if q < m:
                b, d = shift(X, p * row + q * length), shift(X, q * (row + length))
                both, apart = (
                    _squared_phase(a, d, b, c, length, 1.0),
                    _squared_phase(a, d, b, c, length, -1.0),
                )
                cosine, sine = (
                    math.cos(boost / 4 * (both - apart)),
                    math.sin(boost / 4 * (both - apart)),
                )
                _turn_rows(right, p, q, cosine, sine)
                for i in range(n):
                    x, y = (
                        shift(X, i * row + p * length),
                        shift(X, i * row + q * length),
                    )
                    rotate(x, y, length, splat(X, cosine), splat(X, sine))
            else:
                both = apart = _squared_phase(a, a, c, c, length, 0.0)
            cosine, sine = (
                math.cos(boost / 4 * (both + apart)),
                math.sin(boost / 4 * (both + apart)),
            )
            _turn_rows(left, p, q, cosine, sine)
            rotate(
                shift(X, p * row),
                shift(X, q * row),
                row,
                splat(X, cosine),
                splat(X, sine),
            )
    value = _energy(shift(X, m * row), (n - m) * row)
    for i in range(m):
        value += _energy(shift(X, i * row), i * length)
        value += _energy(shift(X, i * row + (i + 1) * length), (m - i - 1) * length)
    return value
