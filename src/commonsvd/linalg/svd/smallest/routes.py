"""Whether to iterate for the smallest triplets, and what to do if that falls short."""

import math
import warnings
from typing import Any

import numpy as np

from commonsvd.engine.memory import available_memory
from commonsvd.engine.sources.source import Source
from commonsvd.engine.thresholds import DIRECT_SMALLEST_WORK, LAST_RESORT_SVD_WORK
from commonsvd.errors import AccuracyWarning
from commonsvd.kernels.arrays import like, numpy_dtype
from commonsvd.linalg.products.dense import is_single, rank_cutoff, unscaled
from commonsvd.linalg.products.function_operator import FunctionOperator
from commonsvd.linalg.products.operators import Operator
from commonsvd.linalg.products.streamed_operator import widened
from commonsvd.linalg.svd.factors import SVD
from commonsvd.linalg.svd.inputs import as_operator, matrix_shape
from commonsvd.linalg.svd.lanczos import warn_unconverged
from commonsvd.linalg.svd.smallest.search import SmallestSearch, block_for
from commonsvd.linalg.svd.stopping import Stopping
from commonsvd.linalg.svd.truncated import SINGLE_TOL, Triplets

_SIDE_A_VECTOR = 12  # with less room, the basis is nearly the whole space
_WHOLE_CELL_BYTES = 80  # the matrix, its factors, and LAPACK's copies


def is_worth_iterating(matrix: Any, count: int) -> bool:
    """Whether that costs less than the whole SVD of an opened matrix."""
    shape = matrix_shape(matrix)
    if isinstance(matrix, Source) and matrix.on_device:
        return False
    is_small = math.prod(shape) * min(shape) <= DIRECT_SMALLEST_WORK
    is_narrow = min(shape) < _SIDE_A_VECTOR * block_for(count)
    has_room = min(shape) >= 3 * block_for(count)
    if is_narrow and has_room:
        return not is_whole_affordable(shape)
    return has_room and not is_small


def is_whole_affordable(shape: tuple[int, ...]) -> bool:
    cells = math.prod(shape)
    has_memory = _WHOLE_CELL_BYTES * cells < available_memory()
    return has_memory and cells * min(shape) <= LAST_RESORT_SVD_WORK


def search_of(matrix: Operator, stopping: Stopping) -> SmallestSearch:
    """In double precision, for a matrix with no more columns than rows."""
    # Only a user's functions may round as their dtype says.
    dtype = matrix.model.dtype if isinstance(matrix, FunctionOperator) else np.float64
    rounding = rank_cutoff(matrix.shape, dtype)
    if is_single(matrix.model):
        matrix = widened(matrix)
    return SmallestSearch(matrix, stopping, rounding)


def accepted(found: Triplets, search: SmallestSearch) -> bool:
    """False if the whole SVD should take over. Any other shortfall gets a warning."""
    stopping = search.stopping
    seen = found.values > search.floor
    error = found.relative_error(seen)
    if found.converged and error <= 2 * max(stopping.tol, SINGLE_TOL):
        return True
    is_cut_short = not found.converged and found.n_iter >= stopping.max_iter
    is_limited = is_cut_short and stopping.max_iter < Stopping.max_iter  # by the user
    if not is_limited and is_whole_affordable(search.matrix.shape):
        return False
    if is_cut_short:
        warn_unconverged(found.n_iter, stopping.tol)
    else:
        message = (
            "the smallest singular values are too near the rounding of the largest for "
            f"tol={stopping.tol:g}, and may be off by "
            f"{found.errors.max() / search.matrix.scale:.0e}: balance rows and columns"
        )
        warnings.warn(message, AccuracyWarning, stacklevel=5)
    return True


def smallest_svd(opened: Any, count: int, stopping: Stopping) -> SVD | None:
    """The smallest triplets with arbitrary signs, or None to ask for the whole SVD."""
    matrix = as_operator(opened)
    model = matrix.model
    is_wide = matrix.shape[0] < matrix.shape[1]
    if is_wide and is_single(model):
        matrix = widened(matrix)  # which an adjoint may be unable to do
    search = search_of(matrix.adjoint() if is_wide else matrix, stopping)
    found = search.triplets(count)
    if not accepted(found, search):
        return None

    counted = found.values > rank_cutoff(matrix.shape, numpy_dtype(model)) * search.norm
    error = found.relative_error(counted)
    if is_wide:
        found = found.adjoint()
    scale = search.matrix.scale
    return SVD(
        U=like(np.ascontiguousarray(found.left), model),
        S=unscaled(found.values, scale, model),
        Vh=like(np.ascontiguousarray(found.right), model),
        _iteration_error=error,
        n_iter=found.n_iter,
        converged=found.converged,
        route=found.route,
        _largest=np.array([search.norm / scale]),
    )
