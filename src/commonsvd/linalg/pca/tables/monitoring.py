"""Hotelling's T², a row's distance along the axes, and Q, its distance from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from commonsvd.engine.labels.axis import Labels
from commonsvd.engine.labels.frames import as_frame
from commonsvd.engine.sources.converted import ConvertedSource
from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.kernels.arrays import Array, double, like, namespace, to_numpy
from commonsvd.linalg.pca.principal import Principal
from commonsvd.linalg.pca.tables.limits import limits
from commonsvd.summaries import summary_html, summary_text

if TYPE_CHECKING:
    import pandas as pd

# Rows and their three working copies stay in the cache.
_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True, eq=False, repr=False)
class Monitoring:
    """How unusual each row is under a PCA, as `PCA.monitor` returns it.

    Attributes
    ----------
    t2 : ndarray of shape (n_samples,)
        Hotelling's T²: the sum of the squared whitened scores.
    q : ndarray of shape (n_samples,)
        Q, or the squared prediction error: the squared distance from the axes.
    t2_limit, q_limit : float
        What normal rows exceed at the `rate`.
    rate : float
        The share of false alarms from each of the two.
    row_labels : Labels or None
        The labels of the rows, if they had any.
    """

    t2: Array
    q: Array
    t2_limit: float
    q_limit: float
    rate: float
    row_labels: Labels | None = None

    @property
    def alarms(self) -> Array:
        """Whether each row exceeds either limit."""
        return (self.t2 > self.t2_limit) | (self.q > self.q_limit)

    def to_pandas(self) -> "pd.DataFrame":
        """The columns t2, q and alarm, with the labels of the rows.

        Returns
        -------
        pandas.DataFrame of shape (n_samples, 3)
        """
        values = np.column_stack([to_numpy(self.t2), to_numpy(self.q)])
        frame = as_frame(values, self.row_labels, Labels(["t2", "q"]))
        return frame.assign(alarm=to_numpy(self.alarms))

    def facts(self) -> dict[str, Any]:
        """The limits, and how many rows exceed them."""
        return {
            "rate": self.rate,
            "t2_limit": self.t2_limit,
            "t2_alarms": int((self.t2 > self.t2_limit).sum()),
            "q_limit": self.q_limit,
            "q_alarms": int((self.q > self.q_limit).sum()),
        }

    @property
    def _title(self) -> str:
        return f"T² and Q of {len(self.t2):,} rows"

    def __repr__(self) -> str:
        return summary_text(self._title, self.facts())

    def _repr_html_(self) -> str:
        return summary_html(self._title, self.facts())


class Contributions(NamedTuple):
    """Each column's part in T² and in Q. A row of either adds up to that statistic."""

    t2: Array
    q: Array


def monitor(found: Principal, rows: Source, rate: float, fitted: bool) -> Monitoring:
    """Of complete rows over the used columns."""
    t2_limit, q_limit = limits(found, rate, fitted)
    distances = partial(_distances, found)
    both = rows.map(distances, (2,), dtype=np.float64, chunk_bytes=_CHUNK_BYTES)
    return Monitoring(both[:, 0], both[:, 1], t2_limit, q_limit, rate, rows.item_names)


def contributions(found: Principal, rows: Source) -> Contributions:
    """Over all the columns. One without values has no part."""
    parts = partial(_parts, found)
    both = rows.map(parts, (2, len(found.shown.mean)), chunk_bytes=_CHUNK_BYTES)
    return Contributions(both[:, 0], both[:, 1])


def chief_columns(
    found: Principal, rows: Source, positions: np.ndarray | None = None
) -> np.ndarray:
    """For each row, or those at rising `positions`, the columns with the largest parts
    in T² and in Q. A cell that was a gap is never named.
    """
    fill = None
    if isinstance(rows, ConvertedSource):
        fill = rows.convert
        rows = rows.base
    if positions is not None:
        rows = as_source(rows.take(positions, check=False), rows.name, 2)
    chief = partial(_chief, found, fill)
    ways: Any = {"dtype": np.int64, "chunk_bytes": _CHUNK_BYTES, "check": False}
    return to_numpy(rows.map(chief, (2,), **ways))


def _split(found: Principal, chunk: Chunk) -> tuple[Array, Array]:
    """The whitened scores and the residuals. An axis without variance explains none."""
    rows = double(chunk.values) - like(found.mean, chunk.values, np.float64)
    if found.scale is not None:
        rows = rows / like(found.scale, rows)
    axes = like(found.axes, rows)
    scores = rows @ axes.mT
    whitened = scores * like(found.whitening, rows)
    if np.count_nonzero(found.singular_values) == len(found.mean):
        return whitened, rows * 0
    return whitened, rows - (scores * like(found.singular_values > 0, rows)) @ axes


def _distances(found: Principal, chunk: Chunk) -> Array:
    xp = namespace(chunk.values)
    squares = [xp.linalg.vecdot(part, part) for part in _split(found, chunk)]
    return xp.stack(squares, axis=1)


def _parts(found: Principal, chunk: Chunk) -> Array:
    whitened, residuals = _split(found, chunk)
    # Turned back to the columns, whitened scores keep their length.
    along = whitened @ like(found.axes, whitened)
    both = namespace(along).stack([along, residuals], axis=1)
    return found.over_all_columns(both**2, 0)


def _chief(
    found: Principal, fill: Callable[[Chunk], Array] | None, chunk: Chunk
) -> Array:
    filled = chunk if fill is None else replace(chunk, values=fill(chunk))
    is_known = ~namespace(chunk.values).isnan(chunk.values)
    return (_parts(found, filled) * is_known[:, None]).argmax(-1)
