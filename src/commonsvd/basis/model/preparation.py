"""What is done to matrices before a basis is learned: centre, whiten, normalise."""

import operator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from commonsvd.basis.model.means import minus, weighted_mean
from commonsvd.basis.model.normalization import normalized
from commonsvd.basis.model.options import ArrayFunction, Recipe
from commonsvd.basis.model.whitening import (
    InverseRoot,
    Whitening,
    fits_single,
    given_roots,
    inverse_root,
)
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.engine.sources.structured.base import StructuredSource
from commonsvd.kernels.arrays import Array, double, like
from commonsvd.kernels.products import two_sided

# What these normalisations leave may be far smaller than the matrix.
_SUBTRACTING = ("rc", "margins", "correspondence")


@dataclass(frozen=True)
class Preparation:
    """The function from a chunk to its prepared matrices.

    `mean` is that of the raw matrices: whitening is linear, so it may come off first.
    """

    mean: np.ndarray | None = None
    whitening: Whitening | None = None
    normalize: str | ArrayFunction | None = None
    spans: tuple[np.ndarray, np.ndarray] | None = None  # the covariances' ranges
    widen: bool = False  # work on float32 matrices in float64

    @classmethod
    def whitening_by(cls, roots: list[InverseRoot]) -> "Preparation":
        if not roots:
            return cls()
        left, right = roots
        return cls(whitening=(left.matrix, right.matrix), spans=(left.span, right.span))

    @property
    def is_nothing(self) -> bool:
        return (
            self.mean is None
            and self.whitening is None
            and self.normalize is None
            and not self.widen
        )

    def __call__(self, chunk: Chunk) -> Array:
        A = chunk.values
        if self.widen:
            A = double(A)
        if self.mean is not None:
            A = minus(A, self.mean)
        if self.whitening is not None:
            # In float64, because the covariances' condition magnifies rounding.
            left, right = self.whitening
            A = like(two_sided(left, double(A), right), A)
        if self.normalize is not None:
            A = normalized(A, chunk, self.normalize)
        return A


def prepare(
    source: Source,
    recipe: Recipe,
    *,
    center_first: bool = False,
    last_pass: bool = False,
) -> Preparation:
    """The preparation for a recipe.

    Where one pass can do it, centring is left to the sums, unless `center_first`.
    `last_pass` says that the sums cannot be made again if float32 proves too coarse.
    """
    roots = given_roots(recipe.whiten, source.item_shape, source.dtype.kind == "c")
    if recipe.second_pass or center_first:
        source.require_repeatable(recipe.second_pass or "center=True")

    mean = None
    centres_now = recipe.center and (recipe.second_pass or center_first)
    if centres_now or recipe.whitens_by_mean:
        mean = weighted_mean(source)
        if recipe.whitens_by_mean:
            name = f"the mean of {source.name}"
            root = inverse_root(mean, name, source.dtype, partial(_is_single, source))
            roots = [root, root]

    at_risk = last_pass or not source.repeatable or recipe.normalize in _SUBTRACTING
    if isinstance(source, StructuredSource) and source.is_single:
        at_risk = at_risk or source.needs_double(recipe.p)
    return replace(
        Preparation.whitening_by(roots),
        mean=mean if recipe.center else None,
        normalize=recipe.normalize,
        widen=at_risk and source.is_single,
    )


def _is_single(source: Source) -> bool:
    """Whether the values are float32 numbers, whatever their dtype."""
    if source.is_single:
        return True
    return source.reduce(
        lambda chunk: fits_single(chunk.values), operator.and_, check=False
    )
