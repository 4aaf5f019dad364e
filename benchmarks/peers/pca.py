"""PCA in a few lines of NumPy or SciPy.

Each route returns the variances, largest first, and the axes.
"""

import numpy as np


def _largest(gram, count):
    if len(gram) < 500 or count > len(gram) // 5:
        values, vectors = np.linalg.eigh(gram)
    else:
        from scipy.linalg import eigh

        values, vectors = eigh(
            gram, subset_by_index=(len(gram) - count, len(gram) - 1), check_finite=False
        )
    return values[::-1][:count], vectors.T[::-1][:count]


def by_small_gram(X, count):
    """The Gram matrix of the centred table's shorter side, and `eigh`."""
    centred = X - X.mean(axis=0, dtype=float).astype(X.dtype)
    if len(X) > X.shape[1]:
        squares, axes = _largest(centred.T @ centred, count)
    else:
        squares, mixes = _largest(centred @ centred.T, count)
        axes = (mixes / np.sqrt(np.abs(squares))[:, None]) @ centred
    return squares / (len(X) - 1), axes


def by_moments(X, count):
    """For a tall table.

    It saves the centred copy, and loses digits if the mean is large.
    """
    mean = np.ones(len(X), X.dtype) @ X / len(X)
    squares, axes = _largest(X.T @ X - len(X) * np.outer(mean, mean), count)
    return squares / (len(X) - 1), axes


def by_propack(X, count):
    from scipy.sparse.linalg import svds

    centred = X - X.mean(axis=0)
    _, values, axes = svds(
        centred, count, solver="propack", tol=1e-4, maxiter=20 * count + 200, rng=0
    )
    return values[::-1] ** 2 / (len(X) - 1), axes[::-1]


def eigenimages(X, count):
    """The mean, the axes, and each row's scores as a unit vector."""
    mean, axes = X.mean(axis=0), by_small_gram(X, count)[1]
    scores = X @ axes.T - axes @ mean
    return mean, axes, scores / np.linalg.norm(scores, axis=1, keepdims=True)


def routes(shape, count):
    """Those that suit a table of this shape, by name."""
    found = {"Gram matrix + eigh": by_small_gram}
    if shape[0] > 10 * shape[1]:
        found["moments + eigh"] = by_moments
    if min(shape) > 20 * count:
        found["PROPACK"] = by_propack
    return found
