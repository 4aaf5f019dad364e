import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import commonsvd as cs

FIXTURES = Path(__file__).parents[1] / "fixtures" / "v1"


def test_an_index_works_in_pipelines_and_parameter_searches():
    texts, labels = ["cat purrs", "dog barks", "cat naps", "dog digs"] * 2, [0, 1] * 4
    search = GridSearchCV(
        make_pipeline(cs.LSA(), LogisticRegression()), {"lsa__n_components": [2]}, cv=2
    )
    assert search.fit(texts, labels).predict(["dog", "cat"]).tolist() == [1, 0]
    assert repr(search.best_estimator_[0]) == "LSA(n_components=2)"
    with pytest.raises(cs.InputError, match="no parameter 'rank'"):
        cs.LSA().set_params(rank=2)


@pytest.mark.parametrize(
    ("arguments", "unneeded"),
    [
        (["text", "search", FIXTURES / "LSA.npz", "cat"], set()),
        (
            ["images", "search", FIXTURES / "ImageSearch.npz", "query.png"],
            {"scipy", "pyarrow"},
        ),
        (["ratings", "recommend", FIXTURES / "MatrixCompletion.npz", "1"], {"pyarrow"}),
    ],
)
def test_queries_import_little(tmp_path, arguments, unneeded):
    Image.fromarray(np.arange(64, dtype=np.uint8).reshape(8, 8)).save(
        tmp_path / "query.png"
    )
    code = (
        "import sys; from commonsvd.cli.app import app; app(standalone_mode=False); "
        "print(*sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments],
        cwd=tmp_path,
        capture_output=True,
        check=True,
    )
    assert not done.stderr
    assert not set(done.stdout.decode().split()) & {
        "sklearn",
        "pandas",
        "numba",
        "matplotlib",
        *unneeded,
    }
