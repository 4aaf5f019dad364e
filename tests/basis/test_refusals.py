"""Bad input gets an error that says where the fault is."""

import numpy as np
import pytest

import commonsvd as cs

A = np.random.default_rng(0).random((6, 3, 4))


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize(
    "options",
    [{}, {"p": 0.5}, {"center": True}, {"normalize": "unit"}, {"p": np.log1p}],
)
@pytest.mark.parametrize(
    ("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity"), (-np.inf, "infinity")]
)
def test_values_that_are_not_finite(options, value, word):
    bad = np.tile(A, (10_000, 1, 1)) if "p" not in options else A.copy()
    bad[-2, 1, 3] = value
    for weights in (None, np.arange(len(bad)) < 2):
        with pytest.raises(
            cs.InputError, match=rf"A\[{len(bad) - 2}, 1, 3\] is {word}"
        ):
            cs.csvd(bad, weights, **options)
    with pytest.raises(cs.InputError, match=word):
        cs.csvd(A).transform(bad)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (
            [A[0], A[1], A[2, :2]],
            {},
            r"A\[2\] has shape \(2, 4\) but A\[0\] has \(3, 4\)",
        ),
        ([[[1, 2], [3, 4]], [[1, 2], [3]]], {}, r"A\[1\]\[1\] has shape \(1,\)"),
        ([], {}, "empty"),
        (A[:0], {}, "empty"),
        (iter([]), {}, "empty"),
        (A[0], {}, r"must be a set of matrices \(K, n, m\)"),
        (A * 1j, {"normalize": "correspondence"}, "is complex"),
        (A.astype(str), {}, "not numbers"),
        ("set.npy", {}, "is a path"),
        (np.ma.masked_equal(A, A[4, 0, 1]), {}, r"A\[4, 0, 1\] is masked"),
        (A * 0, {}, "all zero"),
        (np.full((20, 3, 3), 0.1), {"center": True}, "do not vary"),
        (np.full((20, 3, 3), 0.1), {"center": True, "p": 0.5}, "do not vary"),
        (np.full((20, 3, 3), 0.1), {"normalize": "margins"}, "zero once normalised"),
        (A, {"weights": [1, 1, -2, 1, 1, 1]}, r"weights\[2\] is -2"),
        (A, {"weights": np.zeros(6)}, "all weights are zero"),
        (A, {"weights": [1, np.nan, 1, 1, 1, 1]}, r"weights\[1\] is NaN"),
        (A, {"weights": [1, 2]}, "2 entries for 6"),
        (iter(A), {"weights": [1, 2]}, "one weight for each"),
        (A, {"p": 0}, "p is 0: pass a finite number above zero"),
        (A, {"p": -1}, "p is -1"),
        (A, {"q": np.nan}, "q is nan"),
        (A, {"p": np.log}, "function p gives -"),
        (A, {"p": lambda s: 1.0}, "one real number for each"),
        (A, {"rank": 4}, "largest allowed here is 3"),
        (A, {"rank": (3, 5)}, "largest allowed here is 4"),
        (A, {"rank": 0}, "at least 1"),
        (A, {"rank": 1.5}, "share of the energy"),
        (A, {"normalize": "RC"}, "choose one of"),
        (A, {"normalize": np.transpose}, "matrix's shape"),
        (
            A - A.mean(axis=(1, 2), keepdims=True),
            {"normalize": "margins"},
            r"A\[0\] sums to zero",
        ),
        (A * [1, 1, 0, 1], {"normalize": "correspondence"}, "not positive"),
        (A * 1e200, {"normalize": "rc"}, "depends on the units"),
        (A, {"symmetric": True}, "square"),
        (A[:, :, :3], {"whiten": True}, "not symmetric"),
        (-np.ones((4, 3, 3)), {"whiten": True}, "not positive definite"),
        (np.ones((4, 3, 3)), {"whiten": True, "rank": 2}, "have the ranks 1 and 1"),
        (A, {"whiten": (np.eye(3), np.eye(3))}, r"whiten\[1\] has shape"),
        (iter(A), {"center": True, "p": 0.5}, "read only once"),
        (np.broadcast_to(1.0, (2, 3, 10**6)), {}, "would need .* such as rank=3"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.csvd(data, **options)


def test_transform_names_both_shapes():
    with pytest.raises(cs.InputError, match=r"\(4, 3\).*\(3, 4\)"):
        cs.csvd(A).transform(A.mT)


def test_the_slower_driver_takes_over(monkeypatch):
    expected = cs.csvd(A, p=0.5).left_values

    def fail(*arguments, **options):
        raise np.linalg.LinAlgError

    monkeypatch.setattr(np.linalg, "svd", fail)
    np.testing.assert_allclose(cs.csvd(A, p=0.5).left_values, expected)
