"""Approximate pre-images: a regression from the scores back to the rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from commonsvd.engine.memory import require_memory
from commonsvd.engine.source import Chunk, Source
from commonsvd.kernels.arrays import Array, like
from commonsvd.linalg.dense import double, length
from commonsvd.linalg.kernel_pca.functions import Expansion, Kernel
from commonsvd.linalg.kernel_pca.landmarks import Landmarks, take_rows

_ROWS = 10_000
_CENTRES = 1000


@dataclass(frozen=True, eq=False)
class Preimage:
    """A linear map of scores / `unit`, plus a Gaussian ridge regression of what that leaves."""

    unit: float
    linear: np.ndarray
    curved: Expansion

    def __call__(self, scores: Source) -> Array:
        curved, centres = self.curved, self.curved.kernel.lift(self.curved.centres, right=True)

        def restore(chunk: Chunk) -> Array:
            values = double(chunk.values) / self.unit
            return values @ like(self.linear, values) + curved.of_block(values, centres, False)

        return scores.map(restore, curved.offset.shape, chunk_bytes=2048 * scores.item_shape[0])


def fit_preimage(rows: Source | Any, scores: np.ndarray, ridge: float, generator: np.random.Generator) -> Preimage:
    """From the training rows, a source or a CSR matrix, and their scores."""
    chosen = np.sort(generator.permutation(len(scores))[:_ROWS])
    require_memory(24 * len(chosen) * (rows.item_shape[0] if isinstance(rows, Source) else rows.shape[1]), "Pre-images")
    targets = take_rows(rows, chosen) if isinstance(rows, Source) else rows[chosen].toarray().astype(np.float64)
    unit = length(scores) / len(scores) ** 0.5 or 1.0
    inputs = scores[chosen] / unit
    mean, centre = targets.mean(axis=0), inputs.mean(axis=0)
    linear = np.linalg.pinv(inputs - centre, rtol=1e-6) @ (targets - mean)
    rest = targets - mean - (inputs - centre) @ linear
    landmarks = Landmarks(Kernel("rbf", 0.5), inputs, generator)
    landmarks.grow(min(_CENTRES, len(inputs)))
    features = landmarks.features(inputs)
    level = features.mean(axis=0)
    features -= level
    weights = np.linalg.solve(features.T @ features + ridge * np.eye(len(level)), features.T @ rest)
    return Preimage(
        unit, linear, replace(landmarks.expansion(weights), offset=level @ weights + centre @ linear - mean)
    )
