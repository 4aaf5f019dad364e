"""Direct optimisation of a common basis.

The task is to minimise an objective of the coefficients Uᵀ A V over orthogonal U and
V. `refine` checks its arguments and finds the first basis. `Search.run` does the rest:

1. `starts.pose` joins the set, the objective and the geometry into a `Problem`.
2. `search._choose_method` picks a solver. Each is a generator of steps, in `solvers/`.
3. The objectives have local minima, so `Search._starting_points` may add more starts.
4. `driver.best_run` takes each start nearly to its minimum, and finishes the best.
5. `finishing.finish` orders the vectors, and returns to the data's units.

One side goes through `one_side`, and the energy of a sparse or factored set through
`structured`.
"""

from typing import Any, TypeGuard, overload

from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.options import CountOption, Rank, Recipe, Side
from commonsvd.basis.model.structured import stays_structured
from commonsvd.basis.refine.objectives import (
    Objective,
    ObjectiveOption,
    check_objective,
)
from commonsvd.basis.refine.one_side import refine_one_side
from commonsvd.basis.refine.refined_basis import RefinedBasis
from commonsvd.basis.refine.search import Method, Search
from commonsvd.basis.refine.starts import StartOption, first_basis, read_for
from commonsvd.basis.refine.structured import refine_energy
from commonsvd.engine.blas import quiet_blas
from commonsvd.engine.sources.source import Source
from commonsvd.engine.sources.structured.base import StructuredSource
from commonsvd.errors import InputError
from commonsvd.types import Data, FloatArray, RandomState, TensorT


@overload
def refine(  # type: ignore[overload-overlap]
    A: TensorT | list[TensorT],
    start: StartOption = ...,
    *,
    objective: ObjectiveOption = ...,
    weights: Data | None = ...,
    symmetric: bool = ...,
    rank: Rank = ...,
    side: Side = ...,
    method: Method = ...,
    n_starts: CountOption = ...,
    tol: float | None = ...,
    max_iter: int = ...,
    random_state: RandomState = ...,
) -> RefinedBasis[TensorT]: ...


@overload
def refine(
    A: Data | Source,
    start: StartOption = ...,
    *,
    objective: ObjectiveOption = ...,
    weights: Data | None = ...,
    symmetric: bool = ...,
    rank: Rank = ...,
    side: Side = ...,
    method: Method = ...,
    n_starts: CountOption = ...,
    tol: float | None = ...,
    max_iter: int = ...,
    random_state: RandomState = ...,
) -> RefinedBasis[FloatArray]: ...


def refine(
    A: Any,
    start: StartOption = None,
    *,
    objective: ObjectiveOption = "l4",
    weights: Data | None = None,
    symmetric: bool = False,
    rank: Rank = None,
    side: Side = "both",
    method: Method = "auto",
    n_starts: CountOption = None,
    tol: float | None = None,
    max_iter: int = 5000,
    random_state: RandomState = 0,
) -> RefinedBasis[Any]:
    """Minimise an objective of the coefficients Uᵀ A V over orthogonal U and V.

    They are unitary for a complex set, which takes the built-in objectives. The result
    is never worse than its start.

    Parameters
    ----------
    A : array_like of shape (K, n, m)
        The set, in any form that `csvd` takes. It must be readable more than once.
    start : "identity", Basis, pair (U, V) or array_like of shape (n, r), optional
        By default the common SVD. One matrix serves for both U and V. A basis's
        centring and whitening are kept. A truncated start is turned within its span,
        except under "energy".
    objective : {"l4", "l1", "diagonal", "energy"}, Objective or callable, default "l4"
        "l4" is −Σ w c⁴, "l1" is ``Σ w |c|``, "diagonal" is the energy off the
        diagonal, and "energy" is minus the energy kept at the rank. Or your own: an
        `Objective`, a pair (f, f′), or f of each coefficient.
    weights : array_like of shape (K,), optional
        One weight of zero or more for each matrix.
    symmetric : bool, default False
        Keep U = V.
    rank : int, pair of ints or float, optional
        How many vectors of the start to keep, as for `csvd`.
    side : {"both", "left", "right"}, default "both"
        Refine one basis alone, as for `csvd`. A start with one side implies it.
    method : {"auto", "lbfgs", "polar", "jacobi", "alternating", "subspace", "gradient"}
        "auto", the default, picks among "lbfgs", "polar" (for "l4"), "jacobi" (for
        "l4" and "diagonal" of real sets), "alternating" (for "energy") and "subspace"
        (for that of sparse and factored sets). "gradient" is the paper's descent.
    n_starts : int or "auto", optional
        How many starts to try; all but the first are random. "auto" gives a small
        problem up to 24. That is the default without a start, and a given start runs
        alone.
    tol : float, optional
        Stop when about this share of the objective is left to gain. By default
        1e-10, or 1e-5 for "l1". Under "energy", a large factored set that has not
        converged in ten steps goes on to 3e-3.
    max_iter : int, default 5000
        The most iterations.
    random_state : int, Generator or None, default 0
        The seed of the random starts.

    Returns
    -------
    RefinedBasis
        The bases, with the objective's `history` and the solver's `status`. They are
        tensors if `A` is one.

    Raises
    ------
    InputError
        If the set is not finite, is all zero or can be read only once; if the start
        is not orthonormal; or if `method` does not suit the objective.

    Warns
    -----
    ConvergenceWarning
        If the solver reaches `max_iter`, or stalls before it reaches `tol`.

    Examples
    --------
    >>> import commonsvd as cs
    >>> basis = cs.refine([[[1.0, 1.0], [1.0, 1.0]], [[1.0, -1.0], [-1.0, 1.0]]])
    >>> round(basis.objective, 6), basis.converged
    (-32.0, True)
    """
    recipe = Recipe(rank=rank, symmetric=symmetric, side=side)
    source, recipe = read_for(A, start, recipe)
    source = source.weighted(weights)
    if n_starts is None and start is not None:
        n_starts = 1
    search = Search(method, n_starts, tol, max_iter, random_state)
    checked_objective = check_objective(objective)
    source.require_repeatable("Refinement")
    if source.dtype.kind == "c" and isinstance(checked_objective, Objective):
        raise InputError(
            "your own objective needs a real set: pass 'l4', 'l1', 'diagonal' or "
            "'energy' for a complex one"
        )
    with quiet_blas(max(source.item_shape)):
        if recipe.only_side is not None:
            return refine_one_side(source, start, recipe, checked_objective, search)
        if checked_objective == "energy" and _takes_products(source, start, method):
            return refine_energy(source, start, rank, symmetric, search)
        first = first_basis(source, start, rank, symmetric)
        return search.run(source, first, checked_objective, symmetric)


def _takes_products(
    source: Source, start: Any, method: str
) -> TypeGuard[StructuredSource]:
    """Whether the set's energy is refined without forming its matrices."""
    if not isinstance(source, StructuredSource):
        return False
    basis = getattr(start, "basis_", start)
    if isinstance(basis, Basis) and not stays_structured(source, basis):
        return False
    if method in ("auto", "subspace"):
        return True
    source.require_formable(f"method={method!r}", "leave it out")
    return False
