"""The smallest calls that need the same compiled kernels as a large job."""

import numpy as np

from commonsvd.kernels import pairwise, products, row_sums
from commonsvd.kernels.power_sums import power_sums


def _one_matrix(shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    return np.eye(*shape, dtype=dtype)[None]


def set_sums(shape: tuple[int, int], dtype: np.dtype, p: float) -> None:
    power_sums(_one_matrix(shape, dtype), None, p, compiled=True)


def set_products(shape: tuple[int, int], dtype: np.dtype) -> None:
    left, right = (np.eye(side, 2) for side in shape)
    products.two_sided(left, _one_matrix(shape, dtype), right, compiled=True)
    products.kept_norms(left, _one_matrix(shape, dtype), right, compiled=True)


def filter_sums() -> None:
    from commonsvd.kernels.cpu.vector.filter_sums import pham_sums

    matrices = _one_matrix((2, 2), np.dtype(float))
    pham_sums(np.eye(2), matrices, np.ones(1))
    products.two_sided(np.eye(2), matrices, np.eye(2), compiled=True)


def row_scatter(dtype: np.dtype) -> None:
    row_sums.shifted_sums(np.eye(2, dtype=dtype), np.zeros(2, dtype), compiled=True)


def thin_products(dtype: np.dtype) -> None:
    from commonsvd.kernels.cpu.vector.thin_products import normal_product

    normal_product(np.eye(2, dtype=dtype), np.eye(2, dtype=dtype))
    row_scatter(dtype)


def exponential() -> None:
    from commonsvd.kernels.cpu.vector import gaussian_products

    for dtype in (np.float32, np.float64):
        pairwise.exponential(np.zeros((2, 2), dtype), compiled=True)
    rows = np.zeros((2, 2), np.float32)
    columns = gaussian_products.by_columns(rows)
    gaussian_products.strip_products(rows, columns, columns, 0)
