"""Training samples: random crops, each at a random step, as the current model codes them."""

from typing import NamedTuple

import numpy as np

from commonsvd.applications.codec import blocks
from commonsvd.applications.codec.kernels.block_pixels import BORDER, gather
from commonsvd.applications.codec.layout import BlockLayout, Symbols
from commonsvd.applications.codec.model import CodecModel
from commonsvd.applications.codec.pictures import Picture, plane_limits, to_planes

_SIDE = 128
_STEPS = np.log([5, 48])  # for 8 bits
_KEEP_FLAT, _KEEP_CHROMA = 0.15, 0.2  # both teach little, and would crowd out the rest


class Crop(NamedTuple):
    plane: np.ndarray
    limit: float


class Batch(NamedTuple):
    """Coded crops. `inputs` holds each block's pixels and then its decoded border."""

    layout: BlockLayout
    symbols: Symbols
    inputs: np.ndarray
    errors: np.ndarray
    decoded: np.ndarray


class Sampler:
    """Draws crops at any offset from the block grid, so that even a few images give ever new blocks."""

    def __init__(self, pictures: list[Picture], random: np.random.Generator) -> None:
        self.pictures = sorted(
            pictures, key=lambda picture: picture.signature
        )  # so that their order does not matter
        self.random = random
        areas = np.array(
            [
                picture.pixels.shape[0] * picture.pixels.shape[1]
                for picture in self.pictures
            ]
        )
        self.block_count = int(areas.sum()) // 64
        self.shares = np.cumsum(areas) / areas.sum()

    def draw(self, count: int, turn: bool) -> list[Crop]:
        """Crops that hold at least `count` blocks. With `turn`, they are flipped and transposed at random."""
        crops: list[Crop] = []
        while count > 0:
            picture = self.pictures[np.searchsorted(self.shares, self.random.random())]
            for index, crop in enumerate(self._crop(picture, turn)):
                flat = np.count_nonzero(np.diff(crop.plane)) < 0.03 * crop.plane.size
                if self.random.random() < (_KEEP_FLAT if flat else 1) * (
                    _KEEP_CHROMA if index else 1
                ):
                    crops.append(crop)
                    count -= max(
                        crop.plane.size // 64, 16
                    )  # tiny crops cost more than their blocks
        return crops

    def _crop(self, picture: Picture, turn: bool) -> list[Crop]:
        sides = [min(_SIDE, side // 8 * 8 or side) for side in picture.pixels.shape[:2]]
        top, left = self.random.integers(
            np.subtract(picture.pixels.shape[:2], sides) + 1
        )
        pixels = picture.pixels[top : top + sides[0], left : left + sides[1]]
        if turn:
            down, across, order = self.random.choice([1, -1], 3)
            pixels = pixels[::down, ::across].swapaxes(0, int(order < 0))
        header = picture.header(
            np.exp(self.random.uniform(*_STEPS)) * picture.depth_factor
        )
        return list(map(Crop, to_planes(pixels, header), plane_limits(header)))


def code_crops(
    model: CodecModel, crops: list[Crop], noise: np.random.Generator | None = None
) -> Batch:
    """Code crops with `model`. Before any model is trained, `noise` stands in for the loss."""
    planes = [crop.plane for crop in crops]
    layout = BlockLayout([plane.shape for plane in planes])
    source = layout.cut(planes)
    if noise is None:
        symbols, decoded = blocks.quantise(
            model, layout, source, layout.spread([crop.limit for crop in crops])
        )
    else:
        symbols = Symbols.blank(layout.neighbours, model.classes)
        decoded = source + np.float32(0.15) * noise.standard_normal(
            source.shape, np.float32
        )
    inputs = np.empty((layout.count, 64 + BORDER), np.float32)
    gather(source, decoded, layout.neighbours, 0, inputs)
    return Batch(layout, symbols, inputs, source - decoded, decoded)
