"""Every solver, in both precisions and on every back end, reports the objective that
its vectors have in float64.
"""

from functools import partial

import numpy as np
import pytest
from hard_sets import FAMILIES, hard_set, kept_share, through
from objective_formulas import FORMULAS, ROUTES, options, value

import commonsvd as cs
from commonsvd.basis.refine import search
from commonsvd.basis.refine.solvers import polar
from commonsvd.engine import kernel_choices

pytestmark = pytest.mark.filterwarnings("error::commonsvd.ConvergenceWarning")


def assert_true_objective(basis, A, name):
    single, A = A.dtype == np.float32, A.astype(float)
    U, V = np.asarray(basis.U, float), np.asarray(basis.V, float)
    exact, eps = value(name, U, V, A), 1e-5 if single else 1e-8
    assert basis.converged and basis.objective <= basis.history[0]
    assert basis.objective == pytest.approx(exact, rel=eps)
    energies = np.sum(
        (U.T @ A @ (np.eye(len(V)) if name == "energy" else V)) ** 2, axis=(0, 2)
    )
    np.testing.assert_allclose(np.asarray(basis.left_values), energies, rtol=100 * eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("name", "method"), ROUTES)
def test_each_solver(rng, name, method, family, dtype):
    A = hard_set(rng, family, dtype, 60, 4, 3)
    basis = cs.refine(A, n_starts=1, **options(name, method))
    assert_true_objective(basis, A, name)
    again = cs.refine(A.astype(float), basis, **options(name))
    assert again.objective == pytest.approx(
        basis.objective, rel=1e-3 if name == "l1" else 1e-5
    )


@pytest.mark.parametrize("back_end", ["numpy", "chunks", "torch", "dask"])
@pytest.mark.parametrize("name", FORMULAS)
def test_an_offset_in_float32_on_each_back_end(
    rng, optional, monkeypatch, name, back_end
):
    A = hard_set(rng, "offset", np.float32, 60, 4, 3)
    expected = cs.refine(A.astype(float), n_starts=1, **options(name))
    monkeypatch.setattr(
        kernel_choices, "worth_compiling", lambda *_: back_end != "numpy"
    )
    basis = through(
        back_end, partial(cs.refine, n_starts=1, **options(name)), A, optional
    )
    assert np.asarray(basis.U).dtype == np.float32
    assert_true_objective(basis, A, name)
    assert basis.objective == pytest.approx(expected.objective, rel=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_polar_steps_on_a_float32_copy(rng, monkeypatch, family):
    monkeypatch.setattr(search, "JACOBI_CACHED_VALUES", 0)
    monkeypatch.setattr(polar, "SINGLE_COPY_LEAST_WORK", 0)
    A = hard_set(rng, family, np.float64, 60, 4, 12)
    basis = cs.refine(A, "identity")
    assert basis.method == "polar"
    assert_true_objective(basis, A, "l4")


@pytest.mark.parametrize("offset", [0, 1e2, 1e4, 1e7])
def test_the_energy_lost_falls_under_any_offset(rng, offset):
    A = hard_set(rng, "plain", np.float64) + offset

    def lost(basis):
        return np.sum((A - basis.inverse_transform(basis.transform(A))) ** 2)

    basis = cs.refine(A, objective="energy", rank=(3, 2))
    assert lost(basis) < lost(cs.csvd(A, rank=(3, 2)))
    assert lost(basis) <= (1 + 1e-6) * lost(
        cs.refine(A, basis, objective="energy", method="lbfgs")
    )
    assert basis.energy_kept == pytest.approx(kept_share(basis, A), abs=1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("noise", [0, 1e-10, 1e-8, 1e-4, 1e-2])
@pytest.mark.parametrize("count", [12, 100])
def test_what_is_left_off_the_diagonal_is_not_understated(
    commuting, count, noise, dtype
):
    C = commuting(count, noise=noise)[0].astype(dtype)
    basis = cs.joint_diagonalize(C)
    U = basis.U.astype(float)
    assert basis.objective == pytest.approx(
        value("diagonal", U, U, C), rel=1e-4, abs=1e-29 * np.sum(C**2, dtype=float)
    )
