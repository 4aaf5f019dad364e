"""Alternating least squares with extrapolation, on an array of norm one in memory.

It takes gaps, non-negative factors, and ranks too high for Gauss–Newton.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from commonsvd.basis.multiway.parafac.gauss_newton import ROUNDING, Run, balanced
from commonsvd.basis.multiway.parafac.products import contractions

_RIDGE = 1e-12  # of the curvature: it settles rows with too few known values
_CALM_SWEEPS = 3  # in a row; momentum can make one look like the end
_COLUMN_PASSES = 4  # for non-negative factors; they cost far less than a contraction
_FLOOR = 1e-16  # in place of zero, from which a whole column could never return


@dataclass(frozen=True)
class Problem:
    """If there are gaps, `values` has zeros there, and `known` has ones elsewhere."""

    values: np.ndarray
    known: np.ndarray | None = None
    nonnegative: bool = False

    def swept(self, start: Sequence[np.ndarray]) -> tuple[list[np.ndarray], float]:
        """Each factor in turn the best for the others, and then the loss."""
        factors = list(start)
        equations = zip(
            contractions(self.values, factors), self._curvatures(factors), strict=True
        )
        for (axis, product), curvature in equations:
            if self.nonnegative:
                factors[axis] = nonnegative_rows(curvature, product, factors[axis])
            else:
                factors[axis] = solved_rows(curvature, product)
        first = factors[0]
        energy = np.vdot(first, np.vecdot(curvature, first[:, None, :]))
        return factors, float(1 - 2 * np.vdot(first, product) + energy)

    def _curvatures(self, factors: list[np.ndarray]) -> Iterator[np.ndarray]:
        """In step with `contractions`: one matrix for all rows, or one for each."""
        if self.known is None:
            grams = [factor.T @ factor for factor in factors]
            for axis in reversed(range(len(factors))):
                yield np.prod(grams[:axis] + grams[axis + 1 :], axis=0)[None]
                grams[axis] = factors[axis].T @ factors[axis]
            return
        squares = [column_pairs(factor) for factor in factors]
        for axis, sums in contractions(self.known, squares):
            yield as_symmetric(sums, factors[0].shape[1])
            squares[axis] = column_pairs(factors[axis])


def column_pairs(factor: np.ndarray) -> np.ndarray:
    """The product of every two columns, each pair once."""
    rows, columns = _pairs(factor.shape[1])
    return factor[:, rows] * factor[:, columns]


def as_symmetric(sums: np.ndarray, rank: int) -> np.ndarray:
    """A matrix for each row of sums over `column_pairs`."""
    rows, columns = _pairs(rank)
    matrices = np.empty((len(sums), rank, rank))
    matrices[:, rows, columns] = matrices[:, columns, rows] = sums
    return matrices


@cache
def _pairs(rank: int) -> tuple[np.ndarray, ...]:
    return np.triu_indices(rank)


def regularised(curvature: np.ndarray) -> np.ndarray:
    sizes = curvature.diagonal(axis1=1, axis2=2).max(axis=0)
    return curvature + np.diag(np.where(sizes > 0, _RIDGE * sizes, 1))


def solved_rows(curvature: np.ndarray, product: np.ndarray) -> np.ndarray:
    """Each row x with x·curvature = its product."""
    curvature = regularised(curvature)
    if len(curvature) == 1:
        return np.linalg.solve(curvature[0], product.T).T
    return np.linalg.solve(curvature, product[..., None])[..., 0]


def nonnegative_rows(
    curvature: np.ndarray, product: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Rows nearer to the best non-negative ones, by descent in one column at a time."""
    rows = start.copy()
    diagonal = curvature.diagonal(axis1=1, axis2=2) + np.finfo(float).tiny
    curvature = curvature / diagonal[..., None]
    product = product / diagonal
    for _ in range(_COLUMN_PASSES):
        for column in range(rows.shape[1]):
            change = product[:, column] - np.vecdot(rows, curvature[:, column])
            np.maximum(rows[:, column] + change, _FLOOR, out=rows[:, column])
    return rows


def alternate(
    problem: Problem, start: Sequence[np.ndarray], tol: float, max_iter: int
) -> Run:
    """Sweep until the loss falls by less than `tol` of itself.

    Each sweep starts ahead of the last by Nesterov's momentum. If that raises the loss,
    the sweep is dropped, and so is the momentum.
    """
    factors = ahead = balanced(start)
    loss = math.inf
    run = calm = n_iter = 0
    while n_iter < max_iter and calm < _CALM_SWEEPS:
        n_iter += 1
        found, found_loss = problem.swept(ahead)
        if run > 1 and found_loss > loss:
            ahead = factors
            run = 0
            continue
        calm = calm + 1 if loss - found_loss <= tol * found_loss + ROUNDING else 0
        run += 1
        momentum = (run - 1) / (run + 2)
        ahead = [
            new + momentum * (new - old)
            for new, old in zip(found, factors, strict=True)
        ]
        if problem.nonnegative:
            ahead = [np.maximum(factor, _FLOOR) for factor in ahead]
        factors, loss = found, found_loss
    return Run(factors, max(0.0, loss), n_iter, calm == _CALM_SWEEPS)
