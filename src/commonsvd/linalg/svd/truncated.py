"""The leading singular triplets of an operator, each value checked by a product with all of the data."""

import warnings
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from commonsvd.engine.checks import check_count
from commonsvd.errors import AccuracyWarning, InputError
from commonsvd.kernels.arrays import Array, like, numpy_dtype, to_numpy
from commonsvd.linalg.products.dense import (
    adjoint,
    column_lengths,
    double,
    epsilon,
    padded,
    rank_cutoff,
    unscaled,
)
from commonsvd.linalg.products.operators import (
    DenseOperator,
    FunctionOperator,
    Operator,
)
from commonsvd.linalg.products.streamed_operator import widened
from commonsvd.linalg.svd.factors import SVD
from commonsvd.linalg.svd.lanczos import warn_unconverged
from commonsvd.linalg.svd.subspaces import Stopping, Subspace, SubspaceSearch
from commonsvd.linalg.svd.thin import is_resolved, restricted_svd, thin_svd

_ORTHOGONAL = 2e-12  # left vectors that cannot be further from orthogonal than this are not corrected
SINGLE_TOL = 1e-6  # a few roundings: no more is asked of single precision, nor warned about in double
_SINGLE_VECTORS = (
    2e-4  # the most that squaring in single precision may add to a residual
)
_NEAR_ROUNDING = 0.1  # whatever `tol` allows, a value with more rounding than this might be taken for zero
_SUM_ROUNDINGS = 64  # of equal terms in single precision, which both products can share; up to 34 were seen


@dataclass
class Triplets:
    """Leading singular triplets with arbitrary signs. The values and their errors are float64, on the host."""

    left: Array
    values: np.ndarray
    right: Array
    errors: np.ndarray
    rounding: np.ndarray  # the part of the errors that no iteration could remove; a value below it may be zero
    following: float  # the next singular value, as far as it is known
    n_iter: int = 0
    converged: bool = True

    def relative_error(self, counted: np.ndarray) -> float:
        """The largest among the `counted` values, apart from those that are rounding themselves."""
        seen = counted & (self.values > self.rounding) & np.isfinite(self.values)
        return float(np.max(self.errors[seen] / self.values[seen], initial=0.0))

    def warn_if_short(self, tol: float, counted: np.ndarray) -> None:
        error = self.relative_error(counted)
        if not self.converged:
            warn_unconverged(self.n_iter, tol)
        elif not _is_single(self.left) and error > 2 * max(tol, SINGLE_TOL):
            message = (
                f"rounding in the products with the matrix may leave a relative error of {error:.0e} in its smallest "
                f"singular values, above tol={tol:g}: ask for fewer"
            )
            warnings.warn(message, AccuracyWarning, stacklevel=4)


def check_rank(rank: Any, most: int | None, name: str = "rank") -> int | float:
    """A count of components, or a share of the energy."""
    if isinstance(rank, Integral):
        return check_count(rank, name, most=most)
    if isinstance(rank, Real) and 0 < float(rank) < 1:
        return float(rank)
    raise InputError(
        f"{name} is {rank!r}: pass a whole number, or a share of the energy between 0 and 1"
    )


def truncated_svd(matrix: Operator, rank: int | float, stopping: Stopping) -> SVD:
    """The leading triplets in the matrix's precision, with arbitrary signs."""
    stopping = replace(stopping, from_single=_is_single(matrix.model))
    found = leading_triplets(matrix, rank, stopping) or leading_triplets(
        widened(matrix), rank, stopping
    )
    assert found is not None  # double precision always gives an answer
    model = matrix.model
    within_rank = (
        found.values > rank_cutoff(matrix.shape, numpy_dtype(model)) * found.values[0]
    )
    found.warn_if_short(stopping.tol, within_rank)
    factors = (
        like(found.left, model),
        unscaled(found.values, 1, model),
        like(found.right, model),
    )
    return SVD(
        *factors, found.relative_error(within_rank), found.n_iter, found.converged
    )


def leading_triplets(
    matrix: Operator, rank: int | float, stopping: Stopping, spare: int = 0
) -> Triplets | None:
    """The leading triplets, or None if single precision cannot give them to the tolerance.

    The longer vectors may be followed by `spare` zero ones.
    """
    if matrix.has_long_sums(stopping.tol):
        return None
    if matrix.is_better_transposed(rank):
        found = leading_triplets(matrix.adjoint(), rank, stopping, spare)
        return found and replace(
            found, left=adjoint(found.right), right=adjoint(found.left)
        )
    whole = isinstance(matrix, DenseOperator) and are_most_wanted(matrix.shape, rank)
    found = _from_whole(matrix, int(rank)) if whole else None
    found = found or _from_subspace(matrix, rank, stopping, spare)
    return found and _without_scale(found, matrix.scale)


def are_most_wanted(shape: tuple[int, int], rank: int | float) -> bool:
    """Whether the whole SVD, in double precision, costs less than a truncation."""
    return isinstance(rank, int) and 2 * rank > max(shape)


def _from_whole(matrix: Operator, count: int) -> Triplets | None:
    left, values, right = thin_svd(matrix.dense())
    values = np.append(to_numpy(double(values)), 0)
    if not is_resolved(values[:count]):
        return None
    rounding = (
        rank_cutoff(matrix.shape, np.float64) * values[0]
        + epsilon(numpy_dtype(left)) * values
    )[:count]
    return Triplets(
        left[:, :count],
        values[:count],
        right[:count],
        rounding,
        rounding,
        values[count],
    )


def _from_subspace(
    matrix: Operator, rank: int | float, stopping: Stopping, spare: int
) -> Triplets | None:
    search = SubspaceSearch(matrix, stopping)
    found, single = search.by_squares(rank), _is_single(matrix.model)
    tol = max(stopping.tol, SINGLE_TOL)
    if single and found.converged and not _suffices_in_single(found, tol):
        return None
    squared, found = found, found if single else search.resolved(found)
    left, values, right, mismatch = _completed(matrix, found, spare, found is squared)
    if single and found.converged and (mismatch > tol * values + found.errors).any():
        return None  # long sums of like terms: their roundings have added up
    errors = (
        found.errors + 2 * mismatch
    )  # the iteration's products and this one may share half of their error
    if single:
        errors = errors + _SUM_ROUNDINGS * epsilon(np.float32) * values
    if isinstance(matrix, FunctionOperator):  # how exactly it multiplies is not known
        gaps = matrix.adjoint_times(left[:, : len(values)]) - adjoint(right) * like(
            values, right
        )
        errors = np.maximum(
            errors,
            column_lengths(gaps) - rank_cutoff(matrix.shape, right.dtype) * values[0],
        )
    rounding = found.rounding + 2 * mismatch
    return Triplets(
        left,
        values,
        right,
        errors,
        rounding,
        found.following,
        found.n_iter,
        found.converged,
    )


def _suffices_in_single(found: Subspace, tol: float) -> bool:
    """Whether the values will be right once they are taken from the vectors, which squares the vectors' error."""
    if (
        found.rounding > max(_SINGLE_VECTORS, min(tol, _NEAR_ROUNDING)) * found.values
    ).any():
        return False
    gaps, residuals = found.values - found.following, found.residuals + found.rounding
    apart = gaps > 4 * found.errors
    errors = np.where(apart, residuals**2 / np.where(apart, gaps, 1), found.errors)
    return bool((errors <= 2 * tol * found.values).all())


def _completed(
    matrix: Operator, found: Subspace, spare: int, squared: bool
) -> tuple[Array, np.ndarray, Array, np.ndarray]:
    """The triplets from one more product, and by how much that product contradicts the values.

    Taking Av/σ as it is errs as squaring does, so it is done only if the errors are those of `squared` values.
    """
    values, vectors = found.values, found.vectors
    if (
        squared
        and epsilon(numpy_dtype(vectors)) * values[0] ** 2
        < _ORTHOGONAL * values[-1] ** 2
    ):
        left = matrix.times(
            padded((vectors / like(values, vectors)).mT, len(values) + spare).mT
        )
        return (
            left,
            values,
            adjoint(vectors),
            np.abs(column_lengths(left)[: len(values)] - 1) * values,
        )
    left, checked, right = restricted_svd(matrix, vectors)
    return left, checked, right, np.abs(checked - values)


def _without_scale(found: Triplets, scale: float) -> Triplets:
    with np.errstate(over="ignore"):
        sizes = {
            name: np.divide(getattr(found, name), scale)
            for name in ("values", "errors", "rounding", "following")
        }
    return replace(found, **sizes)


def _is_single(array: Array) -> bool:
    return numpy_dtype(array).char in "fF"
