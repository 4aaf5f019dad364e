"""Low-rank adapters of one network, whose tensors are read when they are needed."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from commonsvd.engine.checks import require_finite
from commonsvd.engine.sources.structured.factored import Factored
from commonsvd.errors import InputError


@dataclass(frozen=True)
class LayerForm:
    """How an adapter stores its change to one layer, which is scale·B·A."""

    keys: tuple[str, str]  # of B and of A
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    scale: float
    dtype: str

    @property
    def rank(self) -> int:
        return self.shapes[1][0]

    @property
    def shape(self) -> tuple[int, int]:
        """That of the change. A convolution's window counts among the columns."""
        return self.shapes[0][0], int(np.prod(self.shapes[1][1:]))


@dataclass(frozen=True)
class Adapter:
    name: str
    layers: dict[str, LayerForm]
    others: list[str]  # the keys of the tensors that are no factors
    config: dict[str, Any]
    read: Callable[[list[str]], list[np.ndarray]]

    def factors(self, layer: str) -> tuple[np.ndarray, np.ndarray]:
        """B with the scale, and A, as matrices in float32 at least."""
        form = self.layers[layer]
        dtype: Any = np.float64 if form.dtype == "float64" else np.float32
        B, A = (tensor.astype(dtype) for tensor in self.read(list(form.keys)))
        for key, factor in zip(form.keys, (B, A), strict=True):
            require_finite(factor, f"adapter {self.name}: {key}")
        return form.scale * B.reshape(-1, form.rank), A.reshape(form.rank, -1)


class Adapters(Mapping[str, Factored]):
    """Adapters of one network, as `open_adapters` returns them.

    It maps the name of each layer to a `Factored` set of the changes to that layer,
    from the adapters that have it, with their scaling applied.

    Attributes
    ----------
    names : list of str
        The adapters' folders or files.
    notes : list of str
        What was assumed, or left as it is.
    """

    def __init__(self, members: list[Adapter], notes: list[str]) -> None:
        self.members = members
        self.notes = notes
        self.names = [adapter.name for adapter in members]
        self._owners: dict[str, list[Adapter]] = {}
        for adapter in members:
            for layer, form in adapter.layers.items():
                owners = self._owners.setdefault(layer, [])
                owners.append(adapter)
                first = owners[0].layers[layer].shape
                if form.shape != first:
                    raise InputError(
                        f"{layer} has the shape {form.shape} in {adapter.name} and "
                        f"{first} in {owners[0].name}: give adapters of one network"
                    )

    def __getitem__(self, layer: str) -> Factored:
        owners = self._owners[layer]
        B, A = zip(*(adapter.factors(layer) for adapter in owners), strict=True)
        return Factored(list(B), list(A), names=[adapter.name for adapter in owners])

    def __iter__(self) -> Iterator[str]:
        return iter(self._owners)

    def __len__(self) -> int:
        return len(self._owners)

    def __repr__(self) -> str:
        return f"<{len(self.members)} adapters over {len(self)} layers>"
