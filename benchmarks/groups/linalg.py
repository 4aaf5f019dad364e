"""SVD, PCA, kernel PCA and least squares."""

import json
import lzma
import re
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import commonsvd as cs
from benchmarks.harness import Row, Skip, compare, data_folder, duration
from benchmarks.peers import pca
from benchmarks.peers.kernel_pca import BlockKernelPCA
from benchmarks.peers.stacked_svd import by_jacobi
from benchmarks.peers.threads import joined

_MILLION_ROWS = """
import json, time, numpy as np, commonsvd as cs
X, model = np.random.default_rng(0).normal(size=(1_000_000, 10)), cs.KernelPCA(10)
start = time.perf_counter()
model.fit_transform(X)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
seconds, size = time.perf_counter() - start, int(peak.split()[1]) * 1024
print(json.dumps([seconds, size, model.error_bound_]))
"""


def _noise(*shape: int, dtype: Any = np.float64) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, dtype)


def _relative(values: Any, exact: np.ndarray) -> float:
    return float(np.abs(np.sort(values)[::-1] / exact - 1).max())


def _truncation(case: str, A: Any, rank: int, target: float | None) -> Row:
    """Against the fastest peer that gets every value to 1e-6, each at its loosest
    setting that does.
    """
    from scipy.sparse.linalg import svds
    from sklearn.utils.extmath import randomized_svd

    exact = np.sort(
        svds(A.astype(float), rank, solver="propack", maxiter=20 * rank + 200, rng=0)[1]
    )[::-1]
    peers = {
        "PROPACK": partial(
            svds, A, rank, solver="propack", tol=1e-3, maxiter=20 * rank + 200, rng=0
        ),
        "ARPACK": partial(svds, A, rank, tol=1e-2, rng=0),
        "scikit-learn": partial(randomized_svd, A, rank, random_state=0),
    }
    allowed = 1e-6 if A.dtype == np.float64 else 1e-5
    accurate = {
        name: peer
        for name, peer in peers.items()
        if _relative(peer()[1], exact) <= allowed
    }
    return compare(
        case,
        lambda: cs.svd(A, rank),
        accurate,
        lambda result: _relative(result[1], exact),
        target,
    )


def bench_truncated_sparse() -> Iterator[Row]:
    from sklearn.feature_extraction.text import TfidfVectorizer

    with lzma.open(
        data_folder() / "reuters" / "bodies.jsonl.xz", "rt", encoding="utf-8"
    ) as lines:
        A = TfidfVectorizer().fit_transform(json.loads(line)["text"] for line in lines)
    A.sort_indices()
    for rank in (100, 60):
        yield _truncation(
            f"svd, Reuters tf-idf {A.shape[0]:,}×{A.shape[1]:,}, rank {rank}",
            A,
            rank,
            3,
        )


def bench_truncated_dense() -> Iterator[Row]:
    A = _noise(10_000, 2000) / np.sqrt(np.arange(1, 2001))
    yield _truncation("svd, 10,000×2,000 with σ ≈ 1/√k, rank 50", A, 50, 2)
    yield _truncation(
        "svd, 1,000×3,000 float32 noise, rank 5",
        _noise(1000, 3000, dtype=np.float32),
        5,
        None,
    )


def bench_few_triplets() -> Iterator[Row]:
    for rows, columns in [(6000, 210), (1000, 950)]:
        A = _noise(rows, columns) / np.sqrt(np.arange(1, columns + 1))
        yield _truncation(f"svd, {rows:,}×{columns} with σ ≈ 1/√k, rank 5", A, 5, 1.5)


def bench_whole() -> Iterator[Row]:
    for shape, target in [
        ((100_000, 8, 8), 2),
        ((500_000, 3, 3), 3),
        ((5000, 20, 12), None),
        ((300, 300), None),
        ((100_000, 30), None),
    ]:
        A = _noise(*shape)

        def error(result: Any, A: np.ndarray = A) -> float:
            return float(
                np.abs(result[0] * result[1][..., None, :] @ result[2] - A).max()
            )

        lapack = partial(np.linalg.svd, full_matrices=False)
        if A.ndim == 2:
            peers = {"NumPy": partial(lapack, A)}
        else:
            peers = {
                "NumPy on threads": partial(joined, lapack, A),
                "Jacobi in Numba": partial(by_jacobi, A),
            }
        yield compare(
            f"svd, {'×'.join(f'{side:,}' for side in shape)}",
            partial(cs.svd, A),
            peers,
            error,
            target,
        )


def _pca(case: str, X: Any, count: int | None, target: float | None = None) -> Row:
    from sklearn.decomposition import PCA

    centred = np.asarray(X, float) - np.mean(X, axis=0, dtype=float)
    gram = (
        centred.T @ centred if len(centred) > centred.shape[1] else centred @ centred.T
    )
    exact = np.linalg.eigvalsh(gram)[::-1][
        : count or min(len(centred) - 1, centred.shape[1])
    ] / (len(centred) - 1)
    del centred

    def by_numpy(route: Any) -> np.ndarray:
        return route(X, len(exact))[0]

    peers = {
        name: partial(by_numpy, route)
        for name, route in pca.routes(X.shape, len(exact)).items()
    }
    # A peer that gets the variances wrong has not done the job. scikit-learn stays, as
    # what people use.
    allowed = 1e-6 if X.dtype == np.float64 else 1e-4
    peers = {
        name: peer
        for name, peer in peers.items()
        if _relative(peer(), exact) <= allowed
    }
    peers["scikit-learn"] = lambda: (
        PCA(count, random_state=0).fit(X).explained_variance_
    )
    return compare(
        f"PCA, {case}, {count or 'all'} components",
        lambda: cs.PCA(count).fit(X).explained_variance_,
        peers,
        lambda variances: _relative(variances[: len(exact)], exact),
        target,
    )


def bench_pca_faces() -> Iterator[Row]:
    faces = (
        np.asarray(cs.open_set(data_folder() / "orl_faces"))
        .reshape(400, -1)
        .astype(float)
    )
    yield from (_pca("faces 400×10,304", faces, count, 1.5) for count in (50, None))


def bench_pca_shapes() -> Iterator[Row]:
    yield _pca("1,000,000×100", _noise(1_000_000, 100), 10, 1.5)
    yield _pca(
        "200,000×50 float32 + 1,000", _noise(200_000, 50, dtype=np.float32) + 1000, 5
    )
    yield _pca("2,000×1,500", _noise(2000, 1500) / np.sqrt(np.arange(1, 1501)), 10)


def _kernel_pca(
    rows: int, dtype: Any, tol: float, note: str = "", target: float | None = None
) -> Row:
    """Every side has the same `tol`.

    Ours chooses its kernel's precision from that, and the peers get `dtype`.
    """
    from sklearn.decomposition import KernelPCA

    X = _noise(rows, 10)
    exact = BlockKernelPCA(10, tol=1e-15, dtype=np.float64).fit(X).eigenvalues_
    arpack = KernelPCA(10, kernel="rbf", eigen_solver="arpack", tol=tol, random_state=0)
    peers = {
        f"{dtype.__name__} kernel + block steps": partial(
            BlockKernelPCA(10, tol=tol, dtype=dtype).fit, X
        ),
        f"scikit-learn in {dtype.__name__}": partial(arpack.fit, X.astype(dtype)),
    }
    return compare(
        f"Kernel PCA, RBF, {rows:,}×10, 10 components{note}",
        partial(cs.KernelPCA(10, tol=tol).fit, X),
        peers,
        lambda model: _relative(model.eigenvalues_, exact),
        target,
    )


def bench_kernel_pca() -> Iterator[Row]:
    for rows, target in [(200, None), (5000, 3), (10_000, 3), (20_000, 3)]:
        yield _kernel_pca(rows, np.float32, cs.KernelPCA().tol, target=target)
    for rows in (5000, 10_000):
        yield _kernel_pca(rows, np.float64, 1e-10, ", tol=1e-10")


def bench_million_rows() -> Iterator[Row]:
    if sys.platform != "linux":
        raise Skip("peak memory is read from /proc")
    done = subprocess.run(
        [sys.executable, "-c", _MILLION_ROWS], capture_output=True, check=True
    )
    seconds, peak, bound = json.loads(done.stdout)
    target = "60 s, 2 GB" + ("" if seconds < 60 and peak < 2e9 else ", missed")
    ours, peer = (
        f"{duration(seconds)}, {peak / 1e9:.2f} GB",
        "scikit-learn would need 8 TB",
    )
    yield Row(
        "Kernel PCA, RBF, 1,000,000×10, 10 components",
        ours,
        peer,
        "",
        target,
        f"{bound:.0e} / -",
        "the bound",
    )


def bench_lstsq() -> Iterator[Row]:
    for rows, columns, sides in [(200_000, 20, 1), (3000, 500, 10)]:
        A, b = _noise(rows, columns), _noise(rows, sides)
        peers = {"NumPy": partial(np.linalg.lstsq, A, b)}
        yield compare(
            f"lstsq, {rows:,}×{columns}, {sides} right-hand",
            partial(cs.lstsq, A, b),
            peers,
        )


def bench_nist() -> Iterator[Row]:
    for path in sorted((data_folder() / "nist_strd").glob("*.dat")):
        lines = path.read_text("ascii").splitlines()
        terms = dict(
            found.groups()
            for line in lines
            if (found := re.match(r"\s*B(\d+)\s+(\S+)", line))
        )
        y, x = np.split(np.loadtxt(lines[60:]), [1], axis=1)
        A = (
            np.c_[np.ones(len(y)), x]
            if x.shape[1] > 1
            else x ** np.array(list(terms), int)
        )
        certified, target = (
            np.array(list(terms.values()), float),
            7 if path.stem == "Filip" else 13,
        )
        errors = [
            np.abs(x[:, 0] / certified - 1).max()
            for x in (cs.lstsq(A, y).x, np.linalg.lstsq(A, y)[0])
        ]
        ours, theirs = np.abs(np.log10(np.clip(errors, 1e-15, 1)))
        verdict = f"{target}" + ("" if ours >= target else ", missed")
        yield Row(
            f"lstsq, NIST {path.stem}",
            f"{ours:.1f} digits",
            f"NumPy: {theirs:.1f}",
            "",
            verdict,
        )


def bench_gpu() -> Iterator[Row]:
    import torch

    if not torch.cuda.is_available():
        raise Skip("no CUDA card")
    A = (
        torch.from_numpy(_noise(100_000, 4000, dtype=np.float32)).cuda()
        / torch.arange(1, 4001, device="cuda") ** 0.5
    )
    yield _on_card("svd", A, lambda: cs.svd(A, 50).S, lambda: A)
    yield _on_card(
        "PCA", A, lambda: cs.PCA(50).fit(A).singular_values_, lambda: A - A.mean(0)
    )


def _on_card(name: str, A: Any, ours: Any, prepared: Any) -> Row:
    """Copying the values to the host waits for the card."""
    import torch

    def through_gram(rows: Any) -> np.ndarray:
        values, vectors = torch.linalg.eigh(rows.T @ rows)
        return (
            (rows @ vectors[:, -50:] / values[-50:].sqrt())
            .norm(dim=0)
            .mul(values[-50:].sqrt())
            .cpu()
            .numpy()
        )

    def sampled(steps: int) -> np.ndarray:
        return torch.svd_lowrank(prepared(), 100, steps)[1][:50].cpu().numpy()

    exact = through_gram(prepared().double())[::-1]
    steps = next(
        (
            steps
            for steps in (2, 4, 6, 8, 12, 16)
            if _relative(sampled(steps), exact) < 1e-5
        ),
        32,
    )
    peers = {
        "torch Gram matrix": lambda: through_gram(prepared()),
        "torch.svd_lowrank": partial(sampled, steps),
    }
    case = f"{name} on a GPU, {A.shape[0]:,}×{A.shape[1]:,} float32, rank 50"
    return compare(
        case,
        lambda: ours().cpu().numpy(),
        peers,
        lambda values: _relative(values, exact),
        2,
    )
