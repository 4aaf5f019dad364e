"""Events with their counts, the lists of many users, and similar items."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import ndcg_score
from stored_models import clicks

import commonsvd as cs
from commonsvd.applications.completion.ratings.observations import hold_out

USERS = 300
ITEMS = 200


@pytest.fixture(scope="module")
def events():
    return clicks(np.random.default_rng(0), USERS, ITEMS)


@pytest.fixture(scope="module")
def model(events):
    return cs.MatrixCompletion().fit(events)


def around_the_ring(first, second):
    return abs((np.subtract(first, second) + ITEMS // 2) % ITEMS - ITEMS // 2)


def test_repeats_are_counted_in_every_form(events, model):
    counts = np.zeros((USERS, ITEMS))
    np.add.at(counts, tuple(events.T), 1)
    assert_array_equal(model.history_.toarray(), counts)
    assert model.n_repeats_ == len(events) - np.count_nonzero(counts)
    pairs, times = np.unique(events, axis=0, return_counts=True)
    for data in [(pairs, times), (sparse.csr_array(counts),)]:
        counted = cs.MatrixCompletion(counts=True).fit(*data)
        assert counted.recommend(range(9)) == model.recommend(range(9))


def test_a_list_leans_towards_what_is_chosen_again(events):
    model = cs.MatrixCompletion().fit(events)
    for favourite, other in [(20, 120), (120, 20)]:
        user = f"fan of {favourite}"
        model.fold_in([(user, favourite)] * 30 + [(user, other)])
        assert (around_the_ring(model.recommend(user, 3), favourite) < 10).all()


def test_many_users_get_the_lists_that_each_would(events, model):
    users = [7, "nobody", 250, 7]
    with pytest.warns(cs.AccuracyWarning, match="'nobody' is unseen"):
        lists = model.recommend(users, 4)
    assert [lists[0], *lists[2:]] == [model.recommend(user, 4) for user in (7, 250, 7)]
    table = model.recommend_table(k=4)
    assert table["item"].tolist() == np.ravel(model.recommend(model.users_, 4)).tolist()
    assert table["rank"].tolist() == [1, 2, 3, 4] * USERS
    assert not set(zip(table["user"], table["item"], strict=True)) & set(
        map(tuple, events)
    )


def test_similar_items_are_shrunk_cosines(model):
    counts = model.history_.toarray()
    chosen = (counts > 0) * 1.0
    liking = np.log2(1 + counts) / chosen.sum(axis=1, keepdims=True) ** 0.25
    units = liking / np.linalg.norm(liking, axis=0)
    shared = chosen[:, 50] @ chosen
    exact = units[:, 50] @ units * shared / (shared + 5)
    items, similarities = model.similar_items(50, 5, return_similarity=True)
    assert_allclose(similarities, np.sort(exact)[-2:-7:-1], rtol=1e-5)
    assert_allclose(similarities, exact[items], rtol=1e-5)
    assert (around_the_ring(items, 50) < 10).all()


def test_held_out_scores_are_those_of_a_fit_without_the_pairs(model):
    shown, hidden = hold_out(model.history_, np.random.default_rng(0))
    second = cs.MatrixCompletion(counts=True).fit(shown)
    users = np.flatnonzero(np.diff(hidden.indptr))
    wanted = hidden.toarray()[users] > 0
    places = np.zeros(wanted.shape)
    np.put_along_axis(places, np.array(second.recommend(users, 5)), [5, 4, 3, 2, 1], 1)
    scores = model.held_out_ranking(5)
    recalls = (wanted * (places > 0)).sum(axis=1) / wanted.sum(axis=1)
    assert_allclose(scores["recall"], recalls.mean())
    assert_allclose(scores["ndcg"], ndcg_score(wanted, places, k=5))
    assert scores["recall"] > 5 * scores["popular_recall"]


def test_a_saved_model_gives_the_same_lists(tmp_path, model):
    cs.save(model, tmp_path / "model.npz")
    loaded = cs.load(tmp_path / "model.npz")
    assert loaded.events_
    assert loaded.recommend(model.users_) == model.recommend(model.users_)


def test_refusals(model):
    with pytest.raises(cs.InputError, match="ratings is missing"):
        cs.MatrixCompletion().fit([(1, 1), (1, 2)], [4, 5]).fold_in([(2, 1)])
    with pytest.raises(cs.InputError, match="position 1 is -2"):
        cs.MatrixCompletion(counts=True).fit([(1, 1), (1, 2)], [1, -2])
    with pytest.raises(cs.InputError, match="'absent' is unseen"):
        model.similar_items("absent")
    with pytest.raises(cs.InputError, match="held_out_ranking"):
        model.held_out_errors()
    with pytest.warns(cs.AccuracyWarning, match="fitted to events"):
        model.predict([(0, 0)])


def test_the_commands(cli, events):
    log = pd.DataFrame(events, columns=["user", "item"])
    log.value_counts().reset_index().to_csv("counts.csv", index=False)
    titles = pd.DataFrame({"item": range(ITEMS)})
    titles.assign(title=[f"thing {k}" for k in range(ITEMS)]).to_csv(
        "t.csv", index=False
    )
    report = cli.json("ratings", "fit", "counts.csv", "--counts", "-o", "m.npz")
    model = cs.load("m.npz")
    assert report["events"] == len(events)
    assert report["held_out_ndcg_at_10"] == model.held_out_ranking()["ndcg"]

    options = ["-k", 3, "--titles", "t.csv"]
    cli.json("ratings", "recommend", "m.npz", "--all", *options, "-o", "all.csv")
    written = pd.read_csv("all.csv", dtype=str)
    assert (
        written["item"].tolist() == np.ravel(model.recommend(model.users_, 3)).tolist()
    )
    assert (written["title"] == "thing " + written["item"]).all()
    report = cli.json("ratings", "recommend", "m.npz", 4, "nobody", *options)
    assert (report["unseen_users"], len(report["items"])) == (1, 6)
    report = cli.json("ratings", "similar", "m.npz", 50, *options)
    assert [row["item"] for row in report["items"]] == model.similar_items(50, 3)
    assert "or --all" in cli.error("ratings", "recommend", "m.npz")


def test_both_forms_of_the_benchmarks_peer_are_ease(rng, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    ease = import_module("benchmarks.peers.ease")
    X = rng.random((6, 9))
    others = X[:, 1:]
    exact = others @ np.linalg.solve(
        others.T @ others + 2 * np.eye(8), others.T @ X[:, 0]
    )
    assert_allclose(ease.by_items(X, 2)[:, 0], exact)
    assert_allclose(ease.by_users(X, 2)[:, 0], exact)
