"""The five smallest singular triplets, against every solver of SciPy's `svds`."""

import time
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import io, sparse
from scipy.sparse.linalg import ArpackError, svds

import commonsvd as cs
from benchmarks.harness import Row, best_time, compare, data_folder, duration

COUNT = 5
TOL = 1e-6


def _by_svds(A: Any, **options: Any) -> np.ndarray:
    """The values, largest first; or zeros if the solver gives up."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return np.sort(svds(A, COUNT, which="SM", rng=0, **options)[1])[::-1]
    except (ArpackError, np.linalg.LinAlgError):
        return np.zeros(COUNT)


def _row(case: str, A: Any, exact: np.ndarray, settings: dict[str, Any]) -> Row:
    """Against the fastest of the settings that get every value to `TOL`."""

    def error(values: np.ndarray) -> float:
        return float(np.abs(values / exact - 1).max())

    def ours() -> np.ndarray:
        return cs.svd(A, COUNT, which="smallest").S

    accurate = {}
    for name, options in settings.items():
        start = time.perf_counter()
        values = _by_svds(A, **options)
        seconds = time.perf_counter() - start
        if error(values) <= TOL:
            peer = partial(_by_svds, A, **options)
            accurate[name] = best_time(peer) if seconds < 0.2 else (seconds, values)
    if accurate:
        return compare(case, ours, {}, error, 2, elsewhere=accurate)
    seconds, values = best_time(ours)
    return Row(case, duration(seconds), "none is right", errors=f"{error(values):.0e}")


def bench_matrix_market() -> Iterator[Row]:
    for name in ("well1033", "well1850", "illc1033", "illc1850"):
        path = data_folder() / "matrix_market" / f"{name}.mtx.gz"
        A = io.mmread(path, spmatrix=False).tocsr()
        settings = {
            "ARPACK": {"tol": 1e-2, "maxiter": 1000},
            "ARPACK, 80 vectors": {"tol": 1e-2, "ncv": 80, "maxiter": 200},
            "PROPACK": {"solver": "propack", "tol": 1e-3, "maxiter": A.shape[1]},
            "LOBPCG": {"solver": "lobpcg", "tol": 1e-6, "maxiter": 1000},
        }
        exact = np.linalg.svdvals(A.toarray())[-COUNT:]
        yield _row(f"{name}, {A.shape[0]:,}×{A.shape[1]}", A, exact, settings)


def bench_large() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    shape = (200_000, 50_000)
    A = sparse.random_array(
        shape, density=1e-4, format="csr", rng=rng, data_sampler=rng.standard_normal
    )
    settings = {
        "ARPACK": {"tol": 3e-2},
        "ARPACK, 40 vectors": {"tol": 3e-2, "ncv": 40},
    }
    exact = _by_svds(A, tol=1e-4, ncv=40)
    yield _row("200,000×50,000 with a million entries", A, exact, settings)
