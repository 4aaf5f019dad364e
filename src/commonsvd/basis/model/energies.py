"""The vectors with which energies are measured."""

from typing import Any

import numpy as np

from commonsvd.kernels.arrays import double, to_numpy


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
