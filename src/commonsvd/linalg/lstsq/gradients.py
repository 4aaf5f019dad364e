"""torch's gradient for the pseudoinverse and for least squares.

It is taken about the values that our own routes found.
"""

from typing import Any

import torch

from commonsvd.kernels.gpu.torch_products import full_precision


class _Pseudoinverse(torch.autograd.Function):
    """The derivative at constant rank (Golub and Pereyra).

    It is written in torch, so it has derivatives in turn.
    """

    @staticmethod
    def forward(
        matrix: torch.Tensor, inverse: torch.Tensor, ranks: torch.Tensor
    ) -> torch.Tensor:
        return inverse.clone()

    @staticmethod
    def setup_context(
        ctx: Any, inputs: tuple[torch.Tensor, ...], output: torch.Tensor
    ) -> None:
        matrix, _, ranks = inputs
        ctx.save_for_backward(matrix, output, ranks)

    @staticmethod
    def backward(ctx: Any, outer: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        matrix, inverse, ranks = ctx.saved_tensors
        is_wide = matrix.shape[-2] < matrix.shape[-1]
        if is_wide:  # so that every square product has the shorter side
            matrix = matrix.mH
            inverse = inverse.mH
            outer = outer.mH
        with full_precision():
            gradient = -inverse.mH @ (outer @ inverse.mH)
            # A term whose projection is zero is left out, since its rounding grows with
            # the condition number squared.
            if (ranks < matrix.shape[-2]).any():
                outside_range = outer.mH - matrix @ (inverse @ outer.mH)
                gradient = gradient + outside_range @ (inverse @ inverse.mH)
            if (ranks < matrix.shape[-1]).any():
                crossed = inverse @ outer.mH
                in_null_space = crossed - crossed @ (inverse @ matrix)
                gradient = gradient + inverse.mH @ in_null_space
        if is_wide:
            gradient = gradient.mH
        return gradient, None, None


def tracked_inverse(matrix: torch.Tensor, inverse: torch.Tensor) -> torch.Tensor:
    """`inverse`, the pseudoinverse of a matrix or a stack, as a function of it."""
    matrix = matrix.to(inverse.dtype)
    return _Pseudoinverse.apply(matrix, inverse, _ranks(matrix, inverse))


def tracked_solution(
    matrix: torch.Tensor,
    targets: torch.Tensor,
    inverse: torch.Tensor,
    height: int,
    x: torch.Tensor,
    norms: torch.Tensor,
) -> tuple[torch.Tensor, torch.Tensor]:
    """`x` and the residuals' `norms`, as functions of the matrix and the targets.

    Rows after the first `height` hold a penalty, and are no part of the residual.
    """
    matrix = matrix.to(inverse)
    targets = targets.to(inverse)
    with full_precision():
        solution = _with_value(tracked_inverse(matrix, inverse) @ targets, x)
        misfit = (targets - matrix @ solution)[..., :height, :]
        residual = torch.linalg.vector_norm(misfit, dim=-2)
    # With independent rows every equation is met, whatever A and b are.
    residual = residual * (_ranks(matrix, inverse) < matrix.shape[-2])[..., None]
    return solution.to(x.dtype), _with_value(residual, norms).to(norms.dtype)


def _ranks(matrix: torch.Tensor, inverse: torch.Tensor) -> torch.Tensor:
    """The traces of the projections A⁺A."""
    return (inverse.mT * matrix.detach()).sum((-2, -1)).real.round()


def _with_value(tracked: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """`value`, with the gradient of `tracked`."""
    return value + (tracked - tracked.detach())
