"""A slow decoder that follows docs/compression-format.md, and shares no code with the
package. It checks nothing but the checksums.
"""

import io
import itertools
import math
import struct
import zlib
from collections import Counter

import numpy as np

F = np.float32
SLOTS = 2**24
NEXT = ["02", "57", "13", "64", "20", "46", "31", "75"]
GAIN = 1.149604398860241
LIFTS = (-0.443506852043971, -0.882911075530934, 0.052980118572961, 1.586134342059924)

used = Counter()  # the parts of the format that have been met


class Bytes(io.BytesIO):
    def number(self):
        (byte,) = self.read(1)
        return byte if byte < 128 else byte - 128 + 128 * self.number()

    def real(self):
        return struct.unpack(">d", self.number().to_bytes(8, "little"))[0]

    def block(self):
        return self.read(self.number())


def middle(c):
    c -= 4 * (c >= 36)
    return 2 ** (c // 4) / 64 * (1 + (c % 4 + 0.5) / 4) - 0.75 / 64


def first_weights(odd, c):
    z, left, weights = middle(c), 1.0, []
    for t in range(32):
        onward = 0.5 if t >= 20 else z * z / (z + 0.5) + t / 16
        if t == 0 and c < 36:
            onward = z * (1 + z / (1 + z)) * (1 + 1.5 * odd)
        weights.append(48 * (left / (1 + onward) + 2**-13))
        left = left * onward / (1 + onward)
    return weights


def context(e):
    c = (int(F(e + F(2**-6)).view(np.int32)) >> 21) - 484
    return (c, 0) if c < 36 else (36 + c % 4, min((c - 36) // 4 + 1, 48))


class Coder:
    def __init__(self):
        self.bits, self.tables = {}, {}

    def start(self, block):
        self.words = np.frombuffer(block + bytes(-len(block) % 4), "<u4").tolist()
        self.state = 0
        for _ in self.words[:2]:
            self.state = self.state * 2**32 + self.words.pop()

    def take(self, start, width):
        self.state = self.state // SLOTS * width + self.state % SLOTS - start
        if self.state < 2**32 and self.words:
            self.state = self.state * 2**32 + self.words.pop()

    def plain(self, count):
        result = 0
        for done in range(0, count, 16):
            width = SLOTS >> min(16, count - done)
            value = self.state % SLOTS // width
            self.take(value * width, width)
            result += value << done
        return result

    def bit(self, kind, key):
        z = middle(2 * key) if kind == "segment" else 1
        first = (z / (1 + z), 1 / 16 if kind == "sign" else 1 / 4)
        q, r = self.bits.get((kind, key), first)
        split = SLOTS - math.floor(q * SLOTS)
        bit = self.state % SLOTS >= split
        self.take(*((split, SLOTS - split) if bit else (0, split)))
        q += r * ((1 - 2**-16 if bit else 2**-16) - q)
        self.bits[kind, key] = q, r / (1 + r) if r > 1 / 512 else r
        used[kind] += 1
        return bit

    def count(self, key):
        weights, wait, starts = self.tables.get(key) or (first_weights(*key), 0, None)
        if wait == 0:
            *before, total = itertools.accumulate(weights, initial=0)
            scale = (SLOTS - 32) / total
            starts = [math.floor(b * scale) + t for t, b in enumerate(before)] + [SLOTS]
            wait = min(math.floor(total / 8) + 1, 256)
            if total > 8192:
                weights = [weight / 2 for weight in weights]
                used["halving"] += 1
        token = sum(start <= self.state % SLOTS for start in starts) - 1
        self.take(starts[token], starts[token + 1] - starts[token])
        weights[token] += 1
        self.tables[key] = weights, wait - 1, starts
        if token < 20:
            return token
        used["escape"] += token == 31
        octave = min(self.plain(6), 52) if token == 31 else token - 20
        return 2**octave + self.plain(octave) + 19


def neighbours(place, sides, nearness, parents):
    """The places of earlier rows, with their weights."""

    def moved(*steps):
        found = list(place)
        for axis, step in steps:
            found[axis] += step
        return tuple(found)

    for a, p in enumerate(place):
        for back in range(1, min(p, 3) + 1):
            yield moved((a, -back)), nearness[a] ** back
        if parents[a] and p > 6:
            used["parent"] += 1
            yield moved((a, p // 2 - p)), nearness[a] / 4
        for b, side in itertools.product(range(a + 1, len(place)), (-1, 1)):
            if p and 0 <= place[b] + side < sides[b]:
                yield moved((a, -1), (b, side)), nearness[a] * nearness[b]


def read_row(coder, row, near, above, behind, n, trellis):
    busy = sum(other.any() for other, _ in near)
    if busy <= 1 and not coder.bit("row", busy):
        return
    u = sum(
        (weight * abs(other).astype(F) for other, weight in near), np.zeros(len(row), F)
    )
    u = np.pad(u, 2, "edge")
    s = u[2:-2] + n * (u[1:-3] + u[3:-1]) + n * n * (u[:-4] + u[4:])
    weight = sum((weight for _, weight in near), F(0))
    scale = 1 / (weight * (1 + 2 * n + 2 * n * n) + n / (1 - n)) / (1 + trellis)
    recent, state = F(0), 0
    for start in range(0, len(row), 16):
        e = sum(s[start : start + 16], recent) * scale
        if e < 2 and not coder.bit("segment", context(e)[0] // 2):
            recent = F(0)
            continue
        for i in range(start, min(start + 16, len(row))):
            c, low = context((s[i] + recent) * scale)
            odd = state % 2
            previous = [row[i - back] if i >= back else 0 for back in (1, 2)]
            m = 0
            if low == 0:
                m = coder.count((odd, c))
            elif coder.bit("zero", [previous[0], above[i]].count(0)):
                m = coder.count((odd, c)) * 2**low + coder.plain(low) + 1
            size = max(2 * m - odd, 0) if trellis else m
            state = int(NEXT[state][m % 2]) * trellis
            if size:
                signs = tuple(np.sign([*previous, above[i], behind[i]]))
                row[i] = size if coder.bit("sign", signs) else -size
            recent = n * (recent + F(size))


def read_field(data, shape, parents, trellis):
    field = np.zeros(shape, [np.float32, np.float64][data.number()])
    used[field.dtype.name, trellis] += 1
    nearness = [F(data.number() / 16) for _ in shape]
    places = list(np.ndindex(shape[:-1]))
    blank = np.zeros(shape[-1])
    done = 0
    while done < len(places):
        used["strands"] += done > 0
        origin, end, coder = places[done], len(places) - data.number(), Coder()
        while done < end:
            used["pieces"] += places[done] > origin
            stop = end - data.number()
            coder.start(data.block())
            for place in places[done:stop]:
                listed = neighbours(place, shape, nearness, parents)
                near = [(field[at], weight) for at, weight in listed if at >= origin]
                back = [
                    (*place[:a], p - 1, *place[a + 1 :])
                    for a, p in enumerate(place)
                    if p
                ]
                *_, behind, above = (
                    blank,
                    blank,
                    *(field[at] for at in back if at >= origin),
                )
                read_row(
                    coder, field[place], near, above, behind, nearness[-1], trellis
                )
            assert (coder.state, coder.words) == (0, [])
            done = stop
    return field


def read_integers(data, shape):
    sums = data.number()
    field = read_field(data, shape, [False] * len(shape), False)
    for axis in range(len(shape)):
        if sums >> axis & 1:
            used["sums"] += 1
            field = field.cumsum(axis)
    return field


def undo_axis(x, levels, directions):
    """Along the first axis."""
    real = x.dtype.type
    for k in reversed(range(len(directions))):
        used["reflection"] += 1
        w = directions[k, k:].astype(float)
        norm = math.sqrt(np.cumsum(w * w)[-1])
        if norm:
            divisor = math.sqrt(norm * (norm + abs(w[0])))
            w[0] += -norm if w[0] < 0 else norm
            w = (w / divisor).astype(real).reshape(-1, *[1] * (x.ndim - 1))
            x[k:] -= w * np.cumsum(w * x[k:], axis=0)[-1]
    order = list(range(0, len(x), 2**levels))
    for level in reversed(range(levels)):
        order += range(2**level, len(x), 2 ** (level + 1))
    x[order] = x.copy()
    for level in reversed(range(levels)):
        line = x[:: 2**level]
        line[::2] *= real(1 / GAIN)
        line[1::2] *= real(GAIN)
        for turn, c in enumerate(LIFTS):
            mirrored = np.concatenate([line[1:2], line, line[-2:-1]])
            line[turn % 2 :: 2] += (
                real(c) * (mirrored[:-2] + mirrored[2:])[turn % 2 :: 2]
            )


def read_approximation(data, shape):
    stages, sides = [], shape
    for _ in range(data.number()):
        stage = []
        for length in sides:
            rank, levels = divmod(data.number(), 32)
            stage.append((levels, read_integers(data, (rank, length)) if rank else []))
        stages.append((sides, stage))
        sides = [
            n if len(d) else -(-n // 2**levels)
            for n, (levels, d) in zip(sides, stage, strict=True)
        ]
    used["stages"] += len(stages) > 1
    first = stages[0][1] if stages else [(0, [])] * len(shape)
    field = read_field(
        data, shape, [levels and not len(d) for levels, d in first], True
    )
    for sides, stage in reversed(stages):
        corner = field[tuple(map(slice, sides))]
        for axis in reversed(range(len(shape))):
            undo_axis(np.moveaxis(corner, axis, 0), *stage[axis])
    return field


def read_exact(data, count, shape, dtype):
    if count < math.prod(shape):
        shape = (-(-count // 1024), min(count, 1024))
    part = np.dtype(f"<{'u' if dtype.kind in 'bu' else 'i'}{min(dtype.itemsize, 4)}")
    parts = [read_integers(data, shape) for _ in range(dtype.itemsize // part.itemsize)]
    used["exact", len(parts)] += 1
    return (
        np.stack(parts, -1).astype(part).view(dtype.newbyteorder("<")).ravel()[:count]
    )


def read_tile(data, full_shape, dtype):
    flags, last = data.number(), data.number()
    used.update(flag for flag in (1, 2, 4, 8, 16) if flags & flag)
    used["moved"] += last < len(full_shape) - 1
    moved = np.moveaxis(np.empty(full_shape), last, -1).shape
    shape = tuple(length for length in moved if length > 1) or (1,)
    values, marks = np.zeros(shape), np.zeros(shape)
    if flags == 0:
        used["plain"] += 1
        values = np.frombuffer(data.read(), dtype).reshape(shape)
    if flags & 1:
        low, high, offset = data.real(), data.real(), data.real()
        carrier = F if dtype.itemsize <= 2 or dtype.str[1:] == "f4" else float

        def settle(x):
            x = np.where(x > low, np.where(x < high, x, high), low)
            return (np.rint(x) if flags & 2 else x).astype(carrier).astype(float)

        values += offset
        if flags & 4:
            values = settle(
                offset + data.real() * read_approximation(data, shape).astype(float)
            )
        if flags & 8:
            values = settle(
                values + data.real() * read_integers(data, shape).astype(float)
            )
    values = values.astype(dtype)
    if flags & 16:
        marks = read_integers(data, shape)
        if count := int((marks == 1).sum()):
            values[marks == 1] = read_exact(data, count, shape, dtype)
    return [np.moveaxis(each.reshape(moved), -1, last) for each in (values, marks == 2)]


def decode(content):
    data = Bytes(content)
    magic, checksum = struct.unpack("<4sI", data.read(8))
    header = Bytes(data.block())
    assert (magic, checksum) == (b"\x89CZ\1", zlib.crc32(content[8 : data.tell()]))
    dtype, axes = np.dtype(header.read(3).decode()), header.number()
    shape, tile = ([header.number() for _ in range(axes)] for _ in range(2))
    header.number(), header.real()
    fill = np.frombuffer(header.block(), dtype)
    values, mask = np.empty(shape, dtype), np.empty(shape, bool)
    corners = itertools.product(*map(range, [0] * axes, shape, tile))
    for number, corner in enumerate(corners):
        stored, body = int.from_bytes(data.read(4), "little"), data.block()
        assert stored == zlib.crc32(body, (checksum + number) % 2**32)
        window = tuple(map(slice, corner, np.add(corner, tile)))
        values[window], mask[window] = read_tile(
            Bytes(body), values[window].shape, dtype
        )
    if fill.size == 0:
        return values
    used["mask"] += 1
    values[mask] = fill[0]
    return np.ma.array(values, mask=mask)
