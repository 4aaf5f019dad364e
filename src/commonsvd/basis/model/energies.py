"""Each matrix's energy, and the part of it that a basis keeps.

The energy is ‖A‖² once whitened and centred, without the matrix's weight.
"""

import operator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from commonsvd.basis.model.passes import products_compiled
from commonsvd.basis.model.preparation import Preparation
from commonsvd.engine.sources.source import CHUNK_BYTES, Chunk, Source
from commonsvd.kernels.arrays import double, to_numpy
from commonsvd.kernels.products import kept_norms
from commonsvd.kernels.scaling import NotFiniteError, balance, in_range


class MatrixEnergies(NamedTuple):
    """One float64 for each matrix. Its two energies are in units of 4^exponent.

    `total - kept` is the squared residual, good to the rounding of `total`.
    """

    total: np.ndarray
    kept: np.ndarray
    exponents: np.ndarray


def unit_vectors(basis: Any) -> list[Any]:
    """U and V in double precision, with the unit lengths that float32 has rounded.

    A side without vectors gives None.
    """
    sides = []
    for vectors in (basis.U, basis.V):
        if vectors is not None:
            vectors = double(to_numpy(vectors))
            vectors = vectors / np.linalg.norm(vectors, axis=0)
        sides.append(vectors)
    return sides


def matrix_energies(source: Source, basis: Any) -> MatrixEnergies:
    """One pass over a set of any kind, as `source_for_basis` gives it."""
    U, V = unit_vectors(basis)
    preparation = Preparation(basis.mean, basis.whitening)
    work = partial(_of_chunk, preparation, U, V, products_compiled(source))
    # A chunk is read twice, so it should stay in the cache.
    parts = source.reduce(
        work, operator.iadd, chunk_bytes=CHUNK_BYTES // 4, check=False
    )
    return MatrixEnergies(*np.concatenate(parts, axis=1))


def _of_chunk(
    preparation: Preparation, U: Any, V: Any, compiled: bool, chunk: Chunk
) -> list[np.ndarray]:
    A = preparation(chunk)
    exponents = np.zeros(len(A))
    kept, total = kept_norms(U, A, V, compiled)
    if not in_range(A, total):
        try:
            A, scales = balance(A)
        except NotFiniteError:
            chunk.require_finite()
            raise
        exponents = np.nan_to_num(to_numpy(scales), neginf=0.0)
        kept, total = kept_norms(U, A, V, compiled)
    return [np.array([to_numpy(total), to_numpy(kept), exponents], np.float64)]
