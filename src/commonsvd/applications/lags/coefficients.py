"""The coefficients of the joint density at every lag, by blockwise FFTs."""

import functools
import math
import operator
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from commonsvd.applications.lags.clocks import check_indexes
from commonsvd.applications.lags.ranks import RankFunctions, check_pair
from commonsvd.engine.checks import check_count, working_dtype
from commonsvd.engine.memory import keep_freed_blocks, require_memory
from commonsvd.engine.progress import shown_map
from commonsvd.engine.threads import parallel_map
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import like
from commonsvd.types import FloatArray, TensorT

MAX_DEGREE = 64
_FEW_LAGS = 8  # up to here, one product for each lag is cheaper than the transforms
_PIECE = 1 << 15  # samples that one thread takes at a time
_CACHED = 1 << 17  # values in a temporary array; larger ones leave the cache
_LEAST_BLOCKS = 16  # in a piece, so that each frequency's product is worth its call
_SHORTEST_BLOCK = 16  # samples; likewise for each transform
_ODD_FACTORS = (1, 3, 5, 9, 15, 25)  # times a power of two, these transform quickly


@overload
def lag_coefficients(  # type: ignore[overload-overlap]
    x: TensorT, y: ArrayLike | None = None, *, max_lag: int, degree: int = 10
) -> TensorT: ...


@overload
def lag_coefficients(
    x: ArrayLike, y: ArrayLike | None = None, *, max_lag: int, degree: int = 10
) -> FloatArray: ...


def lag_coefficients(x: Any, y: Any = None, *, max_lag: int, degree: int = 10) -> Any:
    """Polynomial coefficients of the joint density of (x[t], y[t + lag]) at each lag.

    Each series becomes u = (rank − ½)/N, ties sharing their mean rank. Entry
    [lag, i − 1, j − 1] is the mean over t of f_i(u[t]) f_j(v[t + lag]), with
    f_j(u) = √(2j + 1) P_j(2u − 1) and P_j the Legendre polynomials. For independent
    samples without ties it is about N(0, 1/N). `LagAnalysis` corrects for ties; this
    function does not.

    Parameters
    ----------
    x : array_like of shape (N,)
        A series without gaps.
    y : array_like of shape (N,), optional
        A second series. By default, x itself.
    max_lag : int
        The largest lag, in samples.
    degree : int, default 10
        How many polynomials, at most 64.

    Returns
    -------
    ndarray or tensor of shape (max_lag + 1, degree, degree)
        The coefficients, lag 0 first.

    Raises
    ------
    InputError
        If a series is constant, has gaps or uneven times, or is too short for
        `max_lag`, or if the two differ in length.

    Examples
    --------
    >>> a = lag_coefficients(np.sin(np.arange(1000) * 0.3), max_lag=30)
    >>> a.shape, int(a[:, 0, 0].argmin())
    ((31, 10, 10), 10)
    """
    series = check_pair(x, y)
    check_indexes(x, y)
    degree = check_count(degree, "degree", most=MAX_DEGREE)
    max_lag = check_lag(max_lag, len(series[0]), degree)
    functions = parallel_map(lambda one: RankFunctions.of(one, degree), series)
    coefficients = lagged_means(functions[0], functions[-1], max_lag)
    dtypes = [working_dtype(one.dtype, "x") for one in series]
    return like(coefficients, x, np.result_type(*dtypes))


def check_lag(max_lag: Any, length: int, degree: int, least: int = 0) -> int:
    max_lag = check_count(max_lag, "max_lag", least=least)
    if max_lag >= length:
        raise InputError(
            f"max_lag is {max_lag}, but the series has {length} samples: "
            f"pass at most {length - 1}"
        )
    size = 64 * max_lag * degree**2  # a few copies of the complex cross-spectra
    what = f"{max_lag} lags of degree {degree}"
    require_memory(size, what, "lower max_lag or degree")
    return max_lag


def lagged_means(first: Any, second: Any, max_lag: int) -> np.ndarray:
    """The mean of first_i[t] · second_j[t + lag], with shape (max_lag + 1, i, j).

    Each has a length, and gives its functions' values `between` two times.
    """
    length = len(first)
    by_products = max_lag <= _FEW_LAGS
    block = _block_length(max_lag)
    blocks = math.ceil(length / block)
    pieces = math.ceil(blocks / max(_LEAST_BLOCKS, _PIECE // block))
    step = block * math.ceil(blocks / pieces)

    if length > _PIECE:
        keep_freed_blocks()

    def piece_sums(start: int) -> np.ndarray:
        later = second.between(start, start + step + block)
        earlier = None if first is second else first.between(start, start + step)
        if not by_products:
            return _cross_spectra(earlier, later, block, step // block)
        if earlier is None:
            earlier = later[:, :step]
        return _products(earlier, later, max_lag)

    parts = shown_map("Lags", piece_sums, range(0, length, step))
    sums = functools.reduce(operator.iadd, parts)
    if not by_products:
        sums = np.fft.irfft(sums, axis=0)[: max_lag + 1]
    pairs = length - np.arange(max_lag + 1)
    return sums / pairs[:, None, None]


def _block_length(max_lag: int) -> int:
    """The least length with small prime factors that holds every lag."""
    wanted = max(max_lag, _SHORTEST_BLOCK)
    lengths = []
    for odd in _ODD_FACTORS:
        doublings = max(0, math.ceil(math.log2(wanted / odd)))
        lengths.append(odd << doublings)
    return min(lengths)


def _products(earlier: np.ndarray, later: np.ndarray, max_lag: int) -> np.ndarray:
    """The sums for each lag, by one matrix product each."""
    products = []
    for lag in range(max_lag + 1):
        shifted = later[:, lag : lag + earlier.shape[1]]
        products.append(earlier[:, : shifted.shape[1]] @ shifted.T)
    return np.stack(products)


def _block_spectra(values: np.ndarray, block: int, count: int) -> np.ndarray:
    """The transform of each block, padded to twice its length.

    The shape is (block + 1, count, functions).
    """
    spectra = np.empty((block + 1, count, len(values)), complex)
    group = max(1, _CACHED // (block * len(values)))
    padded = np.zeros((group, len(values), 2 * block))
    for start in range(0, count, group):
        run = values[:, start * block : (start + group) * block]
        lacking = group * block - run.shape[1]
        if lacking:
            run = np.pad(run, ((0, 0), (0, lacking)))
        padded[:, :, :block] = run.reshape(len(values), group, block).transpose(1, 0, 2)
        transforms = np.fft.rfft(padded[: count - start])
        spectra[:, start : start + group] = transforms.transpose(2, 0, 1)
    return spectra


def _cross_spectra(
    earlier: np.ndarray | None, later: np.ndarray, block: int, count: int
) -> np.ndarray:
    """Each block of `earlier` against two blocks of `later`, summed over the blocks.

    None stands for `later` itself.
    """
    spectra = _block_spectra(later, block, count + 1)
    left = spectra[:, :-1] if earlier is None else _block_spectra(earlier, block, count)
    sums = np.empty((block + 1, left.shape[2], len(later)), complex)
    band = 2 * max(1, _CACHED // (4 * spectra[0].size))
    for start in range(0, block + 1, band):
        # Delaying a block by half the transform's length only flips the sign of the
        # odd frequencies.
        for offset, combine in enumerate((np.add, np.subtract)):
            rows = slice(start + offset, start + band, 2)
            right = combine(spectra[rows, :-1], spectra[rows, 1:])
            np.matmul(left[rows].conj().transpose(0, 2, 1), right, out=sums[rows])
    return sums
