"""Finding, reading and writing images."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.errors import InputError
from commonsvd.io.files.atomic import replacing
from commonsvd.io.files.loaded import FilePath, listing, refusing, require_array
from commonsvd.io.files.natural import natural_key
from commonsvd.io.files.wording import option
from commonsvd.io.pictures.decoders import FORMATS, ImageInfo, decode, describe
from commonsvd.kernels.luma import luma

_NO_CHOICE = ""  # the channel, for a caller that has no option to choose one
_PAGE_COPIES = 4  # room for a page's channels, which its size does not count
_JPEG_QUALITY = 95  # the highest that Pillow recommends


def is_image(path: FilePath) -> bool:
    return Path(path).suffix.lower() in FORMATS


def _natural(path: Path) -> tuple[list[Any], tuple[str, ...]]:
    return list(map(natural_key, path.parts)), path.parts


def list_files(folder: FilePath) -> list[Path]:
    """Every file in a folder and below it, in natural order, without hidden ones."""
    found = []
    seen = set()

    def fail(error: OSError) -> None:
        raise error

    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        real = Path(parent).resolve()
        if real in seen:  # through a link
            folders.clear()
            continue
        seen.add(real)
        visible = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        folders[:] = sorted(visible)  # the walk goes on with these
        found += [Path(parent, name) for name in files if not name.startswith(".")]
    return sorted(found, key=_natural)


def as_paths(paths: FilePath | Iterable[FilePath]) -> list[Path]:
    if isinstance(paths, str | os.PathLike):
        return [Path(paths)]
    return [Path(path) for path in paths]


def list_images(paths: FilePath | Iterable[FilePath]) -> list[Path]:
    """The files given, and the images within the folders given."""
    found = []
    for path in as_paths(paths):
        if not path.is_dir():
            found.append(path)
            continue
        images = [file for file in list_files(path) if is_image(file)]
        if not images:
            raise InputError(
                f"{path} holds no images: "
                f"give a folder with files that end in {', '.join(FORMATS)}"
            )
        found += images
    return found


def describe_image(path: FilePath, channel: str | None = _NO_CHOICE) -> ImageInfo:
    """The sizes and the depth of an image file's pages, from its header.

    Of several channels, one must be chosen.
    """
    with refusing(path):
        info = describe(Path(path))
        if info.channels or channel not in (None, _NO_CHOICE):
            info = _one_channel(info, channel)
    largest = max(info.pages, key=math.prod)
    require_array(path, largest, info.dtype, copies=_PAGE_COPIES)
    return info


def _one_channel(info: ImageInfo, channel: str | None) -> ImageInfo:
    """The description with only the pages of one channel."""
    if not info.channels:
        raise InputError(
            f"{option('key')} does not apply to images such as {info.path}: "
            "leave it out"
        )
    refusal = f"{info.path} holds {len(info.channels)} channels: save each by itself"
    if channel == _NO_CHOICE:
        raise InputError(refusal)
    choices = {"all": info.frames}
    for number, frames in enumerate(info.channels.values(), 1):
        choices[str(number)] = frames
    choices |= info.channels
    if str(channel) not in choices:
        raise InputError(
            f"{refusal}, or choose one with {option('key')}: "
            f"{listing(list(info.channels))} (or all, for every page)"
        )
    frames = choices[str(channel)]
    sizes = dict(zip(info.frames, info.pages, strict=True))
    return replace(info, pages=[sizes[frame] for frame in frames], frames=frames)


def read_pages(
    path: FilePath, *, colour: bool = False, background: float = 1.0
) -> list[np.ndarray]:
    """Every page of an image file; see `read_image`."""
    info = describe_image(path)
    pixels = sum(height * width for height, width in info.pages)
    require_array(path, (pixels, 3 if colour else 1), info.dtype)
    return read_frames(info, info.frames, colour, background)


def read_image(
    path: FilePath,
    *,
    colour: bool = False,
    background: float = 1.0,
    channel: str | None = _NO_CHOICE,
) -> np.ndarray:
    """Read one upright picture at the depth that it is stored with.

    Parameters
    ----------
    path : str or path-like
        The file.
    colour : bool
        Give (height, width, 3) if the file has colour. Otherwise colour becomes luma.
    background : float
        What shows through transparent parts, from 0 (black) to 1 (white).
    channel : str, optional
        Its name, its number from 1, or "all", in a file that has pages for several.
    """
    info = describe_image(path, channel)
    if len(info.pages) > 1:
        raise InputError(
            f"{path} has {len(info.pages)} pages, but one picture is needed: "
            "save the page by itself"
        )
    return read_frames(info, info.frames, colour, background)[0]


def read_frames(
    info: ImageInfo,
    frames: Sequence[int],
    colour: bool = False,
    background: float = 1.0,
) -> list[Any]:
    with refusing(info.path):
        return [
            _flatten(pixels, colour, background)
            for pixels in decode(info, frames, colour)
        ]


def _flatten(pixels: np.ndarray, colour: bool, background: float) -> np.ndarray:
    """From grey or RGB, each perhaps with alpha last, to grey or RGB."""
    if pixels.ndim == 2 or (colour and pixels.shape[2] == 3):
        return pixels
    require_array("an image", pixels.shape, np.float64, copies=2)
    whole = pixels.dtype.kind in "iu"
    has_colour = pixels.shape[2] > 2
    has_alpha = pixels.shape[2] in (2, 4)
    values = pixels[..., :3] if has_colour else pixels[..., :1]
    if has_colour and not colour:
        values = luma(values)[..., None]
    if has_alpha:
        white = np.iinfo(pixels.dtype).max if whole else 1.0
        alpha = pixels[..., -1:] / white
        values = values * alpha + background * white * (1 - alpha)
    if whole:
        values = np.rint(values)
    values = values.astype(pixels.dtype)
    return values[..., 0] if values.shape[2] == 1 else values


def write_image(path: FilePath, image: np.ndarray) -> None:
    """Write a grey or RGB picture at its own depth, or refuse the format."""
    kind = FORMATS.get(Path(path).suffix.lower())
    if kind is None or kind == "GIF":
        raise InputError(
            f"cannot write an image to {path}: "
            "end the name with .png, .tif, .pgm, .bmp, .webp or .jpg"
        )
    if image.ndim < 2 or image.shape[2:] not in ((), (3,)):
        raise InputError(
            f"an image of shape {image.shape} cannot be written: "
            "pass (height, width) or (height, width, 3)"
        )
    deep_grey = image.dtype == np.uint16 and image.ndim == 2 and kind in ("PNG", "PPM")
    if image.dtype != np.uint8 and kind != "TIFF" and not deep_grey:
        raise InputError(
            f"{path} cannot hold this {image.dtype} image at its full depth: "
            "end the name with .tif"
        )
    with replacing(path) as temporary:
        if kind == "TIFF":
            from tifffile import imwrite

            photometric = "rgb" if image.ndim == 3 else "minisblack"
            imwrite(temporary, image, photometric=photometric)
        else:
            from PIL import Image

            Image.fromarray(image).save(
                temporary, kind, lossless=True, quality=_JPEG_QUALITY
            )
