"""`fit` and `apply` on networks, groups, complex sets and pictures; the figure."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import sparse
from scipy.io import mmwrite

import commonsvd as cs

EDGES = [
    ("work", "Ann", "Bo", 2),
    ("work", "Bo", "Cy", 1),
    ("home", "Cy", "Ann", 3),
    ("home", "Ann", "Bo", 0.5),
]
HOME = [[0, 0.5, 0], [0, 0, 0], [3, 0, 0]]
WORK = [[0, 2, 0], [0, 0, 1], [0, 0, 0]]


def lines(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("a.edges", lines(EDGES, " "), {}),
        ("a.csv", "layer,source,target,weight\n" + lines(EDGES), {}),
        ("a.tsv", "Weight\tTo\tFrom\tLayer\n" + lines(np.flip(EDGES, 1), "\t"), {}),
        ("a.csv", lines(EDGES, ";").replace(".", ","), {"edges": True}),
        ("a.csv", "kind,who,whom,hours\n" + lines(EDGES), {"edges": True}),
    ],
)
def test_edge_lists(tmp_path, name, text, options):
    (tmp_path / name).write_text(text)
    layers = cs.open_set(tmp_path / name, **options)
    assert_array_equal(np.asarray(layers), [HOME, WORK])
    assert sparse.issparse(layers[0]) and layers.name(1) == "work"
    assert list(cs.csvd(layers, rank=1).row_labels) == ["Ann", "Bo", "Cy"]


def test_undirected_and_repeated_edges(tmp_path):
    path = tmp_path / "a.edges"
    path.write_text("1 10 2 1\n1 2 10 1\n1 2 3 4\n1 2 3 1\n1 3 3 7\n")
    layers = cs.open_set(path, undirected=True)
    assert list(layers.axis_labels[1]) == [2, 3, 10] and "repeat" in layers.notes[0]
    assert_array_equal(layers[0].toarray(), [[0, 5, 1], [5, 7, 0], [1, 0, 0]])
    path.write_text("1 10 2 1\n1 2 10 3\n")
    with pytest.raises(cs.InputError, match="different weights"):
        cs.open_set(path, undirected=True)


def test_a_network_is_applied_over_the_fitted_nodes(cli):
    Path("a.edges").write_text(lines(EDGES, " "))
    report = cli.json("fit", "a.edges", "-k", 2, "-o", "m.npz", "--plot", "a.png")
    assert [row["matrix"] for row in report["matrix_errors"]] == ["home", "work"]
    basis = cs.load("m.npz")
    Path("b.edges").write_text("new Cy Bo 5\nnew Bo Cy 1\n")
    cli.json("apply", "m.npz", "b.edges", "-o", "C.npy")
    new = [[0, 0, 0], [0, 0, 1], [0, 5, 0]]
    assert_allclose(np.load("C.npy"), [basis.U.T @ new @ basis.V], atol=1e-14)
    Path("b.edges").write_text("new Cy Di 5\nnew Bo Cy 1\n")
    assert "Di" in cli.error("apply", "m.npz", "b.edges", "-o", "C.npy")


def test_a_folder_of_sparse_matrices_stays_sparse(cli, rng):
    Path("layers").mkdir()
    layers = [sparse.random_array((300, 280), density=0.01, rng=rng) for _ in range(3)]
    for place, layer in enumerate(layers):
        mmwrite(f"layers/{place}.mtx", layer)
    assert sparse.issparse(cs.open_set("layers")[2])
    report = cli.json("fit", "layers", "-k", 4, "-o", "m.npz", "--residuals", "r.csv")
    dense = np.array([layer.toarray() for layer in layers])
    basis = cs.csvd(dense, rank=4)
    assert report["error"] == pytest.approx(basis.error)
    assert_allclose(pd.read_csv("r.csv")["residual"], basis.residuals(dense))
    mmwrite("layers/3.mtx", sparse.eye_array(300))
    assert "3.mtx is 300×300" in cli.error("fit", "layers", "-k", 4, "-o", "m.npz")


@pytest.fixture
def table(rng):
    frame = pd.DataFrame(rng.normal(size=(23, 4)), columns=list("abcd"))
    frame.index = pd.Index([f"s{row}" for row in range(23)], name="sample")
    frame.insert(2, "study", rng.integers(1, 4, 23))
    return frame


def test_groups_of_one_table(cli, table):
    table.to_csv("t.csv")
    grouping = ["--groups", "study", "--center-each"]
    cli.json("fit", "t.csv", *grouping, "-k", 2, "-o", "m.npz", "--plot", "g.png")
    centred = table[list("abcd")] - table.groupby("study").transform("mean")
    V = cs.load("m.npz").V
    assert_allclose(abs(np.linalg.svd(centred)[2][:2] @ V), np.eye(2), atol=1e-12)

    table.iloc[:, ::-1].to_csv("turned.csv")
    cli.json("apply", "m.npz", "turned.csv", *grouping, "-o", "scores.csv")
    scores = pd.read_csv("scores.csv", index_col="sample")
    assert scores.index.equals(table.index)
    assert_allclose(scores, centred @ V)
    cli.json("apply", "m.npz", "scores.csv", "--inverse", "-o", "back.csv")
    back = pd.read_csv("back.csv", index_col="sample")
    assert_allclose(back[list("abcd")], centred @ V @ V.T)
    assert "--groups" in cli.error("fit", "t.csv", "--groups", "site", "-o", "m.npz")


@pytest.mark.parametrize("side", ["right", "left"])
def test_a_file_for_each_group(cli, table, side):
    Path("studies").mkdir()
    for study, group in table.groupby("study"):
        group = group[list("abcd")[:: 1 if study == 1 else -1]]
        (group if side == "right" else group.T).to_csv(f"studies/{study}.csv")
    cli.json("fit", "studies", "--side", side, "-k", 2, "-o", "m.npz")
    vectors = cs.load("m.npz").to_pandas()[side == "right"].loc[list("abcd")]
    X = table[list("abcd")]
    assert_allclose(abs(np.linalg.svd(X)[2][:2] @ vectors), np.eye(2), atol=1e-12)
    cli.json("apply", "m.npz", "studies", "-o", "scores.csv")
    scores = pd.read_csv("scores.csv", index_col=0)
    scores = scores if side == "right" else scores.T
    assert_allclose(scores.loc[table.index], X @ vectors)


def test_groups_in_a_file_of_arrays(cli, table):
    X = table[list("abcd")].to_numpy()
    np.savez("t.npz", X=X, study=table["study"])
    cli.json("fit", "t.npz", "--groups", "study", "-k", 2, "-o", "m.npz")
    cli.json("apply", "m.npz", "t.npz", "--groups", "study", "-o", "scores.npy")
    assert_allclose(np.load("scores.npy"), X @ cs.load("m.npz").V)


def test_a_complex_set(cli, rng):
    A = rng.normal(size=(9, 4, 3)) + 1j * rng.normal(size=(9, 4, 3))
    np.save("A.npy", A)
    cli.json("fit", "A.npy", "-o", "m.npz")
    cli.json("apply", "m.npz", "A.npy", "-o", "C.npy")
    cli.json("apply", "m.npz", "C.npy", "--inverse", "-o", "back.npy")
    assert_allclose(np.load("back.npy"), A)


def test_a_robust_fit_names_its_outliers_by_file(cli, rng):
    Path("runs").mkdir()
    for run in range(20):
        matrix = np.outer(np.arange(12), np.arange(9)) + rng.normal(size=(12, 9))
        np.save(f"runs/{run}.npy", matrix if run != 11 else 300 * rng.random((12, 9)))
    options = ["--robust", "--rank", "auto", "--stability", "--residuals", "r.csv"]
    report = cli.json("fit", "runs", *options, "-o", "m.npz")
    name = str(Path("runs/11.npy"))
    assert report["outliers"] == [{"outlier": name, "position": 11}]
    assert report["rank"] == [1, 1] and report["unstable"] == "none"
    assert pd.read_csv("r.csv").query("outlier")["matrix"].tolist() == [name]
    assert cli.json("info", "m.npz")["outliers_left_out"] == name
    assert "inputs" in cli.error("fit", "runs", "-o", "m.npz", "--residuals", name)


def test_the_inverse_puts_pictures_together(cli, rng):
    Path("in").mkdir()
    pictures = {
        "a": rng.integers(256, size=(16, 24)),
        "b": rng.integers(256, size=(27, 8)),
    }
    for name, picture in pictures.items():
        Image.fromarray(picture.astype(np.uint8)).save(f"in/{name}.png")
    cli.json("fit", "in", "--blocks", 8, "-o", "m.npz")
    cli.json("apply", "m.npz", "in", "--blocks", 8, "-o", "C.npy")
    report = cli.json("apply", "m.npz", "C.npy", "--inverse", "-o", "out")
    assert_array_equal(Image.open("out/a.png"), pictures["a"])
    assert_array_equal(Image.open("out/b.png"), pictures["b"][:24])
    assert "edges" in report["notes"][0]
    assert "would be lost" in cli.error(
        "apply", "m.npz", "C.npy", "--inverse", "-o", "out"
    )
    assert "2 pictures" in cli.error(
        "apply", "m.npz", "C.npy", "--inverse", "-o", "a.png"
    )

    cli.json("apply", "m.npz", "in/a.png", "--blocks", 8, "-o", "C.csv")
    cli.json("apply", "m.npz", "C.csv", "--inverse", "-o", "a.png")
    assert_array_equal(Image.open("a.png"), pictures["a"])
    Path("C.csv.blocks.json").unlink()
    inverse = ["apply", "m.npz", "C.csv", "--inverse", "-o", "again.png"]
    assert "--size" in cli.error(*inverse)
    assert "do not make up" in cli.error(*inverse, "--size", "16x16")
    cli.json(*inverse, "--size", "16x24")
    assert_array_equal(Image.open("again.png"), pictures["a"])


def test_the_overview_is_labelled(rng):
    A = rng.normal(size=(12, 6, 5)) + 2j
    A[4] *= 50
    named = {f"$run^{place}^$": matrix for place, matrix in enumerate(A)}
    figure = cs.plot.overview(cs.csvd(named, rank=2, robust=True), named)
    figure.draw_without_rendering()
    vectors, (*_, residuals), shown = figure.axes[:4], figure.axes[4:7], figure.axes[7:]
    assert all(panel.collections and "°" in panel.get_title() for panel in vectors)
    assert residuals.lines[1].get_xdata().tolist() == [4]
    assert residuals.get_xticklabels()[4].get_text() == "$run^4^$"
    assert len({panel.images[0].get_clim() for panel in shown[:6]}) == 1
    assert shown[5].images[0].colorbar and shown[0].get_ylabel() == "row"


def test_names_that_look_alike_are_noted(cli):
    Path("net.edges").write_text("mail ann bob 1\nmail Ann cy 2\nchat bob cy 1\n")
    layers = cs.open_set("net.edges")
    assert layers.shape == (2, 4, 4)
    assert layers.notes == ["'Ann' and 'ann' look alike, and count as two nodes"]
