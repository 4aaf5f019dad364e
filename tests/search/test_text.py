import multiprocessing
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

import commonsvd as cs
from commonsvd.applications.search import counting
from commonsvd.applications.search.index import best_first

PLAIN = {"language": None, "blend": 0}


@pytest.fixture(scope="module")
def corpus():
    """Four subjects with 60 words each, and some words that all share."""
    rng = np.random.default_rng(0)
    draw = lambda prefix, count: [f"{prefix}{k}" for k in rng.zipf(1.3, count) % 60]  # noqa: E731
    return [
        " ".join(draw("abcd"[k % 4], rng.integers(8, 30)) + draw("z", 6))
        for k in range(160)
    ]


def test_the_textbook_example():
    texts = [
        "banana cherry elder",
        "cherry elder",
        "apple banana date",
        "apple banana date date",
    ]
    index = cs.LSA(2, weighting="binary", center=True, blend=0).fit(texts)
    np.testing.assert_allclose(index.singular_values_, [2.070, 0.683], atol=1e-3)
    np.testing.assert_allclose(
        index.components_[0], [0.481, 0.272, -0.481, 0.481, -0.481], atol=1e-3
    )
    assert index.topics()[0][-1] == "banana"
    assert index.cluster(2).tolist() in ([0, 0, 1, 1], [1, 1, 0, 0])


def weighted(corpus, weighting):
    counts = CountVectorizer().fit_transform(corpus).toarray()
    shares = counts / counts.sum(axis=0)
    spread = 1 + np.sum(shares * np.log(np.where(counts, shares, 1)), axis=0) / np.log(
        len(counts) + 1
    )
    tf_idf = TfidfVectorizer().fit_transform(corpus).toarray()
    choices = {"count": counts, "binary": counts > 0, "tf-idf": tf_idf}
    return choices.get(weighting, normalize(np.log1p(counts) * spread)).astype(float)


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("weighting", ["binary", "count", "tf-idf", "log-entropy"])
def test_plain_lsa_matches_a_dense_svd(corpus, weighting, center):
    matrix = weighted(corpus, weighting)
    left, values, _ = np.linalg.svd(
        matrix - center * matrix.mean(axis=0), full_matrices=False
    )
    index = cs.LSA(5, weighting=weighting, center=center, **PLAIN)
    np.testing.assert_allclose(
        abs(index.fit_transform(corpus)), abs(left[:, :5] * values[:5]), atol=2e-3
    )
    np.testing.assert_allclose(index.singular_values_, values[:5], rtol=1e-5)
    unit = normalize(left[:, :5] * values[:5])
    np.testing.assert_allclose(
        index.similarity(corpus[:7]), unit[:7] @ unit.T, atol=2e-3
    )


def test_a_full_blend_is_bm25(corpus):
    words = [text.split() for text in corpus]
    lengths, scores = np.array([len(text) for text in words]), 0
    for word in ("a1", "b7", "z2"):
        counts = np.array([text.count(word) for text in words])
        rarity = np.log(
            1
            + (len(words) - np.count_nonzero(counts) + 0.5)
            / (np.count_nonzero(counts) + 0.5)
        )
        scores += (
            rarity
            * counts
            * 2.2
            / (counts + 1.2 * (0.25 + 0.75 * lengths / lengths.mean()))
        )
    np.testing.assert_allclose(
        cs.LSA(blend=1).fit(corpus).similarity("a1 b7 z2")[0],
        scores / scores.max(),
        atol=1e-6,
    )


def test_subjects_and_rare_words_are_both_found(corpus):
    index = cs.LSA(4).fit(
        [
            *corpus,
            corpus[0]
            + " "
            + "filler " * 200
            + "a quokka hides here "
            + "filler " * 200,
        ]
    )
    hits = index.search("b7", 30)
    assert all(hit.index % 4 == 1 for hit in hits)
    assert any("b7" not in corpus[hit.index].split() for hit in hits)
    assert [hit.score for hit in hits] == sorted(
        index.similarity(["b7"])[0], reverse=True
    )[:30]
    best = index.search("Quokkas")[0]
    assert best.index == 160
    assert "a quokka hides" in best.snippet
    assert len(best.snippet) < 170


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("भाषा", "हिन्दी भाषा सुंदर है।"),
        ("北京", "我爱北京天安门。"),
        ("猫", "うちの猫は白い"),
        ("ข้าว", "ฉันชอบกินข้าวผัด"),
        ("vitamin C", "Vitamin C cures scurvy"),
        (unicodedata.normalize("NFD", "CAFÉ"), "the café’s terrace"),
        ("café", unicodedata.normalize("NFD", "«café»")),
        ("STRASSE", "Straße"),
        ("istanbul", "İstanbul"),
        ("gpu", "用ＧＰＵ计算"),
        ("cooperation", "co\u00adoperation\u00a0pays\ud800"),
    ],
)
def test_words_survive_and_equal_forms_match(query, text):
    others = ["vitamin D", "भूषा और भोजन", "京都在北方", "cafeteria food", "เขาวิ่ง"]
    first, second = cs.LSA().fit([*others, text]).search(query, 2)
    assert first.index == len(others)
    assert first.score > second.score + 0.05


def test_the_language_is_found():
    texts = [
        "Die Häuser stehen an der Straße und sind alt",
        "Der Hund spielt mit dem Ball",
        "Das ist ein Baum",
    ]
    index = cs.LSA().fit(texts)
    assert index.search("Haus")[0].index == 0
    assert index.search("der und") == []
    assert cs.LSA(stop_words=["Hund"]).fit(texts).search("hund") == []
    assert cs.LSA(stem=False).fit(texts).search("Haus") == []


@pytest.mark.parametrize("options", [{}, {"center": True, "blend": 0}])
def test_empty_documents_and_unknown_words(options):
    index = cs.LSA(**options).fit(
        ["", "cats purr", "the", "dogs bark", "cats and dogs"]
    )
    assert index.transform(["", "cats"]).shape == (2, index.vectors_.shape[1])
    assert not index.vectors_[[0, 2]].any()
    assert {hit.index for hit in index.search("cat")} == {1, 3, 4}
    assert index.cluster(2)[[0, 2]].tolist() == [-1, -1]
    for query in ("", "zebra", "the ..."):
        assert (hits := index.search(query)) == []
        assert "no word that the index knows" in hits.reason
    with pytest.warns(cs.AccuracyWarning, match="query 1 has no word"):
        assert not index.similarity(["cat", "zebra"])[1].any()


@pytest.mark.parametrize("texts", [["cats"], ["cats", "cats"], ["cats dogs"] * 40])
def test_corpora_without_variety(texts):
    assert cs.LSA().fit(texts).search("cat")[0].index == 0
    assert cs.LSA(center=True).fit([*texts, *texts]).search("cat")[0].index == 0


def test_added_documents_bring_their_words(corpus):
    index = cs.LSA().fit(corpus)
    index.search("a1")
    index.add([corpus[3], "quokka wombat"], names=["copy", "new"]).add("")
    np.testing.assert_allclose(index.vectors_[160], index.vectors_[3], atol=1e-6)
    assert index.search("wombats")[0][2:] == ("new", "quokka wombat")
    assert index.names_[159:] == ["159", "copy", "new", "162"]
    assert index.similarity(["a1"]).shape == (1, 163)


def test_order_batches_and_threads_change_nothing(corpus, rng, monkeypatch):
    queries, order = ["a1 a5", "z3", "c2 d9"], rng.permutation(len(corpus))
    with cs.settings(threads=1):
        index = cs.LSA().fit(corpus)
    monkeypatch.setattr(counting, "_BATCH", 500)
    with ThreadPoolExecutor(2) as pool:
        others = list(
            pool.map(
                lambda texts: cs.LSA().fit(texts),
                [pd.Series(corpus)[order], np.array(corpus)[order]],
            )
        )
    for other in others:
        np.testing.assert_allclose(
            other.similarity(queries), index.similarity(queries)[:, order], atol=1e-3
        )
        np.testing.assert_array_equal(other.cluster(7), index.cluster(7)[order])


def _largest_cluster(texts):
    return np.bincount(cs.LSA().fit(texts).cluster(4)).max()


@pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(), reason="no fork here"
)
def test_a_forked_child_can_index(corpus):
    expected = _largest_cluster(corpus)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(_largest_cluster, [corpus]).get(60) == expected


@pytest.mark.parametrize(
    "options", [{}, {"method": "kmeans"}, {"method": "ward"}, {"metric": "spearman"}]
)
def test_clusters_are_the_subjects(corpus, options):
    index = cs.LSA(8).fit(corpus)
    labels = index.cluster(4, **options)
    assert adjusted_rand_score(np.arange(160) % 4, labels) > 0.85
    for k, letter in enumerate("abcd"):
        assert {
            word[0]
            for word in index.cluster_words(labels, 4)[
                np.bincount(labels[k::4]).argmax()
            ]
        } == {letter}


@pytest.mark.parametrize("size", [5, 3000, 100_003])
def test_the_top_k_is_that_of_a_full_sort(rng, size):
    for scores in (rng.normal(size=size), rng.integers(0, 3, size).astype(float)):
        assert (
            best_first(scores, 10, -np.inf)
            == np.argsort(-scores, kind="stable")[:10].tolist()
        )


@pytest.mark.parametrize(
    ("options", "texts", "message"),
    [
        ({}, "one text", "one string"),
        ({}, [], "empty"),
        ({}, ["cat", None], r"texts\[1\] is None"),
        ({}, pd.DataFrame({"a": ["cat"]}), "one column"),
        ({}, ["the", ""], "no words"),
        ({"n_components": 3}, ["cat fish", "dog"], "largest allowed here is 2"),
        ({"min_documents": 2}, ["cat", "dog"], "min_documents"),
        ({"blend": 2}, ["cat"], "blend"),
        ({"weighting": "bm25"}, ["cat"], "weighting"),
        ({"language": "elvish"}, ["cat"], "language"),
        ({"stop_words": "english"}, ["cat"], "stop_words"),
    ],
)
def test_bad_input_is_named(options, texts, message):
    with pytest.raises(cs.InputError, match=message):
        cs.LSA(**options).fit(texts)


def test_saving_keeps_everything(corpus, tmp_path):
    index = cs.LSA(center=True).fit(corpus, names=range(1000, 1160)).add("quokka")
    cs.save(index, tmp_path / "index.npz")
    assert cs.load(tmp_path / "index.npz").search("a1 quokka") == index.search(
        "a1 quokka"
    )


def test_a_stored_index_still_opens():
    index = cs.load(Path(__file__).parents[1] / "fixtures" / "v1" / "LSA.npz")
    assert index.search("lending", 1)[0][2:] == ("bank", "Banks lend money.")
    assert index.add("Owls hunt mice.").search("owl", 1)[0].index == 3


@pytest.mark.parametrize(("name", "target"), [("med", 0.70), ("cranfield", 0.37)])
def test_mean_average_precision(data, name, target, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    from benchmarks.groups.search import collection, mean_average_precision

    texts, queries, relevant = collection(data, name)
    assert (
        mean_average_precision(cs.LSA().fit(texts).similarity(queries), relevant)
        >= target
    )
