"""The public form of a set of products."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from commonsvd.engine.checks import as_numbers, check_shape
from commonsvd.engine.labels.axis import Axes, Labels
from commonsvd.engine.sources.dense import one_of_each
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import is_tensor


class Factored:
    """The matrices B[k] @ A[k], which are never multiplied out.

    `csvd`, `refine`, `transform` and `CommonSVD` take it as a set. It has a length, and
    a slice, a mask or a list of positions picks a part of it.

    Parameters
    ----------
    B : array_like of shape (K, n, r), or list or dict of K arrays of shape (n, r)
        The left factors. In a list, their ranks r may differ. Two matrices as `B` and
        `A` stand for one product.
    A : array_like of shape (K, r, m), or list or dict of K arrays of shape (r, m)
        The right factors. Two dictionaries are paired by their keys.
    names : sequence of shape (K,), optional
        A name for each matrix. By default the keys of the dictionaries.

    Attributes
    ----------
    B, A : array, tensor or list
        The factors, which are not copied.
    shape : tuple
        (K, n, m), with None for a side whose length varies.

    Raises
    ------
    InputError
        If the factors do not pair up.

    Examples
    --------
    >>> import commonsvd as cs, numpy as np
    >>> rng = np.random.default_rng(0)
    >>> B, A = rng.normal(size=(10, 500, 2)), rng.normal(size=(10, 2, 400))
    >>> updates = cs.Factored(B, A)
    >>> cs.csvd(updates, rank=4).transform(updates).shape
    (10, 4, 4)
    """

    def __init__(self, B: Any, A: Any, *, names: Sequence[Any] | None = None) -> None:
        if isinstance(B, Mapping) and isinstance(A, Mapping):
            for key in B.keys() ^ A.keys():
                raise InputError(f"only one of B and A has {key!r}: pass pairs")
            names = list(B) if names is None else names
            B, A = list(B.values()), [A[key] for key in B]
        self.B = _as_factors(B, "B")
        self.A = _as_factors(A, "A")
        self.names = names
        self.shape = self._checked_shape()

    @property
    def axis_labels(self) -> Axes:
        if self.names is None:
            return ()
        names = self.names if isinstance(self.names, Labels) else Labels(self.names)
        return names, None, None

    def _checked_shape(self) -> tuple[Any, ...]:
        if _is_matrix(self.B) and _is_matrix(self.A):
            return _product_shape(self.B, self.A, "")
        if _is_matrix(self.B) or _is_matrix(self.A):
            raise InputError(
                "one of B and A is a matrix and the other a set: "
                "repeat a shared factor, as in [A] * len(B)"
            )
        count = len(self.B)
        for name, given in (("A", self.A), ("names", self.names)):
            if given is not None and len(given) != count:
                raise InputError(
                    f"B has {count} factors and {name} has {len(given)}: "
                    "pass one of each for every matrix"
                )
        has_lists = isinstance(self.B, list) or isinstance(self.A, list)
        shapes = [
            _product_shape(self.B[place], self.A[place], f"[{place}]")
            for place in range(count if has_lists else 1)
        ]
        sides = [set(lengths) for lengths in zip(*shapes, strict=True)]
        return count, *(side.pop() if len(side) == 1 else None for side in sides)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> "Factored":
        if len(self.shape) == 2:
            raise TypeError("one product has no items")
        if isinstance(index, tuple) and index[1:] == (...,):  # as scikit-learn asks
            index = index[0]
        places = np.arange(len(self))[index]
        if not places.ndim:
            return Factored(self.B[places], self.A[places])
        B, A, names = (
            None if items is None else [items[place] for place in places]
            for items in (self.B, self.A, self.names)
        )
        return Factored(B, A, names=names)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise InputError("factors are not supported here: multiply them out first")

    def __repr__(self) -> str:
        *count, n, m = self.shape
        size = f"{n or 'n'}×{m or 'm'}"
        if not count:
            return f"Factored {size} matrix of rank {len(self.A)}"
        ranks = sorted({len(factor) for factor in one_of_each(list(self.A), len)})
        span = f"{ranks[0]} to {ranks[-1]}" if ranks[1:] else ranks[0]
        return f"Factored set of {count[0]} matrices of {size}, rank {span}"


def _is_matrix(factors: Any) -> bool:
    return not isinstance(factors, list) and factors.ndim == 2


def _as_factors(factors: Any, name: str, ndim: Any = (2, 3)) -> Any:
    """An array or a tensor, or a list of those."""
    is_list = isinstance(factors, list | tuple) and len(factors) > 0 and ndim != 2
    if is_list and (hasattr(factors[0], "shape") or np.ndim(factors[0]) == 2):
        return [
            _as_factors(factor, f"{name}[{place}]", 2)
            for place, factor in enumerate(factors)
        ]
    if not is_tensor(factors):
        factors = as_numbers(factors, name)
    check_shape(tuple(factors.shape), ndim, name)
    return factors


def _product_shape(left: Any, right: Any, where: str) -> tuple[int, int]:
    if left.shape[1] != right.shape[0]:
        raise InputError(
            f"B{where} has shape {tuple(left.shape)} and A{where} "
            f"{tuple(right.shape)}, which cannot be multiplied: "
            "pass Factored(B, A) with B of shape (n, r) and A of shape (r, m)"
        )
    return left.shape[0], right.shape[1]
