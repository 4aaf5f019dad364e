"""The lossless photographs that come with scikit-image."""

from importlib.util import find_spec
from pathlib import Path

# Never JPEG files: those are made of DCT blocks, and would only give the DCT back.
_NAMES = (
    "astronaut",
    "brick",
    "camera",
    "chelsea",
    "coffee",
    "grass",
    "gravel",
    "motorcycle_left",
)


def bundled_photographs() -> list[Path]:
    """Their paths, found without importing scikit-image or downloading anything."""
    package = find_spec("skimage")
    assert package is not None and package.origin is not None
    return [Path(package.origin).parent / "data" / f"{name}.png" for name in _NAMES]
