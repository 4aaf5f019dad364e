from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import butter, freqz, lfilter

import commonsvd as cs


def poles(radius, frequency=0.2):
    return [1, -2 * radius * np.cos(2 * np.pi * frequency), radius**2]


def filtered(rng, length, denominator, numerator=(1,)):
    noise = lfilter(numerator, denominator, rng.normal(size=length + 5000))[5000:]
    return noise / noise.std()


def tone(rng, length, frequency=0.2):
    return np.cos(2 * np.pi * (frequency * np.arange(length) + rng.random()))


COLOURED = {
    "AR(2)": (10, lambda rng: filtered(rng, 5000, poles(0.95))),
    "short AR(2)": (40, lambda rng: filtered(rng, 300, poles(0.97, 0.31))),
    "sharp AR(2)": (5, lambda rng: filtered(rng, 50_000, poles(0.999))),
    "AR(2) in white noise": (
        20,
        lambda rng: filtered(rng, 1000, poles(0.98)) + rng.normal(size=1000),
    ),
    "slow AR(2)": (5, lambda rng: filtered(rng, 40_000, poles(0.9995, 0.001))),
    "AR(1)": (60, lambda rng: filtered(rng, 100, [1, 0.9])),
    "held": (7, lambda rng: np.repeat(rng.normal(size=2000), 10)),
    "band": (
        20,
        lambda rng: filtered(rng, 2000, *butter(3, [0.3, 0.32], "band")[::-1]),
    ),
    "AR(2) from halfway": (
        10,
        lambda rng: (
            2 * filtered(rng, 5000, poles(0.99)) * (np.arange(5000) > 2500)
            + rng.normal(size=5000)
        ),
    ),
    "echo": (20, lambda rng: filtered(rng, 1000, [1, *[0] * 11, -0.8])),
}


@pytest.mark.parametrize("kind", COLOURED)
def test_coloured_noise_shows_no_line(rng, kind):
    draws, make = COLOURED[kind]
    assert [cs.LagAnalysis().fit(make(rng)).peaks_ for _ in range(draws)] == [
        []
    ] * draws


@pytest.mark.parametrize("denominator", [[1], [1, -0.9], [1, -1]])
@pytest.mark.parametrize("length", [100, 3000])
def test_a_spectrum_without_a_hump_shows_no_resonance(rng, denominator, length):
    for _ in range(5):
        assert (
            cs.LagAnalysis().fit(filtered(rng, length, denominator)).verdict_
            == "no clear periodicity"
        )


@pytest.mark.parametrize(
    ("radius", "frequency"), [(0.9, 0.25), (0.95, 0.1), (0.99, 0.4)]
)
def test_a_resonance_has_the_filters_frequency_and_width(rng, radius, frequency):
    frequencies, response = freqz(1, poles(radius, frequency), 20_000, fs=1000)
    power = np.abs(response) ** 2
    passed = frequencies[power > power.max() / 2]
    above_valleys = np.maximum(power - max(power[0], power[-1]), 0).sum() / power.sum()
    model = cs.LagAnalysis(1000).fit(filtered(rng, 30_000, poles(radius, frequency)))
    (found,) = model.resonances_
    assert found.frequency == pytest.approx(passed.mean(), abs=np.ptp(passed) / 5)
    assert found.width == pytest.approx(np.ptp(passed), rel=0.3)
    assert (found.parity, found.strength) == (
        "odd",
        pytest.approx(above_valleys, rel=0.3),
    )
    assert model.verdict_.startswith(
        f"no clear periodicity; a resonance at {found.frequency:.4g} Hz"
    )


def test_resonances_at_half_the_rate_and_in_the_amplitude(rng):
    (found,) = cs.LagAnalysis().fit(filtered(rng, 2000, [1, 0.9])).resonances_
    assert found.frequency == pytest.approx(0.5)
    model = cs.LagAnalysis().fit(
        rng.normal(size=20_000) * np.exp(0.6 * filtered(rng, 20_000, poles(0.99)))
    )
    assert (model.peaks_, model.resonances_[0].parity) == ([], "even")
    assert model.resonances_[0].frequency == pytest.approx(0.2, abs=0.002)


def test_two_series_have_the_resonances_that_they_share(rng):
    x, y, other = (
        filtered(rng, 5000, poles(0.97, frequency)) for frequency in (0.2, 0.2, 0.35)
    )
    shared = cs.LagAnalysis().fit(x, y)
    assert (shared.peaks_, [one.frequency for one in shared.resonances_]) == (
        [],
        [pytest.approx(0.2, abs=0.003)],
    )
    assert cs.LagAnalysis().fit(x, other).resonances_ == []


LINES = {
    "weak": lambda rng: 0.5 * tone(rng, 1000) + rng.normal(size=1000),
    "on a resonance": lambda rng: (
        tone(rng, 10_000) + filtered(rng, 10_000, poles(0.95))
    ),
    "wandering": lambda rng: (
        np.cos(np.cumsum(0.4 * np.pi + 0.04 * rng.normal(size=5000)))
        + 0.2 * rng.normal(size=5000)
    ),
    "from halfway": lambda rng: (
        tone(rng, 20_000) * (np.arange(20_000) > 10_000) + rng.normal(size=20_000)
    ),
    "for a while": lambda rng: (
        3 * tone(rng, 5000) * (abs(np.arange(5000) - 2000) < 1000)
        + rng.normal(size=5000)
    ),
    "in epochs": lambda rng: (
        np.concatenate([tone(rng, 400) for _ in range(75)]) + rng.normal(size=30_000)
    ),
    "on a random walk": lambda rng: (
        3 * tone(rng, 1000) + rng.normal(size=1000).cumsum()
    ),
}


@pytest.mark.parametrize("kind", LINES)
def test_true_lines_are_found(rng, kind):
    found = [cs.LagAnalysis().fit(LINES[kind](rng)).peaks_ for _ in range(10)]
    assert sum(abs(peaks[0].frequency - 0.2) < 0.002 for peaks in found if peaks) >= 9


def test_a_line_and_the_resonance_beneath_it_are_both_reported(rng):
    model = cs.LagAnalysis().fit(
        tone(rng, 20_000, 0.203) + filtered(rng, 20_000, poles(0.95))
    )
    assert model.peaks_[0].frequency == pytest.approx(0.203, abs=1e-4)
    assert model.resonances_[0].frequency == pytest.approx(0.2, abs=0.003)
    assert cs.LagAnalysis().fit(tone(rng, 20_000, 0.203)).resonances_ == []


@pytest.mark.parametrize("column", ["T", "C6H6(GT)", "NOx(GT)"])
def test_the_daily_cycle_is_a_line_through_the_seasons(data, column):
    table = pd.read_csv(
        data / "tables" / "AirQualityUCI.csv", sep=";", decimal=","
    ).dropna(how="all")
    series = table[column].replace(-200, np.nan).interpolate().to_numpy()
    assert cs.LagAnalysis(24).fit(series).peaks_[0].frequency == pytest.approx(
        1, rel=0.002
    )


@pytest.mark.parametrize("channel", [12, 28])
def test_the_mains_are_a_line_and_the_alpha_rhythm_a_resonance(data, channel):
    model = cs.LagAnalysis(128).fit(
        np.load(data / "eeg_raw" / "eeglab.npy")[:, channel]
    )
    assert [line.frequency for line in model.peaks_] == [pytest.approx(60, abs=0.05)]
    assert 8 < model.resonances_[0].frequency < 12


def test_a_resonance_reaches_the_command_the_file_and_the_figure(cli, rng):
    np.save("x.npy", filtered(rng, 5000, poles(0.95)))
    report = cli.json("lags", "x.npy", "--rate", 1000, "-o", "model.npz")
    model = cs.load("model.npz")
    (found,) = model.resonances_
    assert (report["lines"], report["resonances"]) == (
        [],
        [{"kind": "resonance", **vars(found)}],
    )
    assert (
        cli.json("lags", "x.npy", "--rate", 1000, "--max-frequency", 100)["resonances"]
        == []
    )
    (spectrum,) = (
        ax
        for ax in cs.plot.lags(model).subfigs[0].axes
        if ax.get_title().startswith("Spectral")
    )
    (band,) = spectrum.patches
    assert (band.get_x(), band.get_width()) == pytest.approx(
        (found.frequency - found.width / 2, found.width)
    )


def test_a_file_without_resonances_opens_and_can_be_saved_again(tmp_path):
    model = cs.load(Path(__file__).parents[1] / "fixtures" / "v1" / "LagAnalysis.npz")
    cs.save(model, tmp_path / "again.npz")
    again = cs.load(tmp_path / "again.npz")
    assert (len(again.resonances_), again.peaks_) == (0, model.peaks_)
