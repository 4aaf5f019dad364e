"""The fit for `rank="auto"`, which keeps the vectors that stand above the noise."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from commonsvd.basis.csvd.noise_ranks import (
    EDGE_WINDOW,
    SideSpectrum,
    rank_before_edge,
    ranks_above_noise,
)
from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.diagnosis import SideDiagnosis
from commonsvd.basis.model.judging.record import FitRecord
from commonsvd.basis.model.options import Recipe
from commonsvd.engine.sources.source import Source
from commonsvd.engine.sources.structured.base import StructuredSource
from commonsvd.engine.thresholds import ITERATED_SIDE_FOR_PRODUCTS

Fit: TypeAlias = Callable[[Source, Recipe], Basis]

# How many leading values are found, in turn, where a side is too long for all of them.
_LEADING_COUNTS = (48, 96, 192)
_DATA_ROUNDING = 2  # times eps: the share of the set's norm that its rounding may hold


def fit_above_noise(source: Source, recipe: Recipe, fit: Fit) -> Basis:
    """The law of the noise is known at p = 1, so that fit chooses the ranks."""
    source.require_repeatable('rank="auto"')
    plain = replace(recipe, p=1.0, rank=None)
    sides = [0, 1] if recipe.only_side is None else [recipe.only_side]
    if max(source.item_shape[side] for side in sides) <= ITERATED_SIDE_FOR_PRODUCTS:
        basis = fit(source, plain)
        spectra = [_spectrum(source, recipe, basis, side) for side in sides]
        counts, rule = ranks_above_noise(spectra)
    else:
        basis, counts, rule = _from_leading_values(source, plain, sides, fit)

    if not any(counts):
        rule = "no direction stands above the noise"
    ranks: list[Any] = [None, None]
    for side, count in zip(sides, counts, strict=True):
        # A signal that only the other side shows is spread evenly over this one.
        ranks[side] = count or (basis.rank[side] if any(counts) else 0)

    if recipe.p == 1 or not any(counts):
        basis = _cut(basis, ranks)
    else:
        basis = fit(source, replace(recipe, rank=(ranks[0], ranks[1])))
    return replace(basis, record=replace(basis.record or FitRecord(), rank_rule=rule))


def _diagnosis(basis: Basis, side: int) -> SideDiagnosis:
    assert basis.diagnosis is not None
    return basis.diagnosis.right if side else basis.diagnosis.left


def _above_rounding(source: Source, diagnosis: SideDiagnosis) -> np.ndarray:
    values = diagnosis.shares[: diagnosis.rank - diagnosis.unresolved]
    floor = (_DATA_ROUNDING * float(np.finfo(source.dtype).eps)) ** 2
    return values[values > floor]


def _spectrum(source: Source, recipe: Recipe, whole: Basis, side: int) -> SideSpectrum:
    assert source.length is not None  # known after a pass
    diagnosis = _diagnosis(whole, side)
    values = _above_rounding(source, diagnosis)
    other_length: float = source.item_shape[1 - side]
    if source.free_axis is not None:
        other_length = float(np.mean(getattr(source, "lengths", other_length)))

    if isinstance(source, StructuredSource) and source.kind == "factored":
        # A product's noise has no more directions than its rank.
        other_length = min(other_length, source.rank_bound / source.length)

    count = effective_count = float(source.length)
    if source.weights is not None:
        terms = (source.weights / source.weights.max()) ** recipe.q
        count = float(np.count_nonzero(terms))
        effective_count = terms.sum() ** 2 / (terms**2).sum()
    lost = 1 if recipe.center else 0
    columns = (count - lost) * other_length
    if columns < diagnosis.rank:  # the side by side matrices are taller than wide
        return SideSpectrum(values, diagnosis.rank, max(0, int(columns) - len(values)))
    samples = (effective_count - lost) * other_length
    return SideSpectrum(values, samples, diagnosis.rank - len(values))


def _from_leading_values(
    source: Source, plain: Recipe, sides: list[int], fit: Fit
) -> tuple[Basis, list[int], str]:
    """More values are found for as long as the rank comes near their number."""
    for wanted in _LEADING_COUNTS:
        ranks: list[Any] = [None, None]
        for side in sides:
            is_long = source.item_shape[side] > _LEADING_COUNTS[-1]
            ranks[side] = wanted if is_long else source.item_shape[side]
        basis = fit(source, replace(plain, rank=(ranks[0], ranks[1])))
        counts = []
        is_settled = True
        for side in sides:
            values = _above_rounding(source, _diagnosis(basis, side))
            if len(values) < ranks[side]:
                counts.append(len(values))
            elif len(values) == source.item_shape[side]:
                counts += ranks_above_noise([_spectrum(source, plain, basis, side)])[0]
            else:
                counts.append(rank_before_edge(values))
                is_settled &= 2 * counts[-1] <= wanted - EDGE_WINDOW
        if is_settled:
            break
    return basis, counts, f"at the last wide gap among the first {wanted} values"


def _cut(basis: Basis, ranks: list[Any]) -> Basis:
    assert basis.diagnosis is not None
    rows, columns = ranks
    return replace(
        basis,
        U=None if rows is None else basis.U[:, :rows] * 1,  # a copy, also of a tensor
        V=None if columns is None else basis.V[:, :columns] * 1,
        diagnosis=basis.diagnosis.truncated(rows, columns),
        energy_kept=0.0 if 0 in ranks else None,
    )
