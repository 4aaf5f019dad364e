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

_MOST_COMPONENTS = 128  # by default; memory and search time grow with each
# Tolerances on the residuals. The singular values are far closer than that.
_TIGHT_TOLERANCE = 1e-3
_LOOSE_TOLERANCE = 1e-2
_SMALL = 300_000  # counts; up to here the tighter tolerance costs next to nothing
# Rounding in float32, as a share of a document's length or the largest singular value.
_NOISE = 1e-4
_TIE = 1e-5  # singular values as close as this are equal in float32
_RUN = 4096  # texts in one task, which bounds its temporary arrays


@dataclass(frozen=True)
class LatentSpace:
    """The components of a corpus.

    `axes` has a row for each term and a column for each component. `emphasis` scales
    the components before any cosine.
    """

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
        if rank is None:
            # A small corpus supports few topics.
            count = min(most, _MOST_COMPONENTS, math.ceil(4 * math.sqrt(documents)))
        else:
            count = check_count(rank, "n_components", most=most)
        needed = 8 * count * (terms + documents)
        require_memory(needed, f"{count} components", "lower n_components")

        matrix = weigh(counts, weights, weighting)
        tolerance = _TIGHT_TOLERANCE if matrix.nnz <= _SMALL else _LOOSE_TOLERANCE
        if center:
            principal = pca(matrix, count, tol=tolerance)
            rows = principal.axes
            values = principal.singular_values
            offset = principal.axes @ principal.mean
        else:
            _, values, rows = svd(matrix, count, tol=tolerance)
            offset = np.zeros(count)

        emphasis = _fading(values) if rank is None and count < most else np.ones(count)
        emphasis = np.where(values > _NOISE * values[0], emphasis, 0)
        return cls(
            weighting=weighting,
            term_weights=weights,
            axes=np.ascontiguousarray(rows.T),
            singular_values=values,
            emphasis=emphasis.astype(np.float32),
            offset=offset.astype(np.float32),
        )

    def weigh(self, counts: csr_array) -> csr_array:
        """Terms that came after the fit have no place here."""
        if counts.shape[1] != len(self.axes):
            counts = counts[:, : len(self.axes)]
        return weigh(counts, self.term_weights, self.weighting)

    def coordinates(self, counts: csr_array) -> np.ndarray:
        return self.weigh(counts) @ self.axes - self.offset

    def directions(self, counts: csr_array) -> tuple[np.ndarray, np.ndarray]:
        """Unit rows for cosines, and the share of each text's length that they reach.

        Both may be zero.
        """
        vectors = np.empty((counts.shape[0], len(self.offset)), np.float32)

        def fill(start: int) -> np.ndarray:
            run = slice(start, start + _RUN)
            part = counts[run] if len(vectors) > _RUN else counts  # a slice is a copy
            weighted = self.weigh(part)
            lengths = row_lengths(weighted)
            lengths[lengths == 0] = np.inf
            rows = (weighted @ self.axes - self.offset) * self.emphasis
            units = unit_rows(rows, _NOISE * lengths)
            vectors[run] = units
            return np.einsum("ij,ij->i", rows, units) / lengths

        shares = parallel_map(fill, range(0, len(vectors), _RUN))
        return vectors, np.concatenate(shares).astype(np.float32)


def _fading(values: np.ndarray) -> np.ndarray:
    """Weights that make a dot product the mean of those at every rank up to this one.

    No single rank suits all queries. Equal singular values have no order, so they share
    the least of their weights.
    """
    ranks = np.searchsorted(-values, -values * (1 - _TIE), side="right")
    return np.sqrt(1 - (ranks - 1) / len(values))
