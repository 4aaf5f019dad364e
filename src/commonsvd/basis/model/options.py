"""The options of the common SVD, checked once."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from commonsvd.basis.model.normalization import NORMALIZATIONS
from commonsvd.engine.checks import (
    check_choice,
    check_count,
    check_flag,
    check_positive,
)
from commonsvd.errors import InputError
from commonsvd.kernels.power_sums import Power

Rank: TypeAlias = int | float | tuple[int, int] | None
ArrayFunction: TypeAlias = Callable[[Any], Any]


@dataclass(frozen=True)
class Recipe:
    p: float | str | ArrayFunction = 1.0
    q: float = 1.0
    rank: Rank = None
    normalize: str | ArrayFunction | None = None
    center: bool = False
    whiten: Any = False
    symmetric: bool = False

    def check(self, shape: tuple[int, ...]) -> None:
        if not callable(self.p) and not (isinstance(self.p, str) and self.p == "auto"):
            check_positive(self.p, "p")
        check_positive(self.q, "q")
        if not callable(self.normalize):
            check_choice(self.normalize, "normalize", [None, *NORMALIZATIONS])
        for name in ("center", "symmetric"):
            check_flag(getattr(self, name), name)
        if self.symmetric and shape[0] != shape[1]:
            raise InputError(
                f"symmetric=True needs square matrices, and these are {shape[0]}×{shape[1]}"
            )
        check_ranks(self.rank, shape, self.symmetric)

    @property
    def whitens_by_mean(self) -> bool:
        return isinstance(self.whiten, bool | np.bool_) and bool(self.whiten)

    @property
    def second_pass(self) -> str | None:
        """The option, if any, that needs the whole set to be seen before the sums begin."""
        if isinstance(self.p, str):
            return 'p="auto"'
        if self.whitens_by_mean:
            return "whiten=True"
        if self.center and (self.p != 1 or self.normalize is not None):
            return "center=True with p ≠ 1 or a normalisation"
        return None

    @property
    def share(self) -> float | None:
        """The rank, if it is a share of the energy."""
        is_share = isinstance(self.rank, Real) and not isinstance(self.rank, Integral)
        return float(self.rank) if is_share else None  # type: ignore[arg-type]

    @property
    def sums_energy(self) -> bool:
        """Whether the trace of L is the set's energy."""
        return self.p == 1 and self.q == 1 and self.normalize is None

    @property
    def power(self) -> Power:
        return _TermFunction(self.p) if callable(self.p) else float(self.p)


def check_ranks(
    rank: Rank, shape: tuple[int, ...], symmetric: bool = False
) -> tuple[Any, Any]:
    """The rank of each side: a count, a share of the energy, or None for all."""
    if rank is None:
        return None, None
    if isinstance(rank, Real) and not isinstance(rank, Integral):
        if not 0 < float(rank) <= 1:
            raise InputError(
                f"rank is {rank}: pass a whole number, a pair, or a share of the energy between 0 and 1"
            )
        return float(rank), float(rank)
    if not isinstance(rank, tuple | list | np.ndarray) or getattr(rank, "ndim", 1) == 0:
        return (check_count(rank, "rank", most=min(shape)),) * 2
    if len(rank) != 2 or (symmetric and rank[0] != rank[1]):
        raise InputError(
            f"rank is {rank}: a pair must be (rows, columns), and they must be equal if U = V"
        )
    return check_count(rank[0], "rank[0]", most=shape[0]), check_count(
        rank[1], "rank[1]", most=shape[1]
    )


@dataclass(frozen=True)
class _TermFunction:
    """The user's function of one matrix's singular values, applied to a chunk's, which are columns."""

    function: ArrayFunction

    def __call__(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(
            all="ignore"
        ):  # it also sees the zeros, whose terms are dropped
            if isinstance(self.function, np.ufunc):
                terms = np.asarray(self.function(values))
            else:  # one matrix at a time, or `s / s.max()` would depend on the chunks
                terms = np.array(
                    [self.function(column) for column in values.T.copy()]
                ).T
        if terms.shape != values.shape or terms.dtype.kind not in "biuf":
            raise InputError(
                f"the function p must return one real number for each of {len(values)} singular values"
            )
        terms = np.where(values > 0, terms, 0.0)
        if (wrong := ~(np.isfinite(terms) & (terms >= 0))).any():
            raise InputError(
                f"the function p gives {terms[wrong][0]:g} for the singular value {values[wrong][0]:g}: "
                "it must give finite values of zero or more"
            )
        return terms
