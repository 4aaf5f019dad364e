"""Cardoso and Souloumiac's Jacobi sweeps for joint diagonalisation, compiled: in
Numba, and in R's package JADE.
"""

import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from numba import njit

_JADE = """
given <- as.numeric(commandArgs(TRUE))
C <- array(readBin("C", "double", given[1]^2 * given[2]), given[c(1, 1, 2)])
library(JADE)
best <- Inf
for (call in 1:3) {
    start <- Sys.time()
    U <- frjd(C, maxiter = 1000, eps = given[3])$V
    best <- min(best, as.numeric(Sys.time() - start, units = "secs"))
}
writeBin(c(best, t(U)), "U")
"""


@njit(fastmath=True, inline="always")
def _rotate(M, first, second, cos, sin):
    for k in range(M.shape[1]):
        x, y = M[first, k], M[second, k]
        M[first, k] = cos * x + sin * y
        M[second, k] = cos * y - sin * x


@njit(fastmath=True)
def _sweep(M, at, Ut, threshold):
    """Whether any pair turned.

    Row at[i, j] of M holds entry (i, j) of every matrix, so loops run along the set.
    """
    real = M.dtype.type
    turned = False
    for p in range(len(Ut)):
        for q in range(p + 1, len(Ut)):
            pp, qq, pq = at[p, p], at[q, q], at[p, q]
            on, off = real(0), real(0)
            for k in range(M.shape[1]):
                gap, twice = M[pp, k] - M[qq, k], M[pq, k] + M[pq, k]
                on += gap * gap - twice * twice
                off += gap * twice
            angle = np.arctan2(2 * off, on) / 4
            cos, sin = real(np.cos(angle)), real(np.sin(angle))
            if abs(sin) <= threshold:
                continue
            turned = True
            for r in range(len(Ut)):
                if r != p and r != q:
                    _rotate(M, at[p, r], at[q, r], cos, sin)
            for k in range(M.shape[1]):
                a, b, d = M[pp, k], M[pq, k], M[qq, k]
                moved = sin * (sin * (d - a) + cos * (b + b))
                M[pp, k] = a + moved
                M[qq, k] = d - moved
                M[pq, k] = cos * sin * (d - a) + (cos * cos - sin * sin) * b
            _rotate(Ut, p, q, cos, sin)
    return turned


def by_sweeps(C, threshold):
    """U, after sweeps over the upper triangles until no angle's sine is above
    `threshold`.
    """
    n = C.shape[1]
    rows, columns = np.triu_indices(n)
    at = np.empty((n, n), np.uintp)
    at[rows, columns] = at[columns, rows] = np.arange(len(rows))
    M = np.ascontiguousarray(C.transpose(1, 2, 0)[rows, columns])
    Ut = np.eye(n, dtype=C.dtype)
    for _ in range(1000):
        if not _sweep(M, at, Ut, threshold):
            break
    return Ut.T


def off_diagonal_energy(C, U):
    U = np.asarray(U, float)
    U = U / np.linalg.norm(
        U, axis=0
    )  # or the rounding of a float32 vector's length would count
    return np.sum((U.T @ np.asarray(C, float) @ U) ** 2 * (1 - np.eye(len(U))))


def loosest_threshold(C):
    """The one at which the sweeps stop soonest with the energy as near its limit as
    `joint_diagonalize` leaves it.
    """
    share = 1e-10 if C.dtype == np.float64 else 1e-7
    limit = off_diagonal_energy(C, by_sweeps(C.astype(float), 1e-9))
    for threshold in (1e-2, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6):
        if off_diagonal_energy(C, by_sweeps(C, threshold)) <= limit * (1 + share):
            break
    return threshold


@cache
def has_jade():
    if not shutil.which("Rscript"):
        return False
    return (
        subprocess.run(
            ["Rscript", "-e", "library(JADE)"], capture_output=True
        ).returncode
        == 0
    )


def timed_jade(C, threshold):
    """The best time of three, taken inside R so that neither its start nor the files
    count, and U.
    """
    count, n, _ = C.shape
    with tempfile.TemporaryDirectory() as folder:
        np.asarray(C, float).tofile(Path(folder, "C"))
        Path(folder, "jade.R").write_text(_JADE)
        subprocess.run(
            ["Rscript", "jade.R", str(n), str(count), str(threshold)],
            cwd=folder,
            check=True,
        )
        written = np.fromfile(Path(folder, "U"))
    return written[0], written[1:].reshape(n, n)
