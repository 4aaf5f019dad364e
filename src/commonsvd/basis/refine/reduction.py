"""A set held in memory for Jacobi sweeps: weights folded in, and shortened where the objective allows."""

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

_WIDE = 1e-9
_WORTH_REDUCING = 1.5  # matrices for each one that a reduced set has


@dataclass(frozen=True)
class HeldSet:
    """Coefficients in the bases `frame`, whose plain objective plus `constant` is the problem's."""

    matrices: np.ndarray
    frame: Point
    constant: float = 0.0


def _free_entries(problem: Problem) -> int:
    n, m = problem.rotations.shape
    return n * (n + 1) // 2 if problem.rotations.symmetric else n * m


def _reduces(problem: Problem) -> bool:
    return isinstance(
        problem.penalty, OffDiagonal
    ) and problem.count > _WORTH_REDUCING * _free_entries(problem)


def can_hold(problem: Problem) -> bool:
    """Whether sweeps exist for this objective, and its set is small enough once reduced."""
    count = _free_entries(problem) if _reduces(problem) else problem.count
    exists = isinstance(
        problem.penalty,
        OffDiagonal if problem.rotations.symmetric else OffDiagonal | Quartic,
    )
    return exists and count * math.prod(problem.rotations.shape) <= JACOBI_HELD_VALUES


@dataclass(frozen=True)
class _Gather:
    """The work on a chunk: its weighted coefficients in float64, or the Gram matrix of some `entries` of them."""

    frame: Point | None
    half: float  # the square root of the factor that gives working units
    degree: Any
    symmetric: bool
    entries: np.ndarray | None

    def __call__(self, A: Array, weights: Any) -> tuple[Any, float]:
        A, frame, constant = like(A, A, np.float64), self.frame, 0.0
        C = (
            A * self.half**2
            if frame is None
            else two_sided(frame[0] * self.half, A, frame[1] * self.half)
        )
        if weights is not None:
            C *= like(weights ** (1 / self.degree), C)[:, None, None]
        # Under U = V the antisymmetric part stays off the diagonal.
        if self.symmetric and namespace(C).not_equal(C, C.mT).any():
            skew = (C - C.mT) / 2
            C, constant = C - skew, float((skew * skew).sum())
        if self.entries is None:
            return [to_numpy(C)], constant
        flat = C.reshape(len(C), -1)
        if self.symmetric:  # a multiple of the identity changes nothing, and a large one would drown the rest
            flat[:, :: C.shape[1] + 1] -= flat[:, :1] + 0
        return gram(
            namespace(C).take(flat, like(self.entries, C, np.int64), axis=1)
        ), constant


def hold(problem: Problem, frame: Point) -> HeldSet:
    """One pass. Off-diagonal energy depends on the set only through the Gram matrix of its entries, so any other set
    with that Gram matrix will do, and one has no more matrices than there are entries."""
    (n, m), symmetric = problem.rotations.shape, problem.rotations.symmetric
    kept = np.tri(n, dtype=bool) if symmetric else np.ones((n, m), bool)
    entries = np.flatnonzero(kept) if _reduces(problem) else None
    if entries is not None:
        frame = _safe_frame(problem, frame)
    plain = (
        all(np.array_equal(side, np.eye(len(side))) for side in frame)
        and abs(problem.exponent) < 1000
    )
    work = _Gather(
        None if plain else frame,
        2.0 ** (-problem.exponent / 2),
        problem.penalty.degree,
        symmetric,
        entries,
    )
    chunk_bytes = max(CHUNK_BYTES // 4, 0 if entries is None else 8 * len(entries) ** 2)
    joined, constant = problem.reduce(
        work, lambda a, b: (a[0] + b[0], a[1] + b[1]), chunk_bytes
    )
    if entries is None:
        return HeldSet(np.concatenate(joined), frame, constant)
    rows = _root(joined)
    places = np.cumsum(kept).reshape(n, m) - 1
    return HeldSet(
        rows.take(np.where(kept, places, places.T) if symmetric else places, axis=1),
        frame,
        constant,
    )


def _safe_frame(problem: Problem, frame: Point) -> Point:
    """A Gram matrix squares the spread of sizes. If that is wide, each size must have entries of its own.

    The principal axes give them that, with the faintest first.
    """
    spectra = [np.linalg.eigh(side) for side in problem.side_scatter]
    if all(values[0] > _WIDE * values[-1] for values, _ in spectra):
        return frame
    return spectra[0][1], spectra[1][1]


def _root(matrix: np.ndarray) -> np.ndarray:
    """Rows X with Xᵀ X = matrix, to rounding relative to each entry's own size."""
    from scipy.linalg.lapack import dpstrf

    scale = np.sqrt(matrix.diagonal())
    divisor = np.where(scale > 0, scale, 1)
    factor, order, rank, _ = dpstrf(matrix / divisor / divisor[:, None])
    return np.triu(factor)[: max(rank, 1), np.argsort(order)] * scale
