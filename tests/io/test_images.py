import pickle
import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

import commonsvd as cs
from commonsvd.engine.sources.inputs import as_source
from commonsvd.io import sets
from commonsvd.io.pictures.images import (
    describe_image,
    list_images,
    read_image,
    read_pages,
    write_image,
)


def save_deep_png(path, pixels, colour_type):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content))
            + kind
            + content
            + struct.pack(">I", zlib.crc32(kind + content))
        )

    header = struct.pack(
        ">IIBBBBB", pixels.shape[1], pixels.shape[0], 16, colour_type, 0, 0, 0
    )
    rows = zlib.compress(
        b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    )
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", header)
        + chunk(b"IDAT", rows)
        + chunk(b"IEND", b"")
    )
    return path


def random_image(rng, shape, dtype=np.uint8):
    return rng.integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [
        *(
            (name, (5, 7), dtype)
            for name in ("a.PNG", "a.tif", "a.pgm")
            for dtype in (np.uint8, np.uint16)
        ),
        *(
            (name, (5, 7, 3), np.uint8)
            for name in ("a.png", "a.bmp", "a.webp", "a.ppm")
        ),
        ("a.tif", (5, 7, 3), np.uint16),
        ("a.tif", (5, 3), np.int16),
    ],
)
def test_an_image_comes_back_as_it_was_written(tmp_path, rng, name, shape, dtype):
    write_image(tmp_path / name, image := random_image(rng, shape, dtype))
    np.testing.assert_array_equal(cs.read(tmp_path / name), image, strict=True)
    luma = image if image.ndim == 2 else image @ [0.299, 0.587, 0.114]
    np.testing.assert_allclose(read_image(tmp_path / name), luma, atol=0.51)


@pytest.mark.parametrize(("colour_type", "channels"), [(2, 3), (6, 4), (4, 2)])
def test_16_bit_colour_png_keeps_its_depth(tmp_path, rng, colour_type, channels):
    pixels = random_image(rng, (4, 6, channels), np.uint16)
    expected = (
        pixels
        if channels == 3
        else (alpha := pixels[..., -1:] / 65535) * pixels[..., :-1]
        + 65535 * (1 - alpha)
    )
    image = read_image(
        save_deep_png(tmp_path / "a.png", pixels, colour_type), colour=True
    )
    assert image.dtype == np.uint16
    np.testing.assert_allclose(image, expected.squeeze(), atol=0.51)


def test_depth_is_never_cut_silently(tmp_path):
    (tmp_path / "a.ppm").write_bytes(b"P6 1 1 65535\n" + bytes(6))
    with pytest.raises(cs.InputError, match="16-bit colour"):
        read_image(tmp_path / "a.ppm")
    with pytest.raises(cs.InputError, match=r"\.tif"):
        write_image(tmp_path / "a.jpg", np.ones((2, 2), np.uint16))


@pytest.mark.parametrize("compression", [None, "tiff_lzw", "tiff_adobe_deflate"])
def test_every_page_of_a_tiff(tmp_path, rng, monkeypatch, compression):
    monkeypatch.setattr(sets, "_RUN_BYTES", 100)
    pages = random_image(rng, (5, 4, 6), np.uint16)
    first, *rest = map(Image.fromarray, pages)
    first.save(
        path := tmp_path / "a.tiff",
        save_all=True,
        append_images=rest,
        compression=compression,
    )
    np.testing.assert_array_equal(cs.read(path), pages, strict=True)
    np.testing.assert_array_equal(read_pages(path), pages)
    assert cs.open_set(path).name(3) == f"{path}[3]"
    with pytest.raises(cs.InputError, match="5 pages"):
        read_image(path)


def test_tiff_layouts(tmp_path, rng):
    pixels, path = random_image(rng, (3, 5, 6), np.uint16), tmp_path / "a.tif"
    tifffile.imwrite(path, pixels, photometric="rgb", planarconfig="separate")
    np.testing.assert_array_equal(
        read_image(path, colour=True), np.moveaxis(pixels, 0, 2)
    )
    tifffile.imwrite(path, pixels[0], photometric="miniswhite")
    np.testing.assert_array_equal(read_image(path), 65535 - pixels[0])
    tifffile.imwrite(path, pixels / 7, photometric="minisblack")
    np.testing.assert_array_equal(cs.read(path), pixels / 7)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1), (8, 1)])
def test_exif_rotation_is_applied(tmp_path, name, orientation, turns):
    stored = np.kron([[0, 50, 100], [150, 200, 250]], np.ones((8, 8))).astype(np.uint8)
    (exif := Image.Exif())[274] = orientation
    Image.fromarray(stored).save(tmp_path / name, exif=exif, lossless=True)
    upright = np.rot90(stored, turns)
    np.testing.assert_allclose(cs.open_set(tmp_path / name)[0], upright, atol=1)
    assert describe_image(tmp_path / name).pages == [upright.shape]


def test_transparency_shows_a_stated_background(tmp_path):
    Image.fromarray(np.array([[[10, 10, 10, 255], [10, 10, 10, 0]]], np.uint8)).save(
        tmp_path / "a.png"
    )
    palette = Image.fromarray(np.array([[1, 0]], np.uint8))
    palette.putpalette([99, 99, 99, 10, 10, 10])
    palette.save(tmp_path / "b.png", transparency=0)
    for name in ("a.png", "b.png"):
        assert read_image(tmp_path / name).tolist() == [[10, 255]]
        assert read_image(tmp_path / name, background=0).tolist() == [[10, 0]]
        assert cs.open_set(tmp_path / name).notes == [
            "transparent parts are laid over white"
        ]


def test_folders_are_listed_in_natural_order(tmp_path):
    names = ["s2/1.png", "s2/02.PNG", "s2/10.png", "s10/1.png"]
    for name in [*names, ".cache/1.png", "s2/._1.png", "notes.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", (2, 2)).save(tmp_path / name, "PNG")
    (tmp_path / "s2/loop").symlink_to(tmp_path)
    assert list_images(tmp_path) == [tmp_path / name for name in names]
    assert cs.open_set(tmp_path).notes == [f"left out of {tmp_path}: notes.txt"]


def test_blocks_of_mixed_inputs_equal_a_plain_loop(tmp_path, rng):
    images = [random_image(rng, shape) for shape in [(9, 14), (4, 3), (2, 9), (17, 6)]]
    for number, image in enumerate(images):
        write_image(tmp_path / f"{number}.png", image)
    np.save(tmp_path / "more.npy", more := rng.normal(size=(3, 8, 7)))
    expected = np.array(
        [
            matrix[i : i + 4, j : j + 3]
            for matrix in [*images, *more]
            for i in range(0, matrix.shape[0] - 3, 4)
            for j in range(0, matrix.shape[1] - 2, 3)
        ]
    )
    opened = pickle.loads(
        pickle.dumps(cs.open_set([tmp_path, tmp_path / "more.npy"], blocks=(4, 3)))
    )
    for size in (1, 500, 10**6):
        chunks = as_source(opened).stream(lambda chunk: chunk.values, chunk_bytes=size)
        np.testing.assert_array_equal(np.concatenate(list(chunks)), expected)
    assert opened.name(len(expected) - 1) == f"{tmp_path / 'more.npy'}[2] block 3"
    assert "2.png" in opened.notes[1]
    assert "edges" in opened.notes[2]


def test_a_folder_of_array_files_is_a_set(tmp_path, rng, monkeypatch):
    monkeypatch.setattr(sets, "_KEPT_BYTES", 100)
    for number, matrix in enumerate(values := rng.normal(size=(11, 2, 3))):
        np.save(tmp_path / f"{number}.npy", matrix)
    np.testing.assert_array_equal(cs.read(tmp_path), values)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (np.ones((3, 4), np.uint8), r"b.png is 3×4 but .*a.png is 4×4.*blocks="),
        (np.ones((4, 4), np.uint16), r"b.png is uint16 but .*a.png is uint8"),
    ],
)
def test_unlike_images_are_refused_by_name(tmp_path, other, message):
    write_image(tmp_path / "a.png", np.ones((4, 4), np.uint8))
    write_image(tmp_path / "b.png", other)
    with pytest.raises(cs.InputError, match=message):
        cs.open_set(tmp_path)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.pgm", "a.bmp"])
def test_an_image_cut_short_is_refused(tmp_path, rng, name):
    write_image(path := tmp_path / name, random_image(rng, (64, 64)))
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(cs.InputError, match=f"{name} is damaged"):
        cs.open_set(path)[:]


def test_a_tiff_that_has_lost_pages_is_refused(tmp_path, rng):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as file:
        for page in random_image(rng, (3, 20, 20)):
            file.write(page)
    with tifffile.TiffFile(path) as file:
        end = file.pages[2].offset
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(cs.InputError, match="damaged"):
        cs.read(path)


def test_real_images(data):
    assert cs.open_set(data / "orl_faces").shape == (400, 112, 92)
    blocks = cs.open_set(data / "cvg_ugr", blocks=8)
    assert blocks.shape == (196_608, 8, 8)
    with Image.open(data / "cvg_ugr/2.gif") as image:
        np.testing.assert_array_equal(
            blocks[4096 + 65], np.array(image.convert("L"))[8:16, 8:16]
        )


@pytest.mark.parametrize("read", [cs.read, cs.open_set])
def test_an_axis_is_not_ignored(tmp_path, read):
    write_image(tmp_path / "a.png", np.ones((4, 4), np.uint8))
    with pytest.raises(cs.InputError, match="axis="):
        read(tmp_path / "a.png", axis=-1)


@pytest.mark.parametrize(
    "options",
    [
        {"truncate": True},
        {"volumetric": True, "tile": (16, 16, 16)},
        {"planarconfig": "separate"},
    ],
)
def test_planes_within_one_page_are_not_cut_to_the_first(tmp_path, options):
    tifffile.imwrite(
        tmp_path / "stack.tif",
        np.ones((5, 6, 7), np.uint8),
        photometric="minisblack",
        **options,
    )
    with pytest.raises(cs.InputError, match="several planes in one page"):
        cs.open_set(tmp_path / "stack.tif")
