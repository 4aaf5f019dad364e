"""Random starts reach every part of the space of bases."""

import itertools

import numpy as np
import pytest

import commonsvd as cs
from commonsvd.basis.model.rotations import Rotations


def distance_to(target):
    return cs.Objective(lambda C: (C - target) ** 2, lambda C: 2 * (C - target))


def with_determinant(matrix, sign):
    matrix[:, 0] *= sign * np.sign(np.linalg.det(matrix))
    return matrix


@pytest.mark.parametrize("side", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("sign", [1, -1])
def test_an_orthogonal_target_of_either_determinant(orthogonal, side, sign):
    target = with_determinant(orthogonal(side), sign)
    basis = cs.refine(
        [np.eye(side)], "identity", objective=distance_to(target), n_starts=2
    )
    np.testing.assert_allclose(basis.transform(np.eye(side)), target, atol=1e-4)


@pytest.mark.parametrize("side", [2, 4])
@pytest.mark.parametrize("signs", list(itertools.product([1, -1], repeat=2)))
def test_each_side_needs_its_own_determinant(rng, orthogonal, side, signs):
    A = rng.normal(size=(6, side, side))
    U, V = (with_determinant(orthogonal(side), sign) for sign in signs)
    target = U.T @ A @ V
    objective = cs.Objective(
        lambda C, _: (np.sum((C - target) ** 2), 2 * (C - target)), over="set"
    )
    assert cs.refine(A, objective=objective, n_starts=48).objective < 1e-6


def test_starts_are_uniform(rng):
    points = np.array(Rotations((3, 3)).random(rng, 2000))
    assert np.abs(points.mean(axis=0)).max() < 0.06
    assert len(np.unique(np.sign(np.linalg.det(points[:4])), axis=0)) == 4
