"""Clusters of unit vectors, the same in whatever order the items come."""

from typing import Any

import numpy as np

from commonsvd.engine.blas import single_blas
from commonsvd.engine.checks import check_choice, check_count, check_seed
from commonsvd.engine.memory import require_memory
from commonsvd.errors import InputError

_WARD_ITEMS = 4000  # Ward's method needs the distances of all pairs, here 64 MB
_BAND = 128  # rows of distances from one product, which keeps the temporary small
_RESTARTS = 10  # of k-means, where the items are few enough to make them cheap
_KMEANS_TOLERANCE = 1e-6  # on the mean distance; about the rounding of float32


def cluster_vectors(
    vectors: np.ndarray, n: int, method: str, metric: str, random_state: int
) -> np.ndarray:
    """A label for each vector, with 0 for the largest cluster and −1 for zeros."""
    check_choice(method, "method", ("auto", "kmeans", "ward"))
    check_choice(metric, "metric", ("cosine", "spearman"))
    rng = check_seed(random_state)
    rows = np.flatnonzero(vectors.any(axis=1))
    points = vectors[rows]
    if metric == "spearman":
        points = _rank_rows(points)

    # Sorting along a fixed direction makes the random choices independent of the
    # items' order.
    direction = np.random.default_rng(0).normal(size=points.shape[1])
    key = np.einsum("ij,j->i", points, direction)
    order = np.argsort(key, kind="stable")
    distinct = np.count_nonzero(np.diff(key[order], prepend=-np.inf))
    if check_count(n, "the number of clusters") > distinct:
        raise InputError(
            f"{n} clusters were asked for, but only {distinct} items differ: "
            "ask for at most that many"
        )

    # BLAS's idle threads would spin through the sequential work after each product.
    with single_blas():
        if method == "ward":
            found = _ward(points[order], n)
        else:
            found = _kmeans(points[order], n, method, rng)

    _, first_members = np.unique(found, return_index=True)
    by_size = np.lexsort((first_members, -np.bincount(found)))
    labels = np.full(len(vectors), -1)
    labels[rows[order]] = np.argsort(by_size)[found]
    return labels


def _rank_rows(points: np.ndarray) -> np.ndarray:
    """Centred ranks of length one, whose products are Spearman correlations."""
    from scipy.stats import rankdata
    from sklearn.preprocessing import normalize

    centred = rankdata(points, axis=1) - (points.shape[1] + 1) / 2
    return normalize(centred).astype(np.float32)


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
    labels = fcluster(merges, n, "maxclust_monocrit", monocrit=np.arange(count - 1.0))
    return labels.astype(np.int64) - 1


def _distances(points: np.ndarray) -> np.ndarray:
    """What SciPy's `pdist` gives, from matrix products, which are many times faster."""
    count = len(points)
    squares = np.vecdot(points, points)
    # With two more columns, one product gives −2 a·b + |a|² + |b|².
    left = np.c_[-2 * points, squares, np.ones(count)]
    right = np.c_[points, np.ones(count), squares]
    distances = np.empty(count * (count - 1) // 2)
    filled = 0
    for top in range(0, count, _BAND):
        band = left[top : top + _BAND] @ right[top:].T
        for index, row in enumerate(band):
            above_diagonal = row[index + 1 :]
            distances[filled : filled + len(above_diagonal)] = above_diagonal
            filled += len(above_diagonal)
    np.maximum(distances, 0, out=distances)
    return np.sqrt(distances, out=distances)


def _kmeans(
    points: np.ndarray, n: int, method: str, rng: np.random.Generator
) -> np.ndarray:
    if method == "auto" and 1 < n <= _WARD_ITEMS // 2:
        labels = _kmeans_from_ward(points, n, rng)
        if len(np.unique(labels)) == n:
            return labels
    return _kmeans_with_restarts(points, n, rng)


def _kmeans_from_ward(
    points: np.ndarray, n: int, rng: np.random.Generator
) -> np.ndarray:
    """k-means that starts from Ward's clusters of a sample.

    SciPy's loads a second sooner than scikit-learn's, but drops a cluster that empties.
    """
    from scipy.cluster.vq import kmeans, vq

    sample = points[np.sort(rng.permutation(len(points))[:_WARD_ITEMS])]
    start = centroids(sample, _ward(sample, n))
    centres, _ = kmeans(points, start, thresh=_KMEANS_TOLERANCE)
    labels, _ = vq(points, centres)
    return labels


def _kmeans_with_restarts(
    points: np.ndarray, n: int, rng: np.random.Generator
) -> np.ndarray:
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    restarts = _RESTARTS if len(points) <= _WARD_ITEMS else 1
    model = KMeans(n, n_init=restarts, random_state=rng.integers(1 << 30))
    # OpenMP's threads would hang a forked child, and reorder the sums.
    with threadpool_limits(1, "openmp"):
        labels = model.fit_predict(points)
    return np.unique(labels, return_inverse=True)[1]


def membership(labels: np.ndarray) -> Any:
    """A sparse (clusters, items) matrix that averages over each cluster.

    Items labelled −1 are in none.
    """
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
    groups = []
    for label, centre in enumerate(centroids(vectors, labels)):
        group = np.flatnonzero(labels == label)
        similarity = vectors[group] @ centre
        groups.append(group[np.argsort(-similarity, kind="stable")])
    return groups


def check_labels(labels: object, count: int) -> np.ndarray:
    array = np.asarray(labels)
    one_integer_each = array.shape == (count,) and array.dtype.kind in "iu"
    if not one_integer_each or not 0 <= array.max() < count:
        raise InputError(
            f"labels must be {count} whole numbers, one for each item: "
            "pass what cluster returned"
        )
    return array
