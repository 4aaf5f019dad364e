"""The kernel matrix as an operator, computed tile by tile.

Only tiles on and left of the diagonal are computed. A strip is one row of them, and the
first strips are kept between passes as far as memory allows.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from commonsvd.engine.checks import is_sparse
from commonsvd.engine.panels import both_ways
from commonsvd.engine.thresholds import FUSED_KERNEL_WIDTH
from commonsvd.engine.tile_passes import is_long_job, map_strips
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import (
    Array,
    is_tensor,
    like,
    namespace,
    numpy_dtype,
    to_numpy,
)
from commonsvd.kernels.pairwise import row_major, tile_side
from commonsvd.linalg.kernel_pca.functions import Kernel, dense_model, largest_exponent
from commonsvd.linalg.products.dense import EPSILON, epsilon, largest, length

# Up to this γ‖x‖², exponents in single precision are right to five digits.
_SINGLE_EXPONENT = 200
_ROUNDINGS = 2  # of a value or a sum, in units of epsilon
_ASYMMETRY = 1e-5  # more than rounding to single precision can explain
_THIN = 16  # with more vectors than this, BLAS's repacking of the matrix repays itself

# A small Lanczos block takes more passes and less arithmetic. It serves for more
# components where a pass need not compute the kernel.
_SMALL_BLOCK = 8
_LARGE_BLOCK = 16
_FEW_IF_KEPT = 24
_FEW_IF_COMPUTED = 4


class KernelMatrix:
    """The kernel matrix of `rows`, which are that matrix if the kernel is precomputed.

    Up to `memory` bytes of it are kept. `single` allows entries in single precision.
    """

    def __init__(
        self, kernel: Kernel, rows: Any, memory: float = 0, single: bool = False
    ) -> None:
        self.kernel = kernel
        self.size = rows.shape[0]
        self.side = tile_side(rows)
        self.starts = range(0, self.size, self.side)
        # An empty array with the entries' library, device and precision.
        self.model = like(np.empty(0), dense_model(rows), np.float64)

        # A definite kernel's diagonal bounds its entries. For any other, the first
        # pass records each tile's largest.
        self.diagonal = kernel.diagonal(rows) if kernel.is_definite else None
        self.tile_peaks: dict[tuple[int, int], float] = {}
        self.checked = False

        self.precomputed = rows if kernel.name == "precomputed" else None
        self.magnification = 1.0
        self.kept_strips = 0
        if self.precomputed is None:
            self._lift(rows, single)
            self.kept_strips = self._strips_within(memory)
        self.strips: dict[int, Array] = {}
        self.compiled = is_long_job(self.size**2)
        self.first_tile: Array = None
        self.first_tile = self.tile(0, 0)  # for a first idea of the entries' size

    def _lift(self, rows: Any, single: bool) -> None:
        """Prepare both sides, and settle the precision."""
        self.left = self.kernel.lift(rows)
        self.right = self.kernel.lift(rows, right=True)
        self.magnification = self.kernel.magnification(self.left)
        if not single or not self.kernel.allows_single or is_sparse(rows):
            return
        if largest_exponent(self.left) < _SINGLE_EXPONENT:
            self.model = like(self.model, self.model, np.float32)
            self.left = like(self.left, self.model)
            self.right = like(self.right, self.model)

    def _strips_within(self, memory: float) -> int:
        column_bytes = self.side * numpy_dtype(self.model).itemsize
        strip_bytes = [(start + self.side) * column_bytes for start in self.starts]
        return int((np.cumsum(strip_bytes) <= memory).sum())

    @property
    def is_single(self) -> bool:
        """Whether the entries are in single precision."""
        return numpy_dtype(self.model) == np.float32

    @property
    def is_fused(self) -> bool:
        """Whether computing the entries in each pass is faster than keeping them."""
        if not self.compiled or not self.is_single or is_tensor(self.model):
            return False
        return self.left.shape[1] <= FUSED_KERNEL_WIDTH

    @property
    def entry_size(self) -> float:
        """The root mean square of the rows' scales. It is final after one pass."""
        if self.diagonal is None:
            return max(self.tile_peaks.values())
        return length(self.diagonal) / math.sqrt(self.size)

    def noise(self, norm: float = 0.0) -> float:
        """How far rounding can move an eigenvalue, given the uncentred `norm`."""
        # Equal rows are rounded alike, so no errors are assumed to cancel.
        of_sums = _ROUNDINGS * EPSILON * self.size * self.entry_size
        rounding = _ROUNDINGS * epsilon(numpy_dtype(self.model))
        return of_sums + rounding * self.magnification * norm

    def block_for(self, count: int) -> int:
        """The width of the Lanczos block for `count` components."""
        is_cheap = self.is_fused or self.kept_strips == len(self.starts)
        few = _FEW_IF_COMPUTED
        if is_cheap and self.compiled and not is_tensor(self.model):
            few = _FEW_IF_KEPT
        return _SMALL_BLOCK if count <= few else _LARGE_BLOCK

    def _span(self, start: int) -> slice:
        return slice(start, start + self.side)

    def _is_kept(self, top: int) -> bool:
        return top < self.kept_strips * self.side

    def _empty(self, shape: tuple[int, int]) -> Array:
        model = self.model
        return namespace(model).empty(shape, dtype=model.dtype, device=model.device)

    def tile(self, top: int, left: int) -> Array:
        """The tile with this first row and first column."""
        if top == 0 and self.first_tile is not None:
            return self.first_tile
        rows = self._span(top)
        columns = self._span(left)
        if self.precomputed is not None:
            tile = like(self.precomputed[rows, columns], self.model)
        else:
            tile = self.kernel.between(
                self.left[rows], self.right[columns], self.compiled
            )
        if not self.checked and self.diagonal is None:
            self.tile_peaks[top, left] = largest(tile)
            self._check_symmetry(tile, top, left)
        return tile

    def _strip(self, top: int) -> Iterable[tuple[int, Array]]:
        """A strip in pieces, each with its first column.

        The tile on the diagonal is halved, since it is its own mirror image. A kept
        strip is one piece, which takes one call a pass.
        """
        tiles = (
            (left, self.tile(top, left) / 2 if left == top else self.tile(top, left))
            for left in range(0, top + 1, self.side)
        )
        if not self._is_kept(top):
            return tiles
        if top not in self.strips:
            end = min(top + self.side, self.size)
            strip = self._empty((end - top, end))
            for left, tile in tiles:
                strip[:, self._span(left)] = tile
            self.strips[top] = strip
        return [(0, self.strips[top])]

    def _mirror(self, tile: Array, top: int, left: int) -> Array | None:
        """The first rows of the tile across the diagonal, unless symmetry is sure."""
        if self.precomputed is not None:
            return self.precomputed[self._span(left), self._span(top)]
        if not callable(self.kernel.name):
            return None
        if top == left:
            return tile
        # One row shows a function that is one-sided, or that depends on the other rows
        # of a block.
        first_row = self.left[left : left + 1]
        return self.kernel.between(first_row, self.right[self._span(top)])

    def _check_symmetry(self, tile: Array, top: int, left: int) -> None:
        mirror = self._mirror(tile, top, left)
        if mirror is None:
            return
        gaps = abs(tile[:, : len(mirror)] - like(mirror, tile).mT)
        widest = largest(gaps)
        if not widest > _ASYMMETRY * self.tile_peaks[top, left]:
            return
        # A tile of tiny entries may hold the rounding of the diagonal's.
        scale = self.tile_peaks[0, 0]
        if self.precomputed is not None:
            scale = largest(self.precomputed.diagonal())
        if widest > _ASYMMETRY * scale:
            place = np.unravel_index(to_numpy(gaps).argmax(), gaps.shape)
            i, j = np.add(place, (top, left))
            raise InputError(
                f"the kernel matrix is not symmetric: K[{i}, {j}] differs from "
                f"K[{j}, {i}]. Use (K + K.T) / 2"
            )

    def times(self, block: Array) -> Array:
        """K @ block, in double precision."""
        block = like(block, self.model)
        of_strip = self._fused_with(block) if self.is_fused else self._tiled_with(block)
        # The last strip comes first: its part has every row.
        parts = map_strips(of_strip, reversed(self.starts), self.model)
        product = like(next(parts), self.model, np.float64)
        for part in parts:
            product[: len(part)] += part
        self.checked = True
        return product

    def _tiled_with(self, block: Array) -> Callable[[int], Array]:
        """What one strip's tiles, and their mirror images, add to the product."""
        compiled = self.compiled and block.shape[1] <= _THIN and not is_tensor(block)
        # The kernel reads and writes whole columns.
        block = np.asfortranarray(block) if compiled else row_major(block)

        def of_strip(top: int) -> Array:
            part = namespace(block).empty_like(block[: top + self.side])
            own = block[self._span(top)]
            images: Array = 0
            for left, piece in self._strip(top):
                columns = slice(left, left + piece.shape[1])
                image, part[columns] = both_ways(piece, block[columns], own, compiled)
                images = images + image
            part[top:] += images
            return part

        return of_strip

    def _fused_with(self, block: np.ndarray) -> Callable[[int], Array]:
        """The same by one kernel, which stores no tile."""
        from commonsvd.kernels.cpu.vector import gaussian_products

        right = gaussian_products.by_columns(self.right)
        columns = gaussian_products.by_columns(block)

        def of_strip(top: int) -> Array:
            left = np.ascontiguousarray(self.left[self._span(top)])
            return gaussian_products.strip_products(left, right, columns, top)

        return of_strip

    def centred_times(self, block: Array) -> Array:
        """The doubly centred matrix times a block."""
        product = self.times(block - block.mean(0))
        return product - product.mean(0)

    def whole(self) -> Array:
        """All entries, as a new array."""
        matrix = self._empty((self.size, self.size))

        def fill(top: int) -> None:
            for left in range(0, top + 1, self.side):
                tile = self.tile(top, left)
                matrix[self._span(left), self._span(top)] = tile.mT
                matrix[self._span(top), self._span(left)] = tile

        list(map_strips(fill, reversed(self.starts), self.model))
        return matrix
