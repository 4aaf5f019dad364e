"""A damaged file is refused, and one whose checksums were made to fit does no harm."""

import subprocess
import sys
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from compressed_arrays import smooth

import commonsvd as cs
from commonsvd.applications.bitstream.container import real, varint, varints
from commonsvd.applications.compression.header import Frames, Header, frame

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures" / "csz1").glob("*.csz"))
HEADER = Header(np.dtype("f4"), (8, 8), (8, 8), ("error", 0.1))
RANGE = real(0) + real(1) + real(0)
FLAT = varints(1, 1) + RANGE


def assembled(header, bodies):
    start = header.to_bytes()
    return start + b"".join(frame(body, start, n) for n, body in enumerate(bodies))


def parts(data):
    frames = Frames(data)
    places = np.ndindex(*frames.header.counts)
    return frames.header, [bytes(frames.body(place)) for place in places]


def spoiled(body, rng):
    """Bytes are replaced, inserted or dropped, mostly among those that steer."""
    body = bytearray(body)
    for _ in range(rng.integers(1, 4)):
        at = int(len(body) * rng.random() ** 3)
        body[at : at + (rng.random() < 0.9)] = rng.bytes(int(rng.random() < 0.9))
    return bytes(body)


@pytest.fixture(scope="module")
def packed():
    return cs.compress(smooth((12, 20)), rms_error=0.1, tile=(6, 20))


def test_every_flipped_bit_and_every_cut_is_refused(packed):
    flips = [
        packed[:at] + bytes([packed[at] ^ 1 << bit]) + packed[at + 1 :]
        for at in range(len(packed))
        for bit in range(8)
    ]
    cuts = [packed[:length] for length in range(len(packed))]
    for damaged in [*flips, *cuts, packed + b"\0"]:
        with pytest.raises(cs.InputError, match=r"damaged|not a compressed|version"):
            cs.decompress(damaged)


def test_tiles_that_changed_places_are_refused(packed):
    header, (first, second) = parts(packed)
    start = header.to_bytes()
    with pytest.raises(cs.InputError, match="checksum"):
        cs.decompress(start + frame(second, start, 1) + frame(first, start, 0))


def test_the_other_tiles_of_a_damaged_file_can_be_read(packed):
    damaged = packed[:-1] + bytes([packed[-1] ^ 1])
    assert (cs.decompress(damaged, np.s_[:6]) == cs.decompress(packed)[:6]).all()


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_damage_with_fitting_checksums_gives_a_refusal_or_the_declared_array(path, rng):
    header, bodies = parts(path.read_bytes())
    refused = 0
    for _ in range(250):
        try:
            values = cs.decompress(
                assembled(header, [spoiled(each, rng) for each in bodies])
            )
        except cs.InputError:
            refused += 1
        else:
            assert (values.shape, values.dtype) == (header.shape, header.dtype)
    assert refused > 125


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shape": (2**62, 2**62)}, "ends too soon"),
        ({"shape": (0, 8)}, "out of range"),
        ({"shape": (8,) * 6, "tile": (8,) * 6}, "out of range"),
        ({"tile": (9, 8)}, "out of range"),
        ({"shape": (4096, 4096), "tile": (4096, 4096)}, "too large"),
        ({"dtype": np.dtype("c8")}, "no type"),
    ],
)
def test_absurd_headers_are_refused(change, message):
    assert (cs.decompress(assembled(HEADER, [FLAT])) == 0).all()
    with pytest.raises(cs.InputError, match=message):
        cs.decompress(assembled(replace(HEADER, **change), [FLAT]))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (varints(2, 1), "no values"),
        (varints(0, 1) + bytes(255), "ends too soon"),
        (varints(1, 1) + real(np.nan) * 3, "range"),
        (varints(1, 1) + real(0) + real(1e300) + real(0), "range"),
        (varints(5, 1) + RANGE + real(1) + varints(1, 4, 0), "does not fit"),
        (varints(5, 1) + RANGE + real(1) + varints(1, 8 * 32, 0), "does not fit"),
        (varints(5, 1) + RANGE + real(1) + varints(2, 0, 0, 0, 0), "no successor"),
        (FLAT + b"\0", "after its end"),
    ],
)
def test_absurd_tiles_are_refused(body, message):
    with pytest.raises(cs.InputError, match=message):
        cs.decompress(assembled(HEADER, [body]))


def test_labels_that_unpack_to_more_than_they_say_are_refused(cli):
    for stored in (
        varint(10) + zlib.compress(bytes(10**7)),
        varint(2**50) + b"x",
        b"\2xy",
    ):
        Path("x.csz").write_bytes(
            assembled(replace(HEADER, description=stored), [FLAT])
        )
        assert "x.csz: " in cli.error("decompress", "x.csz", "-o", "x.npy")


def test_other_versions_and_types_are_named(packed):
    with pytest.raises(cs.InputError, match=r"version 2.*upgrade"):
        cs.decompress(packed[:3] + b"\2" + packed[4:])
    with pytest.raises(cs.InputError, match="pass the bytes"):
        cs.decompress(np.ones(3))


CAPPED = """
import resource, sys, psutil
import commonsvd as cs
array = cs.CompressedArray("huge.csz")
limit = psutil.Process().memory_info().vms + 1_000_000_000
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
with cs.settings(threads=1):
    assert array[123_456, 7] == 0
    try:
        array[...]
    except cs.InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps the address space")
def test_a_short_file_of_a_huge_array_is_refused_under_a_memory_cap(tmp_path):
    header = replace(HEADER, shape=(2048 * 1000, 4096), tile=(2048, 4096))
    (tmp_path / "huge.csz").write_bytes(assembled(header, [FLAT] * 1000))
    command = [sys.executable, "-c", CAPPED]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "would need 33.8 GB" in done.stdout, done.stderr
