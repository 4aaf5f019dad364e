"""Sets on which sums lose digits, and the ways in which a set can reach the solvers."""

import numpy as np
from reference import graded_set

import commonsvd as cs

FAMILIES = [
    "plain",
    "outliers",
    "rare class",
    "offset",
    "column",
    "row",
    "matrix",
    "runs",
    "constant entries",
]


def hard_set(rng, family, dtype, count=120, n=6, m=5):
    A = graded_set(rng, count, n, m)
    huge = 3e3 if np.dtype(dtype) == np.float32 else 1e7
    match family:
        case "outliers":
            A[rng.choice(count, 2, replace=False)] += (
                huge * rng.normal(size=(2, n, 1)) * rng.normal(size=(2, 1, m))
            )
        case "rare class":  # two matrices alone reach the last row
            A[:, -1] = 0
            A[[count // 2, -1], -1] = rng.normal(size=(2, m)) / np.sqrt(huge)
        case "offset":
            A += huge
        case "column":
            A[:, :, 1] *= huge
        case "row":
            A[:, 2] *= huge
        case "matrix":
            A[0] *= huge
        case "runs":
            A = np.repeat(A[:6] + 0.1, count // 6, axis=0)
        case "constant entries":
            A[:, 0, 0], A[:, 1, 2], A[:, 3] = huge, 0.1, 0.7
    return A.astype(dtype)


def through(back_end, call, A, optional):
    """`call` of the set, in the form and under the settings of a back end."""
    match back_end:
        case "chunks":
            return call(cs.Chunks(lambda: np.array_split(A, 7)))
        case "iterator":
            return call(iter(np.array_split(A, 7)))
        case "dask":
            return call(optional("dask.array").from_array(A, (len(A) // 3, -1, -1)))
        case "torch":
            tensor = optional("torch").tensor(A)
            with cs.settings(device="torch"):
                return call(tensor)
    return call(A)


def exact_sides(A, p=1.0):
    """Values and vectors of L and R in float64, from the SVD of their factors, so
    that nothing is squared.
    """
    P, S, Qh = np.linalg.svd(A.astype(float), full_matrices=False)
    S = np.where(max(A.shape[1:]) * np.finfo(float).eps * S[:, :1] < S, S**p, 0)
    for rows in (P.mT, Qh):
        _, roots, vectors = np.linalg.svd(
            (rows * S[:, :, None]).reshape(-1, rows.shape[2]), full_matrices=False
        )
        yield roots**2, vectors.T


def kept_share(basis, A, weights=None):
    """What the reconstruction keeps of Σ w ‖A − mean‖², in float64."""
    A = np.asarray(A, float) - (0 if basis.mean is None else basis.mean)
    U, V = np.asarray(basis.U, float), np.asarray(basis.V, float)
    lost = np.sum((A - U @ (U.T @ A @ V) @ V.T) ** 2, axis=(1, 2))
    return 1 - np.average(lost, weights=weights) / np.average(
        np.sum(A**2, axis=(1, 2)), weights=weights
    )
