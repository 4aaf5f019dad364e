"""The coefficients of `lag_coefficients`, by products and by Fourier transforms."""

import numpy as np
from scipy import fft
from scipy.stats import rankdata


def _functions(x, degree):
    """The Legendre functions of the ranks, one in each row."""
    points = (2 * rankdata(np.asarray(x)).astype(float) - 1) / len(x) - 1
    scale = np.sqrt(2 * np.arange(1, degree + 1) + 1)
    return np.polynomial.legendre.legvander(points, degree).T[1:] * scale[:, None]


def by_products(x, y, max_lag, degree=10):
    """One matrix product for each lag, which is the faster way to a few."""
    first = _functions(x, degree)
    second = first if y is None else _functions(y, degree)
    length = len(x)
    return np.array(
        [
            first[:, : length - lag] @ second[:, lag:].T / (length - lag)
            for lag in range(max_lag + 1)
        ]
    )


def by_fft(x, y, max_lag, degree=10):
    size = fft.next_fast_len(len(x) + max_lag, real=True)
    first = fft.rfft(_functions(x, degree), size, workers=-1)
    second = first if y is None else fft.rfft(_functions(y, degree), size, workers=-1)
    sums = np.empty((degree, degree, max_lag + 1))
    for i, spectrum in enumerate(first):
        sums[i] = fft.irfft(spectrum.conj() * second, size, workers=-1)[
            :, : max_lag + 1
        ]
    return np.moveaxis(sums / (len(x) - np.arange(max_lag + 1)), 2, 0)


ROUTES = {"a product for each lag": by_products, "scipy.fft": by_fft}
