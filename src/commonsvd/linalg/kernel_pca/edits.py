"""The model that a user's own eigenvalues, eigenvectors or gamma define.

It follows scikit-learn's formula for the scores.
"""

from dataclasses import replace

import numpy as np

from commonsvd.engine.checks import check_positive, is_sparse, require_finite
from commonsvd.engine.sources.inputs import as_source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import to_numpy
from commonsvd.linalg.kernel_pca.features import FeatureKernel
from commonsvd.linalg.kernel_pca.fitted_components import (
    KernelComponents,
    inverse_or_zero,
)
from commonsvd.linalg.kernel_pca.functions import Expansion
from commonsvd.linalg.kernel_pca.gaussians import FlatGaussian
from commonsvd.linalg.kernel_pca.preimages import Preimage

_ROUNDING = 1e-5  # attributes may have passed through single precision
_NEGLIGIBLE = 1e-7  # of a vector's length: about one rounding in single precision


def with_edits(
    found: KernelComponents, preimage: Preimage | None, edits: dict[str, np.ndarray]
) -> tuple[KernelComponents, Preimage | None]:
    """The edited model. `edits` holds the attributes that differ from the fit."""
    roots = found.roots
    if "eigenvalues_" in edits:
        roots = _checked_roots(edits["eigenvalues_"])
    if edits.keys() - {"gamma_"}:
        vectors = edits.get("eigenvectors_", found.vectors).astype(np.float64)
        found, preimage = _with_pairs(found, preimage, roots, vectors)
    has_gamma = found.expansion.kernel.name in ("rbf", "poly", "sigmoid")
    if "gamma_" in edits and has_gamma:
        gamma = check_positive(edits["gamma_"].tolist(), "gamma_")
        return _with_gamma(found, gamma), None
    return found, preimage


def _checked_roots(eigenvalues: np.ndarray) -> np.ndarray:
    if not (np.isfinite(eigenvalues) & (eigenvalues >= 0)).all():
        raise InputError(
            "eigenvalues_ holds a negative number, NaN or infinity: "
            "use zero to leave a component out"
        )
    return np.sqrt(eigenvalues, dtype=np.float64)


def _with_pairs(
    found: KernelComponents,
    preimage: Preimage | None,
    roots: np.ndarray,
    vectors: np.ndarray,
) -> tuple[KernelComponents, Preimage | None]:
    """Scores become the centred kernel values times `vectors` / `roots`.

    Pre-images follow a change of signs or of order, and cannot follow others.
    """
    size = len(found.scores)
    if roots.ndim != 1 or not len(roots) or vectors.shape != (size, len(roots)):
        raise InputError(
            f"eigenvalues_ has the shape {roots.shape} and eigenvectors_ "
            f"{vectors.shape}: give one column of {size} entries for each eigenvalue"
        )
    require_finite(vectors, "eigenvectors_")
    factors = inverse_or_zero(roots)
    centred = vectors - vectors.mean(axis=0)

    rotated = None
    combination = _combination_of_fitted(found, centred)
    if combination is None:
        expansion = _over_training_rows(found, centred * factors)
    else:
        mixture = found.roots[:, None] * combination * factors
        expansion = replace(
            found.expansion,
            coefficients=found.expansion.coefficients @ mixture,
            offset=found.expansion.offset @ mixture,
        )
        if preimage is not None and _is_rotation(mixture, found.roots > 0):
            rotated = preimage.rotated(mixture)
    edited = replace(found, expansion=expansion, scores=vectors * roots, roots=roots)
    return edited, rotated


def _combination_of_fitted(
    found: KernelComponents, centred: np.ndarray
) -> np.ndarray | None:
    """The matrix that takes the fitted eigenvectors to these, if there is one."""
    fitted = found.vectors - found.vectors.mean(axis=0)
    combination = np.linalg.lstsq(fitted, centred)[0]
    lengths = np.linalg.norm(centred, axis=0)
    residuals = np.linalg.norm(centred - fitted @ combination, axis=0)
    if not (residuals <= _ROUNDING * lengths).all():
        return None
    # A much larger root would magnify what is only rounding.
    combination[np.abs(combination) < _NEGLIGIBLE * lengths] = 0
    return combination


def _over_training_rows(found: KernelComponents, coefficients: np.ndarray) -> Expansion:
    """The expansion with these coefficients, centred on the training rows."""
    _require_training_rows(
        found, "eigenvectors_ that are no combinations of the fitted ones"
    )
    no_offset = np.zeros(coefficients.shape[1])
    expansion = replace(found.expansion, coefficients=coefficients, offset=no_offset)
    rows = expansion.centres
    if not is_sparse(rows):
        rows = as_source(rows, "X", 2)
    mean = to_numpy(expansion(rows, np.float64)).mean(axis=0)
    return replace(expansion, offset=mean)


def _is_rotation(mixture: np.ndarray, positive: np.ndarray) -> bool:
    """Whether the matrix is orthogonal on the `positive` components."""
    return np.allclose(mixture @ mixture.T, np.diag(positive), atol=_ROUNDING)


def _with_gamma(found: KernelComponents, gamma: float) -> KernelComponents:
    """New rows meet the training rows through another kernel, centred as before."""
    _require_training_rows(found, "another gamma_")
    kernel = found.expansion.kernel
    if isinstance(kernel, FlatGaussian):  # whose offset holds terms of the old gamma
        raise InputError("this fit cannot take another gamma_: set gamma and fit again")
    expansion = replace(found.expansion, kernel=replace(kernel, gamma=gamma))
    return replace(found, expansion=expansion)


def _require_training_rows(found: KernelComponents, what: str) -> None:
    kernel = found.expansion.kernel
    centres = found.expansion.centres
    has_directions = kernel.name == "linear" or isinstance(kernel, FeatureKernel)
    if centres is None or has_directions or centres.shape[0] != len(found.scores):
        raise InputError(
            f"this fit does not keep all training rows, so it cannot take {what}: "
            "undo that, or fit again"
        )
