"""What factorising a sparse matrix would cost, judged before it is tried."""

import math
from typing import Any

import numpy as np

from commonsvd.engine.memory import available_memory

_DENSE_ROW = 10  # times the root of the side, as COLAMD tells a dense row
_ENVELOPE_BYTES = 4  # for each cell: SuperLU's own order fills in far fewer


def elimination_work(system: Any) -> float:
    """That of the envelope in a bandwidth-reducing order, with dense rows last.

    It is infinite if the factors may not fit in memory.
    """
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    pattern = abs(system).tocsr()
    pattern = pattern + pattern.T
    side = pattern.shape[0]
    thin = np.flatnonzero(np.diff(pattern.indptr) <= _DENSE_ROW * math.sqrt(side))
    dense_rows = float(side - len(thin))
    widths = np.full(len(thin), dense_rows)
    if len(thin):
        pattern = pattern[thin][:, thin]
        place = np.argsort(reverse_cuthill_mckee(pattern, symmetric_mode=True))
        rows, columns = pattern.nonzero()
        first = place.copy()
        np.minimum.at(first, rows, place[columns])
        widths += place - first
    if _ENVELOPE_BYTES * widths.sum() >= available_memory():
        return math.inf
    return float(widths @ widths + dense_rows**3)
