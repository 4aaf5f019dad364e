import pickle

import numpy as np
import pytest
from reference import assert_same_basis
from scipy.special import logsumexp, softmax

import commonsvd as cs
from commonsvd.basis.refine.penalties import Absolute
from commonsvd.basis.refine.starts import first_basis, pose
from commonsvd.engine.sources.inputs import as_source

pytestmark = pytest.mark.filterwarnings("error::commonsvd.ConvergenceWarning")


def soft_worst(C, weights):
    costs = -np.sum(C**4, axis=(1, 2))
    return logsumexp(costs, b=weights), softmax(costs + np.log(weights))[
        :, None, None
    ] * -4 * C**3


QUARTICS = {
    "coefficient": cs.Objective(lambda C: 7 - C**4, lambda C: -4 * C**3),
    "pair": (lambda C: -(C**4), lambda C: -4 * C**3),
    "both at once": lambda C: (-(C**4), -4 * C**3),
    "no gradient": lambda C: -(C**4),
    "matrix": cs.Objective(
        lambda C: -(C**4).sum((1, 2)), lambda C: -4 * C**3, over="matrix"
    ),
    "set": cs.Objective(
        lambda C, w: -w @ (C**4).sum((1, 2)),
        lambda C, w: -4 * w[:, None, None] * C**3,
        over="set",
    ),
}


@pytest.mark.parametrize("single_call", [False, True])
@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(
    "objective",
    [
        "l4",
        "l1",
        "diagonal",
        "energy",
        *QUARTICS.values(),
        cs.Objective(soft_worst, over="set"),
    ],
)
def test_every_gradient_against_differences(rng, objective, symmetric, single_call):
    A = rng.normal(size=(9, 5, 5 if symmetric else 6)) / 2
    options = {
        "weights": rng.uniform(0.1, 2, 9),
        "symmetric": symmetric,
        "rank": 2 if objective == "energy" else None,
    }
    with cs.settings(single_call=single_call):
        assert cs.check_gradient(A, objective, **options) < 1e-6


@pytest.mark.parametrize("objective", ["l4", "l1", "diagonal"])
def test_curvatures_against_differences(rng, objective):
    source = as_source(rng.normal(size=(9, 5, 3)))
    problem, point, _ = pose(
        source, first_basis(source, None, None, False), objective, False
    )
    at = problem.evaluate(point, curvature=True)
    for curvature, step in zip(
        problem.curvatures(at), 1e-4 * np.eye(len(at.gradient)), strict=True
    ):
        ahead, behind = (
            problem.evaluate(problem.rotations.move(point, side * step)).value
            for side in (1, -1)
        )
        assert (ahead + behind - 2 * at.value) / 1e-8 == pytest.approx(
            curvature, rel=1e-3, abs=1e-3
        )


def test_the_fused_kernel_survives_the_trip_to_a_worker(rng, orthogonal):
    A, arguments = (
        rng.normal(size=(7, 5, 6)),
        (orthogonal(5), orthogonal(6), np.dtype(float), True),
    )
    penalty = Absolute(rng.uniform(1, 2, (5, 6)))
    expected = penalty.chunk_sums(*arguments, False)(A, None)
    for copy in [
        pickle.loads(pickle.dumps(penalty.chunk_sums(*arguments, True)))
        for _ in range(8)
    ]:
        for found, wanted in zip(copy(A, None), expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-12)


@pytest.mark.parametrize(
    "wrong",
    [lambda C: 4 * C**3, lambda C: -3 * C**3, lambda C: -4 * C**2, np.zeros_like],
)
def test_a_wrong_gradient_is_found(planted, wrong):
    assert (
        cs.check_gradient(planted()[0].astype(np.float32), (lambda C: -(C**4), wrong))
        > 0.1
    )


@pytest.mark.parametrize(
    "wrong", [lambda C: 4 * C**3, lambda C: -4 * C**2, lambda C: -6 * C**5]
)
def test_a_wrong_gradient_stalls_with_a_warning(planted, wrong):
    with pytest.warns(cs.ConvergenceWarning, match="check_gradient"):
        basis = cs.refine(
            planted()[0], "identity", objective=(lambda C: -(C**4), wrong)
        )
    assert basis.status == "stalled" and basis.objective <= basis.history[0]


@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
@pytest.mark.parametrize("kind", QUARTICS)
def test_each_form_finds_the_built_in_optimum(planted, rng, kind, scale):
    A, weights = planted(80)[0], rng.uniform(0, 2, 80)
    if kind == "coefficient":
        scale = max(scale, 1)  # its constant would swallow the rest
    basis = cs.refine(A * scale, "identity", objective=QUARTICS[kind], weights=weights)
    reached = -weights @ np.sum(basis.transform(A) ** 4, axis=(1, 2))
    assert reached == pytest.approx(cs.refine(A, weights=weights).objective, rel=1e-8)
    constant = 7 * 20 * weights.sum() if kind == "coefficient" else 0
    assert basis.objective == pytest.approx(
        reached * scale**4 + constant, rel=1e-9, abs=0
    )


def test_the_worst_matrix_gains(rng):
    A = rng.normal(size=(6, 4, 4)) * 0.8
    mean = cs.refine(A)
    worst = cs.refine(A, mean, objective=cs.Objective(soft_worst, over="set"))
    assert (
        np.sum(worst.transform(A) ** 4, axis=(1, 2)).min()
        > np.sum(mean.transform(A) ** 4, axis=(1, 2)).min()
    )


def test_order_and_signs_are_left_as_the_objective_wants(rng, orthogonal):
    M = rng.normal(size=(4, 4))
    U = orthogonal(4)
    target = cs.Objective(
        lambda C: ((C - M) ** 2).sum((1, 2)), lambda C: 2 * (C - M), over="matrix"
    )
    basis = cs.refine(
        [U @ M @ U.T],
        (U @ np.linalg.qr(np.eye(4) + 0.1 * M)[0],) * 2,
        objective=target,
        n_starts=12,
    )
    np.testing.assert_allclose(basis.transform(U @ M @ U.T), M, atol=1e-4)


@pytest.mark.parametrize("device", ["cpu", "torch"])
@pytest.mark.parametrize("kind", ["no gradient", "matrix", "set"])
def test_a_set_of_tensors_gives_the_function_tensors(planted, torch, kind, device):
    A, seen = planted()[0], set()
    plain = QUARTICS[kind] if kind != "no gradient" else cs.Objective(QUARTICS[kind])
    watched = cs.Objective(
        lambda *given: seen.update(map(type, given)) or plain.value(*given),
        plain.gradient,
        plain.over,
    )
    with cs.settings(device=device):
        basis = cs.refine(torch.from_numpy(A), "identity", objective=watched)
    assert seen == {torch.Tensor}
    assert_same_basis(basis, cs.refine(A, "identity", objective=plain), 1e-6)


@pytest.mark.parametrize("kind", ["pair", "set"])
def test_dask(planted, da, kind):
    A = planted()[0]
    lazy = cs.refine(
        da.from_array(A, chunks=(20, 5, 4)), "identity", objective=QUARTICS[kind]
    )
    assert_same_basis(lazy, cs.refine(A, "identity", objective=QUARTICS[kind]), 1e-6)


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (lambda C: np.sum(C**4), r"value is float64 of shape \(\)"),
        (
            cs.Objective(np.abs, np.sign, over="matrix"),
            r"must be real of shape \(40,\)",
        ),
        (cs.Objective(lambda C: C.sum((1, 2)), over="matrix"), "needs its gradient"),
        ((np.log, np.reciprocal), "not finite at a start"),
        ((np.abs, np.log), "not finite at a start"),
        ((1, 2), "takes functions"),
    ],
)
def test_bad_objectives(planted, objective, message):
    with pytest.raises(cs.InputError, match=message):
        cs.refine(planted()[0], objective=objective)
