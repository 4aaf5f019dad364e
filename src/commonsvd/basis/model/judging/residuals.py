"""The residual of each matrix of a set, with the outliers named."""

from typing import Any

import numpy as np

from commonsvd.basis.model.judging.measures import Measures
from commonsvd.basis.model.judging.record import name_list
from commonsvd.engine.labels.axis import Labels
from commonsvd.engine.sources.source import Source
from commonsvd.kernels.arrays import real_dtype
from commonsvd.summaries import summary_html, summary_text


class Residuals(np.ndarray):
    """An array of ‖A − its reconstruction‖ for each matrix, which names the outliers.

    Indexing and arithmetic give plain arrays.

    Attributes
    ----------
    relative : ndarray of shape (K,)
        Each residual over the matrix's norm, both after any centring and whitening.
    error : float
        The same ratio for the whole set, without weights.
    outlyingness : ndarray of shape (K,)
        How far each matrix is from the usual ones. Above 1, it is an outlier.
    labels : Labels or None
        The names of the matrices, if the set had any.

    Examples
    --------
    >>> import commonsvd as cs, numpy as np
    >>> A = np.random.default_rng(0).normal(size=(30, 8, 8))
    >>> A[7] *= 5
    >>> cs.csvd(A, rank=3).residuals(A).outliers
    array([7])
    """

    relative: np.ndarray
    error: float
    outlyingness: np.ndarray
    labels: Labels | None

    @property
    def outliers(self) -> np.ndarray:
        """The positions of the outliers."""
        return np.flatnonzero(self.outlyingness > 1)

    @property
    def outlier_names(self) -> list[Any]:
        """Their names, or their positions in a set without names."""
        return names_at(self.labels, self.outliers)

    def to_pandas(self) -> Any:
        """A row for each matrix, under its name.

        Returns
        -------
        pandas.DataFrame
            With the columns residual, relative, outlyingness and outlier.
        """
        import pandas as pd

        index = None
        if self.labels:
            index = pd.Index(list(self.labels), name=self.labels.title)
        columns = self._columns() | {"outlier": self.outlyingness > 1}
        return pd.DataFrame(columns, index)

    def describe(self) -> dict[str, Any]:
        """The facts of the summary that printing shows.

        Returns
        -------
        dict
            Numbers, vectors and text, by name.
        """
        return {
            "residuals": np.asarray(self),
            "error": self.error,
            "median_error": float(np.median(self.relative)),
            "outliers": name_list(self.outlier_names),
        }

    def _columns(self) -> dict[str, np.ndarray]:
        return {
            "residual": np.asarray(self),
            "relative": self.relative,
            "outlyingness": self.outlyingness,
        }

    @property
    def _title(self) -> str:
        return f"Residuals of {len(self)} matrices"

    def __repr__(self) -> str:
        if not vars(self):  # a copy or a view, which is only the numbers
            return repr(np.asarray(self))
        return summary_text(self._title, self.describe())

    __str__ = __repr__

    def _repr_html_(self) -> str | None:
        if not vars(self):
            return None
        order = np.argsort(-self.outlyingness, kind="stable")
        columns: dict[str, Any] = {"matrix": names_at(self.labels, order)}
        columns |= {name: values[order] for name, values in self._columns().items()}
        return summary_html(self._title, self.describe(), columns)

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def __array_wrap__(
        self, array: Any, context: Any = None, scalar: Any = False
    ) -> Any:
        plain = np.asarray(array)
        return plain[()] if scalar else plain

    def __reduce__(self) -> tuple[Any, ...]:
        return _with_attributes, (np.asarray(self), vars(self))


def _with_attributes(values: np.ndarray, attributes: dict[str, Any]) -> Residuals:
    residuals = values.view(Residuals)
    vars(residuals).update(attributes)
    return residuals


def residuals_of(source: Source, measures: Measures) -> Residuals:
    sizes = np.where(measures.sizes > 0, measures.sizes, np.inf)
    whole_size = np.hypot.reduce(measures.sizes) or np.inf
    attributes = {
        "relative": measures.residuals / sizes,
        "error": float(np.hypot.reduce(measures.residuals) / whole_size),
        "outlyingness": measures.outlyingness(source),
        "labels": source.item_names,
    }
    with np.errstate(over="ignore"):
        values = measures.plain_residuals.astype(real_dtype(source.dtype))
    return _with_attributes(values, attributes)


def names_at(labels: Labels | None, positions: np.ndarray) -> list[Any]:
    if not labels:
        return positions.tolist()
    return [labels[position] for position in positions.tolist()]
