"""The check that a set is symmetric, or Hermitian."""

from functools import partial
from typing import NamedTuple

import numpy as np

from commonsvd.engine.sources.source import CHUNK_BYTES, Chunk, Source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import is_complex, namespace, numpy_dtype, to_numpy

_ROUNDING = 1e-14  # of a matrix's largest entry: what products leave in float64


class Symmetry(NamedTuple):
    matrices: int
    is_exact: bool  # within the rounding of float64

    def merged(self, other: "Symmetry") -> "Symmetry":
        is_exact = self.is_exact and other.is_exact
        return Symmetry(self.matrices + other.matrices, is_exact)


def require_symmetric(source: Source, remedy: str) -> Symmetry:
    """Refuse a matrix that differs from its adjoint in the first half of its digits."""
    check = partial(check_symmetric_chunk, remedy)
    return source.reduce(
        check, Symmetry.merged, chunk_bytes=CHUNK_BYTES // 8, check=False
    )


def check_symmetric_chunk(remedy: str, chunk: Chunk) -> Symmetry:
    C = chunk.values
    xp = namespace(C)
    adjoints = C.mT.conj() if is_complex(C) else C.mT
    if xp.all(xp.equal(C, adjoints)):
        return Symmetry(len(C), True)
    chunk.require_finite()
    sizes = xp.max(abs(C.reshape(len(C), -1)), axis=1)
    gaps = abs(C - adjoints).reshape(len(C), -1)
    widest = xp.max(gaps, axis=1)
    tolerance = float(np.finfo(numpy_dtype(C)).eps) ** 0.5
    asymmetric = to_numpy(widest > tolerance * sizes)
    if not asymmetric.any():
        return Symmetry(len(C), bool(xp.all(widest <= _ROUNDING * sizes)))
    k = int(asymmetric.argmax())
    i, j = sorted(divmod(int(gaps[k].argmax()), C.shape[1]), reverse=True)
    kind = "Hermitian" if is_complex(C) else "symmetric"
    raise InputError(
        f"{chunk.name}[{chunk.start + k}] is not {kind}: "
        f"entry ({i}, {j}) is {C[k, i, j].item():g} "
        f"and ({j}, {i}) is {C[k, j, i].item():g}. {remedy}"
    )
