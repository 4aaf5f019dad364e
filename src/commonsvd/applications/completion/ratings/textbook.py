"""Fill-and-truncate SVD and gradient descent, with the rank and the number of passes chosen on held-out ratings."""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypeAlias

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

_RANKS = (1, 2, 3, 5, 8, 12, 20, 32, 50)
_PATIENCE, _LEAST_PASSES = 5, 60
_STEP, _PENALTY, _START_SPREAD = 0.01, 0.12, 0.05


def _first_pass(matrix: csr_array, rank: int) -> tuple[np.ndarray, np.ndarray, SVD]:
    """The biases, and the truncated SVD of what they leave, with zeros in the gaps."""
    biases = fit_biases(matrix)
    return *biases, rough_svd(with_values(matrix, residuals(*biases, matrix)), rank)


def fill_and_truncate(matrix: csr_array, rank: int, rng: np.random.Generator) -> Passes:
    """Fill the gaps from the biases and truncate; then fill them from the result, again and again.

    The filled matrix is the last result plus a sparse error, and is never formed. It changes little from pass to
    pass, so one step of subspace iteration keeps up with its SVD.
    """
    user_biases, item_biases, (U, S, Vh) = _first_pass(matrix, rank)
    while True:
        users, items = (
            np.hstack([user_biases, U * np.sqrt(S)]),
            np.hstack([item_biases, Vh.T * np.sqrt(S)]),
        )
        yield users, items
        error = with_values(matrix, residuals(users, items, matrix))
        user_biases = user_biases + error.sum(axis=1)[:, None] / matrix.shape[1]
        item_biases = item_biases + error.sum(axis=0)[:, None] / matrix.shape[0]
        basis = svd(U * S + error @ Vh.T).U
        turn, S, Vh = svd(((basis.T @ U) * S) @ Vh + basis.T @ error)
        U = basis @ turn


def gradient_descent(matrix: csr_array, rank: int, rng: np.random.Generator) -> Passes:
    """Stochastic gradient descent on the squared error, with a ridge penalty that falls as the error does."""
    from commonsvd.applications.completion.kernels.factor_descent import descend

    user_biases, item_biases, (U, _, Vh) = _first_pass(
        matrix, rank
    )  # random factors would idle at the saddle at zero
    users, items = (
        np.ascontiguousarray(
            np.hstack([biases, _START_SPREAD * len(biases) ** 0.5 * directions])
        )
        for biases, directions in ((user_biases, U), (item_biases, Vh.T))
    )
    order = rng.permutation(matrix.nnz)
    entries = (
        entry_rows(matrix)[order],
        matrix.indices[order].astype(np.int32),
        matrix.data[order],
    )
    error = 1.0
    while True:
        error = descend(*entries, users, items, _STEP, _PENALTY * error**0.5)
        yield users, items


def _best_pass(passes: Passes, hidden: csr_array) -> tuple[float, int]:
    """The least held-out error, and the number of passes that gave it."""
    best = math.inf, 0
    for count, (users, items) in enumerate(passes, 1):
        best = min(
            best,
            (
                math.sqrt(
                    np.mean(
                        np.square(residuals(users, items, hidden)), dtype=np.float64
                    )
                ),
                count,
            ),
        )
        if count >= best[1] + _PATIENCE + count // 4 and count >= _LEAST_PASSES:
            break
    return best


def fit_on_held_out(
    method: Method,
    matrix: csr_array,
    rank: int | None,
    max_iter: int,
    rng: np.random.Generator,
) -> tuple[Side, Side, int]:
    """Choose on a tenth of the ratings, then fit to all. Returns both sides and the number of passes."""
    ranks = (
        [rank]
        if rank
        else [candidate for candidate in _RANKS if candidate <= min(matrix.shape)]
    )
    shown, hidden = hold_out(matrix, rng)
    trials: list[tuple[float, int, int]] = []
    with progress("Choosing the rank", len(ranks)) as advance:
        for candidate in ranks:
            trials.append(
                (
                    *_best_pass(
                        islice(method(shown, candidate, rng), max_iter), hidden
                    ),
                    candidate,
                )
            )
            advance(1)
            if min(trials) not in trials[-2:]:
                break
    error, count, chosen = min(trials)
    users, items = next(islice(method(matrix, chosen, rng), count - 1, None))
    return plain_side(users, error), plain_side(items, error), count
