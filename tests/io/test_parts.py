"""Files whose data is linked, is stored in parts, or stands beside objects."""

import struct
import zlib

import h5py
import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_array_equal

import commonsvd as cs
from commonsvd.io.arrays import open_array

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

VALUES = np.arange(1.0, 25).reshape(4, 2, 3)


def save(path, **members):
    with h5py.File(path, "w") as file:
        for name, member in members.items():
            file[name] = member
    return path


@pytest.mark.parametrize("target", ["run/frames", "run"])
def test_an_external_link_is_followed_or_missed(tmp_path, target):
    other = save(tmp_path / "other.h5", **{"run/frames": VALUES})
    path = save(
        tmp_path / "a.h5",
        data=h5py.ExternalLink("other.h5", target),
        mask=np.ones((2, 3)),
    )
    assert_array_equal(cs.read(path), VALUES)
    assert_array_equal(cs.open_set(path)[:], VALUES)
    other.unlink()
    for ndim in (None, 2, 3):
        with pytest.raises(
            cs.InputError, match=f"data in .* is a link to {target} in other.h5"
        ):
            cs.read(path, ndim=ndim)
    assert cs.read(path, key="mask").shape == (2, 3)


def test_second_names_are_keys_but_not_other_arrays(tmp_path):
    links = {
        "alias": h5py.SoftLink("/run/frames"),
        "last": h5py.SoftLink("/run"),
        "run/up": h5py.SoftLink("/"),
    }
    path = save(
        tmp_path / "a.h5",
        **{"run/frames": VALUES, "self": h5py.ExternalLink("a.h5", "/")},
        **links,
    )
    for key in (None, "alias", "last/frames", "run/frames"):
        assert_array_equal(cs.read(path, key=key), VALUES)


def save_virtual(folder, parts=2, fill=None):
    layout = h5py.VirtualLayout(VALUES.shape, float)
    for k in range(parts):
        save(folder / f"{k}.h5", data=VALUES[2 * k : 2 * k + 2])
        layout[2 * k : 2 * k + 2] = h5py.VirtualSource(f"{k}.h5", "data", (2, 2, 3))
    with h5py.File(folder / "all.h5", "w") as file:
        file.create_virtual_dataset("data", layout, fill)
    return folder / "all.h5"


@pytest.mark.parametrize("fill", [None, np.nan])
@pytest.mark.parametrize("part", [None, {"other": VALUES[2:]}, {"data": VALUES[3:]}])
def test_a_virtual_dataset_needs_every_part(tmp_path, part, fill):
    assert_array_equal(cs.read(path := save_virtual(tmp_path, fill=fill)), VALUES)
    save(tmp_path / "1.h5", **part) if part else (tmp_path / "1.h5").unlink()
    with pytest.raises(cs.InputError, match=r"takes a part from data in 1\.h5"):
        cs.read(path)


def test_a_virtual_dataset_does_not_lose_the_scale_of_a_part(tmp_path):
    path = save_virtual(tmp_path)
    with h5py.File(tmp_path / "1.h5", "r+") as file:
        file["data"].attrs["scale_factor"] = 2.0
    with pytest.raises(cs.InputError, match="a scale or a code"):
        cs.read(path)


def test_entries_without_a_source_are_never_zeros(tmp_path):
    with pytest.raises(cs.InputError, match="no source for some"):
        cs.read(save_virtual(tmp_path, 1))
    assert_array_equal(
        cs.read(save_virtual(tmp_path, 1, -99)), np.where(VALUES > 12, np.nan, VALUES)
    )


def test_raw_storage_that_is_cut_short_is_refused(tmp_path):
    VALUES.tofile(raw := tmp_path / "a.raw")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset(
            "data", VALUES.shape, float, external=[(raw, 0, VALUES.nbytes)]
        )
    assert_array_equal(cs.read(tmp_path / "a.h5"), VALUES)
    VALUES[:3].tofile(raw)
    with pytest.raises(cs.InputError, match="cut short"):
        cs.read(tmp_path / "a.h5")


def test_the_blocks_of_a_pandas_frame_are_one_table(tmp_path):
    members = {"axis0": [b"a", b"count", b"when", b"b", b"ok"], "axis1": [b"x", b"y"]}
    members |= {"block0_items": [b"a", b"b"], "block0_values": [[0.5, 1.5], [2.5, 3.5]]}
    members |= {"block1_items": [b"count"], "block1_values": [[7], [8]]}
    members |= {
        "block2_items": [b"when"],
        "block2_values": [[10**18], [10**18]],
        "block3_items": [b"ok"],
    }
    path = save(
        tmp_path / "a.h5",
        **{f"df/{name}": np.array(values) for name, values in members.items()},
    )
    with h5py.File(path, "r+") as file:
        file["df"].attrs.update(pandas_type=np.bytes_("frame"), nblocks=4)
        flags = h5py.h5d.create(
            file["df"].id,
            b"block3_values",
            h5py.h5t.STD_B8BE,
            h5py.h5s.create_simple((2, 1)),
        )
        flags.write(h5py.h5s.ALL, h5py.h5s.ALL, np.uint8([[1], [0]]), h5py.h5t.STD_B8BE)
        file["df/block2_values"].attrs["value_type"] = np.bytes_("datetime64[ns]")
    for key in (None, "df"):
        loaded = open_array(path, key=key, ndim=2)
        assert loaded.values.tolist() == [[0.5, 7, 1.5, 1], [2.5, 8, 3.5, 0]]
        assert (loaded.column_names, loaded.row_names) == (
            ["a", "count", "b", "ok"],
            ["x", "y"],
        )
        assert "'when'" in loaded.notes[0]
    with h5py.File(path, "r+") as file:
        file["df"].attrs["pandas_type"] = np.bytes_("frame_table")
    with pytest.raises(cs.InputError, match="to_parquet"):
        cs.read(path)


def test_a_part_of_a_sparse_matrix_is_not_the_data(tmp_path):
    path = save(
        tmp_path / "a.h5",
        data=[1.0],
        indices=[0],
        indptr=[0, 1, 1],
        embedding=np.ones((2, 2)),
    )
    with pytest.raises(cs.InputError, match="sparse matrix in several parts"):
        cs.read(path, ndim=2)
    assert cs.read(path, key="embedding").shape == (2, 2)


def element(kind, content):
    return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)


def mat_array(matlab_class, shape, name, content):
    header = element(6, struct.pack("<II", matlab_class, 0)) + element(
        5, struct.pack("<ii", *shape)
    )
    return element(14, header + element(1, name) + content)


def mat_object(name, kind):
    """As MATLAB stores a string, date or table: an address in a workspace at the
    file's end.
    """
    address = mat_array(
        13, (6, 1), b"", element(6, struct.pack("<6I", 0xDD000000, 2, 1, 1, 1, 1))
    )
    names = b"".join(element(1, text) for text in (name, b"MCOS", kind))
    return element(14, element(6, struct.pack("<II", 17, 0)) + names + address)


@pytest.mark.parametrize("compressed", [False, True])
def test_objects_in_a_mat_file_are_passed_over(tmp_path, compressed):
    scipy.io.savemat(path := tmp_path / "a.mat", {"x": (x := np.arange(5.0)[:, None])})
    fields = (
        element(5, struct.pack("<i", 8))
        + element(1, b"when\0\0\0\0")
        + mat_object(b"", b"datetime")
    )
    others = [
        mat_object(b"who", b"string"),
        mat_object(b"T", b"table"),
        mat_array(2, (1, 1), b"run", fields),
    ]
    others.append(mat_array(9, (1, 16), b"", element(2, bytes(16))))
    if compressed:
        others = [
            struct.pack("<II", 15, len(packed)) + packed
            for packed in map(zlib.compress, others)
        ]
    path.write_bytes(path.read_bytes() + b"".join(others))
    loaded = open_array(path)
    assert_array_equal(loaded.values, x)
    assert loaded.notes == ["set aside as a MATLAB table: T"]
    with pytest.raises(cs.InputError, match="table2array"):
        cs.read(path, key="T")


def market(tmp_path, kind, *lines):
    (tmp_path / "a.mtx").write_text(
        "\n".join([f"%%MatrixMarket matrix {kind}", *lines])
    )
    return cs.read(tmp_path / "a.mtx")


@pytest.mark.parametrize(
    ("kind", "entries", "meant"),
    [
        ("real symmetric", ["1", "", "2", "3"], [[1, 2], [2, 3]]),
        ("integer skew-symmetric", ["2"], [[0, -2], [2, 0]]),
        ("complex hermitian", ["1 0", "2 1", "3 0"], [[1, 2 - 1j], [2 + 1j, 3]]),
    ],
)
def test_a_triangle_must_be_whole(tmp_path, kind, entries, meant):
    assert market(tmp_path, f"array {kind}", "2 2", *entries).tolist() == meant
    for wrong in (entries[:-1], entries + entries[:1]):
        with pytest.raises(cs.InputError, match=r"lists \d entries"):
            market(tmp_path, f"array {kind}", "2 2", *wrong)


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("real Symmetric", "5 5"),
        ("real skew-symmetric", "5 -5"),
        ("pattern symmetric", " "),
    ],
)
def test_both_triangles_are_not_added(tmp_path, kind, values):
    lower, upper = values.split(" ")
    with pytest.raises(cs.InputError, match=r"both \(1, 2\) and \(2, 1\)"):
        market(tmp_path, f"coordinate {kind}", "2 2 2", f"2 1 {lower}", f"1 2 {upper}")


def test_one_side_may_be_either_and_may_repeat(tmp_path):
    matrix = market(
        tmp_path, "coordinate real symmetric", "3 3 3", "2 1 1", "2 1 2", "1 3 4"
    )
    assert matrix.toarray().tolist() == [[0, 3, 4], [3, 0, 0], [4, 0, 0]]
    with pytest.raises(cs.InputError, match=r"a\.mtx"):
        market(tmp_path, "coordinate real symmetric", "3 3 3", "2 1 1")
