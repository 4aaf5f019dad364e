"""The common SVD on a CUDA card, in float32, beside torch's own calls.

Each time is that of the whole call.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import commonsvd as cs
from benchmarks.harness import Row, Skip, best_time, compare, duration

GIGABYTE = 1 << 30
DISTINCT = (
    512  # a set repeats this many matrices, so that its float64 reference is quick
)
ACCURATE = 1e-5
SAMPLED = (
    32  # a peer that takes one matrix at a time is timed on this fraction of the set
)


def card() -> tuple[Any, str]:
    import torch

    if not torch.cuda.is_available():
        raise Skip("no CUDA card")
    return torch.device("cuda"), torch.cuda.get_device_name()


def finished(function: Callable[[], Any]) -> Callable[[], Any]:
    import torch

    def call() -> Any:
        result = function()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return result

    return call


def make_set(shape: tuple[int, int], size: int, device: Any) -> Any:
    """About `size` bytes of noise whose rows and columns fade to a tenth, in random
    bases.
    """
    import torch

    rng = np.random.default_rng(0)
    U, V = (
        np.linalg.qr(rng.normal(size=(side, side)))[0] * np.geomspace(1, 0.1, side)
        for side in shape
    )
    few = torch.tensor(
        U @ rng.normal(size=(DISTINCT, *shape)) @ V.T,
        dtype=torch.float32,
        device=device,
    )
    return few.repeat(math.ceil(size / few.nbytes), 1, 1)


def scorer(A: Any, p: float) -> Callable[[Any], float]:
    """The error of the L and R that a result makes up, against float64.

    Both are scaled to a trace of 1.
    """
    P, S, Qh = np.linalg.svd(A[:DISTINCT].double().cpu().numpy(), full_matrices=False)
    expected = [
        ((X * S[:, None] ** (2 * p)) @ X.mT).sum(0) / (S ** (2 * p)).sum()
        for X in (P, Qh.mT)
    ]

    def error(result: Any) -> float:
        if isinstance(result, cs.Basis):
            result = (result.left_values, result.U), (result.right_values, result.V)
        found = [
            ((U.double() * values) @ U.double().T / values.double().sum()).cpu().numpy()
            for values, U in result
        ]
        return max(
            np.linalg.norm(x - y, 2) / np.linalg.norm(y, 2)
            for x, y in zip(found, expected, strict=True)
        )

    return error


def svd_terms(A: Any, p: float) -> tuple[Any, Any]:
    import torch

    P, S, Qh = torch.linalg.svd(A, full_matrices=False)
    return (P * S[:, None] ** (2 * p)) @ P.mT, (Qh.mT * S[:, None] ** (2 * p)) @ Qh


def eigh_terms(A: Any, p: float) -> tuple[Any, Any]:
    import torch

    A = A.double()
    values, Q = torch.linalg.eigh(A.mT @ A)
    AQ = A @ Q
    return (AQ * values[:, None] ** (p - 1)) @ AQ.mT, (Q * values[:, None] ** p) @ Q.mT


def newton_schulz_terms(A: Any, steps: int) -> tuple[Any, Any]:
    import torch

    W = A / torch.linalg.matrix_norm(A, keepdim=True)
    for _ in range(steps):
        W = torch.baddbmm(W, W, W.mT @ W, beta=1.5, alpha=-0.5)
    return A @ W.mT, W.mT @ A


def solved(terms: Callable[[Any], tuple[Any, Any]], A: Any) -> list[Any]:
    """The eigenpairs of the summed terms, taken in batches that torch's solvers
    accept.
    """
    import torch

    parts = [
        [side.sum(0).double() for side in terms(batch)] for batch in A.split(1 << 15)
    ]
    return [torch.linalg.eigh(sum(side)) for side in zip(*parts, strict=True)]


def beside_svd(shape: tuple[int, int], p: float, target: float | None) -> Row:
    device, name = card()
    A = make_set(shape, GIGABYTE, device)
    peers = {"torch.linalg.svd": finished(partial(solved, partial(svd_terms, p=p), A))}
    case = f"p = {p:g}, {len(A):,} of {shape[0]}×{shape[1]}"
    row = compare(case, finished(partial(cs.csvd, A, p=p)), peers, scorer(A, p), target)
    row.note = name
    return row


def bench_half_small() -> Iterator[Row]:
    for side, target in ((8, 300), (16, 60), (32, 20)):
        yield beside_svd((side, side), 0.5, target)


def bench_other_powers() -> Iterator[Row]:
    for shape, target in (((8, 8), 50), ((32, 32), 5), ((5, 19), None)):
        yield beside_svd(shape, 0.75, target)


def fastest_accurate_route(
    A: Any, error: Callable[[Any], float]
) -> dict[str, Callable[[], Any]]:
    """Chosen on a part of the set: the solvers take minutes over all of it."""
    routes = {
        "torch.linalg.svd": partial(svd_terms, p=0.5),
        "float64 eigh": partial(eigh_terms, p=0.5),
    }
    for steps in range(10, 50):  # the fewest that are accurate on this very set
        if (
            error(
                solved(terms := partial(newton_schulz_terms, steps=steps), A[:DISTINCT])
            )
            <= ACCURATE
        ):
            routes[f"Newton–Schulz, {steps} steps"] = terms
            break
    part = A[: DISTINCT * max(1, len(A) // SAMPLED // DISTINCT)]
    timed = {
        name: best_time(finished(partial(solved, terms, part)))
        for name, terms in routes.items()
    }
    name = min(timed, key=lambda key: (error(timed[key][1]) > ACCURATE, timed[key][0]))
    return {name: finished(partial(solved, routes[name], A))}


def bench_half_large() -> Iterator[Row]:
    device, name = card()
    for side, target in ((33, None), (64, 3), (128, 1.5)):
        error = scorer(A := make_set((side, side), GIGABYTE, device), 0.5)
        case = f"p = 0.5, {len(A):,} of {side}×{side}"
        row = compare(
            case,
            finished(partial(cs.csvd, A, p=0.5)),
            fastest_accurate_route(A, error),
            error,
            target,
        )
        row.note = name
        yield row


def bench_one_read() -> Iterator[Row]:
    device, name = card()
    for side in (4, 8, 16, 24, 32):
        A = make_set((side, side), 4 * GIGABYTE, device)
        cs.csvd(A)
        (ours, basis), (read, _) = (
            best_time(finished(partial(cs.csvd, A))),
            best_time(finished(A.sum)),
        )
        target = "at most 3× its time" + (", missed" if ours > 3 * read else "")
        times = (
            duration(ours),
            f"A.sum(): {duration(read)}",
            f"{ours / read:.1f}× its time",
        )
        yield Row(
            f"p = 1, {len(A):,} of {side}×{side}",
            *times,
            target,
            f"{scorer(A, 1)(basis):.0e}",
            name,
        )


def bench_streaming() -> Iterator[Row]:
    device, name = card()
    host = make_set((8, 8), GIGABYTE, "cpu")

    def streamed() -> Any:
        with cs.settings(device="torch" if device.type == "cpu" else str(device)):
            return cs.csvd(host, p=0.5)

    peers = {"one copy to the card": finished(partial(host.to, device, copy=True))}
    row = compare(
        f"p = 0.5, {len(host):,} of 8×8 streamed from the host", streamed, peers
    )
    row.errors, row.note = f"{scorer(host, 0.5)(streamed()):.0e}", name
    yield row
