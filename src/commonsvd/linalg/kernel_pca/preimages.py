"""Approximate pre-images: a regression from the scores back to the rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from commonsvd.engine.memory import require_memory
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.kernels.arrays import Array, double, like
from commonsvd.linalg.kernel_pca.functions import Expansion, Kernel, table_shape
from commonsvd.linalg.kernel_pca.landmarks import Landmarks
from commonsvd.linalg.kernel_pca.sampling import chances_by, drawn, take_rows
from commonsvd.linalg.products.dense import length

_CENTRES = 1000  # of the Gaussian regression, whose cost is their square for each row
_ROWS = 10_000  # that it is fitted to: ten for each centre
_GAMMA = 0.5  # a Gaussian as wide as the scores' root mean square length
_REPEATED = 1e-6  # of the largest singular value: a score that only repeats others
_VALUE_BYTES = 24  # the sampled rows are held three times, in float64
_CHUNK_COLUMN_BYTES = 2048  # a few hundred rows, whose kernel values stay in cache


@dataclass(frozen=True, eq=False)
class Preimage:
    """A linear map of scores / `unit`, plus a Gaussian ridge regression of the rest."""

    unit: float
    linear: np.ndarray
    curved: Expansion

    def __call__(self, scores: Source) -> Array:
        """The rows that would have about these scores."""
        curved = self.curved
        centres = curved.kernel.lift(curved.centres, right=True)

        def restore(chunk: Chunk) -> Array:
            inputs = double(chunk.values) / self.unit
            linear_part = inputs @ like(self.linear, inputs)
            return linear_part + curved.of_block(inputs, centres, compiled=False)

        chunk_bytes = _CHUNK_COLUMN_BYTES * scores.item_shape[0]
        return scores.map(restore, curved.offset.shape, chunk_bytes=chunk_bytes)

    def rotated(self, rotation: np.ndarray) -> "Preimage":
        """For scores that have been multiplied by an orthogonal matrix."""
        curved = replace(self.curved, centres=self.curved.centres @ rotation)
        return Preimage(self.unit, rotation.T @ self.linear, curved)


def fit_preimage(
    rows: Source | Any, scores: np.ndarray, ridge: float, generator: np.random.Generator
) -> Preimage:
    """From the training rows, a source or a CSR matrix, and their scores."""
    unit = length(scores) / len(scores) ** 0.5 or 1.0
    score_norms = np.array([length(column) or 1.0 for column in scores.T])

    # A few rows can make a component by themselves, which a uniform sample would miss.
    leverages = np.square(scores / score_norms).sum(axis=1)
    chances = chances_by(_ROWS, np.ones(len(scores)), leverages)
    chosen = drawn(chances, generator)
    weights = 1 / chances[chosen]
    weights /= weights.mean()
    root_weights = np.sqrt(weights)[:, None]

    def mean_of(values: np.ndarray) -> np.ndarray:
        return weights @ values / len(chosen)

    targets = _sampled_rows(rows, chosen)
    inputs = scores[chosen] / unit
    target_mean = mean_of(targets)
    input_mean = mean_of(inputs)
    targets = targets - target_mean
    centred = inputs - input_mean

    # The linear part. Each score is at its own scale, so that the cutoff drops only
    # those that repeat others.
    scales = score_norms / unit
    inverse = np.linalg.pinv(root_weights * centred / scales, rtol=_REPEATED)
    linear = inverse @ (root_weights * targets)
    linear /= scales[:, None]
    residuals = targets - centred @ linear

    # The curved part: ridge regression on the features of landmarks among the scores.
    priorities = leverages[chosen] + leverages.mean()
    landmarks = Landmarks(Kernel("rbf", _GAMMA), inputs, generator, priorities)
    landmarks.grow(min(_CENTRES, len(inputs)))
    features = landmarks.features(inputs)
    feature_mean = mean_of(features)
    features -= feature_mean
    features *= root_weights
    gram = features.T @ features + ridge * np.eye(len(feature_mean))
    curved = np.linalg.solve(gram, features.T @ (root_weights * residuals))

    offset = feature_mean @ curved + input_mean @ linear - target_mean
    return Preimage(unit, linear, replace(landmarks.expansion(curved), offset=offset))


def _sampled_rows(rows: Source | Any, chosen: np.ndarray) -> np.ndarray:
    """The chosen rows, dense and in float64, if memory allows."""
    require_memory(_VALUE_BYTES * len(chosen) * table_shape(rows)[1], "Pre-images")
    if isinstance(rows, Source):
        return take_rows(rows, chosen)
    return rows[chosen].toarray().astype(np.float64)
