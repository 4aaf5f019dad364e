from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import commonsvd as cs

USERS, ITEMS = (
    ["007", "7", "NA", "9007199254740993", "=1+1", "ann"],
    ["tea", "jam", "01", "1", "<b>"],
)
ROWS = [
    (user, item, 1 + u / 2 + i / 4)
    for u, user in enumerate(USERS)
    for i, item in enumerate(ITEMS)
    if u != i
]


def write(name, rows, header=None, separator=","):
    Path(name).write_text(
        "".join(
            separator.join(map(str, row)) + "\n"
            for row in ([header] if header else []) + rows
        )
    )
    return name


@pytest.fixture
def fitted(cli):
    return cli.json(
        "ratings", "fit", write("r.csv", ROWS, ("who", "what", "how")), "-o", "m.npz"
    )


def test_fit_reports_its_error_beside_the_baseline(fitted):
    assert (fitted["users"], fitted["items"], fitted["ratings"], fitted["repeats"]) == (
        6,
        5,
        25,
        0,
    )
    assert 0 < fitted["held_out_rmse"] < fitted["biases_only_rmse"]


def test_every_layout_gives_the_same_model(cli, fitted):
    stamped = [
        (k, 1e9 + k, rating, item, user) for k, (user, item, rating) in enumerate(ROWS)
    ]
    for arguments in [
        [write("a.csv", ROWS)],
        [
            write(
                "b.csv",
                [(*row[:2], str(row[2]).replace(".", ",")) for row in ROWS],
                separator=";",
            )
        ],
        [write("c.csv", stamped, ("", "time", "Rating", "movie_id", "userId"))],
        [write("d.tsv", stamped, separator="\t"), "--columns", "5,4,3"],
        [
            write(
                "e.csv",
                [(k, *row) for k, row in enumerate(ROWS)],
                ("", "who", "what", "how"),
            )
        ],
        [write("f.csv", [(*ROWS[0][:2], 4), *ROWS])],
    ]:
        report = cli.json("ratings", "fit", *arguments, "-o", "other.npz")
        assert report["held_out_rmse"] == fitted["held_out_rmse"]
        assert report["repeats"] == (arguments == ["f.csv"])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("x", "y", "NaN"), "line 26: the rating is missing"),
        (("x", "y", "4x"), "line 26"),
        (("", "y", 4), "line 26: the user id is empty"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(cli, row, message):
    assert message in cli.error(
        "ratings", "fit", write("r.csv", [*ROWS, row, *ROWS]), "-o", "m.npz"
    )
    assert not Path("m.npz").exists()


def test_predict_flags_the_unseen_and_keeps_ids_as_text(cli, fitted):
    asked = [("NA", "tea"), ("=1+1", "soup"), ("bo", "jam")]
    expected = cs.load("m.npz").predict_table(asked)
    for header in None, ("user", "item"):
        report = cli.json(
            "ratings",
            "predict",
            "m.npz",
            write("p.csv", asked, header),
            "-o",
            "out.csv",
        )
        assert (
            report["pairs"],
            report["with_unseen_user"],
            report["with_unseen_item"],
        ) == (3, 1, 1)
        written = pd.read_csv("out.csv", keep_default_na=False)
        assert written["user"].tolist() == ["NA", "'=1+1", "bo"]
        pd.testing.assert_frame_equal(written.iloc[:, 2:], expected)
    (row,) = cli.json("ratings", "predict", "m.npz", "--user", "NA", "--item", "01")[
        "predictions"
    ]
    assert row["prediction"] == pytest.approx(2.5, abs=0.3)
    assert "both --user and --item" in cli.error(
        "ratings", "predict", "m.npz", "--user", "7"
    )


def test_recommend_shows_titles_folds_in_and_falls_back(cli, fitted):
    titles = write("t.csv", [("tea", "Green tea"), ("jam", "Plum jam")])
    (row,) = cli.json("ratings", "recommend", "m.npz", "007", "--titles", titles)[
        "items"
    ]
    assert (row["item"], row["title"]) == ("tea", "Green tea")
    assert cli.json("ratings", "recommend", "m.npz", "ann")["items"] == []
    report = cli.json("ratings", "recommend", "m.npz", "bo", "-k", 3)
    assert (len(report["items"]), report["ranked_by"][:10]) == (3, "popularity")
    new = write("new.csv", [("bo", "tea", 4), ("bo", "jam", 3)])
    report = cli.json("ratings", "recommend", "m.npz", "bo", "--fold-in", new)
    assert ({row["item"] for row in report["items"]}, report["ranked_by"]) == (
        {"01", "1", "<b>"},
        "taste",
    )


@pytest.mark.parametrize("header", [("code", "a", "b", "kind", "c"), None])
def test_complete_fills_gaps_and_keeps_the_rest(cli, header):
    rows = [[f"0{k}", k + 0.5, 2 * k, f"kind{k % 2}", 0.1 * k] for k in range(1, 13)]
    expected = pd.DataFrame(rows)
    rows[3][1], rows[5][2], rows[7][4] = "", "NA", -200
    report = cli.json(
        "complete", write("t.csv", rows, header), "--missing", -200, "-o", "out.csv"
    )
    assert (report["gaps_filled"], report["rank"]) == (3, 1)
    written = pd.read_csv(
        "out.csv", header=None, skiprows=bool(header) + 0, dtype={0: str}
    )
    pd.testing.assert_frame_equal(written, expected, check_dtype=False, atol=1e-3)
    assert (
        cli.json("complete", "t.csv", "--columns", "2,3", "-o", "out.csv")[
            "gaps_filled"
        ]
        == 2
    )
    assert "-200" in Path("out.csv").read_text()


def test_complete_on_arrays_and_on_typos(cli):
    true = np.outer(np.arange(1.0, 9), [1, 2, 3, 4])
    np.save("m.npy", np.where(true == 9, np.nan, true))
    cli.json("complete", "m.npy", "-o", "out.npy")
    np.testing.assert_allclose(np.load("out.npy"), true, atol=1e-3)
    assert "line 2" in cli.error(
        "complete", write("t.csv", [(1, 2), ("2o", 4), (3, ""), (4, 8)])
    )
    assert "line 2" in cli.error(
        "complete", write("t.csv", [(1, 2), ("inf", 4), (3, ""), (4, 8)])
    )
    assert "would be lost" in cli.error("complete", "m.npy", "-o", "m.npy")


def test_times_counters_and_grids_are_not_taken_for_ratings(cli):
    rows = [
        (k, user, item, 10**9 + k, rating)
        for k, (user, item, rating) in enumerate(ROWS)
    ]
    report = cli.json(
        "ratings",
        "fit",
        write("a.csv", rows, ("id", "who", "what", "timestamp", "how")),
        "-o",
        "m.npz",
    )
    assert report["columns"] == {"user": "who", "item": "what", "rating": "how"}
    write("c.csv", [(user, 1, 2, 3, 4, 5) for user in USERS], ("user", *"ABCDE"))
    assert "--columns" in cli.error("ratings", "fit", "c.csv", "-o", "m.npz")


def test_complete_writes_the_form_that_it_read(cli):
    true = pd.DataFrame(np.outer(np.arange(-3.5, 8), [1, 2, 3]), columns=list("abc"))
    true.mask(true == 2.5).to_csv("t.csv", sep=";", decimal=",")
    cli.json("complete", "t.csv", "-k", 1, "-o", "out.csv")
    assert Path("out.csv").read_text().splitlines()[:2] == [
        ";a;b;c",
        "0;-3,5;-7,0;-10,5",
    ]
    np.testing.assert_allclose(
        pd.read_csv("out.csv", sep=";", decimal=",", index_col=0), true, atol=1e-2
    )
    assert ".parquet, .jsonl, .npy" in cli.error("complete", "t.csv", "-o", "out.xlsx")


def test_ratings_on_another_scale_are_not_folded_in(cli, fitted):
    new = write("new.csv", [("bo", "tea", 5), ("bo", "jam", 10)])
    assert "is 10, far outside" in cli.error(
        "ratings", "recommend", "m.npz", "bo", "--fold-in", new
    )
