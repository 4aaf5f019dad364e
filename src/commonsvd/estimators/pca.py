"""PCA as a scikit-learn transformer."""

import warnings
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self, overload

import numpy as np
from sklearn.exceptions import NotFittedError

from commonsvd.engine.checks import check_choice, check_flag
from commonsvd.engine.labels.axis import Labels
from commonsvd.engine.labels.frames import as_frame
from commonsvd.engine.sources.source import Source
from commonsvd.engine.sources.sparse import sparse_source
from commonsvd.errors import AccuracyWarning, InputError
from commonsvd.estimators.fitted_labels import fitted_labels
from commonsvd.estimators.pca_edits import with_edits
from commonsvd.estimators.tables import FULL_PRECISION, TableTransformer
from commonsvd.kernels.arrays import Array, like, numpy_dtype
from commonsvd.linalg.pca import gaussian
from commonsvd.linalg.pca.moments import Spread, source_spread
from commonsvd.linalg.pca.principal import Principal
from commonsvd.linalg.pca.routes import as_spread, of_spread, pca
from commonsvd.linalg.svd.truncated import check_rank
from commonsvd.types import Data, FloatArray, RandomState, TensorT

if TYPE_CHECKING:
    import pandas as pd

_EXACT_SOLVERS = ("full", "covariance_eigh", "arpack")
_SOLVERS = ("auto", *_EXACT_SOLVERS, "randomized")


class PCA(TableTransformer):
    """Principal component analysis of dense, sparse, streamed or distributed rows.

    Results and fitted attributes are tensors if the input is one.

    Parameters
    ----------
    n_components : int, float or "mle", optional
        A count, a share of the variance between 0 and 1, "mle" for Minka's estimate,
        or None for all.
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
        The principal axes. Changes to this, `mean_`, `explained_variance_` and
        `noise_variance_` are used and saved.
    explained_variance_, explained_variance_ratio_, singular_values_ : ndarray
        As in scikit-learn, with shape (n_components,).
    mean_ : ndarray of shape (n_features,)
        The mean row.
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

    # After `partial_fit`: the batches so far, and an empty array of their kind.
    _batches: tuple[Spread, Array]

    _stored = ("principal_", "axis_labels_")
    _fit_only = ("random_state",)

    def __init__(
        self,
        n_components: int | float | Literal["mle"] | None = None,
        *,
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
        self.whiten = whiten
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.svd_solver = svd_solver
        self.copy = copy
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer

    def fit(self, X: Data, y: object = None) -> Self:
        """Find the principal axes of the rows, forgetting earlier batches.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            Also a sparse matrix, a frame, a tensor, a Dask array or `Chunks`.
        y : ignored

        Returns
        -------
        self

        Raises
        ------
        InputError
            If X is not a table of finite numbers, or a parameter cannot be used.
        """
        return self._fit(self._rows(X, reset=True))

    @overload
    def fit_transform(self, X: TensorT, y: object = ...) -> TensorT: ...
    @overload
    def fit_transform(self, X: Data, y: object = ...) -> FloatArray: ...
    def fit_transform(self, X: Any, y: object = None) -> Array:
        """`fit`, then `transform`.

        Parameters
        ----------
        X, y
            As for `fit`. X is read twice, so it cannot be an iterator.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
        """
        rows = self._rows(X, reset=True)
        if isinstance(rows, Source):
            rows.require_repeatable("fit_transform")
        return self._fit(rows).principal_.scores(rows, self.whiten)

    def _fit(self, rows: Any) -> Self:
        stopping = self._stopping()
        solver = check_choice(self.svd_solver, "svd_solver", _SOLVERS)
        tol = FULL_PRECISION if solver in _EXACT_SOLVERS else stopping.tol
        self.__dict__.pop("_batches", None)
        self._forget()
        found = pca(
            rows,
            self._wanted(),
            tol=tol,
            max_iter=stopping.max_iter,
            random_state=self.random_state,
        )
        self.principal_ = self._reviewed(found)
        return self

    def partial_fit(self, X: Data, y: object = None) -> Self:
        """Add a batch of any size. The result is that of `fit` on all batches together.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            In any form that `fit` takes.
        y : ignored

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
        source = _as_row_source(self._rows(X, reset=not fitted, adding=True))
        wanted = self._wanted()
        if wanted is not None:
            check_rank(wanted, self.n_features_in_, "n_components")
        spread = source_spread(source)
        example = source.result(np.empty(0))
        if fitted:
            earlier, example = self._earlier_batches()
            spread = earlier.merged(spread)
        self._batches = spread, example
        self._forget()
        return self

    def _earlier_batches(self) -> tuple[Spread, Array]:
        """`_batches`, or the same for the rows that `fit` saw."""
        if "_batches" in vars(self):
            return self._batches
        found = self._found()
        spread = as_spread(found)
        if spread is None:
            raise InputError(
                "fit kept only the leading axes of this wide table: "
                "give all rows to partial_fit"
            )
        return spread, found.axes[:0, 0]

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
            spread, example = self._batches
            dtype = numpy_dtype(example)
            stopping = self._stopping()
            found = of_spread(spread, self._wanted(), dtype, stopping, whole=True)
            found = replace(found, axes=like(found.axes, example))
            self.principal_ = self._reviewed(found)
        return vars(self)["principal_"]

    @property
    def principal_(self) -> Principal:
        """The fit, with any changes that were made to the attributes."""
        return with_edits(self._found(), self.__dict__)

    @principal_.setter
    def principal_(self, found: Principal) -> None:
        self.__dict__["principal_"] = found

    def _wanted(self) -> int | float | None:
        """The count or share of components to find; None for all, as "mle" needs."""
        check_flag(self.whiten, "whiten")
        if self.n_components is None or self.n_components == "mle":
            return None
        return check_rank(self.n_components, None, "n_components")

    def _reviewed(self, found: Principal) -> Principal:
        """Apply "mle", and warn of components that cannot be whitened."""
        if self.n_components == "mle":
            found = found.leading(gaussian.likeliest_rank(found))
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
        return self.principal_.scores(self._rows(X, reset=False), self.whiten)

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
            As for `transform`.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        found = self.principal_
        rows = self._rows(X, reset=False)
        return gaussian.log_densities(found, _as_row_source(rows))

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
        axes = self.principal_.axes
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
        return self._found().axes * 1  # a copy of an array and of a tensor alike

    @cached_property
    def mean_(self) -> FloatArray:
        found = self._found()
        return found.typed(found.mean)

    @cached_property
    def singular_values_(self) -> FloatArray:
        found = self._found()
        return found.typed(found.singular_values)

    @cached_property
    def explained_variance_(self) -> FloatArray:
        found = self._found()
        return found.typed(found.variances)

    @cached_property
    def explained_variance_ratio_(self) -> FloatArray:
        found = self._found()
        return found.typed(found.shares)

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
    def _n_features_out(self) -> int:
        return len(self.principal_.axes)


_CACHED_ATTRIBUTES = [
    name for name, value in vars(PCA).items() if isinstance(value, cached_property)
]


def _as_row_source(rows: Source | Any) -> Source:
    return rows if isinstance(rows, Source) else sparse_source(rows, "X")
