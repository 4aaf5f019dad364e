"""Pixels from Pillow and tifffile, without the losses that each has by default."""

import logging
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
    channels,
    holds_measurements,
    tiff_packing,
)

FORMATS = {
    ".png": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".gif": "GIF",
}
FORMATS |= {".jfif": "JPEG", ".bmp": "BMP", ".webp": "WEBP"} | dict.fromkeys(
    (".pgm", ".ppm", ".pbm", ".pnm"), "PPM"
)

_ORIENTATION, _BITS, _SUBFILE, _PHOTOMETRIC = 274, 258, 254, 262  # TIFF and EXIF tags
# Pillow keeps the high bytes of 16-bit colour. Decoding again with these layouts gives the low bytes.
_LOW_BYTES = {"RGB;16B": "RGB;16L", "RGBA;16B": "RGBA;16L", "LA;16B": "RGBA"}

logging.getLogger("tifffile").addHandler(
    logging.NullHandler()
)  # damage is reported once, as an error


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
    channels: dict[str, list[int]] = field(
        default_factory=dict
    )  # the frames of each, if there are several

    @property
    def dtype(self) -> np.dtype:
        return self.packing.dtype if self.packing else self.stored

    @property
    def notes(self) -> list[str]:
        return ["transparent parts are laid over white"] * self.transparent


def describe(path: Path) -> ImageInfo:
    with path.open("rb") as handle:
        is_tiff = FORMATS.get(path.suffix.lower()) == "TIFF" and handle.read(2) in (
            b"II",
            b"MM",
        )
    if not is_tiff:
        return _describe_picture(path)
    from tifffile import TiffFile

    with TiffFile(
        path, _multifile=False
    ) as file:  # the other files of an OME series are inputs of their own
        info = _describe_tiff(file, path) or _describe_picture(path)
        info.measured = holds_measurements(file)
        info.packing = tiff_packing(file, path)
        info.channels = channels(file)
    return info


def _describe_picture(path: Path) -> ImageInfo:
    pages, dtypes, transparent = {}, set(), False
    with _open(path) as image:
        for frame in range(
            1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        ):  # MPO adds previews
            image.seek(frame)
            if image.format == "TIFF" and frame and image.tag_v2.get(_SUBFILE, 0) & 1:
                continue
            pages[frame] = image.size if _is_sideways(image) else image.size[::-1]
            dtypes.add(_dtype(image, path))
            transparent |= image.has_transparency_data
    return ImageInfo(
        path, list(pages.values()), _one_depth(dtypes, path), transparent, list(pages)
    )


def _one_depth(dtypes: set[Any], path: Path) -> np.dtype:
    if len(dtypes) > 1:
        raise InputError(
            f"{path} has pages of {' and '.join(sorted(map(str, dtypes)))}: save them at one depth"
        )
    return dtypes.pop()


def _describe_tiff(file: Any, path: Path) -> ImageInfo | None:
    """tifffile reads every depth. The palettes of pictures, turned pages and some compressions are left to Pillow."""
    pages = {
        frame: page
        for frame, page in enumerate(file.pages)
        if not (frame and page.is_reduced)
    }
    file.filehandle.seek(file.pages.next_page_offset)
    if not pages or any(
        file.filehandle.read(file.tiff.offsetsize)
    ):  # tifffile stops at a broken link, and goes on
        raise ValueError(f"the list of pages breaks off after {len(pages)}")
    if (declared := (file.imagej_metadata or {}).get("images", 0)) > len(pages) * pages[
        0
    ].samplesperpixel:
        raise InputError(
            f"{path} declares {declared} pages but lists {len(pages)}: save it again, as BigTIFF"
        )
    folded = any(series.get("truncated") for series in file.shaped_metadata or ())
    if folded or any(
        page.imagedepth > 1 or _has_planes(page) for page in pages.values()
    ):
        raise InputError(
            f"{path} holds several planes in one page: save it with a page for each, or as .npy"
        )
    measured = holds_measurements(file)
    if not all(_is_plain(page, measured) for page in pages.values()):
        return None
    sizes = [(page.imagelength, page.imagewidth) for page in pages.values()]
    dtype = _one_depth({page.dtype for page in pages.values()}, path)
    return ImageInfo(
        path,
        sizes,
        dtype,
        any(page.extrasamples for page in pages.values()),
        list(pages),
        True,
    )


def _has_planes(page: Any) -> bool:
    """Whether there are samples that are neither colour nor transparency, as the bands of a satellite's picture."""
    colours = {0: 1, 1: 1, 2: 3}.get(page.photometric, page.samplesperpixel)
    return page.samplesperpixel > colours + any(page.extrasamples)


def _is_plain(page: Any, measured: bool) -> bool:
    from tifffile import TIFF

    alpha = tuple(page.extrasamples) == (2,)
    form = (
        page.photometric,
        page.samplesperpixel - alpha,
    )  # 0 and 1 are grey, 2 is RGB and 3 a palette
    as_stored = form in ((1, 1), (2, 3)) or (measured and form in ((0, 1), (3, 1)))
    readable = page.compression in TIFF.DECOMPRESSORS and page.predictor != 3
    return (
        as_stored
        and readable
        and page.bitspersample % 8 == 0
        and page.tags.valueof(_ORIENTATION, 1) == 1
    )


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    from PIL import Image

    try:
        # Given a name, Pillow maps the file, and then scrambles a TIFF page that has to be turned.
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
            f"{path} declares {pixels:,} pixels, which would need {format_bytes(8 * pixels)} of memory to work on, "
            f"and the limit is {limit:,}: check the file, or save it as uncompressed TIFF"
        ) from error


def _is_sideways(image: Any) -> bool:
    from PIL import Image

    # Pillow turns TIFF pages itself. The base method reads the header only, where PNG's would decode the picture.
    return image.format != "TIFF" and Image.Image.getexif(image).get(_ORIENTATION) in (
        5,
        6,
        7,
        8,
    )


def _deep_layout(image: Any) -> str | None:
    return (
        image.tile[0].args
        if image.format == "PNG" and image.tile and image.tile[0].args in _LOW_BYTES
        else None
    )


def _dtype(image: Any, path: Path) -> np.dtype:
    if (
        image.mode.startswith("I;16")
        or _deep_layout(image)
        or (image.mode == "I" and image.format == "PPM")
    ):
        return np.dtype(np.uint16)
    if image.mode in ("I", "F"):
        return np.dtype(np.int32 if image.mode == "I" else np.float32)
    deep_tiff = image.format == "TIFF" and max(image.tag_v2.get(_BITS, (1,))) > 8
    deep_ppm = (
        image.format == "PPM"
        and image.mode == "RGB"
        and image.tile[0].codec_name != "raw"
    )
    if deep_tiff or (deep_ppm and image.tile[0].args[-1] > 255):
        raise InputError(
            f"{path} has 16-bit colour in a form that would be cut to 8: save it as PNG or plain TIFF"
        )
    return np.dtype(np.uint8)


def decode(
    info: ImageInfo, frames: Sequence[int], colour: bool
) -> Iterator[np.ndarray]:
    """Upright pages: (height, width), or with 2 to 4 channels last, of which the second or the fourth is alpha."""
    for pixels in _stored_pixels(info, frames, colour):
        yield info.packing.unpack(pixels) if info.packing else pixels


def _stored_pixels(
    info: ImageInfo, frames: Sequence[int], colour: bool
) -> Iterator[np.ndarray]:
    if info.plain_tiff:
        from tifffile import TiffFile

        with TiffFile(info.path) as file:
            for frame in frames:
                page = file.pages[frame]
                pixels = page.asarray(maxworkers=1)
                yield (
                    np.moveaxis(pixels, 0, -1) if page.axes.startswith("S") else pixels
                )
        return
    with _open(info.path) as image:
        for frame in frames:
            image.seek(frame)
            if image.format == "PPM" and image.mode not in ("1", "F"):
                image.tile = list(map(_unstretched, image.tile))
            pixels = (
                _pixels(image, colour, info)
                if info.stored == np.uint8
                else _deep_pixels(image, info, frame)
            )
            yield pixels.astype(info.stored, copy=False)


def _unstretched(tile: Any) -> Any:
    """Pillow stretches the values of a PGM or PPM file from its declared maximum to that of their type."""
    if tile.codec_name == "raw":
        return tile
    mode, maximum = tile.args
    if tile.codec_name == "ppm":  # binary
        return tile._replace(codec_name="raw", args="I;16B" if maximum > 255 else mode)
    return tile._replace(args=(mode, 65535 if maximum > 255 else 255))


def _upright(image: Any) -> Any:
    from PIL import ImageOps

    return (
        ImageOps.exif_transpose(image)
        if image.getexif().get(_ORIENTATION, 1) != 1
        else image
    )


def _white_is_zero(image: Any) -> bool:
    return image.format == "TIFF" and image.tag_v2.get(_PHOTOMETRIC) == 0


def _pixels(image: Any, colour: bool, info: ImageInfo) -> np.ndarray:
    white_is_zero = _white_is_zero(image)
    image.load()
    image = _upright(image)
    if info.measured and image.mode == "P":
        return np.array(image)
    if info.measured and image.mode == "L" and white_is_zero:
        return ~np.array(image)  # Pillow has inverted it
    grey = image.mode in ("1", "L", "LA")
    if image.has_transparency_data:
        pixels = np.array(image.convert("LA" if grey else "RGBA"))
    else:
        pixels = np.array(image.convert("RGB" if colour and not grey else "L"))
    from_palette = image.mode in ("P", "PA") or image.format == "GIF"
    if (
        from_palette
        and pixels.ndim == 3
        and (pixels[..., :2] == pixels[..., 1:3]).all()
    ):
        return pixels[..., 2:] if pixels.shape[2] == 4 else pixels[..., 0].copy()
    return pixels


def _deep_pixels(image: Any, info: ImageInfo, frame: int) -> np.ndarray:
    layout = _deep_layout(image)
    image.load()
    pixels = np.array(_upright(image))
    if layout:
        with _open(info.path) as again:
            again.seek(frame)
            again.tile = [tile._replace(args=_LOW_BYTES[layout]) for tile in again.tile]
            low = np.array(_upright(again))
        pixels, low = (
            (low[..., ::2], low[..., 1::2]) if layout == "LA;16B" else (pixels, low)
        )
        pixels = pixels.astype(np.uint16) << 8 | low
    if _white_is_zero(image) and info.stored == np.uint16 and not info.measured:
        pixels = ~pixels
    if (
        key := image.info.get("transparency")
    ) is not None:  # one value stands for "transparent"
        pixels = np.dstack(
            [pixels, np.where((np.atleast_3d(pixels) == key).all(axis=2), 0, 65535)]
        )
    return pixels
