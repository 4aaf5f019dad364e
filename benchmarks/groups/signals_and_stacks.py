"""Separation, arrays of any order and compression, on every size and form of input."""

from functools import cache, partial

import numpy as np
from scipy.ndimage import gaussian_filter1d

import commonsvd as cs
from benchmarks.groups.multiway import relative_error
from benchmarks.groups.unmixing import pham_loss, planted
from benchmarks.peers.compressors import sperr
from benchmarks.survey import COLUMNS as COLUMNS
from benchmarks.survey import Sides, floats, survey

STACK_FORMS = ("float32", "Fortran", "List", "Tensor", "Dask")
RANK = 4


@cache
def clean_cube(size):
    """A sum of smooth components."""
    rng = np.random.default_rng(size)
    shape = (90 * size, 77, 53) if size else (7, 9, 8)
    noise = [rng.normal(size=(side, RANK)) for side in shape]
    factors = [gaussian_filter1d(columns, 1.5, axis=0) for columns in noise]
    values = np.einsum("ir,jr,kr->ijk", *factors)
    return values / values.std()


def cube(size):
    clean = clean_cube(size)
    return clean + np.random.default_rng(0).normal(0, 0.05, clean.shape)


def _off_the_clean(X):
    return partial(relative_error, X=clean_cube(len(X) // 90))


def bench_tucker():
    import tensorly
    from tensorly.decomposition import tucker

    def build(X):
        def error(model):
            core, factors = model
            rebuilt = tensorly.tucker_to_tensor((floats(core), [*map(floats, factors)]))
            return _off_the_clean(X)(rebuilt)

        peers = {"tensorly": lambda: tucker(floats(X), [RANK] * 3)}
        return Sides(partial(cs.tucker, X, RANK), peers, error)

    yield from survey("`tucker`, 90×77×53", cube, build, STACK_FORMS)


def bench_parafac():
    import tensorly
    from tensorly.decomposition import parafac

    def build(X):
        def error(model):
            weights, factors = model
            rebuilt = tensorly.cp_to_tensor((floats(weights), [*map(floats, factors)]))
            return _off_the_clean(X)(rebuilt)

        peers = {"tensorly": lambda: parafac(floats(X), RANK, linesearch=True)}
        return Sides(partial(cs.parafac, X, RANK), peers, error)

    yield from survey("`parafac`", cube, build, STACK_FORMS)


def bench_denoise():
    def build(X):
        return Sides(lambda: floats(cs.denoise(X)), error=_off_the_clean(X))

    yield from survey("`denoise`", cube, build, STACK_FORMS)


def bench_compress():
    def build(X):
        return Sides(
            lambda: cs.decompress(cs.compress(X, max_error=0.1)),
            {"SPERR": lambda: sperr(floats(X), largest=0.1)},
            error=False,
        )

    yield from survey("`compress` and `decompress`", cube, build, STACK_FORMS)


@cache
def true_sources(size):
    shape = (30_000 * size, 11) if size else (600, 3)
    return np.random.default_rng(size).laplace(size=shape)


def recording(size):
    sources = true_sources(size)
    return sources @ np.random.default_rng(0).normal(size=[sources.shape[1]] * 2)


def bench_separation():
    from sklearn.decomposition import FastICA

    def build(X):
        true = true_sources(len(X) // 30_000)
        count = true.shape[1]

        def crosstalk(found):
            correlations = np.corrcoef(floats(found).T, true.T)[:count, count:]
            return 1 - np.mean(np.max(correlations**2, axis=0))

        return Sides(
            lambda: cs.SourceSeparation().fit_transform(X),
            {"FastICA": lambda: FastICA(random_state=0).fit_transform(floats(X))},
            crosstalk,
        )

    name = "`SourceSeparation.fit_transform`, 30,000×11"
    yield from survey(name, recording, build, (*STACK_FORMS, "Frame"))


def covariances(size):
    return planted(260 * size, 13) if size else planted(8, 4)


def bench_unmixing():
    from qndiag import qndiag

    def build(C):
        return Sides(
            lambda: cs.joint_diagonalize(C, orthogonal=False).filters,
            {"qndiag": lambda: qndiag(floats(C))[0]},
            lambda filters: pham_loss(np.asarray(C, float), floats(filters)),
        )

    name = "`joint_diagonalize(orthogonal=False)`, 260 of 13×13"
    yield from survey(name, covariances, build, STACK_FORMS)


def bench_spatial_patterns():
    from pyriemann.spatialfilters import CSP

    def build(C):
        classes = np.arange(len(C)) % 3
        return Sides(
            lambda: cs.CSP(4).fit_transform(C, classes),
            {"pyRiemann": lambda: CSP(4).fit_transform(floats(C), classes)},
            error=False,
        )

    yield from survey("`CSP.fit_transform`", covariances, build, STACK_FORMS)
