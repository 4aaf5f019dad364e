import numpy as np
import pytest

from commonsvd.linalg.svd import noise_floor


@pytest.mark.parametrize("shape", [(200, 200), (900, 60), (50, 400)])
def test_the_level_and_the_rank_of_a_planted_matrix(rng, shape):
    noise = 0.3 * rng.normal(size=shape)
    values = np.linalg.svdvals(noise)
    assert noise_floor.noise_level(values, shape) == pytest.approx(0.3, rel=0.03)
    assert noise_floor.noise_edge(0.3, shape) == pytest.approx(values[0], rel=0.05)
    assert noise_floor.count_above_noise(values, shape) == 0

    signal = rng.normal(size=(shape[0], 4)) @ rng.normal(size=(4, shape[1]))
    values = np.linalg.svdvals(signal + noise)
    assert noise_floor.count_above_noise(values, shape) == 4


def test_the_threshold_of_a_square_matrix_is_four_over_root_three():
    threshold = noise_floor.optimal_threshold(1, (100, 100))
    assert threshold == pytest.approx(10 * 4 / np.sqrt(3))
