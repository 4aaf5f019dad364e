"""The codec's probabilities, in integer arithmetic, and the encoder's choices by rate and distortion.

`labels` is (2, blocks + 1): each block's class, and its end, which counts its values up to the last that is not zero.
The extra last column stands for a missing neighbour. A block's history is a few facts about its neighbours, followed
by the sizes of its own values.
"""

import math

import numpy as np

from commonsvd.kernels.cpu.jit import kernel

ZONES = np.searchsorted(
    [0, 1, 2, 4, 7, 12, 19, 29, 44, 64], np.arange(66)
)  # of an end; 65 is a missing block
ZONE_COUNT = 11
FEATURES = 5
FACTS, HISTORY = 3, 80
LEVELS = 64
WEIGHT_BITS = 12
LARGEST_SIZE = 4095  # that a history records
SIZE_LIMIT = 1 << 25
_POWERS = np.array([round(2 ** (12 - i / 16)) << 10 for i in range(16)])
_ODDS = np.array(
    [_POWERS[i % 16] >> (i // 16) for i in range(22 * 16 + 1)], np.int32
)  # 2^(22 - i/16)


@kernel
def _label_rows(
    stage: int, labels: np.ndarray, neighbours: np.ndarray, block: int, rows: np.ndarray
) -> None:
    """The table rows whose sum scores a block's class (stage 0) or its end (stage 1)."""
    left, above = (
        ZONES[labels[1, neighbours[block, 0]]],
        ZONES[labels[1, neighbours[block, 1]]],
    )
    rows[0] = left * ZONE_COUNT + above
    if stage == 0:
        for side in range(4):
            rows[1 + side] = labels[0, neighbours[block, side]]
    else:
        rows[1] = (
            ZONES[labels[1, neighbours[block, 2]]] * ZONE_COUNT
            + ZONES[labels[1, neighbours[block, 3]]]
        )
        rows[2] = labels[0, block]
        rows[3], rows[4] = (
            labels[0, neighbours[block, 0]],
            labels[0, neighbours[block, 1]],
        )


@kernel
def _odds(scores: np.ndarray, rows: np.ndarray, out: np.ndarray) -> int:
    """Whole numbers in proportion to the probabilities, and their sum. Scores are in sixteenths of a bit."""
    a, b, c, d, e = (
        np.uint32(rows[0]),
        np.uint32(rows[1]),
        np.uint32(rows[2]),
        np.uint32(rows[3]),
        np.uint32(rows[4]),
    )
    best, total = np.int32(-(2**31)), 0
    for i in range(len(out)):
        score = np.int32(
            scores[0, a, i]
            + scores[1, b, i]
            + scores[2, c, i]
            + scores[3, d, i]
            + scores[4, e, i]
        )
        out[i], best = score, max(best, score)
    for i in range(len(out)):
        out[i] = _ODDS[np.uint32(min(best - out[i], len(_ODDS) - 1))]
        total += out[i]
    return total


@kernel
def label_odds(
    stage: int,
    labels: np.ndarray,
    neighbours: np.ndarray,
    start: int,
    scores: np.ndarray,
    out: np.ndarray,
) -> None:
    rows, odds = np.empty(FEATURES, np.int64), np.empty(out.shape[1], np.int32)
    for row in range(len(out)):
        _label_rows(stage, labels, neighbours, start + row, rows)
        _odds(scores, rows, odds)
        for i in range(len(odds)):
            out[row, i] = odds[i]


@kernel
def learn_scores(
    stage: int,
    labels: np.ndarray,
    neighbours: np.ndarray,
    order: np.ndarray,
    scores: np.ndarray,
    squares: np.ndarray,
) -> None:
    """One pass of Adagrad on the labels' code length. `scores` is float32 here."""
    rows, slope = np.empty(FEATURES, np.int64), np.empty(scores.shape[2], np.float32)
    odds = np.empty(len(slope), np.int32)
    for block in order:
        _label_rows(stage, labels, neighbours, block, rows)
        share = np.float32(1 / _odds(scores, rows, odds))
        for i in range(len(slope)):
            slope[i] = np.float32(odds[i]) * share
        slope[labels[stage, block]] -= 1
        for feature in range(FEATURES):
            row = rows[feature]
            for i in range(len(slope)):
                squares[feature, row, i] += slope[i] * slope[i]
                scores[feature, row, i] -= (
                    np.float32(4) * slope[i] / np.sqrt(squares[feature, row, i])
                )


@kernel
def start_history(
    labels: np.ndarray, neighbours: np.ndarray, start: int, out: np.ndarray
) -> None:
    for row in range(len(out)):
        block = start + row
        busy = min(labels[1, neighbours[block, 0]], 64) + min(
            labels[1, neighbours[block, 1]], 64
        )
        out[row, 0], out[row, 1], out[row, 2] = 2, (busy + 3) >> 2, (busy * busy) >> 9


@kernel(inline="always")
def _expected(
    weights: np.ndarray, kind: int, position: int, history: np.ndarray, row: int
) -> int:
    """The logarithm of a value's expected size, in sixteenths of an octave above 2^-6."""
    total = np.int32(0)
    for i in range(HISTORY):
        total = np.int32(
            total + np.int32(weights[position, kind, i]) * np.int32(history[row, i])
        )
    bits = int(
        np.float32(max(int(total), 1)).view(np.int32)
    )  # a float's leading bits are a piecewise linear logarithm
    return (bits >> 19) - 16 * (127 + WEIGHT_BITS - 6)


@kernel(inline="always")
def _context(expected: int, gains: np.ndarray, end: int, position: int) -> int:
    """The table for a value. The last of a block cannot be zero, and has tables of its own."""
    return min(max((expected + gains[end, position]) >> 2, 0), LEVELS - 1) + (
        LEVELS if position == end - 1 else 0
    )


@kernel
def sort_by_context(
    position: int, labels: np.ndarray, history: np.ndarray, weights: np.ndarray, gains: np.ndarray,
    active: np.ndarray, blocks: np.ndarray, counts: np.ndarray,
) -> int:  # fmt: skip
    """Keep at the start of `active` the blocks that have a value at `position`, and return how many there are.

    `blocks` gets them table by table, and `counts` the number for each table.
    """
    kept = 0
    for i in range(len(active)):
        active[kept] = active[i]
        kept += labels[1, active[i]] > position
    contexts, places = np.empty(kept, np.uint8), np.empty(2 * LEVELS, np.int64)
    for i in range(kept):
        expected = _expected(
            weights, labels[0, active[i]], position, history, active[i]
        )
        contexts[i] = _context(expected, gains, labels[1, active[i]], position)
        counts[contexts[i]] += 1
    place = 0
    for context in range(2 * LEVELS):
        places[context] = place
        place += counts[context]
    for i in range(kept):
        blocks[places[contexts[i]]] = active[i]
        places[contexts[i]] += 1
    return kept


@kernel
def record(
    position: int,
    blocks: np.ndarray,
    starts: np.ndarray,
    plain: np.ndarray,
    values: np.ndarray,
    history: np.ndarray,
) -> None:
    """Store decoded values, given where their tokens start and their plain bits, of which the last is the sign."""
    for i in range(len(blocks)):
        size = starts[i] + (plain[i] >> 1)
        values[blocks[i], position] = size * (1 - 2 * (plain[i] & 1))
        history[blocks[i], FACTS + position] = min(size, LARGEST_SIZE)


@kernel
def rough_costs(
    coefficients: np.ndarray, entry: np.ndarray, slope: float, out: np.ndarray
) -> None:
    """A quick cost for every class: each coefficient is dropped, or pays `entry` and `slope` for each octave."""
    sizes, factor = coefficients.view(np.int32), np.float32(slope / 2**23)
    for row in range(len(out)):
        for position in range(64):
            for kind in range(out.shape[1]):
                octaves = np.float32(
                    max(
                        np.int32(
                            (sizes[row, position, kind] & 0x7FFFFFFF) - (127 << 23)
                        ),
                        np.int32(0),
                    )
                )
                value = coefficients[row, position, kind]
                out[row, kind] += min(
                    value * value, entry[position, kind] + factor * octaves
                )


@kernel
def _quantise(
    exact: np.ndarray, kind: int, history: np.ndarray, row: int, weights: np.ndarray, gains: np.ndarray,
    prices: np.ndarray, sizes: np.ndarray, expected: np.ndarray,
) -> int:  # fmt: skip
    """Round each size up or down, whichever is cheaper after those before it. Returns the furthest end to try."""
    end = 64
    while end and exact[end - 1] < 0.62:
        end -= 1
    for position in range(end):
        expected[position] = _expected(weights, kind, position, history, row)
        size = (
            int(exact[position] + 0.5)
            if exact[position] < SIZE_LIMIT - 1
            else SIZE_LIMIT - 1
        )
        if 0 < size <= LARGEST_SIZE and (size > 1 or position < end - 1):
            context = _context(expected[position], gains, end, position)
            if (
                2 * (exact[position] - size) + 1
                < prices[context, size] - prices[context, size - 1]
            ):
                size -= 1
        sizes[position] = size
        history[row, FACTS + position] = min(size, LARGEST_SIZE)
    return end


@kernel
def _best_end(
    exact: np.ndarray, sizes: np.ndarray, expected: np.ndarray, furthest: int, odds: np.ndarray, gains: np.ndarray,
    prices: np.ndarray, bit: float,
) -> tuple[int, float]:  # fmt: skip
    """Drop trailing values while that pays, or nearly does. Returns the end and its cost."""
    error, best, best_end = 0.0, math.inf, 0
    for position in range(64):
        error += (
            exact[position] - (sizes[position] if position < furthest else 0)
        ) ** 2
    for end in range(furthest, -1, -1):
        if end and not sizes[end - 1]:
            continue
        cost = error - bit * math.log2(odds[end])
        for position in range(end):
            cost += prices[
                _context(expected[position], gains, end, position),
                min(sizes[position], LARGEST_SIZE),
            ]
        if cost < best:
            best, best_end = cost, end
        if end == 0 or cost > best + 0.7 or sizes[end - 1] > 2:
            break
        error += exact[end - 1] ** 2 - (exact[end - 1] - sizes[end - 1]) ** 2
    return best_end, best


@kernel
def choose(
    coefficients: np.ndarray, shortlist: np.ndarray, class_costs: np.ndarray, start: int, neighbours: np.ndarray,
    history: np.ndarray, end_scores: np.ndarray, weights: np.ndarray, gains: np.ndarray, prices: np.ndarray,
    bit: float, labels: np.ndarray, values: np.ndarray,
) -> None:  # fmt: skip
    """Give each block the class of its shortlist, and the values, with the least squared error + `bit` × bits."""
    rows, odds = np.empty(FEATURES, np.int64), np.empty(65, np.int32)
    exact, sizes, expected = (
        np.empty(64),
        np.empty(64, np.int64),
        np.empty(64, np.int64),
    )
    for row in range(len(shortlist)):
        block, best, best_kind = start + row, math.inf, 0
        for kind in shortlist[row]:
            for position in range(64):
                exact[position] = abs(coefficients[row, position, kind])
            labels[0, block] = kind
            _label_rows(1, labels, neighbours, block, rows)
            total = _odds(end_scores, rows, odds)
            furthest = _quantise(
                exact, kind, history, row, weights, gains, prices, sizes, expected
            )
            end, cost = _best_end(
                exact, sizes, expected, furthest, odds, gains, prices, bit
            )
            cost += class_costs[row, kind] + bit * math.log2(total)
            if cost < best:
                best, best_kind, labels[1, block] = cost, kind, end
                for position in range(64):
                    size = sizes[position] if position < end else 0
                    values[block, position] = (
                        size if coefficients[row, position, kind] > 0 else -size
                    )
        labels[0, block] = best_kind
