"""Kernel functions, and sums of them over fixed centres."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from commonsvd.engine.checks import is_sparse
from commonsvd.engine.settings import worth_compiling
from commonsvd.engine.sources.source import Source
from commonsvd.engine.threads import parallel_map
from commonsvd.engine.thresholds import EXPONENTIAL_SAVING
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import (
    Array,
    is_tensor,
    like,
    namespace,
    needs_gradient,
    numpy_dtype,
    to_numpy,
)
from commonsvd.linalg.products.dense import double, largest

NAMES = ("linear", "rbf", "poly", "polynomial", "sigmoid", "cosine", "precomputed")
TILE = 384  # a square of this side stays in cache
DEVICE_TILE = 8192
FAR = 1e6  # γ‖x‖² beyond which ‖x‖² + ‖y‖² − 2x·y loses too many digits


@dataclass(frozen=True, eq=False)
class Kernel:
    """A kernel with its parameters. `origin` is subtracted from rows where that leaves the result unchanged."""

    name: str | Callable[..., Any]
    gamma: float = 1.0
    degree: float = 3
    coef0: float = 1.0
    origin: np.ndarray | None = None

    @property
    def is_definite(self) -> bool:
        """Whether its matrices are known to have no negative eigenvalue."""
        whole_power = (
            self.name == "poly" and self.coef0 >= 0 and self.degree == int(self.degree)
        )
        return whole_power or self.name in ("linear", "rbf", "cosine")

    @property
    def allows_single(self) -> bool:
        """Whether its values may be computed in single precision, for rows of small `reach`."""
        return self.name == "rbf"

    def lift(self, rows: Any, right: bool = False) -> Any:
        """Rows in the form that `between` takes: for most kernels, one in which a dot product does nearly all."""
        rows = (
            rows.toarray()
            if is_sparse(rows) and (self.origin is not None or callable(self.name))
            else rows
        )
        rows = rows.astype(np.float64) if is_sparse(rows) else double(rows)
        if self.origin is not None and not (
            right and self.name == "linear"
        ):  # whose centres are directions
            rows = rows - like(self.origin, rows)
        with np.errstate(over="ignore"):
            if self.name == "rbf":
                rows = rows * math.sqrt(2 * self.gamma)
                halves = _squares(rows) / -2
                return _widened(
                    rows,
                    *(namespace(halves).ones_like(halves), halves)[
                        :: -1 if right else 1
                    ],
                )
        if self.name == "cosine":
            sizes = (
                abs(rows).max(axis=1).toarray()
                if is_sparse(rows)
                else namespace(rows).max(abs(rows), axis=1)
            )
            rows = rows / (sizes + (sizes == 0))[:, None]
            rows = rows / (_squares(rows) + (sizes == 0))[:, None] ** 0.5
            return rows.tocsr() if is_sparse(rows) else rows
        return (
            rows * self.gamma
            if self.name in ("poly", "sigmoid") and not right
            else rows
        )

    def between(self, left: Any, right: Any, compiled: bool = False) -> Array:
        """The matrix for lifted rows, in their precision."""
        if callable(self.name):
            if needs_gradient(left):
                raise InputError(
                    "your own kernel is given NumPy arrays, so torch cannot differentiate it: "
                    'pass X.detach(), or compute its values in torch and use kernel="precomputed"'
                )
            values = like(self.name(to_numpy(left), to_numpy(right)), left)
        elif self.name == "rbf":
            return exponential(gaussian_exponents(left, right), compiled)
        else:
            with np.errstate(all="ignore"):
                values = self._of_products(_products(left, right))
        return (
            self._checked(values)
            if self.name != "linear" and self.name != "cosine"
            else values
        )

    def _checked(self, values: Array) -> Array:
        if not math.isfinite(largest(_detached(values))):
            remedy = (
                "check the function"
                if callable(self.name)
                else "lower gamma, or use a whole degree"
            )
            raise InputError(
                f"the kernel gives NaN or infinity on these rows: {remedy}"
            )
        return values

    def diagonal(self, rows: Any) -> Array:
        """k(x, x) for each row, for a definite kernel."""
        if self.name == "poly":
            with np.errstate(over="ignore"):
                return self._checked(
                    self._of_products(
                        _squares(self.lift(rows, right=True)) * self.gamma
                    )
                )
        return like(
            np.ones(rows.shape[0]), np.empty(0) if is_sparse(rows) else rows, np.float64
        )

    def magnification(self, lifted: Any) -> float:
        """How many roundings of its own size a value can be off by, for lifted rows."""
        if self.name != "rbf":
            return self.degree if self.name == "poly" else 1.0
        # An exponent is a sum of terms as large as the reach, or else comes from differences of rounded rows.
        farthest = reach(lifted)
        return min(farthest, FAR) + math.sqrt(farthest)

    def _of_products(self, products: Array) -> Array:
        if self.name in ("linear", "cosine"):
            return products
        products += self.coef0
        if self.name == "sigmoid":
            return namespace(products).tanh(products)
        if self.degree not in range(2, 9):
            return products**self.degree
        power = products * products  # a general power is twenty times slower
        for _ in range(int(self.degree) - 2):
            power *= products
        return power


def is_long_job(entries: float) -> bool:
    """Whether so many kernel values repay loading the compiled exponential."""
    return entries > 4e6 and worth_compiling(entries * EXPONENTIAL_SAVING)


def _detached(values: Any) -> Any:
    return values.detach() if is_tensor(values) else values


def _squares(rows: Any) -> Array:
    return (rows * rows).sum(1)


def _widened(rows: Any, *columns: Array) -> Any:
    if is_sparse(rows):
        from scipy.sparse import hstack

        return hstack([rows, np.stack(columns, axis=1)], format="csr")
    return namespace(rows).concat(
        [rows, *(column[:, None] for column in columns)], axis=1
    )


def _products(left: Any, right: Any) -> Array:
    products = left @ right.T
    return products.toarray() if is_sparse(products) else products


def reach(lifted: Any) -> float:
    """The largest γ‖x‖² among rows lifted for the Gaussian kernel, or one if that is more."""
    return largest(
        lifted[:, -2:].toarray() if is_sparse(lifted) else _detached(lifted)[:, -2:]
    )


def gaussian_exponents(left: Any, right: Any) -> Array:
    """−γ‖x − y‖² for rows lifted for the Gaussian kernel."""
    # Single precision is chosen only for rows that are known to be near.
    if numpy_dtype(left) == np.float32 or (
        min(far := (reach(left), reach(right))) < FAR and max(far) < 1e300
    ):
        return _products(left, right)
    return squared_distances(left[:, :-2], right[:, :-2]) / -2


def squared_distances(left: Any, right: Any) -> Array:
    """From the rows' differences, which lose nothing to their distance from the origin."""
    if is_tensor(left):
        distances = sys.modules["torch"].cdist(
            left, right, compute_mode="donot_use_mm_for_euclid_dist"
        )
        return (
            distances.clamp(max=1e154) ** 2
        )  # an infinite one would make the gradient NaN
    from scipy.spatial.distance import cdist

    return cdist(
        *(side.toarray() if is_sparse(side) else side for side in (left, right)),
        "sqeuclidean",
    )


def exponential(exponents: Array, compiled: bool) -> Array:
    """In place."""
    if is_tensor(exponents):
        return exponents.exp_()
    if compiled and exponents.flags.c_contiguous:
        from commonsvd.kernels.cpu.elementary import decay

        decay(exponents)
        return exponents
    return np.exp(exponents, out=exponents)


def blockwise(
    function: Callable[..., Any], parameters: dict[str, Any], row: np.ndarray
) -> Callable[..., Any]:
    """A user's kernel as a function of two blocks of rows, whether it was written for blocks or for two rows."""

    def for_blocks(left: np.ndarray, right: np.ndarray) -> Any:
        return function(left, right, **parameters)

    def for_rows(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        values = np.array(
            [[function(x, y, **parameters) for y in right] for x in left],
            dtype=np.float64,
        )
        if values.size != len(left) * len(right):
            raise InputError(
                "the kernel must return one number for two rows, or a matrix for two blocks of rows"
            )
        return values.reshape(len(left), len(right))

    shape = (
        (4, 5) if len(row) in (2, 3) else (2, 3)
    )  # unlike the width, so that nothing broadcasts by accident
    try:
        takes_blocks = (
            np.shape(for_blocks(*(np.tile(row, (count, 1)) for count in shape)))
            == shape
        )
    except (ValueError, TypeError, IndexError):
        takes_blocks = False
    return for_blocks if takes_blocks else for_rows


@dataclass(frozen=True, eq=False)
class Expansion:
    """The functions x ↦ Σ_j k(x, centres[j]) coefficients[j] − offset. Precomputed kernels have no centres."""

    kernel: Kernel
    centres: Any
    coefficients: np.ndarray
    offset: np.ndarray

    def __call__(
        self, rows: Source | Any, dtype: Any = None, single: bool = False
    ) -> Array:
        """The values for a source's rows, or for those of a checked CSR matrix. `single` rounds the kernel's values."""
        count = rows.length or 0 if isinstance(rows, Source) else rows.shape[0]
        centres = (
            None if self.centres is None else self.kernel.lift(self.centres, right=True)
        )

        centres = (
            centres.astype(np.float32) if single and centres is not None else centres
        )
        compiled = is_long_job(count * len(self.coefficients))

        def evaluate(values: Any) -> Array:
            return self.of_block(values, centres, compiled)

        if isinstance(rows, Source):
            chunk_bytes = (
                TILE
                * rows.item_shape[0]
                * rows.dtype.itemsize
                * max(1, 2048 // len(self.coefficients))
            )
            shape = self.offset.shape
            return rows.map(
                lambda chunk: evaluate(chunk.values),
                shape,
                dtype=dtype,
                chunk_bytes=chunk_bytes,
            )
        parts = parallel_map(
            lambda start: evaluate(rows[start : start + TILE]), range(0, count, TILE)
        )
        return np.concatenate(parts, dtype=dtype or rows.dtype)

    def of_block(self, rows: Any, centres: Any, compiled: bool) -> Array:
        precision = np.float64 if centres is None else centres.dtype
        model = np.empty(0) if is_sparse(rows) else like(np.empty(0), rows, precision)
        weights, offset = like(self.coefficients, model), like(self.offset, model)
        if centres is None:
            return (rows if is_sparse(rows) else double(rows)) @ weights - offset
        left = self.kernel.lift(rows)
        left = left if is_sparse(left) else like(left, model)
        if is_tensor(model):
            centres = like(centres.toarray() if is_sparse(centres) else centres, model)
        step = max(
            64, (DEVICE_TILE if is_tensor(model) else TILE) ** 2 // left.shape[0]
        )
        starts = range(0, len(weights), step)
        return (
            sum(
                self.kernel.between(left, centres[at : at + step], compiled)
                @ weights[at : at + step]
                for at in starts
            )
            - offset
        )
