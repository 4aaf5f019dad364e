import numpy as np
import pandas as pd
import pytest

import commonsvd as cs

CELLS = np.random.default_rng(0).permutation(24 * 10)[:200]
PAIRS = pd.DataFrame(
    {"who": CELLS // 10, "what": CELLS % 10 + 10 * (CELLS // 10 % 2)}
)  # two separate tastes
STARS = 1 + CELLS % 7 % 5
TIMES = {
    "seconds": 1_300_000_000 + 37 * CELLS,
    "milliseconds": 1_700_000_000_000 + 999 * CELLS,
    "elapsed": 37 * np.arange(200),
    "packed": 20240101 + CELLS % 28,
    "serial": 45_292 + CELLS / 4,
    "worded": pd.to_datetime(CELLS, unit="D").strftime("%d %b %Y"),
    "written": pd.to_datetime(CELLS, unit="h").strftime("%Y-%m-%dT%H:%M:%S"),
}


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("kind", TIMES)
def test_times_are_never_ratings(cli, kind, header):
    events = PAIRS.assign(quand=TIMES[kind])
    events.to_csv("e.csv", index=False, header=header)
    report = cli.json("ratings", "fit", "e.csv", "-o", "m.npz")
    assert (list(report["columns"]), report["ratings"], report["range"]) == (
        ["user", "item"],
        200,
        [1, 1],
    )
    assert report["held_out_rmse"] is None and "events" in report["notes"][-1]
    assert "holds times" in cli.error(
        "ratings", "fit", "e.csv", "--columns", "1,2,3", "-o", "m.npz"
    )
    events.assign(how=STARS).to_csv("r.csv", index=False, header=header)
    assert cli.json("ratings", "fit", "r.csv", "--no-validate", "-o", "m.npz")[
        "range"
    ] == [1, 5]


def test_events_give_lists_and_are_folded_in(cli):
    names = ["item_id:token", "user_id:token", "session:token", "timestamp:float"]
    events = PAIRS[["what", "who"]].assign(session=CELLS % 3, time=CELLS)
    pd.concat([events, events[:5]]).to_csv(
        "e.inter", sep="\t", index=False, header=names
    )
    result = cli("ratings", "fit", "e.inter", "-o", "m.npz")
    assert (result.stderr, cs.load("m.npz").n_repeats_) == ("", 5)
    pd.DataFrame({"user": "new", "item": [11, 12, 13]}).to_csv("new.csv", index=False)
    report = cli.json(
        "ratings", "recommend", "m.npz", "new", "-k", 4, "--fold-in", "new.csv"
    )
    assert [int(row["item"]) // 10 for row in report["items"]] == [1] * 4
    assert (
        "say nothing"
        in cli.json("ratings", "predict", "m.npz", "--user", 1, "--item", 1)["notes"][0]
    )
    PAIRS.assign(how=STARS).to_csv("r.csv", index=False)
    cli.json("ratings", "fit", "r.csv", "-o", "m.npz")
    assert "has no ratings" in cli.error(
        "ratings", "recommend", "m.npz", "new", "--fold-in", "new.csv"
    )


def test_other_layouts_of_events(cli):
    ("id" + PAIRS.astype(str)).to_csv("words.csv", index=False, header=False)
    PAIRS.to_csv("indexed.csv")
    PAIRS.set_index(1_300_000_000 + 9 * np.arange(200)).to_csv("log.csv", header=False)
    for name in "words.csv", "indexed.csv", "log.csv":
        report = cli.json("ratings", "fit", name, "-o", "m.npz")
        assert (report["ratings"], report["users"], report["range"]) == (
            200,
            24,
            [1, 1],
        )
    PAIRS.assign(action="view").to_csv("e.csv", index=False)
    assert "first two to fit events" in cli.error(
        "ratings", "fit", "e.csv", "-o", "m.npz"
    )


def test_a_column_called_rating_may_hold_any_numbers(cli):
    PAIRS.assign(rating=TIMES["seconds"]).to_csv("r.csv", index=False)
    assert (
        cli.json("ratings", "fit", "r.csv", "--no-validate", "-o", "m.npz")["columns"][
            "rating"
        ]
        == "rating"
    )


def test_a_code_for_unrated_drops_its_rows_but_not_ids(cli):
    PAIRS.assign(how=STARS - 1.0).to_csv("r.csv", index=False, sep=";", quoting=1)
    report = cli.json("ratings", "fit", "r.csv", "--missing", 0, "-o", "m.npz")
    assert (report["ratings"], report["dropped_as_missing"]) == (
        (STARS > 1).sum(),
        (STARS == 1).sum(),
    )
    model = cs.load("m.npz")
    assert model.knows_user(0) and model.knows_item(0)
    np.testing.assert_array_equal(
        np.sort(model.history_.data), np.sort(STARS[STARS > 1] - 1)
    )
    PAIRS.assign(how=0).to_csv("r.csv", index=False)
    assert "every rating" in cli.error(
        "ratings", "fit", "r.csv", "--missing", 0, "-o", "m.npz"
    )
