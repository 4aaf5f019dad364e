"""Sources that joint diagonalisation cannot tell apart.

Their diagonal entries have one profile over the set. Turning vectors i and j trades the
gaps cᵢᵢ − cⱼⱼ against the entries 2·cᵢⱼ. At the optimum the gaps hold the more energy.
If they hold no more than rounding or chance would give them, any turn of that pair is
as good.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from commonsvd.basis.model.spectrum import energy_along, nearest_axes
from commonsvd.basis.refine.problem import Problem
from commonsvd.basis.refine.reduction import HeldSet
from commonsvd.kernels.arrays import Array, like, namespace, to_numpy
from commonsvd.kernels.products import two_sided

# The gaps come from a Gram matrix, and are good to this share of the energies in it.
_GRAM_ROUNDING = 1e-13
# Noise alone gives the gaps of K matrices a norm of about √K ± 1 times its own size.
_DEVIATIONS = 3.5
# Over √K: how far chance takes a pair's own noise below its expected size.
_SHORTFALL = 4


class PairSums(NamedTuple):
    profiles: np.ndarray  # the Gram matrix of the diagonal entries, less a shared term
    squares: np.ndarray  # Σ w cᵢⱼ², of the matrices' symmetric parts

    def plus(self, other: "PairSums") -> "PairSums":
        return PairSums(self.profiles + other.profiles, self.squares + other.squares)


def _pair_sums(C: Array, weights: Any, faintest: int) -> PairSums:
    if weights is not None:
        C = C * like(np.sqrt(weights), C)[:, None, None]
    xp = namespace(C)
    diagonals = to_numpy(xp.linalg.diagonal(C))
    # A large common term would round the gaps away.
    diagonals = diagonals - diagonals[:, faintest, None]
    squares = to_numpy(xp.einsum("kij,kij->ij", C, C))
    return PairSums(diagonals.T @ diagonals, squares)


def _sums_at(
    problem: Problem, held: HeldSet | None, U: np.ndarray, faintest: int
) -> PairSums:
    """The sums in the basis U: from the held set if there is one, or by a pass."""
    if held is not None:
        turn = held.frame[0].T @ U
        C = two_sided(turn, held.matrices, turn, compiled=problem.compiled)
        return _pair_sums(C, None, faintest)
    scaled = problem.scaled((U, U))[0]

    def of_chunk(A: Array, weights: Any) -> PairSums:
        A = like(A, A, np.float64)
        return _pair_sums(two_sided(scaled, (A + A.mT) / 2, scaled), weights, faintest)

    return problem.reduce(of_chunk, PairSums.plus)


def tied_pairs(
    problem: Problem, held: HeldSet | None, U: np.ndarray, eps: float
) -> tuple[np.ndarray, np.ndarray]:
    """Which pairs are tied within the data's rounding `eps`, and which within noise."""
    energies = energy_along(U, problem.side_scatter[0])
    profiles, squares = _sums_at(problem, held, U, int(energies.argmin()))
    sizes = np.add.outer(profiles.diagonal(), profiles.diagonal())
    gaps = np.maximum(sizes - 2 * profiles, 0)
    pair_energies = np.add.outer(energies, energies)
    summed_energies = np.maximum(sizes, np.minimum(sizes.max(), pair_energies))
    rounding = _GRAM_ROUNDING * summed_energies
    rounding += (4 * eps) ** 2 * (energies.max() + pair_energies)
    exact = gaps <= rounding
    if problem.count == 1:
        return exact, exact
    by_chance = (math.sqrt(problem.count) + _DEVIATIONS) ** 2 / (problem.count - 1)
    noise = _noise(squares, energies, problem.count)
    return exact, exact | (gaps <= by_chance * noise)


def _noise(squares: np.ndarray, energies: np.ndarray, count: int) -> np.ndarray:
    """The energy of each pair's 2·cᵢⱼ.

    The optimum made it as small as it could be, so the other pairs have a say.
    """
    own = 4 * np.abs(squares)
    np.fill_diagonal(own, 0)
    # A sample covariance's error has a variance in this proportion.
    sizes = np.sqrt(np.outer(energies, energies))
    np.fill_diagonal(sizes, 0)
    pooled = sizes * (own.sum() / (sizes.sum() or 1))
    most = (1 + _SHORTFALL / math.sqrt(count)) * own
    return np.minimum(np.maximum(own, pooled), most)


def _groups(tied: np.ndarray) -> list[list[int]]:
    """The vectors in order, each in the first group with all of which it is tied."""
    groups: list[list[int]] = []
    for index, row in enumerate(tied):
        group = next((group for group in groups if row[group].all()), None)
        if group is None:
            groups.append([index])
        else:
            group.append(index)
    return groups


def settle_ties(
    U: np.ndarray, exact: np.ndarray, tied: np.ndarray
) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """U with its exact ties turned nearest the axes, and the range of each tie."""
    if np.count_nonzero(tied) == len(tied):  # each only with itself
        return U, []
    U = U.copy()
    for group in _groups(exact):
        U[:, group] = nearest_axes(U[:, group])
    ranges = [(group[0], group[-1] + 1) for group in _groups(tied) if len(group) > 1]
    return U, ranges
