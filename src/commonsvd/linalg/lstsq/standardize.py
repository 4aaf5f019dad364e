"""Columns in units of their own standard deviation."""

from typing import Any

import numpy as np

from commonsvd.engine.checks import as_array, is_sparse
from commonsvd.engine.sources.sparse import as_csr
from commonsvd.linalg.lstsq.scaling import column_scales
from commonsvd.linalg.products.sparse_operator import column_means, split_shift


def standardized(values: Any, name: str) -> Any:
    """Each column over its standard deviation (n − 1).

    Dense ones are also centred, and constant ones become zero.
    """
    if not is_sparse(values):
        matrix = as_array(values, name, 2)
        centred = matrix - matrix[0]  # exact zeros for a constant column
        centred = centred * column_scales(centred)
        centred -= centred.mean(axis=0)
        factors = _inverse_deviations(np.square(centred).sum(axis=0), len(matrix))
        return (centred * factors).astype(matrix.dtype)

    rows = as_csr(values, name)
    rows, mean = split_shift(rows, column_means(rows, None))
    scales = column_scales(abs(rows).max(axis=0).toarray()[None])
    rows = rows * scales
    squares = (rows * rows).sum(axis=0) - rows.shape[0] * (mean * scales) ** 2
    return (rows * _inverse_deviations(squares, rows.shape[0])).tocsr()


def _inverse_deviations(squares: np.ndarray, count: int) -> np.ndarray:
    """From the columns' centred sums of squares; zero where those are."""
    zeros = np.zeros(len(squares))
    return np.sqrt(np.divide(count - 1, squares, out=zeros, where=squares > 0))
