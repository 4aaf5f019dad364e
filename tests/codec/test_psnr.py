"""Every command reports the same PSNR for the same pair of pictures."""

import numpy as np
import pytest
import tifffile
from skimage.metrics import peak_signal_noise_ratio

import commonsvd as cs
from commonsvd.applications.codec.quality import psnr, white

DEPTHS = [
    (8, np.uint8),
    (8, np.uint16),
    (10, np.uint16),
    (12, np.uint16),
    (12, np.float32),
    (16, np.uint16),
]


def deepened(grey, bits, dtype):
    return np.rint(grey * ((2**bits - 1) / 255)).astype(dtype)


def reference(original, copy, peak):
    return peak_signal_noise_ratio(
        original.astype(float), copy.astype(float), data_range=peak
    )


@pytest.mark.parametrize(("bits", "dtype"), DEPTHS)
def test_svd_and_the_codec_take_white_from_the_bits_in_use(
    cli, codec, grey, bits, dtype
):
    picture, peak = deepened(grey, bits, dtype), 2**bits - 1
    tifffile.imwrite("picture.tif", picture)
    cs.save(codec, "codec.npz")
    truncated = cli.json("svd", "picture.tif", "--rank", 8, "-o", "low.tif")
    coded = cli.json(
        "codec",
        "encode",
        "codec.npz",
        "picture.tif",
        "-o",
        "p.bcc",
        "--psnr",
        truncated["psnr"],
    )
    cli.json("codec", "decode", "codec.npz", "p.bcc", "-o", "decoded.tif")
    for report, name in [(truncated, "low.tif"), (coded, "decoded.tif")]:
        assert report["white"] == peak
        assert report["psnr"] == pytest.approx(
            reference(picture, tifffile.imread(name), peak)
        )


@pytest.mark.parametrize(("bits", "dtype"), DEPTHS)
def test_comparisons_use_the_same_white(codec, grey, bits, dtype):
    picture = deepened(grey, bits, dtype)
    step = 30 * max(1, np.ptp(picture) / 255)
    expected = reference(
        picture, codec.decode(codec.encode(picture, float(step))), 2**bits - 1
    )
    curves = cs.compare_codecs(codec, picture, steps=[10, 30], peers=[]).curves
    assert curves["learned"][0, 0, 1] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([0, 0], np.uint8, 255),
        ([0, 255], np.int64, 255),
        ([250, 256], np.uint16, 1023),
        ([0, 4095], np.float64, 4095),
        ([0, 4096], np.uint16, 16383),
        ([-128, 127], np.int8, 255),
        ([-1024, 3071], np.int16, 4095),
        ([-32768, 32767], np.int16, 65535),
        ([0, 1_000_000], np.int32, 2**20 - 1),
        ([0.25, 0.5], np.float32, 1),
        ([-0.5, 3], np.float64, 3.5),
    ],
)
def test_white_follows_the_values(values, dtype, expected):
    picture = np.array([values], dtype)
    assert white(picture) == expected
    assert psnr(picture, picture) == np.inf
    assert psnr(picture, picture.astype(float) + 2) == pytest.approx(
        20 * np.log10(expected / 2)
    )


def test_a_picture_of_several_pieces(rng):
    original, copy = rng.integers(0, 4096, (2, 700, 600, 3), np.uint16)
    assert psnr(original, copy) == pytest.approx(reference(original, copy, 4095))
