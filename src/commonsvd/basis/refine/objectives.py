"""What `refine` minimises: a built-in objective by name, or the user's own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from commonsvd.basis.model.options import ArrayFunction, ObjectiveName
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
from commonsvd.kernels.arrays import Array, like
from commonsvd.kernels.lending import read_only, received
from commonsvd.kernels.products import two_sided

OBJECTIVES = get_args(ObjectiveName)

# The step for second derivatives, as a share of a usual coefficient. They only guide
# the solver's steps, so a wide difference serves, and it sees corners too.
_SECANT_STEP = 0.01

# The relative step for first derivatives. About the cube root of eps balances a central
# difference's truncation against its rounding.
_CENTRAL_STEP = 1e-5


@dataclass(frozen=True)
class Objective:
    """Your own function of the coefficients, to be minimised by `refine`.

    The functions get a stack C of shape (k, n, m) in the data's units, as a tensor if
    the set is one. They must not change it, and may be called from several threads at
    once.

    Parameters
    ----------
    value : callable
        With `over="coefficient"`, f of each coefficient, shaped like C. With "matrix",
        one number for each matrix. The objective is the weighted sum of either. With
        "set", it gets all the coefficients and the weights, and returns the objective
        itself.
    gradient : callable, optional
        Takes the same arguments, and returns the derivative by each coefficient,
        shaped like C. Leave it out if `value` returns the pair (value, gradient). For
        "coefficient", differences can stand in for it.
    over : {"coefficient", "matrix", "set"}, default "coefficient"
        What `value` gives one number for.

    Raises
    ------
    InputError
        If `value` or `gradient` is not a function, or `over` is none of the three.

    Examples
    --------
    >>> import commonsvd as cs, numpy as np
    >>> A = np.random.default_rng(0).normal(size=(20, 3, 3))
    >>> log_cosh = cs.Objective(lambda C: np.log(np.cosh(C)), np.tanh)
    >>> cs.refine(A, objective=log_cosh).converged
    True
    """

    value: Callable[..., Any]
    gradient: Callable[..., Any] | None = None
    over: Literal["coefficient", "matrix", "set"] = "coefficient"

    def __post_init__(self) -> None:
        check_choice(self.over, "over", ("coefficient", "matrix", "set"))
        gradient_is_valid = self.gradient is None or callable(self.gradient)
        if not callable(self.value) or not gradient_is_valid:
            raise InputError(
                "an Objective takes functions: its value, and then its gradient"
            )


ObjectiveOption: TypeAlias = (
    ObjectiveName | Objective | ArrayFunction | tuple[ArrayFunction, ArrayFunction]
)


@dataclass
class OwnPenalty(Penalty):
    """An `Objective`, for coefficients of about the size `unit`.

    Its functions get arrays of the same kind as `example`.
    """

    objective: Objective
    unit: float
    example: Array
    name = "own"
    degree = None

    def __post_init__(self) -> None:
        self.whole_set = self.objective.over == "set"

    def terms(self, C: Array, curvature: bool) -> Terms:
        if self.objective.over != "coefficient":
            return Terms(*self._call(C, C.shape[:1]))
        values, first = self._call(C, C.shape)
        totals = matrix_totals(values)
        if not curvature:
            return Terms(totals, first)
        step = _SECANT_STEP * self.unit
        _, first_ahead = self._call(C + step, None)
        return Terms(totals, first, (first_ahead - first) / step)

    def _sums(
        self,
        U: np.ndarray,
        V: np.ndarray,
        curvature: bool,
        compiled: bool,
        A: Array,
        weights: Array,
    ) -> Sums:
        # A trial point may leave the function's domain, and is then turned down.
        with np.errstate(all="ignore"):
            if not self.whole_set:
                return super()._sums(U, V, curvature, compiled, A, weights)
            C = two_sided(U, A, V, compiled=compiled)
            if weights is None:
                weights = np.ones(len(C))
            value, first = self._call(C, (), weights)
            left, right = cross_sums(C, first)
        return Sums(float(value), float(value), left[None], right[None])

    def _call(
        self, C: Array, value_shape: tuple[int, ...] | None, *weights: np.ndarray
    ) -> tuple[Any, Array]:
        """The value and the gradient. With no `value_shape`, ignore the value."""
        objective = self.objective
        arguments = [self._lend(array, C) for array in (C, *weights)]
        value = None
        if value_shape is not None or objective.gradient is None:
            value = objective.value(*arguments)

        if objective.gradient is not None:
            gradient = objective.gradient(*arguments)
        elif isinstance(value, tuple):
            value, gradient = value
        elif objective.over == "coefficient":
            _checked(value, C.shape, C, "value")
            gradient = self._central_difference(C)
        else:
            raise InputError(
                f"an objective over a {objective.over} needs its gradient: "
                "pass it to Objective too"
            )

        if value_shape is not None:
            value = _checked(value, value_shape, C, "value")
        return value, _checked(gradient, C.shape, C, "gradient")

    def _central_difference(self, C: Array) -> Array:
        C = like(C, C, np.float64)
        step = _CENTRAL_STEP * (abs(C) + _SECANT_STEP * self.unit)
        above = like(self.objective.value(self._lend(C + step, C)), C)
        below = like(self.objective.value(self._lend(C - step, C)), C)
        return (above - below) / (2 * step)

    def _lend(self, array: Array, C: Array) -> Array:
        """The array in C's precision and in the library of the user's set."""
        return read_only(like(like(array, C), self.example, f"f{C.itemsize}"))


def _checked(result: Any, shape: tuple[int, ...], C: Array, what: str) -> Array:
    """What the user's function returned, as an array of C's kind."""
    result, is_real = received(result)
    if result.shape != shape or not is_real:
        raise InputError(
            f"the objective's {what} is {result.dtype} of shape {tuple(result.shape)} "
            f"for coefficients of shape {tuple(C.shape)}, "
            f"and must be real of shape {tuple(shape)}: "
            "check Objective's `over`, and the sums' axes"
        )
    if shape == ():
        return like(result, C, np.float64)
    return like(result, C)


def check_objective(objective: Any) -> str | Objective:
    """A name or an `Objective`, from one of those, a function or a pair of them."""
    if isinstance(objective, Objective):
        return objective
    if callable(objective):
        return Objective(objective)
    if isinstance(objective, tuple | list) and len(objective) == 2:
        return Objective(*objective)
    return check_choice(objective, "objective", OBJECTIVES)


def named_penalty(name: str, shape: tuple[int, ...], rank: tuple[int, int]) -> Penalty:
    """The built-in objective of this name, for coefficients of this shape."""
    match name:
        case "l1":
            return Absolute(np.ones(shape))
        case "diagonal":
            return OffDiagonal(shape)
        case "energy":
            return EnergyLost(shape, rank)
    return Quartic()
