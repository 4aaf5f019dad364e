import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import coo_array, random_array
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import commonsvd as cs
from commonsvd.applications.completion.kernels.row_posteriors import row_posteriors

METHODS = ("bayes", "svd", "gradient")


def generated(users=90, items=60, count=2400, noise=0.3):
    """Pairs and ratings to fit, and 500 more to test on."""
    rng = np.random.default_rng(0)
    true = (
        3
        + rng.normal(size=(users, 2)) @ rng.normal(size=(2, items))
        + rng.normal(size=items)
    )
    pairs = np.column_stack(
        np.unravel_index(rng.permutation(true.size)[: count + 500], true.shape)
    )
    ratings = true[*pairs.T] + noise * rng.normal(size=len(pairs))
    return pairs[:count], ratings[:count], pairs[count:], ratings[count:]


PAIRS, RATINGS, ASKED, ANSWERS = generated()


def fit(pairs=PAIRS, ratings=RATINGS, **options):
    return cs.MatrixCompletion(**{"rank": 4, "max_iter": 12, **options}).fit(
        pairs, ratings
    )


def rmse(predicted, true):
    return np.sqrt(np.mean((predicted - true) ** 2))


@pytest.mark.parametrize("size", [1, 6, 15])
def test_row_posteriors_match_dense_solves(rng, size):
    matrix = random_array((21, 70), density=0.5, rng=rng).toarray()
    matrix[3], matrix[10, 2:] = 0, 0
    rows = coo_array(matrix).tocsr()
    design, precision = rng.normal(size=(70, size + 2)), rng.uniform(0.5, 2, 21)
    prior, normals = rng.normal(size=(2, 21, size))
    means, spreads, misfits = row_posteriors(
        (rows.indptr, rows.indices, rows.data), design, precision, prior, normals
    )
    for i, row in enumerate(matrix):
        D, target = (
            design[row != 0, :size],
            (design[:, size] * row - design[:, size + 1])[row != 0],
        )
        gram = np.eye(size) + precision[i] * D.T @ D
        mean = np.linalg.solve(gram, prior[i] + precision[i] * D.T @ target)
        misfit = precision[i] * np.sum((target - D @ mean) ** 2) + np.sum(
            (mean - prior[i]) ** 2
        )
        np.testing.assert_allclose(means[i], mean, atol=1e-4)
        np.testing.assert_allclose(
            spreads[i],
            np.linalg.solve(np.linalg.cholesky(gram).T, normals[i]),
            atol=1e-4,
        )
        assert misfits[i] == pytest.approx(misfit, abs=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_reaches_the_noise_and_knows_its_error(method):
    model = cs.MatrixCompletion(method=method).fit(PAIRS, RATINGS)
    predicted, std = model.predict(ASKED, return_std=True)
    assert rmse(predicted, ANSWERS) < 0.38
    assert 0.85 < np.std((predicted - ANSWERS) / std) < 1.15
    assert model.score(ASKED, ANSWERS) > 0.9
    assert method == "bayes" or 2 <= model.rank_ <= 5


def test_ratings_without_noise_are_recovered():
    pairs, ratings, asked, answers = generated(noise=0)
    assert (
        rmse(
            cs.MatrixCompletion().fit(pairs, ratings).predict(asked),
            answers.clip(ratings.min(), ratings.max()),
        )
        < 0.02
    )


@pytest.mark.parametrize("method", METHODS)
def test_shift_units_order_and_dtype_change_nothing(rng, method):
    model = fit(method=method)
    expected, std = model.predict(ASKED, return_std=True)
    for scale, shift in [(1, 1e8), (1e200, 0), (1e-200, 0), (20, -7)]:
        other = fit(ratings=RATINGS * scale + shift, method=method)
        predicted, other_std = other.predict(ASKED, return_std=True)
        np.testing.assert_allclose((predicted - shift) / scale, expected, atol=2e-3)
        np.testing.assert_allclose(other_std / scale, std, atol=2e-3)
        assert other.recommend(5) == model.recommend(5)
    order = rng.permutation(len(PAIRS))
    np.testing.assert_array_equal(
        fit(PAIRS[order], RATINGS[order], method=method).predict(ASKED), expected
    )
    single = fit(ratings=(RATINGS * 1e30).astype(np.float32), method=method).predict(
        ASKED
    )
    assert single.dtype == np.float32
    np.testing.assert_allclose(single / 1e30, expected, atol=2e-3)


def test_every_container_gives_the_same_model(torch):
    expected = fit().predict(ASKED)
    frozen = np.asfortranarray(PAIRS), RATINGS.copy()
    for array in frozen:
        array.flags.writeable = False
    frame = pd.DataFrame(
        {"user": pd.Categorical(PAIRS[:, 0]), "item": PAIRS[:, 1].astype(str)}
    )
    for given in [
        frozen,
        (PAIRS.tolist(), RATINGS.tolist()),
        (zip(*PAIRS.T, strict=True), RATINGS),
        (PAIRS.astype(float), RATINGS),
        (PAIRS.astype("S"), RATINGS),
        (PAIRS.astype(">i2"), RATINGS),
        (frame, pd.Series(RATINGS)),
        (torch.tensor(PAIRS), torch.tensor(RATINGS)),
        (coo_array((RATINGS, tuple(PAIRS.T))), None),
    ]:
        np.testing.assert_array_equal(fit(*given).predict(ASKED), expected)


def test_threads_change_nothing():
    pairs, ratings, asked, _ = generated(900, 300, 100_000)

    def outputs(_=None):
        model = fit(pairs, ratings, max_iter=3)
        return model.predict(asked).tolist(), model.recommend(7)

    with cs.settings(threads=1):
        expected = outputs()
    with cs.settings(threads=3):
        assert outputs() == expected
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(outputs, range(2))) == [expected] * 2


def test_ids_match_by_their_text_and_lose_nothing():
    users = ["007", "7", "NA", 2**53, 2**53 + 1, 2**70, "café"]
    model = cs.MatrixCompletion().fit(
        [(user, item) for user in users for item in (1, 2.0, 3)], np.repeat(range(7), 3)
    )
    assert set(model.users_) == set(users)
    asked = [
        ("007", "1"),
        (7, 1),
        ("NA", 1.0),
        (str(2**53), 1),
        (2**53 + 1, 2),
        (2**70, "2"),
        ("cafe\u0301", 3),
    ]
    table = model.predict_table(asked)
    assert not table[["unseen_user", "unseen_item"]].any(axis=None)
    assert (np.diff(table["prediction"]) > 0.3).all()
    mixed = pd.DataFrame(
        {"user": np.array([2**63 + 1, 2**63 + 2], np.uint64), "item": [1.0, 2.0]}
    )
    assert cs.MatrixCompletion().fit(mixed, [1, 2]).users_.tolist() == [
        2**63 + 1,
        2**63 + 2,
    ]


@pytest.mark.parametrize("method", METHODS)
def test_unseen_ids_are_flagged_and_use_what_is_known(method):
    model, means = fit(method=method), pd.Series(RATINGS).groupby(PAIRS[:, 1]).mean()
    asked = [
        ("new", means.idxmax()),
        ("new", means.idxmin()),
        (0, "new"),
        ("new", "new"),
        (0, 0),
    ]
    with pytest.warns(cs.AccuracyWarning, match="4 of 5 pairs"):
        predicted, std = model.predict(asked, return_std=True)
    assert predicted[0] > predicted[3] + 1 > predicted[1] + 2
    assert method != "bayes" or std[:4].min() > 2 * std[4]
    table = model.predict_table(asked)
    assert table["unseen_user"].tolist() == [True, True, False, True, False]
    assert table["unseen_item"].tolist() == [False, False, True, True, False]


def test_the_last_of_repeated_ratings_counts():
    with pytest.warns(UserWarning, match="1 of the ratings repeat"):
        model = fit(np.vstack([PAIRS[:1], PAIRS]), np.append(99, RATINGS))
    assert model.n_repeats_ == 1
    np.testing.assert_array_equal(model.predict(ASKED), fit().predict(ASKED))


@pytest.mark.parametrize(
    ("pairs", "ratings", "options", "message"),
    [
        ([(1, 1), (1, 2)], [4, np.nan], {}, r"ratings\[1\] is NaN"),
        ([(1, 1), (1, 2)], [np.inf, 1], {}, r"ratings\[0\] is infinity"),
        ([(1, 1), (1, 2)], [1j, 1], {}, "Complex"),
        ([(1, 1), (1, None)], [4, 5], {}, r"pairs\[1, 1\] is missing"),
        ([(1, 1), ("", 2)], [4, 5], {}, r"pairs\[1, 0\] is empty"),
        (
            np.ma.masked_equal([(1, 1), (2, 1)], 2),
            [4, 5],
            {},
            r"pairs\[1, 0\] is missing",
        ),
        (np.array([(1, 1), (2.0**53, 2)]), [4, 5], {}, r"pairs\[1, 0\].*every digit"),
        (np.array([(1, 1), (2**24, 2)], np.float32), [4, 5], {}, "every digit"),
        ([(1, 1, 4)], [4], {}, r"must be \(N, 2\)"),
        ([(1, 1)], [4, 5], {}, "2 entries for 1 pairs"),
        ([], [], {}, "empty"),
        ([(1, 1), (2, 2)], [4, 5], {"rank": 3}, "largest allowed here is 2"),
        ([(1, 1)], [4], {"method": "als"}, "choose one of"),
        ([(1, 1)], [4], {"max_iter": 0}, "max_iter"),
        ([(1, 1)], [4], {"random_state": -1}, "random_state"),
    ],
)
def test_bad_input_is_refused_with_its_place(pairs, ratings, options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.MatrixCompletion(**options).fit(pairs, ratings)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "pairs",
    [[(1, 1)], [(1, 1), (1, 2), (1, 3)], [(1, 1), (2, 1)], [(1, 1), (2, 2), (3, 3)]],
)
@pytest.mark.parametrize("value", [0, 0.1])
def test_equal_ratings_give_that_rating(method, pairs, value):
    model = cs.MatrixCompletion(method=method).fit(pairs, [value] * len(pairs))
    assert model.predict_table([*pairs, (9, 9)])["prediction"].tolist() == [value] * (
        len(pairs) + 1
    )
    assert model.recommend(1) == [
        item for item in model.items_ if (1, item) not in pairs
    ]
    assert model.fold_in([(8, 1)], [value]).predict([(8, 1)]) == value


def tastes(rng):
    """Even users rate even items, and odd users odd ones.

    All like the items below 20 best.
    """
    pairs = np.array(
        [
            (user, 2 * item + user % 2)
            for user in range(120)
            for item in rng.permutation(20)[:10]
        ]
    )
    return pairs, np.where(pairs[:, 1] < 20, 5.0, 2.0)


def test_recommend_follows_taste_and_leaves_out_the_rated(rng):
    pairs, ratings = tastes(rng)
    model = fit(pairs, ratings)
    for user in range(10):
        rated = set(pairs[pairs[:, 0] == user, 1])
        assert set(model.recommend(str(user), 2)) <= set(range(user % 2, 20, 2)) - rated
        assert sorted(model.recommend(user, 100)) == sorted(set(range(40)) - rated)
    with pytest.warns(cs.AccuracyWarning, match="most rated"):
        assert (
            model.recommend("nobody", 5)
            == np.argsort(-np.bincount(pairs[:, 1]), kind="stable")[:5].tolist()
        )
    model.fold_in([("new", 1), ("new", 3), ("new", 5), ("new", "fresh")], [5, 5, 5, 5])
    assert set(model.recommend("new", 4)) <= set(range(7, 20, 2))
    assert "fresh" not in model.recommend("new", 100)
    with pytest.raises(cs.InputError, match="k is 0"):
        model.recommend(1, 0)


@pytest.mark.parametrize("method", METHODS)
def test_folded_in_users_are_predicted_as_well_as_fitted_ones(method):
    late, theirs = PAIRS[:, 0] >= 70, ASKED[:, 0] >= 70
    model = fit(PAIRS[~late], RATINGS[~late], method=method, rank=2, max_iter=None)
    before = model.predict(ASKED[~theirs])
    with warnings.catch_warnings(action="error"):
        predicted, std = model.fold_in(PAIRS[late], RATINGS[late]).predict(
            ASKED[theirs], return_std=True
        )
    assert rmse(predicted, ANSWERS[theirs]) < 0.42
    assert 0.7 < np.std((predicted - ANSWERS[theirs]) / std) < 1.3
    np.testing.assert_array_equal(model.predict(ASKED[~theirs]), before)


def test_held_out_errors_are_honest():
    model = fit(max_iter=None)
    errors = model.held_out_errors()
    assert errors["model"] == pytest.approx(
        rmse(model.predict(ASKED), ANSWERS), rel=0.2
    )
    assert errors["biases"] > 3 * errors["model"]


def test_saving_cloning_and_refitting(tmp_path):
    model = fit(PAIRS.astype(str))
    cs.save(model, tmp_path / "model.npz")
    for other in (
        cs.load(tmp_path / "model.npz"),
        pickle.loads(pickle.dumps(model)),
        clone(model).fit(PAIRS, RATINGS),
    ):
        np.testing.assert_array_equal(other.predict(ASKED), model.predict(ASKED))
        assert list(map(str, other.recommend(3))) == model.recommend(3)
    assert model.fit(
        [(n, m) for n in range(5) for m in range(n + 1)], range(15)
    ).recommend(3) == [4]
    with pytest.raises(NotFittedError):
        cs.MatrixCompletion().predict(ASKED)
    with pytest.raises(cs.InputError, match="not fitted"):
        cs.save(cs.MatrixCompletion(), tmp_path / "model.npz")


def test_a_model_of_format_1_still_works():
    model = cs.load(
        Path(__file__).parents[1] / "fixtures" / "v1" / "MatrixCompletion.npz"
    )
    # It was fitted to (user % 3) + item / 2, for the pairs of 12 users and 6 items
    # whose sum is no multiple of 6.
    np.testing.assert_allclose(
        model.predict([(4, 2), (2, 4), (9, 3)]), [2, 4, 1.5], atol=0.15
    )
    assert model.recommend(4) == [2]


def test_movielens_targets(data):
    table = np.loadtxt(
        data / "ml-latest-small" / "ratings.csv", delimiter=",", skiprows=1
    )
    test = np.arange(len(table)) % 10 == 9
    predicted = (
        cs.MatrixCompletion()
        .fit(table[~test, :2], table[~test, 2])
        .predict_table(table[test, :2])
    )
    assert rmse(predicted["prediction"], table[test, 2]) <= 0.820
    assert (
        0.93
        < np.mean(
            abs(predicted["prediction"] - table[test, 2]) < 1.96 * predicted["std"]
        )
        < 0.97
    )
    test = np.random.default_rng(0).random(len(table)) < 0.2
    model = cs.MatrixCompletion().fit(table[~test, :2], table[~test, 2])
    liked = pd.DataFrame(table[test & (table[:, 2] >= 4)]).groupby(0)[1]
    assert (
        np.mean([items.isin(model.recommend(user)).mean() for user, items in liked])
        >= 0.21
    )
