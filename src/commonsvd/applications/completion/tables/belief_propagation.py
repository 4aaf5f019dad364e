"""The factor model of a standardised table, fitted by belief propagation, for tables with few cells to spare.

Variational Bayes takes the doubt about rows and columns for noise, and so gives up factors that the cells only just
determine. Here each cell is judged by what its row and its column would be without it. That keeps those factors, and
gives every cell's leave-one-out error at no cost.
"""

import math
from typing import NamedTuple

import numpy as np

from commonsvd.applications.completion.scaling import without_gaps
from commonsvd.applications.completion.tables.factor_model import (
    Columns,
    Fit,
    packing_of,
    start_columns,
)

_STEP = 0.8  # a full step oscillates
_MEAN_VARIANCE = 0.2  # of a column's true mean around that of its known cells
_LEAST_NOISE = 1e-8  # below this, rounding swamps the leverages
_START_NOISE, _START_DOUBT = (
    0.1,
    0.3,
)  # the start explains about half of a unit variance
_STEADY = 0.9  # a noise that falls faster is on its way to an exact fit


class Propagated(NamedTuple):
    """A fit with its leave-one-out error, and the error that its own doubt gives the gaps."""

    fit: Fit
    held_out: float
    expected: float


class _Beliefs(NamedTuple):
    """Each line's posterior; and for each cell, the line's vector without it and the variance that this adds to it."""

    means: np.ndarray
    covariances: np.ndarray
    vectors: np.ndarray
    doubt: np.ndarray
    misses: np.ndarray


class _Lines:
    """The rows, or the columns, each with its known cells side by side and padded to one length."""

    def __init__(
        self, owners: np.ndarray, count: int, prior_variances: np.ndarray
    ) -> None:
        sizes = np.bincount(owners, minlength=count)
        order = np.argsort(owners, kind="stable")
        shifts = np.arange(count) * sizes.max() - (np.cumsum(sizes) - sizes)
        self.slots = np.empty_like(owners)
        self.slots[order] = np.arange(len(owners)) + shifts[owners[order]]
        self.owners, self.prior = owners, np.diag(1 / prior_variances)
        self.padded = np.zeros((count, sizes.max(), len(prior_variances)))

    def regress(
        self, design: np.ndarray, targets: np.ndarray, variances: np.ndarray
    ) -> _Beliefs:
        """Each line's regression of its cells' targets on their rows of `design`."""
        size, roots = design.shape[1], np.sqrt(variances)
        design, targets = design / roots[:, None], targets / roots
        self.padded.reshape(-1, size)[self.slots] = design
        sides = np.zeros((*self.padded.shape[:2], 1))
        sides.flat[self.slots] = targets
        whitening = np.linalg.inv(
            np.linalg.cholesky(self.padded.mT @ self.padded + self.prior)
        )
        white = self.padded @ whitening.mT
        means = (sides.mT @ white @ whitening)[:, 0]
        gains = (white @ whitening).reshape(-1, size)[self.slots]
        leverages = np.minimum(
            np.einsum("ijk,ijk->ij", white, white).flat[self.slots], 1 - 1e-12
        )
        own = means[self.owners]
        misses = (targets - np.einsum("ij,ij->i", own, design)) / (1 - leverages)
        doubt = variances * leverages / (1 - leverages)
        return _Beliefs(
            means,
            whitening.mT @ whitening,
            own - gains * misses[:, None],
            doubt,
            misses * roots,
        )


def propagate(table: np.ndarray, rank: int, tol: float, max_iter: int) -> Propagated:
    """Iterate until the values change by less than `tol` of their error, and the noise no longer falls."""
    known = ~np.isnan(table)
    at_row, at_column = np.nonzero(known)
    values = table[known]
    rows = _Lines(at_row, table.shape[0], np.ones(rank))
    columns = _Lines(
        at_column, table.shape[1], np.append(np.full(rank, 1 / rank), _MEAN_VARIANCE)
    )

    w = start_columns(without_gaps(table), len(values), rank)[at_column]
    x = np.ones_like(w)
    w_doubt = np.full(len(values), _START_DOUBT)
    x_doubt, joint_doubt = np.zeros((2, len(values)))
    noise, fitted = _START_NOISE, np.zeros(table.shape)
    for iteration in range(1, max_iter + 1):
        step = 1 if iteration == 1 else _STEP
        left = rows.regress(
            w[:, :rank], values - w[:, rank], noise + w_doubt + joint_doubt
        )
        x[:, :rank] += step * (left.vectors - x[:, :rank])
        x_doubt += step * (left.doubt - x_doubt)
        right = columns.regress(x, values, noise + x_doubt + joint_doubt)
        w += _STEP * (right.vectors - w)
        w_doubt += _STEP * (right.doubt - w_doubt)
        joint_doubt = _traces(left.covariances, right.covariances[:, :rank, :rank])[
            known
        ]

        # A step towards the noise level under which the leave-one-out errors are likeliest.
        variances = noise + x_doubt + w_doubt + joint_doubt
        excess = np.sum((right.misses / variances) ** 2) / np.sum(1 / variances)
        noise, noise_before = max(noise * np.clip(excess, 0.5, 2), _LEAST_NOISE), noise

        factors = np.column_stack([left.means, np.ones(len(table))])
        fitted, before = factors @ right.means.T, fitted
        typical = np.median(variances)
        settled = (
            np.mean((fitted - before) ** 2) < tol**2 * typical
            and noise > _STEADY * noise_before
        )
        if settled:
            break

    second = right.covariances + _outer(right.means)
    doubt = _traces(left.covariances, second[:, :rank, :rank]) + _traces(
        _outer(factors), right.covariances
    )
    model = Columns(
        right.means, packing_of(rank + 1).pack(second), np.full(table.shape[1], noise)
    )
    fit = Fit(fitted, rank, iteration, bool(settled), model)
    return Propagated(
        fit,
        math.sqrt(np.mean(right.misses**2)),
        math.sqrt(noise + doubt[~known].mean()),
    )


def _outer(vectors: np.ndarray) -> np.ndarray:
    return vectors[:, :, None] * vectors[:, None, :]


def _traces(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The trace of the product of each symmetric matrix of `left` with each of `right`."""
    return left.reshape(len(left), -1) @ right.reshape(len(right), -1).T
