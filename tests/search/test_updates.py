import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

import commonsvd as cs

NOTES = {
    "a.txt": "Cats chase mice.",
    "b.txt": "Banks lend money.",
    "deep/c": "Owls hunt.",
    "d.md": "Dogs bark.",
}


def write(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def texts(path="index.npz"):
    return sorted(cs.load(path).documents_)


def update(cli, *sources, kind="text", index="index.npz"):
    report = cli.json(kind, "index", *sources, "-o", index, "--add")
    return report["added"], report["removed"]


@pytest.fixture(params=["with sources", "without"])
def build(request, cli):
    """Makes an index as the command does, or as one that knows only its items'
    names.
    """

    def run(*arguments, kind="text", path="index.npz"):
        cli.json(kind, "index", *arguments, "-o", path)
        if request.param == "without":
            index = cs.load(path)
            index.sources_ = None
            cs.save(index, path)

    return run


@pytest.mark.parametrize(
    "way", ["same", "absolute", "from within", "moved together", "index moved"]
)
def test_the_index_follows_the_folder(cli, build, way, monkeypatch, tmp_path):
    write("work/notes", NOTES)
    write("work/other", {"a.txt": "Fish swim."})
    monkeypatch.chdir("work")
    build("notes", "other", "-k", 5)
    write("notes", {"a.txt": "Cats eat grass.", "e.txt": "Bees hum."})
    shutil.rmtree("notes/deep")
    Path("notes/d.md").unlink()
    folder, index = "notes", "index.npz"
    if way == "absolute":
        monkeypatch.chdir(tmp_path)
        folder, index = tmp_path / "work/notes", "work/index.npz"
    elif way == "from within":
        monkeypatch.chdir("notes")
        folder, index = ".", "../index.npz"
    elif way == "moved together":
        monkeypatch.chdir(shutil.copytree(".", tmp_path / "copy"))
    elif way == "index moved":
        index = shutil.move(index, tmp_path)
    assert update(cli, folder, index=index) == (2, 3)
    assert texts(index) == [
        "Banks lend money.",
        "Bees hum.",
        "Cats eat grass.",
        "Fish swim.",
    ]
    assert cs.load(index).search("mice owls dogs") == []
    assert Path(cs.load(index).search("grass")[0].name).name == "a.txt"
    assert update(cli, folder, index=index) == (0, 0)


def test_another_folder_of_the_same_name_removes_nothing(cli, build, monkeypatch):
    write("notes", NOTES)
    build("notes")
    write("elsewhere/notes", {"a.txt": "Fish swim."})
    monkeypatch.chdir("elsewhere")
    assert update(cli, "notes", index="../index.npz") == (1, 0)


def test_an_emptied_folder(cli, build):
    write("notes", NOTES)
    write("more", {"x.txt": "Fish swim."})
    build("notes", "more")
    Path("more/x.txt").unlink()
    assert update(cli, "more") == (0, 1)
    shutil.rmtree("notes")
    Path("notes").mkdir()
    assert "no document would be left" in cli.error(
        "text", "index", "notes", "-o", "index.npz", "--add"
    )
    assert texts() == sorted(NOTES.values())


def test_lines_keep_their_numbers_right(cli, build):
    write(".", {"a.txt": "Cats purr\nOwls hunt\nOwls hunt\n"})
    build("a.txt", "--lines")
    write(".", {"a.txt": "Bees hum\nCats purr\nOwls hunt\n"})
    assert update(cli, "a.txt", "--lines") == (1, 1)
    assert cs.load("index.npz").search("cats")[0].name == "a.txt line 2"


def test_rows_follow_their_table_but_batches_add_up(cli, build):
    def table(path, **rows):
        pd.DataFrame({"id": list(rows), "text": list(rows.values())}).to_csv(
            path, index=False
        )
        return path

    build(table("t.csv", p="Cats purr", q="Owls hunt", r="Dogs bark"))
    assert update(
        cli, table("t.csv", p="Cats purr", q="Owls sleep", r="Dogs bark")
    ) == (1, 1)
    assert update(cli, table("u.csv", p="Fish swim", r="Dogs bark")) == (1, 0)
    assert update(cli, table("t.csv", p="Cats purr", q="Owls sleep")) == (0, 1)
    assert update(cli, table("t.csv", s="Bees hum")) == (1, 0)
    assert update(cli, "t.csv") == (0, 0)
    assert texts() == ["Bees hum", "Cats purr", "Fish swim", "Owls sleep"]


def test_documents_added_in_python_stay(cli):
    write("notes", NOTES)
    cli.json("text", "index", "notes", "-o", "index.npz")
    cs.save(
        cs.load("index.npz").add(["Fish swim."], ["http://example.invalid/fish"]),
        "index.npz",
    )
    assert update(cli, ".") == (0, 0)


def test_images_follow_the_folder(cli, build, rng):
    Path("shots").mkdir()
    images = rng.integers(0, 256, (8, 12, 12), np.uint8)
    for k in range(4):
        Image.fromarray(images[k]).save(f"shots/{k}.bmp")
    tifffile.imwrite("shots/pages.tif", images[4:7], photometric="minisblack")
    build("shots", kind="images")
    Image.fromarray(images[7]).save("shots/0.bmp")
    Path("shots/1.bmp").unlink()
    Path("shots/2.bmp").touch()
    tifffile.imwrite("shots/pages.tif", images[4:6], photometric="minisblack")
    assert update(cli, Path("shots").absolute(), kind="images") == (1, 3)
    index = cs.load("index.npz")
    hits = [index.search(images[k], 1)[0] for k in (7, 2, 3, 4, 5)]
    assert [Path(hit.name).name for hit in hits] == [
        "0.bmp",
        "2.bmp",
        "3.bmp",
        "pages.tif#1",
        "pages.tif#2",
    ]
    assert len(index.names_) == 5 and min(hit.score for hit in hits) > 0.999
    assert update(cli, "shots", kind="images") == (0, 0)
