"""The coder writes the bits of constriction, with which the first images were coded."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from commonsvd.applications.bitstream import ans, runs


@pytest.mark.parametrize("count", [0, 1, 3, 5000])
def test_the_bits_are_those_of_constriction(rng, count):
    stream = pytest.importorskip("constriction").stream
    odds = rng.random((count, 9)) ** 20 + 1e-12
    frequencies = rng.integers(1, 10**6, (2, 9))
    ranges = (2 + rng.random(count) ** 9 * (2**24 - 2)).astype(np.int32)
    first, second = rng.integers(9, size=(2, count), dtype=np.int32)
    third = np.where(first > 6, ranges - 1, rng.integers(ranges)).astype(np.int32)

    def code(coder, symbols):
        runs.code_by_odds(coder, odds, symbols[0])
        tables = runs.as_tables(frequencies)
        runs.code_by_tables(coder, tables, np.array([0, count]), symbols[1])
        runs.code_evenly(coder, ranges, symbols[2])

    encoder = ans.new_encoder(3 * count)
    code(encoder, [first, second, third])
    peer, models = stream.stack.AnsCoder(), stream.model
    peer.encode_reverse(third, models.Uniform(), ranges)
    peer.encode_reverse(second, models.Categorical(frequencies[1] * 1.0, perfect=False))
    peer.encode_reverse(first, models.Categorical(perfect=False), odds)
    assert ans.pack(encoder) == peer.get_compressed().astype("<u4").tobytes()

    decoder = ans.new_decoder(ans.pack(encoder))
    decoded = np.empty((3, count), np.int32)
    code(decoder, decoded)
    assert_array_equal(decoded, [first, second, third])
    assert ans.is_spent(decoder)
