"""Steps on the layout of a result that only arrays, or only tensors, need."""

import numpy as np

from commonsvd.kernels.arrays import Array, is_tensor


def with_contiguous_rows(matrix: Array) -> Array:
    """A NumPy matrix in C order. A tensor stays as it is."""
    if is_tensor(matrix):
        return matrix
    return np.ascontiguousarray(matrix)


def with_conjugate_applied(array: Array) -> Array:
    """torch conjugates lazily, and such a tensor would refuse the user's `.numpy()`."""
    if is_tensor(array):
        return array.resolve_conj()
    return array


def without_gaps(matrix: Array) -> Array:
    """A NumPy matrix in C or Fortran order, for BLAS. A tensor stays as it is."""
    if is_tensor(matrix) or matrix.flags.forc:
        return matrix
    return np.ascontiguousarray(matrix)
