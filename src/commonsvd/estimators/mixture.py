"""A mixture of bases as a scikit-learn clusterer and transformer."""

from typing import Any, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import NotFittedError

from commonsvd.basis.mixtures.clustering import fit_mixture
from commonsvd.basis.mixtures.mixture import Mixture
from commonsvd.engine.checks import as_array, computed
from commonsvd.engine.labels.matching import aligned
from commonsvd.engine.sources.inputs import as_source, is_one_item
from commonsvd.errors import InputError
from commonsvd.estimators.fitted_labels import in_output_order
from commonsvd.estimators.sets import SetTransformer, as_set
from commonsvd.kernels.arrays import Array, to_numpy
from commonsvd.types import Data, FloatArray, IndexArray, RandomState, TensorT


class BasisMixture(SetTransformer, ClusterMixin, BaseEstimator):
    """Clusters a set of matrices, and learns a pair of orthogonal bases for each.

    A matrix belongs to the basis in which ``Σ |coefficient| / scale`` is least, so its
    loudness has no say. Results and fitted attributes are tensors if the input is one.

    Parameters
    ----------
    n_bases : int, default 4
        The number of clusters.
    max_samples : int, "auto" or None, default "auto"
        The most matrices to learn from, drawn by weight. "auto" is 1,000 for each
        basis, None is all.
    tol : float, default 1e-3
        Stop when a round lowers the mean logarithm of that sum by less.
    max_iter : int, default 100
        The most rounds.
    random_state : int, Generator or None, default 0
        The seed that picks the first matrix of each cluster.
    shape : (int, int), optional
        (n, m), if the input is a table with one flattened matrix in each row.
    flatten : bool, default True
        Give rows with n·m columns for each basis, all zero but those of the matrix's
        own. False gives matrices (K, n, m), whose inverse needs the labels.

    Attributes
    ----------
    U_ : ndarray of shape (n_bases, n, n)
        The left bases, the most used first.
    V_ : ndarray of shape (n_bases, m, m)
        The right bases.
    scales_ : ndarray of shape (n_bases, n, m)
        The usual size of each coefficient in each basis, with a geometric mean of one.
    labels_ : ndarray of shape (K,)
        The cluster of each matrix that was fitted.
    n_iter_ : int
        The number of rounds after the clusters were placed.

    Examples
    --------
    >>> import commonsvd as cs, numpy as np
    >>> diagonal = np.random.default_rng(0).normal(size=(50, 3, 1)) * np.eye(3)
    >>> turn = np.linalg.qr(np.random.default_rng(1).normal(size=(3, 3)))[0]
    >>> A = np.concatenate([diagonal[:30], turn @ diagonal[30:] @ turn])
    >>> np.bincount(cs.BasisMixture(2).fit(A).labels_)
    array([30, 20])
    """

    U_: FloatArray
    V_: FloatArray
    scales_: FloatArray
    labels_: IndexArray
    n_iter_: int

    _stored = ("U_", "V_", "scales_", "labels_", "n_iter_", "axis_labels_")
    _fit_only = ("random_state",)

    def __init__(
        self,
        n_bases: int = 4,
        *,
        max_samples: int | Literal["auto"] | None = "auto",
        tol: float = 1e-3,
        max_iter: int = 100,
        random_state: RandomState = 0,
        shape: tuple[int, int] | None = None,
        flatten: bool = True,
    ) -> None:
        self.n_bases = n_bases
        self.max_samples = max_samples
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.shape = shape
        self.flatten = flatten

    def fit(
        self, X: Data, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn the bases, and label every matrix.

        Parameters
        ----------
        X : array_like of shape (K, n, m), or (K, n·m) with `shape`
            The matrices, in any form that `csvd` takes.
        y : ignored
        sample_weight : array_like of shape (K,), optional
            A weight for each matrix.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If X is not a set of finite matrices, or a parameter cannot be used.
        """
        source = self._read(X, self.shape, reset=True)
        source = source.weighted(sample_weight, "sample_weight")
        found, self.n_iter_ = fit_mixture(
            source,
            self.n_bases,
            self.max_samples,
            self.tol,
            self.max_iter,
            self.random_state,
        )
        self.U_ = source.result(found.U)
        self.V_ = source.result(found.V)
        self.scales_ = source.result(found.scales)
        self.labels_ = computed(self._mixture().labels(source))
        return self

    @overload
    def predict(self, X: TensorT) -> TensorT: ...
    @overload
    def predict(self, X: Data) -> IndexArray: ...
    def predict(self, X: Any) -> Array:
        """The cluster of each matrix. A zero matrix goes to the first.

        Parameters
        ----------
        X : array_like of shape (K, n, m) or (K, n·m)
            Matrices of the fitted shape.

        Returns
        -------
        ndarray of shape (K,)
        """
        mixture = self._mixture()
        return mixture.labels(self._read(X, self.scales_.shape[1:], reset=False))

    @overload
    def transform(self, X: TensorT) -> TensorT: ...
    @overload
    def transform(self, X: Data) -> FloatArray: ...
    def transform(self, X: Any) -> Array:
        """The coefficients of each matrix in its own basis.

        Parameters
        ----------
        X : array_like of shape (K, n, m) or (K, n·m)
            Matrices of the fitted shape.

        Returns
        -------
        ndarray of shape (K, n_bases·n·m), or (K, n, m) without `flatten`
        """
        mixture = self._mixture()
        source = self._read(X, self.scales_.shape[1:], reset=False)
        return mixture.transform(source, spread=self.flatten)

    @overload
    def inverse_transform(
        self, X: TensorT, labels: ArrayLike | None = ...
    ) -> TensorT: ...
    @overload
    def inverse_transform(
        self, X: Data, labels: ArrayLike | None = ...
    ) -> FloatArray: ...
    def inverse_transform(self, X: Any, labels: ArrayLike | None = None) -> Array:
        """The matrices with these coefficients.

        Parameters
        ----------
        X : array_like of shape (K, n_bases·n·m) or (K, n, m)
            Coefficients, as from `transform`.
        labels : array_like of shape (K,), optional
            What `predict` gave. Coefficients (K, n, m) need them.

        Returns
        -------
        ndarray of shape (K, n, m), or (K, n·m) with `shape`

        Raises
        ------
        InputError
            If labels are needed and missing, or are not one cluster for each matrix.
        """
        mixture = self._mixture()
        count, n, m = mixture.scales.shape
        width = count * n * m
        if is_one_item(X, 2) and np.shape(X)[1] == width:
            source = as_source(in_output_order(X, self), "X", 2)
            return self._as_input(mixture.restore(source, None))
        if labels is None:
            raise InputError(
                f"X does not hold rows of {width} coefficients, "
                "so pass the labels from predict too"
            )
        source = as_set(X, (n, m))
        labels = aligned(labels, "labels", source.item_names, "X")
        clusters = as_array(labels, "labels", 1)
        # A stream's length may not be known yet.
        is_miscounted = source.length and len(clusters) != source.length
        if is_miscounted or not np.isin(clusters, np.arange(count)).all():
            raise InputError(
                f"labels must hold a whole number from 0 to {count - 1} "
                f"for each of {source.length} matrices"
            )
        return self._as_input(mixture.restore(source, clusters))

    @property
    def _coefficient_shape(self) -> tuple[int, ...]:
        return self._mixture().scales.shape

    @property
    def _feature_prefix(self) -> str:
        return "basis"

    def _mixture(self) -> Mixture:
        if not hasattr(self, "U_"):
            raise NotFittedError("this BasisMixture is not fitted: call fit first")
        return Mixture(to_numpy(self.U_), to_numpy(self.V_), to_numpy(self.scales_))
