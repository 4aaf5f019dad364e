"""Results change only as the mathematics says, whatever the form of the input and
wherever the work runs.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.utils.estimator_checks import check_estimator

import commonsvd as cs
from commonsvd.engine.sources import resident
from commonsvd.kernels.arrays import to_numpy
from commonsvd.linalg.pca import routes as pca
from commonsvd.linalg.products import streamed_operator as streamed

TARGETS = np.random.default_rng(1).integers(0, 9, (1100, 2))


def preimages(A):
    model = cs.KernelPCA(3, gamma=1e-5, fit_inverse_transform=True)
    return model.inverse_transform(model.fit_transform(A))


# Each with the power of the units that its result carries.
METHODS = {
    "thin": (lambda A: cs.svd(A).U, 0),
    "truncated": (lambda A: cs.svd(A, 3).U, 0),
    "values": (lambda A: cs.svd(A, 0.99).S, 1),
    "low_rank": (lambda A: cs.low_rank(A, 2), 1),
    "matrix_rank": (cs.matrix_rank, 0),
    "pinv": (lambda A: cs.pinv(A).T, -1),
    "lstsq": (lambda A: cs.lstsq(A, TARGETS).x, -1),
    "PCA": (lambda A: cs.PCA(3).fit_transform(A), 1),
    "whitened": (lambda A: cs.PCA(whiten=True).fit_transform(A), 0),
    "partial_fit": (lambda A: cs.PCA(2).partial_fit(A).partial_fit(A).components_, 0),
    "linear kernel": (lambda A: cs.KernelPCA(3, "linear").fit_transform(A), 1),
    "cosine kernel": (lambda A: cs.KernelPCA(3, "cosine").fit_transform(A), 0),
    "Gaussian kernel": (
        lambda A: cs.KernelPCA(3, gamma=1e-5).fit(A).transform(A),
        None,
    ),
    "pre-images": (preimages, None),
}


@pytest.fixture(scope="module")
def A():
    rows = (
        np.random.default_rng(0).random((1100, 6)) ** 2 * [255, 180, 120, 80, 50, 30]
    ).round()
    rows.flags.writeable = False
    return rows


def assert_same(actual, expected, tolerance):
    expected = np.asarray(expected)
    assert_allclose(
        to_numpy(actual), expected, rtol=0, atol=tolerance * np.abs(expected).max()
    )


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.usefixtures("both_readings")
def test_forms_and_units(A, name, tmp_path):
    (method, power), tolerance = METHODS[name], 1e-9
    expected = method(A)
    np.save(tmp_path / "A.npy", A.astype(np.int16))
    forms = [
        A.astype(np.uint8),
        A.astype(">f8"),
        np.asfortranarray(A),
        np.repeat(A, 2, axis=1)[:, ::2],
        A.tolist(),
    ]
    for form in [
        *forms,
        pd.DataFrame(A),
        np.load(tmp_path / "A.npy", "r"),
        cs.Chunks(lambda: np.array_split(A, 9)),
    ]:
        assert_same(method(form), expected, tolerance)
    with cs.settings(threads=1):
        assert_same(method(A), expected, tolerance)
    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(method, [A, A]):
            assert_same(result, expected, tolerance)
    assert_same(method(A.astype(np.float32)), expected, 1e-4)
    for unit, dtype in [
        (1e200, float),
        (1e-200, float),
        (1e30, np.float32),
        (1e-30, np.float32),
    ] * (power is not None):
        result = np.asarray(method((A * unit).astype(dtype)), float)
        assert_same(
            result / unit**power, expected, 1e-4 if dtype is np.float32 else 1e-6
        )


@pytest.mark.parametrize("name", METHODS)
def test_order_and_shift(A, name, rng):
    method, order = METHODS[name][0], rng.permutation(len(A))
    expected = np.asarray(method(A))
    if name == "lstsq":
        assert_same(cs.lstsq(A[order], TARGETS[order]).x, expected, 1e-14)
    elif name != "pre-images":  # their centres are drawn by position
        assert_same(
            method(A[order]),
            expected[order] if expected.shape[:1] == (len(A),) else expected,
            1e-4,
        )
    if name in (
        "PCA",
        "whitened",
        "partial_fit",
        "linear kernel",
        "Gaussian kernel",
        "pre-images",
    ):
        assert_same(method(A + 1e8) - 1e8 * (name == "pre-images"), expected, 1e-4)


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.usefixtures("both_readings")
def test_back_ends(A, name, torch, da):
    method = METHODS[name][0]
    expected = method(A)
    assert_same(method(da.from_array(A, chunks=(300, 4))), expected, 1e-6)
    for device in ("cpu", "torch"):
        with cs.settings(device=device):
            result = method(torch.tensor(A, dtype=torch.float32, requires_grad=True))
            assert name == "matrix_rank" or isinstance(result, torch.Tensor)
            assert name in ("matrix_rank", "lstsq") or result.dtype == torch.float32
            assert_same(
                result if name == "matrix_rank" else result.detach(), expected, 1e-4
            )
    with cs.settings(device="torch"):
        assert_same(method(A), expected, 1e-4)


@pytest.mark.parametrize("shift", [0, 1e7])
def test_iteration_on_each_back_end(rng, torch, da, monkeypatch, shift):
    monkeypatch.setattr(streamed.SourceOperator, "gram_side", 1)
    monkeypatch.setattr(resident, "LOADED_BYTES", 0)
    monkeypatch.setattr(streamed, "COPIED_BYTES", 0)
    monkeypatch.setattr(pca, "COPIED_BYTES", 0)
    A = rng.normal(size=(400, 450)) * 0.9 ** np.arange(450) + shift
    exact, centred = (
        np.linalg.svd(rows, compute_uv=False)[:3] for rows in (A, A - A.mean(axis=0))
    )
    for device, form in [
        ("cpu", da.from_array(A, chunks=(150, -1))),
        ("torch", torch.tensor(A)),
        ("torch", A),
    ]:
        with cs.settings(device=device):
            assert_allclose(np.asarray(cs.svd(form, 3).S), exact, rtol=1e-6)
            assert_allclose(
                np.asarray(cs.PCA(3).fit(form).singular_values_), centred, rtol=1e-6
            )


def test_stacks_on_each_back_end(rng, torch, da):
    A = rng.normal(size=(40, 5, 4))
    for device, form in [
        ("cpu", da.from_array(A, chunks=(7, 5, 4))),
        ("cpu", list(A)),
        ("torch", torch.tensor(A)),
    ]:
        with cs.settings(device=device):
            for part, expected in zip(cs.svd(form, 2), cs.svd(A, 2), strict=True):
                assert_same(part, expected, 1e-11)
            assert_same(cs.pinv(form), np.linalg.pinv(A), 1e-11)
            assert np.asarray(cs.matrix_rank(form)).tolist() == [4] * 40


def test_reduced_precision_settings_are_ignored(rng, torch):
    A = rng.normal(size=(500, 400)).astype(np.float32)
    with cs.settings(device="torch"), torch.autocast("cpu", torch.bfloat16):
        results = [
            cs.svd(torch.tensor(A), 3).S,
            cs.PCA(3).fit(torch.tensor(A)).singular_values_,
        ]
        assert torch.is_autocast_enabled("cpu")
    for values, rows in zip(results, (A, A - A.mean(axis=0)), strict=True):
        assert_allclose(
            values.numpy(), np.linalg.svd(rows, compute_uv=False)[:3], rtol=1e-5
        )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model", [cs.PCA(), cs.KernelPCA(), cs.KernelPCA(2, "precomputed")], ids=repr
)
def test_estimator_checks(model):
    expected = {}
    if isinstance(model, cs.PCA):
        expected["check_complex_data"] = "it wants complex rows to be refused"
    results = check_estimator(model, expected_failed_checks=expected, on_fail=None)
    assert [
        (result["check_name"], result["exception"])
        for result in results
        if result["status"] == "failed"
    ] == []
