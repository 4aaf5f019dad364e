"""PCA as a scikit-learn transformer."""

import warnings
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self, overload

import numpy as np
from sklearn.exceptions import NotFittedError

from commonsvd.engine.checks import (
    check_choice,
    check_flag,
    check_weights,
    working_dtype,
)
from commonsvd.engine.labels.axis import Labels
from commonsvd.engine.labels.frames import as_frame
from commonsvd.engine.labels.matching import aligned, first_axis
from commonsvd.engine.sources.source import Source
from commonsvd.errors import AccuracyWarning
from commonsvd.estimators.fitted_labels import fitted_labels
from commonsvd.estimators.pca_edits import with_edits
from commonsvd.estimators.pca_monitoring import MonitoringMixin
from commonsvd.estimators.tables import FULL_PRECISION, TableTransformer
from commonsvd.kernels.arrays import Array, like, numpy_dtype
from commonsvd.linalg.pca import gaussian
from commonsvd.linalg.pca.moments import Spread, source_spread
from commonsvd.linalg.pca.principal import Principal
from commonsvd.linalg.pca.tables.analysis import analyse, as_row_source, completed
from commonsvd.linalg.pca.tables.complete import as_batches, of_batches
from commonsvd.linalg.pca.tables.options import Options, suggesting
from commonsvd.linalg.pca.tables.weighting import Weighting, reweighted
from commonsvd.linalg.svd.truncated import check_rank
from commonsvd.types import Data, FloatArray, RandomState, TensorT

if TYPE_CHECKING:
    import pandas as pd

_EXACT_SOLVERS = ("full", "covariance_eigh", "arpack")
_SOLVERS = ("auto", *_EXACT_SOLVERS, "randomized")


class PCA(MonitoringMixin, TableTransformer):
    """Principal component analysis of dense, sparse, streamed or distributed rows.

    Results and fitted attributes are tensors if the input is one.

    Parameters
    ----------
    n_components : int, float, "auto" or "mle", optional
        A count, a share of the variance between 0 and 1, "auto" for those that stand
        above white noise, "mle" for Minka's estimate, or None for all.
    scale : bool, default False
        Divide each column by its standard deviation. The axes and variances are then
        those of the correlation matrix.
    missing : {"error", "fit"}
        With "fit", NaN is a gap, in `fit` and in the methods that take rows.
    rotation : {"varimax"}, optional
        Rotate the components so that each has few large loadings.
    whiten : bool, default False
        Scale scores to variance one. A component without variance gets scores of zero,
        and a warning.
    tol : float, default 1e-6
        The relative error allowed in each singular value, where they are iterated for.
    max_iter : int, optional
        The most products with a block of vectors.
    random_state : int, Generator or None, default 0
        Seed of the first block.
    svd_solver : {"auto", "full", "covariance_eigh", "arpack", "randomized"}
        The route is always chosen from the data. "full", "covariance_eigh" and
        "arpack" ask it for full precision, as they give in scikit-learn.
    copy, iterated_power, n_oversamples, power_iteration_normalizer
        Accepted so that code written for scikit-learn runs. They change nothing: the
        input is never modified, and `tol` sets the accuracy.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The principal axes. Changes to this, `mean_`, `scale_`, `explained_variance_`
        and `noise_variance_` are used and saved.
    explained_variance_, explained_variance_ratio_, singular_values_ : ndarray
        As in scikit-learn, with shape (n_components,).
    mean_ : ndarray of shape (n_features,)
        The mean row. It is NaN for a column without values.
    scale_ : ndarray of shape (n_features,) or None
        With `scale`, what each column is divided by.
    loadings_ : ndarray of shape (n_features, n_components)
        Each axis times its standard deviation. With `scale`, these are the columns'
        correlations with the scores.
    rotation_ : ndarray of shape (n_components, n_components) or None
        The orthogonal matrix that the principal loadings were multiplied by.
    noise_variance_, n_components_, n_samples_, n_features_in_, feature_names_in_
        As in scikit-learn.
    axis_labels_ : tuple
        The `Labels` of the fitted columns, of any type, if they had any.
    rank_ : int
        How many of the components have variance beyond rounding.
    residual_ : float
        A bound on the relative error of the singular values.
    route_ : str
        The name of the method that found the axes.
    ties_ : list of (int, int)
        Ranges (start, stop) of components with equal variances, whose axes are an
        arbitrary basis of their span. One that ends beyond `n_components_` is tied
        with a component that was left out.

    Examples
    --------
    >>> import commonsvd as cs
    >>> cs.PCA(1).fit([[0, 0], [3, 4], [6, 8]]).transform([[9, 12]])
    array([[10.]])
    """

    # After `partial_fit`: the batches so far, their weights, and an empty array of
    # their kind.
    _batches: tuple[Spread, Weighting, Array]

    _stored = ("principal_", "axis_labels_")
    _fit_only = ("random_state",)
    _takes_sparse_runs = True

    def __init__(
        self,
        n_components: int | float | Literal["auto", "mle"] | None = None,
        *,
        scale: bool = False,
        missing: Literal["error", "fit"] = "error",
        rotation: Literal["varimax"] | None = None,
        whiten: bool = False,
        tol: float = 1e-6,
        max_iter: int | None = None,
        random_state: RandomState = 0,
        svd_solver: Literal[
            "auto", "full", "covariance_eigh", "arpack", "randomized"
        ] = "auto",
        copy: bool = True,
        iterated_power: int | Literal["auto"] = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: Literal["auto", "QR", "LU", "none"] = "auto",
    ) -> None:
        self.n_components = n_components
        self.scale = scale
        self.missing = missing
        self.rotation = rotation
        self.whiten = whiten
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.svd_solver = svd_solver
        self.copy = copy
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer

    def fit(self, X: Data, y: object = None, sample_weight: Data | None = None) -> Self:
        """Find the principal axes of the rows, forgetting earlier batches.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            Also a sparse matrix, a frame, a tensor, a Dask array or `Chunks`.
        y : ignored
        sample_weight : array_like of shape (n_samples,), optional
            Whole numbers count each row so many times. Of any other weights, only the
            ratios matter.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If X is not a table of finite numbers, or a parameter cannot be used.
        """
        self._fit(X, sample_weight)
        return self

    @overload
    def fit_transform(
        self, X: TensorT, y: object = ..., sample_weight: Data | None = ...
    ) -> TensorT: ...
    @overload
    def fit_transform(
        self, X: Data, y: object = ..., sample_weight: Data | None = ...
    ) -> FloatArray: ...
    def fit_transform(
        self, X: Any, y: object = None, sample_weight: Any = None
    ) -> Array:
        """`fit`, then `transform`.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. X is read twice, so it cannot be an iterator.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
        """
        rows = self._fit(X, sample_weight, again="fit_transform")
        found = self.principal_
        return found.scores(completed(found, rows, self.missing), self.whiten)

    def _fit(self, X: Any, sample_weight: Any, again: str | None = None) -> Any:
        """Returns the opened rows, which the method `again` will read once more."""
        options = self._options()
        with suggesting("pass missing='fit'"):
            rows = self._rows(X, reset=True)
            if again and isinstance(rows, Source):
                rows.require_repeatable(again)
            self.__dict__.pop("_batches", None)
            self._forget()
            weighted, weights = _weighted(rows, X, sample_weight)
            if self.svd_solver in _EXACT_SOLVERS:
                options.stopping = replace(options.stopping, tol=FULL_PRECISION)
            options.spares_last = self.svd_solver == "arpack"
            self.principal_ = self._reviewed(analyse(weighted, options, weights))
        return rows

    def partial_fit(
        self, X: Data, y: object = None, sample_weight: Data | None = None
    ) -> Self:
        """Add a batch of any size. The result is that of `fit` on all batches together.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            In any form that `fit` takes, but without gaps.
        y : ignored
        sample_weight : array_like of shape (n_samples,), optional
            As for `fit`.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If the columns are not those of earlier batches, or `fit` kept too little
            of a wide table to go on from.
        """
        fitted = self.__sklearn_is_fitted__()
        wanted = self._options().wanted
        rows = self._rows(X, reset=not fitted, adding=True)
        if wanted is not None:
            check_rank(wanted, self.n_features_in_, "n_components")
        rows, weights = _weighted(rows, X, sample_weight)
        source = reweighted(as_row_source(rows), weights)
        with suggesting("give fit all the batches as Chunks, with missing='fit'"):
            spread = source_spread(source)
        weighting = Weighting.of(weights, spread.count)
        example = source.result(np.empty(0))
        if fitted:
            earlier, earlier_weighting, example = self._earlier_batches()
            spread = earlier.merged(spread)
            dtype = numpy_dtype(example)
            if source.dtype.kind == "c":
                example = like(example, example, np.result_type(dtype, np.complex64))
            weighting = earlier_weighting.merged(weighting)
        self._batches = spread, weighting, example
        self._forget()
        return self

    def _earlier_batches(self) -> tuple[Spread, Weighting, Array]:
        """`_batches`, or the same for the rows that `fit` saw."""
        if "_batches" in vars(self):
            return self._batches
        found = self._found()
        return *as_batches(found), found.axes[:0, 0]

    def _forget(self) -> None:
        """Drop the result, and the attributes that were copied from it."""
        for name in ("principal_", *_CACHED_ATTRIBUTES):
            self.__dict__.pop(name, None)

    def _found(self) -> Principal:
        """The fit as it was found, without the user's changes.

        Batches are solved when first needed, so that each costs only its own rows.
        """
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("this PCA is not fitted: call fit first")
        if "principal_" not in vars(self):
            spread, weighting, example = self._batches
            options = self._options()
            found = of_batches(spread, weighting, numpy_dtype(example), options)
            found = options.rotated(replace(found, axes=like(found.axes, example)))
            self.principal_ = self._reviewed(found)
        return vars(self)["principal_"]

    @property
    def principal_(self) -> Principal:
        """The fit, with any changes that were made to the attributes."""
        return with_edits(self._found(), self.__dict__)

    @principal_.setter
    def principal_(self, found: Principal) -> None:
        self.__dict__["principal_"] = found

    def _options(self) -> Options:
        check_flag(self.whiten, "whiten")
        check_choice(self.svd_solver, "svd_solver", _SOLVERS)
        return Options(
            self.n_components, self.scale, self.missing, self.rotation, self._stopping()
        )

    def _reviewed(self, found: Principal) -> Principal:
        """Warn of components that cannot be whitened."""
        count = len(found.axes)
        null = count - np.count_nonzero(found.singular_values)
        if self.whiten and null:
            message = (
                f"the last {null} of {count} components have no variance: "
                "their whitened scores are zero"
            )
            warnings.warn(message, AccuracyWarning, stacklevel=4)
        return found

    @overload
    def transform(self, X: TensorT) -> TensorT: ...
    @overload
    def transform(self, X: Data) -> FloatArray: ...
    def transform(self, X: Any) -> Array:
        """The coordinates of each row along the axes.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            In any form that `fit` takes. Named columns may come in any order.

        Returns
        -------
        ndarray of shape (n_samples, n_components)

        Raises
        ------
        InputError
            If the columns are not the fitted ones, or a value is not finite.
        """
        return self.principal_.scores(self._complete_rows(X), self.whiten)

    def _complete_rows(self, X: Any) -> Source | Any:
        found = self.principal_
        return completed(found, self._rows(X, reset=False), self.missing)

    def _complete_source(self, X: Any) -> Source:
        return _real_source(self._complete_rows(X))

    @overload
    def inverse_transform(self, X: TensorT) -> TensorT: ...
    @overload
    def inverse_transform(self, X: Data) -> FloatArray: ...
    def inverse_transform(self, X: Any) -> Array:
        """The rows that have these coordinates.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_components)
            Scores, as from `transform`.

        Returns
        -------
        ndarray of shape (n_samples, n_features)

        Raises
        ------
        InputError
            If X has not one column for each component.
        """
        return self.principal_.rows(self._scores(X), self.whiten)

    @overload
    def score_samples(self, X: TensorT) -> TensorT: ...
    @overload
    def score_samples(self, X: Data) -> FloatArray: ...
    def score_samples(self, X: Any) -> Array:
        """The log-density of each row under probabilistic PCA.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            As for `transform`. A row with gaps gets the density of its known cells.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        found = self.principal_
        rows = self._rows(X, reset=False)
        return gaussian.log_densities(found, _real_source(rows), self._takes_gaps)

    def score(self, X: Data, y: object = None) -> float:
        """The mean of `score_samples`.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            As for `transform`.
        y : ignored

        Returns
        -------
        float
        """
        return float(self.score_samples(X).mean())

    def to_pandas(self) -> "pd.DataFrame":
        """`components_` with the labels of the fitted columns.

        Returns
        -------
        pandas.DataFrame of shape (n_components, n_features)
        """
        axes = self.principal_.shown.axes
        names = Labels(self.get_feature_names_out())
        return as_frame(axes, names, *fitted_labels(self))

    def get_covariance(self) -> FloatArray:
        """The covariance matrix of probabilistic PCA.

        Returns
        -------
        ndarray of shape (n_features, n_features)
        """
        return gaussian.covariance_power(self.principal_, 1)

    def get_precision(self) -> FloatArray:
        """The inverse of `get_covariance`, or its pseudoinverse.

        Returns
        -------
        ndarray of shape (n_features, n_features)
        """
        return gaussian.covariance_power(self.principal_, -1)

    def __sklearn_is_fitted__(self) -> bool:
        return "principal_" in vars(self) or "_batches" in vars(self)

    # The cached attributes are copies, made when first read, which the user may then
    # change or replace.

    @cached_property
    def components_(self) -> FloatArray:
        return self._found().shown.axes * 1  # a copy of an array and of a tensor alike

    @cached_property
    def mean_(self) -> FloatArray:
        found = self._found().shown
        return found.typed(found.mean)

    @cached_property
    def singular_values_(self) -> FloatArray:
        found = self._found().shown
        return found.typed(found.singular_values)

    @cached_property
    def explained_variance_(self) -> FloatArray:
        found = self._found().shown
        return found.typed(found.variances)

    @cached_property
    def explained_variance_ratio_(self) -> FloatArray:
        found = self._found().shown
        return found.typed(found.shares)

    @cached_property
    def scale_(self) -> FloatArray | None:
        found = self._found().shown
        return None if found.scale is None else found.typed(found.scale)

    @property
    def loadings_(self) -> FloatArray:
        return self.principal_.loadings

    @property
    def rotation_(self) -> FloatArray | None:
        found = self.principal_
        return None if found.rotation is None else found.typed(found.rotation)

    @cached_property
    def noise_variance_(self) -> float:
        return gaussian.noise_variance(self._found())

    @cached_property
    def n_components_(self) -> int:
        return len(self._found().axes)

    @cached_property
    def n_samples_(self) -> int:
        return self._found().count

    @property
    def n_samples_seen_(self) -> int:
        return self._found().count

    @property
    def n_iter_(self) -> int:
        return self._found().n_iter

    @property
    def rank_(self) -> int:
        return int(np.count_nonzero(self.principal_.singular_values))

    @property
    def residual_(self) -> float:
        return self._found().residual

    @property
    def route_(self) -> str:
        return self._found().route

    @property
    def ties_(self) -> list[tuple[int, int]]:
        return self._found().ties

    @property
    def _takes_gaps(self) -> bool:  # type: ignore[override]
        return isinstance(self.missing, str) and self.missing == "fit"

    @property
    def _takes_complex(self) -> bool:  # type: ignore[override]
        return not self._takes_gaps

    @property
    def _n_features_out(self) -> int:
        return len(self.principal_.axes)


_CACHED_ATTRIBUTES = [
    name for name, value in vars(PCA).items() if isinstance(value, cached_property)
]


def _real_source(rows: Any) -> Source:
    """For the methods whose statistics are those of real rows."""
    working_dtype(rows.dtype, "X")
    return as_row_source(rows)


def _weighted(rows: Any, X: Any, sample_weight: Any) -> tuple[Any, np.ndarray | None]:
    """The rows, and their checked weights in their order."""
    if isinstance(rows, Source):
        rows = rows.weighted(sample_weight, "sample_weight")
        return rows, rows.weights
    in_order = aligned(sample_weight, "sample_weight", first_axis(X), "X")
    return rows, check_weights(in_order, rows.shape[0], "sample_weight")
