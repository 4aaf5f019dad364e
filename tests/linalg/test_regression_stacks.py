"""Stacks of regressions, against the routes for one matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import commonsvd as cs
from commonsvd.linalg.regression import stacks


@pytest.fixture(autouse=True, params=[True, False], ids=["lanes", "lapack"])
def route(request, monkeypatch):
    monkeypatch.setattr(stacks, "worth_compiling", lambda *_: request.param)


def assert_as_alone(fit, A, b, weights=None, **options):
    for k in range(len(A)):
        own = cs.lstsq(A[k], b[k], None if weights is None else weights[k], **options)
        sizes = np.abs(own.x).max()
        assert_allclose(fit.x[k], own.x, rtol=1e-8, atol=1e-10 * sizes, err_msg=str(k))
        assert_allclose(fit.residual[k], own.residual, atol=1e-12 * np.abs(b[k]).max())
        assert_allclose(fit.r_squared[k], own.r_squared, atol=1e-9)
        if not own.ridge:
            assert fit.rank[k] == own.rank
            assert_allclose(fit.standard_errors[k], own.standard_errors, rtol=1e-6)
            assert 0.999 * own.condition <= fit.condition[k] <= 12 * own.condition


@pytest.mark.parametrize("shape", [(19, 20, 4), (9, 7, 1), (11, 15, 9), (9, 3, 5)])
def test_every_option(rng, shape):
    A, b = rng.normal(size=shape), rng.normal(size=(*shape[:2], 2)) + 4
    weights = rng.random(shape[:2])
    weights[3, 1] = 0
    assert_as_alone(cs.lstsq(A, b[..., 0]), A, b[..., 0])
    assert_as_alone(cs.lstsq(A, b, intercept=True), A, b, intercept=True)
    for ridge in (0, 2):
        options = {"intercept": True, "ridge": ridge}
        assert_as_alone(cs.lstsq(A, b, weights, **options), A, b, weights, **options)


def test_hard_problems_among_easy_ones(rng):
    A, b = rng.normal(size=(13, 12, 4)), rng.normal(size=(13, 12))
    t = np.arange(12.0)[:, None]
    A[0] = (t + 10) ** np.arange(4)
    A[1] = (t + 3000) ** np.arange(4)
    A[2, :, 1] = 2 * A[2, :, 0]
    A[3, :, 2] = 0
    A[4] *= 1e200
    A[5] *= [1e-9, 1, 1e9, 1]
    A[6, 0] *= 1e12
    A[7] = 0
    b[8] = 0
    b[9] *= 1e-200
    A[10, :, 3] = 7
    assert_as_alone(cs.lstsq(A, b), A, b)


def test_shapes_and_single_precision(rng):
    A = rng.normal(size=(3, 5, 8, 2)).astype(np.float32)
    b = rng.normal(size=8).astype(np.float32)
    fit = cs.lstsq(A, b, np.ones(8))
    assert fit.x.dtype == fit.standard_errors.dtype == np.float32
    assert_allclose(fit.x, np.linalg.pinv(A) @ b, atol=1e-5)
    assert_allclose(
        np.linalg.norm(b - fit.predict(A), axis=-1), fit.residual, rtol=1e-5
    )
    assert_allclose(fit.intervals()[1, 2], cs.lstsq(A[1, 2], b).intervals(), rtol=1e-5)
    assert_allclose(cs.lstsq(A * 1j, b).x, fit.x / 1j, atol=1e-5)


def test_dask_and_xarray(rng, optional):
    A, b = rng.normal(size=(20, 6, 2)), rng.normal(size=(20, 6))
    expected = cs.lstsq(A, b).x
    assert_allclose(cs.lstsq(optional("dask.array").from_array(A, 9), b).x, expected)
    array = optional("xarray").DataArray
    sites = np.arange(20) * 3
    named = array(A, {"site": sites}, ["site", "t", "term"])
    turned = array(b[::-1].T, {"site": sites[::-1]}, ["t", "site"])
    assert_allclose(cs.lstsq(named, turned).x, expected)


def test_a_gap_is_named(rng):
    A, b = rng.normal(size=(20, 6, 2)), rng.normal(size=(20, 6))
    with pytest.raises(cs.InputError, match=r"needs \(20, 6\)"):
        cs.lstsq(A, b[:, :5])
    b[17, 2] = np.inf
    with pytest.raises(cs.InputError, match=r"b\[17, 2.* is infinity"):
        cs.lstsq(A, b)
    A[11, 3, 1] = np.nan
    with pytest.raises(cs.InputError, match=r"A\[11, 3, 1\] is NaN"):
        cs.lstsq(A, b)
