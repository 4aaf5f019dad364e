"""Bringing images of any size, depth and colour to one form."""

import os
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from commonsvd.applications.search.index import unit_rows
from commonsvd.engine.checks import as_array, as_numbers, require_finite
from commonsvd.engine.progress import shown_map
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import is_tensor, to_numpy
from commonsvd.kernels.luma import luma
from commonsvd.kernels.products import squared_norms

_RUN = 16  # images that are read one by one, in one task
_PIXELS = 1 << 18  # of a stack that is converted in one go, which stays in the cache
_STACKED_BYTES = 256 << 20  # a larger list is not copied into one array

# The default size: enough for outlines and layout, and smaller where memory counts.
_SIDE = 128
_SIDE_FOR_MANY = 64
_MANY = 10_000

# Squared lengths between which float32 neither underflows nor overflows.
_LEAST_SQUARE = 1e-20
_LARGEST_SQUARE = 1e30

_REDUCING_GAP = 3  # Pillow's faster resizing, at the setting that looks exact
_MODES_WITHOUT_LIGHT = ("P", "PA", "CMYK", "YCbCr", "HSV")  # Pillow's, other than RGB


def common_shape(shapes: Any) -> tuple[int, int]:
    """The median height and width, shrunk to 128 a side, or 64 for many images."""
    median = np.median(shapes, axis=0)
    longest = _SIDE if len(shapes) <= _MANY else _SIDE_FOR_MANY
    shrink = min(1, longest / median.max())
    height, width = np.maximum(median * shrink, 1)
    return round(height), round(width)


def _grey(image: Any, name: str) -> np.ndarray:
    """One checked image as float32 luma, with a largest magnitude of one."""
    if isinstance(image, str | os.PathLike):
        raise InputError(f"{name} is a path: open it first with commonsvd.read")
    if getattr(image, "mode", None) in _MODES_WITHOUT_LIGHT:
        image = image.convert("RGBA")
    raw = as_numbers(image, name)
    if raw.ndim not in (2, 3) or (raw.ndim == 3 and raw.shape[2] > 4):
        raise InputError(
            f"{name} has shape {raw.shape}: "
            "pass (height, width), or (height, width, 3) for colour"
        )
    values = raw.astype(np.float32) if raw.dtype.kind in "biu" else raw
    values = as_array(values, name, (2, 3))
    if values.ndim == 3:
        values = _merge_channels(values, raw.dtype)
    peak = np.abs(values).max() or 1
    return (values / peak).astype(np.float32, order="C", copy=False)


def _merge_channels(values: np.ndarray, stored: np.dtype) -> np.ndarray:
    """Luma over a white background. A second or fourth channel is opacity."""
    channels = values.shape[2]
    light = luma(values[..., :3], np.float32) if channels > 2 else values[..., 0]
    if channels % 2:
        return light
    full_scale = np.iinfo(stored).max if stored.kind == "u" else 0
    white = max(values.max(), full_scale) or 1
    opacity = values[..., -1] / white
    return white + (light - white) * opacity


def _resize(image: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    if image.shape == shape:
        return image
    from PIL import Image

    resized = Image.fromarray(image).resize(
        shape[::-1], Image.Resampling.BILINEAR, reducing_gap=_REDUCING_GAP
    )
    return np.asarray(resized)


def _is_stack(images: Any) -> bool:
    return (
        type(images) is np.ndarray
        and images.ndim == 3
        and images.dtype.kind in "biuf"
        and images.size > 0
    )


def _as_stack(images: Any) -> Any:
    """Images of one size as an array, if they are in memory, or else as they are.

    One by one they take ten times as long.
    """
    if is_tensor(images):
        return to_numpy(images)
    if not isinstance(images, list | tuple) or set(map(type, images)) != {np.ndarray}:
        return images
    forms = {(image.shape, image.dtype) for image in images}
    if len(forms) > 1 or len(images) * images[0].nbytes > _STACKED_BYTES:
        return images
    return np.asarray(images)


def _normalised_stack(images: np.ndarray) -> np.ndarray | None:
    """A float32 copy with each image of length one, or None if that needs more care."""
    with np.errstate(over="ignore"):
        stack = images.astype(np.float32, order="C")
    squares = squared_norms(stack)
    if squares.min() > _LEAST_SQUARE and squares.max() < _LARGEST_SQUARE:
        return np.multiply(stack, squares[:, None, None] ** -0.5, out=stack)
    return None


def prepared(
    images: Any, shape: tuple[int, int], step: int | None = None
) -> Iterator[np.ndarray]:
    """Runs of images of one shape and length one, whatever their exposure and depth."""
    whole = _as_stack(images)
    ready = _is_stack(whole) and whole.shape[1:] == shape
    if not step:
        step = max(1, _PIXELS // whole[0].size) if ready else _RUN

    def prepare(start: int) -> np.ndarray:
        stop = min(start + step, len(images))
        if ready:
            stack = _normalised_stack(whole[start:stop])
            if stack is not None:
                return stack
            if whole is images:
                require_finite(images[start:stop], "images", start)
        stack = np.stack(
            [
                _resize(_grey(images[k], f"images[{k}]"), shape)
                for k in range(start, stop)
            ]
        )
        return unit_rows(stack.reshape(len(stack), -1)).reshape(stack.shape)

    return shown_map("Reading images", prepare, range(0, len(images), step))


def suitable_shape(images: Any) -> tuple[int, int]:
    """The `common_shape` of these images."""
    if _is_stack(images) or (is_tensor(images) and images.ndim == 3 and images.numel()):
        return common_shape(np.broadcast_to(images.shape[1:], (len(images), 2)))
    shapes = [np.shape(images[k]) for k in range(len(images))]
    for k, shape in enumerate(shapes):
        if len(shape) < 2 or 0 in shape:
            _grey(images[k], f"images[{k}]")  # says what is wrong with it
    return common_shape([shape[:2] for shape in shapes])


@lru_cache(maxsize=8)
def shifters(length: int, *shares: float) -> np.ndarray:
    """For each share of its length, the matrix that moves a line of pixels that far.

    It interpolates linearly, and repeats the edge.
    """
    pixels = np.arange(length)
    sources = np.clip(pixels + np.array(shares)[:, None] * length, 0, length - 1)
    return np.maximum(1 - np.abs(sources[..., None] - pixels), 0).astype(np.float32)
