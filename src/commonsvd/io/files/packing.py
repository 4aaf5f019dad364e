"""From stored numbers to meant ones: a scale, an offset, and codes for gaps."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from commonsvd.errors import InputError

# Attributes go by their letters alone, so that CF's `scale_factor` is HDF-EOS's
# `ScaleFactor`.
_GAP_CODES = ("fillvalue", "missingvalue", "nodata", "nodatavalue")
_LIMITS = ("validrange", "validmin", "validmax")
PACKING_ATTRIBUTES = (
    *_GAP_CODES,
    *_LIMITS,
    "scalefactor",
    "addoffset",
    "offset",
    "unsigned",
)


def plain_name(attribute: str) -> str:
    return attribute.replace("_", "").lower()


@dataclass(frozen=True)
class Packing:
    """A stored number x means `scale * x + offset`.

    It is a gap if it is among `codes` or outside `valid`.
    """

    stored: np.dtype
    scale: float = 1.0
    offset: float = 0.0
    codes: tuple[Any, ...] = ()
    valid: tuple[float, float] = (-math.inf, math.inf)

    @property
    def scaled(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    @property
    def dtype(self) -> np.dtype:
        """The type of the unpacked values, which must be able to hold NaN."""
        if self.stored.kind in "fc" and not self.scaled:
            return np.result_type(self.stored, self.stored)  # in native byte order
        return np.result_type(np.float64, self.stored)

    def unpack(self, values: np.ndarray, *, whole: bool = False) -> np.ndarray:
        """The values as `dtype`.

        A `whole` array that turns out to need no change keeps its own type.
        """
        values = values.astype(self.stored, copy=False)
        gaps = np.zeros(values.shape, bool)
        for code in self.codes:
            gaps |= values == code
        if any(map(math.isfinite, self.valid)):
            gaps |= (values < self.valid[0]) | (values > self.valid[1])
        if whole and not self.scaled and not gaps.any():
            return values
        values = values.astype(self.dtype)
        values[gaps] = np.nan
        if self.scaled:
            values *= self.scale
            values += self.offset
        return values


def declared_packing(
    attributes: Mapping[str, Any], dtype: np.dtype, title: object
) -> Packing | None:
    """What attributes in the manner of the CF conventions declare.

    The keys are `plain_name`s. None if the numbers mean themselves.
    """
    if dtype.kind not in "iufc" or not attributes:
        return None
    dtype = dtype.newbyteorder("=")
    stored = dtype
    if dtype.kind == "i" and as_text(attributes.get("unsigned", "")).lower() == "true":
        # Classic NetCDF has only signed integers.
        stored = np.dtype(f"u{dtype.itemsize}")
    scale = _one_number(attributes.get("scalefactor", 1), "scale", title)
    # Without a scale, "offset" may mean anything.
    beside_scale = attributes.get("offset", 0) if "scalefactor" in attributes else 0
    offset = _one_number(attributes.get("addoffset", beside_scale), "offset", title)
    if scale == 0:
        raise InputError(
            f"{title} declares the scale 0, which would make all its values equal: "
            "correct the file"
        )
    codes = _gap_codes(attributes, dtype, stored)
    valid = _valid_range(attributes, dtype, stored, scale, offset)
    packing = Packing(stored, scale, offset, codes, valid)
    return None if packing == Packing(dtype) else packing


def _gap_codes(
    attributes: Mapping[str, Any], dtype: np.dtype, stored: np.dtype
) -> tuple[Any, ...]:
    """The different declared codes that the data could hold."""
    codes = []
    for name in _GAP_CODES:
        for number in _numbers(attributes.get(name, ())):
            code = _as_stored(number, dtype, stored)
            if _can_occur(code, stored) and code not in codes:
                codes.append(code)
    return tuple(codes)


def has_spare_value(dtype: np.dtype) -> bool:
    """Bytes have none to stand for a gap, unless they declare one.

    NetCDF holds the same.
    """
    return dtype.kind in "iuf" and dtype.itemsize > 1


def is_gap_code(fill: Any, dtype: np.dtype) -> bool:
    """Whether the value that HDF5 or Zarr gives to unwritten entries means a gap.

    `zeros` and `ones` use 0 and 1.
    """
    return (
        has_spare_value(dtype)
        and fill is not None
        and fill not in (0, 1)
        and not np.isnan(fill)
    )


def as_text(value: Any) -> str:
    items = np.ravel(value).tolist()
    return " ".join(
        item.decode(errors="replace") if isinstance(item, bytes) else str(item)
        for item in items
    )


def _numbers(value: Any) -> list[Any]:
    """The numbers in an attribute, which may be one, several or text."""
    if np.asarray(value).dtype.kind in "iuf":
        return np.ravel(value).tolist()
    with suppress(ValueError):
        return [float(word) for word in as_text(value).replace(",", " ").split()]
    return []


def _one_number(value: Any, what: str, title: object) -> float:
    numbers = list(set(_numbers(value)))
    if len(numbers) != 1 or not math.isfinite(numbers[0]):
        raise InputError(
            f"{title} declares the {what} {as_text(value)[:40]!r}, which is not one "
            "number: save the unpacked values"
        )
    return float(numbers[0])


def _as_stored(number: Any, dtype: np.dtype, stored: np.dtype) -> Any:
    """A number of the header as it stands among the data: rounded, or unsigned."""
    if stored.kind in "fc":
        with np.errstate(over="ignore"):
            return np.finfo(stored).dtype.type(number).item()
    if stored != dtype and number < 0:
        return number + 2 ** (8 * stored.itemsize)
    return number


def _can_occur(code: Any, stored: np.dtype) -> bool:
    if stored.kind in "fc":
        return not math.isnan(code)
    return np.iinfo(stored).min <= code <= np.iinfo(stored).max and code == int(code)


def _valid_range(
    attributes: Mapping[str, Any],
    dtype: np.dtype,
    stored: np.dtype,
    scale: float,
    offset: float,
) -> tuple[float, float]:
    """The declared limits, in stored numbers."""
    both = _numbers(attributes.get("validrange", ()))
    least = _numbers(attributes.get("validmin", ()))
    most = _numbers(attributes.get("validmax", ()))
    limits = both
    if len(both) != 2:
        limits = [least[0] if least else -math.inf, most[0] if most else math.inf]
    fractional = any(isinstance(limit, float) for limit in (*both, *least, *most))
    if stored.kind in "iu" and fractional and (scale, offset) != (1, 0):
        # Such limits are of the unpacked values. Packing rounds, which may move a
        # value half a step past them.
        low, high = sorted((limit - offset) / scale for limit in limits)
        return low - 0.5, high + 0.5
    low, high = (_as_stored(limit, dtype, stored) for limit in limits)
    if low < high and stored.kind != "c":
        return low, high
    return -math.inf, math.inf
