"""A Tucker model of the known entries: the gaps and the model are updated in turn."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from commonsvd.basis.multiway.axes import frobenius_norm, multiplied_along
from commonsvd.basis.multiway.projections import Factors, Held
from commonsvd.basis.multiway.tucker.given_error import fit_error
from commonsvd.basis.multiway.tucker.given_ranks import Model, swept, truncated
from commonsvd.engine.progress import progress

_EXACT = 1e-8  # an error below which bases from sums of squares cannot go
_CALM_STEPS = 2  # in a row; momentum can make one step look like the end
_RAMP_TOL = 1e-2  # lower ranks only lead the way
_RAMP_STEPS = 30
_MOST_CG_STEPS = 1000  # only what the known entries hardly determine takes as many


def parameter_count(shape: Sequence[int], ranks: Sequence[Any]) -> Any:
    """The degrees of freedom of a Tucker model. Ranks may be arrays."""
    in_bases = sum(
        rank * (side - rank) for rank, side in zip(ranks, shape, strict=True)
    )
    return math.prod(ranks) + in_bases


class Filling:
    """An array whose gaps hold the values of the latest model. It owns `values`."""

    def __init__(self, values: np.ndarray, gaps: np.ndarray) -> None:
        self.values = values
        self.flat = values.reshape(-1)
        self.places = np.flatnonzero(gaps)
        self.flat[self.places] = 0
        self.norm = frobenius_norm(values) or 1.0
        self.known = values.size - len(self.places)
        self.flat[self.places] = self.flat.sum() / self.known

    def fit(
        self,
        ranks: Mapping[int, int],
        tol: float,
        max_iter: int,
        start: Factors | None = None,
    ) -> Model:
        """Iterate until the error on the known entries falls by less than `tol` of it.

        Each step fits the filled array, and refills it with Nesterov's momentum. The
        momentum is dropped whenever the error rises.
        """
        data = Held(self.values)
        factors = start
        previous = self.flat[self.places]
        error = math.inf
        run = calm = n_iter = 0
        with progress("Fitting the known values", None) as advance:
            while n_iter < max(1, max_iter) and calm < _CALM_STEPS and error > _EXACT:
                if factors:
                    core, factors = swept(data, factors, ranks)
                else:
                    core, factors = truncated(data, ranks)
                before = error
                fills, error = self._measured(core.values, factors)
                run = run + 1 if error <= before else 1
                calm = calm + 1 if abs(before - error) <= tol * error else 0
                momentum = (run - 1) / (run + 2)
                self.flat[self.places] = fills + momentum * (fills - previous)
                previous = fills
                n_iter += 1
                advance(1)
        self.flat[self.places] = previous
        converged = calm == _CALM_STEPS or error <= _EXACT
        return Model(core.values, factors or {}, error**2, n_iter, converged)

    def fit_ranks(self, ranks: Mapping[int, int], tol: float, max_iter: int) -> Model:
        """`fit` after ranks that double, so that no vector fits the first fill."""
        most = 1
        while most < max(ranks.values()):
            lower = {axis: min(rank, most) for axis, rank in ranks.items()}
            self.fit(lower, _RAMP_TOL, _RAMP_STEPS)
            most *= 2
        return self.fit(ranks, tol, max_iter)

    def fit_error(
        self, modes: list[int], error: float, tol: float, max_iter: int
    ) -> Model:
        """A small model with at most this error on the known entries."""
        ranks = dict.fromkeys(modes, 1)
        while True:
            self.fit(ranks, _RAMP_TOL, _RAMP_STEPS)
            # What a model loses of the filled array bounds its loss on the known part.
            norm = frobenius_norm(self.values) or 1.0
            budget = (error * self.norm / norm) ** 2
            model = fit_error(Held(self.values), modes, norm, budget)
            enough = {axis: model.factors[axis].shape[1] for axis in modes}
            if all(enough[axis] <= ranks[axis] for axis in modes):
                break
            ranks = {
                axis: max(rank, min(enough[axis], 2 * rank))
                for axis, rank in ranks.items()
            }
        found = self.fit(enough, tol, max_iter, model.factors)
        if found.loss <= error**2:
            return found
        return model._replace(loss=self._measured(model.core, model.factors)[1] ** 2)

    def _measured(self, core: np.ndarray, factors: Factors) -> tuple[np.ndarray, float]:
        """The model's values in the gaps, and its relative error elsewhere."""
        model = multiplied_along(core, factors).reshape(-1)
        fills = model[self.places]
        model -= self.flat
        model[self.places] = 0
        return fills, frobenius_norm(model) / self.norm


def coefficients_of_known(
    values: np.ndarray, gaps: np.ndarray, factors: Factors, tol: float = 1e-10
) -> np.ndarray:
    """The core that best fits the known entries, by conjugate gradients."""
    from scipy.sparse.linalg import LinearOperator, cg

    target = Held(values).along(factors).values

    def normal_product(core: np.ndarray) -> np.ndarray:
        model = multiplied_along(core.reshape(target.shape), factors)
        model[gaps] = 0
        return Held(model).along(factors).values.ravel()

    operator = LinearOperator((target.size, target.size), normal_product, dtype=float)
    core, _ = cg(operator, target.ravel(), rtol=tol, maxiter=_MOST_CG_STEPS)
    return core.reshape(target.shape)
