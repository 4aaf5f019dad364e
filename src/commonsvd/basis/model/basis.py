"""A pair of bases, and the transform that they define."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from commonsvd.basis.model.diagnosis import Diagnosis
from commonsvd.basis.model.means import minus
from commonsvd.basis.model.passes import products_compiled
from commonsvd.basis.model.whitening import Whitening
from commonsvd.engine.checks import as_array, is_sparse
from commonsvd.engine.labels.axis import Axes, Labels
from commonsvd.engine.labels.containers import unwrapped
from commonsvd.engine.labels.frames import as_frame
from commonsvd.engine.labels.matching import NOTHING, Expected, matched
from commonsvd.engine.sources.inputs import as_source, is_one_item, is_small_array
from commonsvd.engine.sources.source import CHUNK_BYTES, Chunk, Source
from commonsvd.engine.threads import for_user
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, like, to_numpy
from commonsvd.kernels.products import two_sided


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Basis:
    """Orthonormal columns U and V, in which a set's matrices A have the coefficients Uᵀ A V.

    Attributes:
        U: The left vectors as columns, largest first.
        V: The right vectors.
        left_values: The eigenvalues of L, descending, also those beyond the rank.
        right_values: Those of R.
        mean: The matrix that is subtracted first, if the set was centred.
        whitening: The matrices that multiply from the left and the right, if the set was whitened.
        diagnosis: Gaps, ties and dominant matrices. Printing the basis shows them.
        energy_kept: The share of the fitted set's energy, Σ w ‖A‖² once whitened and centred, that the reconstruction
            keeps. None if it was not measured, which takes a second pass.
        least_energy_kept: A lower bound on that share, if only a bound is known.
        row_labels: The `Labels` of the matrices' rows, and so of U's, if the set had any.
        column_labels: Those of their columns, and of V's rows.
    """

    U: Array
    V: Array
    left_values: Array
    right_values: Array
    mean: np.ndarray | None = None
    whitening: Whitening | None = None
    diagnosis: Diagnosis | None = None
    energy_kept: float | None = None
    least_energy_kept: float | None = None
    row_labels: Labels | None = None
    column_labels: Labels | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the matrices."""
        return self.U.shape[0], self.V.shape[0]

    @property
    def rank(self) -> tuple[int, int]:
        """The shape of their coefficients."""
        return self.U.shape[1], self.V.shape[1]

    @property
    def expected(self) -> Expected:
        return Expected((self.row_labels, self.column_labels), "the basis")

    def with_labels(self, axes: Axes) -> Self:
        """With the labels of a set's last two axes, where it has none yet."""
        if len(axes) < 2:
            return self
        rows, columns = (
            own or (given and given.frozen())
            for own, given in zip(self.expected.axes, axes[-2:], strict=True)
        )
        return replace(self, row_labels=rows, column_labels=columns)

    def to_pandas(self) -> tuple[Any, Any]:
        """U and V as DataFrames, with the labels of the matrices' rows and columns."""
        return as_frame(self.U, self.row_labels), as_frame(self.V, self.column_labels)

    def transform(self, A: Any) -> Array:
        """The coefficients of a set, or of one matrix. A Dask array stays lazy, and a tensor stays on its device."""
        return self._apply(A, inverse=False)

    def inverse_transform(self, C: Any) -> Array:
        """The matrices with these coefficients, with centring and whitening undone."""
        return self._apply(C, inverse=True)

    def stream(self, A: Any, *, inverse: bool = False) -> Iterator[Array]:
        """The transform, or its inverse, a chunk at a time: for results that do not fit in memory."""
        source = as_source(A, expected=NOTHING if inverse else self.expected)
        if source.needs_gradient:  # the graph holds all of it anyway
            return iter([self._apply(source, inverse=inverse)])
        function = self._on_chunks(source, inverse)
        return for_user(
            source.stream(function, chunk_bytes=self._chunk_bytes(inverse), check=False)
        )

    def _chunk_bytes(self, inverse: bool) -> int:
        """Few coefficients make many values, and it is those that must fit."""
        return (
            CHUNK_BYTES * math.prod(self.rank) // math.prod(self.shape)
            if inverse
            else CHUNK_BYTES
        )

    def _on_chunks(self, source: Source, inverse: bool) -> Callable[[Chunk], Array]:
        if source.item_shape != (expected := self.rank if inverse else self.shape):
            kind = "coefficients" if inverse else "matrices"
            raise InputError(
                f"{source.name} holds matrices of shape {source.item_shape}, and this basis takes {kind} of {expected}"
            )
        left, right = (to_numpy(side).astype(np.float64) for side in (self.U, self.V))
        if self.whitening is not None:
            combine: Any = np.linalg.solve if inverse else np.matmul
            left, right = (
                combine(self.whitening[0], left),
                combine(self.whitening[1], right),
            )
            # Each alone may leave float32's range where their product does not.
            ratio = np.sqrt(np.abs(right).max() / np.abs(left).max())
            left, right = left * ratio, right / ratio
        mean, compiled = self.mean, products_compiled(source, self.shape)

        def forward(chunk: Chunk) -> Array:
            A = chunk.values if mean is None else minus(chunk.values, mean)
            return two_sided(left, A, right, chunk.out, compiled, chunk.require_finite)

        def backward(chunk: Chunk) -> Array:
            A = two_sided(
                left.T, chunk.values, right.T, chunk.out, compiled, chunk.require_finite
            )
            if mean is not None:
                A += like(mean, A)
            return A

        return backward if inverse else forward

    def _apply(self, data: Any, *, inverse: bool) -> Array:
        plain = self.whitening is None and self.mean is None
        if (
            plain
            and is_small_array(data, 3)
            and data.shape[-2:] == (self.rank if inverse else self.shape)
        ):
            A = as_array(data, "C" if inverse else "A", (2, 3))
            U, V = like(self.U, A), like(self.V, A)
            return U @ A @ V.T if inverse else U.T @ A @ V
        name, expected = ("C", NOTHING) if inverse else ("A", self.expected)
        one = is_one_item(unwrapped(data, name), 2)
        if one:
            data = unwrapped(matched(data, name, expected), name)
            data = (
                data[None]
                if hasattr(data, "reshape") and not is_sparse(data)
                else [data]
            )
        source = as_source(data, name, expected=NOTHING if one else expected)
        shape = self.shape if inverse else self.rank
        result = source.map(
            self._on_chunks(source, inverse),
            shape,
            chunk_bytes=self._chunk_bytes(inverse),
            check=False,
        )
        return result[0] if one else result

    def describe(self) -> dict[str, Any]:
        """The facts of the summary, as numbers, vectors and text."""
        return self._facts(self.diagnosis)

    def _facts(self, diagnosis: Diagnosis | None) -> dict[str, Any]:
        facts: dict[str, Any] = {}
        if steps := [
            step
            for step, used in (("whitened", self.whitening), ("centred", self.mean))
            if used is not None
        ]:
            facts["prepared"] = " and ".join(steps)
        if diagnosis:
            facts |= {"matrices": diagnosis.count, "p": diagnosis.p or "a function"}
        if self.energy_kept is not None:
            facts["energy_kept"] = self.energy_kept
        elif self.least_energy_kept is not None:
            facts["least_energy_kept"] = self.least_energy_kept
        for name in ("left", "right"):
            facts[f"{name}_values"] = to_numpy(getattr(self, f"{name}_values"))
            if diagnosis:
                facts |= {
                    f"{name}_{key}": fact
                    for key, fact in getattr(diagnosis, name).describe().items()
                }
        if diagnosis and diagnosis.dominant:
            facts["dominated_by"] = diagnosis.describe_dominant()
        return facts

    def __repr__(self) -> str:
        title = "{} for {}×{} matrices, rank {}×{}".format(
            type(self).__name__, *self.shape, *self.rank
        )
        lines = (
            f"  {key.replace('_', ' '):<18} {_brief(fact)}"
            for key, fact in self.describe().items()
        )
        return "\n".join([title, *lines])


def _brief(fact: Any) -> str:
    if isinstance(fact, np.ndarray):
        return " ".join(f"{value:.4g}" for value in fact[:8]) + (
            " ..." if len(fact) > 8 else ""
        )
    return f"{fact:.4g}" if isinstance(fact, float) else str(fact)
