"""Files that resemble ones which need a question, and need none."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import commonsvd as cs


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        (
            "Depot,0,4,9,15,22/S1,4,0,5,11,18/S2,9,5,0,6,13/S3,15,11,6,0,7/S4,22,"
            "18,13,7,0",
            (5, 5),
        ),
        ("0,1/1,0.5/2,0.0/3,0.2", (4, 2)),
        ("0,1/0.25,0.78/0.5,0.61/0.75,0.47", (4, 2)),
        ("0,1,2,3,4/1,0,1,2,3/2,1,0,1,2", (3, 5)),
        ("dose,a,b/0.5 mg,1,2/1 mg,3,1/2.5 mg,4,4", (3, 2)),
        ("patient,0.87,1.32,2.51/patient,0.5,1.1,2.2/control,0.3,1.9,2.4", (3, 3)),
    ],
)
def test_every_row_is_read(tmp_path, text, shape):
    (path := tmp_path / "t.csv").write_text(text.replace("/", "\n"))
    with warnings.catch_warnings(action="ignore"):
        assert cs.read(path).shape == shape


@pytest.mark.parametrize(
    "text",
    [
        "control,3,8,20,41,77/d1,5,2,9,4,7/d2,9,1,30,4,2/d3,4,4,1,8,2",
        "0,1,2,3/0,4,5,1/1,5,6,2",
    ],
)
def test_a_row_is_never_dropped_on_weak_signs(tmp_path, text):
    (path := tmp_path / "t.csv").write_text(text.replace("/", "\n"))
    with pytest.raises(cs.InputError, match="header=False"):
        cs.read(path)


def test_a_flag_with_a_gap_does_not_stop_a_pca(cli):
    Path("t.csv").write_text("a,b,ok\n1,2,True\n3,5,\n4,4,False\n")
    assert cli.json("pca", "t.csv")["shape"] == [3, 2]


def dates(step, style):
    return pd.date_range("1950-01-02", periods=600, freq=step).strftime(style)


@pytest.mark.parametrize(
    "times",
    [
        dates("MS", "%Y%m"),
        dates("D", "%Y%m%d"),
        dates("30min", "%Y%m%d%H%M"),
        dates("MS", "%Y.%m"),
        dates("MS", "%m/%d/%y"),
        dates("D", "%y-%m-%d"),
        dates("B", "%Y-%m-%d"),
        dates("5min", "%I:%M:%S"),
        (np.arange(600) / 512).round(3),
        np.arange(600) + np.random.default_rng(0).uniform(-0.3, 0.3, 600),
    ],
)
def test_even_times_however_they_are_written(cli, times):
    table = pd.DataFrame({"time": times, "x": np.sin(np.arange(600) * np.pi / 5)})
    table.to_csv("t.csv", index=False)
    assert cli.json("lags", "t.csv", "--columns", "x")["lines"][0][
        "frequency"
    ] == pytest.approx(0.1, rel=0.01)
    table[np.arange(600) % 100 < 90].to_csv("t.csv", index=False)
    assert "not evenly spaced" in cli.error("lags", "t.csv", "--columns", "x")


def test_every_tenth_sample_missing_is_not_rounding():
    series = pd.Series(
        np.sin(np.arange(600)), pd.date_range("2020-01-01", periods=600, freq="s")
    )
    with pytest.raises(cs.InputError, match="not evenly spaced"):
        cs.LagAnalysis().fit(series[np.arange(600) % 10 != 5])


def test_working_days_and_a_change_of_the_clocks():
    days = pd.DatetimeIndex(pd.bdate_range("2020-01-01", periods=3000).to_numpy())
    hours = pd.date_range(
        "2020-01-01", periods=3000, freq="h", tz="Europe/Paris"
    ).tz_localize(None)
    for index in (days, hours):
        peak = (
            cs.LagAnalysis()
            .fit(pd.Series(np.sin(np.arange(3000) * np.pi / 5), index))
            .peaks_[0]
        )
        assert peak.frequency == pytest.approx(0.1, rel=0.01)
