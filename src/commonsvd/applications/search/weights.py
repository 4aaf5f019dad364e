"""How much a word counts: in the SVD, and in BM25."""

import numpy as np
from scipy.sparse import csr_array

from commonsvd.errors import InputError
from commonsvd.linalg.products.sparse_operator import with_values

WEIGHTINGS = ("log-entropy", "tf-idf", "count", "binary")
_SATURATION, _LENGTH_EFFECT = 1.2, 0.75  # BM25's customary k1 and b


def _by_row(matrix: csr_array, values: np.ndarray) -> np.ndarray:
    return np.repeat(values.astype(np.float32, copy=False), np.diff(matrix.indptr))


def row_lengths(matrix: csr_array) -> np.ndarray:
    return np.sqrt(with_values(matrix, matrix.data**2) @ np.ones(matrix.shape[1]))


def term_weights(postings: csr_array, weighting: str, least: int) -> np.ndarray:
    """One weight for each term (row); zero if it is in fewer than `least` documents."""
    common = np.diff(postings.indptr) >= least
    if not common.any():
        raise InputError(f"no word occurs in {least} documents: lower min_documents")
    return (common * _rarity(postings, weighting)).astype(np.float32)


def _rarity(postings: csr_array, weighting: str) -> np.ndarray:
    ones = np.ones(postings.shape[1])
    if weighting == "tf-idf":
        return 1 + np.log((1 + len(ones)) / (1 + np.diff(postings.indptr)))
    if weighting == "log-entropy":
        totals = postings @ ones
        entropy = (
            np.log(totals)
            - with_values(postings, postings.data * np.log(postings.data))
            @ ones
            / totals
        )
        return 1 - entropy / np.log(1 + len(ones))
    return np.ones(postings.shape[0])


def weigh(counts: csr_array, weights: np.ndarray, weighting: str) -> csr_array:
    """Weighted documents (rows). Under tf-idf and log-entropy they have length one, so that long ones do not rule."""
    local = {"log-entropy": np.log1p, "binary": np.sign}.get(weighting, np.positive)(
        counts.data
    )
    matrix = with_values(
        counts, (local * weights[counts.indices]).astype(np.float32, copy=False)
    )
    if weighting in ("tf-idf", "log-entropy"):
        lengths = row_lengths(matrix)
        matrix.data /= _by_row(matrix, np.where(lengths > 0, lengths, 1))
    return matrix


def bm25(postings: csr_array) -> csr_array:
    """What each term (row) adds to each document's BM25 score."""
    lengths, holders = postings.sum(axis=0, dtype=np.float64), np.diff(postings.indptr)
    rarity = np.log1p((postings.shape[1] - holders + 0.5) / (holders + 0.5))
    damping = (
        _SATURATION * (1 - _LENGTH_EFFECT + _LENGTH_EFFECT * lengths / lengths.mean())
    ).astype(np.float32)
    saturated = postings.data / (postings.data + damping[postings.indices])
    return with_values(
        postings, saturated * _by_row(postings, (_SATURATION + 1) * rarity)
    )
