"""The result of direct optimisation."""

from dataclasses import dataclass

import numpy as np

from commonsvd.basis.model.basis import Basis


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RefinedBasis(Basis):
    """A `Basis` that minimises an objective. `left_values` and `right_values` hold the energy along each vector.

    Only a joint diagonalisation has a `diagnosis`, whose `left.ties` are the sources that it cannot tell apart.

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
        facts = self._facts(
            None
        )  # its values are no eigenvalues, so their gaps say nothing
        if self.diagnosis and self.diagnosis.left.ties:
            facts["ties"] = self.diagnosis.left.describe_ties()
        return facts | {
            "objective": f"{self.objective_name}, from {self.history[0]:.6g} to {self.objective:.6g}",
            "stopped": f"{self.status}, after {self.n_iter} iterations ({self.method})",
        }
