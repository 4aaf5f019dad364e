"""Values that cannot be told apart."""

import numpy as np


def equal_runs(values: np.ndarray, slack: np.ndarray | float) -> list[tuple[int, int]]:
    """Ranges (start, stop) of descending values, each within `slack` of the next."""
    close = values[:-1] - values[1:] <= slack
    if not close.any():
        return []
    edges = np.flatnonzero(np.diff(close, prepend=False, append=False))
    return [(int(start), int(stop) + 1) for start, stop in edges.reshape(-1, 2)]
