"""False alarms of T² and Q on normal rows, and PCA of tables as they are."""

from collections.abc import Iterator

import numpy as np
from scipy import stats

import commonsvd as cs
from benchmarks.harness import Row, compare

RATE = 0.01
COUNT = 3
ALLOWED = 0.3  # relative error of a rate


def _textbook_limits(X: np.ndarray) -> tuple[float, float]:
    """Hotelling's F limit, and that of Jackson and Mudholkar."""
    rows = len(X)
    rest = np.linalg.svdvals(X - X.mean(axis=0))[COUNT:] ** 2 / (rows - 1)
    first, second, third = (np.sum(rest**power) for power in (1, 2, 3))
    h = 1 - 2 * first * third / (3 * second**2)
    spread = stats.norm.isf(RATE) * np.sqrt(2 * second) * h / first
    q = first * (1 + spread + second * h * (h - 1) / first**2) ** (1 / h)
    factor = COUNT * (rows**2 - 1) / (rows * (rows - COUNT))
    return factor * stats.f.isf(RATE, COUNT, rows - COUNT), q


def bench_alarm_rates() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for rows, width in [(2000, 10), (200, 20), (50, 30), (60, 400)]:
        signal = np.sqrt(width) * np.array([3, 2, 1.5])
        deviations = np.r_[signal, 0.97 ** np.arange(width - COUNT)]
        rates = []
        for _ in range(200):
            X, new = np.split(
                rng.normal(size=(rows + 2000, width)) * deviations, [rows]
            )
            found = cs.PCA(COUNT).fit(X).monitor(new, RATE)
            limits = found.t2_limit, found.q_limit, *_textbook_limits(X)
            values = np.array([found.t2, found.q] * 2)
            rates.append(np.mean(limits < values.T, axis=0))
        t2, q, their_t2, their_q = np.mean(rates, axis=0)
        is_missed = max(abs(t2 - RATE), abs(q - RATE)) > ALLOWED * RATE
        yield Row(
            f"False alarms on new rows, after {rows:,}×{width}",
            f"T² {t2:.2%}, Q {q:.2%}",
            f"textbook limits: {their_t2:.2%}, {their_q:.2%}",
            target=f"{RATE:.0%}" + ", missed" * bool(is_missed),
        )


def _table(rows: int, width: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(rows, 5)) * [5, 4, 3, 2, 1] @ rng.normal(size=(5, width))
    return (signal + rng.normal(size=(rows, width))) * np.logspace(0, 3, width)


def bench_scaled() -> Iterator[Row]:
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import StandardScaler

    for rows, width in [(200_000, 50), (500, 5000)]:
        X = _table(rows, width)
        standard = StandardScaler().fit_transform(X)
        exact = np.linalg.svdvals(standard)[:5] ** 2 / standard.size
        yield compare(
            f"scale=True, {rows:,}×{width:,}",
            lambda X=X: cs.PCA(5, scale=True).fit(X),
            {"scikit-learn": lambda X=X: PCA(5).fit(StandardScaler().fit_transform(X))},
            lambda fit, exact=exact: abs(
                fit.explained_variance_ratio_ / exact - 1
            ).max(),
        )


def bench_gaps() -> Iterator[Row]:
    from statsmodels.multivariate.pca import PCA

    for rows, width in [(20_000, 20), (200, 1000)]:
        X = _table(rows, width)
        gapped = np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X)
        exact = cs.PCA(5, scale=True).fit(X).components_

        def error(axes: np.ndarray, exact: np.ndarray = exact) -> float:
            """The sine of the largest angle to the axes of the whole table."""
            return float(np.linalg.norm(axes - axes @ exact.T @ exact, 2))

        def by_em(X: np.ndarray = gapped) -> np.ndarray:
            return PCA(X, 5, missing="fill-em", normalize=False).loadings.T

        yield compare(
            f"a tenth missing, {rows:,}×{width:,}",
            lambda X=gapped: cs.PCA(5, scale=True, missing="fit").fit(X).components_,
            {"statsmodels": by_em},
            error,
        )
