"""Which cue separates which sources.

The cue that promises the least crosstalk goes first. Each group of sources that it
leaves mixed is then offered to the others.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from commonsvd.applications.separation.cues import HOPELESS, Cue, Estimate, mean_level
from commonsvd.basis.model.rotations import nearest_orthogonal
from commonsvd.basis.refine.driver import Run
from commonsvd.basis.refine.joint_ties import Ties
from commonsvd.basis.refine.search import Search
from commonsvd.engine.thresholds import JADE_LAST_RESORT_SOURCES, JADE_UNASKED_SOURCES

_MIXED = (1e-1, 1e-2, 1e-3, 1e-4)  # crosstalk that joins a group, the worst first
_CLEARLY_LESS = math.log(2)  # 3 dB, which is more than the predictions are off


@dataclass
class Choice:
    """An estimate, with the name of the cue that settled each source."""

    filters: np.ndarray
    crosstalk: np.ndarray
    methods: np.ndarray
    runs: list[Run]

    def adopt(self, group: list[int], name: str, better: Estimate) -> None:
        self.filters[group] = better.filters
        self.methods[group] = name
        # Any of the new sources may be made of the one that leaked most.
        self.crosstalk[group] = self.crosstalk[group].max(axis=0)
        self.crosstalk[:, group] = self.crosstalk[group].T
        self.crosstalk[np.ix_(group, group)] = better.crosstalk
        self.runs.append(better.run)


def linked_groups(links: np.ndarray) -> Ties:
    """The connected groups of two or more."""
    reach = links | np.eye(len(links), dtype=bool)
    for _ in range(len(links).bit_length()):
        reach = reach.astype(float) @ reach > 0
    groups = {tuple(np.flatnonzero(row).tolist()) for row in reach}
    return tuple(sorted(group for group in groups if len(group) > 1))


def _best(
    cues: Sequence[Cue], rows: np.ndarray, search: Search, most_for_jade: int
) -> tuple[str, Estimate]:
    if len(cues) > 1 and len(rows) > most_for_jade:
        cues = [cue for cue in cues if cue.name != "distribution"]
    found = [(cue.name, cue.estimate(rows, search)) for cue in cues]
    return min(found, key=lambda named: mean_level(named[1].crosstalk))


def _mixed_groups(choice: Choice) -> Iterator[list[int]]:
    """Each group once, short of the whole. They follow the choice as it changes."""
    seen = {tuple(range(len(choice.filters)))}
    for least in _MIXED:
        while groups := set(linked_groups(choice.crosstalk >= least)) - seen:
            seen.add(min(groups))
            yield list(min(groups))


def choose(cues: Sequence[Cue], side: int, search: Search) -> Choice:
    name, first = _best(cues, np.eye(side), search, JADE_UNASKED_SOURCES)
    methods = np.full(side, name, object)
    choice = Choice(first.filters, first.crosstalk, methods, [first.run])
    if len(cues) == 1:
        return choice

    def offer(group: list[int], others: list[Cue]) -> None:
        present = mean_level(choice.crosstalk[np.ix_(group, group)])
        most = JADE_LAST_RESORT_SOURCES if present > HOPELESS else JADE_UNASKED_SOURCES
        name, other = _best(
            others, nearest_orthogonal(choice.filters[group]), search, most
        )
        if mean_level(other.crosstalk) < present - _CLEARLY_LESS:
            choice.adopt(group, name, other)

    was_left_out = JADE_UNASKED_SOURCES < side <= JADE_LAST_RESORT_SOURCES
    if was_left_out and mean_level(choice.crosstalk) > HOPELESS:
        offer(list(range(side)), [cue for cue in cues if cue.name == "distribution"])
    for group in _mixed_groups(choice):
        used = set(choice.methods[group])
        offer(group, [cue for cue in cues if {cue.name} != used])
    return choice
