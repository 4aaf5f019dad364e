"""Least squares for every matrix of a stack.

Small real problems are solved side by side in vector lanes. Those that fail the check
there go to LAPACK together, and those that fail its check too, one by one, to the
routes for a single matrix.

Each problem and right-hand side has a record: x, its unit errors, and the `FACTS`.
"""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from commonsvd.engine.checks import computed, require_finite
from commonsvd.engine.compiling import worth_compiling
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.engine.thresholds import (
    JACOBI_STACK_LENGTH,
    LANE_LSTSQ_VALUES,
    STACK_LSTSQ_SAVING,
)
from commonsvd.kernels.arrays import double, to_numpy
from commonsvd.kernels.dense_factors import safe_svd
from commonsvd.linalg.lstsq.design import design_rows
from commonsvd.linalg.lstsq.least_squares import solved
from commonsvd.linalg.lstsq.scaling import LIKE_SIZES, column_scales, unit_powers
from commonsvd.linalg.lstsq.solution import IN_SPAN, chunk_part
from commonsvd.linalg.products.dense import EPSILON, adjoint, epsilon
from commonsvd.linalg.regression.uncertainty import (
    MEAN_ROUNDING,
    TargetSizes,
    Uncertainty,
)
from commonsvd.linalg.svd.decomposition import check_cutoff
from commonsvd.linalg.svd.stopping import Stopping

# The last places of a record. HAS_CONSTANT is one or zero.
FACTS = RESIDUAL, VARIATION, HAS_CONSTANT, CONDITION, RANK = range(-5, 0)

_LANE_ERROR = 1e-12  # of ‖x‖: what a well-conditioned problem has with no correction
_LAPACK_ERROR = 1e-9  # beyond which one call for each problem is worth its time
_LEAST_SHARE = 1e-6  # of σ₁. Below that the lanes may have missed a user's cutoff
_CHUNK_BYTES = 4 << 20


@dataclass(frozen=True)
class StackSolver:
    """`targets` has the shape (K, m, k), and `weights` (K, m)."""

    targets: np.ndarray
    weights: np.ndarray | None
    intercept: bool
    ridge: float
    rtol: float | None

    def records(self, source: Source) -> np.ndarray:
        """Of all problems, in the shape (K, k, 2n + 5)."""
        height, width = source.item_shape
        width += self.intercept
        dtype = np.result_type(source.dtype, self.targets, np.float64)
        in_lanes = (
            dtype.kind == "f"
            and len(self.targets) >= JACOBI_STACK_LENGTH
            and width <= height + width * bool(self.ridge)
            and height * width <= LANE_LSTSQ_VALUES
            and (self.rtol or 0) < _LEAST_SHARE
            and worth_compiling(
                source.size * STACK_LSTSQ_SAVING, (_trial_lanes,), source.choices
            )
        )
        shape = (self.targets.shape[2], 2 * width + len(FACTS))

        def of_chunk(chunk: Chunk) -> np.ndarray:
            out = chunk.out
            if out is None:
                out = np.empty((len(chunk.values), *shape), dtype)
            self._fill(chunk, out, in_lanes)
            return out

        found = source.map(
            of_chunk, shape, dtype=dtype, chunk_bytes=_CHUNK_BYTES, check=False
        )
        return to_numpy(computed(found))

    def _fill(self, chunk: Chunk, out: np.ndarray, in_lanes: bool) -> None:
        matrices = to_numpy(chunk.values)
        targets = chunk_part(self.targets, chunk)
        weights = None if self.weights is None else chunk_part(self.weights, chunk)
        roots = None if weights is None else np.sqrt(weights)
        problems = _Problems(matrices, targets, roots, self.intercept, self.rtol)
        if self.ridge:
            problems = problems.penalised(self.ridge)

        unsolved = np.arange(len(matrices))
        if in_lanes:
            unsolved = problems.in_lanes(out)
        if len(unsolved):
            chunk.require_finite()
            require_finite(targets, "b", chunk.start)
            out[unsolved] = problems.taken(unsolved).by_lapack()
        if self.ridge:
            rows = design_rows(matrices, weights, self.intercept)
            _without_penalty(out, rows, design_rows(targets, weights, False), roots)


def uncertainty(records: np.ndarray, rows: Any, ridge: float) -> Uncertainty | None:
    """From the records of problems with so many rows that count."""
    if records.dtype.kind == "c":
        return None
    width = (records.shape[-1] - len(FACTS)) // 2
    first = records[..., 0, :]
    variation = records[..., VARIATION]
    total_freedom = rows - first[..., HAS_CONSTANT]
    if ridge:
        return Uncertainty(variation, total_freedom, np.zeros_like(total_freedom))
    unit_errors = first[..., width : 2 * width]
    return Uncertainty(variation, total_freedom, rows - first[..., RANK], unit_errors)


def _without_penalty(
    out: np.ndarray, rows: np.ndarray, sides: np.ndarray, roots: np.ndarray | None
) -> None:
    """Put in the facts of the rows alone. R² is about the mean for any ridge."""
    fitted = rows @ out[..., : rows.shape[-1]].mT
    unit = np.ones(rows.shape[:2]) if roots is None else roots
    out[..., RESIDUAL] = np.linalg.norm(sides - fitted, axis=1)
    out[..., VARIATION] = np.linalg.norm(_centred(sides, unit), axis=1)
    out[..., HAS_CONSTANT] = 1


def _centred(sides: np.ndarray, unit: np.ndarray) -> np.ndarray:
    direction = unit[..., None] / np.linalg.norm(unit, axis=1)[:, None, None]
    centred = sides - direction * (direction.mT @ sides)
    sizes = np.linalg.norm([centred, sides], axis=2, keepdims=True)
    return centred * (sizes[0] > MEAN_ROUNDING * sizes[1])


@dataclass(frozen=True)
class _Problems:
    """Some problems of a stack, with the roots of their weights."""

    matrices: np.ndarray
    targets: np.ndarray
    roots: np.ndarray | None
    intercept: bool
    rtol: float | None

    def taken(self, which: np.ndarray) -> "_Problems":
        roots = None if self.roots is None else self.roots[which]
        return _Problems(
            self.matrices[which], self.targets[which], roots, self.intercept, self.rtol
        )

    def weighted(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The design matrices, b, and the column of ones."""
        unit = np.ones(self.matrices.shape[:2]) if self.roots is None else self.roots
        rows = design_rows(self.matrices, None, self.intercept)
        return rows * unit[..., None], self.targets * unit[..., None], unit

    def penalised(self, ridge: float) -> "_Problems":
        """With a row for each coefficient but the intercept."""
        rows, sides, _ = self.weighted()
        count, _, width = rows.shape
        penalty = np.eye(width)[int(self.intercept) :] * ridge**0.5
        penalties = np.broadcast_to(penalty, (count, *penalty.shape))
        rows = np.concatenate([rows, penalties], axis=1)
        sides = np.pad(sides, ((0, 0), (0, len(penalty)), (0, 0)))
        return _Problems(rows, sides, None, False, self.rtol)

    def in_lanes(self, out: np.ndarray) -> np.ndarray:
        """Fill in the records. Returns the problems for which they do not hold."""
        from commonsvd.kernels.cpu.vector.lane_regression import solve

        eps = epsilon(self.matrices.dtype)
        limits = (max(eps, _LANE_ERROR), eps, IN_SPAN, MEAN_ROUNDING)
        matrices = np.ascontiguousarray(self.matrices, np.float64)
        failures = 0
        for side in range(out.shape[1]):
            b = np.ascontiguousarray(self.targets[..., side], np.float64)
            own = out[:, side]
            failures += solve(matrices, b, self.roots, self.intercept, limits, own)
        if not failures:
            return np.arange(0)
        return np.flatnonzero((out[..., RESIDUAL] < 0).any(axis=1))

    def by_lapack(self) -> np.ndarray:
        """The records, from the SVD where its error bound passes."""
        rows, sides, unit = self.weighted()
        count, height, width = rows.shape
        dtype = self.matrices.dtype
        cutoff = check_cutoff(self.rtol, (height, width), dtype)

        # Scaling changes which x is shortest, so it is left out where it gains little.
        sizes = np.abs(rows).max(axis=1)
        least = sizes.min(axis=1, initial=np.inf, where=sizes > 0)
        most = sizes.max(axis=1)
        is_even = (least > most / LIKE_SIZES) & (self.rtol is None)
        scales = unit_powers(np.where(is_even[:, None], most[:, None], sizes))
        units = unit_powers(np.abs(sides).max(axis=1))
        rows = rows * scales[:, None]
        scaled_sides = sides * units[:, None]

        left, values, right = safe_svd(rows)
        kept = values > cutoff * values[:, :1]
        inverses = kept / (values + ~kept)
        root = adjoint(right) * inverses[:, None]
        x = root @ (adjoint(left) @ scaled_sides)
        residual = np.linalg.norm(scaled_sides - rows @ x, axis=1)
        along_unit = np.abs(unit[:, None] @ left)[:, 0] * kept
        has_constant = np.vecdot(along_unit, along_unit) > IN_SPAN * np.vecdot(
            unit, unit
        )
        centred = _centred(scaled_sides, unit)
        about = np.where(has_constant[:, None, None], centred, scaled_sides)
        determined = (np.abs(right) ** 2 * kept[..., None]).sum(axis=1) > IN_SPAN
        errors = np.linalg.norm(root, axis=2) * scales

        out = np.empty((count, sides.shape[2], 2 * width + len(FACTS)), x.dtype)
        out[..., :width] = x.mT * scales[:, None] / units[..., None]
        out[..., width : 2 * width] = np.where(determined, errors, np.inf)[:, None]
        out[..., RESIDUAL] = residual / units
        out[..., VARIATION] = np.linalg.norm(about, axis=1) / units
        out[..., HAS_CONSTANT] = has_constant[:, None]
        lengths = np.linalg.norm(rows, axis=1) / scales
        with np.errstate(all="ignore"):
            condition = np.hypot.reduce(lengths, 1) * np.hypot.reduce(errors, 1)
        out[..., CONDITION] = np.where(kept[:, 0], condition, math.inf)[:, None]
        out[..., RANK] = kept.sum(axis=1)[:, None]

        # The first-order bound: 2εκ (‖x‖ + ‖r‖ / σₘᵢₙ).
        inverse = inverses.max(axis=1, keepdims=True)
        size = np.linalg.norm(x, axis=1)
        bound = 2 * EPSILON * values[:, :1] * inverse * (size + residual * inverse)
        allowed = max(epsilon(dtype), _LAPACK_ERROR) * (size + residual / (height**0.5))
        # A tiny column may be rounding, and a heavy row may hide the rank.
        is_full = (kept.sum(axis=1) == width) & (least > epsilon(dtype) ** 0.5 * most)
        is_plain = is_full | (is_even & _has_even_rows(rows))
        for k in np.flatnonzero(~is_plain | (bound > allowed).any(axis=1)):
            out[k] = self._alone(int(k))
        return out

    def _alone(self, k: int) -> np.ndarray:
        """One problem's records, by the routes for a single matrix."""
        weights = None if self.roots is None else self.roots[k] ** 2
        targets = design_rows(self.targets[k], weights, False)
        scales = column_scales(targets)
        targets = targets * scales
        options = (self.matrices.dtype, self.rtol, Stopping())
        found, _ = solved(self.matrices[k], targets, weights, self.intercept, *options)
        if found.warning is not None:
            warnings.warn(found.warning, stacklevel=2)

        width = len(found.x)
        out = np.zeros((len(scales), 2 * width + len(FACTS)), found.x.dtype)
        out[:, :width] = double(found.x / scales).T
        out[:, RESIDUAL] = found.residual / scales
        out[:, CONDITION] = found.condition()
        out[:, RANK] = found.rank
        if found.column_space is not None:
            sizes = TargetSizes.of(targets, scales, weights)
            uncertainty = sizes.uncertainty(found.column_space)
            out[:, width : 2 * width] = uncertainty.unit_errors
            out[:, VARIATION] = uncertainty.variation
            out[:, HAS_CONSTANT] = sizes.rows - uncertainty.total_freedom
        return out


def _trial_lanes() -> None:
    """The smallest call that needs the kernel."""
    ones = np.ones((1, 1, 1))
    _Problems(ones, ones, None, False, None).in_lanes(np.empty((1, 1, 2 + len(FACTS))))


def _has_even_rows(rows: np.ndarray) -> np.ndarray:
    sizes = np.abs(rows).max(axis=2)
    least = sizes.min(axis=1, initial=np.inf, where=sizes > 0)
    return least > sizes.max(axis=1) * _LEAST_SHARE
