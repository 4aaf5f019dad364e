"""Blind source separation as a scikit-learn transformer."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from commonsvd.applications.separation.separated import Separation
from commonsvd.applications.separation.separating import (
    MAX_ITER,
    TOL,
    Method,
    Options,
    separate,
    tie_message,
)
from commonsvd.basis.refine.joint_ties import Ties
from commonsvd.basis.refine.search import Search
from commonsvd.engine.checks import check_positive, require_dense
from commonsvd.engine.sources.source import Source
from commonsvd.errors import AccuracyWarning
from commonsvd.estimators.tables import TableTransformer
from commonsvd.kernels.arrays import like
from commonsvd.summaries import summary_text
from commonsvd.types import Data, FloatArray, RandomState


class SourceSeparation(TableTransformer):
    """Independent sources, from channels that each hold a mixture of them.

    The mixing must be instantaneous: ``X = sources @ patterns_.T + mean_``. Sources
    come out with variance one, the loudest in the channels first, and with the largest
    entry of each pattern positive.

    Parameters
    ----------
    n_components : int, optional
        How many sources; the recording is first cut to so many principal components.
        By default its numerical rank.
    method : {"auto", "loudness", "spectrum", "distribution", "sobi", "jade"}
        What the sources differ in: their loudness over time, their spectra, or their
        distributions, of which at most one is Gaussian. "jade" is another name for
        "distribution", and "sobi" is the classical, unweighted form of "spectrum".
        "auto", the default, takes the method that promises the least crosstalk, and
        hands the sources that it leaves mixed to the others.
    block_length : int, optional
        The samples over which loudness is taken as steady. By default the square root
        of their number.
    max_lag : int, optional
        The largest lag of the covariances that give the spectra. By default twice the
        cube root of the number of samples, and at most 100.
    n_starts : int, default 1
        How many starts to try; all but the first are random.
    tol : float, default 1e-7
        Stop when about this share of the loss is left to gain.
    max_iter : int, default 2000
        The most iterations of each diagonalisation.
    random_state : int, Generator or None, default 0
        The seed of the random starts.

    Attributes
    ----------
    filters_ : ndarray of shape (n_components, n_channels)
        The unmixing matrix, also named `components_`.
    patterns_ : ndarray of shape (n_channels, n_components)
        The mixing matrix, also named `mixing_`.
    mean_ : ndarray of shape (n_channels,)
        What is subtracted first.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        Each source's share of the recording's variance.
    method_ : str
        What separated the sources, such as "loudness" or "distribution+spectrum".
    methods_ : tuple of str
        The same for each source; "none" if it could be told from no other.
    ties_ : tuple of tuples of int
        The groups of sources that could not be told apart.

    Examples
    --------
    >>> import commonsvd as cs, numpy as np
    >>> time = np.arange(2000)
    >>> sources = np.column_stack([np.sin(time / 9), np.sign(np.sin(time / 4))])
    >>> model = cs.SourceSeparation().fit(sources @ [[3.0, 1.0], [1.0, 1.0]])
    >>> (model.patterns_ / model.patterns_[1]).round(1)
    array([[3., 1.],
           [1., 1.]])
    """

    result_: Separation
    _stored = ("result_", "_example", "axis_labels_")
    _fit_only = ("random_state",)

    def __init__(
        self,
        n_components: int | None = None,
        method: Method = "auto",
        *,
        block_length: int | None = None,
        max_lag: int | None = None,
        n_starts: int = 1,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        random_state: RandomState = 0,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.block_length = block_length
        self.max_lag = max_lag
        self.n_starts = n_starts
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Data | Source, y: Any = None) -> Self:
        """Find the filters.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_channels)
            In the order of time: an array, a frame, a memory map, a tensor, a Dask
            array or `Chunks`. It is read twice, a chunk at a time.
        y : None
            Ignored.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If X is not real and finite, is constant, has too few samples, or has fewer
            independent channels than `n_components`.

        Warns
        -----
        AccuracyWarning
            If some sources cannot be told apart.
        ConvergenceWarning
            If a diagonalisation reaches `max_iter`.
        """
        options = Options(
            self.n_components, self.method, self.block_length, self.max_lag
        )
        tol = check_positive(self.tol, "tol")
        max_iter = MAX_ITER if self.max_iter is None else self.max_iter
        search = Search("auto", self.n_starts, tol, max_iter, self.random_state)
        self.__dict__.pop(
            "result_", None
        )  # a fit that fails leaves no older one behind
        signal = self._signal(X, reset=True)
        self.result_ = separate(signal, options, search, "pass X.T")
        self._example = signal.result(np.empty(0))
        if self.ties_:
            message = tie_message(self.result_, self.method)
            warnings.warn(message, AccuracyWarning, stacklevel=2)
        return self

    def transform(self, X: Data | Source) -> Any:
        """The sources in a recording.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_channels)
            The fitted recording, or another with the same mixing.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            A Dask array stays lazy, and a tensor stays on its device.

        Raises
        ------
        InputError
            If X is not finite, or its channels are not those fitted.
        """
        check_is_fitted(self)
        return self.result_.sources(self._signal(X, reset=False))

    def inverse_transform(self, X: Data | Source, exclude: Any = None) -> Any:
        """The channels that these sources make.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_components)
            Sources, as `transform` gives them.
        exclude : int or sequence of int, optional
            The positions of sources to leave out, such as blinks or hum.

        Returns
        -------
        ndarray of shape (n_samples, n_channels)

        Raises
        ------
        InputError
            If X has not one column for each source, or `exclude` names no source.
        """
        check_is_fitted(self)
        return self.result_.channels(self._scores(X), exclude)

    def remove(self, X: Data | Source, exclude: Any) -> Any:
        """The recording without some of its sources, in one step.

        Unlike `inverse_transform`, it keeps what `n_components` left out.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_channels)
            The fitted recording, or another with the same mixing.
        exclude : int or sequence of int
            The positions of the sources to remove.

        Returns
        -------
        ndarray of shape (n_samples, n_channels)

        Raises
        ------
        InputError
            As `transform` does, or if `exclude` names no source.
        """
        check_is_fitted(self)
        return self.result_.without(self._signal(X, reset=False), exclude)

    def summary(self) -> str:
        """What separated the sources, and which stay mixed.

        Returns
        -------
        str
        """
        check_is_fitted(self)
        facts = self.result_.describe() | {"variance_shares": self.result_.shares}
        return summary_text(type(self).__name__, facts)

    def _signal(self, X: Any, *, reset: bool) -> Source:
        require_dense(X, "X")
        return self._rows(X, reset=reset)

    def _as_fitted(self, values: np.ndarray) -> Any:
        return like(values, self._example)

    @property
    def filters_(self) -> FloatArray:
        return self._as_fitted(self.result_.filters)

    @property
    def patterns_(self) -> FloatArray:
        return self._as_fitted(self.result_.patterns)

    # As scikit-learn's FastICA names them.
    components_ = filters_
    mixing_ = patterns_

    @property
    def mean_(self) -> FloatArray:
        return self._as_fitted(self.result_.mean)

    @property
    def explained_variance_ratio_(self) -> FloatArray:
        return self._as_fitted(self.result_.shares)

    @property
    def method_(self) -> str:
        return self.result_.method

    @property
    def methods_(self) -> tuple[str, ...]:
        return self.result_.methods

    @property
    def ties_(self) -> Ties:
        return self.result_.ties

    @property
    def n_iter_(self) -> int:
        return self.result_.n_iter

    @property
    def n_components_(self) -> int:
        return len(self.result_.filters)

    _n_features_out = n_components_

    def __sklearn_is_fitted__(self) -> bool:
        return "result_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags
