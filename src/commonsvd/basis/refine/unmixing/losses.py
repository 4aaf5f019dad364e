"""How far the matrices D = B C Bᴴ are from diagonal.

A loss sums over a chunk, and then turns the sums of the whole set into derivatives by
the entries of E, where B moves to (I + E) B. The weights add up to one.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from commonsvd.kernels.arrays import Array, double, like, namespace, to_numpy
from commonsvd.kernels.products import two_sided

Sums = tuple[np.ndarray, ...]

_FAINTEST = 1e-8  # eps times this share of the energy is left of an exact set


class Derivatives(NamedTuple):
    """The curvatures are those that hold where every D is diagonal."""

    filters: np.ndarray
    value: float
    gradient: np.ndarray
    own: np.ndarray  # the second derivative by each Eᵢⱼ
    coupling: np.ndarray  # that by Eᵢⱼ and Eⱼᵢ
    rounding: float  # of the value, in units of eps


class Loss(Protocol):
    def scaled(self, filters: np.ndarray) -> np.ndarray:
        """The filters at the lengths for which the loss is defined."""

    def sums(self, filters: np.ndarray, C: Array, weights: np.ndarray) -> Sums: ...

    def derivatives(self, filters: np.ndarray, sums: Sums) -> Derivatives: ...


def diagonals_and_products(filters: np.ndarray, C: Array) -> tuple[Array, Array]:
    """Entry (i, i) of each D as row i, and the vectors C bᵢᴴ as matrix i.

    This one product of the set serves both the value and the gradient.
    """
    count, side, _ = C.shape
    B = like(filters, C)
    products = (B.conj() @ C.reshape(-1, side).mT).reshape(side, count, side)
    return (products @ B[:, :, None])[:, :, 0].real, products


def _weighted_products(slopes: Array, products: Array) -> np.ndarray:
    """Row i is Σ slope·C bᵢᴴ over the set."""
    summed = like(slopes, products)[:, None, :] @ products
    return _on_host(summed[:, 0])


def _on_host(sums: Array) -> np.ndarray:
    return to_numpy(double(sums))


@dataclass(frozen=True)
class Pham:
    """½ Σ w (log det diag D − log det D), where `log_det` is Σ w log det C."""

    log_det: float
    compiled: bool = False

    def scaled(self, filters: np.ndarray) -> np.ndarray:
        return filters  # their lengths do not matter

    def sums(self, filters: np.ndarray, C: Array, weights: np.ndarray) -> Sums:
        if self.compiled:
            from commonsvd.kernels.cpu.vector.filter_sums import pham_sums

            diagonals, summed = pham_sums(filters, C, weights)
        else:
            diagonals, products = diagonals_and_products(filters, C)
            summed = _weighted_products(like(weights, diagonals) / diagonals, products)
            diagonals = _on_host(diagonals)
        ratios = (weights / diagonals) @ diagonals.T
        return np.log(diagonals) @ weights, summed, ratios

    def derivatives(self, filters: np.ndarray, sums: Sums) -> Derivatives:
        logs, products, ratios = sums
        log_det = self.log_det + 2 * np.linalg.slogdet(filters)[1]
        value = float(logs.sum() - log_det) / 2
        gradient = (products @ filters.T).conj()
        # An entry that is faint beside the others of its matrix has few digits.
        rounding = float(ratios.sum() + np.abs(logs).sum())
        return Derivatives(
            filters, value, gradient, ratios, np.ones(ratios.shape), rounding
        )


@dataclass(frozen=True)
class OffDiagonal:
    """Σ w |Dᵢⱼ|² over i ≠ j, with B scaled so that the columns of B⁻¹ have length one.

    Filters that approach each other then grow without bound, so none is found twice.
    """

    def scaled(self, filters: np.ndarray) -> np.ndarray:
        return filters * np.linalg.norm(np.linalg.inv(filters), axis=0)[:, None]

    def sums(self, filters: np.ndarray, C: Array, weights: np.ndarray) -> Sums:
        xp = namespace(C)
        side = len(filters)
        D = two_sided(filters.conj().T, C, filters.conj().T)
        diagonals = xp.linalg.diagonal(D).real
        shares = like(weights, diagonals)[:, None]
        off = D * like(1 - np.eye(side), diagonals)
        weighted = (off.conj() * shares[:, :, None]).reshape(-1, side)
        energies = xp.einsum("ki,ki->i", weighted, off.reshape(-1, side)).real
        cross = weighted.mT @ D.reshape(-1, side)
        profiles = (diagonals * shares).mT @ diagonals
        return _on_host(energies), _on_host(cross), _on_host(profiles)

    def derivatives(self, filters: np.ndarray, sums: Sums) -> Derivatives:
        energies, cross, profiles = sums
        patterns = np.linalg.inv(filters)
        # A step changes the patterns' lengths, and so the scale of the filters.
        gradient = 4 * (cross - energies * (patterns.conj().T @ patterns))
        # What is left off the diagonal resists a shear, but not a turn.
        left_over = 2 * np.add.outer(energies, energies)
        own = 4 * profiles.diagonal() + left_over
        coupling = 4 * profiles + left_over
        value = float(energies.sum())
        energy = profiles.trace()
        rounding = value + np.sqrt(value * energy) + _FAINTEST * energy
        return Derivatives(filters, value, gradient, own, coupling, float(rounding))


@dataclass(frozen=True)
class OffDiagonalByDifference:
    """The same for orthonormal filters, as the set's `energy` less the diagonals'.

    It takes a third of the work, and suits sets that stay far from diagonal.
    """

    energy: float

    def scaled(self, filters: np.ndarray) -> np.ndarray:
        return filters

    def sums(self, filters: np.ndarray, C: Array, weights: np.ndarray) -> Sums:
        diagonals, products = diagonals_and_products(filters, C)
        slopes = diagonals * like(weights, diagonals)
        return _weighted_products(slopes, products), _on_host(slopes @ diagonals.mT)

    def derivatives(self, filters: np.ndarray, sums: Sums) -> Derivatives:
        products, profiles = sums
        value = self.energy - float(profiles.trace())
        gradient = -4 * (products @ filters.T).conj()
        own = np.broadcast_to(4 * profiles.diagonal(), profiles.shape)
        return Derivatives(filters, value, gradient, own, 4 * profiles, self.energy)
