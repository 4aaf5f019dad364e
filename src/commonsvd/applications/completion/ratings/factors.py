"""The model that every method fits to standardised ratings: two biases plus a product of factors."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from commonsvd.engine.threads import parallel_map, serial
from commonsvd.linalg.products.sparse_operator import entry_rows
from commonsvd.linalg.svd.decomposition import svd
from commonsvd.linalg.svd.factors import SVD

LEAST_NOISE = 1e-4  # as a variance; single precision cannot resolve less
_PAIRS_AT_ONCE = 1 << 14
_BIAS_SWEEPS, _BIAS_PENALTY = 10, 5.0


@dataclass(frozen=True)
class Side:
    """What is known of the users, or of the items. The extra last row stands for one that was never seen.

    Attributes:
        vectors: The bias, then the factors.
        noise: A user's times an item's is the variance of the rating around its true value.
        doubt: A user's plus an item's is the variance of the prediction around that true value.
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
    """A side with one root-mean-square `error` for every prediction. An unseen id gets a zero vector."""
    padded = np.pad(vectors.astype(np.float32), ((0, 1), (0, 0)))
    noise = np.full(len(padded), max(error, LEAST_NOISE**0.5), np.float32)
    return Side(padded, noise, np.zeros_like(noise))


def predict(
    users: np.ndarray, items: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    def part(start: int) -> np.ndarray:
        left, right = (
            users[rows[start : start + _PAIRS_AT_ONCE]],
            items[columns[start : start + _PAIRS_AT_ONCE]],
        )
        return (
            left[:, 0] + right[:, 0] + np.einsum("ij,ij->i", left[:, 1:], right[:, 1:])
        )

    return np.concatenate(
        parallel_map(part, range(0, max(len(rows), 1), _PAIRS_AT_ONCE))
    )


def residuals(users: np.ndarray, items: np.ndarray, matrix: csr_array) -> np.ndarray:
    return matrix.data - predict(users, items, entry_rows(matrix), matrix.indices)


def rough_svd(matrix: csr_array, most: int) -> SVD:
    """Up to `most` leading triplets. On one thread, because a sampler or a near tie would magnify other rounding."""
    with serial():
        return svd(matrix, min(most, *matrix.shape), tol=1e-2)


def fit_biases(matrix: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """User and item biases by alternating ridge regressions, each as a column."""
    places = entry_rows(matrix), matrix.indices
    counts = [
        np.bincount(place, minlength=size)
        for place, size in zip(places, matrix.shape, strict=True)
    ]
    biases = [np.zeros(size) for size in matrix.shape]
    for side in (1, 0) * _BIAS_SWEEPS:
        rest = matrix.data - biases[1 - side][places[1 - side]]
        biases[side] = np.bincount(places[side], rest, len(counts[side])) / (
            counts[side] + _BIAS_PENALTY
        )
    return biases[0][:, None].astype(np.float32), biases[1][:, None].astype(np.float32)


def regressors(vectors: np.ndarray, root: np.ndarray) -> np.ndarray:
    """What multiplies x in each rating of the other side, whose vector is `root @ x`."""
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

    Their prior is the spread of the fitted `users`, who count by their numbers of ratings: the vectors of those with
    few have been shrunk, and understate it.
    """
    from commonsvd.applications.completion.kernels.row_posteriors import row_posteriors

    known, centre = users.vectors[: len(counts)], users.vectors[-1]
    scatter = np.atleast_2d(np.cov(known.T, aweights=counts, bias=True))
    root = np.linalg.cholesky(scatter + 1e-4 * np.eye(len(scatter))).astype(np.float32)
    whitened, count = regressors(items.vectors, root), matrix.shape[0]
    design = design_rows(
        whitened,
        items.vectors[:, 0] + regressors(items.vectors, centre[:, None])[:, 0],
        items.noise,
    )
    noise = np.full(
        count, np.average(users.noise[: len(counts)], weights=counts), np.float32
    )
    zeros = np.zeros((count, len(root)), np.float32)
    means, _, _ = row_posteriors(
        (matrix.indptr, matrix.indices, matrix.data), design, 1 / noise, zeros, zeros
    )
    # The doubt is that of the fitted users with about as many ratings.
    sizes, groups = np.unique(counts, return_inverse=True)
    typical = np.bincount(groups, users.doubt[: len(counts)]) / np.bincount(groups)
    if sizes[0] > 0:
        sizes, typical = np.append(0, sizes), np.append(users.doubt[-1], typical)
    return Side(
        centre + means @ root.T,
        noise,
        np.interp(np.diff(matrix.indptr), sizes, typical).astype(np.float32),
    )
