"""Joint diagonalisation of symmetric matrices."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from commonsvd.basis.model.options import Recipe
from commonsvd.basis.model.preparation import Preparation, prepare
from commonsvd.basis.model.spectrum import nearest_axes
from commonsvd.basis.refine.refined_basis import RefinedBasis
from commonsvd.basis.refine.refinement import Search
from commonsvd.basis.refine.starts import first_basis
from commonsvd.engine.blas import quiet_blas
from commonsvd.engine.checks import check_flag
from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.source import CHUNK_BYTES, Chunk
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import namespace, to_numpy


def joint_diagonalize(
    C: Any,
    weights: Any = None,
    *,
    whiten: bool = False,
    n_starts: int | str | None = None,
    tol: float | None = None,
    max_iter: int = 5000,
    random_state: Any = 0,
) -> RefinedBasis:
    """One orthogonal U that makes every Uᵀ C U as diagonal as it can be.

    The result's `objective` is the energy left off the diagonal. Sources whose diagonal entries have one profile over
    the set cannot be told apart: its summary and its `diagnosis` report them as ties.

    Args:
        C: Symmetric matrices, (K, n, n), in any form that `csvd` takes.
        weights: One weight of zero or more for each matrix.
        whiten: First whiten by the weighted mean, and let `transform` do so too. If the mean is singular, as that of
            average-referenced EEG is, U has only as many columns as its numerical rank.
        n_starts, tol, max_iter, random_state: As for `refine`.

    Example:
        >>> import commonsvd as cs, numpy as np
        >>> C = np.array([[[2.0, 1.0], [1.0, 2.0]], [[5.0, -1.0], [-1.0, 5.0]]])
        >>> np.diagonal(cs.joint_diagonalize(C).transform(C), axis1=1, axis2=2)
        array([[1., 3.],
               [6., 4.]])
    """
    source = as_source(C, "C", square=True).weighted(weights)
    search = Search("auto", n_starts, tol, max_iter, random_state)
    if source.item_shape[0] != source.item_shape[1]:
        raise InputError(
            "C holds {}×{} matrices: for those, use refine(A, objective='diagonal')".format(
                *source.item_shape
            )
        )
    source.require_repeatable("Joint diagonalisation")
    check = partial(_require_symmetric, float(np.finfo(source.dtype).eps) ** 0.5)
    check_flag(whiten, "whiten")
    with quiet_blas(max(source.item_shape)):
        source.reduce(check, lambda *_: None, chunk_bytes=CHUNK_BYTES // 2, check=False)
        # From the identity, as the classical Jacobi method goes: where there are several optima, it finds that one.
        preparation = prepare(source, Recipe(whiten=whiten))
        start = first_basis(source, _axes(preparation), None, True)
        start = replace(start, whitening=preparation.whitening)
        return search.run(source, start, "diagonal", True)


def _axes(preparation: Preparation) -> Any:
    """The identity; or, if the whitening has a smaller range, the vectors within it that are nearest the axes."""
    if preparation.spans is None or (span := preparation.spans[0]).shape[1] == len(
        span
    ):
        return "identity"
    return nearest_axes(span)


def _require_symmetric(tolerance: float, chunk: Chunk) -> None:
    C, xp = chunk.values, namespace(chunk.values)
    if xp.all(xp.equal(C, C.mT)):
        return
    chunk.require_finite()
    flat, gaps = C.reshape(len(C), -1), (C - C.mT).reshape(len(C), -1)
    uneven = to_numpy(xp.max(gaps, axis=1) > tolerance * xp.max(abs(flat), axis=1))
    if uneven.any():
        k = int(uneven.argmax())
        i, j = divmod(int(gaps[k].argmax()), C.shape[1])
        raise InputError(
            f"{chunk.name}[{chunk.start + k}] is not symmetric: entry ({i}, {j}) is {float(C[k, i, j]):g} "
            f"and ({j}, {i}) is {float(C[k, j, i]):g}. Symmetrise the set, or use refine(A, objective='diagonal')"
        )
