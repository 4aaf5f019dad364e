"""Damped Gauss–Newton for PARAFAC, on an array of norm one.

The Gauss–Newton matrix is block diagonal but for a term of rank N·R², so a step needs
a system of that size only, whatever the lengths of the axes (Phan, Tichavský and
Cichocki, 2013).
"""

from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

# From factors to the array's contractions with them, one for each axis.
Contract: TypeAlias = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]

# A step, the change of the gradient along it, and their product.
_Secant: TypeAlias = tuple[np.ndarray, np.ndarray, float]

_MEMORY = 6  # secants
_NEAR = 1e-3  # a step that gains less of the loss is short enough to give a secant
ROUNDING = 2e-15  # of a loss, which is a difference of energies near one
_LEAST_DAMPING = 1e-9  # the scales of the factors are free, so the matrix is singular


class Run(NamedTuple):
    """Factors, and the share of the energy that they lose."""

    factors: list[np.ndarray]
    loss: float
    n_iter: int
    converged: bool


class _Point(NamedTuple):
    """All factors in one array (axis, row, component), padded with rows of zeros."""

    factors: np.ndarray
    grams: np.ndarray
    pairs: np.ndarray  # for two axes, the product of the other axes' Gram matrices
    descent: np.ndarray  # minus half the gradient
    loss: float


def gauss_newton(
    contract: Contract,
    start: Sequence[np.ndarray],
    tol: float,
    max_iter: int,
    damping: float = 1e-2,
) -> Run:
    """Iterate until the next step promises less than `tol` of the loss.

    `damping` is the first, as a share of the largest curvature.
    """
    sides = [len(factor) for factor in start]
    padded = np.zeros((len(sides), max(sides), start[0].shape[1]))
    for target, factor in zip(padded, balanced(start), strict=True):
        target[: len(factor)] = factor
    point = _evaluated(contract, padded, sides)
    curvature = float(point.pairs[0, 0].max()) or 1.0
    damping *= curvature
    growth = 2.0
    memory: deque[_Secant] = deque(maxlen=_MEMORY)
    n_iter = 0
    converged = False
    while n_iter < max_iter and not converged:
        step = _corrected_step(point, damping, memory)
        promised = float(np.vdot(step, point.descent))
        converged = promised <= tol * point.loss + ROUNDING
        n_iter += 1
        if converged and point.loss > tol:
            break  # but an exact fit gains digits from one more step
        trial = _evaluated(contract, point.factors + step, sides)
        gain = point.loss - trial.loss
        if gain > -ROUNDING:
            change = point.descent - trial.descent
            bend = float(np.vdot(step, change))
            if bend > 0 and gain < _NEAR * point.loss:
                memory.append((step, change, bend))
            point = trial
            # Nielsen's rule, but quicker to trust a model that has predicted well.
            agreement = min(1.0, gain / (promised + ROUNDING))
            damping *= max(0.1, 1 - (2 * agreement - 1) ** 3)
            damping = max(damping, _LEAST_DAMPING * curvature)
            growth = 2.0
        else:
            memory.clear()
            damping *= growth
            growth *= 2
    factors = [factor[:side] for factor, side in zip(point.factors, sides, strict=True)]
    return Run(factors, max(0.0, point.loss), n_iter, converged)


def balanced(factors: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The same model with each component equally long on all axes."""
    lengths = np.sqrt([np.vecdot(factor.T, factor.T) for factor in factors])
    common = lengths.prod(axis=0) ** (1 / len(factors))
    scales = common / np.where(lengths > 0, lengths, 1)
    return [factor * scale for factor, scale in zip(factors, scales, strict=True)]


def _evaluated(contract: Contract, factors: np.ndarray, sides: list[int]) -> _Point:
    own = [factor[:side] for factor, side in zip(factors, sides, strict=True)]
    grams = factors.mT @ factors
    pairs = np.where(_is_other(len(sides)), grams, 1).prod(axis=2)
    descent = factors @ -_diagonal_blocks(pairs)
    products = contract(own)
    for target, product in zip(descent, products, strict=True):
        target[: len(product)] += product
    overlap = np.vdot(own[0], products[0])
    energy = np.vdot(grams[0], pairs[0, 0])
    return _Point(factors, grams, pairs, descent, float(1 - 2 * overlap + energy))


@cache
def _is_other(count: int) -> np.ndarray:
    """At [n, m, k], whether the axis k is neither n nor m."""
    first, second, other = np.ogrid[:count, :count, :count]
    return ((other != first) & (other != second))[..., None, None]


def _diagonal_blocks(pairs: np.ndarray) -> np.ndarray:
    return pairs.reshape(-1, *pairs.shape[2:])[:: len(pairs) + 1]


def _corrected_step(
    point: _Point, damping: float, memory: deque[_Secant]
) -> np.ndarray:
    """The step of L-BFGS, with the Gauss–Newton matrix as its first guess.

    That matrix lacks the curvature of the residual, so alone it is slow on noisy data.
    """
    descent = point.descent
    weights = []
    for step, change, bend in reversed(memory):
        weights.append(np.vdot(step, descent) / bend)
        descent = descent - weights[-1] * change
    if memory:
        descent = _without_rescaling(point, descent)
    direction = _step(point, descent, damping)
    for step, change, bend in memory:
        direction += (weights.pop() - np.vdot(change, direction) / bend) * step
    return direction


def _without_rescaling(point: _Point, direction: np.ndarray) -> np.ndarray:
    """Without the part that only moves a component's scale from axis to axis.

    The loss is flat that way, so a step would magnify it.
    """
    inverses = 1 / (point.grams.diagonal(axis1=1, axis2=2) + ROUNDING)
    overlaps = np.vecdot(point.factors.mT, direction.mT)
    common = np.vecdot(overlaps.T, inverses.T) / inverses.sum(axis=0)
    return direction - point.factors * ((overlaps - common) * inverses)[:, None, :]


def _step(point: _Point, descent: np.ndarray, damping: float) -> np.ndarray:
    """The damped step D, found through the small matrices W = AᵀD of each axis.

    With Γ for `pairs`, Dₙ(Γₙₙ + μI) + Aₙ·Sₙ is the descent, and Sₙ = Σₘ Γₙₘ ∘ Wₘᵀ.
    """
    factors, grams, pairs, _, _ = point
    count, rank, _ = grams.shape
    inverses = np.linalg.inv(_diagonal_blocks(pairs) + damping * np.eye(rank))
    couplings = pairs.copy()
    _diagonal_blocks(couplings)[...] = 0
    alone = descent @ inverses

    # Row (n, a, b) and column (m, d, c), for the entry [a, b] of Wₙ and [d, c] of Wₘ.
    own = grams[:, :, None, None, :] * inverses[:, None, :, :, None]
    system = own[:, :, :, None] * couplings[:, None, None]
    system = system.reshape(count * rank**2, -1)
    system.flat[:: len(system) + 1] += 1
    overlaps = np.linalg.solve(system, (factors.mT @ alone).ravel())
    shifts = np.einsum("nmcd,mdc->ncd", couplings, overlaps.reshape(grams.shape))
    return alone - factors @ (shifts @ inverses)
