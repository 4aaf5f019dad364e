"""Writing sound files. Each appears whole or not at all."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from commonsvd.errors import InputError
from commonsvd.io.files.atomic import replacing

# The lossless formats, with the most channels that each holds.
SOUND_FORMATS = {
    ".wav": ("WAV", 1024),
    ".wave": ("WAV", 1024),
    ".flac": ("FLAC", 8),
    ".aif": ("AIFF", 1024),
    ".aiff": ("AIFF", 1024),
}
_SAMPLE_BYTES = 3
_MOST_BYTES = 2**32 - 2**10  # what the headers of WAV and AIFF can count
_MOST_RATE = 655_350  # FLAC's


def write_sounds(sounds: Mapping[Path, np.ndarray], rate: float) -> None:
    """Write samples from −1 to 1 in 24 bits, with a channel in each column.

    No file is renamed until all are written.
    """
    import soundfile

    with ExitStack() as stack:
        for path, samples in sounds.items():
            kind = _checked_format(path, samples, rate)
            with stack.enter_context(replacing(path)).open("wb") as file:
                soundfile.write(file, samples, round(rate), "PCM_24", format=kind)


def _checked_format(path: Path, samples: np.ndarray, rate: float) -> str:
    kind, most = SOUND_FORMATS[path.suffix.lower()]
    if rate != round(rate) or not 1 <= rate <= _MOST_RATE:
        raise InputError(
            f"{path} cannot hold {rate:g} samples a second: "
            f"sound takes a whole number up to {_MOST_RATE}"
        )
    if samples.shape[1] > most:
        raise InputError(
            f"{path} cannot hold {samples.shape[1]} channels, only {most}: "
            "write .wav or .npy"
        )
    if kind != "FLAC" and samples.size * _SAMPLE_BYTES > _MOST_BYTES:
        raise InputError(f"{path} cannot hold 4 GB or more: write .flac or .npy")
    return kind
