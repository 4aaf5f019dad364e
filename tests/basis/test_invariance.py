"""A basis changes only as the mathematics says under units, shifts, order, dtype,
layout, chunks and threads.
"""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import assert_same_basis, graded_set, sum_error, sums

import commonsvd as cs

OPTIONS = [
    {},
    {"p": 0.5},
    {"p": 3, "q": 2},
    {"center": True, "q": 0.5},
    {"center": True, "p": 0.3},
    {"normalize": "unit"},
    {"normalize": "margins", "p": 0.5},
    {"normalize": "correspondence"},
    {"whiten": True, "symmetric": True},
]


@pytest.fixture
def positive(rng):
    X = np.abs(graded_set(rng, 45, 5, 9))
    return X @ X.mT


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize(
    ("dtype", "unit"),
    [("d", 1e200), ("d", 1e-200), ("d", 1e-10), ("f", 1e30), ("f", 1e-30)],
)
def test_units(positive, rng, options, dtype, unit):
    w = rng.random(45)
    scaled = cs.csvd((positive * unit).astype(dtype), w * unit, rank=2, **options)
    assert_same_basis(
        scaled, cs.csvd(positive, w, rank=2, **options), 1e-9 if dtype == "d" else 1e-4
    )


@pytest.mark.parametrize(
    ("p", "unit"), [(1, 1e120), (1, 1e-120), (0.5, 1e250), (0.5, 1e-250)]
)
def test_values_scale(positive, p, unit):
    expected = cs.csvd(positive, p=p).left_values * unit ** (2 * p)
    assert_allclose(cs.csvd(positive * unit, p=p).left_values, expected, rtol=1e-11)


def test_a_large_power_does_not_overflow(positive):
    assert_same_basis(
        cs.csvd(positive * 1e6, p=80, rank=1), cs.csvd(positive, p=80, rank=1)
    )


@pytest.mark.parametrize(
    ("dtype", "shift", "tolerance"), [("d", 1e8, 1e-8), ("f", 1e4, 1e-5)]
)
@pytest.mark.parametrize("p", [0.5, 1])
def test_a_shift_is_centred_away(rng, dtype, shift, tolerance, p):
    A = (graded_set(rng, 300, 4, 3) + shift).astype(dtype)
    exact = A.astype(float) - shift
    for data in (A, cs.Chunks(lambda: np.array_split(A, 7))):
        basis = cs.csvd(data, p=p, center=True)
        assert sum_error(basis, *sums(exact, p=p, center=True)) < 10 * tolerance
        assert_allclose(
            basis.transform(A),
            basis.U.T @ (exact - exact.mean(axis=0)) @ basis.V,
            atol=10 * tolerance,
        )


@pytest.mark.parametrize("options", OPTIONS)
def test_order_layout_and_container(positive, rng, options):
    w, order = rng.random(45), rng.permutation(45)
    positive.flags.writeable = w.flags.writeable = False
    expected = cs.csvd(positive, w, rank=3, **options)
    assert_same_basis(cs.csvd(positive[order], w[order], rank=3, **options), expected)
    strided, swapped = np.repeat(positive, 2, axis=2)[:, :, ::2], positive.astype(">f8")
    for data in (
        np.asfortranarray(positive),
        strided,
        swapped,
        list(positive),
        positive.tolist(),
    ):
        assert_same_basis(cs.csvd(data, list(w), rank=3, **options), expected)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, bool])
def test_integers_do_not_wrap(rng, dtype):
    A = rng.integers(0, 256, size=(50, 4, 6)).astype(dtype)
    assert sum_error(cs.csvd(A), *sums(A)) < 1e-13
    assert cs.csvd(A).transform(A).dtype == np.float64


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    st.lists(st.integers(0, 45), max_size=6),
    st.sampled_from(OPTIONS),
    st.integers(0, 99),
)
def test_any_chunks_give_the_same_basis(cuts, options, seed):
    rng = np.random.default_rng(seed)
    X = np.abs(graded_set(rng, 45, 5, 9))
    A, w = X @ X.mT, rng.random(45) * (rng.random(45) < 0.7)
    chunked = cs.csvd(
        cs.Chunks(lambda: np.split(A, sorted(cuts))), w, rank=3, **options
    )
    assert_same_basis(chunked, cs.csvd(A, w, rank=3, **options))


@pytest.mark.parametrize("dtype", ["d", "f"])
@pytest.mark.parametrize("p", [0.5, 1])
def test_threads_change_nothing_on_a_large_set(rng, dtype, p):
    small = graded_set(rng, 101, 6, 7).astype(dtype)
    A = np.tile(small, (601, 1, 1))
    with cs.settings(threads=1):
        alone = cs.csvd(A, p=p)
    with cs.settings(threads=3):
        assert_same_basis(cs.csvd(A, p=p), alone, 0)
    assert sum_error(alone, *(601 * S for S in sums(small, p=p))) < (
        1e-12 if dtype == "d" else 1e-5
    )
