"""Products over a chunk of matrices.

With `compiled`, small NumPy matrices go through the Numba kernels. Complex matrices
are conjugated wherever they are transposed.
"""

import math
from collections.abc import Callable

import numpy as np

from commonsvd.kernels.arrays import (
    Array,
    is_complex,
    is_tensor,
    like,
    namespace,
    real_dtype,
)

# The longest sides for which each kernel's working set stays in the cache. BLAS takes
# over from there.
_LANE_SIDE = 64
ROW_SUM_SIDE = 200
_ROW_PRODUCT_SIDE = 128

# Up to this many entries, the extra flops of `_flat_sums` cost less than a transpose.
_FLAT_SIZE = 128
_CACHE_BYTES = 256 << 10  # a batch that stays in a small second-level cache
_SHORT_ROW = 32  # up to here `einsum` wins, as `vecdot` calls BLAS once for each row


def _parts(array: np.ndarray) -> np.ndarray:
    """Real and imaginary parts in turn along the last axis, which is twice as long."""
    return np.ascontiguousarray(array).view(real_dtype(array.dtype))


def squared_norms(A: Array) -> Array:
    flat = A.reshape(len(A), -1)
    if is_tensor(A):
        return namespace(A).linalg.vector_norm(flat, axis=1) ** 2
    if flat.dtype.kind == "c":
        flat = _parts(flat)
    with np.errstate(over="ignore", invalid="ignore"):
        if flat.shape[1] > _SHORT_ROW:
            return np.vecdot(flat, flat)
        return np.einsum("ki,ki->k", flat, flat)


def squared_sizes(A: Array) -> Array:
    """|a|² of each entry."""
    if is_complex(A):
        return A.real * A.real + A.imag * A.imag
    return A * A


def gram(rows: Array) -> np.ndarray:
    """XᴴX for the last-axis vectors as rows of X, in double precision on the host."""
    flat = rows.reshape(-1, rows.shape[-1])
    if is_tensor(flat):
        from commonsvd.kernels.gpu.torch_products import outer_sum

        return outer_sum(flat.conj(), flat)
    if flat.dtype.kind == "c":
        # NumPy finds the symmetry, and so halves the work, only in a real product.
        sums = gram(_parts(flat))
        real = sums[::2, ::2] + sums[1::2, 1::2]
        imaginary = sums[::2, 1::2] - sums[1::2, ::2]
        return real + 1j * imaginary
    return (flat.T @ flat).astype(np.float64, copy=False)


def side_sum(A: Array, roots: Array | None, side: int) -> tuple[np.ndarray, Array]:
    """Σ r²·A Aᴴ for side 0 or Σ r²·Aᴴ A for side 1, and each ‖A‖².

    Overflow and NaN are left for the caller to find in the norms.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        norms = squared_norms(A)
        if roots is not None:
            A = A * like(roots, A)[:, None, None]
        return gram(A) if side else gram(A.mT).conj(), norms


def product_sums(
    A: Array, roots: Array | None, compiled: bool
) -> tuple[np.ndarray, np.ndarray, Array]:
    """Σ r²·A Aᴴ, Σ r²·Aᴴ A and each ‖A‖².

    Overflow and NaN are left for the caller to find in the norms.
    """
    count, n, m = A.shape
    if is_tensor(A):
        return _batched_sums(A, roots, count)
    if compiled and max(n, m) <= ROW_SUM_SIDE and is_complex(A):
        from commonsvd.kernels.cpu.vector import complex_products

        return complex_products.product_sums(A, roots)
    if compiled and max(n, m) <= ROW_SUM_SIDE:
        from commonsvd.kernels.cpu.vector import lane_products, row_products

        if max(n, m) <= _LANE_SIDE:
            return lane_products.product_sums(A, roots)
        return row_products.product_sums(A, roots)
    if n * m <= _FLAT_SIZE and count >= n * m:
        return _flat_sums(A, roots)
    # A batch is at least as large as the longer side's sum, which it must add to.
    least = math.ceil(max(n, m) / min(n, m))
    return _batched_sums(A, roots, max(_CACHE_BYTES // A[0].nbytes, least))


def _batched_sums(
    A: Array, roots: Array | None, step: int
) -> tuple[np.ndarray, np.ndarray, Array]:
    """`product_sums` by two Gram matrices for every `step` matrices."""
    count, n, m = A.shape
    dtype = complex if is_complex(A) else float
    left = np.zeros((n, n), dtype)
    right = np.zeros((m, m), dtype)
    norms = []
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, count, step):
            part = A[start : start + step]
            norms.append(squared_norms(part))
            if roots is not None:
                part = part * like(roots[start : start + step], A)[:, None, None]
            left += gram(part.mT)
            right += gram(part)
    return left.conj(), right, namespace(A).concat(norms)


def _flat_sums(
    A: np.ndarray, roots: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`product_sums` as partial traces of the flattened matrices' Gram matrix.

    That takes more flops, but no transposed copy.
    """
    count, n, m = A.shape
    with np.errstate(over="ignore", invalid="ignore"):
        flat = A.reshape(count, -1)
        if roots is not None:
            flat = flat * like(roots, A)[:, None]
        sums = gram(flat).reshape(n, m, n, m)
        left = sums.trace(axis1=1, axis2=3).conj()
        right = sums.trace(axis1=0, axis2=2)
        return left, right, squared_norms(A)


def two_sided(
    left: Array,
    A: Array,
    right: Array,
    out: np.ndarray | None = None,
    compiled: bool = False,
    check: Callable[[], None] = lambda: None,
) -> Array:
    """leftᴴ·A·right for each matrix, in `out` if that is given.

    A side that is None is left as it is. `check` is called unless A is seen to be
    finite.
    """
    if left is None or right is None:
        check()
        return _one_sided(left, A, right)
    left = like(left.conj(), A)
    right = like(right, A)
    count, n, m = A.shape
    if is_tensor(A):
        check()
        return left.T @ (A @ right)
    if out is None:
        out = np.empty((count, left.shape[1], right.shape[1]), A.dtype)
    is_small = max(n, m, *out.shape[1:]) <= _ROW_PRODUCT_SIDE
    if compiled and is_small and is_complex(A):
        return _through_parts(left, A, right, out, check)
    if compiled and is_small:
        from commonsvd.kernels.cpu.vector import row_products

        if not row_products.two_sided(left, A, right, out):
            check()
        return out
    check()
    step = max(1, _CACHE_BYTES // 2 // max(A[0].nbytes, out[0].nbytes))
    rows = np.ascontiguousarray(left.T)
    right = np.ascontiguousarray(right)
    for start in range(0, count, step):
        half = A[start : start + step].reshape(-1, m) @ right
        np.matmul(
            rows, half.reshape(-1, n, right.shape[1]), out=out[start : start + step]
        )
    return out


def _through_parts(
    left: np.ndarray,
    A: np.ndarray,
    right: np.ndarray,
    out: np.ndarray,
    check: Callable[[], None],
) -> np.ndarray:
    """leftᵀ·A·right of complex matrices, by the kernel for real ones."""
    from commonsvd.kernels.cpu.vector import row_products

    count, r, s = out.shape
    # A row's parts meet each row of `right` and that row times i, in turn.
    real_right = _parts(np.stack([right, 1j * right], axis=1)).reshape(-1, 2 * s)
    real_left = np.hstack([left.real, left.imag])
    step = max(1, _CACHE_BYTES // 2 // out[0].nbytes)
    halves = np.empty((min(step, count), 2 * r, s), A.dtype)
    for start in range(0, count, step):
        own = out[start : start + step]
        both = halves[: len(own)]
        parts = _parts(A[start : start + step])
        if not row_products.two_sided(real_left, parts, real_right, _parts(both)):
            check()
        np.multiply(both[:, r:], 1j, out=own)
        own += both[:, :r]
    return out


def _one_sided(left: Array, A: Array, right: Array) -> Array:
    if left is not None:
        return like(left.conj().T, A) @ A
    count, n, m = A.shape
    return (A.reshape(-1, m) @ like(right, A)).reshape(count, n, -1)


def sums_in_lanes(shape: tuple[int, ...], compiled: bool) -> bool:
    """Whether `kept_norms` reads such arrays once, and stores no coefficients."""
    return compiled and max(shape) <= _LANE_SIDE


def kept_norms(
    left: Array, A: Array, right: Array, compiled: bool
) -> tuple[Array, Array]:
    """Each ‖leftᴴ·A·right‖² and each ‖A‖².

    Overflow is left for the caller to find in the latter.
    """
    has_both = left is not None and right is not None
    is_plain = has_both and not is_tensor(A) and not is_complex(A)
    if is_plain and sums_in_lanes(A.shape[1:], compiled):
        from commonsvd.kernels.cpu.vector import lane_products

        return lane_products.kept_norms(like(left, A), A, like(right, A))
    with np.errstate(over="ignore", invalid="ignore"):
        coefficients = two_sided(left, A, right, compiled=compiled)
        return squared_norms(coefficients), squared_norms(A)
