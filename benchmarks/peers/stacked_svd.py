"""The SVD of each matrix of a stack, by a plain loop of one-sided Jacobi rotations
in Numba.
"""

from functools import cache

import numpy as np
from numba import njit

from benchmarks.peers.threads import on_threads, slices


@cache
def _compiled(n, m):  # noqa: C901  (the peer is one plain loop, as a user writes it)
    """The sides are constants, so that the compiler can unroll the loops."""

    @njit(fastmath=True, nogil=True, error_model="numpy")
    def decompose(A, U, S, Vh, tolerance):  # noqa: C901
        work = np.empty(
            (m, n + m), A.dtype
        )  # a column of the matrix, then one of V, in each row
        norms = np.empty(m, A.dtype)
        for k in range(len(A)):
            for p in range(m):
                for i in range(n):
                    work[p, i] = A[k, i, p]
                for i in range(m):
                    work[p, n + i] = i == p
            for _ in range(30):
                turned = False
                for p in range(m):
                    for q in range(p + 1, m):
                        first, second, mixed = 0.0, 0.0, 0.0
                        for i in range(n):
                            first += work[p, i] * work[p, i]
                            second += work[q, i] * work[q, i]
                            mixed += work[p, i] * work[q, i]
                        if mixed * mixed <= tolerance * tolerance * first * second:
                            continue
                        turned = True
                        gap = second - first
                        tan = (
                            2
                            * mixed
                            / (
                                gap
                                + np.copysign(
                                    np.sqrt(gap * gap + 4 * mixed * mixed), gap
                                )
                            )
                        )
                        cos = 1 / np.sqrt(1 + tan * tan)
                        sin = cos * tan
                        for i in range(n + m):
                            x, y = work[p, i], work[q, i]
                            work[p, i] = cos * x - sin * y
                            work[q, i] = sin * x + cos * y
                if not turned:
                    break
            for p in range(m):
                square = 0.0
                for i in range(n):
                    square += work[p, i] * work[p, i]
                norms[p] = np.sqrt(square)
            for place in range(m):
                p = norms.argmax()
                S[k, place] = norms[p]
                for i in range(n):
                    U[k, i, place] = work[p, i] / norms[p]
                for i in range(m):
                    Vh[k, place, i] = work[p, n + i]
                norms[p] = -1

    return decompose


def by_jacobi(A):
    """U, S and Vh of matrices of full rank, on all cores."""
    count, n, m = A.shape
    if n < m:
        U, S, Vh = by_jacobi(A.mT)
        return Vh.mT, S, U.mT
    A = np.ascontiguousarray(A)
    U, S, Vh = (np.empty((count, *shape), A.dtype) for shape in ((n, m), (m,), (m, m)))
    decompose = _compiled(n, m)
    tolerance = 4 * float(np.finfo(A.dtype).eps)
    on_threads(
        lambda piece: decompose(A[piece], U[piece], S[piece], Vh[piece], tolerance),
        slices(A),
    )
    return U, S, Vh
