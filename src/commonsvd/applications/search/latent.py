"""The truncated SVD of weighted counts, and the place of any text in it."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from commonsvd.applications.search.index import unit_rows
from commonsvd.applications.search.weights import row_lengths, weigh
from commonsvd.engine.checks import check_count
from commonsvd.engine.memory import require_memory
from commonsvd.engine.threads import parallel_map
from commonsvd.linalg.pca.routes import pca
from commonsvd.linalg.svd.decomposition import svd

_MOST_COMPONENTS = 128
_SMALL = 300_000  # counts; up to here a tighter tolerance costs next to nothing
_NOISE = 1e-4  # as a share of a document's length, or of the largest singular value
_RUN = 4096


@dataclass(frozen=True)
class LatentSpace:
    """`axes` has a row for each term and a column for each component; `emphasis` scales them before any cosine."""

    weighting: str
    term_weights: np.ndarray
    axes: np.ndarray
    singular_values: np.ndarray
    emphasis: np.ndarray
    offset: np.ndarray  # the coordinates of the mean document, or zeros

    @classmethod
    def learn(
        cls,
        counts: csr_array,
        weights: np.ndarray,
        weighting: str,
        rank: int | None,
        center: bool,
    ) -> "LatentSpace":
        documents, terms = counts.shape
        most = min(terms, documents)
        usual = min(most, _MOST_COMPONENTS, math.ceil(4 * math.sqrt(documents)))
        count = usual if rank is None else check_count(rank, "n_components", most=most)
        require_memory(
            8 * count * (terms + documents), f"{count} components", "lower n_components"
        )
        matrix = weigh(counts, weights, weighting)
        tolerance = (
            1e-3 if matrix.nnz <= _SMALL else 1e-2
        )  # of the residuals; the values are far closer
        if center:
            principal = pca(matrix, count, tol=tolerance)
            rows, values, offset = (
                principal.axes,
                principal.singular_values,
                principal.axes @ principal.mean,
            )
        else:
            (_, values, rows), offset = (
                svd(matrix, count, tol=tolerance),
                np.zeros(count),
            )
        emphasis = _fading(values) if rank is None and count < most else np.ones(count)
        emphasis = np.where(values > _NOISE * values[0], emphasis, 0).astype(np.float32)
        return cls(
            weighting,
            weights,
            np.ascontiguousarray(rows.T),
            values,
            emphasis,
            offset.astype(np.float32),
        )

    def weigh(self, counts: csr_array) -> csr_array:
        """Terms that came after the fit have no place here."""
        known = (
            counts if counts.shape[1] == len(self.axes) else counts[:, : len(self.axes)]
        )
        return weigh(known, self.term_weights, self.weighting)

    def coordinates(self, counts: csr_array) -> np.ndarray:
        return self.weigh(counts) @ self.axes - self.offset

    def directions(self, counts: csr_array) -> tuple[np.ndarray, np.ndarray]:
        """Unit rows for cosines, and the share of each text's length that the components reach. Both may be zero."""
        vectors = np.empty((counts.shape[0], len(self.offset)), np.float32)

        def fill(start: int) -> np.ndarray:
            weighted = self.weigh(
                counts[start : start + _RUN] if len(vectors) > _RUN else counts
            )
            lengths = row_lengths(weighted)
            lengths[lengths == 0] = np.inf
            rows = (weighted @ self.axes - self.offset) * self.emphasis
            vectors[start : start + _RUN] = units = unit_rows(rows, _NOISE * lengths)
            return np.einsum("ij,ij->i", rows, units) / lengths

        return vectors, np.concatenate(
            parallel_map(fill, range(0, len(vectors), _RUN))
        ).astype(np.float32)


def _fading(values: np.ndarray) -> np.ndarray:
    """Makes the product of two vectors the mean of their products at every rank up to this one.

    No single rank suits all queries. Equal singular values have no order, so they share the least of their weights.
    """
    reach = np.searchsorted(-values, -values * (1 - 1e-5), side="right")
    return np.sqrt(1 - (reach - 1) / len(values))
