"""Bayesian factorisation by Gibbs sampling.

Users' vectors are normal around a regression on whom and what they rated, and so are
items'. The regression, the covariance around it and each user's and item's noise are
sampled too, so there is no penalty to tune.
"""

from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from commonsvd.applications.completion.ratings.factors import (
    LEAST_NOISE,
    Side,
    count_ratings,
    design_rows,
    regressors,
    rough_svd,
)
from commonsvd.engine.progress import progress
from commonsvd.engine.threads import parallel_map
from commonsvd.kernels.dense_factors import safe_svd
from commonsvd.linalg.products.sparse_operator import with_values

# The priors, for ratings of unit variance.
_FEATURES = 32  # directions of the pattern of ratings; each adds to every sweep's work
_FEATURE_PENALTY = 6.0  # the prior precision of the regression's weights
_INTERCEPT = 3  # larger than the other features, so the penalty hardly shrinks it
# An id's own noise level counts for half once it has twice this many ratings.
_NOISE_SHAPE = 16.0
_PRIOR_SCATTER = 0.1  # small, so that a factor which is not needed can shrink away
_SCATTER_ROUNDING = 1e-6  # of the trace; outweighs the rounding of float32 moments

# The start and the burn-in.
_START_SPREAD = 0.35  # gives products of factors a part of the ratings' variance
_START_RANK = 15  # above this rank the spread falls, to keep that part the same
_START_LEVEL = 0.7  # the noise: most of the variance of ratings stays unexplained
_BURN_IN_DIVISOR = 8  # the first eighth of the sweeps is always dropped
_STEADY = 0.8  # a noise that falls below this share means the chain had not settled
_LAST_RESTART = 0.75  # at least a quarter of the sweeps is averaged
_TYPICAL_ROWS = 512  # a sample that is enough for a moment matrix or a rotation

# Sharing the work among threads, in units of one rating's work.
_TASK_WORK = 60_000  # enough to outweigh a task's time in Python
_ROW_WORK = 16  # what a row costs besides its ratings
_MOST_TASKS = 128  # several for each thread of a large machine
_ROW_GROUP = 8  # tasks start at multiples of this, so that they fill vector lanes


def _features(matrix: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """For users and for items, features of the pattern of ratings, values aside."""
    user_counts, item_counts = count_ratings(matrix)
    user_roots = np.sqrt(np.maximum(user_counts, 1), dtype=np.float32)
    item_roots = np.sqrt(np.maximum(item_counts, 1), dtype=np.float32)
    pattern = with_values(matrix, np.repeat(1 / user_roots, user_counts))
    U, S, Vh = rough_svd(pattern, _FEATURES)
    users = _feature_table(U * S, user_counts)
    items = _feature_table(Vh.T * S / item_roots[:, None], item_counts)
    return users, items


def _feature_table(directions: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Directions, activity and an intercept, with a last row for an unseen id.

    The rows come in order of falling `counts`.
    """
    scale = np.sqrt(len(counts) / np.square(directions).sum())
    table = np.column_stack([directions * scale, np.log1p(counts) / 2])
    table -= table.mean(axis=0)
    # An unseen id is taken to be like the tenth with the fewest ratings.
    unseen = table[-max(1, len(table) // 10) :].mean(axis=0)
    table = np.vstack([table, unseen])
    intercept = np.full(len(table), _INTERCEPT)
    return np.column_stack([table, intercept]).astype(np.float32)


def _tasks(counts: np.ndarray) -> list[slice]:
    """Runs of rows with equal work: one, or an even number.

    They do not depend on the thread count, and so neither do the draws.
    """
    work = np.cumsum(counts + _ROW_WORK)
    pairs = round(work[-1] / (2 * _TASK_WORK))
    pieces = max(1, min(_MOST_TASKS, 2 * pairs))
    inner = np.searchsorted(work, np.arange(1, pieces) * work[-1] / pieces)
    inner = inner // _ROW_GROUP * _ROW_GROUP
    edges = np.unique([0, *inner, len(counts)])
    return [slice(start, stop) for start, stop in pairwise(edges)]


class _Chain:
    """The state of the users or of the items, with a last row that has no ratings."""

    def __init__(
        self,
        matrix: csr_array,
        features: np.ndarray,
        rank: int,
        rng: np.random.Generator,
    ) -> None:
        self.matrix = matrix
        self.features = features
        self.rng = rng
        self.indptr = np.append(matrix.indptr, matrix.nnz).astype(np.int64)
        self.counts = np.diff(self.indptr)

        # The rows of some random ratings, which stand for all in small averages.
        entries = rng.integers(matrix.nnz, size=_TYPICAL_ROWS)
        self.typical = np.searchsorted(self.indptr, entries, "right") - 1
        runs = _tasks(self.counts)
        self.tasks = list(zip(runs, rng.spawn(len(runs)), strict=True))

        count, feature_count = features.shape
        gram = features.T.astype(np.float64) @ features
        gram += _FEATURE_PENALTY * np.eye(feature_count)
        self.feature_root = np.linalg.inv(np.linalg.cholesky(gram))

        spread = _START_SPREAD * (_START_RANK / max(rank, _START_RANK)) ** 0.25
        self.draw = spread * rng.standard_normal((count, rank + 1), np.float32)
        self.mean = np.empty_like(self.draw)
        self.noise = np.ones(count, np.float32)
        self.posterior_variance = np.empty(count, np.float32)
        self.moments = self._moments(slice(None))

    def _moments(self, run: slice) -> np.ndarray:
        """For a run of rows, drawᵀ·draw stacked on featuresᵀ·draw."""
        draw = self.draw[run]
        moments = np.vstack([draw.T @ draw, self.features[run].T @ draw])
        return moments.astype(np.float64)

    def _draw_prior(self) -> tuple[np.ndarray, np.ndarray]:
        """A root of the covariance, and the regression in its whitened coordinates."""
        count, size = self.draw.shape
        explained = self.feature_root @ self.moments[size:]
        scatter = self.moments[:size] - explained.T @ explained
        ridge = _PRIOR_SCATTER + _SCATTER_ROUNDING * np.trace(self.moments)
        scatter += np.eye(size) * ridge

        # The covariance is inverse Wishart, drawn by Bartlett's decomposition.
        bartlett = np.tril(self.rng.standard_normal((size, size)), -1)
        degrees_of_freedom = count + size + 2 - np.arange(size)
        np.fill_diagonal(bartlett, np.sqrt(self.rng.chisquare(degrees_of_freedom)))
        root = np.linalg.solve(bartlett, np.linalg.cholesky(scatter).T).T

        # Given the covariance, the weights are matrix normal.
        whitened = np.linalg.solve(root, explained.T).T
        normals = self.rng.normal(size=explained.shape)
        weights = self.feature_root.T @ (whitened + normals)
        return root.astype(np.float32), weights.astype(np.float32)

    def step(self, other: "_Chain", level: float) -> float:
        """Draw every row given the other side and the common noise `level`.

        Returns a new draw of that level.
        """
        from commonsvd.applications.completion.kernels.row_posteriors import (
            row_posteriors,
        )

        root, weights = self._draw_prior()
        whitened = regressors(other.draw, root)
        design = design_rows(whitened, other.draw[:, 0], other.noise)
        typical = whitened[other.typical]
        regressor_moment = typical.T @ typical / len(typical)

        def work(task: tuple[slice, np.random.Generator]) -> tuple[float, np.ndarray]:
            run, rng = task
            prior = self.features[run] @ weights
            normals = rng.standard_normal(prior.shape, np.float32)
            indptr = self.indptr[run.start : run.stop + 1]
            rows = (indptr, self.matrix.indices, self.matrix.data)
            precision = 1 / (level * self.noise[run])
            mean, deviation, misfit = row_posteriors(
                rows, design, precision, prior, normals
            )
            draw = mean + deviation
            self.mean[run] = mean @ root.T
            self.draw[run] = draw @ root.T
            self.posterior_variance[run] = _row_dots(
                deviation @ regressor_moment, deviation
            )

            # The draw's squared error over `level` follows from the factorisation,
            # with no second pass.
            draw -= prior
            misfit += _row_dots(normals, normals) - _row_dots(draw, draw)
            error = np.maximum(misfit, 0) * self.noise[run]

            # Each row's own noise is inverse gamma.
            gammas = rng.standard_gamma(_NOISE_SHAPE + self.counts[run] / 2)
            self.noise[run] = (_NOISE_SHAPE + error / 2) / gammas
            return float(np.sum(error / self.noise[run])), self._moments(run)

        errors, moments = zip(*parallel_map(work, self.tasks), strict=True)
        self.moments = np.sum(moments, axis=0)

        # So is the common level, under a weak prior of shape 1 and scale 1/2.
        gamma = self.rng.standard_gamma(1 + self.matrix.nnz / 2)
        return max(LEAST_NOISE, (0.5 + level * sum(errors) / 2) / gamma)


def _row_dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", left, right)


class _SweepAverage:
    """The mean of the sweeps.

    The factors are free to rotate, so each sweep is first turned to face the others.
    """

    def __init__(self, chains: list[_Chain], level: float) -> None:
        self.chains = chains
        self.first_level = level
        self.count = 0
        self.vectors = [np.zeros_like(chain.mean) for chain in chains]
        self.noises = [np.zeros_like(chain.noise) for chain in chains]
        self.variances = [np.zeros_like(chain.posterior_variance) for chain in chains]

    def _rotation(self) -> np.ndarray:
        """The Procrustes rotation of the factors onto their sum. Biases stay."""
        rotation = np.eye(self.chains[0].mean.shape[1], dtype=np.float32)
        if self.count and len(rotation) > 1:
            overlap = sum(
                chain.mean[chain.typical, 1:].T @ total[chain.typical, 1:]
                for chain, total in zip(self.chains, self.vectors, strict=True)
            )
            U, _, Vh = safe_svd(overlap)
            rotation[1:, 1:] = U @ Vh
        return rotation

    def add(self, level: float) -> None:
        rotation = self._rotation()
        for side, chain in enumerate(self.chains):
            self.vectors[side] += chain.mean @ rotation
            self.noises[side] += chain.noise * level**0.5  # the sides share the level
            self.variances[side] += chain.posterior_variance
        self.count += 1

    def side(self, side: int, order: np.ndarray) -> Side:
        """The mean for one side, whose rows had been put in `order`, put back."""
        mean = Side(
            self.vectors[side] / self.count,
            self.noises[side] / self.count,
            self.variances[side] / self.count,
        )
        return mean.take(np.append(np.argsort(order), -1))


def sample_factors(
    matrix: csr_array, rank: int, sweeps: int, rng: np.random.Generator
) -> tuple[Side, Side]:
    """The posterior means for a matrix of standardised ratings."""
    # Sort by length, because rows that share a SIMD vector should be about as long.
    user_counts, item_counts = count_ratings(matrix)
    user_order = np.argsort(-user_counts, kind="stable")
    item_order = np.argsort(-item_counts, kind="stable")
    matrix = matrix[user_order][:, item_order]
    transposed = matrix.T.tocsr()

    user_features, item_features = _features(matrix)
    users = _Chain(matrix, user_features, rank, rng)
    items = _Chain(transposed, item_features, rank, rng)
    level = _START_LEVEL
    average = _SweepAverage([users, items], level)
    with progress("Sampling", sweeps) as advance:
        for sweep in range(sweeps):
            level = users.step(items, level)
            level = items.step(users, level)
            burn_in_ends = sweep == sweeps // _BURN_IN_DIVISOR
            unsettled = level < _STEADY * average.first_level
            if burn_in_ends or (unsettled and sweep < _LAST_RESTART * sweeps):
                average = _SweepAverage([users, items], level)
            average.add(level)
            advance(1)
    return average.side(0, user_order), average.side(1, item_order)
