"""Every route of `lstsq` and `pinv` on inputs that a norm, a cutoff or a scaling
gets wrong.
"""

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import commonsvd as cs
from commonsvd.engine.sources import resident
from commonsvd.linalg.lstsq import large, least_squares

pytestmark = pytest.mark.filterwarnings("error")


def exact(A, b):
    """The shortest best fit to the stored numbers, for a matrix of full rank."""
    with mpmath.workdps(500):
        matrix, wanted = mpmath.matrix(A.tolist()), mpmath.matrix(b.tolist())
        if A.shape[0] >= A.shape[1]:
            x = mpmath.lu_solve(matrix.H * matrix, matrix.H * wanted)
        else:
            x = matrix.H * mpmath.lu_solve(matrix * matrix.H, wanted)
        return np.array(x.tolist(), np.result_type(A, b, float))[:, 0]


def exact_residual(A, b, x):
    with mpmath.workdps(500):
        return float(
            mpmath.norm(
                mpmath.matrix(b.tolist())
                - mpmath.matrix(A.tolist()) * mpmath.matrix(x.tolist())
            )
        )


FAMILIES = [
    "row",
    "rows",
    "light row",
    "constraint",
    "entries",
    "column",
    "row and column",
    "dummies",
    "runs",
    "offset",
]


def hard_problem(family, shape, size, dtype=np.float64):  # noqa: C901  (a table)
    rng = np.random.default_rng(shape)
    A, b = rng.normal(size=shape), rng.normal(size=shape[0])
    weights = np.ones(len(b))
    match family:
        case "row":
            weights[2] = size
        case "rows":
            weights[1:4] = size
        case "light row":
            weights[2] = 1 / size
        case "constraint":
            A[1], weights[1] = np.arange(shape[1]) < 2, size
        case "entries":
            A[1, 2], A[3, 0], b[1] = size, -size, size / 3
        case "column":
            A[:, 0], A[:, 1] = 1, A[:, 1] * size
        case "row and column":
            A[:, 1], weights[2] = A[:, 1] * size**0.5, size**0.5
        case "dummies":
            A[:, 0], A[:, 1] = size * (np.arange(len(b)) < 2), np.arange(len(b)) == 4
        case "runs":
            A[:, 0], A[:, 1] = 0.1, np.where(np.arange(len(b)) < 4, 0.7, 0.3 * size)
        case "offset":
            A += min(size**0.4, 1e-4 / np.finfo(dtype).eps)
            A[:, 0] = 1
    return (A * weights[:, None]).astype(dtype), (b * weights).astype(dtype)


def assert_near(x, expected, tol):
    assert_allclose(x, expected, rtol=0, atol=tol * np.abs(expected).max())


@pytest.fixture
def too_large(monkeypatch):
    """Sparse matrices and operators take the routes of those that cannot be filled
    in.
    """
    monkeypatch.setattr(least_squares, "DIRECT_LSTSQ_WORK", 0)
    monkeypatch.setattr(large, "LAST_RESORT_WORK", 0)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("shape", [(24, 5), (6, 6), (5, 9)])
@pytest.mark.parametrize("family", FAMILIES)
def test_dense_routes(family, shape, dtype):
    """The sizes cross from LAPACK to Cholesky, to QR, and past the rank cutoff."""
    tol = 1e-12 if dtype is np.float64 else 3e-7
    for size in (10, 1e3, 1e5, 1e12, 1e30):
        A, b = hard_problem(family, shape, size, dtype)
        fit, x = cs.lstsq(A, b), exact(A, b)
        assert (fit.rank, fit.left_out, fit.x.dtype) == (min(shape), (), dtype)
        assert_allclose(
            fit.x, x, rtol=tol, atol=tol * np.abs(x).max() * (shape[0] < shape[1])
        )
        assert_allclose(
            fit.residual,
            exact_residual(A, b, fit.x),
            rtol=1e-6,
            atol=1e-15 * np.abs(b).max(),
        )


@pytest.mark.parametrize("shape", [(24, 5), (6, 6), (5, 9)])
@pytest.mark.parametrize(
    "family", [family for family in FAMILIES if family != "offset"]
)
def test_pseudoinverse(family, shape):
    problems = [hard_problem(family, shape, size) for size in (10, 1e4, 1e12, 1e30)]
    for (A, b), inverse in zip(
        problems, cs.pinv([A for A, _ in problems]), strict=True
    ):
        x = exact(A, b)
        assert_near(inverse @ b, x, 1e-10)
        assert_near(cs.pinv(A * 1j) @ b, x / 1j, 1e-10)


@pytest.mark.parametrize("family", FAMILIES)
def test_back_ends(family, torch, da, tmp_path, monkeypatch):
    """Copies of a problem have its solution. So many span several chunks."""
    monkeypatch.setattr(resident, "LOADED_BYTES", 0)
    A, b = hard_problem(family, (24, 5), 1e20)
    x, sides = exact(A, b), np.c_[b, -2 * b]
    A, sides = np.tile(A, (700, 1)), np.tile(sides, (700, 1))
    np.save(tmp_path / "A.npy", A)
    for form in (
        np.load(tmp_path / "A.npy", mmap_mode="r"),
        da.from_array(A, chunks=(9000, 5)),
    ):
        assert_allclose(cs.lstsq(form, sides).x, np.c_[x, -2 * x], rtol=1e-11)
    with cs.settings(device="torch"):
        assert_allclose(
            cs.lstsq(torch.tensor(A[:48]), sides[:48, 0]).x.numpy(), x, rtol=1e-11
        )


@pytest.mark.parametrize("family", FAMILIES)
def test_complex_problem(family):
    A, b = hard_problem(family, (24, 5), 1e20)
    turned = A * np.exp(1j * np.arange(5)) * np.exp(2j * np.arange(24))[:, None]
    assert_allclose(cs.lstsq(turned, b).x, exact(turned, b), rtol=1e-11)
    assert_allclose(cs.lstsq(A, b * (1 + 2j)).x, exact(A, b) * (1 + 2j), rtol=1e-11)


@pytest.mark.parametrize("form", [sparse.csr_array, aslinearoperator])
@pytest.mark.parametrize("shape", [(24, 5), (6, 6), (5, 9)])
@pytest.mark.parametrize("family", FAMILIES)
def test_large_routes(family, shape, form, monkeypatch):
    """LSMR, then LU, then filling in."""
    monkeypatch.setattr(least_squares, "DIRECT_LSTSQ_WORK", 0)
    for size in (10, 1e5, 1e12, 1e30):
        A, b = hard_problem(family, shape, size)
        assert_near(cs.lstsq(form(A), b).x, exact(A, b), 1e-8)


@pytest.mark.parametrize(
    "family", ["row", "rows", "constraint", "entries", "row and column", "dummies"]
)
def test_heavy_rows_of_a_sparse_matrix_that_cannot_be_filled_in(family, too_large):
    A, b = hard_problem(family, (24, 5), 1e20)
    assert_near(cs.lstsq(sparse.csr_array(A), b).x, exact(A, b), 1e-9)


def test_an_operator_whose_heavy_row_hides_the_others_warns(too_large):
    A, b = hard_problem("constraint", (24, 5), 1e20)
    with pytest.warns(cs.AccuracyWarning, match="smaller rows"):
        cs.lstsq(aslinearoperator(A), b)


@pytest.mark.parametrize("side", [10, 300])  # by Cholesky, and by QR
@pytest.mark.parametrize("penalty", [1e30, 1e200])
def test_penalty_on_the_ends_of_a_line(side, penalty):
    A = 2 * np.eye(side) - np.eye(side, k=1) - np.eye(side, k=-1)
    A[0, 0] = A[-1, -1] = penalty
    b = np.r_[0.3 * penalty, np.zeros(side - 2), 0.7 * penalty]
    assert_allclose(cs.lstsq(A, b).x, np.linspace(0.3, 0.7, side), rtol=1e-11)
    assert_allclose(cs.pinv(A) @ b, np.linspace(0.3, 0.7, side), rtol=1e-10)


@pytest.mark.parametrize(
    ("side", "form"),
    [(70, "square"), (70, "tall"), (70, "wide"), (130, "square"), (20, "operator")],
)
def test_penalty_on_the_boundary_of_a_grid(side, form, too_large):
    line = sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(side, side))
    penalty = (
        1e12 * np.pad(np.zeros((side - 2, side - 2)), 1, constant_values=1).ravel()
    )
    A, x = (
        sparse.kronsum(line, line) + sparse.diags_array(penalty),
        2 + np.sin(np.arange(side**2)),
    )
    if form == "tall":
        A = sparse.vstack([A, 3 * A])
    if form == "wide":
        A, x = sparse.hstack([A, 2 * A]), np.r_[x, 2 * x]
    assert_allclose(
        cs.lstsq(aslinearoperator(A) if form == "operator" else A, A @ x).x,
        x,
        rtol=1e-9,
    )


@pytest.mark.parametrize("weight", [1e4, 1e10, 1e30])
def test_a_constraint_on_dependent_columns(rng, weight):
    A = np.c_[np.ones(40), np.eye(3)[np.arange(40) % 3], rng.normal(size=40)]
    A, b = np.r_[A, [[0, 0, weight, -weight, weight]]], np.r_[rng.normal(size=40), 0]
    x, null = np.r_[0, exact(A[:, 1:], b)], np.array([1, -1, -1, -1, 0])
    fit = cs.lstsq(A, b)
    assert fit.rank == 4
    assert_near(fit.x, x - null * (null @ x) / 4, 1e-10)


@pytest.mark.parametrize("seed", range(12))
def test_rows_of_every_size_with_empty_cells(seed, monkeypatch):
    monkeypatch.setattr(least_squares, "DIRECT_LSTSQ_WORK", 0)
    rng = np.random.default_rng(seed)
    weights, units = 10 ** rng.uniform(-20, 20, 8), 10 ** rng.uniform(-10, 10, 5)
    A = (
        (rng.normal(size=(8, 5)) * (rng.random((8, 5)) < 0.5) + np.eye(8, 5))
        * weights[:, None]
        * units
    )
    b = rng.normal(size=8) * weights
    for form in (A, sparse.csr_array(A)):
        assert_near(cs.lstsq(form, b).x * units, exact(A, b) * units, 1e-8)


@pytest.mark.parametrize("penalty", [1e10, 1e20, 1e30, 1e90])
@pytest.mark.parametrize("held", [2, 8])
@pytest.mark.parametrize("extra", [0, 6])
def test_penalties_on_values_that_cannot_be_stored(rng, penalty, held, extra):
    """No x meets the heavy rows exactly, and what is left of them outweighs the
    other rows.
    """
    A, b = rng.normal(size=(10 + extra, 10)), rng.normal(size=10 + extra)
    places = rng.permutation(10)[:held]
    A[places, places], b[places] = penalty, b[places] * penalty
    x = exact(A, b)
    assert_allclose(cs.lstsq(A, b).x, x, rtol=1e-12)
    assert_allclose(cs.pinv(A) @ b, x, rtol=1e-10)


def test_a_class_with_huge_values_leaves_the_others_alone(rng):
    classes = np.arange(60) % 3
    A, b = (
        np.c_[np.eye(3)[classes], rng.normal(size=60) * (classes > 0)],
        rng.normal(size=60),
    )
    b[classes == 0] *= 1e36
    assert_allclose(cs.lstsq(A, b).x, exact(A, b), rtol=1e-13)


def centred_with_a_constant(rng, constant, count=1000, dtype=np.float64):
    A = rng.normal(size=(count, 3)).astype(dtype)
    A[:, 2] = constant
    b = A[:, :2] @ [1, 2] + rng.normal(size=count)
    return A - A.mean(axis=0), b


@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        lambda A: A * 0.37,
        lambda A: A + 0j,
        sparse.csr_array,
        aslinearoperator,
    ],
)
@pytest.mark.parametrize(
    ("constant", "count", "dtype"),
    [(0.1, 1000, "f8"), (0.1, 30, "f8"), (0.1, 1000, "f4"), (1, 1000, "f8")],
)
def test_a_column_that_was_constant_before_centring(
    rng, constant, count, dtype, form, too_large
):
    A, b = centred_with_a_constant(rng, constant, count, dtype)
    fit = cs.lstsq(form(A), b - b.mean())
    assert (fit.left_out, fit.x[2]) == ((2,), 0)
    assert fit.rank in (2, None)
    assert_near(
        fit.x, np.linalg.lstsq(form(A) @ np.diag([1.0, 1, 0]), b - b.mean())[0], 1e-5
    )


@pytest.mark.parametrize("constant", [0.1, 2024.3])
def test_rounding_is_no_intercept(rng, constant):
    A, b = centred_with_a_constant(rng, constant)
    fit, inverse = (
        cs.lstsq(pd.DataFrame(A, columns=["a", "b", "dose"]), b + 5),
        np.linalg.pinv(A * [1, 1, 0]),
    )
    assert (fit.left_out, fit.rank) == (("dose",), 2)
    assert_near(fit.x, inverse @ (b + 5), 1e-13)
    if constant < 1:
        assert_near(cs.pinv(A), inverse, 1e-13)


def test_the_command_names_what_it_leaves_out(rng, cli):
    A, b = centred_with_a_constant(rng, 0.1)
    np.savetxt("t.csv", np.c_[A, b], delimiter=",", header="a,b,dose,y", comments="")
    np.savez("t.npz", A=A, y=b)
    assert cli.json("lstsq", "t.csv", "--target", "y")["left_out"] == ["dose"]
    assert cli.json("lstsq", "t.npz", "--target", "y", "--intercept")["left_out"] == [
        "column 3"
    ]


@pytest.mark.parametrize("unit", [1e-17, 2.0**-60, 1e-100])
def test_a_column_in_tiny_units_is_kept(rng, unit):
    A, noise = rng.normal(size=(100, 3)), rng.normal(size=100)
    A[:, 1] = np.arange(100) < 30
    for units, b in (([1, 1, unit], noise), ([1, unit, 1], noise + 5 * A[:, 1])):
        assert_allclose(
            cs.lstsq(A * units, b).x * units, np.linalg.lstsq(A, b)[0], rtol=1e-12
        )


def test_a_row_that_centring_cancelled_adds_no_rank():
    A = np.outer([0.1, 0.2, 0.3], [1, 3])
    A -= A.mean(axis=0)
    assert A[1, 1] != 3 * A[1, 0]
    inverse = np.linalg.pinv(A, 1e-10)
    assert_near(cs.lstsq(A, [1, 5, 2]).x, inverse @ [1, 5, 2], 1e-13)
    assert_near(cs.pinv(A), inverse, 1e-13)


def test_the_covariance_of_a_constant_is_not_inverted(rng):
    A = centred_with_a_constant(rng, 0.1)[0]
    assert_near(cs.pinv(A.T @ A), np.linalg.pinv(A.T @ A, 1e-10), 1e-13)


def unix_powers(rng, seconds, degree):
    share = np.linspace(-0.5, 0.5, 100)
    return (1.7e9 + seconds * share)[:, None] ** np.arange(
        degree + 1
    ), share**degree + rng.normal(size=100) / 1000


@pytest.mark.parametrize(
    ("seconds", "degree"), [(400, 2), (700, 2), (3600, 2), (1e7, 2), (1e5, 3)]
)
def test_powers_of_unix_seconds(rng, seconds, degree):
    A, b = unix_powers(rng, seconds, degree)
    fit = cs.lstsq(A, b)
    assert_allclose(fit.x, exact(A, b), rtol=1e-11)
    assert_allclose(fit.residual, exact_residual(A, b, fit.x), rtol=1e-6)


@pytest.mark.parametrize(
    ("seconds", "degree"), [(10, 2), (100, 2), (500, 3), (3600, 3)]
)
def test_powers_that_rounding_has_erased(rng, seconds, degree):
    with pytest.warns(cs.AccuracyWarning, match="centre"):
        cs.lstsq(*unix_powers(rng, seconds, degree))


def test_a_line_in_unix_seconds_of_single_precision():
    t = np.linspace(0, 1, 200)
    A = np.float32([np.ones(200), 1.7e9 + 4000 * t]).T
    assert_allclose(cs.lstsq(A, t).x, exact(A, t), rtol=1e-10)
    with pytest.warns(cs.AccuracyWarning, match="centre"):
        cs.lstsq(np.float32([np.ones(200), 1.7e9 + 300 * t]).T, t)


def test_rounding_that_tells_classes_apart_adds_no_rank(rng):
    classes = rng.integers(0, 4, 300)
    b = rng.normal(size=300) + 5 * (classes == 1) + 9
    first, second = np.array([[0.1, 0.2, 0.7, 1.3], [0.3, 0.11, 0.9, 0.4]])[:, classes]
    dummies = np.eye(4)[classes]
    for A in (np.c_[first, second, first + second], dummies - dummies.mean(axis=0)):
        assert_near(cs.lstsq(A, b).x, np.linalg.pinv(A, 1e-10) @ b, 1e-12)


@pytest.mark.parametrize("width", [0.3, 0.05, None])
def test_values_that_fall_into_rounding_with_no_gap(rng, width):
    """Gaussian bumps, or monomials.

    The fit is no worse than that of a plain truncation.
    """
    t = np.linspace(0, 1, 120)
    A = (
        np.exp(-((t[:, None] - t) ** 2) / width**2)
        if width
        else t[:, None] ** np.arange(30)
    )
    smooth = np.sin(5 * t)
    noisy = smooth + rng.normal(size=120) / 100
    with pytest.warns(cs.AccuracyWarning, match="only by rounding"):
        rough = cs.lstsq(A, noisy)
    for b, fit in ((smooth, cs.lstsq(A, smooth)), (noisy, rough)):
        assert np.linalg.norm(b - A @ fit.x) < 1.02 * np.linalg.norm(
            b - A @ np.linalg.lstsq(A, b, 1e-13)[0]
        )


def test_the_pseudoinverse_does_not_invert_the_sine_of_pi():
    A = np.sin(np.pi * np.outer(np.linspace(0, 1, 20), np.arange(1, 20)))
    assert_near(cs.pinv(A), np.linalg.pinv(A, 1e-10), 1e-12)


def test_a_given_cutoff_is_obeyed():
    A, b = hard_problem("row", (24, 5), 1e12)
    assert cs.lstsq(A, b, rtol=1e-6).rank == 1
    assert_allclose(cs.pinv(A, rtol=1e-6), np.linalg.pinv(A, 1e-6), rtol=0, atol=1e-24)
