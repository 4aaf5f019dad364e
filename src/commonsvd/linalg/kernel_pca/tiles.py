"""The kernel matrix of a set of rows as an operator, computed tile by tile and kept only as far as memory allows."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from commonsvd.engine.checks import is_sparse
from commonsvd.engine.threads import ordered_map
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, is_tensor, like, namespace, numpy_dtype, to_numpy
from commonsvd.linalg.dense import largest
from commonsvd.linalg.kernel_pca.functions import DEVICE_TILE, TILE, Kernel, is_long_job, reach
from commonsvd.linalg.panels import both_ways

_SINGLE_REACH = 200  # up to this γ‖x‖², exponents in single precision are right to five digits
_THIN = 16  # with more vectors than this, BLAS's repacking of the matrix repays itself


class KernelMatrix:
    """`rows` is the matrix itself if the kernel is precomputed. `single` allows entries in single precision."""

    def __init__(self, kernel: Kernel, rows: Any, memory: float = 0, single: bool = False) -> None:
        self.kernel, self.size = kernel, rows.shape[0]
        self.model = like(np.empty(0), rows, np.float64) if is_tensor(rows) else np.empty(0)
        self.given = rows if kernel.name == "precomputed" else None
        self.largest = 0.0  # of the entries in tiles on the diagonal
        if self.given is None:
            self.left, self.right = kernel.lift(rows), kernel.lift(rows, right=True)
        if single and kernel.name == "rbf" and not is_sparse(rows) and reach(self.left) < _SINGLE_REACH:
            self.model = like(self.model, self.model, np.float32)
            self.left, self.right = like(self.left, self.model), like(self.right, self.model)
        self.side = DEVICE_TILE if is_tensor(rows) else TILE
        self.starts = range(0, self.size, self.side)
        strip_bytes = [(start + self.side) * self.side * numpy_dtype(self.model).itemsize for start in self.starts]
        self.kept_strips = 0 if self.given is not None else int((np.cumsum(strip_bytes) <= memory).sum())
        self.diagonal: dict[int, Array] = {}
        self.strips: dict[int, Array] = {}
        self.checked, self.compiled = False, is_long_job(self.size**2)
        self.tile(0, 0)  # for a first idea of the entries' size

    def block_for(self, count: int) -> int:
        """A small block takes more passes and less arithmetic, which pays if a pass need not compute the kernel."""
        at_hand = self.compiled and self.kept_strips == len(self.starts) and not is_tensor(self.model)
        return 8 if count <= (24 if at_hand else 4) else 16

    def tile(self, top: int, left: int) -> Array:
        if top == left and top in self.diagonal:
            return self.diagonal[top]
        rows, columns = slice(top, top + self.side), slice(left, left + self.side)
        if self.given is not None:
            tile = like(self.given[rows, columns], self.model)
        else:
            tile = self.kernel.between(self.left[rows], self.right[columns], self.compiled)
        if not self.checked and (top == left or self.given is not None):
            self._check_symmetry(tile, tile if self.given is None else self.given[columns, rows], top, left)
        if top == left < self.kept_strips * self.side:
            self.diagonal[top] = tile
        return tile

    def _left_of_diagonal(self, top: int) -> Iterable[tuple[int, Array]]:
        """A strip in pieces, each with its first column. A kept strip is one piece, which takes one call a pass."""
        tiles = ((left, self.tile(top, left)) for left in range(0, top, self.side))
        if not 0 < top < self.kept_strips * self.side:
            return tiles
        if top not in self.strips:
            shape, model = (min(self.side, self.size - top), top), self.model
            self.strips[top] = strip = namespace(model).empty(shape, dtype=model.dtype, device=model.device)
            for left, tile in tiles:
                strip[:, left : left + self.side] = tile
        return [(0, self.strips[top])]

    def _check_symmetry(self, tile: Array, mirror: Array, top: int, left: int) -> None:
        self.largest = max(self.largest, size := largest(tile))
        if self.given is None and not callable(self.kernel.name):
            return
        gaps = abs(tile - like(mirror, tile).mT)
        if largest(gaps) > 1e-5 * size and largest(gaps) > 1e-5 * largest(
            self.given.diagonal() if self.given is not None else tile
        ):
            i, j = np.add(np.unravel_index(to_numpy(gaps).argmax(), gaps.shape), (top, left))
            raise InputError(
                f"the kernel matrix is not symmetric: K[{i}, {j}] differs from K[{j}, {i}]. Use (K + K.T) / 2"
            )

    def times(self, block: Array) -> Array:
        xp, side = namespace(self.model), self.side
        block = like(block, self.model)
        block = block.contiguous() if is_tensor(block) else np.ascontiguousarray(block)
        compiled = self.compiled and block.shape[1] <= _THIN

        def strip(top: int) -> Array:
            """What the tiles left of the diagonal in one strip, and their mirror images, add to the product."""
            part, own = xp.empty_like(block[: top + side]), block[top : top + side]
            part[top:] = self.tile(top, top) @ own
            for left, piece in self._left_of_diagonal(top):
                columns = slice(left, left + piece.shape[1])
                image, part[columns] = both_ways(piece, block[columns], own, compiled)
                part[top:] += image
            return part

        parts = (map if is_tensor(block) else ordered_map)(strip, reversed(self.starts))
        product = like(next(parts), self.model, np.float64)
        for part in parts:
            product[: len(part)] += part
        self.checked = True
        return product

    def centred_times(self, block: Array) -> Array:
        product = self.times(block - block.mean(0))
        return product - product.mean(0)

    def whole(self) -> Array:
        matrix = namespace(self.model).empty((self.size, self.size), dtype=self.model.dtype, device=self.model.device)

        def fill(top: int) -> None:
            for left in range(0, top + 1, self.side):
                rows, columns, tile = slice(top, top + self.side), slice(left, left + self.side), self.tile(top, left)
                matrix[columns, rows], matrix[rows, columns] = tile.mT, tile

        list((map if is_tensor(matrix) else ordered_map)(fill, reversed(self.starts)))
        return matrix
