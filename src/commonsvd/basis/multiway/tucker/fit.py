"""The result of `tucker`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from commonsvd.basis.multiway.axes import adjoints, multiplied_along, resized
from commonsvd.basis.multiway.inputs import (
    as_multiway,
    check_missing,
    check_part,
    checked_norm,
    loaded_with_gaps,
    order_of_array,
    shape_of,
)
from commonsvd.basis.multiway.projections import Factors, projection_of
from commonsvd.basis.multiway.tucker.gaps import coefficients_of_known
from commonsvd.engine.chunk import Chunk
from commonsvd.engine.labels.axis import Axes
from commonsvd.engine.labels.matching import Expected
from commonsvd.engine.memory import require_memory
from commonsvd.engine.sources.source import Source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, is_complex, numpy_dtype, to_numpy
from commonsvd.summaries import summary_html, summary_text
from commonsvd.types import Data


@dataclass(frozen=True, repr=False, eq=False)
class TuckerFit:
    """An array as a core and a basis for each mode. It unpacks as `core, factors`.

    Attributes
    ----------
    core : ndarray or tensor
        The array in these bases. An axis that is no mode keeps its length.
    factors : list of ndarray or tensor, each of shape (side, rank)
        For each mode, orthonormal columns, the one with the most energy first.
    modes : tuple of int
        The axis of each factor.
    error : float
        ‖X − reconstruction‖ / ‖X‖, over the known entries.
    n_iter : int
        Sweeps over the axes after the first truncation.
    converged : bool
        False if `max_iter` ended them.
    gaps : int
        The number of entries that were not known.
    labels : tuple of Labels or None
        The names along each axis of the array, if it had any.

    Examples
    --------
    >>> import commonsvd as cs
    >>> fit = cs.tucker(np.arange(60.0).reshape(3, 4, 5), 2)
    >>> fit.rank, fit.reconstruct().shape
    ((2, 2, 2), (3, 4, 5))
    """

    core: Any
    factors: list[Any]
    modes: tuple[int, ...]
    error: float
    n_iter: int = 0
    converged: bool = True
    gaps: int = 0
    labels: Axes = ()

    def __iter__(self) -> Iterator[Any]:
        return iter((self.core, self.factors))

    @property
    def rank(self) -> tuple[int, ...]:
        """The number of vectors for each mode."""
        return tuple(vectors.shape[1] for vectors in self.factors)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array."""
        sides = {axis: len(vectors) for axis, vectors in self._by_axis.items()}
        return resized(tuple(self.core.shape), sides)

    @property
    def ratio(self) -> float:
        """How many times fewer numbers the model has than the array."""
        stored = sum(math.prod(part.shape) for part in (self.core, *self.factors))
        return math.prod(self.shape) / stored

    @property
    def _by_axis(self) -> Factors:
        return dict(zip(self.modes, self.factors, strict=True))

    def reconstruct(self, part: slice | None = None) -> Any:
        """The array as the model has it, with any gaps filled.

        Parameters
        ----------
        part : slice, optional
            Only this run of the first axis.

        Returns
        -------
        ndarray or tensor
            Of the array's shape.

        Raises
        ------
        InputError
            If it would not fit in memory.
        """
        run = check_part(part)
        core, factors = self.core, self._by_axis
        if 0 in factors:
            factors[0] = factors[0][run]
        else:
            core = core[run]
        size = len(factors.get(0, core)) * math.prod(self.shape[1:])
        needed = size * numpy_dtype(self.core).itemsize
        require_memory(needed, "The reconstruction", "ask for a part at a time")
        return multiplied_along(core, factors)

    def transform(self, X: Data, *, missing: Literal["error", "fit"] = "error") -> Any:
        """The core of new data in these bases.

        Parameters
        ----------
        X : array_like, tensor or Dask array
            As long as the fitted array along each mode, and of any length along the
            other axes. Labels are matched. If the first axis is no mode, one item may
            come without it.
        missing : {"error", "fit"}, default "error"
            With "fit", NaN is a gap, and the core is the best for the other entries.

        Returns
        -------
        ndarray, tensor or Dask array
            With the rank in place of each mode's length.

        Raises
        ------
        InputError
            If the shape or the labels do not match.
        """
        factors = {axis: to_numpy(part) for axis, part in self._by_axis.items()}
        if 0 not in factors and order_of_array(X) == self.core.ndim - 1:
            return self.transform([X], missing=missing)[0]
        labels = tuple(
            own if axis in factors else None for axis, own in enumerate(self.labels)
        )
        expected = Expected(labels, "the fitted data")
        source = as_multiway(X, allow_complex=True, expected=expected)
        self._require_sides(source, 0)
        if check_missing(missing):
            values, gaps = loaded_with_gaps(source, "Fitting gaps")
            return source.result(coefficients_of_known(values, gaps, factors))
        return _multiplied(source, adjoints(factors))

    def inverse_transform(self, core: Data) -> Any:
        """The array that a core stands for.

        Parameters
        ----------
        core : array_like, tensor or Dask array
            As from `transform`.

        Returns
        -------
        ndarray, tensor or Dask array

        Raises
        ------
        InputError
            If the shape does not match the ranks.
        """
        factors = {axis: to_numpy(part) for axis, part in self._by_axis.items()}
        if 0 not in factors and order_of_array(core) == self.core.ndim - 1:
            return self.inverse_transform([core])[0]
        source = as_multiway(core, "core", allow_complex=True)
        self._require_sides(source, 1)
        return _multiplied(source, factors)

    def _require_sides(self, source: Source, side: int) -> None:
        """Refuse data that the factors' rows (0) or columns (1) do not fit."""
        shape = shape_of(source)
        sides = {axis: part.shape[side] for axis, part in self._by_axis.items()}
        if len(shape) != self.core.ndim or shape != resized(shape, sides):
            wanted = (str(sides.get(axis, "any")) for axis in range(self.core.ndim))
            raise InputError(
                f"{source.name} has shape {shape}, and the model needs "
                f"({', '.join(wanted)}): only an axis that is no mode may differ"
            )

    def _facts(self) -> dict[str, Any]:
        return {
            "shape": self.shape,
            "core": tuple(self.core.shape),
            "error": self.error,
            "times fewer values": self.ratio,
            "gaps": self.gaps or None,
            "converged": None if self.converged else False,
        }

    def __repr__(self) -> str:
        return summary_text("Tucker model", self._facts())

    def _repr_html_(self) -> str:
        return summary_html("Tucker model", self._facts())


def _multiplied(source: Source, matrices: Factors) -> Array:
    """Chunk by chunk, unless a matrix mixes the chunks."""
    if any(map(is_complex, matrices.values())) and source.dtype.kind != "c":
        raise InputError(f"the model is complex: make {source.name} complex too")
    sides = {axis: len(matrix) for axis, matrix in matrices.items()}
    shape = resized(shape_of(source), sides)
    if 0 not in matrices:
        return source.map(partial(_of_chunk, matrices), shape[1:], check=False)
    require_memory(math.prod(shape) * source.dtype.itemsize, "The result")
    data = projection_of(source)
    data.checked_norm(source.name)
    return source.result(data.along(adjoints(matrices)).held().values)


def _of_chunk(matrices: dict[int, np.ndarray], chunk: Chunk) -> Array:
    checked_norm(chunk)
    return multiplied_along(chunk.values, matrices)
