"""A basis tells which route found it."""

from pathlib import Path

import numpy as np
import pytest

import commonsvd as cs
from commonsvd.basis.csvd import iterative
from commonsvd.basis.model import passes


@pytest.fixture(params=["not compiled", "compiled"])
def kernels(request, monkeypatch):
    compiled = request.param == "compiled"
    monkeypatch.setattr(passes, "worth_compiling", lambda *_: compiled)
    return request.param


@pytest.mark.parametrize("p", [1, 0.5])
def test_sums(rng, kernels, p):
    assert cs.csvd(rng.normal(size=(20, 4, 3)), p=p).route == f"sums, {kernels}"


def test_float32_is_redone_only_if_it_is_too_coarse(rng, kernels):
    A = rng.normal(size=(20, 4, 3)).astype(np.float32)
    assert cs.csvd(A).route == f"sums, {kernels}"
    assert cs.csvd(A + 1000).route == f"sums, redone in float64, {kernels}"


def test_float32_that_is_read_once_is_widened_from_the_start(rng):
    chunks = iter(rng.normal(size=(3, 10, 4, 3)).astype(np.float32))
    assert cs.csvd(chunks).route.startswith("sums, in float64, ")


def test_iteration(rng, monkeypatch):
    monkeypatch.setattr(iterative, "ITERATED_SIDE_FOR_PRODUCTS", 100)
    assert cs.csvd(rng.normal(size=(5, 120, 8)), rank=2).route == "iteration"


def test_a_share_and_a_chosen_power_keep_the_route(rng):
    A = rng.normal(size=(20, 4, 3))
    assert cs.csvd(A, p="auto", rank=0.5).route.startswith("sums")


def test_the_mean(rng):
    A = rng.normal(size=(20, 4, 3))
    assert cs.mean_svd(A).route == "SVD of the mean"
    offset = (A + 1000).astype(np.float32)
    assert cs.mean_svd(offset).route == "SVD of the mean, redone in float64"


def test_refinement_names_its_solver(rng):
    A = rng.normal(size=(20, 4, 3))
    assert cs.refine(A).route == "jacobi, compiled"
    offset = (A + 1000).astype(np.float32)
    found = cs.refine(offset, method="lbfgs", tol=1e-3)
    assert found.route.startswith("lbfgs, in float64, ")


def test_the_route_is_stored_and_may_be_absent(rng, tmp_path):
    basis = cs.csvd(rng.normal(size=(20, 4, 3)))
    cs.save(basis, tmp_path / "basis.npz")
    assert cs.load(tmp_path / "basis.npz").route == basis.route
    fixtures = Path(__file__).parents[1] / "fixtures"
    assert cs.load(fixtures / "v1" / "Basis.npz").route is None
