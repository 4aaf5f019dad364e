from io import BytesIO

import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

import commonsvd as cs
from commonsvd.applications.codec.comparison import bd_rate


def test_bd_rate_of_known_curves():
    line = [(2 ** (quality / 6), quality) for quality in (30, 34, 38, 42)]
    better = [(2 ** (quality / 6), quality + 3) for quality in (45, 25, 33)]
    assert bd_rate(better, line) == pytest.approx(100 * (2**-0.5 - 1))
    assert bd_rate([*line, (1000, np.inf), (100, 31)], line) == pytest.approx(
        0
    )  # lossless, and beaten
    assert np.isnan(bd_rate([(1, 10), (2, 20)], line)) and np.isnan(
        bd_rate([(1, np.inf), (2, np.inf)], line)
    )


def test_curves_count_real_files_of_unseen_images(codec, training, photo):
    result = cs.compare_codecs(
        {"_$ours^$": codec}, [photo, training[0]], steps=[10, 30]
    )
    data, file = codec.encode(photo, 30), BytesIO()
    Image.fromarray(photo).save(file, "JPEG", quality=10, optimize=True, subsampling=0)
    for name, size, decoded in [
        ("_$ours^$", len(data), codec.decode(data)),
        ("JPEG", file.tell(), Image.open(file)),
    ]:
        expected = (
            8 * size / photo[..., 0].size,
            peak_signal_noise_ratio(photo, np.asarray(decoded)),
        )
        np.testing.assert_allclose(result.curves[name][:, 0], [expected])
    assert result.bd_rate("_$ours^$", "JPEG") < -20
    assert "1 of the images are left out" in result.notes[0]
    figure = cs.plot.rate_distortion(result)
    figure.savefig(BytesIO())
    assert [text.get_text() for text in figure.axes[0].get_legend().get_texts()] == [
        "_$ours^$",
        "JPEG",
        "WebP",
        "AVIF",
    ]
    with pytest.raises(cs.InputError, match="trained on every one"):
        cs.compare_codecs({"ours": codec}, training)


def test_peers_are_left_out_of_deep_images(codec, grey):
    result = cs.compare_codecs(
        {"ours": codec}, [grey.astype(np.uint16) * 200], steps=[10, 30]
    )
    assert list(result.curves) == ["ours"] and len(result.notes) == 3


@pytest.fixture
def folder(cli, tmp_path, codec, photo):
    (tmp_path / "photos").mkdir()
    for index in range(4):
        Image.fromarray(photo[:60, 15 * index : 15 * index + 70]).save(
            f"photos/{index}.png"
        )
    cs.save(codec, "codec.npz")


def test_train_encode_decode(cli, folder, tmp_path):
    trained = cli.json(
        "codec", "train", "photos", "-o", "own.npz", "--bases", 2, "--rounds", 2
    )
    assert (trained["images"], trained["model_bytes"]) == (
        4,
        (tmp_path / "own.npz").stat().st_size,
    )
    coded = cli.json(
        "codec", "encode", "own.npz", "photos/0.png", "-o", "0.bcc", "--psnr", 36
    )
    cli.json("codec", "decode", "own.npz", "0.bcc", "-o", "back.png")
    reached = peak_signal_noise_ratio(
        *(np.asarray(Image.open(name)) for name in ("photos/0.png", "back.png"))
    )
    assert 36 <= reached == pytest.approx(coded["psnr"])
    assert coded["bytes"] == (tmp_path / "0.bcc").stat().st_size
    assert "0.bcc: the image was coded with" in cli.error(
        "codec", "decode", "codec.npz", "0.bcc", "-o", "x.png"
    )
    assert "not a coded image" in cli.error(
        "codec", "decode", "codec.npz", "back.png", "-o", "x.png"
    )
    assert not (tmp_path / "x.png").exists()


def test_depth_arrays_and_transparency_through_the_commands(cli, folder, photo):
    deep = photo.astype(np.uint16) * 251
    tifffile.imwrite("deep.tif", deep)
    np.save("deep.npy", deep)
    for ending, load in [("tif", tifffile.imread), ("npy", np.load)]:
        cli.json(
            "codec",
            "encode",
            "codec.npz",
            f"deep.{ending}",
            "-o",
            "deep.bcc",
            "--step",
            0.01,
        )
        cli.json("codec", "decode", "codec.npz", "deep.bcc", "-o", f"back.{ending}")
        np.testing.assert_array_equal(load(f"back.{ending}"), deep, strict=True)
    Image.fromarray(np.dstack([photo, photo[..., 0]])).save("clear.png")
    assert (
        "over white"
        in cli.json("codec", "encode", "codec.npz", "clear.png", "-o", "clear.bcc")[
            "notes"
        ][0]
    )


def test_compare_command(cli, folder, tmp_path):
    report = cli.json(
        "codec",
        "compare",
        "photos",
        "--grey",
        "--bases",
        2,
        "--rounds",
        2,
        "--plot",
        "curves.png",
    )
    assert [row["against"] for row in report["bd_rates"]] == [
        "dct",
        "JPEG",
        "WebP",
        "AVIF",
    ]
    assert {row["images"] for row in report["bd_rates"]} == {2} and (
        tmp_path / "curves.png"
    ).exists()
    report = cli.json("codec", "compare", "photos/1.png", "--model", "codec.npz")
    assert (
        report["bd_rates"][0]["bd_rate_percent"] < -20
        and "dct is left out" in report["notes"][0]
    )
    assert "--train" in cli.error("codec", "compare", "photos/1.png")
    assert "--steps" in cli.error("codec", "compare", "photos", "--steps", "a,b")
    assert "--basis dct" in cli.error(
        "codec", "compare", "photos", "--model", "codec.npz", "--dct-model", "codec.npz"
    )


def test_avif_at_its_slower_speeds(codec, grey):
    corner = grey[:48, :64]
    result = cs.compare_codecs(
        codec, corner, steps=[10, 30], peers=["AVIF", "AVIF-3", "AVIF-0"]
    )
    for name, settings in [
        ("AVIF", {}),
        ("AVIF-3", {"speed": 3}),
        ("AVIF-0", {"speed": 0}),
    ]:
        file = BytesIO()
        Image.fromarray(corner).save(
            file,
            "AVIF",
            quality=85,
            advanced={"tune": "psnr"},
            max_threads=1,
            **settings,
        )
        size, decoded = file.tell(), np.asarray(Image.open(file).convert("L"))
        expected = 8 * size / corner.size, peak_signal_noise_ratio(corner, decoded)
        np.testing.assert_allclose(result.curves[name][0, -1], expected)
    assert result.notes == []


def test_the_command_says_that_avif_can_do_better(cli, folder):
    command = "codec", "compare", "photos/1.png", "--model", "codec.npz", "--grey"
    assert "AVIF-3 and AVIF-0" in cli.json(*command)["notes"][-1]
    report = cli.json(*command, "--peers", "JPEG, AVIF-3")
    assert [row["against"] for row in report["bd_rates"]] == ["JPEG", "AVIF-3"]
    assert not any("AVIF" in note for note in report["notes"])
    assert "'AVIF-0'" in cli.error(*command, "--peers", "AVIF-1")


def test_one_codec_needs_no_name(codec, grey):
    assert list(cs.compare_codecs(codec, grey, steps=[10, 30], peers=[]).curves) == [
        "learned"
    ]
