"""Clusters of unit vectors, the same in whatever order the items come."""

from typing import Any

import numpy as np

from commonsvd.engine.blas import single_blas
from commonsvd.engine.checks import check_choice, check_count, check_seed
from commonsvd.engine.memory import require_memory
from commonsvd.errors import InputError

_WARD_ITEMS = 4000
_BAND = 128


def cluster_vectors(
    vectors: np.ndarray, n: int, method: str, metric: str, random_state: int
) -> np.ndarray:
    check_choice(method, "method", ("auto", "kmeans", "ward"))
    check_choice(metric, "metric", ("cosine", "spearman"))
    rng = check_seed(random_state)
    rows = np.flatnonzero(vectors.any(axis=1))
    points = vectors[rows] if metric == "cosine" else _rank_rows(vectors[rows])
    # Sorting along a fixed direction makes the random choices independent of the items' order.
    key = np.einsum(
        "ij,j->i", points, np.random.default_rng(0).normal(size=points.shape[1])
    )
    order = np.argsort(key, kind="stable")
    distinct = np.count_nonzero(np.diff(key[order], prepend=-np.inf))
    if check_count(n, "the number of clusters") > distinct:
        raise InputError(
            f"{n} clusters were asked for, but only {distinct} items differ: ask for at most that many"
        )
    with single_blas():  # its idle threads would spin through the sequential work that follows each product
        found = (
            _ward(points[order], n)
            if method == "ward"
            else _kmeans(points[order], n, method, rng)
        )
    by_size = np.lexsort((np.unique(found, return_index=True)[1], -np.bincount(found)))
    labels = np.full(len(vectors), -1)
    labels[rows[order]] = np.argsort(by_size)[found]
    return labels


def _rank_rows(points: np.ndarray) -> np.ndarray:
    """Centred ranks of length one, whose products are Spearman correlations."""
    from scipy.stats import rankdata
    from sklearn.preprocessing import normalize

    return normalize(rankdata(points, axis=1) - (points.shape[1] + 1) / 2).astype(
        np.float32
    )


def _ward(points: np.ndarray, n: int) -> np.ndarray:
    from scipy.cluster.hierarchy import fcluster, ward

    count = len(points)
    require_memory(
        8 * count**2, f"Ward's method on {count} items", "use the method auto or kmeans"
    )
    if n == 1:
        return np.zeros(count, np.int64)
    merges = ward(_distances(points.astype(np.float64)))
    # Cut by the order of the merges, because equal heights would leave fewer clusters.
    return (
        fcluster(
            merges, n, "maxclust_monocrit", monocrit=np.arange(count - 1.0)
        ).astype(np.int64)
        - 1
    )


def _distances(points: np.ndarray) -> np.ndarray:
    """What SciPy's `pdist` gives, from matrix products, which are many times faster."""
    count, squares = len(points), np.vecdot(points, points)
    left, right = (
        np.c_[-2 * points, squares, np.ones(count)],
        np.c_[points, np.ones(count), squares],
    )
    distances, filled = np.empty(count * (count - 1) // 2), 0
    for top in range(0, count, _BAND):
        for offset, row in enumerate(left[top : top + _BAND] @ right[top:].T, 1):
            distances[filled : filled + len(row) - offset] = row[offset:]
            filled += len(row) - offset
    return np.sqrt(np.maximum(distances, 0, out=distances), out=distances)


def _kmeans(
    points: np.ndarray, n: int, method: str, rng: np.random.Generator
) -> np.ndarray:
    from scipy.cluster.vq import kmeans, vq

    if method == "auto" and 1 < n <= _WARD_ITEMS // 2:
        # SciPy's k-means loads a second sooner, but drops a cluster that empties.
        sample = points[np.sort(rng.permutation(len(points))[:_WARD_ITEMS])]
        labels = vq(
            points, kmeans(points, centroids(sample, _ward(sample, n)), thresh=1e-6)[0]
        )[0]
        if len(np.unique(labels)) == n:
            return labels
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    model = KMeans(
        n,
        n_init=10 if len(points) <= _WARD_ITEMS else 1,
        random_state=rng.integers(1 << 30),
    )
    with threadpool_limits(
        1, "openmp"
    ):  # OpenMP's threads would hang a forked child, and reorder the sums
        return np.unique(model.fit_predict(points), return_inverse=True)[1]


def membership(labels: np.ndarray) -> Any:
    """A sparse (clusters, items) matrix that averages over each cluster. Items labelled −1 are in none."""
    from scipy.sparse import csr_array

    items = np.flatnonzero(labels >= 0)
    shares = (1 / np.bincount(labels[items])[labels[items]]).astype(np.float32)
    return csr_array(
        (shares, (labels[items], items)), shape=(labels.max() + 1, len(labels))
    )


def centroids(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return membership(labels) @ points


def members(vectors: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """The positions in each cluster, the most typical first."""
    groups = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
    centres = zip(groups, centroids(vectors, labels), strict=True)
    return [
        group[np.argsort(-(vectors[group] @ centre), kind="stable")]
        for group, centre in centres
    ]


def check_labels(labels: object, count: int) -> np.ndarray:
    array = np.asarray(labels)
    if (
        array.shape != (count,)
        or array.dtype.kind not in "iu"
        or not 0 <= array.max() < count
    ):
        raise InputError(
            f"labels must be {count} whole numbers, one for each item: pass what cluster returned"
        )
    return array
