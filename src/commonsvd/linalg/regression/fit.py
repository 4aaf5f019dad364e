"""What `lstsq` returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from commonsvd.engine.checks import as_array, check_positive, computed
from commonsvd.engine.labels.axis import Labels
from commonsvd.engine.labels.frames import as_frame
from commonsvd.engine.labels.matching import Expected, matched
from commonsvd.engine.sources.inputs import as_source, is_one_item
from commonsvd.engine.sources.source import Chunk
from commonsvd.engine.sources.sparse import SparseSource
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, like, numpy_dtype, to_numpy
from commonsvd.linalg.lstsq.design import design_rows
from commonsvd.linalg.regression.uncertainty import Uncertainty
from commonsvd.summaries import summary_html, summary_text
from commonsvd.types import ArrayT, Data, FloatArray

T = TypeVar("T")


class _Deferred(Generic[T]):
    """A field that may be given as a function, which runs when it is first read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, instance: Any, value: T | Callable[[], T]) -> None:
        vars(instance)[self.name] = value

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return None  # type: ignore[return-value]
        value = vars(instance)[self.name]
        if callable(value):
            value = vars(instance)[self.name] = value()
        return value


@dataclass(frozen=True, eq=False, repr=False)
class LeastSquares(Generic[ArrayT]):
    """What `lstsq` returns: the coefficients, and their statistics.

    For a stack, every array has the stack's leading axes first.

    Attributes
    ----------
    x : array of shape (n,) or (n, k)
        The solution: a vector, or a column for each right-hand side. An intercept
        comes first.
    residual : scalar, or array of shape (k,)
        ‖b − Ax‖, with the weights, for each right-hand side.
    rank : int or None
        The rank of A with its columns, and if need be its rows, scaled to one size.
        None if a large sparse problem was not filled in.
    left_out : tuple
        The columns that are zero or hold only rounding, and whose coefficients are
        therefore 0: their labels in a data frame, and otherwise their places in x.
    route : str
        What gave x: "lapack" for a small problem; "cholesky", "qr" or, for a wide
        matrix, "svd", each with corrections; "preconditioned" where those fail their
        check; "lsmr" or "sparse-lu" for a large sparse problem; "zero" if every
        column was left out; and "ridge", "total" or "stack".
    condition : float
        The largest singular value of A over the smallest that counts. It is an
        estimate where `rank` is None, and for a stack up to n times too large.
    terms : Labels or None
        The labels of x's rows, if A's columns had any.
    targets : Labels or None
        Those of b's columns.
    intercept : bool
        Whether a column of ones was put before A's.
    ridge : float
        The penalty that was given or chosen.
    penalties, validation_errors : ndarray or None
        If it was chosen: those tried, and the RMS leave-one-out error of each.

    Examples
    --------
    >>> import commonsvd as cs
    >>> fit = cs.lstsq([[0], [1], [2], [3]], [1, 2, 5, 6], intercept=True)
    >>> fit.x.round(3), fit.standard_errors.round(3)
    (array([0.8, 1.8]), array([0.529, 0.283]))
    """

    x: ArrayT
    residual: ArrayT
    rank: Any
    left_out: tuple[Any, ...]
    route: str
    condition: _Deferred[Any] = _Deferred()
    terms: Labels | None = None
    targets: Labels | None = None
    intercept: bool = False
    ridge: float = 0.0
    penalties: FloatArray | None = None
    validation_errors: FloatArray | None = None
    _uncertainty: _Deferred[Uncertainty | None] = _Deferred()

    @property
    def n_columns(self) -> int:
        """How many columns `predict` takes: the terms, less the intercept."""
        return self._columns.shape[-2] - self.intercept

    @property
    def standard_errors(self) -> ArrayT:
        """The standard error of each entry of x.

        It is infinite for a term that dependent columns leave undetermined, and NaN if
        no degree of freedom is left.
        """
        return self._like_x(self._errors())

    @property
    def covariance(self) -> ArrayT:
        """The covariance of x, of shape (n, n), or (k, n, n) for k right-hand sides."""
        roots = self._deviations()[:, None, None] * self._root()
        covariances = roots @ roots.mT
        return self._like_x(covariances[0] if self._is_vector else covariances, False)

    @property
    def t_values(self) -> ArrayT:
        """x over its standard errors."""
        return self._like_x(self._t_values())

    @property
    def p_values(self) -> ArrayT:
        """For each term, the two-sided chance of so large a t if it has no effect."""
        from scipy.special import stdtr

        self._require_unbiased()
        freedom = self._known.freedom[..., None, None]
        return self._like_x(2 * stdtr(freedom, -np.abs(self._t_values())))

    @property
    def degrees_of_freedom(self) -> Any:
        """Those of the residual: the rows of positive weight, less the rank."""
        return self._known.freedom[()]

    @property
    def residual_deviation(self) -> Any:
        """The estimated standard deviation of the noise in a row of weight one."""
        return self._for_each_side(self._deviations())

    @property
    def r_squared(self) -> Any:
        """The share of b's variation that the fit explains.

        That is about b's mean, unless the columns of an ordinary fit can make no
        constant: then it is about zero.
        """
        return self._for_each_side(1 - self._unexplained())

    @property
    def adjusted_r_squared(self) -> Any:
        """R² with each sum of squares over its degrees of freedom."""
        ratio = _quotient(self._known.total_freedom, self._known.freedom)
        return self._for_each_side(1 - self._unexplained() * ratio[..., None])

    def intervals(self, level: float = 0.95) -> ArrayT:
        """Confidence intervals for x, from Student's t.

        Parameters
        ----------
        level : float, default 0.95
            The share of such intervals that hold the true value.

        Returns
        -------
        array of shape (*x.shape, 2)
            The lower and the upper ends.

        Raises
        ------
        InputError
            For a ridge, whose coefficients are biased.
        """
        margins = self._quantile(level)[..., None, None] * self._errors()
        ends = np.stack([self._columns - margins, self._columns + margins], axis=-1)
        return self._like_x(ends[..., 0, :] if self._is_vector else ends, False)

    def predict(self, A: Data) -> Any:
        """The fitted values of new rows.

        Parameters
        ----------
        A : matrix of shape (m, n), or one row
            Without the intercept's column. Labelled columns are matched by name. For
            the fit of a stack, a matrix for each problem, or one for all.

        Returns
        -------
        array of shape (m,) or (m, k)
            A tensor or a Dask array if A is one.
        """
        if self._is_stack:
            rows = as_array(self._matched(A), "A", (2, self._columns.ndim))
            self._check_width(rows.shape[-1])
            fitted = design_rows(rows, None, self.intercept) @ self._columns
            return self._like_x(fitted)
        fitted = self._product(A, self._columns)
        return fitted[..., 0] if self._is_vector else fitted

    def prediction_intervals(
        self, A: Data, level: float = 0.95, *, noise: bool = True
    ) -> FloatArray:
        """Intervals around the fitted values of new rows.

        Parameters
        ----------
        A : matrix of shape (m, n), or one row
            As for `predict`.
        level : float, default 0.95
            The share of such intervals that hold the true value.
        noise : bool, default True
            Whether they are for a new observation of weight one, or for its mean.

        Returns
        -------
        ndarray of shape (m, 2) or (m, k, 2)
            The lower and the upper ends.

        Raises
        ------
        InputError
            For a ridge or a stack.
        """
        quantile = self._quantile(level)
        both = self._product(A, np.hstack([self._root(), self._columns]))
        sides = self._columns.shape[1]
        images, fitted = np.split(to_numpy(computed(both)), [-sides], axis=-1)
        spread = np.sqrt(np.square(images).sum(axis=-1, keepdims=True) + noise)
        margins = quantile * spread * self._deviations()
        ends = np.stack([fitted - margins, fitted + margins], axis=-1)
        return ends[..., 0, :] if self._is_vector else ends

    def to_pandas(self) -> Any:
        """`x` with the labels of the columns of A and of b.

        Returns
        -------
        pandas.Series of shape (n,), or pandas.DataFrame of shape (n, k)
            An axis without labels is numbered from 0.

        Examples
        --------
        >>> import pandas as pd, commonsvd as cs
        >>> A = pd.DataFrame({"one": [1, 1, 1], "time": [0, 1, 2]})
        >>> cs.lstsq(A, [1, 3, 5]).to_pandas().round(6).to_dict()
        {'one': 1.0, 'time': 2.0}
        """
        self._require_one_problem("table")
        return as_frame(self.x, self.terms, self.targets)

    def table(self, level: float = 0.95) -> Any:
        """The terms with their statistics.

        Parameters
        ----------
        level : float, default 0.95
            Of the intervals.

        Returns
        -------
        pandas.DataFrame
            A row for each term, or for each target and term. The columns are `x`,
            `standard_error`, `t`, `p`, `lower` and `upper`; a ridge has the first two.
        """
        import pandas as pd

        columns = term_columns(self, level)
        keys = [key for key in ("target", "term") if key in columns]
        return pd.DataFrame(columns).set_index(keys)

    def __repr__(self) -> str:
        facts = {"x": to_numpy(self.x), **self._facts()}
        return summary_text("Least squares", facts)

    def _repr_html_(self) -> str:
        if self._is_stack:
            return summary_html("Least squares", self._facts())
        if self.rank is None:  # the statistics would take longer than the fit
            return summary_html("Least squares", {"x": self.x, **self._facts()})
        facts = self._facts()
        if self._uncertainty is not None:
            facts["R²"] = to_numpy(self.r_squared)
        return summary_html("Least squares", facts, term_columns(self, 0.95))

    def _facts(self) -> dict[str, Any]:
        return {
            "problems": math.prod(self.rank.shape) if self._is_stack else None,
            "residual": to_numpy(self.residual),
            "rank": self.rank,
            "left_out": ", ".join(map(str, self.left_out)) or None,
            "ridge": self.ridge or None,
            "route": self.route,
        }

    @property
    def _is_stack(self) -> bool:
        return self.route == "stack"

    @property
    def _is_vector(self) -> bool:
        return to_numpy(self.x).ndim == np.ndim(self.rank) + 1

    @property
    def _columns(self) -> np.ndarray:
        """x with an axis for the right-hand sides."""
        x = to_numpy(self.x)
        return x[..., None] if self._is_vector else x

    @property
    def _known(self) -> Uncertainty:
        if self._uncertainty is None:
            raise InputError(
                "a complex fit has no statistics: "
                "fit the real and imaginary parts as rows of one real problem"
            )
        return self._uncertainty

    def _like_x(self, values: np.ndarray, has_sides: bool = True) -> Any:
        if has_sides and self._is_vector:
            values = values[..., 0]
        return like(values, self.x)

    def _for_each_side(self, values: np.ndarray) -> Any:
        return self._like_x(values)[()]

    def _residuals(self) -> np.ndarray:
        return (
            to_numpy(self.residual).astype(float).reshape(self._known.variation.shape)
        )

    def _unexplained(self) -> np.ndarray:
        return _quotient(self._residuals(), self._known.variation) ** 2

    def _deviations(self) -> np.ndarray:
        return _quotient(self._residuals(), np.sqrt(self._known.freedom)[..., None])

    def _errors(self) -> np.ndarray:
        if self._known.unit_errors is None:
            raise InputError(self._why_no_errors())
        unit_errors = self._known.unit_errors[..., None]
        is_determined = np.isfinite(unit_errors)
        errors = (
            np.where(is_determined, unit_errors, 0) * self._deviations()[..., None, :]
        )
        return np.where(is_determined, errors, np.inf)

    def _t_values(self) -> np.ndarray:
        errors = self._errors()
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._columns / errors

    def _root(self) -> np.ndarray:
        self._require_one_problem("covariance")
        if self._known.root is None:
            raise InputError(self._why_no_errors())
        return self._known.root

    def _why_no_errors(self) -> str:
        if self.route == "total":
            return (
                "a total fit has standard errors only for one right-hand side and more "
                "rows than terms: fit each column of b alone"
            )
        if self.ridge:
            return (
                "the ridge of a stack or of so large a matrix has no standard errors: "
                "fit one dense matrix, or leave out ridge"
            )
        return (
            "standard errors need a dense factor of A, which is too large for this "
            "operator or sparse matrix: fit fewer columns, without dependent ones"
        )

    def _quantile(self, level: float) -> np.ndarray:
        from scipy.special import stdtrit

        self._require_unbiased()
        if check_positive(level, "level") >= 1:
            raise InputError(f"level is {level!r}: pass a share below 1, such as 0.95")
        return np.asarray(stdtrit(self._known.freedom, (1 + level) / 2))

    def _require_unbiased(self) -> None:
        if self.ridge:
            raise InputError(
                "a ridge is biased towards zero, so its tests and intervals would not "
                "hold their level: fit without ridge"
            )

    def _require_one_problem(self, what: str) -> None:
        if self._is_stack:
            raise InputError(
                f"this is the fit of a stack, which has no {what}: fit one matrix of it"
            )

    def _matched(self, A: Any) -> Any:
        return matched(A, "A", Expected((column_labels(self),), "the fit"))

    def _check_width(self, width: int) -> None:
        if width != self.n_columns:
            raise InputError(
                f"A has {width} columns and the fit takes {self.n_columns}: "
                "pass those that it was fitted on"
            )

    def _product(self, A: Any, block: np.ndarray) -> Array:
        """New rows, with the intercept's column, times a block."""
        A = self._matched(A)
        if is_one_item(A, 1):
            return self._product(as_array(A, "A", 1, allow_complex=True)[None], block)[
                0
            ]
        source = as_source(A, "A", 2, allow_complex=True, allow_sparse=True)
        self._check_width(source.item_shape[0])
        offset = block[0] if self.intercept else np.zeros_like(block[0])
        slopes = block[int(self.intercept) :]
        dtype = np.result_type(source.dtype, numpy_dtype(self.x))
        if isinstance(source, SparseSource):
            return (source.rows @ slopes + offset).astype(dtype)
        wide = np.result_type(dtype, np.float64)

        def of_chunk(chunk: Chunk) -> Array:
            rows = like(chunk.values, chunk.values, wide)
            return rows @ like(slopes, rows) + like(offset, rows)

        return source.map(of_chunk, (block.shape[1],), dtype=dtype)


def _quotient(dividend: np.ndarray, divisor: np.ndarray) -> np.ndarray:
    """NaN where the divisor is zero."""
    return dividend / np.where(divisor > 0, divisor, np.nan)


def column_labels(fit: LeastSquares) -> Labels | None:
    """The labels of the columns that a fit takes: its terms, less the intercept."""
    if fit.terms is None or not fit.intercept:
        return fit.terms
    names = fit.terms.taken(slice(1, None))
    return Labels(names.values, names.title, fit.terms.counted_from)


def term_columns(fit: LeastSquares, level: float) -> dict[str, Any]:
    """The columns of `fit.table`, as far as the fit has them, without pandas."""
    fit._require_one_problem("table")
    count, sides = fit._columns.shape
    names: dict[str, Any] = {}
    if not fit._is_vector:
        targets = fit.targets or range(sides)
        names["target"] = [target for target in targets for _ in range(count)]
    unnamed = ["intercept"] * fit.intercept + list(range(count - fit.intercept))
    names["term"] = list(fit.terms or unnamed) * sides

    numbers = term_numbers(fit, level)
    return names | {key: to_numpy(value).T.ravel() for key, value in numbers.items()}


def term_numbers(fit: LeastSquares, level: float) -> dict[str, Any]:
    """x, and those of its statistics that the fit has, each in the shape of x."""
    numbers: dict[str, Any] = {"x": fit.x}
    if fit._uncertainty is not None and fit._uncertainty.unit_errors is not None:
        numbers["standard_error"] = fit.standard_errors
    if "standard_error" in numbers and not fit.ridge:
        ends = fit.intervals(level)
        numbers |= {"t": fit.t_values, "p": fit.p_values}
        numbers |= {"lower": ends[..., 0], "upper": ends[..., 1]}
    return numbers
