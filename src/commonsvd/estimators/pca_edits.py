"""A fitted PCA with the changes that its user has made to scikit-learn's attributes."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from commonsvd.engine.checks import as_array
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import like, to_numpy
from commonsvd.linalg.pca.gaussian import noise_deviation, noise_variance
from commonsvd.linalg.pca.principal import Principal
from commonsvd.linalg.products.dense import double, length


def with_edits(found: Principal, attributes: dict[str, Any]) -> Principal:
    """`found` itself if `attributes` has only what it gave."""
    edited = found
    if _differs(attributes, "mean_", found.typed, found.mean):
        mean = _checked(attributes, "mean_", found.mean.shape)
        untouched = mean == to_numpy(
            found.typed(found.mean)
        )  # these keep the digits that float32 does not show
        edited = replace(
            edited, mean=np.where(untouched, found.mean, mean), remainder=None
        )
    if _differs(attributes, "components_", to_numpy, found.axes):
        edited = _with_axes(
            edited, _checked(attributes, "components_", (None, len(found.mean)))
        )
    if _differs(attributes, "explained_variance_", found.typed, found.variances):
        variances = _checked(
            attributes, "explained_variance_", (len(edited.axes),), least=0
        )
        edited = replace(
            edited,
            singular_values=np.sqrt(variances * (found.freedom or 1)),
            remainder=None,
        )
    noise = noise_deviation(found) if edited is not found else None
    if "noise_variance_" in attributes and attributes[
        "noise_variance_"
    ] != noise_variance(found):
        noise = math.sqrt(_checked(attributes, "noise_variance_", (), least=0))
    if noise is None:
        return found
    others = max(min(found.count, len(found.mean)) - len(edited.axes), 0)
    rest = noise * math.sqrt(others * (found.freedom or 1))
    return replace(
        edited, rest=rest, norm=max(found.norm, rest, length(edited.singular_values))
    )


def _differs(attributes: dict[str, Any], name: str, shown: Any, fitted: Any) -> bool:
    return name in attributes and not np.array_equal(
        to_numpy(attributes[name]), to_numpy(shown(fitted))
    )


def _checked(
    attributes: dict[str, Any],
    name: str,
    shape: tuple[int | None, ...],
    least: float = -math.inf,
) -> Any:
    values = to_numpy(attributes[name])
    fits = values.ndim == len(shape) and all(
        side in (None, own) for side, own in zip(shape, values.shape, strict=True)
    )
    if not fits:
        needed = str(shape).replace("None", "any")
        raise InputError(
            f"{name} has been given the shape {values.shape}, and the model needs {needed}"
        )
    values = (
        as_array(values.reshape(-1), name, 1).reshape(values.shape).astype(np.float64)
    )
    if (values < least).any():
        raise InputError(f"{name} has been made negative, which a variance cannot be")
    return values


def _with_axes(found: Principal, axes: np.ndarray) -> Principal:
    fitted = to_numpy(double(found.axes))
    edited = replace(found, axes=like(axes, found.axes))
    if len(axes) != len(fitted):  # a selection of the axes keeps their variances
        scale = found.singular_values[0] or 1
        edited.singular_values = scale * np.sqrt(
            (axes @ fitted.T) ** 2 @ (found.singular_values / scale) ** 2
        )
    if not np.array_equal(np.abs(axes), np.abs(fitted)):
        edited.remainder = None
    return edited
