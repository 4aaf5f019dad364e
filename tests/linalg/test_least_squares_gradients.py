import numpy as np
import pytest
from scipy import sparse

import commonsvd as cs


def tracked(torch, rng, shape, dtype=np.float64):
    values = rng.normal(size=shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.normal(size=shape)
    return torch.tensor(values.astype(dtype), requires_grad=True)


@pytest.mark.parametrize("shape", [(4, 2), (3, 3), (2, 4)])
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_against_differences(torch, rng, shape, dtype):
    A, b = tracked(torch, rng, shape, dtype), tracked(torch, rng, (shape[0], 2), dtype)
    for function, inputs in [(cs.pinv, [A]), (lambda A, b: cs.lstsq(A, b).x, [A, b])]:
        assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
        assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)
    assert torch.autograd.gradcheck(
        lambda A, b: cs.lstsq(A, b[:, 0]).residual, [A, b], fast_mode=True
    )


def test_at_a_constant_lower_rank(torch, rng):
    factors, b = (
        [tracked(torch, rng, (5, 2)), tracked(torch, rng, (2, 4))],
        tracked(torch, rng, 5),
    )
    assert torch.autograd.gradcheck(
        lambda left, right: cs.pinv(left @ right), factors, fast_mode=True
    )
    assert torch.autograd.gradcheck(
        lambda left, right, b: cs.lstsq(left @ right, b).x,
        [*factors, b],
        fast_mode=True,
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("device", ["cpu", "torch"])
def test_against_torch(torch, rng, dtype, device):
    A, b, stack = (
        tracked(torch, rng, shape, dtype)
        for shape in [(200, 6), (200, 3), (2, 3, 4, 5)]
    )
    with cs.settings(device=device):
        ours = [cs.lstsq(A, b).x, cs.pinv(stack), cs.pinv(list(stack[0]))]
    theirs = [
        torch.linalg.lstsq(A, b).solution,
        torch.linalg.pinv(stack),
        torch.linalg.pinv(stack[0]),
    ]
    torch.testing.assert_close(ours, theirs)
    gradients = [
        torch.autograd.grad(sum(part.sin().sum() for part in parts), [A, b, stack])
        for parts in (ours, theirs)
    ]
    torch.testing.assert_close(
        *gradients, rtol=1e4 * np.finfo(dtype).eps, atol=100 * np.finfo(dtype).eps
    )


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_for_one_side_alone(torch, rng, form):
    A, b = rng.normal(size=(7, 3)), tracked(torch, rng, 7)
    assert torch.autograd.gradcheck(
        lambda b: cs.lstsq(form(A), b).x, [b], fast_mode=True
    )
    assert torch.autograd.gradcheck(
        lambda X: cs.lstsq(X, A[:, 0]).x, [tracked(torch, rng, (7, 2))], fast_mode=True
    )
    with torch.no_grad():
        assert not cs.lstsq(form(A), b).x.requires_grad


def test_in_any_units(torch, rng):
    A, b, units = (
        tracked(torch, rng, (9, 3)),
        tracked(torch, rng, 9),
        torch.tensor([1e-20, 1, 1e20], dtype=float),
    )
    ours, theirs = cs.lstsq(A * units, b).x * units, torch.linalg.lstsq(A, b).solution
    torch.testing.assert_close(
        *(torch.autograd.grad(x.square().sum(), [A, b]) for x in (ours, theirs))
    )
