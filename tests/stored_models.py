"""Everything that can be asked of a stored model, given inputs that suit the model
as it was loaded.
"""

from contextlib import suppress

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

import commonsvd as cs

TEXTS = ["The cat chases mice.", "Banks lend money to Zoë.", "nothing known"]
PAIRS = [(user, item) for user in "abcde" for item in range(4)]
FRAME = pd.DataFrame(
    np.tri(3, 2),
    pd.date_range("2024-01-01", periods=3),
    [("a", 1), pd.Period("2024-05")],
)


def clicks(rng, users, items):
    """Events with repeats. Each user stays near one place on a ring of items."""
    who = np.repeat(np.arange(users), 15)
    offsets = rng.normal(0, 5, len(who)).astype(int)
    return np.column_stack(
        [who, (rng.integers(items, size=users)[who] + offsets) % items]
    )


# What the files of earlier releases do not hold.
FITS = {
    "batches": lambda rng: cs.CommonSVD((2, 2), center=True, shape=(4, 3)).partial_fit(
        rng.normal(size=(9, 12))
    ),
    "batches with a share": lambda rng: cs.CommonSVD(0.7, p=2).partial_fit(
        rng.normal(size=(9, 4, 3))
    ),
    "robust basis": lambda rng: cs.CommonSVD(2, robust=True).fit(
        rng.normal(size=(9, 4, 3)) * ([[[1]]] * 8 + [[[99]]])
    ),
    "tied sources": lambda rng: cs.joint_diagonalize(
        rng.random((9, 1, 2))[:, :, [0, 0, 1]] * np.eye(3)
    ),
    "whitened basis": lambda rng: cs.csvd(
        rng.normal(size=(9, 4, 3)), whiten=(np.eye(4), 2 * np.eye(3)), center=True
    ),
    "adapters": lambda rng: cs.AdapterBases(
        {"query": cs.csvd(rng.normal(size=(3, 4, 3)), rank=2)}, {"chat": 0.5}, 0.5
    ),
    "one side": lambda rng: cs.CommonSVD(2, side="right").fit(
        [rng.normal(size=(height, 3)) for height in (4, 5)]
    ),
    "complex": lambda rng: cs.CommonSVD(2, center=True).fit(
        rng.normal(size=(9, 4, 6)).view(complex)
    ),
    "labelled basis": lambda rng: cs.CommonSVD().fit([FRAME]),
    "labelled PCA": lambda rng: cs.PCA(1).fit(FRAME),
    "whitened PCA": lambda rng: cs.PCA(2, whiten=True).fit(
        rng.normal(size=(9, 4)).astype(np.float32)
    ),
    "PCA with every option": lambda rng: cs.PCA(
        2, scale=True, missing="fit", rotation="varimax"
    ).fit(rng.normal(size=(20, 4)), sample_weight=rng.integers(1, 4, 20)),
    "PCA without a column": lambda rng: cs.PCA("auto", missing="fit").fit(
        rng.normal(size=(20, 4)) * [9, np.nan, 1, 1]
    ),
    "truncated SVD": lambda rng: cs.TruncatedSVD().fit(rng.random((9, 3))),
    "scaled kernel": lambda rng: cs.KernelPCA(2, scale=True).fit(rng.random((9, 3))),
    "regression": lambda rng: cs.lstsq(FRAME, [1, 2, 4]),
    "ridge": lambda rng: cs.lstsq(
        rng.random((9, 3)), rng.random((9, 2)), ridge=[1, 2], intercept=True
    ),
    "regressions": lambda rng: cs.lstsq(rng.random((4, 9, 3)), rng.random((4, 9))),
    "polynomial": lambda rng: cs.KernelPCA(2, "poly").fit(
        csr_array(rng.random((9, 3)))
    ),
    "cosine features": lambda rng: cs.KernelPCA(2, "cosine").fit(rng.random((60, 3))),
    "monomials": lambda rng: cs.KernelPCA(2, "poly", degree=2).fit(rng.random((60, 1))),
    "flat Gaussian": lambda rng: cs.KernelPCA(2, gamma=1e-9).fit(rng.random((9, 3))),
    "far Gaussian": lambda rng: cs.KernelPCA(2).fit(rng.random((9, 3)) * 1e9),
    "precomputed": lambda rng: cs.KernelPCA(2, "precomputed").fit(
        np.cov(rng.normal(size=(6, 9)))
    ),
    "eigenimages": lambda rng: cs.ImageSearch(method="eigenimages").fit(
        rng.random((5, 6, 7)), names=range(5)
    ),
    "imputer": lambda rng: cs.Imputer(n_clusters=2).fit(
        pd.DataFrame(rng.random((30, 3)), columns=list("abc")).assign(d=1)
    ),
    "sources": lambda rng: cs.SourceSeparation().fit(
        pd.DataFrame(rng.random((900, 2)) @ [[2, 1], [1, 1]], columns=["Fz", "Cz"])
    ),
    "spatial patterns": lambda rng: cs.CSP(2).fit(
        rng.normal(size=(9, 3, 20)), list("abc") * 3
    ),
    "Tucker": lambda rng: cs.tucker(rng.normal(size=(5, 4, 3)), 2, modes=(2, 1)),
    "complex Tucker": lambda rng: cs.tucker(FRAME * 1j, 1),
    "PARAFAC": lambda rng: cs.parafac(rng.random((5, 4, 3)), 2, nonnegative=True),
    "text ids": lambda rng: cs.MatrixCompletion(2, method="svd").fit(
        PAIRS, rng.random(len(PAIRS))
    ),
    "events": lambda rng: cs.MatrixCompletion(4).fit(clicks(rng, 150, 260)),
    "resonance": lambda rng: cs.LagAnalysis(degree=2).fit(
        np.convolve(rng.normal(size=400), np.sin(np.arange(20)))
    ),
    "line": lambda rng: cs.LagAnalysis(degree=2).fit(
        np.sin(np.arange(400)) + rng.normal(0, 0.1, 400)
    ),
}


def _attributes(model):
    names = [
        name
        for name in object.__dir__(model)
        if name.endswith("_") and not name.startswith("_")
    ]
    if getattr(getattr(model, "principal_", None), "used", None) is not None:
        names = set(names) - {"mean_", "scale_"}  # NaN for a column without values
    return [getattr(model, name) for name in names if name != "n_features_in_"]


def _shape(basis):
    if basis.mean is not None:
        return basis.mean.shape
    return [length or 2 for length in basis.shape]


def _basis(basis, rng):
    A = rng.normal(size=(3, *_shape(basis)))
    return [
        basis.inverse_transform(basis.transform(A)),
        *basis.stream(A),
        basis.describe(),
    ]


def _common_svd(model, rng):
    A = rng.normal(size=(6, *_shape(model.basis_)))
    X = A if not hasattr(model, "n_features_in_") else A.reshape(6, -1)
    yield (
        model.inverse_transform(model.transform(X)),
        model.basis_.side != "both" or model.get_feature_names_out(),
        model.basis_.describe(),
    )
    try:
        yield model.partial_fit(X).transform(X)
    except cs.InputError:  # as when its options have changed since the earlier batches
        return


def _mixture(model, rng):
    A = rng.normal(size=(5, *model.scales_.shape[1:]))
    rows = A.reshape(5, -1)
    return [
        model.inverse_transform(model.transform(A), model.predict(rows)),
        model.get_feature_names_out(),
    ]


def _pca(model, rng):
    has_values = ~np.isnan(model.mean_)
    X = np.nan_to_num(model.mean_) + rng.normal(size=(5, model.n_features_in_))
    rebuilt = model.inverse_transform(model.transform(X))
    yield rebuilt[:, has_values], model.get_feature_names_out(), model.score(X)
    for matrix in (model.get_covariance(), model.get_precision()):
        yield matrix[has_values][:, has_values]
    with suppress(cs.InputError):  # too few rows for limits
        yield model.monitor(X).facts()
    try:
        yield model.partial_fit(X).transform(X)
    except cs.InputError:  # as when it has kept only the leading axes
        return


def _truncated_svd(model, rng):
    scores = model.transform(rng.random((5, model.n_features_in_)))
    return [model.inverse_transform(scores), model.get_feature_names_out()]


def _regression(fit, rng):
    rows = np.eye(2, fit.n_columns)
    yield fit.predict(rows)
    # Statistics are refused for some fits, and are NaN without degrees of freedom.
    with suppress(cs.InputError):
        yield fit.standard_errors.shape, fit.r_squared.shape
        yield fit.table().shape, fit.prediction_intervals(rows).shape


def _kernel_pca(model, rng):
    scores = model.transform(rng.random((5, model.n_features_in_)))
    return [
        scores,
        model.get_feature_names_out(),
        model.preimage_ and model.inverse_transform(scores),
    ]


def _index(index, queries):
    yield (
        index.transform(queries),
        index.similarity(queries),
        [index.search(query) for query in queries],
    )
    if np.count_nonzero(index.vectors_):
        yield index.cluster(1)
    yield index.add(queries).search(queries[0])


def _lsa(index, rng):
    yield index.topics(), index.cluster_words(np.zeros(len(index.vectors_), int))
    yield from _index(index, [*TEXTS, " ".join(index.vocabulary_.words)])


def _ratings(model, rng):
    user, item = model.users_[-1], model.items_[-1]
    pairs = [(user, item), ("new", item), (user, "new")]
    yield (
        model.predict(pairs, return_std=True),
        model.recommend(user, return_ratings=True),
        model.recommend("new"),
        model.similar_items(item, return_similarity=True),
    )
    yield (
        model.fold_in(pairs, [model.scaling_.low] * 3).predict(pairs, return_std=True),
        model.recommend("new"),
    )


def _imputer(model, rng):
    rows = rng.normal(size=(9, model.n_features_in_))
    return [model.transform(np.where(rng.random(rows.shape) < 0.4, np.nan, rows))]


def _codec(codec, rng):
    return [codec.decode(codec.encode(rng.integers(256, size=(9, 12), dtype=np.uint8)))]


def _sources(model, rng):
    X = rng.normal(size=(5, model.n_features_in_))
    return [model.inverse_transform(model.transform(X), 0), model.summary()]


def _spatial_patterns(model, rng):
    return [model.transform(rng.normal(size=(2, model.filters_.shape[1], 20)))]


def _multiway(fit, rng):
    X = rng.normal(size=fit.shape).astype(fit.factors[0].dtype)
    return [fit.reconstruct(), fit.inverse_transform(fit.transform(X))]


def _adapter_bases(bases, rng):
    return [bases.describe(), *(_basis(each, rng) for each in bases.layers.values())]


USES = {
    "AdapterBases": _adapter_bases,
    "SourceSeparation": _sources,
    "CSP": _spatial_patterns,
    "TuckerFit": _multiway,
    "ParafacFit": _multiway,
    "Basis": _basis,
    "RefinedBasis": _basis,
    "CommonSVD": _common_svd,
    "BasisMixture": _mixture,
    "PCA": _pca,
    "KernelPCA": _kernel_pca,
    "TruncatedSVD": _truncated_svd,
    "LeastSquares": _regression,
    "LSA": _lsa,
    "ImageSearch": lambda index, rng: _index(index, rng.random((2, 7, 9))),
    "Imputer": _imputer,
    "MatrixCompletion": _ratings,
    "LagAnalysis": lambda analysis, rng: [analysis.density(1)],
    "BlockCodec": _codec,
}


def has_nan(result):
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, list | tuple):
        return any(map(has_nan, result))
    return isinstance(result, float | np.floating | np.ndarray) and bool(
        np.any(result != result)
    )


def use(model):
    """What the model says of itself, and what all its methods return."""
    return [
        repr(model),
        *_attributes(model),
        *USES[type(model).__name__](model, np.random.default_rng(0)),
    ]
