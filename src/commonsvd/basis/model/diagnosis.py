"""What a fit found out about itself, and the summary that prints it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from commonsvd.basis.model.scatter import Scatter

_NAMED = 12
_OUTLIER = 10  # times the mean of the other matrices


@dataclass(frozen=True)
class SideDiagnosis:
    """The spectrum of L or of R.

    Attributes:
        shares: Each eigenvalue over the trace.
        rank: How many vectors were kept.
        ties: Ranges (start, stop) of kept vectors whose eigenvalues are equal.
        open_ties: Those parts of them that the second sum did not order, or could not be made to.
        unresolved: How many of the kept vectors have eigenvalues that are rounding.
    """

    shares: np.ndarray
    rank: int
    ties: list[tuple[int, int]]
    open_ties: list[tuple[int, int]]
    unresolved: int

    def truncated(self, rank: int) -> "SideDiagnosis":
        ties = [tie for tie in self.ties if tie[0] < rank]
        open_ties = [tie for tie in self.open_ties if tie[0] < rank]
        return SideDiagnosis(
            self.shares,
            rank,
            ties,
            open_ties,
            max(0, self.unresolved - (self.rank - rank)),
        )

    @property
    def gaps(self) -> np.ndarray:
        """(λᵢ − λᵢ₊₁)/λᵢ after each kept, resolved vector. A small gap means that the two vectors mix easily."""
        shares = self.shares[: self.rank - self.unresolved + 1]
        return 1 - shares[1:] / shares[:-1]

    def describe_ties(self) -> str:
        outcome = (
            f"{_ranges(self.open_ties)} not resolved"
            if self.open_ties
            else "resolved by a second sum"
        )
        return f"vectors {_ranges(self.ties)}; {outcome}"

    def describe(self) -> dict[str, Any]:
        facts: dict[str, Any] = {}
        if len(gaps := self.gaps):
            facts["gaps"] = gaps
        if self.ties:
            facts["ties"] = self.describe_ties()
        if self.unresolved:
            facts["unresolved"] = (
                f"the last {self.unresolved} vectors: their eigenvalues are below rounding"
            )
        return facts


@dataclass(frozen=True)
class Diagnosis:
    """How well the set determines its basis.

    Attributes:
        count: The number of matrices with a positive weight.
        p: The power used, or None for a function.
        dominant: Index to share of the trace, for the few matrices that outweigh the rest.
    """

    count: int
    p: float | None
    left: SideDiagnosis
    right: SideDiagnosis
    dominant: dict[int, float]

    def truncated(self, rows: int, columns: int) -> "Diagnosis":
        return replace(
            self, left=self.left.truncated(rows), right=self.right.truncated(columns)
        )

    def describe_dominant(self) -> str:
        named = ", ".join(
            f"{index} ({share:.0%})"
            for index, share in list(self.dominant.items())[:_NAMED]
        )
        more = (
            f" and {len(self.dominant) - _NAMED} more"
            if len(self.dominant) > _NAMED
            else ""
        )
        return (
            f"matrices {named}{more}; normalize='unit' gives every matrix an equal say"
        )


def _ranges(ranges: list[tuple[int, int]]) -> str:
    return ", ".join(f"{start}-{stop - 1}" for start, stop in ranges)


def dominant_matrices(scatter: Scatter) -> dict[int, float]:
    """The few matrices that each far outweigh the rest's mean, if together they hold a quarter of the trace."""
    trace = scatter.trace
    ranked = sorted(scatter.heavy.items(), key=lambda pair: (-pair[1], pair[0]))[
        : max(1, scatter.count // 4)
    ]
    held, count = 0.0, 0
    for place, (_, part) in enumerate(ranked[: scatter.count - 1], 1):
        held += part
        if (
            part > _OUTLIER * (trace - held) / (scatter.count - place)
            and held > trace / 4
        ):
            count = place
    return {index: part / trace for index, part in ranked[:count]}
