"""A fitted PCA with the changes that its user has made to the attributes."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from commonsvd.engine.checks import as_array
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import double, like, to_numpy
from commonsvd.linalg.pca.gaussian import noise_deviation, noise_variance
from commonsvd.linalg.pca.principal import Principal
from commonsvd.linalg.products.dense import length

_OF_ROTATED = (
    "rotated components can only be flipped or reordered in components_: "
    "undo the change, or fit without rotation"
)


def with_edits(found: Principal, attributes: dict[str, Any]) -> Principal:
    """The fit that suits `attributes`: `found` itself if they are what it gave."""
    shown = found.shown
    width = len(shown.mean)
    used = slice(None) if found.used is None else found.used
    edited = found
    if _is_edited(attributes, "mean_", found.typed, shown.mean):
        edited = _with_mean(edited, _checked(attributes, "mean_", (width,), used=used))
    if shown.scale is not None and _is_edited(
        attributes, "scale_", found.typed, shown.scale
    ):
        scale = _checked(attributes, "scale_", (width,), used=used)
        if (scale <= 0).any():
            raise InputError("scale_ has been made zero or negative: keep it positive")
        edited = replace(edited, scale=scale, remainder=None)
    if _is_edited(attributes, "components_", to_numpy, shown.axes):
        axes = _checked(attributes, "components_", (None, width))
        if found.rotation is None:
            edited = _with_axes(edited, axes[:, used])
        else:
            edited = replace(edited, rotation=_rearranged_rotation(found, axes))
    if _is_edited(attributes, "explained_variance_", found.typed, shown.variances):
        if found.rotation is not None:
            raise InputError(_OF_ROTATED)
        shape = (len(edited.axes),)
        variances = _checked(attributes, "explained_variance_", shape, least=0)
        singular_values = np.sqrt(variances * (found.freedom or 1))
        edited = replace(edited, singular_values=singular_values, remainder=None)

    has_noise = "noise_variance_" in attributes
    if has_noise and attributes["noise_variance_"] != noise_variance(found):
        noise = math.sqrt(_checked(attributes, "noise_variance_", (), least=0))
        return _with_noise(edited, noise)
    if edited is found:
        return found
    return _with_noise(edited, noise_deviation(found))


def _is_edited(
    attributes: dict[str, Any], name: str, shown: Callable[[Any], Any], fitted: Any
) -> bool:
    """Whether an attribute has been read or set, and is not `shown(fitted)`."""
    if name not in attributes:
        return False
    values = to_numpy(attributes[name])
    has_floats = values.dtype.kind == "f"
    return not np.array_equal(values, to_numpy(shown(fitted)), equal_nan=has_floats)


def _checked(
    attributes: dict[str, Any],
    name: str,
    shape: tuple[int | None, ...],
    least: float = -math.inf,
    used: Any = ...,
) -> Any:
    """An attribute as finite float64 of this shape, in which None is any length.

    Only the `used` entries are kept.
    """
    values = to_numpy(attributes[name])
    if not _has_shape(values, shape):
        needed = str(shape).replace("None", "any")
        raise InputError(
            f"{name} has been given the shape {values.shape}, "
            f"and the model needs {needed}"
        )
    values = values[used]
    flat = as_array(values.reshape(-1), name, 1)
    values = flat.reshape(values.shape).astype(np.float64)
    if (values < least).any():
        raise InputError(f"{name} has been made negative, which a variance cannot be")
    return values


def _has_shape(values: np.ndarray, shape: tuple[int | None, ...]) -> bool:
    if values.ndim != len(shape):
        return False
    sides = zip(shape, values.shape, strict=True)
    return all(needed in (None, own) for needed, own in sides)


def _with_mean(found: Principal, mean: np.ndarray) -> Principal:
    """Entries that were left alone keep the digits that float32 does not show."""
    untouched = mean == to_numpy(found.typed(found.mean))
    return replace(found, mean=np.where(untouched, found.mean, mean), remainder=None)


def _with_axes(found: Principal, axes: np.ndarray) -> Principal:
    fitted = to_numpy(double(found.axes))
    edited = replace(found, axes=like(axes, found.axes))
    if len(axes) != len(fitted):  # a selection of the axes keeps their variances
        scale = found.singular_values[0] or 1  # so that no square overflows
        overlaps = (axes @ fitted.T) ** 2
        energies = (found.singular_values / scale) ** 2
        edited.singular_values = scale * np.sqrt(overlaps @ energies)
    if not np.array_equal(np.abs(axes), np.abs(fitted)):  # more than signs changed
        edited.remainder = None
    return edited


def _rearranged_rotation(found: Principal, axes: np.ndarray) -> np.ndarray:
    """The rotation that gives these axes, which are the shown ones rearranged."""
    assert found.rotation is not None
    shown = to_numpy(double(found.shown.axes))
    overlaps = axes @ shown.T
    order = np.abs(overlaps).argmax(axis=1)
    signs = np.sign(overlaps[np.arange(len(axes)), order])
    has_each = np.array_equal(np.sort(order), np.arange(len(shown)))
    if not has_each or not np.array_equal(axes, signs[:, None] * shown[order]):
        raise InputError(_OF_ROTATED)
    return found.rotation[:, order] * signs


def _with_noise(found: Principal, deviation: float) -> Principal:
    """The fit with this standard deviation in each direction that it leaves out."""
    full_rank = min(found.count, len(found.mean))
    left_out = max(full_rank - len(found.axes), 0)
    rest = deviation * math.sqrt(left_out * (found.freedom or 1))
    norm = max(found.norm, rest, length(found.singular_values))
    return replace(found, rest=rest, norm=norm)
