"""What is done to the matrices before a basis is learned from them: whiten, centre, normalise."""

import operator
from dataclasses import dataclass, replace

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
from commonsvd.kernels.arrays import Array, like
from commonsvd.kernels.products import two_sided

_SUBTRACTING = (
    "rc",
    "margins",
    "correspondence",
)  # what these leave may be far smaller than the matrix


@dataclass(frozen=True)
class Preparation:
    mean: np.ndarray | None = (
        None  # of the raw matrices: whitening is linear, so it may come off first
    )
    whitening: Whitening | None = None
    normalize: str | ArrayFunction | None = None
    spans: tuple[np.ndarray, np.ndarray] | None = (
        None  # the ranges of the covariances that whiten
    )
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
        A = like(chunk.values, chunk.values, np.float64) if self.widen else chunk.values
        if self.mean is not None:
            A = minus(A, self.mean)
        if (
            self.whitening is not None
        ):  # in float64, because the covariances' condition magnifies rounding
            A = like(
                two_sided(self.whitening[0], like(A, A, np.float64), self.whitening[1]),
                A,
            )
        return A if self.normalize is None else normalized(A, chunk, self.normalize)


def prepare(
    source: Source,
    recipe: Recipe,
    *,
    center_first: bool = False,
    last_pass: bool = False,
) -> Preparation:
    """The preparation for a recipe. Where one pass can do it, centring is left to the sums unless asked.

    `last_pass` says that the sums cannot be made again if float32 turns out to be too coarse for them.
    """
    roots, mean = given_roots(recipe.whiten, source.item_shape), None
    if reason := recipe.second_pass or (center_first and "center=True"):
        source.require_repeatable(reason)
        if recipe.center or recipe.whitens_by_mean:
            mean = weighted_mean(source)
        if mean is not None and recipe.whitens_by_mean:
            roots = [
                inverse_root(
                    mean,
                    f"the mean of {source.name}",
                    source.dtype,
                    lambda: _is_single(source),
                )
            ] * 2
    at_risk = last_pass or not source.repeatable or recipe.normalize in _SUBTRACTING
    return replace(
        Preparation.whitening_by(roots),
        mean=mean if recipe.center else None,
        normalize=recipe.normalize,
        widen=at_risk and source.dtype == np.float32,
    )


def _is_single(source: Source) -> bool:
    if source.dtype == np.float32:
        return True
    return source.reduce(
        lambda chunk: fits_single(chunk.values), operator.and_, check=False
    )
