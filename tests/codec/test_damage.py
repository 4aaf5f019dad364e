import dataclasses
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

import commonsvd as cs
from commonsvd.applications.codec import container

FIXTURES = Path(__file__).parents[1] / "fixtures" / "v1"


def with_checksum(data):
    return bytes(data[:4]) + struct.pack("<I", zlib.crc32(data[8:])) + bytes(data[8:])


@pytest.fixture(scope="module")
def coded(codec, photo):
    return codec.encode(photo[:24, :30], 10)


def test_every_flipped_bit_and_every_cut_is_refused(codec, coded):
    flips = [
        coded[:at] + bytes([coded[at] ^ 1 << bit]) + coded[at + 1 :]
        for at in range(len(coded))
        for bit in range(8)
    ]
    cuts = [coded[:length] for length in range(len(coded))]
    for damaged in [
        *flips,
        *cuts,
        *map(with_checksum, cuts[8:]),
        coded + b"\0",
        with_checksum(coded + b"\1\2\3\4"),
    ]:
        with pytest.raises(
            cs.InputError, match=r"damaged|not a coded image|format version"
        ):
            codec.decode(damaged)


def test_damage_with_a_matching_checksum_gives_a_refusal_or_the_declared_image(
    codec, coded, rng
):
    refused = 0
    for trial in range(1500):
        data = bytearray(coded)
        for at in rng.integers(12, 28 if trial % 2 else len(data), rng.integers(1, 4)):
            data[at : at + (trial % 7 > 0)] = rng.bytes(
                trial % 11 > 0
            )  # replaced, inserted or dropped
        data = with_checksum(data)
        try:
            image = codec.decode(data)
        except cs.InputError:
            refused += 1
        else:
            header = container.unpack(data, codec.model_.fingerprint)[0]
            assert (image.shape, image.dtype) == (header.shape, header.dtype)
            assert header.low <= image.min() and image.max() <= header.low + header.span
    assert refused > 1000


@pytest.mark.parametrize(
    "bits", [b"\xff" * 4, b"\xff" * 4000, b"\1\0\0\0", bytes(8), None]
)
def test_made_up_bits_are_refused(codec, rng, bits):
    header = container.ImageHeader((16, 16), np.dtype("f4"), 0, 255, 1.0)
    tile = container.CodedTile(16, bits or rng.bytes(4000))
    with pytest.raises(cs.InputError, match="damaged"):
        codec.decode(container.pack(header, [tile], codec.model_.fingerprint))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shape": (2**31, 2**31)}, "would need 4.6 EB"),
        ({"shape": (100_000, 100_000, 3)}, "would need 30.0 GB"),
        ({"shape": (4000, 4000)}, "damaged"),
        ({"shape": (0, 8)}, "no image"),
        ({"shape": (8, 8, 5)}, "no image"),
        ({"step": np.nan}, "no image"),
        ({"step": 0.0}, "no image"),
        ({"low": -1}, "range"),
        ({"span": 256}, "range"),
    ],
)
def test_absurd_headers_are_refused(codec, grey, change, message):
    header, tiles = container.unpack(codec.encode(grey), codec.model_.fingerprint)
    with pytest.raises(cs.InputError, match=message):
        codec.decode(
            container.pack(
                dataclasses.replace(header, **change), tiles, codec.model_.fingerprint
            )
        )


CAPPED = """
import resource, sys, psutil
import commonsvd as cs
from commonsvd.cli.app import main
cs.BlockCodec
limit = psutil.Process().memory_info().vms + 500_000_000
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
main()
"""


@pytest.mark.skipif(
    sys.platform != "linux", reason="only Linux enforces a cap on the address space"
)
@pytest.mark.parametrize(("side", "size"), [(20_000, "800.0 MB"), (2**31, "9.2 EB")])
def test_an_image_too_large_is_refused_under_a_real_memory_cap(tmp_path, side, size):
    model, header = (
        FIXTURES / "BlockCodec.npz",
        container.ImageHeader((side, side), np.dtype("u2"), 0, 9, 1.0),
    )
    coded = container.pack(
        header, [container.CodedTile(0, b"")] * 400, cs.load(model).model_.fingerprint
    )
    (tmp_path / "huge.bcc").write_bytes(coded)
    command = [
        sys.executable,
        "-c",
        CAPPED,
        "codec",
        "decode",
        model,
        "huge.bcc",
        "-o",
        "huge.npy",
    ]
    done = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=False
    )
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and f"would need {size}" in line
    assert not (tmp_path / "huge.npy").exists()


def test_other_models_versions_and_types_are_named(codec, coded):
    with pytest.raises(
        cs.InputError, match=f"coded with model {codec.model_.fingerprint.hex()}"
    ):
        cs.load(FIXTURES / "BlockCodec.npz").decode(coded)
    with pytest.raises(cs.InputError, match=r"version 2.*upgrade"):
        codec.decode(coded[:3] + b"\2" + coded[4:])
    with pytest.raises(cs.InputError, match="bytes"):
        codec.decode("picture.bcc")


@pytest.mark.parametrize(
    ("field", "spoil"),
    [
        ("predictors", lambda array: array[:-1]),
        ("class_scores", lambda array: array.astype(float)),
        ("bases", lambda array: array * np.float16("nan")),
        ("frequencies", np.zeros_like),
        ("size_gains", lambda array: None),
    ],
)
def test_a_model_file_with_wrong_arrays_is_refused(tmp_path, monkeypatch, field, spoil):
    codec = cs.load(FIXTURES / "BlockCodec.npz")
    object.__setattr__(codec.model_, field, spoil(getattr(codec.model_, field)))
    with pytest.raises(cs.InputError, match="cannot be saved"):
        cs.save(codec, tmp_path / "spoiled.npz")
    with monkeypatch.context() as patch:
        patch.setattr("commonsvd.io.stored.manifest.decode_model", lambda *_: None)
        cs.save(codec, tmp_path / "spoiled.npz")
    with pytest.raises(cs.InputError, match="damaged"):
        cs.load(tmp_path / "spoiled.npz")


def test_the_first_format_still_decodes_to_the_same_pixels():
    codec = cs.load(FIXTURES / "BlockCodec.npz")
    decoded = codec.decode((FIXTURES / "BlockCodec.bcc").read_bytes())
    rows, columns = np.indices((45, 70))
    original = np.dstack(
        [(rows * columns) % 256, 3 * columns, 200 * (rows > columns / 2)]
    )
    assert decoded.dtype == np.uint8
    assert np.sqrt(np.mean((decoded - original) ** 2)) < 3
    assert zlib.crc32(decoded.tobytes()) == 839988887
    assert np.abs(codec.decode(codec.encode(original, step=1)) - original).max() <= 2
