"""Kernel PCA as a scikit-learn transformer."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from commonsvd.engine.checks import check_positive
from commonsvd.engine.source import Source
from commonsvd.errors import InputError
from commonsvd.estimators.tables import TableTransformer
from commonsvd.kernels.arrays import Array, like
from commonsvd.linalg.kernel_pca.fitting import check_gamma, fit_components, suited_rows
from commonsvd.linalg.kernel_pca.preimages import fit_preimage


class KernelPCA(TableTransformer):
    """PCA in the feature space of a kernel, without the whole kernel matrix in memory.

    Args:
        n_components: How many. None gives all that are positive, which does need the whole matrix.
        kernel: "rbf", "linear", "poly", "sigmoid", "cosine", "precomputed", or a function. The function takes two
            blocks of rows and returns their matrix, or takes two rows and returns a number, which is far slower.
        gamma: The factor in exp(−γ‖x − y‖²), (γ x·y + coef0)^degree and tanh(γ x·y + coef0). By default 1 / columns.
        degree, coef0: See `gamma`.
        kernel_params: Keyword arguments for a function.
        fit_inverse_transform: Also learn approximate pre-images, for `inverse_transform`.
        alpha: The ridge of that regression.
        remove_zero_eig: Leave out components whose eigenvalue is not positive, rather than give them scores of zero.
        tol: The relative error allowed in each eigenvalue. If it is not reached, a warning gives the error that is.
        memory: Bytes for kernel values and landmarks.
        max_iter: The most passes.
        random_state: Seed of the first block and of the landmarks.
        eigen_solver, iterated_power, copy_X, n_jobs: Accepted so that code written for scikit-learn runs. They change
            nothing: the route is chosen from the data.

    Attributes:
        eigenvalues_, eigenvectors_, gamma_, n_features_in_, feature_names_in_: As in scikit-learn.
        error_bound_: The relative error of the eigenvalues.
        negative_eigenvalue_: For an indefinite kernel, the most negative eigenvalue seen and left out; else zero.

    Example:
        >>> import commonsvd as cs
        >>> cs.KernelPCA(2, gamma=0.5).fit([[0, 0], [0, 1], [3, 0], [3, 1]]).eigenvalues_.round(3)
        array([1.589, 0.398])
    """

    _stored = ("result_", "preimage_", "_example")
    _fit_only = ("random_state",)

    def __init__(
        self,
        n_components: int | None = None,
        kernel: str | Callable[..., Any] = "rbf",
        gamma: float | None = None,
        *,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        fit_inverse_transform: bool = False,
        alpha: float = 0.1,
        remove_zero_eig: bool = False,
        tol: float = 1e-4,
        memory: float = 8e8,
        max_iter: int | None = None,
        random_state: Any = 0,
        eigen_solver: str = "auto",
        iterated_power: int | str = "auto",
        copy_X: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components, self.kernel, self.gamma = n_components, kernel, gamma
        self.degree, self.coef0, self.kernel_params = degree, coef0, kernel_params
        self.fit_inverse_transform, self.alpha, self.remove_zero_eig = fit_inverse_transform, alpha, remove_zero_eig
        self.tol, self.memory, self.max_iter, self.random_state = tol, memory, max_iter, random_state
        self.eigen_solver, self.iterated_power, self.copy_X, self.n_jobs = eigen_solver, iterated_power, copy_X, n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components of the rows, or of a precomputed kernel matrix."""
        rows, stopping = self._prepared(X, reset=True), self._stopping()
        if self.kernel == "precomputed" and self.fit_inverse_transform:
            raise InputError("a precomputed kernel has no rows to return to: leave out fit_inverse_transform")
        ridge = check_positive(self.alpha, "alpha")
        options = ("kernel", "gamma", "degree", "coef0", "memory", "kernel_params")
        found = fit_components(rows, self.n_components, stopping, **{name: getattr(self, name) for name in options})
        self.result_ = found.positive() if self.remove_zero_eig else found
        self._example = rows.result(np.empty(0)) if isinstance(rows, Source) else np.empty(0, rows.dtype)
        self.preimage_ = None
        if self.fit_inverse_transform:
            self.preimage_ = fit_preimage(rows, self.result_.scores, ridge, stopping.generator())
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """`fit`, and the scores of the same rows, which cost nothing more."""
        return self.fit(X)._typed(self.result_.scores.copy())

    def transform(self, X: Any) -> Array:
        """The scores of new rows. With a precomputed kernel, X holds their kernel values with the training rows."""
        check_is_fitted(self, "result_")
        return self.result_.expansion(self._prepared(X, reset=False))

    def inverse_transform(self, X: Any) -> Array:
        """Rows whose scores are near these."""
        check_is_fitted(self, "result_")
        if self.preimage_ is None:
            raise NotFittedError("pre-images were not learned: fit with fit_inverse_transform=True")
        return self.preimage_(self._scores(X))

    def _prepared(self, X: Any, reset: bool) -> Any:
        return suited_rows(self._rows(X, reset=reset), self.kernel)

    def _typed(self, values: np.ndarray) -> Array:
        with np.errstate(over="ignore"):
            return like(values, self._example)

    @property
    def gamma_(self) -> float:
        return check_gamma(self.gamma, self.n_features_in_)

    eigenvalues_ = property(lambda self: self._typed(self.result_.eigenvalues))
    eigenvectors_ = property(lambda self: self._typed(self.result_.vectors))
    error_bound_ = property(lambda self: self.result_.error)
    negative_eigenvalue_ = property(lambda self: self.result_.negative)
    n_components_ = _n_features_out = property(lambda self: len(self.result_.roots))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags
