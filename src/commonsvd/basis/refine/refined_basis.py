"""The result of direct optimisation."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from commonsvd.basis.model.basis import Basis
from commonsvd.types import ArrayT, FloatArray

Status: TypeAlias = Literal["converged", "max_iter", "stalled"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RefinedBasis(Basis[ArrayT]):
    """A `Basis` that minimises an objective.

    `left_values` and `right_values` hold the energy along each vector. Only a joint
    diagonalisation has a `diagnosis`, whose `left.ties` are the sources that it cannot
    tell apart.

    Attributes
    ----------
    objective_name : str
        "l4", "l1", "diagonal", "energy" or "own".
    method : str
        The solver.
    history : ndarray of shape (n_iter + 1,)
        The objective at the start, and the best so far after each iteration.
    status : {"converged", "max_iter", "stalled"}
        Why it stopped. "stalled" means that no step along the gradient went down.

    Examples
    --------
    >>> import commonsvd as cs, numpy as np
    >>> basis = cs.refine(np.random.default_rng(0).normal(size=(10, 4, 3)))
    >>> basis.status, bool(basis.objective <= basis.history[0])
    ('converged', True)
    """

    objective_name: str
    method: str
    history: FloatArray
    status: Status

    @property
    def objective(self) -> float:
        """The final value, in the data's units and weights. Lower is better."""
        return float(self.history[-1])

    @property
    def converged(self) -> bool:
        """Whether the solver reached its tolerance."""
        return self.status == "converged"

    @property
    def n_iter(self) -> int:
        """The number of iterations from the start that won."""
        return len(self.history) - 1

    def describe(self) -> dict[str, Any]:
        """The facts of the summary that printing the basis shows.

        Returns
        -------
        dict
            Numbers, vectors and text, by name.
        """
        # Its values are no eigenvalues, so their gaps would say nothing.
        facts = self._facts(None)
        if self.diagnosis and self.diagnosis.left.ties:
            facts["ties"] = self.diagnosis.left.describe_ties()
        progress = f"from {self.history[0]:.6g} to {self.objective:.6g}"
        facts["objective"] = f"{self.objective_name}, {progress}"
        effort = f"after {self.n_iter} iterations ({self.method})"
        facts["stopped"] = f"{self.status}, {effort}"
        return facts
