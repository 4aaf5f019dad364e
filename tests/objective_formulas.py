"""The built-in objectives as plain formulas, and the solvers of each."""

import numpy as np

FORMULAS = {
    "l4": lambda C: -(C**4),
    "l1": np.abs,
    "diagonal": lambda C: C**2 * (1 - np.eye(*C.shape[1:])),
    "energy": lambda C: -(C**2),
}
DEGREES = {"l4": 4, "l1": 1, "diagonal": 2, "energy": 2}
ROUTES = [
    ("l4", "jacobi"),
    ("l4", "polar"),
    ("l4", "lbfgs"),
    ("l1", "lbfgs"),
    ("diagonal", "jacobi"),
    ("diagonal", "lbfgs"),
    ("energy", "alternating"),
    ("energy", "lbfgs"),
]


def options(name, method="auto"):
    return {
        "objective": name,
        "method": method,
        "rank": 2 if name == "energy" else None,
    }


def value(name, U, V, A, weights=None):
    terms = FORMULAS[name](U.T @ A @ V).sum(axis=(1, 2))
    return terms.sum() if weights is None else terms @ weights
