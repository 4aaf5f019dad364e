"""Streaming host data through a GPU."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from commonsvd.engine.settings import current
from commonsvd.engine.source import Chunk
from commonsvd.errors import InputError, import_extra
from commonsvd.kernels.arrays import is_tensor, like


def check_device(device: Any) -> str:
    name = str(device)
    if name != "cpu":
        torch = import_extra("torch", "gpu")
        if name != "torch" and not torch.cuda.is_available():
            raise InputError(f"device {name} is not available: no CUDA card was found. Use the device cpu")
    return name


def on_device(read: Callable[[Any], Chunk], pieces: Iterable[Any]) -> Iterator[Chunk]:
    """Each piece as a chunk of tensors. Tensors stay where they are; host data goes to the chosen device."""
    torch = import_extra("torch", "gpu")
    name = current().device
    for chunk in map(read, pieces):
        if not is_tensor(chunk.values):
            chunk.values = like(
                chunk.values, torch.empty(0, device="cpu" if name == "torch" else name), chunk.values.dtype
            )
        yield chunk
