"""Kernel PCA as a scikit-learn transformer."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from commonsvd.engine.checks import check_positive
from commonsvd.engine.sources.source import Source
from commonsvd.errors import InputError
from commonsvd.estimators.tables import TableTransformer
from commonsvd.kernels.arrays import Array, like, to_numpy
from commonsvd.linalg.kernel_pca.edits import with_edits
from commonsvd.linalg.kernel_pca.fitted_components import KernelComponents
from commonsvd.linalg.kernel_pca.fitting import check_gamma, fit_components, suited_rows
from commonsvd.linalg.kernel_pca.preimages import Preimage, fit_preimage

_EDITABLE = ("eigenvalues_", "eigenvectors_", "gamma_")  # those that the scores follow
_FITTED = (
    *_EDITABLE,
    "error_bound_",
    "negative_eigenvalue_",
    "n_components_",
    "result_",
    "preimage_",
    "_edited",
)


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
        tol: The relative error allowed in each eigenvalue. If no route reaches it, a warning gives the error.
        memory: Bytes for kernel values and landmarks.
        max_iter: The most passes.
        random_state: Seed of the first block and of the landmarks.
        eigen_solver, iterated_power, copy_X, n_jobs: Accepted so that code written for scikit-learn runs. They change
            nothing: the route is chosen from the data.

    Attributes:
        eigenvalues_, eigenvectors_, gamma_, n_features_in_, feature_names_in_: As in scikit-learn. `transform`
            follows changes to the first three.
        error_bound_: A bound on the relative error of the eigenvalues that are not zero.
        negative_eigenvalue_: For an indefinite kernel, the most negative eigenvalue seen and left out; else zero.

    Example:
        >>> import commonsvd as cs
        >>> cs.KernelPCA(2, gamma=0.5).fit([[0, 0], [0, 1], [3, 0], [3, 1]]).eigenvalues_.round(3)
        array([1.589, 0.398])
    """

    _stored = ("result_", "preimage_", "_example", "axis_labels_")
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
        self.fit_inverse_transform, self.alpha, self.remove_zero_eig = (
            fit_inverse_transform,
            alpha,
            remove_zero_eig,
        )
        self.tol, self.memory, self.max_iter, self.random_state = (
            tol,
            memory,
            max_iter,
            random_state,
        )
        self.eigen_solver, self.iterated_power, self.copy_X, self.n_jobs = (
            eigen_solver,
            iterated_power,
            copy_X,
            n_jobs,
        )

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components of the rows, or of a precomputed kernel matrix."""
        return self._fit(self._prepared(X, reset=True))

    def _fit(self, rows: Any) -> Self:
        for name in _FITTED:
            self.__dict__.pop(name, None)
        stopping = self._stopping()
        if self.kernel == "precomputed" and self.fit_inverse_transform:
            raise InputError(
                "a precomputed kernel has no rows to return to: leave out fit_inverse_transform"
            )
        ridge = check_positive(self.alpha, "alpha")
        names = ("kernel", "gamma", "degree", "coef0", "memory", "kernel_params")
        options = {name: getattr(self, name) for name in names}
        with sys.modules["torch"].no_grad() if _is_tracked(rows) else nullcontext():
            found = fit_components(rows, self.n_components, stopping, **options)
            found = found.positive() if self.remove_zero_eig else found
            preimage = None
            if self.fit_inverse_transform:
                preimage = fit_preimage(rows, found.scores, ridge, stopping.generator())
        self._example = (
            rows.result(np.empty(0))
            if isinstance(rows, Source)
            else np.empty(0, rows.dtype)
        )
        self.__dict__.update(result_=found, preimage_=preimage)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """`fit`, and the scores of the same rows, which cost nothing more unless they need a gradient."""
        rows = self._prepared(X, reset=True)
        found = self._fit(rows).result_
        return (
            found.expansion(rows)
            if _is_tracked(rows)
            else self._typed(found.scores.copy())
        )

    def transform(self, X: Any) -> Array:
        """The scores of new rows. With a precomputed kernel, X holds their kernel values with the training rows.

        A tensor that requires a gradient gets it, with the fitted components as constants.
        """
        return self.result_.expansion(self._prepared(X, reset=False))

    def inverse_transform(self, X: Any) -> Array:
        """Rows whose scores are near these."""
        if (preimage := self.preimage_) is not None:
            return preimage(self._scores(X))
        if vars(self)["preimage_"] is None:
            raise NotFittedError(
                "pre-images were not learned: fit with fit_inverse_transform=True"
            )
        raise InputError(
            "the pre-images follow only changes of the components' signs and order: fit again"
        )

    def _prepared(self, X: Any, reset: bool) -> Any:
        return suited_rows(self._rows(X, reset=reset), self.kernel)

    def _typed(self, values: np.ndarray) -> Array:
        with np.errstate(over="ignore"):
            return like(values, self._example)

    def __sklearn_is_fitted__(self) -> bool:
        return "result_" in vars(self)

    @property
    def _fitted(self) -> KernelComponents:
        """The result as `fit` left it."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("this KernelPCA is not fitted: call fit first")
        return vars(self)["result_"]

    # Each is made when first read, and is a plain attribute from then on.
    @cached_property
    def eigenvalues_(self) -> Array:
        return self._typed(self._fitted.eigenvalues)

    @cached_property
    def eigenvectors_(self) -> Array:
        return self._typed(self._fitted.vectors)

    @cached_property
    def gamma_(self) -> float:
        kernel = self._fitted.expansion.kernel
        is_scaled = kernel.name in ("rbf", "poly", "sigmoid")
        return (
            kernel.gamma if is_scaled else check_gamma(self.gamma, self.n_features_in_)
        )

    @cached_property
    def error_bound_(self) -> float:
        return self._fitted.error

    @cached_property
    def negative_eigenvalue_(self) -> float:
        return self._fitted.negative

    @cached_property
    def n_components_(self) -> int:
        return self._n_features_out

    result_ = property(lambda self: self._current()[0])
    preimage_ = property(lambda self: self._current()[1])
    _n_features_out = property(lambda self: len(self.result_.roots))

    def _current(self) -> tuple[KernelComponents, Preimage | None]:
        """The result and its pre-images, with whatever the user has changed in the attributes."""
        model = self._fitted, vars(self)["preimage_"]
        given = {
            name: to_numpy(vars(self)[name]) for name in _EDITABLE if name in vars(self)
        }
        edits = {
            name: values
            for name, values in given.items()
            if not np.array_equal(values, self._unedited(name))
        }
        if not edits:
            return model
        known, edited = vars(self).get("_edited", ({}, model))
        if known.keys() != edits.keys() or not all(
            np.array_equal(known[name], edits[name]) for name in edits
        ):
            edited = with_edits(*model, edits)
            self._edited = (
                {name: values.copy() for name, values in edits.items()},
                edited,
            )
        return edited

    def _unedited(self, name: str) -> np.ndarray:
        return to_numpy(getattr(KernelPCA, name).func(self))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags


def _is_tracked(rows: Any) -> bool:
    return isinstance(rows, Source) and rows.needs_gradient
