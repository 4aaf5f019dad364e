import numpy as np
import pytest
from numpy.testing import assert_allclose

from commonsvd.kernels.elementary import raise_to


@pytest.mark.parametrize("power", [0.01, 0.3, 2.0, 80.0])
def test_vectorised_powers(rng, power):
    values = np.concatenate([[0, 1, 0.5, 0.5**0.5], rng.random(999), 10.0 ** -rng.uniform(0, 300, 999)])
    expected = values**power
    raise_to(values, power)
    assert_allclose(values, expected, rtol=3e-13, atol=1e-307)
    assert_allclose(values[:1000], expected[:1000], rtol=0, atol=1e-15)
