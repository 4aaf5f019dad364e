"""The common SVD as a scikit-learn transformer."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self
from zlib import crc32

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from commonsvd.basis.csvd.decomposition import energy_sums, solve_sums
from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.options import ArrayFunction, Rank, Recipe
from commonsvd.basis.model.passes import accumulate
from commonsvd.basis.model.preparation import Preparation, prepare
from commonsvd.basis.model.scatter import Scatter
from commonsvd.basis.model.whitening import given_roots, matched_covariances
from commonsvd.basis.refine.fitting import fit_and_refine
from commonsvd.engine.checks import as_array
from commonsvd.errors import InputError
from commonsvd.estimators.fingerprints import are_different, fingerprint
from commonsvd.estimators.fitted_labels import fitted_labels, in_output_order
from commonsvd.estimators.sets import SetTransformer, as_set
from commonsvd.kernels.arrays import Array

_FINGERPRINT = " fingerprint"


class CommonSVD(SetTransformer, BaseEstimator):
    """Learns a common basis, and turns each matrix into a row of its coefficients.

    Args:
        rank, p, q, normalize, center, whiten, symmetric: As for `csvd`.
        refine: An objective of `refine`, such as "l4", to optimise directly after the common SVD.
        shape: (n, m), if the input is a table with one flattened matrix in each row.
        flatten: Give coefficients as rows, as a pipeline needs. False gives matrices.

    Attributes:
        basis_: The fitted `Basis`. `U_`, `V_`, `left_values_` and `right_values_` are its attributes.
        axis_labels_: The `Labels` of the matrices' rows and columns, or of a table's columns, if they had any.
        n_samples_seen_: The number of matrices so far.

    Example:
        >>> import commonsvd as cs, numpy as np
        >>> A = np.random.default_rng(0).normal(size=(100, 8, 6))
        >>> cs.CommonSVD(rank=(3, 2)).fit_transform(A).shape
        (100, 6)
    """

    _stored = ("basis_", "n_samples_seen_", "sums_", "summed_with_", "axis_labels_")
    _fit_only = ("p", "normalize", "whiten", "refine")

    def __init__(
        self,
        rank: Rank = None,
        *,
        p: float | str | ArrayFunction = 1.0,
        q: float = 1.0,
        normalize: str | ArrayFunction | None = None,
        center: bool = False,
        whiten: Any = False,
        symmetric: bool = False,
        refine: Any = None,
        shape: tuple[int, int] | None = None,
        flatten: bool = True,
    ) -> None:
        self.rank, self.p, self.q, self.normalize = rank, p, q, normalize
        self.center, self.whiten, self.symmetric = center, whiten, symmetric
        self.refine, self.shape, self.flatten = refine, shape, flatten

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the basis of a set, forgetting earlier batches."""
        source = self._read(X, self.shape, reset=True).weighted(
            sample_weight, "sample_weight"
        )
        self.basis_, self.sums_ = fit_and_refine(source, self._recipe(), self.refine)
        self.summed_with_ = self._summing_options()
        self.n_samples_seen_ = source.length or 0
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch. The basis is that of all batches together.

        They are not read again, so ties are reported and not resolved, and the energy kept is known by a lower bound.
        """
        source = self._read(
            X, self.shape, reset=not hasattr(self, "sums_"), adding=True
        )
        recipe = self._recipe()
        source = source.weighted(sample_weight, "sample_weight")
        recipe.check(source.item_shape)
        earlier: Scatter | None = getattr(self, "sums_", None)
        fitted_whole = earlier is None and hasattr(self, "sums_")
        if (
            reason := recipe.second_pass
            or (self.refine and "refine")
            or (fitted_whole and "The fitted model")
        ):
            raise InputError(
                f"{reason} needs the whole set at once: use fit, not partial_fit"
            )
        if (
            earlier
            and (shape := (len(earlier.left), len(earlier.right))) != source.item_shape
        ):
            raise InputError(
                f"this batch holds matrices of shape {source.item_shape}, and earlier ones had {shape}"
            )
        self._require_same_options()
        if earlier:
            energy_sums(earlier, recipe)  # refuses now, while the model is still whole
        seen = getattr(self, "n_samples_seen_", 0)
        preparation = prepare(source, recipe, last_pass=True)
        batch = accumulate(source, recipe, preparation, with_plain=True).renumbered(
            seen
        )
        self.sums_ = earlier + batch if earlier else batch
        self.summed_with_ = (
            self._summing_options()
        )  # after the work, because a function may keep a count or a cache
        self.n_samples_seen_ = seen + (source.length or 0)
        self._example = source.result([])
        self.__dict__.pop("basis_", None)
        return self

    @cached_property
    def basis_(self) -> Basis:
        # Solved when first needed: an early batch alone may define no basis.
        if getattr(self, "sums_", None) is None or self.sums_ is None:
            raise NotFittedError("this CommonSVD is not fitted: call fit first")
        shape = len(self.sums_.left), len(self.sums_.right)
        recipe = self._recipe()
        preparation = replace(
            Preparation.whitening_by(given_roots(recipe.whiten, shape)), widen=True
        )
        return solve_sums(self.sums_, recipe, preparation, self._example).with_labels(
            fitted_labels(self)
        )

    def transform(self, X: Any) -> Array:
        """The coefficients of each matrix."""
        return self._as_output(
            self.basis_.transform(self._read(X, self.shape, reset=False))
        )

    def inverse_transform(self, X: Any) -> Array:
        """The matrices with these coefficients: rows if the input is a table."""
        return self._as_input(
            self.basis_.inverse_transform(
                as_set(in_output_order(X, self), self.basis_.rank)
            )
        )

    @property
    def _coefficient_shape(self) -> tuple[int, int]:
        return self.basis_.rank

    @property
    def _is_square(self) -> bool:
        return self.symmetric is True or self.whiten is True

    U_ = property(lambda self: self.basis_.U)
    V_ = property(lambda self: self.basis_.V)
    left_values_ = property(lambda self: self.basis_.left_values)
    right_values_ = property(lambda self: self.basis_.right_values)

    def _recipe(self) -> Recipe:
        whiten = matched_covariances(self.whiten, fitted_labels(self))
        return Recipe(
            self.p,
            self.q,
            self.rank,
            self.normalize,
            self.center,
            whiten,
            self.symmetric,
        )

    def _summing_options(self) -> dict[str, Any]:
        """The options that all batches must share, in a form that a file can keep."""
        options = {key: getattr(self, key) for key in ("p", "q", "normalize", "center")}
        pair = self.whiten if isinstance(self.whiten, tuple | list) else ()
        options["whiten"] = [
            crc32(as_array(matrix, "whiten", 2).astype(float).tobytes())
            for matrix in pair
        ]
        for key in ("p", "normalize"):
            if callable(function := options[key]):
                options[key] = getattr(function, "__name__", "a function")
                options[key + _FINGERPRINT] = fingerprint(function)
        return options

    def _require_same_options(self) -> None:
        if not hasattr(self, "summed_with_"):
            return
        options = self._summing_options()
        for key, earlier in self.summed_with_.items():
            if key.endswith(_FINGERPRINT) and key in options:
                changed = are_different(str(earlier), options[key])
                what = f"{key.removesuffix(_FINGERPRINT)} has changed, or a value that it uses has,"
            else:
                changed = earlier != options.get(key)
                what = f"{key} has changed"
            if changed:
                raise InputError(
                    f"{what} since the earlier batches: call fit to start again"
                )
