import subprocess
import sys
from importlib.metadata import entry_points

import numpy as np
import pytest
import zarr
from compressed_arrays import assert_within, smooth
from numpy.testing import assert_array_equal

import commonsvd as cs

X = smooth((12, 30, 40))
CODEC = {"name": "commonsvd", "configuration": {"max_error": 0.02}}


def new_array(store, codec=CODEC, **options):
    options = {"chunks": (8, 16, 40)} | options
    return zarr.create_array(
        store, shape=X.shape, dtype=X.dtype, serializer=codec, **options
    )


def test_the_entry_point_names_the_codec():
    (point,) = entry_points(group="zarr.codecs", name="commonsvd")
    assert point.load() is cs.ZarrCodec


def test_a_reader_needs_no_import_of_ours(tmp_path):
    new_array(tmp_path / "x.zarr")[...] = X
    code = "import numpy, zarr; numpy.save('x.npy', zarr.open('x.zarr')[...])"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert_within(X, np.load(tmp_path / "x.npy"), max_error=0.02)
    assert_array_equal(cs.read(tmp_path / "x.zarr"), np.load(tmp_path / "x.npy"))


@pytest.mark.parametrize("kind", ["rms_error", "error"])
def test_the_padding_of_edge_chunks_does_not_dilute_the_bound(kind):
    stored = new_array(
        {}, cs.ZarrCodec(**{kind: 0.05}), chunks=(11, 29, 39), fill_value=3
    )
    stored[...] = X
    assert_within(X[11:, 29:], stored[11:, 29:], **{kind: 0.05})
    assert_within(X, stored[...], **{kind: 0.05})


@pytest.mark.parametrize("shards", [None, (16, 32, 40)])
def test_errors_do_not_add_up_when_a_chunk_is_written_in_parts(shards, rng):
    stored = new_array({}, shards=shards)
    expected = X.copy()
    for index, plane in enumerate(X):
        stored[index] = plane
    for row in rng.integers(30, size=12):
        expected[:, row] = rng.normal(size=(12, 40))
        stored[:, row] = expected[:, row]
    assert_within(expected, stored[...], max_error=0.02)


def test_rewriting_one_part_does_not_grow_the_chunk():
    stored = new_array({})
    stored[...] = X
    sizes = []
    for turn in range(8):
        stored[0] = X[0] + 1 + turn
        sizes.append(stored.nbytes_stored())
    assert sizes[-1] < 1.1 * sizes[0]


@pytest.mark.parametrize("shape", [(), (2, 2, 2, 3, 4, 5)])
def test_any_number_of_axes(shape):
    values = np.arange(1.0, np.prod(shape) + 1).reshape(shape)
    stored = zarr.create_array({}, data=values, serializer=CODEC)
    assert np.abs(stored[...] - values).max() <= 0.02


def test_xarray_and_dask(tmp_path, optional, da):
    xarray = optional("xarray")
    values = np.where(X > 2, np.nan, X)
    data = xarray.Dataset({"t": (("time", "y", "x"), values, {"units": "K"})})
    options = {"store": tmp_path / "t.zarr", "consolidated": False}
    encoding = {"t": {"serializer": CODEC, "chunks": (8, 30, 40)}}
    data.isel(time=slice(9)).chunk(time=8).to_zarr(encoding=encoding, **options)
    data.isel(time=slice(9, None)).to_zarr(append_dim="time", **options)
    back = xarray.open_zarr(**options).t
    assert back.units == "K"
    assert_within(values, back.to_numpy(), max_error=0.02)
    assert zarr.open(options["store"])["t"].nbytes_stored() < X.nbytes / 4


def test_damage_and_foreign_chunks_are_refused(tmp_path):
    stored = new_array(tmp_path / "a", compressors=None)
    stored[...] = X
    stored[1, 2:5] = 7
    other = new_array(tmp_path / "b", compressors=None, chunks=(4, 16, 40))
    other[...] = X
    chunk, foreign = (tmp_path / name / "c/0/0/0" for name in "ab")
    whole = chunk.read_bytes()
    flips = [
        whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(-90, -1)
    ]
    for damaged in [b"", whole[:-1], foreign.read_bytes(), *flips]:
        chunk.write_bytes(damaged)
        with pytest.raises(cs.InputError):
            stored[0, 0]


def test_a_chunk_that_lost_its_last_change_is_refused(tmp_path):
    stored = new_array(tmp_path, compressors=None)
    stored[...] = X
    chunk = tmp_path / "c/0/0/0"
    length = chunk.stat().st_size
    stored[1, 2:5] = 7
    chunk.write_bytes(chunk.read_bytes()[:length])
    with pytest.raises(cs.InputError, match="damaged"):
        stored[0, 0]


def test_refusals():
    with pytest.raises(cs.InputError, match="exactly one"):
        cs.ZarrCodec()
    with pytest.raises(cs.InputError, match="floats and integers"):
        zarr.create_array({}, shape=(3,), dtype="c8", serializer=CODEC)
