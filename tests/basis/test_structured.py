"""Sparse and factored sets give what the same matrices give in full."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import svds

import commonsvd as cs
from commonsvd.basis.csvd import iterative
from commonsvd.basis.model import structured
from commonsvd.engine.labels.containers import Labelled
from commonsvd.engine.sources.structured.base import StructuredSource


def values_of(rng, shape, dtype):
    values = rng.normal(size=shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.normal(size=shape)
    return values.astype(dtype)


def sparse_set(rng, shape=(12, 9), dtype=float, density=0.2):
    dense = values_of(rng, (6, *shape), dtype) * (rng.random((6, *shape)) < density)
    dense[2] = 0
    forms = [sparse.csr_array, sparse.coo_matrix, sparse.csc_array]
    return [forms[k % 3](matrix) for k, matrix in enumerate(dense)], dense


def factored_set(rng, shape=(12, 9), dtype=float, ranks=(2, 11, 1, 2, 3, 2)):
    B = [values_of(rng, (shape[0], rank), dtype) for rank in ranks]
    A = [values_of(rng, (rank, shape[1]), dtype) for rank in ranks]
    B[2] *= 0
    B[4][:, 1] = B[4][:, 0]
    return cs.Factored(B, A), np.array([b @ a for b, a in zip(B, A, strict=True)])


KINDS = pytest.mark.parametrize("kind", [sparse_set, factored_set])


@pytest.fixture
def never_formed(monkeypatch):
    monkeypatch.setattr(StructuredSource, "pieces", None)


def assert_same_basis(found, expected, tol=1e-10):
    assert found.rank == expected.rank
    for side, name in (("U", "left_values"), ("V", "right_values")):
        vectors = getattr(expected, side)
        if vectors is None:
            assert getattr(found, side) is None
            continue
        rank = vectors.shape[1]
        np.testing.assert_allclose(getattr(found, side), vectors, atol=1e3 * tol)
        np.testing.assert_allclose(
            getattr(found, name)[:rank], getattr(expected, name)[:rank], rtol=tol
        )
    assert found.energy_kept == pytest.approx(expected.energy_kept, rel=tol)


@KINDS
@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rank": 0.8},
        {"rank": (3, 2), "p": 2, "q": 2},
        {"rank": 3, "p": 3, "normalize": "unit"},
        {"rank": 3, "side": "left"},
        {"rank": 0.7, "side": "right", "p": 2},
    ],
)
def test_equals_the_dense_fit(rng, never_formed, kind, dtype, options):
    data, dense = kind(rng, dtype=dtype, shape=(12, 9))
    weights = rng.random(len(dense))
    basis = cs.csvd(data, weights, **options)
    assert_same_basis(basis, cs.csvd(dense, weights, **options))
    np.testing.assert_allclose(
        basis.transform(data), basis.transform(dense), atol=1e-12
    )
    np.testing.assert_allclose(next(basis.stream(data)), basis.transform(data))
    np.testing.assert_allclose(basis.residuals(data), basis.residuals(dense), atol=1e-6)


@pytest.mark.parametrize("p", [0.25, 0.5, np.log1p, "auto"])
@pytest.mark.parametrize("dtype", [float, complex])
def test_factors_take_any_power(rng, never_formed, p, dtype):
    data, dense = factored_set(rng, dtype=dtype)
    assert_same_basis(cs.csvd(data, p=p, rank=4), cs.csvd(dense, p=p, rank=4))


@KINDS
@pytest.mark.parametrize(
    "options", [{"center": True}, {"p": 0.5}, {"normalize": "rc"}, {"robust": True}]
)
def test_small_matrices_take_every_option(rng, kind, options):
    data, dense = kind(rng)
    basis = cs.csvd(data, rank=3, **options)
    assert_same_basis(basis, cs.csvd(dense, rank=3, **options))
    np.testing.assert_allclose(
        basis.transform(data), basis.transform(dense), atol=1e-12
    )


@KINDS
@pytest.mark.parametrize(
    ("dtype", "options"),
    [(float, {"rank": 4, "symmetric": True}), (complex, {"rank": (4, 3), "p": 2})],
)
def test_long_sides_are_iterated(rng, never_formed, kind, dtype, options):
    data, dense = kind(rng, (510, 510), dtype)
    if kind is sparse_set:
        data, dense = kind(rng, (510, 510), dtype, 0.004)
    basis = cs.csvd(data, **options)
    assert "iteration" in basis.route
    p = options.get("p", 1)
    L = np.linalg.matrix_power(dense @ dense.mT.conj(), p).sum(0)
    if options.get("symmetric"):
        L = (L + (dense.mT @ dense).sum(0)) / 2
    values = np.linalg.eigvalsh(L)[::-1]
    np.testing.assert_allclose(basis.left_values[:4], values[:4], rtol=1e-11)
    np.testing.assert_allclose(L @ basis.U / values[:4], basis.U, atol=1e-8)
    assert basis.diagnosis.left.shares[0] == pytest.approx(values[0] / values.sum())


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("options", [{}, {"symmetric": True}, {"side": "left"}])
def test_networks_with_hubs(rng, monkeypatch, dtype, options):
    chances = np.arange(1, 601) ** -0.7
    chances /= chances.sum()
    layers = []
    for _ in range(3):
        places = rng.choice(600, 900, p=chances), rng.integers(500, size=900)
        layers.append(
            sparse.coo_array((values_of(rng, 900, dtype), places), (600, 600))
        )
    dense = np.array([layer.toarray() for layer in layers])
    expected = cs.csvd(dense, [1, 2, 3], rank=5, **options)
    monkeypatch.setattr(iterative, "_leading", lambda *_, **__: pytest.fail("slow"))
    assert_same_basis(cs.csvd(layers, [1, 2, 3], rank=5, **options), expected)


def test_large_factors_are_spared_the_pairs_beyond_the_rank(rng, monkeypatch):
    monkeypatch.setattr(structured, "LARGE_FACTOR_VALUES", 0)
    data, dense = factored_set(rng, (600, 550))
    assert_same_basis(cs.csvd(data, rank=4), cs.csvd(dense, rank=4))
    axes = np.eye(600)[:, :12] * np.repeat([3, 2, 1], [2, 4, 6])
    tied = cs.csvd(cs.Factored([axes] * 2, [axes.T] * 2), rank=3)
    assert tied.diagnosis.left.ties == [(0, 2), (2, 6)]


def test_equal_components_are_all_found():
    values = np.concatenate([[9] * 7, np.linspace(3, 1, 593)])
    layer = sparse.diags_array(values)
    for rank in (4, 9):
        basis = cs.csvd([layer, layer], rank=rank)
        np.testing.assert_allclose(basis.left_values[:rank], 2 * values[:rank] ** 2)
        assert basis.diagnosis.left.ties == [(0, 7)]


def test_a_share_of_long_sides(rng, never_formed):
    data, dense = factored_set(rng, (700, 600), ranks=(9,) * 6)
    basis = cs.csvd(data, rank=0.9)
    kept = np.sum((basis.U.T @ dense @ basis.V) ** 2) / np.sum(dense**2)
    assert "iteration" in basis.route and min(basis.rank) > 16
    assert basis.energy_kept == pytest.approx(kept) and 0.9 <= kept < 0.93


def test_more_vectors_than_the_set_has(rng, never_formed):
    data, _ = factored_set(rng, (700, 600), ranks=(1, 1, 1, 1, 2))
    basis = cs.csvd(data, rank=8)
    np.testing.assert_allclose(basis.U.T @ basis.U, np.eye(8), atol=1e-12)
    assert basis.energy_kept == pytest.approx(1, abs=1e-12)
    assert basis.diagnosis.left.unresolved == 4


@KINDS
@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_any_units(rng, kind, scale):
    data, dense = kind(rng)
    if kind is sparse_set:
        data = [matrix * scale for matrix in data]
    else:
        data = cs.Factored([b * scale**2 for b in data.B], [a / scale for a in data.A])
    basis = cs.csvd(data, rank=3)
    assert_same_basis(basis, cs.csvd(dense * scale, rank=3))
    np.testing.assert_allclose(
        basis.transform(data) / scale, basis.transform(dense), atol=1e-12
    )


@KINDS
def test_float32_stays(rng, kind):
    data, dense = kind(rng, dtype=np.float32)
    basis = cs.csvd(data, rank=3)
    assert basis.U.dtype == basis.transform(data).dtype == np.float32
    assert_same_basis(basis, cs.csvd(dense.astype(float), rank=3), 1e-5)


def test_factors_that_cancel(rng):
    """The change from one adapter to a nearly equal one."""
    B, A = rng.normal(size=(5, 20, 2)), rng.normal(size=(5, 2, 15))
    changed = B + 1e-4 * rng.normal(size=B.shape)
    B = np.concatenate([changed, -B], axis=2).astype(np.float32)
    A = np.concatenate([A, A], axis=1).astype(np.float32)
    expected = cs.csvd(B.astype(float) @ A.astype(float), rank=3)
    assert_same_basis(cs.csvd(cs.Factored(B, A), rank=3), expected, 1e-6)


def test_groups_of_unequal_heights(rng, never_formed):
    B = [rng.normal(size=(height, 3)) for height in (7, 4, 9)]
    A = rng.normal(size=(3, 3, 6))
    groups = [b @ a for b, a in zip(B, A, strict=True)]
    expected = cs.csvd(groups, side="right", rank=2)
    for data in (cs.Factored(B, A), list(map(sparse.csr_array, groups))):
        basis = cs.csvd(data, rank=(None, 2))
        assert_same_basis(basis, expected)
        for X, scores in zip(groups, basis.transform(data), strict=True):
            np.testing.assert_allclose(scores, X @ basis.V)
        with pytest.raises(cs.InputError, match="side='right' can find"):
            cs.csvd(data)


def test_nodes_are_matched_by_name(rng):
    layers, dense = sparse_set(rng, (4, 4), density=0.7)
    nodes = cs.Labels(list("abcd"))
    basis = cs.csvd(Labelled(layers, (None, nodes, nodes)), rank=2)
    assert list(basis.row_labels) == list("abcd")
    turned = [sparse.csr_array(matrix[::-1, ::-1]) for matrix in dense]
    nodes = cs.Labels(list("dcba"))
    found = basis.transform(Labelled(turned, (None, nodes, nodes)))
    np.testing.assert_allclose(found, basis.transform(dense), atol=1e-12)


def test_other_forms(rng):
    layers, dense = sparse_set(rng)
    expected = cs.csvd(dense, rank=2)
    mixed = [dense[0], *layers[1:]]
    for data in (
        mixed,
        dict(zip("abcdef", layers, strict=True)),
        sparse.coo_array(dense),
    ):
        assert_same_basis(cs.csvd(data, rank=2), expected)
    np.testing.assert_allclose(
        expected.transform(layers[0]), expected.transform(dense[0])
    )

    data, dense = factored_set(rng)
    assert repr(data) == "Factored set of 6 matrices of 12×9, rank 1 to 11"
    np.testing.assert_allclose(
        expected.transform(data[1]), expected.transform(dense[1])
    )
    named = cs.Factored(dict(enumerate(data.B)), dict(reversed([*enumerate(data.A)])))
    assert_same_basis(cs.csvd(named[3:], rank=2), cs.csvd(dense[3:], rank=2))
    assert named[3:].names == [3, 4, 5]


@KINDS
@pytest.mark.parametrize("dtype", [float, complex])
def test_the_estimator_and_its_file(rng, never_formed, tmp_path, kind, dtype):
    data, dense = kind(rng, dtype=dtype)
    cs.save(cs.CommonSVD(3).fit(data[:4]), tmp_path / "model.npz")
    model = cs.load(tmp_path / "model.npz").partial_fit(data[4:])
    expected = cs.csvd(dense, rank=3)
    coefficients = expected.transform(dense)
    rows = model.transform(data)
    np.testing.assert_allclose(rows, coefficients.reshape(6, 9), atol=1e-10)
    back = expected.inverse_transform(coefficients)
    np.testing.assert_allclose(model.inverse_transform(rows), back, atol=1e-10)


def test_tensors(rng, torch):
    B, A = torch.randn(4, 8, 2).bfloat16(), torch.randn(4, 2, 6).bfloat16()
    dense = B.float() @ A.float()
    expected = cs.csvd(dense, rank=2)
    for data in (cs.Factored(B, A), [matrix.to_sparse() for matrix in dense]):
        basis = cs.csvd(data, rank=2)
        torch.testing.assert_close(
            basis.left_values, expected.left_values, atol=1e-3, rtol=1e-5
        )
        torch.testing.assert_close(basis.transform(data), basis.transform(dense))


@pytest.fixture(scope="module")
def huge():
    side = 300_000
    values = np.geomspace(1, 1e-3, 50)
    places = np.arange(50) * 6000
    return [
        sparse.coo_array((values, (places, np.roll(places, k))), (side, side))
        for k in range(2)
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "such as rank=16"),
        ({"rank": (None, 3)}, "side="),
        ({"rank": 2, "p": 0.5}, "p=0.5 needs each matrix in full.*pass p=1 or p=2"),
        ({"rank": 2, "center": True}, "center=True needs"),
        ({"rank": 2, "normalize": "margins"}, "normalize='unit'"),
    ],
)
def test_what_cannot_work_is_refused(huge, options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.csvd(huge, **options)


def test_full_bases_that_would_fit_in_memory_but_take_minutes_are_refused():
    with pytest.raises(cs.InputError, match=r"minutes.*rank=16"):
        cs.csvd([sparse.eye_array(6000), sparse.eye_array(6000, k=1)])


def test_dense_work_on_huge_matrices_is_refused(huge):
    basis = cs.csvd(huge, rank=2)
    with pytest.raises(cs.InputError, match="keep it as a product"):
        basis.inverse_transform(basis.transform(huge))
    with pytest.raises(cs.InputError, match="pass their coefficients"):
        cs.BasisMixture(2).fit(huge)


def test_the_remedies_work(huge):
    basis = cs.csvd(huge, rank=(None, 2), side="right", p=2, normalize="unit")
    assert basis.V.shape == (300_000, 2)
    assert basis.transform(huge).shape == (2, 300_000, 2)


def test_factors_are_not_copied_for_each_product(rng):
    data = cs.Factored(rng.normal(size=(4, 20_000, 2)), rng.normal(size=(4, 2, 20_000)))
    tracemalloc.start()
    basis = cs.csvd(data, rank=8)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert basis.energy_kept == pytest.approx(1)
    assert peak < 20_000**2  # an eighth of one matrix


def test_bad_input(rng):
    B, A = rng.normal(size=(3, 8, 2)), rng.normal(size=(3, 2, 6))
    with pytest.raises(cs.InputError, match=r"B of shape \(n, r\)"):
        cs.Factored(A, B)
    with pytest.raises(cs.InputError, match="B has 3 factors and A has 2"):
        cs.Factored(B, A[:2])
    with pytest.raises(cs.InputError, match="all zero"):
        cs.csvd(cs.Factored(0 * B, A))
    with pytest.raises(cs.InputError, match="all zero"):
        cs.csvd([sparse.csr_array((900, 900))] * 2, rank=2)
    with pytest.raises(cs.InputError, match=r"A\[1\] has shape \(4, 4\)"):
        cs.csvd([sparse.eye_array(3), sparse.eye_array(4)])
    with pytest.raises(cs.InputError, match=r"A\[1\]\[0, 0\] is NaN"):
        cs.csvd([sparse.eye_array(3), np.nan * sparse.eye_array(3)])
    B[1, 5, 0] = np.inf
    with pytest.raises(cs.InputError, match=r"B\[1, 5, 0\] is infinity"):
        cs.csvd(cs.Factored(B, A))


def test_a_multiplex(data):
    edges = np.loadtxt(data / "networks" / "celegans_genetic_multiplex.edges")
    layer, rows, columns = edges[:, :3].T.astype(int) - 1
    layers = [
        sparse.csr_array(
            (edges[layer == k, 3], (rows[layer == k], columns[layer == k])),
            (3879, 3879),
        )
        for k in range(6)
    ]
    basis = cs.csvd(layers, rank=16)
    U = svds(sparse.hstack(layers), 16, random_state=0)[0]
    V = svds(sparse.vstack(layers), 16, random_state=0)[2].T
    kept = sum(np.sum((U.T @ (A @ V)) ** 2) for A in layers)
    total = sum(np.sum(A.data**2) for A in layers)
    assert basis.energy_kept == pytest.approx(kept / total, rel=1e-9)
