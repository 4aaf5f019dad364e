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
from commonsvd.kernels.products import squared_norms

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_RUN = 16  # images that are read one by one
_PIXELS = 1 << 18  # of a stack that is converted in one go
_STACKED_BYTES = 256 << 20


def common_shape(shapes: Any) -> tuple[int, int]:
    """The median height and width, shrunk to at most 128 a side, or 64 for over 10,000 images."""
    median = np.median(shapes, axis=0)
    height, width = np.maximum(
        median * min(1, (128 if len(shapes) <= 10_000 else 64) / median.max()), 1
    )
    return round(height), round(width)


def _grey(image: Any, name: str) -> np.ndarray:
    """One checked image as float32 luma, scaled so that its largest magnitude is one."""
    if isinstance(image, str | os.PathLike):
        raise InputError(f"{name} is a path: open it first with commonsvd.read")
    if getattr(image, "mode", None) in (
        "P",
        "PA",
        "CMYK",
        "YCbCr",
        "HSV",
    ):  # Pillow's, whose numbers are not light
        image = image.convert("RGBA")
    raw = as_numbers(image, name)
    if raw.ndim not in (2, 3) or (raw.ndim == 3 and raw.shape[2] > 4):
        raise InputError(
            f"{name} has shape {raw.shape}: pass (height, width), or (height, width, 3) for colour"
        )
    values = as_array(
        raw.astype(np.float32) if raw.dtype.kind in "biu" else raw, name, (2, 3)
    )
    if values.ndim == 3:
        light = values[..., :3] @ _LUMA if values.shape[2] > 2 else values[..., 0]
        if (
            values.shape[2] % 2 == 0
        ):  # the last channel is opacity, and the background white
            white = (
                max(
                    values.max(),
                    np.iinfo(raw.dtype).max if raw.dtype.kind == "u" else 0,
                )
                or 1
            )
            light = white + (light - white) * (values[..., -1] / white)
        values = light
    return (values / (np.abs(values).max() or 1)).astype(
        np.float32, order="C", copy=False
    )


def _resize(image: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    if image.shape == shape:
        return image
    from PIL import Image

    return np.asarray(
        Image.fromarray(image).resize(
            shape[::-1], Image.Resampling.BILINEAR, reducing_gap=3
        )
    )


def _is_stack(images: Any) -> bool:
    return (
        type(images) is np.ndarray
        and images.ndim == 3
        and images.dtype.kind in "biuf"
        and images.size > 0
    )


def _as_stack(images: Any) -> Any:
    """Images of one size as an array, if they are in memory: one by one they take ten times as long."""
    if is_tensor(images):
        return to_numpy(images)
    alike = isinstance(images, list | tuple) and set(map(type, images)) == {np.ndarray}
    alike = alike and len({(image.shape, image.dtype) for image in images}) == 1
    return (
        np.asarray(images)
        if alike and len(images) * images[0].nbytes <= _STACKED_BYTES
        else images
    )


def prepared(
    images: Any, shape: tuple[int, int], step: int | None = None
) -> Iterator[np.ndarray]:
    """Runs of images of one shape and length one, so that neither exposure nor bit depth matters."""
    ready = _is_stack(whole := _as_stack(images)) and whole.shape[1:] == shape
    step = step or (max(1, _PIXELS // whole[0].size) if ready else _RUN)

    def prepare(start: int) -> np.ndarray:
        run = range(start, min(start + step, len(images)))
        if ready:
            with np.errstate(over="ignore"):
                stack = whole[start : run.stop].astype(np.float32, order="C")
            if (squares := squared_norms(stack)).min() > 1e-20 and squares.max() < 1e30:
                return np.multiply(stack, squares[:, None, None] ** -0.5, out=stack)
            if whole is images:
                require_finite(images[start : run.stop], "images", start)
        stack = np.stack(
            [_resize(_grey(images[k], f"images[{k}]"), shape) for k in run]
        )
        return unit_rows(stack.reshape(len(run), -1)).reshape(stack.shape)

    return shown_map("Reading images", prepare, range(0, len(images), step))


def suitable_shape(images: Any) -> tuple[int, int]:
    if _is_stack(images) or (is_tensor(images) and images.ndim == 3 and images.numel()):
        return common_shape(np.broadcast_to(images.shape[1:], (len(images), 2)))
    shapes = [np.shape(images[k]) for k in range(len(images))]
    for k, shape in enumerate(shapes):
        if len(shape) < 2 or 0 in shape:
            _grey(images[k], f"images[{k}]")  # says what is wrong with it
    return common_shape([shape[:2] for shape in shapes])


@lru_cache(maxsize=8)
def shifters(length: int, *shares: float) -> np.ndarray:
    """For each share of its length, the matrix that moves a line of pixels that far, repeating the edge."""
    pixels = np.arange(length)
    sources = np.clip(pixels + np.array(shares)[:, None] * length, 0, length - 1)
    return np.maximum(1 - np.abs(sources[..., None] - pixels), 0).astype(np.float32)
