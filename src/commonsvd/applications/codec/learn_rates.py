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

_PASSES = 3  # over a sample; the next round brings a fresh one
_MEMORY = 0.5  # the share of Adagrad's sums that a round keeps, as the bases move

# The weights that turn a block's history into an expected size.
_START_TOTAL = 0.6  # below one, since sizes fall along a block
_FACT_SHARE = 0.1  # the facts about neighbours are large numbers, and weak evidence
_PRIOR = 1.0  # values' worth of pull towards the weights that all classes share
_GAIN_PRIOR = 5  # values' worth of pull of a gain towards one
_LEAST_WEIGHT = 1e-5  # a multiplicative step could never leave zero
_MOST_WEIGHT = 7  # the most that an int16 holds with `WEIGHT_BITS` of fraction

# The tables of tokens.
_TAIL_POWER = 6.0  # of the guess, whose tail is longer than a geometric one
_LEAST_GUESS = 1e-5  # so that no token costs more than some tens of bits
_GUESS_COUNTS = 50  # tokens' worth of the guess in each table
_TABLE_TOTAL = 2**20  # within the 24 bits of the coder's probabilities


class RateLearner:
    """The probability model in floating point, improved by each sample that it sees."""

    def __init__(self, classes: int, random: np.random.Generator) -> None:
        self.random = random
        self.scores: list[np.ndarray] = []
        for name in ("class_scores", "end_scores"):
            _, shape = shapes(classes)[name]
            self.scores.append(np.zeros(shape, np.float32))
        self.squares = [np.ones_like(scores) for scores in self.scores]

        # At first, a size is expected to be like those just before it.
        distance = np.abs(np.arange(64) - np.arange(-FACTS, 64)[:, None])
        nearness = KNOWN.T / (distance + 2.0)
        nearness[:FACTS] *= _FACT_SHARE
        shared = _START_TOTAL * nearness / nearness.sum(axis=0)
        self.shared = shared.astype(np.float32)
        self.shared[1:FACTS] *= _FACT_SHARE  # the first fact is only a constant
        self.weights = np.tile(self.shared, (classes, 1, 1))
        self.gains = np.ones((65, 64), np.float32)

    def update(self, model: CodecModel, symbols: Symbols) -> CodecModel:
        """`model` with probabilities that suit `symbols`."""
        self._improve_scores(symbols)
        history = history_of(symbols)
        groups = _group_by_class(symbols, history, model.classes)
        for _ in range(_PASSES):
            self._improve_sizes(groups)
        usage = [_usage(known) for known, _ in groups]
        model = dataclasses.replace(
            model,
            class_scores=_whole(self.scores[0]),
            end_scores=_whole(self.scores[1]),
            size_weights=_whole(self.weights.mT[:, KNOWN] * 2**WEIGHT_BITS),
            size_gains=_whole(16 * np.log2(self.gains)),
            usage=np.array(usage, np.float16),
        )
        # The tables come last, because the new weights decide which a value uses.
        frequencies = _frequencies(model, symbols, history)
        return dataclasses.replace(model, frequencies=frequencies)

    def _improve_scores(self, symbols: Symbols) -> None:
        """One pass of Adagrad over the classes (stage 0) and the ends (stage 1)."""
        order = self.random.permutation(len(symbols.values))

        def learn(stage: int) -> None:
            scores = self.scores[stage]
            squares = self.squares[stage]
            squares[:] = 1 + _MEMORY * squares
            learn_scores(
                stage, symbols.labels, symbols.neighbours, order, scores, squares
            )

        parallel_map(learn, (0, 1))

    def _improve_sizes(self, groups: list[tuple[np.ndarray, np.ndarray]]) -> None:
        """One multiplicative step on the likelihood of geometric sizes."""

        def evidence(kind: int) -> tuple[np.ndarray, ...]:
            known, ends = groups[kind]
            return _evidence(known, ends, self.weights[kind], self.gains)

        parts = parallel_map(evidence, range(len(groups)))
        by_weight = np.array([part[0] for part in parts])
        seen, due = (by_weight * self.weights[:, None]).swapaxes(0, 1)

        # What a class has seen little of stays near the weights that all classes
        # share. The tiny terms avoid 0/0 where a weight is not in use.
        exposure = by_weight[:, 1].sum(axis=0)
        self.shared = (seen.sum(axis=0) + self.shared) / (exposure + 1)
        prior_due = _PRIOR * self.weights / (self.shared + 1e-9)
        self.weights *= (seen + _PRIOR) / (due + prior_due + 1e-20)
        bounded = np.clip(self.weights, _LEAST_WEIGHT, _MOST_WEIGHT)
        self.weights = np.where(KNOWN.T, bounded, 0)

        # Half a step, since the weights have moved on the same evidence.
        gain_seen, gain_due = np.sum([part[1] for part in parts], axis=0)
        ratio = (gain_seen + _GAIN_PRIOR) / (gain_due + _GAIN_PRIOR * self.gains)
        self.gains *= np.sqrt(ratio)


def _group_by_class(
    symbols: Symbols, history: np.ndarray, count: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each class, the histories and the ends of its blocks that have values."""
    classes, ends = symbols.labels[:, :-1]
    groups = []
    for kind in range(count):
        rows = np.flatnonzero((classes == kind) & (ends > 0))
        known = history[rows, : FACTS + 64].astype(np.float32)
        groups.append((known, ends[rows]))
    return groups


def _usage(known: np.ndarray) -> np.ndarray:
    """How often each position has a value, with one block's worth of a guess."""
    counts = (known[:, FACTS:] > 0).sum(axis=0)
    guess = 1 / np.arange(1, 65)
    return (counts + guess) / (len(known) + 1)


def _evidence(
    known: np.ndarray, ends: np.ndarray, weights: np.ndarray, gains: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The two sides of the likelihood's gradient, for the weights and for the gains.

    One has the sizes seen and the other those due. They are equal at the optimum.
    """
    gain = gains[ends]
    sizes = known[:, FACTS:].copy()
    sizes[np.arange(len(ends)), ends - 1] -= 1  # the last is at least one
    linear = known @ weights
    expected = linear * gain
    coded = np.arange(64) < ends[:, None]
    precision = coded / (1 + expected)
    sides = np.stack([sizes * precision, expected * precision])
    by_weight = known.T @ (sides / linear)
    one_hot_ends = np.eye(65, dtype=np.float32)[ends]
    return by_weight, one_hot_ends.T @ sides


def _whole(values: np.ndarray) -> np.ndarray:
    largest = np.iinfo(np.int16).max
    return np.clip(np.rint(values), -largest, largest).astype(np.int16)


def _guessed_frequencies() -> np.ndarray:
    """For each table, the tokens of a Pareto distribution with its expected size."""
    # Levels are quarters of an octave above 2^-6.
    means = 2 ** ((np.arange(LEVELS) + 0.5) / 4 - 6)[:, None]
    rates = np.log1p(1 / means)  # those of geometric sizes with these means
    edges = np.stack([TOKEN_STARTS, TOKEN_STARTS + TOKEN_WIDTHS])[:, None]
    survival = (1 + edges * rates / (_TAIL_POWER - 1)) ** -_TAIL_POWER
    guess = survival[0] - survival[1] + _LEAST_GUESS
    # The second half of the tables is for a block's last value, which is not zero.
    return np.vstack([guess, np.roll(guess, 1, axis=1)])


def _frequencies(
    model: CodecModel, symbols: Symbols, history: np.ndarray
) -> np.ndarray:
    """Counted tokens, on top of a long-tailed guess that serves where few were seen."""
    counts = _GUESS_COUNTS * _guessed_frequencies()
    for position, blocks, table_sizes in positions(model, symbols, history):
        tables = np.repeat(np.arange(2 * LEVELS), table_sizes)
        tokens = tokens_of(np.abs(symbols.values[blocks, position]))
        cells = tables * counts.shape[1] + tokens
        counts += np.bincount(cells, minlength=counts.size).reshape(counts.shape)
    shares = counts / counts.sum(axis=1, keepdims=True)
    return np.ceil(shares * _TABLE_TOTAL).astype(np.int32)
