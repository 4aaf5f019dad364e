import numpy as np
import pytest
from scipy.fft import dctn
from scipy.ndimage import gaussian_filter1d
from sklearn.base import clone

import commonsvd as cs
from commonsvd.applications.codec import blocks, entropy
from commonsvd.applications.codec.kernels.block_pixels import REACH, TAPS, filter_inputs
from commonsvd.applications.codec.layout import BlockLayout, join


def quick(images, **options):
    return cs.BlockCodec(**{"n_bases": 3, "max_iter": 3, **options}).fit(images)


def streaks(rng):
    """Noise drawn out along one diagonal, which no separable basis suits."""
    smooth = gaussian_filter1d(rng.normal(size=(96, 192)), 5, axis=0)
    sheared = np.array([np.roll(row, shift)[96:] for shift, row in enumerate(smooth)])
    return np.clip(128 + 150 * sheared, 0, 255).astype(np.uint8)


def test_learned_bases_beat_the_dct_where_they_should(rng):
    images = [streaks(rng) for _ in range(6)]
    codecs = {
        basis: quick(images[:4], basis=basis, max_iter=6)
        for basis in ("learned", "dct")
    }
    assert (
        cs.compare_codecs(codecs, images[4:], peers=[]).bd_rate("learned", "dct") < -20
    )
    spectra = np.abs(dctn(codecs["dct"].bases_, axes=(2, 3), norm="ortho")).reshape(
        3, 64, 64
    )
    np.testing.assert_allclose(
        spectra.max(axis=1), 1, atol=1e-3
    )  # each class holds every DCT vector
    vectors = codecs["learned"].bases_.reshape(3, 64, 64)
    np.testing.assert_allclose(
        vectors @ vectors.mT, np.tile(np.eye(64), (3, 1, 1)), atol=2e-3
    )


def test_the_model_ignores_order_shift_dtype_layout_and_threads(training):
    before = [image.copy() for image in training]
    with cs.settings(threads=1):
        first = quick(training)
    with cs.settings(threads=3):
        second = clone(first).fit(
            np.asfortranarray(image, np.float32) + 1000 for image in training[::-1]
        )
    assert (
        first.model_.fingerprint
        == second.model_.fingerprint
        != quick(training, random_state=1).model_.fingerprint
    )
    assert all(map(np.array_equal, before, training))


def test_deep_images_teach_as_much_as_shallow_ones(training, codec, grey):
    deep = clone(codec).fit([image.astype(np.uint16) * 257 for image in training])
    assert (
        abs(
            cs.compare_codecs({"deep": deep, "plain": codec}, [grey], peers=[]).bd_rate(
                "deep", "plain"
            )
        )
        < 8
    )


@pytest.mark.parametrize(
    "images",
    [
        [np.zeros((20, 20), np.uint8)],
        [[[7]]],
        np.arange(120).reshape(2, 6, 10),
        np.arange(90).reshape(5, 6, 3),
    ],
)
def test_a_codec_trained_on_next_to_nothing_still_works(images, photo):
    codec = quick(images, n_bases=None)
    assert np.std(codec.decode(codec.encode(photo, 4)) - photo.astype(float)) < 3
    np.testing.assert_array_equal(codec.decode(codec.encode(photo, 0.01)), photo)


def test_one_class_is_enough(training, grey):
    codec = quick(training, n_bases=1)
    assert np.std(codec.decode(codec.encode(grey, 10)) - grey.astype(float)) < 4


@pytest.mark.parametrize(
    ("options", "images", "message"),
    [
        ({"basis": "klt"}, None, "'learned', 'dct'"),
        ({"n_bases": 257}, None, "256"),
        ({"max_iter": 1}, None, "at least 2"),
        ({"random_state": "x"}, None, "random_state"),
        ({}, [], "empty"),
        ({}, "photos", "list of arrays"),
        ({}, [np.ones((9, 9)), np.full((9, 9), 0.5)], r"images\[1\]"),
    ],
)
def test_bad_training_input_is_refused(training, options, images, message):
    with pytest.raises(cs.InputError, match=message):
        cs.BlockCodec(**options).fit(training if images is None else images)


def test_the_kernels_match_plain_formulas(codec, grey):
    model, layout = codec.model_, BlockLayout([grey.shape])
    symbols, pixels = blocks.quantise(
        model, layout, layout.cut([grey / 9.0 - 14]), layout.spread([1e9])
    )
    again = entropy.read(model, layout, entropy.write(model, layout, symbols))
    assert np.array_equal(again.labels, symbols.labels) and np.array_equal(
        again.values, symbols.values
    )

    (grid,) = layout.grids
    plane = join(pixels, grid)
    around, block = plane[14:24, 22:40].astype(float), grid[2, 3]
    border = np.r_[around[2:, 1], around[2:, 0], around[1::-1, 2:10].ravel()]
    level = (border[:8].mean() + border[16:24].mean()) / 2
    border = (
        np.r_[border, around[1::-1, 1::-1].ravel(), around[1::-1, 10:].ravel()] - level
    )
    kind = symbols.labels[0, block]
    expected = (
        level
        + border @ model.predictors[kind]
        + symbols.values[block] @ model.bases[kind].astype(float)
    )
    np.testing.assert_allclose(plane[16:24, 24:32].ravel(), expected, atol=1e-4)

    ends, taps = symbols.labels[1, grid], np.empty((*grid.shape, 64, TAPS), np.float32)
    filter_inputs(np.pad(plane, REACH, "edge"), taps)
    weights = model.filters[np.digitize(ends, [1, 4, 12])]
    change = layout.cut([blocks.correction(model, plane, ends)])[grid]
    np.testing.assert_allclose(change, (taps * weights).sum(axis=-1), atol=1e-5)
