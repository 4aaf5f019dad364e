"""A fit from which outlying matrices are left out.

Under `normalize="unit"` no matrix has more say than another, so that fit shows the
worst. Then the fit that was asked for is made without them, and all matrices are judged
again, until the same ones stay out.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.judging.measures import measure
from commonsvd.basis.model.judging.record import FitRecord
from commonsvd.basis.model.judging.residuals import names_at
from commonsvd.basis.model.options import Recipe
from commonsvd.basis.model.weights import plain_weights, without
from commonsvd.engine.sources.source import Source

_MOST_ROUNDS = 12  # two or three are usual


def fit_robustly(
    source: Source, recipe: Recipe, fit: Callable[[Source, Recipe], Basis]
) -> Basis:
    """The basis that `fit` gives without the outliers, which its record names."""
    source.require_repeatable("robust=True")
    recipe = replace(recipe, robust=False)
    # An outlier could decide a mean, so the first fit uses none.
    whiten = False if recipe.whitens_by_mean else recipe.whiten
    even = replace(recipe, p=1.0, normalize="unit", center=False, whiten=whiten)
    outliers = _outliers(source, fit(source, even))

    tried = []
    while True:
        basis = fit(without(source, outliers), recipe)
        tried.append(outliers)
        found = _outliers(source, basis)
        if found in tried or len(tried) == _MOST_ROUNDS:
            break
        outliers = found
    if not set(found) <= set(outliers):
        # Those on the border come and go, and it is safer to leave them out.
        outliers = sorted({*outliers, *found})
        basis = fit(without(source, outliers), recipe)

    names = names_at(source.item_names, np.array(outliers, int))
    record = replace(
        basis.record or FitRecord(),
        outliers=outliers,
        outlier_names=list(map(str, names)),
    )
    return replace(basis, record=record)


def _outliers(source: Source, basis: Basis) -> list[int]:
    """Their positions. They are a minority, or there would be no usual matrix."""
    scores = measure(source, basis).outlyingness(source)
    most = (np.count_nonzero(plain_weights(source)) - 1) // 2
    worst = np.argsort(-scores, kind="stable")[:most]
    return sorted(worst[scores[worst] > 1].tolist())
