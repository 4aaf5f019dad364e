"""The common SVD written the slow, obvious way, one matrix at a time, and helpers to
compare with it.
"""

import numpy as np
from scipy.linalg import fractional_matrix_power, svd


def normalise(A, how):
    r, c = A.sum(axis=1), A.sum(axis=0)
    if how is None or not A.any():
        return A
    if callable(how):
        return how(A)
    if how == "rc":
        return A - np.outer(r, c)
    if how == "unit":
        return A / np.linalg.norm(A)
    residual = A - np.outer(r, c) / A.sum()
    return residual if how == "margins" else residual / np.sqrt(np.outer(r, c))


def sums(A, weights=None, p=1.0, q=1.0, normalize=None, center=False, whiten=False):
    eps = np.finfo(np.float32 if np.asarray(A).dtype == np.float32 else float).eps
    A = np.asarray(A, dtype=float)
    weights = np.ones(len(A)) if weights is None else np.asarray(weights, dtype=float)
    if whiten is not False:
        rows, columns = (
            [np.average(A, axis=0, weights=weights)] * 2 if whiten is True else whiten
        )
        A = (
            fractional_matrix_power(rows, -0.5).real
            @ A
            @ fractional_matrix_power(columns, -0.5).real
        )
    if center:
        A = A - np.average(A, axis=0, weights=weights)
    L, R = 0, 0
    for matrix, weight in zip(A, weights, strict=True):
        P, s, Qh = svd(
            normalise(matrix, normalize), full_matrices=False, lapack_driver="gesvd"
        )
        terms = np.where(
            s > max(matrix.shape) * eps * s[0], p(s) if callable(p) else s ** (2 * p), 0
        )
        L = L + weight**q * P @ np.diag(terms) @ P.T
        R = R + weight**q * Qh.T @ np.diag(terms) @ Qh
    return L, R


def sum_error(basis, L, R):
    """How far the basis and its values are from making up L and R, relative to their
    size.
    """
    errors = []
    for vectors, values, expected in (
        (basis.U, basis.left_values, L),
        (basis.V, basis.right_values, R),
    ):
        vectors, values = (
            np.asarray(vectors, dtype=float),
            np.asarray(values, dtype=float),
        )
        errors.append(
            np.linalg.norm(vectors * values @ vectors.T - expected, 2)
            / np.linalg.norm(expected, 2)
        )
        errors.append(np.abs(vectors.T @ vectors - np.eye(len(values))).max())
    return max(errors)


def graded_set(rng, count, n, m):
    """Noise with a clear spectrum on both sides, in random bases."""
    U, V = (np.linalg.qr(rng.normal(size=(side, side)))[0] for side in (n, m))
    return (
        (U * np.geomspace(1, 0.1, n))
        @ rng.normal(size=(count, n, m))
        @ (V * np.geomspace(1, 0.1, m)).T
    )


def assert_same_basis(first, second, tolerance=1e-9):
    np.testing.assert_allclose(
        np.asarray(first.U), np.asarray(second.U), rtol=0, atol=tolerance
    )
    np.testing.assert_allclose(
        np.asarray(first.V), np.asarray(second.V), rtol=0, atol=tolerance
    )
