"""The result of direct optimisation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from commonsvd.basis.model.basis import Basis
from commonsvd.basis.refine.driver import Status
from commonsvd.basis.refine.joint_ties import Ties, describe_ties
from commonsvd.kernels.arrays import double, like, to_numpy
from commonsvd.types import ArrayT, FloatArray


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RefinedBasis(Basis[ArrayT]):
    """A `Basis` that minimises an objective.

    `left_values` and `right_values` hold the energy along each vector. Only a joint
    diagonalisation has `ties` and a `diagnosis`.

    Attributes
    ----------
    objective_name : str
        "l4", "l1", "diagonal", "pham", "energy" or "own".
    method : str
        The solver.
    history : ndarray of shape (n_iter + 1,)
        The objective at the start, and the best so far after each iteration.
    status : {"converged", "max_iter", "stalled"}
        Why it stopped. "stalled" means that no step along the gradient went down.
    ties : tuple of tuples of int
        Each group of sources that the set cannot tell apart.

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
    ties: Ties = ()

    @property
    def filters(self) -> ArrayT:
        """The unmixing matrix, of shape (r, n): Uᴴ with the whitening folded in.

        After a joint diagonalisation, each filters·C·filtersᴴ is nearly diagonal.
        """
        columns = double(to_numpy(self.U))
        if self.whitening is not None:
            columns = self.whitening[0] @ columns
        return like(np.ascontiguousarray(columns.conj().T), self.U)

    @property
    def patterns(self) -> ArrayT:
        """The mixing matrix, of shape (n, r), so that filters·patterns is the identity.

        Each column shows how one source appears in the channels.
        """
        if self.whitening is None:
            return self.U
        adjoint = self.whitening[0].conj().T
        return like(np.linalg.solve(adjoint, double(to_numpy(self.U))), self.U)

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
        if self.ties:
            facts["ties"] = f"{describe_ties(self.ties)} cannot be told apart"
        elif self.diagnosis and self.diagnosis.left.ties:  # as earlier files hold them
            facts["ties"] = self.diagnosis.left.describe_ties()
        progress = f"from {self.history[0]:.6g} to {self.objective:.6g}"
        facts["objective"] = f"{self.objective_name}, {progress}"
        effort = f"after {self.n_iter} iterations ({self.method})"
        facts["stopped"] = f"{self.status}, {effort}"
        return facts
