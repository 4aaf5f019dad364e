"""EASE (Steck, 2019): each item's column regressed on all the others, with a ridge.

Both forms give the same scores, for every user and item.
"""

import numpy as np
from scipy.linalg import inv


def by_items(X, penalty):
    """As published: from the inverse of the items' Gram matrix."""
    gram = X.T @ X
    gram[np.diag_indices_from(gram)] += penalty
    precision = inv(gram, overwrite_a=True, check_finite=False, assume_a="pos")
    return X - X @ precision / precision.diagonal()


def by_users(X, penalty):
    """By Woodbury's identity, which is far quicker where the users are few."""
    gram = X @ X.T
    solved = np.linalg.inv(gram + penalty * np.eye(len(X), dtype=X.dtype)) @ X
    leverages = np.einsum("ui,ui->i", X, solved)
    return X - penalty * solved / (1 - leverages)
