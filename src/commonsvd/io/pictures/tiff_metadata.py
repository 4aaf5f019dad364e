"""What the TIFF files of microscopes and maps declare: channels, scales, and codes for gaps."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.errors import InputError
from commonsvd.io.files.packing import Packing, declared_packing

_GDAL_METADATA, _GDAL_NODATA = 42112, 42113  # tags


def holds_measurements(file: Any) -> bool:
    """Whether the stored numbers are the data, so that a palette, or white for zero, only says how to show them."""
    page = file.pages.first
    from_array = page.photometric == 3 and (
        file.is_shaped or page.bitspersample > 8
    )  # no picture has such a palette
    from_instrument = (
        file.is_imagej
        or file.is_ome
        or file.is_lsm
        or file.is_geotiff
        or _GDAL_NODATA in page.tags
    )
    return bool(from_array or from_instrument)


def channels(file: Any) -> dict[str, list[int]]:
    """The pages of each channel by its name or number, if several channels have pages of their own."""
    shaped = any("C" in series.get("axes", "") for series in file.shaped_metadata or ())
    if not (shaped or file.is_imagej or file.is_ome or file.is_lsm or file.is_fluoview):
        return {}
    found: dict[int, list[int]] = {}
    for series in file.series:
        if series.keyframe.is_reduced:  # thumbnails
            continue
        paged = series.axes.removesuffix("S").removesuffix("YX")
        count = series.shape[paged.index("C")] if "C" in paged else 1
        period = (
            int(np.prod(series.shape[paged.index("C") + 1 : len(paged)]))
            if "C" in paged
            else 1
        )
        for position, page in enumerate(series):
            if page is not None:  # else it is in another file
                found.setdefault(position // period % count, []).append(page.index)
    if len(found) < 2:
        return {}
    names = _channel_names(file)
    if len(set(names)) != len(found) or not all(names):
        names = [str(number + 1) for number in range(len(found))]
    return {
        name: found[number] for name, number in zip(names, sorted(found), strict=True)
    }


def _channel_names(file: Any) -> list[str]:
    pixels = _elements(file.ome_metadata, "Pixels")[:1]
    return [
        channel.get("Name", "")
        for first in pixels
        for channel in first.iterfind("{*}Channel")
    ]


def _elements(text: str | None, tag: str) -> list[Any]:
    from xml.etree import ElementTree

    return ElementTree.fromstring(text).findall(f".//{{*}}{tag}") if text else []


def tiff_packing(file: Any, path: Path) -> Packing | None:
    """GDAL's scale, offset and code for gaps, or ImageJ's calibration, of grey pages."""
    page = file.pages.first
    if page.samplesperpixel > 1 or page.dtype is None:
        return None
    attributes = {"nodata": page.tags.valueof(_GDAL_NODATA, "")}
    for item in _elements(page.tags.valueof(_GDAL_METADATA), "Item"):
        with suppress(KeyError):
            attributes[
                {"scale": "scalefactor", "offset": "addoffset"}[item.get("role")]
            ] = item.text
    imagej = file.imagej_metadata or {}
    if (
        imagej.get("cf") == 0
    ):  # a straight line, which is also how ImageJ stores signed integers
        attributes |= {
            "addoffset": imagej.get("c0", 0),
            "scalefactor": imagej.get("c1", 1),
        }
    elif "c0" in imagej:
        raise InputError(
            f"{path} has a curved calibration, which is not applied: save it from ImageJ as 32-bit"
        )
    return declared_packing(attributes, page.dtype, path)
