import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score

import commonsvd as cs

MASKS = {
    "sparse": lambda rng, count: rng.random((count, 8, 8)) < 0.15,
    "diagonal": lambda rng, count: np.eye(8),
    "graded": lambda rng, count: 3 * np.outer(0.7 ** np.arange(8), 0.7 ** np.arange(8)),
}


def mixed(rng, kind="graded", count=200, shares=(0.6, 0.4)):
    truth = rng.choice(len(shares), count, p=shares)
    U, V = np.linalg.qr(rng.normal(size=(2, len(shares), 8, 8)))[0]
    M = rng.normal(size=(count, 8, 8)) * MASKS[kind](rng, count)
    return U[truth] @ M @ V[truth].mT + 0.1 * rng.normal(size=M.shape), truth


@pytest.mark.parametrize("shares", [(0.25,) * 4, (0.6, 0.2, 0.12, 0.08)])
@pytest.mark.parametrize("kind", MASKS)
def test_four_planted_bases(rng, kind, shares):
    A, truth = mixed(rng, kind, 600, shares)
    model = cs.BasisMixture(4).fit(A[:500])
    assert adjusted_rand_score(truth[:500], model.labels_) >= 0.95
    assert adjusted_rand_score(truth[500:], model.predict(A[500:])) >= 0.95
    np.testing.assert_allclose(
        model.U_.mT @ model.U_, np.tile(np.eye(8), (4, 1, 1)), atol=1e-12
    )
    assert (np.diff(np.bincount(model.labels_)) <= 0).all()


def test_transform_and_its_inverse(rng):
    A = mixed(rng)[0][:, :, :5]
    model = cs.BasisMixture(2, flatten=False).fit(A)
    labels, C = model.predict(A), model.transform(A)
    np.testing.assert_allclose(
        C, model.U_[labels].mT @ A @ model.V_[labels], atol=1e-12
    )
    np.testing.assert_allclose(model.inverse_transform(C, labels), A, atol=1e-12)
    with pytest.raises(cs.InputError, match="pass the labels"):
        model.inverse_transform(C)
    with pytest.raises(cs.InputError, match="from 0 to 1"):
        model.inverse_transform(C, labels + 1)
    rows = model.set_params(flatten=True).transform(A)
    assert rows.shape == (200, len(model.get_feature_names_out()))
    np.testing.assert_array_equal(rows.reshape(200, 2, 8, 5)[np.arange(200), labels], C)
    np.testing.assert_allclose(model.inverse_transform(rows), A, atol=1e-12)
    table = A.reshape(200, 40)
    flat = clone(model).set_params(shape=(8, 5))
    np.testing.assert_allclose(
        flat.inverse_transform(flat.fit_transform(table)), table, atol=1e-12
    )


def test_units_loudness_order_and_back_end_change_nothing(rng, torch, da):
    A, truth = mixed(rng)
    A.flags.writeable = False
    fit = cs.BasisMixture(2, max_samples=120).fit
    U, order = fit(A).U_, rng.permutation(200)
    loudness = 10.0 ** rng.integers(-200, 200, (200, 1, 1))
    for other in (
        A * loudness,
        A[order],
        np.asfortranarray(A),
        da.from_array(A, 70),
        cs.Chunks(lambda: [A[:9], A[9:]]),
    ):
        np.testing.assert_allclose(fit(other).U_, U, atol=1e-6)
    single = fit((A * 1e-30).astype(np.float32))
    assert (
        single.U_.dtype == np.float32
        and adjusted_rand_score(truth, single.labels_) == 1
    )
    with cs.settings(device="torch"):
        model = fit(torch.tensor(A))
        back = model.inverse_transform(model.transform(torch.tensor(A)))
    assert all(
        isinstance(result, torch.Tensor) for result in (back, model.labels_, model.U_)
    )
    np.testing.assert_allclose(np.asarray(model.U_), U, atol=1e-6)
    np.testing.assert_allclose(np.asarray(back), A, atol=1e-12)


def test_zero_weights_and_zero_matrices_have_no_say(rng):
    A = mixed(rng)[0]
    more = np.concatenate([A, mixed(rng)[0], np.zeros((5, 8, 8))])
    model = cs.BasisMixture(2).fit(
        more, sample_weight=np.repeat([3, 0, 1], [200, 200, 5])
    )
    np.testing.assert_allclose(model.U_, cs.BasisMixture(2).fit(A).U_, atol=1e-6)
    assert not model.labels_[-5:].any()


@pytest.mark.parametrize("shape", [(3, 3), (1, 4), (1, 1)])
def test_more_bases_than_kinds_of_matrix(rng, shape):
    A = rng.normal(size=(2, *shape)).repeat(5, axis=0)
    model = cs.BasisMixture(6).fit(A)
    assert model.labels_.max() <= 1 and np.isfinite(model.scales_).all()
    np.testing.assert_allclose(
        model.inverse_transform(model.transform(A)), A, atol=1e-12
    )


def test_bad_input(rng):
    A = mixed(rng)[0]
    with pytest.raises(NotFittedError):
        cs.BasisMixture().predict(A)
    with pytest.raises(cs.InputError, match=r"takes \(8, 8\)"):
        cs.BasisMixture(1).fit(A).predict(A[:, :4])
    gap = A.copy()
    gap[3, 2, 1] = np.nan
    for count, bad, message in [
        (201, A, "largest allowed here is 200"),
        (0, A, "n_bases is 0"),
        (2, gap, r"X\[3, 2, 1\] is NaN"),
        (2, A * 0, "all zero"),
        (2, iter([A]), "second pass"),
    ]:
        with pytest.raises(cs.InputError, match=message):
            cs.BasisMixture(count).fit(bad)
