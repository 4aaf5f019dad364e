"""Gradients through `svd`, `low_rank` and PCA's transforms, against torch's own and
finite differences.
"""

import numpy as np
import pytest

import commonsvd as cs


def loss(U, S, Vh, weights):
    """It depends on all three factors, and not on their signs or phases."""
    return (
        ((U * S.sqrt()[..., None, :]) @ Vh * weights).real.sum()
        + (U.abs() ** 4).sum()
        + S.log().sum()
    )


@pytest.mark.parametrize("device", ["cpu", "torch"])
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize(
    ("shape", "rank"),
    [((7, 4), None), ((4, 7), None), ((6, 6), 2), ((2, 3, 5, 4), 3), ((330, 420), 3)],
)
def test_svd_has_the_gradient_of_torch(torch, rng, shape, rank, dtype, device):
    values = rng.normal(size=shape) + (
        1j * rng.normal(size=shape) if dtype is np.complex128 else 0
    )
    A = torch.tensor(values / np.arange(1, shape[-1] + 1), requires_grad=True)
    weights = torch.tensor(rng.normal(size=shape))
    U, S, Vh = torch.linalg.svd(A, full_matrices=False)
    (expected,) = torch.autograd.grad(
        loss(U[..., :rank], S[..., :rank], Vh[..., :rank, :], weights), A
    )
    with cs.settings(device=device):
        (found,) = torch.autograd.grad(loss(*cs.svd(A, rank, tol=1e-12), weights), A)
    torch.testing.assert_close(found, expected, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize(
    "form",
    [
        lambda A: A,
        list,
        lambda A: list(A[0]),
        lambda A: A[0, 0],
        lambda A: list(A[0, 0]),
    ],
)
def test_the_nuclear_norm_counts_in_a_loss(torch, rng, form):
    W = torch.tensor(
        rng.normal(size=(2, 2, 5, 3)), dtype=torch.float32, requires_grad=True
    )
    given = form(W)
    (expected,) = torch.autograd.grad(
        torch.linalg.svdvals(torch.stack(list(given))).sum(), W, retain_graph=True
    )
    torch.testing.assert_close(
        torch.autograd.grad(cs.svd(given).S.sum(), W)[0], expected
    )
    with torch.no_grad():
        assert not cs.svd(given).S.requires_grad


@pytest.mark.parametrize(
    "function",
    [lambda A: cs.svd(A, 2).S, lambda A: cs.svd(A).Vh, lambda A: cs.low_rank(A, 2)],
)
def test_first_and_second_derivatives(torch, rng, function):
    A = torch.tensor(rng.normal(size=(4, 3)), requires_grad=True)
    assert torch.autograd.gradcheck(function, A)
    assert torch.autograd.gradgradcheck(function, A)


def test_low_rank_with_equal_values_and_with_a_count_for_each_matrix(torch):
    tied = torch.diag(torch.tensor([2.0, 2, 1], dtype=torch.float64))
    assert torch.autograd.gradcheck(
        lambda A: cs.low_rank(A, 2), tied.clone().requires_grad_()
    )
    stack = torch.stack([tied * torch.tensor([9, 1, 1]), tied + 0.1])
    assert torch.autograd.gradcheck(
        lambda A: cs.low_rank(A, 0.95), stack.requires_grad_()
    )


@pytest.mark.parametrize("whiten", [False, True])
def test_pca_transforms(torch, rng, whiten):
    model = cs.PCA(2, whiten=whiten).fit(rng.normal(size=(50, 4)) + 100)
    rows = torch.tensor(rng.normal(size=(3, 4)) + 100, requires_grad=True)
    assert torch.autograd.gradcheck(model.transform, rows)
    assert torch.autograd.gradcheck(model.score_samples, rows)
    assert torch.autograd.gradcheck(
        model.inverse_transform, rows[:, :2].detach().requires_grad_()
    )
