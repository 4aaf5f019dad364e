"""Lag analysis of one series or two."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from commonsvd.applications.estimator import ApplicationModel, check_is_fitted
from commonsvd.applications.lags.bands import chance_bands, tabulate, variance_inflation
from commonsvd.applications.lags.clocks import check_indexes
from commonsvd.applications.lags.coefficients import MAX_DEGREE, check_lag, lagged_means
from commonsvd.applications.lags.lines import Peak, even_share, parity
from commonsvd.applications.lags.ranks import RankFunctions, check_pair
from commonsvd.applications.lags.resonances import Resonance, lines_and_resonances
from commonsvd.applications.lags.slow_lines import with_slow_ones
from commonsvd.applications.lags.spectrum import PowerSpectrum
from commonsvd.basis.csvd.decomposition import csvd
from commonsvd.basis.csvd.eigenmatrices import eigenmatrices
from commonsvd.basis.model.basis import Basis
from commonsvd.engine.checks import check_count, check_positive
from commonsvd.engine.memory import require_memory
from commonsvd.engine.threads import parallel_map
from commonsvd.errors import InputError
from commonsvd.types import FloatArray, IndexArray, Shaped

_LEAST_LAGS = 4  # fewer leave no variation over the lags to analyse
_SAMPLES_PER_LAG = 4  # so that even the largest lag pairs three quarters of the series
_DEFAULT_FEATURES = 8  # twice the four that `plot.lags` draws
# The default max_lag grows with the series, for resolution in frequency, between
# bounds that keep a short series' lines narrow and a long one's cost in check.
_DEFAULT_SAMPLES_PER_LAG = 50
_DEFAULT_LAG_RANGE = (2000, 20000)
_BYTES_PER_COEFFICIENT = 160  # room for twenty float64 copies in the padded spectra


class LagModel(ApplicationModel):
    """The analysis of a series. `commonsvd.LagAnalysis` documents it."""

    coefficients_: FloatArray
    polynomials_: tuple[FloatArray, FloatArray]
    eigenmatrices_: FloatArray
    explained_variance_ratio_: FloatArray
    basis_: Basis[FloatArray]
    bands_: FloatArray
    spectrum_: FloatArray
    peaks_: list[Peak]
    resonances_: Sequence[Resonance] = ()  # older files have none

    _stored = (
        "coefficients_",
        "polynomials_",
        "eigenmatrices_",
        "explained_variance_ratio_",
        "basis_",
        "bands_",
        "spectrum_",
        "peaks_",
        "resonances_",
    )

    def __init__(
        self,
        sample_rate: float = 1.0,
        *,
        max_lag: int | None = None,
        degree: int = 10,
        n_features: int | None = None,
        level: float = 0.001,
    ) -> None:
        self.sample_rate = sample_rate
        self.max_lag = max_lag
        self.degree = degree
        self.n_features = n_features
        self.level = level

    def fit(self, x: ArrayLike | Shaped, y: ArrayLike | Shaped | None = None) -> Self:
        """Analyse x against its own future, or against the future of a second series.

        Parameters
        ----------
        x : array_like of shape (n_samples,)
            A series at even intervals.
        y : array_like of shape (n_samples,), optional
            A second series, at the same times.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If a series is too short, or it or a parameter cannot be used.
        """
        series = check_pair(x, y)
        length = len(series[0])
        degree, max_lag = self._check_options(length)
        check_indexes(x, y, float(self.sample_rate))

        def rank_functions(values: np.ndarray) -> RankFunctions:
            return RankFunctions.of(values, degree).orthonormal()

        functions = parallel_map(rank_functions, series)
        autocorrelations = [lagged_means(one, one, max_lag) for one in functions]
        if y is None:
            coefficients = autocorrelations[0]
        else:
            coefficients = lagged_means(functions[0], functions[1], max_lag)
        self._fit_features(coefficients, symmetric=y is None)
        self._fit_bands(functions, autocorrelations, length)
        self._fit_spectrum(functions, autocorrelations)
        return self

    def _fit_features(self, coefficients: np.ndarray, symmetric: bool) -> None:
        """The principal components over the lags, and their common basis."""
        matrices, variances = eigenmatrices(coefficients[1:])
        count = _DEFAULT_FEATURES
        if self.n_features:
            count = check_count(self.n_features, "n_features", most=len(matrices))
        if variances.any():
            shares = variances / variances.sum()
        else:
            shares = np.full(len(variances), 1 / len(variances))
        self.coefficients_ = coefficients
        self.eigenmatrices_ = matrices[:count]
        self.explained_variance_ratio_ = shares[:count]
        self.basis_ = csvd(matrices, shares, symmetric=symmetric)

    def _fit_bands(
        self,
        functions: Sequence[RankFunctions],
        autocorrelations: Sequence[np.ndarray],
        length: int,
    ) -> None:
        """The tabulated polynomials, and the features' significance bands."""
        quantiles, values = zip(*map(tabulate, functions), strict=True)
        self.polynomials_ = quantiles[0], quantiles[-1]
        inflation = np.ones(1)
        if len(functions) == 2:
            inflation = variance_inflation(self.eigenmatrices_, *autocorrelations)
        pair_counts = length - self.lags_
        self.bands_ = chance_bands(
            self.eigenmatrices_, list(values), pair_counts, inflation, self.level
        )

    def _fit_spectrum(
        self, functions: Sequence[RankFunctions], autocorrelations: Sequence[np.ndarray]
    ) -> None:
        """The spectrum, and the lines and resonances in it."""
        pairs = zip(functions, autocorrelations, strict=True)
        spectra = [PowerSpectrum(*pair) for pair in pairs]
        self.spectrum_ = np.sqrt(spectra[0].power * spectra[-1].power)
        rate = float(self.sample_rate)
        if self.max_lag is None:
            found = with_slow_ones(spectra, self.spectrum_, rate, self.level)
        else:
            found = lines_and_resonances(spectra, rate, self.level)
        self.peaks_, self.resonances_ = found

    def _check_options(self, length: int) -> tuple[int, int]:
        """The degree and the largest lag, for a series of this length."""
        check_positive(self.sample_rate, "sample_rate")
        if check_positive(self.level, "level") >= 1:
            raise InputError(
                f"level is {self.level}: pass a chance between 0 and 1, such as 0.001"
            )
        if self.n_features is not None:
            check_count(self.n_features, "n_features")
        shortest = _SAMPLES_PER_LAG * _LEAST_LAGS
        if length < shortest:
            raise InputError(
                f"x has {length} samples: lag analysis needs at least {shortest}"
            )
        degree = check_count(self.degree, "degree", most=MAX_DEGREE)
        wanted = _default_max_lag(length) if self.max_lag is None else self.max_lag
        max_lag = check_lag(wanted, length, degree, _LEAST_LAGS)
        require_memory(
            _BYTES_PER_COEFFICIENT * max_lag * degree**2,
            f"The spectrum of {max_lag} lags",
            "lower max_lag or degree",
        )
        return degree, max_lag

    @property
    def lags_(self) -> IndexArray:
        """1 to max_lag, in samples. Lag 0 would swamp the PCA."""
        return np.arange(1, len(self.coefficients_))

    @property
    def features_(self) -> FloatArray:
        entries = (1, 2)
        lagged = self.coefficients_[1:]
        return np.tensordot(lagged, self.eigenmatrices_, (entries, entries))

    @property
    def significant_lags_(self) -> IndexArray:
        """The lags at which some feature leaves its band."""
        outside = np.abs(self.features_) > self.bands_
        return self.lags_[outside.any(axis=1)]

    @property
    def strongest_lag_(self) -> int:
        """The lag at which the samples depend most on each other."""
        dependence = np.linalg.norm(self.coefficients_[1:], axis=(1, 2))
        return int(dependence.argmax()) + 1

    @property
    def frequency_unit_(self) -> str:
        return "cycles a sample" if self.sample_rate == 1 else "Hz"

    @property
    def verdict_(self) -> str:
        """The strongest line in words.

        Without one, "no clear periodicity" and the strongest resonance, if any.
        """
        unit = self.frequency_unit_
        if self.peaks_:
            line = self.peaks_[0]
            what = "amplitude" if line.parity == "even" else "value"
            return f"strongest line at {line.frequency:.5g} {unit}, in the {what}"
        if self.resonances_:
            resonance = self.resonances_[0]
            where = f"{resonance.frequency:.4g} {unit}, {resonance.width:.2g} wide"
            return f"no clear periodicity; a resonance at {where}"
        return "no clear periodicity"

    @property
    def frequencies_(self) -> FloatArray:
        return np.linspace(0, self.sample_rate / 2, len(self.spectrum_))

    @property
    def functions_(self) -> tuple[FloatArray, FloatArray]:
        """For x and for y, the common basis as functions.

        They are columns, at 256 evenly spaced quantiles.
        """
        of_x, of_y = self.polynomials_
        return of_x @ self.basis_.U, of_y @ self.basis_.V

    @property
    def parity_(self) -> tuple[list[str], list[str]]:
        """For x and for y, the parity of each basis function.

        One that is mostly "even" follows the amplitude, and an "odd" one the value.
        """
        return _parities(self.basis_.U), _parities(self.basis_.V)

    def density(self, lag: int) -> FloatArray:
        """The joint density of the quantiles of x[t] and y[t + lag].

        It is 1 everywhere for independent samples. Being a polynomial, it can dip
        below zero.

        Parameters
        ----------
        lag : int
            From 0 to max_lag.

        Returns
        -------
        ndarray of shape (256, 256)
            Rows for x[t], and columns for y[t + lag].

        Raises
        ------
        InputError
            If the lag is out of that range.
        """
        check_is_fitted(self)
        lag = check_count(lag, "lag", least=0, most=len(self.coefficients_) - 1)
        of_x, of_y = self.polynomials_
        return 1 + of_x @ self.coefficients_[lag] @ of_y.T


def _default_max_lag(length: int) -> int:
    low, high = _DEFAULT_LAG_RANGE
    usual = max(low, min(length // _DEFAULT_SAMPLES_PER_LAG, high))
    return min(usual, length // _SAMPLES_PER_LAG)


def _parities(vectors: np.ndarray) -> list[str]:
    return [parity(share) for share in even_share(vectors)]
