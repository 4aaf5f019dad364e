"""The common SVD against the slow reference."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import assert_same_basis, graded_set, sum_error, sums

import commonsvd as cs

pytestmark = pytest.mark.usefixtures("route")

SHAPES = [
    (1, 5, 3),
    (2, 1, 1),
    (9, 1, 6),
    (7, 6, 1),
    (131, 4, 4),
    (67, 8, 8),
    (33, 6, 11),
    (13, 24, 20),
    (3, 70, 65),
]


@pytest.mark.parametrize("shape", [*SHAPES, (5, 3, 250), (4, 200, 30)])
@pytest.mark.parametrize("p", [0.1, 0.5, 1, 1.7, 4])
def test_equals_the_reference(rng, shape, p):
    A, w = rng.normal(size=shape), rng.random(shape[0])
    assert sum_error(cs.csvd(A, w, p=p, q=0.7), *sums(A, w, p, 0.7)) < 1e-11


@pytest.mark.parametrize("shape", [*SHAPES, (2, 150, 160)])
@pytest.mark.parametrize("p", [0.5, 1, 2])
def test_float32_stays_float32(rng, shape, p):
    A = rng.normal(size=shape).astype(np.float32)
    basis = cs.csvd(A, p=p)
    assert {
        array.dtype
        for array in (basis.U, basis.V, basis.left_values, basis.transform(A))
    } == {A.dtype}
    assert sum_error(basis, *sums(A, p=p)) < 1e-4


@pytest.mark.parametrize("side", [6, 30, 70])
@pytest.mark.parametrize("p", [0.5, 0.1, 0.01])
def test_null_directions_add_nothing(rng, side, p):
    A = rng.normal(size=(21, side, 2)) @ rng.normal(size=(21, 2, side))
    A[3] = 0
    assert sum_error(cs.csvd(A, p=p), *sums(A, p=p)) < 1e-11


@pytest.mark.parametrize("side", [8, 40, 70])
@pytest.mark.parametrize(("p", "smallest"), [(0.5, 1e-13), (0.25, 1e-8), (0.05, 1e-5)])
def test_ill_conditioned_matrices(rng, side, p, smallest):
    P, Q = np.linalg.qr(rng.normal(size=(2, 9, side, side)))[0]
    A = P * np.geomspace(1, smallest, side) @ Q
    assert sum_error(cs.csvd(A, p=p), *sums(A, p=p)) < 1e-10


@pytest.mark.parametrize("p", [0.02, 0.5, 1])
def test_matrices_of_very_different_sizes(rng, p):
    scales = 10.0 ** rng.integers(-140, 140, size=50)
    A = rng.normal(size=(50, 5, 7)) * scales[:, None, None]
    for w in (None, scales ** (-2 * p)):
        assert sum_error(cs.csvd(A, w, p=p), *sums(A, w, p)) < 1e-11


def test_repeated_and_integer_singular_values(rng):
    A = np.concatenate(
        [
            np.linalg.qr(rng.normal(size=(20, 6, 6)))[0],
            rng.integers(0, 2, size=(400, 6, 6)),
        ]
    )
    assert sum_error(cs.csvd(A, p=0.2), *sums(A, p=0.2)) < 1e-11


@pytest.mark.parametrize(
    "normalize", ["rc", "margins", "correspondence", "unit", lambda A: A / A.max()]
)
@pytest.mark.parametrize("p", [0.5, 1])
def test_normalisations(rng, normalize, p):
    A = rng.random((30, 5, 7))
    A[4] = 0
    basis = cs.csvd(A, p=p, normalize=normalize)
    assert sum_error(basis, *sums(A, p=p, normalize=normalize)) < 1e-11
    assert_allclose(basis.transform(A), basis.U.T @ A @ basis.V, atol=1e-13)


@pytest.mark.parametrize(
    "function",
    [np.log1p, lambda s: s / s.max(), lambda s: np.ones_like(s), lambda s: 1 / s],
)
@pytest.mark.parametrize("count", [1, 30])
def test_a_function_of_the_singular_values(rng, function, count):
    A = rng.normal(size=(count, 5, 3)) @ rng.normal(size=(count, 3, 7))
    assert sum_error(cs.csvd(A, p=function), *sums(A, p=function)) < 1e-11


@pytest.mark.parametrize(
    ("p", "q", "normalize"),
    [(1, 1, None), (1, 0.5, None), (0.5, 2, None), (1, 1, "unit")],
)
@pytest.mark.parametrize("whiten", ["no", "mean", "pair"])
def test_centring_and_whitening(rng, p, q, normalize, whiten):
    X = graded_set(rng, 40, 5, 12)
    A, w = X @ X.mT, rng.random(40)
    whiten = {"no": False, "mean": True, "pair": (A[0], A[1])}[whiten]
    basis = cs.csvd(A, w, p=p, q=q, center=True, whiten=whiten, normalize=normalize)
    assert sum_error(basis, *sums(A, w, p, q, normalize, True, whiten)) < 1e-10
    C = basis.transform(A)
    assert_allclose(np.average(C, axis=0, weights=w), 0, atol=1e-11)
    assert_allclose(basis.inverse_transform(C), A, atol=1e-11)


def test_symmetric_uses_both_sums(rng):
    A = graded_set(rng, 20, 6, 6)
    basis = cs.csvd(A, p=0.5, symmetric=True)
    both = sum(sums(A, p=0.5)) / 2
    assert sum_error(basis, both, both) < 1e-12
    assert np.array_equal(basis.U, basis.V)


def test_equals_hosvd(rng):
    from tensorly.decomposition import partial_tucker

    A = graded_set(rng, 50, 7, 5)
    (_, (U, V)), _ = partial_tucker(A, rank=[7, 5], modes=[1, 2], n_iter_max=0)
    basis = cs.csvd(A)
    assert_allclose(np.abs(basis.U.T @ U), np.eye(7), atol=1e-10)
    assert_allclose(np.abs(basis.V.T @ V), np.eye(5), atol=1e-10)


@pytest.mark.parametrize("values", [[2, 2, 2, 1], [1, 1e-4, 1e-9, 1e-12]])
def test_one_matrix_gives_its_svd(rng, values):
    P, Q = np.linalg.qr(rng.normal(size=(2, 4, 4)))[0]
    A = P * values @ Q
    basis = cs.csvd([A])
    assert_allclose(basis.transform(A), np.diag(values), atol=1e-14)
    assert_allclose(np.sqrt(basis.left_values), values, rtol=1e-3)
    assert_same_basis(cs.csvd([np.eye(4), A], [0, 1]), basis)


def test_mean_svd(rng):
    A, w = rng.normal(size=(9, 4, 6)), rng.random(9)
    mean = np.average(A, axis=0, weights=w)
    assert_allclose(
        cs.mean_svd(A, w, rank=4).transform(mean),
        np.diag(np.linalg.svdvals(mean)),
        atol=1e-14,
    )


def test_the_automatic_power_scores_best(rng):
    A = graded_set(rng, 10, 5, 5)
    scores = {
        p: (cs.csvd(A, p=p).transform(A) ** 4).sum() for p in (0.25, 0.5, 1, 2, 4, 8)
    }
    assert cs.csvd(A, p="auto").diagnosis.p == max(scores, key=scores.get)


def test_ranks(rng):
    A = graded_set(rng, 200, 8, 6)
    full = cs.csvd(A)
    assert cs.csvd(A, rank=3).rank == (3, 3)
    assert_allclose(
        cs.csvd(A, rank=(7, 2)).transform(A), full.transform(A)[:, :7, :2], atol=1e-13
    )
    assert cs.csvd(A, rank=1.0).rank == (8, 6)


@pytest.mark.parametrize(
    ("shape", "rank"),
    [((13, 6, 11), (5, 3)), ((3, 1, 9), None), ((70, 40, 33), (2, 30))],
)
def test_transform_and_its_inverse(rng, shape, rank):
    A = rng.normal(size=shape)
    basis = cs.csvd(A, rank=rank)
    C = basis.transform(A)
    assert_allclose(C, np.einsum("ia,kij,jb->kab", basis.U, A, basis.V), atol=1e-12)
    assert_allclose(basis.inverse_transform(C), basis.U @ C @ basis.V.T, atol=1e-12)
    assert_allclose(basis.transform(A[1].tolist()), C[1], atol=1e-13)


def test_lists_of_any_layout_and_byte_order(rng):
    A = rng.normal(size=(40, 4, 4))
    expected = np.linalg.eigvalsh(np.einsum("kij,klj->il", A, A))[::-1]
    for items in (
        A,
        A.astype(">f8"),
        np.asfortranarray(A),
        map(np.asfortranarray, A),
        [*A[:9].astype(">f8"), *A[9:]],
    ):
        assert_allclose(cs.csvd(list(items)).left_values, expected)


def test_mean_svd_finds_a_gap_that_has_no_weight(rng):
    A = rng.normal(size=(3, 2, 2))
    A[1, 0, 1] = np.nan
    with pytest.raises(cs.InputError, match=r"A\[1, 0, 1\] is NaN"):
        cs.mean_svd(A, [1, 0, 1])


@pytest.mark.parametrize(
    ("dtype", "unit"), [(np.float32, 2.0**35), (np.float64, 2.0**300)]
)
@pytest.mark.parametrize("count", [1101, 1107, 1130])
def test_units_whose_fourth_powers_overflow(rng, dtype, unit, count):
    A = rng.normal(size=(count, 4, 4)).astype(dtype)
    (P, S, _), rtol = np.linalg.svd(A.astype(float)), 50 * np.finfo(dtype).eps
    expected = np.linalg.eigvalsh(np.einsum("kij,kj,klj->il", P, S, P))[::-1]
    assert_allclose(cs.csvd(A * unit, p=0.5).left_values / unit, expected, rtol)
    assert_allclose(cs.svd(A * unit).S / unit, S, atol=rtol * S.max())
