from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import commonsvd as cs
from commonsvd.applications.paper.blocks import study_blocks
from commonsvd.applications.paper.planted import planted_ones
from commonsvd.cli.paper import _find


def by(key, rows):
    return {row[key]: row for row in rows}


def test_the_command_reruns_all_three_experiments(cli):
    report = cli.json("paper", "--draws", 2, "-o", "figures")
    assert sorted(Path("figures").iterdir()) == list(map(Path, report["figures"]))
    for path in report["figures"]:
        with Image.open(path) as picture:
            assert np.asarray(picture).std() > 10
    (signal,) = report["lags"]
    assert signal["strongest_line_Hz"] == pytest.approx(107, rel=0.015)
    assert signal["in_common"] > signal["canonical_in_polynomials"]
    assert (
        by("block_basis", report["block_bases"])["p = q = 1"]["smallest_cosine_to_DCT"]
        > 0.99
    )
    scores = by("score_of", report["planted"])
    assert (
        scores["p = 1, ties left open"]["o=1"]
        < scores["p = 1, rc"]["o=1"]
        == scores["p = 1"]["o=1"]
        == 1
    )
    assert (
        min(scores["refine's default"][f"o={ones}"] for ones in (1, 2, 3, 4, 8, 16))
        >= 1
    )
    descent, default = report["solvers"][:2]
    assert (
        default["value"] <= descent["value"]
        and 20 * default["iterations"] < descent["iterations"]
    )


def test_planted_sets_are_rotations_of_ones(rng):
    A, M = planted_ones(rng, 3)
    assert (
        M.shape == (10, 10, 10)
        and (M.sum(axis=(1, 2)) == 3).all()
        and set(M.flat) == {0, 1}
    )
    np.testing.assert_allclose(np.linalg.svd(A)[1], np.linalg.svd(M)[1], atol=1e-12)


def test_the_papers_own_data(data):
    bearings, images = _find(data)
    assert len(images) == 48
    for bearing, rate in zip(bearings, (162.2, 107.3), strict=True):
        assert bearing.fault_rate == pytest.approx(rate, abs=0.05)
        assert bearing.row()["strongest_line_Hz"] == pytest.approx(rate, rel=0.015)
    rows = study_blocks(cs.open_set(images, blocks=8)).rows()
    assert [row["smallest_cosine_to_DCT"] for row in rows[:2]] == pytest.approx(
        [0.992, 0.983], abs=1e-3
    )


def test_refusals(cli):
    Path("empty").mkdir()
    Path("file").touch()
    assert "holds no images and no bearing records" in cli.error("paper", "empty")
    assert "is not a folder" in cli.error("paper", "file")
    assert "give a folder" in cli.error("paper", "-o", "file")
    assert not Path("commonsvd-paper").exists()
