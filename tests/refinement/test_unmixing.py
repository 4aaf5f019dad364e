"""Joint diagonalisation by filters that need not be orthogonal or real."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import commonsvd as cs

pytestmark = pytest.mark.filterwarnings("error")


def planted(count=30, side=5, *, dtype=float, definite=True, noise=0.0, channels=None):
    rng = np.random.default_rng(side)

    def normal(*shape):
        values = rng.normal(size=shape)
        return values + 1j * rng.normal(size=shape) if dtype is complex else values

    mixing = normal(channels or side, side)
    profiles = rng.normal(size=(count, 1, side))
    if definite:
        profiles = np.exp(profiles / 2)
    errors = noise * normal(count, side, side)
    inner = profiles * np.eye(side) + errors + errors.conj().mT
    return mixing @ inner @ mixing.conj().T, mixing


def crosstalk(filters, mixing):
    """The largest share of any output that is not its own source's."""
    gains = np.sort(np.abs(np.asarray(filters) @ mixing), axis=1)
    return (gains[:, -2] / gains[:, -1]).max()


def pham(filters, C, weights=1):
    D = filters @ C @ filters.conj().T
    logs = np.log(np.linalg.diagonal(D).real).sum(axis=1)
    return np.sum(weights * (logs - np.linalg.slogdet(D).logabsdet)) / 2


def off_diagonal(filters, C, weights=1):
    D = filters @ C @ filters.conj().T
    return np.sum(weights * (abs(D) ** 2 * (1 - np.eye(len(filters)))).sum(axis=(1, 2)))


@pytest.mark.parametrize("channels", [5, 8])
@pytest.mark.parametrize("definite", [True, False])
@pytest.mark.parametrize("dtype", [float, complex])
def test_an_exact_mixing_is_undone(dtype, definite, channels):
    C, mixing = planted(dtype=dtype, definite=definite, channels=channels)
    found = cs.joint_diagonalize(C, orthogonal=False)
    assert found.objective_name == ("pham" if definite else "diagonal")
    assert found.converged and not found.ties
    assert crosstalk(found.filters, mixing) < 1e-7
    np.testing.assert_allclose(found.filters @ found.patterns, np.eye(5), atol=1e-11)
    D = found.filters @ C @ found.filters.conj().T
    np.testing.assert_allclose(found.transform(C), D, atol=1e-9)
    np.testing.assert_allclose(found.inverse_transform(D), C, atol=1e-8)


@pytest.mark.parametrize("dtype", [float, complex])
def test_phams_loss_is_as_low_as_a_general_minimiser_finds(dtype):
    C, mixing = planted(8, 3, dtype=dtype, noise=0.03)
    weights = np.arange(8.0)
    found = cs.joint_diagonalize(C, weights, orthogonal=False)
    assert found.objective == pytest.approx(pham(found.filters, C, weights))
    start = np.linalg.inv(mixing).ravel().view(float)
    least = minimize(lambda x: pham(x.view(dtype).reshape(3, 3), C, weights), start)
    assert found.objective == pytest.approx(least.fun, rel=1e-6)
    variances = np.linalg.diagonal(found.transform(C)).real
    np.testing.assert_allclose(np.average(variances, 0, weights), 1)


@pytest.mark.parametrize("dtype", [float, complex])
def test_the_off_diagonal_loss_is_at_a_minimum(dtype):
    C, _ = planted(8, 3, dtype=dtype, definite=False, noise=0.05)
    weights = np.arange(8.0)
    found = cs.joint_diagonalize(C, weights, orthogonal=False, whiten=np.eye(3))
    assert found.objective == pytest.approx(off_diagonal(found.filters, C, weights))

    def loss(x):
        patterns = x.view(dtype).reshape(3, 3)
        unit = patterns / np.linalg.norm(patterns, axis=0)
        return off_diagonal(np.linalg.inv(unit), C, weights)

    least = minimize(loss, found.patterns.ravel().view(float))
    assert found.objective == pytest.approx(least.fun, rel=1e-7)


@pytest.mark.parametrize("objective", ["diagonal", "pham"])
@pytest.mark.parametrize("dtype", [float, complex])
def test_orthogonal_filters(dtype, objective):
    C, mixing = planted(dtype=dtype)
    turn = np.linalg.qr(mixing).Q
    change = turn @ np.linalg.inv(mixing)
    turned = 1e90 * change @ C @ change.conj().T
    found = cs.joint_diagonalize(turned, objective=objective)
    assert crosstalk(found.filters, turn) < 1e-7
    np.testing.assert_allclose(found.filters, found.U.conj().T)
    np.testing.assert_allclose(found.filters @ found.U, np.eye(5), atol=1e-12)
    for whiten in (True, C[3]):
        found = cs.joint_diagonalize(C, objective=objective, whiten=whiten)
        assert crosstalk(found.filters, mixing) < 1e-6
        assert crosstalk(np.linalg.inv(found.patterns), mixing) < 1e-6


def test_common_principal_components_of_the_irises():
    from sklearn.datasets import load_iris

    C = [np.cov(species.T) for species in load_iris().data.reshape(3, 50, 4)]
    found = cs.joint_diagonalize(C, [49] * 3, objective="pham")
    assert 2 * found.objective == pytest.approx(63.91, abs=0.005)  # Flury's χ²


@pytest.mark.parametrize("objective", ["diagonal", "pham"])
def test_order_scale_and_sign_do_not_depend_on_the_start_or_the_units(objective):
    C, _ = planted(noise=0.01)
    options = {"orthogonal": False, "objective": objective, "tol": 1e-14}
    found = cs.joint_diagonalize(C, **options)
    other = cs.joint_diagonalize(1e-200 * C[::-1], n_starts=3, **options)
    np.testing.assert_allclose(1e100 * other.patterns, found.patterns, atol=1e-5)


@pytest.mark.parametrize("definite", [True, False])
def test_channels_in_very_different_units(definite):
    C, mixing = planted(definite=definite)
    units = np.array([1e-13, 1e-13, 1e-6, 1e-6, 1e-5])
    found = cs.joint_diagonalize(C * np.outer(units, units), orthogonal=False)
    assert crosstalk(found.filters * units, mixing) < 1e-6


@pytest.mark.parametrize(
    "options",
    [
        {"orthogonal": False},
        {"orthogonal": False, "objective": "diagonal"},
        {"whiten": True},
    ],
)
def test_a_rank_leaves_out_faint_noise(options):
    C, mixing = planted(side=3, channels=7)
    found = cs.joint_diagonalize(C + 1e-6 * np.eye(7), rank=3, **options)
    assert found.filters.shape == (3, 7) and crosstalk(found.filters, mixing) < 1e-4
    with pytest.raises(cs.InputError, match="only 3 independent channels"):
        cs.joint_diagonalize(C, rank=4, **options)


@pytest.mark.parametrize("objective", ["diagonal", "pham"])
@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("dtype", [float, complex])
def test_proportional_profiles_are_named(dtype, noise, objective):
    rng = np.random.default_rng(0)
    _, mixing = planted(dtype=dtype)
    profiles = np.exp(rng.normal(size=(60, 1, 5)) / 2)
    profiles[..., 3] = 4 * profiles[..., 1]
    errors = noise * rng.normal(size=(60, 5, 5))
    if dtype is complex:
        errors = errors + 1j * noise * rng.normal(size=errors.shape)
    C = mixing @ (profiles * np.eye(5) + errors + errors.conj().mT) @ mixing.conj().T
    found = cs.joint_diagonalize(C, orthogonal=False, objective=objective)
    (group,) = found.ties
    sources = abs(found.filters @ mixing).argmax(axis=1)
    assert len(group) == 2 and set(sources[list(group)]) <= {1, 3}
    assert f"sources {group[0]}, {group[1]} cannot be told apart" in repr(found)


def test_a_matrix_that_is_not_positive_definite():
    C, mixing = planted()
    C[7] = mixing @ np.diag([1.0, 1, 0, 1, 1]) @ mixing.T
    for orthogonal in (True, False):
        with pytest.raises(cs.InputError, match=r"C\[7\] is not positive definite"):
            cs.joint_diagonalize(C, orthogonal=orthogonal, objective="pham")
    with pytest.raises(cs.InputError, match=r"C\[0\] is not positive definite"):
        cs.joint_diagonalize(-C, orthogonal=False, objective="pham")
    assert cs.joint_diagonalize(C, orthogonal=False).objective_name == "diagonal"
    found = cs.joint_diagonalize(C, np.arange(30) != 7, orthogonal=False)
    assert found.objective_name == "pham" and crosstalk(found.filters, mixing) < 1e-7


@pytest.mark.parametrize(
    ("C", "options", "message"),
    [
        ([[[1, 1j], [1j, 1]]], {}, "not Hermitian"),
        ([[[np.inf, 0], [0, 1]]], {}, "infinity"),
        (np.zeros((2, 2, 2)), {}, "all zero"),
        ([np.eye(2)], {"whiten": np.eye(3)}, "whiten has shape"),
        ([np.eye(2)], {"whiten": "yes"}, "True, False or a covariance"),
        ([np.eye(2)], {"objective": "l4"}, "pham"),
        ([np.eye(2)], {"rank": 3}, "largest allowed"),
    ],
)
def test_refusals(C, options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.joint_diagonalize(C, orthogonal=False, **options)


def test_the_smallest_sets():
    for C in ([[[4.0]]], [[[2.0, 1.0], [1.0, 3.0]]], [[[0.0, 1.0], [1.0, 0.0]]]):
        found = cs.joint_diagonalize(C, orthogonal=False)
        assert found.converged and off_diagonal(found.filters, np.array(C)) < 1e-20
        assert len(found.ties) == len(C[0]) - 1


@pytest.mark.parametrize("definite", [True, False])
@pytest.mark.parametrize("dtype", [float, complex])
def test_every_back_end_gives_the_same_filters(dtype, definite):
    torch = pytest.importorskip("torch")
    array = pytest.importorskip("dask.array")
    C, _ = planted(12, 3, dtype=dtype, definite=definite, noise=0.01)
    options = {"weights": np.arange(12) // 6 * np.arange(12), "orthogonal": False}
    expected = cs.joint_diagonalize(C, **options).filters
    single = C.astype(np.complex64 if dtype is complex else np.float32)
    for given in (array.from_array(C, (6, 3, 3)), cs.Chunks(lambda: C), single):
        filters = cs.joint_diagonalize(given, **options).filters
        np.testing.assert_allclose(filters, expected, atol=2e-3)
    assert filters.dtype == single.dtype
    with cs.settings(device="torch"):
        found = cs.joint_diagonalize(torch.from_numpy(C), **options)
    assert isinstance(found.patterns, torch.Tensor)
    np.testing.assert_allclose(found.filters.numpy(), expected, atol=1e-6)


def test_labels_are_kept_and_a_saved_result_opens(tmp_path):
    C, _ = planted(side=3)
    frames = [pd.DataFrame(matrix, list("abc"), list("abc")) for matrix in C]
    reversed_mean = sum(frames).iloc[::-1, ::-1]
    found = cs.joint_diagonalize(frames, orthogonal=False, whiten=reversed_mean)
    assert list(found.row_labels) == list("abc")
    expected = cs.joint_diagonalize(C, orthogonal=False)
    np.testing.assert_allclose(found.filters, expected.filters, atol=1e-6)
    tied = cs.joint_diagonalize(C[:1], orthogonal=False)
    cs.save(tied, tmp_path / "found.npz")
    loaded = cs.load(tmp_path / "found.npz")
    assert loaded.ties == ((0, 1, 2),)
    np.testing.assert_array_equal(loaded.filters, tied.filters)


@pytest.mark.parametrize("unit", [1, 1j])
@pytest.mark.parametrize(("count", "side"), [(1, 1), (3, 2), (5, 9), (2, 24)])
def test_the_kernel_gives_phams_sums(count, side, unit, rng):
    from commonsvd.kernels.cpu.vector.filter_sums import pham_sums

    real, other = rng.normal(size=(2, count + 1, side, side))
    B, *roots = real + unit * other
    C = np.array([root @ root.conj().T for root in roots])
    weights = rng.random(count)
    diagonals, sums = pham_sums(B, C, weights)
    expected = np.einsum("ia,kab,ib->ik", B, C, B.conj()).real
    assert_allclose(diagonals, expected)
    assert_allclose(sums, np.einsum("ik,kab,ib->ia", weights / expected, C, B.conj()))
