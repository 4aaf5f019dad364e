"""The truncated SVD as a scikit-learn transformer."""

from dataclasses import replace
from typing import Any, Literal, Self, overload

import numpy as np
from sklearn.utils.validation import check_is_fitted

from commonsvd.engine.checks import check_choice
from commonsvd.engine.sources.source import Source
from commonsvd.errors import InputError
from commonsvd.estimators.tables import FULL_PRECISION, TableTransformer
from commonsvd.kernels.arrays import Array
from commonsvd.linalg.pca.projection import Projection, rebuilt
from commonsvd.linalg.pca.tables.uncentred import fitted_attributes, leading_factors
from commonsvd.linalg.svd.truncated import check_rank
from commonsvd.types import Data, FloatArray, RandomState, TensorT


class TruncatedSVD(TableTransformer):
    """The leading singular vectors of dense, sparse, streamed or distributed rows.

    Unlike `PCA`, it does not centre them. Results are tensors if the input is one.

    Parameters
    ----------
    n_components : int or float, default 2
        A count, or a share of the rows' energy between 0 and 1. There are no more
        components than rows.
    tol : float, default 1e-6
        The relative error allowed in each singular value. Zero is full precision.
    max_iter : int, optional
        The most products with a block of vectors.
    random_state : int, Generator or None, default 0
        Seed of the first block.
    algorithm : {"randomized", "arpack"}
        The route is always chosen from the data. As in scikit-learn, "arpack" gives
        full precision, and fewer components than the shorter side.
    n_iter, n_oversamples, power_iteration_normalizer
        Accepted so that code written for scikit-learn runs. `tol` sets the accuracy.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The right singular vectors. Changes to them are used and saved.
    singular_values_ : ndarray of shape (n_components,)
        Largest first.
    explained_variance_, explained_variance_ratio_ : ndarray of shape (n_components,)
        The variance of each score, and its share of the columns' total variance.
    n_features_in_, feature_names_in_
        As in scikit-learn.
    residual_ : float
        A bound on the relative error of the singular values.
    route_ : str
        The name of the method that found them.

    Examples
    --------
    >>> import commonsvd as cs
    >>> cs.TruncatedSVD(1).fit([[3, 4], [6, 8]]).transform([[9, 12]])
    array([[15.]])
    """

    components_: FloatArray
    singular_values_: FloatArray
    explained_variance_: FloatArray
    explained_variance_ratio_: FloatArray
    residual_: float
    n_iter_: int
    route_: str

    _stored = (
        "components_",
        "singular_values_",
        "explained_variance_",
        "explained_variance_ratio_",
        "residual_",
        "n_iter_",
        "route_",
        "axis_labels_",
    )
    _fit_only = ("random_state",)
    _takes_sparse_runs = True

    def __init__(
        self,
        n_components: int | float = 2,
        *,
        tol: float = 1e-6,
        max_iter: int | None = None,
        random_state: RandomState = 0,
        algorithm: Literal["randomized", "arpack"] = "randomized",
        n_iter: int = 5,
        n_oversamples: int = 10,
        power_iteration_normalizer: Literal["auto", "QR", "LU", "none"] = "auto",
    ) -> None:
        self.n_components = n_components
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.algorithm = algorithm
        self.n_iter = n_iter
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer

    def fit(self, X: Data, y: object = None) -> Self:
        """Find the leading right singular vectors.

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
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
        """
        rows = self._rows(X, reset=True)
        return self._fit(rows)._projection().scores(rows)

    def _fit(self, rows: Any) -> Self:
        stopping = self._stopping()
        algorithm = check_choice(self.algorithm, "algorithm", ("randomized", "arpack"))
        if algorithm == "arpack":
            stopping = replace(stopping, tol=FULL_PRECISION)
        width = self.n_features_in_
        count = (rows.length or width) if isinstance(rows, Source) else rows.shape[0]
        rank = check_rank(self.n_components, None, "n_components")
        most = min(count, width) - 1 if algorithm == "arpack" else width
        if rank > most:
            raise InputError(
                f"n_components is {rank}, and algorithm={algorithm!r} allows {most} "
                f"for {count} sample(s) with n_features={width}: ask for fewer"
            )
        factors = leading_factors(rows, min(rank, count), stopping)
        self.__dict__.update(fitted_attributes(rows, factors))
        return self

    @overload
    def transform(self, X: TensorT) -> TensorT: ...
    @overload
    def transform(self, X: Data) -> FloatArray: ...
    def transform(self, X: Any) -> Array:
        """The coordinates of each row along the components.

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
        return self._projection().scores(self._rows(X, reset=False))

    @overload
    def inverse_transform(self, X: TensorT) -> TensorT: ...
    @overload
    def inverse_transform(self, X: Data) -> FloatArray: ...
    def inverse_transform(self, X: Any) -> Array:
        """The dense rows that have these coordinates.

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
        origin = self._projection().mean
        return rebuilt(self._scores(X), None, self.components_, origin)

    def _projection(self) -> Projection:
        check_is_fitted(self, "components_")
        origin = np.zeros(self.n_features_in_)
        return Projection(origin, self.components_.mT, is_far=False)

    @property
    def n_components_(self) -> int:
        return len(self.components_)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)
