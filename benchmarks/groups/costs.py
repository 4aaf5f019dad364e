"""What each compiled kernel saves, beside its figure in `engine/thresholds.py`.

A call is timed twice: with the figure at −∞, so that the kernel is never thought
worth loading, and at +∞. The difference is divided by the figure's unit of work.
"""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np

import commonsvd as cs
from benchmarks.harness import best_time, duration
from commonsvd.engine import thresholds

COLUMNS = ("Figure", "Call", "NumPy", "Compiled", "Saved for each unit", "In use")


def _time_with(figure: str, value: float, call: Callable[[], Any]) -> float:
    with ExitStack() as patches:
        for name, module in list(sys.modules.items()):
            if name.startswith("commonsvd.") and figure in vars(module):
                patches.enter_context(patch.object(module, figure, value))
        return best_time(call)[0]


def _row(figure: str, case: str, call: Callable[[], Any], units: float) -> list[str]:
    call()  # which imports the modules that hold the figure
    plain = _time_with(figure, -math.inf, call)
    compiled = _time_with(figure, math.inf, call)
    saved = f"{(plain - compiled) / units:.0e} s"
    in_use = f"{getattr(thresholds, figure):.0e} s"
    return [f"`{figure}`", case, duration(plain), duration(compiled), saved, in_use]


def _graded(*shape: int) -> np.ndarray:
    noise = np.random.default_rng(shape).standard_normal(shape)
    return noise / np.sqrt(np.arange(1, shape[-1] + 1))


def bench_sets() -> Iterator[list[str]]:
    A = _graded(30_000, 10, 10)
    few = A[:2000]
    yield _row("SET_PRODUCT_SAVING", "`csvd`", partial(cs.csvd, A), A.size)
    yield _row("SET_POWER_SAVING", "`csvd`, p = ½", partial(cs.csvd, A, p=0.5), A.size)
    yield _row("STACK_SVD_SAVING", "`svd` of each", partial(cs.svd, A), A.size)
    refine = partial(cs.refine, few**3, n_starts=1)
    yield _row("REFINEMENT_SAVING", "`refine`", refine, few.size)
    mixture = partial(cs.BasisMixture(4).fit, few**3)
    yield _row("MIXTURE_SAVING", "`BasisMixture(4)`", mixture, 4 * few.size)


def bench_separation() -> Iterator[list[str]]:
    signal = _graded(30_000, 24) ** 3
    jade = partial(cs.SourceSeparation(method="jade").fit, signal)
    yield _row("FOURTH_MOMENT_SAVING", "JADE", jade, len(signal) * math.comb(27, 4))
    blocks = _graded(300, 24, 96)
    C = blocks @ blocks.mT * np.exp(_graded(300, 1, 1))
    C += 100 * np.eye(24) * np.exp(_graded(300, 24, 1))
    unmix = partial(cs.joint_diagonalize, C, orthogonal=False)
    yield _row("UNMIXING_SAVING", "Pham's loss", unmix, C.size)


def bench_matrices() -> Iterator[list[str]]:
    from scipy.sparse import random_array

    tall = _graded(200_000, 20)
    yield _row("SCATTER_SAVING", "`PCA(3)`", partial(cs.PCA(3).fit, tall), tall.size)
    regression = partial(cs.lstsq, tall, np.sin(np.arange(len(tall))))
    yield _row("RESIDUAL_SAVING", "`lstsq`", regression, tall.size)

    dense = _graded(3000, 1500)
    truncation = partial(cs.svd, dense, 10)
    yield _row("DENSE_PRODUCT_SAVING", "`svd`, rank 10", truncation, dense.size)

    sparse = random_array((20_000, 8000), density=0.002, rng=0, format="csr")
    truncation = partial(cs.svd, sparse, 40)
    case = "sparse `svd`, rank 40"
    yield _row("SPARSE_PRODUCT_SAVING", case, truncation, sparse.nnz)
    yield _row("ORTHOGONALISATION_SAVING", case, truncation, 8000 * 40**2)

    kernel_pca = partial(cs.KernelPCA(5, tol=1e-10).fit, tall[:4000])
    yield _row("EXPONENTIAL_SAVING", "`KernelPCA` in float64", kernel_pca, 4000**2)


def bench_completion() -> Iterator[list[str]]:
    rng = np.random.default_rng(0)
    table = _graded(20_000, 4) @ _graded(4, 12) + 0.05 * _graded(20_000, 12)
    table[rng.random(table.shape) < 0.2] = np.nan
    completion = partial(cs.complete, table, 4)
    yield _row("POSTERIOR_SAVING", "`complete`, rank 4", completion, len(table) * 4**2)
