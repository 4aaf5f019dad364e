"""WAV and FLAC files."""

import re
from pathlib import Path

import numpy as np

from commonsvd.io.files.loaded import FilePath, Loaded, refusing, require_array

SOUND_ENDINGS = (".wav", ".wave", ".flac", ".aif", ".aiff", ".ogg")


def read_sound(path: FilePath) -> tuple[Loaded, float]:
    """The samples, in [-1, 1) whatever their depth, and the rate.

    Several channels have a column each.
    """
    from soundfile import SoundFile

    with Path(path).open("rb") as file, refusing(path), SoundFile(file) as sound:
        require_array(path, (sound.frames, sound.channels), np.float64)
        samples = sound.read(dtype="float64")
        # libsndfile shortens the length in a header, and says so only in its log.
        shortened = re.search(r"data : \d+ \(should be", sound.extra_info)
        notes = []
        if shortened or len(samples) < sound.frames:
            notes.append(
                f"the file ends early: read the {len(samples)} samples that it holds"
            )
        return Loaded(samples, notes=notes), float(sound.samplerate)
