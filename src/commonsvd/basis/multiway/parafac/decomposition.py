"""`parafac`: an array as a sum of outer products."""

import math
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from commonsvd.basis.multiway.axes import frobenius_norm
from commonsvd.basis.multiway.inputs import (
    as_multiway,
    check_missing,
    checked_norm,
    has_gaps,
    kept_labels,
    loaded_with_gaps,
    refuse_empty_slices,
    shape_of,
)
from commonsvd.basis.multiway.parafac.alternation import Problem
from commonsvd.basis.multiway.parafac.diagnosis import cancelling, core_consistency
from commonsvd.basis.multiway.parafac.fit import ParafacFit
from commonsvd.basis.multiway.parafac.gauss_newton import Run
from commonsvd.basis.multiway.parafac.products import (
    all_contractions,
    outer_sum,
    rows_for,
    streamed_contractions,
)
from commonsvd.basis.multiway.parafac.search import (
    Options,
    fit_by_alternation,
    fit_by_gauss_newton,
    suits_gauss_newton,
)
from commonsvd.basis.multiway.projections import Held, Projection, projection_of
from commonsvd.engine.checks import check_flag
from commonsvd.engine.chunk import Chunk
from commonsvd.engine.memory import require_memory
from commonsvd.engine.sources.source import Source
from commonsvd.errors import AccuracyWarning, ConvergenceWarning, InputError
from commonsvd.kernels.arrays import is_tensor
from commonsvd.linalg.products.signs import stable_signs
from commonsvd.types import Data, RandomState

TOL = 1e-8

_TRUSTED_LOSS = 1e-9  # a smaller difference of energies has too few digits
_ZERO = 1e-12  # in a unit vector: the floor of a non-negative fit, which means zero


class _Found(NamedTuple):
    """A model of `data` over its `norm`. Gaps in the data hold the model's values."""

    run: Run
    data: Projection
    norm: float
    gaps: int = 0


def parafac(
    X: Data,
    rank: int,
    *,
    nonnegative: bool = False,
    missing: Literal["error", "fit"] = "error",
    n_starts: int | None = None,
    tol: float = TOL,
    max_iter: int = 2000,
    random_state: RandomState = 0,
) -> ParafacFit:
    """An array as a sum of outer products, also known as CP or CANDECOMP.

    With three axes or more the components are usually unique, so they can be read as
    what was mixed, such as the spectra of pure substances. The model is fitted on a
    small Tucker core and finished on the data. Data on disk or on a cluster is read in
    chunks, but gaps, `nonnegative` and ranks above about 15 need it in memory.

    Parameters
    ----------
    X : array_like, tensor, Dask array or Chunks
        Real, of two axes or more. It is not centred.
    rank : int
        The number of components.
    nonnegative : bool, default False
        Allow no negative loading.
    missing : {"error", "fit"}, default "error"
        With "fit", NaN and masked entries are gaps, and the model fits the others.
    n_starts : int, optional
        The number of starts. By default they end, after eight at most, once the best
        fit has been found twice or the direct solution has proved nearly right.
    tol : float, default 1e-8
        Stop when the squared error falls by less than this share of itself.
    max_iter : int, default 2000
        The most iterations on the data.
    random_state : int, Generator, RandomState or None, default 0
        Seed of the starts.

    Returns
    -------
    ParafacFit
        It unpacks as `weights, factors`, and has `reconstruct`, `transform`, `error`
        and `core_consistency`.

    Raises
    ------
    InputError
        If `X` has gaps that are not to be fitted, or an infinity, or if an option is
        out of range.

    Warns
    -----
    AccuracyWarning
        If components cancel each other, or the known values are too few for the rank.
    ConvergenceWarning
        If the error is still falling after `max_iter` iterations.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> true = [rng.random((side, 2)) for side in (5, 30, 20)]
    >>> fit = parafac(np.einsum("ir,jr,kr->ijk", *true), 2)
    >>> fit.error < 1e-9, round(fit.core_consistency)
    (True, 100)
    """
    source = as_multiway(X)
    options = Options.checked(source, rank, n_starts, tol, max_iter, random_state)
    nonnegative = check_flag(nonnegative, "nonnegative")
    fit = fit_quietly(source, options, nonnegative, check_missing(missing))
    warn_of_doubts(fit)
    return fit


def fit_quietly(
    source: Source, options: Options, nonnegative: bool, fits_gaps: bool
) -> ParafacFit:
    """`parafac` without its warnings."""
    with_gaps = fits_gaps and has_gaps(source)
    is_small = suits_gauss_newton(len(shape_of(source)), options.rank)
    if with_gaps or nonnegative or not is_small:
        found = _in_memory(source, nonnegative, with_gaps, options)
    else:
        found = _where_it_lies(source.widened(), options)

    run, data, norm, gaps = found
    weights, factors = _normalised(run.factors, nonnegative)
    weights *= norm
    if weights[0] > np.finfo(source.dtype).max:
        raise InputError(f"the norm of X overflows {source.dtype}: scale it down")
    return ParafacFit(
        weights=source.result(weights),
        factors=[source.result(factor) for factor in factors],
        error=math.sqrt(run.loss),
        core_consistency=core_consistency(data, weights, factors),
        cancelling=cancelling(weights, factors),
        nonnegative=nonnegative,
        n_iter=run.n_iter,
        converged=run.converged,
        gaps=gaps,
        labels=kept_labels(source),
    )


def _where_it_lies(source: Source, options: Options) -> _Found:
    data = projection_of(source)
    norm = data.checked_norm(source.name)
    if not norm:
        return _Found(_of_zeros(data.shape, options.rank), data, norm)
    if isinstance(data, Held) and not is_tensor(data.values):
        unscaled = partial(all_contractions, data.values)
    else:
        unscaled = partial(streamed_contractions, source)

    def contract(factors: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [product / norm for product in unscaled(factors)]

    run = fit_by_gauss_newton(data, contract, norm, options)
    if run.loss < _TRUSTED_LOSS:
        residual = partial(_residual_norm, run.factors, norm)
        run = run._replace(loss=source.reduce(residual, math.hypot, check=False) ** 2)
    return _Found(run, data, norm)


def _residual_norm(factors: list[np.ndarray], norm: float, chunk: Chunk) -> float:
    return frobenius_norm(chunk.values / norm - outer_sum(rows_for(chunk, factors)))


def _in_memory(
    source: Source, nonnegative: bool, with_gaps: bool, options: Options
) -> _Found:
    if not with_gaps:
        source.reduce(checked_norm, max, check=False)
    columns = options.rank**2 if with_gaps else 2 * options.rank
    needed = 8 * columns * (source.size / source.item_shape[-1] + source.item_shape[-1])
    require_memory(needed, "This rank", "lower it, or put the longest axis last")
    values, gaps = loaded_with_gaps(source, "This fit")
    refuse_empty_slices(gaps, source.name)
    norm = frobenius_norm(values)
    if not norm:
        return _Found(_of_zeros(values.shape, options.rank), Held(values), norm)
    values /= norm
    problem = Problem(values, 1.0 - gaps if with_gaps else None, nonnegative)
    run = fit_by_alternation(Held(values), problem, options)

    model = outer_sum(run.factors)
    values[gaps] = model[gaps]
    run = run._replace(loss=frobenius_norm(values - model) ** 2)
    return _Found(run, Held(values * norm), norm, int(np.count_nonzero(gaps)))


def _of_zeros(shape: tuple[int, ...], rank: int) -> Run:
    return Run([np.zeros((side, rank)) for side in shape], 0.0, 0, True)


def _normalised(
    factors: Sequence[np.ndarray], nonnegative: bool
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Descending weights, and unit vectors with the standard signs."""
    lengths = np.sqrt([np.vecdot(factor.T, factor.T) for factor in factors])
    weights = lengths.prod(axis=0)
    order = np.argsort(-weights, kind="stable")
    units = []
    for factor, length in zip(factors, lengths, strict=True):
        flat = np.full_like(factor, len(factor) ** -0.5)
        units.append(np.divide(factor, length, out=flat, where=length > 0)[:, order])
    for unit in units[1:]:
        signs = stable_signs(unit)
        unit *= signs
        units[0] *= signs
    if nonnegative:
        units = [np.where(unit < _ZERO, 0, unit) for unit in units]
    return weights[order], units


def warn_of_doubts(fit: ParafacFit, first: int = 0) -> None:
    """Warn the caller's caller. Components are counted from `first`."""
    if fit.cancelling:
        listed = ", ".join(str(first + place) for place in fit.cancelling)
        message = (
            f"components {listed} (counted from {first}) largely cancel, so their "
            "loadings mean nothing alone: lower the rank, or ask for non-negative "
            "factors"
        )
        warnings.warn(message, AccuracyWarning, stacklevel=3)
    elif not fit.converged:
        message = (
            f"the error was still falling after {fit.n_iter} iterations: "
            "raise max_iter or lower the rank"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    known = math.prod(fit.shape) - fit.gaps
    parameters = fit.rank * (sum(fit.shape) - len(fit.shape) + 1)
    if fit.gaps and parameters > known:
        message = (
            f"the model has {parameters:,} parameters for {known:,} known values, so "
            "it says nothing of the gaps: lower the rank"
        )
        warnings.warn(message, AccuracyWarning, stacklevel=3)
