import pickle
import subprocess
import sys

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import soundfile
import zarr

import commonsvd as cs
from commonsvd.cli.inputs.signals import read_signal
from commonsvd.io import formats
from commonsvd.io.arrays import open_array

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def save_mat73(path, variables):
    """MATLAB's HDF5 layout: a 512-byte preface, reversed axes and a class on each
    dataset.
    """
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in variables.items():
            stored = values.T
            if values.dtype.kind == "c":
                stored = np.rec.fromarrays(
                    [stored.real, stored.imag], names="real,imag"
                )
            file[name] = stored
            file[name].attrs["MATLAB_class"] = np.bytes_(
                "char" if values.dtype == np.uint16 else "double"
            )
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save(path, **variables):
    kind = path.name.lower()
    if kind == "a.npy":
        with path.open("wb") as file:
            np.save(file, *variables.values())
    elif kind == "a.npz":
        np.savez_compressed(path, **variables)
    elif kind == "v5.mat":
        scipy.io.savemat(path, variables, do_compression=True)
    elif kind == "v73.mat":
        save_mat73(path, variables)
    elif kind == "a.h5":
        with h5py.File(path, "w") as file:
            file.update(variables)
    else:
        group = zarr.open_group(path, mode="w")
        for name, values in variables.items():
            group.create_array(name, data=values)
    return path


ARCHIVES = ["a.npz", "v5.mat", "v73.mat", "a.h5", "a.zarr"]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("name", ["A.NPY", *ARCHIVES])
def test_every_container_gives_the_array_whole_or_on_demand(
    tmp_path, rng, monkeypatch, name, order
):
    values = np.asarray(rng.normal(size=(7, 3, 4)), order=order)
    path = save(tmp_path / name, A=values)
    monkeypatch.setattr(formats, "_STREAM_ABOVE", 0)
    for axis in (0, 1, -1):
        expected = np.moveaxis(values, axis, 0)
        np.testing.assert_array_equal(cs.read(path, axis=axis), expected)
        lazy = open_array(path, axis=axis, lazy=True).values
        assert isinstance(lazy, np.ndarray) == (name in ("a.npz", "v5.mat"))
        for index in (
            slice(1, 3),
            slice(None, None, -2),
            -1,
            (slice(2), 1),
            slice(9, 9),
        ):
            np.testing.assert_array_equal(
                pickle.loads(pickle.dumps(lazy))[index], expected[index]
            )


@pytest.mark.parametrize("name", ARCHIVES)
def test_the_one_variable_that_fits_is_taken_and_others_are_listed(tmp_path, rng, name):
    A, X = rng.normal(size=(5, 2, 2)), rng.normal(size=(4, 3)) * 1j
    path = save(tmp_path / name, A=A, X=X, u=np.ones((6, 1)), v=np.ones((6, 1)))
    np.testing.assert_array_equal(cs.read(path), A)
    np.testing.assert_array_equal(cs.read(path, ndim=2), X)
    assert cs.read(path, key="u", ndim=1).shape == (6,)
    with pytest.raises(cs.InputError, match=r"`key=`: u \(6×1\), v \(6×1\)"):
        cs.read(path, ndim=1)
    with pytest.raises(cs.InputError, match=r"no array named 'B'.*A \(5×2×2\)"):
        cs.read(path, key="B")


@pytest.mark.parametrize("name", ["v5.mat", "v73.mat"])
def test_a_matlab_set_in_a_struct_on_the_last_axis(tmp_path, rng, name):
    stored, text = (
        rng.integers(0, 255, (3, 3, 8), np.uint8),
        np.ones((2, 2, 2), np.uint16),
    )
    path = save(
        tmp_path / name,
        **(
            {"s": {"C": stored, "who": "me"}}
            if "5" in name
            else {"s/C": stored, "s/who": text}
        ),
    )
    for key in (None, "s", "s.C"):
        np.testing.assert_array_equal(
            cs.read(path, key=key), np.moveaxis(stored, 2, 0).astype(float), strict=True
        )


def test_doubles_stored_as_bytes_are_doubles(tmp_path):
    scipy.io.savemat(path := tmp_path / "a.mat", {"A": np.full((2, 2), 200, np.uint8)})
    content = bytearray(path.read_bytes())
    assert content[144] == 9  # the class: uint8
    content[144] = 6  # double
    path.write_bytes(content)
    np.testing.assert_array_equal(cs.read(path), np.full((2, 2), 200.0), strict=True)


@pytest.mark.parametrize("shape", [(4, 5, 6), (4, 4, 4)])
def test_a_doubtful_matlab_axis_lists_the_choices(tmp_path, shape):
    with pytest.raises(
        cs.InputError, match=rf"`axis=0` for 4 matrices.*`axis=-1` for {shape[2]}"
    ):
        cs.read(save(tmp_path / "v5.mat", A=np.ones(shape)))


def test_cells_of_like_matrices_are_a_set(tmp_path, rng):
    values, cells = rng.normal(size=(3, 3, 5)), np.empty(3, object)
    cells[:] = list(values)
    np.testing.assert_array_equal(cs.read(save(tmp_path / "v5.mat", C=cells)), values)
    save_mat73(
        path := tmp_path / "v73.mat",
        {f"#refs#/{k}": matrix for k, matrix in enumerate(values)},
    )
    with h5py.File(path, "r+") as file:
        file.create_dataset(
            "C",
            data=[[file[f"#refs#/{k}"].ref for k in range(3)]],
            dtype=h5py.ref_dtype,
        )
    np.testing.assert_array_equal(cs.read(path), values)


def test_sparse_files_stay_sparse(tmp_path):
    matrix = scipy.sparse.random_array((6, 4), density=0.4, rng=0, format="csc")
    scipy.io.savemat(tmp_path / "a.mat", {"S": matrix})
    scipy.sparse.save_npz(tmp_path / "a.npz", matrix)
    scipy.io.mmwrite(tmp_path / "a.mtx", matrix)
    save_mat73(tmp_path / "b.mat", {})
    with h5py.File(tmp_path / "b.mat", "r+") as file:
        file.create_group("S").update(
            {"data": matrix.data, "ir": matrix.indices, "jc": matrix.indptr}
        )
        file["S"].attrs["MATLAB_sparse"] = 6
    for name in ("a.mat", "a.npz", "a.mtx", "b.mat"):
        np.testing.assert_array_equal(
            cs.read(tmp_path / name).toarray(), matrix.toarray()
        )


def market(tmp_path, value, field="real"):
    text = (
        f"%%MatrixMarket matrix coordinate {field} symmetric\n% note\n2 2 2\n1 1 1\n"
        f"2 1 {value}"
    )
    (tmp_path / "a.mtx").write_text(text)
    return cs.read(tmp_path / "a.mtx").toarray()


@pytest.mark.parametrize("value", ["1.5D+03", "1.5d3", "+1500.", "15000E-1 \r\n\n"])
def test_matrix_market_exponents(tmp_path, value):
    assert market(tmp_path, value).tolist() == [[1, 1500], [1500, 0]]


@pytest.mark.parametrize(
    ("value", "field"),
    [*((v, "real") for v in ["1,5", "1.5+03", "1.5e 03", "1 2"]), ("1.5", "integer")],
)
def test_matrix_market_values_are_not_cut_short(tmp_path, value, field):
    with pytest.raises(cs.InputError, match="line 5"):
        market(tmp_path, value, field)


@pytest.mark.parametrize(
    ("name", "depth"),
    [
        *(("a.wav", d) for d in ["PCM_U8", "PCM_16", "PCM_24", "FLOAT"]),
        ("a.FLAC", "PCM_24"),
    ],
)
def test_sound_has_one_scale(tmp_path, rng, name, depth):
    samples = rng.integers(-128, 128, (50, 2)) / 128
    soundfile.write(tmp_path / name, samples, 8000, depth)
    np.testing.assert_array_equal(cs.read(tmp_path / name), samples)
    with pytest.raises(cs.InputError, match=r"2 series.*`columns=`"):
        read_signal(tmp_path / name)
    signal = read_signal(tmp_path / name, columns="2")
    assert (signal.rate, signal.values.tolist()) == (8000, samples[:, 1].tolist())


def test_signals_from_tables_and_arrays(tmp_path):
    (tmp_path / "a.csv").write_text("t,x\n0,5\n1,6\n")
    assert read_signal(tmp_path / "a.csv", columns="x").values.tolist() == [5, 6]
    with pytest.raises(cs.InputError, match="`columns=`: t, x"):
        read_signal(tmp_path / "a.csv")
    assert read_signal(
        save(tmp_path / "v5.mat", x=np.arange(3), rpm=7)
    ).values.tolist() == [0, 1, 2]


def test_columns_and_missing_apply_to_arrays(tmp_path):
    path = save(tmp_path / "a.npy", A=np.array([[1, -200, 3], [4, 5, 6]]))
    np.testing.assert_array_equal(
        cs.read(path, columns="2-3", missing="-200"), [[np.nan, 3], [5, 6]]
    )


def test_objects_are_never_unpickled(tmp_path):
    with pytest.raises(cs.InputError, match="no array of numbers"):
        cs.read(save(tmp_path / "a.npy", A=np.array([{}, 1], object)))


@pytest.mark.parametrize("name", ["a.npy", *ARCHIVES[:-1]])
def test_a_file_cut_short_is_refused(tmp_path, rng, name):
    path = save(tmp_path / name, A=rng.normal(size=(30, 30)))
    content = path.read_bytes()
    for length in (0, 20, 140, len(content) // 2, len(content) - 30):
        path.write_bytes(content[:length])
        with pytest.raises(cs.InputError, match=name):
            cs.read(path)


def test_an_npy_file_needs_no_table_library(tmp_path):
    path = save(tmp_path / "a.npy", A=np.ones((2, 2, 2)))
    code = (
        "import sys, commonsvd as cs; cs.open_set(sys.argv[1])[:]; print(*sys.modules)"
    )
    modules = subprocess.run(
        [sys.executable, "-c", code, path], capture_output=True, text=True, check=True
    ).stdout
    assert not {
        "pandas",
        "pyarrow",
        "scipy",
        "h5py",
        "PIL",
        "xarray",
        "commonsvd.io.containers.hdf5",
    } & set(modules.split())


def test_real_files(data):
    stored = scipy.io.loadmat(
        path := data / "eeg/MotorImagery.mat", simplify_cells=True
    )["data"]["data"]
    np.testing.assert_array_equal(cs.read(path), np.moveaxis(stored, 2, 0))
    for number in (97, 105, 118, 130):
        path, key = data / f"cwru/{number}.mat", f"X{number:03}_DE_time"
        np.testing.assert_array_equal(
            read_signal(path, key=key).values, scipy.io.loadmat(path)[key].ravel()
        )
    for path in (data / "matrix_market").iterdir():
        assert abs(cs.read(path) - scipy.io.mmread(path)).max() == 0
