"""The model of standardised ratings: two biases plus a product of factors."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from commonsvd.engine.threads import parallel_map, serial
from commonsvd.linalg.products.sparse_operator import entry_rows
from commonsvd.linalg.svd.decomposition import svd
from commonsvd.linalg.svd.factors import SVD

LEAST_NOISE = 1e-4  # as a variance; single precision cannot resolve less
_PAIRS_AT_ONCE = 1 << 14  # bounds the memory of the vectors gathered for a task
_BIAS_SWEEPS = 10  # the two sides are nearly independent, so they settle quickly
_BIAS_PENALTY = 5.0  # ratings' worth of pull of each bias towards zero
_ROUGH_TOLERANCE = 1e-2  # these triplets are only starts and features
_PRIOR_RIDGE = 1e-4  # keeps a prior positive definite if a factor is unused


@dataclass(frozen=True)
class Side:
    """What is known of the users, or of the items.

    The extra last row stands for one that was never seen.

    Attributes
    ----------
    vectors : ndarray of shape (count + 1, rank + 1)
        The bias, then the factors.
    noise : ndarray of shape (count + 1,)
        A user's times an item's is the variance of the rating around its true value.
    doubt : ndarray of shape (count + 1,)
        The posterior variance, under its name in model files. A user's plus an item's
        is the variance of the prediction around that true value.
    """

    vectors: np.ndarray
    noise: np.ndarray
    doubt: np.ndarray

    def take(self, rows: np.ndarray) -> "Side":
        return Side(self.vectors[rows], self.noise[rows], self.doubt[rows])

    def grown(self, count: int) -> "Side":
        """A copy for `count` ids, in which the new ones are as if never seen."""
        return self.take(np.minimum(np.arange(count + 1), len(self.vectors) - 1))


def plain_side(vectors: np.ndarray, error: float = 1.0) -> Side:
    """A side with one RMSE for every prediction. An unseen id gets a zero vector."""
    padded = np.pad(vectors.astype(np.float32), ((0, 1), (0, 0)))
    noise = np.full(len(padded), max(error, LEAST_NOISE**0.5), np.float32)
    return Side(padded, noise, np.zeros_like(noise))


def predict(
    users: np.ndarray, items: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """The standardised rating for each pair of a row of `users` and one of `items`."""

    def part(start: int) -> np.ndarray:
        run = slice(start, start + _PAIRS_AT_ONCE)
        left = users[rows[run]]
        right = items[columns[run]]
        interaction = np.einsum("ij,ij->i", left[:, 1:], right[:, 1:])
        return left[:, 0] + right[:, 0] + interaction

    starts = range(0, max(len(rows), 1), _PAIRS_AT_ONCE)
    return np.concatenate(parallel_map(part, starts))


def residuals(users: np.ndarray, items: np.ndarray, matrix: csr_array) -> np.ndarray:
    return matrix.data - predict(users, items, entry_rows(matrix), matrix.indices)


def rough_svd(matrix: csr_array, most: int) -> SVD:
    """Up to `most` leading triplets.

    On one thread, because a sampler or a near tie would magnify other rounding.
    """
    with serial():
        return svd(matrix, min(most, *matrix.shape), tol=_ROUGH_TOLERANCE)


def count_ratings(matrix: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """How many ratings each user has, and each item."""
    by_user = np.diff(matrix.indptr)
    by_item = np.bincount(matrix.indices, minlength=matrix.shape[1])
    return by_user, by_item


def fit_biases(matrix: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """User and item biases by alternating ridge regressions, each as a column."""
    rows = entry_rows(matrix)
    columns = matrix.indices
    user_counts, item_counts = count_ratings(matrix)
    users = np.zeros(matrix.shape[0])
    for _ in range(_BIAS_SWEEPS):
        items = _shrunk_means(matrix.data - users[rows], columns, item_counts)
        users = _shrunk_means(matrix.data - items[columns], rows, user_counts)
    return users[:, None].astype(np.float32), items[:, None].astype(np.float32)


def _shrunk_means(
    values: np.ndarray, groups: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    return np.bincount(groups, values, len(counts)) / (counts + _BIAS_PENALTY)


def regressors(vectors: np.ndarray, root: np.ndarray) -> np.ndarray:
    """What multiplies x in each rating of the other side, whose vector is root·x."""
    return vectors[:, 1:] @ root[1:] + root[0]


def design_rows(
    whitened: np.ndarray, biases: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """The `design` of `row_posteriors`."""
    design = np.column_stack([whitened, np.ones_like(biases), biases])
    design /= np.sqrt(noise)[:, None]
    return design


def fold_in(users: Side, items: Side, counts: np.ndarray, matrix: csr_array) -> Side:
    """The users whose ratings are the rows of `matrix`, with the items held fixed.

    Their prior is the spread of the fitted `users`, who count by their numbers of
    ratings: the vectors of those with few have been shrunk, and understate it.
    """
    from commonsvd.applications.completion.kernels.row_posteriors import row_posteriors

    fitted = users.vectors[: len(counts)]
    prior_mean = users.vectors[-1]
    covariance = np.atleast_2d(np.cov(fitted.T, aweights=counts, bias=True))
    covariance = covariance + _PRIOR_RIDGE * np.eye(len(covariance))
    root = np.linalg.cholesky(covariance).astype(np.float32)

    # Each user is prior_mean + root·x, where x is standard normal before any rating.
    whitened = regressors(items.vectors, root)
    offsets = items.vectors[:, 0] + regressors(items.vectors, prior_mean[:, None])[:, 0]
    design = design_rows(whitened, offsets, items.noise)
    count = matrix.shape[0]
    usual_noise = np.average(users.noise[: len(counts)], weights=counts)
    noise = np.full(count, usual_noise, np.float32)
    zeros = np.zeros((count, len(root)), np.float32)
    rows = (matrix.indptr, matrix.indices, matrix.data)
    means, _, _ = row_posteriors(rows, design, 1 / noise, prior=zeros, normals=zeros)

    variance = _typical_posterior_variance(users, counts, np.diff(matrix.indptr))
    return Side(prior_mean + means @ root.T, noise, variance)


def _typical_posterior_variance(
    users: Side, counts: np.ndarray, new_counts: np.ndarray
) -> np.ndarray:
    """For each new user, that of the fitted users with about as many ratings."""
    sizes, groups = np.unique(counts, return_inverse=True)
    typical = np.bincount(groups, users.doubt[: len(counts)]) / np.bincount(groups)
    if sizes[0] > 0:
        sizes = np.append(0, sizes)
        typical = np.append(users.doubt[-1], typical)
    return np.interp(new_counts, sizes, typical).astype(np.float32)
