"""The result of a PCA."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from commonsvd.engine.sources.source import Source
from commonsvd.engine.sources.sparse import sparse_source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import (
    Array,
    double,
    is_complex,
    like,
    namespace,
    numpy_dtype,
    real_dtype,
    to_numpy,
)
from commonsvd.linalg.pca.projection import Projection, rebuilt
from commonsvd.linalg.products.dense import adjoint, epsilon, length
from commonsvd.linalg.products.ties import equal_runs

# Values further apart are told apart, whatever their cautious bound. It is twice the
# default tolerance.
_WIDEST_TIE = 2e-6

# Taking off a mean of up to this many deviations after projecting costs under a digit.
_NEAR_MEAN = 8


@dataclass(eq=False)
class Principal:
    """The result of a PCA.

    Only `axes` has the input's dtype and device. The rest is in double precision, on
    the host.

    Attributes
    ----------
    mean : ndarray of shape (columns,)
        The mean row.
    axes : array or tensor of shape (components, columns)
        Orthonormal rows, by falling variance.
    singular_values : ndarray of shape (components,)
        Those of the centred rows; exactly zero for a component that is only rounding.
    norm : float
        The Frobenius norm of the centred rows.
    count : int
        The number of rows.
    freedom : float
        What sums of squares are divided by: `count` − 1, or its counterpart for
        unequal weights.
    residual : float
        A bound on the relative error of the singular values.
    remainder : ndarray of shape (others, columns) or None
        The other axes times their singular values, where they are known. More rows can
        then be added.
    n_iter : int
        Products with a block of vectors; one where the matrix was factorised directly.
    following : float or None
        The singular value after the last, where it is known.
    rest : float or None
        The Frobenius norm of what the axes leave out, where it was measured.
    route : str
        Which route ran: "lapack", "gram", "qr" or "lanczos", followed by ", deflated"
        and ", redone in float64" where they apply. It is "unknown" in a model that was
        stored without it.
    scale : ndarray of shape (columns,) or None
        What the centred columns are divided by. All but `mean` is in these units.
    used : ndarray of bool, or None
        Which of the table's columns the other fields describe, if some had no values.
    rotation : ndarray of shape (components, components) or None
        The orthogonal matrix that turns the whitened scores into those that are shown.
    left_out : ndarray of shape (others,) or None
        The other singular values, if they were found but `remainder` is not kept.
    rest_shape : (float, float) or None
        If neither is known: the sums of the squares and of the cubes of the other
        variances' shares in their total, as estimated from a sample of the rows.
    weighting : (float, float, bool) or None
        Of any sample weights: their sum, their norm, and whether all were whole.
    """

    mean: np.ndarray
    axes: Array
    singular_values: np.ndarray
    norm: float
    count: int
    freedom: float
    residual: float = 0.0
    remainder: np.ndarray | None = None
    n_iter: int = 1
    following: float | None = None
    rest: float | None = None
    route: str = "unknown"
    scale: np.ndarray | None = None
    used: np.ndarray | None = None
    rotation: np.ndarray | None = None
    left_out: np.ndarray | None = None
    rest_shape: tuple[float, float] | None = None
    weighting: tuple[float, float, bool] | None = None

    @property
    def spectrum(self) -> np.ndarray | None:
        """All the singular values, if they are known."""
        others = self.left_out
        if self.remainder is not None:
            others = np.hypot.reduce(np.abs(self.remainder), axis=1)
        return None if others is None else np.append(self.singular_values, others)

    @property
    def units(self) -> np.ndarray:
        """`scale`, or ones."""
        return np.ones(len(self.mean)) if self.scale is None else self.scale

    @property
    def shown(self) -> "Principal":
        """The components as the user sees them: rotated, and over all the columns.

        Rotated axes have length one, but are not orthogonal. A column without values
        has a mean and a scale of NaN, and no weight in any axis.
        """
        shown = self
        if self.rotation is not None:
            values, mixes = self._rotated()
            axes = like(mixes, self.axes) @ self.axes
            shown = replace(self, axes=axes, singular_values=values, rotation=None)
        if self.used is None:
            return shown
        mean = self.over_all_columns(self.mean, np.nan)
        axes = self.over_all_columns(shown.axes, 0)
        shown = replace(shown, mean=mean, axes=axes, used=None)
        if self.scale is not None:
            shown.scale = self.over_all_columns(self.scale, np.nan)
        return shown

    def over_all_columns(self, values: Array, fill: float) -> Array:
        """Values for the used columns, with `fill` for the others."""
        if self.used is None:
            return values
        padding = like(np.full((*values.shape[:-1], 1), fill), values)
        places = np.where(self.used, self.used.cumsum() - 1, len(self.mean))
        padded = namespace(values).concat([values, padding], axis=-1)
        return padded[..., like(places, values, np.int64)]

    @property
    def loadings(self) -> Array:
        """The shown axes as columns, each times its deviation."""
        shown = self.shown
        return shown.axes.mT * shown.typed(shown.deviations)

    @property
    def whitening(self) -> np.ndarray:
        """The factor that gives each score unit variance, or zero if it has none."""
        factors = np.zeros(len(self.axes))
        return np.divide(1, self.deviations, out=factors, where=self.deviations > 0)

    @property
    def deviations(self) -> np.ndarray:
        """The standard deviation along each axis."""
        return self.singular_values / math.sqrt(self.freedom or 1)

    @property
    def variances(self) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.deviations**2

    @property
    def shares(self) -> np.ndarray:
        """Each component's share of the total variance."""
        return (self.singular_values / (self.norm or 1)) ** 2

    @property
    def ties(self) -> list[tuple[int, int]]:
        """Ranges (start, stop) of components with one variance.

        Their axes are an arbitrary basis of their span. A range that ends beyond the
        last component says that one left out has the same variance.
        """
        values = np.append(self.singular_values, self.following or 0)
        values = values[values > 0]
        # Across a smaller gap, the axes would keep under a third of their digits.
        of_rounding = epsilon(numpy_dtype(self.axes)) ** (2 / 3)
        of_iteration = min(2 * self.residual, _WIDEST_TIE)
        return equal_runs(values, max(of_rounding, of_iteration) * values[:-1])

    def scores(self, rows: Source | Any, whiten: bool = False) -> Array:
        """The coordinates of a source's flattened items, or of checked CSR rows.

        They must have only the used columns.
        """
        if is_complex(self.axes):
            rows = rows if isinstance(rows, Source) else sparse_source(rows, "X")
            rows = rows.promoted(np.complex64)
        return self._projection(whiten).scores(rows)

    def rows(self, scores: Source, whiten: bool = False) -> Array:
        """The rows that have these coordinates."""
        if is_complex(self.axes):
            scores = scores.promoted(np.complex64)
        shown = self.shown
        patterns = shown.axes
        if shown.scale is not None:
            patterns = patterns * like(shown.scale, patterns)
        factors = shown.deviations if whiten else None
        return rebuilt(scores, factors, patterns, shown.mean)

    def leading(self, count: int) -> "Principal":
        """The first `count` components."""
        kept = replace(
            self, axes=self.axes[:count], singular_values=self.singular_values[:count]
        )
        dropped = self.singular_values[count:]
        if self.remainder is not None:
            dropped_rows = dropped[:, None] * to_numpy(self.axes[count:])
            kept.remainder = np.concatenate([dropped_rows, self.remainder])
        if self.left_out is not None:
            kept.left_out = np.concatenate([dropped, self.left_out])
        if len(dropped):
            kept.following = float(dropped[0])
            if self.rest is not None:
                kept.rest = math.hypot(self.rest, length(dropped))
        return kept

    def without_remainder(self) -> "Principal":
        """With only the sizes of the components left out, and not their axes."""
        spectrum = self.spectrum
        if spectrum is None:
            return self
        left_out = spectrum[len(self.axes) :]
        rest = length(np.append(left_out, 0))
        return replace(self, remainder=None, left_out=left_out, rest=rest)

    def times(self, factor: float) -> "Principal":
        """With the centred rows so many times as large."""
        names = (
            "singular_values",
            "norm",
            "remainder",
            "following",
            "rest",
            "left_out",
        )
        known = {name: getattr(self, name) for name in names}
        sizes = {name: v * factor for name, v in known.items() if v is not None}
        return replace(self, **sizes)

    def typed(self, values: Any) -> Array:
        """Numbers in the precision and on the device of the axes."""
        dtype = numpy_dtype(self.axes)
        if not np.iscomplexobj(values):
            dtype = real_dtype(dtype)
        with np.errstate(over="ignore"):
            return like(np.asarray(values).astype(dtype), self.axes, dtype)

    def require_real(self, what: str) -> None:
        if is_complex(self.axes):
            raise InputError(
                f"{what} needs real rows, and these are complex: leave it out, or "
                "fit np.hstack([X.real, X.imag])"
            )

    def _rotated(self) -> tuple[np.ndarray, np.ndarray]:
        """The rotated components' norms, and their axes as mixes of the principal."""
        assert self.rotation is not None
        mixes = self.rotation.T * self.singular_values
        norms = np.hypot.reduce(mixes, axis=1)
        unmoved = self.rotation.T.copy()  # for components without variance
        has_variance = norms[:, None] > 0
        return norms, np.divide(mixes, norms[:, None], out=unmoved, where=has_variance)

    def _projection(self, whiten: bool) -> Projection:
        weights = adjoint(self.axes)
        offsets = self.mean
        if self.scale is not None:
            weights = double(weights) / like(self.scale[:, None], weights, np.float64)
            offsets = offsets / self.scale
        least = self.deviations[-1:]
        is_far = bool((np.abs(offsets).max() / _NEAR_MEAN > least).any())
        if not whiten and self.rotation is None:
            return Projection(self.mean, weights, is_far)

        mixing = self.rotation
        if mixing is not None and not whiten:
            norms, _ = self._rotated()
            mixing = mixing * (norms / math.sqrt(self.freedom or 1))
        return Projection(self.mean, weights, is_far, self.whitening, mixing)
