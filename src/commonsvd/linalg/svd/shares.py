"""The rank at which singular values make up a share of a matrix's energy."""

import numpy as np

from commonsvd.linalg.products.dense import epsilon

# A share that is met exactly must not be missed by the few roundings of its sum.
_SHARE_ROUNDINGS = 8


def count_for_share(values: np.ndarray, norm: float, share: float) -> int | None:
    """The fewest leading values whose squares make up `share` of norm².

    None if these values are too few.
    """
    if norm == 0:
        return 1
    energy = np.cumsum((values.astype(np.float64) / norm) ** 2)
    reached = _reaches(energy, 1.0, share, values.dtype)
    if not reached.any():
        return None
    return int(np.argmax(reached)) + 1


def counts_for_share(values: np.ndarray, share: float) -> np.ndarray:
    """The same for each matrix of a stack, given all of its values on the last axis."""
    first = values[..., :1]
    relative = values / np.where(first, first, 1)  # so that no square overflows
    energy = np.cumsum(np.square(relative, dtype=np.float64), axis=-1)
    reached = _reaches(energy, energy[..., -1:], share, values.dtype)
    return np.asarray(np.argmax(reached, axis=-1) + 1)


def _reaches(
    energy: np.ndarray, total: np.ndarray | float, share: float, dtype: np.dtype
) -> np.ndarray:
    return energy >= share * (1 - _SHARE_ROUNDINGS * epsilon(dtype)) * total
