"""Complex demodulation: the amplitude and phase of a series at one frequency, as they change with time."""

from typing import Any

import numpy as np

from commonsvd.engine.threads import parallel_map

_PIECE = 1 << 15  # samples that one thread takes at a time
_PADDING = 4  # frequencies tried for each cycle in the series; a parabola does the rest
_LEAST_ON = 0.25  # of the series; a shorter stretch may be one ring of a resonance
_LOUDER = (
    2  # the power of the noise in that stretch over the rest; chance hardly makes it so
)
_GATE_ROUNDS = (
    3  # of choosing the stretch for an amplitude, and the amplitude for that stretch
)


def demodulate(
    functions: Any, mixes: np.ndarray, frequencies: np.ndarray, block: int
) -> np.ndarray:
    """Envelopes of shape (2, frequencies, blocks): of each frequency's row of `mixes`, and of the first function.

    Frequencies are in cycles a sample, and each value is a sum over `block` samples.
    """
    count = len(functions) // block
    step = min(count, max(1, _PIECE // block))
    within = _turns(frequencies, np.arange(block)).view(np.float32)
    across = _turns(frequencies, block * np.arange(step))
    weights = np.repeat(mixes.T, 2, axis=1).astype(
        np.float32
    )  # for the real and the imaginary parts

    def sums(first: int) -> np.ndarray:
        last = min(first + step, count)
        values = functions.between(first * block, last * block)[: len(weights)].astype(
            np.float32
        )
        products = (values.reshape(-1, block) @ within).reshape(
            len(values), last - first, -1
        )
        pair = np.stack([np.einsum("fbp,fp->bp", products, weights), products[0]]).view(
            np.complex64
        )
        return (
            pair
            * across[: last - first]
            * _turns(frequencies, np.array([first * block]))
        )

    return np.hstack(parallel_map(sums, range(0, count, step))).transpose(0, 2, 1)


def _turns(frequencies: np.ndarray, times: np.ndarray) -> np.ndarray:
    """exp(−2πi·f·t), with a row for each time. Whole cycles go first, so single precision is enough."""
    cycles = np.outer(times, frequencies)
    angles = (2 * np.pi * (np.rint(cycles) - cycles)).astype(np.float32)
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1).view(np.complex64)[
        ..., 0
    ]


def centre(
    envelopes: np.ndarray, reach: float, on: Any = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Each row, retuned to its strongest frequency within `reach` and turned to phase zero; and those frequencies.

    They are in cycles over the whole row. Only the values that the mask `on` marks are consulted.
    """
    count = envelopes.shape[1]
    farthest = max(1, int(_PADDING * reach))
    tried = np.arange(-farthest - 1, farthest + 2)
    sizes = np.abs(
        np.fft.fft(envelopes * on, _PADDING * count).take(tried, axis=1, mode="wrap")
    )
    best = sizes[:, 1:-1].argmax(axis=1) + 1
    before, top, after = np.take_along_axis(
        sizes, best[:, None] + np.arange(-1, 2), axis=1
    ).T
    curvature = np.maximum(
        2 * top - before - after, np.abs(after - before)
    )  # the latter at the end of the reach
    shifts = (
        tried[best] + (after - before) / (2 * curvature + np.finfo(np.float32).tiny)
    ) / _PADDING
    retuned = envelopes * _turns(np.arange(count) / count, shifts).astype(complex)
    return retuned * np.exp(
        -1j * np.angle((retuned * on).sum(axis=1, keepdims=True))
    ), shifts


def filled_in(envelopes: np.ndarray) -> np.ndarray:
    """Centred rows in which a line that is on for one stretch gives way to a lasting one of the same energy."""
    count = envelopes.shape[1]
    amplitudes = 1.5 * envelopes.real.mean(
        axis=1, keepdims=True
    )  # as if it were on for two thirds of the time
    for _ in range(_GATE_ROUNDS):
        on = _best_stretch(envelopes.real - amplitudes / 2)
        envelopes = centre(envelopes, 1, on)[0]
        amplitudes = envelopes.real.mean(axis=1, keepdims=True, where=on)
    shares = on.sum(axis=1, keepdims=True) / count
    rest = envelopes - amplitudes * on
    power = np.abs(rest) ** 2
    inside, outside = (
        power.sum(axis=1, keepdims=True, where=part) for part in (on, ~on)
    )
    # Noise that comes on with it may be a resonance, whose ordinates are then fewer than they seem.
    even_noise = inside * (1 - shares) <= _LOUDER * outside * shares
    return np.where(
        (shares >= _LEAST_ON) & even_noise,
        rest + amplitudes * np.sqrt(shares),
        envelopes,
    )


def _best_stretch(gains: np.ndarray) -> np.ndarray:
    """For each row, a mask of the run with the largest sum."""
    positions = np.arange(gains.shape[1])
    after = np.cumsum(gains, axis=1)
    before = after - gains
    last = np.argmax(
        after - np.minimum.accumulate(before, axis=1), axis=1, keepdims=True
    )
    first = np.argmin(
        np.where(positions <= last, before, np.inf), axis=1, keepdims=True
    )
    return (first <= positions) & (positions <= last)
