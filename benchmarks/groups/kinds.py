"""Sparse, factored, one-sided and complex sets."""

import tracemalloc

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import svds

import commonsvd as cs
from benchmarks.harness import Row, best_time, compare, data_folder, duration, times

NETWORK_RANK = 16
PAIR_RANK = 16
KEPT_RANK = 32


def _energy(layers, U, V):
    return sum(np.sum((U.T @ (A @ V)) ** 2) for A in layers)


def _by_svds(layers, solver, tol=0):
    options = {"solver": solver, "tol": tol, "random_state": 0}
    wide, tall = sparse.hstack(layers, "csr"), sparse.vstack(layers, "csr")
    U = svds(wide, NETWORK_RANK, return_singular_vectors="u", **options)[0]
    V = svds(tall, NETWORK_RANK, return_singular_vectors="vh", **options)[2].T
    return U, V


def _pair(basis):
    return basis.U, basis.V


def bench_multiplexes():
    for path in sorted((data_folder() / "networks").glob("*.edges")):
        layers = list(cs.open_set(path).values)
        exact = _energy(layers, *_by_svds(layers, "arpack"))
        yield compare(
            f"Rank 16 of {len(layers)} layers over {layers[0].shape[0]:,} nodes",
            lambda A=layers: _pair(cs.csvd(A, rank=NETWORK_RANK)),
            {
                f"`svds`, {solver}": lambda A=layers, s=solver: _by_svds(A, s)
                for solver in ("arpack", "propack")
            },
            lambda pair, A=layers, e=exact: abs(_energy(A, *pair) / e - 1),
            target=1.5,
        )


def _factors(count, side, shared):
    """Pairs that draw on 32 common directions with this strength, beside their own."""
    rng = np.random.default_rng(0)
    B = rng.standard_normal((count, side, PAIR_RANK))
    A = rng.standard_normal((count, PAIR_RANK, side))
    U, V = shared * rng.standard_normal((2, side, KEPT_RANK))
    for k in range(count):
        B[k] += U @ rng.standard_normal((KEPT_RANK, PAIR_RANK))
        A[k] += rng.standard_normal((PAIR_RANK, KEPT_RANK)) @ V.T
    return B, A


def _subspace_steps(B, A, steps=12):
    """Each step renews both sides, with two large products for each."""
    count, side, rank = B.shape
    X, Y = B.mT.reshape(-1, side), A.reshape(count * rank, -1)
    start = np.random.default_rng(0).standard_normal((2, side, KEPT_RANK))
    U, V = np.linalg.qr(start)[0]
    P, Q = (X @ U).reshape(count, rank, -1), (Y @ V).reshape(count, rank, -1)
    for _ in range(steps):
        U = np.linalg.qr(X.T @ (Q @ (Q.mT @ P)).reshape(len(X), -1))[0]
        P = (X @ U).reshape(count, rank, -1)
        V = np.linalg.qr(Y.T @ (P @ (P.mT @ Q)).reshape(len(Y), -1))[0]
        Q = (Y @ V).reshape(count, rank, -1)
    return U, V


def _share(B, A, U, V):
    return np.sum((U.T @ B @ (A @ V)) ** 2) / np.sum((B.mT @ B) * (A @ A.mT))


def _refined(B, A):
    return _pair(cs.refine(cs.Factored(B, A), rank=KEPT_RANK, objective="energy"))


def bench_factors():
    for kind, shared in (("unrelated", 0), ("with a strong common part", 1)):
        B, A = _factors(200, 2048, shared)
        ours, found = best_time(lambda B=B, A=A: _refined(B, A))
        peer, other = best_time(lambda B=B, A=A: _subspace_steps(B, A))
        kept, peer_kept = _share(B, A, *found), _share(B, A, *other)
        is_met = ours <= peer and kept >= peer_kept * (1 - 1e-12)
        yield Row(
            f'`refine("energy")` of 200 rank-16 pairs of side 2,048, {kind}',
            duration(ours),
            f"NumPy, twelve subspace steps: {duration(peer)}",
            times(peer / ours),
            "1×, and their energy" + ("" if is_met else ", missed"),
            f"{np.sqrt(1 - kept):.5f} / {np.sqrt(1 - peer_kept):.5f}",
            f"energy kept at rank 32: {kept:.6f} / {peer_kept:.6f}",
        )


def bench_memory():
    B, A = _factors(1000, 4096, 1)
    jobs = {
        "`csvd`": lambda: _pair(cs.csvd(cs.Factored(B, A), rank=KEPT_RANK)),
        '`refine("energy")`': lambda: _refined(B, A),
    }
    for name, job in jobs.items():
        tracemalloc.start()
        seconds, found = best_time(job, seconds=0)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        yield Row(
            f"{name} of 1,000 rank-16 pairs of side 4,096",
            duration(seconds),
            target="under 1 GB" + (", missed" if peak >= 1e9 else ""),
            errors=f"{np.sqrt(1 - _share(B, A, *found)):.5f}",
            note=f"{peak / 1e6:.0f} MB beyond the input",
        )


def _sum_error(vectors, values, exact):
    made = (vectors * values) @ vectors.conj().T
    return np.linalg.norm(made - exact) / np.linalg.norm(exact)


def _slow_sum(matrices):
    """R, from the SVD of each matrix."""
    parts = (np.linalg.svd(A, full_matrices=False)[1:] for A in matrices)
    return sum((Vh.conj().T * values**2) @ Vh for values, Vh in parts)


def bench_groups():
    with np.load(data_folder() / "stemcells" / "stemcells.npz") as file:
        genes, study = file["gene"], file["study"]
    groups = [genes[study == name] for name in np.unique(study)]
    groups = [rows - rows.mean(axis=0) for rows in groups]
    exact = _slow_sum(groups)

    def ours():
        basis = cs.csvd(groups, side="right")
        return basis.V, basis.right_values

    def by_eigh():
        rows = np.vstack(groups)
        return np.linalg.eigh(rows.T @ rows)[::-1]

    yield compare(
        "One side of stem cells, four studies × 400 genes",
        ours,
        {"NumPy, `eigh` of the stack": by_eigh},
        lambda found: _sum_error(*found, exact),
    )


def bench_complex():
    rng = np.random.default_rng(0)
    for count, side in ((50_000, 8), (4000, 32), (200, 128)):
        A = rng.standard_normal((count, side, 2 * side)).view(complex)
        real = np.ascontiguousarray(A.real)
        for p in (1, 0.5):
            part = slice(None) if p == 1 else slice(count // 5)
            cs.csvd(real[part], p=p), cs.csvd(A[part], p=p)
            ours, basis = best_time(lambda A=A[part], p=p: cs.csvd(A, p=p))
            other, _ = best_time(lambda A=real[part], p=p: cs.csvd(A, p=p))
            _, values, Vh = np.linalg.svd(A[part])
            exact = np.sum(Vh.conj().mT * values[:, None] ** (2 * p) @ Vh, axis=0)
            yield Row(
                f"`csvd` of {len(A[part]):,} complex {side}×{side}, p = {p}",
                duration(ours),
                f"ours on the real parts: {duration(other)}",
                f"{ours / other:.1f}× the time",
                "within 4×" + (", missed" if ours > 4 * other else ""),
                f"{_sum_error(basis.V, basis.right_values, exact):.0e}",
            )
