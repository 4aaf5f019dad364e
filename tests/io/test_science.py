"""AnnData, 10x and NIfTI in, and NetCDF out."""

import gzip
import pickle
import sys
from datetime import datetime
from pathlib import Path

import anndata
import h5py
import nibabel
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import commonsvd as cs
from commonsvd.io import formats
from commonsvd.io.arrays import open_array
from commonsvd.io.output.writing import write_array, write_arrays, write_chunks

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

COUNTS = np.random.default_rng(0).poisson(1.0, (6, 4)).astype(np.float32)
CELLS, GENES = [f"AAC{k}-1" for k in range(6)], ["CD4", "NA", "ENSG2", "ENSG3"]
SYMBOLS, IDENTIFIERS = ["CD4", "NA", "TBCE", "TBCE"], [f"ENSG{k}" for k in range(4)]


@pd.option_context(
    "future.infer_string", False
)  # some releases of anndata cannot write the new text type
def save_anndata(path, form=scipy.sparse.csr_matrix):
    cells = anndata.AnnData(
        form(COUNTS),
        layers={"twice": form(2 * COUNTS)},
        obsm={"X_umap": np.ones((6, 2))},
    )
    cells.obs_names, cells.var_names = CELLS, GENES
    cells.obs["depth"] = COUNTS.sum(axis=1)
    cells.raw = cells
    cells.write_zarr(path) if path.suffix == ".zarr" else cells.write_h5ad(path)
    return path


def save_tenx_hdf5(path, version):
    stored = scipy.sparse.csc_array(COUNTS.T)
    names = (
        ("features/id", "features/name") if version == 3 else ("genes", "gene_names")
    )
    with h5py.File(path, "w") as file:
        group = file.create_group("matrix" if version == 3 else "GRCh38")
        group.update(
            data=stored.data,
            indices=stored.indices,
            indptr=stored.indptr,
            shape=stored.shape,
        )
        for name, texts in zip(
            ("barcodes", *names), (CELLS, IDENTIFIERS, SYMBOLS), strict=True
        ):
            group[name] = np.array(texts, "S")
    return path


def save_tenx_folder(folder, version):
    folder.mkdir()
    prefix, features = ("", "features") if version == 3 else ("GSM1_", "genes")
    scipy.io.mmwrite(folder / f"{prefix}matrix.mtx", scipy.sparse.coo_array(COUNTS.T))
    (folder / f"{prefix}barcodes.tsv").write_text("\n".join(CELLS) + "\n")
    (folder / f"{prefix}{features}.tsv").write_text(
        "".join(map("{}\t{}\n".format, IDENTIFIERS, SYMBOLS))
    )
    for file in list(folder.iterdir()) * (version == 3):
        Path(f"{file}.gz").write_bytes(gzip.compress(file.read_bytes()))
        file.unlink()
    return folder


@pytest.mark.parametrize(
    ("name", "save", "form"),
    [
        ("a.h5ad", save_anndata, scipy.sparse.csr_matrix),
        ("a.h5", save_anndata, scipy.sparse.csc_matrix),
        ("a.zarr", save_anndata, scipy.sparse.csr_matrix),
        *(("a.h5", save_tenx_hdf5, version) for version in (2, 3)),
        *(("counts", save_tenx_folder, version) for version in (2, 3)),
    ],
)
def test_cells_are_sparse_rows_with_names(cli, name, save, form):
    loaded = open_array(save(Path(name), form))
    assert isinstance(loaded.values, scipy.sparse.csr_array)
    assert_array_equal(loaded.values.toarray(), COUNTS)
    assert (loaded.row_names, loaded.column_names) == (CELLS, GENES)
    report = cli.json("pca", name, "-k", "2", "-o", "scores.csv")
    assert_allclose(
        report["singular_values"],
        np.linalg.svdvals(COUNTS - COUNTS.mean(axis=0))[:2],
        rtol=1e-5,
    )
    assert list(pd.read_csv("scores.csv", index_col=0).index) == CELLS


def test_the_other_matrices_of_anndata_go_by_key_and_a_dense_one_streams(
    tmp_path, monkeypatch
):
    path = save_anndata(tmp_path / "a.h5ad", np.array)
    monkeypatch.setattr(formats, "_STREAM_ABOVE", 0)
    loaded = open_array(path, lazy=True)
    assert_array_equal(loaded.values.read(1, 3), COUNTS[1:3])
    assert loaded.notes == ["read X (not layers/twice, raw/X)"]
    assert_array_equal(cs.read(path, key="layers/twice"), 2 * COUNTS)
    assert open_array(path, key="raw").column_names == GENES
    assert open_array(path, key="obsm/X_umap").row_names == CELLS
    assert_array_equal(cs.read(path, key="obs/depth"), COUNTS.sum(axis=1))


def test_anndata_without_a_matrix_does_not_give_its_annotations(tmp_path):
    with h5py.File(path := save_anndata(tmp_path / "a.h5ad"), "r+") as file:
        del file["X"], file["layers"], file["raw"]
    with pytest.raises(cs.InputError, match=r"key=.*obsm/X_umap"):
        cs.read(path)


def test_a_tenx_folder_must_be_of_one_run(tmp_path):
    folder = save_tenx_folder(tmp_path / "counts", 2)
    (folder / "GSM1_barcodes.tsv").write_text("\n".join(CELLS[1:]))
    with pytest.raises(cs.InputError, match="5 barcodes"):
        cs.read(folder)
    (folder / "GSM1_barcodes.tsv").unlink()
    with pytest.raises(cs.InputError, match=r"0 files like barcodes\.tsv"):
        cs.read(folder)


@pytest.mark.parametrize("name", ["a.nii", "A.NII.GZ"])
def test_nifti_is_scaled_and_streams(tmp_path, rng, monkeypatch, name):
    image = nibabel.Nifti1Image(
        100 + rng.normal(size=(3, 4, 5, 2)), np.eye(4), dtype=np.int16
    )
    image.to_filename(path := tmp_path / name)
    meant = nibabel.load(path).get_fdata()
    assert_allclose(cs.read(path), meant, rtol=1e-15)
    monkeypatch.setattr(formats, "_STREAM_ABOVE", 0)
    slices = pickle.loads(pickle.dumps(cs.open_set(path)))
    assert_allclose(
        slices[3:8], meant.transpose(3, 2, 0, 1).reshape(10, 3, 4)[3:8], rtol=1e-15
    )
    assert isinstance(open_array(path, lazy=True).values, np.ndarray) == (
        name != "a.nii"
    )
    assert_allclose(cs.read(path, ndim=2).sum(axis=1), meant.sum(axis=(0, 1, 2)))
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(cs.InputError, match="damaged"):
        cs.read(path)


def test_a_volume_keeps_its_axes_and_type(tmp_path, rng):
    nibabel.Nifti2Image(
        volume := rng.integers(0, 99, (3, 4, 5), np.int16), np.eye(4)
    ).to_filename(tmp_path / "a.nii")
    assert_array_equal(cs.read(tmp_path / "a.nii"), volume, strict=True)
    assert_array_equal(cs.open_set(tmp_path, axis=-1)[:], np.moveaxis(volume, 2, 0))


def test_without_the_extra_there_is_a_remedy(cli, monkeypatch):
    save_anndata(Path("a.h5ad"))
    save_anndata(Path("a.h5"))
    nibabel.Nifti1Image(COUNTS, np.eye(4)).to_filename("a.nii.gz")
    for name in ("a.nc", "a.npy"):
        write_array(name, COUNTS)
    for module in ("anndata", "h5netcdf", "nibabel", "xarray"):
        monkeypatch.setitem(sys.modules, module, None)
    for arguments in (
        ["a.h5ad"],
        ["a.h5"],
        ["a.nii.gz"],
        ["a.nc"],
        ["a.npy", "-o", "b.nc"],
    ):
        assert "pip install '.[science]'" in cli.error("pca", *arguments)


DATES = [datetime(1600, 1, 1), datetime(2020, 1, 2, 3, 4, 5, 6)]
NAMES = {
    "matrix_names": np.array(DATES, "datetime64[us]"),
    "row_names": np.float32([0.1, 0.2, 0.4]),
}
NAMES |= {
    "column_names": ["ü", 2, (1, 2), ""],
    "matrix_title": "time",
    "row_title": "depth / m",
}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("name", ["a.nc", "a.h5", "a.npz", "a.mat"])
def test_names_of_any_type_are_written_and_read_again(tmp_path, rng, name, streamed):
    values = rng.normal(size=(2, 3, 4))
    (write_chunks if streamed else write_array)(
        tmp_path / name, values[:, None] if streamed else values, **NAMES
    )
    loaded = open_array(tmp_path / name)
    assert_array_equal(loaded.values, values)
    assert loaded.matrix_names == (DATES if name == "a.nc" else list(map(str, DATES)))
    assert list(map(str, loaded.row_names)) == ["0.1", "0.2", "0.4"]
    assert (loaded.column_names, loaded.notes) == (["ü", "2", "(1, 2)", ""], [])


def test_xarray_reads_our_coordinates(tmp_path):
    days, bands = pd.date_range("2020-01-01", periods=6), [400.5, 410, 420, 430]
    names = {
        "row_names": {"U": days, "other": days[::-1]},
        "column_names": {"U": bands, "Vh": bands},
    }
    names |= {
        "row_title": {"U": "time", "other": "time"},
        "column_title": {"U": "band", "Vh": "band"},
    }
    write_arrays(
        tmp_path / "a.nc",
        {"U": COUNTS, "Vh": COUNTS[:2], "other": COUNTS, "S": 1.5},
        **names,
    )
    with xr.open_dataset(tmp_path / "a.nc") as dataset:
        assert dataset["U"].sel(time="2020-01-03", band=420) == COUNTS[2, 2]
        assert (dataset["Vh"].dims[1], dataset["S"]) == ("band", 1.5)
        assert_array_equal(dataset["other"].coords["time_2"], days[::-1])


@pytest.mark.parametrize(
    "values",
    [np.uint16([[65535, 1]]), np.int16([[-32767, 1]]), np.array([[True, False]])],
)
def test_no_value_that_we_write_to_netcdf_becomes_a_gap(tmp_path, values):
    write_array(tmp_path / "a.nc", values)
    assert_array_equal(cs.read(tmp_path / "a.nc"), values)


@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        *((rows, [2.0, 0, 1, 3]) for rows in (None, DATES * 3, CELLS)),
        (np.arange(6) / -2, [0.5, 1, 2, 3]),
    ],
)
def test_numbers_that_name_columns_are_not_read_back_as_data(tmp_path, rows, columns):
    write_array(
        tmp_path / "a.csv",
        COUNTS,
        column_names=np.array(columns),
        row_names=rows,
        row_title="when",
    )
    assert_array_equal(cs.read(tmp_path / "a.csv"), COUNTS)


def test_nor_are_they_above_a_single_row(tmp_path):
    write_array(tmp_path / "a.csv", COUNTS[:1], column_names=[0.5, 1, 2, 3])
    assert_array_equal(cs.read(tmp_path / "a.csv"), COUNTS[:1])


def test_commands_go_from_netcdf_to_netcdf(cli, rng):
    axes = {
        "time": pd.date_range("2020-01-01", periods=9),
        "lat": np.float32([0.1, 0.2]),
        "lon": [5, 6, 7],
    }
    field = xr.DataArray(rng.normal(size=(9, 2, 3)), axes, name="sst")
    field.to_netcdf("a.nc")
    cli.json("fit", "a.nc", "-o", "model.npz")
    cli.json("apply", "model.npz", "a.nc", "-o", "coefficients.nc")
    assert_allclose(
        cs.read("coefficients.nc"),
        cs.csvd(field.to_numpy()).transform(field.to_numpy()),
        atol=1e-12,
    )
    cli.json("pca", "a.nc", "-k", "2", "-o", "pca.nc")
    rows = field.to_numpy().reshape(9, 6)
    assert_allclose(
        np.linalg.svdvals(cs.read("pca.nc", key="scores")),
        np.linalg.svdvals(rows - rows.mean(0))[:2],
    )
    assert open_array("pca.nc", key="scores").row_names == list(axes["time"])
