"""Tiles, slices, threads, and the containers that an array may come in."""

import pickle
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from compressed_arrays import assert_within, smooth, spectra
from numpy.testing import assert_array_equal

import commonsvd as cs
from commonsvd.applications.compression import compressing, decompressing, fields

X = smooth((13, 20, 35))
TILE = (5, 8, 35)


@pytest.fixture(scope="module")
def packed():
    return cs.compress(X, max_error=0.01, tile=TILE)


@pytest.mark.parametrize(
    "index",
    [
        3,
        -1,
        (2, 3, 4),
        np.s_[..., 7],
        np.s_[4:11, ::3],
        np.s_[::-1, 17:2:-5, 1],
        np.s_[::12, ..., 100:],
        np.s_[np.int64(2), 5:5],
    ],
)
def test_a_slice_is_that_of_the_whole(packed, index):
    assert_array_equal(
        cs.decompress(packed, index), cs.decompress(packed)[index], strict=True
    )


def test_a_slice_decodes_only_its_tiles(packed, monkeypatch):
    shapes = []
    decode = decompressing.decode_tile
    monkeypatch.setattr(
        decompressing,
        "decode_tile",
        lambda *given: shapes.append(given[1]) or decode(*given),
    )
    cs.decompress(packed, np.s_[11, 9:17])
    assert sorted(shapes) == [(3, 4, 35), (3, 8, 35)]


def test_bad_indices(packed):
    for index in (13, (0, 0, 0, 0), (..., ...)):
        with pytest.raises(IndexError):
            cs.decompress(packed, index)
    for index in ([1, 2], None, True, 0.5):
        with pytest.raises(cs.InputError, match="integers and slices"):
            cs.decompress(packed, index)


def test_a_file_is_an_array_for_other_code(packed, tmp_path, da):
    path = tmp_path / "x.csz"
    path.write_bytes(packed)
    array = pickle.loads(pickle.dumps(cs.CompressedArray(path)))
    whole = cs.decompress(packed)
    assert_within(X, whole, max_error=0.01)
    assert (array.shape, array.chunks, array.bound) == (
        X.shape,
        TILE,
        {"max_error": 0.01},
    )
    assert "ratio" in repr(array)
    assert_array_equal(da.from_array(array, array.chunks).compute(), whole)
    assert_array_equal(cs.read(path), whole)
    np.testing.assert_allclose(cs.csvd(array).U, cs.csvd(whole).U, atol=1e-3)


def test_every_container_gives_the_same_file(packed, tmp_path, da, optional):
    np.save(tmp_path / "x.npy", X)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        sources = [
            np.load(tmp_path / "x.npy", "r"),
            cs.open_set(tmp_path / "x.npy"),
            file.create_dataset("x", data=X),
            zarr.create_array({}, data=X),
            da.from_array(X, 7),
            optional("xarray").DataArray(X).chunk(6),
        ]
        for source in sources:
            assert cs.compress(source, max_error=0.01, tile=TILE) == packed
    assert cs.compress(pd.DataFrame(X[0]), error=0.1) == cs.compress(X[0], error=0.1)


def test_a_tensor(packed, torch):
    assert cs.compress(torch.tensor(X), max_error=0.01, tile=TILE) == packed


def test_threads_change_neither_the_file_nor_the_values():
    cube = spectra(120, 80)
    assert len(fields.strands(cube.reshape(-1, 80))) > 1
    results = []
    for threads in (1, 3):
        with cs.settings(threads=threads):
            data = cs.compress(cube, max_error=0.002)
            results.append((data, cs.decompress(data).tobytes()))
    assert results[0] == results[1]
    assert np.abs(cs.decompress(data) - cube).max() <= 0.002


def test_memory_follows_the_tile_and_not_the_array(monkeypatch):
    monkeypatch.setattr(compressing, "_TILE_VALUES", 50_000)
    large = np.broadcast_to(smooth((50, 50), float), (2000, 50, 50))
    with cs.settings(threads=2):
        cs.decompress(cs.compress(large[:40], error=0.05))
        tracemalloc.start()
        data = cs.compress(large, error=0.05)
        cs.decompress(data, 1234)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < large.nbytes / 3
