"""Text and image search."""

import json
import lzma
import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import commonsvd as cs
from benchmarks.harness import Row, compare, data_folder
from benchmarks.peers import pca

_COLLECTIONS = {
    "med": ("MED.ALL", "MED.QRY", "MED.REL"),
    "cranfield": ("cran.all.1400", "cran.qry", "cranqrel"),
}


def _records(path: Path) -> list[str]:
    """The title and abstract of each record of a SMART file."""
    records = (
        re.split(r"(?m)^\.([A-Z])\s*$", record)
        for record in re.split(r"(?m)^\.I.*", path.read_text())[1:]
    )
    fields = (zip(parts[1::2], parts[2::2], strict=True) for parts in records)
    return [" ".join(text for key, text in pairs if key in "TW") for pairs in fields]


def collection(folder: Path, name: str) -> tuple[list[str], list[str], np.ndarray]:
    """Texts, queries, and which texts are relevant to each query."""
    paths = [folder / name / file for file in _COLLECTIONS[name]]
    texts, queries, judged = (
        _records(paths[0]),
        _records(paths[1]),
        np.loadtxt(paths[2], int),
    )
    judged = judged[judged[:, -1] > 0]
    relevant = np.zeros((len(queries), len(texts)), bool)
    relevant[judged[:, 0] - 1, judged[:, -2] - 1] = True
    return texts, queries, relevant


def mean_average_precision(scores: np.ndarray, relevant: np.ndarray) -> float:
    hits = np.take_along_axis(
        relevant, np.argsort(-scores, axis=1, kind="stable"), axis=1
    )
    precisions = hits.cumsum(axis=1) / np.arange(1, hits.shape[1] + 1)
    return float(np.mean((precisions * hits).sum(axis=1) / hits.sum(axis=1)))


def _scikit_learn(
    texts: list[str], rank: int, least: int = 2
) -> tuple[Any, np.ndarray]:
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import Normalizer

    weights = TfidfVectorizer(
        stop_words="english", min_df=least, sublinear_tf=True, dtype=np.float32
    )
    pipeline = make_pipeline(weights, TruncatedSVD(rank, random_state=0), Normalizer())
    return pipeline, pipeline.fit_transform(texts)


def _gensim(texts: list[str], rank: int) -> Any:
    from gensim import corpora, models, utils
    from gensim.parsing.preprocessing import STOPWORDS

    words = [
        [word for word in utils.simple_preprocess(text) if word not in STOPWORDS]
        for text in texts
    ]
    dictionary = corpora.Dictionary(words)
    dictionary.filter_extremes(no_below=2, no_above=1.0)
    weighted = list(
        models.TfidfModel(dictionary=dictionary)[list(map(dictionary.doc2bow, words))]
    )
    return models.LsiModel(
        weighted, rank, dictionary, onepass=False, dtype=np.float32, random_seed=0
    )


def _generated(count: int, length: int = 12) -> list[str]:
    """Documents on 200 subjects, in 50,000 words whose frequencies fall off as those
    of real words do.
    """
    rng = np.random.default_rng(0)
    ranks = (50_000 ** rng.random((count, length))).astype(int)
    subjects = 250 * rng.integers(0, 200, (count, 1)) * (np.arange(length) % 4 > 0)
    words = np.array([f"w{k}" for k in range(50_000)], object)
    return list(map(" ".join, words[(ranks + subjects) % 50_000]))


def bench_precision() -> Iterator[Row]:
    for name, target in (("med", 0.70), ("cranfield", 0.37)):
        texts, queries, relevant = collection(data_folder(), name)
        scores = cs.LSA().fit(texts).similarity(queries)
        pipeline, vectors = _scikit_learn(texts, 100)
        ours = mean_average_precision(scores, relevant)
        odd, even = (
            mean_average_precision(scores[k::2], relevant[k::2]) for k in (0, 1)
        )
        yield Row(
            f"Mean average precision, {name}",
            f"{ours:.3f}",
            "scikit-learn: "
            + format(
                mean_average_precision(
                    pipeline.transform(queries) @ vectors.T, relevant
                ),
                ".3f",
            ),
            target=f"{target:.2f}" + (", missed" if ours < target else ""),
            note=f"{odd:.3f} on the odd queries, which chose the defaults; {even:.3f} "
            "on the even ones",
        )


def bench_indexing() -> Iterator[Row]:
    with lzma.open(data_folder() / "reuters" / "bodies.jsonl.xz", "rt") as file:
        texts = [json.loads(line)["text"] for line in file]
    peers = {
        "scikit-learn": partial(_scikit_learn, texts, 100),
        "gensim": partial(_gensim, texts, 100),
    }
    yield compare(
        "Indexing the Reuters bodies, 100 components",
        partial(cs.LSA(100).fit, texts),
        peers,
        target=2,
    )
    peers = {"scikit-learn, 100 components": peers["scikit-learn"]}
    yield compare(
        "Indexing the Reuters bodies, defaults",
        partial(cs.LSA().fit, texts),
        peers,
        target=2,
    )
    for count, rank in ((20, 10), (1000, 100)):
        peers = {"scikit-learn": partial(_scikit_learn, texts[:count], rank)}
        yield compare(
            f"Indexing {count:,} of them, {rank} components",
            partial(cs.LSA(rank).fit, texts[:count]),
            peers,
        )


def bench_million() -> Iterator[Row]:
    texts = _generated(1_000_000)
    index = cs.LSA().fit(texts[:50_000]).add(texts[50_000:])
    product = {
        "one dense product": partial(np.matmul, index.vectors_, index.vectors_[0])
    }
    for kind, query in (("three common words", "w1 w2 w3"), ("a document", texts[7])):
        row = compare(
            f"One query among 1,000,000 documents, {kind}",
            partial(index.search, query),
            product,
            None,
            1 / 1.5,
        )
        yield replace(
            row, target=row.target.replace(f"{1 / 1.5:g}×", "0.67× (1.5× its time)")
        )


def _eigenfaces(images: np.ndarray, rank: int = 100) -> tuple[Any, np.ndarray]:
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import normalize

    model = PCA(rank, random_state=0)
    return model, normalize(
        model.fit_transform(images.reshape(len(images), -1).astype(np.float32))
    )


def _image_peers(images: np.ndarray, rank: int = 100) -> dict[str, Any]:
    return {
        "scikit-learn": partial(_eigenfaces, images, rank),
        "Gram matrix + eigh": lambda: pca.eigenimages(
            images.reshape(len(images), -1).astype(np.float32), rank
        ),
    }


def bench_faces() -> Iterator[Row]:
    folder = data_folder() / "orl_faces"
    faces = np.array(
        [
            [cs.read(folder / f"s{s}" / f"{k}.pgm") for k in range(1, 11)]
            for s in range(1, 41)
        ]
    )
    known, asked = np.concatenate(faces[:, :5]), np.concatenate(faces[:, 5:])
    index, (model, vectors) = cs.ImageSearch().fit(known), _eigenfaces(known)
    with tempfile.TemporaryDirectory() as scratch:
        cs.save(index, path := Path(scratch) / "faces.npz")
        size = path.stat().st_size
    scores = (
        index.similarity(asked),
        model.transform(asked.reshape(200, -1)) @ vectors.T,
    )
    ours, peer = (
        np.mean(one.argmax(axis=1) // 5 == np.arange(200) // 5) for one in scores
    )
    yield Row(
        "ORL faces, top-1, first five indexed and last five queried",
        f"{ours:.1%} from {size / 1e3:.0f} kB",
        f"100 eigenfaces: {peer:.1%} from "
        f"{(model.components_.nbytes + vectors.nbytes) / 1e6:.1f} MB",
        target="93% from under 150 kB"
        + (", missed" if ours < 0.93 or size >= 150_000 else ""),
    )
    peers = _image_peers(known)
    for method in ("common", "eigenimages"):
        yield compare(
            f"Indexing 200 faces, {method}",
            partial(cs.ImageSearch(method=method).fit, known),
            peers,
        )


def bench_images() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for shape, rank in (((300, 16, 120), 100), ((20_000, 28, 28), 100)):
        images = rng.integers(0, 256, shape, np.uint8)
        peers = _image_peers(images, rank)
        yield compare(
            "Indexing {:,} images of {}×{}".format(*shape),
            partial(cs.ImageSearch().fit, images),
            peers,
        )
