"""Learning the probabilities of the symbols."""

import dataclasses

import numpy as np

from commonsvd.applications.codec.entropy import history_of, positions
from commonsvd.applications.codec.kernels.block_rates import (
    FACTS,
    LEVELS,
    WEIGHT_BITS,
    learn_scores,
)
from commonsvd.applications.codec.layout import Symbols
from commonsvd.applications.codec.model import (
    KNOWN,
    TOKEN_STARTS,
    TOKEN_WIDTHS,
    CodecModel,
    shapes,
    tokens_of,
)
from commonsvd.engine.threads import parallel_map

_PASSES = 3
_PRIOR = 1.0


class RateLearner:
    """The probability model in floating point, improved by each sample that it is shown."""

    def __init__(self, classes: int, random: np.random.Generator) -> None:
        self.random = random
        self.scores = [
            np.zeros(shapes(classes)[name][1], np.float32)
            for name in ("class_scores", "end_scores")
        ]
        self.squares = [np.ones_like(scores) for scores in self.scores]
        distance = np.abs(np.arange(64) - np.arange(-FACTS, 64)[:, None])
        nearness = KNOWN.T / (distance + 2.0)
        nearness[:FACTS] *= 0.1
        self.shared = (0.6 * nearness / nearness.sum(axis=0)).astype(np.float32)
        self.shared[1:FACTS] *= 0.1
        self.weights = np.tile(self.shared, (classes, 1, 1))
        self.gains = np.ones((65, 64), np.float32)

    def update(self, model: CodecModel, symbols: Symbols) -> CodecModel:
        """`model` with probabilities that suit `symbols`."""
        order = self.random.permutation(len(symbols.values))
        for squares in self.squares:
            squares[:] = 1 + 0.5 * squares
        parallel_map(
            lambda i: learn_scores(
                i,
                symbols.labels,
                symbols.neighbours,
                order,
                self.scores[i],
                self.squares[i],
            ),
            (0, 1),
        )
        history = history_of(symbols)
        classes, ends = symbols.labels[:, :-1]
        members = [
            np.flatnonzero((classes == kind) & (ends > 0))
            for kind in range(model.classes)
        ]
        groups = [
            (history[rows, : FACTS + 64].astype(np.float32), ends[rows])
            for rows in members
        ]
        for _ in range(_PASSES):
            self._improve_sizes(groups)
        usage = [
            ((known[:, FACTS:] > 0).sum(axis=0) + 1 / np.arange(1, 65))
            / (len(known) + 1)
            for known, _ in groups
        ]
        model = dataclasses.replace(
            model,
            class_scores=_whole(self.scores[0]),
            end_scores=_whole(self.scores[1]),
            size_weights=_whole(self.weights.mT[:, KNOWN] * 2**WEIGHT_BITS),
            size_gains=_whole(16 * np.log2(self.gains)),
            usage=np.array(usage, np.float16),
        )
        return dataclasses.replace(
            model, frequencies=_frequencies(model, symbols, history)
        )

    def _improve_sizes(self, groups: list[tuple[np.ndarray, np.ndarray]]) -> None:
        """One multiplicative step on the likelihood of sizes that are geometric about their expected value."""
        parts = parallel_map(
            lambda kind: _evidence(*groups[kind], self.weights[kind], self.gains),
            range(len(groups)),
        )
        by_weight, by_gain = (
            np.array([part[0] for part in parts]),
            np.sum([part[1] for part in parts], axis=0),
        )
        seen, due = (by_weight * self.weights[:, None]).swapaxes(0, 1)
        # What a class has seen little of stays near the weights that all classes share.
        self.shared = (seen.sum(axis=0) + self.shared) / (
            by_weight[:, 1].sum(axis=0) + 1
        )
        self.weights *= (seen + _PRIOR) / (
            due + _PRIOR * self.weights / (self.shared + 1e-9) + 1e-20
        )
        self.weights = np.where(KNOWN.T, np.clip(self.weights, 1e-5, 7), 0)
        self.gains *= np.sqrt((by_gain[0] + 5) / (by_gain[1] + 5 * self.gains))


def _evidence(
    known: np.ndarray, ends: np.ndarray, weights: np.ndarray, gains: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The two sides of the likelihood's gradient, for the weights and for the gains. They are equal at the optimum."""
    gain, sizes = gains[ends], known[:, FACTS:].copy()
    sizes[np.arange(len(ends)), ends - 1] -= 1  # the last is at least one
    plain = known @ weights
    trust = (np.arange(64) < ends[:, None]) / (1 + plain * gain)
    sides = np.stack([sizes * trust, plain * gain * trust])
    return known.T @ (sides / plain), np.eye(65, dtype=np.float32)[ends].T @ sides


def _whole(values: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(values), -32767, 32767).astype(np.int16)


def _frequencies(
    model: CodecModel, symbols: Symbols, history: np.ndarray
) -> np.ndarray:
    """Counted tokens, on top of a long-tailed guess that serves where few were seen."""
    means = 2 ** ((np.arange(LEVELS) + 0.5) / 4 - 6)[:, None]
    beyond = (
        1
        + np.stack([TOKEN_STARTS, TOKEN_STARTS + TOKEN_WIDTHS])[:, None]
        * np.log1p(1 / means)
        / 5
    ) ** -6.0
    guess = beyond[0] - beyond[1] + 1e-5
    counts = 50 * np.vstack([guess, np.roll(guess, 1, axis=1)])
    for position, blocks, sizes in positions(model, symbols, history):
        cells = np.repeat(np.arange(2 * LEVELS), sizes) * counts.shape[1]
        cells += tokens_of(np.abs(symbols.values[blocks, position]))
        counts += np.bincount(cells, minlength=counts.size).reshape(counts.shape)
    return np.ceil(counts / counts.sum(axis=1, keepdims=True) * 2**20).astype(np.int32)
