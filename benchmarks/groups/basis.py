"""The common SVD in memory.

Errors are those of L rebuilt from U and its values, against a sum in long doubles.
"""

import os
from functools import cache, partial

import numpy as np

import commonsvd as cs
from benchmarks.harness import best_time, compare, data_folder
from benchmarks.peers import common_basis as peer
from commonsvd.engine.blas import single_blas
from commonsvd.engine.threads import parallel_map

POWER_CASES = (
    (100_000, 4, 2),
    (32_768, 8, 10),
    (8192, 16, 2),
    (2048, 32, 4),
    (512, 64, 2),
)  # count, side, target


def noise(count, n, m, dtype=np.float64):
    return np.random.default_rng(n * m).standard_normal((count, n, m), dtype)


def label(A):
    return f"{len(A):,} of {A[0].shape[0]}×{A[0].shape[1]}" + (
        "" if A[0].dtype == np.float64 else f", {A[0].dtype}"
    )


@cache
def product_rate(dtype):
    X = noise(1, 2000, 2000, dtype)[0]
    other = X.copy()
    return 2 * 2000**3 / best_time(lambda: X @ other)[0]


def floor(A, flops):
    """One read of the data on all cores, or the flops at the machine's
    matrix-product rate, whichever is longer.
    """
    parts = np.array_split(A.reshape(-1), os.cpu_count())
    with single_blas():
        read = best_time(lambda: parallel_map(np.max, parts), 0.05)[0]
    return max(read, flops / product_rate(A.dtype.type))


def error_against(exact):
    def error(result):
        values, vectors = (
            (result.left_values, result.U)
            if isinstance(result, cs.Basis)
            else result[0]
        )
        return float(
            np.abs(vectors * values @ vectors.T - exact).max() / np.abs(exact).max()
        )

    return error


def exact_left(A, p):
    total = 0
    for part in np.array_split(np.asarray(A), 1 + len(A) // 200):
        if p == 1:
            rows = part.astype(float)
        else:
            P, S, _ = np.linalg.svd(part.astype(float), full_matrices=False)
            rows = (
                P
                * np.where(max(part.shape[1:]) * 2.3e-16 * S[:, :1] < S, S**p, 0)[
                    :, None
                ]
            )
        total = total + np.tensordot(rows, rows, ([0, 2], [0, 2])).astype(np.longdouble)
    return total


def solved(route, *arguments):
    """A peer's whole job: the sums, and their eigenvectors."""
    return lambda: peer.eigenpairs(route(*arguments))


def products_row(A, target=None):
    count, n, m = A.shape
    least = floor(A, count * n * m * (n + m + 2)) if target else None
    peers = {
        name: solved(route, A) for name, route in peer.product_routes(A.shape).items()
    }
    if count > 1_000_000:
        del peers["tensordot"]  # it takes seconds, and copies the set four times
    return compare(
        f"p = 1: {label(A)}",
        lambda: cs.csvd(A),
        peers,
        error_against(exact_left(A, 1)),
        target,
        least,
    )


def powers_row(A, p, target=None, note=""):
    count, n, m = A.shape
    peers = {
        "eigh on threads": solved(peer.by_eigh_on_threads, A, p),
        "SVD on threads": solved(peer.by_svd_on_threads, A, p),
    }
    if A.dtype == np.float32 or min(n, m) >= 32:
        peers["torch eigh on threads"] = solved(peer.by_torch_eigh_on_threads, A, p)
    short, long = sorted((n, m))
    least = (
        floor(A, count * (6 * long * short**2 + 20 * short**3)) if target else None
    )  # Golub and Van Loan's count
    error = error_against(exact_left(A, p))
    return compare(
        f"p = {p:g}: {label(A)}{note}",
        lambda: cs.csvd(A, p=p),
        peers,
        error,
        target,
        least,
    )


def bench_products():
    for shape, target in (
        ((196_608, 8, 8), 5),
        ((16_384, 32, 32), 2),
        ((400, 112, 92), 2),
    ):
        yield products_row(noise(*shape), target)
    for shape, target in (
        ((1_000_000, 3, 3), 2),
        ((750_000, 4, 4), 2),
        ((190_000, 6, 11), 4),
    ):
        yield products_row(noise(*shape), target)


def bench_product_variants():
    for shape in ((30_000, 24, 20), (3000, 8, 8), (1_966_080, 8, 8)):
        yield products_row(noise(*shape))
    A = noise(196_608, 8, 8)
    peers = {
        name: solved(peer.centred, route, A)
        for name, route in peer.product_routes(A.shape).items()
    }
    error = error_against(exact_left(A - A.mean(axis=0), 1))
    yield compare(
        f"center=True: {label(A)}", lambda: cs.csvd(A, center=True), peers, error
    )


def bench_tensorly():
    from tensorly.decomposition import partial_tucker

    A = noise(196_608, 8, 8)
    L = exact_left(A, 1).astype(float)

    def off_diagonal(result):
        U = result.U if isinstance(result, cs.Basis) else result[0][1][0]
        return np.abs(np.triu(U.T @ L @ U, 1)).max() / L.max()

    peers = {
        "tensorly": lambda: partial_tucker(A, rank=[8, 8], modes=[1, 2], n_iter_max=0)
    }
    yield compare(f"p = 1: {label(A)}", lambda: cs.csvd(A), peers, off_diagonal, 100)


def bench_powers():
    for count, side, target in POWER_CASES:
        yield powers_row(noise(count, side, side), 0.5, target)
    yield powers_row(noise(128, 128, 128), 0.5, 2)


def bench_other_powers():
    for count, side, target in POWER_CASES:
        yield powers_row(noise(count, side, side), 0.3, target)


def bench_power_variants():
    for shape in ((32_768, 6, 11), (4096, 24, 20)):
        yield powers_row(noise(*shape), 0.5)
    yield powers_row(noise(512, 64, 64, np.float32), 0.5)


def bench_real_data():
    blocks = np.asarray(cs.open_set(data_folder() / "cvg_ugr", blocks=8), float)
    yield powers_row(blocks[::6].copy(), 0.5, note=", CVG-UGR blocks")
    yield powers_row(
        np.asarray(cs.open_set(data_folder() / "orl_faces"), float),
        0.5,
        note=", ORL faces",
    )


def transform_row(A, target=None):
    basis = cs.csvd(A)
    U, V = basis.U, basis.V
    exact = U.T.astype(np.longdouble) @ A[-10:] @ V
    least = floor(A, 2 * A.size * sum(basis.shape)) if target else None
    peers = {
        name: partial(route, U.T, A, V)
        for name, route in peer.transform_routes(A.shape).items()
    }
    return compare(
        f"transform: {label(A)}",
        lambda: basis.transform(A),
        peers,
        lambda C: abs(C[-10:] - exact).max(),
        target,
        least,
    )


def bench_transform():
    yield transform_row(noise(196_608, 8, 8), 3)
    yield transform_row(noise(16_384, 32, 32), 2)
