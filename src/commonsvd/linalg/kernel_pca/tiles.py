"""The kernel matrix of a set of rows as an operator, computed tile by tile and kept only as far as memory allows."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from commonsvd.engine.checks import is_sparse
from commonsvd.engine.threads import ordered_map
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import (
    Array,
    is_tensor,
    like,
    namespace,
    numpy_dtype,
    to_numpy,
)
from commonsvd.linalg.kernel_pca.functions import (
    DEVICE_TILE,
    TILE,
    Kernel,
    is_long_job,
    reach,
)
from commonsvd.linalg.products.dense import EPSILON, epsilon, largest, length
from commonsvd.linalg.products.panels import both_ways

_SINGLE_REACH = (
    200  # up to this γ‖x‖², exponents in single precision are right to five digits
)
_ROUNDINGS = 2  # of a value or a sum, in units of epsilon
_ASYMMETRY = 1e-5  # more than rounding to single precision can explain
_THIN = 16  # with more vectors than this, BLAS's repacking of the matrix repays itself


class KernelMatrix:
    """`rows` is the matrix itself if the kernel is precomputed. `single` allows entries in single precision."""

    def __init__(
        self, kernel: Kernel, rows: Any, memory: float = 0, single: bool = False
    ) -> None:
        self.kernel, self.size = kernel, rows.shape[0]
        self.model = (
            like(np.empty(0), rows, np.float64) if is_tensor(rows) else np.empty(0)
        )
        self.given = rows if kernel.name == "precomputed" else None
        self.sizes: dict[
            tuple[int, int], float
        ] = {}  # each tile's largest entry, unless the diagonal bounds them
        self.lengths = kernel.diagonal(rows) if kernel.is_definite else None
        if self.given is None:
            self.left, self.right = kernel.lift(rows), kernel.lift(rows, right=True)
        self.magnification = (
            1.0 if self.given is not None else kernel.magnification(self.left)
        )
        if (
            single
            and kernel.allows_single
            and not is_sparse(rows)
            and reach(self.left) < _SINGLE_REACH
        ):
            self.model = like(self.model, self.model, np.float32)
            self.left, self.right = (
                like(self.left, self.model),
                like(self.right, self.model),
            )
        self.side = DEVICE_TILE if is_tensor(rows) else TILE
        self.starts = range(0, self.size, self.side)
        strip_bytes = [
            (start + self.side) * self.side * numpy_dtype(self.model).itemsize
            for start in self.starts
        ]
        self.kept_strips = (
            0
            if self.given is not None
            else int((np.cumsum(strip_bytes) <= memory).sum())
        )
        self.diagonal: dict[int, Array] = {}
        self.strips: dict[int, Array] = {}
        self.checked, self.compiled = False, is_long_job(self.size**2)
        self.tile(0, 0)  # for a first idea of the entries' size

    @property
    def entry_size(self) -> float:
        """The root mean square of the rows' scales. It is final once every tile has been computed."""
        if self.lengths is None:
            return max(self.sizes.values())
        return length(self.lengths) / math.sqrt(self.size)

    def noise(self, norm: float = 0.0) -> float:
        """How far rounding can move an eigenvalue. `norm` bounds that of the matrix, before centring."""
        # Equal rows are rounded alike, so no errors are assumed to cancel.
        sums = _ROUNDINGS * EPSILON * self.size * self.entry_size
        return (
            sums
            + _ROUNDINGS * epsilon(numpy_dtype(self.model)) * self.magnification * norm
        )

    def block_for(self, count: int) -> int:
        """A small block takes more passes and less arithmetic, which pays if a pass need not compute the kernel."""
        at_hand = (
            self.compiled
            and self.kept_strips == len(self.starts)
            and not is_tensor(self.model)
        )
        return 8 if count <= (24 if at_hand else 4) else 16

    def tile(self, top: int, left: int) -> Array:
        if top == left and top in self.diagonal:
            return self.diagonal[top]
        rows, columns = slice(top, top + self.side), slice(left, left + self.side)
        if self.given is not None:
            tile = like(self.given[rows, columns], self.model)
        else:
            tile = self.kernel.between(
                self.left[rows], self.right[columns], self.compiled
            )
        if not self.checked and self.lengths is None:
            self.sizes[top, left] = largest(tile)
            self._check_symmetry(tile, top, left)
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
            self.strips[top] = strip = namespace(model).empty(
                shape, dtype=model.dtype, device=model.device
            )
            for left, tile in tiles:
                strip[:, left : left + self.side] = tile
        return [(0, self.strips[top])]

    def _check_symmetry(self, tile: Array, top: int, left: int) -> None:
        rows, columns = slice(top, top + self.side), slice(left, left + self.side)
        if self.given is not None:
            mirror = self.given[columns, rows]
        elif not callable(self.kernel.name):
            return
        elif top == left:
            mirror = tile
        else:  # one column shows a function that is one-sided, or that depends on the other rows of a block
            mirror = self.kernel.between(self.left[left : left + 1], self.right[rows])
        gaps = abs(tile[:, : len(mirror)] - like(mirror, tile).mT)
        if largest(gaps) > _ASYMMETRY * self.sizes[top, left] and largest(
            gaps
        ) > _ASYMMETRY * (
            largest(self.given.diagonal())
            if self.given is not None
            else self.sizes[0, 0]
        ):
            i, j = np.add(
                np.unravel_index(to_numpy(gaps).argmax(), gaps.shape), (top, left)
            )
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
        matrix = namespace(self.model).empty(
            (self.size, self.size), dtype=self.model.dtype, device=self.model.device
        )

        def fill(top: int) -> None:
            for left in range(0, top + 1, self.side):
                rows, columns, tile = (
                    slice(top, top + self.side),
                    slice(left, left + self.side),
                    self.tile(top, left),
                )
                matrix[columns, rows], matrix[rows, columns] = tile.mT, tile

        list((map if is_tensor(matrix) else ordered_map)(fill, reversed(self.starts)))
        return matrix
