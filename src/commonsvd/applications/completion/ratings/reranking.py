"""A second look at each user's best candidates, by a model of which one is chosen.

The spectral scores are linear in a user's row. A conditional logit weighs them against
what they miss: close neighbours of the user's items, and the user's taste for the
popular. Its weights are learned from hidden choices, so they suit the data at hand.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from commonsvd.applications.search.index import best_first

CANDIDATES = 100  # an item further down hardly ever rises to a short list
FILTERS = ((2, 1), (2, 12), (2, 48))  # from broad tastes to narrow ones; see `ranking`
FEATURES = len(FILTERS) + 8
SCORES_AT_ONCE = 1 << 19  # users × items, which stay in the cache

_SOFTENING = 0.2  # of the candidates' mean score; keeps the logarithm of a zero finite
_MEAN_PRIOR = 5  # choices' worth of pull of an item's mean liking towards that of all
_MOST_LEVERAGE = 0.99
_TINY = 1e-20  # stands for a length or a mean of zero, and has a float32 reciprocal

_PENALTY = 5.0  # on the weights, in users' worth
_NEWTON_STEPS = 6
_LARGEST_STEP = 2.0  # of one weight; a full step can overshoot while the fit is poor
_LEAST_USERS = 5 * FEATURES  # with a hidden choice among their candidates


@dataclass(frozen=True)
class Reranker:
    """The logit of a candidate is its features times the `weights`.

    Attributes
    ----------
    filters : ndarray of shape (filters, directions)
        Other gains, as multiples of those in the ranking's vectors.
    traits : ndarray of shape (items, 2)
        The logarithm of how many users chose each item, and their mean liking.
    activity : float
        The mean logarithm of the number of a user's items.
    weights : ndarray of shape (features,)
    """

    filters: np.ndarray
    traits: np.ndarray
    activity: float
    weights: np.ndarray


def unweighted(liking: csr_array, filters: np.ndarray) -> Reranker:
    """A reranker whose features suit this matrix, and whose weights are zero."""
    users = np.bincount(liking.indices, minlength=liking.shape[1])
    sums = np.bincount(liking.indices, liking.data, liking.shape[1])
    means = (sums + _MEAN_PRIOR * liking.data.mean()) / (users + _MEAN_PRIOR)
    traits = np.column_stack([np.log1p(users), means]).astype(np.float32)
    activity = float(np.log1p(np.diff(liking.indptr)).mean())
    return Reranker(filters, traits, activity, np.zeros(FEATURES))


class Features:
    """Describes candidates to a `reranker`. `vectors` are those of its ranking."""

    def __init__(self, reranker: Reranker, vectors: np.ndarray) -> None:
        self.reranker = reranker
        self.vectors = vectors

    @cached_property
    def _leverages(self) -> np.ndarray:
        return np.einsum("ij,ij->i", self.vectors, self.vectors)

    @cached_property
    def _units(self) -> np.ndarray:
        return self.vectors / np.sqrt(self._leverages + _TINY)[:, None]

    def of(
        self, items: np.ndarray, liking: np.ndarray, candidates: np.ndarray
    ) -> np.ndarray:
        """A column for each candidate of the user who has this liking for `items`."""
        taste = liking @ self.vectors[items]
        vectors = self.vectors[candidates]
        # What an item would score had it no part in the directions, as in EASE.
        freedom = 1 - np.minimum(self._leverages[candidates], _MOST_LEVERAGE)
        cosines = self._units[items] @ self._units[candidates].T
        nearness = np.square(np.maximum(cosines, 0))
        scores = np.vstack(
            [
                vectors @ taste / freedom,
                (self.reranker.filters * taste) @ vectors.T,
                liking @ nearness,
                np.sqrt(liking @ np.square(nearness)),
            ]
        )
        scores = np.maximum(scores, 0)
        relative = scores / (scores.mean(axis=1, keepdims=True) + _TINY)

        popularity, mean_liking = self.reranker.traits[candidates].T
        own_popularity = self.reranker.traits[items, 0].mean()
        activity = math.log1p(len(items)) - self.reranker.activity
        return np.vstack(
            [
                np.log(relative + _SOFTENING),
                np.log(freedom),
                mean_liking,
                popularity,
                np.square(popularity - own_popularity),
                activity * popularity,
            ]
        )


def learn_weights(
    features: Features, shown: csr_array, hidden: csr_array
) -> np.ndarray | None:
    """The weights that best find the hidden choices, unless they do worse."""
    described = []
    wanted = []
    users = np.flatnonzero(np.diff(hidden.indptr) * np.diff(shown.indptr))
    for user, scores in zip(
        users, _scores(features.vectors, shown[users]), strict=True
    ):
        own = slice(*shown.indptr[user : user + 2])
        scores[shown.indices[own]] = -np.inf
        candidates = np.array(best_first(scores, CANDIDATES, 0), np.intp)
        shares = _shares(hidden, int(user))[candidates]
        if len(candidates) == CANDIDATES and shares.any():
            described.append(
                features.of(shown.indices[own], shown.data[own], candidates)
            )
            wanted.append(shares)
    if len(wanted) < _LEAST_USERS:
        return None
    design = np.array(described, np.float64)
    targets = np.array(wanted)
    weights = _conditional_logit(design, targets)
    return None if _spoils_the_order(weights @ design, targets) else weights


def _scores(vectors: np.ndarray, liking: csr_array) -> Iterator[np.ndarray]:
    """Each row's score for every item."""
    tastes = liking @ vectors
    length = max(1, SCORES_AT_ONCE // len(vectors))
    for start in range(0, len(tastes), length):
        yield from tastes[start : start + length] @ vectors.T


def _shares(hidden: csr_array, user: int) -> np.ndarray:
    """Each item's share of the user's hidden liking, in which favourites count most."""
    own = slice(*hidden.indptr[user : user + 2])
    squares = hidden.data[own] ** 2
    shares = np.zeros(hidden.shape[1], np.float32)
    shares[hidden.indices[own]] = squares / squares.sum()
    return shares


def _conditional_logit(design: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Newton's method. The axes of `design` are user, feature and candidate."""
    weights = np.zeros(FEATURES)
    totals = targets.sum(axis=1, keepdims=True)
    for _ in range(_NEWTON_STEPS):
        logits = weights @ design
        chances = np.exp(logits - logits.max(axis=1, keepdims=True))
        chances /= chances.sum(axis=1, keepdims=True)
        centred = design - design @ chances[:, :, None]
        gradient = np.einsum("ufc,uc->f", centred, targets) - _PENALTY * weights
        curvature = np.sum((centred * (totals * chances)[:, None]) @ centred.mT, axis=0)
        step = np.linalg.solve(curvature + _PENALTY * np.eye(FEATURES), gradient)
        weights += step / max(1, np.abs(step).max() / _LARGEST_STEP)
    return weights


def _spoils_the_order(logits: np.ndarray, targets: np.ndarray) -> bool:
    """Whether the discounted gain of the lists falls by more than chance explains."""
    order = np.argsort(-logits, axis=1, kind="stable")
    gains = (np.take_along_axis(targets, order, axis=1) - targets) @ discounts(
        CANDIDATES
    )
    return bool(gains.mean() < -gains.std() / math.sqrt(len(gains)))


def discounts(length: int) -> np.ndarray:
    """What a hit at each place of a list adds to its discounted cumulative gain."""
    return 1 / np.log2(np.arange(length) + 2)
