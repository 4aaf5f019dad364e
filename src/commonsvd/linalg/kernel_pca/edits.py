"""The model that a user's own eigenvalues, eigenvectors or gamma define, by scikit-learn's formula for the scores."""

from dataclasses import replace

import numpy as np

from commonsvd.engine.checks import check_positive, is_sparse, require_finite
from commonsvd.engine.sources.inputs import as_source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import to_numpy
from commonsvd.linalg.kernel_pca.features import FeatureKernel
from commonsvd.linalg.kernel_pca.fitted_components import KernelComponents
from commonsvd.linalg.kernel_pca.gaussians import FlatGaussian
from commonsvd.linalg.kernel_pca.preimages import Preimage

_ROUNDING = 1e-5  # attributes may have passed through single precision


def with_edits(
    found: KernelComponents, preimage: Preimage | None, edits: dict[str, np.ndarray]
) -> tuple[KernelComponents, Preimage | None]:
    """`edits` holds the attributes that differ from the fit, by name."""
    roots, vectors = found.roots, edits.get("eigenvectors_", found.vectors)
    if (values := edits.get("eigenvalues_")) is not None:
        if not (np.isfinite(values) & (values >= 0)).all():
            raise InputError(
                "eigenvalues_ holds a negative number, NaN or infinity: use zero to leave a component out"
            )
        roots = np.sqrt(values, dtype=np.float64)
    if edits.keys() - {"gamma_"}:
        found, preimage = _with_pairs(
            found, preimage, roots, vectors.astype(np.float64)
        )
    if "gamma_" in edits and found.expansion.kernel.name in ("rbf", "poly", "sigmoid"):
        found, preimage = (
            _with_gamma(found, check_positive(edits["gamma_"].tolist(), "gamma_")),
            None,
        )
    return found, preimage


def _with_pairs(
    found: KernelComponents,
    preimage: Preimage | None,
    roots: np.ndarray,
    vectors: np.ndarray,
) -> tuple[KernelComponents, Preimage | None]:
    """Scores become the centred kernel values times `vectors` / `roots`.

    Pre-images follow a change of signs or of order, and cannot follow others.
    """
    if (
        roots.ndim != 1
        or not len(roots)
        or vectors.shape != (len(found.scores), len(roots))
    ):
        raise InputError(
            f"eigenvalues_ has the shape {roots.shape} and eigenvectors_ {vectors.shape}: "
            f"give one column of {len(found.scores)} entries for each eigenvalue"
        )
    require_finite(vectors, "eigenvectors_")
    factors = np.divide(1, roots, out=np.zeros(len(roots)), where=roots > 0)
    centred = vectors - vectors.mean(axis=0)
    fitted = found.vectors - found.vectors.mean(axis=0)
    mixture = np.linalg.lstsq(fitted, centred)[0]
    lengths = np.linalg.norm(centred, axis=0)
    if (
        np.linalg.norm(centred - fitted @ mixture, axis=0) <= _ROUNDING * lengths
    ).all():
        mixture[np.abs(mixture) < 1e-7 * lengths] = (
            0  # rounding, which a much larger root would magnify
        )
        mixture = found.roots[:, None] * mixture * factors
        whole = found.expansion
        expansion = replace(
            whole,
            coefficients=whole.coefficients @ mixture,
            offset=whole.offset @ mixture,
        )
        preimage = (
            preimage.rotated(mixture)
            if preimage and _is_rotation(mixture, found.roots > 0)
            else None
        )
    else:
        _require_training_rows(
            found, "eigenvectors_ that are no combinations of the fitted ones"
        )
        expansion = replace(
            found.expansion, coefficients=centred * factors, offset=np.zeros(len(roots))
        )
        rows = (
            expansion.centres
            if is_sparse(expansion.centres)
            else as_source(expansion.centres, "X", 2)
        )
        expansion, preimage = (
            replace(
                expansion, offset=to_numpy(expansion(rows, np.float64)).mean(axis=0)
            ),
            None,
        )
    return replace(
        found, expansion=expansion, scores=vectors * roots, roots=roots
    ), preimage


def _is_rotation(mixture: np.ndarray, real: np.ndarray) -> bool:
    return np.allclose(mixture @ mixture.T, np.diag(real), atol=_ROUNDING)


def _with_gamma(found: KernelComponents, gamma: float) -> KernelComponents:
    """New rows meet the training rows through another kernel, and are centred as before."""
    whole = found.expansion
    _require_training_rows(found, "another gamma_")
    if isinstance(
        whole.kernel, FlatGaussian
    ):  # whose offset holds terms of the old gamma
        raise InputError("this fit cannot take another gamma_: set gamma and fit again")
    return replace(
        found, expansion=replace(whole, kernel=replace(whole.kernel, gamma=gamma))
    )


def _require_training_rows(found: KernelComponents, what: str) -> None:
    kernel, centres = found.expansion.kernel, found.expansion.centres
    has_directions = kernel.name == "linear" or isinstance(kernel, FeatureKernel)
    if centres is None or has_directions or centres.shape[0] != len(found.scores):
        raise InputError(
            f"this fit does not keep all training rows, so it cannot take {what}: undo that, or fit again"
        )
