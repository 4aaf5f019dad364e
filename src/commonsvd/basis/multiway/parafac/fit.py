"""The result of `parafac`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Literal

import numpy as np

from commonsvd.basis.multiway.inputs import (
    as_multiway,
    check_missing,
    check_part,
    checked_norm,
    order_of_array,
)
from commonsvd.basis.multiway.parafac.alternation import (
    as_symmetric,
    column_pairs,
    regularised,
    solved_rows,
)
from commonsvd.basis.multiway.parafac.products import khatri_rao, outer_sum
from commonsvd.engine.checks import require_finite
from commonsvd.engine.chunk import Chunk
from commonsvd.engine.labels.axis import Axes
from commonsvd.engine.labels.matching import Expected
from commonsvd.engine.memory import require_memory
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import like, numpy_dtype, to_numpy
from commonsvd.summaries import summary_html, summary_text
from commonsvd.types import Data


@dataclass(frozen=True, repr=False, eq=False)
class ParafacFit:
    """An array as a sum of outer products. It unpacks as `weights, factors`.

    Attributes
    ----------
    weights : ndarray or tensor of shape (rank,)
        The norm of each component, largest first.
    factors : list of ndarray or tensor, each of shape (side, rank)
        The loadings along each axis, as columns of length one. The largest entry of
        each is positive, except on the first axis, which carries the sign.
    error : float
        ‖X − reconstruction‖ / ‖X‖, over the known entries.
    core_consistency : float or None
        In percent. Near 100, the components need no interactions; below about 50 there
        are too many. None for a matrix, for a rank above the length of an axis, and if
        a component is empty.
    cancelling : tuple of int
        The components that undo each other, and so mean nothing alone.
    nonnegative : bool
        Whether the factors were kept from falling below zero.
    n_iter : int
        Iterations on the data.
    converged : bool
        False if `max_iter` ended them.
    gaps : int
        The number of entries that were not known.
    labels : tuple of Labels or None
        The names along each axis of the array, if it had any.

    Examples
    --------
    >>> import commonsvd as cs
    >>> fit = cs.parafac(np.ones((2, 3, 6)), 1)
    >>> fit.weights.round(6), fit.reconstruct().shape
    (array([6.]), (2, 3, 6))
    """

    weights: Any
    factors: list[Any]
    error: float
    core_consistency: float | None = None
    cancelling: tuple[int, ...] = ()
    nonnegative: bool = False
    n_iter: int = 0
    converged: bool = True
    gaps: int = 0
    labels: Axes = ()

    def __iter__(self) -> Iterator[Any]:
        return iter((self.weights, self.factors))

    @property
    def rank(self) -> int:
        """The number of components."""
        return len(self.weights)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array."""
        return tuple(map(len, self.factors))

    @property
    def scores(self) -> Any:
        """How much of each component is in each item of the first axis."""
        return self.factors[0] * self.weights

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
        scores = self.scores[check_part(part)]
        size = len(scores) * math.prod(self.shape[1:])
        needed = size * numpy_dtype(self.weights).itemsize
        require_memory(needed, "The reconstruction", "ask for a part at a time")
        return outer_sum([scores, *self.factors[1:]])

    def transform(self, X: Data, *, missing: Literal["error", "fit"] = "error") -> Any:
        """The `scores` of new items, such as the concentrations in new samples.

        They are the best for the loadings of the other axes, and non-negative if the
        model is.

        Parameters
        ----------
        X : array_like, tensor or Dask array
            Items along the first axis, or one item. Labels are matched.
        missing : {"error", "fit"}, default "error"
            With "fit", NaN is a gap. An item with fewer known values than the rank gets
            NaN.

        Returns
        -------
        ndarray, tensor or Dask array of shape (items, rank)

        Raises
        ------
        InputError
            If the items' shape or labels do not match.
        """
        if order_of_array(X) == len(self.factors) - 1:
            return self.transform([X], missing=missing)[0]
        source = as_multiway(X, expected=Expected(self.labels[1:], "the fitted data"))
        if source.item_shape != self.shape[1:]:
            raise InputError(
                f"the items of X have shape {source.item_shape}, and the model's "
                f"{self.shape[1:]}: measure them alike"
            )
        loadings = [to_numpy(factor).astype(float) for factor in self.factors[1:]]
        design = reduce(khatri_rao, loadings)
        scores = partial(_scores, design, self.nonnegative, check_missing(missing))
        return source.map(scores, (self.rank,), check=False)

    def inverse_transform(self, scores: Data) -> Any:
        """The items that these scores stand for.

        Parameters
        ----------
        scores : array_like, tensor or Dask array of shape (items, rank)
            As from `transform`.

        Returns
        -------
        ndarray, tensor or Dask array

        Raises
        ------
        InputError
            If there is not a column for each component.
        """
        if order_of_array(scores) == 1:
            return self.inverse_transform([scores])[0]
        source = as_multiway(scores, "scores")
        if source.item_shape != (self.rank,):
            raise InputError(
                f"the rows of scores have shape {source.item_shape}: "
                f"pass one value for each of the {self.rank} components"
            )
        loadings = [to_numpy(factor) for factor in self.factors[1:]]
        return source.map(partial(_items, loadings), self.shape[1:])

    def _facts(self) -> dict[str, Any]:
        return {
            "shape": self.shape,
            "weights": to_numpy(self.weights),
            "error": self.error,
            "core consistency": self.core_consistency,
            "cancelling": self.cancelling or None,
            "gaps": self.gaps or None,
            "converged": None if self.converged else False,
        }

    def _title(self) -> str:
        kind = "Non-negative PARAFAC" if self.nonnegative else "PARAFAC"
        return f"{kind} model of rank {self.rank}"

    def __repr__(self) -> str:
        return summary_text(self._title(), self._facts())

    def _repr_html_(self) -> str:
        return summary_html(self._title(), self._facts())


def _items(loadings: list[np.ndarray], chunk: Chunk) -> Any:
    return outer_sum([chunk.values, *(like(part, chunk.values) for part in loadings)])


def _scores(
    design: np.ndarray, nonnegative: bool, with_gaps: bool, chunk: Chunk
) -> np.ndarray:
    rank = design.shape[1]
    values = to_numpy(chunk.values)
    known = ~np.isnan(values)
    if with_gaps:
        values = np.where(known, values, 0)
        require_finite(values, chunk.name, chunk.start)
    else:
        checked_norm(chunk)
    known = known.reshape(len(values), -1)
    products = values.reshape(known.shape) @ design
    if known.all():
        curvature = (design.T @ design)[None]
    else:
        curvature = as_symmetric(known @ column_pairs(design), rank)
    solve = _nonnegative_solutions if nonnegative else solved_rows
    scores = solve(curvature, products)
    if with_gaps:
        scores[known.sum(axis=1) < rank] = np.nan
    return scores


def _nonnegative_solutions(curvature: np.ndarray, products: np.ndarray) -> np.ndarray:
    from scipy.optimize import nnls

    lower = np.linalg.cholesky(regularised(curvature))
    targets = np.linalg.solve(lower, products[..., None])[..., 0]
    matrices = np.broadcast_to(lower.mT, (len(targets), *lower.shape[1:]))
    return np.array(
        [nnls(*problem)[0] for problem in zip(matrices, targets, strict=True)]
    )
