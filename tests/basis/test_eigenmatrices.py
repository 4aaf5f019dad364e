import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import assert_same_basis, graded_set
from scipy.fft import dct

import commonsvd as cs


@pytest.mark.parametrize("count", [5, 400])
def test_equals_the_covariance_s_eigenvectors(rng, count):
    A, w = graded_set(rng, count, 3, 4) + 1e5, rng.random(count)
    matrices, variances = cs.eigenmatrices(A, w)
    flat = matrices.reshape(len(matrices), -1)
    assert matrices.shape == (min(count, 12), 3, 4)
    assert_allclose(flat @ flat.T, np.eye(len(flat)), atol=1e-12)
    assert_allclose(
        flat.T * variances @ flat,
        np.cov(A.reshape(count, -1).T, aweights=w),
        atol=1e-10,
    )


def test_streams_ranks_and_float32(rng):
    A = graded_set(rng, 300, 3, 4)
    expected = cs.eigenmatrices(A)
    assert_allclose(
        cs.eigenmatrices(iter(np.array_split(A, 9)), rank=2).matrices,
        expected.matrices[:2],
        atol=1e-10,
    )
    single = cs.eigenmatrices(A.astype(np.float32), rank=0.5)
    assert single.matrices.dtype == single.variances.dtype == np.float32
    assert (
        len(single.variances)
        == 1 + (np.cumsum(expected.variances) < expected.variances.sum() / 2).sum()
    )
    with pytest.raises(
        cs.InputError, match="rank is 13, but the largest allowed here is 12"
    ):
        cs.eigenmatrices(A, rank=13)


def test_photographs_give_the_dct(data):
    blocks = np.asarray(cs.open_set(data / "cvg_ugr", blocks=8))
    assert blocks.shape == (196_608, 8, 8)
    basis = cs.csvd(*cs.eigenmatrices(blocks))
    cosines = dct(np.eye(8), norm="ortho", axis=0)
    assert np.abs(np.diag(cosines @ basis.U)).min() >= 0.99
    assert np.abs(np.diag(cosines @ basis.V)).min() >= 0.99
    assert_same_basis(basis, cs.csvd(blocks, center=True))
