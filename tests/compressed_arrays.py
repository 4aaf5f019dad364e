"""Arrays for the tests of `compress`, and a check of its bound in exact arithmetic."""

import math
from fractions import Fraction

import numpy as np
from numpy.testing import assert_array_equal
from scipy.ndimage import gaussian_filter


def smooth(shape, dtype=np.float32):
    noise = np.random.default_rng(1).normal(size=shape)
    field = gaussian_filter(noise, 2)
    return (field / (field.std() or 1) + noise / 50).astype(dtype)


def spectra(side=48, bands=40):
    """A cube of three smooth maps, each with a rough spectrum."""
    rng = np.random.default_rng(2)
    maps = gaussian_filter(rng.normal(size=(side, side, 3)), (2, 2, 0))
    cube = maps / maps.std() @ rng.normal(size=(3, bands))
    return (cube + rng.normal(size=cube.shape) / 200).astype(np.float32)


def assert_within(X, decoded, rms_error=None, max_error=None, error=None):
    assert (decoded.shape, decoded.dtype) == (X.shape, X.dtype)
    assert np.ma.isMaskedArray(decoded) == np.ma.isMaskedArray(X)
    assert_array_equal(np.ma.getmaskarray(decoded), np.ma.getmaskarray(X))
    before, after = (np.ma.compressed(each) for each in (X, decoded))
    finite = np.isfinite(before)
    assert before[~finite].tobytes() == after[~finite].tobytes()
    if not finite.any():
        return
    before, after = before[finite], after[finite]
    # Whole multiples of the last bit of the smallest value, as Python's integers.
    unit = Fraction(1)
    if X.dtype.kind == "f":
        fractions, exponents = np.frexp(np.array([before, after], float))
        unit = Fraction(2) ** (int(exponents.min()) - 53)
        digits = np.ldexp(fractions, 53).astype(np.int64).astype(object)
        before, after = digits << (exponents - exponents.min()).astype(object)
    errors = before.astype(object) - after.astype(object)
    squares = (errors * errors).sum()
    if max_error is not None:
        assert abs(errors).max() * unit <= Fraction(max_error)
    elif rms_error is not None:
        assert squares * unit**2 <= Fraction(rms_error) ** 2 * math.prod(errors.shape)
    else:
        assert squares <= Fraction(error) ** 2 * (before.astype(object) ** 2).sum()
