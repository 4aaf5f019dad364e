"""A fitted kernel PCA: changes to its attributes, and its gradients."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import decomposition

import commonsvd as cs
from commonsvd.linalg.kernel_pca import routes as components

pytestmark = pytest.mark.filterwarnings(
    "error", "ignore:the kernel is not positive definite"
)

ROWS, NEW = np.split(
    np.random.default_rng(0).normal(size=(90, 3)) * [1.5, 1, 0.5] + 0.3, [84]
)


def flip(model):
    model.eigenvectors_ *= -1


def flip_one(model):
    model.eigenvectors_[:, 1] *= -1


def reorder(model):
    model.eigenvalues_, model.eigenvectors_ = (
        model.eigenvalues_[::-1],
        model.eigenvectors_[:, ::-1],
    )


def drop(model):
    model.eigenvalues_, model.eigenvectors_ = (
        model.eigenvalues_[:2],
        model.eigenvectors_[:, :2],
    )


def scale(model):
    model.eigenvalues_[:] = [1, 0, 4]


def overwrite(model):
    model.eigenvectors_[:10] = 0.1


def widen(model):
    model.gamma_ = 0.1


def fitted_pair(kernel):
    ours = cs.KernelPCA(3, kernel, fit_inverse_transform=True).fit(ROWS)
    theirs = decomposition.KernelPCA(3, kernel=kernel).fit(ROWS)
    theirs.eigenvectors_ *= np.sign(
        np.sum(theirs.eigenvectors_ * ours.eigenvectors_, axis=0)
    )
    return ours, theirs


@pytest.mark.parametrize(
    ("kernel", "edit"),
    [
        (kernel, edit)
        for kernel in ("rbf", "linear", "cosine")
        for edit in (flip, flip_one, reorder, drop, scale)
    ]
    + [(kernel, edit) for kernel in ("rbf", "poly") for edit in (overwrite, widen)],
)
def test_edits_take_effect_as_in_scikit_learn(tmp_path, kernel, edit):
    ours, theirs = fitted_pair(kernel)
    edit(ours)
    edit(theirs)
    cs.save(ours, tmp_path / "model.npz")
    for model in (
        ours,
        cs.load(tmp_path / "model.npz"),
        pickle.loads(pickle.dumps(ours)),
    ):
        assert_allclose(model.transform(NEW), theirs.transform(NEW), atol=1e-9)
        assert len(model.get_feature_names_out()) == len(theirs.eigenvalues_)


def test_edits_of_a_model_with_landmarks(monkeypatch):
    monkeypatch.setattr(components, "EXACT_ROWS", 0)
    model = cs.KernelPCA(3, gamma=0.01).fit(np.tile(ROWS, (5, 1)).astype(np.float32))
    before = model.transform(NEW)
    flip_one(model)
    assert_allclose(model.transform(NEW), before * [1, -1, 1], atol=1e-6)
    flip_one(model)
    assert (model.transform(NEW) == before).all()
    overwrite(model)
    with pytest.raises(cs.InputError, match="does not keep all training rows"):
        model.transform(NEW)


def test_pre_images_follow_signs_and_order_and_refuse_the_rest():
    model = fitted_pair("rbf")[0]
    before = model.inverse_transform(model.transform(NEW))
    flip_one(model)
    reorder(model)
    assert_allclose(model.inverse_transform(model.transform(NEW)), before, atol=1e-9)
    drop(model)
    with pytest.raises(cs.InputError, match="signs and order"):
        model.inverse_transform(model.transform(NEW))


def test_a_new_fit_forgets_edits_and_parameters_wait_for_it():
    model = cs.KernelPCA(3, gamma=0.5).fit(ROWS)
    before = model.transform(NEW)
    assert model.set_params(gamma=2).gamma_ == 0.5
    drop(model)
    model.error_bound_ = 7
    assert model.error_bound_ == 7
    assert_allclose(model.set_params(gamma=0.5).fit(ROWS).transform(NEW), before)
    assert model.error_bound_ < 1e-9


@pytest.mark.parametrize(
    ("values", "message"), [([1, 2], "one column of 84"), ([1, -2, 3], "negative")]
)
def test_edits_that_define_no_model_are_refused(values, message):
    model = cs.KernelPCA(3).fit(ROWS)
    model.eigenvalues_ = values
    with pytest.raises(cs.InputError, match=message):
        model.transform(NEW)


@pytest.mark.parametrize(
    ("kernel", "gamma", "far"),
    [(kernel, 0.3, 0) for kernel in ("linear", "rbf", "poly", "sigmoid", "cosine")]
    + [("rbf", 1e-5, 0), ("rbf", 0.3, 1e4), ("rbf", 0.3, 1e30)],
)
@pytest.mark.parametrize(
    "copies", [1, 5]
)  # five are enough rows for the kernels' own features
def test_gradients_match_differences(torch, kernel, gamma, far, copies):
    rows = np.r_[np.tile(ROWS, (copies, 1)), [[far, 1, 1]]]
    model = cs.KernelPCA(2, kernel, gamma, fit_inverse_transform=True).fit(rows)
    new = torch.tensor(np.r_[NEW[:2], rows[:1], [[far, 1.5, 1]]], requires_grad=True)
    assert_allclose(
        model.transform(new).detach(), model.transform(new.detach().numpy()), atol=1e-12
    )
    assert torch.autograd.gradcheck(model.transform, new, atol=1e-5)
    assert torch.autograd.gradcheck(
        model.inverse_transform, model.transform(new[:2]), eps=1e-7, atol=1e-4
    )


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "cosine", "precomputed"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_fit_transform_has_the_gradient_of_transform(torch, kernel, dtype):
    rows = torch.tensor(
        (ROWS @ ROWS.T if kernel == "precomputed" else ROWS).astype(dtype),
        requires_grad=True,
    )
    model = cs.KernelPCA(2, kernel, fit_inverse_transform=kernel != "precomputed")
    (gradient,) = torch.autograd.grad(model.fit_transform(rows)[:, 0].sum(), rows)
    values, step = rows.detach().double().numpy(), np.eye(rows.shape[1])[1] * 1e-6
    slopes = (model.transform(values + step) - model.transform(values - step))[
        :, 0
    ] / 2e-6
    assert_allclose(gradient[:, 1], slopes, atol=1e-5)
    assert not model.eigenvectors_.requires_grad


def test_a_gradient_through_one_s_own_kernel_is_refused(torch):
    rows = torch.tensor(ROWS, requires_grad=True)
    model = cs.KernelPCA(2, lambda x, y: x @ y.T).fit(rows)
    for method in (model.transform, model.fit_transform):
        with pytest.raises(cs.InputError, match="cannot differentiate"):
            method(rows)
    with torch.no_grad():
        assert_allclose(model.transform(rows), model.transform(ROWS))
