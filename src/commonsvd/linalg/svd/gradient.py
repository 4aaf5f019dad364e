"""The derivative of singular triplets, attached to factors that were found without torch's graph."""

from dataclasses import replace
from typing import Any

import torch

from commonsvd.kernels.gpu.torch_products import full_precision
from commonsvd.linalg.svd.factors import SVD


def with_gradient(matrix: torch.Tensor, result: SVD) -> SVD:
    """`result`, with factors through which a gradient flows back to the matrix or the stack that they are of."""
    U, S, Vh = _Triplets.apply(matrix, result)
    return replace(result, U=U, S=S, Vh=Vh)


def nearest_with_gradient(
    matrix: torch.Tensor, result: SVD, kept: torch.Tensor
) -> torch.Tensor:
    """The sum of the rank-one terms for which `kept` is one."""
    U, S, Vh = with_gradient(matrix, result)
    return _Nearest.apply(
        matrix, U * kept[..., None, :], S * kept, Vh.mH * kept[..., None, :]
    )


class _Nearest(torch.autograd.Function):
    """The vectors' turning towards one another cancels in the product, so equal values among them do no harm."""

    @staticmethod
    def forward(
        context: Any, matrix: torch.Tensor, U: Any, S: Any, V: Any
    ) -> torch.Tensor:
        context.save_for_backward(matrix, U, S, V)
        return SVD(U, S, V.mH).reconstruct()

    @staticmethod
    def backward(
        context: Any, to_product: Any
    ) -> tuple[torch.Tensor, None, None, None]:
        matrix, U, S, V = context.saved_tensors
        values = S[..., None, :]
        with full_precision():
            within = U @ (U.mH @ to_product @ V) @ V.mH
            beyond = _beyond(
                matrix, U, S, V, to_product @ V * values, to_product.mH @ U * values
            )
        return within + beyond, None, None, None


class _Triplets(torch.autograd.Function):
    """As in torch, the vectors of the long form beyond the shorter side have no gradient: they are arbitrary."""

    @staticmethod
    def forward(
        context: Any, matrix: torch.Tensor, result: SVD
    ) -> tuple[torch.Tensor, ...]:
        factors = tuple(factor.clone() for factor in result)
        context.set_materialize_grads(False)
        context.save_for_backward(matrix, *factors)
        return factors

    @staticmethod
    def backward(
        context: Any, to_U: Any, to_S: Any, to_Vh: Any
    ) -> tuple[torch.Tensor | None, None]:
        matrix, U, S, Vh = context.saved_tensors
        count = S.shape[-1]
        U, V = U[..., :count], Vh[..., :count, :].mH
        with full_precision():
            gradient = None if to_S is None else (U * to_S[..., None, :]) @ V.mH
            if to_U is None and to_Vh is None:
                return gradient, None
            to_U = torch.zeros_like(U) if to_U is None else to_U[..., :count]
            to_V = torch.zeros_like(V) if to_Vh is None else to_Vh[..., :count, :].mH
            of_vectors = _within(U, S, V, to_U, to_V) + _beyond(
                matrix, U, S, V, to_U, to_V
            )
        return (of_vectors if gradient is None else gradient + of_vectors), None


def _within(U: Any, S: Any, V: Any, to_U: Any, to_V: Any) -> torch.Tensor:
    """The part from the vectors' turning towards one another."""
    left, right = U.mH @ to_U, V.mH @ to_V
    left, right = left - left.mH, right - right.mH
    apart = _quotient(left + right, 2 * (S[..., None, :] - S[..., :, None]))
    together = _quotient(left - right, 2 * (S[..., None, :] + S[..., :, None]))
    return U @ (apart + together) @ V.mH


def _beyond(matrix: Any, U: Any, S: Any, V: Any, to_U: Any, to_V: Any) -> torch.Tensor:
    """The part from their turning out of their span.

    With B the matrix less these triplets, each needs x and y with σx − By = ∂u and σy − Bᴴx = ∂v.
    """
    if matrix.shape[-2] < matrix.shape[-1]:
        return _beyond(matrix.mH, V, S, U, to_V, to_U).mH
    # In units of the largest value, so that no square leaves the range of the dtype.
    unit = torch.where(S[..., :1] > 0, S[..., :1], 1).detach()
    S, unit = S / unit, unit[..., None]
    matrix, to_U, to_V = matrix / unit, to_U / unit, to_V / unit
    to_U, to_V = to_U - U @ (U.mH @ to_U), to_V - V @ (V.mH @ to_V)
    values = S[..., None, :]
    if S.shape[-1] == matrix.shape[-1] and bool(
        (V != 0).any(-2).all()
    ):  # nothing lies beyond on the right
        return _quotient(to_U, values) @ V.mH
    rest = matrix - (U * values) @ V.mH
    y = _shifted_solve(rest, S, values * to_V + rest.mH @ to_U)
    x = _quotient(to_U + rest @ y, values)
    return x @ V.mH + U @ y.mH


def _shifted_solve(rest: Any, S: Any, sides: Any) -> torch.Tensor:
    """Each column of `sides` times the inverse of σ²I − restᴴ·rest, for its own σ."""
    wide = torch.promote_types(rest.dtype, torch.float64)
    gram, shifts = rest.to(wide).mH @ rest.to(wide), S.double() ** 2
    if (
        torch.is_grad_enabled()
    ):  # for second derivatives: those of eigh fail on the repeated zeros of `gram`
        identity = torch.eye(gram.shape[-1], dtype=wide, device=gram.device)
        shifted = shifts[..., None, None] * identity - gram[..., None, :, :]
        return torch.linalg.solve(shifted, sides.to(wide).mT[..., None])[..., 0].mT.to(
            sides.dtype
        )
    squares, axes = torch.linalg.eigh(gram)
    return (
        axes
        @ _quotient(
            axes.mH @ sides.to(wide), shifts[..., None, :] - squares[..., :, None]
        )
    ).to(sides.dtype)


def _quotient(above: Any, below: Any) -> torch.Tensor:
    """Zero where `below` is: between equal values, a loss that is defined at all does not depend on the turn."""
    zero = below == 0
    return torch.where(zero, 0, above / torch.where(zero, 1, below))
