"""Lag analysis as a scikit-learn estimator."""

from typing import ClassVar

from sklearn.utils import Tags
from sklearn.utils.metadata_routing import UNUSED

from commonsvd.applications.lags.analysis import LagModel
from commonsvd.estimators.applications import ApplicationEstimator


class LagAnalysis(LagModel, ApplicationEstimator):
    """What a series keeps of its past, lag by lag, and at which frequencies it recurs.

    Parameters
    ----------
    sample_rate : float, default 1.0
        Samples a second, so that frequencies are in Hz.
    max_lag : int, optional
        The largest lag, in samples; it should span several periods. By default a
        fiftieth of the series, kept between 2,000 and 20,000, and never more than a
        quarter of the series; slower lines are then sought in averages of the series'
        functions.
    degree : int, default 10
        How many polynomials of the ranks. A series with few distinct values gets fewer.
    n_features : int, optional
        How many principal components over the lags to keep. By default eight, or all
        if there are fewer.
    level : float, default 0.001
        The accepted chance that noise, white or coloured, shows any line, or that
        independent samples show any significant lag.

    Attributes
    ----------
    peaks_ : list of Peak
        Spectral lines, strongest first, each with `frequency`, `strength` and
        `parity`. An empty list means no clear periodicity.
    resonances_ : sequence of Resonance
        Bands in which noise rings without a steady phase or amplitude, strongest
        first, each with `frequency`, `width`, `strength` and `parity`.
    spectrum_ : ndarray of shape (n_frequencies,)
        The spectrum in which both were found, at `frequencies_`.
    coefficients_ : ndarray of shape (max_lag + 1, degree, degree)
        In polynomials that are orthonormal on the sample.
    eigenmatrices_ : ndarray of shape (n_features, degree, degree)
        The leading principal components of the coefficients at lags from 1.
    explained_variance_ratio_ : ndarray of shape (n_features,)
        Their shares of the variance over the lags.
    features_ : ndarray of shape (max_lag, n_features)
        Each eigenmatrix's coefficient at each of `lags_`.
    bands_ : ndarray of shape (max_lag, n_features)
        Half-widths of the significance bands around zero.
    basis_ : Basis
        The common basis of the eigenmatrices, weighted by their variances.
    polynomials_ : pair of ndarray of shape (256, degree)
        For x and for y, the polynomials (columns) at 256 evenly spaced quantiles.

    Examples
    --------
    >>> import numpy as np
    >>> noise = np.random.default_rng(0).normal(size=20000)
    >>> swelling = noise * (1.2 + np.sin(2 * np.pi * 37 * np.arange(20000) / 1000))
    >>> line = LagAnalysis(sample_rate=1000).fit(swelling).peaks_[0]
    >>> round(line.frequency), line.parity, LagAnalysis().fit(noise).peaks_
    (37, 'even', [])
    """

    # To scikit-learn's routing, any argument but X and y would be metadata.
    __metadata_request__fit: ClassVar = {"x": UNUSED}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        return tags
