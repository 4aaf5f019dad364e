"""What a method is handed at each step of a pass over its data."""

from dataclasses import dataclass

import numpy as np

from commonsvd.engine.checks import require_finite
from commonsvd.kernels.arrays import Array


@dataclass
class Chunk:
    """Consecutive items of a source.

    The values are floating-point and not to be written to. They are contiguous unless
    the source is `in_any_layout`.
    """

    values: Array
    start: int
    weights: np.ndarray | None
    name: str
    # During `map`, where the result belongs. Filling and returning it saves a copy.
    out: np.ndarray | None = None

    def require_finite(self) -> None:
        require_finite(self.values, self.name, self.start)
