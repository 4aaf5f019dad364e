"""Kernel functions, and sums of them over fixed centres.

A kernel is evaluated in two steps. `Kernel.lift` prepares the rows of each side once,
so that `Kernel.between` needs little more than a matrix product for each tile.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from commonsvd.engine.checks import is_sparse
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.engine.threads import parallel_map
from commonsvd.engine.tile_passes import is_long_job, placed_beside
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import (
    Array,
    double,
    like,
    namespace,
    needs_gradient,
    numpy_dtype,
    to_numpy,
)
from commonsvd.kernels.pairwise import (
    TILE,
    exponential,
    squared_distances,
    tile_side,
    untracked,
)
from commonsvd.linalg.products.dense import largest

NAMES = ("linear", "rbf", "poly", "polynomial", "sigmoid", "cosine", "precomputed")

_FAR = 1e6  # γ‖x‖² beyond which ‖x‖² + ‖y‖² − 2x·y loses too many digits
_NEAR_OVERFLOW = 1e300  # γ‖x‖² beyond which that sum may overflow
_MULTIPLIED_DEGREES = range(2, 9)  # a general power is twenty times slower
_FEW_CENTRES = 2048  # with fewer, a chunk takes more rows, to keep its work alike
_LEAST_CENTRES_A_STEP = 64  # narrower products waste the time of their calls


@dataclass(frozen=True, eq=False)
class Kernel:
    """A kernel with its parameters.

    `origin` is subtracted from rows where that leaves the result unchanged.
    """

    name: str | Callable[..., Any]
    gamma: float = 1.0
    degree: float = 3
    coef0: float = 1.0
    origin: np.ndarray | None = None

    @property
    def is_definite(self) -> bool:
        """Whether its matrices are known to have no negative eigenvalue."""
        if self.name == "poly":
            return self.coef0 >= 0 and self.degree == int(self.degree)
        return self.name in ("linear", "rbf", "cosine")

    @property
    def allows_single(self) -> bool:
        """Whether single precision serves, for rows of small `largest_exponent`."""
        return self.name == "rbf"

    def lift(self, rows: Any, right: bool = False) -> Any:
        """Rows in the form that `between` takes on its left or `right` side."""
        if self.origin is not None or callable(self.name):
            rows = filled_in(rows)
        rows = in_double(rows)

        # The centres of a linear kernel are directions, which no origin moves.
        are_directions = right and self.name == "linear"
        if self.origin is not None and not are_directions:
            rows = rows - like(self.origin, rows)

        if self.name == "rbf":
            return _gaussian_lift(rows, self.gamma, right)
        if self.name == "cosine":
            return _unit_rows(rows)
        if self.name in ("poly", "sigmoid") and not right:
            return rows * self.gamma
        return rows

    def between(self, left: Any, right: Any, compiled: bool = False) -> Array:
        """The matrix for lifted rows, in their precision."""
        if callable(self.name):
            if needs_gradient(left):
                raise InputError(
                    "your own kernel is given NumPy arrays, so torch cannot "
                    "differentiate it: pass X.detach(), or compute its values in "
                    'torch and use kernel="precomputed"'
                )
            values = self.name(to_numpy(left), to_numpy(right))
            return self._checked(like(values, left))
        if self.name == "rbf":
            return exponential(gaussian_exponents(left, right), compiled)

        with np.errstate(all="ignore"):
            values = self._of_products(_dot_products(left, right))
        if self.name in ("linear", "cosine"):
            return values
        return self._checked(values)

    def diagonal(self, rows: Any) -> Array:
        """k(x, x) for each row, for a definite kernel."""
        if self.name != "poly":
            return like(np.ones(rows.shape[0]), dense_model(rows), np.float64)
        with np.errstate(over="ignore"):
            products = _squared_norms(self.lift(rows, right=True)) * self.gamma
            return self._checked(self._of_products(products))

    def magnification(self, lifted: Any) -> float:
        """How many roundings of its own size a value can be off by, for lifted rows."""
        if self.name == "poly":
            return self.degree
        if self.name != "rbf":
            return 1.0
        # An exponent is a sum of terms as large as the farthest row's, or else comes
        # from differences of rounded rows.
        farthest = largest_exponent(lifted)
        return min(farthest, _FAR) + math.sqrt(farthest)

    def _checked(self, values: Array) -> Array:
        """The values, if they are finite."""
        if math.isfinite(largest(untracked(values))):
            return values
        remedy = "lower gamma, or use a whole degree"
        if callable(self.name):
            remedy = "check the function"
        raise InputError(f"the kernel gives NaN or infinity on these rows: {remedy}")

    def _of_products(self, products: Array) -> Array:
        """The kernel's values from the lifted rows' dot products, which it spoils."""
        if self.name in ("linear", "cosine"):
            return products
        products += self.coef0
        if self.name == "sigmoid":
            return namespace(products).tanh(products)
        if self.degree not in _MULTIPLIED_DEGREES:
            return products**self.degree
        power = products * products
        for _ in range(int(self.degree) - 2):
            power *= products
        return power


def filled_in(rows: Any) -> Array:
    """Dense rows as they are, and sparse ones with their zeros."""
    return rows.toarray() if is_sparse(rows) else rows


def in_double(rows: Any) -> Any:
    """Dense or sparse rows in double precision."""
    return rows.astype(np.float64) if is_sparse(rows) else double(rows)


def dense_model(rows: Any) -> Array:
    """A dense array of the library, and on the device, that results for rows take."""
    return np.empty(0) if is_sparse(rows) else rows


def _squared_norms(rows: Any) -> Array:
    return (rows * rows).sum(1)


def _dot_products(left: Any, right: Any) -> Array:
    return filled_in(left @ right.T)


def _unit_rows(rows: Any) -> Any:
    """Each row over its norm. Rows of zeros stay so."""
    if is_sparse(rows):
        peaks = abs(rows).max(axis=1).toarray()
    else:
        peaks = namespace(rows).max(abs(rows), axis=1)
    is_zero = peaks == 0
    rows = rows / (peaks + is_zero)[:, None]  # so that the squares stay in range
    rows = rows / (_squared_norms(rows) + is_zero)[:, None] ** 0.5
    return rows.tocsr() if is_sparse(rows) else rows


def _gaussian_lift(rows: Any, gamma: float, right: bool) -> Any:
    """[√(2γ) x, 1, −γ‖x‖²], with the last two swapped on the right side.

    The dot product of a left and a right row is then −γ‖x − y‖².
    """
    with np.errstate(over="ignore"):
        rows = rows * math.sqrt(2 * gamma)
        exponents = _squared_norms(rows) / -2
    ones = namespace(exponents).ones_like(exponents)
    columns = [exponents, ones] if right else [ones, exponents]
    if is_sparse(rows):
        from scipy.sparse import hstack

        return hstack([rows, np.stack(columns, axis=1)], format="csr")
    parts = [rows, columns[0][:, None], columns[1][:, None]]
    return namespace(rows).concat(parts, axis=1)


def largest_exponent(lifted: Any) -> float:
    """The largest γ‖x‖² among rows lifted for the Gaussian kernel, and at least one."""
    return largest(filled_in(untracked(lifted)[:, -2:]))


def gaussian_exponents(left: Any, right: Any) -> Array:
    """−γ‖x − y‖² for rows lifted for the Gaussian kernel."""
    # Single precision is chosen only for rows that are known to be near.
    if numpy_dtype(left) == np.float32:
        return _dot_products(left, right)
    extremes = (largest_exponent(left), largest_exponent(right))
    if min(extremes) < _FAR and max(extremes) < _NEAR_OVERFLOW:
        return _dot_products(left, right)
    return squared_distances(filled_in(left[:, :-2]), filled_in(right[:, :-2])) / -2


def blockwise(
    function: Callable[..., Any], parameters: dict[str, Any], row: np.ndarray
) -> Callable[..., Any]:
    """A user's kernel as a function of two blocks of rows.

    It may be written for blocks or for two rows: a call on copies of `row` tells which.
    """

    def for_blocks(left: np.ndarray, right: np.ndarray) -> Any:
        return function(left, right, **parameters)

    def for_rows(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        table = [[function(x, y, **parameters) for y in right] for x in left]
        values = np.array(table, dtype=np.float64)
        if values.size != len(left) * len(right):
            raise InputError(
                "the kernel must return one number for two rows, "
                "or a matrix for two blocks of rows"
            )
        return values.reshape(len(left), len(right))

    # Unlike the width, so that nothing broadcasts by accident.
    shape = (4, 5) if len(row) in (2, 3) else (2, 3)
    left, right = (np.tile(row, (count, 1)) for count in shape)
    try:
        takes_blocks = np.shape(for_blocks(left, right)) == shape
    except (ValueError, TypeError, IndexError):
        takes_blocks = False
    return for_blocks if takes_blocks else for_rows


@dataclass(frozen=True, eq=False)
class Expansion:
    """The functions x ↦ Σ_j k(x, centres[j]) coefficients[j] − offset.

    Precomputed kernels have no centres.
    """

    kernel: Kernel
    centres: Any
    coefficients: np.ndarray
    offset: np.ndarray

    def __call__(
        self, rows: Source | Any, dtype: Any = None, single: bool = False
    ) -> Array:
        """The values for a source's rows, or for those of a checked CSR matrix.

        `single` computes the kernel's values in single precision.
        """
        centres = None
        if self.centres is not None:
            centres = self.kernel.lift(self.centres, right=True)
            if single:
                centres = centres.astype(np.float32)
        if isinstance(rows, Source):
            return self._of_source(rows, centres, dtype)
        return self._of_sparse(rows, centres, dtype)

    def _of_source(self, source: Source, centres: Any, dtype: Any) -> Array:
        terms = len(self.coefficients)
        compiled = is_long_job((source.length or 0) * terms)

        def of_chunk(chunk: Chunk) -> Array:
            return self.of_block(chunk.values, centres, compiled)

        chunk_rows = TILE * max(1, _FEW_CENTRES // terms)
        chunk_bytes = chunk_rows * row_bytes(source)
        return source.map(
            of_chunk, self.offset.shape, dtype=dtype, chunk_bytes=chunk_bytes
        )

    def _of_sparse(self, rows: Any, centres: Any, dtype: Any) -> np.ndarray:
        count = rows.shape[0]
        compiled = is_long_job(count * len(self.coefficients))

        def of_strip(start: int) -> Array:
            return self.of_block(rows[start : start + TILE], centres, compiled)

        parts = parallel_map(of_strip, range(0, count, TILE))
        return np.concatenate(parts, dtype=dtype or rows.dtype)

    def of_block(self, rows: Any, centres: Any, compiled: bool) -> Array:
        """The values for rows in memory, in the precision of the lifted `centres`."""
        model = np.empty(0)
        if not is_sparse(rows):
            precision = np.float64 if centres is None else centres.dtype
            model = like(model, rows, precision)
        weights = like(self.coefficients, model)
        offset = like(self.offset, model)
        if centres is None:
            values = rows if is_sparse(rows) else double(rows)
            return values @ weights - offset

        left = self.kernel.lift(rows)
        if not is_sparse(left):
            left = like(left, model)
        centres = placed_beside(centres, model)

        step = max(_LEAST_CENTRES_A_STEP, tile_side(model) ** 2 // left.shape[0])
        total: Array = 0
        for start in range(0, len(weights), step):
            part = slice(start, start + step)
            tile = self.kernel.between(left, centres[part], compiled)
            total = total + tile @ weights[part]
        return total - offset


def row_bytes(source: Source) -> int:
    """The size of one of a table's rows."""
    return source.item_shape[0] * source.dtype.itemsize


def table_shape(rows: Source | Any) -> tuple[int, int]:
    """The shape of a source of known length, or of a CSR matrix."""
    if isinstance(rows, Source):
        return rows.length or 0, rows.item_shape[0]
    return rows.shape
