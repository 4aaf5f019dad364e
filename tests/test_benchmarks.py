"""The benchmark's peers give right answers, without which a ratio means nothing; and
its tables are written whole.
"""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import commonsvd as cs


@pytest.fixture
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    return lambda name: import_module(f"benchmarks.{name}")


def exact_sums(A, p):
    P, S, Qh = np.linalg.svd(A, full_matrices=False)
    return [
        np.einsum("kir,kr,kjr->ij", side, S ** (2 * p), side) for side in (P, Qh.mT)
    ]


def assert_same_sums(found, expected):
    for side, exact in zip(found, expected, strict=True):
        assert_allclose(side, exact, atol=1e-11 * exact.max())


@pytest.mark.parametrize("shape", [(1, 3, 3), (37, 4, 7), (50, 13, 9)])
def test_the_common_basis(benchmarks, rng, shape):
    peer, A = benchmarks("peers.common_basis"), rng.normal(size=shape)
    for route in peer.product_routes(shape).values():
        assert_same_sums(route(A), exact_sums(A, 1))
        assert_same_sums(
            peer.centred(route, np.r_[A, -A] + 1), exact_sums(np.r_[A, A], 1)
        )
    for route in (peer.by_eigh_on_threads, peer.by_svd_on_threads):
        assert_same_sums(route(A, 0.3), exact_sums(A, 0.3))
    left, right = rng.normal(size=(2, shape[1])), rng.normal(size=(shape[2], 3))
    for route in peer.transform_routes(shape).values():
        assert_allclose(route(left, A, right), left @ A @ right)


@pytest.mark.parametrize("rows", [23, 400])
@pytest.mark.parametrize(("dtype", "tol"), [(np.float32, 1e-4), (np.float64, 1e-10)])
def test_kernel_pca(benchmarks, rng, rows, dtype, tol):
    X, centring = rng.normal(size=(rows, 5)) + 3, np.eye(rows) - 1 / rows
    values = np.linalg.eigvalsh(
        centring @ np.exp(-cdist(X, X, "sqeuclidean") / 5) @ centring
    )[::-1]
    model = benchmarks("peers.kernel_pca").BlockKernelPCA(5, tol=tol, dtype=dtype)
    scores = model.fit_transform(X)
    assert_allclose(model.eigenvalues_, values[:5], rtol=tol)
    assert_allclose(model.transform(X), scores, atol=tol**0.5)


def test_pca(benchmarks, rng):
    for shape in [(700, 50), (50, 90)]:
        X = rng.normal(size=shape) / np.arange(1, shape[1] + 1) + 1
        _, S, Vh = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
        for route in benchmarks("peers.pca").routes(shape, 2).values():
            variances, axes = route(X, 2)
            assert_allclose(variances, S[:2] ** 2 / (len(X) - 1), rtol=1e-6)
            assert_allclose(abs(axes), abs(Vh[:2]), atol=1e-3)


def test_joint_diagonalisation(benchmarks, rng):
    U = np.linalg.qr(rng.normal(size=(6, 6)))[0]
    C = U * rng.random((9, 1, 6)) @ U.T
    found = benchmarks("peers.joint").by_sweeps(C, 1e-12)
    assert_allclose(abs(found.T @ U).max(axis=1), 1)


def test_stacked_svd(benchmarks, rng):
    A = rng.normal(size=(21, 3, 4))
    U, S, Vh = benchmarks("peers.stacked_svd").by_jacobi(A)
    assert_allclose(S, np.linalg.svdvals(A))
    assert_allclose(U * S[:, None] @ Vh, A)


def test_lag_coefficients(benchmarks, rng):
    x, y = rng.normal(size=(2, 300))
    for route in benchmarks("peers.lags").ROUTES.values():
        for other in (None, y):
            assert_allclose(
                route(x, other, 25),
                cs.lag_coefficients(x, other, max_lag=25),
                atol=1e-12,
            )


def test_ratings(benchmarks, rng):
    pytest.importorskip("myfm")
    peers = benchmarks("peers.ratings")
    # Users rate only the items of their own kind, and the kind sets the level.
    users = np.repeat(np.arange(400), 5)
    kinds = users % 2
    pairs = np.column_stack([users, 2 * rng.integers(15, size=len(users)) + kinds])
    ratings = 2.0 + kinds + 0.3 * rng.normal(size=len(users))
    test = np.arange(len(users)) % 5 == 0
    for peer in (peers.Plain, peers.WhoRatedWhat):
        model = peer().fit(pairs[~test], ratings[~test])
        errors = model.predict(pairs[test]) - (2 + kinds[test])
        assert (
            np.sqrt(np.mean(errors**2)) < 0.3
        )  # the noise; always answering the mean would give 0.5
        assert_allclose(model.predict(np.array([[999, 0], [999, 1]])), [2, 3], atol=0.3)
        assert np.isfinite(model.predict(np.array([[0, 999], [999, 999]]))).all()


HEADER = ["| Case | Ours | Peer |", "|---|---|---|"]
A, B, TWIN = "| a | 1 s | x: 2 s |", "| b | 1 s | x: 2 s |", "| a | 1 s | y: 2 s |"


def page_of(*lines):
    return "\n".join(["Before", "<!-- g -->", *HEADER, *lines, "<!-- /g -->", "After"])


@pytest.fixture
def write(benchmarks, tmp_path):
    path = tmp_path / "page.md"
    path.write_text(page_of(A, B, TWIN), "utf-8")

    def written(rows, machine, keep_others=True):
        benchmarks("page").write("g", HEADER, rows, machine, keep_others, path)
        return path.read_text("utf-8")

    return written


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (
            ["| a | 3 | z: 4 |", "| c | 3 | z: 4 |"],
            ["| a † | 3 | z: 4 |", "| c † | 3 | z: 4 |", B, TWIN],
        ),
        (["| a | 3 | y: 4 |"], [A, B, "| a † | 3 | y: 4 |"]),
        (["| c | 3 | z: 4 |"], [A, B, TWIN, "| c † | 3 | z: 4 |"]),
    ],
)
def test_a_partial_run_replaces_only_its_own_rows(write, rows, expected):
    for _ in range(2):
        assert write(rows, "M") == page_of(*expected, "", "† Measured on M.")


def test_every_row_keeps_the_name_of_its_machine(write):
    marked_a, marked_b = "| a † | 1 s | x: 2 s |", "| b †† | 1 s | x: 2 s |"
    write([A], "M")
    assert write([B], "N") == page_of(
        marked_a, marked_b, TWIN, "", "† Measured on M.", "", "†† Measured on N."
    )
    assert write([A, B], "N", keep_others=False) == page_of(A, B, "", "Measured on N.")
    assert write([A], "M") == page_of(
        marked_a, B, "", "Measured on N.", "", "† Measured on M."
    )
    assert write([B], "M") == page_of(A, B, "", "Measured on M.")


def test_a_misspelt_function_is_refused(benchmarks):
    with pytest.raises(SystemExit, match="choose from coefficients"):
        benchmarks("__main__").run("lags", ["coefficient"])
