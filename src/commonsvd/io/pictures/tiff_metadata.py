"""What the TIFF files of microscopes and maps declare: channels, scales and gaps."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from commonsvd.errors import InputError
from commonsvd.io.files.packing import Packing, declared_packing

# Tags.
_GDAL_METADATA = 42112
_GDAL_NODATA = 42113
# Values of the tag for photometric interpretation.
WHITE_IS_ZERO = 0
BLACK_IS_ZERO = 1
RGB = 2
PALETTE = 3
_GDAL_ROLES = {"scale": "scalefactor", "offset": "addoffset"}
_IMAGEJ_STRAIGHT_LINE = 0  # among its calibration functions


@contextmanager
def open_tiff(path: Path, **options: Any) -> Iterator[Any]:
    """A `tifffile.TiffFile` that prints nothing: damage is reported as an error."""
    from tifffile import TiffFile

    # Python prints the records of a logger that has no handler. The user's own
    # handlers still get them.
    logger = logging.getLogger("tifffile")
    handler = logging.NullHandler()
    logger.addHandler(handler)
    try:
        with TiffFile(path, **options) as file:
            yield file
    finally:
        logger.removeHandler(handler)


def holds_measurements(file: Any) -> bool:
    """Whether the stored numbers are the data.

    A palette, or white for zero, then only says how to show them.
    """
    page = file.pages.first
    if page.photometric == PALETTE and (file.is_shaped or page.bitspersample > 8):
        return True  # no picture has such a palette
    from_microscope = file.is_imagej or file.is_ome or file.is_lsm
    from_map = file.is_geotiff or _GDAL_NODATA in page.tags
    return bool(from_microscope or from_map)


def channels(file: Any, path: Path) -> dict[str, list[int]]:
    """The pages of each channel by its name or number, if several have their own."""
    shaped = any("C" in series.get("axes", "") for series in file.shaped_metadata or ())
    if not (shaped or file.is_imagej or file.is_ome or file.is_lsm or file.is_fluoview):
        return {}
    if _spans_files(file.ome_metadata, path):
        # The other files of an OME series are inputs of their own, and stay closed.
        with open_tiff(path, is_ome=False) as alone:
            found = _pages_by_channel(alone)
    else:
        found = _pages_by_channel(file)
    if len(found) < 2:
        return {}
    names = _channel_names(file)
    if len(set(names)) != len(found) or not all(names):
        names = [str(number + 1) for number in range(len(found))]
    return dict(zip(names, found, strict=True))


def _spans_files(ome_xml: str | None, path: Path) -> bool:
    """Whether OME metadata refers to planes in other files."""
    if not ome_xml or "UUID" not in ome_xml:
        return False
    from xml.etree import ElementTree

    try:
        root = ElementTree.fromstring(ome_xml)
    except ElementTree.ParseError:
        return False  # tifffile then ignores the metadata too
    links = root.findall(".//{*}UUID")
    own = root.get("UUID")
    if own is not None:
        return any(link.text != own for link in links)
    return any(link.get("FileName", "").lower() != path.name.lower() for link in links)


def _pages_by_channel(file: Any) -> list[list[int]]:
    found: dict[int, list[int]] = {}
    for series in file.series:
        if series.keyframe.is_reduced:  # thumbnails
            continue
        paged_axes = series.axes.removesuffix("S").removesuffix("YX")
        count = 1
        period = 1  # consecutive pages of one channel
        if "C" in paged_axes:
            axis = paged_axes.index("C")
            count = series.shape[axis]
            period = math.prod(series.shape[axis + 1 : len(paged_axes)])
        for position, page in enumerate(series):
            if page is not None:  # else it is not in this file
                found.setdefault(position // period % count, []).append(page.index)
    return [found[channel] for channel in sorted(found)]


def _channel_names(file: Any) -> list[str]:
    """Those that OME metadata gives for its first image."""
    images = _elements(file.ome_metadata, "Pixels")
    if not images:
        return []
    return [channel.get("Name", "") for channel in images[0].iterfind("{*}Channel")]


def _elements(text: str | None, tag: str) -> list[Any]:
    from xml.etree import ElementTree

    return ElementTree.fromstring(text).findall(f".//{{*}}{tag}") if text else []


def tiff_packing(file: Any, path: Path) -> Packing | None:
    """For grey pages, GDAL's scale, offset and gaps, or ImageJ's calibration."""
    page = file.pages.first
    if page.samplesperpixel > 1 or page.dtype is None:
        return None
    attributes = {"nodata": page.tags.valueof(_GDAL_NODATA, "")}
    for item in _elements(page.tags.valueof(_GDAL_METADATA), "Item"):
        role = item.get("role")
        if role in _GDAL_ROLES:
            attributes[_GDAL_ROLES[role]] = item.text
    imagej = file.imagej_metadata or {}
    if imagej.get("cf") == _IMAGEJ_STRAIGHT_LINE:
        # This is also how ImageJ stores signed integers.
        attributes["addoffset"] = imagej.get("c0", 0)
        attributes["scalefactor"] = imagej.get("c1", 1)
    elif "c0" in imagej:
        raise InputError(
            f"{path} has a curved calibration, which is not applied: "
            "save it from ImageJ as 32-bit"
        )
    return declared_packing(attributes, page.dtype, path)
