"""Every route of the common SVD, in both precisions, against a dense float64
reference that squares nothing.
"""

from functools import partial

import numpy as np
import pytest
from hard_sets import FAMILIES, exact_sides, hard_set, through
from numpy.testing import assert_allclose
from reference import assert_same_basis, graded_set

import commonsvd as cs
from commonsvd.basis.csvd import iterative

DTYPES = [np.float32, np.float64]


def assert_right(basis, A, p=1.0, least=2):
    """Each kept pair is right, or is reported as unresolved and is indeed too faint.

    `least` must be resolved.
    """
    single = np.asarray(basis.U).dtype == np.float32
    found = (
        (basis.U, basis.left_values, basis.diagnosis.left),
        (basis.V, basis.right_values, basis.diagnosis.right),
    )
    for (vectors, values, side), (exact_values, exact_vectors) in zip(
        found, exact_sides(A, p), strict=True
    ):
        count = side.rank - side.unresolved
        assert count >= min(least, int((exact_values > 1e-12 * exact_values[0]).sum()))
        assert (
            exact_values[count : side.rank]
            < (1e-7 if single else 1e-12) * exact_values[0]
        ).all()
        assert_allclose(
            np.asarray(values)[:count],
            exact_values[:count],
            rtol=2e-4 if single else 1e-5,
        )
        cosines = np.abs(
            np.vecdot(np.asarray(vectors, float).T[:count], exact_vectors.T[:count])
        )
        assert_allclose(cosines, 1, atol=1e-5 if single else 1e-9)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("family", FAMILIES)
def test_in_memory(rng, family, dtype):
    A = hard_set(rng, family, dtype)
    for p in (0.25, 0.5, 1, 2):
        assert_right(cs.csvd(A, p=p), A, p, least=5)
    assert_right(cs.csvd(A, rank=2), A)
    assert_right(cs.csvd(A, center=True), A - A.mean(axis=0, dtype=float))


@pytest.mark.parametrize("back_end", ["chunks", "torch", "dask"])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("family", FAMILIES)
def test_other_back_ends(rng, optional, family, dtype, back_end):
    A = hard_set(rng, family, dtype)
    for p in (0.25, 0.5, 1):
        assert_right(
            through(back_end, partial(cs.csvd, p=p), A, optional), A, p, least=5
        )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("family", FAMILIES)
def test_sets_that_are_read_once(rng, optional, family, dtype):
    A, model = hard_set(rng, family, dtype), cs.CommonSVD()
    for batch in np.array_split(A, 3):
        model.partial_fit(batch)
    for basis in (model.basis_, through("iterator", cs.csvd, A, optional)):
        assert_right(basis, A, least=5)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("family", FAMILIES)
def test_iteration(rng, monkeypatch, family, dtype):
    monkeypatch.setattr(iterative, "ITERATED_SIDE_FOR_PRODUCTS", 100)
    A = hard_set(rng, family, dtype, 12, 400, 5)
    basis = cs.csvd(A, rank=4)
    assert len(basis.left_values) < 400
    assert_right(basis, A, least=4)


@pytest.mark.parametrize("back_end", ["array", "chunks", "iterator", "torch", "dask"])
@pytest.mark.parametrize("p", [0.1, 0.5, 1, 2, np.log1p])
def test_an_offset_in_float32_gives_the_float64_result(rng, optional, back_end, p):
    A = (graded_set(rng, 600, 8, 8) + 3000).astype(np.float32)
    found, expected = (
        through(back_end, partial(cs.csvd, p=p), A, optional),
        cs.csvd(A.astype(float), p=p),
    )
    assert (
        np.asarray(found.U).dtype == np.float32 and not found.diagnosis.left.unresolved
    )
    assert_same_basis(found, expected, 1e-4)
    assert_allclose(np.asarray(found.left_values), expected.left_values, rtol=1e-4)


@pytest.mark.parametrize(
    ("dtype", "threshold"), [(np.float32, 1 / 256), (np.float64, 1e-9)]
)
@pytest.mark.parametrize(("factor", "passes"), [(1.5, 1), (1 / 1.5, 2)])
def test_both_sides_of_the_trusted_share(rng, dtype, threshold, factor, passes):
    turn = np.linalg.qr(rng.normal(size=(4, 4)))[0]
    A = (
        (turn * np.geomspace(1, threshold * factor, 4) ** 0.5)
        @ rng.normal(size=(3000, 4, 3))
    ).astype(dtype)
    opened = []
    assert_right(cs.csvd(cs.Chunks(lambda: opened.append(0) or [A])), A, least=4)
    assert len(opened) == passes


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("shape", [(30_000, 4, 4), (300, 70, 4), (40, 210, 6)])
def test_long_runs_in_each_kernel(rng, shape):
    A = np.repeat(rng.normal(size=(5, *shape[1:])) + 0.1, shape[0] // 5, axis=0).astype(
        np.float32
    )
    assert_right(cs.csvd(A, rank=4), A, least=4)


@pytest.mark.parametrize("p", [0.1, 0.3])
def test_the_rounding_of_low_rank_float32_matrices_adds_nothing(rng, p):
    A = (
        rng.normal(size=(6, 3))
        @ rng.normal(size=(50, 3, 2))
        @ rng.normal(size=(50, 2, 6))
    )
    found = cs.csvd(A.astype(np.float32), p=p)
    assert found.diagnosis.left.unresolved == 3
    assert_allclose(found.right_values, cs.csvd(A, p=p).right_values, rtol=1e-3)


def test_one_matrix_a_mean_and_margins_under_an_offset(rng):
    A = (graded_set(rng, 2000, 5, 5) + graded_set(rng, 1, 5, 5) + 3000).astype(
        np.float32
    )
    mean = A.mean(axis=0, dtype=float)
    assert_allclose(cs.mean_svd(A).left_values, np.linalg.svdvals(mean) ** 2, rtol=1e-5)
    assert_allclose(
        cs.csvd(A[:1]).left_values,
        np.linalg.svdvals(A[0].astype(float)) ** 2,
        rtol=1e-5,
    )
    assert_same_basis(
        *(cs.csvd(data, normalize="margins", rank=2) for data in (A, A.astype(float))),
        1e-6,
    )


def test_ties_among_faint_vectors_are_found_and_resolved(rng):
    U, V = np.linalg.qr(rng.normal(size=(2, 4, 4)))[0]
    A = U @ (np.eye(4)[:, None] * np.diag([1e6, 1, 1, 1])) @ V.T
    basis = cs.csvd(A)
    assert basis.diagnosis.left.ties == [(1, 4)] and not basis.diagnosis.left.open_ties
    assert_allclose(np.abs(U.T @ basis.U).max(axis=0), 1, atol=1e-9)


@pytest.mark.filterwarnings("error")
def test_iteration_beyond_the_rank_of_the_set(rng, monkeypatch):
    monkeypatch.setattr(iterative, "ITERATED_SIDE_FOR_PRODUCTS", 100)
    A = rng.normal(size=(400, 2)) @ rng.normal(size=(12, 2, 5))
    basis = cs.csvd(A, rank=4)
    assert basis.diagnosis.left.unresolved == 2
    assert_right(basis, A)
    assert_allclose(basis.U.T @ basis.U, np.eye(4), atol=1e-14)
