"""The share of a set's energy that a basis keeps, and the ranks that keep a share.

The energy is Σ w ‖A‖² of the matrices once whitened and centred. Powers and
normalisations have no part in it.
"""

import math
import operator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np

from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.energies import unit_vectors
from commonsvd.basis.model.means import log_weights
from commonsvd.basis.model.passes import products_compiled
from commonsvd.basis.model.preparation import Preparation
from commonsvd.basis.model.scatter import Scatter
from commonsvd.basis.model.spectrum import energy_along
from commonsvd.basis.model.structured import (
    coefficient_squares,
    energy_roots,
    stays_structured,
)
from commonsvd.engine.sources.source import CHUNK_BYTES, Chunk, Source
from commonsvd.engine.sources.structured.base import StructuredSource
from commonsvd.kernels.arrays import Array, like, numpy_dtype, to_numpy
from commonsvd.kernels.products import (
    kept_norms,
    squared_norms,
    squared_sizes,
    sums_in_lanes,
    two_sided,
)
from commonsvd.kernels.scaling import balance, in_range

B = TypeVar("B", bound=Basis)

_ROUNDING = 1e-14  # a share that falls short by no more than this counts as reached
_FAINT_LOSS = 1e-3  # sums of squares in float32 leave two digits of such a loss


@dataclass(frozen=True)
class _Energies:
    """In units of 2^exponent, the energy of the coefficients and of the matrices.

    `kept` has a value for each coefficient, or one for all of them.
    """

    kept: np.ndarray
    total: float
    exponent: float

    def __add__(self, other: "_Energies") -> "_Energies":
        if other.exponent > self.exponent:
            return other + self
        if other.exponent == -math.inf:
            return self
        factor = 2.0 ** (other.exponent - self.exponent)
        kept = self.kept + factor * other.kept
        total = self.total + factor * other.total
        return _Energies(kept, total, self.exponent)


def _coefficient_squares(
    U: np.ndarray, A: Array, V: np.ndarray, compiled: bool
) -> tuple[Array, Array]:
    """As `kept_norms`, with a row of squared coefficients for each matrix."""
    with np.errstate(over="ignore", invalid="ignore"):
        squares = squared_sizes(two_sided(U, A, V, compiled=compiled))
        if U is None or V is None:  # a side without vectors counts as one
            squares = squares.sum(1 if U is None else 2)
    return squares.reshape(len(A), -1), squared_norms(A)


def _chunk_energies(
    preparation: Preparation,
    U: np.ndarray,
    V: np.ndarray,
    one_by_one: bool,
    compiled: bool,
    chunk: Chunk,
) -> _Energies:
    measure = _coefficient_squares if one_by_one else kept_norms
    A = preparation(chunk)
    logs = log_weights(chunk)
    squares, norms = measure(U, A, V, compiled)
    if not in_range(A, norms):
        A, exponents = balance(A)
        squares, norms = measure(U, A, V, compiled)
        scale_logs = 2 * to_numpy(exponents)
        logs = scale_logs if logs is None else scale_logs + logs
    top = 0.0 if logs is None else float(logs.max())
    if top == -math.inf:
        return _Energies(np.zeros(()), 0.0, top)
    weights = None if logs is None else np.exp2(logs - top)
    total = float(_summed(norms, weights))
    return _Energies(_summed(squares, weights), total, top if total else -math.inf)


def _summed(terms: Array, weights: np.ndarray | None) -> np.ndarray:
    """Over the first axis, in float64."""
    terms = like(terms, terms, np.float64)
    if weights is None and terms.ndim == 1:
        return to_numpy(terms.sum())
    if weights is None:
        weights = np.ones(len(terms))
    return to_numpy(like(weights, terms) @ terms)


def _shares(source: Source, basis: Basis, one_by_one: bool) -> np.ndarray:
    """One pass: the share of the energy in each coefficient, or in all of them."""
    preparation = Preparation(basis.mean, basis.whitening)
    U, V = unit_vectors(basis)
    if stays_structured(source, basis):
        shares = _structured_shares(source, U, V)
        return shares if one_by_one else shares.sum()
    compiled = products_compiled(source)
    work = partial(_chunk_energies, preparation, U, V, one_by_one, compiled)
    # A chunk that is copied, or read twice, should stay in the cache.
    copied = one_by_one or source.copies or not preparation.is_nothing
    read_once = not copied and sums_in_lanes(source.item_shape, compiled)
    chunk_bytes = 2 * CHUNK_BYTES if read_once else CHUNK_BYTES // 4
    energies = source.reduce(
        work, _Energies.__add__, chunk_bytes=chunk_bytes, check=False
    )
    return energies.kept / energies.total


def _structured_shares(source: StructuredSource, U: Any, V: Any) -> np.ndarray:
    roots, _ = energy_roots(source)
    weights = roots**2 / (roots**2 @ source.norms)
    parts = coefficient_squares(source, U, V)
    shares = (weights[places] @ squares for places, squares in parts)
    return reduce(operator.iadd, shares)


def with_energy(source: Source, basis: B) -> B:
    """The basis with the share that it keeps of this set."""
    if basis.energy_kept is not None:
        return basis
    if basis.rank == basis.shape:
        return replace(basis, energy_kept=1.0)
    kept = float(_shares(source, basis, one_by_one=False))
    if source.is_single and kept > 1 - _FAINT_LOSS:
        kept = float(_shares(source.widened(), basis, one_by_one=False))
    return replace(basis, energy_kept=min(1.0, kept))


def shares_kept(source: Source, basis: Basis) -> np.ndarray:
    """The share of the energy that each pair of ranks keeps, from (1, 1) on."""
    table = _shares(source, basis, one_by_one=True)
    table = table.reshape([rank or 1 for rank in basis.rank])
    return table.cumsum(axis=0).cumsum(axis=1)


def cut_to_share(source: Source, whole: Basis, share: float, symmetric: bool) -> Basis:
    """The fewest coefficients of a whole basis that keep `share` of this set."""
    kept = shares_kept(source, whole)
    cut, share = cut_basis(whole, kept / kept[-1, -1], share, symmetric)
    return replace(cut, energy_kept=share)


def with_least_energy(
    basis: Basis, plain: Scatter | None, share: float | None, symmetric: bool
) -> Basis:
    """The basis with a lower bound on its share, and cut to `share` if that is given.

    It is for a set that cannot be read again. `plain` holds L and R at p = q = 1. They
    give the energy outside the kept rows, and outside the kept columns. The two
    overlap, so their sum is at least what is lost.
    """
    if plain is None:
        if basis.rank == basis.shape:
            return replace(basis, energy_kept=1.0)
        return basis
    U, V = unit_vectors(basis)
    left = right = np.array([plain.trace])
    if U is not None:
        left = energy_along(U, plain.left).cumsum()
    if V is not None:
        right = energy_along(V, plain.right).cumsum()
    if share is None:
        least = max(0.0, float(left[-1] + right[-1]) / plain.trace - 1)
    else:
        bounds = np.add.outer(left / left[-1], right / right[-1]) - 1
        basis, least = cut_basis(basis, bounds, share, symmetric)
    if basis.rank == basis.shape:
        return replace(basis, energy_kept=1.0)
    if basis.side != "both":  # nothing overlaps, so the bound is met
        return replace(basis, energy_kept=min(1.0, least))
    return replace(basis, least_energy_kept=min(1.0, least))


def cut_basis(
    whole: Basis, kept: np.ndarray, share: float, symmetric: bool
) -> tuple[Basis, float]:
    """The smallest cut that keeps `share`, and the share that it does keep.

    `kept` holds the share for each pair of ranks, from (1, 1) on.
    """
    # Rounded vectors spill the square of their rounding into every coefficient.
    eps = float(np.finfo(numpy_dtype(whole.V if whole.U is None else whole.U)).eps)
    enough = kept >= share - max(_ROUNDING, (4 * eps) ** 2)
    if symmetric:
        enough &= np.eye(len(kept), dtype=bool)

    # The fewest coefficients win, and among equals the most energy.
    rows, columns = np.nonzero(enough)
    sizes = (rows + 1) * (columns + 1)
    shares = kept[rows, columns]
    best = np.lexsort((-shares, sizes))[0]
    left_rank = int(rows[best]) + 1
    right_rank = int(columns[best]) + 1

    diagnosis = whole.diagnosis
    if diagnosis is not None:
        diagnosis = diagnosis.truncated(left_rank, right_rank)
    U = _leading(whole.U, left_rank)
    V = _leading(whole.V, right_rank)
    return replace(whole, U=U, V=V, diagnosis=diagnosis), float(shares[best])


def _leading(vectors: Array | None, count: int) -> Array | None:
    if vectors is None:
        return None
    return vectors[:, :count] * 1  # a copy, of an array or a tensor
