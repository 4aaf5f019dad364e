"""Repeating the fit of a basis on a resample of its set."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from commonsvd.basis.csvd.decomposition import fit_basis, mean_svd
from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.judging.record import A_FUNCTION, FitRecord
from commonsvd.basis.model.options import Recipe
from commonsvd.basis.model.weights import plain_weights
from commonsvd.basis.refine.refined_basis import RefinedBasis
from commonsvd.engine.sources.source import Source
from commonsvd.errors import ConvergenceWarning, InputError
from commonsvd.kernels.arrays import to_numpy

_FUNCTIONS = ("p", "normalize", "objective")
_REFINED_TOL = 1e-7  # leaves a small part of a degree


def refitting(
    basis: Basis, source: Source, functions: dict[str, Any]
) -> tuple[Callable[[np.ndarray], Basis], np.ndarray]:
    """The fit for how often each matrix is drawn, and the weights before any draw."""
    for name in functions.keys() - _FUNCTIONS:
        raise TypeError(f"unknown option {name!r}: choose among {_FUNCTIONS}")
    record = basis.record or FitRecord()
    weights = plain_weights(source)
    if max(basis.outliers or [0]) >= len(weights):
        raise InputError(
            f"{source.name} has {len(weights)} matrices, and the robust fit had more: "
            "pass the set that was fitted"
        )
    weights[basis.outliers or []] = 0

    q = 1.0
    fit: Callable[[Source], Basis]
    if isinstance(basis, RefinedBasis):
        fit = _refining(basis, functions)
    elif record.method == "mean_svd":
        fit = lambda drawn: mean_svd(drawn, rank=basis.rank)  # type: ignore[call-overload]  # noqa: E731
    else:
        q = record.q
        recipe = _recipe(basis, record, functions)
        fit = lambda drawn: fit_basis(drawn, recipe)[0]  # noqa: E731

    def refit(times: np.ndarray) -> Basis:
        return fit(source.weighted(weights * times ** (1 / q)))

    return refit, weights


def _own(name: str, functions: dict[str, Any]) -> Any:
    if name not in functions:
        raise InputError(
            f"this basis was fitted with your own {name}, which it does not keep: "
            f"pass it again, as stability(A, {name}=...)"
        )
    return functions[name]


def _is_symmetric(basis: Basis) -> bool:
    if basis.side != "both":
        return False
    return np.array_equal(to_numpy(basis.U), to_numpy(basis.V))


def _recipe(basis: Basis, record: FitRecord, functions: dict[str, Any]) -> Recipe:
    p = basis.diagnosis.p if basis.diagnosis else 1.0
    normalize = functions.get("normalize", record.normalize)
    whiten: Any = record.whitens_by_mean
    if basis.whitening is not None and not whiten:
        whiten = tuple(map(_covariance, basis.whitening))
    return Recipe(
        p=p or _own("p", functions),
        q=record.q,
        rank=basis.rank,
        normalize=_own("normalize", functions)
        if normalize == A_FUNCTION
        else normalize,
        center=basis.mean is not None,
        whiten=whiten,
        symmetric=record.symmetric,
        side=basis.side,
    )


def _covariance(inverse_root: np.ndarray) -> np.ndarray:
    root = np.linalg.inv(inverse_root)
    return root @ root.conj().T


def _refining(
    basis: RefinedBasis, functions: dict[str, Any]
) -> Callable[[Source], Basis]:
    """From the basis itself, so that a resample stays at the same local minimum."""
    from commonsvd.basis.refine.refinement import refine

    objective: Any = basis.objective_name
    if objective == "own":
        objective = _own("objective", functions)
    symmetric = _is_symmetric(basis)
    tol = None if objective == "l1" else _REFINED_TOL

    def fit(drawn: Any) -> Basis:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return refine(
                drawn, basis, objective=objective, symmetric=symmetric, tol=tol
            )

    return fit
