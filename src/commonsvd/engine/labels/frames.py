"""Results as pandas objects, with the labels of the data that they came from."""

from typing import Any

from commonsvd.engine.labels.axis import Labels
from commonsvd.kernels.arrays import Array, to_numpy


def as_frame(values: Array, rows: Labels | None, columns: Labels | None = None) -> Any:
    """A Series for a vector and a DataFrame for a matrix.

    An axis without labels is numbered from 0.
    """
    import pandas as pd

    values = to_numpy(values)
    if values.ndim == 1:
        return pd.Series(values, _index(rows))
    return pd.DataFrame(values, _index(rows), _index(columns))


def _index(labels: Labels | None) -> Any:
    import pandas as pd

    if labels is None:
        return None
    index = labels.values
    if not isinstance(index, pd.Index):
        index = pd.Index(list(labels))
    if index.nlevels == 1:
        return index.rename(labels.title)
    has_each = isinstance(labels.title, tuple) and len(labels.title) == index.nlevels
    return index.set_names(labels.title) if has_each else index
