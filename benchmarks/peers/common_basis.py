"""The sums L and R of the common SVD, and the change of basis, in NumPy."""

from functools import partial

import numpy as np

from benchmarks.peers.threads import CACHE_BYTES, on_threads, slices, summed

# Entries of a matrix; beyond it, treating the matrix as one vector wastes too many
# operations.
_MOST_FLATTENED = 512


def eigenpairs(sums):
    """The values and vectors of each sum, largest first."""
    pairs = [np.linalg.eigh(np.asarray(total)) for total in sums]
    return [(values[::-1], vectors[:, ::-1]) for values, vectors in pairs]


def by_tensordot(A, xp=np):
    return [xp.tensordot(A, A, ([0, axis], [0, axis])) for axis in (2, 1)]


def partial_traces(gram, n, m):
    gram = gram.reshape(n, m, n, m)
    return np.einsum("ijkj->ik", gram), np.einsum("ijil->jl", gram)


def by_gram(A):
    """One Gram matrix of the flattened set holds both sums, and takes one read of
    the data.
    """
    flat = A.reshape(len(A), -1)
    return partial_traces(flat.T @ flat, *A.shape[1:])


def by_gram_on_threads(A):
    return summed(by_gram, A, None)


def by_dask(A):
    """`by_gram` for each chunk of a Dask array."""
    import dask

    parts = dask.compute(*map(dask.delayed(by_gram), A.to_delayed().ravel()))
    return [sum(side) for side in zip(*parts, strict=True)]


def by_cached_products(A):
    return summed(_two_products, A)


def _gram_of_rows(stack):
    rows = stack.reshape(-1, stack.shape[2])
    return rows.T @ rows


def _two_products(A):
    return _gram_of_rows(A.mT), _gram_of_rows(A)


def product_routes(shape):
    """The ways to (L, R) at p = 1 that suit a set of this shape, by name."""
    routes = {"tensordot": by_tensordot}
    if shape[1] * shape[2] <= _MOST_FLATTENED:
        routes["one Gram matrix"] = by_gram
        routes["one Gram matrix on threads"] = by_gram_on_threads
    if shape[1] * shape[2] > 100:
        routes["two products on threads"] = by_cached_products
    return routes


def centred(route, A):
    """The mean's share is taken from the sums, which saves a copy but loses digits
    if the mean is large.
    """
    mean = np.ones(len(A), A.dtype) @ A.reshape(len(A), -1) / len(A)
    mean = mean.reshape(A.shape[1:])
    left, right = route(A)
    return left - len(A) * mean @ mean.T, right - len(A) * mean.T @ mean


def by_svd(A, p, xp=np):
    P, S, Qh = xp.linalg.svd(xp.asarray(A), full_matrices=False)
    weights = (S**p)[:, :, None]
    return _gram_of_rows(P.mT * weights), _gram_of_rows(Qh * weights)


def by_eigh(A, p, eigh=np.linalg.eigh):
    """One eigendecomposition for each matrix, on its short side.

    It loses the singular values below √ε.
    """
    if A.shape[1] > A.shape[2]:
        return by_eigh(A.mT, p, eigh)[::-1]
    squares, P = eigh(A @ A.mT)
    resolved = squares > np.finfo(A.dtype).eps * squares[:, -1:]
    squares = np.where(resolved, squares, 1)
    left = P.mT * (resolved * squares ** (p / 2))[:, :, None]
    right = (left @ A) / np.sqrt(squares)[:, :, None]
    return _gram_of_rows(left), _gram_of_rows(right)


def by_eigh_on_threads(A, p):
    return summed(partial(by_eigh, p=p), A)


def by_svd_on_threads(A, p):
    return summed(partial(by_svd, p=p), A)


def by_torch_eigh_on_threads(A, p):
    """Unlike NumPy's, torch's eigh works in single precision when given it."""
    import torch

    def eigh(grams):
        return [part.numpy() for part in torch.linalg.eigh(torch.from_numpy(grams))]

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return summed(partial(by_eigh, p=p, eigh=eigh), A)
    finally:
        torch.set_num_threads(threads)


def _two_sided(left, A, right):
    return left @ A @ right


def _by_kronecker(left, A, right):
    flat = A.reshape(len(A), -1) @ np.kron(left.T, right)
    return flat.reshape(len(A), len(left), right.shape[1])


def _two_sided_on_threads(left, A, right):
    result = np.empty((len(A), len(left), right.shape[1]), np.result_type(left, A))

    def fill(piece):
        half = A[piece].reshape(-1, len(right)) @ right
        np.matmul(left, half.reshape(-1, A.shape[1], right.shape[1]), out=result[piece])

    on_threads(fill, slices(A, CACHE_BYTES))
    return result


def transform_routes(shape):
    """The ways to `left @ A @ right` that suit a set of this shape, by name."""
    routes = {
        "U.T @ A @ V": _two_sided,
        "U.T @ A @ V on threads": _two_sided_on_threads,
    }
    if shape[1] * shape[2] <= _MOST_FLATTENED:
        routes["one Kronecker product"] = _by_kronecker
    return routes
