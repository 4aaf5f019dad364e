"""The factor model fitted by belief propagation, for tables with few cells to spare.

Variational Bayes takes the posterior variance of rows and columns for noise, and so
gives up factors that the cells only just determine. Here each cell is judged by what
its row and its column would be without it: their cavity distributions. That keeps those
factors, and gives every cell's leave-one-out error at no cost.
"""

import math
from typing import NamedTuple

import numpy as np

from commonsvd.applications.completion.scaling import without_gaps
from commonsvd.applications.completion.tables.factor_model import (
    ColumnPosterior,
    FactorFit,
    packing_of,
    start_columns,
)

_STEP = 0.8  # a full step oscillates
_MEAN_VARIANCE = 0.2  # of a column's true mean around that of its known cells
_LEAST_NOISE = 1e-8  # below this, rounding swamps the leverages
# With these two, the start explains about half of a unit variance.
_START_NOISE = 0.1
_START_VARIANCE = 0.3
_STEADY = 0.9  # a noise that falls faster is on its way to an exact fit
_NOISE_STEP = 2  # the noise changes by at most this factor, lest it overshoot
_MOST_LEVERAGE = 1 - 1e-12  # keeps 1 / (1 − leverage) finite


class Propagated(NamedTuple):
    """A fit, its leave-one-out error, and the error that it expects in the gaps."""

    fit: FactorFit
    held_out: float
    expected: float


class _Beliefs(NamedTuple):
    """The result of regressing every line, which is a row or a column."""

    # For each line, its posterior.
    means: np.ndarray
    covariances: np.ndarray
    # For each cell, its line's vector without it, the variance which that vector adds
    # to the cell, and its leave-one-out residual.
    cavity_means: np.ndarray
    cavity_variances: np.ndarray
    residuals: np.ndarray


class _RegressionBatch:
    """The rows, or the columns, each with its known cells padded to one length.

    `owners` gives the line of each cell, and `slots` its place in the padded array.
    """

    def __init__(
        self, owners: np.ndarray, count: int, prior_variances: np.ndarray
    ) -> None:
        sizes = np.bincount(owners, minlength=count)
        order = np.argsort(owners, kind="stable")
        starts = np.cumsum(sizes) - sizes
        shifts = np.arange(count) * sizes.max() - starts
        self.slots = np.empty_like(owners)
        self.slots[order] = np.arange(len(owners)) + shifts[owners[order]]
        self.owners = owners
        self.prior_precision = np.diag(1 / prior_variances)
        self.padded = np.zeros((count, sizes.max(), len(prior_variances)))

    def regress(
        self, design: np.ndarray, targets: np.ndarray, variances: np.ndarray
    ) -> _Beliefs:
        """Each line's regression of its cells' targets on their rows of `design`."""
        size = design.shape[1]
        deviations = np.sqrt(variances)
        design = design / deviations[:, None]
        targets = targets / deviations
        self.padded.reshape(-1, size)[self.slots] = design
        padded_targets = np.zeros((*self.padded.shape[:2], 1))
        padded_targets.flat[self.slots] = targets

        precisions = self.padded.mT @ self.padded + self.prior_precision
        whitening = np.linalg.inv(np.linalg.cholesky(precisions))
        white = self.padded @ whitening.mT
        means = (padded_targets.mT @ white @ whitening)[:, 0]

        # Take each cell out of its line again, by the Sherman-Morrison formula.
        gains = (white @ whitening).reshape(-1, size)[self.slots]
        leverages = np.einsum("ijk,ijk->ij", white, white).flat[self.slots]
        leverages = np.minimum(leverages, _MOST_LEVERAGE)
        own_means = means[self.owners]
        fitted = np.einsum("ij,ij->i", own_means, design)
        residuals = (targets - fitted) / (1 - leverages)
        return _Beliefs(
            means=means,
            covariances=whitening.mT @ whitening,
            cavity_means=own_means - gains * residuals[:, None],
            cavity_variances=variances * leverages / (1 - leverages),
            residuals=residuals * deviations,
        )


def propagate(table: np.ndarray, rank: int, tol: float, max_iter: int) -> Propagated:
    """Iterate until the values move by under `tol` of their error, at steady noise."""
    known = ~np.isnan(table)
    at_row, at_column = np.nonzero(known)
    values = table[known]
    rows = _RegressionBatch(at_row, table.shape[0], np.ones(rank))
    column_prior = np.append(np.full(rank, 1 / rank), _MEAN_VARIANCE)
    columns = _RegressionBatch(at_column, table.shape[1], column_prior)

    # The messages, one of each for every known cell: the cavity means of its row (x)
    # and its column (w), and the variance that each adds, and that both add jointly.
    w = start_columns(without_gaps(table), len(values), rank)[at_column]
    x = np.ones_like(w)
    w_variance = np.full(len(values), _START_VARIANCE)
    x_variance = np.zeros(len(values))
    joint_variance = np.zeros(len(values))
    noise = _START_NOISE
    fitted = np.zeros(table.shape)

    for iteration in range(1, max_iter + 1):
        step = 1 if iteration == 1 else _STEP
        centred = values - w[:, rank]
        left = rows.regress(w[:, :rank], centred, noise + w_variance + joint_variance)
        x[:, :rank] += step * (left.cavity_means - x[:, :rank])
        x_variance += step * (left.cavity_variances - x_variance)

        right = columns.regress(x, values, noise + x_variance + joint_variance)
        w += _STEP * (right.cavity_means - w)
        w_variance += _STEP * (right.cavity_variances - w_variance)
        loading_covariances = right.covariances[:, :rank, :rank]
        joint_variance = _traces(left.covariances, loading_covariances)[known]

        variances = noise + x_variance + w_variance + joint_variance
        noise_before = noise
        noise = _next_noise(noise, right.residuals, variances)

        factors = np.column_stack([left.means, np.ones(len(table))])
        fitted_before = fitted
        fitted = factors @ right.means.T
        change = np.mean((fitted - fitted_before) ** 2)
        values_settled = change < tol**2 * np.median(variances)
        settled = bool(values_settled and noise > _STEADY * noise_before)
        if settled:
            break

    second = right.covariances + _outer(right.means)
    posterior_variance = _traces(left.covariances, second[:, :rank, :rank])
    posterior_variance += _traces(_outer(factors), right.covariances)
    packed = packing_of(rank + 1).pack(second)
    posterior = ColumnPosterior(right.means, packed, np.full(table.shape[1], noise))
    return Propagated(
        fit=FactorFit(fitted, rank, iteration, settled, posterior),
        held_out=math.sqrt(np.mean(right.residuals**2)),
        expected=math.sqrt(noise + posterior_variance[~known].mean()),
    )


def _next_noise(noise: float, residuals: np.ndarray, variances: np.ndarray) -> float:
    """A step towards the noise under which the leave-one-out errors are likeliest."""
    excess = np.sum((residuals / variances) ** 2) / np.sum(1 / variances)
    factor = np.clip(excess, 1 / _NOISE_STEP, _NOISE_STEP)
    return max(noise * factor, _LEAST_NOISE)


def _outer(vectors: np.ndarray) -> np.ndarray:
    return vectors[:, :, None] * vectors[:, None, :]


def _traces(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """tr(A B) for each symmetric matrix A of `left` and B of `right`."""
    return left.reshape(len(left), -1) @ right.reshape(len(right), -1).T
