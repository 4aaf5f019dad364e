"""The codec's probabilities, in integers, and the encoder's rate-distortion choices.

`labels` is (2, blocks + 1): each block's class, and its end, which counts its values up
to the last that is not zero. The extra last column stands for a missing neighbour. A
block's history is a few facts about its neighbours, followed by the sizes of its own
values.
"""

import math

import numpy as np

from commonsvd.kernels.cpu.jit import kernel

# These are a part of the file format.
# The zone of an end, on a roughly geometric scale. 65 is the end of a missing block.
ZONES = np.searchsorted([0, 1, 2, 4, 7, 12, 19, 29, 44, 64], np.arange(66))
ZONE_COUNT = 11
FEATURES = 5  # the table rows that `_label_rows` gives
FACTS = 3  # those of `start_history`
HISTORY = 80  # the facts and 64 sizes, padded to whole SIMD vectors
LEVELS = 64  # of expected size, in quarters of an octave
WEIGHT_BITS = 12  # of fraction, in the weights on a history
LARGEST_SIZE = 4095  # that a history records
SIZE_LIMIT = 1 << 25  # above any coefficient of 16-bit pixels at the finest step
# _ODDS[i] is 2^(22 - i/16), from whole numbers so that every machine agrees.
_POWERS = np.array([round(2 ** (12 - i / 16)) << 10 for i in range(16)])
_ODDS = np.array([_POWERS[i % 16] >> (i // 16) for i in range(22 * 16 + 1)], np.int32)

# The layout of a float32, whose leading bits are a piecewise linear logarithm.
_FRACTION_BITS = 23
_EXPONENT_BIAS = 127
_ONE = _EXPONENT_BIAS << _FRACTION_BITS
_WITHOUT_SIGN = 0x7FFFFFFF

# These only guide the encoder and the training.
_LEARNING_RATE = 4  # Adagrad's largest step, a quarter of a bit
_LEAST_LAST_SIZE = 0.62  # a smaller last value saves less error than its bits cost
_END_SLACK = 0.7  # in squared error; after an end so much worse, few would win
_LARGEST_DROPPED = 2  # a larger value is always worth its bits


@kernel
def _label_rows(
    stage: int, labels: np.ndarray, neighbours: np.ndarray, block: int, rows: np.ndarray
) -> None:
    """The table rows that score a block's class (stage 0) or its end (stage 1)."""
    left = ZONES[labels[1, neighbours[block, 0]]]
    above = ZONES[labels[1, neighbours[block, 1]]]
    rows[0] = left * ZONE_COUNT + above
    if stage == 0:
        for side in range(4):
            rows[1 + side] = labels[0, neighbours[block, side]]
    else:
        above_left = ZONES[labels[1, neighbours[block, 2]]]
        above_right = ZONES[labels[1, neighbours[block, 3]]]
        rows[1] = above_left * ZONE_COUNT + above_right
        rows[2] = labels[0, block]
        rows[3] = labels[0, neighbours[block, 0]]
        rows[4] = labels[0, neighbours[block, 1]]


@kernel
def _odds(scores: np.ndarray, rows: np.ndarray, out: np.ndarray) -> int:
    """Whole numbers in proportion to the probabilities, and their sum.

    This is a softmax of scores in sixteenths of a bit.
    """
    # Unsigned indices need no test for a negative one, so the loops vectorise.
    a = np.uint32(rows[0])
    b = np.uint32(rows[1])
    c = np.uint32(rows[2])
    d = np.uint32(rows[3])
    e = np.uint32(rows[4])
    best = np.int32(-(2**31))
    total = 0
    for i in range(len(out)):
        score = np.int32(
            scores[0, a, i]
            + scores[1, b, i]
            + scores[2, c, i]
            + scores[3, d, i]
            + scores[4, e, i]
        )
        out[i] = score
        best = max(best, score)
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
    """The odds of each class (stage 0) or end (stage 1), from block `start` on."""
    rows = np.empty(FEATURES, np.int64)
    odds = np.empty(out.shape[1], np.int32)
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
    rows = np.empty(FEATURES, np.int64)
    slope = np.empty(scores.shape[2], np.float32)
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
                step = np.float32(_LEARNING_RATE) * slope[i]
                scores[feature, row, i] -= step / np.sqrt(squares[feature, row, i])


@kernel
def start_history(
    labels: np.ndarray, neighbours: np.ndarray, start: int, out: np.ndarray
) -> None:
    """Write each block's facts: a constant, and its neighbours' ends, also squared."""
    for row in range(len(out)):
        block = start + row
        left = min(labels[1, neighbours[block, 0]], 64)
        above = min(labels[1, neighbours[block, 1]], 64)
        busy = left + above
        # The shifts bring both to at most 32, which is like a size.
        out[row, 0] = 2
        out[row, 1] = (busy + 3) >> 2
        out[row, 2] = (busy * busy) >> 9


@kernel(inline="always")
def _expected(
    weights: np.ndarray, kind: int, position: int, history: np.ndarray, row: int
) -> int:
    """The logarithm of a value's expected size, in 16ths of an octave above 2^-6."""
    total = np.int32(0)
    for i in range(HISTORY):
        term = np.int32(weights[position, kind, i]) * np.int32(history[row, i])
        total = np.int32(total + term)
    bits = int(np.float32(max(int(total), 1)).view(np.int32))
    sixteenths = bits >> (_FRACTION_BITS - 4)
    return sixteenths - 16 * (_EXPONENT_BIAS + WEIGHT_BITS - 6)


@kernel(inline="always")
def _context(expected: int, gains: np.ndarray, end: int, position: int) -> int:
    """The table for a value. A block's last cannot be zero, and has its own tables."""
    quarters = (expected + gains[end, position]) >> 2
    level = min(max(quarters, 0), LEVELS - 1)
    first_table = LEVELS if position == end - 1 else 0
    return level + first_table


@kernel
def sort_by_context(
    position: int,
    labels: np.ndarray,
    history: np.ndarray,
    weights: np.ndarray,
    gains: np.ndarray,
    active: np.ndarray,
    blocks: np.ndarray,
    counts: np.ndarray,
) -> int:
    """Keep at the start of `active` the blocks that have a value at `position`.

    `blocks` gets them table by table, by a counting sort, and `counts` the number for
    each table. Returns how many there are.
    """
    kept = 0
    for i in range(len(active)):
        active[kept] = active[i]
        kept += labels[1, active[i]] > position
    contexts = np.empty(kept, np.uint8)
    places = np.empty(2 * LEVELS, np.int64)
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
def rough_costs(
    coefficients: np.ndarray, entry: np.ndarray, slope: float, out: np.ndarray
) -> None:
    """Add a quick cost for every class to `out`.

    Each coefficient is dropped, or pays `entry`, and `slope` for each octave above one.
    """
    bits = coefficients.view(np.int32)
    factor = np.float32(slope / 2**_FRACTION_BITS)
    for row in range(len(out)):
        for position in range(64):
            for kind in range(out.shape[1]):
                magnitude = bits[row, position, kind] & _WITHOUT_SIGN
                logarithm = np.float32(max(np.int32(magnitude - _ONE), np.int32(0)))
                value = coefficients[row, position, kind]
                price = entry[position, kind] + factor * logarithm
                out[row, kind] += min(value * value, price)


@kernel
def _quantise(
    exact: np.ndarray,
    kind: int,
    history: np.ndarray,
    row: int,
    weights: np.ndarray,
    gains: np.ndarray,
    prices: np.ndarray,
    sizes: np.ndarray,
    expected: np.ndarray,
) -> int:
    """Round each size up or down, whichever is cheaper after those before it.

    Returns the furthest end to try.
    """
    end = 64
    while end and exact[end - 1] < _LEAST_LAST_SIZE:
        end -= 1
    for position in range(end):
        expected[position] = _expected(weights, kind, position, history, row)
        if exact[position] < SIZE_LIMIT - 1:
            size = int(exact[position] + 0.5)
        else:
            size = SIZE_LIMIT - 1
        # The last value may not become zero.
        if 0 < size <= LARGEST_SIZE and (size > 1 or position < end - 1):
            context = _context(expected[position], gains, end, position)
            added_error = 2 * (exact[position] - size) + 1
            saving = prices[context, size] - prices[context, size - 1]
            if added_error < saving:
                size -= 1
        sizes[position] = size
        history[row, FACTS + position] = min(size, LARGEST_SIZE)
    return end


@kernel
def _best_end(
    exact: np.ndarray,
    sizes: np.ndarray,
    expected: np.ndarray,
    furthest: int,
    odds: np.ndarray,
    gains: np.ndarray,
    prices: np.ndarray,
    bit: float,
) -> tuple[int, float]:
    """Drop trailing values while that nearly pays. Returns the end and its cost."""
    error = 0.0
    best = math.inf
    best_end = 0
    for position in range(64):
        size = sizes[position] if position < furthest else 0
        error += (exact[position] - size) ** 2
    for end in range(furthest, -1, -1):
        if end and not sizes[end - 1]:
            continue
        cost = error - bit * math.log2(odds[end])
        for position in range(end):
            context = _context(expected[position], gains, end, position)
            cost += prices[context, min(sizes[position], LARGEST_SIZE)]
        if cost < best:
            best = cost
            best_end = end
        if end == 0 or cost > best + _END_SLACK or sizes[end - 1] > _LARGEST_DROPPED:
            break
        error += exact[end - 1] ** 2 - (exact[end - 1] - sizes[end - 1]) ** 2
    return best_end, best


@kernel
def choose(
    coefficients: np.ndarray,
    shortlist: np.ndarray,
    class_costs: np.ndarray,
    start: int,
    neighbours: np.ndarray,
    history: np.ndarray,
    end_scores: np.ndarray,
    weights: np.ndarray,
    gains: np.ndarray,
    prices: np.ndarray,
    bit: float,
    labels: np.ndarray,
    values: np.ndarray,
) -> None:
    """Give each block the class of its shortlist, and the values, that cost least.

    The cost is the squared error + `bit` × bits.
    """
    rows = np.empty(FEATURES, np.int64)
    odds = np.empty(65, np.int32)
    exact = np.empty(64)
    sizes = np.empty(64, np.int64)
    expected = np.empty(64, np.int64)
    for row in range(len(shortlist)):
        block = start + row
        best = math.inf
        best_kind = 0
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
                best = cost
                best_kind = kind
                labels[1, block] = end
                for position in range(64):
                    size = sizes[position] if position < end else 0
                    positive = coefficients[row, position, kind] > 0
                    values[block, position] = size if positive else -size
        labels[0, block] = best_kind
