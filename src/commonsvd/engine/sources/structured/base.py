"""What sparse and factored sets have in common: each matrix is a product Xᴴ Y.

X is the left factor's adjoint, or picks the rows of a sparse matrix that have entries.
Y is the right factor, or those rows. All X stacked are "the rows of side 0", and all Y
those of side 1.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from commonsvd.engine.checks import is_sparse
from commonsvd.engine.sources.ragged import require_shared
from commonsvd.engine.sources.source import CHUNK_BYTES, Piece, Source
from commonsvd.engine.threads import ordered_map
from commonsvd.engine.thresholds import FILLED_MATRIX_VALUES
from commonsvd.errors import InputError
from commonsvd.kernels.power_sums import Power

_RUN_VALUES = CHUNK_BYTES // 8


class Run(NamedTuple):
    """Matrices that each have `height` of the stacked rows."""

    places: np.ndarray  # in the set
    rows: slice
    height: int

    def stacked(self, rows: np.ndarray) -> np.ndarray:
        """The run's own rows as one matrix for each of its matrices."""
        return rows.reshape(len(self.places), self.height, rows.shape[1])


class SideSum(Protocol):
    """L or R as Fᴴ F, for rows F that are never all formed."""

    def times(self, block: np.ndarray) -> np.ndarray: ...

    def row_blocks(self) -> Iterable[Any]:
        """F, some rows at a time. They may be sparse."""


class Terms(Protocol):
    """Each matrix's term of L and of R, in units of 2^exponents."""

    traces: np.ndarray
    exponents: np.ndarray

    def summed(self, side: int, roots: np.ndarray) -> SideSum:
        """The sum of the terms, each times the square of its root."""


class StructuredSource(Source, ABC):
    """Matrix k is 2^`exponents[k]` Xᴴ Y, so that X and Y are of a moderate size.

    Products are in those units. For a method that knows no better, chunks are formed
    one at a time, unless the matrices are too large for that.
    """

    kind: str  # in messages
    block: int  # the vectors that an iteration should multiply at once
    exponents: np.ndarray
    runs: list[Run]

    def __init__(
        self,
        name: str,
        shapes: Sequence[tuple[int, ...]],
        dtype: np.dtype,
        side: int | None,
    ) -> None:
        first = shapes[0]
        for place, shape in enumerate(shapes):
            if side is not None:
                require_shared(shape, first, side, f"{name}[{place}]", name)
            elif shape != first:
                raise InputError(
                    f"{name}[{place}] has shape {shape} but {name}[0] has {first}: "
                    "give them one shape"
                )
        if side is not None and len(set(shapes)) > 1:
            self.free_axis = 1 - side
            self.lengths = [shape[1 - side] for shape in shapes]
        super().__init__(name, len(shapes), max(shapes), dtype)

    @property
    @abstractmethod
    def norms(self) -> np.ndarray:
        """Each ‖Xᴴ Y‖²."""

    @abstractmethod
    def needs_double(self, p: Any = 1.0) -> bool:
        """Whether single precision is too coarse for terms at this power."""

    @abstractmethod
    def takes_power(self, p: Any) -> bool:
        """Whether `terms` can do without forming the matrices."""

    @abstractmethod
    def terms(self, p: Power, exponents: np.ndarray) -> Terms:
        """Those of the matrices 2^exponents Xᴴ Y."""

    @abstractmethod
    def rows(self, side: int, run: Run) -> Any:
        """A run's part of the rows of one side."""

    @abstractmethod
    def factors(self, place: int) -> tuple[Any, Any]:
        """X and Y of one matrix."""

    @abstractmethod
    def image(self, side: int, vectors: np.ndarray) -> np.ndarray:
        """The rows of one side times these vectors."""

    @abstractmethod
    def adjoint_image(self, side: int, values: np.ndarray) -> np.ndarray:
        """The adjoint of `image`."""

    @abstractmethod
    def sum_along(self, side: int, image: np.ndarray, roots: np.ndarray) -> np.ndarray:
        """Wᴴ L W or Wᴴ R W at p = 1, for the vectors W that have this image.

        Each matrix is multiplied by its root.
        """

    @property
    def rank_bound(self) -> float:
        return self.runs[-1].rows.stop

    @property
    def work_dtype(self) -> np.dtype:
        """That of the products."""
        if self.is_single and self.needs_double():
            return self.widened().dtype
        return self.dtype

    def narrowed(self) -> Self:
        """The same set with products in single precision, where that is faster."""
        return self

    def coefficients(self, U: Any, V: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The places of some matrices and their Uᴴ Xᴴ Y V, until all have come.

        A side that is None is left as it is.
        """
        dtype = self.work_dtype
        U, V = (None if side is None else side.astype(dtype) for side in (U, V))

        def of_run(run: Run) -> tuple[np.ndarray, np.ndarray]:
            left = run.stacked(self.rows(0, run) @ U)
            right = run.stacked(self.rows(1, run) @ V)
            return run.places, left.mT.conj() @ right

        def of_matrix(place: int) -> tuple[np.ndarray, np.ndarray]:
            left, right = self.factors(place)
            left = left if U is None else left @ U
            right = right if V is None else right @ V
            return np.array([place]), (left.T.conj() @ right)[None]

        if U is None or V is None:
            return ordered_map(of_matrix, range(len(self.exponents)))
        return ordered_map(of_run, self.runs)

    def in_data_units(self, places: np.ndarray, values: np.ndarray) -> np.ndarray:
        """A stack of products with these matrices, in the set's own units and dtype."""
        exponents = self.exponents[places, None, None]
        if exponents.any():
            half = exponents // 2  # the whole power may overflow
            values = values * 2.0**half * 2.0 ** (exponents - half)
        return values.astype(self.dtype, copy=False)

    def require_formable(self, reason: str, remedy: str) -> None:
        n, m = self.item_shape
        if n * m > FILLED_MATRIX_VALUES:
            raise InputError(
                f"{reason} needs each matrix in full, and the {self.kind} matrices of "
                f"{self.name} are too large for that at {n}×{m}: {remedy}"
            )

    def require_dense_chunks(self) -> None:
        self.require_formable(
            "This", "pass their coefficients, from csvd(A, rank=…).transform(A)"
        )

    def pieces(self, count: int) -> Iterator[Piece]:
        self.require_dense_chunks()
        length = len(self.exponents)
        if self.free_axis is not None:
            count = 1
        for start in range(0, length, count):
            stop = min(start + count, length)
            yield start, stop, partial(self._formed, np.arange(start, stop))

    def _formed(self, places: np.ndarray) -> np.ndarray:
        matrices = []
        for place in places:
            left, right = self.factors(place)
            product = left.T.conj() @ right
            matrices.append(product.toarray() if is_sparse(product) else product)
        return self.in_data_units(places, np.stack(matrices))


def runs_of(heights: list[int], shapes: Sequence[tuple[int, ...]]) -> list[Run]:
    """Runs of about a chunk's size, each of matrices that agree in height and shape."""
    kinds = list(zip(heights, shapes, strict=True))
    order = sorted(range(len(kinds)), key=kinds.__getitem__)
    runs = []
    start = 0
    for (height, shape), group in itertools.groupby(order, kinds.__getitem__):
        places = np.fromiter(group, np.intp)
        count = math.ceil(len(places) * max(1, height) * max(shape) / _RUN_VALUES)
        for part in np.array_split(places, min(count, len(places))):
            stop = start + len(part) * height
            runs.append(Run(part, slice(start, stop), height))
            start = stop
    return runs
