import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import eval_legendre
from scipy.stats import rankdata

import commonsvd as cs


def by_formula(x, y, lags, degree=10):
    def polynomials(series):
        u = (rankdata(series) - 0.5) / len(series)
        return np.array(
            [
                np.sqrt(2 * j + 1) * eval_legendre(j, 2 * u - 1)
                for j in range(1, degree + 1)
            ]
        )

    f, g, n = polynomials(x), polynomials(y), len(x)
    return np.array([f[:, : n - lag] @ g[:, lag:].T / (n - lag) for lag in lags])


@pytest.mark.parametrize("pair", [False, True])
@pytest.mark.parametrize(
    ("length", "max_lag", "degree"),
    [
        (2, 1, 1),
        (5, 4, 3),
        (50, 0, 10),
        (300, 8, 4),
        (300, 9, 10),
        (301, 300, 10),
        (1000, 25, 20),
        (4096, 256, 2),
    ],
)
def test_every_lag_matches_the_formula(rng, length, max_lag, degree, pair):
    x, y = rng.normal(size=(2, length)).cumsum(axis=1)
    found = cs.lag_coefficients(x, y if pair else None, max_lag=max_lag, degree=degree)
    np.testing.assert_allclose(
        found, by_formula(x, y if pair else x, range(max_lag + 1), degree), atol=1e-11
    )


@pytest.mark.parametrize(
    ("length", "max_lag"), [(140_001, 3), (140_001, 70), (131_072, 2048), (65_537, 16)]
)
def test_ties_and_lags_that_cross_pieces(rng, length, max_lag):
    x, y = rng.normal(size=length).round(), np.maximum(rng.normal(size=length), 1)
    lags = [0, 1, max_lag - 1, max_lag]
    for second in (x, y):
        found = cs.lag_coefficients(x, None if second is x else second, max_lag=max_lag)
        np.testing.assert_allclose(found[lags], by_formula(x, second, lags), atol=1e-11)


def test_only_the_order_of_the_values_matters(rng):
    x = rng.integers(0, 200, 3000).astype(float)
    x.flags.writeable = False
    expected = cs.lag_coefficients(x, max_lag=40)
    forms = [
        x + 1e8,
        x * 1e200,
        x * 1e-200,
        np.exp(x),
        x.astype(np.uint8),
        x.astype(np.int64) + 2**60,
        x.tolist(),
    ]
    for form in [
        *forms,
        x.astype(">f8"),
        np.repeat(x, 2)[::2],
        x[:, None],
        pd.Series(x),
        pd.DataFrame({"a": x}),
    ]:
        np.testing.assert_array_equal(cs.lag_coefficients(form, max_lag=40), expected)
    single = cs.lag_coefficients(x.astype(np.float32), max_lag=40)
    np.testing.assert_array_equal(single, expected.astype(np.float32), strict=True)
    np.testing.assert_allclose(
        cs.lag_coefficients(x[::-1], max_lag=40), expected.mT, atol=1e-13
    )


def test_threads_change_nothing(rng):
    x = rng.normal(size=100_000)
    with cs.settings(threads=1):
        expected = cs.lag_coefficients(x, max_lag=50)
    with cs.settings(threads=3):
        np.testing.assert_array_equal(cs.lag_coefficients(x, max_lag=50), expected)


def test_tensors_and_dask_arrays(rng, torch, da):
    x = rng.normal(size=500)
    expected = cs.lag_coefficients(x, max_lag=20)
    assert torch.equal(
        cs.lag_coefficients(torch.from_numpy(x), max_lag=20), torch.from_numpy(expected)
    )
    np.testing.assert_array_equal(
        cs.lag_coefficients(da.from_array(x, 100), max_lag=20), expected
    )


def test_memory_is_a_few_copies_of_the_series(rng):
    x = rng.normal(size=2_000_000)
    tracemalloc.start()
    with cs.settings(threads=1):
        cs.lag_coefficients(x, max_lag=500)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * x.nbytes


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.full(50, 0.1), {}, "x is constant"),
        ([1, 2, np.nan, 4, 5], {}, r"x\[2\] is NaN"),
        ([1, 2, 3, np.inf], {}, r"x\[3\] is infinity"),
        (np.ma.masked_equal([1, 2, 3, 4], 2), {}, r"x\[1\] is masked"),
        ([1, 2], {}, "2 samples: pass at most 1"),
        ([], {}, "empty"),
        ([1j, 2, 3], {}, "Complex"),
        (np.eye(4), {}, "must be a vector"),
        ([1, 2, 3], {"y": [1, 2, 3, 4]}, "3 samples and y has 4"),
        ([1, 2, 3], {"y": [1, 1, 1]}, "y is constant"),
        ([1, 2, 3], {"degree": 0}, "degree"),
        ([1, 2, 3], {"max_lag": -1}, "max_lag"),
    ],
)
def test_bad_input_is_named(x, options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.lag_coefficients(x, **{"max_lag": 2, **options})
