"""A basis for the one side that the matrices share."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import svd

import commonsvd as cs


def groups_of(rng, heights=(3, 40, 7, 7, 1, 12), width=6):
    scales = np.geomspace(1, 0.1, width)
    return [rng.normal(size=(height, width)) * scales for height in heights]


def slow_right_sum(groups, weights=None, p=1.0, q=1.0, normalize=None):
    R = 0
    for k, X in enumerate(groups):
        if normalize == "unit":
            X = X / np.linalg.norm(X)
        _, s, Qh = svd(X, full_matrices=False)
        terms = p(s) if callable(p) else s ** (2 * p)
        terms = np.where(s > 1e-12 * s[0], terms, 0)
        weight = 1 if weights is None else weights[k] ** q
        R = R + weight * Qh.conj().T * terms @ Qh
    return R


def assert_makes_up(vectors, values, expected):
    rebuilt = vectors * values @ vectors.conj().T
    assert np.linalg.norm(rebuilt - expected) < 1e-12 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    "options",
    [{}, {"p": 0.5}, {"p": 2, "q": 2}, {"normalize": "unit"}, {"p": np.log1p}],
)
@pytest.mark.parametrize("phase", [1, 0.6 + 0.8j])
def test_equals_the_slow_sum(rng, options, phase):
    groups = [X * phase ** np.arange(6) for X in groups_of(rng)]
    weights = rng.random(len(groups))
    R = slow_right_sum(groups, weights, **options)
    right = cs.csvd(groups, weights, side="right", **options)
    assert right.U is None and right.left_values is None
    assert_makes_up(right.V, right.right_values, R)
    left = cs.csvd([X.conj().T for X in groups], weights, side="left", **options)
    assert_makes_up(left.U, left.left_values, R)


def test_a_function_sees_no_padding(rng):
    groups = groups_of(rng, (3, 4, 5))
    basis = cs.csvd(groups, side="right", p=lambda s: s / s.mean())
    R = slow_right_sum(groups, p=lambda s: s / s.mean())
    assert_makes_up(basis.V, basis.right_values, R)


@pytest.mark.parametrize("options", [{}, {"center": True}, {"p": "auto"}])
def test_equal_shapes_give_the_side_of_the_pair(rng, options):
    A = np.array(groups_of(rng, [5] * 9))
    one = cs.csvd(A, rank=2, side="right", **options)
    both = cs.csvd(A, rank=(None, 2), **(options | {"p": one.diagnosis.p}))
    assert both.rank == (5, 2) and one.rank == (None, 2)
    np.testing.assert_allclose(abs(one.V), abs(both.V), atol=1e-12)
    assert one.energy_kept == pytest.approx(both.energy_kept)
    np.testing.assert_allclose(
        one.inverse_transform(one.transform(A)),
        both.inverse_transform(both.transform(A)),
        atol=1e-12,
    )


def test_transform_and_energy(rng):
    groups = groups_of(rng)
    basis = cs.csvd(groups, rank=(None, 3))
    scores = basis.transform(groups)
    for X, C, back in zip(groups, scores, basis.inverse_transform(scores), strict=True):
        np.testing.assert_allclose(C, X @ basis.V)
        np.testing.assert_allclose(back, X @ basis.V @ basis.V.T)
    np.testing.assert_allclose(basis.transform(groups[1]), scores[1])
    assert sum(map(len, basis.stream(groups))) == len(groups)

    kept = sum(np.sum(C**2) for C in scores)
    assert basis.energy_kept == pytest.approx(kept / np.sum(np.vstack(groups) ** 2))
    assert "n×6 matrices, rank n×3" in repr(basis)


@pytest.mark.parametrize("form", [list, iter])
def test_a_share(rng, form):
    groups = groups_of(rng)
    values = np.linalg.eigvalsh(slow_right_sum(groups))[::-1]
    shares = values.cumsum() / values.sum()
    basis = cs.csvd(form(groups), side="right", rank=0.9)
    count = int((shares < 0.9).sum()) + 1
    assert basis.rank == (None, count)
    assert basis.energy_kept == pytest.approx(shares[count - 1])


def test_float32_with_an_offset(rng):
    groups = [(X + 1e3).astype(np.float32) for X in groups_of(rng)]
    basis = cs.csvd(groups, side="right")
    expected = np.linalg.svd(np.vstack(groups).astype(float), compute_uv=False) ** 2
    assert basis.V.dtype == np.float32
    np.testing.assert_allclose(basis.right_values, expected, rtol=1e-5)


def test_faint_values_and_ties():
    groups = [np.diag([1e8, 1, 1e-1]), np.array([[0, 0, 0.99**0.5]])]
    basis = cs.csvd(groups, side="right")
    np.testing.assert_allclose(basis.right_values, [1e16, 1, 1])
    assert basis.diagnosis.right.ties and not basis.diagnosis.right.open_ties


def test_wide_groups_are_iterated(rng):
    groups = [rng.normal(size=(height, 3000)) for height in (5, 9)]
    basis = cs.csvd(groups, side="right", rank=3)
    assert "iteration" in basis.route
    expected = np.linalg.svd(np.vstack(groups), compute_uv=False) ** 2
    np.testing.assert_allclose(basis.right_values[:3], expected[:3])


@pytest.mark.parametrize("form", [list, iter])
def test_only_the_shared_labels_are_compared(rng, form):
    groups = groups_of(rng, (4, 4, 5), 3)
    frames = [
        pd.DataFrame(X, [f"{k}.{row}" for row in range(len(X))], list("abc"))
        for k, X in enumerate(groups)
    ]
    frames[1] = frames[1][list("cab")]
    basis = cs.csvd(form(frames), side="right")
    np.testing.assert_allclose(basis.V, cs.csvd(groups, side="right").V)
    assert list(basis.column_labels) == list("abc") and basis.row_labels is None
    np.testing.assert_allclose(basis.transform(frames)[1], groups[1] @ basis.V)
    with pytest.raises(cs.InputError, match="'z'"):
        cs.csvd(form([frames[0], frames[2].rename(columns={"a": "z"})]), side="right")


def test_tensors(rng, torch):
    groups = groups_of(rng)
    tensors = [torch.tensor(X, requires_grad=True) for X in groups]
    basis = cs.csvd(tensors, side="right", rank=2)
    np.testing.assert_allclose(basis.V, cs.csvd(groups, side="right", rank=2).V)
    basis.transform(tensors)[1].sum().backward()
    np.testing.assert_allclose(tensors[1].grad[0], basis.V.sum(1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "side='right' can find"),
        ({"side": "left"}, "side='right' can find"),
        ({"side": "top"}, "choose one of"),
        ({"side": "right", "center": True}, r"X - X.mean\(axis=0\)"),
        ({"side": "right", "rank": (2, 2)}, "pass one count"),
        ({"side": "right", "rank": 7}, "largest allowed here is 6"),
        ({"side": "right", "symmetric": True}, "leave one of them out"),
    ],
)
def test_refusals(rng, options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.csvd(groups_of(rng), **options)


def test_a_gap_is_named(rng):
    groups = groups_of(rng)
    groups[3][2, 1] = np.nan
    with pytest.raises(cs.InputError, match=r"A\[3, 2, 1\] is NaN"):
        cs.csvd(groups, side="right")


@pytest.mark.parametrize("options", [{"rank": 2, "side": "right"}, {"rank": (None, 2)}])
def test_the_estimator_and_its_file(rng, tmp_path, options):
    groups = groups_of(rng)
    expected = cs.csvd(groups, **options)
    cs.save(cs.CommonSVD(**options).fit(groups[:4]), tmp_path / "model.npz")
    model = cs.load(tmp_path / "model.npz")
    model.partial_fit(groups[4:5]).partial_fit(groups[5:])
    np.testing.assert_allclose(model.V_, expected.V)
    back = model.inverse_transform(model.transform(groups))
    np.testing.assert_allclose(back[1], groups[1] @ expected.V @ expected.V.T)


def test_equal_shapes_make_a_table(rng):
    A = rng.normal(size=(5, 4, 3))
    model = cs.CommonSVD(2, side="left").fit(A)
    rows = model.transform(A)
    assert rows.shape == (5, 6) and len(model.get_feature_names_out()) == 6
    np.testing.assert_allclose(model.inverse_transform(rows), model.U_ @ model.U_.T @ A)


def test_stem_cells_by_study(data):
    with np.load(data / "stemcells" / "stemcells.npz") as file:
        genes, study = file["gene"], file["study"]
    groups = [genes[study == name] for name in np.unique(study)]
    groups = [X - X.mean(axis=0) for X in groups]
    for p in (1.0, 0.5):
        basis = cs.csvd(groups, side="right", p=p)
        assert_makes_up(basis.V, basis.right_values, slow_right_sum(groups, p=p))
