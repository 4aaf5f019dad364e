"""`tucker`: a common basis for each axis of an array."""

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from commonsvd.basis.multiway.axes import contiguous
from commonsvd.basis.multiway.inputs import (
    as_multiway,
    check_missing,
    has_gaps,
    kept_labels,
    loaded_with_gaps,
    refuse_empty_slices,
    shape_of,
)
from commonsvd.basis.multiway.projections import Projection, projection_of
from commonsvd.basis.multiway.tucker.fit import TuckerFit
from commonsvd.basis.multiway.tucker.gaps import Filling, parameter_count
from commonsvd.basis.multiway.tucker.given_error import fit_error
from commonsvd.basis.multiway.tucker.given_ranks import Model, fit_ranks
from commonsvd.basis.multiway.tucker.options import (
    check_error,
    check_modes,
    check_ranks,
)
from commonsvd.engine.checks import check_count, check_positive
from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.resident import host_array
from commonsvd.engine.sources.source import Source
from commonsvd.engine.thresholds import SMALL_BYTES
from commonsvd.errors import AccuracyWarning, ConvergenceWarning, InputError
from commonsvd.linalg.products.dense import epsilon
from commonsvd.types import Data

# In multiples of the dtype's precision: the error that rounding leaves in a
# reconstruction, the least error that may be asked for, and the uncertainty of a loss
# that is a difference of energies.
_ROUNDING = 16
_LEAST_ERROR = 32
_LOSS_ROUNDING = 16

# In multiples of that uncertainty: the least loss for which the bases are near enough
# to the best, and the least that is reported without measuring it entry by entry.
_RESOLVED = 100
_TRUSTED = 10_000


class _Request(NamedTuple):
    """Ranks for the modes, or else an error."""

    ranks: dict[int, int]
    error: float | None
    tol: float
    max_iter: int


def tucker(
    X: Data,
    rank: int | float | Sequence[int] | None = None,
    *,
    error: float | None = None,
    modes: int | str | Sequence[int | str] | None = None,
    missing: Literal["error", "fit"] = "error",
    tol: float = 5e-5,
    max_iter: int = 500,
) -> TuckerFit:
    """An orthogonal basis for each axis of an array, and the array in those bases.

    Each basis is the common one of all the fibres along its axis. Memory maps, HDF5,
    Zarr, `Chunks` and Dask arrays are read in chunks of the first axis, several times.

    Parameters
    ----------
    X : array_like, tensor, Dask array or Chunks
        Real or complex, of two axes or more. It is not centred.
    rank : int, sequence of int or float, optional
        The number of vectors for each mode, or one number for all. A float is the share
        of the energy to keep. Without it and `error`, nothing is cut: that is the
        higher-order SVD.
    error : float, optional
        In place of `rank`, the largest ‖X − reconstruction‖ / ‖X‖ allowed. The ranks
        are those that make the core smallest.
    modes : int, str or sequence of them, optional
        The axes that get a basis, by number or by an xarray's dimension. By default all
        do. Leave out the axis of the samples to `transform` new ones.
    missing : {"error", "fit"}, default "error"
        With "fit", NaN and masked entries are gaps, and the model fits the others. This
        takes real data that fits in memory.
    tol : float, default 5e-5
        Stop when a sweep over the axes lowers the error by less than this. It is taken
        the more strictly the smaller the error is, and with gaps.
    max_iter : int, default 500
        The most sweeps. With 0, the axes are truncated in turn and no more.

    Returns
    -------
    TuckerFit
        It unpacks as `core, factors`, and has `reconstruct`, `transform` and `error`.

    Raises
    ------
    InputError
        If `X` has gaps that are not to be fitted, or an infinity, if an option does not
        fit its shape, or if `error` is below the precision of its dtype.

    Warns
    -----
    ConvergenceWarning
        If the error is still falling after `max_iter` sweeps.
    AccuracyWarning
        If the known entries are too few for a model of these ranks.

    Examples
    --------
    >>> X = np.sin(np.arange(24_000.0).reshape(20, 30, 40) / 100)
    >>> core, factors = tucker(X, error=1e-6)
    >>> core.shape, [vectors.shape for vectors in factors]
    ((2, 2, 2), [(20, 2), (30, 2), (40, 2)])
    """
    source = as_multiway(X, allow_complex=True)
    shape = shape_of(source)
    axes = check_modes(modes, len(shape), source.labels)
    error = check_error(rank, error)
    request = _Request(
        ranks=check_ranks(None if error else rank, axes, shape),
        error=error,
        tol=check_positive(tol, "tol"),
        max_iter=check_count(max_iter, "max_iter", least=0),
    )
    least = _LEAST_ERROR * epsilon(source.dtype)
    if error and error < least:
        raise InputError(
            f"error is {error:g}, and {source.dtype} holds no less than {least:.1g}: "
            "allow more, or leave it out to keep everything"
        )

    gaps = 0
    if check_missing(missing) and has_gaps(source):
        model, gaps = _with_gaps(source, request)
    else:
        model = _in_stored_order(source, request)
    if not model.converged:
        message = f"the error was still falling after {max_iter} sweeps: raise max_iter"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return TuckerFit(
        core=source.result(contiguous(model.core)),
        factors=[source.result(contiguous(model.factors[axis])) for axis in axes],
        modes=tuple(axes),
        error=math.sqrt(model.loss),
        n_iter=model.n_iter,
        converged=model.converged,
        gaps=gaps,
        labels=kept_labels(source),
    )


def _in_stored_order(source: Source, request: _Request) -> Model:
    """A large array in Fortran's order is fitted as its transpose, to spare a copy."""
    values = host_array(source)
    if values is None or values.nbytes <= SMALL_BYTES or not np.isfortran(values):
        return _without_gaps(source, request)
    last = values.ndim - 1
    ranks = {last - axis: rank for axis, rank in request.ranks.items()}
    turned = as_source(values.T, "X.T", values.ndim, allow_complex=True)
    model = _without_gaps(turned, request._replace(ranks=ranks))
    factors = {last - axis: vectors for axis, vectors in model.factors.items()}
    return model._replace(core=model.core.T, factors=factors)


def _precisions(source: Source) -> Iterator[tuple[Source, bool, float]]:
    """Ever slower and finer ways to work, each with the uncertainty of its losses."""
    yield source, False, _LOSS_ROUNDING * epsilon(source.dtype)
    wide = source.widened()
    if wide is not source:
        yield wide, False, _LOSS_ROUNDING * epsilon(wide.dtype)
    yield wide, True, 0.0


def _without_gaps(source: Source, request: _Request) -> Model:
    ranks, error, tol, max_iter = request
    rounding = _ROUNDING * epsilon(source.dtype)
    for working, precise, uncertainty in _precisions(source):
        if error and error**2 < _RESOLVED * uncertainty:
            continue
        data = projection_of(working, precise)
        norm = _norm(data, source)
        if error:
            budget = (error - rounding) ** 2 - uncertainty
            model = fit_error(data, list(ranks), norm or 1.0, budget)
        else:
            noise = _LOSS_ROUNDING * epsilon(working.dtype)
            model = fit_ranks(data, ranks, norm or 1.0, tol, max_iter, noise)
        if not norm:
            return model._replace(loss=0.0)
        if not precise and model.loss > _TRUSTED * uncertainty:
            break
        measured = data.distance(model.core, model.factors) / norm
        model = model._replace(loss=measured**2)
        is_resolved = not error and model.loss > _RESOLVED * uncertainty
        if is_resolved or measured <= (error or 4 * rounding):
            break
    return model


def _norm(data: Projection, source: Source) -> float:
    norm = data.checked_norm(source.name)
    if norm > np.finfo(source.dtype).max:
        raise InputError(f"the norm of X overflows {source.dtype}: scale it down")
    return norm


def _with_gaps(source: Source, request: _Request) -> tuple[Model, int]:
    ranks, error, tol, max_iter = request
    values, gaps = loaded_with_gaps(source, "Fitting gaps")
    refuse_empty_slices(gaps, source.name)
    filling = Filling(values, gaps)
    if error:
        model = filling.fit_error(list(ranks), error, tol, max_iter)
    else:
        model = filling.fit_ranks(ranks, tol, max_iter)
    parameters = parameter_count(values.shape, model.core.shape)
    if parameters > filling.known:
        message = (
            f"the model has {parameters:,} parameters for {filling.known:,} known "
            "values, so it says nothing of the gaps: lower the rank or allow more error"
        )
        warnings.warn(message, AccuracyWarning, stacklevel=3)
    return model, len(filling.places)
