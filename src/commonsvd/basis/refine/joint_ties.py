"""Sources that joint diagonalisation cannot tell apart.

Their diagonal entries have one profile over the set. Turning vectors i and j trades the
gaps cᵢᵢ − cⱼⱼ against the entries 2·cᵢⱼ. At the optimum the gaps hold the more energy.
If they hold no more than rounding or chance would give them, any turn of that pair is
as good.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from commonsvd.basis.model.diagnosis import Diagnosis, SideDiagnosis
from commonsvd.basis.model.spectrum import energy_along, nearest_axes
from commonsvd.basis.refine.problem import Problem
from commonsvd.basis.refine.reduction import HeldSet
from commonsvd.kernels.arrays import Array, like, namespace, to_numpy
from commonsvd.kernels.products import two_sided

Ties: TypeAlias = tuple[tuple[int, ...], ...]

# The gaps come from a Gram matrix, and are good to this share of the energies in it.
GRAM_ROUNDING = 1e-13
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
    rounding = GRAM_ROUNDING * summed_energies
    rounding += (4 * eps) ** 2 * (energies.max() + pair_energies)
    exact = gaps <= rounding
    return exact, exact | within_noise(gaps, squares, energies, problem.count)


def within_noise(
    gaps: np.ndarray, squares: np.ndarray, energies: np.ndarray, count: int
) -> np.ndarray:
    """Which pairs' gaps hold no more energy than chance gives `count` matrices."""
    if count == 1:
        return np.zeros(gaps.shape, bool)
    by_chance = (math.sqrt(count) + _DEVIATIONS) ** 2 / (count - 1)
    return gaps <= by_chance * _noise(squares, energies, count)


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


def tied_groups(tied: np.ndarray) -> Ties:
    """Groups of two or more. Each vector joins the first with all of which it ties."""
    if np.count_nonzero(tied) == np.count_nonzero(tied.diagonal()):
        return ()
    groups: list[list[int]] = []
    for index, row in enumerate(tied):
        partners = set(np.flatnonzero(row).tolist())
        group = next((group for group in groups if partners.issuperset(group)), None)
        if group is None:
            groups.append([index])
        else:
            group.append(index)
    return tuple(tuple(group) for group in groups if len(group) > 1)


def settle_ties(U: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """U with its exact ties turned nearest the axes."""
    U = U.copy()
    for group in tied_groups(exact):
        U[:, group] = nearest_axes(U[:, group])
    return U


def tie_diagnosis(shares: np.ndarray, ties: Ties, count: int) -> Diagnosis:
    """For vectors with these shares of the energy of `count` matrices."""
    ranges = [(group[0], group[-1] + 1) for group in ties]
    leading_positive = int(np.cumprod(shares > 0).sum())
    unresolved = len(shares) - leading_positive
    side = SideDiagnosis(shares, len(shares), ranges, ranges, unresolved)
    return Diagnosis(count, None, side, side, {})


def describe_ties(ties: Ties, first: int = 0) -> str:
    """Such as "sources 0, 3 and sources 4-7", counted from `first`."""
    texts = []
    for group in ties:
        numbers = [str(index + first) for index in group]
        is_run = len(group) > 2 and group[-1] - group[0] == len(group) - 1
        texts.append(f"{numbers[0]}-{numbers[-1]}" if is_run else ", ".join(numbers))
    return " and ".join(f"sources {text}" for text in texts)
