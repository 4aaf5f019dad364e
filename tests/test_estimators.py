"""Every public estimator follows scikit-learn's conventions."""

import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.utils import estimator_checks as checks
from sklearn.utils.validation import check_is_fitted

import commonsvd as cs
from commonsvd.io.stored.classes import PLAIN_CLASSES, plain_class
from commonsvd.io.stored.models import load_plain

FIXTURES = Path(__file__).parent / "fixtures" / "v1"
RNG = np.random.default_rng(0)
TABLE = RNG.normal(size=(30, 6))
STACK = RNG.random((30, 8, 6))
TEXTS = ["cats chase mice", "banks lend money", "the cat sleeps", "money in banks"]
PAIRS = np.array(list(np.ndindex(8, 6)))
RATINGS = RNG.integers(1, 6, len(PAIRS)).astype(float)
PICTURE = RNG.integers(256, size=(64, 64), dtype=np.uint8)

TRANSFORMERS = {
    "PCA": (cs.PCA(2), TABLE),
    "TruncatedSVD": (cs.TruncatedSVD(2), TABLE),
    "KernelPCA": (cs.KernelPCA(2), TABLE),
    "CommonSVD": (cs.CommonSVD(2), STACK),
    "BasisMixture": (cs.BasisMixture(2), STACK),
    "Imputer": (cs.Imputer(), TABLE),
    "LSA": (cs.LSA(2), TEXTS),
    "ImageSearch": (cs.ImageSearch(2), STACK),
}
ESTIMATORS = {
    **TRANSFORMERS,
    "MatrixCompletion": (cs.MatrixCompletion(2, max_iter=4), PAIRS, RATINGS),
    "LagAnalysis": (cs.LagAnalysis(degree=3), RNG.normal(size=400)),
    "SourceSeparation": (cs.SourceSeparation(), RNG.random((900, 2))),
    "CSP": (cs.CSP(2), STACK.mT, np.arange(30) % 2),
    "BlockCodec": (cs.BlockCodec(n_bases=2, max_iter=2), [PICTURE]),
}

# The checks that fit nothing. The others pass tables, so they do not apply to
# estimators of texts, images or series. tests/linalg runs them on PCA and KernelPCA.
CHECKS_WITHOUT_DATA = [
    checks.check_estimator_cloneable,
    checks.check_estimator_repr,
    checks.check_estimator_tags_renamed,
    checks.check_valid_tag_types,
    checks.check_mixin_order,
    checks.check_no_attributes_set_in_init,
    checks.check_parameters_default_constructible,
    checks.check_do_not_raise_errors_in_init_or_set_params,
    checks.check_get_params_invariance,
    checks.check_set_params,
]


def test_every_public_estimator_is_listed():
    public = {name for name in cs.__all__ if hasattr(getattr(cs, name), "fit")}
    assert public == ESTIMATORS.keys()


@pytest.mark.parametrize("check", CHECKS_WITHOUT_DATA)
@pytest.mark.parametrize("name", ESTIMATORS)
def test_checks_without_data(name, check):
    check(name, getattr(cs, name)())


@pytest.mark.parametrize("name", ESTIMATORS)
def test_fitting_follows_the_conventions(name):
    model, *data = ESTIMATORS[name]
    model = clone(model)
    assert isinstance(model, BaseEstimator)
    with pytest.raises(NotFittedError):
        check_is_fitted(model)
    parameters = model.get_params()
    assert model.fit(*data) is model
    assert model.get_params() == parameters
    check_is_fitted(pickle.loads(pickle.dumps(model)))


def messages(error):
    """The text of an error and of those that led to it."""
    if error is None:
        return ""
    return f"{error} {messages(error.__cause__ or error.__context__)}"


def failures(model):
    results = checks.check_estimator(model, on_fail=None)
    failed = [result for result in results if result["status"] == "failed"]
    return {result["check_name"]: messages(result["exception"]) for result in failed}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("model", "inapplicable"),
    [
        (cs.CommonSVD(), set()),
        (
            cs.BasisMixture(3),
            {
                # Its starts are drawn by weight, as those of k-means are.
                "check_sample_weight_equivalence_on_dense_data",
                # The check lowers `n_clusters` to one, but does not know `n_bases`.
                "check_fit2d_1sample",
            },
        ),
    ],
    ids=["CommonSVD", "BasisMixture"],
)
def test_checks_on_tables_of_flattened_matrices(model, inapplicable):
    """Each check has its own width of table, and must pass with a shape to suit."""
    first = failures(clone(model).set_params(shape=(1, 1)))
    widths = re.findall(r"X has (\d+) features, which", " ".join(first.values()))
    failed = set(first)
    for width in set(widths):
        failed &= set(failures(clone(model).set_params(shape=(int(width), 1))))
    assert failed == inapplicable


@pytest.mark.filterwarnings("ignore")
def test_matrix_completion_fails_only_checks_whose_tables_are_not_pairs():
    failed = failures(cs.MatrixCompletion(max_iter=3))
    assert [name for name, text in failed.items() if "must be (N, 2)" not in text] == []


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_set_output_gives_named_frames(name):
    model, data = TRANSFORMERS[name]
    with pytest.raises(NotFittedError):
        clone(model).get_feature_names_out()
    expected = clone(model).fit_transform(data)
    framed = clone(model).set_output(transform="pandas")
    for frame in (framed.fit_transform(data), framed.transform(data)):
        assert isinstance(frame, pd.DataFrame)
        assert frame.columns.tolist() == framed.get_feature_names_out().tolist()
        assert_allclose(frame, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["LSA", "ImageSearch"])
def test_an_index_that_gives_frames_still_adds_and_searches(name):
    model, data = TRANSFORMERS[name]
    with config_context(transform_output="pandas"):
        index = clone(model).fit(data).add(data[:1])
        assert type(index.vectors_) is np.ndarray
        assert {hit.index for hit in index.search(data[0], 2)} == {0, len(data)}


def test_image_search_fits_and_transforms_an_iterator():
    once = cs.ImageSearch(2).fit_transform(iter(STACK))
    assert_allclose(once, cs.ImageSearch(2).fit(STACK).transform(STACK), atol=1e-5)


@pytest.mark.parametrize("kind", [cs.CommonSVD, cs.BasisMixture])
def test_input_features_must_be_those_of_the_fitted_table(kind):
    frame = pd.DataFrame(TABLE, columns=list("abcdef"))
    model = kind(2, shape=(3, 2)).fit(frame)
    assert len(model.get_feature_names_out(frame.columns))
    with pytest.raises(ValueError, match="not equal to feature_names_in_"):
        model.get_feature_names_out(list("fedcba"))
    with pytest.raises(ValueError, match="should have length"):
        model.fit(TABLE).get_feature_names_out(["a"])


@pytest.mark.parametrize("routing", [False, True])
def test_ratings_are_cross_validated(routing):
    model = ESTIMATORS["MatrixCompletion"][0]
    with config_context(enable_metadata_routing=routing):
        assert np.isfinite(cross_val_score(model, PAIRS, RATINGS, cv=2)).all()


@pytest.mark.parametrize("name", ["PCA", "KernelPCA"])
def test_the_route_is_told_and_saved(name, tmp_path):
    model = clone(TRANSFORMERS[name][0]).fit(TABLE)
    cs.save(model, tmp_path / "model.npz")
    assert cs.load(tmp_path / "model.npz").route_ == model.route_ != "unknown"
    assert cs.load(FIXTURES / f"{name}.npz").route_ == "unknown"


@pytest.mark.parametrize("name", PLAIN_CLASSES)
def test_the_plain_and_the_public_class_write_the_same_file(name, tmp_path):
    plain = load_plain(FIXTURES / f"{name}.npz")
    public = cs.load(FIXTURES / f"{name}.npz")
    assert type(plain) is plain_class(name)
    assert type(public) is getattr(cs, name)
    cs.save(plain, tmp_path / "plain.npz")
    cs.save(public, tmp_path / "public.npz")
    with np.load(tmp_path / "plain.npz") as first:
        manifest = first["manifest.json"]
    with np.load(tmp_path / "public.npz") as second:
        assert second["manifest.json"] == manifest
    assert type(cs.load(tmp_path / "plain.npz")) is type(public)
    assert type(load_plain(tmp_path / "public.npz")) is type(plain)


COMMANDS = """
text index texts.txt --lines -o text.npz
text index more.txt --lines --add -o text.npz
text search text.npz cat
text cluster text.npz -n 2
images index pictures -o images.npz
images search images.npz pictures/0.png
images cluster images.npz -n 2
ratings fit ratings.csv -o ratings.npz
ratings predict ratings.npz ratings.csv -o predicted.csv
ratings recommend ratings.npz 1
lags series.npy -o lags.npz
codec train pictures/0.png --bases 2 --rounds 2 -o codec.npz
codec encode codec.npz pictures/1.png -o coded.bcc
codec decode codec.npz coded.bcc -o decoded.png
codec compare pictures --bases 2 --rounds 2 --peers JPEG
info text.npz
info images.npz
info ratings.npz
info lags.npz
info codec.npz
"""
RUN_COMMANDS = """
import sys
from commonsvd.cli.app import app
for line in sys.argv[1].strip().splitlines():
    assert not app(line.split(), standalone_mode=False), line
    assert "sklearn" not in sys.modules, line
"""


def test_the_applications_commands_run_without_scikit_learn(tmp_path):
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    (tmp_path / "more.txt").write_text("dogs chase cats\nbanks fail")
    (tmp_path / "pictures").mkdir()
    for number in range(4):
        picture = Image.fromarray(np.rot90(PICTURE, number))
        picture.save(tmp_path / "pictures" / f"{number}.png")
    ratings = pd.DataFrame(PAIRS, columns=["user", "item"]).assign(rating=RATINGS)
    ratings.to_csv(tmp_path / "ratings.csv", index=False)
    np.save(tmp_path / "series.npy", ESTIMATORS["LagAnalysis"][1])
    done = subprocess.run(
        [sys.executable, "-c", RUN_COMMANDS, COMMANDS],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
