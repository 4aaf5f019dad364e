import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

TEXTS = {
    "cats": "Cats chase mice, and kittens chase cats.",
    "kittens": "Kittens and cats sleep in the café.",
    "banks": "Banks lend money at interest.",
    "=loans": "Interest on loans earns the banks money.",
}


@pytest.fixture
def notes(cli):
    Path("notes/.hidden").mkdir(parents=True)
    Path("notes/.hidden/x.txt").write_text("secret")
    Path("notes/picture.png").write_bytes(b"\x89PNG")
    for k, (name, text) in enumerate(TEXTS.items()):
        Path(f"notes/{name}.txt").write_text(
            text, encoding="utf-16" if k == 1 else "utf-8"
        )


def test_a_folder_is_indexed_searched_and_extended(cli, notes):
    report = cli.json("text", "index", "notes", "-o", "index.npz")
    assert report["documents"] == 4
    assert ".png" in report["notes"][0]
    hit = cli.json("text", "search", "index.npz", "café")["hits"][0]
    assert (Path(hit["name"]).name, hit["snippet"]) == ("kittens.txt", TEXTS["kittens"])
    assert (
        "no word that the index knows"
        in cli("text", "search", "index.npz", "owl").stdout
    )
    Path("notes/owls.md").write_text("Owls hunt.")
    assert cli.json("text", "index", "notes", "-o", "index.npz", "--add")["added"] == 1
    assert [
        Path(hit["name"]).name
        for hit in cli.json("text", "search", "index.npz", "owl")["hits"]
    ] == ["owls.md"]


def test_tables_and_lines(cli):
    frame = pd.DataFrame({"id": list(TEXTS), "review": list(TEXTS.values())})
    frame.to_csv("a.csv", index=False)
    Path("a.jsonl").write_text(
        "".join(
            json.dumps({"id": name, "text": text}) + "\n"
            for name, text in TEXTS.items()
        )
    )
    Path("a.txt").write_text("\n\n".join(TEXTS.values()))
    cases = [
        (["a.txt", "--lines"], "a.txt line 7"),
        (["a.csv", "--column", "review"], "=loans"),
        (["a.csv"], "=loans"),
    ]
    for arguments, name in [*cases, (["a.jsonl"], "=loans")]:
        assert (
            cli.json("text", "index", *arguments, "-o", "index.npz")["documents"] == 4
        )
        assert (
            cli.json("text", "search", "index.npz", "loan")["hits"][0]["name"] == name
        )
    report = cli.json("text", "cluster", "index.npz", "-n", 2, "-o", "labels.csv")
    assert "cats" in report["clusters"][report["labels"][0] - 1]["words"]
    assert pd.read_csv("labels.csv")["cluster"].tolist() in ([1, 1, 2, 2], [2, 2, 1, 1])
    assert "\n=loans" not in Path("labels.csv").read_text()
    assert "among id, review" in cli.error(
        "text", "index", "a.csv", "--column", "body", "-o", "index.npz"
    )
    assert "needs ImageSearch" in cli.error("images", "cluster", "index.npz", "-n", 2)


def test_a_first_document_is_not_taken_for_a_header(cli):
    Path("a.csv").write_text(
        "Banks lend money at interest\nOwls hunt mice at night\nCats sleep all day\n"
    )
    assert "--no-header" in cli.error("text", "index", "a.csv", "-o", "index.npz")
    assert (
        cli.json("text", "index", "a.csv", "--no-header", "-o", "index.npz")[
            "documents"
        ]
        == 3
    )


def test_images_of_mixed_sizes_and_formats(cli, rng):
    Path("shots").mkdir()
    patterns = [
        Image.fromarray(rng.integers(0, 256, (4, 4), np.uint8)) for _ in range(2)
    ]
    for k, ending in enumerate(["png", "jpg", "bmp", "png"]):
        patterns[k % 2].resize((30 + 9 * k, 40)).convert("RGB" if k else "L").save(
            f"shots/{k}.{ending}"
        )
    pages = (
        np.array([pattern.resize((32, 32)) for pattern in patterns], np.uint16) * 257
    )
    tifffile.imwrite("shots/pages.tif", pages, photometric="minisblack")
    assert (
        cli.json("images", "index", "shots", "-o", "index.npz", "--plot", "eigen.png")[
            "images"
        ]
        == 6
    )
    hits = cli.json(
        "images", "search", "index.npz", "shots/1.jpg", "-k", 3, "--plot", "hits.png"
    )["hits"]
    assert {Path(hit["name"]).name for hit in hits} == {"1.jpg", "3.png", "pages.tif#2"}
    labels = cli.json(
        "images", "cluster", "index.npz", "-n", 2, "--plot", "groups.png"
    )["labels"]
    assert labels in ([1, 2] * 3, [2, 1] * 3)
    assert all(
        Path(f"{name}.png").stat().st_size > 2000
        for name in ("eigen", "hits", "groups")
    )
    patterns[0].save("shots/new.png")
    assert (
        cli.json("images", "index", "shots", "-o", "index.npz", "--add")["added"] == 1
    )
    Path("shots/1.jpg").unlink()
    assert "1.jpg is not there" in cli.error(
        "images", "cluster", "index.npz", "-n", 2, "--plot", "groups.png"
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "id,text\ndoc-1,\ndoc-2,\n"),
        ("a.csv", "id,year\nreport-2020-a,1\nreport-2020-b,2\n"),
        ("a.csv", "when\n2020-01-01 10:00\n2020-01-02 11:00\n"),
        ("a.jsonl", '{"id": "doc1"}\n{"id": "doc2"}\n'),
        ("a.jsonl", '{"id": "doc1", "text": null}\n{"id": "doc2", "text": ""}\n'),
    ],
)
def test_a_table_without_texts_is_refused(cli, name, content):
    Path(name).write_text(content)
    line = cli.error("text", "index", name, "-o", "index.npz")
    assert name in line and "--column" in line


def test_a_negative_seed_is_refused(cli, notes):
    cli.json("text", "index", "notes", "-o", "index.npz")
    assert "at least 0" in cli.error(
        "text", "cluster", "index.npz", "-n", 2, "--seed", -1
    )


def test_a_folder_under_another_path_is_not_added_again(cli):
    Path("notes").mkdir()
    for name, text in {
        "a": "Cats chase mice.",
        "b": "Banks lend money.",
        "c": "The cat sleeps.",
    }.items():
        Path(f"notes/{name}.txt").write_text(text)
    for first, second in (
        ("notes", Path("notes").absolute()),
        (Path("notes").absolute(), "notes/../notes"),
    ):
        assert (
            cli.json("text", "index", first, "-k", 2, "-o", "notes.npz")["output"]
            == "notes.npz"
        )
        assert (
            cli.json("text", "index", second, "--add", "-o", "notes.npz")["added"] == 0
        )
