"""The common SVD as a scikit-learn transformer."""

import math
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, overload
from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from commonsvd.basis.csvd.decomposition import energy_sums, solve_sums
from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.options import (
    NormalizeOption,
    PowerOption,
    RankOption,
    Recipe,
    Side,
    WhitenOption,
)
from commonsvd.basis.model.passes import accumulate
from commonsvd.basis.model.preparation import Preparation, prepare
from commonsvd.basis.model.reading import SIDE_NAMES, read_set
from commonsvd.basis.model.scatter import Scatter
from commonsvd.basis.model.whitening import given_roots, matched_covariances
from commonsvd.basis.refine.fitting import fit_and_refine
from commonsvd.engine.checks import as_array, as_native_array, as_numbers
from commonsvd.engine.labels.matching import Expected
from commonsvd.engine.sources.matrix_sets import matrix_source
from commonsvd.engine.sources.source import Source
from commonsvd.errors import InputError
from commonsvd.estimators.fingerprints import are_different, fingerprint
from commonsvd.estimators.fitted_labels import fitted_labels, in_output_order
from commonsvd.estimators.sets import SetTransformer, as_set, is_table
from commonsvd.kernels.arrays import Array, double, is_complex
from commonsvd.types import Data, FloatArray, TensorT

if TYPE_CHECKING:
    from commonsvd.basis.model.judging.residuals import Residuals
    from commonsvd.basis.model.judging.stability import Stability
    from commonsvd.basis.refine.objectives import ObjectiveOption

_FINGERPRINT = " fingerprint"  # the ending of such keys in `summed_with_`


class CommonSVD(SetTransformer, BaseEstimator):
    """Learns a common basis, and turns each matrix into a row of its coefficients.

    Results and fitted attributes are tensors if the input is one.

    Parameters
    ----------
    rank, p, q, normalize, center, whiten, symmetric, side, robust
        As for `csvd`.
    refine : str or Objective, optional
        An objective of `refine`, such as "l4", to optimise directly after the common
        SVD.
    shape : (int, int), optional
        (n, m), if the input is a table with one flattened matrix in each row.
    flatten : bool, default True
        Give coefficients as rows, as a pipeline needs. False gives matrices. Those of
        unequal shapes always come as a list.

    Attributes
    ----------
    basis_ : Basis
        The fitted basis.
    U_, V_ : ndarray of shape (n, r) and (m, s)
        Its vectors. `left_values_` and `right_values_` are its attributes too.
    error_ : float or None
        The relative error of the fitted set's reconstruction.
    outliers_ : list of int or None
        The positions of the matrices that `robust=True` left out.
    axis_labels_ : tuple
        The `Labels` of the matrices' rows and columns, or of a table's columns, if
        they had any.
    n_samples_seen_ : int
        The number of matrices so far.
    free_length_ : int or None
        With one side, the length of the other, if all fitted matrices agreed in it.

    Examples
    --------
    >>> import commonsvd as cs, numpy as np
    >>> A = np.random.default_rng(0).normal(size=(100, 8, 6))
    >>> cs.CommonSVD(rank=(3, 2)).fit_transform(A).shape
    (100, 6)
    """

    n_samples_seen_: int
    sums_: Scatter | None  # None after a fit to which no batch can be added
    summed_with_: dict[str, Any]

    free_length_: int | None = None

    _stored = (
        "basis_",
        "n_samples_seen_",
        "sums_",
        "summed_with_",
        "axis_labels_",
        "free_length_",
    )
    _fit_only = ("p", "normalize", "whiten", "refine")

    def __init__(
        self,
        rank: RankOption = None,
        *,
        p: PowerOption = 1.0,
        q: float = 1.0,
        normalize: NormalizeOption = None,
        center: bool = False,
        whiten: WhitenOption = False,
        symmetric: bool = False,
        side: Side = "both",
        robust: bool = False,
        refine: "ObjectiveOption | None" = None,
        shape: tuple[int, int] | None = None,
        flatten: bool = True,
    ) -> None:
        self.rank = rank
        self.p = p
        self.q = q
        self.normalize = normalize
        self.center = center
        self.whiten = whiten
        self.symmetric = symmetric
        self.side = side
        self.robust = robust
        self.refine = refine
        self.shape = shape
        self.flatten = flatten

    def fit(
        self, X: Data, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn the basis of a set, forgetting earlier batches.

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
        recipe = self._recipe(_shared_side(source))
        self.basis_, self.sums_ = fit_and_refine(source, recipe, self.refine)
        self.free_length_ = _free_length(source, recipe)
        self.summed_with_ = self._summing_options()
        self.n_samples_seen_ = source.length or 0
        return self

    def partial_fit(
        self, X: Data, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add a batch. The basis is that of all batches together.

        They are not read again, so ties are reported and not resolved, and the energy
        kept is known by a lower bound.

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
            If an option needs the whole set at once or has changed since the earlier
            batches, or the matrices have another shape than theirs.
        """
        is_first = not hasattr(self, "sums_")
        source = self._read(X, self.shape, reset=is_first, adding=True)
        earlier = None if is_first else self.sums_
        side = _shared_side(source)
        if earlier and side is None and self._leaves_a_side:
            side = earlier.only_side
        recipe = self._recipe(side)
        source = source.weighted(sample_weight, "sample_weight")
        recipe.check(source.item_shape)
        self._require_one_pass(recipe)
        if earlier:
            _require_same_shape(earlier, source, recipe)
        self._require_same_options()
        if earlier:
            energy_sums(earlier, recipe)  # refuses now, while the model is still whole

        seen = getattr(self, "n_samples_seen_", 0)
        preparation = prepare(source, recipe, last_pass=True)
        batch = accumulate(source, recipe, preparation, with_plain=True)
        batch = batch.renumbered(seen)
        self.sums_ = earlier + batch if earlier else batch
        # After the work, because a function may keep a count or a cache.
        self.summed_with_ = self._summing_options()
        self.n_samples_seen_ = seen + (source.length or 0)
        free_length = _free_length(source, recipe)
        agrees = is_first or free_length == self.free_length_
        self.free_length_ = free_length if agrees else None
        if self.sums_.dtype.kind == "c":  # if only from an earlier batch
            source = source.promoted(np.complex64)
        self._example = source.result([])
        self.__dict__.pop("basis_", None)
        return self

    def _require_one_pass(self, recipe: Recipe) -> None:
        """Refuse a batch if anything needs the whole set at once."""
        if recipe.second_pass:
            reason = recipe.second_pass
        elif self.refine:
            reason = "refine"
        elif hasattr(self, "sums_") and self.sums_ is None:
            reason = "The fitted model"
        else:
            return
        raise InputError(
            f"{reason} needs the whole set at once: use fit, not partial_fit"
        )

    @cached_property
    def basis_(self) -> Basis[FloatArray]:
        # Solved when first needed: an early batch alone may define no basis.
        sums = getattr(self, "sums_", None)
        if sums is None:
            raise NotFittedError("this CommonSVD is not fitted: call fit first")
        recipe = self._recipe(sums.only_side)
        shape: Any = tuple(length or self.free_length_ for length in sums.shape)
        roots = given_roots(recipe.whiten, shape, sums.dtype.kind == "c")
        preparation = replace(Preparation.whitening_by(roots), widen=True)
        basis = solve_sums(sums, recipe, preparation, self._example)
        return basis.with_labels(fitted_labels(self))

    @overload
    def transform(self, X: TensorT) -> TensorT: ...
    @overload
    def transform(self, X: Data) -> FloatArray: ...
    def transform(self, X: Any) -> Array:
        """The coefficients of each matrix.

        Parameters
        ----------
        X : array_like of shape (K, n, m), or (K, n·m) with `shape`
            Matrices of the fitted shape.

        Returns
        -------
        ndarray of shape (K, r·s), or (K, r, s) without `flatten`

        Raises
        ------
        InputError
            If the matrices have another shape or other labels than the fitted ones.
        """
        basis = self.basis_
        source = self._read(X, self.shape, reset=False)
        return self._as_output(basis.transform(source))

    @overload
    def inverse_transform(self, X: TensorT) -> TensorT: ...
    @overload
    def inverse_transform(self, X: Data) -> FloatArray: ...
    def inverse_transform(self, X: Any) -> Array:
        """The matrices with these coefficients.

        Parameters
        ----------
        X : array_like of shape (K, r·s) or (K, r, s)
            Coefficients, as from `transform`.

        Returns
        -------
        ndarray of shape (K, n, m), or (K, n·m) with `shape`
        """
        basis = self.basis_
        coefficients: Any
        if 0 in basis.rank:
            coefficients = as_numbers(X, "X").reshape(np.shape(X)[0], *basis.rank)
        elif not is_table(X):
            coefficients = X
        elif basis.side == "both" and not is_complex(basis.U):
            coefficients = as_set(in_output_order(X, self), basis.rank)
        else:
            rows = as_native_array(in_output_order(X, self), "X")
            coefficients = _unflattened(rows, basis.rank)
        return self._as_input(basis.inverse_transform(coefficients))

    def residuals(self, X: Data) -> "Residuals":
        """‖A − its reconstruction‖ for each matrix, with the outliers named.

        Parameters
        ----------
        X : array_like of shape (K, n, m), or (K, n·m) with `shape`
            Matrices of the fitted shape.

        Returns
        -------
        Residuals of shape (K,)
            As from `Basis.residuals`.
        """
        return self.basis_.residuals(self._read(X, self.shape, reset=False))

    def stability(
        self, X: Data, sample_weight: ArrayLike | None = None, **options: Any
    ) -> "Stability":
        """How far each vector moves when the set is resampled.

        Parameters
        ----------
        X, sample_weight
            As they were given to `fit`.
        **options
            `n_resamples` and `random_state`, as for `Basis.stability`.

        Returns
        -------
        Stability
        """
        basis = self.basis_
        source = self._read(X, self.shape, reset=False)
        own: dict[str, Any] = {
            "p": self.p,
            "normalize": self.normalize,
            "objective": self.refine,
        }
        return basis.stability(source, sample_weight, **own, **options)

    @property
    def error_(self) -> float | None:
        return self.basis_.error

    @property
    def outliers_(self) -> list[int] | None:
        return self.basis_.outliers

    @property
    def U_(self) -> FloatArray:
        return self.basis_.U

    @property
    def V_(self) -> FloatArray:
        return self.basis_.V

    @property
    def left_values_(self) -> FloatArray:
        return self.basis_.left_values

    @property
    def right_values_(self) -> FloatArray:
        return self.basis_.right_values

    @property
    def _coefficient_shape(self) -> tuple[int, int]:
        rows, columns = (
            self.free_length_ if rank is None else rank for rank in self.basis_.rank
        )
        if rows is None or columns is None:
            raise InputError(
                "the matrices differ in shape, so their coefficients make no table"
            )
        return rows, columns

    @property
    def _leaves_a_side(self) -> bool:
        """Whether the rank lets the set decide if there is one side or two."""
        has_none = isinstance(self.rank, tuple | list) and None in self.rank
        return has_none and self.side == "both"

    def _set_source(self, X: Any, expected: Expected, fitting: bool) -> Source:
        if fitting:
            recipe = replace(self._recipe(), whiten=self.whiten)
            source, _ = read_set(X, recipe, "X", expected)
            return source
        recipe = replace(self._recipe(), side=self.basis_.side)
        square = self.symmetric is True or self.whiten is True
        return matrix_source(
            X, "X", expected=expected, square=square, side=recipe.shared_side
        )

    def _recipe(self, side: int | None = None) -> Recipe:
        """`side` is the one that the set or the earlier batches have decided on."""
        return Recipe(
            p=self.p,
            q=self.q,
            rank=self.rank,
            normalize=self.normalize,
            center=self.center,
            whiten=matched_covariances(self.whiten, fitted_labels(self)),
            symmetric=self.symmetric,
            side=self.side if side is None else SIDE_NAMES[side],
            robust=self.robust,
        )

    def _summing_options(self) -> dict[str, Any]:
        """The options that all batches must share, in a form that a file can keep."""
        options = {key: getattr(self, key) for key in ("p", "q", "normalize", "center")}
        covariances = self.whiten if isinstance(self.whiten, tuple | list) else ()
        options["whiten"] = [_checksum(matrix) for matrix in covariances]
        for key in ("p", "normalize"):
            function = options[key]
            if callable(function):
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
                name = key.removesuffix(_FINGERPRINT)
                what = f"{name} has changed, or a value that it uses has,"
            else:
                changed = earlier != options.get(key)
                what = f"{key} has changed"
            if changed:
                raise InputError(
                    f"{what} since the earlier batches: call fit to start again"
                )


def _shared_side(source: Source) -> int | None:
    return None if source.free_axis is None else 1 - source.free_axis


def _free_length(source: Source, recipe: Recipe) -> int | None:
    if recipe.only_side is None or source.free_axis is not None:
        return None
    return source.item_shape[1 - recipe.only_side]


def _require_same_shape(earlier: Scatter, source: Source, recipe: Recipe) -> None:
    if earlier.only_side != recipe.only_side:
        raise InputError(
            "side has changed since the earlier batches: call fit to start again"
        )
    sides = zip(earlier.shape, source.item_shape, strict=True)
    if any(before not in (None, now) for before, now in sides):
        raise InputError(
            f"this batch holds matrices of shape {source.item_shape}, "
            f"and earlier ones had {earlier.shape}"
        )


def _unflattened(rows: Array, rank: tuple[Any, Any]) -> Array:
    """Each row as a matrix of coefficients. A side without vectors takes the rest."""
    known = math.prod(length or 1 for length in rank)
    width = rows.shape[1]
    if width % known or (None not in rank and width != known):
        raise InputError(
            f"X has {width} features, which do not make a matrix of shape {rank}"
        )
    return rows.reshape(len(rows), *(length or width // known for length in rank))


def _checksum(covariance: Any) -> int:
    matrix = as_array(covariance, "whiten", 2, allow_complex=True)
    return crc32(double(matrix).tobytes())
