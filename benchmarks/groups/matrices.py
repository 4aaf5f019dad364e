"""Every call that takes one matrix.

The usual matrix is 7,000×190, and the tiny one 23×7.
"""

from functools import cache, partial

import numpy as np

import commonsvd as cs
from benchmarks.peers import pca
from benchmarks.peers.kernel_pca import BlockKernelPCA
from benchmarks.survey import COLUMNS as COLUMNS
from benchmarks.survey import Sides, floats, native, survey

RANK = 6


def table(rows, columns, decay):
    rng = np.random.default_rng(rows)
    axes = np.linalg.qr(rng.normal(size=(columns, columns)))[0]
    return (
        rng.normal(size=(rows, columns)) / np.arange(1, columns + 1) ** decay @ axes
        + 0.1
    )


@cache
def matrix(size):
    return table(7000 * size, 190, 0.6) if size else table(23, 7, 0.6)


@cache
def square(size):
    return table(*{0: (19, 23), 1: (900, 1100), 10: (2900, 3400)}[size], 0.4)


@cache
def narrow(size):
    return table(90_000 * size, 11, 1) if size else table(30, 3, 1)


@cache
def points(size):
    return table(1300 * size, 7, 0.5) if size else table(40, 7, 0.5)


@cache
def sparse(size):
    from scipy.sparse import random_array

    shape, density = ((9000 * size, 4000), 0.004) if size else ((60, 40), 0.2)
    return (
        random_array(shape, density=density, rng=size)
        / np.arange(1, shape[1] + 1) ** 0.3
    ).tocsr()


def lapack(A, call):
    import torch

    return {
        "NumPy": lambda: call(np, floats(A)),
        **native(A, torch=lambda: call(torch, A)),
    }


def bench_whole():
    import dask.array as da

    def whole(A):
        peers = lapack(A, lambda xp, A: xp.linalg.svd(A, full_matrices=False)[1])
        return Sides(
            lambda: cs.svd(A).S,
            peers | native(A, dask=lambda: da.compute(*da.linalg.svd(A))[1]),
        )

    def rank(A):
        return Sides(
            partial(cs.matrix_rank, A),
            lapack(A, lambda xp, A: xp.linalg.matrix_rank(A)),
        )

    yield from survey("`svd`", matrix, whole)
    yield from survey(
        "`pinv`",
        matrix,
        lambda A: Sides(
            partial(cs.pinv, A), lapack(A, lambda xp, A: xp.linalg.pinv(A))
        ),
    )
    yield from survey("`matrix_rank`", matrix, rank)


def truncations(read, finish):
    """Peers that reach six digits of every value. The first is exact."""
    from scipy.sparse.linalg import svds

    def by_svds(**options):
        U, S, Vh = svds(read(), RANK, rng=0, **options)
        return finish(U[:, ::-1], S[::-1], Vh[::-1])

    def by_lapack():
        U, S, Vh = np.linalg.svd(read(), full_matrices=False)
        return finish(U[:, :RANK], S[:RANK], Vh[:RANK])

    if isinstance(values := read(), np.ndarray) and min(values.shape) < 100:
        return {"NumPy": by_lapack}
    return {
        "ARPACK, exact": partial(by_svds, tol=0),
        "ARPACK": partial(by_svds, tol=1e-3),
        "PROPACK": partial(by_svds, solver="propack", tol=1e-4, maxiter=400),
    }


def bench_truncated():
    def values(A):
        return Sides(
            lambda: cs.svd(A, RANK).S,
            truncations(partial(floats, A), lambda U, S, Vh: S),
        )

    def nearest(A):
        return Sides(
            partial(cs.low_rank, A, RANK),
            truncations(partial(floats, A), lambda U, S, Vh: U * S @ Vh),
        )

    def of_sparse(A):
        exact = (peers := truncations(lambda: A, lambda U, S, Vh: S))["ARPACK, exact"]()
        return Sides(
            lambda: cs.svd(A, RANK).S, peers, lambda S: np.abs(S / exact - 1).max()
        )

    yield from survey("`svd`, rank 6", matrix, values)
    yield from survey("`svd`, rank 6 of 900×1,100", square, values)
    yield from survey("`svd`, rank 6 of sparse 9,000×4,000", sparse, of_sparse, ())
    yield from survey("`low_rank`, rank 6", matrix, nearest)


def bench_lstsq():
    import torch
    from scipy.linalg import lstsq
    from scipy.sparse.linalg import lsmr

    def build(A):
        b = np.sin(np.arange(len(A))).astype(floats(A).dtype)
        peers = {
            "NumPy": lambda: np.linalg.lstsq(floats(A), b)[0],
            "SciPy gelsy": lambda: lstsq(floats(A), b, lapack_driver="gelsy")[0],
            **native(
                A,
                torch=lambda: torch.linalg.lstsq(A, torch.asarray(b)[:, None])[0][:, 0],
            ),
        }
        return Sides(lambda: cs.lstsq(A, b).x, peers)

    def of_sparse(A):
        b = np.sin(np.arange(A.shape[0]))

        def slope(x):
            return np.linalg.norm(A.T @ (b - A @ x)) / np.linalg.norm(A.T @ b)

        return Sides(
            lambda: cs.lstsq(A, b).x,
            {"LSMR": lambda: lsmr(A, b, atol=1e-14, btol=1e-14)[0]},
            slope,
        )

    yield from survey("`lstsq`, sparse 9,000×4,000", sparse, of_sparse, ())
    yield from survey("`lstsq`", matrix, build)
    yield from survey("`lstsq`, 90,000×11", narrow, build)


def method(name, ours, theirs, others=None):
    """A method of fitted estimators, or a call that fits them.

    `others` has more peers, by name.
    """

    def build(X):
        def call(model):
            fitted = model().fit(X)
            values = (
                np.asarray(fitted.transform(X)) if name.startswith("inverse") else X
            )
            if name == "fit_transform":
                return lambda: model().fit_transform(X)
            return partial(
                getattr(fitted, name), *([] if name.startswith("get") else [values])
            )

        models = {"scikit-learn": theirs, **(others or {})}
        return Sides(call(ours), {peer: call(model) for peer, model in models.items()})

    return build


def bench_pca():
    from sklearn.decomposition import PCA, IncrementalPCA

    def of_sparse(X):
        exact = (peer := lambda: theirs().fit(X).explained_variance_)()
        return Sides(
            lambda: ours().fit(X).explained_variance_,
            {"scikit-learn": peer},
            lambda v: abs(v / exact - 1).max(),
        )

    def fit(X):
        def by_numpy(route):
            return route(floats(X), RANK)[0]

        peers = {
            name: partial(by_numpy, route)
            for name, route in pca.routes(np.shape(X), RANK).items()
        }
        peers["scikit-learn"] = lambda: theirs().fit(X).explained_variance_
        return Sides(lambda: ours().fit(X).explained_variance_, peers)

    def batches(X):
        parts = [X[k * len(X) // 3 : (k + 1) * len(X) // 3] for k in range(3)]

        def run(model):
            return [model.partial_fit(part) for part in parts][-1].explained_variance_[
                :RANK
            ]

        return Sides(
            lambda: run(cs.PCA(RANK)), {"scikit-learn": lambda: run(IncrementalPCA())}
        )

    ours, theirs = partial(cs.PCA, RANK), partial(PCA, RANK)
    yield from survey("`PCA.fit`", matrix, fit)
    for name in (
        "fit_transform",
        "transform",
        "inverse_transform",
        "score_samples",
        "get_covariance",
        "get_precision",
    ):
        yield from survey(f"`PCA.{name}`", matrix, method(name, ours, theirs))
    yield from survey("`PCA.fit`, sparse 9,000×4,000", sparse, of_sparse, ())
    yield from survey("`PCA.fit`, 900×1,100", square, fit)
    yield from survey(
        "`PCA.fit_transform`, 90,000×11",
        narrow,
        method("fit_transform", partial(cs.PCA, 2), partial(PCA, 2)),
    )
    yield from survey("`PCA.partial_fit`, 3 batches", matrix, batches)


def bench_kernel_pca():
    from sklearn.decomposition import KernelPCA

    options = {"kernel": "rbf", "gamma": 0.3}
    ours, theirs = (
        partial(cs.KernelPCA, RANK, **options),
        partial(KernelPCA, RANK, eigen_solver="arpack", **options),
    )
    forms = (
        "float32",
        "Fortran",
        "List",
        "Frame",
        "Tensor",
        "Dask",
    )  # at this γ, bytes are all far apart
    blocks = {
        "float32 kernel + block steps": partial(
            BlockKernelPCA, RANK, options["gamma"], ours().tol
        )
    }
    for name in ("fit_transform", "transform"):
        yield from survey(
            f"`KernelPCA.{name}`, 1,300×7",
            points,
            method(name, ours, theirs, blocks),
            forms,
        )

    def inverse(X):
        def call(model):
            fitted = model(fit_inverse_transform=True).fit(floats(X)[:1300])
            return partial(fitted.inverse_transform, fitted.transform(floats(X)))

        return Sides(
            call(ours),
            {"scikit-learn": call(theirs)},
            lambda rows: np.std(rows - X) / np.std(X),
        )

    yield from survey("`KernelPCA.inverse_transform`", points, inverse, ("float32",))
