"""Whether sums over a set were precise enough for the eigenvalues that are kept.

Rounding moves every eigenvalue by a share of the largest, so a small one keeps few
digits. The sums cover all of the data, so their spectrum shows every such case: an
offset, a huge row or column, or a few huge matrices.
"""

import numpy as np

from commonsvd.basis.model.spectrum import Spectrum
from commonsvd.kernels.arrays import real_dtype

# By a value's bytes, the smallest share of the largest eigenvalue that sums resolve: to
# about four digits in float32, and seven in float64.
_TRUSTED_SHARE = {4: 1 / 256, 8: 1e-9}


class TooCoarse(ArithmeticError):
    """Sums in float32 fall short. The caller makes them again in float64."""


def trusted_count(values: np.ndarray, dtype: np.dtype) -> int:
    """How many of these eigenvalues can be taken from sums in `dtype`."""
    share = _TRUSTED_SHARE[real_dtype(dtype).itemsize]
    return int((values >= share * values.max()).sum())


def is_trusted(spectra: list[Spectrum], counts: list[int], dtype: np.dtype) -> bool:
    """Whether each spectrum's leading `count` values can."""
    return all(
        trusted_count(side.values, dtype) >= count
        for side, count in zip(spectra, counts, strict=False)
    )
