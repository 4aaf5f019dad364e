"""The transform of a basis without vectors, which `rank="auto"` gives for noise."""

from typing import Any

import numpy as np

from commonsvd.engine.sources.source import Source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, like, to_numpy


def _shape(U: Any, V: Any, axis: int, given: tuple[int, ...]) -> tuple[int, ...]:
    """Of the matrices (axis 0) or coefficients (1). A free side stays as `given`."""
    sides = zip((U, V), given, strict=True)
    return tuple(size if side is None else side.shape[axis] for side, size in sides)


def no_coefficients(U: Any, V: Any, source: Source) -> Array:
    count = sum(source.stream(lambda chunk: len(chunk.values)))
    return source.result(np.zeros((count, *_shape(U, V, 1, source.item_shape))))


def only_the_mean(U: Any, V: Any, mean: np.ndarray | None, C: Any) -> Array:
    """What empty coefficients stand for."""
    shape = to_numpy(C).shape
    if len(shape) not in (2, 3) or shape[-2:] != _shape(U, V, 1, shape[-2:]):
        raise InputError(f"C has shape {shape}, and this basis has no coefficients")
    matrices = np.zeros((*shape[:-2], *_shape(U, V, 0, shape[-2:])))
    return like(matrices if mean is None else matrices + mean, C)
