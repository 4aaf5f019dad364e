import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import commonsvd as cs
from commonsvd.linalg.svd.lanczos import top_eigenpairs

WORKED = [[2, 1, 3, 0, 3], [1, 0, 1, 1, 2], [3, 2, 5, -1, 4]]


def assert_triplets(A, result, rtol=1e-6, rounding=1e-13):
    U, S, Vh = result
    exact = np.linalg.svd(A.astype(np.result_type(A, float)), compute_uv=False)
    assert_allclose(S, exact[: len(S)], rtol=rtol, atol=rounding * exact[0])
    for rows in (U.conj().T, Vh):
        assert_allclose(rows @ rows.conj().T, np.eye(len(S)), atol=100 * rounding)
    for gap in (A @ Vh.conj().T - U * S, A.conj().T @ U - Vh.conj().T * S):
        allowed = 1.01 * result.residual * S / exact[0] + 10 * rounding
        assert (np.linalg.norm(gap / exact[0], axis=0) <= allowed).all()


def test_worked_example():
    assert_allclose(cs.svd(WORKED, "auto").S, [9.060, 1.710], atol=5e-4)
    assert cs.matrix_rank(WORKED) == 2
    assert_allclose(cs.low_rank(WORKED, 1)[0, :3], [1.973, 1.138, 3.111], atol=5e-4)
    long = cs.svd(WORKED, full_matrices=True)
    assert [part.shape for part in long] == [(3, 3), (3,), (5, 5)]
    assert_allclose(sum(long.terms()), WORKED, atol=1e-13)
    assert_allclose(long.reconstruct(), WORKED, atol=1e-13)


@pytest.mark.parametrize(
    "shape", [(1, 1), (1, 7), (7, 1), (30, 30), (900, 20), (20, 900), (3, 200_000)]
)
@pytest.mark.parametrize("imaginary", [0, 1j])
def test_thin_form(rng, shape, imaginary):
    A = rng.normal(size=shape) + imaginary * rng.normal(size=shape)
    assert_triplets(A, cs.svd(A), rtol=1e-12)


@pytest.mark.parametrize(
    "form", [np.asarray, np.asfortranarray, sparse.csc_matrix, aslinearoperator]
)
@pytest.mark.parametrize(
    "kind", ["noise", "wide", "complex", "shifted", "steep", "rank 3", "huge", "tiny"]
)
def test_truncation(rng, with_values, form, kind):
    A = rng.normal(size=(620, 440))
    A = {
        "noise": lambda: A,
        "wide": lambda: A.T.copy(),
        "complex": lambda: A + 1j * A[::-1],
        "shifted": lambda: A + 1e6,
        "steep": lambda: with_values(620, 440, 100.0 ** -np.arange(7)),
        "rank 3": lambda: with_values(620, 440, np.ones(3)),
        "huge": lambda: A * 1e200,
        "tiny": lambda: A * 1e-200,
    }[kind]()
    assert_triplets(A, cs.svd(form(A), 5))


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, np.transpose])
@pytest.mark.parametrize(
    ("dtype", "rounding"), [(float, 1e-13), (complex, 1e-13), (np.float32, 1e-7)]
)
def test_few_triplets_of_a_long_matrix_on_threads(rng, form, dtype, rounding):
    A = rng.normal(size=(9001, 61)) / np.arange(1, 62)
    A = form((A + 1j * A[::-1] if dtype is complex else A).astype(dtype))
    with cs.settings(threads=3):
        assert_triplets(A, cs.svd(A, 4), rounding=rounding)


@pytest.mark.parametrize("scale", [1, 1e30, 1e-30])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_single_precision(rng, scale, form):
    A = ((rng.normal(size=(620, 440)) + 3) * scale).astype(np.float32)
    result = cs.svd(form(A), 5)
    assert {part.dtype for part in result} == {np.dtype(np.float32)}
    assert_allclose(
        result.S, np.linalg.svd(A.astype(float), compute_uv=False)[:5], rtol=3e-6
    )


def test_small_values_survive(with_values):
    assert_allclose(cs.svd(np.diag([3, 2, 1]) * 1e-10).S, [3e-10, 2e-10, 1e-10])
    values = [1, 1e-4, 1e-9, 1e-12]
    for rows in (100, 5000):
        assert_allclose(cs.svd(with_values(rows, 4, values)).S, values, rtol=1e-3)
        with pytest.warns(cs.AccuracyWarning, match="ask for fewer"):
            assert_allclose(
                cs.svd(with_values(rows, 4, values), 4).S, values, rtol=1e-3
            )


@pytest.mark.parametrize(("copies", "others", "rank"), [(10, 190, 10), (30, 700, 35)])
def test_repeated_values(copies, others, rank):
    values = np.r_[[5] * copies, np.linspace(4.9, 0.1, others)]
    assert_allclose(cs.svd(sparse.diags(values), rank).S, values[:rank], rtol=1e-6)


@pytest.mark.parametrize("gap", [3e-6, 1e-5])
def test_a_close_neighbour_does_not_stand_in_for_a_repeated_value(gap):
    A = np.diag(np.concatenate([[1, 1, 1, 1, 1 - gap], 0.2 / np.arange(1, 496)]))
    for seed in range(60):
        assert_allclose(cs.svd(A, 4, random_state=seed).S, 1, rtol=1e-6)


def test_two_pairs_of_the_centring_matrix():
    for n in range(5, 101):
        pairs = top_eigenpairs(lambda block: block - block.mean(0), n, 2, block=4)
        assert_allclose(pairs.values, [1, 1])
        assert_allclose(pairs.vectors.T @ pairs.vectors, np.eye(2), atol=1e-12)
        assert_allclose(cs.svd(np.eye(n) - 1 / n, 2).S, [1, 1])


@pytest.mark.parametrize("form", [np.asarray, sparse.coo_array, aslinearoperator])
@pytest.mark.parametrize("shape", [(12, 9), (500, 400)])
def test_share_of_the_energy(with_values, form, shape):
    values = 0.95 ** np.arange(min(shape))
    count = np.searchsorted(np.cumsum(values**2) / np.sum(values**2), 0.9) + 1
    assert_allclose(
        cs.svd(form(with_values(*shape, values)), 0.9).S, values[:count], rtol=1e-6
    )


def test_repeated_sparse_entries_add_up_and_stay_untouched(rng):
    indices = rng.integers(0, 300, 60_000)
    A = sparse.csr_array(
        (rng.normal(size=60_000), indices, np.arange(0, 60_001, 150)), shape=(400, 300)
    )
    before = A.indices.copy()
    assert_allclose(cs.svd(A, 0.2).S, cs.svd(A.toarray(), 0.2).S, rtol=1e-6)
    assert_allclose(A.indices, before)


def test_an_early_stop_is_reported(rng):
    with pytest.warns(cs.ConvergenceWarning, match="max_iter"):
        result = cs.svd(rng.normal(size=(600, 600)), 5, max_iter=3)
    assert not result.converged
    assert result.residual > 1e-6


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.complex128])
@pytest.mark.parametrize(
    "shape", [(2, 300, 8, 8), (999, 3, 7), (999, 9, 2), (3, 70, 65)]
)
def test_stacks(rng, with_values, shape, dtype):
    A = rng.normal(size=shape).astype(dtype)
    flat, eps, side = A.reshape(-1, *shape[-2:]), np.finfo(dtype).eps, min(shape[-2:])
    flat[0], flat[1], flat[2] = 0, 1, flat[2] * np.finfo(dtype).max ** 0.7
    for k in range(3, min(len(flat), 60)):
        flat[k] = with_values(*shape[-2:], np.geomspace(1, eps ** (k / 55), side))
    U, S, Vh = result = cs.svd(A)
    size = S[..., :1, None] + (S[..., :1, None] == 0)
    assert_allclose(
        S / size[..., 0],
        np.linalg.svd(A, compute_uv=False) / size[..., 0],
        atol=50 * eps,
    )
    assert np.abs((result.reconstruct() - A) / size).max() < 50 * eps
    assert (
        max(
            np.abs(rows @ rows.conj().mT - np.eye(side)).max()
            for rows in (U.conj().mT, Vh)
        )
        < 100 * eps
    )
    assert_allclose(
        Vh.reshape(-1, *Vh.shape[-2:])[-1],
        cs.svd(flat[-1].astype(np.result_type(dtype, float))).Vh,
        atol=eps**0.5,
    )
    assert cs.matrix_rank(A).ravel()[:3].tolist() == [0, 1, side]


def test_each_matrix_of_a_stack_keeps_its_own_share():
    A = np.array([np.diag([10.0, 1, 1]), np.diag([3.0, 2, 1])])
    assert_allclose(
        cs.low_rank(A, 0.9), [np.diag([10, 0, 0]), np.diag([3, 2, 0])], atol=1e-14
    )


def test_rank_does_not_fall_with_more_rows(rng):
    assert (
        cs.matrix_rank(
            rng.standard_normal((2_000_000, 3), np.float32) * np.float32([10, 2, 1])
        )
        == 3
    )
    constant = np.full((200_000, 3), 0.1) * [1, 3, 7]
    assert cs.matrix_rank(constant) == len(cs.svd(constant, "auto").S) == 1


def test_zero_matrix():
    assert cs.matrix_rank(np.zeros((4, 3))) == 0
    assert [part.shape for part in cs.svd(np.zeros((4, 3)), "auto")] == [
        (4, 0),
        (0,),
        (0, 3),
    ]
    for A in (np.zeros((500, 400)), sparse.csr_array((500, 400))):
        U, S, _ = cs.svd(A, 2)
        assert not S.any()
        assert_allclose(U.T @ U, np.eye(2), atol=1e-14)


def test_the_slower_driver_takes_over(monkeypatch):
    def fail(*_, **__):
        raise np.linalg.LinAlgError

    monkeypatch.setattr(np.linalg, "svd", fail)
    assert_allclose(cs.svd(WORKED).reconstruct(), WORKED, atol=1e-13)
    assert cs.matrix_rank([WORKED, WORKED]).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("A", "options", "message"),
    [
        (WORKED, {"rank": 4}, "largest allowed here is 3"),
        (WORKED, {"rank": 1.5}, "share"),
        (WORKED, {"rank": 1, "full_matrices": True}, "long form"),
        ([[1, 2], [np.inf, 1]], {}, r"A\[1, 0\] is infinity"),
        (np.pad([[np.nan]], (99, 0)), {"rank": 1}, r"A\[99, 99\] is NaN"),
        (sparse.csr_array([[0, 0], [0, np.nan]]), {}, r"A\[1, 1\] is NaN"),
        (np.ma.masked_equal([[1, 2], [3, 4]], 3), {}, r"A\[1, 0\] is masked"),
        ([1, 2], {}, "must be a matrix"),
        (LinearOperator((3, 3), lambda x: x), {"rank": 1}, "rmatvec"),
        (sparse.eye(10**6), {}, "would need"),
        (np.ones((10**6, 1)), {"full_matrices": True}, "leave out full_matrices"),
    ],
)
def test_refusals(A, options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.svd(A, **options)


@pytest.mark.parametrize(
    "function", [cs.matrix_rank, cs.pinv, lambda A: cs.svd(A, "auto")]
)
def test_a_value_beyond_the_dtype_does_not_give_rank_zero(function):
    with pytest.raises(cs.InputError, match="scale the matrix down"):
        function(np.full((3, 3), 1e308))


def test_low_rank_of_ragged_rows():
    with pytest.raises(cs.InputError, match=r"A\[1\] has shape"):
        cs.low_rank([[1, 2], [3]], 0.5)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("copies", "spacing"), [(4, 0), (5, 0), (9, 0), (5, 1e-7), (6, 1e-5), (7, 1e-3)]
)
def test_a_cluster_as_large_as_the_block(with_values, dtype, copies, spacing):
    values = np.r_[5 - spacing * np.arange(copies), np.linspace(4, 1, 601 - copies)]
    assert_allclose(
        cs.svd(with_values(703, 601, values).astype(dtype), 11).S,
        values[:11],
        rtol=3e-6,
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_ranks_of_a_long_stack(rng, dtype):
    ranks = rng.integers(6, size=1000)
    A = (rng.integers(-3, 4, size=(1000, 7, 5)) + 9 * np.eye(7, 5)) * (
        np.arange(5) < ranks[:, None, None]
    )
    A = (A @ (np.eye(5) + 1)).astype(dtype) * 2.0 ** rng.choice(
        [-100, 0, 100], (1000, 1, 1)
    ).astype(dtype)
    assert cs.matrix_rank(A).tolist() == ranks.tolist()


def test_a_small_lazy_matrix_is_read_once(rng, da):
    A, reads = rng.normal(size=(900, 60)), []
    lazy = da.from_array(A, chunks=(300, 60)).map_blocks(
        lambda block: reads.append(1) or block, meta=A[:0, :0]
    )
    assert_allclose(cs.svd(lazy, 3).S, np.linalg.svdvals(A)[:3])
    assert len(reads) == 3


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, sparse.csc_array])
def test_long_columns_of_equal_entries_in_single_precision(rng, form):
    A = (rng.random((2_000_000, 8), np.float32) < 0.3) * (
        0.1 + 0.2 / np.arange(1, 9, dtype=np.float32)
    )
    exact, rows = A.astype(float), form(A)
    U, S, Vh = cs.svd(rows, 3)
    assert U.dtype == S.dtype == Vh.dtype == np.float32
    axes = cs.PCA(3).fit(rows).components_
    for found, matrix in [
        (Vh, exact.T @ exact),
        (cs.svd(rows.T, 3).U.T, exact.T @ exact),
        (axes, np.cov(exact.T)),
    ]:
        assert found.dtype == np.float32
        assert np.abs(found @ np.linalg.eigh(matrix)[1][:, :-3]).max() < 5e-5


def test_a_stack_whose_singular_values_come_in_pairs(rng):
    noise = rng.normal(size=(16, 64, 64))
    skew = noise - noise.mT
    with cs.settings(single_call=False):
        U, S, Vh = cs.svd(skew)
    np.testing.assert_allclose(S, np.linalg.svdvals(skew), atol=1e-12)
    np.testing.assert_allclose(U * S[:, None] @ Vh, skew, atol=1e-12)
    np.testing.assert_allclose(Vh @ Vh.mT - np.eye(64), 0, atol=1e-13)
