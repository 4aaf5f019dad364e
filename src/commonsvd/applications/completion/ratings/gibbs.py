"""Bayesian factorisation by Gibbs sampling.

Users' vectors are normal around a regression on whom and what they rated, and so are items'. The regression, the
covariance around it and each user's and item's noise are sampled too, so there is no penalty to tune.
"""

from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from commonsvd.applications.completion.ratings.factors import (
    LEAST_NOISE,
    Side,
    design_rows,
    regressors,
    rough_svd,
)
from commonsvd.engine.progress import progress
from commonsvd.engine.threads import parallel_map
from commonsvd.linalg.products.dense import safe_svd
from commonsvd.linalg.products.sparse_operator import with_values

_FEATURES, _FEATURE_PENALTY = 32, 6.0
_NOISE_SHAPE = (
    16.0  # an id's own noise level counts for half once it has twice this many ratings
)
_PRIOR_SCATTER = 0.1
_START_SPREAD = 0.35
_TASK_WORK, _MOST_TASKS, _ROW_WORK = 60_000, 128, 16  # in units of one rating's work


def _features(matrix: csr_array) -> list[np.ndarray]:
    """For users and for items, the leading directions of the pattern of ratings, their values aside."""
    counts = (
        np.diff(matrix.indptr),
        np.bincount(matrix.indices, minlength=matrix.shape[1]),
    )
    roots = [np.sqrt(np.maximum(count, 1), dtype=np.float32) for count in counts]
    U, S, Vh = rough_svd(
        with_values(matrix, np.repeat(1 / roots[0], counts[0])), _FEATURES
    )
    tables = []
    for directions, count in zip(
        (U * S, Vh.T * S / roots[1][:, None]), counts, strict=True
    ):
        table = np.column_stack(
            [
                directions * np.sqrt(len(count) / np.square(directions).sum()),
                np.log1p(count) / 2,
            ]
        )
        table -= table.mean(axis=0)
        unseen = table[-max(1, len(table) // 10) :].mean(
            axis=0
        )  # taken to be like those with the fewest ratings
        tables.append(
            np.column_stack(
                [np.vstack([table, unseen]), np.full(len(table) + 1, 3)]
            ).astype(np.float32)
        )
    return tables


def _tasks(counts: np.ndarray) -> list[slice]:
    """Runs of rows with equal work. They do not depend on the thread count, and so neither do the draws."""
    work = np.cumsum(counts + _ROW_WORK)
    pieces = min(_MOST_TASKS, 2 * round(work[-1] / (2 * _TASK_WORK))) or 1
    edges = np.searchsorted(work, np.arange(1, pieces) * work[-1] / pieces) // 8 * 8
    return [
        slice(start, stop)
        for start, stop in pairwise(np.unique([0, *edges, len(counts)]))
    ]


class _Chain:
    """The state of the users or of the items, with an extra last row that has no ratings."""

    def __init__(
        self,
        matrix: csr_array,
        features: np.ndarray,
        rank: int,
        rng: np.random.Generator,
    ) -> None:
        self.matrix, self.features, self.rng = matrix, features, rng
        self.indptr = np.append(matrix.indptr, matrix.nnz).astype(np.int64)
        self.counts = np.diff(self.indptr)
        self.typical = (
            np.searchsorted(self.indptr, rng.integers(matrix.nnz, size=512), "right")
            - 1
        )
        runs = _tasks(self.counts)
        self.tasks = list(zip(runs, rng.spawn(len(runs)), strict=True))
        gram = features.T.astype(np.float64) @ features + _FEATURE_PENALTY * np.eye(
            features.shape[1]
        )
        self.feature_root = np.linalg.inv(np.linalg.cholesky(gram))
        spread = _START_SPREAD * (15 / max(rank, 15)) ** 0.25
        self.draw = spread * rng.standard_normal((len(features), rank + 1), np.float32)
        self.mean = np.empty_like(self.draw)
        self.noise, self.doubt = (
            np.ones(len(features), np.float32),
            np.empty(len(features), np.float32),
        )
        self.moments = self._moments(slice(None))

    def _moments(self, run: slice) -> np.ndarray:
        draw = self.draw[run]
        return np.vstack([draw.T @ draw, self.features[run].T @ draw]).astype(
            np.float64
        )

    def _draw_prior(self) -> tuple[np.ndarray, np.ndarray]:
        """A root of the covariance (inverse Wishart), and the regression in the coordinates that it whitens."""
        count, size = self.draw.shape
        explained = self.feature_root @ self.moments[size:]
        scatter = self.moments[:size] - explained.T @ explained
        scatter += np.eye(size) * (
            _PRIOR_SCATTER + 1e-6 * np.trace(self.moments)
        )  # the second term outweighs rounding
        bartlett = np.tril(self.rng.standard_normal((size, size)), -1)
        np.fill_diagonal(
            bartlett, np.sqrt(self.rng.chisquare(count + size + 2 - np.arange(size)))
        )
        root = np.linalg.solve(bartlett, np.linalg.cholesky(scatter).T).T
        weights = self.feature_root.T @ (
            np.linalg.solve(root, explained.T).T + self.rng.normal(size=explained.shape)
        )
        return root.astype(np.float32), weights.astype(np.float32)

    def step(self, other: "_Chain", level: float) -> float:
        """Draw every row given the other side and the common noise `level`. Returns a new draw of that level."""
        from commonsvd.applications.completion.kernels.row_posteriors import (
            row_posteriors,
        )

        root, weights = self._draw_prior()
        whitened = regressors(other.draw, root)
        design = design_rows(whitened, other.draw[:, 0], other.noise)
        typical = whitened[other.typical]
        reach = typical.T @ typical / len(typical)

        def work(task: tuple[slice, np.random.Generator]) -> tuple[float, np.ndarray]:
            run, rng = task
            prior = self.features[run] @ weights
            normals = rng.standard_normal(prior.shape, np.float32)
            rows = (
                self.indptr[run.start : run.stop + 1],
                self.matrix.indices,
                self.matrix.data,
            )
            mean, spread, misfit = row_posteriors(
                rows, design, 1 / (level * self.noise[run]), prior, normals
            )
            self.doubt[run] = np.einsum("ij,ij->i", spread @ reach, spread)
            draw = mean + spread
            self.mean[run], self.draw[run] = mean @ root.T, draw @ root.T
            draw -= prior
            # The draw's squared error over `level` follows from the factorisation, with no second pass.
            misfit += np.einsum("ij,ij->i", normals, normals) - np.einsum(
                "ij,ij->i", draw, draw
            )
            error = np.maximum(misfit, 0) * self.noise[run]
            self.noise[run] = (_NOISE_SHAPE + error / 2) / rng.standard_gamma(
                _NOISE_SHAPE + self.counts[run] / 2
            )
            return float(np.sum(error / self.noise[run])), self._moments(run)

        errors, moments = zip(*parallel_map(work, self.tasks), strict=True)
        self.moments = np.sum(moments, axis=0)
        return max(
            LEAST_NOISE,
            (0.5 + level * sum(errors) / 2)
            / self.rng.standard_gamma(1 + self.matrix.nnz / 2),
        )


class _Average:
    """The mean of the sweeps. The factors are free to rotate, so each sweep is first turned to face the others."""

    def __init__(self, chains: list[_Chain], level: float) -> None:
        self.chains, self.first_level, self.count = chains, level, 0
        self.sums = [
            [np.zeros_like(part) for part in (chain.mean, chain.noise, chain.doubt)]
            for chain in chains
        ]

    def add(self, level: float) -> None:
        turn = np.eye(self.chains[0].mean.shape[1], dtype=np.float32)
        if self.count and len(turn) > 1:
            pairs = zip(self.chains, self.sums, strict=True)
            overlap = sum(
                chain.mean[chain.typical, 1:].T @ sums[0][chain.typical, 1:]
                for chain, sums in pairs
            )
            U, _, Vh = safe_svd(overlap)
            turn[1:, 1:] = U @ Vh
        for chain, (vectors, noise, doubt) in zip(self.chains, self.sums, strict=True):
            vectors += chain.mean @ turn
            noise += chain.noise * level**0.5
            doubt += chain.doubt
        self.count += 1

    def sides(self) -> list[Side]:
        return [Side(*(part / self.count for part in sums)) for sums in self.sums]


def sample_factors(
    matrix: csr_array, rank: int, sweeps: int, rng: np.random.Generator
) -> tuple[Side, Side]:
    """The posterior means for a matrix of standardised ratings."""
    counts = (
        np.diff(matrix.indptr),
        np.bincount(matrix.indices, minlength=matrix.shape[1]),
    )
    orders = [
        np.argsort(-count, kind="stable") for count in counts
    ]  # rows that share a vector should be as long
    matrix = matrix[orders[0]][:, orders[1]]
    pairs = zip((matrix, matrix.T.tocsr()), _features(matrix), strict=True)
    users, items = chains = [
        _Chain(rows, features, rank, rng) for rows, features in pairs
    ]
    level = 0.7
    average = _Average(chains, level)
    with progress("Sampling", sweeps) as advance:
        for sweep in range(sweeps):
            level = items.step(users, users.step(items, level))
            # While the noise still falls the chain has not settled, so the average starts again.
            if sweep == sweeps // 8 or (
                level < 0.8 * average.first_level and sweep < 0.75 * sweeps
            ):
                average = _Average(chains, level)
            average.add(level)
            advance(1)
    left, right = (
        side.take(np.append(np.argsort(at), -1))
        for side, at in zip(average.sides(), orders, strict=True)
    )
    return left, right
