"""Pixels from Pillow and tifffile, without the losses that each has by default."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.engine.memory import format_bytes
from commonsvd.errors import InputError
from commonsvd.io.files.packing import Packing
from commonsvd.io.pictures.tiff_metadata import (
    BLACK_IS_ZERO,
    PALETTE,
    RGB,
    WHITE_IS_ZERO,
    channels,
    holds_measurements,
    open_tiff,
    tiff_packing,
)

FORMATS = {
    ".png": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".gif": "GIF",
    ".jfif": "JPEG",
    ".bmp": "BMP",
    ".webp": "WEBP",
    ".pgm": "PPM",
    ".ppm": "PPM",
    ".pbm": "PPM",
    ".pnm": "PPM",
}

# Pillow keeps the high bytes of 16-bit colour. Decoding again with these layouts gives
# the low bytes.
_LOW_BYTES = {"RGB;16B": "RGB;16L", "RGBA;16B": "RGBA;16L", "LA;16B": "RGBA"}

# TIFF and EXIF tags.
_ORIENTATION = 274
_BITS = 258
_SUBFILE = 254
_PHOTOMETRIC = 262
# Values of tags.
_UPRIGHT = 1
_SIDEWAYS = (5, 6, 7, 8)  # the orientations that exchange height and width
_THUMBNAIL_BIT = 1  # of the subfile type
_UNASSOCIATED_ALPHA = 2  # an extra sample that is not multiplied into the colours
_FLOAT_PREDICTOR = 3  # tifffile needs imagecodecs for it
_COLOUR_SAMPLES = {WHITE_IS_ZERO: 1, BLACK_IS_ZERO: 1, RGB: 3}
_TIFF_SIGNATURES = (b"II", b"MM")
_MAX_8_BIT = 255
_MAX_16_BIT = 65535


@dataclass
class ImageInfo:
    path: Path
    pages: list[tuple[int, int]]  # height and width, upright
    stored: np.dtype
    transparent: bool
    frames: list[int]  # where the pages are in the file, which may also hold thumbnails
    plain_tiff: bool = False
    measured: bool = False  # its palette, or its white for zero, is only for display
    packing: Packing | None = None
    # The frames of each, if there are several.
    channels: dict[str, list[int]] = field(default_factory=dict)

    @property
    def dtype(self) -> np.dtype:
        return self.packing.dtype if self.packing else self.stored

    @property
    def notes(self) -> list[str]:
        return ["transparent parts are laid over white"] * self.transparent


def describe(path: Path) -> ImageInfo:
    """What the file's headers say, without decoding it."""
    with path.open("rb") as handle:
        signature = handle.read(2)
    if FORMATS.get(path.suffix.lower()) != "TIFF" or signature not in _TIFF_SIGNATURES:
        return _describe_picture(path)
    with open_tiff(path) as file:
        info = _describe_tiff(file, path) or _describe_picture(path)
        info.measured = holds_measurements(file)
        info.packing = tiff_packing(file, path)
        info.channels = channels(file, path)
    return info


def _describe_picture(path: Path) -> ImageInfo:
    """`describe`, with Pillow."""
    pages = {}
    dtypes = set()
    transparent = False
    with _open(path) as image:
        # The further frames of MPO are previews.
        count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        for frame in range(count):
            image.seek(frame)
            if frame and _is_thumbnail(image):
                continue
            width, height = image.size
            pages[frame] = (width, height) if _is_sideways(image) else (height, width)
            dtypes.add(_dtype(image, path))
            transparent |= image.has_transparency_data
    dtype = _one_depth(dtypes, path)
    return ImageInfo(path, list(pages.values()), dtype, transparent, list(pages))


def _is_thumbnail(image: Any) -> bool:
    if image.format != "TIFF":
        return False
    return bool(image.tag_v2.get(_SUBFILE, 0) & _THUMBNAIL_BIT)


def _one_depth(dtypes: set[Any], path: Path) -> np.dtype:
    if len(dtypes) > 1:
        raise InputError(
            f"{path} has pages of {' and '.join(sorted(map(str, dtypes)))}: "
            "save them at one depth"
        )
    return dtypes.pop()


def _describe_tiff(file: Any, path: Path) -> ImageInfo | None:
    """`describe`, with tifffile, which reads every depth.

    None for what is left to Pillow: the palettes of pictures, turned pages and some
    compressions.
    """
    pages = {}
    for frame, page in enumerate(file.pages):
        if frame == 0 or not page.is_reduced:
            pages[frame] = page
    _require_all_pages(file, list(pages.values()), path)
    measured = holds_measurements(file)
    if not all(_is_plain(page, measured) for page in pages.values()):
        return None
    return ImageInfo(
        path,
        pages=[(page.imagelength, page.imagewidth) for page in pages.values()],
        stored=_one_depth({page.dtype for page in pages.values()}, path),
        transparent=any(page.extrasamples for page in pages.values()),
        frames=list(pages),
        plain_tiff=True,
    )


def _require_all_pages(file: Any, pages: list[Any], path: Path) -> None:
    """Refuse a file that does not list a page for each of its planes."""
    # tifffile stops at a broken link without an error. A whole list ends in zeros.
    file.filehandle.seek(file.pages.next_page_offset)
    last_link = file.filehandle.read(file.tiff.offsetsize)
    if not pages or any(last_link):
        raise ValueError(f"the list of pages breaks off after {len(pages)}")
    declared = (file.imagej_metadata or {}).get("images", 0)
    if declared > len(pages) * pages[0].samplesperpixel:
        raise InputError(
            f"{path} declares {declared} pages but lists {len(pages)}: "
            "save it again, as BigTIFF"
        )
    folded = any(series.get("truncated") for series in file.shaped_metadata or ())
    if folded or any(page.imagedepth > 1 or _has_planes(page) for page in pages):
        raise InputError(
            f"{path} holds several planes in one page: "
            "save it with a page for each, or as .npy"
        )


def _has_planes(page: Any) -> bool:
    """Whether some samples are not colour or transparency, as a satellite's bands."""
    colours = _COLOUR_SAMPLES.get(page.photometric, page.samplesperpixel)
    return page.samplesperpixel > colours + any(page.extrasamples)


def _is_plain(page: Any, measured: bool) -> bool:
    """Whether tifffile can decode a page, and its stored numbers are the picture."""
    from tifffile import TIFF

    has_alpha = tuple(page.extrasamples) == (_UNASSOCIATED_ALPHA,)
    forms = [(BLACK_IS_ZERO, 1), (RGB, 3)]
    if measured:
        forms += [(WHITE_IS_ZERO, 1), (PALETTE, 1)]
    return (
        (page.photometric, page.samplesperpixel - has_alpha) in forms
        and page.compression in TIFF.DECOMPRESSORS
        and page.predictor != _FLOAT_PREDICTOR
        and page.bitspersample % 8 == 0
        and page.tags.valueof(_ORIENTATION, _UPRIGHT) == _UPRIGHT
    )


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    from PIL import Image

    try:
        # Given a name, Pillow maps the file, and then scrambles a TIFF page that has to
        # be turned.
        with (
            path.open("rb") as file,
            Image.open(file, formats=list(dict.fromkeys(FORMATS.values()))) as image,
        ):
            yield image
    except Image.UnidentifiedImageError as error:
        raise ValueError("no readable image header") from error
    except Image.DecompressionBombError as error:
        pixels, limit = map(int, re.findall(r"\d+", str(error))[:2])
        raise InputError(
            f"{path} declares {pixels:,} pixels, which would need "
            f"{format_bytes(8 * pixels)} of memory to work on, "
            f"and the limit is {limit:,}: "
            "check the file, or save it as uncompressed TIFF"
        ) from error


def _is_sideways(image: Any) -> bool:
    from PIL import Image

    if image.format == "TIFF":
        return False  # Pillow turns its pages itself
    # The base method reads the header only, where PNG's would decode the picture.
    return Image.Image.getexif(image).get(_ORIENTATION) in _SIDEWAYS


def _deep_layout(image: Any) -> str | None:
    """Pillow's raw mode, for a PNG with 16 bits in each of several channels."""
    if image.format != "PNG" or not image.tile:
        return None
    layout = image.tile[0].args
    return layout if layout in _LOW_BYTES else None


def _dtype(image: Any, path: Path) -> np.dtype:
    """The type that a picture is stored with, which Pillow's mode may not show."""
    if image.mode.startswith("I;16") or _deep_layout(image):
        return np.dtype(np.uint16)
    if image.mode == "I":
        return np.dtype(np.uint16 if image.format == "PPM" else np.int32)
    if image.mode == "F":
        return np.dtype(np.float32)
    if _would_lose_depth(image):
        raise InputError(
            f"{path} has 16-bit colour in a form that would be cut to 8: "
            "save it as PNG or plain TIFF"
        )
    return np.dtype(np.uint8)


def _would_lose_depth(image: Any) -> bool:
    """For a picture that Pillow gives at 8 bits, whether the file has more."""
    if image.format == "TIFF":
        return max(image.tag_v2.get(_BITS, (1,))) > 8
    if image.format == "PPM" and image.mode == "RGB":
        tile = image.tile[0]
        return tile.codec_name != "raw" and tile.args[-1] > _MAX_8_BIT
    return False


def decode(
    info: ImageInfo, frames: Sequence[int], colour: bool
) -> Iterator[np.ndarray]:
    """Upright pages: (height, width), or with 2 to 4 channels last.

    Of two or four channels, the last is alpha.
    """
    if info.plain_tiff:
        pages = _tifffile_pages(info, frames)
    else:
        pages = _pillow_pages(info, frames, colour)
    for pixels in pages:
        yield info.packing.unpack(pixels) if info.packing else pixels


def _tifffile_pages(info: ImageInfo, frames: Sequence[int]) -> Iterator[np.ndarray]:
    with open_tiff(info.path) as file:
        for frame in frames:
            page = file.pages[frame]
            pixels = page.asarray(maxworkers=1)
            if page.axes.startswith("S"):  # each colour is a plane of its own
                pixels = np.moveaxis(pixels, 0, -1)
            yield pixels


def _pillow_pages(
    info: ImageInfo, frames: Sequence[int], colour: bool
) -> Iterator[np.ndarray]:
    with _open(info.path) as image:
        for frame in frames:
            image.seek(frame)
            if image.format == "PPM" and image.mode not in ("1", "F"):
                image.tile = [_unstretched(tile) for tile in image.tile]
            if info.stored == np.uint8:
                pixels = _pixels(image, colour, info)
            else:
                pixels = _deep_pixels(image, info, frame)
            yield pixels.astype(info.stored, copy=False)


def _unstretched(tile: Any) -> Any:
    """Keep Pillow from stretching a PGM or PPM file's values to their type's range."""
    if tile.codec_name == "raw":
        return tile
    mode, maximum = tile.args
    deep = maximum > _MAX_8_BIT
    if tile.codec_name == "ppm":  # binary
        return tile._replace(codec_name="raw", args="I;16B" if deep else mode)
    return tile._replace(args=(mode, _MAX_16_BIT if deep else _MAX_8_BIT))


def _upright(image: Any) -> Any:
    from PIL import ImageOps

    if image.getexif().get(_ORIENTATION, _UPRIGHT) == _UPRIGHT:
        return image
    return ImageOps.exif_transpose(image)


def _white_is_zero(image: Any) -> bool:
    return image.format == "TIFF" and image.tag_v2.get(_PHOTOMETRIC) == WHITE_IS_ZERO


def _pixels(image: Any, colour: bool, info: ImageInfo) -> np.ndarray:
    """A page of 8 bits."""
    white_is_zero = _white_is_zero(image)
    image.load()
    image = _upright(image)
    if info.measured and image.mode == "P":
        return np.array(image)
    if info.measured and image.mode == "L" and white_is_zero:
        return ~np.array(image)  # Pillow has inverted it
    grey = image.mode in ("1", "L", "LA")
    if image.has_transparency_data:
        mode = "LA" if grey else "RGBA"
    else:
        mode = "RGB" if colour and not grey else "L"
    pixels = np.array(image.convert(mode))
    from_palette = image.mode in ("P", "PA") or image.format == "GIF"
    if from_palette and pixels.ndim == 3:
        return _grey_if_colourless(pixels)
    return pixels


def _grey_if_colourless(pixels: np.ndarray) -> np.ndarray:
    """One channel for three equal ones. Alpha stays."""
    if (pixels[..., :2] != pixels[..., 1:3]).any():
        return pixels
    return pixels[..., 2:] if pixels.shape[2] == 4 else pixels[..., 0].copy()


def _deep_pixels(image: Any, info: ImageInfo, frame: int) -> np.ndarray:
    """A page of more than 8 bits."""
    layout = _deep_layout(image)
    image.load()
    pixels = np.array(_upright(image))
    if layout:
        pixels = _with_low_bytes(pixels, info.path, frame, layout)
    if _white_is_zero(image) and info.stored == np.uint16 and not info.measured:
        pixels = ~pixels
    transparent_value = image.info.get("transparency")
    if transparent_value is None:
        return pixels
    transparent = (np.atleast_3d(pixels) == transparent_value).all(axis=2)
    return np.dstack([pixels, np.where(transparent, 0, _MAX_16_BIT)])


def _with_low_bytes(
    high: np.ndarray, path: Path, frame: int, layout: str
) -> np.ndarray:
    """Decode a 16-bit PNG again, for the bytes that Pillow has dropped."""
    with _open(path) as image:
        image.seek(frame)
        image.tile = [tile._replace(args=_LOW_BYTES[layout]) for tile in image.tile]
        low = np.array(_upright(image))
    if layout == "LA;16B":  # read as RGBA, it gives both bytes of both channels
        high = low[..., ::2]
        low = low[..., 1::2]
    return (high.astype(np.uint16) << 8) | low
