"""Lag analysis."""

import tracemalloc
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import commonsvd as cs
from benchmarks.harness import Row, best_time, compare, data_folder, duration
from benchmarks.peers.lags import ROUTES, by_products


def _case(name: str, x: Any, y: Any, max_lag: int, target: float | None = None) -> Row:
    expected = by_products(x, y, max_lag)
    return compare(
        f"lag_coefficients, {name}",
        partial(cs.lag_coefficients, x, y, max_lag=max_lag),
        {peer: partial(route, x, y, max_lag) for peer, route in ROUTES.items()},
        lambda found: float(np.abs(found - expected).max()),
        target,
    )


def bench_coefficients() -> Iterator[Row]:
    x, y = np.random.default_rng(0).normal(size=(2, 1_200_000))
    yield _case("2,000 lags of 120,000 samples", x[:120_000], None, 2000, target=2)
    yield _case("500 lags of two series of 120,000", x[:120_000], y[:120_000], 500)
    yield _case("3 lags of 1,200,000 in float32", x.astype(np.float32), None, 3)
    yield _case("50 lags of 1,200,000 in int16", (1000 * x).astype(np.int16), None, 50)
    yield _case("4,999 lags of 5,000", x[:5000], None, 4999)


def bench_long_series() -> Iterator[Row]:
    x = np.random.default_rng(0).standard_normal(100_000_000, np.float32)
    tracemalloc.start()
    seconds, _ = best_time(partial(cs.lag_coefficients, x, max_lag=2000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    case = "lag_coefficients, 2,000 lags of 100 million float32 samples"
    yield Row(
        case,
        duration(seconds),
        target="memory in proportion",
        note=f"{peak / len(x):.0f} bytes a sample",
    )


def bench_analysis() -> Iterator[Row]:
    for length in (500, 120_000, 1_200_000):
        noise = np.random.default_rng(0).normal(size=length)
        seconds, model = best_time(partial(cs.LagAnalysis().fit, noise))
        yield Row(
            f"LagAnalysis, {length:,} samples of white noise",
            duration(seconds),
            note=model.verdict_,
        )


def bench_bearings() -> Iterator[Row]:
    from scipy.io import loadmat

    for number, multiple in ((105, 5.415), (130, 3.585)):
        file = loadmat(data_folder() / "cwru" / f"{number}.mat")
        rate = multiple * file[f"X{number}RPM"].item() / 60
        seconds, model = best_time(
            partial(cs.LagAnalysis(12_000).fit, file[f"X{number}_DE_time"])
        )
        found = model.peaks_[0].frequency
        yield Row(
            f"Strongest line of CWRU bearing {number}",
            f"{found:.1f} Hz",
            f"the geometry: {rate:.1f} Hz",
            target="within 1.5%"
            + (", missed" if abs(found / rate - 1) > 0.015 else ""),
            errors=f"{abs(found / rate - 1):.2%}",
            note=duration(seconds),
        )
