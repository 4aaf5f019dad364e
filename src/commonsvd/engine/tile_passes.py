"""How a pass over the tiles of a kernel matrix is run."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from commonsvd.engine.checks import is_sparse
from commonsvd.engine.compiling import worth_compiling
from commonsvd.engine.threads import ordered_map
from commonsvd.engine.thresholds import EXPONENTIAL_SAVING
from commonsvd.kernels import trials
from commonsvd.kernels.arrays import Array, is_tensor, like

# Fewer entries take milliseconds either way.
_LEAST_COMPILED_ENTRIES = 4e6


def is_long_job(entries: float) -> bool:
    """Whether so many kernel values repay loading the compiled exponential."""
    if entries <= _LEAST_COMPILED_ENTRIES:
        return False
    return worth_compiling(entries * EXPONENTIAL_SAVING, (trials.exponential,))


def map_strips(
    function: Callable[[int], Any], starts: Iterable[int], model: Array
) -> Iterator[Any]:
    """The results in order: on our threads for arrays, and in turn for tensors."""
    if is_tensor(model):
        return map(function, starts)
    return ordered_map(function, starts)


def placed_beside(rows: Any, model: Array) -> Any:
    """Rows as a dense tensor if `model` is a tensor, and otherwise as they are."""
    if not is_tensor(model):
        return rows
    return like(rows.toarray() if is_sparse(rows) else rows, model)
