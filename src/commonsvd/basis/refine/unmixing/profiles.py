"""Each source's diagonal entries over the set, and the pairs that they leave tied.

Orthogonal filters cannot tell apart two sources with equal profiles. Other filters can
rescale a source, so for them it is enough that the profiles are proportional.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from commonsvd.basis.refine.joint_ties import GRAM_ROUNDING, within_noise
from commonsvd.basis.refine.unmixing.losses import Sums
from commonsvd.basis.refine.unmixing.working_set import WorkingSet
from commonsvd.kernels.arrays import Array, is_complex, like, namespace, to_numpy
from commonsvd.kernels.products import two_sided

_ROUNDING = 16  # eps, in an entry of a whitened matrix


class Profiles(NamedTuple):
    """Weighted means over the set of the matrices D, whose diagonals are d."""

    means: np.ndarray  # of d
    products: np.ndarray  # of dᵢ dⱼ
    exact: np.ndarray  # whether a pair is tied within rounding
    tied: np.ndarray  # or within the noise that is left off the diagonal

    def taken(self, order: np.ndarray) -> "Profiles":
        pairs = (table[order][:, order] for table in self[1:])
        return Profiles(self.means[order], *pairs)


def _profile_sums(
    columns: np.ndarray, relative: bool, compiled: bool, C: Array, weights: np.ndarray
) -> Sums:
    """With `relative`, the sums are those of log d, and of the correlations."""
    xp = namespace(C)
    D = two_sided(columns, C, columns, compiled=compiled)
    diagonals = to_numpy(xp.linalg.diagonal(D).real).copy()
    squares = D.real**2 + D.imag**2 if is_complex(D) else D * D
    shares = np.broadcast_to(weights[:, None], diagonals.shape)
    profiles = diagonals
    if relative:
        squares /= like(diagonals, squares)[:, None, :]
        shares = shares / diagonals
        profiles = np.log(diagonals)
    noise = like(shares.T, squares)[:, None, :] @ xp.permute_dims(squares, (1, 0, 2))
    return (
        weights @ diagonals,
        diagonals.T * weights @ diagonals,
        weights @ profiles,
        profiles.T * weights @ profiles,
        to_numpy(noise[:, 0]),
    )


def profiles_at(
    matrices: WorkingSet,
    filters: np.ndarray,
    *,
    relative: bool,
    orthogonal: bool,
    eps: float,
) -> Profiles:
    """`relative` is for Pham's loss, which weighs each entry against its diagonal."""
    summing = partial(_profile_sums, filters.conj().T, relative, matrices.compiled)
    means, products, centres, overlaps, squares = matrices.summed(summing)
    squares = (squares + squares.T) / 2
    if matrices.dtype.kind == "c":
        squares /= 2  # the real part's, to which chance makes a gap equal
    energies = np.ones(len(filters))
    if not relative and orthogonal:
        energies = squares.sum(axis=0)
    elif not relative:
        lengths = np.sqrt(np.maximum(overlaps.diagonal(), np.finfo(float).tiny))
        overlaps = np.abs(overlaps) / lengths / lengths[:, None]
        squares = squares / lengths / lengths[:, None]
    sizes = np.add.outer(overlaps.diagonal(), overlaps.diagonal())
    gaps = sizes - 2 * overlaps
    if relative and not orthogonal:
        gaps -= np.subtract.outer(centres, centres) ** 2

    exact = gaps <= GRAM_ROUNDING * sizes + (_ROUNDING * eps) ** 2 * energies.max()
    tied = exact | within_noise(gaps, squares, energies, matrices.count)
    return Profiles(means, products, exact, tied)
