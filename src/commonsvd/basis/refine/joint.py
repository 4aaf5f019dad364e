"""Joint diagonalisation of symmetric or Hermitian matrices.

A real rotation under the off-diagonal energy is a refinement, by Jacobi sweeps. All
else takes quasi-Newton steps, in `unmixing/`.
"""

from dataclasses import replace
from typing import Any, Literal, TypeAlias, get_args, overload

import numpy as np

from commonsvd.basis.model.options import CountOption
from commonsvd.basis.model.spectrum import nearest_axes
from commonsvd.basis.refine.refined_basis import RefinedBasis
from commonsvd.basis.refine.search import Search
from commonsvd.basis.refine.starts import first_basis
from commonsvd.basis.refine.symmetry import require_symmetric
from commonsvd.basis.refine.unmixing.frames import Frame, chosen_frame
from commonsvd.basis.refine.unmixing.search import Unmixing
from commonsvd.basis.refine.unmixing.working_set import with_shares
from commonsvd.engine.blas import quiet_blas
from commonsvd.engine.checks import check_choice, check_count, check_flag
from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.source import Source
from commonsvd.errors import InputError
from commonsvd.types import Data, FloatArray, RandomState, TensorT

JointObjective: TypeAlias = Literal["auto", "diagonal", "pham"]

_IF_ASYMMETRIC = "Symmetrise the set, or use refine(A, objective='diagonal')"


@overload
def joint_diagonalize(  # type: ignore[overload-overlap]
    C: TensorT | list[TensorT],
    weights: Data | None = ...,
    *,
    orthogonal: bool = ...,
    objective: JointObjective = ...,
    rank: int | None = ...,
    whiten: bool | Data = ...,
    n_starts: CountOption = ...,
    tol: float | None = ...,
    max_iter: int = ...,
    random_state: RandomState = ...,
) -> RefinedBasis[TensorT]: ...


@overload
def joint_diagonalize(
    C: Data | Source,
    weights: Data | None = ...,
    *,
    orthogonal: bool = ...,
    objective: JointObjective = ...,
    rank: int | None = ...,
    whiten: bool | Data = ...,
    n_starts: CountOption = ...,
    tol: float | None = ...,
    max_iter: int = ...,
    random_state: RandomState = ...,
) -> RefinedBasis[FloatArray]: ...


def joint_diagonalize(
    C: Any,
    weights: Data | None = None,
    *,
    orthogonal: bool = True,
    objective: JointObjective = "auto",
    rank: int | None = None,
    whiten: Any = False,
    n_starts: CountOption = None,
    tol: float | None = None,
    max_iter: int = 5000,
    random_state: RandomState = 0,
) -> RefinedBasis[Any]:
    """Filters B that make every B C Bᴴ as diagonal as it can be.

    Parameters
    ----------
    C : array_like of shape (K, n, n)
        Symmetric or Hermitian matrices: an array, a memory map, a tensor, a Dask array
        or `Chunks`.
    weights : array_like of shape (K,), optional
        One weight of zero or more for each matrix.
    orthogonal : bool, default True
        Whether the filters are orthonormal, after any whitening. To undo a mixing of
        sources, pass False.
    objective : {"auto", "diagonal", "pham"}, default "auto"
        "diagonal" is the energy off the diagonal. "pham" is
        ½ Σ w (log det diag D − log det D) for D = B C Bᴴ, and needs positive definite
        matrices; with orthogonal filters it gives common principal components. "auto"
        is "pham" for such a set if `orthogonal` is False, and otherwise "diagonal".
    rank : int, optional
        How many sources. The set is first cut to so many leading directions.
    whiten : bool or array_like of shape (n, n), default False
        First whiten by the weighted mean, or by this covariance. If that is singular,
        as for average-referenced EEG, there are only as many sources as its numerical
        rank. With `orthogonal=False` a whitening is chosen if none is given.
    n_starts, tol, max_iter, random_state
        As for `refine`.

    Returns
    -------
    RefinedBasis
        With `filters`, which is B; `patterns`, the mixing matrix; and `ties`, the
        groups of sources that the set cannot tell apart. `transform` gives B C Bᴴ.

    Raises
    ------
    InputError
        If a matrix is not square, Hermitian and finite, or not positive definite under
        "pham"; if the set can be read only once; or if what is to whiten is not
        positive semidefinite.

    Warns
    -----
    ConvergenceWarning
        If the solver reaches `max_iter`, or stalls before it reaches `tol`.

    Examples
    --------
    >>> import commonsvd as cs, numpy as np
    >>> C = np.array([[[2.0, 1.0], [1.0, 2.0]], [[5.0, -1.0], [-1.0, 5.0]]])
    >>> np.diagonal(cs.joint_diagonalize(C).transform(C), axis1=1, axis2=2)
    array([[1., 3.],
           [6., 4.]])
    >>> mixing = np.array([[3.0, 1.0], [2.0, 2.0]])
    >>> C = mixing @ [np.diag([1.5, 0.2]), np.diag([0.5, 1.8])] @ mixing.T
    >>> cs.joint_diagonalize(C, orthogonal=False).patterns.round(6)
    array([[3., 1.],
           [2., 2.]])
    """
    source = as_source(C, "C", allow_complex=True, square=True).weighted(weights)
    search = Search("auto", n_starts, tol, max_iter, random_state)
    n, m = source.item_shape
    if n != m:
        raise InputError(
            f"C holds {n}×{m} matrices: for those, use refine(A, objective='diagonal')"
        )
    source.require_repeatable("Joint diagonalisation")
    orthogonal = check_flag(orthogonal, "orthogonal")
    check_choice(objective, "objective", get_args(JointObjective))
    if rank is not None:
        rank = check_count(rank, "rank", most=n)
    if isinstance(whiten, np.bool_):
        whiten = bool(whiten)

    with quiet_blas(n):
        count, is_exact = require_symmetric(source, _IF_ASYMMETRIC)
        shares, total = with_shares(source, count)
        if orthogonal and objective != "pham" and source.dtype.kind != "c":
            frame = chosen_frame(shares, whiten, rank)
            start = first_basis(source, _axes(frame), rank=None, symmetric=True)
            if frame.whitening is not None:
                start = replace(start, whitening=(frame.whitening, frame.whitening))
            return search.run(source, start, "diagonal", symmetric=True)
        task = Unmixing(
            shares, total, not is_exact, orthogonal, objective, whiten, rank
        )
        return task.run(search)


def _axes(frame: Frame) -> Any:
    """The identity; or the vectors nearest the axes, within the frame's span.

    The classical Jacobi method starts there too, so among several optima the two find
    the same one.
    """
    side, rank = frame.span.shape
    return "identity" if rank == side else nearest_axes(frame.span)
