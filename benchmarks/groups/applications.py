"""Every call of the applications, and model files. Tiny inputs hold a few dozen
items.
"""

from bisect import bisect_left
from copy import copy
from functools import cache, partial
from io import BytesIO

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

import commonsvd as cs
from benchmarks.groups.completion import generated_ratings
from benchmarks.peers import lags, pca
from benchmarks.survey import COLUMNS as COLUMNS
from benchmarks.survey import Sides, floats, survey


@cache
def signal(size):
    length = 70_000 * size or 90
    return np.random.default_rng(size).normal(size=length) * (
        2 + np.sin(np.arange(length) / 7)
    )


def bench_lags():
    def coefficients(x):
        peers = {
            name: partial(route, x, None, 40) for name, route in lags.ROUTES.items()
        }
        return Sides(partial(cs.lag_coefficients, x, max_lag=40), peers)

    def analysis(x):
        def peer(route):
            lagged = route(x, None, min(300, len(x) // 4))[1:].reshape(-1, 100)
            return np.linalg.svd(lagged - lagged.mean(0), full_matrices=False)[2][
                0
            ].reshape(10, 10)

        ours = cs.LagAnalysis(max_lag=min(300, len(x) // 4))
        peers = {
            f"{name} + SVD, no lines": partial(peer, route)
            for name, route in lags.ROUTES.items()
        }
        return Sides(lambda: ours.fit(x).eigenmatrices_[0], peers)

    forms = ("float32", "List", "Frame", "Tensor", "Dask")
    yield from survey(
        "`lag_coefficients`, 40 lags of 70,000", signal, coefficients, forms
    )
    yield from survey("`LagAnalysis.fit`, 300 lags of 70,000", signal, analysis, forms)


@cache
def whole_table(size):
    rng = np.random.default_rng(size)
    rows, columns = (1700 * size, 17) if size else (30, 5)
    return rng.normal(size=(rows, 3)) @ rng.normal(
        size=(3, columns)
    ) + 0.2 * rng.normal(size=(rows, columns))


def bench_complete():
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    def gapped(size):
        return np.where(
            np.random.default_rng(0).random(whole_table(size).shape) < 0.15,
            np.nan,
            whole_table(size),
        )

    def build(M):
        def error(filled):
            return np.sqrt(
                np.mean(
                    (np.asarray(filled) - whole_table(len(M) // 1700))[
                        np.isnan(floats(M))
                    ]
                    ** 2
                )
            )

        return Sides(
            partial(cs.complete, M),
            {"IterativeImputer": lambda: IterativeImputer().fit_transform(M)},
            error,
        )

    forms = ("float32", "Fortran", "List", "Frame", "Tensor", "Dask")
    yield from survey("`complete`, 1,700×17", gapped, build, forms)


@cache
def texts(size):
    rng, count = np.random.default_rng(size), 2500 * size or 30
    words = (
        rng.zipf(1.4, size=(count, 70)) % 9000 + rng.integers(12, size=(count, 1)) * 200
    )
    return [" ".join(f"w{word}" for word in row) for row in words.tolist()]


def cluster_sides(index):
    """Errors are the mean squared distances from the clusters' centres."""
    from sklearn.cluster import KMeans

    def spread(labels):
        groups = (index.vectors_[labels == label] for label in np.unique(labels))
        return sum(np.square(group - group.mean(0)).sum() for group in groups) / len(
            labels
        )

    peers = {
        "KMeans, 10 starts": lambda: KMeans(8, n_init=10, random_state=0).fit_predict(
            index.vectors_
        )
    }
    return Sides(partial(index.cluster, 8), peers, spread)


def sides(ours, theirs):
    return Sides(ours, {"scikit-learn": theirs}, False)


def bench_texts():
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import Normalizer

    def pipeline(corpus):
        rank = min(100, len(corpus) // 3)
        return cs.LSA(rank), make_pipeline(
            TfidfVectorizer(dtype=np.float32), TruncatedSVD(rank), Normalizer()
        )

    @cache
    def fitted(size):
        ours, theirs = pipeline(texts(size))
        return (
            texts(size),
            ours.fit(texts(size)),
            theirs,
            theirs.fit_transform(texts(size)),
        )

    def fit(corpus):
        ours, theirs = pipeline(corpus)
        return sides(partial(ours.fit, corpus), partial(theirs.fit_transform, corpus))

    def transform(corpus, ours, theirs, vectors):
        return sides(partial(ours.transform, corpus), partial(theirs.transform, corpus))

    def search(corpus, ours, theirs, vectors):
        return sides(
            partial(ours.search, "w3 w210"),
            lambda: np.argsort(vectors @ theirs.transform(["w3 w210"])[0]),
        )

    def similarity(corpus, ours, theirs, vectors):
        return sides(
            partial(ours.similarity, corpus[:200]),
            lambda: theirs.transform(corpus[:200]) @ vectors.T,
        )

    def words(index):
        return Sides(partial(index.cluster_words, index.cluster(8)))

    def add(corpus, ours, theirs, vectors):
        return sides(
            lambda: copy(ours).add(corpus[:200]),
            lambda: np.vstack([vectors, theirs.transform(corpus[:200])]),
        )

    yield from survey("`LSA.fit`, 2,500 texts", texts, fit, ())
    for build in (transform, search, similarity, add):
        yield from survey(
            f"`LSA.{build.__name__}`",
            fitted,
            lambda given, build=build: build(*given),
            (),
        )
    yield from survey("`LSA.topics`", fitted, lambda given: Sides(given[1].topics), ())
    yield from survey("`LSA.cluster_words`", fitted, lambda given: words(given[1]), ())
    yield from survey(
        "`LSA.cluster`", fitted, lambda given: cluster_sides(given[1]), ()
    )


@cache
def pictures(size):
    rng, count = np.random.default_rng(size), 900 * size or 20
    kinds = gaussian_filter(rng.normal(size=(count + 8, 37, 45)), (0, 3, 3)) * 300
    return kinds[rng.integers(8, size=count)] + kinds[8:] + 128


def bench_images():
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import normalize

    def rows(images):
        return floats(images).reshape(len(images), -1)

    def fit(images):
        count = min(100, len(images) - 1)
        peers = {
            "scikit-learn": lambda: normalize(PCA(count).fit_transform(rows(images))),
            "Gram matrix + eigh": lambda: pca.eigenimages(rows(images), count),
        }
        return Sides(lambda: cs.ImageSearch().fit(images), peers, False)

    def method(name, images):
        ours, theirs = cs.ImageSearch().fit(images), PCA(min(100, len(images)))
        vectors, some = normalize(theirs.fit_transform(rows(images))), images[:200]
        call, peer = {
            "transform": (
                partial(ours.transform, images),
                lambda: theirs.transform(rows(images)),
            ),
            "search": (
                lambda: ours.search(some[3]),
                lambda: np.argsort(vectors @ theirs.transform(rows(some[3:4]))[0]),
            ),
            "similarity": (
                partial(ours.similarity, some),
                lambda: normalize(theirs.transform(rows(some))) @ vectors.T,
            ),
            "add": (
                lambda: copy(ours).add(some),
                lambda: np.vstack([vectors, normalize(theirs.transform(rows(some)))]),
            ),
        }[name]
        return Sides(call, {"scikit-learn": peer}, False)

    forms = ("float32", "uint8", "Fortran", "List", "Tensor", "Dask")
    yield from survey("`ImageSearch.fit`, 900 of 37×45", pictures, fit, forms)
    for name in ("transform", "search", "similarity", "add"):
        yield from survey(
            f"`ImageSearch.{name}`", pictures, partial(method, name), forms
        )
    yield from survey(
        "`ImageSearch.cluster`",
        pictures,
        lambda images: cluster_sides(cs.ImageSearch().fit(images)),
        (),
    )


@cache
def ratings(size):
    """Rows of (user, item, rating)."""
    return np.column_stack(
        generated_ratings(*((900 * size, 1300, 60_000 * size) if size else (12, 9, 60)))
    )


def bench_ratings():
    import pandas as pd

    def split(table):
        return (
            (table.iloc[:, :2], table.iloc[:, 2])
            if hasattr(table, "iloc")
            else (floats(table)[:, :2], floats(table)[:, 2])
        )

    @cache
    def fitted(count):
        return cs.MatrixCompletion().fit(*split(ratings(count // 60_000)))

    def predict(table):
        model, pairs = fitted(len(table)), split(table)[0]
        users, items = pd.Index(model.users_), pd.Index(model.items_)

        def peer():
            ids = np.asarray(pairs).astype(int)
            left = model.user_side_.vectors[users.get_indexer(ids[:, 0])]
            right = model.item_side_.vectors[items.get_indexer(ids[:, 1])]
            return model.scaling_.restore(
                left[:, 0] + right[:, 0] + np.vecdot(left[:, 1:], right[:, 1:]),
                clip=True,
            )

        return Sides(partial(model.predict, pairs), {"pandas + NumPy": peer})

    def tabulated(table):
        return Sides(partial(fitted(len(table)).predict_table, table[:, :2]))

    def recommend(table):
        return Sides(partial(fitted(len(table)).recommend, table[0, 0]))

    def fold_in(table):
        return Sides(
            lambda: copy(fitted(len(table))).fold_in(
                [(-1, item) for item in range(5)], np.arange(5)
            )
        )

    def fit(table):
        return Sides(lambda: cs.MatrixCompletion().fit(*split(table)))

    yield from survey(
        "`MatrixCompletion.fit`, 60,000 ratings", ratings, fit, ("float32", "Frame")
    )
    yield from survey(
        "`MatrixCompletion.predict`", ratings, predict, ("float32", "Frame")
    )
    yield from survey("`MatrixCompletion.predict_table`", ratings, tabulated, ())
    yield from survey("`MatrixCompletion.recommend`", ratings, recommend, ())
    yield from survey("`MatrixCompletion.fold_in`", ratings, fold_in, ())


def bench_codec():
    """Errors are bits a pixel at the same PSNR."""
    from skimage import data

    def photograph(size):
        grey = np.asarray(Image.fromarray(data.astronaut()).convert("L"), float)
        return np.tile(grey[:499, :411], (size, 1)) if size else grey[100:131, 200:223]

    def avif(image, quality):
        Image.fromarray(image).save(
            file := BytesIO(), "AVIF", quality=quality, advanced={"tune": "psnr"}
        )
        return file.getvalue()

    def opened(coded):
        return np.asarray(Image.open(BytesIO(coded)).convert("L"))

    @cache
    def codec():
        return cs.BlockCodec().fit([data.camera(), data.chelsea(), data.coffee()])

    def build(decoding, image):
        plain, coded = np.asarray(image, np.uint8), codec().encode(image)
        loss = np.std(codec().decode(coded) - plain.astype(float))
        quality = bisect_left(
            range(100),
            -loss,
            key=lambda q: -np.std(opened(avif(plain, q)) - plain.astype(float)),
        )
        if decoding:
            return Sides(
                partial(codec().decode, coded),
                {"AVIF": partial(opened, avif(plain, quality))},
                False,
            )
        peers = {"AVIF": partial(avif, plain, quality)}
        return Sides(
            partial(codec().encode, image),
            peers,
            lambda coded: 8 * len(coded) / plain.size,
        )

    yield from survey(
        "`BlockCodec.encode`, 499×411",
        photograph,
        partial(build, False),
        ("float32", "Fortran", "Tensor"),
    )
    yield from survey("`BlockCodec.decode`", photograph, partial(build, True), ())


def bench_figures():
    """Each is drawn and rendered.

    Matplotlib takes nearly all the time, so there is no peer.
    """

    def rendered(draw, *arguments):
        return Sides(lambda: draw(*arguments).savefig(BytesIO(), format="png"))

    def of_table(draw, M):
        return rendered(
            draw,
            cs.PCA().fit_transform(M) if draw is cs.plot.scores else cs.PCA().fit(M),
        )

    yield from survey(
        "`plot.overview`",
        pictures,
        lambda A: rendered(cs.plot.overview, cs.csvd(A), A),
        (),
    )
    yield from survey(
        "`plot.eigenimages`",
        pictures,
        lambda A: rendered(cs.plot.eigenimages, cs.ImageSearch().fit(A)),
        (),
    )
    yield from survey(
        "`plot.lags`",
        signal,
        lambda x: rendered(cs.plot.lags, cs.LagAnalysis().fit(x)),
        (),
    )
    for draw in (cs.plot.scree, cs.plot.scores, cs.plot.loadings):
        yield from survey(
            f"`plot.{draw.__name__}`", whole_table, partial(of_table, draw), ()
        )
