"""Fill-and-truncate SVD and gradient descent for ratings.

The rank and the number of passes are chosen on held-out ratings.
"""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from commonsvd.applications.completion.ratings.factors import (
    Side,
    fit_biases,
    plain_side,
    residuals,
    rough_svd,
)
from commonsvd.applications.completion.ratings.observations import hold_out
from commonsvd.engine.progress import progress
from commonsvd.linalg.products.sparse_operator import entry_rows, with_values
from commonsvd.linalg.svd.decomposition import svd
from commonsvd.linalg.svd.factors import SVD

Passes: TypeAlias = Iterator[tuple[np.ndarray, np.ndarray]]
Method: TypeAlias = Callable[[csr_array, int, np.random.Generator], Passes]

_RANKS = (1, 2, 3, 5, 8, 12, 20, 32, 50)  # each about 1.6 times the last
_PATIENCE = 5  # passes without a gain, besides a quarter of those made
_LEAST_PASSES = 60  # the error can stall early, while the factors are still small

# Gradient descent, for ratings of unit variance.
_STEP = 0.01  # small enough to be stable without a schedule
_PENALTY = 0.12  # times the training RMSE, so that exact data can be fitted exactly
_START_SPREAD = 0.05  # the root mean square of a factor; the biases lead at first


class _RankTrial(NamedTuple):
    """Trials compare by their held-out error first."""

    error: float
    passes: int
    rank: int


def _first_pass(matrix: csr_array, rank: int) -> tuple[np.ndarray, np.ndarray, SVD]:
    """The biases, and the truncated SVD of what they leave, with zeros in the gaps."""
    users, items = fit_biases(matrix)
    rest = with_values(matrix, residuals(users, items, matrix))
    return users, items, rough_svd(rest, rank)


def fill_and_truncate(matrix: csr_array, rank: int, rng: np.random.Generator) -> Passes:
    """Fill the gaps from the biases and truncate; then from the result, and so on.

    The filled matrix is the last result plus a sparse error, and is never formed. It
    changes little from pass to pass, so one step of subspace iteration keeps up with
    its SVD.
    """
    user_biases, item_biases, (U, S, Vh) = _first_pass(matrix, rank)
    while True:
        users = np.hstack([user_biases, U * np.sqrt(S)])
        items = np.hstack([item_biases, Vh.T * np.sqrt(S)])
        yield users, items

        error = with_values(matrix, residuals(users, items, matrix))
        user_biases = user_biases + error.sum(axis=1)[:, None] / matrix.shape[1]
        item_biases = item_biases + error.sum(axis=0)[:, None] / matrix.shape[0]
        basis = svd(U * S + error @ Vh.T).U
        projected = ((basis.T @ U) * S) @ Vh + basis.T @ error
        rotation, S, Vh = svd(projected)
        U = basis @ rotation


def _start_vectors(biases: np.ndarray, directions: np.ndarray) -> np.ndarray:
    factors = _START_SPREAD * len(biases) ** 0.5 * directions
    return np.ascontiguousarray(np.hstack([biases, factors]))


def gradient_descent(matrix: csr_array, rank: int, rng: np.random.Generator) -> Passes:
    """Stochastic gradient descent, with a ridge penalty that falls with the error."""
    from commonsvd.applications.completion.kernels.factor_descent import descend

    # Start from the SVD, because random factors would idle at the saddle at zero.
    user_biases, item_biases, (U, _, Vh) = _first_pass(matrix, rank)
    users = _start_vectors(user_biases, U)
    items = _start_vectors(item_biases, Vh.T)

    order = rng.permutation(matrix.nnz)
    rows = entry_rows(matrix)[order]
    columns = matrix.indices[order].astype(np.int32)
    values = matrix.data[order]
    squared_error = 1.0
    while True:
        penalty = _PENALTY * squared_error**0.5
        squared_error = descend(rows, columns, values, users, items, _STEP, penalty)
        yield users, items


def _best_pass(passes: Passes, hidden: csr_array) -> tuple[float, int]:
    """The least held-out error, and the number of passes that gave it."""
    best_error = math.inf
    best_count = 0
    for count, (users, items) in enumerate(passes, 1):
        squares = np.square(residuals(users, items, hidden))
        error = math.sqrt(np.mean(squares, dtype=np.float64))
        if error < best_error:
            best_error = error
            best_count = count
        stalled = count >= best_count + _PATIENCE + count // 4
        if stalled and count >= _LEAST_PASSES:
            break
    return best_error, best_count


def fit_on_held_out(
    method: Method,
    matrix: csr_array,
    rank: int | None,
    max_iter: int,
    rng: np.random.Generator,
) -> tuple[Side, Side, int]:
    """Choose on a tenth of the ratings, then fit to all.

    Returns both sides and the number of passes.
    """
    if rank:
        ranks = [rank]
    else:
        ranks = [candidate for candidate in _RANKS if candidate <= min(matrix.shape)]
    shown, hidden = hold_out(matrix, rng)
    trials = []
    with progress("Choosing the rank", len(ranks)) as advance:
        for candidate in ranks:
            passes = islice(method(shown, candidate, rng), max_iter)
            error, count = _best_pass(passes, hidden)
            trials.append(_RankTrial(error, count, candidate))
            advance(1)
            if min(trials) not in trials[-2:]:  # two ranks in a row have not gained
                break
    best = min(trials)
    users, items = next(islice(method(matrix, best.rank, rng), best.passes - 1, None))
    return plain_side(users, best.error), plain_side(items, best.error), best.passes
