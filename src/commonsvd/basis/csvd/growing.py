"""A share of the energy of a set whose sides are too long for a full basis."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from commonsvd.basis.csvd.energy import cut_basis, shares_kept
from commonsvd.basis.csvd.iterative import needs_iteration
from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.options import Recipe
from commonsvd.engine.sources.source import Source

_FIRST_COUNT = 16
_ROUNDING = 1e-14  # a share that falls short by no more than this counts as reached


def grow_to_share(
    source: Source, recipe: Recipe, fit: Callable[[Source, Recipe], Basis]
) -> Basis | None:
    """Find ever more vectors until they keep the share.

    None if that takes so many that the full basis is the better way.
    """
    share = recipe.share
    assert share is not None
    count = _FIRST_COUNT
    while True:
        ranks: list[Any] = [min(count, side) for side in source.item_shape]
        if recipe.only_side is not None:
            ranks[1 - recipe.only_side] = None
        counted = replace(recipe, rank=(ranks[0], ranks[1]))
        if not needs_iteration(source, counted):
            return None
        basis = fit(source, counted)
        kept = shares_kept(source, basis)
        missing = share - kept[-1, -1]
        if missing <= _ROUNDING:
            cut, reached = cut_basis(basis, kept, share, recipe.symmetric)
            return replace(cut, energy_kept=min(1.0, reached))

        # Later vectors hardly add more each than those of the last half did.
        rows, columns = kept.shape
        last_half = kept[-1, -1] - kept[(rows - 1) // 2, (columns - 1) // 2]
        halves_needed = missing / max(last_half, _ROUNDING)
        count = max(2 * count, count + math.ceil(halves_needed * count / 2))
