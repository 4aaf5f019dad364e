import re

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import commonsvd as cs
from commonsvd.linalg.lstsq import large, least_squares

NIST = [
    "Filip",
    "Longley",
    "NoInt1",
    "NoInt2",
    "Norris",
    "Pontius",
    *(f"Wampler{k}" for k in range(1, 6)),
]


def exact_solution(A, b):
    with mpmath.workdps(500):
        matrix = mpmath.matrix(A.tolist())
        return np.array(
            mpmath.lu_solve(
                matrix.T * matrix, matrix.T * mpmath.matrix(b.tolist())
            ).tolist(),
            float,
        )[:, 0]


@pytest.mark.parametrize("name", NIST)
def test_certified_regressions(data, name):
    lines = (data / "nist_strd" / f"{name}.dat").read_text().splitlines()
    certified = {
        int(found[1]): float(found[2])
        for line in lines
        if (found := re.match(r"\s*B(\d+)\s+(\S+)", line))
    }
    y, x = np.split(np.loadtxt(lines[60:]), [1], axis=1)
    A = np.c_[np.ones(len(y)), x] if x.shape[1] > 1 else x ** np.array(list(certified))
    assert_allclose(
        cs.lstsq(A, y[:, 0]).x,
        list(certified.values()),
        rtol=1e-7 if name == "Filip" else 1e-13,
    )


@pytest.mark.parametrize("condition", [1, 1e3, 1e6, 1e9])
def test_every_digit_despite_a_large_residual(rng, with_values, condition):
    A, b = (
        with_values(60, 5, np.geomspace(1, 1 / condition, 5))
        * [1e-80, 1, 1e5, 1e90, 1],
        rng.normal(size=60),
    )
    assert_allclose(cs.lstsq(A, b).x, exact_solution(A, b), rtol=1e-13)


@pytest.mark.parametrize("condition", [1, 1e4, 1e9])
@pytest.mark.parametrize(
    "layout",
    [
        np.ascontiguousarray,
        pd.DataFrame,
        lambda A: np.asfortranarray(A[:, ::-1])[:, ::-1],
    ],
)
def test_every_digit_of_a_long_problem(rng, with_values, condition, layout):
    """Copies of a problem have its solution."""
    A, b = (
        with_values(61, 5, np.geomspace(1, 1 / condition, 5))
        * [1e-80, 1, 1e5, 1e90, 1],
        rng.normal(size=(61, 2)),
    )
    fit = cs.lstsq(layout(np.tile(A, (1001, 1))), np.tile(b, (1001, 1)))
    assert_allclose(fit.x.T, [exact_solution(A, column) for column in b.T], rtol=1e-13)
    assert_allclose(
        fit.residual, np.linalg.norm(b - A @ fit.x, axis=0) * 1001**0.5, rtol=1e-6
    )


@pytest.mark.parametrize(
    "shape", [(30, 100), (40_000, 6), (3, 20_000), (50, 50), (20, 4)]
)
@pytest.mark.parametrize(("in_a", "in_b"), [(0, 0), (1j, 0), (0, 1j)])
def test_agrees_with_numpy(rng, shape, in_a, in_b):
    A, b = rng.normal(size=shape), rng.normal(size=(shape[0], 2))
    A[:, 1] = A[:, 0]
    A, b = A + in_a * A[::-1], b + in_b * b[::-1]
    fit, (x, _, rank, values) = cs.lstsq(A, b), np.linalg.lstsq(A, b)
    assert fit.rank == rank
    assert_allclose(fit.x, x, atol=1e-10 * np.abs(x).max())
    assert_allclose(fit.residual, np.linalg.norm(b - A @ x, axis=0), atol=1e-10)
    assert_allclose(fit.condition, values[0] / values[rank - 1])
    assert_allclose(cs.pinv(A) @ b, x, atol=1e-10 * np.abs(x).max())


def test_small_well_conditioned_problem(rng):
    A = rng.normal(size=(30, 3)) * [1e-3, 1, 1e3]
    b = A @ [1e3, 2, 1e-3] + rng.normal(size=30)
    fit, exact = cs.lstsq(A, b), exact_solution(A, b)
    assert_allclose(fit.x, exact, rtol=1e-13)
    assert_allclose(
        [fit.rank, fit.residual, fit.condition],
        [3, np.linalg.norm(b - A @ exact), np.linalg.cond(A)],
    )


def test_a_zero_row():
    fit = cs.lstsq(np.diag([0, 1, 1, 1, 1]), np.ones(5))
    assert (fit.rank, fit.residual, fit.x.tolist()) == (4, 1, [0, 1, 1, 1, 1])
    nothing = cs.lstsq(np.zeros((3, 2)), np.ones(3))
    assert (nothing.rank, nothing.condition, nothing.x.tolist()) == (0, np.inf, [0, 0])


@pytest.mark.parametrize("unit", [1e-100, 1e-12, 1e-2, 3, 1e12])
def test_minimum_norm_is_in_the_given_variables(rng, unit):
    a, c = rng.normal(size=(2, 50))
    assert_allclose(
        cs.lstsq(np.c_[a, 2 * a, unit * c], 5 * a + c).x, [1, 2, 1 / unit], rtol=1e-11
    )
    assert_allclose(
        cs.lstsq(np.c_[a, unit * a, c], (1 + unit**2) * a + unit**2 * c).x[:2],
        [1, unit],
        rtol=1e-11,
    )


def test_single_precision_cutoff():
    A = np.float32([[0.1, 0.2, 0.3], [0.4, 0.5, 0.6], [0.7, 0.8, 0.9]])
    assert cs.pinv(A).dtype == cs.lstsq(A, A[0]).x.dtype == np.float32
    assert_allclose(cs.pinv(A)[0], [-6.39, -1.67, 3.06], atol=5e-3)
    assert_allclose(cs.lstsq(A, np.eye(3)).x, cs.pinv(A), atol=1e-4)
    assert_allclose(cs.pinv([A, 2 * A])[1], cs.pinv(A) / 2, atol=1e-5)


@pytest.mark.parametrize("direct", [True, False])
def test_sparse_problem(rng, monkeypatch, direct):
    A, b = (
        sparse.random_array((400, 60), density=0.1, rng=0) * 1e-30,
        rng.normal(size=(400, 2)),
    )
    if not direct:
        monkeypatch.setattr(least_squares, "DIRECT_LSTSQ_WORK", 0)
        with pytest.warns(cs.ConvergenceWarning):
            cs.lstsq(A, b, max_iter=2)
    fit = cs.lstsq(A, b)
    assert_allclose(fit.x, np.linalg.lstsq(A.toarray(), b)[0], rtol=1e-9)
    assert fit.rank == (60 if direct else None)


def test_refusals(X):
    for A, b, message in [
        (X, X[1:], "1000 rows but b has 999"),
        (X, X[:, 0] * np.nan, r"b\[0\] is NaN"),
        ([[1, 2], [3, np.inf]], [1, 2], r"A\[1, 1\] is infinity"),
        ([X, X], X[:5], "stack"),
        (pd.DataFrame(X), pd.Series(X[:, 0]).rename({0: -1}), "has -1 and lacks 0"),
    ]:
        with pytest.raises(cs.InputError, match=message):
            cs.lstsq(A, b)


@pytest.mark.parametrize("unit", [1e-15, 1e16])
def test_iterated_problem_does_not_depend_on_the_units_of_a_column(
    rng, monkeypatch, unit
):
    monkeypatch.setattr(least_squares, "DIRECT_LSTSQ_WORK", 0)
    A, b = (
        sparse.random_array((400, 60), density=0.1, rng=0).toarray(),
        rng.normal(size=400),
    )
    A[:, -1], units = 0, np.r_[unit, np.ones(59)]
    assert_allclose(
        cs.lstsq(sparse.csr_array(A * units), b).x * units,
        np.linalg.lstsq(A, b)[0],
        atol=1e-10,
    )


def test_iterated_problem_with_dependent_columns_of_unlike_sizes(rng, monkeypatch):
    A, b = (
        sparse.random_array((400, 60), density=0.1, rng=0).toarray(),
        rng.normal(size=400),
    )
    A[:, 0] = 1e4 * A[:, 1]
    shortest = cs.lstsq(A, b)
    monkeypatch.setattr(least_squares, "DIRECT_LSTSQ_WORK", 0)
    assert_allclose(cs.lstsq(sparse.csr_array(A), b).x, shortest.x, atol=1e-8)
    A[:, 2] *= 1e-20
    assert_allclose(cs.lstsq(sparse.csr_array(A), b).x, cs.lstsq(A, b).x, rtol=1e-9)
    monkeypatch.setattr(large, "LAST_RESORT_WORK", 0)
    with pytest.warns(cs.AccuracyWarning, match="may not be the shortest"):
        assert_allclose(cs.lstsq(sparse.csr_array(A), b).residual, shortest.residual)


@pytest.mark.parametrize(
    "form", [lambda A: A, lambda A: A.astype(np.float32), aslinearoperator]
)
@pytest.mark.parametrize("phase", [1, 1 + 2j])
def test_large_sparse_problem_of_any_dtype(rng, form, phase):
    A = (
        sparse.eye_array(30_000) * 4
        + sparse.eye_array(30_000, k=1)
        - sparse.eye_array(30_000, k=-7)
    )
    x = rng.normal(size=30_000) * phase
    assert_allclose(cs.lstsq(form(A), A @ x).x, x, atol=1e-10)
