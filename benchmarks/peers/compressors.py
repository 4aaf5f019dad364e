"""SPERR and SZ3, as hdf5plugin builds them, on an HDF5 file in memory."""

import io
import time
from dataclasses import dataclass

import numpy as np

_CORRECTIONS = 3
_NEAR = 0.1  # of an RMS error that is aimed at


@dataclass
class Trial:
    """The size of a compressed array, its errors, and the seconds each way."""

    size: int
    rms: float
    largest: float
    compressing: float
    decompressing: float


def errors_of(values, decoded):
    difference = np.subtract(values, decoded, dtype=np.float64)
    return float(np.sqrt(np.mean(difference**2))), float(np.abs(difference).max())


def _through_hdf5(values, chunks, options):
    import h5py

    with h5py.File(io.BytesIO(), "w", rdcc_nbytes=0) as file:
        start = time.perf_counter()
        stored = file.create_dataset("x", data=values, chunks=chunks, **options)
        file.flush()
        middle = time.perf_counter()
        decoded = stored[...]
        end = time.perf_counter()
        size = stored.id.get_storage_size()  # without HDF5's own bytes
    return Trial(size, *errors_of(values, decoded), middle - start, end - middle)


def _as_volume(values):
    """SPERR takes three axes at most, so the shortest neighbours are merged."""
    if values.ndim < 4:
        return values
    sides = values.shape
    if sides[0] < sides[2]:
        return values.reshape(-1, *sides[2:])
    return values.reshape(sides[0], -1, sides[3])


def sperr(values, rms=None, largest=None, planes=False):
    """With `planes`, each matrix is coded alone, which suits unrelated ones."""
    import hdf5plugin

    values = _as_volume(values)
    if rms is None:
        options = hdf5plugin.Sperr(absolute=largest, swap=True)
    else:
        # The setting is relative to the range of each chunk.
        peak = np.ptp(values, axis=(1, 2)).mean() if planes else np.ptp(values)
        decibels = max(20 * np.log10(peak / rms), 1)
        options = hdf5plugin.Sperr(peak_signal_to_noise_ratio=decibels, swap=True)
    chunks = (1, *values.shape[1:]) if planes else values.shape
    return _through_hdf5(values, chunks, options)


def sz3(values, rms=None, largest=None, merged=True):
    """Its errors are at most evenly spread, which gives the bound for an RMS error."""
    import hdf5plugin

    values = _as_volume(values) if merged else values
    options = hdf5plugin.SZ3(absolute=largest or rms * np.sqrt(3))
    return _through_hdf5(values, values.shape, options)


def near_rms(peer, values, rms):
    """A trial whose error is near `rms`. A peer may stay far below its setting."""
    setting = rms
    trial = peer(values, rms=setting)
    for _ in range(_CORRECTIONS):
        if abs(trial.rms / rms - 1) < _NEAR:
            break
        setting *= rms / trial.rms
        trial = peer(values, rms=setting)
    return trial
