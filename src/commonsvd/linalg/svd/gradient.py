"""The derivative of singular triplets that were found without torch's graph.

`to_X` is the gradient of the loss with respect to X.
"""

from dataclasses import replace
from typing import Any

import torch

from commonsvd.kernels.gpu.torch_products import full_precision
from commonsvd.linalg.svd.factors import SVD


def with_gradient(matrix: torch.Tensor, result: SVD) -> SVD:
    """`result`, with factors through which a gradient flows back to `matrix`."""
    U, S, Vh = _TripletsFunction.apply(matrix, result)
    return replace(result, U=U, S=S, Vh=Vh)


def nearest_with_gradient(
    matrix: torch.Tensor, result: SVD, kept: torch.Tensor
) -> torch.Tensor:
    """The sum of the rank-one terms for which `kept` is one."""
    U, S, Vh = with_gradient(matrix, result)
    columns = kept[..., None, :]
    return _Nearest.apply(matrix, U * columns, S * kept, Vh.mH * columns)


class _Nearest(torch.autograd.Function):
    """The product of the factors.

    The vectors' turning towards one another cancels in it, so equal values among them
    do no harm.
    """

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
            to_U = to_product @ V * values
            to_V = to_product.mH @ U * values
            beyond = _beyond(matrix, U, S, V, to_U, to_V)
        return within + beyond, None, None, None


class _TripletsFunction(torch.autograd.Function):
    """The factors themselves.

    As in torch, the vectors of the long form beyond the shorter side have no gradient:
    they are arbitrary.
    """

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
        U = U[..., :count]
        V = Vh[..., :count, :].mH
        with full_precision():
            of_values = None
            if to_S is not None:
                of_values = (U * to_S[..., None, :]) @ V.mH
            if to_U is None and to_Vh is None:
                return of_values, None

            to_U = torch.zeros_like(U) if to_U is None else to_U[..., :count]
            to_V = torch.zeros_like(V) if to_Vh is None else to_Vh[..., :count, :].mH
            within = _within(U, S, V, to_U, to_V)
            gradient = within + _beyond(matrix, U, S, V, to_U, to_V)
        if of_values is not None:
            gradient = of_values + gradient
        return gradient, None


def _within(U: Any, S: Any, V: Any, to_U: Any, to_V: Any) -> torch.Tensor:
    """The part from the vectors' turning towards one another."""
    left = _skew(U.mH @ to_U)
    right = _skew(V.mH @ to_V)
    differences = S[..., None, :] - S[..., :, None]
    sums = S[..., None, :] + S[..., :, None]
    turning_alike = _quotient(left + right, 2 * differences)
    turning_oppositely = _quotient(left - right, 2 * sums)
    return U @ (turning_alike + turning_oppositely) @ V.mH


def _skew(matrix: Any) -> torch.Tensor:
    return matrix - matrix.mH


def _beyond(matrix: Any, U: Any, S: Any, V: Any, to_U: Any, to_V: Any) -> torch.Tensor:
    """The part from their turning out of their span.

    With B the matrix less these triplets, each needs x and y with σx − By = ∂u and
    σy − Bᴴx = ∂v.
    """
    if matrix.shape[-2] < matrix.shape[-1]:
        return _beyond(matrix.mH, V, S, U, to_V, to_U).mH

    # In units of the largest value, so that no square leaves the range of the dtype.
    unit = torch.where(S[..., :1] > 0, S[..., :1], 1).detach()
    S = S / unit
    matrix = matrix / unit[..., None]
    to_U = to_U / unit[..., None]
    to_V = to_V / unit[..., None]

    to_U = to_U - U @ (U.mH @ to_U)
    to_V = to_V - V @ (V.mH @ to_V)
    values = S[..., None, :]
    is_square = S.shape[-1] == matrix.shape[-1]
    if is_square and bool((V != 0).any(-2).all()):  # nothing lies beyond on the right
        return _quotient(to_U, values) @ V.mH

    rest = matrix - (U * values) @ V.mH
    y = _shifted_solve(rest, S, values * to_V + rest.mH @ to_U)
    x = _quotient(to_U + rest @ y, values)
    return x @ V.mH + U @ y.mH


def _shifted_solve(rest: Any, S: Any, sides: Any) -> torch.Tensor:
    """Each column of `sides` times the inverse of σ²I − restᴴ·rest, for its own σ."""
    wide = torch.promote_types(rest.dtype, torch.float64)
    gram = rest.to(wide).mH @ rest.to(wide)
    shifts = S.double() ** 2
    wide_sides = sides.to(wide)

    if torch.is_grad_enabled():
        # A second derivative is wanted, and eigh's fails on the repeated zeros here.
        identity = torch.eye(gram.shape[-1], dtype=wide, device=gram.device)
        shifted = shifts[..., None, None] * identity - gram[..., None, :, :]
        solutions = torch.linalg.solve(shifted, wide_sides.mT[..., None])
        return solutions[..., 0].mT.to(sides.dtype)

    squares, axes = torch.linalg.eigh(gram)
    gaps = shifts[..., None, :] - squares[..., :, None]
    return (axes @ _quotient(axes.mH @ wide_sides, gaps)).to(sides.dtype)


def _quotient(above: Any, below: Any) -> torch.Tensor:
    """`above / below`, but zero where `below` is.

    Between equal values, a loss that is defined at all does not depend on the turn.
    """
    zero = below == 0
    return torch.where(zero, 0, above / torch.where(zero, 1, below))
