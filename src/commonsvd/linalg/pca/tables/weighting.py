"""What sample weights mean: whole numbers count rows, and others are relative.

Relative weights are scaled to add up to Kish's effective number of rows. Both kinds
can then be used as counts, with their total less one as the degrees of freedom.
"""

import math
from copy import copy
from typing import NamedTuple

import numpy as np

from commonsvd.engine.sources.source import Source
from commonsvd.linalg.products.dense import length


class Weighting(NamedTuple):
    """The weights' sum and Euclidean norm, and whether all are whole numbers."""

    total: float
    norm: float
    is_whole: bool

    @classmethod
    def of(cls, weights: np.ndarray | None, count: int) -> "Weighting":
        if weights is None:
            return cls(float(count), math.sqrt(count), True)
        is_whole = bool((weights == np.floor(weights)).all())
        return cls(float(weights.sum()), length(weights), is_whole)

    def merged(self, other: "Weighting") -> "Weighting":
        return Weighting(
            self.total + other.total,
            math.hypot(self.norm, other.norm),
            self.is_whole and other.is_whole,
        )

    @property
    def factor(self) -> float:
        """What turns the weights into counts."""
        return 1.0 if self.is_whole else self.total / self.norm / self.norm


def reweighted(source: Source, weights: np.ndarray | None) -> Source:
    """With checked weights in the order of those it has, whose labels stay."""
    other = copy(source)
    other.weights = weights
    return other
