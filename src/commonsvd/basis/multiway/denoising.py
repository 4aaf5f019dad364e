"""`denoise`: shrinking the coefficients of an array in the bases of its own axes."""

import math
from dataclasses import dataclass
from typing import Any, Literal, overload

import numpy as np

from commonsvd.basis.multiway.axes import (
    fibre_count,
    frobenius_norm,
    multiplied,
    multiplied_along,
)
from commonsvd.basis.multiway.inputs import (
    as_given,
    as_multiway,
    check_missing,
    checked_norm,
    loaded_with_gaps,
)
from commonsvd.basis.multiway.projections import Held
from commonsvd.basis.multiway.spectra import AxisSpectrum
from commonsvd.basis.multiway.tucker.completion import completed
from commonsvd.engine.checks import check_positive, check_seed
from commonsvd.engine.progress import progress
from commonsvd.linalg.products.dense import largest, unit_scale
from commonsvd.linalg.svd.noise_floor import noise_edge, noise_level
from commonsvd.summaries import summary_html
from commonsvd.types import Data

_REACH = 3  # of a neighbourhood along each axis: a plane then has some fifty entries
_PLANE_SLACK = 1.3  # about what chance takes off the least mean of such planes
_MOST_ENERGY = 1e30  # in units of the noise: within single precision, and never shrunk
_FILL_TOL = 1e-2
_FILL_STEPS = 100


@dataclass(frozen=True)
class DenoisingReport:
    """What `denoise` found.

    Attributes
    ----------
    noise : float
        The standard deviation of the noise in one entry, in the data's units.
    removed : float
        ‖X − result‖ / ‖X‖.
    gaps : int
        The number of entries that were not known.
    """

    noise: float
    removed: float
    gaps: int = 0

    def _repr_html_(self) -> str:
        return summary_html("The noise that was found", vars(self))


@overload
def denoise(
    X: Data,
    *,
    noise: float | None = ...,
    missing: Literal["error", "fit"] = ...,
    return_report: Literal[True],
) -> tuple[Any, DenoisingReport]: ...
@overload
def denoise(
    X: Data,
    *,
    noise: float | None = ...,
    missing: Literal["error", "fit"] = ...,
    return_report: bool = ...,
) -> Any: ...
def denoise(
    X: Any,
    *,
    noise: float | None = None,
    missing: str = "error",
    return_report: bool = False,
) -> Any:
    """Remove white noise from an array of two axes or more, with nothing to tune.

    The array is put in the bases of its own axes, where the signal gathers in few
    coefficients. Each is shrunk by the share of noise in the energy around it. For a
    matrix, that is the optimal shrinkage of its singular values.

    Parameters
    ----------
    X : array_like, data frame, tensor or Dask array
        Real. It is worked on in memory.
    noise : float, optional
        The noise's standard deviation, if it is known. By default it is found from the
        small singular values.
    missing : {"error", "fit"}, default "error"
        With "fit", NaN and masked entries are gaps, and stay gaps.
    return_report : bool, default False
        Also return a `DenoisingReport`.

    Returns
    -------
    clean : ndarray or tensor
        Of the shape of `X`. A DataArray or a pandas frame keeps its labels.
    report : DenoisingReport
        The level of the noise. Only with `return_report`.

    Raises
    ------
    InputError
        If `X` has gaps that are not to be fitted, or an infinity.

    Examples
    --------
    >>> signal = np.sin(np.arange(24_000.0).reshape(20, 30, 40) / 100)
    >>> noisy = signal + np.random.default_rng(0).normal(0, 0.3, signal.shape)
    >>> clean, report = denoise(noisy, return_report=True)
    >>> round(report.noise, 1), bool((clean - signal).std() < 0.05)
    (0.3, True)
    """
    source = as_multiway(X)
    if noise is not None:
        noise = check_positive(noise, "noise")
    if not check_missing(missing):
        source.reduce(checked_norm, max, check=False)
    values, gaps = loaded_with_gaps(source, "Denoising")
    scale = unit_scale(largest(values))
    values *= scale
    norm = frobenius_norm(values)

    gap_count = int(np.count_nonzero(gaps))
    # The fills hold no noise, so the whole array has this share of the deviation.
    dilution = math.sqrt(1 - gap_count / gaps.size)
    if gap_count:
        completed(values, gaps, None, _FILL_TOL, _FILL_STEPS, check_seed(0))
    clean, level = _denoised(values, noise and noise * scale * dilution)

    values -= clean
    values[gaps] = 0
    removed = frobenius_norm(values) / (norm or 1.0)
    clean /= scale
    clean[gaps] = np.nan
    result = as_given(clean, X, source)
    if return_report:
        return result, DenoisingReport(level / scale / dilution, removed, gap_count)
    return result


def _denoised(values: np.ndarray, level: float | None) -> tuple[np.ndarray, float]:
    """A new array, and the level of the noise."""
    array = values.squeeze()
    if array.ndim < 2:  # one fibre cannot tell noise from signal
        return values.copy(), level or 0.0
    shapes = [(side, array.size // side) for side in array.shape]
    with progress("Denoising", 2) as advance:
        spectra = [Held(array).spectrum(axis) for axis in range(array.ndim)]
        levels = [
            _level(own.values, shape)
            for own, shape in zip(spectra, shapes, strict=True)
        ]
        # Signal can only raise an axis's estimate.
        level = level or min(levels)
        advance(1)
        if not level:
            return values.copy(), 0.0
        if array.ndim == 2:
            clean = _shrunk_matrix(array, spectra, level)
        else:
            clean = _shrunk_by_neighbours(array, spectra, level)
    return clean.reshape(values.shape), level


def _level(values: np.ndarray, shape: tuple[int, int]) -> float:
    """The noise level from the singular values left once signal is set aside."""
    signal = 0
    while True:
        rest = (shape[0] - signal, shape[1] - signal)
        level = noise_level(values[signal:], rest)
        above = int(np.count_nonzero(values > noise_edge(level, shape)))
        if not signal < above < min(shape):
            return level
        signal = above


def _signal_shares(
    values: np.ndarray, shape: tuple[int, int], level: float
) -> np.ndarray:
    """The factors that shrink singular values best (Gavish and Donoho, 2017)."""
    short, long = sorted(shape)
    aspect = short / long
    edge = noise_edge(level, shape)
    inverse = long * (level / np.maximum(values, edge)) ** 2
    square = (1 - (1 + aspect) * inverse) ** 2 - 4 * aspect * inverse**2
    return np.sqrt(np.maximum(square, 0)) * (values > edge)


def _shrunk_matrix(
    matrix: np.ndarray, spectra: list[AxisSpectrum], level: float
) -> np.ndarray:
    axis = int(np.argmin(matrix.shape))
    vectors = spectra[axis].vectors
    shares = _signal_shares(spectra[axis].values, matrix.shape, level)
    return multiplied_along(matrix, {axis: vectors * shares @ vectors.T})


def _shrunk_by_neighbours(
    array: np.ndarray, spectra: list[AxisSpectrum], level: float
) -> np.ndarray:
    """Shrink each coefficient by the share of noise in the energy around it."""
    bases = {axis: spectrum.vectors for axis, spectrum in enumerate(spectra)}
    core = Held(array).along(bases).values
    energies = (core / level) ** 2
    # Bases found from noisy data gather its noise too: each slice's share is known.
    for axis, spectrum in enumerate(spectra):
        shape = (array.shape[axis], fibre_count(array.shape, axis))
        values = spectrum.values
        noise = (values / level) ** 2 * (1 - _signal_shares(values, shape, level))
        excess = np.maximum(noise / shape[1], 1)
        np.moveaxis(energies, axis, -1)[...] /= excess
    core *= 1 - 1 / np.maximum(_local_energies(energies), 1, dtype=float)
    return multiplied_along(core, bases)


def _local_energies(energies: np.ndarray) -> np.ndarray:
    """The mean in a box around each entry, but not far above that in any of its planes.

    Where an axis's rank ends sharply, the box reaches into the signal and a plane not.
    """
    energies = np.minimum(energies, _MOST_ENERGY).astype(np.float32)
    means = {axis: _moving_mean(side) for axis, side in enumerate(energies.shape)}
    least = np.full_like(energies, np.inf)
    for axis in range(energies.ndim):
        mean = means.pop(axis)
        np.minimum(least, multiplied_along(energies, means), out=least)
        energies = multiplied(energies, axis, mean)
    return np.minimum(energies, _PLANE_SLACK * least)


def _moving_mean(side: int) -> np.ndarray:
    """As a matrix. A running sum would lose the small energies after the large."""
    places = np.arange(side)
    is_near = np.abs(places[:, None] - places) <= _REACH
    return is_near / is_near.sum(axis=1, keepdims=True)
