"""The result of direct optimisation."""

from dataclasses import dataclass

import numpy as np

from commonsvd.basis.penalties import EnergyLost, OffDiagonal
from commonsvd.basis.problem import Problem, energy_along
from commonsvd.basis.result import Basis
from commonsvd.basis.rotations import Point
from commonsvd.basis.spectrum import Spectrum


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RefinedBasis(Basis):
    """A `Basis` that minimises an objective. `left_values` and `right_values` hold the energy along each vector.

    Attributes:
        objective_name: "l4", "l1", "diagonal", "energy" or "own".
        method: The solver.
        history: The objective at the start, and the best so far after each iteration.
        status: Why it stopped: "converged", "max_iter", or "stalled" if no step along the gradient went down.
    """

    objective_name: str
    method: str
    history: np.ndarray
    status: str

    @property
    def objective(self) -> float:
        """The final value, in the data's units and with the weights as given. Lower is better."""
        return float(self.history[-1])

    @property
    def converged(self) -> bool:
        return self.status == "converged"

    @property
    def n_iter(self) -> int:
        return len(self.history) - 1

    def describe(self) -> dict[str, str]:
        return super().describe() | {
            "objective": f"{self.objective_name}, from {self.history[0]:.6g} to {self.objective:.6g}",
            "stopped": f"{self.status}, after {self.n_iter} iterations ({self.method})",
        }


def largest_first(problem: Problem, point: Point) -> Point:
    """The vectors by falling energy, as far as the objective allows. Those it leaves free become principal axes."""
    scatter, penalty = problem.side_scatter, problem.penalty
    if isinstance(penalty, EnergyLost):
        return _principal(point[0][:, : penalty.rank[0]], scatter[0]), _principal(
            point[1][:, : penalty.rank[1]], scatter[1]
        )
    energies = [energy_along(vectors, matrix) for vectors, matrix in zip(point, scatter, strict=True)]
    if not isinstance(penalty, OffDiagonal):
        return point[0][:, np.argsort(-energies[0], kind="stable")], point[1][
            :, np.argsort(-energies[1], kind="stable")
        ]
    count = min(problem.rotations.shape)
    order = np.argsort(-energies[0][:count] - energies[1][:count], kind="stable")
    U, V = (
        np.hstack([X[:, order], _principal(X[:, count:], matrix)]) for X, matrix in zip(point, scatter, strict=True)
    )
    return U, V


def _principal(span: np.ndarray, scatter: np.ndarray) -> np.ndarray:
    return span @ Spectrum.of(span.T @ scatter @ span).vectors if span.shape[1] > 1 else span
