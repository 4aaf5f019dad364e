"""The leading singular triplets of an operator, checked by a product with all of it.

Single precision is tried first for float32 input. A function here that returns None
says that its route fell short, and the caller goes on to a surer one.
"""

import warnings
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from commonsvd.engine.checks import check_count
from commonsvd.errors import AccuracyWarning, InputError
from commonsvd.kernels.arrays import Array, double, like, numpy_dtype, to_numpy
from commonsvd.linalg.products.dense import (
    adjoint,
    column_lengths,
    epsilon,
    is_single,
    padded,
    rank_cutoff,
    unscaled,
)
from commonsvd.linalg.products.function_operator import FunctionOperator
from commonsvd.linalg.products.operators import DenseOperator, Operator
from commonsvd.linalg.products.streamed_operator import widened
from commonsvd.linalg.svd.factors import IN_DOUBLE, SVD
from commonsvd.linalg.svd.lanczos import warn_unconverged
from commonsvd.linalg.svd.stopping import Stopping
from commonsvd.linalg.svd.subspaces import Subspace, SubspaceSearch
from commonsvd.linalg.svd.thin import is_resolved, restricted_svd, thin_svd

# A few roundings: no more is asked of single precision, nor warned about in double.
SINGLE_TOL = 1e-6

# Left vectors that cannot be further from orthogonal than this are not corrected.
_ORTHOGONAL = 2e-12

# The most that squaring in single precision may add to a residual. Its square, which
# is what a value gets, stays below the rounding of float32.
_SINGLE_VECTORS = 2e-4

# Whatever `tol` allows, a value with more rounding than this might be taken for zero.
_NEAR_ROUNDING = 0.1

# Roundings of equal terms in single precision, which both products can share. Up to 34
# were seen.
_SUM_ROUNDINGS = 64

# A gap of this many errors is sure enough to bound a value's error by residual² / gap.
_CLEAR_GAP = 4


@dataclass
class Triplets:
    """Leading singular triplets with arbitrary signs.

    Attributes
    ----------
    left, right : array or tensor of shape (rows, count) and (count, columns)
        The singular vectors.
    values, errors : ndarray of shape (count,)
        The singular values and bounds on their errors, in float64.
    rounding : ndarray of shape (count,)
        The part of the errors that no iteration could remove. A value below it may be
        zero.
    following : float
        The next singular value, as far as it is known.
    route : str
        As in `SVD`.
    """

    left: Array
    values: np.ndarray
    right: Array
    errors: np.ndarray
    rounding: np.ndarray
    following: float
    route: str
    n_iter: int = 0
    converged: bool = True

    def relative_error(self, counted: np.ndarray) -> float:
        """The largest among the `counted` values that are more than rounding."""
        seen = counted & (self.values > self.rounding) & np.isfinite(self.values)
        return float(np.max(self.errors[seen] / self.values[seen], initial=0.0))

    def warn_if_short(self, tol: float, counted: np.ndarray) -> None:
        """Warn if the iteration, or rounding in the `counted` values, missed `tol`."""
        if not self.converged:
            warn_unconverged(self.n_iter, tol)
            return
        error = self.relative_error(counted)
        if not is_single(self.left) and error > 2 * max(tol, SINGLE_TOL):
            message = (
                "rounding in the products with the matrix may leave a relative error "
                f"of {error:.0e} in its smallest singular values, above tol={tol:g}: "
                "ask for fewer"
            )
            warnings.warn(message, AccuracyWarning, stacklevel=4)

    def adjoint(self) -> "Triplets":
        """Those of the conjugate transpose."""
        return replace(self, left=adjoint(self.right), right=adjoint(self.left))

    def divided(self, scale: float) -> "Triplets":
        """Those of the matrix divided by `scale`."""
        with np.errstate(over="ignore"):
            return replace(
                self,
                values=self.values / scale,
                errors=self.errors / scale,
                rounding=self.rounding / scale,
                following=np.divide(self.following, scale),
            )


def check_rank(rank: Any, most: int | None, name: str = "rank") -> int | float:
    """A count of components, or a share of the energy."""
    if isinstance(rank, Integral):
        return check_count(rank, name, most=most)
    if isinstance(rank, Real) and 0 < float(rank) < 1:
        return float(rank)
    raise InputError(
        f"{name} is {rank!r}: pass a whole number, "
        "or a share of the energy between 0 and 1"
    )


def truncated_svd(matrix: Operator, rank: int | float, stopping: Stopping) -> SVD:
    """The leading triplets in the matrix's precision, with arbitrary signs."""
    model = matrix.model
    stopping = replace(stopping, from_single=is_single(model))
    found = leading_triplets(matrix, rank, stopping)
    if found is None:
        found = leading_triplets(widened(matrix), rank, stopping)
        assert found is not None  # double precision always gives an answer
        found.route += IN_DOUBLE

    cutoff = rank_cutoff(matrix.shape, numpy_dtype(model))
    within_rank = found.values > cutoff * found.values[0]
    found.warn_if_short(stopping.tol, within_rank)
    return SVD(
        U=like(found.left, model),
        S=unscaled(found.values, 1, model),
        Vh=like(found.right, model),
        _iteration_error=found.relative_error(within_rank),
        n_iter=found.n_iter,
        converged=found.converged,
        route=found.route,
    )


def leading_triplets(
    matrix: Operator, rank: int | float, stopping: Stopping, spare: int = 0
) -> Triplets | None:
    """The leading triplets, or None if single precision cannot meet the tolerance.

    The longer vectors may be followed by `spare` zero ones.
    """
    if matrix.has_long_sums(stopping.tol):
        return None
    if matrix.is_better_transposed(rank):
        found = leading_triplets(matrix.adjoint(), rank, stopping, spare)
        return None if found is None else found.adjoint()

    found = None
    if isinstance(matrix, DenseOperator) and are_most_wanted(matrix.shape, rank):
        found = _from_whole(matrix, int(rank))
    if found is None:
        found = _from_subspace(matrix, rank, stopping, spare)
    return None if found is None else found.divided(matrix.scale)


def are_most_wanted(shape: tuple[int, int], rank: int | float) -> bool:
    """Whether the whole SVD, in double precision, costs less than a truncation."""
    return isinstance(rank, int) and 2 * rank > max(shape)


def _from_whole(matrix: Operator, count: int) -> Triplets | None:
    """Cut from the whole SVD. None if the smallest value wanted is near rounding."""
    left, values, right = thin_svd(matrix.dense())
    values = np.append(to_numpy(double(values)), 0)  # so that one always follows
    kept = values[:count]
    if not is_resolved(kept):
        return None
    of_factorising = rank_cutoff(matrix.shape, np.float64) * values[0]
    of_storing = epsilon(numpy_dtype(left)) * kept
    rounding = of_factorising + of_storing
    return Triplets(
        left=left[:, :count],
        values=kept,
        right=right[:count],
        errors=rounding,
        rounding=rounding,
        following=values[count],
        route="lapack",
    )


def _from_subspace(
    matrix: Operator, rank: int | float, stopping: Stopping, spare: int
) -> Triplets | None:
    """Find the right vectors, and then the rest by one more product."""
    single = is_single(matrix.model)
    single_tol = max(stopping.tol, SINGLE_TOL)
    search = SubspaceSearch(matrix, stopping)
    from_squares = search.by_squares(rank)
    # What `max_iter` has cut short would fare no better in double precision.
    may_widen = single and from_squares.converged
    if may_widen and not _suffices_in_single(from_squares, single_tol):
        return None
    found = from_squares if single else search.resolved(from_squares)

    # Taking Av/σ as it is errs as squaring does, so it would undo a resolution.
    if found is from_squares and _has_orthogonal_images(found):
        left, values, right, mismatch = _completed_by_scaling(matrix, found, spare)
    else:
        left, values, right = restricted_svd(matrix, found.vectors)
        mismatch = np.abs(values - found.values)
    if may_widen and (mismatch > single_tol * values + found.errors).any():
        return None  # long sums of like terms: their roundings have added up

    # The iteration's products and this one may share half of their error.
    errors = found.errors + 2 * mismatch
    if single:
        errors = errors + _SUM_ROUNDINGS * epsilon(np.float32) * values
    if isinstance(matrix, FunctionOperator):  # how exactly it multiplies is not known
        errors = np.maximum(errors, _measured_residuals(matrix, left, values, right))
    return Triplets(
        left=left,
        values=values,
        right=right,
        errors=errors,
        rounding=found.rounding + 2 * mismatch,
        following=found.following,
        route=f"{found.route}, deflated" if found.deflated else found.route,
        n_iter=found.n_iter,
        converged=found.converged,
    )


def _suffices_in_single(found: Subspace, tol: float) -> bool:
    """Whether the values will be right once they are taken from the vectors.

    That squares the error of a vector, if its value is well apart from those left out.
    """
    most_rounding = max(_SINGLE_VECTORS, min(tol, _NEAR_ROUNDING))
    if (found.rounding > most_rounding * found.values).any():
        return False
    residuals = found.residuals + found.rounding
    gaps = found.values - found.following
    errors = found.errors
    apart = gaps > _CLEAR_GAP * errors
    errors = np.where(apart, residuals**2 / np.where(apart, gaps, 1), errors)
    return bool((errors <= 2 * tol * found.values).all())


def _has_orthogonal_images(found: Subspace) -> bool:
    """Whether the Av/σ, whose angles err by eps·(σ₁/σ)², need no correction."""
    rounding = epsilon(numpy_dtype(found.vectors)) * found.values[0] ** 2
    return bool(rounding < _ORTHOGONAL * found.values[-1] ** 2)


def _completed_by_scaling(
    matrix: Operator, found: Subspace, spare: int
) -> tuple[Array, np.ndarray, Array, np.ndarray]:
    """The triplets with u = Av/σ, and by how much ‖Av‖ contradicts each value."""
    values = found.values
    weights = found.vectors / like(values, found.vectors)
    left = matrix.times(padded(weights.mT, len(values) + spare).mT)
    lengths = column_lengths(left)[: len(values)]
    return left, values, adjoint(found.vectors), np.abs(lengths - 1) * values


def _measured_residuals(
    matrix: Operator, left: Array, values: np.ndarray, right: Array
) -> np.ndarray:
    """Each ‖Aᴴu − σv‖ by a further product, less the rounding of any such product."""
    back = matrix.adjoint_times(left[:, : len(values)])
    residuals = back - adjoint(right) * like(values, right)
    rounding = rank_cutoff(matrix.shape, right.dtype) * values[0]
    return column_lengths(residuals) - rounding
