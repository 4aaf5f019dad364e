import numpy as np
import pandas as pd
import pytest
import soundfile
from scipy.io import savemat

import commonsvd as cs
from commonsvd.cli.inputs.signals import read_signal

COUNTS = np.arange(600)
WAVE = np.sin(2 * np.pi * 50 * COUNTS / 500) + np.random.default_rng(0).normal(
    0, 0.2, 600
)
KEPT = COUNTS % 10 != 9
JITTER = np.random.default_rng(1).uniform(-0.2, 0.2, 600)
STAMPS = pd.date_range("2024-03-01 23:59:59.4", periods=600, freq="2ms")

AT_500_HZ = {
    "TimeUS": 2000 * COUNTS,
    "Zeit": COUNTS / 500,
    "時刻": 1.7e9 + COUNTS / 500,
    "c7": 1_700_000_000 * 10**9 + 2_000_000 * COUNTS,
    "shaky": 2 * (COUNTS + JITTER),
    "countdown": -2 * COUNTS,
    "when": STAMPS.strftime("%Y-%m-%dT%H:%M:%S.%f"),
    "clock": STAMPS.strftime("%H:%M:%S.%f"),
    "lap": STAMPS.strftime("%M:%S.%f"),
}


def table(path, rows=slice(None), **columns):
    pd.DataFrame({"v": WAVE, **columns}).iloc[rows].to_csv(path / "x.csv", index=False)
    return path / "x.csv"


@pytest.mark.parametrize("name", AT_500_HZ)
def test_times_are_known_by_their_values(tmp_path, name):
    path = table(tmp_path, **{name: AT_500_HZ[name]})
    np.testing.assert_allclose(read_signal(path, 500, "v").values, WAVE)
    with pytest.raises(
        cs.InputError,
        match=r"`rate=` is 512, but column .* gives (500|499\.\d+|500\.\d+) samples",
    ):
        read_signal(path, 512, "v")
    path = table(tmp_path, KEPT, row=np.cumsum(KEPT), **{name: AT_500_HZ[name]})
    for rate in None, 500:
        with pytest.raises(
            cs.InputError, match=f"column '{name}': the times are not evenly spaced"
        ):
            read_signal(path, rate, "v")
    assert len(read_signal(path, 500, "v", times="none").values) == KEPT.sum()


def test_the_command_finds_the_line_or_names_its_flags(cli, tmp_path):
    arguments = (
        "lags",
        table(tmp_path, TimeUS=2000 * COUNTS),
        "--columns",
        "v",
        "--rate",
    )
    assert cli.json(*arguments, 500)["lines"][0]["frequency"] == pytest.approx(
        50, rel=0.01
    )
    assert "--rate is 500000, but column 'TimeUS'" in cli.error(*arguments, 500_000)
    assert "--times" in cli.error(*arguments, 1000)
    assert cli.json(*arguments, 1000, "--times", "none")["lines"][0][
        "frequency"
    ] == pytest.approx(100, rel=0.01)
    assert "gives no times" in cli.error(*arguments, 500, "--times", "v")


def test_measurements_are_not_taken_for_times(tmp_path, rng):
    others = {
        "total": np.cumsum(rng.exponential(size=600)),
        "trial": COUNTS // 70,
        "hour": COUNTS % 24,
        "time": rng.random(600),
        "row": COUNTS,
        "date": STAMPS.strftime("%Y-%m-%d"),
    }
    assert len(read_signal(table(tmp_path, **others), 123, "v").values) == 600
    odometer = COUNTS + 5 * (COUNTS // 100)
    assert (
        len(
            read_signal(
                table(tmp_path, km=odometer, Zeit=COUNTS / 500), 500, "v"
            ).values
        )
        == 600
    )


def test_irregular_times_that_come_first_are_refused(tmp_path, rng):
    np.savetxt(tmp_path / "x.txt", np.c_[np.cumsum(rng.exponential(size=600)), WAVE])
    with pytest.raises(cs.InputError, match="not evenly"):
        read_signal(tmp_path / "x.txt", columns="2")


def test_rounded_milliseconds_fit_their_rate(tmp_path):
    assert (
        len(
            read_signal(
                table(tmp_path, millis=np.round(COUNTS * 1.25)), 800, "v"
            ).values
        )
        == 600
    )


def test_slow_series_may_count_by_the_calendar(tmp_path):
    path = table(tmp_path, at=pd.date_range("2024-01-01", periods=600, freq="h"))
    assert "by the day" in read_signal(path, 24, "v").notes[-1]
    with pytest.raises(cs.InputError, match="is 25"):
        read_signal(path, 25, "v")


def test_arrays_and_sound_have_times_too(tmp_path):
    np.save(tmp_path / "x.npy", np.c_[COUNTS / 500, WAVE][KEPT])
    with pytest.raises(cs.InputError, match=r"column 1 .* not evenly"):
        read_signal(tmp_path / "x.npy", 500, "2")
    savemat(tmp_path / "x.mat", {"x": WAVE, "tt": COUNTS / 500})
    soundfile.write(tmp_path / "x.wav", WAVE / 4, 500)
    for name, options in ("x.mat", {"key": "x"}), ("x.wav", {}):
        assert len(read_signal(tmp_path / name, 500, **options).values) == 600
        with pytest.raises(cs.InputError, match="gives 500 samples a second"):
            read_signal(tmp_path / name, 1000, **options)


@pytest.mark.parametrize("index", [STAMPS, STAMPS - STAMPS[0], pd.Index(COUNTS / 500)])
def test_an_index_or_a_coordinate_is_checked(index, optional):
    series = pd.Series(WAVE, index)
    for data in series, optional("xarray").DataArray(series):
        assert cs.LagAnalysis(500, degree=2).fit(data).peaks_[
            0
        ].frequency == pytest.approx(50, rel=0.01)
        with pytest.raises(
            cs.InputError, match="sample_rate is 1000, but the index of x gives 500"
        ):
            cs.LagAnalysis(1000).fit(data)
        with pytest.raises(cs.InputError, match="not evenly"):
            cs.lag_coefficients(data[KEPT], max_lag=5)


def test_dropped_rows_of_a_default_index_are_refused():
    with pytest.raises(cs.InputError, match=r"10 follows 8.*to_numpy"):
        cs.LagAnalysis(500).fit(pd.Series(WAVE).where(KEPT).dropna())
    assert cs.LagAnalysis(250, degree=2).fit(pd.Series(WAVE)[COUNTS % 2 == 0]).peaks_
