"""PCA of few, long rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import commonsvd as cs
from commonsvd.engine.sources.inputs import as_source
from commonsvd.linalg.pca.row_products import of_row_products

SHAPE = (30, 1300)
TABLES = {
    "reals": lambda rng: rng.normal(size=SHAPE) + 3,
    "by columns": lambda rng: rng.normal(size=SHAPE[::-1]).T,
    "pixels": lambda rng: rng.integers(256, size=SHAPE, dtype=np.uint8),
    "beyond exact sums": lambda rng: rng.integers(9000, size=SHAPE),
    "beyond 16 bits": lambda rng: rng.integers(10**6, size=SHAPE),
    "one fraction": lambda rng: rng.integers(3, size=SHAPE) + np.eye(*SHAPE, -29) / 7e3,
}


@pytest.mark.parametrize("wanted", [4, 0.5, 29, None])
@pytest.mark.parametrize("kind", TABLES)
def test_it_is_the_svd_of_the_centred_rows(rng, kind, wanted):
    X = TABLES[kind](rng)
    found = of_row_products(as_source(X, "X", 2), wanted)
    _, values, axes = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    rank = min(len(found.axes), 29)
    assert_allclose(found.singular_values[:rank], values[:rank], rtol=found.residual)
    assert found.residual < 1e-12
    assert_allclose(abs(found.axes[:rank]), abs(axes[:rank]), atol=1e-11)
    assert_allclose(found.axes @ found.axes.T, np.eye(len(found.axes)), atol=1e-13)
    assert_allclose(found.norm, np.linalg.norm(values))
    assert_allclose(found.spectrum[:29], values[:29])


@pytest.mark.parametrize(
    ("decay", "offset", "unit"),
    [(0.1, 0, 1), (1, 1e9, 1), (1, 0, 1e170), (1, 0, 1e-170)],
)
def test_hard_rows_take_a_safer_route(rng, decay, offset, unit):
    X = rng.normal(size=SHAPE) * decay ** np.arange(30)[:, None] + offset
    assert of_row_products(as_source(X * unit, "X", 2), 6) is None
    moved = X - X[0]
    exact = np.linalg.svdvals(moved - moved.mean(axis=0))[:6]
    assert_allclose(cs.PCA(6).fit(X * unit).singular_values_, exact * unit, rtol=1e-8)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_value_is_named(rng, value):
    X = rng.normal(size=SHAPE)
    X[7, 900] = value
    with pytest.raises(cs.InputError, match=r"X\[7, 900\]"):
        cs.PCA(2).fit(X)
