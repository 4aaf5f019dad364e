"""Kernels with finitely many features, whose kernel PCA is the PCA of those features and squares nothing."""

import math
from dataclasses import replace
from functools import cache
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from commonsvd.engine.checks import is_sparse
from commonsvd.engine.sources.source import CHUNK_BYTES, Chunk, Source
from commonsvd.kernels.arrays import Array, like, namespace, to_numpy
from commonsvd.linalg.kernel_pca.fitted_components import KernelComponents
from commonsvd.linalg.kernel_pca.functions import Expansion, Kernel
from commonsvd.linalg.kernel_pca.sampling import take_rows
from commonsvd.linalg.pca.moments import Spread, spread_of
from commonsvd.linalg.pca.routes import pca
from commonsvd.linalg.products.dense import (
    EPSILON,
    double,
    length,
    safe_svd,
    triangular_factor,
)
from commonsvd.linalg.svd.subspaces import Stopping

_ROUNDINGS = 2  # of a factor or a factorisation, in units of epsilon
_BEYOND_NOISE = 8  # how far a singular value must exceed its rounding to count


class FeatureKernel(Kernel):
    """A cosine or polynomial kernel as the product of its features, less those of `origin`.

    The centres of its expansions are directions among the features.
    """

    def features(self, rows: Array) -> Array:
        if self.name == "cosine":
            return Kernel("cosine").lift(rows)
        rows = double(rows)
        factors, weights = _monomials(rows.shape[1], int(self.degree), self.coef0 > 0)
        constant = like(np.full((len(rows), 1), math.sqrt(self.coef0)), rows)
        with np.errstate(all="ignore"):
            terms = namespace(rows).concat(
                [rows * math.sqrt(self.gamma), constant], axis=1
            )
            return self._checked(
                math.prod(terms[:, factor] for factor in factors) * like(weights, rows)
            )

    def lift(self, rows: Any, right: bool = False) -> Any:
        if right:
            return rows
        features = self.features(rows.toarray() if is_sparse(rows) else rows)
        return features - self.features(like(np.asarray(self.origin)[None], features))

    def between(self, left: Any, right: Any, compiled: bool = False) -> Array:
        return left @ right.T


@cache
def _monomials(
    width: int, degree: int, with_constant: bool
) -> tuple[list[list[int]], np.ndarray]:
    """For each factor, its column in every monomial; and the roots of the multinomial coefficients."""
    monomials = list(
        combinations_with_replacement(range(width + with_constant), degree)
    )
    repeats = [
        math.prod(math.factorial(monomial.count(column)) for column in set(monomial))
        for monomial in monomials
    ]
    weights = np.sqrt([math.factorial(degree) / repeat for repeat in repeats])
    return np.transpose(monomials).tolist(), weights


def feature_count(kernel: Kernel, width: int) -> float:
    """How many features the kernel has for rows of this width; infinite for most kernels."""
    if kernel.name == "cosine":
        return width
    if (
        kernel.name == "poly" and kernel.is_definite and kernel.degree <= 100
    ):  # higher factorials overflow
        return math.comb(
            width + (kernel.coef0 > 0) + int(kernel.degree) - 1, int(kernel.degree)
        )
    return math.inf


def from_features(source: Source, given: Kernel, count: int | None) -> KernelComponents:
    """By one pass of QR over the centred features, and one for the scores."""
    first = take_rows(source, np.array([0]))[0]
    kernel = FeatureKernel(given.name, given.gamma, given.degree, given.coef0)

    def summary(chunk: Chunk) -> Spread:
        spread = spread_of(kernel.features(chunk.values))
        if spread.count > len(spread.mean):
            spread.blocks = [triangular_factor(spread.blocks[0])]
        return spread

    width = int(feature_count(given, len(first)))
    rows = max(CHUNK_BYTES // (8 * width), 4 * width)
    spread = source.reduce(
        summary, Spread.merged, chunk_bytes=rows * len(first) * source.dtype.itemsize
    )
    centred = np.r_[
        to_numpy(spread.rows()), np.zeros((1, width))
    ]  # one row alone leaves none
    _, values, axes = safe_svd(centred)
    # A feature is rounded in proportion to its size before centring, unless it is the same in every row.
    sizes = np.abs(spread.mean) * centred.any(axis=0) * math.sqrt(spread.count)
    factors = given.degree if given.name == "poly" else 1
    noise = _ROUNDINGS * EPSILON * (length(values) + factors * length(sizes))
    rank = int(np.count_nonzero(values > _BEYOND_NOISE * noise))
    kept = count or max(rank, 1)
    axes, values = axes[:kept], values[:kept]
    weights = np.eye(len(axes), kept) * (np.arange(kept) < rank)
    expansion = Expansion(replace(kernel, origin=first), axes, weights, np.zeros(kept))
    found = KernelComponents(
        expansion, to_numpy(expansion(source, np.float64)), values @ weights, 0.0
    ).oriented()
    found.route = "features"
    return _measured(found, 0.0, noise)


def linear_components(
    rows: Source | Any, count: int | None, stopping: Stopping
) -> KernelComponents:
    """The linear kernel's features are the rows themselves, so it has every route of PCA."""
    width = rows.item_shape[0] if isinstance(rows, Source) else rows.shape[1]
    found = pca(
        rows,
        count and min(count, width),
        tol=min(stopping.tol, 1e-6),
        max_iter=stopping.max_iter,
        random_state=stopping.random_state,
    )
    rank = int(np.count_nonzero(found.singular_values))
    axes, kept = to_numpy(double(found.axes)), count or max(rank, 1)
    weights = np.eye(len(axes), kept) * (np.arange(kept) < rank)
    origin, offset = (
        (None, found.mean @ axes.T @ weights)
        if is_sparse(rows)
        else (found.mean, np.zeros(kept))
    )
    expansion = Expansion(Kernel("linear", origin=origin), axes, weights, offset)
    roots = found.singular_values @ weights
    components = KernelComponents(
        expansion, to_numpy(expansion(rows, np.float64)), roots, 0.0, route="pca"
    )
    return _measured(components, found.residual, _ROUNDINGS * EPSILON * length(roots))


def _measured(
    found: KernelComponents, residual: float, noise: float
) -> KernelComponents:
    """With its error: that of the iteration, that of rounding, and how far all rows' scores are from the roots."""
    real = found.roots > 0
    if real.any():
        unit = found.vectors[:, real]
        unit -= unit.mean(axis=0)
        mismatch = float(np.abs(np.vecdot(unit.T, unit.T) - 1).max())
        share = residual + noise / float(found.roots[real].min())
        found.error = share * (2 + share) + 2 * mismatch
    return found
