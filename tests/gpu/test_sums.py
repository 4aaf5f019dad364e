"""The routes for tensors against the slow reference."""

from types import SimpleNamespace

import numpy as np
import pytest
from reference import assert_same_basis, graded_set, sum_error, sums

import commonsvd as cs
from commonsvd.kernels.arrays import to_numpy
from commonsvd.kernels.power_sums import power_sums


def fit(route, A, *weights, **options):
    basis = cs.csvd(tensor := route.tensor(A), *weights, **options)
    assert (basis.U.device, basis.U.dtype) == (tensor.device, tensor.dtype)
    assert np.array_equal(to_numpy(tensor), A)
    return SimpleNamespace(
        **{
            name: to_numpy(getattr(basis, name))
            for name in ("U", "V", "left_values", "right_values")
        }
    )


def error(route, A, weights=None, **options):
    return sum_error(fit(route, A, weights, **options), *sums(A, weights, **options))


def with_values(rng, count, values):
    P, Q = np.linalg.qr(rng.normal(size=(2, count, len(values), len(values))))[0]
    return P * values @ Q


@pytest.fixture
def verdicts(torch, monkeypatch):
    """Whether each kernel passed its trial in this test."""
    monkeypatch.setattr("commonsvd.kernels.gpu.vetted.verdicts", found := {})
    return found


@pytest.fixture
def launched(kernel_route, monkeypatch):
    """The names of the kernels that were started."""
    from commonsvd.kernels.gpu import (
        fused,
        triton_jacobi,
        triton_polar,
        triton_products,
    )

    def launch(kernel, *arguments, **options):
        names.add(kernel.__name__)
        fused.launch(kernel, *arguments, **options)

    names = set()
    for module in (triton_jacobi, triton_polar, triton_products):
        monkeypatch.setattr(module, "launch", launch)
    return names


@pytest.mark.parametrize(
    ("shape", "p", "kernel"),
    [
        *[
            (shape, 1, "_product_sums")
            for shape in [(300, 8, 8), (9, 1, 1), (70, 3, 29), (67, 17, 5), (5, 32, 32)]
        ],
        ((35, 8, 8), 0.5, "_factorise"),
        ((600, 2, 2), 0.75, "_factorise"),
        ((9, 5, 3), 2, "_factorise"),
        ((5, 1, 7), 3, "_factorise"),
        ((4, 9, 11), 1.5, "_factorise"),
        ((5, 64, 3), 0.5, "_factorise"),
        ((3, 20, 33), 0.5, "_polar"),
        ((3, 64, 17), 0.5, "_polar"),
    ],
)
def test_kernels(kernel_route, launched, verdicts, rng, shape, p, kernel):
    A, w = rng.normal(size=shape).astype(np.float32), rng.random(shape[0])
    A[1], w[2] = 0, 0
    assert error(kernel_route, A, w, p=p) < 3e-6
    assert kernel in launched
    assert set(verdicts.values()) == {True}


@pytest.mark.parametrize("fault", ["wrong", "raises"])
@pytest.mark.parametrize(
    ("shape", "p"), [((9, 5, 4), 1), ((9, 5, 4), 0.75), ((3, 17, 18), 0.5)]
)
def test_torch_takes_over_from_a_faulty_kernel(
    kernel_route, verdicts, monkeypatch, rng, fault, shape, p
):
    from commonsvd.kernels.gpu import (
        fused,
        triton_jacobi,
        triton_polar,
        triton_products,
    )

    def launch(kernel, programs, data, *arguments, **options):
        started.append(kernel)
        if fault == "raises":
            raise RuntimeError("the compiler failed")
        fused.launch(kernel, programs, data.half().float(), *arguments, **options)

    started = []
    for module in (triton_jacobi, triton_polar, triton_products):
        monkeypatch.setattr(module, "launch", launch)
    A = rng.normal(size=shape).astype(np.float32)
    assert error(kernel_route, A, p=p) < 3e-6
    assert set(verdicts.values()) == {False}
    started.clear()
    assert error(kernel_route, A, p=p) < 3e-6
    assert not started


def test_rotations_that_do_not_converge_are_not_used(
    kernel_route, verdicts, rng, monkeypatch
):
    assert (
        error(kernel_route, rng.normal(size=(9, 4, 33)).astype(np.float32), p=0.7)
        < 3e-6
    )  # passes its trial
    monkeypatch.setattr("commonsvd.kernels.gpu.triton_jacobi._MAX_SWEEPS", 1)
    monkeypatch.setattr("commonsvd.kernels.gpu.torch_jacobi._MAX_SWEEPS", 1)
    assert (
        error(kernel_route, rng.normal(size=(9, 4, 33)).astype(np.float32), p=0.7)
        < 3e-6
    )


@pytest.mark.parametrize(
    "shape",
    [(7, 1, 6), (20, 8, 8), (70, 33, 33), (40, 70, 13), (3, 70, 130), (2, 3, 300)],
)
@pytest.mark.parametrize("p", [0.5, 1, 1.7])
@pytest.mark.parametrize(
    ("dtype", "allowed"), [(np.float32, 3e-6), (np.float64, 1e-12)]
)
def test_any_shape(quick_route, rng, shape, p, dtype, allowed):
    assert (
        error(
            quick_route,
            rng.normal(size=shape).astype(dtype),
            rng.random(shape[0]),
            p=p,
            q=0.7,
        )
        < allowed
    )


@pytest.mark.parametrize("p", [0.5, 0.1, 0.01])
def test_null_directions_add_nothing(route, rng, p):
    A = (rng.normal(size=(32, 6, 2)) @ rng.normal(size=(32, 2, 6))).astype(np.float32)
    A[3], A[4], A[5, 1:], A[6, :, 2:] = 0, 1, 0, 0
    assert error(route, A, p=p) < 3e-6


@pytest.mark.parametrize("p", [0.5, 0.01])
@pytest.mark.parametrize(
    ("dtype", "allowed"), [(np.float32, 3e-6), (np.float64, 1e-12)]
)
def test_null_directions_of_larger_matrices(quick_route, rng, p, dtype, allowed):
    A = (rng.normal(size=(40, 17, 2)) @ rng.normal(size=(40, 2, 35))).astype(dtype)
    A[3], A[4] = 0, 1
    assert error(quick_route, A, p=p) < allowed


@pytest.mark.parametrize("side", [6, 40])
def test_ill_conditioned_and_nearly_orthogonal_matrices(route, rng, side):
    for values in (np.geomspace(1, 1e-9, side), 1 + 1e-4 * rng.random(side)):
        A = with_values(rng, 2, values).astype(np.float32)
        # The sums themselves, because a basis would mix the vectors of their nearly
        # equal eigenvalues.
        found = power_sums(route.tensor(A), None, 0.5, False)
        for part, expected in zip(found[:2], sums(A, p=0.5), strict=True):
            assert np.linalg.norm(
                part * 2**found.exponent - expected, 2
            ) < 1e-5 * np.linalg.norm(expected, 2)


@pytest.mark.parametrize(("p", "smallest"), [(0.5, 1e-13), (0.25, 1e-8), (0.05, 1e-5)])
def test_ill_conditioned_float64(quick_route, rng, p, smallest):
    assert (
        error(quick_route, with_values(rng, 70, np.geomspace(1, smallest, 34)), p=p)
        < 1e-10
    )


@pytest.mark.parametrize("p", [np.log1p, lambda s: s / s[0]])
def test_a_function_sees_descending_values(route, rng, p):
    assert error(route, rng.normal(size=(9, 4, 34)).astype(np.float32), p=p) < 3e-6


@pytest.mark.filterwarnings(
    "ignore::RuntimeWarning:triton"
)  # the interpreter overflows in NumPy
@pytest.mark.parametrize(("shape", "p"), [((3, 4), 1), ((3, 4), 0.8), ((17, 18), 0.5)])
def test_units_order_and_layout_change_nothing(route, rng, shape, p):
    A = graded_set(rng, 6, *shape)
    with cs.settings(device="cpu", single_call=True):
        expected = cs.csvd(A, p=p)
    for changed in (A * 1e30, A * 1e-30, np.asfortranarray(A[::-1])):
        assert_same_basis(
            fit(route, changed.astype(np.float32), p=p),
            expected,
            1e-3 if shape[0] > 3 else 2e-5,
        )
    for scale in (1e200, 1e-200):
        assert_same_basis(fit(route, A * scale, p=p), expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")
@pytest.mark.parametrize("p", [1, 0.5])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_values_that_are_not_finite(route, p, value, word):
    A = np.ones((9, 3, 3), np.float32)
    A[7, 1, 2] = value
    with pytest.raises(cs.InputError, match=rf"A\[7, 1, 2\] is {word}"):
        fit(route, A, p=p)


@pytest.mark.parametrize("p", [0.5, 1, 2])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_seventy_thousand_matrices(quick_route, rng, p, dtype):
    few = graded_set(rng, 70, 3, 4).astype(dtype)
    L, R = sums(few, p=p)
    assert (
        sum_error(fit(quick_route, np.tile(few, (1000, 1, 1)), p=p), 1000 * L, 1000 * R)
        < 1e-5
    )


@pytest.mark.gpu
@pytest.mark.parametrize("side", [4, 8, 15, 16, 17, 32, 33, 64, 65, 128])
@pytest.mark.parametrize("p", [0.5, 0.75, 1])
def test_large_sets_on_a_card(card, verdicts, rng, side, p):
    few = graded_set(rng, 70, side, side).astype(np.float32)
    few[::7] = few[::7, :, :2] @ few[::7, :2]
    copies = 1000 if side <= 33 else 30
    L, R = sums(few, p=p)
    first, second = (fit(card, np.tile(few, (copies, 1, 1)), p=p) for _ in range(2))
    assert sum_error(first, copies * L, copies * R) < 1e-5
    assert_same_basis(first, second, 0)
    assert all(verdicts.values())
