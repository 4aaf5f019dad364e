"""How a model does on ratings or events that were hidden from a second fit."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from commonsvd.applications.completion.ratings import factors
from commonsvd.applications.completion.ratings.observations import select_entries
from commonsvd.applications.completion.ratings.reranking import discounts
from commonsvd.applications.search.index import best_first
from commonsvd.linalg.products.sparse_operator import entry_rows, with_values

_SCORED_USERS = 5000  # give a mean recall to within about 0.004


class Trial(NamedTuple):
    """A `RatingModel` that has not seen the `hidden` entries."""

    model: Any
    hidden: csr_array

    def errors(self) -> dict[str, float]:
        """The RMSE of the model, and of biases alone."""
        model, hidden = self
        scaling = model.scaling_
        shown = model.history_
        candidates = {
            "model": (model.user_side_.vectors, model.item_side_.vectors),
            "biases": factors.fit_biases(
                with_values(shown, scaling.standardise(shown.data))
            ),
        }
        deviations = np.abs(hidden.data / 2 - scaling.center / 2)
        half_unit = float(max(scaling.spread / 2, deviations.max())) or 1.0
        errors = {}
        for name, (left, right) in candidates.items():
            standard = factors.predict(left, right, entry_rows(hidden), hidden.indices)
            predicted = scaling.restore(standard, clip=True)
            # A difference of halves cannot overflow.
            misses = (predicted / 2 - hidden.data / 2) / half_unit
            errors[name] = half_unit * (2 * math.sqrt(np.mean(misses**2)))
        return errors

    def ranking(self, k: int, rng: np.random.Generator) -> dict[str, float]:
        """Mean recall and nDCG of lists of `k`, and of the most popular new items."""
        model, wanted = self
        if not model.events_:
            wanted = select_entries(wanted, wanted.data >= model.scaling_.center)
        users = np.flatnonzero(np.diff(wanted.indptr))
        users = np.sort(rng.permutation(users)[:_SCORED_USERS])
        lister = model._lister
        lists = lister.for_users(users, k)
        popular = [
            _popular_and_new(model.history_, lister.popularity, row, k)
            for row in users.tolist()
        ]
        recall, ndcg = _mean_scores(lists, wanted[users], k)
        popular_recall, popular_ndcg = _mean_scores(popular, wanted[users], k)
        return {
            "recall": recall,
            "ndcg": ndcg,
            "popular_recall": popular_recall,
            "popular_ndcg": popular_ndcg,
        }


def _popular_and_new(
    history: csr_array, popularity: np.ndarray, row: int, k: int
) -> np.ndarray:
    scores = popularity.astype(np.float64)
    scores[history.indices[slice(*history.indptr[row : row + 2])]] = -np.inf
    return np.array(best_first(scores, k, -np.inf), np.intp)


def _mean_scores(
    lists: list[np.ndarray], wanted: csr_array, k: int
) -> tuple[float, float]:
    """Recall and nDCG, averaged over the rows of `wanted`. NaN if there are none."""
    if not lists:
        return math.nan, math.nan
    gains = discounts(min(k, wanted.shape[1]))
    scores = []
    for listed, items in zip(
        lists, np.split(wanted.indices, wanted.indptr[1:-1]), strict=True
    ):
        hits = np.flatnonzero(np.isin(listed, items))
        ideal = gains[: len(items)].sum()
        scores.append((len(hits) / len(items), gains[hits].sum() / ideal))
    recall, ndcg = np.mean(scores, axis=0).tolist()
    return recall, ndcg
