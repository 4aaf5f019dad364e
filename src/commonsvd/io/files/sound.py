"""WAV and FLAC files."""

import re
from pathlib import Path

import numpy as np

from commonsvd.io.files.loaded import FilePath, Loaded, refusing, require_array

SOUND_ENDINGS = (".wav", ".wave", ".flac", ".aif", ".aiff", ".ogg")


def read_sound(path: FilePath) -> tuple[Loaded, float]:
    """Samples in [-1, 1) whatever their depth, with a column for each channel if there are several, and the rate."""
    from soundfile import SoundFile

    with Path(path).open("rb") as file, refusing(path), SoundFile(file) as sound:
        require_array(path, (sound.frames, sound.channels), np.float64)
        samples = sound.read(dtype="float64")
        short = len(samples) < sound.frames or re.search(
            r"data : \d+ \(should be", sound.extra_info
        )
        notes = (
            [f"the file ends early: read the {len(samples)} samples that it holds"]
            if short
            else []
        )
        return Loaded(samples, notes=notes), float(sound.samplerate)
