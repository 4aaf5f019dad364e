"""Kernels with finitely many features.

Their kernel PCA is the PCA of those features, which squares nothing.
"""

import math
from collections import Counter
from dataclasses import replace
from functools import cache
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from commonsvd.engine.checks import is_sparse
from commonsvd.engine.sources.source import CHUNK_BYTES, Chunk, Source
from commonsvd.kernels.arrays import Array, double, like, namespace, to_numpy
from commonsvd.kernels.dense_factors import safe_svd, triangular_factor
from commonsvd.linalg.kernel_pca.fitted_components import KernelComponents
from commonsvd.linalg.kernel_pca.functions import (
    Expansion,
    Kernel,
    filled_in,
    row_bytes,
    table_shape,
)
from commonsvd.linalg.kernel_pca.sampling import take_rows
from commonsvd.linalg.pca.moments import Spread, spread_of
from commonsvd.linalg.pca.routes import pca
from commonsvd.linalg.products.dense import EPSILON, length
from commonsvd.linalg.svd.subspaces import Stopping

_ROUNDINGS = 2  # of a factor or a factorisation, in units of epsilon
_BEYOND_NOISE = 8  # how far a singular value must exceed its rounding to count
_HIGHEST_DEGREE = 100  # higher factorials overflow
_ROWS_A_FEATURE = 4  # in a chunk, so that its triangular factor is much smaller
_LINEAR_TOL = 1e-6  # at most, so that the linear kernel's scores agree with PCA's


class FeatureKernel(Kernel):
    """A cosine or polynomial kernel as the product of its features, less `origin`'s.

    The centres of its expansions are directions among the features.
    """

    def features(self, rows: Array) -> Array:
        """Rows whose dot products are the kernel's values."""
        if self.name == "cosine":
            return Kernel("cosine").lift(rows)
        rows = double(rows)
        factors, weights = _monomials(rows.shape[1], int(self.degree), self.coef0 > 0)
        constant = like(np.full((len(rows), 1), math.sqrt(self.coef0)), rows)
        with np.errstate(all="ignore"):
            scaled = rows * math.sqrt(self.gamma)
            terms = namespace(rows).concat([scaled, constant], axis=1)
            monomials = math.prod(terms[:, factor] for factor in factors)
            return self._checked(monomials * like(weights, rows))

    def lift(self, rows: Any, right: bool = False) -> Any:
        if right:
            return rows
        features = self.features(filled_in(rows))
        origin = like(np.asarray(self.origin)[None], features)
        return features - self.features(origin)

    def between(self, left: Any, right: Any, compiled: bool = False) -> Array:
        return left @ right.T


@cache
def _monomials(
    width: int, degree: int, with_constant: bool
) -> tuple[list[list[int]], np.ndarray]:
    """Each factor's column in every monomial, and the multinomials' square roots."""
    columns = range(width + with_constant)
    monomials = list(combinations_with_replacement(columns, degree))
    multinomials = []
    for monomial in monomials:
        powers = Counter(monomial).values()
        repeats = math.prod(map(math.factorial, powers))
        multinomials.append(math.factorial(degree) / repeats)
    return np.transpose(monomials).tolist(), np.sqrt(multinomials)


def feature_count(kernel: Kernel, width: int) -> float:
    """How many features the kernel has for rows of this width; infinite for most."""
    if kernel.name == "cosine":
        return width
    is_polynomial = kernel.name == "poly" and kernel.is_definite
    if not is_polynomial or kernel.degree > _HIGHEST_DEGREE:
        return math.inf
    degree = int(kernel.degree)
    variables = width + (kernel.coef0 > 0)
    return math.comb(variables + degree - 1, degree)


def from_features(source: Source, given: Kernel, count: int | None) -> KernelComponents:
    """By one pass of QR over the centred features, and one for the scores."""
    first = take_rows(source, np.array([0]))[0]
    kernel = FeatureKernel(given.name, given.gamma, given.degree, given.coef0)

    def of_chunk(chunk: Chunk) -> Spread:
        spread = spread_of(kernel.features(chunk.values))
        if spread.count > len(spread.mean):
            spread.blocks = [triangular_factor(spread.blocks[0])]
        return spread

    width = int(feature_count(given, len(first)))
    chunk_rows = max(CHUNK_BYTES // (8 * width), _ROWS_A_FEATURE * width)
    chunk_bytes = chunk_rows * row_bytes(source)
    spread = source.reduce(of_chunk, Spread.merged, chunk_bytes=chunk_bytes)
    # A row of zeros is added, since centring a single row leaves none.
    centred = np.r_[to_numpy(spread.rows()), np.zeros((1, width))]
    _, values, axes = safe_svd(centred)

    # A feature is rounded in proportion to its size before centring, unless it is the
    # same in every row.
    sizes = np.abs(spread.mean) * centred.any(axis=0) * math.sqrt(spread.count)
    factors = given.degree if given.name == "poly" else 1
    noise = _ROUNDINGS * EPSILON * (length(values) + factors * length(sizes))
    rank = int(np.count_nonzero(values > _BEYOND_NOISE * noise))

    kept = count or max(rank, 1)
    axes = axes[:kept]
    weights = _selection(len(axes), kept, rank)
    expansion = Expansion(replace(kernel, origin=first), axes, weights, np.zeros(kept))
    scores = to_numpy(expansion(source, np.float64))
    roots = values[:kept] @ weights
    found = KernelComponents(expansion, scores, roots, 0.0, route="features")
    return _with_error(found.oriented(), 0.0, noise)


def linear_components(
    rows: Source | Any, count: int | None, stopping: Stopping
) -> KernelComponents:
    """The linear kernel's features are the rows, so it has every route of PCA."""
    width = table_shape(rows)[1]
    principal = pca(
        rows,
        None if count is None else min(count, width),
        tol=min(stopping.tol, _LINEAR_TOL),
        max_iter=stopping.max_iter,
        random_state=stopping.random_state,
    )
    rank = int(np.count_nonzero(principal.singular_values))
    kept = count or max(rank, 1)
    axes = to_numpy(double(principal.axes))
    weights = _selection(len(axes), kept, rank)
    if is_sparse(rows):  # subtracting the mean would fill them in
        kernel = Kernel("linear")
        offset = principal.mean @ axes.T @ weights
    else:
        kernel = Kernel("linear", origin=principal.mean)
        offset = np.zeros(kept)
    expansion = Expansion(kernel, axes, weights, offset)
    scores = to_numpy(expansion(rows, np.float64))
    roots = principal.singular_values @ weights
    found = KernelComponents(expansion, scores, roots, 0.0, route="pca")
    return _with_error(found, principal.residual, _ROUNDINGS * EPSILON * length(roots))


def _selection(axes: int, count: int, rank: int) -> np.ndarray:
    """The matrix that keeps the first `rank` axes, and pads with zeros to `count`."""
    return np.eye(axes, count) * (np.arange(count) < rank)


def _with_error(
    found: KernelComponents, residual: float, noise: float
) -> KernelComponents:
    """Set the error from the iteration's, the rounding, and the scores' own norms."""
    positive = found.roots > 0
    if not positive.any():
        return found
    unit = found.vectors[:, positive]
    unit -= unit.mean(axis=0)
    mismatch = float(np.abs(np.vecdot(unit.T, unit.T) - 1).max())
    root_error = residual + noise / float(found.roots[positive].min())
    found.error = root_error * (2 + root_error) + 2 * mismatch
    return found
