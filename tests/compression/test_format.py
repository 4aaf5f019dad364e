"""Files of version 1 keep their meaning, which is the one that the manual gives."""

import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import plain_decoder
import pytest
import zarr
from compressed_arrays import assert_within, smooth, spectra
from numpy.testing import assert_array_equal

import commonsvd as cs

FOLDER = Path(__file__).parents[1] / "fixtures" / "csz1"
WAVE = np.sin(np.arange(240, dtype=np.float32) / 9).reshape(3, 2, 40)
CHECKSUMS = {
    "bits": 1096531582,
    "cube": 1918987238,
    "double": 2704669841,
    "field": 984395838,
    "fine": 3146981957,
    "labelled": 3826859098,
    "lossless": 2538201056,
    "masked": 1248260732,
    "plain": 2122321526,
    "series": 1749481387,
    "steps": 3823641046,
    "volume": 497331533,
}


def assert_decoders_agree(data):
    ours, plain = cs.decompress(data), plain_decoder.decode(data)
    assert (ours.shape, ours.dtype) == (plain.shape, plain.dtype)
    assert np.asarray(ours).tobytes() == np.asarray(plain).tobytes()
    assert_array_equal(np.ma.getmaskarray(ours), np.ma.getmaskarray(plain))


@pytest.mark.parametrize("name", CHECKSUMS)
def test_the_fixtures_decode_to_the_same_bits(name):
    decoded = np.asarray(cs.decompress(FOLDER / f"{name}.csz"))
    assert zlib.crc32(decoded.tobytes()) == CHECKSUMS[name]


def test_a_second_decoder_agrees_on_every_part_of_the_format():
    plain_decoder.used.clear()
    for name in CHECKSUMS:
        assert_decoders_agree((FOLDER / f"{name}.csz").read_bytes())
    assert set(+plain_decoder.used) == {
        *(1, 2, 4, 8, 16, "plain", "moved", "mask", ("exact", 1), ("exact", 2)),
        *("stages", "reflection", "sums", "strands", "pieces", "parent"),
        *("row", "segment", "zero", "sign", "escape", "halving"),
        *((kind, trellis) for kind in ("float32", "float64") for trellis in (0, 1)),
    }


@pytest.mark.parametrize("X", [spectra(20, 37), smooth((3, 4, 5, 6, 7), float)])
def test_it_also_reads_what_this_release_writes(X):
    assert_decoders_agree(cs.compress(X, rms_error=0.02))
    assert_decoders_agree(cs.compress(X, max_error=0.1))


def test_stored_labels(cli, optional):
    cli.json("decompress", FOLDER / "labelled.csz", "-o", "t.nc")
    data = optional("xarray").load_dataset("t.nc")
    assert_within(WAVE, data.t.to_numpy(), max_error=0.01)
    assert (data.title, data.t.units, list(data.t.levels)) == ("Trial", "°C", [1, 2])
    assert_array_equal(data.time, pd.date_range("2020-01-01", periods=3))
    assert_array_equal(data.site, ["north", "süd"])
    assert_array_equal(data.lon, np.arange(40) * 0.75)


def test_a_stored_zarr_array_with_a_change():
    expected = WAVE.copy()
    expected[1, :, 5:20] += 2
    stored = zarr.open_array(FOLDER / "sheets.zarr", mode="r")
    assert_within(expected, stored[...], max_error=0.01)
