"""Samples in which a row's chance follows what it can contribute.

Rare rows that matter are then all taken.
"""

import numpy as np

from commonsvd.engine.sources.source import Source
from commonsvd.kernels.arrays import double

_ROUNDS = 8  # of handing on the draws that rows certain to be taken do not need


def chances_by(draws: float, *measures: np.ndarray) -> np.ndarray:
    """Each row's chance, in a sample of about `draws` rows.

    The draws are shared evenly among the measures of importance.
    """
    if draws >= len(measures[0]):
        return np.ones(len(measures[0]))
    share = draws / len(measures)
    chances = sum(_proportional(share, measure) for measure in measures)
    return np.minimum(chances, 1)


def _proportional(draws: float, measure: np.ndarray) -> np.ndarray:
    """Chances in proportion to the measure, capped at one, that sum to `draws`."""
    certain = np.zeros(len(measure), bool)
    for _ in range(_ROUNDS):
        rest = np.where(certain, 0, measure)
        chances = rest / (rest.sum() or 1) * (draws - certain.sum())
        if chances.max() <= 1:
            break
        certain |= chances > 1
    return np.where(certain, 1, chances)


def drawn(chances: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """The positions of a sample, in which each row is taken or left independently."""
    return np.flatnonzero(generator.random(len(chances)) < chances)


def take_rows(source: Source, chosen: np.ndarray) -> np.ndarray:
    """The rows at ascending positions, as float64 on the host."""
    return double(source.take(chosen))
