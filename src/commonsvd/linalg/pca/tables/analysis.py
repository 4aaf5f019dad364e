"""PCA with all of its options, as the estimator and the command offer it."""

from typing import Any

import numpy as np

from commonsvd.engine.sources.source import Source
from commonsvd.engine.sources.sparse import sparse_source
from commonsvd.engine.sources.sparse_runs import SparseRuns
from commonsvd.linalg.pca.gaps.filling import filled_rows
from commonsvd.linalg.pca.principal import Principal
from commonsvd.linalg.pca.tables.complete import of_complete
from commonsvd.linalg.pca.tables.gapped import of_gapped
from commonsvd.linalg.pca.tables.options import Options


def analyse(
    rows: Source | Any, options: Options, weights: np.ndarray | None = None
) -> Principal:
    """The PCA of a source, or of checked CSR rows, with checked weights in order."""
    if options.missing == "fit" and isinstance(rows, Source):
        found = of_gapped(rows, options, weights)
    else:
        found = of_complete(rows, options, weights)
    return options.rotated(found)


def as_row_source(rows: Source | Any) -> Source:
    return rows if isinstance(rows, Source) else sparse_source(rows, "X")


def completed(found: Principal, rows: Source | Any, missing: str) -> Source | Any:
    """The rows over the columns that the fit used, and without gaps if allowed."""
    if missing == "error" and found.used is None:
        return rows
    if not isinstance(rows, Source):  # sparse rows are checked as they are opened
        return rows if found.used is None else rows[:, found.used]
    return filled_rows(found, rows) if _may_have_gaps(found, rows) else rows


def _may_have_gaps(found: Principal, rows: Source) -> bool:
    is_clean = isinstance(rows, SparseRuns) and not rows.has_gaps()
    return found.used is not None or not is_clean
