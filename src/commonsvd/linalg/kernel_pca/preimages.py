"""Approximate pre-images: a regression from the scores back to the rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from commonsvd.engine.memory import require_memory
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.kernels.arrays import Array, like
from commonsvd.linalg.kernel_pca.functions import Expansion, Kernel
from commonsvd.linalg.kernel_pca.landmarks import Landmarks
from commonsvd.linalg.kernel_pca.sampling import chances_by, drawn, take_rows
from commonsvd.linalg.products.dense import double, length

_ROWS = 10_000
_CENTRES = 1000


@dataclass(frozen=True, eq=False)
class Preimage:
    """A linear map of scores / `unit`, plus a Gaussian ridge regression of what that leaves."""

    unit: float
    linear: np.ndarray
    curved: Expansion

    def __call__(self, scores: Source) -> Array:
        curved, centres = (
            self.curved,
            self.curved.kernel.lift(self.curved.centres, right=True),
        )

        def restore(chunk: Chunk) -> Array:
            values = double(chunk.values) / self.unit
            return values @ like(self.linear, values) + curved.of_block(
                values, centres, False
            )

        return scores.map(
            restore, curved.offset.shape, chunk_bytes=2048 * scores.item_shape[0]
        )

    def rotated(self, rotation: np.ndarray) -> "Preimage":
        """For scores that have been multiplied by an orthogonal matrix."""
        return Preimage(
            self.unit,
            rotation.T @ self.linear,
            replace(self.curved, centres=self.curved.centres @ rotation),
        )


def fit_preimage(
    rows: Source | Any, scores: np.ndarray, ridge: float, generator: np.random.Generator
) -> Preimage:
    """From the training rows, a source or a CSR matrix, and their scores."""
    unit = length(scores) / len(scores) ** 0.5 or 1.0
    spreads = np.array([length(column) or 1.0 for column in scores.T])
    # A few rows can make a component by themselves, and a uniform sample would miss them.
    leverages = np.square(scores / spreads).sum(axis=1)
    chances = chances_by(_ROWS, np.ones(len(scores)), leverages)
    chosen = drawn(chances, generator)
    weights = 1 / chances[chosen]
    weights /= weights.mean()
    require_memory(
        24
        * len(chosen)
        * (rows.item_shape[0] if isinstance(rows, Source) else rows.shape[1]),
        "Pre-images",
    )
    targets = (
        take_rows(rows, chosen)
        if isinstance(rows, Source)
        else rows[chosen].toarray().astype(np.float64)
    )
    inputs, roots = scores[chosen] / unit, np.sqrt(weights)[:, None]
    mean, centre = weights @ targets / len(chosen), weights @ inputs / len(chosen)
    # Each score at its own scale, so that the cutoff drops only those that repeat others.
    scales = spreads / unit
    linear = np.linalg.pinv(roots * (inputs - centre) / scales, rtol=1e-6) @ (
        roots * (targets - mean)
    )
    linear /= scales[:, None]
    rest = targets - mean - (inputs - centre) @ linear
    landmarks = Landmarks(
        Kernel("rbf", 0.5), inputs, generator, leverages[chosen] + leverages.mean()
    )
    landmarks.grow(min(_CENTRES, len(inputs)))
    features = landmarks.features(inputs)
    level = weights @ features / len(chosen)
    features -= level
    features *= roots
    curved = np.linalg.solve(
        features.T @ features + ridge * np.eye(len(level)), features.T @ (roots * rest)
    )
    return Preimage(
        unit,
        linear,
        replace(
            landmarks.expansion(curved), offset=level @ curved + centre @ linear - mean
        ),
    )
