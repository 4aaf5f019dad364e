from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from scipy import sparse
from scipy.io import mmwrite, savemat

import commonsvd as cs


@pytest.fixture
def table(cli, X):
    frame = pd.DataFrame(X[:90], columns=["a", r"$\b$", "c"])
    frame.insert(0, "kind", ["=1+1", r"$\x$", "_z"] * 30)
    frame.to_csv("t.csv", index=False)
    return X[:90]


def test_svd(cli, table):
    report = cli.json("svd", "t.csv", "-o", "f.npz", "--plot", "s.png")
    assert_allclose(report["singular_values"], np.linalg.svd(table, compute_uv=False))
    assert report["rank"] == 3
    with np.load("f.npz") as factors:
        assert_allclose(factors["U"] * factors["S"] @ factors["Vh"], table, atol=1e-12)
    mmwrite("m.mtx", sparse.coo_array(table * 1j))
    np.save("stack.npy", table.reshape(9, 10, 3))
    assert_allclose(
        cli.json("svd", "m.mtx", "-k", 2)["singular_values"],
        report["singular_values"][:2],
    )
    assert cli.json("svd", "stack.npy")["rank"] == [3] * 9
    assert "largest allowed here is 3" in cli.error("svd", "t.csv", "-k", 4)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((40, 50), np.uint8), ((40, 50, 3), np.uint8), ((40, 50), np.uint16)],
)
def test_svd_of_a_picture(cli, rng, shape, dtype):
    peak = np.iinfo(dtype).max
    picture = rng.integers(0, peak, shape).astype(dtype)
    Image.fromarray(picture).save("p.png")
    report = cli.json("svd", "p.png", "--rank", 5, "-o", "low.png")
    with Image.open("low.png") as file:
        written = np.asarray(file).astype(float)
    assert (
        np.abs(
            written
            - cs.low_rank(picture.reshape(40, -1), 5).reshape(shape).clip(0, peak)
        ).max()
        <= 0.501
    )
    assert_allclose(
        report["psnr"], 10 * np.log10(peak**2 / np.mean((written - picture) ** 2))
    )
    assert_allclose(
        report["storage_saved"], 1 - 5 * (41 + picture.size / 40) / picture.size
    )
    assert "--rank" in cli.error("svd", "p.png", "-o", "low.png")


def test_pca(cli, table):
    report = cli.json(
        "pca", "t.csv", "-k", 2, "--standardize", "-o", "s.csv", "--plot", "p.png"
    )
    assert_allclose(
        [row["variance"] for row in report["components"]],
        np.linalg.eigvalsh(np.corrcoef(table.T))[:0:-1],
    )
    scores = pd.read_csv("s.csv")
    assert scores["kind"][0] == "'=1+1"
    assert_allclose(
        scores[["PC1", "PC2"]],
        cs.PCA(2).fit_transform(table / table.std(axis=0, ddof=1)),
    )
    mmwrite("m.mtx", sparse.coo_array(table))
    assert_allclose(
        cli.json("pca", "m.mtx", "-k", 2, "--standardize")["singular_values"],
        report["singular_values"],
    )


def test_kpca(cli, table):
    report = cli.json("kpca", "t.csv", "--gamma", 0.1, "-o", "s.npz", "--plot", "p.svg")
    model = cs.KernelPCA(2, gamma=0.1).fit(table)
    assert_allclose(report["eigenvalues"], model.eigenvalues_)
    with np.load("s.npz") as arrays:
        assert_allclose(arrays["scores"], model.transform(table), atol=1e-12)


def test_lstsq(cli, table):
    expected = np.linalg.lstsq(np.c_[np.ones(90), table[:, 1:]], table[:, 0])[0]
    pd.read_csv("t.csv").to_csv("bare.csv", header=False, index=False)
    np.save("t.npy", table)
    np.save("A.npy", table[:, 1:])
    np.save("b.npy", table[:, 0])
    for arguments in [
        "t.csv --target a",
        "bare.csv --target 2",
        "t.npy --target 1",
        "A.npy b.npy",
    ]:
        assert_allclose(
            cli.json("lstsq", *arguments.split(), "--intercept", "-o", "x.csv")["x"],
            expected,
        )
    assert "--target" in cli.error("lstsq", "t.csv")


def test_plots_show_the_numbers(X):
    model = cs.PCA().fit(pd.DataFrame(X, columns=list("abc")))
    assert_allclose(
        cs.plot.scree(model).axes[0].lines[0].get_ydata(),
        model.explained_variance_ratio_.cumsum(),
    )
    assert_allclose(
        cs.plot.scores(X, components=(2, 0)).axes[0].collections[0].get_offsets(),
        X[:, [2, 0]],
    )
    (axes,) = cs.plot.loadings(model, count=1).axes
    assert_allclose([bar.get_width() for bar in axes.patches], model.components_[0])
    assert [label.get_text() for label in axes.get_yticklabels()] == list("abc")


def test_files_of_the_first_format():
    folder, rows = (
        Path(__file__).parents[1] / "fixtures" / "v1",
        np.array([[0, 0], [0, 1], [3, 0], [3, 1.0]]),
    )
    model = cs.load(folder / "PCA.npz")
    assert_allclose(model.transform([[4.5, 7]]), [[3]])
    assert_allclose(model.partial_fit([[1.5, 9]]).explained_variance_, [14.7])
    model = cs.load(folder / "KernelPCA.npz")
    near, far = np.exp(-0.5), np.exp(-4.5)
    assert_allclose(
        model.eigenvalues_, [(1 + near) * (1 - far), (1 - near) * (1 + far)]
    )
    assert_allclose(model.inverse_transform(model.transform(rows)), rows, atol=1e-9)


def test_messages_name_what_the_command_takes(cli, table):
    assert "give auto, a count (5) or a share" in cli.error("svd", "t.csv", "-k", "2,2")
    assert "--components is 'all': give auto, a count (5) or a share" in cli.error(
        "pca", "t.csv", "-k", "all"
    )
    assert "give --target numbers" in cli.error("lstsq", "t.csv", "--target", "absent")
    np.save("complex.npy", table * 1j)
    assert "complex.npy" in cli.error("pca", "complex.npy")


def test_lstsq_matches_files_whose_rows_are_in_different_orders(cli):
    Path("A.csv").write_text("id,a\nfirst,1\nsecond,2\nthird,4\n")
    Path("b.csv").write_text("id,b\nthird,8\nsecond,4\nfirst,2\n")
    assert_allclose(cli.json("lstsq", "A.csv", "b.csv")["x"], [2])


@pytest.mark.parametrize("name", ["Ab.mat", "Ab.npz"])
def test_lstsq_with_both_variables_in_one_file(cli, X, name):
    A, b = X[:30, :2], X[:30, 2]
    savemat("Ab.mat", {"A": A, "b": b, "n": 30})
    np.savez("Ab.npz", A=A, b=b)
    assert_allclose(
        cli.json("lstsq", name, "--target", "b")["x"], np.linalg.lstsq(A, b)[0]
    )
    assert "--key" in cli.error("lstsq", name, "--target", "b", "--key", "b")


@pytest.mark.parametrize("method", [["pca", "--whiten"], ["kpca"]])
def test_a_saved_model_projects_new_rows_by_name(cli, table, method):
    report = cli.json(*method, "t.csv", "-k", 3, "-o", "s.csv", "--model", "m.npz")
    assert (report["output"], report["saved_model"]) == ("s.csv", "m.npz")
    new = pd.read_csv("t.csv").iloc[:7, ::-1].assign(extra=1.5)
    new.to_csv("new.csv", index=False)
    cli.json("apply", "m.npz", "new.csv", "-o", "p.csv")
    pd.testing.assert_frame_equal(pd.read_csv("p.csv"), pd.read_csv("s.csv")[:7])
    if method[0] == "pca":
        cli.json("apply", "m.npz", "p.csv", "--inverse", "-o", "back.npy")
        assert_allclose(np.load("back.npy"), table[:7])
    else:
        assert "pre-images" in cli.error(
            "apply", "m.npz", "p.csv", "--inverse", "-o", "back.npy"
        )
    new.drop(columns="a").to_csv("new.csv", index=False)
    assert "lacks 'a'" in cli.error("apply", "m.npz", "new.csv", "-o", "p.csv")
    cli.json(*method, "t.csv", "--standardize", "-o", "s.csv", "--model", "m.npz")
    cli.json("apply", "m.npz", "t.csv", "-o", "p.csv")
    pd.testing.assert_frame_equal(pd.read_csv("p.csv"), pd.read_csv("s.csv"))
    assert "--output and --model" in cli.error(
        *method, "t.csv", "-o", "m.npz", "--model", "m.npz"
    )
    cli.json(*method, "t.csv", "-o", "s.npz")
    assert "holds plain arrays" in cli.error("info", "s.npz")


def test_pca_of_a_folder_of_images(cli, rng):
    images = rng.integers(0, 256, (6, 4, 5), np.uint8)
    Path("faces").mkdir()
    for k, image in enumerate(images):
        Image.fromarray(image).save(f"faces/{k}.png")
    rows = images.reshape(6, -1)
    assert_allclose(
        cli.json("pca", "faces", "-k", 3)["singular_values"],
        np.linalg.svd(rows - rows.mean(0))[1][:3],
    )
    cli.json("pca", "faces", "-k", 3, "-o", "all.npy", "--model", "m.npz")
    cli.json("apply", "m.npz", "faces/4.png", "-o", "one.npy")
    assert_allclose(np.load("one.npy"), np.load("all.npy")[4:5])
    assert "--columns does not apply" in cli.error(
        "svd", "faces/0.png", "--columns", "1,2"
    )
