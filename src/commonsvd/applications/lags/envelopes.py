"""Complex demodulation: a series' amplitude and phase at one frequency, over time."""

from typing import Any

import numpy as np

from commonsvd.engine.threads import parallel_map

_PIECE = 1 << 15  # samples that one thread takes at a time
_PADDING = 4  # frequencies tried for each cycle in the series; a parabola does the rest
_LEAST_ON = 0.25  # of the series; a shorter stretch may be one ring of a resonance
_LOUDER = 2  # the noise's power in that stretch over the rest, which chance seldom is
_GATE_ROUNDS = 3  # of choosing the stretch for an amplitude, and the amplitude for it
_FIRST_GUESS = 1.5  # times the mean amplitude: as if on for two thirds of the time


def demodulate(
    functions: Any, mixes: np.ndarray, frequencies: np.ndarray, block: int
) -> np.ndarray:
    """The envelopes of each frequency's row of `mixes`, and of the first function.

    Frequencies are in cycles a sample, and each value is a sum over `block` samples.
    The shape is (2, frequencies, blocks).
    """
    count = len(functions) // block
    step = min(count, max(1, _PIECE // block))
    within = _phasors(frequencies, np.arange(block)).view(np.float32)
    across = _phasors(frequencies, block * np.arange(step))
    # Each weight twice, for the real and the imaginary part.
    weights = np.repeat(mixes.T, 2, axis=1).astype(np.float32)

    def sums(first: int) -> np.ndarray:
        last = min(first + step, count)
        values = functions.between(first * block, last * block)
        values = values[: len(weights)].astype(np.float32)
        products = values.reshape(-1, block) @ within
        products = products.reshape(len(values), last - first, -1)
        mixed = np.einsum("fbp,fp->bp", products, weights)
        pair = np.stack([mixed, products[0]]).view(np.complex64)
        at_start = _phasors(frequencies, np.array([first * block]))
        return pair * across[: last - first] * at_start

    return np.hstack(parallel_map(sums, range(0, count, step))).transpose(0, 2, 1)


def _phasors(frequencies: np.ndarray, times: np.ndarray) -> np.ndarray:
    """exp(−2πi·f·t), with a row for each time.

    Whole cycles are taken off first, so single precision is enough.
    """
    cycles = np.outer(times, frequencies)
    angles = (2 * np.pi * (np.rint(cycles) - cycles)).astype(np.float32)
    parts = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    return parts.view(np.complex64)[..., 0]


def centre(
    envelopes: np.ndarray, reach: float, on: Any = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Each row, retuned to its strongest frequency and turned to phase zero.

    Also those frequencies, which lie within `reach` and are in cycles over the whole
    row. Only the values that the mask `on` marks are consulted.
    """
    count = envelopes.shape[1]
    farthest = max(1, int(_PADDING * reach))
    tried = np.arange(-farthest - 1, farthest + 2)
    transform = np.fft.fft(envelopes * on, _PADDING * count)
    sizes = np.abs(transform.take(tried, axis=1, mode="wrap"))

    # The vertex of a parabola through the highest three.
    best = sizes[:, 1:-1].argmax(axis=1) + 1
    three = best[:, None] + np.arange(-1, 2)
    before, top, after = np.take_along_axis(sizes, three, axis=1).T
    slope = after - before
    # At the end of the reach the top may not be the highest: then it is the slope.
    curvature = np.maximum(2 * top - before - after, np.abs(slope))
    vertex = slope / (2 * curvature + np.finfo(np.float32).tiny)
    shifts = (tried[best] + vertex) / _PADDING

    retuned = envelopes * _phasors(np.arange(count) / count, shifts).astype(complex)
    phases = np.angle((retuned * on).sum(axis=1, keepdims=True))
    return retuned * np.exp(-1j * phases), shifts


def filled_in(envelopes: np.ndarray) -> np.ndarray:
    """Centred rows in which a line that is on for one stretch lasts throughout.

    It keeps its energy.
    """
    amplitudes = _FIRST_GUESS * envelopes.real.mean(axis=1, keepdims=True)
    for _ in range(_GATE_ROUNDS):
        on = _best_stretch(envelopes.real - amplitudes / 2)
        envelopes = centre(envelopes, 1, on)[0]
        amplitudes = envelopes.real.mean(axis=1, keepdims=True, where=on)

    shares = on.sum(axis=1, keepdims=True) / envelopes.shape[1]
    noise = envelopes - amplitudes * on
    power = np.abs(noise) ** 2
    inside = power.sum(axis=1, keepdims=True, where=on)
    outside = power.sum(axis=1, keepdims=True, where=~on)
    # Noise that comes on with the line may be a resonance, whose ordinates are then
    # fewer than they seem.
    even_noise = inside * (1 - shares) <= _LOUDER * outside * shares
    lasting = noise + amplitudes * np.sqrt(shares)
    return np.where((shares >= _LEAST_ON) & even_noise, lasting, envelopes)


def _best_stretch(gains: np.ndarray) -> np.ndarray:
    """For each row, a mask of the run with the largest sum."""
    positions = np.arange(gains.shape[1])
    after = np.cumsum(gains, axis=1)
    before = after - gains
    best_ending_here = after - np.minimum.accumulate(before, axis=1)
    last = np.argmax(best_ending_here, axis=1, keepdims=True)
    starts = np.where(positions <= last, before, np.inf)
    first = np.argmin(starts, axis=1, keepdims=True)
    return (first <= positions) & (positions <= last)
