"""Every route of kernel PCA on hard families, against dense references."""

import math
from functools import cache
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist

import commonsvd as cs
from commonsvd.linalg.kernel_pca import exact, landmarks, preimages, projected
from commonsvd.linalg.kernel_pca import routes as components
from commonsvd.linalg.kernel_pca.sampling import chances_by

pytestmark = pytest.mark.filterwarnings(
    "error", "ignore:the kernel is not positive definite"
)

ROWS, COUNT = 520, 3


def shifted(rows, *groups):
    for positions, shift in groups:
        rows[positions] += shift
    return rows


# Each takes standard normal rows, and gives the rows and gamma.
FAMILIES = {
    "plain": lambda x: (x * [1.5, 1, 0.5], 0.3),
    "outliers": lambda x: (shifted(x * 0.02, (slice(400, 403), 5)), 0.3),
    "rare classes": lambda x: (
        shifted(
            x * 0.02, ([7], [4, 0, 0]), ([90, 91], [0, -5, 0]), ([200, 300, 519], 3)
        ),
        0.3,
    ),
    "offset": lambda x: (x * [1.5, 1, 0.5] + 1e5, 0.3),
    "huge column": lambda x: (x * [300, 1, 1], 0.3),
    "duplicates": lambda x: (np.repeat(x[:5], [1, 2, 17, 200, 300], axis=0), 0.3),
    "constant columns": lambda x: (x * [1, 0, 0] + [0, 0.1, 3], 0.3),
    "tiny gamma": lambda x: (x * [3, 2, 1], 1e-15),
    "huge gamma": lambda x: (x, 1e4),
    "wild value": lambda x: (shifted(x, ((260, 1), 1e30)), 0.3),
}
LANDMARKS = [(components, "EXACT_ROWS", 0), (landmarks, "SAMPLE_ROWS", 200)]
ROUTES = {
    "whole": [],
    "tiles": [(exact, "WHOLE_ROWS", 0)],
    "surveyed landmarks": [
        *LANDMARKS,
        (projected, "SURVEY_LANDMARKS", ROWS),
        (projected, "_SURVEY_ROWS", ROWS),
    ],
    "iterated landmarks": [*LANDMARKS, (projected, "SURVEY_LANDMARKS", 0)],
    "features": [(components, "FEW_FEATURES", 300)],
}


@pytest.fixture
def force(monkeypatch):
    def take(route):
        for module, name, value in [(components, "FEW_FEATURES", 0), *ROUTES[route]]:
            monkeypatch.setattr(module, name, value)

    return take


def of_matrix(matrix):
    for axis in (0, 1, 0):
        matrix = matrix - matrix.mean(axis=axis, keepdims=True)
    return np.linalg.eigvalsh(matrix)[::-1]


def eigenvalues_of(rows, kernel, gamma):
    rows = rows.astype(np.float64)
    if kernel == "rbf":
        return of_matrix(np.expm1(-gamma * cdist(rows, rows, "sqeuclidean")))
    if kernel == "sigmoid":
        return of_matrix(np.tanh(gamma * rows @ rows.T + 1))
    features = rows.astype(np.longdouble)
    if kernel == "cosine":
        features /= np.sqrt((features**2).sum(axis=1, keepdims=True))
    elif kernel == "poly":
        terms = np.c_[features * np.sqrt(np.longdouble(gamma)), np.ones(len(rows))]
        features = np.einsum("ni,nj,nk->nijk", terms, terms, terms).reshape(
            len(rows), -1
        )
    features = features - features[0]
    return np.linalg.svdvals((features - features.mean(axis=0)).astype(np.float64)) ** 2


@cache
def case(family, kernel, dtype=np.float64):
    rows, gamma = FAMILIES[family](np.random.default_rng(1).normal(size=(ROWS, 3)))
    return rows.astype(dtype), gamma, eigenvalues_of(rows.astype(dtype), kernel, gamma)


def assert_bounded(model, expected):
    values = np.asarray(model.eigenvalues_, np.float64)
    expected, real = expected[: len(values)], values > 0
    assert (
        np.abs(values[real] / expected[real] - 1).max()
        <= model.error_bound_
        <= model.tol
    )
    assert (expected[~real] <= 1e-12 * expected[0]).all()


def assert_right(family, kernel, dtype=np.float64, convert=np.asarray, **options):
    rows, gamma, expected = case(family, kernel, dtype)
    model = cs.KernelPCA(COUNT, kernel, gamma, **options)
    scores = np.asarray(model.fit_transform(convert(rows)), np.float64)
    assert_bounded(model, expected)
    assert_allclose((scores**2).sum(axis=0), model.eigenvalues_, rtol=2 * model.tol)
    assert (
        np.linalg.norm(model.transform(rows) - scores, axis=0)
        <= 1e-4 * np.linalg.norm(scores, axis=0)
    ).all()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("route", list(ROUTES)[:4])
def test_the_gaussian_kernel(force, route, family, dtype):
    force(route)
    assert_right(family, "rbf", dtype)


@pytest.mark.parametrize("family", ["plain", "rare classes", "duplicates"])
@pytest.mark.parametrize("route", list(ROUTES)[1:4])
def test_a_tight_tolerance(force, route, family):
    force(route)
    assert_right(family, "rbf", tol=1e-9)


@pytest.mark.parametrize("family", list(FAMILIES)[:-1])
@pytest.mark.parametrize(
    ("kernel", "route"), [*product(["poly", "cosine"], ROUTES), ("linear", "whole")]
)
def test_kernels_with_finitely_many_features(force, kernel, route, family):
    force(route)
    assert_right(family, kernel, np.float32 if route == "features" else np.float64)


@pytest.mark.parametrize(
    "family",
    ["plain", "rare classes", "huge column", "duplicates", "huge gamma", "wild value"],
)
@pytest.mark.parametrize("route", ["whole", "tiles"])
def test_an_indefinite_kernel(force, route, family):
    force(route)
    assert_right(family, "sigmoid")


@pytest.mark.parametrize(
    ("kernel", "family"),
    [("rbf", "rare classes"), ("rbf", "tiny gamma"), ("poly", "offset")],
)
@pytest.mark.parametrize("route", ["tiles", "surveyed landmarks", "iterated landmarks"])
def test_each_back_end(force, torch, da, route, kernel, family):
    force(route)
    assert_right(
        family, kernel, convert=lambda rows: da.from_array(rows, chunks=(300, 3))
    )
    assert_right(
        family,
        kernel,
        convert=lambda rows: cs.Chunks(lambda: iter(np.array_split(rows, 3))),
    )
    assert_right(family, kernel, convert=sparse.csr_array)
    with cs.settings(device="torch"):
        assert_right(family, kernel, convert=torch.tensor)


@pytest.mark.parametrize("family", ["offset", "tiny gamma", "wild value"])
def test_wide_sparse_rows(family):
    rows, gamma, expected = case(family, "rbf")
    wide = sparse.hstack([rows, sparse.csr_array((ROWS, 300))], format="csr")
    assert_bounded(cs.KernelPCA(COUNT, gamma=gamma).fit(wide), expected)


@pytest.mark.parametrize("size", [1000, 1001, 2000, 2001])
def test_either_side_of_a_threshold(rng, monkeypatch, size):
    monkeypatch.setattr(components, "EXACT_ROWS", 2000)
    points = np.r_[rng.normal(size=(60, 2)) * 0.02, [[5, 5], [-4, 3]]]
    counts = np.r_[rng.multinomial(size - 5, np.full(60, 1 / 60)), 3, 2]
    # Rows that repeat have the eigenvalues of the distinct ones, weighted by their
    # counts.
    centring = np.sqrt(counts)[:, None] * (np.eye(62) - counts / size)
    expected = np.linalg.eigvalsh(
        centring @ np.exp(-cdist(points, points, "sqeuclidean") / 2) @ centring.T
    )[::-1]
    assert_bounded(
        cs.KernelPCA(3).fit(rng.permutation(np.repeat(points, counts, axis=0))),
        expected,
    )


@pytest.mark.parametrize("seed", range(3))
def test_ten_far_rows_among_many(seed):
    rng = np.random.default_rng(seed)
    rows = shifted(
        rng.normal(size=(120_000, 2)) * 0.01,
        (rng.choice(120_000, 10, replace=False), 5),
    )
    # The far rows share no kernel value with the others, and each group's Taylor series
    # ends within rounding.
    far, columns = rows[:, 0] > 1, []
    for group, centre in ((far, 5), (~far, 0)):
        x, y = ((rows - centre) * group[:, None]).T
        envelope = group * np.exp(-(x**2 + y**2) / 2)
        for i, j in product(range(6), repeat=2):
            if i + j < 6:
                columns.append(
                    envelope
                    * x**i
                    * y**j
                    / np.sqrt(math.factorial(i) * math.factorial(j))
                )
    features = np.transpose(columns) - np.mean(columns, axis=1)
    model = cs.KernelPCA(2, random_state=seed).fit(rows)
    expected = np.linalg.eigvalsh(features.T @ features)[::-1][:2]
    assert (
        np.abs(model.eigenvalues_ / expected - 1).max() <= model.error_bound_ + 1e-10
    )  # the groups' e⁻²⁵
    assert model.error_bound_ <= 1e-4


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("route", ["surveyed landmarks", "iterated landmarks"])
def test_the_bound_holds_when_no_route_can_follow(force, monkeypatch, route, seed):
    force(route)
    monkeypatch.setattr(components, "FALLBACK_ROWS", 0)
    rows, gamma, expected = case("plain", "rbf")
    with pytest.warns(cs.AccuracyWarning, match="memory budget"):
        model = cs.KernelPCA(
            COUNT, gamma=gamma, memory=24 * (20 + 15 * seed) ** 2, random_state=seed
        ).fit(rows)
    assert np.abs(model.eigenvalues_ / expected[:COUNT] - 1).max() <= model.error_bound_


@pytest.mark.parametrize("count", [8, 16, 24, 32])
@pytest.mark.parametrize("distinct", [40, ROWS])
def test_single_precision_down_to_small_eigenvalues(force, count, distinct):
    force("tiles")
    rows = np.resize(
        case("plain", "rbf")[0][:distinct], (ROWS, 3)
    )  # equal rows are rounded alike
    assert_bounded(
        cs.KernelPCA(count, gamma=0.3).fit(rows), eigenvalues_of(rows, "rbf", 0.3)
    )


def test_tiles_take_over_from_too_few_landmarks(force):
    force("iterated landmarks")
    assert_right("plain", "rbf", memory=1e4)


@pytest.mark.parametrize("route", ["whole", "tiles"])
def test_rounding_is_judged_on_all_tiles(force, route):
    force(route)
    rows = np.repeat([[0.0], [1e7]], 384, axis=0) + np.random.default_rng(0).normal(
        size=(768, 1)
    )
    # Half the squared distances, negated, centre to the linear kernel. They are small
    # only within a tile.
    model = cs.KernelPCA(3, lambda x, y: -cdist(x, y, "sqeuclidean") / 2).fit(rows)
    assert_allclose(
        model.eigenvalues_, [768 * rows.var(), 0, 0], rtol=model.error_bound_
    )
    assert model.negative_eigenvalue_ == 0


def test_a_function_that_depends_on_its_block_is_refused(X):
    with pytest.raises(cs.InputError, match="not symmetric"):
        cs.KernelPCA(2, lambda x, y: np.exp(-cdist(x, y) / x.std())).fit(
            np.r_[X[:384], 3 * X[:100]]
        )


def test_all_components_are_bounded():
    rows, gamma, expected = case("constant columns", "rbf")
    assert_bounded(cs.KernelPCA(gamma=gamma).fit(rows), expected)


@pytest.mark.parametrize("kernel", ["poly", "precomputed"])
def test_a_row_whose_rounding_hides_components_is_named(kernel):
    rows = FAMILIES["wild value"](np.random.default_rng(0).normal(size=(ROWS, 3)))[0]
    with pytest.warns(cs.AccuracyWarning, match="row 260 is so far out"):
        cs.KernelPCA(2, kernel).fit(rows if kernel == "poly" else rows @ rows.T)


def test_a_tolerance_of_zero_asks_for_full_precision():
    rows, gamma, expected = case("plain", "rbf")
    assert_allclose(
        cs.KernelPCA(COUNT, gamma=gamma, tol=0).fit(rows).eigenvalues_,
        expected[:COUNT],
        rtol=1e-12,
    )


@pytest.mark.parametrize("seed", range(3))
def test_pre_images_of_rare_rows(monkeypatch, seed):
    monkeypatch.setattr(preimages, "_ROWS", 60)
    rows, gamma, _ = case("rare classes", "rbf")
    model = cs.KernelPCA(6, gamma=gamma, fit_inverse_transform=True, random_state=seed)
    assert_allclose(model.inverse_transform(model.fit_transform(rows)), rows, atol=0.1)


def test_pre_images_beside_a_huge_column(rng):
    rows = rng.normal(size=(100, 3)) * [1e8, 1, 1]
    model = cs.KernelPCA(3, "linear", fit_inverse_transform=True)
    assert_allclose(model.inverse_transform(model.fit_transform(rows)), rows, atol=1e-5)


def test_rows_that_matter_alone_are_certain_and_leave_their_draws_to_others():
    chances = chances_by(100, np.r_[1e12, 1e9, np.ones(980)])
    assert_allclose(chances, np.r_[1, 1, np.full(980, 0.1)])
