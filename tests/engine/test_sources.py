"""Sparse matrices as sources, and items by position from every kind of source."""

import numpy as np
import pytest
from scipy import sparse

import commonsvd as cs
from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.sparse import SparseSource

TABLE = np.arange(60.0).reshape(20, 3) % 7


@pytest.mark.parametrize("kind", [sparse.coo_array, sparse.csc_matrix])
def test_a_sparse_matrix_is_walked_like_its_dense_form(kind):
    source = as_source(kind(TABLE.astype(int)), "X", 2, allow_sparse=True)
    assert isinstance(source, SparseSource)
    chunks = list(source.stream(lambda chunk: chunk.values, chunk_bytes=100))
    assert len(chunks) > 1
    np.testing.assert_array_equal(np.concatenate(chunks), TABLE, strict=True)


def test_a_sparse_matrix_is_taken_only_on_request():
    with pytest.raises(cs.InputError, match="X is sparse"):
        as_source(sparse.csr_array(TABLE), "X", 2)


def test_a_sparse_nan_is_refused_with_its_position():
    table = TABLE.copy()
    table[4, 2] = np.nan
    with pytest.raises(cs.InputError, match=r"X\[4, 2\] is NaN"):
        as_source(sparse.csr_array(table), "X", 2, allow_sparse=True)


@pytest.mark.parametrize(
    "form",
    [np.asarray, list, sparse.csr_array, lambda table: iter(np.split(table, 5))],
    ids=["array", "list", "sparse", "iterator"],
)
@pytest.mark.parametrize("positions", [[], [0], [3, 3, 4, 19]])
def test_items_by_position(form, positions):
    source = as_source(form(TABLE), "X", 2, allow_sparse=True)
    positions = np.array(positions, np.intp)
    np.testing.assert_array_equal(source.take(positions), TABLE[positions], strict=True)


def test_only_an_xarray_in_a_file_is_left_to_be_read_in_slices(tmp_path):
    xarray = pytest.importorskip("xarray")
    xarray.DataArray(TABLE).to_netcdf(tmp_path / "table.nc", engine="scipy")
    with xarray.open_dataarray(tmp_path / "table.nc", engine="scipy") as stored:
        assert as_source(stored, "X", 2).data is stored
        assert type(as_source(stored.load(), "X", 2).data) is np.ndarray
