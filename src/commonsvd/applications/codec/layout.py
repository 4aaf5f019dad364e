"""Planes cut into 8×8 blocks, in waves: a block depends only on earlier waves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np


class BlockLayout:
    """Where each block of some planes stands in the coding order.

    Attributes
    ----------
    count : int
        The number of blocks.
    grids : list of ndarray of shape (block rows, block columns)
        For each plane, its blocks' numbers.
    neighbours : ndarray of shape (count, 4)
        For each block, those to its left, above, above left and above right; -1 where
        there is none.
    waves : list of (int, int)
        The start and stop of each wave.
    """

    def __init__(self, shapes: Sequence[tuple[int, ...]]) -> None:
        block_waves = [_waves_of(*shape) for shape in shapes]
        flat = np.concatenate([waves.ravel() for waves in block_waves])
        self.count = len(flat)
        edges = sorted({0, *np.cumsum(np.bincount(flat)).tolist()})
        self.waves = list(pairwise(edges))

        # Number the blocks of all planes wave by wave.
        numbers = np.empty(self.count, np.int32)
        numbers[np.argsort(flat, kind="stable")] = np.arange(self.count)
        self.grids = []
        self.neighbours = np.empty((self.count, 4), np.int32)
        start = 0
        for waves in block_waves:
            grid = numbers[start : start + waves.size].reshape(waves.shape)
            self.grids.append(grid)
            self.neighbours[grid] = _neighbours_of(grid)
            start += waves.size

    def cut(self, planes: Sequence[np.ndarray]) -> np.ndarray:
        """The blocks as rows of 64. A plane's edge is repeated to fill the last."""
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


def _waves_of(height: int, width: int) -> np.ndarray:
    """Each block's wave. A row lags by two, as a block needs the one above right."""
    rows = np.arange(math.ceil(height / 8))
    columns = np.arange(math.ceil(width / 8))
    return np.add.outer(2 * rows, columns)


def _neighbours_of(grid: np.ndarray) -> np.ndarray:
    edged = np.full(np.add(grid.shape, (1, 2)), -1, np.int32)
    edged[1:, 1:-1] = grid
    left = edged[1:, :-2]
    above = edged[:-1, 1:-1]
    above_left = edged[:-1, :-2]
    above_right = edged[:-1, 2:]
    return np.dstack([left, above, above_left, above_right])


def join(blocks: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """The plane that `grid` numbers, with its sides still padded to multiples of 8."""
    squares = blocks.take(grid, axis=0).reshape(*grid.shape, 8, 8)
    return squares.swapaxes(1, 2).reshape(8 * len(grid), -1)


@dataclass
class Symbols:
    """What a file says about some blocks.

    Attributes
    ----------
    neighbours : ndarray of shape (blocks, 4)
        As in `BlockLayout`.
    labels : ndarray of shape (2, blocks + 1)
        Classes and ends. The last column stands for a missing neighbour.
    values : ndarray of shape (blocks, 64)
        The quantised coefficients.
    """

    neighbours: np.ndarray
    labels: np.ndarray
    values: np.ndarray

    @classmethod
    def blank(cls, neighbours: np.ndarray, classes: int) -> "Symbols":
        labels = np.zeros((2, len(neighbours) + 1), np.int32)
        labels[:, -1] = (classes, 65)  # one past the last class, and the last end
        return cls(neighbours, labels, np.zeros((len(neighbours), 64), np.int32))

    @classmethod
    def joined(cls, parts: Sequence["Symbols"]) -> "Symbols":
        """The parts end to end, with their neighbours numbered to match."""
        neighbours = []
        start = 0
        for part in parts:
            neighbours.append(
                np.where(part.neighbours < 0, -1, part.neighbours + start)
            )
            start += len(part.values)
        labels = [part.labels[:, :-1] for part in parts]
        labels.append(parts[0].labels[:, -1:])
        values = [part.values for part in parts]
        return cls(np.vstack(neighbours), np.hstack(labels), np.vstack(values))
