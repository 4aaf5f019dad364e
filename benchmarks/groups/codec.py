"""The image codec: sizes at equal PSNR on held-out images, and speeds."""

import tempfile
import time
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import commonsvd as cs
from benchmarks.harness import Row, best_time, data_folder, duration
from commonsvd.io.pictures.images import list_images, read_image

_FEW_ROUNDS = 8  # about half the default, to keep this group short


@cache
def _images(name: str, colour: bool = False) -> list[np.ndarray]:
    return [
        read_image(path, colour=colour) for path in list_images(data_folder() / name)
    ]


@cache
def _photo_codec(basis: str) -> tuple[Any, float, float]:
    """A codec trained on every other photograph and its mirror image, the seconds
    that took, and the megapixels.
    """
    images = _images("gb82_photo")[::2] + _images("cvg_ugr")[::2]
    images += [image[:, ::-1] for image in images]
    cs.BlockCodec(max_iter=2).fit(images[0][:64, :64])  # compiling is timed separately
    start = time.perf_counter()
    codec = cs.BlockCodec(basis).fit(images)
    return codec, time.perf_counter() - start, sum(image.size for image in images) / 1e6


def _rows(
    case: str,
    codecs: dict[str, Any],
    images: list[np.ndarray],
    targets: dict[str, int | None],
) -> Iterator[Row]:
    result = cs.compare_codecs(
        codecs, images, peers=sorted({"JPEG", *targets} - {"dct"})
    )
    with tempfile.TemporaryDirectory() as folder:
        cs.save(codecs["learned"], path := Path(folder, "codec.npz"))
        note = (
            f"{len(result.curves['learned'])} held-out images; the model is "
            f"{path.stat().st_size / 1e6:.2f} MB"
        )
    for anchor, target in targets.items():
        rate = result.bd_rate("learned", anchor)
        peer = (
            ""
            if anchor == "JPEG"
            else f"{anchor} against JPEG: {result.bd_rate(anchor, 'JPEG'):+.1f}%"
        )
        goal = (
            ""
            if target is None
            else f"{target}%" + (", missed" if rate > target else "")
        )
        yield Row(
            f"{case}: BD-rate against {anchor}",
            f"{rate:+.1f}%",
            peer,
            target=goal,
            note=note,
        )


def _held_out_photographs() -> dict[str, list[np.ndarray]]:
    return {
        "GB82 photographs": _images("gb82_photo")[1::2],
        "CVG-UGR photographs": _images("cvg_ugr")[1::4],
    }


def bench_photographs() -> Iterator[Row]:
    codecs = {basis: _photo_codec(basis)[0] for basis in ("learned", "dct")}
    targets = {"dct": -5, "JPEG": -45, "WebP": None, "AVIF": None}
    for case, images in _held_out_photographs().items():
        yield from _rows(case, codecs, images, targets)


def bench_slow_avif() -> Iterator[Row]:
    """AVIF at speeds 3 and 0. The second takes minutes."""
    codecs = {"learned": _photo_codec("learned")[0]}
    for case, images in _held_out_photographs().items():
        yield from _rows(case, codecs, images, {"AVIF-3": None, "AVIF-0": None})


def bench_colour() -> Iterator[Row]:
    """Half of the held-out photographs, because AVIF at speed 0 is slower still in
    colour.
    """
    codecs = {"learned": _photo_codec("learned")[0]}
    targets = dict.fromkeys(["JPEG", "AVIF", "AVIF-3", "AVIF-0"])
    images = _images("gb82_photo", True)[1::4]
    yield from _rows(
        "GB82 photographs in colour, by the same model", codecs, images, targets
    )


def bench_screenshots() -> Iterator[Row]:
    images = _images("gb82_screen")
    codecs = {
        basis: cs.BlockCodec(basis, max_iter=_FEW_ROUNDS).fit(images[::2])
        for basis in ("learned", "dct")
    }
    corners = [image[:768, :1024] for image in images[1::2]]
    yield from _rows(
        "Screenshots, top left 1024×768, 8 rounds",
        codecs,
        corners,
        {"dct": -12, "JPEG": None, "AVIF": None},
    )


def bench_faces() -> Iterator[Row]:
    images = _images("orl_faces")
    codecs = {
        basis: cs.BlockCodec(basis, max_iter=_FEW_ROUNDS).fit(images[:300])
        for basis in ("learned", "dct")
    }
    yield from _rows(
        "Faces of ten other people, 8 rounds",
        codecs,
        images[300::3],
        {"dct": -12, "JPEG": None, "WebP": None},
    )


def _speeds(
    case: str, image: np.ndarray, step: float, goals: tuple[float, float] | None = None
) -> Iterator[Row]:
    codec, megapixels = (
        _photo_codec("learned")[0],
        image.shape[0] * image.shape[1] / 1e6,
    )
    encoding, data = best_time(partial(codec.encode, image, step), 0.1)
    decoding, decoded = best_time(partial(codec.decode, data), 0.1)
    error = np.sqrt(np.mean(np.square(decoded - image.astype(np.float32))))
    note = f"{8e-6 * len(data) / megapixels:.2f} bits a pixel, RMS error {error:.1f}"
    for job, seconds, goal in zip(
        ("Encode", "Decode"), (encoding, decoding), goals or (0, 0), strict=True
    ):
        speed = megapixels / seconds
        target = f"{goal:g} MP/s" + (", missed" if speed < goal else "") if goal else ""
        yield Row(
            f"{job} {case}, step {step:g}",
            f"{duration(seconds)}, {speed:.3g} MP/s",
            target=target,
            note=note,
        )


def bench_speed() -> Iterator[Row]:
    codec, seconds, megapixels = _photo_codec("learned")
    yield Row(
        f"Train on {megapixels:.0f} megapixels",
        duration(seconds),
        target="40 s" + ", missed" * (seconds > 40),
    )
    photos = _images("gb82_photo")[1::2]
    mosaic = np.block([photos[:4], photos[4:8], photos[8:12]])
    yield from _speeds("576×576 grey", photos[1], 20, (1, 10))
    yield from _speeds("576×576 grey", photos[1], 5, (1, 10))
    yield from _speeds("2304×1728 grey", mosaic, 20, (1, 10))
    yield from _speeds("576×576 colour", _images("gb82_photo", True)[3], 20)
    yield from _speeds("576×576, 16 bits", photos[1].astype(np.uint16) * 257, 20)
    yield from _speeds("31×17 float32", photos[1][:17, :31].astype(np.float32), 20)
    yield from _speeds("2304×3 grey", mosaic[:3], 20)
    yield Row(
        "Encode 576×576 grey to 38 dB",
        duration(best_time(partial(codec.encode, photos[1], psnr=38), 0)[0]),
    )
