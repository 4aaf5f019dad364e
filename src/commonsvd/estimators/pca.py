"""PCA as a scikit-learn transformer."""

import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from commonsvd.engine.checks import check_choice, check_flag
from commonsvd.engine.labels.axis import Labels
from commonsvd.engine.labels.frames import as_frame
from commonsvd.engine.sources.source import Source
from commonsvd.errors import AccuracyWarning, InputError
from commonsvd.estimators.fitted_labels import fitted_labels
from commonsvd.estimators.pca_edits import with_edits
from commonsvd.estimators.tables import TableTransformer
from commonsvd.kernels.arrays import Array, like, numpy_dtype
from commonsvd.linalg.pca import gaussian
from commonsvd.linalg.pca.moments import Spread, source_spread
from commonsvd.linalg.pca.principal import Principal
from commonsvd.linalg.pca.routes import as_spread, of_spread, pca
from commonsvd.linalg.products.sparse_operator import sparse_source
from commonsvd.linalg.svd.truncated import check_rank

_EXACT_SOLVERS = ("full", "covariance_eigh", "arpack")
_SOLVERS = ("auto", *_EXACT_SOLVERS, "randomized")


class PCA(TableTransformer):
    """Principal component analysis of dense, sparse, streamed or distributed rows.

    Args:
        n_components: A count, a share of the variance between 0 and 1, "mle" for Minka's estimate, or None for all.
        whiten: Scale scores to variance one. A component without variance gets scores of zero, and a warning.
        tol: The relative error allowed in each singular value, where they are iterated for.
        max_iter: The most products with a block of vectors.
        random_state: Seed of the first block.
        svd_solver: The route is always chosen from the data. "full", "covariance_eigh" and "arpack" ask it for
            full precision, as they give in scikit-learn.
        copy, iterated_power, n_oversamples, power_iteration_normalizer: Accepted so that code written for
            scikit-learn runs. They change nothing: the input is never modified, and `tol` sets the accuracy.

    Attributes:
        components_, explained_variance_, explained_variance_ratio_, singular_values_, mean_, noise_variance_,
            n_components_, n_samples_, n_features_in_, feature_names_in_: As in scikit-learn. Changes to
            `components_`, `mean_`, `explained_variance_` and `noise_variance_` are used and saved.
        axis_labels_: A tuple with the `Labels` of the fitted columns, of any type, if they had any.
        rank_: How many of the components have variance beyond rounding.
        residual_: A bound on the relative error of the singular values.
        ties_: Ranges (start, stop) of components with equal variances, whose axes are an arbitrary basis of their
            span. One that ends beyond `n_components_` is tied with a component that was left out.

    Example:
        >>> import commonsvd as cs
        >>> cs.PCA(1).fit([[0, 0], [3, 4], [6, 8]]).transform([[9, 12]])
        array([[10.]])
    """

    _stored = ("principal_", "axis_labels_")
    _fit_only = ("random_state",)

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        whiten: bool = False,
        tol: float = 1e-6,
        max_iter: int | None = None,
        random_state: Any = 0,
        svd_solver: str = "auto",
        copy: bool = True,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
    ) -> None:
        self.n_components, self.whiten = n_components, whiten
        self.tol, self.max_iter, self.random_state = tol, max_iter, random_state
        self.svd_solver, self.copy, self.iterated_power = (
            svd_solver,
            copy,
            iterated_power,
        )
        self.n_oversamples, self.power_iteration_normalizer = (
            n_oversamples,
            power_iteration_normalizer,
        )

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the principal axes of the rows, forgetting earlier batches."""
        return self._fit(self._rows(X, reset=True))

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """`fit`, then `transform`."""
        if isinstance(rows := self._rows(X, reset=True), Source):
            rows.require_repeatable("fit_transform")
        return self._fit(rows).principal_.scores(rows, self.whiten)

    def _fit(self, rows: Any) -> Self:
        stopping = self._stopping()
        tol = (
            1e-14
            if check_choice(self.svd_solver, "svd_solver", _SOLVERS) in _EXACT_SOLVERS
            else stopping.tol
        )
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

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add a batch of any size. The result is that of `fit` on all batches together."""
        fitted = self.__sklearn_is_fitted__()
        rows = self._rows(X, reset=not fitted, adding=True)
        source = rows if isinstance(rows, Source) else sparse_source(rows, "X")
        if (wanted := self._wanted()) is not None:
            check_rank(wanted, self.n_features_in_, "n_components")
        batch, example = source_spread(source), source.result(np.empty(0))
        if fitted:
            earlier, example = vars(self).get("_batches") or (
                as_spread(self._found()),
                self._found().axes[:0, 0],
            )
            if earlier is None:
                raise InputError(
                    "fit kept only the leading axes of this wide table: give all rows to partial_fit"
                )
            batch = earlier.merged(batch)
        self._batches: tuple[Spread, Array] = batch, example
        self._forget()
        return self

    def _forget(self) -> None:
        for name in ("principal_", *_ATTRIBUTES):
            self.__dict__.pop(name, None)

    def _found(self) -> Principal:
        """The fit as it was found. Batches are solved when first needed, so that each costs only its own rows."""
        if "principal_" not in vars(self):
            if "_batches" not in vars(self):
                raise NotFittedError("this PCA is not fitted: call fit first")
            spread, example = self._batches
            found = of_spread(
                spread,
                self._wanted(),
                numpy_dtype(example),
                self._stopping(),
                whole=True,
            )
            self.principal_ = self._reviewed(
                replace(found, axes=like(found.axes, example))
            )
        return vars(self)["principal_"]

    @property
    def principal_(self) -> Principal:
        """The fit, with any changes that were made to the attributes."""
        return with_edits(self._found(), self.__dict__)

    @principal_.setter
    def principal_(self, found: Principal) -> None:
        self.__dict__["principal_"] = found

    def _wanted(self) -> int | float | None:
        check_flag(self.whiten, "whiten")
        wanted = self.n_components
        return (
            None
            if wanted is None or wanted == "mle"
            else check_rank(wanted, None, "n_components")
        )

    def _reviewed(self, found: Principal) -> Principal:
        if self.n_components == "mle":
            found = found.leading(gaussian.likeliest_rank(found))
        if self.whiten and (
            null := len(found.axes) - np.count_nonzero(found.singular_values)
        ):
            message = f"the last {null} of {len(found.axes)} components have no variance: their whitened scores are zero"
            warnings.warn(message, AccuracyWarning, stacklevel=4)
        return found

    def transform(self, X: Any) -> Array:
        """The coordinates of each row along the axes."""
        return self.principal_.scores(self._rows(X, reset=False), self.whiten)

    def inverse_transform(self, X: Any) -> Array:
        """The rows that have these coordinates."""
        return self.principal_.rows(self._scores(X), self.whiten)

    def score_samples(self, X: Any) -> Array:
        """The log-density of each row under probabilistic PCA."""
        found, rows = self.principal_, self._rows(X, reset=False)
        return gaussian.log_densities(
            found, rows if isinstance(rows, Source) else sparse_source(rows, "X")
        )

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def to_pandas(self) -> Any:
        """`components_` as a DataFrame, with the labels of the fitted columns."""
        return as_frame(
            self.principal_.axes,
            Labels(self.get_feature_names_out()),
            *fitted_labels(self),
        )

    def get_covariance(self) -> Array:
        """The covariance matrix of probabilistic PCA."""
        return gaussian.covariance_power(self.principal_, 1)

    def get_precision(self) -> Array:
        """The inverse of `get_covariance`, or its pseudoinverse."""
        return gaussian.covariance_power(self.principal_, -1)

    def __sklearn_is_fitted__(self) -> bool:
        return "principal_" in vars(self) or "_batches" in vars(self)

    # Copies, made when first read, which the user may then change or replace.
    components_ = cached_property(lambda self: self._found().axes * 1)
    mean_ = cached_property(lambda self: self._found().typed(self._found().mean))
    singular_values_ = cached_property(
        lambda self: self._found().typed(self._found().singular_values)
    )
    explained_variance_ = cached_property(
        lambda self: self._found().typed(self._found().variances)
    )
    explained_variance_ratio_ = cached_property(
        lambda self: self._found().typed(self._found().shares)
    )
    noise_variance_ = cached_property(
        lambda self: gaussian.noise_variance(self._found())
    )
    n_components_ = cached_property(lambda self: len(self._found().axes))
    n_samples_ = cached_property(lambda self: self._found().count)
    _n_features_out = property(lambda self: len(self.principal_.axes))
    n_samples_seen_ = property(lambda self: self._found().count)
    n_iter_ = property(lambda self: self._found().n_iter)
    rank_ = property(
        lambda self: int(np.count_nonzero(self.principal_.singular_values))
    )
    residual_ = property(lambda self: self._found().residual)
    ties_ = property(lambda self: self._found().ties)


_ATTRIBUTES = [
    name for name, value in vars(PCA).items() if isinstance(value, cached_property)
]
