"""Products of an array with the factors of a PARAFAC model."""

import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce

import numpy as np

from commonsvd.engine.chunk import Chunk
from commonsvd.engine.sources.source import Source
from commonsvd.kernels.arrays import Array, like, namespace, to_numpy


def khatri_rao(left: Array, right: Array) -> Array:
    """Each column is the Kronecker product of the two that have its place."""
    return (left[:, None, :] * right).reshape(-1, left.shape[1])


def outer_sum(factors: Sequence[Array]) -> Array:
    """The array that the factors stand for."""
    shape = [len(factor) for factor in factors]
    cuts = range(1, len(shape))
    cut = min(cuts, key=lambda at: math.prod(shape[:at]) + math.prod(shape[at:]))
    rows = reduce(khatri_rao, factors[:cut])
    columns = reduce(khatri_rao, factors[cut:])
    return (rows @ columns.T).reshape(shape)


def contractions(
    values: Array, factors: Sequence[Array]
) -> Iterator[tuple[int, Array]]:
    """For each axis from the last, the array times all the other factors (MTTKRP).

    It takes two matrix products in all. The caller may replace an axis's factor in the
    sequence before it asks for the next, as alternating least squares does.
    """
    einsum = namespace(values).einsum
    last = len(factors) - 1
    before = [factors[0]]
    for factor in factors[1:last]:
        before.append(khatri_rao(before[-1], factor))
    matrix = values.reshape(-1, values.shape[last])
    yield last, matrix.T @ before.pop()
    rest = matrix @ factors[last]
    for axis in range(last - 1, 0, -1):
        rest = rest.reshape(-1, *factors[axis].shape)
        yield axis, einsum("anr,ar->nr", rest, before.pop())
        rest = einsum("anr,nr->ar", rest, factors[axis])
    yield 0, rest


def all_contractions(values: Array, factors: Sequence[Array]) -> list[Array]:
    return [product for _, product in contractions(values, factors)][::-1]


def streamed_contractions(
    source: Source, factors: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """`all_contractions` in one pass over a source."""
    firsts, *others = source.reduce(partial(_of_chunk, factors), _merged, check=False)
    return [np.concatenate(firsts), *others]


def rows_for(chunk: Chunk, factors: Sequence[np.ndarray]) -> list[Array]:
    """The factors of a chunk's part of the model, where the chunk is."""
    first = factors[0][chunk.start :][: len(chunk.values)]
    return [like(factor, chunk.values) for factor in (first, *factors[1:])]


def _of_chunk(factors: Sequence[np.ndarray], chunk: Chunk) -> list:
    first, *others = map(
        to_numpy, all_contractions(chunk.values, rows_for(chunk, factors))
    )
    return [[first], *others]


def _merged(earlier: list, later: list) -> list:
    """The first axis's rows are lists, which are joined; the others are added."""
    return [one + other for one, other in zip(earlier, later, strict=True)]
