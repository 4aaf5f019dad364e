"""The result of a separation: from channels to sources, and back."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from commonsvd.basis.refine.joint_ties import Ties, describe_ties
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, double, like

UNSEPARATED = "none"  # the method of a source that is tied with all others


@dataclass(frozen=True, eq=False)
class Separation:
    """Sources (x − mean)·filtersᵀ of variance one, the loudest in the channels first.

    Attributes
    ----------
    shares
        Of the recording's variance, for each source.
    methods
        For each source, the method that settled it.
    count
        The number of samples.
    """

    mean: np.ndarray
    filters: np.ndarray
    patterns: np.ndarray
    shares: np.ndarray
    methods: tuple[str, ...]
    ties: Ties
    count: int
    n_iter: int

    @property
    def method(self) -> str:
        """Those that were used, joined by "+"."""
        return "+".join(sorted(set(self.methods) - {UNSEPARATED})) or UNSEPARATED

    def sources(self, signal: Source) -> Array:
        unmix = partial(_mapped, self.mean, self.filters.T, 0 * self.shares)
        return signal.map(unmix, (len(self.filters),))

    def channels(self, sources: Source, exclude: Any = None) -> Array:
        """The signal that these sources make, without those in `exclude`."""
        mixing = self.patterns.T.copy()
        mixing[self.positions(exclude)] = 0
        mix = partial(_mapped, 0 * self.shares, mixing, self.mean)
        return sources.map(mix, (len(self.mean),))

    def without(self, signal: Source, exclude: Any) -> Array:
        """The signal less these sources. What no source accounts for stays in it."""
        positions = np.unique(self.positions(exclude))
        removed = self.patterns[:, positions] @ self.filters[positions]
        kept = np.eye(len(self.mean)) - removed
        clean = partial(_mapped, self.mean, kept.T, self.mean)
        return signal.map(clean, (len(self.mean),))

    def positions(self, exclude: Any, name: str = "exclude") -> np.ndarray:
        """The checked positions of some sources."""
        count = len(self.filters)
        if isinstance(exclude, set | frozenset):
            exclude = sorted(exclude)
        given = np.ravel(() if exclude is None else exclude)
        if given.size == 0:
            return np.empty(0, int)
        if given.dtype.kind not in "iu" or not (
            -count <= given.min() <= given.max() < count
        ):
            raise InputError(
                f"{name} is {exclude!r}: pass positions of sources, 0 to {count - 1}"
            )
        return given % count

    def describe(self, first: int = 0) -> dict[str, Any]:
        """The facts of a summary, with the sources counted from `first`."""
        ties = None
        if self.ties:
            ties = f"{describe_ties(self.ties, first)} cannot be told apart"
        return {
            "samples": self.count,
            "channels": len(self.mean),
            "sources": len(self.filters),
            "separated_by": self.method,
            "ties": ties,
        }


def _mapped(
    before: np.ndarray, matrix: np.ndarray, after: np.ndarray, chunk: Chunk
) -> Array:
    """In double precision, since filters cancel what is loud to find what is faint."""
    X = double(chunk.values)
    return (X - like(before, X)) @ like(matrix, X) + like(after, X)
