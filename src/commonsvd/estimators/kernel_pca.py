"""Kernel PCA as a scikit-learn transformer."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias, overload

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from commonsvd.engine.checks import check_flag, check_positive
from commonsvd.engine.sources.source import Source
from commonsvd.errors import InputError
from commonsvd.estimators.tables import TableTransformer
from commonsvd.kernels.arrays import Array, like, to_numpy
from commonsvd.kernels.gradient_mode import without_gradient
from commonsvd.linalg.kernel_pca.edits import with_edits
from commonsvd.linalg.kernel_pca.fitted_components import KernelComponents
from commonsvd.linalg.kernel_pca.fitting import (
    check_gamma,
    fit_components,
    kernel_scaling,
    suited_rows,
)
from commonsvd.linalg.kernel_pca.preimages import Preimage, fit_preimage
from commonsvd.linalg.pca.tables.standardizing import Standardizing
from commonsvd.types import Data, FloatArray, RandomState, TensorT

KernelChoice: TypeAlias = Literal[
    "rbf", "linear", "poly", "polynomial", "sigmoid", "cosine", "precomputed"
]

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

    Results and fitted attributes are tensors if the input is one.

    Parameters
    ----------
    n_components : int, optional
        How many. None gives all that are positive, which does need the whole matrix.
    kernel : str or callable, default "rbf"
        "rbf", "linear", "poly", "sigmoid", "cosine", "precomputed", or a function. The
        function takes two blocks of rows and returns their matrix, or takes two rows
        and returns a number, which is far slower.
    gamma : float, optional
        The factor in exp(−γ‖x − y‖²), (γ x·y + coef0)^degree and tanh(γ x·y + coef0).
        By default 1 / columns.
    degree, coef0 : float, default 3 and 1
        See `gamma`.
    scale : bool, default False
        Standardise each column first. Sparse rows are scaled but not centred.
    kernel_params : dict, optional
        Keyword arguments for a function.
    fit_inverse_transform : bool, default False
        Also learn approximate pre-images, for `inverse_transform`.
    alpha : float, default 0.1
        The ridge of that regression.
    remove_zero_eig : bool, default False
        Leave out components whose eigenvalue is not positive, rather than give them
        scores of zero.
    tol : float, default 1e-4
        The relative error allowed in each eigenvalue. If no route reaches it, a
        warning gives the error.
    memory : float, default 8e8
        Bytes for kernel values and landmarks.
    max_iter : int, optional
        The most passes.
    random_state : int, Generator or None, default 0
        Seed of the first block and of the landmarks.
    eigen_solver, iterated_power, copy_X, n_jobs
        Accepted so that code written for scikit-learn runs. They change nothing: the
        route is chosen from the data.

    Attributes
    ----------
    eigenvalues_ : ndarray of shape (n_components,)
        As in scikit-learn. `transform` follows changes to this and the next two.
    eigenvectors_ : ndarray of shape (n_samples, n_components)
        As in scikit-learn.
    gamma_, n_features_in_, feature_names_in_
        As in scikit-learn.
    error_bound_ : float
        A bound on the relative error of the eigenvalues that are not zero.
    negative_eigenvalue_ : float
        For an indefinite kernel, the most negative eigenvalue seen and left out; else
        zero.
    route_ : str
        The name of the method that found the components.

    Examples
    --------
    >>> import commonsvd as cs
    >>> X = [[0, 0], [0, 1], [3, 0], [3, 1]]
    >>> cs.KernelPCA(2, gamma=0.5).fit(X).eigenvalues_.round(3)
    array([1.589, 0.398])
    """

    standardizing_: Standardizing | None = None

    _stored = ("result_", "preimage_", "_example", "axis_labels_", "standardizing_")
    _fit_only = ("random_state",)

    def __init__(
        self,
        n_components: int | None = None,
        kernel: KernelChoice | Callable[..., Any] = "rbf",
        gamma: float | None = None,
        *,
        degree: float = 3,
        coef0: float = 1,
        scale: bool = False,
        kernel_params: dict[str, Any] | None = None,
        fit_inverse_transform: bool = False,
        alpha: float = 0.1,
        remove_zero_eig: bool = False,
        tol: float = 1e-4,
        memory: float = 8e8,
        max_iter: int | None = None,
        random_state: RandomState = 0,
        eigen_solver: Literal["auto", "dense", "arpack", "randomized"] = "auto",
        iterated_power: int | Literal["auto"] = "auto",
        copy_X: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.scale = scale
        self.kernel_params = kernel_params
        self.fit_inverse_transform = fit_inverse_transform
        self.alpha = alpha
        self.remove_zero_eig = remove_zero_eig
        self.tol = tol
        self.memory = memory
        self.max_iter = max_iter
        self.random_state = random_state
        self.eigen_solver = eigen_solver
        self.iterated_power = iterated_power
        self.copy_X = copy_X
        self.n_jobs = n_jobs

    def fit(self, X: Data, y: object = None) -> Self:
        """Find the components of the rows, or of a precomputed kernel matrix.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            Also a sparse matrix, a frame, a tensor, a Dask array or `Chunks`. With a
            precomputed kernel, its matrix of shape (n_samples, n_samples).
        y : ignored

        Returns
        -------
        self

        Raises
        ------
        InputError
            If X is not a table of finite numbers, or a parameter cannot be used.
        """
        return self._fit(self._prepared(X, reset=True))

    def _fit(self, rows: Any) -> Self:
        for name in _FITTED:
            self.__dict__.pop(name, None)
        stopping = self._stopping()
        if self.kernel == "precomputed" and self.fit_inverse_transform:
            raise InputError(
                "a precomputed kernel has no rows to return to: "
                "leave out fit_inverse_transform"
            )
        ridge = check_positive(self.alpha, "alpha")
        names = ("kernel", "gamma", "degree", "coef0", "memory", "kernel_params")
        options = {name: getattr(self, name) for name in names}
        with without_gradient(_is_tracked(rows)):
            found = fit_components(rows, self.n_components, stopping, **options)
            if self.remove_zero_eig:
                found = found.positive()
            preimage = None
            if self.fit_inverse_transform:
                preimage = fit_preimage(rows, found.scores, ridge, stopping.generator())
        if isinstance(rows, Source):
            self._example = rows.result(np.empty(0))
        else:
            self._example = np.empty(0, rows.dtype)
        self.__dict__.update(result_=found, preimage_=preimage)
        return self

    @overload
    def fit_transform(self, X: TensorT, y: object = ...) -> TensorT: ...
    @overload
    def fit_transform(self, X: Data, y: object = ...) -> FloatArray: ...
    def fit_transform(self, X: Any, y: object = None) -> Array:
        """`fit`, and the scores of the same rows.

        They cost nothing more unless they need a gradient.

        Parameters
        ----------
        X, y
            As for `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
        """
        rows = self._prepared(X, reset=True)
        found = self._fit(rows).result_
        if _is_tracked(rows):
            return found.expansion(rows)
        return self._typed(found.scores.copy())

    @overload
    def transform(self, X: TensorT) -> TensorT: ...
    @overload
    def transform(self, X: Data) -> FloatArray: ...
    def transform(self, X: Any) -> Array:
        """The scores of new rows.

        A tensor that requires a gradient gets it, with the fitted components as
        constants.

        Parameters
        ----------
        X : array_like of shape (n_new, n_features)
            With a precomputed kernel, X holds the new rows' kernel values with the
            training rows.

        Returns
        -------
        ndarray of shape (n_new, n_components)

        Raises
        ------
        InputError
            If the columns are not the fitted ones, or a value is not finite.
        """
        return self.result_.expansion(self._prepared(X, reset=False))

    @overload
    def inverse_transform(self, X: TensorT) -> TensorT: ...
    @overload
    def inverse_transform(self, X: Data) -> FloatArray: ...
    def inverse_transform(self, X: Any) -> Array:
        """Rows whose scores are near these.

        Parameters
        ----------
        X : array_like of shape (n_new, n_components)
            Scores, as from `transform`.

        Returns
        -------
        ndarray of shape (n_new, n_features)

        Raises
        ------
        NotFittedError
            If the model was fitted without `fit_inverse_transform`.
        InputError
            If the components were changed in more than their signs and order.
        """
        preimage = self.preimage_
        if preimage is not None:
            rows = preimage(self._scores(X))
            return self.standardizing_.undone(rows) if self.standardizing_ else rows
        if vars(self)["preimage_"] is None:
            raise NotFittedError(
                "pre-images were not learned: fit with fit_inverse_transform=True"
            )
        raise InputError(
            "the pre-images follow only changes of the components' signs and order: "
            "fit again"
        )

    def _prepared(self, X: Any, reset: bool) -> Any:
        rows = self._rows(X, reset=reset)
        if reset:
            check_flag(self.scale, "scale")
            self.standardizing_ = (
                kernel_scaling(rows, self.kernel) if self.scale else None
            )
        if self.standardizing_:
            rows = self.standardizing_.applied(rows)
        return suited_rows(rows, self.kernel)

    def _typed(self, values: np.ndarray) -> Array:
        """The values with the dtype and device of the fitted rows."""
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
    def eigenvalues_(self) -> FloatArray:
        return self._typed(self._fitted.eigenvalues)

    @cached_property
    def eigenvectors_(self) -> FloatArray:
        return self._typed(self._fitted.vectors)

    @cached_property
    def gamma_(self) -> float:
        kernel = self._fitted.expansion.kernel
        if kernel.name in ("rbf", "poly", "sigmoid"):
            return kernel.gamma
        return check_gamma(self.gamma, self.n_features_in_)

    @cached_property
    def error_bound_(self) -> float:
        return self._fitted.error

    @cached_property
    def negative_eigenvalue_(self) -> float:
        return self._fitted.negative

    @cached_property
    def n_components_(self) -> int:
        return self._n_features_out

    @property
    def route_(self) -> str:
        return self._fitted.route or "unknown"  # older files do not say

    @property
    def result_(self) -> KernelComponents:
        return self._current()[0]

    @property
    def preimage_(self) -> Preimage | None:
        return self._current()[1]

    @property
    def _n_features_out(self) -> int:
        return len(self.result_.roots)

    def _current(self) -> tuple[KernelComponents, Preimage | None]:
        """The result and its pre-images, with the user's changes to the attributes."""
        model = self._fitted, vars(self)["preimage_"]
        edits = self._edits()
        if not edits:
            return model
        # Applying changes is dear, so the outcome is kept until they change again.
        applied, edited = vars(self).get("_edited", ({}, model))
        if not _are_equal(applied, edits):
            edited = with_edits(*model, edits)
            applied = {name: values.copy() for name, values in edits.items()}
            self._edited = applied, edited
        return edited

    def _edits(self) -> dict[str, np.ndarray]:
        """The editable attributes that differ from what `fit` gave."""
        edits = {}
        for name in _EDITABLE:
            if name not in vars(self):
                continue
            values = to_numpy(vars(self)[name])
            unedited = getattr(KernelPCA, name).func(self)  # past the cache
            if not np.array_equal(values, to_numpy(unedited)):
                edits[name] = values
        return edits

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags


def _is_tracked(rows: Any) -> bool:
    return isinstance(rows, Source) and rows.needs_gradient


def _are_equal(first: dict[str, np.ndarray], second: dict[str, np.ndarray]) -> bool:
    if first.keys() != second.keys():
        return False
    return all(np.array_equal(first[name], second[name]) for name in first)
