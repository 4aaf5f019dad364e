"""The weights of a set's matrices."""

import numpy as np

from commonsvd.engine.sources.source import Source


def plain_weights(source: Source) -> np.ndarray:
    """A new array of the weights, also for a set without any."""
    if source.weights is not None:
        return source.weights.copy()
    count = source.length
    if count is None:
        count = sum(source.stream(lambda chunk: len(chunk.values), check=False))
    return np.ones(count)


def without(source: Source, positions: list[int] | None) -> Source:
    """The set in which these matrices have the weight zero."""
    if not positions:
        return source
    weights = plain_weights(source)
    weights[positions] = 0
    return source.weighted(weights)
