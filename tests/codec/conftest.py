import numpy as np
import pytest
from skimage import data

import commonsvd as cs


@pytest.fixture(scope="session")
def training():
    return [
        data.camera()[60:260, 120:330],
        data.coins()[:150, :160],
        data.astronaut()[:120, 150:280],
    ]


@pytest.fixture(scope="session")
def codec(training):
    return cs.BlockCodec(n_bases=6, max_iter=5).fit(training)


@pytest.fixture(scope="session")
def photo():
    return data.chelsea()[80:171, 130:247]


@pytest.fixture(scope="session")
def grey(photo):
    return np.ascontiguousarray(photo[..., 1])
