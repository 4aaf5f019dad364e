"""A pair of bases, and the transform that they define."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, Self, overload

from commonsvd.basis.model.diagnosis import Diagnosis
from commonsvd.basis.model.judging.judged import Judged
from commonsvd.basis.model.judging.record import FitRecord
from commonsvd.basis.model.transform import Transform
from commonsvd.basis.model.whitening import Whitening
from commonsvd.engine.labels.axis import Axes, Labels
from commonsvd.engine.labels.frames import as_frame
from commonsvd.engine.labels.matching import Expected
from commonsvd.engine.sources.source import Source
from commonsvd.kernels.arrays import Array, to_numpy
from commonsvd.summaries import summary_html, summary_text
from commonsvd.types import ArrayT, Data, FloatArray, TensorT


class _DaskArray(Protocol):
    def map_blocks(self, *args: Any, **kwargs: Any) -> Any: ...


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Basis(Judged, Generic[ArrayT]):
    """Orthonormal columns U and V, in which matrices A have the coefficients Uᴴ A V.

    The vectors and their values are tensors if the fitted set was one. A basis fitted
    with `side="right"` has None for `U` and `left_values`, and its coefficients are
    A V; with "left", likewise for `V`.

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
    record : object or None
        The options of the fit, by which `stability` repeats it.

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
    record: FitRecord | None = None

    @property
    def _sides(self) -> tuple[Array, Array]:
        return self.U, self.V

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the matrices, with None for a side that has no vectors."""
        U, V = self._sides
        return _length(U, 0), _length(V, 0)

    @property
    def rank(self) -> tuple[int, int]:
        """The shape of their coefficients, likewise."""
        U, V = self._sides
        return _length(U, 1), _length(V, 1)

    @property
    def side(self) -> str:
        """Which vectors it has: "both", "left" or "right"."""
        U, V = self._sides
        if U is None:
            return "right"
        return "left" if V is None else "both"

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
        if self.mean is None and self.whitening is None:
            # Each matrix may have names of its own on a side without vectors.
            rows = None if self.U is None else rows
            columns = None if self.V is None else columns
        return replace(self, row_labels=rows, column_labels=columns)

    def to_pandas(self) -> tuple[Any, Any]:
        """U and V as DataFrames, with the labels of the matrices' rows and columns.

        Returns
        -------
        U : pandas.DataFrame of shape (n, r)
        V : pandas.DataFrame of shape (m, s)
            A side without vectors gives None.
        """
        U, V = self._sides
        left = None if U is None else as_frame(U, self.row_labels)
        right = None if V is None else as_frame(V, self.column_labels)
        return left, right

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
            A Dask array stays lazy, and a tensor stays on its device. Matrices of
            unequal shapes, which a one-sided basis takes, give a list.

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
        return self._transform(inverse=False)(A)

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
        return self._transform(inverse=True)(C)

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
        return self._transform(inverse).stream(A)

    def _source(self, A: Any) -> Source:
        return source_for_basis(self, A)

    def _transform(self, inverse: bool) -> Transform:
        U, V = self._sides
        return Transform(U, V, self.mean, self.whitening, self.expected, inverse)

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
        facts |= self._verdict(is_whole=self.rank == self.shape)
        if self.energy_kept is not None:
            facts["energy_kept"] = self.energy_kept
        elif self.least_energy_kept is not None:
            facts["least_energy_kept"] = self.least_energy_kept
        for side, values in (("left", self.left_values), ("right", self.right_values)):
            if self.side not in (side, "both"):
                continue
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

    @property
    def _title(self) -> str:
        # A letter stands for a side of any length.
        n, m, r, s = (
            letter if length is None else length
            for letter, length in zip("nmnm", self.shape + self.rank, strict=True)
        )
        return f"{type(self).__name__} for {n}×{m} matrices, rank {r}×{s}"

    def __repr__(self) -> str:
        return summary_text(self._title, self.describe())

    def _repr_html_(self) -> str:
        return summary_html(self._title, self.describe())


def source_for_basis(basis: Basis, A: Any, name: str = "A") -> Source:
    """A set of any kind as a source, checked against the basis and in its order."""
    return basis._transform(inverse=False).read(A, name)


def _length(vectors: Array | None, axis: int) -> Any:
    return None if vectors is None else vectors.shape[axis]


def _own_or_given(own: Labels | None, given: Labels | None) -> Labels | None:
    if own:
        return own
    return given.frozen() if given else given
