"""The options of the common SVD, checked once, and the types of public options."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, TypeAlias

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
from commonsvd.types import Data

ArrayFunction: TypeAlias = Callable[[Any], Any]
NormalizationName: TypeAlias = Literal["rc", "margins", "correspondence", "unit"]
ObjectiveName: TypeAlias = Literal["l4", "l1", "diagonal", "energy"]

Rank: TypeAlias = int | float | tuple[int | None, int | None] | None
RankOption: TypeAlias = Rank | Literal["auto"]
Side: TypeAlias = Literal["both", "left", "right"]
PowerOption: TypeAlias = float | Literal["auto"] | ArrayFunction
NormalizeOption: TypeAlias = NormalizationName | ArrayFunction | None
WhitenOption: TypeAlias = bool | tuple[Data, Data] | list[Any]
CountOption: TypeAlias = int | Literal["auto"] | None  # n_starts and max_samples

_SIDES = {"both": None, "left": 0, "right": 1}


@dataclass(frozen=True)
class Recipe:
    """The options of `csvd` as the user gave them. `check` vouches for them."""

    p: float | str | ArrayFunction = 1.0
    q: float = 1.0
    rank: RankOption = None
    normalize: str | ArrayFunction | None = None
    center: bool = False
    whiten: Any = False
    symmetric: bool = False
    side: str = "both"
    robust: bool = False

    def check(self, shape: tuple[int, ...]) -> None:
        """Raise `InputError` unless the options suit matrices of this shape."""
        automatic = isinstance(self.p, str) and self.p == "auto"
        if not callable(self.p) and not automatic:
            check_positive(self.p, "p")
        check_positive(self.q, "q")
        if not callable(self.normalize):
            check_choice(self.normalize, "normalize", [None, *NORMALIZATIONS])
        check_flag(self.center, "center")
        check_flag(self.symmetric, "symmetric")
        check_flag(self.robust, "robust")
        if self.symmetric and self.only_side is not None:
            raise InputError(
                f"symmetric=True joins both sides, and side is {self.side!r}: "
                "leave one of them out"
            )
        if self.symmetric and shape[0] != shape[1]:
            raise InputError(
                "symmetric=True needs square matrices, "
                f"and these are {shape[0]}×{shape[1]}"
            )
        if not self.chooses_rank:
            self.ranks(shape)

    def ranks(self, shape: tuple[int, ...]) -> tuple[Any, Any]:
        """As `check_ranks`. For one side, both entries are that side's rank."""
        side = self.only_side
        if side is None:
            return check_ranks(self.rank, shape, self.symmetric)
        rank: Any = self.rank
        if _is_pair(rank) and len(rank) == 2:
            if rank[1 - side] is not None:
                raise InputError(
                    f"rank is {rank}, and side={self.side!r} finds one basis: "
                    "pass one count"
                )
            rank = rank[side]
        return check_ranks(rank, (shape[side],))

    @property
    def chooses_rank(self) -> bool:
        return isinstance(self.rank, str) and self.rank == "auto"

    @property
    def only_side(self) -> int | None:
        """0 if only U is wanted, 1 if only V, and None for both."""
        return _SIDES[check_choice(self.side, "side", _SIDES)]

    @property
    def shared_side(self) -> int | None:
        """`only_side`, unless an option needs matrices that agree on both."""
        return None if self.center or self.whitens else self.only_side

    @property
    def whitens(self) -> bool:
        return self.whitens_by_mean or _is_pair(self.whiten)

    @property
    def sums_to_solve(self) -> list[list[int]]:
        """For each eigenproblem, the sides whose sums it joins."""
        if self.symmetric:
            return [[0, 1]]
        return [[0], [1]] if self.only_side is None else [[self.only_side]]

    @property
    def sees_shapes(self) -> bool:
        """Whether rows of zeros added to a matrix could change its terms."""
        has_function = callable(self.p) or callable(self.normalize)
        return has_function or self.normalize == "correspondence"

    @property
    def whitens_by_mean(self) -> bool:
        return isinstance(self.whiten, bool | np.bool_) and bool(self.whiten)

    @property
    def second_pass(self) -> str | None:
        """The option, if any, that must see the whole set before the sums begin."""
        if self.robust:
            return "robust=True"
        if self.chooses_rank:
            return 'rank="auto"'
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
        return _as_share(self.rank)

    @property
    def sums_energy(self) -> bool:
        """Whether the trace of L is the set's energy."""
        return self.p == 1 and self.q == 1 and self.normalize is None

    @property
    def power(self) -> Power:
        """`p` in the form that the kernels take."""
        if callable(self.p):
            return _TermFunction(self.p)
        return float(self.p)


def _as_share(rank: Any) -> float | None:
    if isinstance(rank, Real) and not isinstance(rank, Integral):
        return float(rank)
    return None


def _is_pair(value: Any) -> bool:
    is_sequence = isinstance(value, tuple | list | np.ndarray)
    return is_sequence and getattr(value, "ndim", 1) > 0


def check_ranks(
    rank: Any, shape: tuple[int, ...], symmetric: bool = False
) -> tuple[Any, Any]:
    """The rank of each side: a count, a share of the energy, or None for all."""
    if rank is None:
        return None, None

    share = _as_share(rank)
    if share is not None:
        if not 0 < share <= 1:
            raise InputError(
                f"rank is {rank}: pass a whole number, a pair, "
                "or a share of the energy between 0 and 1"
            )
        return share, share

    if not _is_pair(rank):
        count = check_count(rank, "rank", most=min(shape))
        return count, count

    if len(rank) != 2 or (symmetric and rank[0] != rank[1]):
        raise InputError(
            f"rank is {rank}: a pair must be (rows, columns), "
            "and they must be equal if U = V"
        )
    rows, columns = rank
    if rows is not None:
        rows = check_count(rows, "rank[0]", most=shape[0])
    if columns is not None:
        columns = check_count(columns, "rank[1]", most=shape[1])
    return rows, columns


@dataclass(frozen=True)
class _TermFunction:
    """The user's function of one matrix's singular values, applied to a chunk's.

    Each column of the values belongs to one matrix.
    """

    function: ArrayFunction

    def __call__(self, values: np.ndarray) -> np.ndarray:
        # The function also sees the zeros, whose terms are dropped.
        with np.errstate(all="ignore"):
            terms = self._by_matrix(values)
        if terms.shape != values.shape or terms.dtype.kind not in "biuf":
            raise InputError(
                "the function p must return one real number "
                f"for each of {len(values)} singular values"
            )
        terms = np.where(values > 0, terms, 0.0)
        wrong = ~(np.isfinite(terms) & (terms >= 0))
        if wrong.any():
            raise InputError(
                f"the function p gives {terms[wrong][0]:g} "
                f"for the singular value {values[wrong][0]:g}: "
                "it must give finite values of zero or more"
            )
        return terms

    def _by_matrix(self, values: np.ndarray) -> np.ndarray:
        if isinstance(self.function, np.ufunc):
            return np.asarray(self.function(values))
        # One matrix at a time, or `s / s.max()` would depend on the chunks.
        terms = [self.function(column) for column in values.T.copy()]
        return np.array(terms).T
