"""Mistyped cells are named and do no harm; honest large values are used."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_iris, load_wine

import commonsvd as cs

SLIPS = {
    "wild": lambda value: 9999,
    "huge": lambda value: -1e300,
    "point to the right": lambda value: value * 10,
    "point to the left": lambda value: value / 10,
    "mild": lambda value: value + 6,
}


def low_rank(rng, rows=200, columns=6, rank=2, noise=0.05):
    true = 10 + rng.normal(size=(rows, rank)) @ rng.normal(size=(rank, columns))
    return true + noise * rng.normal(size=true.shape)


def with_gaps(rng, true, share=0.15):
    return np.where(rng.random(true.shape) < share, np.nan, true)


def fill(table):
    with warnings.catch_warnings(action="ignore", category=cs.AccuracyWarning):
        return cs.complete(table, return_report=True)


def rmse(filled, true, cells):
    return np.sqrt(np.mean(((filled - true) / true.std(axis=0))[cells] ** 2))


def check_slips(true, given, rows, columns, slip):
    """Exactly these cells are named, and the fills are as good as those of the table
    without the slips.
    """
    gaps, mistyped = np.isnan(given), given.copy()
    mistyped[rows, columns] = slip(given[rows, columns])
    with pytest.warns(
        cs.AccuracyWarning, match=rf"{len(rows)} known cell\(s\) contradict"
    ):
        filled, report = cs.complete(mistyped, return_report=True)
    assert [(cell.row, cell.column) for cell in report.outliers] == sorted(
        zip(rows, columns, strict=True)
    )
    np.testing.assert_array_equal(filled[~gaps], mistyped[~gaps])
    assert rmse(filled, true, gaps) < 1.1 * rmse(fill(given)[0], true, gaps) + 1e-3


@pytest.mark.parametrize("slip", SLIPS)
@pytest.mark.parametrize(
    ("shape", "noise"),
    [((200, 6), 0.05), ((200, 6), 0), ((30, 30), 0.05), ((20, 300), 0.05)],
)
def test_one_slip_is_named_and_does_no_harm(rng, shape, noise, slip):
    true = low_rank(rng, *shape, noise=noise)
    given = with_gaps(rng, true)
    given[7] = true[7]
    check_slips(true, given, [7], [2], SLIPS[slip])


@pytest.mark.parametrize("slip", SLIPS)
@pytest.mark.parametrize(
    "columns", [[0, 1, 2, 3, 4, 5], [1] * 6], ids=["scattered", "in one column"]
)
def test_several_slips_do_not_hide_each_other(rng, columns, slip):
    true = low_rank(rng)
    given = with_gaps(rng, true)
    given[:6] = true[:6]
    check_slips(true, given, range(6), columns, SLIPS[slip])


def test_a_code_in_several_columns_of_the_same_rows_is_no_rare_class(rng):
    true = low_rank(rng)
    given = with_gaps(rng, true)
    given[:3] = true[:3]
    check_slips(true, given, [0, 0, 1, 1, 2, 2], [1, 4] * 3, lambda value: -999)


def test_a_slip_alone_in_its_row_and_a_row_of_codes_are_named(rng):
    true = rng.normal(size=(200, 1)) + 0.1 * rng.normal(
        size=(200, 4)
    )  # equal values fit this model
    true[8] = 0  # an average row, since nothing else will be known of it
    given = with_gaps(rng, true)
    given[7], given[8] = true[7], [true[8, 0], np.nan, np.nan, np.nan]
    check_slips(true, given, [7] * 4, range(4), SLIPS["wild"])
    check_slips(true, given, [8], [0], SLIPS["wild"])


def test_a_slip_too_slight_to_change_the_rank_is_still_left_out(rng):
    true = low_rank(rng, 5000, 8, noise=0.5)
    given = with_gaps(rng, true)
    given[7] = true[7]
    check_slips(true, given, [7], [2], SLIPS["mild"])


@pytest.mark.parametrize("load", [load_iris, load_wine, load_breast_cancer])
def test_real_tables_keep_their_large_values_but_not_a_slip(rng, load):
    true = load().data
    given = with_gaps(rng, true)
    given[7] = true[7]
    assert len(fill(given)[1].outliers) <= 2
    check_slips(true, given, [7], [0], SLIPS["point to the right"])


def test_heavy_tails_large_rows_and_rare_events_are_not_named(rng):
    large_row = low_rank(rng) - 10
    large_row[3] *= 100
    tables = [
        np.exp(low_rank(rng, 300, 8, noise=0.3)),
        np.exp(2 * rng.normal(size=(200, 1)) + 0.2 * rng.normal(size=(200, 6))),
        np.column_stack([low_rank(rng), rng.random(200) < 0.02]),
        large_row,
    ]
    for table in tables:
        assert fill(with_gaps(rng, table))[1].outliers == ()


def test_a_rare_class_is_used_for_its_own_gaps(rng):
    true = low_rank(rng, 400, 8)
    true[:8, :2] += 40
    given = true.copy()
    given[8:] = with_gaps(rng, true[8:])
    given[0, 0] = np.nan
    filled, report = fill(given)
    assert report.outliers == ()
    assert filled[0, 0] == pytest.approx(true[0, 0], abs=2)


def test_a_frame_and_a_file_name_the_cell_in_their_own_terms(rng, cli):
    true = low_rank(rng).round(2)
    frame = pd.DataFrame(
        with_gaps(rng, true),
        index=[f"r{k}" for k in range(200)],
        columns=list("abcdef"),
    )
    frame.iloc[7] = true[7]
    frame.loc["r7", "c"] = 9999
    with pytest.warns(cs.AccuracyWarning, match="row 'r7', column 'c' is 9999"):
        cs.complete(frame)

    frame.to_csv("t.csv")
    (cell,) = cli.json("complete", "t.csv", "-o", "out.csv")["outliers"]
    expected = pytest.approx(true[7, 2], abs=0.3)
    assert cell == {
        "place": "line 9",
        "row": 7,
        "column": "c",
        "value": 9999,
        "expected": expected,
    }
    pd.testing.assert_frame_equal(
        pd.read_csv("out.csv", index_col=0).where(frame.notna()), frame
    )

    np.save("t.npy", frame.to_numpy())
    (cell,) = cli.json("complete", "t.npy")["outliers"]
    assert (cell["place"], cell["column"]) == ("row 7", 2)
