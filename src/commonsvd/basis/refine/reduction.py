"""A set held in memory for Jacobi sweeps, with its weights folded in.

Off-diagonal energy depends on the set only through the Gram matrix of its entries. Any
other set with that Gram matrix will do, and one has no more matrices than there are
entries. So under that objective a long set is reduced to a short one.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from commonsvd.basis.model.rotations import Point
from commonsvd.basis.refine.penalties import OffDiagonal, Quartic
from commonsvd.basis.refine.problem import Problem
from commonsvd.engine.sources.source import CHUNK_BYTES
from commonsvd.engine.thresholds import JACOBI_HELD_VALUES
from commonsvd.kernels.arrays import Array, like, namespace, to_numpy
from commonsvd.kernels.products import gram, two_sided

_WIDE_SPREAD = 1e-9  # the smallest energy over the largest, at which seven digits stay
_WORTH_REDUCING = 1.5  # matrices for each one that a reduced set has
_MOST_EXPONENT = 1000  # of 2, so that the scaling is a float64 in one piece


@dataclass(frozen=True)
class HeldSet:
    """Coefficients in the bases `frame`.

    Their unweighted objective plus `constant` is the problem's.
    """

    matrices: np.ndarray
    frame: Point
    constant: float = 0.0


def _free_entries(problem: Problem) -> int:
    n, m = problem.rotations.shape
    return n * (n + 1) // 2 if problem.rotations.symmetric else n * m


def _reduces(problem: Problem) -> bool:
    if not isinstance(problem.penalty, OffDiagonal):
        return False
    return problem.count > _WORTH_REDUCING * _free_entries(problem)


def can_hold(problem: Problem) -> bool:
    """Whether sweeps exist for this objective, and its reduced set is small enough."""
    if problem.rotations.unitary:
        return False
    if not isinstance(problem.penalty, OffDiagonal | Quartic):
        return False
    if isinstance(problem.penalty, Quartic) and problem.rotations.symmetric:
        return False
    count = _free_entries(problem) if _reduces(problem) else problem.count
    return count * math.prod(problem.rotations.shape) <= JACOBI_HELD_VALUES


@dataclass(frozen=True)
class _Gather:
    """The work on a chunk, which gives a part of the held set and of its constant.

    The part is a list of the weighted coefficients in float64, or with `entries` the
    Gram matrix of those entries.
    """

    frame: Point | None  # None for the identity
    half: float  # the square root of the factor that gives working units
    degree: Any
    symmetric: bool
    entries: np.ndarray | None

    def __call__(self, A: Array, weights: Any) -> tuple[Any, float]:
        A = like(A, A, np.float64)
        xp = namespace(A)
        if self.frame is None:
            C = A * self.half**2
        else:
            C = two_sided(self.frame[0] * self.half, A, self.frame[1] * self.half)
        if weights is not None:
            C *= like(weights ** (1 / self.degree), C)[:, None, None]

        # Under U = V the antisymmetric part stays off the diagonal.
        constant = 0.0
        if self.symmetric and xp.not_equal(C, C.mT).any():
            skew = (C - C.mT) / 2
            C = C - skew
            constant = float((skew * skew).sum())
        if self.entries is None:
            return [to_numpy(C)], constant

        flat = C.reshape(len(C), -1)
        if self.symmetric:
            # A multiple of the identity changes nothing, and could drown the rest.
            first_entries = flat[:, :1] + 0  # a copy
            flat[:, :: C.shape[1] + 1] -= first_entries
        return gram(xp.take(flat, like(self.entries, C, np.int64), axis=1)), constant


def _join(first: tuple[Any, float], second: tuple[Any, float]) -> tuple[Any, float]:
    """Lists are joined, and Gram matrices added."""
    return first[0] + second[0], first[1] + second[1]


def hold(problem: Problem, frame: Point) -> HeldSet:
    """The set in memory, in the bases `frame` where that is safe. It takes one pass."""
    if not _reduces(problem):
        parts, constant = _gather(problem, frame, None)
        return HeldSet(np.concatenate(parts), frame, constant)

    n, m = problem.rotations.shape
    symmetric = problem.rotations.symmetric
    free = np.tri(n, dtype=bool) if symmetric else np.ones((n, m), bool)
    frame = _safe_frame(problem, frame)
    gram_matrix, constant = _gather(problem, frame, np.flatnonzero(free))

    # Each row of the Gram matrix's root holds the free entries of one new matrix.
    places = np.cumsum(free).reshape(n, m) - 1
    if symmetric:
        places = np.where(free, places, places.T)
    return HeldSet(_root(gram_matrix).take(places, axis=1), frame, constant)


def _gather(
    problem: Problem, frame: Point, entries: np.ndarray | None
) -> tuple[Any, float]:
    is_identity = all(np.array_equal(side, np.eye(len(side))) for side in frame)
    only_scaled = is_identity and abs(problem.exponent) < _MOST_EXPONENT
    work = _Gather(
        frame=None if only_scaled else frame,
        half=2.0 ** (-problem.exponent / 2),
        degree=problem.penalty.degree,
        symmetric=problem.rotations.symmetric,
        entries=entries,
    )
    gram_bytes = 0 if entries is None else 8 * len(entries) ** 2
    return problem.reduce(work, _join, max(CHUNK_BYTES // 4, gram_bytes))


def _safe_frame(problem: Problem, frame: Point) -> Point:
    """Bases in which a Gram matrix, which squares the spread of sizes, loses nothing.

    If that spread is wide, each size must have entries of its own. The principal axes
    give them that, with the faintest first.
    """
    left, right = (np.linalg.eigh(side) for side in problem.side_scatter)
    if all(values[0] > _WIDE_SPREAD * values[-1] for values, _ in (left, right)):
        return frame
    return left.eigenvectors, right.eigenvectors


def _root(matrix: np.ndarray) -> np.ndarray:
    """Rows X with Xᵀ X = matrix, to rounding relative to each entry's own size."""
    from scipy.linalg.lapack import dpstrf  # Cholesky with pivoting

    scale = np.sqrt(matrix.diagonal())
    divisor = np.where(scale > 0, scale, 1)
    factor, order, rank, _ = dpstrf(matrix / divisor / divisor[:, None])
    return np.triu(factor)[: max(rank, 1), np.argsort(order)] * scale
