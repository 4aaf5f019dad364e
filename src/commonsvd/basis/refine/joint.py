"""Joint diagonalisation of symmetric matrices."""

from dataclasses import replace
from functools import partial
from typing import Any, overload

import numpy as np

from commonsvd.basis.model.options import CountOption, Recipe
from commonsvd.basis.model.preparation import Preparation, prepare
from commonsvd.basis.model.spectrum import nearest_axes
from commonsvd.basis.refine.refined_basis import RefinedBasis
from commonsvd.basis.refine.refinement import Search
from commonsvd.basis.refine.starts import first_basis
from commonsvd.engine.blas import quiet_blas
from commonsvd.engine.checks import check_flag
from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.source import CHUNK_BYTES, Chunk, Source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import namespace, to_numpy
from commonsvd.types import Data, FloatArray, RandomState, TensorT


@overload
def joint_diagonalize(  # type: ignore[overload-overlap]
    C: TensorT | list[TensorT],
    weights: Data | None = ...,
    *,
    whiten: bool = ...,
    n_starts: CountOption = ...,
    tol: float | None = ...,
    max_iter: int = ...,
    random_state: RandomState = ...,
) -> RefinedBasis[TensorT]: ...


@overload
def joint_diagonalize(
    C: Data,
    weights: Data | None = ...,
    *,
    whiten: bool = ...,
    n_starts: CountOption = ...,
    tol: float | None = ...,
    max_iter: int = ...,
    random_state: RandomState = ...,
) -> RefinedBasis[FloatArray]: ...


def joint_diagonalize(
    C: Any,
    weights: Data | None = None,
    *,
    whiten: bool = False,
    n_starts: CountOption = None,
    tol: float | None = None,
    max_iter: int = 5000,
    random_state: RandomState = 0,
) -> RefinedBasis[Any]:
    """One orthogonal U that makes every Uᵀ C U as diagonal as it can be.

    Parameters
    ----------
    C : array_like of shape (K, n, n)
        Symmetric matrices, in any form that `csvd` takes.
    weights : array_like of shape (K,), optional
        One weight of zero or more for each matrix.
    whiten : bool, default False
        First whiten by the weighted mean, and let `transform` do so too. If the mean
        is singular, as that of average-referenced EEG is, U has only as many columns
        as its numerical rank.
    n_starts, tol, max_iter, random_state
        As for `refine`.

    Returns
    -------
    RefinedBasis
        Its `objective` is the energy left off the diagonal. Sources whose diagonal
        entries have one profile over the set cannot be told apart: its summary and its
        `diagnosis` report them as ties.

    Raises
    ------
    InputError
        If a matrix is not square, symmetric and finite, if the set can be read only
        once, or if the mean that is to whiten is not positive semidefinite.

    Examples
    --------
    >>> import commonsvd as cs, numpy as np
    >>> C = np.array([[[2.0, 1.0], [1.0, 2.0]], [[5.0, -1.0], [-1.0, 5.0]]])
    >>> np.diagonal(cs.joint_diagonalize(C).transform(C), axis1=1, axis2=2)
    array([[1., 3.],
           [6., 4.]])
    """
    source = as_source(C, "C", square=True).weighted(weights)
    search = Search("auto", n_starts, tol, max_iter, random_state)
    n, m = source.item_shape
    if n != m:
        raise InputError(
            f"C holds {n}×{m} matrices: for those, use refine(A, objective='diagonal')"
        )
    source.require_repeatable("Joint diagonalisation")
    check_flag(whiten, "whiten")
    with quiet_blas(n):
        _require_symmetric(source)
        preparation = prepare(source, Recipe(whiten=whiten))
        start = first_basis(source, _axes(preparation), rank=None, symmetric=True)
        start = replace(start, whitening=preparation.whitening)
        return search.run(source, start, "diagonal", symmetric=True)


def _axes(preparation: Preparation) -> Any:
    """The identity; or the vectors nearest the axes, within the whitening's range.

    The classical Jacobi method starts there too, so among several optima the two find
    the same one.
    """
    if preparation.spans is None:
        return "identity"
    span = preparation.spans[0]
    if span.shape[1] == len(span):
        return "identity"
    return nearest_axes(span)


def _require_symmetric(source: Source) -> None:
    tolerance = float(np.finfo(source.dtype).eps) ** 0.5  # half of the digits
    check = partial(_require_symmetric_chunk, tolerance)
    source.reduce(check, lambda *_: None, chunk_bytes=CHUNK_BYTES // 2, check=False)


def _require_symmetric_chunk(tolerance: float, chunk: Chunk) -> None:
    C = chunk.values
    xp = namespace(C)
    if xp.all(xp.equal(C, C.mT)):
        return
    chunk.require_finite()
    sizes = xp.max(abs(C.reshape(len(C), -1)), axis=1)
    gaps = (C - C.mT).reshape(len(C), -1)
    asymmetric = to_numpy(xp.max(gaps, axis=1) > tolerance * sizes)
    if asymmetric.any():
        k = int(asymmetric.argmax())
        i, j = divmod(int(gaps[k].argmax()), C.shape[1])
        raise InputError(
            f"{chunk.name}[{chunk.start + k}] is not symmetric: "
            f"entry ({i}, {j}) is {float(C[k, i, j]):g} "
            f"and ({j}, {i}) is {float(C[k, j, i]):g}. "
            "Symmetrise the set, or use refine(A, objective='diagonal')"
        )
