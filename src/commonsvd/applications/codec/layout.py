"""Planes cut into 8×8 blocks, in waves: a block depends only on blocks of earlier waves."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np


class BlockLayout:
    """Where each block of some planes stands in the coding order.

    Attributes:
        grids: For each plane, its blocks' numbers, as (block rows, block columns).
        neighbours: For each block, those to its left, above, above left and above right; -1 where there is none.
        waves: The start and stop of each wave.
    """

    def __init__(self, shapes: Sequence[tuple[int, ...]]) -> None:
        times = [
            np.add.outer(2 * np.arange(-(-rows // 8)), np.arange(-(-columns // 8)))
            for rows, columns in shapes
        ]
        flat = np.concatenate([time.ravel() for time in times])
        self.count = len(flat)
        numbers = np.empty(self.count, np.int32)
        numbers[np.argsort(flat, kind="stable")] = np.arange(self.count)
        parts = np.split(
            numbers, np.cumsum([time.size for time in times[:-1]], dtype=int)
        )
        self.grids = [
            part.reshape(time.shape) for part, time in zip(parts, times, strict=True)
        ]
        self.waves = list(
            pairwise(np.unique([0, *np.cumsum(np.bincount(flat))]).tolist())
        )
        self.neighbours = np.empty((self.count, 4), np.int32)
        for grid in self.grids:
            edged = np.full(np.add(grid.shape, (1, 2)), -1, np.int32)
            edged[1:, 1:-1] = grid
            self.neighbours[grid] = np.dstack(
                [edged[1:, :-2], edged[:-1, 1:-1], edged[:-1, :-2], edged[:-1, 2:]]
            )

    def cut(self, planes: Sequence[np.ndarray]) -> np.ndarray:
        """The blocks as rows of 64. The last row and column of a plane are repeated to fill them."""
        blocks = np.empty((self.count, 8, 8), np.float32)
        for grid, plane in zip(self.grids, planes, strict=True):
            whole = np.pad(plane, [(0, -side % 8) for side in plane.shape], "edge")
            blocks[grid] = whole.reshape(len(grid), 8, -1, 8).swapaxes(1, 2)
        return blocks.reshape(-1, 64)

    def spread(self, numbers: Sequence[float]) -> np.ndarray:
        """One number for each plane, as one for each block."""
        result = np.empty(self.count, np.float32)
        for grid, number in zip(self.grids, numbers, strict=True):
            result[grid] = number
        return result


def join(blocks: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """The plane that `grid` numbers, with its sides still filled up to multiples of 8."""
    return (
        blocks.take(grid, axis=0)
        .reshape(*grid.shape, 8, 8)
        .swapaxes(1, 2)
        .reshape(8 * len(grid), -1)
    )


@dataclass
class Symbols:
    """What a file says about some blocks.

    Attributes:
        neighbours: As in `BlockLayout`.
        labels: Classes and ends, as (2, blocks + 1). The last column stands for a missing neighbour.
        values: The quantised coefficients, as (blocks, 64).
    """

    neighbours: np.ndarray
    labels: np.ndarray
    values: np.ndarray

    @classmethod
    def blank(cls, neighbours: np.ndarray, classes: int) -> "Symbols":
        labels = np.zeros((2, len(neighbours) + 1), np.int32)
        labels[:, -1] = classes, 65
        return cls(neighbours, labels, np.zeros((len(neighbours), 64), np.int32))

    @classmethod
    def joined(cls, parts: Sequence["Symbols"]) -> "Symbols":
        starts = np.cumsum(
            [0, *(len(part.values) for part in parts[:-1])], dtype=np.int32
        )
        neighbours = [
            np.where(part.neighbours < 0, -1, part.neighbours + start)
            for part, start in zip(parts, starts, strict=True)
        ]
        labels = np.hstack(
            [*(part.labels[:, :-1] for part in parts), parts[0].labels[:, -1:]]
        )
        return cls(
            np.vstack(neighbours), labels, np.vstack([part.values for part in parts])
        )
