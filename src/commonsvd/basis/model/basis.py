"""A pair of bases, and the transform that they define."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, Self, overload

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
from commonsvd.types import ArrayT, Data, FloatArray, TensorT

_PRINTED_VALUES = 8  # of a vector in the summary, so that it fits on a line


class _DaskArray(Protocol):
    def map_blocks(self, *args: Any, **kwargs: Any) -> Any: ...


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Basis(Generic[ArrayT]):
    """Orthonormal columns U and V, in which matrices A have the coefficients Uᵀ A V.

    The vectors and their values are tensors if the fitted set was one.

    Attributes
    ----------
    U : ndarray or tensor of shape (n, r)
        The left vectors as columns, largest first.
    V : ndarray or tensor of shape (m, s)
        The right vectors.
    left_values : ndarray or tensor
        The eigenvalues of L, descending, also those beyond the rank.
    right_values : ndarray or tensor
        Those of R.
    mean : ndarray of shape (n, m), or None
        The matrix that is subtracted first, if the set was centred.
    whitening : pair of ndarrays of shapes (n, n) and (m, m), or None
        The matrices that multiply from the left and the right, if the set was
        whitened.
    diagnosis : Diagnosis or None
        Gaps, ties and dominant matrices. Printing the basis shows them.
    energy_kept : float or None
        The share of the fitted set's energy, Σ w ‖A‖² once whitened and centred, that
        the reconstruction keeps. None if it was not measured, which takes a second
        pass.
    least_energy_kept : float or None
        A lower bound on that share, if only a bound is known.
    row_labels : Labels or None
        The labels of the matrices' rows, and so of U's, if the set had any.
    column_labels : Labels or None
        Those of their columns, and of V's rows.
    route : str or None
        How the basis was found, such as "sums, redone in float64, compiled". It is
        for people to read, and its wording may change.

    Examples
    --------
    >>> import commonsvd as cs, numpy as np
    >>> A = np.random.default_rng(0).normal(size=(10, 4, 3))
    >>> basis = cs.csvd(A, rank=2)
    >>> basis.U.shape, basis.transform(A).shape
    ((4, 2), (10, 2, 2))
    """

    U: ArrayT
    V: ArrayT
    left_values: ArrayT
    right_values: ArrayT
    mean: FloatArray | None = None
    whitening: Whitening | None = None
    diagnosis: Diagnosis | None = None
    energy_kept: float | None = None
    least_energy_kept: float | None = None
    row_labels: Labels | None = None
    column_labels: Labels | None = None
    route: str | None = None

    @property
    def _sides(self) -> tuple[Array, Array]:
        return self.U, self.V

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the matrices."""
        U, V = self._sides
        return U.shape[0], V.shape[0]

    @property
    def rank(self) -> tuple[int, int]:
        """The shape of their coefficients."""
        U, V = self._sides
        return U.shape[1], V.shape[1]

    @property
    def expected(self) -> Expected:
        """The labels to which those of new matrices are matched."""
        return Expected((self.row_labels, self.column_labels), "the basis")

    def with_labels(self, axes: Axes) -> Self:
        """With the labels of a set's last two axes, where it has none yet."""
        if len(axes) < 2:
            return self
        rows = _own_or_given(self.row_labels, axes[-2])
        columns = _own_or_given(self.column_labels, axes[-1])
        return replace(self, row_labels=rows, column_labels=columns)

    def to_pandas(self) -> tuple[Any, Any]:
        """U and V as DataFrames, with the labels of the matrices' rows and columns.

        Returns
        -------
        U : pandas.DataFrame of shape (n, r)
        V : pandas.DataFrame of shape (m, s)
        """
        return as_frame(self.U, self.row_labels), as_frame(self.V, self.column_labels)

    @overload
    def transform(  # type: ignore[overload-overlap]
        self, A: TensorT | list[TensorT]
    ) -> TensorT: ...
    @overload
    def transform(self, A: _DaskArray) -> Any: ...
    @overload
    def transform(self, A: Data | Source) -> FloatArray: ...
    def transform(self, A: Any) -> Any:
        """The coefficients of a set, or of one matrix.

        Parameters
        ----------
        A : array_like of shape (K, n, m) or (n, m)
            The matrices, in any form that `csvd` takes.

        Returns
        -------
        ndarray of shape (K, r, s) or (r, s)
            A Dask array stays lazy, and a tensor stays on its device.

        Raises
        ------
        InputError
            If the matrices are not finite, or their shape or labels are not those of
            the basis.

        Examples
        --------
        >>> import commonsvd as cs, numpy as np
        >>> basis = cs.csvd([np.diag([1.0, 3.0]), np.diag([2.0, -4.0])], rank=1)
        >>> basis.transform(np.diag([5.0, 7.0]))
        array([[7.]])
        """
        return self._apply(A, inverse=False)

    @overload
    def inverse_transform(  # type: ignore[overload-overlap]
        self, C: TensorT | list[TensorT]
    ) -> TensorT: ...
    @overload
    def inverse_transform(self, C: _DaskArray) -> Any: ...
    @overload
    def inverse_transform(self, C: Data | Source) -> FloatArray: ...
    def inverse_transform(self, C: Any) -> Any:
        """The matrices with these coefficients, with centring and whitening undone.

        Parameters
        ----------
        C : array_like of shape (K, r, s) or (r, s)
            The coefficients.

        Returns
        -------
        ndarray of shape (K, n, m) or (n, m)
            A Dask array stays lazy, and a tensor stays on its device.

        Raises
        ------
        InputError
            If the coefficients are not finite, or their shape is not the rank.

        Examples
        --------
        >>> import commonsvd as cs, numpy as np
        >>> A = np.random.default_rng(0).normal(size=(10, 4, 3))
        >>> basis = cs.csvd(A)
        >>> np.allclose(basis.inverse_transform(basis.transform(A)), A)
        True
        """
        return self._apply(C, inverse=True)

    @overload
    def stream(  # type: ignore[overload-overlap]
        self, A: TensorT | list[TensorT], *, inverse: bool = ...
    ) -> Iterator[TensorT]: ...
    @overload
    def stream(
        self, A: Data | Source, *, inverse: bool = ...
    ) -> Iterator[FloatArray]: ...
    def stream(self, A: Any, *, inverse: bool = False) -> Iterator[Any]:
        """The transform a chunk at a time, for results that do not fit in memory.

        Parameters
        ----------
        A : array_like of shape (K, n, m), or (K, r, s) with `inverse`
            The set, in any form that `csvd` takes.
        inverse : bool, default False
            Apply `inverse_transform`.

        Returns
        -------
        iterator of ndarrays of shape (k, r, s), or (k, n, m) with `inverse`
            The chunks of the result, in order.

        Raises
        ------
        InputError
            As `transform` does.

        Examples
        --------
        >>> import commonsvd as cs, numpy as np
        >>> A = np.random.default_rng(0).normal(size=(10, 4, 3))
        >>> sum(len(chunk) for chunk in cs.csvd(A).stream(A))
        10
        """
        source = as_source(A, expected=NOTHING if inverse else self.expected)
        if source.needs_gradient:  # the graph holds all of it anyway
            return iter([self._apply(source, inverse=inverse)])
        function = self._on_chunks(source, inverse)
        chunk_bytes = self._chunk_bytes(inverse)
        return for_user(source.stream(function, chunk_bytes=chunk_bytes, check=False))

    def _apply(self, data: Any, *, inverse: bool) -> Array:
        """The transform or its inverse, of a set or of one matrix."""
        name = "C" if inverse else "A"
        if self._can_multiply_directly(data, inverse):
            A = as_array(data, name, (2, 3))
            U = like(self.U, A)
            V = like(self.V, A)
            return U @ A @ V.T if inverse else U.T @ A @ V

        expected = NOTHING if inverse else self.expected
        if not is_one_item(unwrapped(data, name), 2):
            return self._map(as_source(data, name, expected=expected), inverse)

        matrix = unwrapped(matched(data, name, expected), name)
        if hasattr(matrix, "reshape") and not is_sparse(matrix):
            set_of_one = matrix[None]
        else:
            set_of_one = [matrix]
        return self._map(as_source(set_of_one, name, expected=NOTHING), inverse)[0]

    def _can_multiply_directly(self, data: Any, inverse: bool) -> bool:
        """Whether two plain products will do, without the overhead of a source."""
        if self.whitening is not None or self.mean is not None:
            return False
        shape = self.rank if inverse else self.shape
        return is_small_array(data, 3) and data.shape[-2:] == shape

    def _map(self, source: Source, inverse: bool) -> Array:
        function = self._on_chunks(source, inverse)
        shape = self.shape if inverse else self.rank
        chunk_bytes = self._chunk_bytes(inverse)
        return source.map(function, shape, chunk_bytes=chunk_bytes, check=False)

    def _chunk_bytes(self, inverse: bool) -> int:
        """Few coefficients make many values, and it is those that must fit."""
        if inverse:
            return CHUNK_BYTES * math.prod(self.rank) // math.prod(self.shape)
        return CHUNK_BYTES

    def _on_chunks(self, source: Source, inverse: bool) -> Callable[[Chunk], Array]:
        """The function that transforms one chunk of this source."""
        expected = self.rank if inverse else self.shape
        if source.item_shape != expected:
            kind = "coefficients" if inverse else "matrices"
            raise InputError(
                f"{source.name} holds matrices of shape {source.item_shape}, "
                f"and this basis takes {kind} of {expected}"
            )
        left, right = self._factors(inverse)
        mean = self.mean
        compiled = products_compiled(source, self.shape)

        def forward(chunk: Chunk) -> Array:
            A = chunk.values if mean is None else minus(chunk.values, mean)
            return two_sided(left, A, right, chunk.out, compiled, chunk.require_finite)

        def backward(chunk: Chunk) -> Array:
            C = chunk.values
            A = two_sided(left.T, C, right.T, chunk.out, compiled, chunk.require_finite)
            if mean is not None:
                A += like(mean, A)
            return A

        return backward if inverse else forward

    def _factors(self, inverse: bool) -> tuple[np.ndarray, np.ndarray]:
        """U and V in float64, with the whitening or its inverse folded in."""
        left = to_numpy(self.U).astype(np.float64)
        right = to_numpy(self.V).astype(np.float64)
        if self.whitening is None:
            return left, right
        fold: Any = np.linalg.solve if inverse else np.matmul
        left = fold(self.whitening[0], left)
        right = fold(self.whitening[1], right)
        # Each alone may leave float32's range where their product does not.
        ratio = np.sqrt(np.abs(right).max() / np.abs(left).max())
        return left * ratio, right / ratio

    def describe(self) -> dict[str, Any]:
        """The facts of the summary that printing the basis shows.

        Returns
        -------
        dict
            Numbers, vectors and text, by name.
        """
        return self._facts(self.diagnosis)

    def _facts(self, diagnosis: Diagnosis | None) -> dict[str, Any]:
        facts: dict[str, Any] = {}
        steps = self._preparation_steps()
        if steps:
            facts["prepared"] = " and ".join(steps)
        if diagnosis:
            facts["matrices"] = diagnosis.count
            facts["p"] = diagnosis.p or "a function"
        if self.energy_kept is not None:
            facts["energy_kept"] = self.energy_kept
        elif self.least_energy_kept is not None:
            facts["least_energy_kept"] = self.least_energy_kept
        for side, values in (("left", self.left_values), ("right", self.right_values)):
            facts[f"{side}_values"] = to_numpy(values)
            if diagnosis:
                for key, fact in getattr(diagnosis, side).describe().items():
                    facts[f"{side}_{key}"] = fact
        if diagnosis and diagnosis.dominant:
            facts["dominated_by"] = diagnosis.describe_dominant()
        return facts

    def _preparation_steps(self) -> list[str]:
        steps = []
        if self.whitening is not None:
            steps.append("whitened")
        if self.mean is not None:
            steps.append("centred")
        return steps

    def __repr__(self) -> str:
        n, m = self.shape
        r, s = self.rank
        lines = [f"{type(self).__name__} for {n}×{m} matrices, rank {r}×{s}"]
        for key, fact in self.describe().items():
            lines.append(f"  {key.replace('_', ' '):<18} {_brief(fact)}")
        return "\n".join(lines)


def _own_or_given(own: Labels | None, given: Labels | None) -> Labels | None:
    if own:
        return own
    return given.frozen() if given else given


def _brief(fact: Any) -> str:
    """One fact as the summary prints it."""
    if isinstance(fact, np.ndarray):
        text = " ".join(f"{value:.4g}" for value in fact[:_PRINTED_VALUES])
        return f"{text} ..." if len(fact) > _PRINTED_VALUES else text
    if isinstance(fact, float):
        return f"{fact:.4g}"
    return str(fact)
