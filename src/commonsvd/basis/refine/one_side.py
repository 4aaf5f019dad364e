"""Refinement of one basis, for matrices that may share only that side.

An objective of single coefficients does not see to which matrix a row belongs. So each
row of coefficients is a matrix of its own, in a set that `refine` takes as usual.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from commonsvd.basis.csvd.decomposition import fit_basis
from commonsvd.basis.csvd.energy import with_energy
from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.options import Recipe
from commonsvd.basis.model.weights import plain_weights
from commonsvd.basis.refine.objectives import Objective
from commonsvd.basis.refine.refined_basis import RefinedBasis
from commonsvd.basis.refine.search import Search
from commonsvd.basis.refine.starts import first_basis, orthonormal_start
from commonsvd.engine.labels.matching import aligned
from commonsvd.engine.memory import require_memory
from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.source import Source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import double, real_dtype, to_numpy
from commonsvd.linalg.products.signs import stable_signs

_COPIES = 3  # of the coefficients: as they come, joined, and the solver's


def refine_one_side(
    source: Source,
    start: Any,
    recipe: Recipe,
    objective: str | Objective,
    search: Search,
) -> RefinedBasis:
    """`refine`, where `recipe` holds the rank and the side."""
    is_own = isinstance(objective, Objective)
    if objective == "diagonal" or getattr(objective, "over", None) in ("matrix", "set"):
        raise InputError(
            "with one side, the objective must be 'l4', 'l1', 'energy' or a function "
            "of each coefficient. For axes on which every group is nearly "
            "uncorrelated, pass the groups' covariance matrices to joint_diagonalize"
        )
    recipe.check(source.item_shape)
    first = _first(source, start, recipe)
    if objective == "energy":
        return _least_error(source, first)

    rows = _coefficient_rows(source, first)
    identity = first_basis(rows, "identity", None, False)
    found = search.run(rows, identity, objective, False)
    # The other basis is one number of size one, on whose sign the user's may depend.
    turn = double(found.V) * (found.U[0, 0] if is_own else 1)
    vectors = _vectors(first) @ turn
    if not is_own:
        vectors = vectors * stable_signs(vectors)
    found = _with_side(found, first, source, vectors, found.right_values)
    return with_energy(source, found).with_labels(source.labels)


def _vectors(basis: Basis) -> np.ndarray:
    return double(to_numpy(basis.V if basis.U is None else basis.U))


def _first(source: Source, start: Any, recipe: Recipe) -> Basis:
    """The start, cut to the rank, and orthonormal in double precision."""
    side = recipe.only_side
    assert side is not None
    name = "UV"[side]
    rank, _ = recipe.ranks(source.item_shape)
    basis = getattr(start, "basis_", start)
    if start is None:
        basis, _ = fit_basis(source, recipe)
        rank = None  # it is cut already
    if not isinstance(basis, Basis):
        if isinstance(start, str) and start == "identity":
            start = np.eye(source.item_shape[side])
        labels = (source.labels or (None,) * 3)[1 + side]
        given = aligned(start, f"the start's {name}", labels, source.name)
        basis = Basis(U=given, V=given, left_values=None, right_values=None)
    vectors = orthonormal_start(getattr(basis, name), name, source)
    if isinstance(rank, float) or (rank or 0) > vectors.shape[1]:
        raise InputError(
            f"rank is {recipe.rank}: with a start of your own, pass a count of at "
            f"most its {vectors.shape[1]} vectors"
        )
    sides: dict[str, Any] = {"U": None, "V": None, name: vectors[:, :rank]}
    return replace(basis, **sides)


def _coefficient_rows(source: Source, basis: Basis) -> Source:
    """Each row of A V, or of the adjoint of Uᴴ A, with the weight of its matrix."""
    weights = plain_weights(source)
    free_side = 0 if basis.U is None else 1
    lengths = getattr(source, "lengths", [source.item_shape[free_side]] * len(weights))
    rank = basis.rank[1 - free_side]
    n_bytes = _COPIES * sum(lengths) * rank * source.dtype.itemsize
    require_memory(n_bytes, "Refinement of one side", "pass a smaller rank")
    chunks = map(to_numpy, basis.stream(source))
    parts = [(C.mT.conj() if free_side else C).reshape(-1, 1, rank) for C in chunks]
    rows = as_source(np.concatenate(parts), source.name, allow_complex=True)
    if source.weights is None:
        return rows
    return rows.weighted(np.repeat(weights, lengths))


def _least_error(source: Source, first: Basis) -> RefinedBasis:
    """With one side, the common SVD at p = 1 is the minimum itself."""
    working = source
    if first.mean is not None or first.whitening is not None:
        whole = np.eye(len(_vectors(first)), dtype=_vectors(first).dtype)
        sides: dict[str, Any] = {"V" if first.U is None else "U": whole}
        values = replace(first, **sides).transform(source)
        working = as_source(values, allow_complex=True).weighted(source.weights)
    best, _ = fit_basis(working, Recipe(rank=first.rank, side=first.side))
    vectors = _vectors(best)
    values = to_numpy(best.right_values if best.U is None else best.left_values)
    values = values[: vectors.shape[1]]

    found = RefinedBasis(
        U=None,
        V=None,
        left_values=None,
        right_values=None,
        route=best.route,
        objective_name="energy",
        method="alternating",
        history=np.zeros(2),
        status="converged",
    )
    found = with_energy(source, _with_side(found, first, source, vectors, values))
    before = with_energy(source, replace(first, energy_kept=None))
    assert found.energy_kept and before.energy_kept is not None
    share = min(1.0, before.energy_kept / found.energy_kept)
    history = -values.sum(dtype=float) * np.array([share, 1.0])
    return replace(found, history=history).with_labels(source.labels)


def _with_side(
    found: RefinedBasis, first: Basis, source: Source, vectors: np.ndarray, values: Any
) -> RefinedBasis:
    """`found` with these vectors alone, and with what `first` does before them."""
    fields: dict[str, Any] = dict.fromkeys(
        ["U", "V", "left_values", "right_values", "energy_kept"]
    )
    fields["V" if first.U is None else "U"] = source.result(vectors)
    fields[f"{first.side}_values"] = source.result(values, real_dtype(source.dtype))
    found = replace(found, mean=first.mean, whitening=first.whitening, **fields)
    return found.with_labels(first.expected.axes)
