"""Kaiser's varimax rotation, by sweeps over the pairs of components."""

import warnings
from dataclasses import replace

import numpy as np

from commonsvd.errors import ConvergenceWarning
from commonsvd.kernels.arrays import double, to_numpy
from commonsvd.linalg.pca.principal import Principal
from commonsvd.linalg.products.dense import column_lengths, epsilon, row_signs

# A column with a smaller share of the largest loading has only rounding to normalise.
_LEAST_LOADING = 1e-12


def with_varimax(found: Principal, tol: float, max_iter: int) -> Principal:
    """With the rotation, by falling variance and with the standard signs."""
    rank = int(np.count_nonzero(found.singular_values))
    rotation = np.eye(len(found.axes))
    if rank > 1:
        values = found.singular_values[:rank] / found.singular_values[0]
        loadings = values[:, None] * to_numpy(double(found.axes[:rank]))
        turn = _varimax(_normalised(loadings), tol, max_iter)
        turned = turn @ loadings
        order = np.argsort(-column_lengths(turned.T), kind="stable")
        rotation[:rank, :rank] = (turn * row_signs(turned))[order].T
    return replace(found, rotation=rotation)


def _normalised(loadings: np.ndarray) -> np.ndarray:
    """Each column of the table counts alike, if the components describe it at all."""
    lengths = column_lengths(loadings)
    described = lengths > _LEAST_LOADING * lengths.max()
    return loadings[:, described] / lengths[described]


def _varimax(loadings: np.ndarray, tol: float, max_iter: int) -> np.ndarray:
    """The orthogonal matrix that gives the rows' squares the most variance.

    Each pair is turned by its best angle, so no saddle can hold the iteration.
    """
    count, width = loadings.shape
    both = np.hstack([loadings, np.eye(count)])
    flat = 64 * epsilon(np.float64) * width  # below this, every angle is as good
    rounds = _rounds(count)
    for _ in range(max_iter):
        widest = 0.0
        for first, second in rounds:
            pairs = both[first] + 1j * both[second]
            squares = np.square(pairs[:, :width])
            pull = np.square(squares).sum(axis=1) - squares.sum(axis=1) ** 2 / width
            angles = np.where(np.abs(pull) > flat, np.angle(pull) / 4, 0)
            pairs *= np.exp(-1j * angles)[:, None]
            both[first] = pairs.real
            both[second] = pairs.imag
            widest = max(widest, np.abs(angles).max())
        if widest <= tol:
            break
    else:
        message = f"varimax did not settle in {max_iter} sweeps: raise max_iter or tol"
        warnings.warn(message, ConvergenceWarning, stacklevel=5)
    return both[:, width:]


def _rounds(count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Every pair once, in rounds of pairs that share no member."""
    first, second = np.triu_indices(count, 1)
    turns = (first + second) % count
    return [(first[turns == turn], second[turns == turn]) for turn in np.unique(turns)]
