"""Images from instruments give the numbers that were measured."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import commonsvd as cs

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

COUNTS = np.uint8([[0, 1, 2], [4, 100, 255]])
BLUE = np.outer([0, 0, 257], np.arange(256)).astype(np.uint16)
IMAGEJ = "ImageJ=1.54f\nimages=1\n"


def test_a_display_palette_is_not_applied_but_a_picture_s_is(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", COUNTS, colormap=BLUE, imagej=True)
    tifffile.imwrite(
        tmp_path / "b.tif",
        COUNTS,
        photometric="miniswhite",
        description=IMAGEJ,
        metadata=None,
    )
    picture = Image.fromarray(COUNTS)
    picture.putpalette((BLUE.T >> 8).astype(np.uint8).tobytes())
    picture.save(tmp_path / "c.tif", compression="tiff_lzw", description=IMAGEJ)
    for name in ("a.tif", "b.tif", "c.tif"):
        assert_array_equal(cs.read(tmp_path / name), COUNTS, strict=True)
    picture.save(tmp_path / "picture.tif")
    assert_array_equal(cs.read(tmp_path / "picture.tif"), COUNTS[..., None] * [0, 0, 1])


@pytest.mark.parametrize(
    ("axes", "kind"),
    [
        ("TCYX", "imagej"),
        ("TZCYX", "imagej"),
        ("CTYX", "ome"),
        ("ZCTYX", "ome"),
        ("CTYX", "shaped"),
    ],
)
def test_channels_are_not_frames(cli, rng, axes, kind):
    stack = rng.integers(
        0,
        4096,
        [{"T": 3, "Z": 2, "C": 2, "Y": 5, "X": 6}[axis] for axis in axes],
        np.uint16,
    )
    named = {"Channel": {"Name": ["DAPI", "GFP"]}} if kind == "ome" else {}
    tifffile.imwrite(
        "a.tif",
        stack,
        photometric="minisblack",
        metadata={"axes": axes, **named},
        **{kind: True},
    )
    second = stack.take(1, axes.index("C")).reshape(-1, 5, 6)
    assert_array_equal(cs.read("a.tif", key="2"), second)
    assert_array_equal(cs.open_set(".", key="GFP" if named else 2)[:], second)
    assert_array_equal(cs.read("a.tif", key="all"), stack.reshape(-1, 5, 6))
    for command in (["pca"], ["svd"], ["fit", "-o", "m.npz"]):
        assert ("--key: DAPI, GFP" if named else "--key: 1, 2") in cli.error(
            *command, "a.tif"
        )
    assert (
        cli.error("images", "index", "a.tif", "-o", "i.npz")
        .strip()
        .endswith("save each by itself")
    )
    assert cli.json("pca", "a.tif", "--key", "2")["shape"] == [len(second), 30]


def test_a_band_beside_the_colours_is_not_dropped(tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif",
        np.ones((5, 6, 4), np.uint8),
        photometric="rgb",
        extrasamples=[0],
    )
    with pytest.raises(cs.InputError, match="several planes"):
        cs.read(tmp_path / "a.tif")


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_the_scale_and_the_gaps_of_a_map(tmp_path, compression):
    items = (
        '<Item name="SCALE" sample="0" role="scale">0.5</Item><Item name="OFFSET" '
        'role="offset">-3</Item>'
    )
    tags = {42112: f"<GDALMetadata>{items}</GDALMetadata>", 42113: "255"}
    Image.fromarray(COUNTS.astype(np.uint16)).save(
        tmp_path / "a.tif", tiffinfo=tags, compression=compression
    )
    for read in (cs.read, lambda path: cs.open_set(path)[0]):
        assert_array_equal(read(tmp_path / "a.tif"), [[-3, -2.5, -2], [-1, 47, np.nan]])


def test_imagej_s_calibration(tmp_path):
    stored = np.uint16([[31768, 32768, 33000]])
    tifffile.imwrite(
        tmp_path / "a.tif",
        stored,
        imagej=True,
        metadata={"cf": 0, "c0": -32768.0, "c1": 1.0},
    )
    assert cs.read(tmp_path / "a.tif").tolist() == [[-1000, 0, 232]]
    tifffile.imwrite(
        tmp_path / "a.tif",
        stored,
        imagej=True,
        metadata={"cf": 4, "c0": 1.0, "c1": 1.0},
    )
    with pytest.raises(cs.InputError, match="curved calibration"):
        cs.read(tmp_path / "a.tif")


@pytest.mark.parametrize("maximum", [15, 255, 256, 4095, 65535])
def test_netpbm_values_are_not_stretched(tmp_path, maximum):
    stored = np.array([[0, 1, maximum // 2, maximum]], ">u2" if maximum > 255 else "u1")
    (tmp_path / "a.pgm").write_bytes(b"P5 4 1 %d\n" % maximum + stored.tobytes())
    (tmp_path / "b.pgm").write_text(
        f"P2 4 1 {maximum}\n" + " ".join(map(str, stored[0]))
    )
    for name in ("a.pgm", "b.pgm"):
        assert_array_equal(cs.read(tmp_path / name), stored)


def test_nor_are_its_colours(tmp_path):
    (tmp_path / "a.ppm").write_bytes(b"P6 1 1 100\n" + bytes([10, 50, 100]))
    assert cs.read(tmp_path / "a.ppm").tolist() == [[[10, 50, 100]]]
    assert_allclose(
        cs.open_set(tmp_path / "a.ppm")[0],
        0.299 * 10 + 0.587 * 50 + 0.114 * 100,
        atol=0.5,
    )
