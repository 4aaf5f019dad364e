"""Lag analysis of one series or two."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from commonsvd.applications.estimator import ApplicationModel, check_is_fitted
from commonsvd.applications.lags.bands import chance_bands, tabulate, variance_inflation
from commonsvd.applications.lags.clocks import check_indexes
from commonsvd.applications.lags.coefficients import MAX_DEGREE, check_lag, lagged_means
from commonsvd.applications.lags.lines import even_share, parity
from commonsvd.applications.lags.ranks import RankFunctions, check_pair
from commonsvd.applications.lags.resonances import Resonance, lines_and_resonances
from commonsvd.applications.lags.slow_lines import with_slow_ones
from commonsvd.applications.lags.spectrum import PowerSpectrum
from commonsvd.basis.csvd.decomposition import csvd
from commonsvd.basis.csvd.eigenmatrices import eigenmatrices
from commonsvd.engine.checks import check_count, check_positive
from commonsvd.engine.memory import require_memory
from commonsvd.engine.threads import parallel_map
from commonsvd.errors import InputError

_LEAST_LAGS = 4
_FEATURES = 8


class LagModel(ApplicationModel):
    """The analysis of a series. `commonsvd.LagAnalysis` documents it."""

    _stored = (
        "coefficients_", "polynomials_", "eigenmatrices_", "explained_variance_ratio_", "basis_", "bands_",
        "spectrum_", "peaks_", "resonances_",
    )  # fmt: skip
    resonances_: Sequence[
        Resonance
    ] = ()  # for files from before resonances were stored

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

    def fit(self, x: Any, y: Any = None) -> Self:
        """Analyse x against its own future, or against the future of a second series y."""
        series = check_pair(x, y)
        length = len(series[0])
        degree, max_lag = self._check_options(length)
        check_indexes(x, y, float(self.sample_rate))
        functions = parallel_map(
            lambda one: RankFunctions.of(one, degree).orthonormal(), series
        )
        own = [lagged_means(one, one, max_lag) for one in functions]
        coefficients = (
            own[0] if y is None else lagged_means(functions[0], functions[1], max_lag)
        )

        matrices, variances = eigenmatrices(coefficients[1:])
        count = (
            check_count(self.n_features, "n_features", most=len(matrices))
            if self.n_features
            else _FEATURES
        )
        shares = (
            variances / variances.sum()
            if variances.any()
            else np.full(len(variances), 1 / len(variances))
        )
        self.coefficients_, self.eigenmatrices_ = coefficients, matrices[:count]
        self.explained_variance_ratio_ = shares[:count]
        self.basis_ = csvd(matrices, shares, symmetric=y is None)

        quantiles, values = zip(*map(tabulate, functions), strict=True)
        self.polynomials_ = quantiles[0], quantiles[-1]
        inflation = (
            np.ones(1) if y is None else variance_inflation(self.eigenmatrices_, *own)
        )
        self.bands_ = chance_bands(
            self.eigenmatrices_,
            list(values),
            length - self.lags_,
            inflation,
            self.level,
        )

        spectra = [PowerSpectrum(*pair) for pair in zip(functions, own, strict=True)]
        self.spectrum_ = np.sqrt(spectra[0].power * spectra[-1].power)
        rate = float(self.sample_rate)
        if self.max_lag is None:
            self.peaks_, self.resonances_ = with_slow_ones(
                spectra, self.spectrum_, rate, self.level
            )
        else:
            self.peaks_, self.resonances_ = lines_and_resonances(
                spectra, rate, self.level
            )
        return self

    def _check_options(self, length: int) -> tuple[int, int]:
        check_positive(self.sample_rate, "sample_rate")
        if check_positive(self.level, "level") >= 1:
            raise InputError(
                f"level is {self.level}: pass a chance between 0 and 1, such as 0.001"
            )
        if self.n_features is not None:
            check_count(self.n_features, "n_features")
        if length < 4 * _LEAST_LAGS:
            raise InputError(
                f"x has {length} samples: lag analysis needs at least {4 * _LEAST_LAGS}"
            )
        degree = check_count(self.degree, "degree", most=MAX_DEGREE)
        usual = min(length // 4, max(2000, min(length // 50, 20000)))
        max_lag = check_lag(
            usual if self.max_lag is None else self.max_lag, length, degree, _LEAST_LAGS
        )
        require_memory(
            160 * max_lag * degree**2,
            f"The spectrum of {max_lag} lags",
            "lower max_lag or degree",
        )
        return degree, max_lag

    @property
    def lags_(self) -> np.ndarray:
        """1 to max_lag, in samples. Lag 0 would swamp the PCA."""
        return np.arange(1, len(self.coefficients_))

    @property
    def features_(self) -> np.ndarray:
        return np.tensordot(
            self.coefficients_[1:], self.eigenmatrices_, ((1, 2), (1, 2))
        )

    @property
    def significant_lags_(self) -> np.ndarray:
        """The lags at which some feature leaves its band."""
        return self.lags_[(np.abs(self.features_) > self.bands_).any(axis=1)]

    @property
    def strongest_lag_(self) -> int:
        """The lag at which the samples depend most on each other."""
        return int(np.linalg.norm(self.coefficients_[1:], axis=(1, 2)).argmax()) + 1

    @property
    def frequency_unit_(self) -> str:
        return "cycles a sample" if self.sample_rate == 1 else "Hz"

    @property
    def verdict_(self) -> str:
        """The strongest line in words, or "no clear periodicity" and the strongest resonance, if there is one."""
        if not self.peaks_ and self.resonances_:
            hump = self.resonances_[0]
            where = (
                f"{hump.frequency:.4g} {self.frequency_unit_}, {hump.width:.2g} wide"
            )
            return f"no clear periodicity; a resonance at {where}"
        if not self.peaks_:
            return "no clear periodicity"
        line = self.peaks_[0]
        what = "amplitude" if line.parity == "even" else "value"
        return f"strongest line at {line.frequency:.5g} {self.frequency_unit_}, in the {what}"

    @property
    def frequencies_(self) -> np.ndarray:
        return np.linspace(0, self.sample_rate / 2, len(self.spectrum_))

    @property
    def functions_(self) -> tuple[np.ndarray, np.ndarray]:
        """For x and for y, the common basis as functions (columns) at 256 evenly spaced quantiles."""
        return self.polynomials_[0] @ self.basis_.U, self.polynomials_[
            1
        ] @ self.basis_.V

    @property
    def parity_(self) -> tuple[list[str], list[str]]:
        """For x and for y, whether each basis function is mostly "even" (amplitude) or "odd" (value)."""
        return list(map(parity, even_share(self.basis_.U))), list(
            map(parity, even_share(self.basis_.V))
        )

    def density(self, lag: int) -> np.ndarray:
        """The joint density of the quantiles of x[t] (rows) and y[t + lag] (columns), on a 256×256 grid.

        It is 1 everywhere for independent samples. Being a polynomial, it can dip below zero.
        """
        check_is_fitted(self)
        lag = check_count(lag, "lag", least=0, most=len(self.coefficients_) - 1)
        return (
            1 + self.polynomials_[0] @ self.coefficients_[lag] @ self.polynomials_[1].T
        )
