"""Sets, files and models in the forms that people have them."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.io import loadmat

import commonsvd as cs

A = np.random.default_rng(0).normal(size=(6, 3, 4))
FRAMES = [pd.DataFrame(matrix, columns=list("abcd")) for matrix in A]


def test_a_column_of_matrices_is_a_set():
    assert_array_equal(cs.csvd(pd.Series(list(A))).U, cs.csvd(A).U)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([A[0], np.ma.masked_equal(A[1], A[1, 2, 3])], r"A\[1\]\[2, 3\] is masked"),
        (
            [FRAMES[0], FRAMES[1].rename(columns=str.upper)],
            r"the columns of A\[1\] are not those of",
        ),
        (
            [FRAMES[0], FRAMES[1].astype("Float64").mask(A[1] == A[1, 2, 3])],
            r"A\[1, 2, 3\] is NaN",
        ),
    ],
)
def test_sets_that_would_be_misread(data, message):
    for call in (cs.csvd, cs.eigenmatrices, cs.csvd(A).transform):
        with pytest.raises(cs.InputError, match=message):
            call(data)


def test_a_zero_mean_is_named():
    with pytest.raises(cs.InputError, match="the mean of A is zero"):
        cs.mean_svd([A[0], -A[0]])


def test_batches_share_their_whitening(tmp_path):
    model = cs.CommonSVD(whiten=(np.eye(3), np.eye(4))).partial_fit(A)
    cs.save(model, tmp_path / "model.npz")
    model = cs.load(tmp_path / "model.npz").partial_fit(A)
    with pytest.raises(cs.InputError, match="whiten has changed"):
        model.set_params(whiten=(np.diag([1, 2, 3]), np.eye(4))).partial_fit(A)


def test_a_table_counts_its_features():
    assert cs.CommonSVD(shape=(3, 4)).fit(A.reshape(6, 12)).n_features_in_ == 12


def test_figures_take_an_estimator_a_short_reference_and_any_label(tmp_path):
    figure = cs.plot.overview(
        cs.CommonSVD().fit(A), A, reference=np.eye(3)[:, :1], label="a$^$b"
    )
    figure.savefig(tmp_path / "overview.png", dpi=30)
    assert [len(panel.lines) for panel in figure.axes[:2]] == [3, 2]


@pytest.mark.parametrize(
    "change",
    [
        {"U": np.ones(3)},
        {"U": np.ones((3, 3))},
        {"U": np.eye(3, dtype=int)},
        {"U": np.eye(3).tolist()},
        {"V": np.full((4, 4), np.nan)},
        {"V": "V"},
        {"V": np.eye(4)[:, :0]},
        {"left_values": None},
        {"right_values": np.ones(2)},
        {"mean": np.ones(4)},
        {"mean": 1.0},
        {"whitening": (np.eye(3),)},
        {"whitening": (np.eye(4), np.eye(3))},
        {"whitening": (np.ones((3, 3)), np.eye(4))},
        {"diagnosis": "none"},
    ],
)
def test_a_basis_whose_fields_do_not_fit_is_refused(tmp_path, monkeypatch, change):
    with monkeypatch.context() as patch:
        patch.setattr("commonsvd.io.stored.manifest.check_model", lambda *_: None)
        cs.save(replace(cs.csvd(A), **change), tmp_path / "model.npz")
    with pytest.raises(cs.InputError, match="is damaged"):
        cs.load(tmp_path / "model.npz")


@pytest.mark.parametrize(
    "field", ["basis_", "sums_", "n_samples_seen_", "summed_with_"]
)
def test_an_estimator_with_a_wrong_field_is_refused(tmp_path, field):
    cs.save(cs.CommonSVD().fit(A), path := tmp_path / "model.npz")
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["manifest.json"])
    manifest["model"]["fields"][field] = "text"
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (
            members | {"manifest.json": json.dumps(manifest)}
        ).items():
            archive.writestr(name, content)
    with pytest.raises(cs.InputError, match=field):
        cs.load(path)


def test_a_basis_that_could_not_be_opened_is_not_saved(tmp_path):
    with pytest.raises(cs.InputError, match="cannot be saved"):
        cs.save(replace(cs.csvd(A), U=np.ones((3, 3))), tmp_path / "model.npz")


def test_an_archive_in_an_input_folder_is_not_replaced(cli):
    Path("set").mkdir()
    np.savez("set/a.npz", A)
    assert "would be lost" in cli.error("fit", "set", "-o", "set/a.npz")
    assert_array_equal(cs.read("set/a.npz"), A)


def test_sets_as_unnamed_members_and_as_text_files(cli):
    np.savez("many.npz", *A)
    Path("set").mkdir()
    for k, matrix in enumerate(A):
        np.savetxt(f"set/{k}.txt", matrix)
    assert_array_equal(cs.open_set("many.npz"), A)
    assert_array_equal(cs.open_set("set"), A)


def test_tables_of_a_set_keep_one_order_of_columns(cli):
    FRAMES[0].to_csv("a.csv", index=False)
    FRAMES[1][list("dcba")].to_csv("b.csv", index=False)
    assert_allclose(cs.open_set(["a.csv", "b.csv"]), A[:2])
    assert_allclose(cs.open_set(["a.csv", "b.csv"], columns="a,b,c,d"), A[:2])


def test_a_fault_names_its_own_file(cli):
    np.save("good.npy", A)
    np.save("bad.npy", np.where(A[4, 1, 2] == A, np.nan, A))
    assert "bad.npy[4] at [1, 2] is NaN" in cli.error(
        "fit", "good.npy", "bad.npy", "-o", "model.npz"
    )


def test_results_for_other_programs(cli):
    np.save("set.npy", A)
    for output in ("model.npz", "basis.mat", "basis.csv"):
        cli.json("fit", "set.npy", "--center", "-o", output)
    basis = cs.load("model.npz")
    assert_array_equal(loadmat("basis.mat")["mean"], basis.mean)
    assert_array_equal(np.loadtxt("basis.V.csv", delimiter=","), basis.V)
    cli.json("apply", "model.npz", "set.npy", "-o", "C.csv")
    assert pd.read_csv("C.csv", index_col=0).loc[
        "set.npy[2]", "entry_1_3"
    ] == pytest.approx(basis.transform(A)[2, 1, 3])
    cli.json("apply", "model.npz", "C.csv", "--inverse", "-o", "back.npy")
    assert_allclose(np.load("back.npy"), A, atol=1e-13)


def test_options_for_pictures(cli, rng):
    Image.fromarray(rng.integers(0, 255, (16, 24), dtype=np.uint8)).save("a.png")
    cli.json("fit", "a.png", "--blocks", 8, "-o", "model.npz")
    assert "--blocks 8x8" in cli.error("apply", "model.npz", "a.png", "-o", "C.npy")
    assert "--missing does not apply" in cli.error(
        "fit", "a.png", "--missing", 0, "-o", "model.npz"
    )
