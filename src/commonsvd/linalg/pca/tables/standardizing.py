"""Rows in units of their columns' deviations, for a method that needs them as such."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.source import Source
from commonsvd.engine.sources.sparse import sparse_source
from commonsvd.kernels.arrays import Array, like
from commonsvd.linalg.pca.columns import columns_of, standard_source, unit_scales
from commonsvd.linalg.products.sparse_operator import with_values


@dataclass(eq=False)
class Standardizing:
    """What is taken off each column, and what it is then divided by."""

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, rows: Source | Any) -> "Standardizing":
        """Of a source, or of checked CSR rows, which are not centred."""
        columns = columns_of(rows)
        scale = unit_scales(columns, columns.norms, rows.dtype)
        if isinstance(rows, Source):
            rows.require_repeatable("Scaling")
            return cls(columns.mean, scale)
        return cls(np.zeros(len(scale)), scale)

    def applied(self, rows: Source | Any) -> Source | Any:
        if not isinstance(rows, Source):
            if not self.mean.any():
                values = rows.data / self.scale[rows.indices]
                return with_values(rows, values.astype(rows.dtype))
            rows = sparse_source(rows, "X")
        standard = standard_source(rows, self.mean, self.scale)
        values = standard.map(lambda chunk: chunk.values, standard.item_shape)
        return as_source(values, rows.name, 2)

    def undone(self, values: Array) -> Array:
        return values * like(self.scale, values) + like(self.mean, values)
