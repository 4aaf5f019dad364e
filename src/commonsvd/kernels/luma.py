"""The brightness of colour pixels."""

import numpy as np
from numpy.typing import DTypeLike

_WEIGHTS = (0.299, 0.587, 0.114)  # of red, green and blue, by ITU-R BT.601


def luma(pixels: np.ndarray, precision: DTypeLike = np.float64) -> np.ndarray:
    """Merge a last axis of red, green and blue, with weights of this `precision`."""
    return pixels @ np.array(_WEIGHTS, precision)
