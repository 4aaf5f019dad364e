"""An adapter as its coefficients in the layers' bases, and as factors again."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from commonsvd.applications.adapters.adapter import Adapter, LayerForm
from commonsvd.basis.model.basis import Basis
from commonsvd.errors import InputError


@dataclass(frozen=True)
class CodedAdapter:
    """Together with the bases, this is all that is needed to write the adapter."""

    name: str
    layers: dict[str, LayerForm]
    config: dict[str, Any]
    coefficients: dict[str, np.ndarray]  # by layer
    plain: dict[str, np.ndarray]  # by key: the tensors that no basis covers

    def decoded(self, bases: dict[str, Basis]) -> Adapter:
        """The adapter with the keys, shapes, dtypes and scaling that it had."""
        factors = {key for form in self.layers.values() for key in form.keys}
        others = [key for key in self.plain if key not in factors]
        read = partial(self._tensors, bases)
        return Adapter(self.name, self.layers, others, self.config, read)

    def _tensors(self, bases: dict[str, Basis], keys: list[str]) -> list[np.ndarray]:
        made = dict(self.plain)
        wanted = set(keys)
        for layer, C in self.coefficients.items():
            form = self.layers[layer]
            if not wanted.isdisjoint(form.keys):
                made |= zip(form.keys, _factors(bases[layer], C, form), strict=True)
        return [made[key] for key in keys]


def _factors(basis: Basis, C: np.ndarray, form: LayerForm) -> list[np.ndarray]:
    """U C Vᵀ has no more than the adapter's own rank, so it fits the same tensors."""
    left, values, right = np.linalg.svd(C.astype(float), full_matrices=False)
    rank = min(form.rank, len(values))
    # Shared evenly, so that neither factor leaves the range of float16.
    roots = np.sqrt(values[:rank] / (abs(form.scale) or np.inf))
    left = left[:, :rank] * roots * np.sign(form.scale)
    right = right[:rank].T * roots

    factors = []
    for vectors, part in ((basis.U, left), (basis.V, right)):
        whole = part if vectors is None else vectors @ part
        factors.append(np.pad(whole, ((0, 0), (0, form.rank - rank))))
    B, A = factors[0], factors[1].T
    if (len(B), A.shape[1]) != form.shape:
        raise InputError(
            f"the coefficients of {form.keys[0]} do not suit this model: "
            "use the one that made them"
        )
    pairs = zip((B, A), form.shapes, strict=True)
    return [factor.reshape(shape).astype(form.dtype, "C") for factor, shape in pairs]
