"""The leading eigenpairs of Fᴴ F for a sparse F, by Lanczos on a polynomial of it.

A sparse product costs less than keeping its result orthogonal. Chebyshev's polynomial
of degree d keeps the order of the values above a cut, and flattens those below it. So a
step does the work of nearly d plain ones.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from commonsvd.basis.model.spectrum import Spectrum
from commonsvd.kernels.products import squared_sizes
from commonsvd.linalg.svd.lanczos import top_eigenpairs

_BLOCK = 4
_MOST_DEGREE = 6  # beyond it, the products cost more than the steps that they save
_HUBS_PER_VECTOR = 3
_CUT = 0.95  # of a lower bound on the last value wanted

# The polynomial's largest value as it is planned, and the most that leaves the smallest
# wanted one enough digits.
_PLANNED_RANGE = 1e8
_MOST_RANGE = 1e10

# The relative residual that is sought in the polynomial, and accepted in Fᴴ F itself.
_TOL = 1e-10
_ACCEPTED = 1e-9


def filtered_spectrum(rows: Any, rank: int, trace: float) -> Spectrum | None:
    """For these CSR rows, the pairs of the rank and the one that shows the gap there.

    None where plain Lanczos must find them, as for a tie across that gap.
    """
    count = rank + 1
    size = rows.shape[1]
    rows = rows[_by_length(rows)]
    columns = _adjoint(rows).tocsr()
    filled = _by_length(columns)
    columns = columns[filled]
    rows = _adjoint(columns).tocsr()
    hubs = _HUBS_PER_VECTOR * count
    if min(rows.shape) <= 4 * hubs:
        return None

    # By interlacing, the values of any part of F are lower bounds.
    bounds = np.maximum(_hub_values(rows, hubs), _hub_values(columns, hubs))
    cut = _CUT * bounds[count - 1]
    degree = _degree(bounds[0], cut)
    if degree < 2:
        return None

    # F Fᴴ has the same values, and may have the shorter vectors.
    is_wide = rows.shape[0] < rows.shape[1]
    first = columns if is_wide else rows
    pairs = top_eigenpairs(
        partial(_chebyshev, first, _adjoint(first) * (4 / cut), degree),
        first.shape[1],
        count,
        model=np.empty(0, rows.dtype),
        tol=_TOL,
        block=_BLOCK,
        warn=False,
    )
    if not pairs.converged or pairs.values[0] > _MOST_RANGE * pairs.values[-1]:
        return None
    found = np.ascontiguousarray(pairs.vectors)
    if is_wide:
        found = columns @ found
        found /= np.linalg.norm(found, axis=0)
    return _checked(rows, found, filled, size, trace)


def _adjoint(matrix: Any) -> Any:
    return matrix.T.conj(copy=False)


def _by_length(rows: Any) -> np.ndarray:
    """The rows that have entries. In this order, the processor foresees their ends."""
    lengths = np.diff(rows.indptr)
    return np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]


def _hub_values(rows: Any, count: int) -> np.ndarray:
    """The squared singular values of the largest rows, falling."""
    energies = np.add.reduceat(squared_sizes(rows.data), rows.indptr[:-1])
    hubs = rows[np.argpartition(-energies, count)[:count]]
    return np.linalg.eigvalsh((hubs @ _adjoint(hubs)).toarray())[::-1]


def _degree(top: float, cut: float) -> int:
    """The highest at which the polynomial stays within the planned range."""
    if cut * _PLANNED_RANGE <= top:
        return 0
    growth = math.acosh(2 * top / cut - 1)
    return min(_MOST_DEGREE, int(math.acosh(_PLANNED_RANGE) / growth))


def _chebyshev(first: Any, second: Any, degree: int, block: np.ndarray) -> np.ndarray:
    """T(M/2 − 1) times a block, where M is `second` times `first`."""
    earlier = np.ascontiguousarray(block)
    present = second @ (first @ earlier) / 2 - earlier
    for _ in range(degree - 1):
        following = second @ (first @ present)
        following -= present
        following -= present
        following -= earlier
        earlier, present = present, following
    return present


def _checked(
    rows: Any, found: np.ndarray, filled: np.ndarray, size: int, trace: float
) -> Spectrum | None:
    """The Ritz pairs of Fᴴ F among these vectors, if their residuals are small."""
    product = _adjoint(rows) @ (rows @ found)
    # The mapping from the other side leaves them a little less than orthogonal.
    root = np.linalg.inv(np.linalg.cholesky(found.conj().T @ found, upper=True))
    ritz = Spectrum.of(root.conj().T @ (found.conj().T @ product) @ root)
    turn = root @ ritz.vectors
    found = found @ turn
    residuals = np.linalg.norm(product @ turn - found * ritz.values, axis=0)
    if not (residuals <= _ACCEPTED * ritz.values).all():
        return None
    if ritz.values[-2] <= (1 + _ACCEPTED) * ritz.values[-1]:
        return None
    vectors = np.zeros((size, found.shape[1]), found.dtype)
    vectors[filled] = found
    return Spectrum(ritz.values, vectors, trace)
