"""myFM's Bayesian factorisation machine, at rank 15 with 100 sweeps, with and
without implicit feedback.
"""

import numpy as np
from myfm import MyFMRegressor, RelationBlock
from scipy import sparse
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

RANK, SWEEPS = 15, 100


class Plain:
    """Knows the two ids of each rating."""

    def fit(self, pairs, ratings):
        self.encoder = OneHotEncoder(handle_unknown="ignore")
        design = self.encoder.fit_transform(pairs)
        groups = [len(ids) for ids in self.encoder.categories_]
        self.model = MyFMRegressor(RANK).fit(
            design, ratings, n_iter=SWEEPS, group_shapes=groups
        )
        return self

    def predict(self, pairs):
        return self.model.predict(self.encoder.transform(pairs))


class WhoRatedWhat:
    """Also knows, from the training pairs alone, the items that each user rated and the
    users who rated each item.

    This is Rendle's SVD++ on both sides. Relation blocks hold those features once for
    each id, not for each rating.
    """

    def fit(self, pairs, ratings):
        self.encoder = OrdinalEncoder(
            dtype=int, handle_unknown="use_encoded_value", unknown_value=-1
        )
        users, items = self.encoder.fit_transform(pairs).T
        shape = (
            users.max() + 2,
            items.max() + 2,
        )  # the last id of each side stands for unknown ones, and gets the prior
        rated = sparse.csr_array((np.ones(len(users)), (users, items)), shape)
        self.features = _features(rated), _features(rated.T)
        blocks = [
            RelationBlock(users, self.features[0]),
            RelationBlock(items, self.features[1]),
        ]
        groups = [*shape, *shape[::-1]]
        self.model = MyFMRegressor(RANK).fit(
            None, ratings, blocks, n_iter=SWEEPS, group_shapes=groups
        )
        return self

    def predict(self, pairs):
        users, items = self.encoder.transform(pairs).T
        blocks = [
            _asked(self.features[0], users, items),
            _asked(self.features[1], items, users),
        ]
        return self.model.predict(None, blocks)


def _asked(features, ids, partners):
    """An unknown id gets the partner that it is asked about with.

    The model has seen none without partners.
    """
    count = features.shape[0]
    choices = features.shape[1] - count
    indicators = features[np.full(choices, count - 1), :count]
    newcomers = sparse.hstack([indicators, sparse.eye(choices)])
    rows = np.where(ids < 0, count + partners % choices, ids)
    return RelationBlock(rows, sparse.vstack([features, newcomers], format="csr"))


def _features(rated):
    """For each id, its indicator and its partners as a unit vector."""
    partners = sparse.diags_array(np.maximum(rated.sum(axis=1), 1) ** -0.5) @ rated
    return sparse.csr_matrix(
        sparse.hstack([sparse.eye_array(rated.shape[0]), partners])
    )
