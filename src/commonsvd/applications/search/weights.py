"""How much a word counts: in the SVD, and in BM25."""

import numpy as np
from scipy.sparse import csr_array

from commonsvd.errors import InputError
from commonsvd.linalg.products.sparse_operator import with_values

WEIGHTINGS = ("log-entropy", "tf-idf", "count", "binary")
_SATURATION = 1.2  # BM25's customary k1
_LENGTH_EFFECT = 0.75  # and its b


def _by_row(matrix: csr_array, values: np.ndarray) -> np.ndarray:
    """One value for each row, repeated for each of its stored entries."""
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
    """The global weight of each term (row)."""
    documents = postings.shape[1]
    if weighting == "tf-idf":
        return 1 + np.log((1 + documents) / (1 + np.diff(postings.indptr)))
    if weighting == "log-entropy":
        ones = np.ones(documents)
        totals = postings @ ones
        count_logs = with_values(postings, postings.data * np.log(postings.data))
        entropy = np.log(totals) - count_logs @ ones / totals
        return 1 - entropy / np.log(1 + documents)
    return np.ones(postings.shape[0])


def _local_weights(counts: np.ndarray, weighting: str) -> np.ndarray:
    if weighting == "log-entropy":
        return np.log1p(counts)
    if weighting == "binary":
        return np.sign(counts)
    return counts


def weigh(counts: csr_array, weights: np.ndarray, weighting: str) -> csr_array:
    """Weighted documents (rows).

    Under tf-idf and log-entropy they have length one, so that long ones do not rule.
    """
    values = _local_weights(counts.data, weighting) * weights[counts.indices]
    matrix = with_values(counts, values.astype(np.float32, copy=False))
    if weighting in ("tf-idf", "log-entropy"):
        lengths = row_lengths(matrix)
        matrix.data /= _by_row(matrix, np.where(lengths > 0, lengths, 1))
    return matrix


def bm25(postings: csr_array) -> csr_array:
    """What each term (row) adds to each document's BM25 score."""
    lengths = postings.sum(axis=0, dtype=np.float64)
    frequencies = np.diff(postings.indptr)  # the documents that hold each term
    idf = np.log1p((postings.shape[1] - frequencies + 0.5) / (frequencies + 0.5))
    length_factor = 1 - _LENGTH_EFFECT + _LENGTH_EFFECT * lengths / lengths.mean()
    damping = (_SATURATION * length_factor).astype(np.float32)
    saturated = postings.data / (postings.data + damping[postings.indices])
    scores = saturated * _by_row(postings, (_SATURATION + 1) * idf)
    return with_values(postings, scores)
