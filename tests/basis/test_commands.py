import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from reference import graded_set, sum_error, sums
from scipy.io import savemat

import commonsvd as cs


def test_demo(cli):
    report = cli.json("demo")
    assert report["smallest_cosine_to_DCT"] > 0.95
    assert Image.open(report["output"]).width > 1000


@pytest.mark.parametrize("name", ["set.npy", "set.npz", "set.mat"])
def test_fit_apply_and_info(cli, rng, name):
    A, w = graded_set(rng, 30, 5, 4), rng.random(30)
    np.save("set.npy", A)
    np.savez("set.npz", A=A)
    savemat("set.mat", {"A": np.moveaxis(A, 0, -1)})
    np.savetxt("weights.txt", w)
    axis = ["--axis", "-1"] if name == "set.mat" else []
    fitted = cli.json(
        "fit",
        name,
        *axis,
        "-o",
        "model.npz",
        "--p",
        "1/2",
        "--q",
        2,
        "--weights",
        "weights.txt",
        "--center",
    )
    basis = cs.load("model.npz")
    assert sum_error(basis, *sums(A, w, 0.5, 2, center=True)) < 1e-12
    assert (
        cli.json("info", "model.npz")["left_values"]
        == fitted["left_values"]
        == basis.left_values.tolist()
    )
    cli.json("apply", "model.npz", name, *axis, "-o", "C.npy")
    assert_allclose(
        np.load("C.npy"),
        basis.U.T @ (A - np.average(A, axis=0, weights=w)) @ basis.V,
        atol=1e-13,
    )
    cli.json("apply", "model.npz", "C.npy", "-o", "back.npy", "--inverse")
    assert_allclose(np.load("back.npy"), A, atol=1e-13)


def test_blocks_of_a_folder_with_a_figure(cli, rng):
    Path("images").mkdir()
    images = rng.integers(0, 256, size=(3, 17, 24), dtype=np.uint8)
    for index, image in enumerate(images):
        Image.fromarray(image).save(f"images/{index}.png")
    result = cli(
        "fit", "images", "--blocks", 8, "-o", "model.npz", "--plot", "basis.png"
    )
    assert "energy kept" in result.stdout and "edges" in result.stdout
    blocks = [
        image[i : i + 8, j : j + 8]
        for image in images
        for i in (0, 8)
        for j in (0, 8, 16)
    ]
    assert sum_error(cs.load("model.npz"), *sums(blocks)) < 1e-12
    assert Image.open("basis.png").width > 1000
    assert cli.json("fit", "images", "--rank", "3x2", "-o", "model.npz")["rank"] == [
        3,
        2,
    ]


def test_refusals_are_one_line_and_lose_nothing(cli, rng):
    A = rng.normal(size=(5, 3, 3))
    np.savez("good.npz", A)
    cli.json("fit", "good.npz", "-o", "model.npz")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    A[2, 1, 0] = np.nan
    np.save("bad.npy", A)
    assert "bad.npy[2, 1, 0] is NaN" in cli.error("fit", "bad.npy", "-o", "model.npz")
    assert "is NaN" in cli.error("apply", "model.npz", "bad.npy", "-o", "out.npy")
    assert "one of the inputs" in cli.error("fit", "good.npz", "-o", "./good.npz")
    assert "does not exist" in cli.error("fit", "absent.npy", "-o", "model.npz")
    assert "--p is 'half'" in cli.error(
        "fit", "good.npz", "-o", "model.npz", "--p", "half"
    )
    assert "not a model file" in cli.error("info", "good.npz")
    assert {
        path: path.read_bytes() for path in Path().iterdir() if path.name != "bad.npy"
    } == before


@pytest.mark.parametrize(
    ("program", "unwanted"),
    [
        (
            "from commonsvd.cli.app import app; app(['--help'], standalone_mode=False)",
            ["numpy", "scipy", "numba"],
        ),
        (
            "import commonsvd as cs, numpy as np; A = np.random.rand(10, 10, 10)\n"
            "for p in (1, 0.5): cs.csvd(A, p=p).transform(A)",
            ["numba", "sklearn", "scipy", "torch"],
        ),
    ],
)
def test_small_work_loads_no_heavy_library(program, unwanted):
    check = (
        f"\nimport sys; sys.exit(sorted(set(sys.modules) & set({unwanted})) or None)"
    )
    result = subprocess.run(
        [sys.executable, "-c", program + check], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
