"""`denoise`, and `complete` of more than two axes."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from tensorly.datasets import load_indian_pines, load_kinetic

import commonsvd as cs

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def smooth(shape):
    grid = np.meshgrid(*(np.linspace(0, 1, side) for side in shape), indexing="ij")
    return 2 + np.sin(3 * sum(grid)) + np.prod(grid, axis=0)


def with_gaps(X, share):
    return np.where(np.random.default_rng(1).random(X.shape) < share, np.nan, X)


@pytest.mark.parametrize("shape", [(200, 150), (30, 20, 25), (9, 10, 1, 11, 12)])
@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_the_noise_is_found_and_removed(shape, scale, rng):
    signal = smooth(shape)
    noisy = signal + rng.normal(0, 0.2, shape)
    clean, report = cs.denoise(noisy * scale, return_report=True)
    assert report.noise / scale == pytest.approx(0.2, rel=0.03)
    assert (clean / scale - signal).std() < 0.05
    removed = np.linalg.norm(noisy - clean / scale) / np.linalg.norm(noisy)
    assert report.removed == pytest.approx(removed)


@pytest.mark.parametrize("X", [smooth((9, 8, 7)), np.ones((4, 5, 6)), np.zeros((3, 3))])
def test_clean_data_stays(X):
    assert_allclose(cs.denoise(X), X, atol=1e-6)


def test_white_noise_goes(rng):
    assert cs.denoise(rng.normal(size=(20, 30, 25))).std() < 0.1


def test_denoise_keeps_gaps_labels_and_dtype(rng):
    signal = smooth((30, 20, 25))
    noisy = with_gaps(signal + rng.normal(0, 0.2, signal.shape), 0.2).astype("f4")
    given = xr.DataArray(noisy, dims=("t", "y", "x"), attrs={"units": "K"})
    clean, report = cs.denoise(given, missing="fit", return_report=True)
    assert clean.dims == given.dims and clean.units == "K" and clean.dtype == "f4"
    assert_array_equal(np.isnan(clean), np.isnan(noisy))
    assert np.nanstd(clean - signal) < 0.06
    assert report.noise == pytest.approx(0.2, rel=0.05)
    with pytest.raises(cs.InputError, match='missing="fit"'):
        cs.denoise(given)


def test_indian_pines(rng):
    X = load_indian_pines().tensor
    noisy = X + rng.normal(0, 0.05 * np.sqrt(np.mean(X**2)), X.shape)
    assert np.linalg.norm(cs.denoise(noisy) - X) < 0.02 * np.linalg.norm(X)


@pytest.mark.parametrize("shape", [(20, 15, 12), (8, 7, 9, 6)])
def test_complete_fills_and_keeps_what_is_known(shape, rng):
    signal = smooth(shape)
    noisy = signal + rng.normal(0, 0.01, shape)
    gapped = with_gaps(noisy, 0.3)
    gaps = np.isnan(gapped)
    filled, report = cs.complete(gapped, return_report=True)
    assert_array_equal(filled[~gaps], gapped[~gaps])
    assert (filled - signal)[gaps].std() < 0.01 and report.gaps == gaps.sum()
    true_error = (filled - noisy)[gaps].std() / noisy.std()
    assert report.error == pytest.approx(true_error, rel=0.3)
    assert len(report.rank) == len(shape) and "rank" in report._repr_html_()


def test_complete_takes_ranks_and_returns_the_kind_given(optional):
    torch = optional("torch")
    signal = np.sin(np.arange(504.0)).reshape(9, 8, 7)
    gapped = with_gaps(signal, 0.2)
    labelled = xr.DataArray(gapped, dims=("t", "y", "x"))
    for given in (labelled, torch.from_numpy(gapped), np.ma.masked_invalid(gapped)):
        filled = cs.complete(given, (2, 2, 2))
        assert type(filled) is type(given)
        assert_allclose(filled, signal, atol=1e-4)
    assert_allclose(
        cs.complete((1e200 * gapped).tolist(), 2), 1e200 * signal, atol=1e196
    )
    assert_array_equal(cs.complete(signal), signal)


def test_complete_tells_what_it_cannot_fill(rng):
    noise = with_gaps(rng.normal(size=(9, 8, 7)), 0.2)
    with pytest.warns(cs.AccuracyWarning, match="rough guesses"):
        cs.complete(noise)
    with pytest.raises(cs.InputError, match="clusters"):
        cs.complete(noise, n_clusters=2)
    noise[:, :, 3] = np.nan
    with pytest.raises(cs.InputError, match=r"M\[:, :, 3\] has no known value"):
        cs.complete(noise)


def test_kinetic():
    data = load_kinetic()
    X = np.where(data.missing_values_position, np.nan, data.tensor)
    gapped = with_gaps(X, 0.2)
    hidden = np.isnan(gapped) & ~np.isnan(X)
    misses = (cs.complete(gapped) - X)[hidden]
    assert np.linalg.norm(misses) < 0.023 * np.linalg.norm(X[hidden])
