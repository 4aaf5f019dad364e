"""`pca` and `kpca` take one route, and --model saves what the estimator would."""

import numpy as np
import pytest

import commonsvd as cs


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("name", "kind"), [("pca", cs.PCA), ("kpca", cs.KernelPCA)])
def test_a_saved_model_is_the_fitted_estimator(cli, rng, name, kind, dtype):
    rows = rng.normal(size=(40, 5)).astype(dtype)
    np.save("rows.npy", rows)
    plain = cli.json(name, "rows.npy", "-k", 2)
    saving = cli.json(name, "rows.npy", "-k", 2, "--model", "model.npz")
    assert saving == plain | {"saved_model": "model.npz"}

    saved = cs.load("model.npz")
    fitted = kind(2).fit(rows)
    assert type(saved) is kind
    assert saved.get_params() == fitted.get_params()
    scores = saved.transform(rows)
    assert scores.dtype == dtype
    np.testing.assert_allclose(scores, fitted.transform(rows), atol=1e-5)


@pytest.mark.parametrize("name", ["svd", "pca", "kpca", "fit"])
def test_a_report_names_its_file_once(cli, rng, name):
    np.save("data.npy", rng.normal(size=(9, 4, 3) if name == "fit" else (9, 4)))
    report = cli.json(name, "data.npy", "-o", "result.npz")
    keys = [key for key, value in report.items() if "result.npz" in str(value)]
    assert keys == ["output"]
