"""A mixture of bases as a scikit-learn clusterer and transformer."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import NotFittedError

from commonsvd.basis.mixtures.clustering import fit_mixture
from commonsvd.basis.mixtures.mixture import Mixture
from commonsvd.engine.checks import as_array, is_dask
from commonsvd.engine.labels.matching import aligned
from commonsvd.engine.sources.inputs import as_source, is_one_item
from commonsvd.errors import InputError
from commonsvd.estimators.fitted_labels import in_output_order
from commonsvd.estimators.sets import SetTransformer, as_set
from commonsvd.kernels.arrays import Array, to_numpy


class BasisMixture(SetTransformer, ClusterMixin, BaseEstimator):
    """Clusters a set of matrices, and learns a pair of orthogonal bases for each cluster.

    A matrix belongs to the basis in which Σ |coefficient| / scale is least, so its loudness has no say.

    Args:
        n_bases: The number of clusters.
        max_samples: The most matrices to learn from, drawn by weight. "auto" is 1,000 for each basis, None is all.
        tol: Stop when a round lowers the mean logarithm of that sum by less.
        max_iter: The most rounds.
        random_state: The seed that picks the first matrix of each cluster.
        shape: (n, m), if the input is a table with one flattened matrix in each row.
        flatten: Give rows with n·m columns for each basis, all zero but those of the matrix's own. False gives
            matrices (K, n, m), whose inverse needs the labels.

    Attributes:
        U_: The left bases (n_bases, n, n), the most used first. `V_` holds the right ones.
        scales_: The usual size of each coefficient in each basis, (n_bases, n, m), with a geometric mean of one.
        labels_: The cluster of each matrix that was fitted.
        n_iter_: The number of rounds after the clusters were placed.

    Example:
        >>> import commonsvd as cs, numpy as np
        >>> diagonal = np.random.default_rng(0).normal(size=(50, 3, 1)) * np.eye(3)
        >>> turn = np.linalg.qr(np.random.default_rng(1).normal(size=(3, 3)))[0]
        >>> A = np.concatenate([diagonal[:30], turn @ diagonal[30:] @ turn])
        >>> np.bincount(cs.BasisMixture(2).fit(A).labels_)
        array([30, 20])
    """

    _stored = ("U_", "V_", "scales_", "labels_", "n_iter_", "axis_labels_")
    _fit_only = ("random_state",)

    def __init__(
        self,
        n_bases: int = 4,
        *,
        max_samples: int | str | None = "auto",
        tol: float = 1e-3,
        max_iter: int = 100,
        random_state: Any = 0,
        shape: tuple[int, int] | None = None,
        flatten: bool = True,
    ) -> None:
        self.n_bases, self.max_samples, self.tol, self.max_iter = (
            n_bases,
            max_samples,
            tol,
            max_iter,
        )
        self.random_state, self.shape, self.flatten = random_state, shape, flatten

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the bases, and label every matrix."""
        source = self._read(X, self.shape, reset=True).weighted(
            sample_weight, "sample_weight"
        )
        found, self.n_iter_ = fit_mixture(
            source,
            self.n_bases,
            self.max_samples,
            self.tol,
            self.max_iter,
            self.random_state,
        )
        self.U_, self.V_, self.scales_ = (
            source.result(part) for part in (found.U, found.V, found.scales)
        )
        labels = self._mixture().labels(source)
        self.labels_ = labels.compute() if is_dask(labels) else labels
        return self

    def predict(self, X: Any) -> Array:
        """The cluster of each matrix. A zero matrix goes to the first."""
        mixture = self._mixture()
        return mixture.labels(self._read(X, self.scales_.shape[1:], reset=False))

    def transform(self, X: Any) -> Array:
        """The coefficients of each matrix in its own basis."""
        mixture = self._mixture()
        return mixture.transform(
            self._read(X, self.scales_.shape[1:], reset=False), spread=self.flatten
        )

    def inverse_transform(self, X: Any, labels: Any = None) -> Array:
        """The matrices with these coefficients. Coefficients (K, n, m) need the `labels` that `predict` gave."""
        mixture = self._mixture()
        count, n, m = mixture.scales.shape
        if is_one_item(X, 2) and np.shape(X)[1] == count * n * m:
            return self._as_input(
                mixture.restore(as_source(in_output_order(X, self), "X", 2), None)
            )
        if labels is None:
            raise InputError(
                f"X does not hold rows of {count * n * m} coefficients, so pass the labels from predict too"
            )
        source = as_set(X, (n, m))
        labels = as_array(
            aligned(labels, "labels", source.item_names, "X"), "labels", 1
        )
        if (
            len(labels) != (source.length or len(labels))
            or not np.isin(labels, np.arange(count)).all()
        ):
            raise InputError(
                f"labels must hold a whole number from 0 to {count - 1} for each of {source.length} matrices"
            )
        return self._as_input(mixture.restore(source, labels))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """A name for each column of `transform`, such as `basis1_0_2`."""
        return np.array(
            [
                "basis{}_{}_{}".format(*place)
                for place in np.ndindex(self._mixture().scales.shape)
            ],
            object,
        )

    def _mixture(self) -> Mixture:
        if not hasattr(self, "U_"):
            raise NotFittedError("this BasisMixture is not fitted: call fit first")
        return Mixture(to_numpy(self.U_), to_numpy(self.V_), to_numpy(self.scales_))
