from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from scipy.io import savemat

import commonsvd as cs


@pytest.fixture
def signal(cli, rng):
    values = (
        rng.normal(size=4000)
        * (1 + 0.8 * np.sin(2 * np.pi * 37 * np.arange(4000) / 1000))
        / 10
    )
    np.save("x.npy", values)
    return values


def test_every_format_gives_the_same_line(cli, signal):
    savemat("x.mat", {"x": signal, "rpm": 1797})
    np.savetxt("x.csv", signal, header="volts", comments="")
    soundfile.write("x.wav", signal, 1000, "PCM_24")
    for arguments in (
        ["x.npy", "--rate", 1000],
        ["x.mat", "--rate", 1000],
        ["x.csv", "--rate", 1000],
        ["x.wav"],
    ):
        line = cli.json("lags", *arguments)["lines"][0]
        assert (line["frequency"], line["parity"]) == (
            pytest.approx(37, rel=0.003),
            "even",
        )


def test_report_markers_and_model(cli, signal):
    report = cli.json(
        "lags",
        "x.npy",
        "--rate",
        1000,
        "--mark",
        "$fan^$=37",
        "--plot",
        "x.png",
        "-o",
        "model.npz",
    )
    assert abs(report["expected"][0]["off_by_percent"]) < 0.3
    assert Path("x.png").stat().st_size > 20_000
    assert vars(cs.load("model.npz").peaks_[0]) == report["lines"][0]


def test_two_columns(cli, rng):
    noise = rng.normal(size=3000)
    np.savetxt(
        "pair.csv",
        np.c_[noise, np.roll(noise, 5)],
        delimiter=",",
        header="a,b",
        comments="",
    )
    report = cli.json("lags", "pair.csv", "--columns", "a", "--second-column", "b")
    assert (report["verdict"], report["lines"], report["significant_lags"]) == (
        "no clear periodicity",
        [],
        1,
    )


def test_refusals(cli, signal):
    np.save("flat.npy", np.ones(100))
    assert "flat.npy: x is constant" in cli.error("lags", "flat.npy")
    assert "at most 3999" in cli.error("lags", "x.npy", "--max-lag", 5000)
    assert "--mark" in cli.error("lags", "x.npy", "--mark", "fan")
    assert "half the sample rate" in cli.error(
        "lags", "x.npy", "--mark", 37, "--plot", "x.png"
    )
    assert "--rate" in cli.error("lags", "x.npy", "--mark", 37)
    assert "above zero" in cli.error("lags", "x.npy", "--max-frequency", -1)
    assert ".npz" in cli.error("lags", "x.npy", "-o", "out.png")


@pytest.mark.parametrize("name", ["x.csv", "x.xlsx"])
def test_empty_cells_are_not_closed_up(cli, signal, name):
    series = pd.Series(signal[:200], name="v").mask(np.arange(200) % 10 == 5)
    (series.to_csv if name == "x.csv" else series.to_excel)(name, index=False)
    assert "7: a sample is missing: fill it in" in cli.error("lags", name)


def test_double_spacing_is_no_gap(cli, signal):
    Path("x.csv").write_text(
        "v\n\n" + "".join(f"{value}\n\n" for value in signal[:200])
    )
    report = cli.json("lags", "x.csv")
    assert report["samples"] == 200
    assert "--rate" in report["notes"][-1]


HOURS = pd.date_range("2024-01-01", periods=400, freq="h")


@pytest.mark.parametrize(
    "times",
    [
        HOURS,
        HOURS.strftime("%d/%m/%Y %H:%M"),
        HOURS.strftime("%H:%M:%S"),
        pd.date_range("1990-01-01", periods=400, freq="MS"),
        np.arange(400) / 8000,
    ],
)
def test_uneven_times_are_refused(cli, signal, times):
    series = pd.Series(signal[:400], pd.Index(list(times), name="time"), name="v")
    holed = series.iloc[np.arange(400) != 99]
    series.to_csv("even.csv")
    holed.to_csv("holed.csv")
    assert cli.json("lags", "even.csv", "--columns", "v")["samples"] == 400
    assert "line 101, column 'time': the times are not evenly" in cli.error(
        "lags", "holed.csv", "--columns", "v"
    )
    if isinstance(times, pd.DatetimeIndex):
        assert (
            cs.LagAnalysis().fit(series).verdict_
            == cs.LagAnalysis().fit(signal[:400]).verdict_
        )
        with pytest.raises(cs.InputError, match="resample"):
            cs.LagAnalysis().fit(holed)


def test_rounded_times_pass_if_they_fit_the_rate(cli, signal):
    np.savetxt(
        "x.csv",
        np.c_[np.arange(400) / 8000, signal[:400]],
        "%.4f",
        ",",
        header="t,v",
        comments="",
    )
    assert cli.json("lags", "x.csv", "--columns", "v", "--rate", 8000)["samples"] == 400
