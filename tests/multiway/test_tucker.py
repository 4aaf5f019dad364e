"""`tucker`, against the singular vectors of unfoldings and against tensorly."""

import numpy as np
import pytest
import tensorly
import xarray as xr
from numpy.testing import assert_allclose
from tensorly.decomposition import tucker as peer_tucker

import commonsvd as cs

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def planted(shape, ranks, noise=0.0):
    rng = np.random.default_rng(0)
    factors = [rng.normal(size=sides) for sides in zip(shape, ranks, strict=True)]
    X = tensorly.tucker_to_tensor((rng.normal(size=ranks), factors))
    return X + noise * X.std() * rng.normal(size=shape)


def decaying(shape):
    X = np.random.default_rng(0).normal(size=shape)
    for axis in range(X.ndim):
        X = X.cumsum(axis)
    return X


def error_of(fit, X):
    return np.linalg.norm(np.asarray(fit.reconstruct()) - X) / np.linalg.norm(X)


@pytest.mark.parametrize("shape", [(7, 5), (4, 30, 3), (3, 4, 2, 5), (2, 1, 3, 2, 3)])
def test_without_a_rank_it_is_the_higher_order_svd(shape):
    X = decaying(shape)
    core, factors = fit = cs.tucker(X)
    assert_allclose(tensorly.tucker_to_tensor((core, factors)), X, atol=1e-10)
    assert fit.error < 1e-13
    for axis, vectors in enumerate(factors):
        left = np.linalg.svd(tensorly.unfold(X, axis), full_matrices=False).U
        assert_allclose(abs(vectors.T @ left), np.eye(left.shape[1]), atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "ranks"), [((20, 15, 25), (4, 3, 5)), ((8, 9, 7, 6), (2, 3, 3, 2))]
)
def test_given_ranks_do_as_well_as_tensorly(shape, ranks):
    X = decaying(shape)
    fit = cs.tucker(X, ranks)
    peer = tensorly.tucker_to_tensor(peer_tucker(X, ranks, tol=1e-10))
    assert fit.core.shape == fit.rank == ranks
    assert fit.error == pytest.approx(error_of(fit, X))
    assert fit.error < 1.001 * np.linalg.norm(peer - X) / np.linalg.norm(X)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
@pytest.mark.parametrize("shape", [(12, 10, 9), (70, 70, 60)])
def test_the_error_always_holds(shape, dtype):
    X = decaying(shape)
    X = (X + 1j * X[::-1] if dtype == "c16" else X).astype(dtype)
    sizes = []
    for error in (0.5, 0.05, 1e-2, 1e-4, 1e-5 if dtype == "f4" else 1e-12):
        fit = cs.tucker(X, error=error)
        assert fit.core.dtype == dtype and error_of(fit, X) <= error
        assert fit.error == pytest.approx(error_of(fit, X), rel=0.02, abs=error / 5)
        sizes.append(fit.core.size)
    assert sizes == sorted(sizes) and sizes[0] < 100


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_planted_ranks_are_found_at_any_scale(scale):
    X = planted((20, 30, 10), (2, 5, 3)) * scale
    assert cs.tucker(X, error=1e-9).rank == (2, 5, 3)
    assert cs.tucker(X, 1 - 1e-9).rank == (2, 5, 3)


def test_zeros_and_fortran_order(both_readings):
    assert cs.tucker(np.zeros((3, 4, 5)), error=0.1).error == 0
    X = decaying((9, 8, 7))
    turned = cs.tucker(np.asfortranarray(X), (3, 4, 2))
    assert turned.error == pytest.approx(cs.tucker(X, (3, 4, 2)).error, rel=1e-3)


def test_every_back_end(tmp_path, monkeypatch, optional):
    monkeypatch.setattr("commonsvd.basis.multiway.projections.SMALL_BYTES", 0)
    torch, array = optional("torch"), optional("dask.array")
    X = planted((30, 9, 8), (3, 4, 2), 0.01)
    expected = cs.tucker(X, (3, 4, 2)).reconstruct()
    np.save(tmp_path / "X.npy", X)
    for data in (
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        cs.Chunks(lambda: np.split(X, [1, 12])),
        array.from_array(X, (7, 5, 8)),
        torch.from_numpy(X),
    ):
        with cs.settings(device="torch" if torch.is_tensor(data) else None):
            fit = cs.tucker(data, (3, 4, 2))
            assert error_of(cs.tucker(data, error=0.05), X) <= 0.05
        assert torch.is_tensor(fit.core) == torch.is_tensor(data)
        assert_allclose(fit.reconstruct(), expected, atol=1e-3)


def test_chosen_axes_transform_new_data_by_their_labels(tmp_path):
    X = planted((20, 4, 6), (5, 2, 3))
    data = xr.DataArray(X, dims=("day", "site", "band"), coords={"site": list("abcd")})
    cs.save(cs.tucker(data[:15], (3, 2), modes=("band", "site")), tmp_path / "m.npz")
    fit = cs.load(tmp_path / "m.npz")
    assert fit.core.shape == (15, 2, 3) and fit.modes == (2, 1)
    core = fit.transform(data[15:, ::-1])
    assert_allclose(fit.inverse_transform(core), X[15:], atol=1e-10)
    assert_allclose(fit.transform(X[15]), core[0], atol=1e-10)
    assert_allclose(fit.reconstruct(slice(2, 4)), X[2:4], atol=1e-10)
    gapped = X[15:].copy()
    gapped[:, 1, 2] = np.nan
    assert_allclose(fit.transform(gapped, missing="fit"), core, atol=1e-7)
    with pytest.raises(cs.InputError, match=r"needs \(any, 4, 6\)"):
        fit.transform(X[:, :3])


def test_gaps():
    X = planted((15, 12, 10), (3, 2, 4))
    gapped = np.ma.masked_where(np.random.default_rng(1).random(X.shape) < 0.4, X)
    fit = cs.tucker(gapped, (3, 2, 4), missing="fit")
    assert fit.gaps == gapped.mask.sum() and error_of(fit, X) < 1e-5
    assert error_of(cs.tucker(gapped, error=0.01, missing="fit"), X) < 0.02
    with pytest.warns(cs.AccuracyWarning, match="says nothing of the gaps"):
        cs.tucker(gapped, missing="fit")
    with pytest.raises(cs.InputError, match='missing="fit"'):
        cs.tucker(gapped, 2)
    gapped[:, 5] = np.ma.masked
    with pytest.raises(cs.InputError, match=r"X\[:, 5\] has no known value"):
        cs.tucker(gapped, 2, missing="fit")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 2, "error": 0.1}, "one of them"),
        ({"rank": (2, 2)}, "2 entries for 3 axes"),
        ({"rank": (2, 2, 9)}, "axis 2"),
        ({"error": 3}, "between 0 and 1"),
        ({"error": 1e-17}, "holds no less"),
        ({"modes": (1, 1)}, "none twice"),
        ({"modes": "time"}, "from 0 to 2"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.tucker(np.ones((3, 4, 5)), **options)
