"""Filling the gaps of a table."""

from collections.abc import Sequence
from typing import Any, Literal, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from commonsvd.applications.completion.gapped_tables import open_gapped
from commonsvd.applications.completion.tables.fitting import (
    FillOptions,
    check_options,
    fit_and_fill,
)
from commonsvd.applications.completion.tables.report import (
    CompletionReport,
    warn_of_doubts,
)
from commonsvd.types import Data, FloatArray, RandomState, Shaped

# A tensor, a data frame or a DataArray, each of which comes back as its own kind.
ShapedT = TypeVar("ShapedT", bound=Shaped)


@overload
def complete(
    M: NDArray[Any] | Sequence[Any],
    rank: int | Sequence[int] | None = ...,
    *,
    n_clusters: int | None = ...,
    tol: float = ...,
    max_iter: int = ...,
    random_state: RandomState = ...,
    return_report: Literal[False] = ...,
) -> FloatArray: ...
@overload
def complete(
    M: NDArray[Any] | Sequence[Any],
    rank: int | Sequence[int] | None = ...,
    *,
    n_clusters: int | None = ...,
    tol: float = ...,
    max_iter: int = ...,
    random_state: RandomState = ...,
    return_report: Literal[True],
) -> tuple[FloatArray, CompletionReport]: ...
@overload
def complete(
    M: ShapedT,
    rank: int | Sequence[int] | None = ...,
    *,
    n_clusters: int | None = ...,
    tol: float = ...,
    max_iter: int = ...,
    random_state: RandomState = ...,
    return_report: Literal[False] = ...,
) -> ShapedT: ...
@overload
def complete(
    M: ShapedT,
    rank: int | Sequence[int] | None = ...,
    *,
    n_clusters: int | None = ...,
    tol: float = ...,
    max_iter: int = ...,
    random_state: RandomState = ...,
    return_report: Literal[True],
) -> tuple[ShapedT, CompletionReport]: ...
@overload
def complete(
    M: Data,
    rank: int | Sequence[int] | None = ...,
    *,
    n_clusters: int | None = ...,
    tol: float = ...,
    max_iter: int = ...,
    random_state: RandomState = ...,
    return_report: bool = ...,
) -> Any: ...
def complete(
    M: Any,
    rank: Any = None,
    *,
    n_clusters: int | None = None,
    tol: float = 1e-2,
    max_iter: int = 500,
    random_state: RandomState = 0,
    return_report: bool = False,
) -> Any:
    """Fill the gaps of a matrix or a stack from a low-rank model, in a copy.

    A mixture of models, one for each cluster of rows, is used where it predicts
    held-out cells better. The known cells stay exactly as they are, and a column
    without a negative value gets none. `Imputer` keeps the model, for further rows.

    An array of three axes or more is filled from a Tucker model, as `tucker` fits it.

    Parameters
    ----------
    M : array_like, data frame or tensor
        Of two axes or more. Its gaps are NaN, null or masked.
    rank : int or sequence of int, optional
        The number of factors besides the column means; with more than two axes, the
        rank of each or of all. By default it is chosen on held-out cells.
    n_clusters : int, optional
        The number of clusters of rows; 1 for no mixture. By default it is chosen on
        held-out cells, or is 1 if `rank` is given.
    tol : float, default 0.01
        Stop when an iteration moves the values by less than this share of the noise.
    max_iter : int, default 500
        The most iterations.
    random_state : int, Generator, RandomState or None, default 0
        Seed for the choice of held-out cells, and the starts of the clusters.
    return_report : bool, default False
        Also return a `CompletionReport`.

    Returns
    -------
    filled : ndarray, data frame or tensor of the shape of `M`
        A data frame of any library comes back as one, with its labels and its columns
        of text. A DataArray keeps its coordinates.
    report : CompletionReport
        The rank, the held-out errors and the outliers. Only with `return_report`.

    Raises
    ------
    InputError
        If `M` is not an array of numbers, holds an infinity or has a column or a slice
        with no known value, or if an option is out of range.

    Warns
    -----
    AccuracyWarning
        To name a known cell that contradicts the rest, such as a typing slip, which is
        left out of the fit. Another tells when the fills are expected to be poor.
    ConvergenceWarning
        If the fill is still moving after `max_iter` iterations.

    Examples
    --------
    >>> M = np.outer(np.arange(1.0, 9), [1, 2, 3, 4])
    >>> M[2, 1] = np.nan
    >>> print(complete(M)[2].round(3))
    [ 3.  6.  9. 12.]
    """
    options = FillOptions(rank, n_clusters, tol, max_iter, random_state)
    filled, report = fill_quietly(M, options)
    warn_of_doubts(report, max_iter)
    if return_report:
        return filled, report
    return filled


def fill_quietly(M: Any, options: FillOptions) -> tuple[Any, CompletionReport]:
    """`complete` without its warnings."""
    if _has_axes(M, 3):
        from commonsvd.applications.completion.tables.stacks import fill_array

        return fill_array(M, options)
    table = open_gapped(M, "M")
    if np.isnan(table.values).any():
        filled, report, _ = fit_and_fill(table, options)
        return table.restore(filled), report
    check_options(options, table.values.shape)
    return table.restore(table.values), CompletionReport(gaps=0, rank=0, errors={})


def _has_axes(M: Any, least: int) -> bool:
    """Without converting it, which would fail for a frame with text."""
    if least > 0 and isinstance(M, list | tuple) and M:
        return _has_axes(M[0], least - 1)
    return len(getattr(M, "shape", ())) >= least
