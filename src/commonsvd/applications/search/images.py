"""Search among images, by a common basis or by eigenimages."""

import os
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np

from commonsvd.applications.estimator import check_is_fitted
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

_SIDES, _EIGENIMAGES = 12, 100
_NOISE = 1e-5  # in a float32 image of length one
_QUERIES = 16  # at a time, since each has nine rows of scores
_SHIFT_COST = 1e-3  # so that a match in place wins a tie


class ImageIndex(Index):
    """An index of images. `commonsvd.ImageSearch` documents it."""

    _stored = ("vectors_", "names_", "sources_", "shape_", "factors_", "offset_")
    _blank = "is the mean image"

    def __init__(
        self,
        n_components: int | tuple[int, int] | None = None,
        *,
        method: str = "common",
        shape: tuple[int, int] | None = None,
        shift: float = 0.025,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.shape = shape
        self.shift = shift

    def fit(
        self, images: Any, y: None = None, *, names: Iterable[Any] | None = None
    ) -> Self:
        """Learn the basis from `images`, one array (K, height, width) or a list of any sizes, and index them."""
        check_choice(self.method, "method", ("common", "eigenimages"))
        self._shifts()
        names = aligned(names, "names", first_axis(images), "images")
        if (
            len(size := tuple(getattr(images, "shape", ()))) == 3
            and size[2] in (3, 4)
            and size[1] > 4
        ):
            raise InputError(
                f"images has shape {size}, that of one colour picture: pass a list of several images"
            )
        images = _as_images(images)
        names = check_names(names, len(images))
        shape = (
            _pair(self.shape, "shape")
            if self.shape is not None
            else suitable_shape(images)
        )
        require_memory(
            12 * len(images) * shape[0] * shape[1],
            f"{len(images)} images",
            "pass a smaller shape",
        )
        stack, filled = np.empty((len(images), *shape), np.float32), 0
        for run in prepared(images, shape):
            stack[filled : filled + len(run)] = run
            filled += len(run)
        mean = stack.mean(axis=0, dtype=np.float64).astype(np.float32)
        stack -= mean
        if np.einsum("kij,kij->k", stack, stack).max() <= _NOISE**2:
            raise InputError(
                "the images are all alike apart from brightness: pass at least two that differ"
            )
        self.factors_ = (
            self._common_basis(stack)
            if self.method == "common"
            else self._eigenimages(stack)
        )
        self.shape_, self.names_, self.offset_ = (
            shape,
            names,
            self._project(mean[None])[0],
        )
        self.sources_ = None
        self.vectors_ = unit_rows(self._project(stack), _NOISE)
        return self

    def _common_basis(self, stack: np.ndarray) -> tuple[np.ndarray, ...]:
        usual = min(_SIDES, stack.shape[1]), min(_SIDES, stack.shape[2])
        rank = (
            usual
            if self.n_components is None
            else _pair(self.n_components, "n_components")
        )
        basis = fit_basis(as_source(stack), Recipe(rank=rank))[
            0
        ]  # `csvd` would also measure the energy kept
        sides = (basis.U, basis.left_values), (basis.V, basis.right_values)
        # Directions in which no image varies are arbitrary.
        return tuple(
            vectors[:, values[: vectors.shape[1]] > 1e-6 * values[0]]
            for vectors, values in sides
        )

    def _eigenimages(self, stack: np.ndarray) -> tuple[np.ndarray, ...]:
        rows = stack.reshape(len(stack), -1)
        count = (
            min(_EIGENIMAGES, *rows.shape)
            if self.n_components is None
            else self.n_components
        )
        _, values, vectors = svd(
            rows, rank=check_count(count, "n_components", most=min(rows.shape))
        )
        return (vectors[values > 1e-4 * values[0]].T,)

    def _project(self, stack: np.ndarray) -> np.ndarray:
        if len(self.factors_) == 1:
            return stack.reshape(len(stack), -1) @ self.factors_[0]
        return (self.factors_[0].T @ stack @ self.factors_[1]).reshape(len(stack), -1)

    def _coefficients(self, images: Any) -> np.ndarray:
        """The centred coefficients of each image, a row each."""
        check_is_fitted(self)
        return (
            np.concatenate(
                list(map(self._project, prepared(self._take(images), self.shape_)))
            )
            - self.offset_
        )

    @property
    def eigenimages_(self) -> np.ndarray:
        """The directions in which the images vary most, (count, height, width); for "common", within that basis."""
        if len(self.factors_) == 1:
            return self.factors_[0].T.reshape(-1, *self.shape_)
        left, right = self.factors_
        directions = svd(self.vectors_, rank="auto")[2]
        return left @ directions.reshape(-1, left.shape[1], right.shape[1]) @ right.T

    def _take(self, items: Any) -> Sequence[Any]:
        shape = getattr(items, "shape", ())
        one_in_colour = shape[2:] in ((3,), (4,)) and self.shape_[1] > 4
        return [items] if one_in_colour else _as_images(items)

    def _absorb(self, items: Sequence[Any]) -> np.ndarray:
        return unit_rows(self._coefficients(items), _NOISE)

    def _shifts(self) -> list[float]:
        if not isinstance(self.shift, Real) or not 0 <= self.shift < 0.5:
            raise InputError(
                f"shift is {self.shift!r}: pass a share of a side, from 0 to below 0.5"
            )
        return [0, -self.shift, self.shift] if self.shift else [0]

    def _score(self, queries: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        down, across = (shifters(side, *self._shifts()) for side in self.shape_)
        if (
            len(self.factors_) == 2
        ):  # shifting the basis instead makes the products small
            down, across = self.factors_[0].T @ down, self.factors_[1].T @ across
        scores, blank = [], []
        for stack in prepared(queries, self.shape_, _QUERIES):
            moved = (down[:, None] @ stack)[:, None] @ across.mT[
                :, None
            ]  # (down, across, query, height, width)
            moved = moved.reshape(-1, down.shape[1] * across.shape[1])
            vectors = unit_rows(
                (moved if len(self.factors_) == 2 else self._project(moved))
                - self.offset_,
                _NOISE,
            )
            cosines = (vectors @ self.vectors_.T).reshape(
                -1, len(stack), len(self.vectors_)
            )
            blank.append(np.count_nonzero(vectors[: len(stack)], axis=1) == 0)
            scores.append(
                np.maximum(cosines[0], cosines.max(axis=0) - _SHIFT_COST)
                * ~blank[-1][:, None]
            )
        return np.concatenate(scores), np.concatenate(blank)


def _as_images(items: Any) -> Sequence[Any]:
    if isinstance(items, str | os.PathLike) or len(getattr(items, "shape", ())) == 2:
        return [items]
    if is_dask(items):
        items = np.asarray(items)
    elif not isinstance(items, Sequence) and getattr(items, "ndim", 1) == 1:
        items = as_list(items) if isinstance(items, Iterable) else [items]
    if not len(items):
        raise InputError("images is empty: pass at least one")
    return items


def _pair(value: Any, name: str) -> tuple[int, int]:
    first, second = (
        value if isinstance(value, tuple | list) and len(value) == 2 else (value, value)
    )
    return check_count(first, name), check_count(second, name)
