"""What is done to the matrices before a basis is learned from them: whiten, centre, normalise."""

from dataclasses import dataclass

import numpy as np

from commonsvd.basis.means import minus, weighted_mean
from commonsvd.basis.normalization import normalized
from commonsvd.basis.recipe import ArrayFunction, Recipe
from commonsvd.basis.whitening import Whitening, given_whitening, inverse_root
from commonsvd.engine.source import Chunk, Source
from commonsvd.kernels.arrays import Array, like
from commonsvd.kernels.products import two_sided


@dataclass(frozen=True)
class Preparation:
    mean: np.ndarray | None = None  # of the raw matrices: whitening is linear, so it may come off first
    whitening: Whitening | None = None
    normalize: str | ArrayFunction | None = None

    @property
    def is_nothing(self) -> bool:
        return self.mean is None and self.whitening is None and self.normalize is None

    def __call__(self, chunk: Chunk) -> Array:
        A = chunk.values if self.mean is None else minus(chunk.values, self.mean)
        if self.whitening is not None:  # in float64, because the covariances' condition magnifies rounding
            A = like(two_sided(self.whitening[0], like(A, A, np.float64), self.whitening[1]), A)
        return A if self.normalize is None else normalized(A, chunk, self.normalize)


def prepare(source: Source, recipe: Recipe, *, center_first: bool = False) -> Preparation:
    """The preparation for a recipe. Where one pass can do it, centring is left to the sums unless asked."""
    whitening, mean = given_whitening(recipe.whiten, source.item_shape), None
    if reason := recipe.second_pass or (center_first and "center=True"):
        source.require_repeatable(reason)
        if recipe.center or recipe.whitens_by_mean:
            mean = weighted_mean(source)
        if mean is not None and recipe.whitens_by_mean:
            root = inverse_root(mean, f"the mean of {source.name}", source.dtype)
            whitening = root, root
    return Preparation(mean if recipe.center else None, whitening, recipe.normalize)
