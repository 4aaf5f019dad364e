"""The types of public arguments and results.

A result has the kind of its input: a tensor for a tensor, and otherwise a NumPy array.
Tensors are known by their methods, so that a type checker does not need torch.
"""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

FloatArray: TypeAlias = NDArray[np.floating[Any]]
InexactArray: TypeAlias = NDArray[np.inexact[Any]]  # real or complex
IndexArray: TypeAlias = NDArray[np.intp]
RandomState: TypeAlias = "int | np.random.Generator | np.random.RandomState | None"


class TensorLike(Protocol):
    """A torch tensor."""

    @property
    def is_leaf(self) -> bool: ...

    def detach(self) -> Any: ...


class Shaped(Protocol):
    """A sparse matrix, an operator, a frame, or an array that is read in slices."""

    @property
    def shape(self) -> Any: ...


class Reopenable(Protocol):
    """`Chunks`."""

    @property
    def open(self) -> Any: ...


TensorT = TypeVar("TensorT", bound=TensorLike)
ArrayT = TypeVar("ArrayT")  # what a result holds: arrays or tensors

# A matrix, a table or a set of matrices, in any form that the engine can walk.
Data: TypeAlias = ArrayLike | Shaped | Reopenable | Iterable[Any] | Iterator[Any]
