"""Running chunks on a GPU: tensors where they are, and host data streamed through the card."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from typing import Any, TypeVar

from commonsvd.engine.settings import current
from commonsvd.engine.sources.source import Chunk
from commonsvd.errors import InputError, import_extra
from commonsvd.kernels.arrays import Array, is_tensor, to_numpy

T = TypeVar("T")

_STREAMED_BYTES = (
    64 << 20
)  # some milliseconds on the bus, which hides the calls around it
_RESIDENT_BYTES = (
    2 << 30
)  # each chunk makes the host wait for the card a few times, so have few
_HEADROOM = 32  # the float64 factors of a float32 chunk take over ten times its size
_FULL_HINT = 1 << 20
_AHEAD = 2


def check_device(device: Any) -> str:
    """The name of a device that is there."""
    name = str(device)
    if not re.fullmatch(r"cpu|torch|cuda(:(0|[1-9][0-9]*))?", name):
        raise InputError(
            f"the device is {name!r}: choose cpu, cuda, or one of several cards such as cuda:1"
        )
    if name == "cpu":
        return name
    torch = import_extra("torch", "gpu")
    if name != "torch" and not torch.cuda.is_available():
        fault = (
            "no card was found"
            if torch.backends.cuda.is_built()
            else "this torch was built without CUDA"
        )
        remedy = (
            "check the driver with nvidia-smi"
            if torch.backends.cuda.is_built()
            else "install its CUDA build"
        )
        raise InputError(
            f"the device {name} is not available, because {fault}: {remedy}, or use the device cpu"
        )
    if ":" in name and int(name.partition(":")[2]) >= (
        count := torch.cuda.device_count()
    ):
        raise InputError(
            f"there is no card {name}: choose one from cuda:0 to cuda:{count - 1}"
        )
    return name


def _is_resident(template: Array) -> bool:
    return template is not None and template.device.type != "cpu"


def _target(template: Array) -> Any:
    """Tensors on a card stay on it. All else goes to the device of the settings."""
    torch = import_extra("torch", "gpu")
    if _is_resident(template):
        return template.device
    device = torch.device("cpu" if current().device == "torch" else current().device)
    # Each thread has a current card of its own, so name the caller's.
    return (
        torch.device("cuda", torch.cuda.current_device())
        if device == torch.device("cuda")
        else device
    )


def device_chunk_bytes(template: Array, hint: int) -> int:
    """The size of a chunk on the device. A `hint` for the CPU of under 1 MB means that the work needs more room."""
    device, size = (
        _target(template),
        _RESIDENT_BYTES if _is_resident(template) else _STREAMED_BYTES,
    )
    if device.type == "cuda":
        cuda = import_extra("torch", "gpu").cuda
        if (free := cuda.mem_get_info(device)[0]) < _HEADROOM * size:
            free += cuda.memory_reserved(device) - cuda.memory_allocated(device)
        size = min(size, 1 << max(20, (free // _HEADROOM).bit_length() - 1))
    return size * min(hint, _FULL_HINT) // _FULL_HINT


def device_map(
    function: Callable[[Chunk], T],
    read: Callable[[Any], Chunk],
    pieces: Iterable[Any],
    template: Array,
) -> Iterator[T]:
    """`function` of each piece as a chunk of tensors, in order, and with float32 products at their full accuracy."""
    device, torch = _target(template), import_extra("torch", "gpu")
    from commonsvd.kernels.gpu.torch_products import full_precision

    chunks = (
        (read(piece) for piece in pieces)
        if _is_resident(template)
        else _uploaded(read, pieces, device)
    )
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
    return (
        values
        if is_tensor(values)
        else import_extra("torch", "gpu").tensor(values, device="cpu")
    )


def _uploaded(read: Callable[[Any], Chunk], pieces: Iterable[Any], device: Any) -> Any:
    """The chunks on the device. While the caller works on one, the next two are being read and sent."""
    torch = import_extra("torch", "gpu")
    stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def receive(future: Future[Chunk]) -> Chunk:
        chunk = future.result()
        if (
            stream is not None
        ):  # its memory belongs to the copying stream, which must not reuse it too early
            chunk.values.record_stream(torch.cuda.current_stream(device))
        return chunk

    pending: deque[Future[Chunk]] = deque()
    with ThreadPoolExecutor(_AHEAD, "commonsvd-upload") as pool:
        for piece in pieces:
            pending.append(
                pool.submit(copy_context().run, _send, read, piece, device, stream)
            )
            if len(pending) > _AHEAD:
                yield receive(pending.popleft())
        while pending:
            yield receive(pending.popleft())


def _send(read: Callable[[Any], Chunk], piece: Any, device: Any, stream: Any) -> Chunk:
    """Read a chunk and copy it to the device. The copy is over on return, and torch reuses the pinned buffer."""
    torch, chunk = import_extra("torch", "gpu"), read(piece)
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
