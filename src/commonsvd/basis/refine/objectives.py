"""What `refine` minimises: a built-in objective by name, or the user's own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from commonsvd.basis.refine.penalties import (
    Absolute,
    EnergyLost,
    OffDiagonal,
    Penalty,
    Quartic,
    Sums,
    Terms,
    cross_sums,
    matrix_totals,
)
from commonsvd.engine.checks import check_choice
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, is_tensor, like
from commonsvd.kernels.products import two_sided

OBJECTIVES = ("l4", "l1", "diagonal", "energy")
_SECANT = 0.01  # second derivatives only guide the steps, so a wide difference serves, and it sees corners too


@dataclass(frozen=True)
class Objective:
    """Your own function of the coefficients, to be minimised by `refine`.

    The functions get a stack C of shape (k, n, m) in the data's units, as a tensor if the set is one. They must not
    change it, and may be called from several threads at once.

    Args:
        value: With `over="coefficient"`, f of each coefficient, shaped like C. With "matrix", one number for each
            matrix. The objective is the weighted sum of either. With "set", it gets all the coefficients and the
            weights, and returns the objective itself.
        gradient: Takes the same arguments, and returns the derivative by each coefficient, shaped like C. Leave it out
            if `value` returns the pair (value, gradient). For "coefficient", differences can stand in for it.
        over: "coefficient", "matrix" or "set".

    Example:
        >>> import commonsvd as cs, numpy as np
        >>> log_cosh = cs.Objective(lambda C: np.log(np.cosh(C)), np.tanh)
        >>> cs.refine(np.random.default_rng(0).normal(size=(20, 3, 3)), objective=log_cosh).converged
        True
    """

    value: Callable[..., Any]
    gradient: Callable[..., Any] | None = None
    over: str = "coefficient"

    def __post_init__(self) -> None:
        check_choice(self.over, "over", ("coefficient", "matrix", "set"))
        if not callable(self.value) or not (
            self.gradient is None or callable(self.gradient)
        ):
            raise InputError(
                "an Objective takes functions: its value, and then its gradient"
            )


@dataclass
class OwnPenalty(Penalty):
    """An `Objective` for coefficients of about the size `unit`. It gets arrays of the same kind as `example`."""

    objective: Objective
    unit: float
    example: Array
    name, degree = "own", None

    def __post_init__(self) -> None:
        self.whole_set = self.objective.over == "set"

    def terms(self, C: Array, curvature: bool) -> Terms:
        each = self.objective.over == "coefficient"
        values, first = self._call(C, C.shape if each else C.shape[:1])
        if not each:
            return Terms(values, first)
        step = _SECANT * self.unit
        return Terms(
            matrix_totals(values),
            first,
            (self._call(C + step, None)[1] - first) / step if curvature else None,
        )

    def _sums(
        self,
        U: np.ndarray,
        V: np.ndarray,
        curvature: bool,
        compiled: bool,
        A: Array,
        weights: Array,
    ) -> Sums:
        with np.errstate(
            all="ignore"
        ):  # a trial point may leave the function's domain, and is then turned down
            if not self.whole_set:
                return super()._sums(U, V, curvature, compiled, A, weights)
            C = two_sided(U, A, V, compiled=compiled)
            value, first = self._call(
                C, (), np.ones(len(C)) if weights is None else weights
            )
            left, right = cross_sums(C, first)
        return Sums(float(value), float(value), left[None], right[None])

    def _call(
        self, C: Array, shape: tuple[int, ...] | None, *weights: np.ndarray
    ) -> tuple[Any, Array]:
        """The value, which must have `shape` and is not needed if that is None, and the gradient."""
        objective, arguments = (
            self.objective,
            [self._lent(array, C) for array in (C, *weights)],
        )
        value = (
            objective.value(*arguments)
            if shape is not None or objective.gradient is None
            else None
        )
        if objective.gradient is not None:
            first = objective.gradient(*arguments)
        elif isinstance(value, tuple):
            value, first = value
        elif objective.over == "coefficient":
            first = self._difference(C, value)
        else:
            raise InputError(
                f"an objective over a {objective.over} needs its gradient: pass it to Objective too"
            )
        return None if shape is None else _checked(value, shape, C, "value"), _checked(
            first, C.shape, C, "gradient"
        )

    def _difference(self, C: Array, value: Any) -> Array:
        _checked(value, C.shape, C, "value")
        C = like(C, C, np.float64)
        step = 1e-5 * (abs(C) + _SECANT * self.unit)
        above, below = (
            like(self.objective.value(self._lent(C + side, C)), C)
            for side in (step, -step)
        )
        return (above - below) / (2 * step)

    def _lent(self, array: Array, C: Array) -> Array:
        array = like(like(array, C), self.example, f"f{C.itemsize}")
        if not is_tensor(array):
            array = array.view()
            array.flags.writeable = False
        return array


def _checked(result: Any, shape: tuple[int, ...], C: Array, what: str) -> Array:
    result = result if is_tensor(result) else np.asarray(result)
    if result.shape != shape or (
        not is_tensor(result) and result.dtype.kind not in "biuf"
    ):
        raise InputError(
            f"the objective's {what} is {result.dtype} of shape {tuple(result.shape)} for coefficients of shape "
            f"{tuple(C.shape)}, and must be real of shape {tuple(shape)}: check Objective's `over`, and the sums' axes"
        )
    return like(result, C, np.float64) if shape == () else like(result, C)


def check_objective(objective: Any) -> "str | Objective":
    """A name or an `Objective`, from one of those, a function of each coefficient, or a pair (value, gradient)."""
    if isinstance(objective, Objective):
        return objective
    if callable(objective) or (
        isinstance(objective, tuple | list) and len(objective) == 2
    ):
        return Objective(objective) if callable(objective) else Objective(*objective)
    return check_choice(objective, "objective", OBJECTIVES)


def named_penalty(name: str, shape: tuple[int, ...], rank: tuple[int, int]) -> Penalty:
    match name:
        case "l1":
            return Absolute(np.ones(shape))
        case "diagonal":
            return OffDiagonal(shape)
        case "energy":
            return EnergyLost(shape, rank)
    return Quartic()
