"""From matrices to their coefficients in a basis, and back."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np

from commonsvd.basis.model.empty import no_coefficients, only_the_mean
from commonsvd.basis.model.means import minus
from commonsvd.basis.model.passes import products_compiled
from commonsvd.basis.model.structured import stays_structured
from commonsvd.basis.model.whitening import Whitening
from commonsvd.engine.checks import as_array, is_sparse
from commonsvd.engine.labels.containers import unwrapped
from commonsvd.engine.labels.matching import NOTHING, Expected, matched
from commonsvd.engine.memory import require_memory
from commonsvd.engine.sources.inputs import is_one_item, is_small_array
from commonsvd.engine.sources.matrix_sets import matrix_source
from commonsvd.engine.sources.source import CHUNK_BYTES, Chunk, Source
from commonsvd.engine.sources.structured.base import StructuredSource
from commonsvd.engine.threads import for_user
from commonsvd.engine.thresholds import FILLED_MATRIX_VALUES
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import (
    Array,
    double,
    is_complex,
    like,
    namespace,
    to_numpy,
)
from commonsvd.kernels.products import two_sided


@dataclass(frozen=True)
class Transform:
    """A basis's transform or its inverse. A side without vectors is left as it is.

    `expected` holds the labels of the matrices.
    """

    U: Array | None
    V: Array | None
    mean: np.ndarray | None
    whitening: Whitening | None
    expected: Expected
    inverse: bool = False

    def __call__(self, data: Any) -> Array:
        """The result for a set, or for one matrix."""
        name = "C" if self.inverse else "A"
        if self._is_empty and self.inverse:
            return only_the_mean(self.U, self.V, self.mean, data)
        if self._can_multiply_directly(data):
            A = as_array(data, name, (2, 3))
            U = like(self.U, A)
            V = like(self.V, A)
            return U @ A @ V.T if self.inverse else U.T @ A @ V

        if not is_one_item(unwrapped(data, name), 2):
            return self._map(self.read(data, name))

        matrix = unwrapped(matched(data, name, self._labels), name)
        if hasattr(matrix, "reshape") and not is_sparse(matrix):
            set_of_one = matrix[None]
        else:
            set_of_one = [matrix]
        return self._map(self.read(set_of_one, name))[0]

    def stream(self, data: Any) -> Iterator[Array]:
        """The result a chunk at a time."""
        if self._is_empty:
            return iter([self(data)])
        source = self.read(data, "A").unpadded()
        if self._keeps_structure(source):  # the coefficients are few
            results = self._map(source)
            if isinstance(results, list):
                return (result[None] for result in results)
            return iter([results])
        if source.needs_gradient:  # the graph holds all of it anyway
            return iter(source.parts_with_gradient(self._on_chunks(source)))
        return for_user(self._parts(source))

    def read(self, data: Any, name: str) -> Source:
        """The input as a source: checked, in the basis's order, complex if that is."""
        source = matrix_source(data, name, expected=self._labels, side=self._only_side)
        self._require_shape(source)
        if self.inverse:
            self._require_room_for_one(source)
        if is_complex(self.V if self.U is None else self.U):
            return source.promoted(np.complex64)
        return source

    @property
    def _is_empty(self) -> bool:
        return any(side is not None and 0 in side.shape for side in (self.U, self.V))

    @property
    def _labels(self) -> Expected:
        return NOTHING if self.inverse else self.expected

    @property
    def _only_side(self) -> int | None:
        """The side that the matrices share, if the other may have any length."""
        if self.mean is not None or self.whitening is not None:
            return None
        if self.U is None:
            return 1
        return 0 if self.V is None else None

    def _shapes(self, given: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
        """Of an input and of its result. A free side has its length in `given`."""
        if self.mean is not None:
            given = self.mean.shape
        elif self.whitening is not None:
            given = tuple(map(len, self.whitening))
        n, r = (given[0],) * 2 if self.U is None else self.U.shape
        m, s = (given[1],) * 2 if self.V is None else self.V.shape
        return ((r, s), (n, m)) if self.inverse else ((n, m), (r, s))

    def _require_shape(self, source: Source) -> None:
        expected, _ = self._shapes(source.item_shape)
        if source.item_shape != expected:
            kind = "coefficients" if self.inverse else "matrices"
            raise InputError(
                f"{source.name} holds matrices of shape {source.item_shape}, "
                f"and this basis takes {kind} of {expected}"
            )

    def _require_room_for_one(self, source: Source) -> None:
        _, (n, m) = self._shapes(source.item_shape)
        require_memory(
            n * m * source.dtype.itemsize,
            f"Each {n}×{m} matrix",
            "keep it as a product, of basis.U @ C[k] and basis.V.T",
        )

    def _can_multiply_directly(self, data: Any) -> bool:
        """Whether two plain products will do, without the overhead of a source."""
        if self.whitening is not None or self.mean is not None:
            return False
        if self.U is None or self.V is None or is_complex(self.U):
            return False
        if self.inverse and len(self.U) * len(self.V) > FILLED_MATRIX_VALUES:
            return False
        return is_small_array(data, 3) and data.shape[-2:] == self._shapes(())[0]

    def _map(self, source: Source) -> Array:
        if self._is_empty:
            return no_coefficients(self.U, self.V, source)
        if self._keeps_structure(source):
            return self._map_structured(source)
        if source.free_axis is not None:
            return self._map_ragged(source.unpadded())
        _, shape = self._shapes(source.item_shape)
        function = self._on_chunks(source)
        chunk_bytes = self._chunk_bytes(source)
        return source.map(function, shape, chunk_bytes=chunk_bytes, check=False)

    def _keeps_structure(self, source: Source) -> TypeGuard[StructuredSource]:
        return not self.inverse and stays_structured(source, self)

    def _map_structured(self, source: StructuredSource) -> Array:
        count = len(source.exponents)
        _, shape = self._shapes(source.item_shape)
        size = count * math.prod(shape) * source.dtype.itemsize
        require_memory(size, "The result", "work on a part at a time")
        is_ragged = source.free_axis is not None
        results: Any = [None] * count
        if not is_ragged:
            results = np.empty((count, *shape), source.dtype)
        for places, part in source.coefficients(*self._factors()):
            part = source.in_data_units(places, part)
            if is_ragged:
                results[places[0]] = source.result(part[0])
            else:
                results[places] = part
        return results if is_ragged else source.result(results)

    def _map_ragged(self, source: Source) -> Array:
        """A list of the results; or one array, if they prove to have one shape."""
        if source.needs_gradient:
            parts = source.parts_with_gradient(self._on_chunks(source))
        else:
            parts = [source.result(part) for part in self._parts(source)]
        if len({part.shape[1:] for part in parts}) == 1:
            return namespace(parts[0]).concat(parts)
        return [matrix for part in parts for matrix in part]

    def _parts(self, source: Source) -> Iterator[Array]:
        function = self._on_chunks(source)
        chunk_bytes = self._chunk_bytes(source)
        return source.stream(function, chunk_bytes=chunk_bytes, check=False)

    def _chunk_bytes(self, source: Source) -> int:
        """Few coefficients make many values, and it is those that must fit."""
        if not self.inverse:
            return CHUNK_BYTES
        given, made = self._shapes(source.item_shape)
        return CHUNK_BYTES * math.prod(given) // math.prod(made)

    def _on_chunks(self, source: Source) -> Callable[[Chunk], Array]:
        """The function that transforms one chunk of this source."""
        left, right = self._factors()
        mean = self.mean
        given, made = self._shapes(source.item_shape)
        compiled = products_compiled(source, made if self.inverse else given)

        def forward(chunk: Chunk) -> Array:
            A = chunk.values if mean is None else minus(chunk.values, mean)
            return two_sided(left, A, right, chunk.out, compiled, chunk.require_finite)

        def backward(chunk: Chunk) -> Array:
            C = chunk.values
            A = two_sided(left, C, right, chunk.out, compiled, chunk.require_finite)
            if mean is not None:
                A += like(mean, A)
            return A

        return backward if self.inverse else forward

    def _factors(self) -> list[Any]:
        """X and Y for Xᴴ·input·Y, in double precision, with the whitening folded in."""
        factors = [self._factor(0, self.U), self._factor(1, self.V)]
        if self.whitening is None:
            return factors
        # Each alone may leave float32's range where their product does not.
        left, right = factors
        ratio = np.sqrt(np.abs(right).max() / np.abs(left).max())
        return [left * ratio, right / ratio]

    def _factor(self, side: int, vectors: Array | None) -> Any:
        if vectors is None and self.whitening is None:
            return None
        if self.whitening is None:
            factor = double(to_numpy(vectors))
        else:
            whitening = self.whitening[side]
            if vectors is None:
                vectors = np.eye(len(whitening))
            fold: Any = np.linalg.solve if self.inverse else np.matmul
            factor = fold(whitening, double(to_numpy(vectors)))
        return factor.conj().T if self.inverse else factor
