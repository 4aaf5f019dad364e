"""The arithmetic of weighted means, for the rows of a table and a set's matrices.

PCA keeps a mean's weight as it is (`moments.RowMean`), and a basis keeps its logarithm
(`basis.model.means.Mean`). Both find and join their means here.
"""

from collections.abc import Callable

import numpy as np

from commonsvd.kernels.arrays import Array, like


def _one_product(shares: np.ndarray, rows: Array) -> Array:
    return like(shares, rows) @ rows


def weight_and_mean(
    items: Array,
    weights: np.ndarray | None,
    row_sum: Callable[[np.ndarray, Array], Array] = _one_product,
) -> tuple[float, Array]:
    """The total weight, and the mean over the first axis. It is zero if the weight is.

    `row_sum` gives Σ share · row. By default it works in the items' own precision.
    """
    if weights is None:
        weights = np.ones(len(items))
    weight = float(weights.sum())
    rows = items.reshape(len(items), -1)
    mean = row_sum(weights / (weight or 1), rows)
    return weight, mean.reshape(items.shape[1:])


def joined_mean(first: np.ndarray, second: np.ndarray, share: float) -> np.ndarray:
    """The mean of two groups, where the second has this share of their weight.

    Only the gap between the two means is rounded, so equal means stay exact.
    """
    if share == 1:
        return second
    return first + share * (second - first)
