import copy
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio
from sklearn.exceptions import NotFittedError

import commonsvd as cs
from commonsvd.applications.codec import coding
from commonsvd.applications.codec.pictures import as_picture


def error(image, decoded):
    return np.sqrt(np.mean((image.astype(float) - decoded) ** 2))


@pytest.mark.parametrize(
    "shape",
    [(1, 1), (1, 40), (33, 1), (8, 8), (17, 23, 1), (9, 7, 2), (20, 31, 3), (3, 3, 4)],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int16])
def test_noise_over_the_whole_range_comes_back(codec, rng, shape, dtype):
    image = rng.integers(
        np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True
    )
    decoded = codec.decode(codec.encode(image, step=8))
    assert (decoded.shape, decoded.dtype) == (shape, dtype)
    assert error(image, decoded) < 5
    np.testing.assert_array_equal(codec.decode(codec.encode(image, step=1e-200)), image)


def test_the_finest_step_keeps_extremes_and_single_levels(codec, rng):
    extremes = (rng.integers(0, 2, (40, 40, 3)) * 65535).astype(np.uint16)
    extremes[8:24] = np.kron(rng.integers(0, 2, (2, 5, 1)), np.full((8, 8, 3), 65535))
    specks = np.where(rng.random((64, 64, 3)) < 0.005, 101, 100).astype(np.uint8)
    for image in (extremes, specks):
        np.testing.assert_array_equal(
            codec.decode(codec.encode(image, step=1 / 16)), image
        )


def test_a_coarser_step_trades_error_for_size(codec, photo):
    steps = [1, 4, 16, 64]
    files = [codec.encode(photo, step) for step in steps]
    errors = [error(photo, codec.decode(file)) for file in files]
    assert (np.diff([len(file) for file in files]) < 0).all() and (
        np.diff(errors) > 0
    ).all()
    assert (
        np.array(errors) < 0.4 * np.array(steps)
    ).all()  # a uniform error is 0.29 steps
    assert codec.encode(photo) == codec.encode(photo, step=20)
    assert codec.decode(codec.encode(photo, step=1e200)).shape == photo.shape


@pytest.mark.parametrize("level", [0, 77, 255])
def test_a_constant_image_is_exact_and_small(codec, level):
    image = np.full((60, 50, 3), level, np.uint8)
    data = codec.encode(image)
    assert len(data) < 150
    np.testing.assert_array_equal(codec.decode(data), image)


@pytest.mark.parametrize("target", [25, 33.5, 48])
def test_a_target_psnr_is_reached_narrowly(codec, photo, target):
    for image in (photo, photo[..., 0].astype(np.uint16) * 257):
        reached = peak_signal_noise_ratio(
            image, codec.decode(codec.encode(image, psnr=target))
        )
        assert target <= reached < target + 0.2


def test_targets_beyond_either_end(codec, grey):
    np.testing.assert_array_equal(codec.decode(codec.encode(grey, psnr=1e200)), grey)
    assert len(codec.encode(grey, psnr=1)) <= len(codec.encode(grey, step=300))
    assert codec.decode(codec.encode(np.full((9, 9), 5, np.uint8), psnr=40)).min() == 5


def test_tiles_and_threads_change_nothing(codec, photo):
    image = np.tile(photo[:21], (1, 19, 1))
    with cs.settings(threads=1):
        data, expected = coding.encode(codec.model_, as_picture(image), 10)
    with cs.settings(threads=3):
        assert codec.encode(image, 10) == data
        np.testing.assert_array_equal(
            codec.decode(data), expected
        )  # what the encoder predicted from
    assert error(image, expected) < 4


def test_shift_units_dtype_and_layout(codec, grey):
    data = codec.encode(grey, 12)
    expected = codec.decode(data)
    frozen = grey.copy()
    frozen.flags.writeable = False
    for same in (frozen, np.asfortranarray(grey), np.repeat(grey, 2, axis=1)[:, ::2]):
        assert codec.encode(same, 12) == data
    for dtype in (">u2", np.int16, np.int64, np.float32, np.float64):
        decoded = codec.decode(codec.encode(grey.astype(dtype), 12))
        assert decoded.dtype == np.dtype(dtype).newbyteorder("=")
        np.testing.assert_array_equal(decoded, expected)
    np.testing.assert_array_equal(
        codec.decode(codec.encode(grey.tolist(), 12)), expected
    )
    for shift in (-30000, 60000):
        np.testing.assert_array_equal(
            codec.decode(codec.encode(grey.astype(int) + shift, 12)) - shift, expected
        )
    deep = codec.decode(codec.encode(grey.astype(np.uint16) * 256, 12 * 256))
    assert np.abs(deep / 256 - expected).max() <= 0.51


def test_a_tensor_is_coded_like_an_array(codec, grey, torch):
    assert codec.encode(torch.from_numpy(grey)) == codec.encode(grey)


def test_copies_threads_and_forks_agree(codec, grey, tmp_path):
    data = codec.encode(grey)
    cs.save(codec, tmp_path / "codec.npz")
    others = [
        cs.load(tmp_path / "codec.npz"),
        copy.deepcopy(codec),
        pickle.loads(pickle.dumps(codec)),
    ]
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda other: other.encode(grey), others * 3)) == {data}
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(1) as pool:
            np.testing.assert_array_equal(
                pool.apply_async(codec.decode, [data]).get(60), codec.decode(data)
            )


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros(5, np.uint8), "shape"),
        (np.zeros((0, 5), np.uint8), "shape"),
        (np.zeros((4, 4, 5), np.uint8), "channels"),
        (np.full((4, 4), 0.5), "fractions"),
        (np.ones((4, 4), complex), "complex"),
        (np.ones((4, 4), bool), "bool"),
        (np.array([[1.0, np.nan]]), r"image\[0, 1\] is NaN"),
        (np.ma.masked_equal([[1, 2]], 2), "masked"),
        (np.array([[0, 70000]]), "16 bits"),
        (np.array([[-1, 65535]]), "16 bits"),
        (np.array([[0, 1e200]]), "16 bits"),
        (np.broadcast_to(np.uint8(0), (50000, 50000)), "2.5 GB"),
    ],
)
def test_bad_images_are_refused(codec, image, message):
    with pytest.raises(cs.InputError, match=message):
        codec.encode(image)


@pytest.mark.parametrize(
    "options",
    [
        {"step": 0},
        {"step": np.nan},
        {"step": "2"},
        {"psnr": -1},
        {"step": 1, "psnr": 9},
    ],
)
def test_bad_options_are_refused(codec, grey, options):
    with pytest.raises(cs.InputError, match=next(iter(options))):
        codec.encode(grey, **options)


def test_an_unfitted_codec_says_so(grey):
    with pytest.raises(NotFittedError):
        cs.BlockCodec().encode(grey)


def test_psnr_takes_its_white_from_the_bits_in_use(codec, grey):
    deep = grey.astype(np.uint16) * 16
    assert (
        40
        <= peak_signal_noise_ratio(
            deep, codec.decode(codec.encode(deep, psnr=40)), data_range=4095
        )
        < 40.5
    )
