"""Every call that takes a set of matrices.

The usual set is 24,000 of 9×13, and the tiny one 12 of 5×7.
"""

from functools import cache, partial

import numpy as np

import commonsvd as cs
from benchmarks.peers import common_basis, joint
from benchmarks.peers.stacked_svd import by_jacobi
from benchmarks.peers.threads import joined
from benchmarks.survey import COLUMNS as COLUMNS
from benchmarks.survey import FORMS, Sides, floats, native, survey

SET_FORMS = [form for form in FORMS if form != "Frame"]


@cache
def matrices(size):
    """Sparse in a hidden pair of bases, with energies that fall along both sides."""
    count, n, m = (24_000 * size, 9, 13) if size else (12, 5, 7)
    rng = np.random.default_rng(size)
    U, V = (np.linalg.qr(rng.normal(size=(side, side)))[0] for side in (n, m))
    return (
        U
        @ (
            (rng.laplace(size=(count, n, m)) + 0.2)
            * np.outer(0.8 ** np.arange(n), 0.85 ** np.arange(m))
        )
        @ V.T
    )


@cache
def covariances(size):
    count, n = (300 * size, 19) if size else (4, 5)
    rng = np.random.default_rng(size)
    factors = (
        np.linalg.qr(rng.normal(size=(n, n)))[0]
        * rng.random((count, 1, n))
        @ rng.normal(size=(count, n, 150))
    )
    return factors @ factors.mT


def row(name, build):
    return survey(name, matrices, build, SET_FORMS)


def left_values(sums):
    return common_basis.eigenpairs(sums)[0][0]


def by_each_route(A, job):
    """A peer for each way to the sums at p = 1.

    `job` is given that way, as a function of a set.
    """
    routes = common_basis.product_routes(np.shape(A))
    return {name: partial(job, route) for name, route in routes.items()}


def bench_common():
    import torch

    def products(A):
        peers = by_each_route(A, lambda route: left_values(route(floats(A))))
        peers |= native(
            A,
            torch=lambda: left_values(common_basis.by_tensordot(A, torch)),
            dask=lambda: left_values(common_basis.by_dask(A)),
        )
        return Sides(lambda: cs.csvd(A).left_values, peers)

    def powers(A):
        peers = {
            "SVD on threads": lambda: left_values(
                common_basis.by_svd_on_threads(floats(A), 0.5)
            ),
            "eigh on threads": lambda: left_values(
                common_basis.by_eigh_on_threads(floats(A), 0.5)
            ),
            "eigh": lambda: left_values(common_basis.by_eigh(floats(A), 0.5)),
        }
        return Sides(lambda: cs.csvd(A, p=0.5).left_values, peers)

    def mean(A):
        def peer():
            return (
                np.linalg.svd(
                    np.asarray((np.asarray(A) if isinstance(A, list) else A).mean(0))
                )[1]
                ** 2
            )

        return Sides(lambda: cs.mean_svd(A).left_values, {"mean + svd": peer})

    yield from row("`csvd`", products)
    yield from row("`csvd`, p = 0.5", powers)
    yield from row("`mean_svd`", mean)


def two_sided(left, A, right):
    import torch

    def by_numpy(route):
        values = floats(A)
        return route(left.astype(values.dtype), values, right.astype(values.dtype))

    peers = {
        name: partial(by_numpy, route)
        for name, route in common_basis.transform_routes(np.shape(A)).items()
    }
    return peers | native(
        A,
        torch=lambda: torch.asarray(left) @ A @ torch.asarray(right),
        dask=lambda: left @ A @ right,
    )


def bench_transform():
    def forward(A):
        basis = cs.csvd(floats(A))
        return Sides(partial(basis.transform, A), two_sided(basis.U.T, A, basis.V))

    def backward(A):
        basis = cs.csvd(floats(A))
        return Sides(
            partial(basis.inverse_transform, A), two_sided(basis.U, A, basis.V.T)
        )

    yield from row("`Basis.transform`", forward)
    yield from row("`Basis.inverse_transform`", backward)


def bench_estimator():
    def whole(A):
        def peer(route):
            values = floats(A)
            (_, U), (_, V) = common_basis.eigenpairs(route(values))
            return values.reshape(len(values), -1) @ np.kron(U[:, :3], V[:, :3])

        return Sides(lambda: cs.CommonSVD(3).fit_transform(A), by_each_route(A, peer))

    def inverse(A):
        C = (model := cs.CommonSVD(3)).fit_transform(A)
        U, V = np.asarray(model.U_), np.asarray(model.V_)
        peers = {
            "one Kronecker product": lambda: (floats(C) @ np.kron(U, V).T).reshape(
                -1, len(U), len(V)
            )
        }
        return Sides(partial(model.inverse_transform, C), peers)

    def batches(A):
        parts = [A[k * len(A) // 6 : (k + 1) * len(A) // 6] for k in range(6)]

        def ours():
            model = cs.CommonSVD()
            return [model.partial_fit(part) for part in parts][-1].left_values_

        def peer(route):
            sums = [route(floats(part)) for part in parts]
            return left_values([sum(side) for side in zip(*sums, strict=True)])

        return Sides(ours, by_each_route(A, peer))

    yield from row("`CommonSVD.fit_transform`", whole)
    yield from row("`CommonSVD.inverse_transform`", inverse)
    yield from row("`CommonSVD.partial_fit`, 6 batches", batches)


def bench_eigenmatrices():
    from sklearn.decomposition import PCA

    def build(A):
        peer = {
            "scikit-learn": lambda: (
                PCA().fit(floats(A).reshape(len(A), -1)).explained_variance_
            )
        }
        return Sides(lambda: cs.eigenmatrices(A).variances, peer)

    yield from row("`eigenmatrices`", build)


def polar_iteration(A):
    """Zhai et al.'s iteration for Σ c⁴, from the common SVD, until a step gains
    under 1e-10.
    """
    (_, U), (_, V) = common_basis.eigenpairs(common_basis.by_gram(A))
    best = 0
    while True:
        C = U.T @ A @ V
        cubes = C * C * C
        value, before = float(np.vdot(cubes, C)), best
        if (best := max(best, value)) - before < 1e-10 * best:
            return best
        turns = (
            np.linalg.svd(np.tensordot(C, cubes, ([0, k], [0, k]))) for k in (2, 1)
        )
        U, V = (
            side @ left @ right
            for side, (left, _, right) in zip((U, V), turns, strict=True)
        )


def bench_refine():
    from tensorly.decomposition import partial_tucker

    def quartic(A):
        peers = {"polar steps in NumPy": lambda: polar_iteration(floats(A))}
        return Sides(lambda: cs.refine(A, n_starts=1).objective, peers)

    def energy(A):
        peers = {
            "tensorly": lambda: np.sum(
                partial_tucker(floats(A), [3, 3], [1, 2], tol=1e-10)[0][0] ** 2
            )
        }
        return Sides(
            lambda: cs.refine(A, objective="energy", rank=3, n_starts=1).objective,
            peers,
        )

    yield from row("`refine`, l4", quartic)
    yield from row("`refine`, energy", energy)


def bench_joint():
    from pyriemann.utils.ajd import rjd

    def build(C):
        stack = floats(C)
        least = joint.off_diagonal_energy(
            stack, cs.joint_diagonalize(stack.astype(float), tol=1e-14).U
        )
        threshold = joint.loosest_threshold(stack)
        peers = {
            "sweeps in Numba": lambda: joint.by_sweeps(floats(C), threshold),
            "pyRiemann rjd": lambda: rjd(floats(C), eps=max(threshold, 1e-4))[0],
        }

        def error(U):
            return abs(joint.off_diagonal_energy(stack, U) / least - 1)

        return Sides(lambda: cs.joint_diagonalize(C).U, peers, error)

    yield from survey("`joint_diagonalize`", covariances, build, SET_FORMS)


def slopes_by_differences(A, value, gradient):
    """The largest relative gap between the slope and its central difference, along
    four rotations of both sides.
    """
    from scipy.linalg import expm

    rng, gaps = np.random.default_rng(0), []
    left, right = (np.tensordot(A, gradient(A), ([0, k], [0, k])) for k in (2, 1))
    for _ in range(4):
        G, H = (
            X - X.T for X in (rng.normal(size=side.shape) for side in (left, right))
        )
        ahead, behind = (
            value(expm(step * G).T @ A @ expm(step * H)).sum() for step in (1e-5, -1e-5)
        )
        gaps.append(
            abs((ahead - behind) / 2e-5 / (np.vdot(left, G) + np.vdot(right, H)) - 1)
        )
    return max(gaps)


def bench_check_gradient():
    value, gradient = lambda C: (1 + C * C) ** 0.5, lambda C: C / (1 + C * C) ** 0.5

    def build(A):
        peers = {
            "differences in NumPy": lambda: slopes_by_differences(
                np.asarray(A, float), value, gradient
            )
        }
        return Sides(lambda: cs.check_gradient(A, (value, gradient)), peers, float)

    yield from row("`check_gradient`", build)


def bench_mixture():
    def predict(A):
        model = cs.BasisMixture(3).fit(floats(A))

        def peer():
            values, bases = (
                floats(A),
                zip(model.U_, model.V_, model.scales_, strict=True),
            )
            return np.argmin(
                [
                    np.tensordot(abs(U.T @ values @ V), 1 / scales)
                    for U, V, scales in bases
                ],
                axis=0,
            )

        labels = peer()
        return Sides(
            partial(model.predict, A),
            {"NumPy": peer},
            lambda found: np.mean(np.asarray(found) != labels),
        )

    def normal_product(A):
        model = cs.BasisMixture(3).fit(A)
        return Sides(lambda: model.inverse_transform(model.transform(A)))

    yield from row(
        "`BasisMixture.fit`", lambda A: Sides(lambda: cs.BasisMixture(3).fit(A))
    )
    yield from row("`BasisMixture.predict`", predict)
    yield from row("`BasisMixture.transform` and its inverse", normal_product)


def bench_stacked_svd():
    import torch

    def peers(A, call):
        if len(A) < 100:
            return {"NumPy": lambda: call(np, floats(A))}
        threaded = {"NumPy on threads": lambda: joined(partial(call, np), floats(A))}
        return threaded | native(A, torch=lambda: call(torch, A))

    def whole(A):
        lapack = peers(A, lambda xp, A: xp.linalg.svd(A, full_matrices=False)[1])
        return Sides(
            lambda: cs.svd(A).S,
            lapack | {"Jacobi in Numba": lambda: by_jacobi(floats(A))[1]},
        )

    yield from row("`svd` of each", whole)
    yield from row(
        "`pinv` of each",
        lambda A: Sides(partial(cs.pinv, A), peers(A, lambda xp, A: xp.linalg.pinv(A))),
    )
    ranks = "`matrix_rank` of each"
    yield from row(
        ranks,
        lambda A: Sides(
            partial(cs.matrix_rank, A), peers(A, lambda xp, A: xp.linalg.matrix_rank(A))
        ),
    )
