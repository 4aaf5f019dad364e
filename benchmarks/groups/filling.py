"""Real tables with a fifth of their cells hidden, against imputing with a forest.

The forest is cut down, so that the group takes under a minute. The group `forest` has
the default one, for which the speed target holds.
"""

import time
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

import commonsvd as cs
from benchmarks.harness import Row, best_time, data_folder, duration, times

SMALL_FOREST = 20, 5  # trees and rounds


def _by_forest(gapped: np.ndarray, trees: int, rounds: int) -> np.ndarray:
    """missForest, as scikit-learn builds it, on all cores."""
    from sklearn.ensemble import ExtraTreesRegressor
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    forest = ExtraTreesRegressor(trees, n_jobs=-1, random_state=0)
    return IterativeImputer(forest, max_iter=rounds).fit_transform(gapped)


def against_forest(
    name: str,
    table: np.ndarray,
    target: float,
    trees: int,
    rounds: int,
    speed_target: int | None = None,
) -> Row:
    hidden = np.random.default_rng(0).random(table.shape) < 0.2
    gapped = np.where(hidden, np.nan, table)
    with warnings.catch_warnings(action="ignore"):
        cs.complete(gapped)
        our_time, ours = best_time(lambda: cs.complete(gapped))
        start = time.perf_counter()
        theirs = _by_forest(gapped, trees, rounds)
        peer_time = time.perf_counter() - start
    misses = (np.array([ours, theirs]) - table) / table.std(axis=0)
    our_error, peer_error = np.sqrt(np.mean(misses[:, hidden] ** 2, axis=1))
    ratio = peer_time / our_time
    return Row(
        f"{name}, {len(table):,}×{table.shape[1]}",
        duration(our_time),
        f"{trees} extra trees, {rounds} rounds: {duration(peer_time)}",
        times(ratio),
        f"{speed_target}×" + ", missed" * (ratio < speed_target)
        if speed_target
        else "",
        f"RMSE {our_error:.3f} / {peer_error:.3f}",
        f"RMSE target {target}" + ", missed" * bool(our_error > target),
    )


def bench_air_quality() -> Iterator[Row]:
    """The complete rows, without the one column that is nearly empty."""
    path = data_folder() / "tables" / "AirQualityUCI.csv"
    frame = pd.read_csv(path, sep=";", decimal=",", na_values=["-200", "-200,0"])
    table = frame.iloc[:, 2:15].drop(columns="NMHC(GT)").dropna().to_numpy(float)
    yield against_forest("air quality", table, 0.26, *SMALL_FOREST)


def white_wine() -> np.ndarray:
    path = data_folder() / "tables" / "winequality-white.csv"
    return pd.read_csv(path, sep=";").to_numpy()


def bench_white_wine() -> Iterator[Row]:
    yield against_forest("white wine", white_wine(), 0.72, *SMALL_FOREST)


def bench_breast_cancer() -> Iterator[Row]:
    from sklearn.datasets import load_breast_cancer

    yield against_forest(
        "breast cancer", load_breast_cancer().data, 0.38, *SMALL_FOREST
    )
