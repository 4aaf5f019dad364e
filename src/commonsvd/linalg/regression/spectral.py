"""Ridge regression and total least squares, from one factorisation of [A, b].

Both leave an intercept as it is, so it is taken out first, by centring.
"""

import math
import operator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from commonsvd.engine.memory import require_memory
from commonsvd.engine.sources.resident import in_memory
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import double, to_numpy
from commonsvd.kernels.dense_factors import triangular_factor
from commonsvd.linalg.lstsq.scaling import safe_lengths, unit_powers
from commonsvd.linalg.lstsq.solution import IN_SPAN, chunk_part
from commonsvd.linalg.products.dense import (
    adjoint,
    descending_eigh,
    equilibrated_cholesky,
    rank_cutoff,
)
from commonsvd.linalg.svd.thin import rounding_errors, thin_svd

_CELL_BYTES = 64  # eight float64 matrices of the factor's shape
_CHUNK_BYTES = 1 << 20  # a chunk and its copy stay in the cache
_BEYOND = 1e3  # a penalty so far outside the squared values changes little more
_A_DECADE = 5  # penalties tried. The error is flat near its minimum
_MOST_PENALTIES = 100
_HELD_ERRORS = 1 << 16  # rows × penalties × right-hand sides that stay in the cache
_LEAST_SHARE = 1e-3  # of the largest eigenvalue of a wide matrix's Gram matrix
_SQUARES_RANGE = (1e-200, 1e200)
_LEAST_GAP = 1e-12  # of σ₁, between the two smallest values of a total fit


class Estimate(NamedTuple):
    """Without the intercept. The covariance is σ²·root·rootᴴ."""

    x: np.ndarray
    root: np.ndarray | None
    used: float  # degrees of freedom


@dataclass(frozen=True)
class _Rows:
    """How a chunk becomes rows of [1, A, b], less an `origin`, and weighted."""

    targets: np.ndarray
    origin: np.ndarray
    first: int  # one if there is a column of ones

    def __call__(self, chunk: Chunk) -> np.ndarray:
        values = to_numpy(chunk.values)
        ones = np.ones((len(values), self.first))
        rows = np.hstack([ones, values, chunk_part(self.targets, chunk)])
        if self.first:
            rows -= np.concatenate([[0], self.origin])
        if chunk.weights is not None:
            rows *= np.sqrt(chunk.weights)[:, None]
        return rows

    def gram(self, chunk: Chunk) -> np.ndarray:
        rows = self(chunk)
        with np.errstate(all="ignore"):
            return adjoint(rows) @ rows

    def triangle(self, chunk: Chunk) -> np.ndarray:
        return triangular_factor(self(chunk))


class Spectrum:
    """The SVD of a weighted source, centred if there is an intercept, with b beside it.

    Attributes
    ----------
    values, right : ndarray of shape (rank,) and (n, rank)
        The singular values that are more than rounding, and their vectors.
    inside : ndarray of shape (rank, k)
        b's coordinates along the left vectors.
    means : ndarray of shape (n + k,)
        Of A's and b's columns, or zeros without an intercept.
    """

    def __init__(self, source: Source, targets: np.ndarray, intercept: bool) -> None:
        self.source = source
        self.targets = targets
        self.intercept = intercept
        self.width = source.item_shape[0]
        weights = source.weights
        self.weight = len(targets) if weights is None else float(weights.sum())

        # Rows near one of them have a Gram matrix that does not cancel.
        origin = np.zeros(self.width + targets.shape[1])
        held = in_memory(source)
        if intercept and held is not None:
            row = 0 if weights is None else weights.argmax()
            origin = np.concatenate([to_numpy(held[row]), targets[row]])
        rows = self._few_rows(_Rows(targets, origin, int(intercept)))
        self.means = origin
        if intercept:
            ones = rows[:, 0]
            offsets = ones.conj() @ rows[:, 1:] / np.vdot(ones, ones)
            rows = _one_fewer(rows[:, 1:] - ones[:, None] * offsets, ones)
            self.means = origin + offsets
        self.matrix, self.sides = np.hsplit(rows, [self.width])

        left, values, right = _wide_svd(self.matrix) or thin_svd(self.matrix)
        kept = values > 0
        if kept.any():
            kept = values > rounding_errors(self.matrix, values, right)
        self.values = values[kept]
        self.right = adjoint(right[kept])
        self.inside = adjoint(left[:, kept]) @ self.sides

    def _few_rows(self, rows: _Rows) -> np.ndarray:
        """Rows with the Gram matrix of all, and no more than there are columns."""
        source = self.source
        height, sides = self.targets.shape
        side = rows.first + self.width + sides
        is_loaded = height <= side or sides > side / 2
        needed = _CELL_BYTES * side * (height if is_loaded else side)
        require_memory(needed, f"Least squares with {self.width} unknowns")
        if is_loaded:
            return rows(Chunk(source.load(), 0, source.weights, source.name))

        size = max(_CHUNK_BYTES, _CELL_BYTES * side**2)
        gram = source.reduce(rows.gram, operator.add, chunk_bytes=size)
        factor = equilibrated_cholesky(gram)
        if factor is not None:
            return factor
        return source.reduce(rows.triangle, _joined, chunk_bytes=size, check=False)

    @property
    def condition(self) -> float:
        return self.values[0] / self.values[-1] if len(self.values) else math.inf

    def residual(self, x: np.ndarray) -> np.ndarray:
        return safe_lengths(self.sides - self.matrix @ x)

    def with_intercept(self, found: Estimate) -> Estimate:
        """The estimate for the columns as they were given."""
        if not self.intercept:
            return found
        centre, levels = np.split(self.means, [self.width])
        x = np.vstack([levels - centre @ found.x, found.x])
        root = found.root
        if root is not None:
            root = np.pad(root, ((1, 0), (1, 0)))
            root[0] = -centre @ root[1:]
            root[0, 0] = self.weight**-0.5
        return Estimate(x, root, found.used + 1)

    def ridge(self, penalty: float) -> Estimate:
        """The x that minimises ‖b − Ax‖² + penalty·‖x‖²."""
        gains = 1 / (self.values + penalty / self.values)
        root = self.right * gains
        # Twice the trace of the hat matrix, less that of its square.
        shares = gains * self.values
        return Estimate(root @ self.inside, root, float(shares @ (2 - shares)))

    def total(self, rows: int) -> Estimate:
        """The x that fits exactly after the least change to A and b together."""
        width = self.width
        both = np.hstack([self.matrix, self.sides])
        both = np.pad(both, ((0, max(both.shape[1] - len(both), 0)), (0, 0)))
        _, values, right = thin_svd(both)
        noise = values[width]
        least_gap = max(_LEAST_GAP, rank_cutoff(both.shape, self.source.dtype))
        if len(self.values) < width or self.values[-1] - noise <= least_gap * values[0]:
            raise InputError(
                "no x is best in total least squares, since the columns of A are as "
                "close to dependent as b is to them: leave out a column, or fit "
                "without total"
            )
        null = adjoint(right[width:])
        x = -null[:width] @ np.linalg.inv(null[width:])
        freedom = rows - self.intercept - width
        if x.shape[1] > 1 or freedom < 1:
            return Estimate(x, None, width)

        # Gleser's large-sample covariance, with D = AᴴA − noise²·I, is
        # σ²·(D⁻¹ + noise²·D⁻¹ (I + xxᴴ)⁻¹ D⁻¹).
        halves = (
            self.right / np.sqrt(self.values - noise) / np.sqrt(self.values + noise)
        )
        inner = np.linalg.inv(np.eye(width) + x @ adjoint(x))
        middle = np.eye(width) + adjoint(noise * halves) @ inner @ (noise * halves)
        return Estimate(x, halves @ np.linalg.cholesky(middle), width)

    def penalties(self) -> np.ndarray:
        """Even steps from one that shrinks nothing to one that shrinks everything."""
        if not len(self.values):
            return np.ones(1)
        limits = np.finfo(float)
        with np.errstate(over="ignore"):
            ends = self.values[[-1, 0]] ** 2 * [1 / _BEYOND, _BEYOND]
        low, high = np.log10(np.clip(ends, limits.tiny, limits.max / _BEYOND))
        count = min(math.ceil(_A_DECADE * (high - low)) + 1, _MOST_PENALTIES)
        return np.logspace(low, high, count)

    def left_out_errors(self, penalties: np.ndarray) -> np.ndarray:
        """For each penalty, the RMS error of each row's prediction from the others."""
        values = self.values[:, None]
        lost = penalties / values / (values + penalties / values)
        scale = float(unit_powers(safe_lengths(self.sides).max()))
        of_chunk = partial(
            _left_out_squares,
            _Rows(self.targets, self.means, int(self.intercept)),
            self.weight,
            self.right / self.values,
            (self.inside * scale, lost, scale),
        )
        squares = self.source.reduce(of_chunk, operator.add, check=False)
        return np.sqrt(squares / (self.weight * self.targets.shape[1])) / scale


def _one_fewer(centred: np.ndarray, ones: np.ndarray) -> np.ndarray:
    """Rows with the same Gram matrix, without the one that centring made redundant.

    A reflection takes `ones` to the first row. A tall factor keeps its rows.
    """
    if not 1 < len(centred) < centred.shape[1]:
        return centred
    unit = ones.real / np.linalg.norm(ones)
    return centred[1:] - np.outer(unit[1:], centred[0] / (1 + unit[0]))


def _wide_svd(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """From the rows' products, if it is wide and squaring costs under three digits."""
    if 2 * len(matrix) > matrix.shape[1]:
        return None
    with np.errstate(all="ignore"):
        gram = matrix @ adjoint(matrix)
    if not _SQUARES_RANGE[0] < np.abs(gram).max() < _SQUARES_RANGE[1]:
        return None
    squares, left = descending_eigh(gram)
    if squares[-1] < _LEAST_SHARE * squares[0]:
        return None
    values = np.sqrt(squares)
    return left, values, adjoint(left / values) @ matrix


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return triangular_factor(np.concatenate([first, second]))


def _left_out_squares(
    rows_of: _Rows,
    weight: float,
    to_left: np.ndarray,
    fit: tuple[np.ndarray, np.ndarray, float],
    chunk: Chunk,
) -> np.ndarray:
    """A row's error when it is left out is its residual over one less its leverage.

    Both are the ordinary fit's, plus the share that each penalty has `lost` of each
    singular direction. So nothing cancels where the ordinary fit meets a row exactly.
    """
    inside, lost, scale = fit
    first = rows_of.first
    ones, rows, sides = np.hsplit(rows_of(chunk), [first, first + len(to_left)])
    left = double(rows) @ to_left
    squares = np.abs(left) ** 2
    slack = 1 - squares.sum(axis=1) - np.square(ones.real).sum(axis=1) / weight
    is_met = slack < 1 - IN_SPAN
    slack[is_met] = 0
    outside = sides * scale - left @ inside
    outside[is_met] = 0

    rank, count = lost.shape
    total = np.zeros(count)
    step = max(_HELD_ERRORS // count, rank)
    for start in range(0, len(left), step):
        run = slice(start, start + step)
        spare = squares[run] @ lost
        spare += slack[run, None]
        for coordinates, residual in zip(inside.T, outside[run].T, strict=True):
            errors = left[run] @ (lost * coordinates[:, None])
            errors += residual[:, None]
            errors /= spare
            total += np.einsum("ij,ij->j", errors.conj(), errors).real
    return total
