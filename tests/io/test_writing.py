import csv
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import scipy.io

import commonsvd as cs
from commonsvd.io.arrays import open_array
from commonsvd.io.output.writing import (
    write_array,
    write_arrays,
    write_chunks,
    write_table,
)


@pytest.mark.parametrize("rows", [["=1+1", 'José, "J"', "<b>"], ["1", "007", "3"]])
@pytest.mark.parametrize("name", ["a.csv", "a.TSV", "a.npz", "a.MAT", "a.h5"])
def test_numbers_and_names_come_back(tmp_path, rng, name, rows):
    values = rng.normal(size=(3, 2)) * [1e-200, 1e200]
    write_array(
        tmp_path / name,
        values,
        column_names=["@x", "größe"],
        row_names=rows,
        row_title="id",
    )
    loaded = open_array(tmp_path / name)
    np.testing.assert_array_equal(loaded.values, values)
    assert (loaded.column_names, loaded.row_names) == (["@x", "größe"], rows)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.mat", "a.h5"])
def test_a_set_keeps_its_axis_and_its_dtype(tmp_path, rng, name):
    values = rng.normal(size=(4, 3, 3)).astype(np.float32).T
    write_array(tmp_path / name, values)
    np.testing.assert_array_equal(
        open_array(tmp_path / name).values, values, strict=True
    )


def test_labels_are_not_formulas(tmp_path):
    labels = ["=1+1", "+a", "-2+3", "@SUM(A1)", "-5", "<b>"]
    write_table(path := tmp_path / "a.csv", {"=id": labels, "score": -np.arange(6) / 2})
    with path.open(newline="") as file:
        rows = list(csv.reader(file))
    assert [row[0] for row in rows] == [
        "'=id",
        "'=1+1",
        "'+a",
        "'-2+3",
        "'@SUM(A1)",
        "-5",
        "<b>",
    ]
    assert rows[2][1] == "-0.5"
    assert cs.read_table(path, text=[0])["=id"].tolist() == labels


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.jsonl"])
def test_tables_keep_long_ids_and_gaps(tmp_path, name):
    write_table(tmp_path / name, {"id": [2**53 + 1, 2], "x": [0.1 + 0.2, np.nan]})
    frame = cs.read_table(tmp_path / name)
    assert frame["id"].tolist() == [2**53 + 1, 2]
    np.testing.assert_array_equal(frame["x"], [0.1 + 0.2, np.nan])


def test_several_arrays(tmp_path):
    arrays = {"U": np.eye(2), "S": np.array([2.0, 1.0])}
    assert write_arrays(tmp_path / "a.mat", arrays) == [tmp_path / "a.mat"]
    assert scipy.io.loadmat(tmp_path / "a.mat")["S"].tolist() == [[2], [1]]
    assert write_arrays(tmp_path / "a.csv", arrays) == [
        tmp_path / "a.U.csv",
        tmp_path / "a.S.csv",
    ]
    assert np.loadtxt(tmp_path / "a.S.csv").tolist() == [2, 1]
    with pytest.raises(cs.InputError, match="one of the inputs"):
        write_arrays(tmp_path / "a.csv", arrays, inputs=[tmp_path / "a.U.csv"])


@pytest.mark.parametrize(
    ("name", "values"),
    [("a.csv", np.ones((2, 2, 2))), ("a.csv", np.ones(2) * 1j), ("a.doc", 1)],
)
def test_what_a_format_cannot_hold_is_refused(tmp_path, name, values):
    with pytest.raises(cs.InputError, match="end the name with"):
        write_array(tmp_path / name, values)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.npy", "a.h5", "a.mat"])
def test_chunks_are_joined(tmp_path, rng, name):
    values = rng.normal(size=(1001, 2, 3))
    assert (
        write_chunks(tmp_path / name, iter(np.split(values, [1, 1, 400])))
        == values.shape
    )
    np.testing.assert_array_equal(cs.read(tmp_path / name), values)


@pytest.mark.parametrize("name", ["a.npy", "a.h5"])
def test_chunks_take_bounded_memory(tmp_path, name):
    write_chunks(tmp_path / name, [np.ones((1, 1))])  # imports are not what is measured
    tracemalloc.start()
    write_chunks(tmp_path / name, (np.ones((1000, 8, 8)) for _ in range(60)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3e6


def test_an_interrupt_leaves_no_partial_file(tmp_path):
    def chunks():
        yield np.ones((2, 2))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_chunks(tmp_path / "a.npy", chunks())
    assert not list(tmp_path.iterdir())


FULL_DISK = """
import resource, numpy as np, commonsvd as cs
from commonsvd.io.pictures.images import write_image
from commonsvd.io.output.writing import write_array, write_chunks
values = np.random.default_rng(0).normal(size=(200, 200))
model = cs.csvd(values[None])
writes = {}
for ending in ("npy", "npz", "mat", "h5", "nc", "csv"):
    writes[f"a.{ending}"] = lambda path: write_array(path, values)
for ending in ("npy", "h5", "nc"):
    writes[f"b.{ending}"] = lambda path: write_chunks(path, [values] * 9)
for ending in ("png", "tif"):
    writes[f"a.{ending}"] = lambda path: write_image(path, values.view(np.uint8))
writes["model.npz"] = lambda path: cs.save(model, path)
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
for name, write in writes.items():
    with open(name, "w") as file:
        file.write("earlier")
    try:
        write(name)
    except OSError as error:
        print(error.filename)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_a_full_disk_leaves_the_earlier_file_whole(tmp_path):
    done = subprocess.run(
        [sys.executable, "-B", "-c", FULL_DISK],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert len(names := done.stdout.split()) == 12
    assert {
        path.name: path.read_text() for path in tmp_path.iterdir()
    } == dict.fromkeys(names, "earlier")


KILLED = """
import sys, numpy as np
from commonsvd.io.output.writing import write_chunks
def chunks():
    yield np.ones((1000, 100))
    print("half way", flush=True)
    sys.stdin.read()
write_chunks("a.npy", chunks())
"""


def test_a_kill_leaves_the_earlier_file_whole(tmp_path):
    (tmp_path / "a.npy").write_text("earlier")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", KILLED], cwd=tmp_path, text=True, **pipes
    ) as process:
        assert process.stdout.readline() == "half way\n"
        process.kill()
        process.wait()
    assert (tmp_path / "a.npy").read_text() == "earlier"
