"""Real tables with a fifth of their cells hidden, against imputing with a forest."""

import time
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

import commonsvd as cs
from benchmarks.harness import Row, best_time, data_folder, duration, times

SPEED_TARGET = 20
TREES = 20  # a fifth of the default and half its rounds, to stay within a minute
ROUNDS = 5


def _by_forest(gapped: np.ndarray) -> np.ndarray:
    """missForest, as scikit-learn builds it, on all cores."""
    from sklearn.ensemble import ExtraTreesRegressor
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    forest = ExtraTreesRegressor(TREES, n_jobs=-1, random_state=0)
    return IterativeImputer(forest, max_iter=ROUNDS).fit_transform(gapped)


def _row(name: str, table: np.ndarray, target: float) -> Row:
    hidden = np.random.default_rng(0).random(table.shape) < 0.2
    gapped = np.where(hidden, np.nan, table)
    with warnings.catch_warnings(action="ignore"):
        cs.complete(gapped)
        our_time, ours = best_time(lambda: cs.complete(gapped))
        start = time.perf_counter()
        theirs = _by_forest(gapped)
        peer_time = time.perf_counter() - start
    misses = (np.array([ours, theirs]) - table) / table.std(axis=0)
    our_error, peer_error = np.sqrt(np.mean(misses[:, hidden] ** 2, axis=1))
    ratio = peer_time / our_time
    return Row(
        f"{name}, {len(table):,}×{table.shape[1]}",
        duration(our_time),
        f"{TREES} extra trees, {ROUNDS} rounds: {duration(peer_time)}",
        times(ratio),
        f"{SPEED_TARGET}×" + ", missed" * (ratio < SPEED_TARGET),
        f"RMSE {our_error:.3f} / {peer_error:.3f}",
        f"RMSE target {target}" + ", missed" * bool(our_error > target),
    )


def bench_air_quality() -> Iterator[Row]:
    """The complete rows, without the one column that is nearly empty."""
    path = data_folder() / "tables" / "AirQualityUCI.csv"
    frame = pd.read_csv(path, sep=";", decimal=",", na_values=["-200", "-200,0"])
    table = frame.iloc[:, 2:15].drop(columns="NMHC(GT)").dropna().to_numpy(float)
    yield _row("air quality", table, 0.26)


def bench_white_wine() -> Iterator[Row]:
    path = data_folder() / "tables" / "winequality-white.csv"
    yield _row("white wine", pd.read_csv(path, sep=";").to_numpy(), 0.72)


def bench_breast_cancer() -> Iterator[Row]:
    from sklearn.datasets import load_breast_cancer

    yield _row("breast cancer", load_breast_cancer().data, 0.38)
