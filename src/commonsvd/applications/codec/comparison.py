"""Rate-distortion curves of codecs on the same images, and the BD-rates between them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image, features
from scipy.interpolate import PchipInterpolator

from commonsvd.applications.codec.block_codec import ImageCodec
from commonsvd.applications.codec.pictures import Picture, as_pictures
from commonsvd.applications.codec.quality import psnr
from commonsvd.applications.estimator import check_is_fitted
from commonsvd.engine.checks import as_array, check_choice, check_positive
from commonsvd.engine.progress import shown_map
from commonsvd.errors import InputError

STEPS = (7.0, 12.0, 21.0, 36.0)


@dataclass(frozen=True)
class Peer:
    """One of Pillow's formats: qualities that span `STEPS`, the longest side that it allows, and its settings."""

    format: str
    qualities: tuple[int, ...]
    longest: int
    settings: dict[str, Any]


def _avif(speed: int) -> Peer:
    settings = {
        "speed": speed,
        "subsampling": "4:4:4",
        "advanced": {"tune": "psnr"},
        "max_threads": 1,
    }
    return Peer("AVIF", (25, 45, 65, 85), 16384, settings)


# Chroma is kept whole where the format can do so, since the error is measured in red, green and blue.
PEERS = {
    "JPEG": Peer(
        "JPEG",
        (10, 20, 40, 70, 88, 96),
        65500,
        {"optimize": True, "subsampling": "4:4:4"},
    ),
    "WebP": Peer("WebP", (5, 25, 55, 80, 92), 16383, {"method": 6}),
    "AVIF": _avif(6),
    "AVIF-3": _avif(3),
    "AVIF-0": _avif(0),
}
USUAL_PEERS = ("JPEG", "WebP", "AVIF")
_FAST_AVIF = (
    "AVIF ran at its default speed, 6. Its files are often about a tenth smaller at speeds 3 and 0, which take many "
    "times as long: add AVIF-3 and AVIF-0 to the peers"
)


def bd_rate(curve: Any, anchor: Any) -> float:
    """Bjøntegaard's mean change in size at equal PSNR, in percent. NaN if the curves share no range of PSNR.

    Args:
        curve: Rows of (size, PSNR).
        anchor: The same for the codec that is compared against.

    Examples:
        >>> round(bd_rate([(1, 30), (2, 36)], [(2, 30), (4, 36)]))
        -50
    """
    fronts = [_front(points) for points in (curve, anchor)]
    if min(map(len, fronts)) < 2:
        return math.nan
    low, high = (
        max(front[0, 1] for front in fronts),
        min(front[-1, 1] for front in fronts),
    )
    if low >= high:
        return math.nan
    ours, theirs = (
        PchipInterpolator(front[:, 1], np.log(front[:, 0])).integrate(low, high)
        for front in fronts
    )
    return 100 * math.expm1((ours - theirs) / (high - low))


def _front(points: Any) -> np.ndarray:
    """The lossy points that no smaller file matches in quality, smallest first."""
    points = as_array(points, "curve", 2, finite=False)
    points = points[np.isfinite(points).all(axis=1)]
    points = points[np.lexsort((-points[:, 1], points[:, 0]))]
    return points[
        points[:, 1] > np.maximum.accumulate(np.append(-math.inf, points[:, 1]))[:-1]
    ]


@dataclass(frozen=True)
class Comparison:
    """Measured curves.

    Attributes:
        curves: For each codec, (bits per pixel, PSNR) as (images, settings, 2).
        notes: What was left out and why, and whether AVIF could do better.
    """

    curves: dict[str, np.ndarray]
    notes: list[str]

    def bd_rates(self, name: str, anchor: str) -> np.ndarray:
        """For each image, the BD-rate of one codec against another."""
        return np.array(
            [
                bd_rate(*pair)
                for pair in zip(self.curves[name], self.curves[anchor], strict=True)
            ]
        )

    def bd_rate(self, name: str, anchor: str) -> float:
        """The mean of `bd_rates` over the images that have one."""
        rates = self.bd_rates(name, anchor)
        return math.nan if np.isnan(rates).all() else float(np.nanmean(rates))


def compare_codecs(
    codecs: ImageCodec | Mapping[str, ImageCodec],
    images: Any,
    *,
    steps: Sequence[float] = STEPS,
    peers: Sequence[str] = USUAL_PEERS,
) -> Comparison:
    """Code and decode every image at several qualities with every codec, counting whole files.

    Args:
        codecs: Fitted codecs, by name. One alone is named by its `basis`: "learned" or "dct".
        images: Images to code. Any that a codec was trained on is left out, with a note.
        steps: Quantiser steps for 8 bits. They grow with the range of a deeper image.
        peers: Any of "JPEG", "WebP", "AVIF" at its default speed, and "AVIF-3" and "AVIF-0" at speeds 3 and 0, which
            are far slower and make smaller files. They take part if all images are 8-bit grey or RGB.

    Examples:
        >>> from skimage import data
        >>> import commonsvd as cs
        >>> codec = cs.BlockCodec(max_iter=3).fit([data.coins()[:128, :128]])
        >>> result = compare_codecs({"ours": codec}, [data.camera()[100:228, 200:328]], peers=["JPEG"])
        >>> result.bd_rate("ours", "JPEG") < 0
        True
    """
    steps = check_steps(steps)
    codecs = {codecs.basis: codecs} if isinstance(codecs, ImageCodec) else codecs
    pictures, notes = _unseen(as_pictures(images), codecs)
    coders: dict[str, tuple[Callable[..., tuple[int, np.ndarray]], Sequence[float]]] = {
        name: (partial(_our_trip, codec), steps[::-1]) for name, codec in codecs.items()
    }
    for name in peers:
        peer = PEERS[check_choice(name, "a peer", PEERS)]
        if obstacle := _obstacle(peer, pictures):
            notes.append(f"{name} is left out: {obstacle}")
        else:
            coders[name] = partial(_peer_trip, peer), peer.qualities
    if coders.keys() & {"AVIF", "AVIF-3", "AVIF-0"} == {"AVIF"}:
        notes.append(_FAST_AVIF)
    jobs = [
        (trip, picture, value)
        for trip, values in coders.values()
        for picture in pictures
        for value in values
    ]
    points = list(shown_map("Comparing", lambda job: _point(*job), jobs))
    parts = np.split(
        np.array(points),
        np.cumsum([len(pictures) * len(values) for _, values in coders.values()]),
    )
    return Comparison(
        {name: parts[k].reshape(len(pictures), -1, 2) for k, name in enumerate(coders)},
        notes,
    )


def check_steps(steps: Sequence[float]) -> list[float]:
    if len(distinct := {check_positive(step, "a step") for step in steps}) < 2:
        raise InputError("a curve needs at least two different steps")
    return sorted(distinct)


def _unseen(
    pictures: list[Picture], codecs: Mapping[str, ImageCodec]
) -> tuple[list[Picture], list[str]]:
    for codec in codecs.values():
        check_is_fitted(codec)
    seen = [
        any(np.isin(picture.signature, codec.trained_on_) for codec in codecs.values())
        for picture in pictures
    ]
    if all(seen):
        raise InputError(
            "a codec was trained on every one of these images: compare on others"
        )
    if repeated := set(codecs) & set(PEERS):
        raise InputError(f"{min(repeated)} is a peer's name: give the codec another")
    notes = (
        [f"{sum(seen)} of the images are left out: a codec was trained on them"]
        if any(seen)
        else []
    )
    return [
        picture for picture, known in zip(pictures, seen, strict=True) if not known
    ], notes


def trained_alike(first: ImageCodec, second: ImageCodec) -> bool:
    """Whether two codecs had the same images, classes and rounds."""
    same_size = (first.model_.classes, first.max_iter) == (
        second.model_.classes,
        second.max_iter,
    )
    return same_size and np.array_equal(first.trained_on_, second.trained_on_)


def _obstacle(peer: Peer, pictures: list[Picture]) -> str | None:
    if not features.check(peer.format.lower().replace("jpeg", "jpg")):
        return "this Pillow was built without it"
    if any(
        picture.pixels.dtype != np.uint8 or picture.pixels.shape[2:] not in ((), (3,))
        for picture in pictures
    ):
        return "Pillow writes it only for 8-bit grey and RGB images"
    if any(max(picture.pixels.shape) > peer.longest for picture in pictures):
        return f"it holds at most {peer.longest} pixels a side"
    return None


def _point(
    trip: Callable[..., tuple[int, np.ndarray]], picture: Picture, setting: float
) -> tuple[float, float]:
    size, decoded = trip(picture, setting)
    return 8 * size / math.prod(decoded.shape[:2]), psnr(picture.pixels, decoded)


def _our_trip(
    codec: ImageCodec, picture: Picture, step: float
) -> tuple[int, np.ndarray]:
    data = codec.encode(picture.pixels, step * picture.depth_factor)
    return len(data), codec.decode(data)


def _peer_trip(peer: Peer, picture: Picture, quality: int) -> tuple[int, np.ndarray]:
    image, file, settings = Image.fromarray(picture.pixels), BytesIO(), peer.settings
    if image.mode == "L":
        settings = {
            key: value for key, value in settings.items() if key != "subsampling"
        }
    image.save(file, peer.format, quality=quality, **settings)
    return len(file.getvalue()), np.asarray(Image.open(file).convert(image.mode))
