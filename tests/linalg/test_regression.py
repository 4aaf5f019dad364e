"""Weights, ridge, total least squares and the statistics of a fit."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.sparse.linalg import aslinearoperator
from sklearn.linear_model import Ridge

import commonsvd as cs
from commonsvd.linalg.lstsq import direct, least_squares


@pytest.fixture
def problem(rng):
    A = rng.normal(size=(40, 3)) * [1, 30, 0.1] + [0, 5, 1]
    weights = rng.uniform(0.5, 3, 40)
    weights[7] = 0
    return A, A @ [1, 0.1, -4] + 2 + rng.normal(size=40), weights


def with_ones(A):
    return np.c_[np.ones(len(A)), A]


def textbook(A, b, weights):
    """x, its covariance, R² about the mean, and the degrees of freedom."""
    inverse = np.linalg.inv(A.T * weights @ A)
    x = inverse @ (A.T * weights @ b)
    squares = weights @ (b - A @ x) ** 2
    freedom = np.count_nonzero(weights) - A.shape[1]
    variation = weights @ (b - np.average(b, weights=weights)) ** 2
    return x, inverse * squares / freedom, 1 - squares / variation, freedom


def test_certified_standard_errors(data):
    paths = sorted((data / "nist_strd").glob("*.dat"))
    assert len(paths) == 11
    for path in paths:
        text = path.read_text()
        terms = np.array(re.findall(r"^\s*B(\d+)\s+\S+\s+(\S+)\s*$", text, re.M), float)
        y, x = np.split(np.loadtxt(text.splitlines()[60:]), [1], axis=1)
        fit = cs.lstsq(with_ones(x) if x.shape[1] > 1 else x ** terms[:, 0], y[:, 0])
        rtol = 1e-7 if path.stem == "Filip" else 1e-11
        atol = 0 if terms[:, 1].all() else 1e-12
        assert_allclose(fit.standard_errors, terms[:, 1], rtol, atol, err_msg=path.stem)
        r_squared = float(re.search(r"R-Squared\s+(\S+)", text)[1])
        assert_allclose(fit.r_squared, r_squared, rtol, err_msg=path.stem)


@pytest.mark.parametrize("form", ["small", "chunks", "dask", "sparse", "operator"])
def test_weighted_statistics(problem, form, monkeypatch, optional):
    A, b, weights = problem
    monkeypatch.setattr(direct, "_KEPT_VALUES", 0)
    monkeypatch.setattr(least_squares, "DIRECT_LSTSQ_WORK", 0)
    given = {
        "small": lambda: A,
        "chunks": lambda: pd.DataFrame(A),
        "dask": lambda: optional("dask.array").from_array(A, (15, 3)),
        "sparse": lambda: sparse.csr_array(A),
        "operator": lambda: aslinearoperator(A),
    }[form]()
    fit = cs.lstsq(given, b, weights, intercept=True)
    x, covariance, r_squared, freedom = textbook(with_ones(A), b, weights)
    assert_allclose(fit.x, x, rtol=1e-9)
    assert_allclose([fit.r_squared, fit.degrees_of_freedom], [r_squared, freedom])
    assert_allclose(fit.adjusted_r_squared, 1 - (1 - r_squared) * 38 / freedom)
    if form == "operator":
        with pytest.raises(cs.InputError, match="dense factor"):
            fit.intervals()
        return
    errors = np.sqrt(covariance.diagonal())
    assert_allclose(fit.covariance, covariance)
    assert_allclose(fit.intervals(0.9).T, stats.t.interval(0.9, freedom, x, errors))
    assert_allclose(fit.p_values, 2 * stats.t.sf(np.abs(x / errors), freedom))


def test_intervals_hold_their_level(rng):
    A = rng.normal(size=(9, 2))
    truth = A @ [1, -2] + 3
    fit = cs.lstsq(A[:8], truth[:8, None] + rng.normal(size=(8, 4000)), intercept=True)
    new = truth[8] + rng.normal(size=4000)
    for ends, value in [
        (fit.intervals(0.8)[2], -2),
        (fit.prediction_intervals(A[8], 0.8), new),
        (fit.prediction_intervals(A[8:], 0.8, noise=False)[0], truth[8]),
    ]:
        assert abs(np.mean((ends[:, 0] < value) & (value < ends[:, 1])) - 0.8) < 0.025


@pytest.mark.parametrize("rows", [30, 9000])
def test_dependent_columns_have_no_standard_error(rng, rows):
    groups = np.eye(3)[np.arange(rows) % 3]
    t = rng.normal(size=rows)
    b = 5 + t + rng.normal(size=rows)
    regular = cs.lstsq(np.c_[groups, t], b)  # the groups add up to a constant
    _, covariance, r_squared, _ = textbook(np.c_[groups, t], b, np.ones(rows))
    fit = cs.lstsq(np.c_[groups, t, np.zeros(rows)], b, intercept=True)
    expected = [*[np.inf] * 4, covariance[3, 3] ** 0.5, np.inf]
    assert_allclose(fit.standard_errors, expected)
    assert_allclose([regular.r_squared, fit.r_squared], r_squared)
    assert fit.p_values[0] == 1


def test_statistics_do_not_follow_later_changes_to_the_data(problem):
    A, b, weights = problem
    expected = cs.lstsq(A, b, weights).table()
    fit = cs.lstsq(A, b, weights)
    A[:] = b[:] = weights[:] = 1
    pd.testing.assert_frame_equal(fit.table(), expected)


def test_weights_do_not_hide_a_column_of_rounding(rng):
    X = np.c_[np.sin(np.arange(1000)), np.full(1000, 0.1)]
    fit = cs.lstsq(X - X.mean(axis=0), np.arange(1000), rng.random(1000))
    assert fit.left_out == (1,)


def test_nothing_to_estimate_from():
    assert np.isnan(cs.lstsq(np.eye(2), [1, 2]).standard_errors).all()
    assert np.isnan(
        cs.lstsq([[1], [2], [4]], [0.1] * 3, [1, 2, 3], intercept=True).r_squared
    )


@pytest.mark.parametrize("shape", [(30, 4), (12, 40)])
@pytest.mark.parametrize("intercept", [False, True])
def test_ridge_and_its_leave_one_out_errors(rng, shape, intercept):
    A = rng.normal(size=shape) + 3
    b = A[:, :2] + rng.normal(size=(len(A), 2))
    weights = rng.uniform(0.5, 2, len(A))
    penalties = [1e-9, 1, 30]
    fit = cs.lstsq(A, b, weights, penalties, intercept=intercept)

    def peer(penalty, rows):
        model = Ridge(penalty, fit_intercept=intercept, solver="svd")
        return model.fit(A[rows], b[rows], weights[rows])

    errors = [
        [peer(penalty, ~own).predict(A[own])[0] for own in np.eye(len(A), dtype=bool)]
        - b
        for penalty in penalties
    ]
    expected = np.sqrt(np.square(errors).mean(axis=2) @ weights / weights.sum())
    assert_allclose(fit.validation_errors, expected, rtol=1e-6)
    assert fit.ridge == penalties[expected.argmin()]
    best = peer(fit.ridge, slice(None))
    assert_allclose(fit.predict(A), best.predict(A))
    assert_allclose(fit.residual**2, weights @ (b - best.predict(A)) ** 2, atol=1e-12)
    automatic = cs.lstsq(A, b, weights, "auto", intercept=intercept)
    assert automatic.validation_errors.min() < 1.005 * expected.min()


def test_ridge_has_the_errors_of_its_linear_map(problem):
    A, b, _ = problem
    fit = cs.lstsq(A, b, ridge=2, intercept=True)
    mapping = cs.lstsq(A, np.eye(40), ridge=2, intercept=True).x
    freedom = np.square(np.eye(40) - with_ones(A) @ mapping).sum()
    assert_allclose(fit.covariance, mapping @ mapping.T * fit.residual**2 / freedom)
    assert list(fit.table()) == ["x", "standard_error"]
    with pytest.raises(cs.InputError, match="biased"):
        fit.intervals()


@pytest.mark.parametrize("form", [sparse.csr_array, aslinearoperator])
def test_ridge_of_a_large_matrix(problem, form, monkeypatch):
    A, b, weights = problem
    expected = cs.lstsq(A, b, weights, 3, intercept=True)
    monkeypatch.setattr("commonsvd.linalg.lstsq.least_squares.DIRECT_LSTSQ_WORK", 0)
    fit = cs.lstsq(form(A), b, weights, 3, intercept=True)
    assert_allclose(fit.x, expected.x)
    assert_allclose(fit.r_squared, expected.r_squared)


def test_total_least_squares_is_unbiased_and_knows_its_errors(rng):
    truth = rng.normal(size=(400, 2)) + 5
    both = np.c_[truth, truth @ [2, -1] + 3]
    samples = both + rng.normal(0, 0.5, (300, *both.shape))
    fits = [cs.lstsq(s[:, :2], s[:, 2], total=True, intercept=True) for s in samples]
    normal = np.linalg.svd(samples[0] - samples[0].mean(axis=0))[2][-1]
    assert_allclose(fits[0].x[1:], -normal[:2] / normal[2])
    x = np.array([fit.x for fit in fits])
    assert_allclose(x.mean(axis=0)[1:], [2, -1], atol=0.02)
    errors = np.mean([fit.standard_errors for fit in fits], axis=0)
    assert_allclose(errors, x.std(axis=0), rtol=0.12)
    with pytest.raises(cs.InputError, match="no x is best"):
        cs.lstsq([[1], [0]], [0, 2], total=True)


def test_complex_ridge(rng):
    A, b = np.split(rng.normal(size=(9, 4)) + 1j * rng.normal(size=(9, 4)), [3], axis=1)
    fit = cs.lstsq(A, b, ridge=2, intercept=True)
    design = with_ones(A)
    gram = design.conj().T @ design + np.diag([0, 2, 2, 2])
    assert_allclose(fit.x, np.linalg.solve(gram, design.conj().T @ b))
    with pytest.raises(cs.InputError, match="complex"):
        cs.lstsq(A, b).intervals()


def test_terms_go_by_name(problem):
    A, b, weights = problem
    frame = pd.DataFrame(A, np.arange(40) * 7, list("pqr"))
    sides = pd.DataFrame({"y": b, "z": -b}, frame.index)
    fit = cs.lstsq(
        frame, sides[::-1], pd.Series(weights, frame.index)[::-1], intercept=True
    )
    plain = cs.lstsq(A, b, weights, intercept=True)
    assert_allclose(fit.table().loc["z", "q"].t, -plain.t_values[2])
    assert list(fit.to_pandas().index) == ["intercept", "p", "q", "r"]
    assert_allclose(fit.predict(frame[list("rpq")])[:, 0], plain.predict(A))
    assert_allclose(plain.predict(sparse.csr_array(A)), with_ones(A) @ plain.x)
    with pytest.raises(cs.InputError, match="lacks 'r'"):
        fit.predict(frame[list("pq")])


@pytest.mark.parametrize("rows", [3, 8])
def test_a_transposed_xarray_goes_by_its_dimensions(rng, optional, rows):
    xarray = optional("xarray")
    A, b = rng.normal(size=(rows, 3)), rng.normal(size=rows)
    fit = cs.lstsq(
        xarray.DataArray(A.T, dims=["term", "t"]), xarray.DataArray(b, dims="t")
    )
    assert_allclose(fit.x, np.linalg.lstsq(A, b)[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"A": [{"a": 1}] * 3}, "dictionary for each row"),
        ({"A": [[1], [np.nan], [2]], "intercept": True}, r"A\[1, 0\] is NaN"),
        ({"A": [[1], [np.nan], [2]], "ridge": 1}, r"A\[1, 0\] is NaN"),
        ({"weights": [1, -1, 1]}, "zero or more"),
        ({"weights": [1, 1]}, "2 entries"),
        ({"ridge": -1}, "above zero"),
        ({"ridge": "best"}, "auto"),
        ({"ridge": 1, "total": True}, "only one"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.lstsq(**{"A": [[1], [2], [4]], "b": [1, 2, 3], **options})


@pytest.mark.parametrize("shape", [(7, 2), (3, 7, 2)])
def test_gradients_pass_through_the_options(rng, torch, shape):
    A = torch.tensor(rng.normal(size=shape), requires_grad=True)
    b = torch.tensor(rng.normal(size=shape[:-1]), requires_grad=True)
    weights = rng.random(7)

    def fitted(A, b):
        fit = cs.lstsq(A, b, weights, 0.5, intercept=True)
        return fit.x, fit.residual

    assert torch.autograd.gradcheck(fitted, (A, b), fast_mode=True)


@pytest.mark.parametrize("size", [0, 1])
def test_a_fit_can_be_pickled_before_its_statistics_are_read(rng, size):
    fit = cs.lstsq(size * rng.normal(size=(9, 2)), rng.normal(size=9))
    copied = pickle.loads(pickle.dumps(fit))
    assert_allclose(copied.standard_errors, fit.standard_errors)


@pytest.mark.parametrize("decay", [1, 0.5])
@pytest.mark.parametrize("unit", [1, 1j])
def test_a_wide_weighted_ridge(rng, decay, unit):
    A = rng.normal(size=(12, 40)) * decay ** np.arange(40) + unit * rng.random(40)
    b, weights = rng.normal(size=12), rng.random(12) * (np.arange(12) != 3)
    fit = cs.lstsq(A, b, weights, 0.3, intercept=True)
    rows = np.c_[np.ones(12), A, b] * np.sqrt(weights)[:, None]
    both = np.r_[rows, np.sqrt(0.3) * np.eye(40, 42, 1)]
    exact = np.linalg.lstsq(both[:, :-1], both[:, -1])[0]
    assert_allclose(fit.x, exact, atol=1e-11)
    assert_allclose(fit.residual, np.linalg.norm(rows @ np.r_[exact, -1]))
