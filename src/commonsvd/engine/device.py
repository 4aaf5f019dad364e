"""Running chunks on a GPU: tensors where they are, host data streamed through it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, nullcontext
from contextvars import copy_context
from typing import Any, TypeVar

from commonsvd.engine.chunk import Chunk
from commonsvd.engine.settings import current
from commonsvd.engine.thresholds import BATCHED_SVD_SIDE, DEVICE_SVD_SIDE
from commonsvd.errors import InputError, import_extra
from commonsvd.kernels.arrays import Array, is_tensor, to_numpy

T = TypeVar("T")

# A chunk from the host: some milliseconds on the bus, which hides the calls around it.
_STREAMED_BYTES = 64 << 20
# A chunk on the card. Each makes the host wait for the card a few times, so have few.
_RESIDENT_BYTES = 2 << 30
_HEADROOM = 32  # the float64 factors of a float32 chunk take over ten times its size
_LEAST_BYTES = 1 << 20  # however full the card is, smaller chunks would not help
_FULL_HINT = 1 << 20  # a caller that asks the CPU for smaller chunks needs more room
_AHEAD = 2  # one chunk is read while another is sent


def _is_resident(template: Array) -> bool:
    return template is not None and template.device.type != "cpu"


def _target(template: Array) -> Any:
    """Tensors on a card stay on it. All else goes to the device of the settings."""
    torch = import_extra("torch", "gpu")
    if _is_resident(template):
        return template.device
    name = current().device
    if name == "torch":
        return torch.device("cpu")
    if name == "cuda":
        # Each thread has a current card of its own, so name the caller's.
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device(name)


def device_chunk_bytes(template: Array, hint: int) -> int:
    """The size of a chunk on the device, given its size `hint` on the CPU."""
    device = _target(template)
    size = _RESIDENT_BYTES if _is_resident(template) else _STREAMED_BYTES
    if device.type == "cuda":
        cuda = import_extra("torch", "gpu").cuda
        free = cuda.mem_get_info(device)[0]
        if free < _HEADROOM * size:  # count what torch has cached, too
            free += cuda.memory_reserved(device) - cuda.memory_allocated(device)
        affordable = max(_LEAST_BYTES, free // _HEADROOM)
        power_of_two = 1 << (affordable.bit_length() - 1)
        size = min(size, power_of_two)
    return size * min(hint, _FULL_HINT) // _FULL_HINT


def device_map(
    function: Callable[[Chunk], T],
    read: Callable[[Any], Chunk],
    pieces: Iterable[Any],
    template: Array,
) -> Iterator[T]:
    """`function` of each piece as a chunk of tensors, in order.

    Its float32 products have their full accuracy.
    """
    device = _target(template)
    torch = import_extra("torch", "gpu")
    from commonsvd.kernels.gpu.torch_products import full_precision

    if _is_resident(template):
        chunks = (read(piece) for piece in pieces)
    else:
        chunks = _uploaded(read, pieces, device)
    try:
        with closing(chunks):
            for chunk in chunks:
                chunk.values = _as_tensor(chunk.values).to(device)
                with full_precision():
                    result = function(chunk)
                yield result
    except torch.OutOfMemoryError as error:
        raise InputError(
            f"{device} ran out of memory: free some of it, or use the device cpu"
        ) from error


def _as_tensor(values: Array) -> Array:
    if is_tensor(values):
        return values
    return import_extra("torch", "gpu").tensor(values, device="cpu")


def _uploaded(read: Callable[[Any], Chunk], pieces: Iterable[Any], device: Any) -> Any:
    """The chunks on the device. The next ones are sent while the caller works."""
    torch = import_extra("torch", "gpu")
    stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def receive(future: Future[Chunk]) -> Chunk:
        chunk = future.result()
        if stream is not None:
            # Its memory is the copying stream's, which must not reuse it too early.
            chunk.values.record_stream(torch.cuda.current_stream(device))
        return chunk

    pending: deque[Future[Chunk]] = deque()
    with ThreadPoolExecutor(_AHEAD, "commonsvd-upload") as pool:
        for piece in pieces:
            run = copy_context().run  # the reading thread must see our settings
            pending.append(pool.submit(run, _send, read, piece, device, stream))
            if len(pending) > _AHEAD:
                yield receive(pending.popleft())
        while pending:
            yield receive(pending.popleft())


def _send(read: Callable[[Any], Chunk], piece: Any, device: Any, stream: Any) -> Chunk:
    """Read a chunk and copy it to the device.

    The copy is over on return, and torch reuses the pinned buffer.
    """
    torch = import_extra("torch", "gpu")
    chunk = read(piece)
    values = to_numpy(chunk.values)
    with torch.cuda.stream(stream):
        staged = torch.empty(
            values.shape,
            dtype=getattr(torch, values.dtype.name),
            device="cpu",
            pin_memory=stream is not None,
        )
        staged.numpy()[...] = values
        chunk.values = staged.to(device)
    return chunk


def exact_products(data: Any) -> AbstractContextManager[None]:
    """Keep products with a tensor, or a source of them, exact even if TF32 is on."""
    if not is_tensor(getattr(data, "template", data)):
        return nullcontext()
    from commonsvd.kernels.gpu.torch_products import full_precision

    return full_precision()


def placed_for_svd(matrices: Array) -> Array:
    """A stack of tensors, or its copy on the host if LAPACK is faster than the card."""
    shape = matrices.shape[1:]
    faster_on_host = max(shape) > BATCHED_SVD_SIDE and min(shape) < DEVICE_SVD_SIDE
    if matrices.is_cuda and faster_on_host:
        return to_numpy(matrices)
    return matrices
