"""Images as the codec takes them, and as planes.

A plane is centred and in steps, with the colours decorrelated.
"""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from commonsvd.applications.codec.container import (
    DTYPES,
    HIGHEST,
    LOWEST,
    MOST_CHANNELS,
    WIDEST,
    ImageHeader,
    check_size,
)
from commonsvd.engine.checks import as_numbers, require_finite
from commonsvd.errors import InputError

# Orthonormal, so that an error in the planes is the same error in red, green and blue.
# So the first plane is the plain mean of the three, and not luma.
_OPPONENTS = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]])
_COLOURS = (_OPPONENTS / np.sqrt([[3], [2], [6]])).astype(np.float32)
# The most that each plane can be, for channels within ±1: the 1-norms of those rows.
_COLOUR_GAINS = (math.sqrt(3), math.sqrt(2), 4 / math.sqrt(6))
_SIGNATURE_BYTES = 7  # so that a signature fits an int64
_CONVERT = "convert it to uint8 or uint16, for example with skimage.util.img_as_ubyte"


@dataclass(frozen=True, eq=False)
class Picture:
    """A checked image and the range of its values."""

    pixels: np.ndarray
    low: int
    span: int

    @property
    def depth_factor(self) -> float:
        """What turns a step that suits 8 bits into one that suits this image."""
        return max(1, self.span / 255)

    @cached_property
    def signature(self) -> int:
        """A hash of the picture, whatever its dtype and brightness."""
        levels = np.subtract(
            self.pixels, self.low, dtype=np.int32, casting="unsafe", order="C"
        )
        digest = hashlib.sha256(levels.astype("<u2").data).digest()
        return int.from_bytes(digest[:_SIGNATURE_BYTES])

    def header(self, step: float) -> ImageHeader:
        dtype = self.pixels.dtype.newbyteorder("=")
        return ImageHeader(self.pixels.shape, dtype, self.low, self.span, step)


def as_picture(image: Any, name: str = "image") -> Picture:
    """Check that the codec can take an image."""
    pixels = as_numbers(image, name)
    channels = math.prod(pixels.shape[2:])
    if pixels.ndim not in (2, 3) or not pixels.size or channels > MOST_CHANNELS:
        raise InputError(
            f"{name} has shape {pixels.shape}: "
            "pass (rows, columns) or (rows, columns, 1 to 4 channels)"
        )
    if pixels.dtype.newbyteorder("=") not in DTYPES:
        raise InputError(f"{name} holds {pixels.dtype} values: {_CONVERT}")
    check_size(pixels.shape, pixels.dtype, name)
    if pixels.dtype.kind == "f":
        require_finite(pixels, name)
        if (pixels != np.rint(pixels)).any():
            raise InputError(
                f"{name} holds fractions, and the codec takes whole grey levels: "
                f"{_CONVERT}"
            )
    low = int(pixels.min())
    high = int(pixels.max())
    if low < LOWEST or high > HIGHEST or high - low > WIDEST:
        raise InputError(
            f"{name} runs from {low:g} to {high:g}, which is more than 16 bits hold: "
            f"{_CONVERT}"
        )
    return Picture(pixels, low, high - low)


def as_pictures(images: Any, name: str = "images") -> list[Picture]:
    """Several images, or one. A 3-D array is one if its last axis could be channels."""
    shape: tuple[int, ...] = getattr(images, "shape", ())
    if len(shape) == 2 or (len(shape) == 3 and shape[-1] <= MOST_CHANNELS):
        return [as_picture(images, name)]
    if isinstance(images, str | bytes) or not isinstance(images, Iterable):
        raise InputError(
            f"{name} is a {type(images).__name__}: "
            "pass a list of arrays, such as commonsvd.read returns"
        )
    pictures = [as_picture(image, f"{name}[{k}]") for k, image in enumerate(images)]
    if not pictures:
        raise InputError(f"{name} is empty: pass at least one image")
    return pictures


def _mix(matrix: np.ndarray, planes: list[np.ndarray]) -> list[np.ndarray]:
    """Apply a colour matrix to the first three planes, if there are so many."""
    if len(planes) < 3:
        return planes
    # Not a matrix product, whose rounding differs between machines.
    mixed = [a * planes[0] + b * planes[1] + c * planes[2] for a, b, c in matrix]
    return mixed + planes[3:]


def to_planes(pixels: np.ndarray, header: ImageHeader) -> list[np.ndarray]:
    """The planes of some pixels of the image that `header` describes."""
    middle = np.float32(header.low + header.span / 2)
    step = np.float32(header.step)
    channels = np.moveaxis(np.atleast_3d(pixels), 2, 0)
    planes = [(channel.astype(np.float32) - middle) / step for channel in channels]
    return _mix(_COLOURS, planes)


def from_planes(planes: list[np.ndarray], header: ImageHeader, out: np.ndarray) -> None:
    """Round the planes into `out`, cutting off what filled their last blocks."""
    out = np.atleast_3d(out)
    for index, plane in enumerate(_mix(_COLOURS.T, planes)):
        levels = plane[: out.shape[0], : out.shape[1]] * np.float32(header.step)
        levels += np.float32(header.span / 2)
        np.clip(np.rint(levels, out=levels), 0, header.span, out=levels)
        levels += np.float32(header.low)
        out[..., index] = levels


def plane_limits(header: ImageHeader) -> list[float]:
    """For each plane, the size that its values cannot exceed."""
    channels = math.prod(header.shape[2:])
    gains = [1.0] * channels
    if channels >= 3:
        gains[:3] = _COLOUR_GAINS
    return [gain * header.span / 2 / header.step for gain in gains]
