"""Rate-distortion curves of codecs on the same images, and BD-rates between them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, features
from scipy.interpolate import PchipInterpolator

from commonsvd.applications.codec.block_codec import ImageCodec
from commonsvd.applications.codec.pictures import Picture, as_pictures
from commonsvd.applications.codec.quality import psnr
from commonsvd.applications.estimator import check_is_fitted
from commonsvd.engine.checks import as_array, check_choice, check_positive
from commonsvd.engine.progress import shown_map
from commonsvd.errors import InputError
from commonsvd.summaries import summary_html
from commonsvd.types import FloatArray

PeerName: TypeAlias = Literal["JPEG", "WebP", "AVIF", "AVIF-3", "AVIF-0"]
# From an image and a setting to the size of its file and the decoded image.
RoundTrip: TypeAlias = Callable[[Picture, Any], tuple[int, np.ndarray]]

# Four points, as is usual for BD-rates, evenly spaced in PSNR around the default step.
STEPS = (7.0, 12.0, 21.0, 36.0)


class _Contestant(NamedTuple):
    """A codec in a comparison, and its settings from the worst quality to the best."""

    round_trip: RoundTrip
    settings: Sequence[float]


@dataclass(frozen=True)
class Peer:
    """One of Pillow's formats."""

    format: str
    qualities: tuple[int, ...]  # they span `STEPS`
    longest: int  # the most pixels a side
    settings: dict[str, Any]


def _avif(speed: int) -> Peer:
    settings = {
        "speed": speed,
        "subsampling": "4:4:4",
        "advanced": {"tune": "psnr"},
        "max_threads": 1,
    }
    return Peer("AVIF", (25, 45, 65, 85), 16384, settings)


# Chroma is kept whole where the format can do so, since the error is measured in red,
# green and blue.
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
USUAL_PEERS: tuple[PeerName, ...] = ("JPEG", "WebP", "AVIF")
_FAST_AVIF = (
    "AVIF ran at its default speed, 6. Its files are often about a tenth smaller at "
    "speeds 3 and 0, which take many times as long: add AVIF-3 and AVIF-0 to the peers"
)


def bd_rate(curve: ArrayLike, anchor: ArrayLike) -> float:
    """Bjøntegaard's mean change in size at equal PSNR.

    Parameters
    ----------
    curve : array_like of shape (points, 2)
        Rows of (size, PSNR).
    anchor : array_like of shape (points, 2)
        The same for the codec that is compared against.

    Returns
    -------
    float
        The change in percent. NaN if the curves share no range of PSNR.

    Examples
    --------
    >>> round(bd_rate([(1, 30), (2, 36)], [(2, 30), (4, 36)]))
    -50
    """
    ours = _front(curve)
    theirs = _front(anchor)
    if len(ours) < 2 or len(theirs) < 2:
        return math.nan
    low = max(ours[0, 1], theirs[0, 1])
    high = min(ours[-1, 1], theirs[-1, 1])
    if low >= high:
        return math.nan
    area = _log_size_integral(ours, low, high) - _log_size_integral(theirs, low, high)
    return 100 * math.expm1(area / (high - low))


def _log_size_integral(front: np.ndarray, low: float, high: float) -> float:
    """The integral of log(size) over a range of PSNR, by a monotone cubic."""
    log_size = PchipInterpolator(front[:, 1], np.log(front[:, 0]))
    return log_size.integrate(low, high)


def _front(curve: ArrayLike) -> np.ndarray:
    """The lossy points that no smaller file matches in quality, smallest first."""
    points = as_array(curve, "curve", 2, finite=False)
    points = points[np.isfinite(points).all(axis=1)]
    points = points[np.lexsort((-points[:, 1], points[:, 0]))]
    qualities = points[:, 1]
    best_before = np.maximum.accumulate(np.append(-math.inf, qualities))[:-1]
    return points[qualities > best_before]


@dataclass(frozen=True)
class Comparison:
    """Measured rate-distortion curves.

    Attributes
    ----------
    curves : dict of str to ndarray of shape (images, settings, 2)
        For each codec, (bits per pixel, PSNR).
    notes : list of str
        What was left out and why, and whether AVIF could do better.
    """

    curves: dict[str, FloatArray]
    notes: list[str]

    def bd_rates(self, name: str, anchor: str) -> FloatArray:
        """For each image, the BD-rate of one codec against another.

        Parameters
        ----------
        name, anchor : str
            Keys of `curves`: the codec, and the one that it is compared against.

        Returns
        -------
        ndarray of shape (images,)
            The mean change in size at equal PSNR, in percent. NaN where the two
            curves share no range of PSNR.
        """
        pairs = zip(self.curves[name], self.curves[anchor], strict=True)
        return np.array([bd_rate(ours, theirs) for ours, theirs in pairs])

    def bd_rate(self, name: str, anchor: str) -> float:
        """The mean of `bd_rates` over the images that have one.

        Parameters
        ----------
        name, anchor : str
            Keys of `curves`: the codec, and the one that it is compared against.

        Returns
        -------
        float
            In percent, negative if `name` makes the smaller files. NaN if no image
            has a BD-rate.
        """
        rates = self.bd_rates(name, anchor)
        if np.isnan(rates).all():
            return math.nan
        return float(np.nanmean(rates))

    def _repr_html_(self) -> str:
        anchor = next(iter(self.curves), "")
        rates = [self.bd_rate(name, anchor) for name in self.curves]
        columns: dict[str, list[Any]] = {
            "codec": list(self.curves),
            f"BD-rate against {anchor} (%)": rates,
        }
        facts = {"notes": "; ".join(self.notes) or None}
        return summary_html("Comparison of codecs", facts, columns)


def compare_codecs(
    codecs: ImageCodec | Mapping[str, ImageCodec],
    images: ArrayLike | Iterable[ArrayLike],
    *,
    steps: Sequence[float] = STEPS,
    peers: Sequence[PeerName] = USUAL_PEERS,
) -> Comparison:
    """Code and decode every image at several qualities with every codec.

    The sizes are those of whole files.

    Parameters
    ----------
    codecs : BlockCodec or mapping of str to BlockCodec
        Fitted codecs, by name. One alone is named by its `basis`: "learned" or "dct".
    images : sequence of array_like of shape (rows, columns[, channels])
        Images to code. Any that a codec was trained on is left out, with a note.
    steps : sequence of float, default (7, 12, 21, 36)
        Quantiser steps for 8 bits. They grow with the range of a deeper image.
    peers : sequence of str, default ("JPEG", "WebP", "AVIF")
        Any of "JPEG", "WebP", "AVIF" at its default speed, and "AVIF-3" and "AVIF-0"
        at speeds 3 and 0, which are far slower and make smaller files. They take part
        if all images are 8-bit grey or RGB.

    Returns
    -------
    Comparison
        The curves, from which it gives BD-rates.

    Raises
    ------
    InputError
        If a codec has a peer's name, if a peer is unknown, if there are not two
        different steps, or if an image cannot be coded or none is left.
    sklearn.exceptions.NotFittedError
        If a codec is not fitted.

    Examples
    --------
    >>> from skimage import data
    >>> import commonsvd as cs
    >>> codec = cs.BlockCodec(max_iter=3).fit([data.coins()[:128, :128]])
    >>> images = [data.camera()[100:228, 200:328]]
    >>> result = compare_codecs({"ours": codec}, images, peers=["JPEG"])
    >>> result.bd_rate("ours", "JPEG") < 0
    True
    """
    steps = check_steps(steps)
    if isinstance(codecs, ImageCodec):
        codecs = {codecs.basis: codecs}
    pictures, notes = _unseen(as_pictures(images), codecs)

    contestants = {}
    for name, codec in codecs.items():
        contestants[name] = _Contestant(partial(_our_trip, codec), steps[::-1])
    for name in peers:
        peer = PEERS[check_choice(name, "a peer", PEERS)]
        obstacle = _obstacle(peer, pictures)
        if obstacle:
            notes.append(f"{name} is left out: {obstacle}")
        else:
            contestants[name] = _Contestant(partial(_peer_trip, peer), peer.qualities)
    has_slow_avif = "AVIF-3" in contestants or "AVIF-0" in contestants
    if "AVIF" in contestants and not has_slow_avif:
        notes.append(_FAST_AVIF)
    return Comparison(_measure(contestants, pictures), notes)


def _measure(
    contestants: dict[str, _Contestant], pictures: list[Picture]
) -> dict[str, FloatArray]:
    """Each contestant's curves. All points are one list of jobs, for the threads."""
    jobs = []
    for round_trip, settings in contestants.values():
        for picture in pictures:
            jobs += [(round_trip, picture, setting) for setting in settings]
    points = np.array(list(shown_map("Comparing", _point, jobs)))

    curves = {}
    start = 0
    for name, contestant in contestants.items():
        stop = start + len(pictures) * len(contestant.settings)
        curves[name] = points[start:stop].reshape(len(pictures), -1, 2)
        start = stop
    return curves


def check_steps(steps: Sequence[float]) -> list[float]:
    """The distinct steps, finest first."""
    distinct = {check_positive(step, "a step") for step in steps}
    if len(distinct) < 2:
        raise InputError("a curve needs at least two different steps")
    return sorted(distinct)


def _unseen(
    pictures: list[Picture], codecs: Mapping[str, ImageCodec]
) -> tuple[list[Picture], list[str]]:
    """The pictures that no codec was trained on, and a note if that leaves any out."""
    trained_on = set()
    for codec in codecs.values():
        check_is_fitted(codec)
        trained_on.update(np.ravel(codec.trained_on_).tolist())
    unseen = [picture for picture in pictures if picture.signature not in trained_on]
    if not unseen:
        raise InputError(
            "a codec was trained on every one of these images: compare on others"
        )
    repeated = set(codecs) & set(PEERS)
    if repeated:
        raise InputError(f"{min(repeated)} is a peer's name: give the codec another")

    left_out = len(pictures) - len(unseen)
    if not left_out:
        return unseen, []
    note = f"{left_out} of the images are left out: a codec was trained on them"
    return unseen, [note]


def trained_alike(first: ImageCodec, second: ImageCodec) -> bool:
    """Whether two codecs had the same images, classes and rounds."""
    return (
        first.model_.classes == second.model_.classes
        and first.max_iter == second.max_iter
        and np.array_equal(first.trained_on_, second.trained_on_)
    )


def _obstacle(peer: Peer, pictures: list[Picture]) -> str | None:
    """Why a peer cannot code these pictures, or None."""
    feature = peer.format.lower().replace("jpeg", "jpg")
    if not features.check(feature):
        return "this Pillow was built without it"
    if not all(_is_grey_or_rgb_bytes(picture.pixels) for picture in pictures):
        return "Pillow writes it only for 8-bit grey and RGB images"
    if any(max(picture.pixels.shape) > peer.longest for picture in pictures):
        return f"it holds at most {peer.longest} pixels a side"
    return None


def _is_grey_or_rgb_bytes(pixels: np.ndarray) -> bool:
    return pixels.dtype == np.uint8 and pixels.shape[2:] in ((), (3,))


def _point(job: tuple[RoundTrip, Picture, float]) -> tuple[float, float]:
    """The bits per pixel and the PSNR of one picture at one setting."""
    round_trip, picture, setting = job
    size, decoded = round_trip(picture, setting)
    bits_per_pixel = 8 * size / math.prod(decoded.shape[:2])
    return bits_per_pixel, psnr(picture.pixels, decoded)


def _our_trip(
    codec: ImageCodec, picture: Picture, step: float
) -> tuple[int, np.ndarray]:
    data = codec.encode(picture.pixels, step * picture.depth_factor)
    return len(data), codec.decode(data)


def _peer_trip(peer: Peer, picture: Picture, quality: int) -> tuple[int, np.ndarray]:
    image = Image.fromarray(picture.pixels)
    settings = dict(peer.settings)
    if image.mode == "L":
        settings.pop("subsampling", None)  # a grey image has no chroma
    file = BytesIO()
    image.save(file, peer.format, quality=quality, **settings)
    decoded = Image.open(file).convert(image.mode)
    return len(file.getvalue()), np.asarray(decoded)
