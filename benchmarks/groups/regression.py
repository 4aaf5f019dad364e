"""Regression, and singular values of stacks."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import commonsvd as cs
from benchmarks.harness import Row, compare, data_folder
from benchmarks.peers.threads import joined


def _by_qr(A: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Standard errors as R's lm finds them."""
    basis, triangle = np.linalg.qr(A)
    residual = np.linalg.norm(y - basis @ (basis.T @ y))
    unit_errors = np.linalg.norm(np.linalg.inv(triangle), axis=1)
    return unit_errors * residual / np.sqrt(len(A) - A.shape[1])


def bench_certified_errors() -> Iterator[Row]:
    for path in sorted((data_folder() / "nist_strd").glob("*.dat")):
        text = path.read_text("ascii")
        found = re.findall(r"^\s*B(\d+)\s+\S+\s+(\S+)\s*$", text, re.MULTILINE)
        powers, certified = np.array(found, float).T
        if not certified.all():
            continue
        y, x = np.split(np.loadtxt(text.splitlines()[60:]), [1], axis=1)
        A = np.c_[np.ones(len(y)), x] if x.shape[1] > 1 else x**powers
        both = np.array([cs.lstsq(A, y[:, 0]).standard_errors, _by_qr(A, y[:, 0])])
        errors = np.abs(both / certified - 1).max(axis=1)
        ours, theirs = -np.log10(np.clip(errors, 1e-15, 1))
        target = 7 if path.stem == "Filip" else 11
        yield Row(
            f"standard errors, NIST {path.stem}",
            f"{ours:.1f} digits",
            f"NumPy's QR: {theirs:.1f}",
            target=f"{target}" + ("" if ours >= target else ", missed"),
        )


def _normal_equations(both: np.ndarray) -> np.ndarray:
    sums = both.mT @ both
    return np.linalg.solve(sums[:, :-1, :-1], sums[:, :-1, -1:])[..., 0]


def _triangles(both: np.ndarray) -> np.ndarray:
    triangles = np.linalg.qr(both, mode="r")
    return np.linalg.solve(triangles[:, :-1, :-1], triangles[:, :-1, -1:])[..., 0]


def _gram_values(A: np.ndarray) -> np.ndarray:
    return np.sqrt(np.abs(np.linalg.eigvalsh(A.mT @ A)[:, ::-1]))


def bench_stacks() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    both = rng.standard_normal((100_000, 20, 5))  # the peers get A and b side by side
    A, b = both[..., :4].copy(), both[..., 4].copy()
    exact = _triangles(both)
    yield compare(
        "lstsq, 100,000 of 20×4",
        lambda: cs.lstsq(A, b).x,
        {
            "normal equations on a pool": partial(joined, _normal_equations, both),
            "normal equations": partial(_normal_equations, both),
            "QR on a pool": partial(joined, _triangles, both),
            "pinv": lambda: (np.linalg.pinv(A) @ b[..., None])[..., 0],
        },
        lambda x: np.abs(x - exact).max(),
        10,
    )

    squares = rng.standard_normal((100_000, 8, 8))
    values = np.linalg.svdvals(squares)
    yield compare(
        "svdvals, 100,000 of 8×8",
        partial(cs.svdvals, squares),
        {
            "eigvalsh on a pool": partial(joined, _gram_values, squares),
            "svdvals on a pool": partial(joined, np.linalg.svdvals, squares),
            "svdvals": partial(np.linalg.svdvals, squares),
        },
        lambda found: np.abs(found - values).max(),
        10,
    )


def _ridge_rows(rows: int, columns: int) -> Iterator[Row]:
    from sklearn.linear_model import Ridge, RidgeCV

    rng = np.random.default_rng(0)
    A = rng.standard_normal((rows, columns)) + 1
    b = A @ rng.standard_normal(columns) + 10 * rng.standard_normal(rows)
    penalties = np.geomspace(1e-2, 1e6, 33)

    def coefficients(model: Any) -> np.ndarray:
        return model.fit(A, b).coef_

    for name, ridge, model in [
        ("ridge", 10.0, Ridge(10.0)),
        ("ridge chosen from 33", penalties, RidgeCV(penalties)),
    ]:
        chosen = cs.lstsq(A, b, ridge=ridge, intercept=True).ridge
        exact = coefficients(Ridge(chosen, solver="svd"))
        yield compare(
            f"{name}, {rows:,}×{columns:,}",
            lambda ridge=ridge: cs.lstsq(A, b, ridge=ridge, intercept=True).x[1:],
            {"scikit-learn": partial(coefficients, model)},
            lambda x, exact=exact: np.abs(x - exact).max(),
        )


def bench_ridge() -> Iterator[Row]:
    for shape in [(200_000, 20), (5000, 300), (300, 5000)]:
        yield from _ridge_rows(*shape)
