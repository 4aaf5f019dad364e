"""What a fit found out about itself, and the summary that prints it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from commonsvd.basis.model.scatter import Scatter

_NAMED = 12  # dominant matrices that the summary lists
_OUTLIER = 10  # times the mean of the other matrices: an order of magnitude


@dataclass(frozen=True)
class SideDiagnosis:
    """The spectrum of L or of R.

    Attributes
    ----------
    shares : ndarray
        Each eigenvalue over the trace.
    rank : int
        How many vectors were kept.
    ties : list of (int, int)
        Ranges (start, stop) of kept vectors whose eigenvalues are equal.
    open_ties : list of (int, int)
        Those parts of them that the second sum did not order, or could not be made to.
    unresolved : int
        How many of the kept vectors have eigenvalues that are rounding.
    """

    shares: np.ndarray
    rank: int
    ties: list[tuple[int, int]]
    open_ties: list[tuple[int, int]]
    unresolved: int

    def truncated(self, rank: int) -> "SideDiagnosis":
        ties = [tie for tie in self.ties if tie[0] < rank]
        open_ties = [tie for tie in self.open_ties if tie[0] < rank]
        dropped = self.rank - rank
        unresolved = max(0, self.unresolved - dropped)
        return SideDiagnosis(self.shares, rank, ties, open_ties, unresolved)

    @property
    def gaps(self) -> np.ndarray:
        """(λᵢ − λᵢ₊₁)/λᵢ after each kept, resolved vector.

        A small gap means that the two vectors mix easily.
        """
        shares = self.shares[: self.rank - self.unresolved + 1]
        return 1 - shares[1:] / shares[:-1]

    def describe_ties(self) -> str:
        outcome = "resolved by a second sum"
        if self.open_ties:
            outcome = f"{_ranges(self.open_ties)} not resolved"
        return f"vectors {_ranges(self.ties)}; {outcome}"

    def describe(self) -> dict[str, Any]:
        facts: dict[str, Any] = {}
        gaps = self.gaps
        if len(gaps):
            facts["gaps"] = gaps
        if self.ties:
            facts["ties"] = self.describe_ties()
        if self.unresolved:
            facts["unresolved"] = (
                f"the last {self.unresolved} vectors: "
                "their eigenvalues are below rounding"
            )
        return facts


@dataclass(frozen=True)
class Diagnosis:
    """How well the set determines its basis.

    Attributes
    ----------
    count : int
        The number of matrices with a positive weight.
    p : float or None
        The power used, or None for a function.
    left, right : SideDiagnosis
        The spectra of L and R. A side without vectors has None.
    dominant : dict of int to float
        Index to share of the trace, for the few matrices that outweigh the rest.
    """

    count: int
    p: float | None
    left: SideDiagnosis
    right: SideDiagnosis
    dominant: dict[int, float]

    def truncated(self, rows: int, columns: int) -> "Diagnosis":
        left = self.left and self.left.truncated(rows)
        right = self.right and self.right.truncated(columns)
        return replace(self, left=left, right=right)

    def describe_dominant(self) -> str:
        listed = list(self.dominant.items())[:_NAMED]
        names = ", ".join(f"{index} ({share:.0%})" for index, share in listed)
        if len(self.dominant) > _NAMED:
            names += f" and {len(self.dominant) - _NAMED} more"
        return f"matrices {names}; normalize='unit' gives every matrix an equal say"


def _ranges(ranges: list[tuple[int, int]]) -> str:
    return ", ".join(f"{start}-{stop - 1}" for start, stop in ranges)


def dominant_matrices(scatter: Scatter) -> dict[int, float]:
    """The few matrices that each far outweigh the mean of the rest.

    They are at most a quarter of the set, and hold over a quarter of the trace.
    """
    trace = scatter.trace
    ranked = sorted(scatter.heavy.items(), key=lambda pair: (-pair[1], pair[0]))
    most = min(max(1, scatter.count // 4), scatter.count - 1)
    held = 0.0
    count = 0
    for place, (_, part) in enumerate(ranked[:most], 1):
        held += part
        outlying = _OUTLIER * (trace - held) / (scatter.count - place)
        if part > outlying and held > trace / 4:
            count = place
    return {index: part / trace for index, part in ranked[:count]}
