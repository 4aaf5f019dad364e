"""Training samples: random crops, each at a random step, as the model codes them."""

import math
from typing import NamedTuple

import numpy as np

from commonsvd.applications.codec import blocks
from commonsvd.applications.codec.kernels.block_pixels import BORDER, gather
from commonsvd.applications.codec.layout import BlockLayout, Symbols
from commonsvd.applications.codec.model import CodecModel
from commonsvd.applications.codec.pictures import Picture, plane_limits, to_planes

_SIDE = 128  # pixels; most blocks of such a crop have all their neighbours
_LOG_STEPS = np.log([5, 48])  # for 8 bits: from fine to coarse, around the usual steps
_FLAT = 0.03  # in a flat crop, a smaller share of pixels differs from the next
# The shares of flat and of chroma crops that are kept. Both teach little, and would
# crowd out the rest.
_KEEP_FLAT = 0.15
_KEEP_CHROMA = 0.2
_LEAST_BLOCKS = 16  # that a crop counts for, as tiny ones cost more than their blocks
_START_LOSS = 0.15  # in steps; half the error of rounding, as most values are small


class Crop(NamedTuple):
    plane: np.ndarray
    limit: float


class CodedCrops(NamedTuple):
    """Coded crops. `inputs` holds each block's pixels and then its decoded border."""

    layout: BlockLayout
    symbols: Symbols
    inputs: np.ndarray
    errors: np.ndarray
    decoded: np.ndarray


class CropSampler:
    """Draws crops at any offset from the grid, so a few images give ever new blocks."""

    def __init__(self, pictures: list[Picture], random: np.random.Generator) -> None:
        # Sorted, so that the order in which they were given does not matter.
        self.pictures = sorted(pictures, key=lambda picture: picture.signature)
        self.random = random
        areas = np.array([math.prod(each.pixels.shape[:2]) for each in self.pictures])
        self.block_count = int(areas.sum()) // 64
        self.shares = np.cumsum(areas) / areas.sum()

    def draw(self, count: int, turn: bool) -> list[Crop]:
        """Crops that hold at least `count` blocks.

        With `turn`, they are flipped and transposed at random.
        """
        crops: list[Crop] = []
        while count > 0:
            picture = self.pictures[np.searchsorted(self.shares, self.random.random())]
            for index, crop in enumerate(self._crop(picture, turn)):
                if self.random.random() < _chance_to_keep(crop, is_chroma=index > 0):
                    crops.append(crop)
                    count -= max(crop.plane.size // 64, _LEAST_BLOCKS)
        return crops

    def _crop(self, picture: Picture, turn: bool) -> list[Crop]:
        """The planes of one random window, at one random step."""
        shape = picture.pixels.shape[:2]
        height, width = map(_crop_side, shape)
        top, left = self.random.integers(np.subtract(shape, (height, width)) + 1)
        pixels = picture.pixels[top : top + height, left : left + width]
        if turn:
            down, across, order = self.random.choice([1, -1], 3)
            pixels = pixels[::down, ::across]
            if order < 0:
                pixels = pixels.swapaxes(0, 1)
        step = np.exp(self.random.uniform(*_LOG_STEPS)) * picture.depth_factor
        header = picture.header(step)
        return list(map(Crop, to_planes(pixels, header), plane_limits(header)))


def _crop_side(side: int) -> int:
    """Whole blocks, unless the image has less than one."""
    if side < 8:
        return side
    return min(_SIDE, side // 8 * 8)


def _chance_to_keep(crop: Crop, is_chroma: bool) -> float:
    chance = 1.0
    if np.count_nonzero(np.diff(crop.plane)) < _FLAT * crop.plane.size:
        chance *= _KEEP_FLAT
    if is_chroma:
        chance *= _KEEP_CHROMA
    return chance


def code_crops(
    model: CodecModel, crops: list[Crop], noise: np.random.Generator | None = None
) -> CodedCrops:
    """Code crops with `model`. Before any is trained, `noise` stands for the loss."""
    planes = [crop.plane for crop in crops]
    layout = BlockLayout([plane.shape for plane in planes])
    source = layout.cut(planes)
    if noise is None:
        limits = layout.spread([crop.limit for crop in crops])
        symbols, decoded = blocks.quantise(model, layout, source, limits)
    else:
        symbols = Symbols.blank(layout.neighbours, model.classes)
        normals = noise.standard_normal(source.shape, np.float32)
        decoded = source + np.float32(_START_LOSS) * normals
    inputs = np.empty((layout.count, 64 + BORDER), np.float32)
    gather(source, decoded, layout.neighbours, 0, inputs)
    return CodedCrops(layout, symbols, inputs, source - decoded, decoded)
