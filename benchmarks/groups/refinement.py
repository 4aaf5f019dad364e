"""Direct optimisation, joint diagonalisation and mixtures of bases.

Errors are shares above the best optimum seen.
"""

import time
from contextlib import suppress
from functools import partial

import numpy as np

import commonsvd as cs
from benchmarks.harness import Row, best_time, compare, data_folder, duration, times
from benchmarks.peers import joint

PLANTED = [(200, 16), (500, 32), (4096, 8)]


def orthogonal(rng, *shape):
    return np.linalg.qr(rng.normal(size=(*shape, shape[-1])))[0]


def planted(count, n, m=None):
    rng, shape = np.random.default_rng(0), (count, n, m or n)
    sparse = rng.normal(size=shape) * (rng.random(shape) < 0.1) + 0.01 * rng.normal(
        size=shape
    )
    return orthogonal(rng, n) @ sparse @ orthogonal(rng, m or n).T


def nearly_diagonal(count, n):
    rng = np.random.default_rng(0)
    U, noise = orthogonal(rng, n), 0.05 * rng.normal(size=(count, n, n))
    return (U * rng.uniform(0.5, 3, (count, 1, n))) @ U.T + noise + noise.mT


def rounded_size(C):
    return np.sqrt(C * C + 1e-6)


# Each objective's f, what a peer minimises in its place, and the derivative of that.
FUNCTIONS = {
    "l4": (lambda C: -np.square(C * C),) * 2 + (lambda C: -4 * C * C * C,),
    "l1": (np.abs, rounded_size, lambda C: C / rounded_size(C)),
    "own": (lambda C: np.log1p(C * C),) * 2 + (lambda C: 2 * C / (1 + C * C),),
}


class Reached(Exception):
    """Carries the point at which a peer got as low as it had to."""


class PeerObjective:
    """The value and the Euclidean gradient in NumPy, sharing their products.

    It ends the run at the goal.
    """

    def __init__(self, A, name, goal):
        self.A, (self.exact, self.smooth, self.slope), self.goal = (
            A,
            FUNCTIONS[name],
            goal,
        )
        self.point = None

    def coefficients(self, U, V):
        if self.point is None or self.point[0] is not U or self.point[1] is not V:
            self.point, self.half = (
                (U, V),
                (self.A.reshape(-1, len(V)) @ V).reshape(self.A.shape),
            )
            self.C = U.T @ self.half
        return self.C

    def value(self, U, V):
        return self.smooth(self.coefficients(U, V)).sum()

    def gradient(self, U, V):
        D = self.slope(self.coefficients(U, V))
        return (self.half @ D.mT).sum(axis=0), self.A.reshape(-1, len(V)).T @ (
            U @ D
        ).reshape(-1, len(V))

    def steps_to_goal(self, solve):
        """How many gradients `solve` needs to reach the goal, or all that it takes.

        This run is not timed.
        """
        plain, calls = self.gradient, []

        def watched(U, V):
            if self.exact(self.coefficients(U, V)).sum() <= self.goal:
                raise Reached
            calls.append(None)
            return plain(U, V)

        with suppress(Reached):
            solve(self.value, watched, 300)
        return len(calls)


def conjugate_gradient(start, value, gradient, steps):
    import pymanopt
    from pymanopt.manifolds import Product, Stiefel

    manifold = Product([Stiefel(*side.shape) for side in start])
    wrap = pymanopt.function.numpy(manifold)
    cost, slope = wrap(lambda U, V: value(U, V)), wrap(lambda U, V: gradient(U, V))
    optimizer = pymanopt.optimizers.ConjugateGradient(
        max_iterations=steps + 1, verbosity=0
    )
    return optimizer.run(
        pymanopt.Problem(manifold, cost, euclidean_gradient=slope),
        initial_point=list(start),
    ).point


def gradient_descent(start, value, gradient, steps):
    """As the paper has it: the best of a few step sizes, then Gram-Schmidt."""

    def moved(vectors, generator, size):
        Q, R = np.linalg.qr(vectors - size * vectors @ generator)
        return Q * np.sign(R.diagonal())

    point, size = start, None
    for _ in range(steps):
        generators = [
            X.T @ G - G.T @ X for X, G in zip(point, gradient(*point), strict=True)
        ]
        size = size or 0.1 / np.abs(generators[0]).max()
        trials = {
            s: [moved(*side, s) for side in zip(point, generators, strict=True)]
            for s in (size / 2, size, 2 * size)
        }
        size = min(trials, key=lambda s: value(*trials[s]))
        point = trials[size]
    return point


def against(solver, label, name, A, target, within):
    """The peer starts where we do, and is stopped as soon as it is `within` a share
    of our optimum.
    """
    first, exact = cs.csvd(A), FUNCTIONS[name][0]
    objective = cs.Objective(*FUNCTIONS[name][1:]) if name == "own" else name

    def ours():
        basis = cs.refine(A, first, objective=objective)
        return basis.U, basis.V

    def value(point):
        return exact(point[0].T @ A @ point[1]).sum()

    best = value(ours())
    peer, solve = (
        PeerObjective(A, name, best + within * abs(best)),
        partial(solver, (first.U, first.V)),
    )
    steps = peer.steps_to_goal(solve)
    best = min(
        best, cs.refine(A, ours(), objective=objective, tol=within / 1e4).objective
    )
    row = compare(
        "refine {}, {} of {}×{}".format(name, *A.shape),
        ours,
        {label: lambda: solve(peer.value, peer.gradient, steps)},
        lambda point: max(0, value(point) - best) / abs(best),
        target,
    )
    row.note = (
        f"the peer gets {steps} iterations, after which it has matched us or given up"
    )
    if name == "l4" and target:
        seconds = best_time(lambda: solve(peer.value, peer.gradient, 1000), 0)[0]
        row.note += (
            f"; by its own stopping rule it takes {duration(seconds)}, "
            f"{times(seconds / best_time(ours)[0])}"
        )
    return row


def bench_quartic():
    for shape in PLANTED:
        yield against(conjugate_gradient, "pymanopt", "l4", planted(*shape), 15, 1e-10)


def bench_absolute():
    for shape in PLANTED:
        yield against(conjugate_gradient, "pymanopt", "l1", planted(*shape), 3, 1e-5)


def bench_own():
    for shape in PLANTED:
        yield against(conjugate_gradient, "pymanopt", "own", planted(*shape), 3, 1e-9)


def bench_descent():
    for shape in PLANTED[::2]:
        yield against(
            gradient_descent, "the paper's descent", "l1", planted(*shape), 50, 1e-5
        )
        yield against(
            gradient_descent, "the paper's descent", "own", planted(*shape), 50, 1e-9
        )


def bench_figure_three():
    from commonsvd.applications.paper.planted import planted_ones, score

    rng, reached, medians = np.random.default_rng(3), [], []
    for ones in range(1, 17):
        scores, taken = [], []
        for _ in range(100):
            A, M = planted_ones(rng, ones)
            began = time.perf_counter()
            basis = cs.refine(A)
            taken.append(time.perf_counter() - began)
            scores.append(score(basis, A, M))
        reached.append(int((np.array(scores) >= 0.999).sum()))
        medians.append(np.median(taken))
    target = "99 of 100, 20 ms" + (
        ", missed" if min(reached) < 99 or max(medians) > 0.02 else ""
    )
    note = (
        f"the slowest median; the worst o scores ≥ 0.999 in {min(reached)} of 100 draws"
    )
    yield Row(
        "refine, the paper's Fig. 3 sets, o = 1 to 16",
        duration(max(medians)),
        target=target,
        note=note,
    )


def against_sweeps(case, C, target=None):
    """The compiled peers stop at the loosest threshold that is as accurate as we
    are. pyRiemann stops sooner.
    """
    from pyriemann.utils.ajd import rjd

    stack = np.asarray(C)
    best = joint.off_diagonal_energy(
        stack, cs.joint_diagonalize(stack.astype(float), tol=1e-15).U
    )
    threshold = joint.loosest_threshold(stack)
    peers = {
        "sweeps in Numba": lambda: joint.by_sweeps(np.asarray(C), threshold),
        "pyRiemann rjd": lambda: rjd(np.asarray(C), eps=max(threshold, 1e-4))[0],
    }
    in_r = {"R's JADE": joint.timed_jade(stack, threshold)} if joint.has_jade() else {}

    def error(U):
        return abs(joint.off_diagonal_energy(stack, U) / best - 1)

    return compare(
        case, lambda: cs.joint_diagonalize(C).U, peers, error, target, elsewhere=in_r
    )


def bench_joint():
    yield against_sweeps(
        "joint_diagonalize, 50 noisy 64×64", nearly_diagonal(50, 64), 2
    )
    yield against_sweeps(
        "joint_diagonalize, a list of 3 of 4×4", nearly_diagonal(3, 4).tolist()
    )
    yield against_sweeps(
        "joint_diagonalize, 5,000 of 12×12, float32",
        nearly_diagonal(5000, 12).astype(np.float32),
    )


def bench_eeg():
    from scipy.io import loadmat
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    data = loadmat(data_folder() / "eeg" / "MotorImagery.mat", simplify_cells=True)[
        "data"
    ]
    C, labels = np.ascontiguousarray(np.moveaxis(data["data"], -1, 0)), data["labels"]
    yield against_sweeps("joint_diagonalize, 576 EEG covariances of 22×22", C, 2)
    train, test = (data[key].astype(int) - 1 for key in ("idxTraining", "idxTest"))
    seconds, basis = best_time(lambda: cs.joint_diagonalize(C[train], whiten=True))
    features = np.log(np.diagonal(basis.transform(C), axis1=1, axis2=2))
    classifier = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto").fit(
        features[train], labels[train]
    )
    right = classifier.score(features[test], labels[test])
    target = "76%" + (", missed" if right < 0.76 else "")
    yield Row(
        "EEG: whiten, diagonalise, log-diagonals, LDA",
        duration(seconds),
        target=target,
        note=f"{right:.1%} right",
    )


def bench_mixture():
    from sklearn.metrics import adjusted_rand_score

    rng = np.random.default_rng(0)
    for count, bases, dtype in ((800, 4, np.float64), (200_000, 16, np.float32)):
        truth, shape = rng.integers(bases, size=count), (count, 8, 8)
        sparse = rng.normal(size=shape) * (rng.random(shape) < 0.15) + 0.1 * rng.normal(
            size=shape
        )
        A = (
            orthogonal(rng, bases, 8)[truth]
            @ sparse
            @ orthogonal(rng, bases, 8)[truth].mT
        ).astype(dtype)
        seconds, labels = best_time(partial(cs.BasisMixture(bases).fit_predict, A))
        index = adjusted_rand_score(truth, labels)
        case = f"BasisMixture, {bases} planted bases, {count:,} noisy 8×8, {A.dtype}"
        target = "index 0.95" + (", missed" if index < 0.95 else "")
        yield Row(
            case,
            duration(seconds),
            target=target,
            note=f"adjusted Rand index {index:.3f}",
        )


def bench_other_shapes():
    for shape in ((3, 3, 3), (300, 5, 40), (40_000, 8, 8)):
        yield against(
            conjugate_gradient, "pymanopt", "l4", planted(*shape), None, 1e-10
        )
    A = planted(500, 32).astype(np.float32)
    for options in (
        {"objective": "l4"},
        {"objective": "l1"},
        {"objective": "energy", "rank": 8},
    ):
        seconds, basis = best_time(partial(cs.refine, A, **options))
        case = f"refine {options['objective']}, 500 of 32×32, float32"
        yield Row(case, duration(seconds), note=f"{basis.n_iter} iterations")
