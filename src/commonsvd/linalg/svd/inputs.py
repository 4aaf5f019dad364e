"""A user's matrix or stack, opened as a source or an operator."""

import math
from typing import Any

from commonsvd.engine.checks import as_numbers, is_sparse
from commonsvd.engine.labels.containers import unwrapped
from commonsvd.engine.memory import require_memory
from commonsvd.engine.sources.dense import MatrixList
from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.resident import gathered, in_memory, is_worth_loading
from commonsvd.engine.sources.source import Source
from commonsvd.engine.sources.sparse import as_csr
from commonsvd.kernels.arrays import Array, is_tensor, namespace, needs_gradient
from commonsvd.linalg.products.function_operator import FunctionOperator, is_operator
from commonsvd.linalg.products.operators import DenseOperator, Operator
from commonsvd.linalg.products.sparse_operator import sparse_operator
from commonsvd.linalg.products.streamed_operator import SourceOperator


def open_matrix(A: Any, name: str = "A") -> tuple[Any, tuple[int, ...]]:
    """A source of known length or an operator, and the leading axes of a stack."""
    A = unwrapped(A, name)
    if is_sparse(A):
        rows = as_csr(A, name, allow_complex=True, merge=False)
        return sparse_operator(rows), ()
    if is_operator(A):
        return FunctionOperator(A, name), ()

    if isinstance(A, list | tuple):
        A = _from_list(A, name)
    shape = _whole_shape(A)
    stacked = shape[:-2]
    if len(stacked) > 1:  # a source has only one leading axis
        if isinstance(A, list | tuple):
            A = as_numbers(A, name)
        A = A.reshape(math.prod(stacked), *shape[-2:])

    source = as_source(A, name, 3 if stacked else 2, allow_complex=True)
    if source.length is None:
        source.require_repeatable("The SVD")
        source.length = source.reduce(lambda chunk: len(chunk.values), int.__add__)
    if stacked:
        return source, stacked
    return _loaded_if_small(source), ()


def _from_list(items: Any, name: str) -> Any:
    """One array or tensor, unless the items are arrays that can be read one by one."""
    if not (items and hasattr(items[0], "shape")):
        return as_numbers(items, name)
    if all(map(is_tensor, items)) and (needs_gradient(*items) or items[0].ndim > 2):
        checked = MatrixList(items, name).items
        return namespace(items[0]).stack(list(checked))
    return items


def _whole_shape(A: Any) -> tuple[int, ...]:
    """The shape with any leading axes; empty if it is not known before reading."""
    if isinstance(A, Source):
        return (A.length or 0, *A.item_shape)
    if isinstance(A, list | tuple):
        return (len(A), *A[0].shape)
    return tuple(getattr(A, "shape", ()))


def _loaded_if_small(source: Source) -> Source:
    if in_memory(source) is not None or source.needs_gradient:
        return source
    if not is_worth_loading(source):
        return source
    loaded = as_source(source.load(), source.name, 2, allow_complex=True)
    loaded.template = source.template
    loaded.labels = source.labels
    return loaded


def matrix_shape(matrix: Any) -> tuple[int, ...]:
    """The shape of an opened matrix, or of each one in a stack."""
    if isinstance(matrix, Operator):
        return matrix.shape
    return (matrix.length, *matrix.item_shape)[-2:]


def as_operator(matrix: Operator | Source) -> Operator:
    if isinstance(matrix, Operator):
        return matrix
    values = in_memory(matrix)
    if values is None:
        return SourceOperator(matrix)
    return DenseOperator(values, matrix.name)


def as_dense(matrix: Operator | Source, full_matrices: bool = False) -> Array:
    """The whole matrix, if it and its factors fit in memory."""
    shape = matrix_shape(matrix)
    # The matrix, its longer factor and a working copy of each; LAPACK's square arrays.
    values = 4 * math.prod(shape) + 5 * min(shape) ** 2
    remedy = "ask svd for a rank, to get only the largest values"
    if full_matrices:
        values += 2 * max(shape) ** 2
        remedy = "leave out full_matrices"
    require_memory(
        8 * values, f"The whole SVD of a {shape[0]}×{shape[1]} matrix", remedy
    )
    if isinstance(matrix, Source):
        return gathered(matrix)
    return matrix.unscaled()


def tracked_tensor(matrix: Any, stacked: tuple[int, ...]) -> Array | None:
    """The input as one tensor, if torch is recording its gradient."""
    if not (isinstance(matrix, Source) and matrix.needs_gradient):
        return None
    whole = matrix.map(lambda chunk: chunk.values, matrix.item_shape, check=False)
    return whole.reshape(*stacked, *matrix_shape(matrix))
