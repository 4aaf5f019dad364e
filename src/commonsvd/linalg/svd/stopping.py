"""When an iteration ends, and the seed that it starts from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from commonsvd.engine.checks import check_count, check_positive, check_seed

# A guard against an iteration that stalls. Convergence, not this, ends an ordinary one.
MAX_ITER = 2000


@dataclass(frozen=True)
class Stopping:
    """The checked options that every iterative method takes.

    Attributes
    ----------
    tol : float
        The relative error allowed.
    max_iter : int
        The most products with a block of vectors.
    random_state : int, Generator, RandomState or None
        Seed of the first block.
    from_single : bool
        Whether the data came as float32, whatever precision the work is done in.
    """

    tol: float = 1e-6
    max_iter: int = MAX_ITER
    random_state: Any = 0
    from_single: bool = False

    def __post_init__(self) -> None:
        check_positive(self.tol, "tol")
        check_count(self.max_iter, "max_iter")

    def generator(self) -> "np.random.Generator":
        return check_seed(self.random_state)
