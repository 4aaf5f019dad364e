"""Transforms of a tensor that requires a gradient, against differences."""

import numpy as np
import pytest

import commonsvd as cs

pytestmark = pytest.mark.filterwarnings("error")


def transforms(A, torch):
    """Pairs of a function and an input for it."""
    pair = A[0] @ A[0].T + np.eye(3), A[1].T @ A[1]
    for basis in (
        cs.csvd(A, rank=2),
        cs.csvd(torch.tensor(A, requires_grad=True), center=True, whiten=pair),
        cs.refine(A),
    ):
        yield basis.transform, A[0]
        yield basis.transform, A[:3]
        yield lambda X, basis=basis: basis.transform(list(X)), A[:3]
        yield lambda X, basis=basis: torch.cat(list(basis.stream(X))), A[:3]
        yield basis.inverse_transform, basis.transform(A[:3])
    rows = A.reshape(len(A), -1)
    for model in (
        cs.CommonSVD(2, center=True, shape=(3, 2)),
        cs.BasisMixture(2, shape=(3, 2)),
    ):
        yield model.fit(rows).transform, rows[:3]
        yield model.inverse_transform, model.transform(rows[:3])
    mixture = cs.BasisMixture(2, flatten=False).fit(A)
    yield mixture.transform, A[:4]
    yield lambda C: mixture.inverse_transform(C, mixture.labels_[:4]), A[:4]


def test_every_transform_and_inverse(rng, torch):
    for function, X in transforms(rng.normal(size=(30, 3, 2)), torch):
        X = torch.tensor(X, requires_grad=True)
        assert function(X).requires_grad
        assert torch.autograd.gradcheck(function, X, fast_mode=True)


@pytest.mark.parametrize(
    "model",
    [
        cs.CommonSVD(center=True),
        cs.CommonSVD(center=True, refine="l4"),
        cs.BasisMixture(2),
    ],
)
def test_fitting_on_the_same_tensor_gives_a_fixed_basis(rng, torch, model):
    X = torch.tensor(
        rng.normal(size=(30, 3, 2)), dtype=torch.float32, requires_grad=True
    )
    model.fit_transform(X).square().sum().backward()
    expected = 2 * (X - X.mean(0) * getattr(model, "center", False))
    assert torch.allclose(X.grad, expected, atol=1e-5)
