from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.io import loadmat
from scipy.signal import butter, lfilter
from sklearn.decomposition import PCA

import commonsvd as cs

TIME = np.arange(12_000) / 1000


def swelling(rng, frequency=37.0):
    return rng.normal(size=len(TIME)) * (1 + 0.7 * np.sin(2 * np.pi * frequency * TIME))


NOISES = {
    "normal": lambda x: x,
    "rounded": np.round,
    "coarse": lambda x: np.round(x / 2),
    "half zeros": lambda x: np.maximum(x, 0),
    "rare ones": lambda x: x >= np.sort(x)[-6],
}


@pytest.mark.parametrize("length", [200, 12_000])
@pytest.mark.parametrize("kind", NOISES)
def test_white_noise_shows_nothing(rng, kind, length):
    model = cs.LagAnalysis().fit(NOISES[kind](rng.normal(size=length)))
    assert model.peaks_ == []
    assert model.verdict_ == "no clear periodicity"
    assert len(model.significant_lags_) == 0
    np.testing.assert_allclose(
        model.coefficients_[0], np.eye(len(model.coefficients_[0])), atol=1e-7
    )


@pytest.mark.parametrize(
    "taps", [([1], [1, -0.9]), ([1], [1, -1]), butter(4, [0.2, 0.5], "band")]
)
def test_memory_is_not_periodicity(rng, taps):
    model = cs.LagAnalysis().fit(lfilter(*taps, rng.normal(size=20_000)))
    assert model.peaks_ == []
    assert 1 in model.significant_lags_


@pytest.mark.parametrize(
    ("signal", "frequency", "parity"),
    [
        (lambda noise: np.sin(2 * np.pi * 73.3 * TIME), 73.3, "odd"),
        (lambda noise: np.sin(2 * np.pi * 50 * TIME[:300]), 50, "odd"),
        (lambda noise: 0.3 * np.sin(2 * np.pi * 201.7 * TIME) + noise, 201.7, "odd"),
        (lambda noise: noise * (1 + 0.5 * np.sin(2 * np.pi * 37 * TIME)), 37, "even"),
        (lambda noise: np.arange(len(TIME)) % 20 == 0, 50, "odd"),
        (lambda noise: np.arange(len(TIME)) % 2, 500, "odd"),
    ],
)
def test_the_strongest_line_is_the_fundamental(rng, signal, frequency, parity):
    peaks = cs.LagAnalysis(1000).fit(signal(rng.normal(size=len(TIME)))).peaks_
    assert (peaks[0].frequency, peaks[0].parity) == (
        pytest.approx(frequency, rel=0.003),
        parity,
    )
    assert [peak.strength for peak in peaks] == sorted(
        (peak.strength for peak in peaks), reverse=True
    )


def test_strength_is_a_share_of_the_variance():
    peaks = cs.LagAnalysis(1000).fit(np.sin(2 * np.pi * 41.3 * TIME) > 0).peaks_
    assert [peak.strength for peak in peaks[:2]] == pytest.approx(
        [8 / np.pi**2, 8 / (3 * np.pi) ** 2], rel=0.01
    )


def test_features_are_the_pca_of_the_coefficients(rng):
    x = swelling(rng)
    model = cs.LagAnalysis(max_lag=300, n_features=3).fit(x)
    np.testing.assert_allclose(
        model.coefficients_, cs.lag_coefficients(x, max_lag=300), atol=1e-4
    )
    rows = model.coefficients_[1:].reshape(300, -1)
    reference = PCA(3, svd_solver="full").fit(rows)
    np.testing.assert_allclose(
        model.explained_variance_ratio_, reference.explained_variance_ratio_
    )
    np.testing.assert_allclose(
        abs(model.features_), abs(rows @ reference.components_.T), atol=1e-6
    )
    assert abs(model.basis_.transform(model.eigenmatrices_)[0, 0, 0]) > 0.99
    assert model.parity_[0][0] == "even"
    np.testing.assert_allclose(
        model.functions_[0][:, 0], model.functions_[0][::-1, 0], atol=0.3
    )


def test_the_density_follows_a_histogram(rng):
    x = lfilter([1], [1, -0.6], rng.normal(size=100_000))
    u = (x.argsort().argsort() + 0.5) / len(x)
    histogram = np.histogram2d(u[:-1], u[1:], 4, [(0, 1)] * 2, density=True)[0]
    density = cs.LagAnalysis(max_lag=10).fit(x).density(1)
    np.testing.assert_allclose(
        density.reshape(4, 64, 4, 64).mean(axis=(1, 3)), histogram, atol=0.03
    )


def test_two_series(rng):
    x = rng.normal(size=12_000)
    model = cs.LagAnalysis(max_lag=100).fit(
        x, np.roll(x, 17) ** 2 + rng.normal(size=len(x))
    )
    assert (model.significant_lags_.tolist(), model.strongest_lag_, model.peaks_) == (
        [17],
        17,
        [],
    )
    assert (model.parity_[0][0], model.parity_[1][0]) == ("even", "odd")
    shared = cs.LagAnalysis(1000).fit(swelling(rng), np.sin(2 * np.pi * 37 * TIME) > x)
    assert shared.peaks_[0].frequency == pytest.approx(37, rel=0.003)
    assert cs.LagAnalysis(1000).fit(swelling(rng), swelling(rng, 61)).peaks_ == []


def test_unrelated_slow_series_are_not_significant(rng):
    x, y = lfilter([1], [1, -0.99], rng.normal(size=(2, 20_000)))
    assert len(cs.LagAnalysis().fit(x, y).significant_lags_) == 0


def test_units_dtype_and_threads_change_nothing(rng):
    x = (100 * swelling(rng)[:3000]).round()
    x.flags.writeable = False
    with cs.settings(threads=1):
        expected = cs.LagAnalysis(1000).fit(x)
    forms = [
        x + 1e8,
        x * 1e200,
        x * 1e-200,
        x.astype(np.int16),
        x.astype(np.float32),
        x.tolist(),
    ]
    with ThreadPoolExecutor(3) as pool:
        for model in pool.map(lambda form: cs.LagAnalysis(1000).fit(form), forms):
            assert model.peaks_[0].frequency == pytest.approx(
                expected.peaks_[0].frequency, rel=1e-12
            )
            np.testing.assert_allclose(model.features_, expected.features_, atol=1e-9)


@pytest.mark.parametrize(("number", "multiple"), [(105, 5.415), (130, 3.585)])
def test_bearing_faults(data, number, multiple):
    file = loadmat(data / "cwru" / f"{number}.mat")
    model = cs.LagAnalysis(12_000).fit(file[f"X{number}_DE_time"])
    assert model.peaks_[0].frequency == pytest.approx(
        multiple * file[f"X{number}RPM"].item() / 60, rel=0.015
    )
    assert model.peaks_[0].parity == model.parity_[0][0] == "even"


@pytest.mark.parametrize(
    ("options", "length", "message"),
    [
        ({}, 10, "at least 16"),
        ({"max_lag": 100}, 100, "at most 99"),
        ({"sample_rate": 0}, 100, "sample_rate"),
        ({"level": 1}, 100, "level"),
        ({"n_features": 500}, 1000, "largest allowed here is 100"),
    ],
)
def test_bad_options_are_named(rng, options, length, message):
    with pytest.raises(cs.InputError, match=message):
        cs.LagAnalysis(**options).fit(rng.normal(size=length))


def test_a_stored_analysis_still_opens():
    model = cs.load(Path(__file__).parents[1] / "fixtures" / "v1" / "LagAnalysis.npz")
    fresh = cs.LagAnalysis(**model.get_params()).fit(np.sin(0.9 * np.arange(400)))
    assert model.peaks_[0].frequency == pytest.approx(100 * 0.9 / (2 * np.pi), rel=0.01)
    np.testing.assert_allclose(model.density(3), fresh.density(3), atol=1e-9)
    np.testing.assert_allclose(
        abs(model.features_[:, 0]), abs(fresh.features_[:, 0]), atol=1e-9
    )


def test_the_report_takes_the_place_of_an_axes(rng):
    figure = Figure()
    left, right = figure.subplots(1, 2)
    model = cs.LagAnalysis(10).fit(rng.random(100) > 0.5, rng.random(100))
    assert cs.plot.lags(model, markers=[2.0], title=r"$\oops$", ax=right) is figure
    figure.draw_without_rendering()
    assert left in figure.axes
    assert figure.subfigs[0].get_suptitle() == r"$\oops$: no clear periodicity"


@pytest.mark.parametrize("length", [60, 100, 200])
def test_short_coloured_noise_shows_no_line_but_a_short_wave_does(rng, length):
    noises = lfilter([1], [1, 0.7], rng.normal(size=(40, length)))
    assert sum(bool(cs.LagAnalysis().fit(noise).peaks_) for noise in noises) <= 1
    wave = np.sin(np.arange(length)) + 0.2 * rng.normal(size=length)
    assert cs.LagAnalysis(2 * np.pi).fit(wave).peaks_[0].frequency == pytest.approx(
        1, rel=0.02
    )


@pytest.mark.parametrize("frequency", [0.3, 0.7, 1.2])
def test_lines_slower_than_the_default_lags_are_found(rng, frequency):
    wave, noise = (
        np.sin(2 * np.pi * frequency * np.arange(40_000) / 1000),
        rng.normal(size=40_000),
    )
    for series, parity in (
        (wave, "odd"),
        (wave + 3 * noise, "odd"),
        (noise * (1.2 + wave), "even"),
    ):
        line = cs.LagAnalysis(1000).fit(series).peaks_[0]
        assert (line.frequency, line.parity) == (
            pytest.approx(frequency, rel=0.015),
            parity,
        )
    assert cs.LagAnalysis().fit(noise.cumsum()).peaks_ == []
