"""`refine` on complex, one-sided, sparse and factored sets."""

import numpy as np
import pytest
from scipy.linalg import expm

import commonsvd as cs
from commonsvd.basis.model import structured
from commonsvd.engine.sources.structured.base import StructuredSource
from tests.basis.test_structured import KINDS, factored_set, values_of

FORMULAS = {
    "l4": lambda C: -(np.abs(C) ** 4),
    "l1": np.abs,
    "diagonal": lambda C: np.abs(C) ** 2 * (1 - np.eye(*C.shape[1:])),
    "energy": lambda C: -(np.abs(C) ** 2),
}


@pytest.fixture
def never_formed(monkeypatch):
    monkeypatch.setattr(StructuredSource, "pieces", None)


def value_of(objective, U, A, V, weights=1):
    terms = FORMULAS[objective](U.conj().T @ A @ V)
    return np.sum(weights * terms.sum(axis=(1, 2)))


def unitary(rng, side, dtype=complex):
    return np.linalg.qr(values_of(rng, (side, side), dtype))[0]


def small_turn(rng, side, dtype, angle=1e-3):
    G = values_of(rng, (side, side), dtype)
    return expm(angle * (G - G.conj().T))


def assert_local_minimum(rng, basis, A, weights=1, symmetric=False, slack=1e-9):
    name = basis.objective_name
    value = value_of(name, basis.U, A, basis.V, weights)
    assert basis.converged
    assert basis.objective == pytest.approx(value, rel=1e-9)
    assert basis.objective <= basis.history[0]
    for vectors in (basis.U, basis.V):
        identity = np.eye(vectors.shape[1])
        np.testing.assert_allclose(vectors.conj().T @ vectors, identity, atol=1e-12)
    for _ in range(10):
        U = small_turn(rng, len(basis.U), A.dtype) @ basis.U
        V = U if symmetric else small_turn(rng, len(basis.V), A.dtype) @ basis.V
        assert value_of(name, U, A, V, weights) > value - slack * abs(value)


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(
    ("objective", "method"),
    [
        ("l4", "auto"),
        ("l4", "lbfgs"),
        ("l1", "auto"),
        ("diagonal", "auto"),
        ("energy", "auto"),
        ("energy", "lbfgs"),
    ],
)
def test_a_complex_set_reaches_a_minimum(rng, objective, method, symmetric):
    A = values_of(rng, (12, 4, 4 if symmetric else 3), complex)
    weights = rng.random(12)
    options = {"rank": 2 if objective == "energy" else None, "symmetric": symmetric}
    basis = cs.refine(
        A, objective=objective, weights=weights, method=method, n_starts=2, **options
    )
    slack = 1e-5 if objective == "l1" else 1e-9
    assert_local_minimum(rng, basis, A, weights, symmetric, slack)
    assert basis.left_values.dtype == float


@pytest.mark.parametrize("objective", ["l4", "l1", "diagonal"])
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_planted_unitary_bases(rng, tmp_path, objective, dtype):
    mask = np.eye(5, 4) if objective == "diagonal" else rng.random((600, 5, 4)) < 0.1
    U, V = unitary(rng, 5), unitary(rng, 4)
    A = (U @ (mask * values_of(rng, (600, 5, 4), complex)) @ V.conj().T).astype(dtype)
    cs.save(cs.refine(A, objective=objective, n_starts=1), tmp_path / "basis.npz")
    basis = cs.load(tmp_path / "basis.npz")
    assert basis.U.dtype == dtype
    assert np.abs(V.conj().T @ basis.V).max(axis=0).min() > 0.99
    assert np.abs(U.conj().T @ basis.U).max(axis=0).min() > 0.99


def test_complex_starts(rng):
    A = values_of(rng, (12, 4, 3), complex)
    start = cs.csvd(A, rank=2, center=True)
    basis = cs.refine(A, start)
    assert basis.objective == pytest.approx(-np.sum(np.abs(basis.transform(A)) ** 4))
    assert basis.energy_kept == pytest.approx(start.energy_kept)
    assert cs.refine(A, "identity").U.dtype == complex
    assert cs.refine(A.real, start).U.dtype == complex
    with pytest.raises(cs.InputError, match="needs a real set"):
        cs.refine(A, objective=np.abs)


@KINDS
@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("symmetric", [False, True])
def test_the_energy_from_products(rng, never_formed, kind, dtype, symmetric):
    data, dense = kind(rng, (30, 30 if symmetric else 7), dtype)
    weights = np.array([1, 2, 3, 0, 1, 0.5])
    options = {"rank": 3 if symmetric else (4, 3), "symmetric": symmetric}
    basis = cs.refine(data, objective="energy", weights=weights, **options)
    assert basis.method == "subspace"
    assert_local_minimum(rng, basis, dense, weights, symmetric)
    start = cs.csvd(dense, weights, **options)
    first = value_of("energy", start.U, dense, start.V, weights)
    assert basis.history[0] == pytest.approx(first)
    L = np.tensordot(weights, dense @ dense.conj().mT, 1)
    if symmetric:
        L = (L + np.tensordot(weights, dense.conj().mT @ dense, 1)) / 2
    along = basis.U.conj().T @ L @ basis.U
    np.testing.assert_allclose(along, np.diag(basis.left_values), atol=1e-9)
    total = weights @ np.sum(np.abs(dense) ** 2, axis=(1, 2))
    assert basis.energy_kept == pytest.approx(-basis.objective / total)


@KINDS
@pytest.mark.parametrize("objective", ["l4", "diagonal"])
def test_turning_within_the_span(rng, never_formed, kind, objective):
    data, dense = kind(rng)
    options = {"objective": objective, "rank": 3, "n_starts": 1}
    expected = cs.refine(dense, **options)
    basis = cs.refine(data, **options)
    np.testing.assert_allclose(basis.U, expected.U, atol=1e-6)
    assert basis.energy_kept == pytest.approx(expected.energy_kept)


def shared_factors(rng, noise, dtype=float):
    U, V = rng.normal(size=(200, 6)), rng.normal(size=(6, 150))
    B = U @ rng.normal(size=(30, 6, 3)) + noise * rng.normal(size=(30, 200, 3))
    A = rng.normal(size=(30, 3, 6)) @ V + noise * rng.normal(size=(30, 3, 150))
    return B.astype(dtype), A.astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("noise", [0, 1, 100])
def test_large_factors_keep_what_subspace_steps_do(rng, monkeypatch, noise, dtype):
    monkeypatch.setattr(structured, "LARGE_FACTOR_VALUES", 0)
    B, A = shared_factors(rng, noise, dtype)
    dense = B.astype(float) @ A
    start = cs.csvd(dense, rank=6)
    U, V = start.U, start.V
    for _ in range(12):
        U = np.linalg.qr(np.sum(dense @ V @ (V.T @ dense.mT @ U), axis=0))[0]
        V = np.linalg.qr(np.sum(dense.mT @ U @ (U.T @ dense @ V), axis=0))[0]
    expected = value_of("energy", U, dense, V)

    data = cs.Factored(B, A)
    basis = cs.refine(data, start, objective="energy")
    assert basis.converged and basis.U.dtype == dtype
    assert basis.objective <= expected * (1 - 1e-9)
    assert basis.history[0] == pytest.approx(-start.energy_kept * np.sum(dense**2))
    rough = cs.CommonSVD(6, refine="energy").fit(data).basis_
    kept = value_of("energy", rough.U, dense, rough.V)
    assert rough.objective == pytest.approx(kept, rel=1e-6)
    assert rough.objective <= start.energy_kept * -np.sum(dense**2) * (1 - 1e-9)


def test_limits_of_the_search(rng):
    data, _ = factored_set(rng, (40, 30))
    one = cs.refine(data, objective="energy", rank=2)
    several = cs.refine(data, objective="energy", rank=2, n_starts=5)
    assert several.objective <= one.objective * (1 - 1e-9)
    with pytest.warns(cs.ConvergenceWarning, match="Raise max_iter"):
        cs.refine(data, objective="energy", rank=2, max_iter=1)
    with pytest.raises(cs.InputError, match="needs a rank"):
        cs.refine(data, objective="energy")
    wide = cs.Factored(rng.normal(size=(2, 9000, 2)), rng.normal(size=(2, 2, 9000)))
    with pytest.raises(cs.InputError, match=r"method='lbfgs' needs each matrix"):
        cs.refine(wide, objective="energy", rank=2, method="lbfgs")
    with pytest.raises(cs.InputError, match="pass a rank"):
        cs.refine(wide)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("objective", ["l4", "l1"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_one_side(rng, tmp_path, side, objective, dtype):
    V = unitary(rng, 4, dtype)
    shapes = [(300, 4), (500, 4), (200, 4)]
    scores = [
        values_of(rng, each, dtype) * (rng.random(each) < 0.15) for each in shapes
    ]
    groups = [rows @ V.conj().T for rows in scores]
    if side == "left":
        groups = [rows.conj().T for rows in groups]
    found = cs.refine(groups, objective=objective, side=side, weights=[1, 2, 3])
    cs.save(found, tmp_path / "basis.npz")
    basis = cs.load(tmp_path / "basis.npz")
    assert basis.side == side
    vectors = basis.U if side == "left" else basis.V
    assert np.abs(V.conj().T @ vectors).max(axis=0).min() > 0.99
    totals = [FORMULAS[objective](C).sum() for C in basis.transform(groups)]
    assert basis.objective == pytest.approx(np.dot([1, 2, 3], totals))


@pytest.mark.parametrize("center", [False, True])
def test_the_energy_of_one_side_is_that_of_the_stack(rng, center):
    A = rng.normal(size=(6, 5, 4)) + 1
    start = cs.csvd(A, side="right", rank=2, p=3, center=center)
    basis = cs.refine(A, start, objective="energy")
    rows = (A - center * A.mean(axis=0)).reshape(-1, 4)
    assert basis.objective == pytest.approx(-np.sum(np.linalg.svdvals(rows)[:2] ** 2))
    assert basis.history[0] == pytest.approx(-np.sum((rows @ start.V) ** 2))
    assert basis.objective == pytest.approx(-np.sum(basis.transform(A) ** 2))


def test_one_side_in_the_estimator_and_its_refusals(rng):
    groups = [rng.laplace(size=(count, 4)) for count in (20, 30, 25)]
    model = cs.CommonSVD((None, 2), refine="l4").fit(groups)
    assert model.basis_.error == pytest.approx(cs.csvd(groups, rank=(None, 2)).error)
    assert model.basis_.stability(groups, n_resamples=3).right.shape == (2,)
    with pytest.raises(cs.InputError, match="joint_diagonalize"):
        cs.refine(groups, objective="diagonal", side="right")
    with pytest.raises(cs.InputError, match="only right vectors"):
        cs.refine(groups, model, side="left")
