import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import commonsvd as cs
from commonsvd.applications.completion.tables import conditionals

RNG = np.random.default_rng(0)
NAMES = list("abcdefgh")


def with_gaps(values, share=0.2):
    return np.where(RNG.random(values.shape) < share, np.nan, values)


def rmse(filled, true, given):
    return np.sqrt(np.mean(((filled - true) / true.std(axis=0))[np.isnan(given)] ** 2))


def planes(count):
    """Rows near three planes, which no one plane describes."""
    kinds = RNG.integers(3, size=count)
    factors = np.column_stack([RNG.normal(size=(count, 2)), np.ones(count)])
    rows = np.einsum("ij,ijk->ik", factors, RNG.normal(size=(3, 3, 8))[kinds])
    return rows + 0.02 * RNG.normal(size=rows.shape)


CURVED = planes(900)
CURVED_GAPS = with_gaps(CURVED)
FLAT = RNG.normal(size=(300, 2)) @ RNG.normal(size=(2, 8)) + RNG.normal(
    0, 0.05, (300, 8)
)
FLAT_GAPS = with_gaps(FLAT)
FRAME = pd.DataFrame(FLAT_GAPS, columns=NAMES).assign(site="x")[["site", *NAMES]]


@pytest.fixture(scope="module")
def curved():
    return cs.Imputer().fit(CURVED_GAPS[:600])


@pytest.fixture(scope="module")
def framed():
    return cs.Imputer().fit(FRAME)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_mixture_conditions_as_the_textbook_does(compiled, monkeypatch, rng):
    monkeypatch.setattr(conditionals, "worth_compiling", lambda seconds: compiled)
    roots = rng.normal(size=(19, 8, 12))
    mixture = conditionals.GaussianMixture(
        rng.dirichlet(np.ones(19)), rng.normal(size=(19, 8)), roots @ roots.mT
    )
    rows = np.where(np.tri(8, k=-1), np.nan, rng.normal(size=(8, 8)))[
        :, rng.permutation(8)
    ]
    fills = np.zeros(rows.shape)
    moments = np.zeros((19, 9, 9))
    for row, fill in zip(rows, fills, strict=True):
        known = ~np.isnan(row)
        parts = list(zip(mixture.means, mixture.covariances, strict=True))
        shares = mixture.weights * [
            multivariate_normal(mean[known], cov[known][:, known]).pdf(row[known])
            for mean, cov in parts
        ]
        for share, (mean, cov), sums in zip(
            shares / shares.sum(), parts, moments, strict=True
        ):
            gain = cov[:, known] @ np.linalg.inv(cov[known][:, known])
            z = np.append(gain @ (row - mean)[known], 1)
            fill += share * (mean + z[:-1]) * ~known
            sums += share * (np.outer(z, z) + np.pad(cov - gain @ cov[known], (0, 1)))
    for dtype in (np.float64, np.float32):
        given = conditionals.GappedRows(rows.astype(dtype))
        assert_allclose(mixture.fills(given), fills, atol=1e-4)
        assert_allclose(mixture.moments(given), moments, atol=1e-3)


def test_a_mixture_is_used_only_where_it_gains():
    filled, report = cs.complete(CURVED_GAPS, return_report=True)
    alone = cs.complete(CURVED_GAPS, n_clusters=1)
    error = rmse(filled, CURVED, CURVED_GAPS)
    assert report.n_clusters > 1 and error < 0.5 * rmse(alone, CURVED, CURVED_GAPS)
    assert error / 2 < report.error < 2 * error + 0.05
    assert_array_equal(filled[~np.isnan(CURVED_GAPS)], CURVED[~np.isnan(CURVED_GAPS)])
    assert cs.complete(FLAT_GAPS, return_report=True)[1].n_clusters == 1
    assert cs.complete(CURVED_GAPS, 6, return_report=True)[1].n_clusters == 1


def test_a_mixture_ignores_units_order_and_threads(rng):
    given = CURVED_GAPS[:400]
    with cs.settings(threads=1):
        expected = cs.complete(given, n_clusters=3)
    order = rng.permutation(len(given))
    with cs.settings(threads=3):
        other = cs.complete(given[order] * 1e200, n_clusters=3)
    assert_allclose(other / 1e200, expected[order], atol=1e-3)


def test_new_rows_are_filled_well_and_each_by_itself(curved):
    new = CURVED_GAPS[600:]
    filled = curved.transform(new)
    alone = cs.Imputer(n_clusters=1).fit(CURVED_GAPS[:600]).transform(new)
    assert rmse(filled, CURVED[600:], new) < 0.5 * rmse(alone, CURVED[600:], new)
    for row in range(5):
        assert_allclose(curved.transform(new[[row]]), filled[[row]], atol=1e-9)
    means = curved.transform(np.full((1, 8), np.nan))
    assert_allclose(means[0], CURVED[:600].mean(axis=0), atol=0.1)


def test_the_fitted_table_is_filled_as_complete_does(curved):
    given = CURVED_GAPS[:600]
    assert_allclose(curved.transform(given), cs.complete(given), atol=1e-3)
    assert_allclose(cs.Imputer().fit_transform(FLAT_GAPS), cs.complete(FLAT_GAPS))


def test_a_table_without_gaps_gives_a_model():
    imputer = cs.Imputer().fit(FLAT[:200])
    assert imputer.rank_ == 2
    assert rmse(imputer.transform(FLAT_GAPS[200:]), FLAT[200:], FLAT_GAPS[200:]) < 0.15
    assert cs.Imputer().fit([[1, 2], [1, 2]]).transform([[5, np.nan]]).tolist() == [
        [5, 2]
    ]


def test_a_column_that_is_never_negative_stays_so():
    true = np.column_stack([FLAT[:, :7], FLAT[:, 7].clip(0)])
    given = np.where(np.isnan(FLAT_GAPS), np.nan, true)
    assert cs.complete(given - 1, n_clusters=1)[:, 7].min() < -1
    assert cs.complete(given, n_clusters=1)[:, 7].min() == 0
    given[np.nanargmax(given[:, 7]), 7] = -999  # a code does not give the column a sign
    with pytest.warns(cs.AccuracyWarning, match="-999"):
        imputer = cs.Imputer().fit(given)
    filled = imputer.transform(np.column_stack([FLAT[:, :7], np.full(300, np.nan)]))
    assert filled[:, 7].min() == 0


def test_a_short_column_has_a_floor_unless_its_table_is_signed():
    line = np.arange(1.0, 9)
    given = np.column_stack([line, line + 1, np.append(np.nan, line[1:] - 1.5)])
    assert cs.complete(given)[0, 2] == 0
    assert cs.complete(given - [4, 4, 0])[0, 2] == pytest.approx(-0.5, abs=0.01)


@pytest.mark.parametrize("slip", [9999, -1e300])
def test_a_slip_in_a_new_row_is_named_and_not_used(framed, slip):
    row = pd.DataFrame([FLAT[0]], ["new"], NAMES).assign(site="y", a=np.nan, c=slip)
    with pytest.warns(cs.AccuracyWarning, match="row 'new', column 'c'"):
        filled = framed.transform(row)
    assert filled.loc["new", "c"] == slip
    assert filled.loc["new", "a"] == pytest.approx(FLAT[0, 0], abs=0.2)


def test_frames_are_matched_by_name_and_keep_their_text(framed):
    expected = cs.complete(FRAME)
    pd.testing.assert_frame_equal(framed.transform(FRAME.iloc[:, ::-1]), expected)
    row = pd.DataFrame([{**FRAME.dropna().iloc[0], "b": None}])
    assert framed.transform(row)["b"][0] == pytest.approx(
        FRAME.dropna()["b"].iloc[0], abs=0.3
    )
    for bad, message in [
        (FRAME.drop(columns="b"), "'b'"),
        (FRAME.assign(b="five"), "column 'b' of X does not hold numbers"),
        (FRAME.assign(b=np.inf), "infinity"),
        (FRAME.iloc[0], "one row"),
    ]:
        with pytest.raises(cs.InputError, match=message):
            framed.transform(bad)


def test_other_containers_come_back_as_they_came(framed, torch, da):
    polars = pytest.importorskip("polars")
    rows = polars.from_pandas(FRAME[:5]).with_columns(b=None)
    expected = framed.transform(FRAME[:5].assign(b=np.nan))
    assert_allclose(framed.transform(rows).drop("site").to_numpy(), expected[NAMES])
    imputer = cs.Imputer().fit(da.from_array(FLAT_GAPS, (100, 8)))
    filled = imputer.transform(torch.tensor(FLAT_GAPS, dtype=torch.float32))
    assert filled.dtype == torch.float32
    assert_allclose(filled, cs.complete(FLAT_GAPS), atol=1e-4)


@pytest.mark.filterwarnings("ignore")
def test_it_is_a_scikit_learn_transformer():
    check_estimator(cs.Imputer())
    pipeline = make_pipeline(cs.Imputer(), LinearRegression())
    pipeline.fit(FLAT_GAPS[:200, 1:], FLAT[:200, 0])
    assert pipeline.score(FLAT_GAPS[200:, 1:], FLAT[200:, 0]) > 0.9


def test_a_saved_mixture_fills_alike(curved, tmp_path):
    cs.save(curved, tmp_path / "model.npz")
    loaded = cs.load(tmp_path / "model.npz")
    assert (loaded.n_clusters_, loaded.error_) == (curved.n_clusters_, curved.error_)
    assert_allclose(
        loaded.transform(CURVED_GAPS), curved.transform(CURVED_GAPS), atol=1e-9
    )


def test_bad_numbers_of_clusters_are_refused():
    with pytest.raises(cs.InputError, match="n_clusters"):
        cs.complete(FLAT_GAPS, n_clusters=301)
    with pytest.raises(cs.InputError, match="at most 128 columns"):
        cs.complete(FLAT_GAPS.T, n_clusters=2)


def test_a_saved_model_fills_one_new_row_by_name(cli, rng):
    true = rng.normal(size=(80, 2)) @ rng.normal(size=(2, 6))
    table = pd.DataFrame(true, columns=list("abcdef"))
    table[1:].mask(rng.random((79, 6)) < 0.1).to_csv("old.csv", index=False)
    table[:1].assign(b=np.nan).iloc[:, ::-1].to_csv("new.csv", index=False)
    cli.json("complete", "old.csv", "--model", "model.npz")
    report = cli.json("apply", "model.npz", "new.csv", "-o", "filled.csv")
    assert report["gaps_filled"] == 1
    filled = pd.read_csv("filled.csv")
    assert list(filled) == list("fedcba")
    assert_allclose(filled[list("abcdef")], true[:1], atol=0.01)
