"""Factors to start from, for a core whose slices come in the order of their energy."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from commonsvd.basis.multiway.parafac.alternation import Problem

_SETTLING_SWEEPS = 2  # they give random factors the scale of the data


def starts(
    core: np.ndarray, rank: int, rng: "np.random.Generator"
) -> Iterator[tuple[list[np.ndarray], bool]]:
    """The direct solution if there is one, the core's own axes, then random factors.

    With each comes whether it is the direct solution.
    """
    if core.ndim > 2 and sorted(core.shape)[-2] >= rank > 1:
        with suppress(np.linalg.LinAlgError):
            yield _settled(core, _from_two_slices(core, rank)), True
    factors = [rng.standard_normal((side, rank)) for side in core.shape]
    for factor in factors:
        factor[:, : len(factor)] = np.eye(len(factor))[:, :rank]
    while True:
        yield _settled(core, factors), False
        factors = [rng.standard_normal((side, rank)) for side in core.shape]


def _settled(core: np.ndarray, factors: list[np.ndarray]) -> list[np.ndarray]:
    for _ in range(_SETTLING_SWEEPS):
        factors, _ = Problem(core).swept(factors)
    return factors


def _from_two_slices(core: np.ndarray, rank: int) -> list[np.ndarray]:
    """The factors that diagonalise two leading slices: exact if there is no noise."""
    order = np.argsort([-side for side in core.shape], kind="stable")
    turned = core.transpose(order)[:rank, :rank]
    slices = turned.reshape(rank * rank, -1)
    if slices.shape[1] < 2:
        raise np.linalg.LinAlgError
    leading = np.linalg.svd(slices, full_matrices=False).U
    first, second = leading.T[:2].reshape(2, rank, rank)
    values, vectors = np.linalg.eig(second @ np.linalg.inv(first))
    # A complex pair stands for a plane, which its real and imaginary parts span.
    rows = np.where(values.imag < 0, vectors.imag, vectors.real)

    found = [rows]
    rest = np.linalg.solve(rows, turned.reshape(rank, -1))
    for side in turned.shape[1:-1]:
        left, sizes, right = np.linalg.svd(
            rest.reshape(rank, side, -1), full_matrices=False
        )
        found.append(left[:, :, 0].T)
        rest = sizes[:, :1] * right[:, 0]
    found.append(rest.T)

    factors = [np.zeros((side, rank)) for side in core.shape]
    for axis, factor in zip(order, found, strict=True):
        factors[axis][: len(factor)] = factor
    return factors
