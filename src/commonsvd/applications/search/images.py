"""Search among images, by a common basis or by eigenimages."""

import os
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, Literal, Self

import numpy as np

from commonsvd.applications.search.index import Index, as_list, check_names, unit_rows
from commonsvd.applications.search.pixels import prepared, shifters, suitable_shape
from commonsvd.basis.csvd.decomposition import fit_basis
from commonsvd.basis.model.options import Recipe
from commonsvd.engine.checks import check_choice, check_count, is_dask
from commonsvd.engine.labels.matching import aligned, first_axis
from commonsvd.engine.memory import require_memory
from commonsvd.engine.sources.inputs import as_source
from commonsvd.errors import InputError
from commonsvd.linalg.svd.decomposition import svd
from commonsvd.types import Data, FloatArray

# The default ranks. Both give an image a hundred or so coefficients.
_DEFAULT_SIDE_RANK = 12
_DEFAULT_EIGENIMAGES = 100
_NOISE = 1e-5  # the rounding in a float32 image of length one
# Beside the largest, smaller values are float32's rounding. Eigenvalues of sums of
# squares keep fewer digits of a direction than singular values do.
_NEGLIGIBLE_EIGENVALUE = 1e-6
_NEGLIGIBLE_SINGULAR_VALUE = 1e-4
_QUERY_BATCH = 16  # few at a time, since each query has nine rows of scores
_SHIFT_COST = 1e-3  # so that a match in place wins a tie
_BYTES_PER_PIXEL = 12  # the float32 stack, and room for two working copies
_CHANNELS = (3, 4)  # RGB and RGBA


class ImageIndex(Index):
    """An index of images. `commonsvd.ImageSearch` documents it."""

    shape_: tuple[int, int]
    factors_: tuple[FloatArray, ...]
    offset_: FloatArray

    _stored = ("vectors_", "names_", "sources_", "shape_", "factors_", "offset_")
    _blank = "is the mean image"

    def __init__(
        self,
        n_components: int | tuple[int, int] | None = None,
        *,
        method: Literal["common", "eigenimages"] = "common",
        shape: tuple[int, int] | None = None,
        shift: float = 0.025,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.shape = shape
        self.shift = shift

    def fit(
        self, images: Data, y: object = None, *, names: Iterable[Any] | None = None
    ) -> Self:
        """Learn the basis from images, and index them.

        Parameters
        ----------
        images : array_like of shape (n_images, height, width), or list
            The images of a list may have any sizes.
        y : ignored
        names : iterable, optional
            A name for each image, to be shown in hits.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If the images are all alike, or they, the names or a parameter cannot be
            used.
        """
        check_choice(self.method, "method", ("common", "eigenimages"))
        self._shifts()
        names = aligned(names, "names", first_axis(images), "images")
        _refuse_one_colour_picture(images)
        checked = _as_images(images)
        names = check_names(names, len(checked))
        if self.shape is None:
            shape = suitable_shape(checked)
        else:
            shape = _as_pair(self.shape, "shape")

        stack = _stacked(checked, shape)
        mean = stack.mean(axis=0, dtype=np.float64).astype(np.float32)
        stack -= mean
        if np.einsum("kij,kij->k", stack, stack).max() <= _NOISE**2:
            raise InputError(
                "the images are all alike apart from brightness: "
                "pass at least two that differ"
            )

        if self.method == "common":
            self.factors_ = self._common_basis(stack)
        else:
            self.factors_ = self._eigenimages(stack)
        self.shape_ = shape
        self.names_ = names
        self.sources_ = None
        self.offset_ = self._project(mean[None])[0]
        self.vectors_ = unit_rows(self._project(stack), _NOISE)
        return self

    def _common_basis(self, stack: np.ndarray) -> tuple[np.ndarray, ...]:
        """U and V, without the arbitrary directions in which no image varies."""
        if self.n_components is None:
            _, height, width = stack.shape
            rank = min(_DEFAULT_SIDE_RANK, height), min(_DEFAULT_SIDE_RANK, width)
        else:
            rank = _as_pair(self.n_components, "n_components")
        # `csvd` would also measure the energy kept.
        basis = fit_basis(as_source(stack), Recipe(rank=rank))[0]
        left = _varying(basis.U, basis.left_values)
        right = _varying(basis.V, basis.right_values)
        return left, right

    def _eigenimages(self, stack: np.ndarray) -> tuple[np.ndarray, ...]:
        """One matrix, with a flattened eigenimage in each column."""
        rows = stack.reshape(len(stack), -1)
        count = self.n_components
        if count is None:
            count = min(_DEFAULT_EIGENIMAGES, *rows.shape)
        rank = check_count(count, "n_components", most=min(rows.shape))
        _, values, vectors = svd(rows, rank=rank)
        return (vectors[values > _NEGLIGIBLE_SINGULAR_VALUE * values[0]].T,)

    @property
    def _is_two_sided(self) -> bool:
        """Whether the factors are a common basis, and not eigenimages."""
        return len(self.factors_) == 2

    def _project(self, stack: np.ndarray) -> np.ndarray:
        """A row of coefficients for each prepared image, without centring."""
        if not self._is_two_sided:
            return stack.reshape(len(stack), -1) @ self.factors_[0]
        left, right = self.factors_
        return (left.T @ stack @ right).reshape(len(stack), -1)

    def _coefficients(self, images: Any) -> np.ndarray:
        """The centred coefficients of each image, a row each."""
        stacks = prepared(self._take(images), self.shape_)
        projected = [self._project(stack) for stack in stacks]
        return np.concatenate(projected) - self.offset_

    @property
    def eigenimages_(self) -> FloatArray:
        """The directions in which the images vary most, as (count, height, width).

        For "common", they lie within that basis.
        """
        if not self._is_two_sided:
            return self.factors_[0].T.reshape(-1, *self.shape_)
        left, right = self.factors_
        _, _, directions = svd(self.vectors_, rank="auto")
        return left @ directions.reshape(-1, left.shape[1], right.shape[1]) @ right.T

    def _take(self, items: Any) -> Sequence[Any]:
        if _has_channels(items) and self.shape_[1] > max(_CHANNELS):
            return [items]
        return _as_images(items)

    def _absorb(self, items: Sequence[Any]) -> np.ndarray:
        return unit_rows(self._coefficients(items), _NOISE)

    def _shifts(self) -> list[float]:
        """The shares of a side by which a query is moved, the first of them zero."""
        if not isinstance(self.shift, Real) or not 0 <= self.shift < 0.5:
            raise InputError(
                f"shift is {self.shift!r}: pass a share of a side, from 0 to below 0.5"
            )
        return [0, -self.shift, self.shift] if self.shift else [0]

    def _score(self, queries: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        height, width = self.shape_
        down = shifters(height, *self._shifts())
        across = shifters(width, *self._shifts())
        if self._is_two_sided:  # shifting the basis instead makes the products small
            down = self.factors_[0].T @ down
            across = self.factors_[1].T @ across
        scores = []
        blanks = []
        for stack in prepared(queries, self.shape_, _QUERY_BATCH):
            vectors = self._shifted_vectors(stack, down, across)
            cosines = vectors @ self.vectors_.T
            cosines = cosines.reshape(-1, len(stack), len(self.vectors_))
            best = np.maximum(cosines[0], cosines.max(axis=0) - _SHIFT_COST)
            blank = np.count_nonzero(vectors[: len(stack)], axis=1) == 0
            scores.append(best * ~blank[:, None])
            blanks.append(blank)
        return np.concatenate(scores), np.concatenate(blanks)

    def _shifted_vectors(
        self, stack: np.ndarray, down: np.ndarray, across: np.ndarray
    ) -> np.ndarray:
        """A unit row for each shift of each query. The unshifted queries come first."""
        moved = down[:, None] @ stack  # (down, query, rows, columns)
        moved = moved[:, None] @ across.mT[:, None]  # (down, across, query, ...)
        rows = moved.reshape(-1, down.shape[1] * across.shape[1])
        if not self._is_two_sided:
            rows = self._project(rows)
        return unit_rows(rows - self.offset_, _NOISE)


def _varying(vectors: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The columns whose eigenvalues are more than rounding."""
    kept = values[: vectors.shape[1]] > _NEGLIGIBLE_EIGENVALUE * values[0]
    return vectors[:, kept]


def _stacked(images: Sequence[Any], shape: tuple[int, int]) -> np.ndarray:
    """The prepared images in one float32 array."""
    require_memory(
        _BYTES_PER_PIXEL * len(images) * shape[0] * shape[1],
        f"{len(images)} images",
        "pass a smaller shape",
    )
    stack = np.empty((len(images), *shape), np.float32)
    filled = 0
    for run in prepared(images, shape):
        stack[filled : filled + len(run)] = run
        filled += len(run)
    return stack


def _has_channels(array: Any) -> bool:
    """Whether this has the shape of one colour picture."""
    shape: tuple[int, ...] = getattr(array, "shape", ())
    return len(shape) == 3 and shape[2] in _CHANNELS


def _refuse_one_colour_picture(images: Any) -> None:
    if _has_channels(images) and images.shape[1] > max(_CHANNELS):
        raise InputError(
            f"images has shape {tuple(images.shape)}, that of one colour picture: "
            "pass a list of several images"
        )


def _as_images(items: Any) -> Sequence[Any]:
    """A sequence of images or paths, from one or several."""
    if isinstance(items, str | os.PathLike) or len(getattr(items, "shape", ())) == 2:
        return [items]
    if is_dask(items):
        items = np.asarray(items)
    elif not isinstance(items, Sequence) and getattr(items, "ndim", 1) == 1:
        items = as_list(items) if isinstance(items, Iterable) else [items]
    if not len(items):
        raise InputError("images is empty: pass at least one")
    return items


def _as_pair(value: Any, name: str) -> tuple[int, int]:
    """Two counts, from a pair or from one for both."""
    if isinstance(value, tuple | list) and len(value) == 2:
        return check_count(value[0], name), check_count(value[1], name)
    count = check_count(value, name)
    return count, count
