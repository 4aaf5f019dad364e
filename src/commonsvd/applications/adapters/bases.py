"""A basis for each layer of many adapters."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any
from zlib import crc32

import numpy as np

from commonsvd.applications.adapters.adapter import Adapters
from commonsvd.applications.adapters.coded import CodedAdapter
from commonsvd.basis.model.basis import Basis, source_for_basis
from commonsvd.basis.model.judging.measures import measure
from commonsvd.basis.model.options import RankOption, Recipe, Side
from commonsvd.basis.model.reading import read_set
from commonsvd.basis.refine.fitting import fit_and_refine
from commonsvd.engine.progress import progress
from commonsvd.engine.sources.structured.factored import Factored
from commonsvd.errors import InputError
from commonsvd.summaries import summary_html, summary_text


class _Tally:
    """The energy of each adapter's changes, and the part that the bases lose."""

    def __init__(self, adapters: Adapters) -> None:
        self.names = adapters.names
        self.total: Any = Counter()
        self.lost: Any = Counter()

    def add(self, changes: Factored, basis: Basis | None) -> None:
        """A layer without a basis is kept as it is."""
        assert changes.names is not None
        if basis is None:
            for name, B, A in zip(changes.names, changes.B, changes.A, strict=True):
                self.total[name] += float(np.vdot(B.T @ B, A @ A.T))
            return
        found = measure(source_for_basis(basis, changes), basis)
        self.total.update(dict(zip(changes.names, found.sizes**2, strict=True)))
        self.lost.update(dict(zip(changes.names, found.residuals**2, strict=True)))

    def errors(self) -> dict[str, float]:
        return {name: _error(self.lost[name], self.total[name]) for name in self.names}

    def error(self) -> float:
        return _error(self.lost.total(), self.total.total())


def _error(lost: float, total: float) -> float:
    return math.sqrt(lost / total) if total else 0.0


@dataclass(frozen=True, eq=False, repr=False)
class AdapterBases:
    """A basis for each layer of a network's adapters, as `fit_adapters` finds them.

    Attributes
    ----------
    layers : dict of str to Basis
        By the layer's name. A layer that no adapter changes has none.
    errors : dict of str to float
        For each fitted adapter, the relative error of all its changes together.
    error : float
        That of all adapters together.
    """

    layers: dict[str, Basis]
    errors: dict[str, float]
    error: float

    def errors_of(self, adapters: Adapters) -> dict[str, float]:
        """The relative error that the bases leave in each of any adapters.

        Parameters
        ----------
        adapters : Adapters
            Of the same network, from `open_adapters`.

        Returns
        -------
        dict of str to float
            By the adapter's name.
        """
        tally = _Tally(adapters)
        for layer, changes in adapters.items():
            tally.add(changes, self._basis_for(layer, changes))
        return tally.errors()

    def reconstruct(self, adapters: Adapters) -> Adapters:
        """The adapters with only what the bases keep, for `write_adapters`.

        Parameters
        ----------
        adapters : Adapters
            Of the same network. Their layers without a basis stay as they are.

        Returns
        -------
        Adapters
            With the same keys, shapes, dtypes and scaling.
        """
        return self._decoded(self._coded(adapters))

    def _basis_for(self, layer: str, changes: Factored) -> Basis | None:
        basis = self.layers.get(layer)
        sides = zip(basis.shape, changes.shape[1:], strict=True) if basis else ()
        if any(own not in (None, given) for own, given in sides):
            raise InputError(
                f"{layer} has the shape {changes.shape[1:]}, which is not that of its "
                "basis: give adapters of the network that was fitted"
            )
        return basis

    def _coded(self, adapters: Adapters) -> list[CodedAdapter]:
        if self.layers.keys().isdisjoint(adapters):
            raise InputError(
                "these adapters change none of the layers that have a basis, such as "
                f"{next(iter(self.layers))}: give adapters of the fitted network"
            )
        coefficients: dict[str, Any] = {name: {} for name in adapters.names}
        for layer, changes in adapters.items():
            basis = self._basis_for(layer, changes)
            if basis is not None:
                parts = basis.transform(changes)
                for name, C in zip(changes.names or (), parts, strict=True):
                    coefficients[name][layer] = C

        coded = []
        for adapter in adapters.members:
            keys = list(adapter.others)
            for layer in adapter.layers.keys() - self.layers.keys():
                keys += adapter.layers[layer].keys
            plain = dict(zip(keys, adapter.read(keys), strict=True))
            own = coefficients[adapter.name]
            coded.append(
                CodedAdapter(adapter.name, adapter.layers, adapter.config, own, plain)
            )
        return coded

    def _decoded(self, coded: list[CodedAdapter]) -> Adapters:
        return Adapters([each.decoded(self.layers) for each in coded], [])

    def _checksum(self) -> int:
        """Coefficients mean nothing in other bases, and this tells those apart."""
        checksum = 0
        for layer in sorted(self.layers):
            for vectors in (self.layers[layer].U, self.layers[layer].V):
                if vectors is not None:
                    checksum = crc32(vectors.tobytes(), checksum)
        return checksum

    def describe(self) -> dict[str, Any]:
        """The facts of the summary that printing shows.

        Returns
        -------
        dict
            Numbers and text, by name.
        """
        worst = max(self.errors, key=self.errors.__getitem__)
        return {
            "adapters": len(self.errors),
            "layers": len(self.layers),
            "error": self.error,
            "worst_adapter": worst,
            "worst_error": self.errors[worst],
        }

    def __repr__(self) -> str:
        return summary_text("Bases of adapters", self.describe())

    def _repr_html_(self) -> str:
        columns = {"adapter": list(self.errors), "error": list(self.errors.values())}
        return summary_html("Bases of adapters", self.describe(), columns)  # type: ignore[arg-type]


def fit_adapters(
    adapters: Adapters,
    rank: RankOption,
    *,
    refine: str | None = None,
    normalize: str | None = None,
    side: Side = "both",
    robust: bool = False,
) -> AdapterBases:
    """Fit a basis to each layer of many adapters, and measure each adapter's error.

    One layer is in memory at a time, and no change is multiplied out.

    Parameters
    ----------
    adapters : Adapters
        From `open_adapters`.
    rank : int, pair of ints, float or "auto"
        As for `csvd`. A layer that is smaller than a count keeps all its vectors.
    refine : {"energy"}, optional
        Go on to the bases with the least error at this rank.
    normalize : {"unit"}, optional
        Give faint adapters as much say as strong ones.
    side, robust
        As for `csvd`.

    Returns
    -------
    AdapterBases

    Raises
    ------
    InputError
        If a factor is not finite, or no adapter changes any layer.
    """
    recipe = Recipe(rank=rank, normalize=normalize, side=side, robust=robust)
    return fit_layers(adapters, recipe, refine)


def fit_layers(adapters: Adapters, recipe: Recipe, objective: Any) -> AdapterBases:
    if recipe.rank is None:
        raise InputError("bases of adapters need a rank: give one, such as 32")
    layers = {}
    tally = _Tally(adapters)
    with progress("Fitting layers", len(adapters)) as advance:
        for layer, changes in adapters.items():
            pairs = zip(changes.B, changes.A, strict=True)
            # An adapter that was never trained has B = 0.
            if any(B.any() and A.any() for B, A in pairs):
                own = replace(recipe, rank=_within(recipe, changes.shape[1:]))
                source, own = read_set(changes, own, layer)
                layers[layer], _ = fit_and_refine(source, own, objective)
            tally.add(changes, layers.get(layer))
            advance(1)
    if not layers:
        raise InputError("all of these adapters are zero: give trained ones")
    return AdapterBases(layers, tally.errors(), tally.error())


def _within(recipe: Recipe, shape: tuple[int, ...]) -> Any:
    """The rank, with each count cut to the length of its side."""
    rank: Any = recipe.rank
    if isinstance(rank, Integral):
        sides = (0, 1) if recipe.only_side is None else (recipe.only_side,)
        rank = [rank if side in sides else None for side in (0, 1)]
    if not isinstance(rank, tuple | list) or len(rank) != 2:
        return rank
    return tuple(count and min(count, n) for count, n in zip(rank, shape, strict=True))
