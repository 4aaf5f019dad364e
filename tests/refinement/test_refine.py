from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from objective_formulas import DEGREES, ROUTES, options, value
from reference import assert_same_basis
from scipy.linalg import expm
from scipy.optimize import minimize

import commonsvd as cs
from commonsvd.applications.paper.planted import planted_ones, score
from commonsvd.basis.csvd.power import POWERS, choose_power
from commonsvd.engine.sources.inputs import as_source

pytestmark = pytest.mark.filterwarnings("error::commonsvd.ConvergenceWarning")


def assert_orthonormal(basis, tolerance=1e-13):
    for side in (basis.U, basis.V):
        np.testing.assert_allclose(side.T @ side, np.eye(side.shape[1]), atol=tolerance)


def improved_by_scipy(name, basis, A, weights, symmetric):
    """The least value that a general optimiser finds from the result, knowing no
    gradient.
    """
    n, m = basis.shape

    def at(x):
        G, H = x[: n * n].reshape(n, n), x[n * n :].reshape(m, m)
        U = expm(G - G.T) @ basis.U
        return value(name, U, U if symmetric else expm(H - H.T) @ basis.V, A, weights)

    return minimize(at, np.zeros(n * n + m * m), options={"maxiter": 5}).fun


@pytest.mark.parametrize("shape", [(5, 4), (3, 5), (4, 4)])
@pytest.mark.parametrize(("name", "method"), ROUTES)
def test_result_is_a_minimum_and_says_so(planted, rng, name, method, shape):
    symmetric = shape[0] == shape[1]
    if symmetric and (name, method) in [("l4", "jacobi"), ("energy", "alternating")]:
        method = "auto"
    A, weights = planted(40, *shape, symmetric=symmetric)[0], rng.uniform(0, 3, 40)
    A.flags.writeable = False
    start = cs.csvd(A, weights, symmetric=symmetric, rank=options(name)["rank"])
    basis = cs.refine(
        A, start, weights=weights, symmetric=symmetric, **options(name, method)
    )
    assert basis.converged and basis.n_iter == len(basis.history) - 1
    assert basis.objective == pytest.approx(
        value(name, basis.U, basis.V, A, weights), rel=1e-12
    )
    assert basis.history[0] == pytest.approx(
        value(name, start.U, start.V, A, weights), rel=1e-12
    )
    assert (np.diff(basis.history) <= 0).all()
    slack = 1e-4 if name == "l1" else 1e-8
    assert improved_by_scipy(
        name, basis, A, weights, symmetric
    ) > basis.objective - slack * abs(basis.objective)
    assert_orthonormal(basis)
    assert not symmetric or np.array_equal(basis.U, basis.V)


@pytest.mark.parametrize("method", ["jacobi", "polar", "lbfgs", "gradient"])
def test_every_solver_finds_the_planted_basis(planted, method):
    A, M = planted(100)
    basis = cs.refine(A, "identity", method=method)
    assert basis.objective < -np.sum(M**4)
    assert_same_basis(basis, cs.refine(A), 1e-4)
    assert (np.diff(basis.left_values) <= 0).all()
    np.testing.assert_allclose(
        basis.left_values, (basis.transform(A) ** 2).sum(axis=(0, 2))
    )


@pytest.mark.parametrize("name", ["l4", "l1"])
@pytest.mark.parametrize("shape", [(700, 17, 14), (300, 19, 3)])
def test_larger_sets_agree_with_the_plain_route(planted, name, shape):
    A = planted(*shape)[0]
    basis = cs.refine(A, "identity", objective=name)
    assert basis.objective == pytest.approx(value(name, basis.U, basis.V, A), rel=1e-12)
    with cs.settings(single_call=True):
        again = cs.refine(A, basis, objective=name, method="lbfgs")
    assert again.objective == pytest.approx(
        basis.objective, rel=1e-3 if name == "l1" else 1e-8
    )


def test_sides_too_long_for_the_fused_kernel(planted):
    A, M = planted(1500, 100, 2)
    assert cs.refine(A).objective < -np.sum(M**4)


@pytest.mark.parametrize("ones", [1, 2, 3, 5, 16])
def test_the_papers_sets(rng, ones):
    for _ in range(8):
        A, M = planted_ones(rng, ones)
        assert score(cs.refine(A), A, M) >= 0.999


def test_absolute_values_reach_exact_sparsity(planted):
    A, M = planted(100, noise=0)
    assert cs.refine(A, objective="l1").objective == pytest.approx(
        np.abs(M).sum(), rel=3e-5
    )


def test_energy_matches_tensorly(planted, optional):
    tucker, A = (
        optional("tensorly.decomposition"),
        planted(30, 7, 6, noise=0.5)[0] * np.geomspace(1, 0.3, 6),
    )
    (core, _), _ = tucker.partial_tucker(
        A, rank=[3, 2], modes=[1, 2], tol=1e-14, n_iter_max=500
    )
    basis = cs.refine(A, objective="energy", rank=(3, 2))
    assert basis.rank == (3, 2)
    assert -basis.objective >= np.sum(core**2) * (1 - 1e-9)


def test_one_matrix_gives_its_svd(rng):
    A = rng.normal(size=(1, 6, 4))
    C = cs.refine(A, "identity", objective="diagonal").transform(A[0])
    np.testing.assert_allclose(
        np.abs(C), np.eye(6, 4) * np.linalg.svd(A[0])[1], atol=1e-10
    )


@pytest.mark.parametrize("method", ["jacobi", "polar", "lbfgs"])
def test_a_start_where_the_gradient_vanishes_is_left(method):
    A = np.array([[[1.0, 1.0], [1.0, 1.0]], [[1.0, -1.0], [-1.0, 1.0]]])
    assert cs.refine(A, "identity", method=method).objective == pytest.approx(-32)


@pytest.mark.parametrize("name", ["l4", "l1", "diagonal"])
@pytest.mark.parametrize(
    "A",
    [np.full((3, 1, 1), 2.0), np.ones((4, 1, 3)), np.ones((2, 3, 3)), np.eye(3)[None]],
)
def test_degenerate_sets(A, name):
    basis = cs.refine(A, objective=name)
    assert_orthonormal(basis)
    norms = np.linalg.norm(A, axis=(1, 2))
    expected = {"l4": -np.sum(norms**4), "l1": norms.sum(), "diagonal": 0}[name]
    if len(A) == 1:
        expected = value(name, np.eye(3), np.eye(3), A)
    assert basis.objective == pytest.approx(expected, rel=1e-4, abs=1e-20)


@pytest.mark.parametrize(("name", "method"), ROUTES)
def test_never_worse_than_an_optimal_start(planted, name, method):
    A = planted()[0]
    best = cs.refine(A, **options(name, method))
    again = cs.refine(A, best, **options(name, method))
    assert value(name, again.U, again.V, A) <= best.objective + 1e-13 * abs(
        best.objective
    )


@pytest.mark.parametrize(("name", "method"), ROUTES)
def test_units_order_layout_and_chunks_change_nothing(planted, rng, name, method):
    A, weights = planted(60)[0], rng.integers(0, 4, 60)

    def run(A, weights):
        return cs.refine(A, weights=weights, n_starts=1, **options(name, method))

    basis, order, close = (
        run(A, weights),
        rng.permutation(60),
        1e-3 if name == "l1" else 1e-6,
    )
    assert run(A * 3, weights * 2).objective == pytest.approx(
        2 * 3 ** DEGREES[name] * basis.objective, rel=close / 10
    )
    outliers = np.where(weights[:, None, None] == 0, 1e250, A)
    for other in (
        run(A * 1e200, weights),
        run(A * 1e-200, weights * 1e300),
        run(outliers, weights),
        run(A[order], weights[order]),
        run(np.asfortranarray(A), weights),
        run(A.repeat(weights, axis=0).tolist(), None),
        run(cs.Chunks(lambda: np.array_split(A, 7)), weights),
    ):
        assert_same_basis(other, basis, close)
    for scale in (1, 1e30, 1e-30):
        single = run((A * scale).astype(np.float32), weights)
        assert single.U.dtype == np.float32
        assert_same_basis(single, basis, 5e-3)


def test_integers_do_not_wrap(rng):
    A = rng.integers(0, 256, (20, 4, 4), dtype=np.uint8)
    assert_same_basis(cs.refine(A), cs.refine(A.astype(float)), 1e-12)


def test_threads_change_nothing(planted):
    A = planted(5000, 8, 8)[0]
    with cs.settings(threads=1):
        alone = cs.refine(A)
    with ThreadPoolExecutor(2) as pool:
        for basis in pool.map(cs.refine, [A, A]):
            assert_same_basis(basis, alone, 0)


def test_centring_whitening_and_rank_of_the_start_are_kept(planted):
    A = planted()[0]
    whiten = np.diag([1.0, 2, 3, 4, 5]), np.diag([1.0, 2, 3, 4])
    start = cs.csvd(A + 1e6, center=True, whiten=whiten, rank=(3, 2))
    basis = cs.refine(A + 1e6, start)
    assert basis.objective == pytest.approx(-np.sum(basis.transform(A + 1e6) ** 4))
    assert basis.objective < -np.sum(start.transform(A + 1e6) ** 4)
    np.testing.assert_allclose(basis.U @ basis.U.T, start.U @ start.U.T, atol=1e-12)
    assert_same_basis(
        basis, cs.refine(A, cs.csvd(A, center=True, whiten=whiten, rank=(3, 2))), 1e-6
    )


@pytest.mark.parametrize(("name", "method"), ROUTES)
def test_tensors(planted, rng, torch, name, method):
    A, weights = planted()[0], rng.integers(0, 3, 40)
    start = cs.csvd(A, center=True)
    with cs.settings(device="torch"):
        basis = cs.refine(
            torch.from_numpy(A), start, weights=weights, **options(name, method)
        )
    assert isinstance(basis.U, torch.Tensor)
    assert_same_basis(
        basis,
        cs.refine(A, start, weights=weights, **options(name, method)),
        1e-3 if name == "l1" else 1e-6,
    )


@pytest.mark.parametrize(("name", "method"), [ROUTES[i] for i in (0, 1, 3, 6)])
def test_dask_takes_one_pass_for_each_iteration(planted, da, name, method):
    A, reads = planted()[0], []
    lazy = da.from_array(A, chunks=(20, 5, 4)).map_blocks(
        lambda block: reads.append(1) or block, meta=A[:0]
    )
    basis = cs.refine(lazy, "identity", **options(name, method))
    assert len(reads) / 2 <= basis.n_iter + 4
    assert_same_basis(
        basis,
        cs.refine(A, "identity", **options(name, method)),
        1e-3 if name == "l1" else 1e-6,
    )


def test_not_converging_is_a_warning_with_numbers(planted):
    A = planted(700, 17, 14)[0]
    with pytest.warns(
        cs.ConvergenceWarning,
        match=r"after 2 iterations: the last gained \d.*tol is 1e-10",
    ):
        basis = cs.refine(A, max_iter=2)
    assert (basis.converged, basis.status, basis.n_iter) == (False, "max_iter", 2)
    assert basis.objective == pytest.approx(value("l4", basis.U, basis.V, A), rel=1e-12)
    assert "max_iter, after 2 iterations" in repr(basis)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"objective": "l3"}, "choose one of 'l4'"),
        ({"objective": "energy"}, "needs a rank"),
        ({"objective": "energy", "rank": 5}, "largest allowed here is 4"),
        ({"objective": "l1", "method": "polar"}, "choose one of lbfgs, gradient"),
        ({"symmetric": True}, "needs square"),
        ({"start": "eye"}, "pass None, 'identity'"),
        ({"start": (np.eye(4), np.eye(4))}, "U has 4 rows"),
        ({"start": (np.eye(5), 2 * np.eye(4))}, "V is 3 from orthonormal"),
        ({"start": "identity", "rank": 0.5}, "pass a count or a pair"),
        ({"weights": np.zeros(40)}, "all weights are zero"),
        ({"tol": 0}, "tol is 0"),
        ({"max_iter": 0}, "max_iter is 0"),
        ({"n_starts": 0}, "n_starts is 0"),
        ({"random_state": -1}, "random_state is -1"),
    ],
)
def test_bad_options(planted, arguments, message):
    with pytest.raises(cs.InputError, match=message):
        cs.refine(planted()[0], **arguments)


@pytest.mark.parametrize("start", [None, "identity"])
def test_bad_sets(planted, start):
    A = planted()[0]
    gap = A.copy()
    gap[7, 1, 2] = np.inf
    for bad, message in [
        (gap, r"A\[7, 1, 2\] is infinity"),
        (np.ma.masked_invalid(gap), r"A\[7, 1, 2\] is masked"),
        (A * 0, "all zero"),
        (iter([A]), "second pass"),
    ]:
        with pytest.raises(cs.InputError, match=message):
            cs.refine(bad, start)


@pytest.mark.parametrize("scale", [1, 1e200, 1e-200])
def test_the_power_with_the_best_score_is_chosen(rng, scale):
    A, weights = planted_ones(rng, 8)[0], rng.uniform(0, 1, 10)
    fits = {p: cs.csvd(A, weights, p=p) for p in POWERS}
    best = min(
        fits.values(), key=lambda basis: value("l4", basis.U, basis.V, A, weights)
    )
    assert choose_power(as_source(A * scale).weighted(weights), fits.get) is best
