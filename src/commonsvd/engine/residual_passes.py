"""How a pass for the residuals of least squares, in doubled precision, is run."""

from commonsvd.engine.compiling import worth_compiling
from commonsvd.engine.sources.source import Source
from commonsvd.engine.thresholds import COMPILED_RIGHT_SIDES, RESIDUAL_SAVING

_COMPILED_CHUNK_BYTES = 2 << 20  # the kernel reads a chunk once, and copies nothing
_SLICED_CHUNK_BYTES = 1 << 18  # slices take several times the room, and stay in cache
_SLICED_CHUNK_ROWS = 64  # at least, so that wide rows still make matrix products
_LEAST_CHUNK_BYTES = 1 << 14  # less would cost more in calls than in work


def plan_residual_pass(source: Source, sides: int) -> tuple[bool, int]:
    """Whether the compiled kernel serves, and the size of a chunk in bytes."""
    suits_kernel = sides <= COMPILED_RIGHT_SIDES and not source.on_device
    if suits_kernel and worth_compiling(RESIDUAL_SAVING * source.size):
        return True, _COMPILED_CHUNK_BYTES
    width = source.item_shape[0]
    row_bytes = width * source.dtype.itemsize
    chunk_bytes = max(_SLICED_CHUNK_BYTES, _SLICED_CHUNK_ROWS * row_bytes)
    chunk_bytes //= 1 + sides // width  # the right-hand sides are sliced too
    return False, max(chunk_bytes, _LEAST_CHUNK_BYTES)
