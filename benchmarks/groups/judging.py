"""Robust fits and automatic ranks, beside what one would write with NumPy."""

import numpy as np

import commonsvd as cs
from benchmarks.harness import Row, best_time, data_folder, duration, times

FACE_RANK = 12
DRAWS = 100


def _error(U, A, V):
    return np.linalg.norm(A - U @ (U.T @ A @ V) @ V.T) / np.linalg.norm(A)


def _leading(A, rank):
    rows = A.mT.reshape(-1, A.shape[1])
    columns = A.reshape(-1, A.shape[2])
    return [np.linalg.eigh(X.T @ X)[1][:, : -rank - 1 : -1] for X in (rows, columns)]


def _reweighted(A, rank, rounds=10):
    """Unit norms, and then each matrix weighted by one over its residual."""
    unit = A / np.linalg.norm(A, axis=(1, 2), keepdims=True)
    U, V = _leading(unit, rank)
    for _ in range(rounds):
        kept = np.sum((U.T @ unit @ V) ** 2, axis=(1, 2))
        roots = np.maximum(1 - kept, 1e-12) ** -0.25
        U, V = _leading(unit * roots[:, None, None], rank)
    return U, V


def bench_robust():
    faces = np.asarray(cs.open_set(data_folder() / "orl_faces"), float)
    rng = np.random.default_rng(0)
    count, n, m = faces.shape
    replaced = np.sort(rng.choice(count, count // 10, replace=False))
    clean = np.delete(faces, replaced, 0)
    U, V = _leading(clean, FACE_RANK)
    least = _error(U, clean, V)
    outliers = rng.normal(size=(n, 3)) @ rng.normal(size=(len(replaced), 3, 3))
    outliers = outliers @ rng.normal(size=(3, m))
    outliers /= np.linalg.norm(outliers, axis=(1, 2), keepdims=True)
    outliers *= np.linalg.norm(faces[replaced], axis=(1, 2), keepdims=True)

    for size in (1, 30, 1000):
        A = faces.copy()
        A[replaced] = size * outliers
        ours, basis = best_time(lambda A=A: cs.csvd(A, rank=FACE_RANK, robust=True))
        peer, (U, V) = best_time(lambda A=A: _reweighted(A, FACE_RANK))
        excess = _error(basis.U, clean, basis.V) / least - 1
        named = len(set(basis.outliers) & set(replaced.tolist()))
        is_met = excess <= 0.02 and named == len(replaced)
        yield Row(
            f"Robust fit of faces, a tenth replaced by outliers of {size:,}×",
            duration(ours),
            f"NumPy, ten reweightings: {duration(peer)}",
            times(peer / ours),
            "within 2%, all named" + ("" if is_met else ", missed"),
            f"{excess:+.1%} / {_error(U, clean, V) / least - 1:+.1%}",
            f"over a clean fit's error; {named} of {len(replaced)} named, "
            f"and {len(basis.outliers) - named} others",
        )


def _planted(rng, most_rank):
    """Sets of varied shapes, with noise of a tenth to a third of a coefficient."""
    count, n, m = rng.integers(20, 100), *rng.integers(16, 50, 2)
    A = rng.uniform(0.1, 0.33) * rng.normal(size=(count, n, m))
    if not most_rank:
        return A, (0, 0)
    r, s = rng.integers(2, most_rank + 1, 2).tolist()
    U = np.linalg.qr(rng.normal(size=(n, r)))[0]
    V = np.linalg.qr(rng.normal(size=(m, s)))[0]
    return A + U @ rng.normal(size=(count, r, s)) @ V.T, (r, s)


def _minka_ranks(A):
    from sklearn.decomposition import PCA

    sides = A.mT.reshape(-1, A.shape[1]), A.reshape(-1, A.shape[2])
    return tuple(int(PCA("mle").fit(X).n_components_) for X in sides)


def bench_auto_rank():
    rng = np.random.default_rng(0)
    for kind, most_rank in (("planted sets with noise", 8), ("sets of pure noise", 0)):
        sets, ranks = zip(
            *(_planted(rng, most_rank) for _ in range(DRAWS)), strict=True
        )
        ours, found = best_time(
            lambda s=sets: [cs.csvd(A, rank="auto").rank for A in s]
        )
        peer, others = best_time(lambda s=sets: [_minka_ranks(A) for A in s])
        wrong, peer_wrong = (
            sum(own != true for own, true in zip(side, ranks, strict=True))
            for side in (found, others)
        )
        yield Row(
            f'`rank="auto"` on {DRAWS} {kind}',
            duration(ours),
            f'scikit-learn, `PCA("mle")` on each side: {duration(peer)}',
            times(peer / ours),
            "95 right" + (", missed" if wrong > 5 else ""),
            f"{wrong} / {peer_wrong}",
            "draws with a wrong rank",
        )
