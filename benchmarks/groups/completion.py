"""Ratings against myFM and simple rankers, and tables against scikit-learn's
imputers.
"""

import subprocess
import sys
import time
import warnings
from contextlib import redirect_stderr
from io import StringIO

import numpy as np
import pandas as pd

import commonsvd as cs
from benchmarks.harness import Row, best_time, compare, data_folder, duration


def _movielens():
    frame = pd.read_csv(data_folder() / "ml-latest-small" / "ratings.csv")
    return frame[["userId", "movieId"]].to_numpy(), frame["rating"].to_numpy()


def _rmse(predicted, true):
    return float(np.sqrt(np.mean((predicted - true) ** 2)))


def generated_ratings(users, items, count, rank=10, noise=0.5):
    """Ratings of a known rank, with a long tail of both users and items."""
    rng = np.random.default_rng(0)
    left, right = (
        rng.standard_normal((size, rank), np.float32) for size in (users, items)
    )
    pairs, ratings = np.empty((count, 2), np.int64), np.empty(count)
    for start in range(0, count, 100_000):
        part = pairs[start : start + 100_000]
        part[...] = rng.random(part.shape) ** 2 * (users, items)
        signal = np.einsum("ij,ij->i", left[part[:, 0]], right[part[:, 1]]) / rank**0.5
        ratings[start : start + 100_000] = (
            3 + signal + noise * rng.standard_normal(len(part))
        )
    return pairs, ratings


def _against_myfm(
    case, pairs, ratings, error_target=None, speed_target=None, implicit=False
):
    from benchmarks.peers.ratings import Plain, WhoRatedWhat

    last = (
        ~pd.DataFrame(pairs).duplicated(keep="last").to_numpy()
    )  # the peer would count a repeat twice
    pairs, ratings = pairs[last], ratings[last]
    test = np.arange(len(ratings)) % 10 == 9
    name, peer = (
        ("myFM with who rated what", WhoRatedWhat) if implicit else ("myFM", Plain)
    )
    errors = []

    def error(model):
        errors.append(
            _rmse(
                np.clip(model.predict(pairs[test]), ratings.min(), ratings.max()),
                ratings[test],
            )
        )
        return errors[-1]

    with (
        warnings.catch_warnings(action="ignore"),
        redirect_stderr(StringIO()),
    ):  # myFM always draws a progress bar
        row = compare(
            case,
            lambda: cs.MatrixCompletion().fit(pairs[~test], ratings[~test]),
            {name: lambda: peer().fit(pairs[~test], ratings[~test])},
            error,
            speed_target,
        )
    row.errors = f"RMSE {errors[0]:.4f} / {errors[1]:.4f}"
    if error_target:
        row.note = f"RMSE target {error_target:.3f}" + ", missed" * (
            errors[0] > error_target
        )
    return row


def bench_ratings():
    """The first peer is the faster, and the second the more accurate."""
    yield _against_myfm(
        "Fit ml-latest-small, every tenth row held out", *_movielens(), 0.820, 5
    )
    yield _against_myfm(
        "Fit ml-latest-small, beside myFM with implicit feedback",
        *_movielens(),
        implicit=True,
    )


def bench_shapes():
    yield _against_myfm(
        "Fit about 1,000 generated ratings", *generated_ratings(80, 50, 1500, rank=2)
    )
    pairs, ratings = generated_ratings(20_000, 50, 60_000, rank=3)
    yield _against_myfm(
        "Fit 20,000 users × 50 items, text ids, float32",
        pairs.astype(str),
        ratings.astype(np.float32),
    )


def bench_methods():
    pairs, ratings = _movielens()
    test = np.arange(len(ratings)) % 10 == 9
    for method in ("svd", "gradient"):
        seconds, model = best_time(
            lambda m=method: cs.MatrixCompletion(method=m).fit(
                pairs[~test], ratings[~test]
            )
        )
        error = _rmse(model.predict_table(pairs[test])["prediction"], ratings[test])
        yield Row(
            f"The same split by method={method!r}",
            duration(seconds),
            errors=f"RMSE {error:.4f}",
        )


def _ten_million():
    """Runs in a process of its own, so that the peak memory is its own."""
    import resource

    pairs, ratings = generated_ratings(70_000, 11_000, 10_020_000)
    start = time.perf_counter()
    model = cs.MatrixCompletion().fit(pairs[:10_000_000], ratings[:10_000_000])
    fitted = time.perf_counter()
    model.recommend(0)
    seconds, peak = (
        time.perf_counter() - start,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    )
    error = _rmse(model.predict(pairs[10_000_000:]), ratings[10_000_000:])
    print(
        fitted - start,
        seconds,
        peak * (1 if sys.platform == "darwin" else 1024) / 1e9,
        error,
    )


def bench_ten_million():
    code = "from benchmarks.groups.completion import _ten_million; _ten_million()"
    printed = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", code], capture_output=True, check=True
    ).stdout
    fit, seconds, peak, error = map(float, printed.split())
    yield Row(
        "10 million generated ratings: fit and the first list",
        f"{duration(seconds)}, {peak:.2f} GB",
        target="2 min, 2 GB" + ", missed" * (seconds > 120 or peak > 2),
        errors=f"RMSE {error:.3f}, with noise of 0.5",
        note=f"the fit alone takes {duration(fit)}",
    )


def _against_imputers(case, table, share, neighbours=True):
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer, KNNImputer

    standard = (table - table.mean(axis=0)) / table.std(
        axis=0
    )  # the peers need this, and get it untimed
    hidden = np.random.default_rng(0).random(table.shape) < share
    gapped = np.where(hidden, np.nan, standard)
    with warnings.catch_warnings(action="ignore"):
        cs.complete(gapped)
        our_time, ours = best_time(lambda: cs.complete(gapped))
        peer_time, peer = best_time(lambda: IterativeImputer().fit_transform(gapped))
    ours, peer = (_rmse(filled[hidden], standard[hidden]) for filled in (ours, peer))
    row = Row(
        case,
        duration(our_time),
        f"IterativeImputer: {duration(peer_time)}",
        f"{peer_time / our_time:.1f}×",
    )
    row.errors = f"RMSE {ours:.3g} / {peer:.3g}"
    if neighbours:
        seconds, filled = best_time(lambda: KNNImputer().fit_transform(gapped), 0.1)
        row.note = (
            f"KNNImputer: {duration(seconds)}, RMSE "
            f"{_rmse(filled[hidden], standard[hidden]):.3g}"
        )
    return row


def bench_tables():
    from sklearn.datasets import load_breast_cancer, load_iris

    rng = np.random.default_rng(0)
    yield _against_imputers("Fill iris, 150×4, 20% gaps", load_iris().data, 0.2)
    yield _against_imputers(
        "Fill breast cancer, 569×30, 20% gaps", load_breast_cancer().data, 0.2
    )
    wine = pd.read_csv(
        data_folder() / "tables" / "winequality-white.csv", sep=";"
    ).to_numpy()
    yield _against_imputers("Fill wine quality, 4,898×12, 20% gaps", wine, 0.2)
    for rows, columns, dtype in ((30, 60, np.float64), (100_000, 12, np.float32)):
        table = rng.normal(size=(rows, 4)) @ rng.normal(
            size=(4, columns)
        ) + 0.2 * rng.normal(size=(rows, columns))
        case = (
            f"Fill {rows:,}×{columns} of rank 4 with noise, {dtype.__name__}, 30% gaps"
        )
        yield _against_imputers(
            case, table.astype(dtype), 0.3, neighbours=rows < 10_000
        )
