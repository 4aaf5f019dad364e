"""The bound holds, whatever the values, and what is special comes back exactly."""

import numpy as np
import pytest
from compressed_arrays import assert_within, smooth, spectra
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_array_equal
from scipy.ndimage import gaussian_filter

import commonsvd as cs

INTEGERS = [f"{sign}{size}" for sign in "iu" for size in (1, 2, 4, 8)]
KINDS = ["rms_error", "max_error"]
SHAPES = [
    (1,),
    (3000,),
    (70, 50),
    (1, 40, 1),
    (20, 30, 3),
    (2, 3, 17, 33),
    (3, 4, 5, 6, 7),
]


def round_trip(X, **options):
    data = cs.compress(X, **options)
    bound = {key: options[key] for key in (*KINDS, "error") if key in options}
    assert_within(X, cs.decompress(data), **bound)
    return data


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", SHAPES)
def test_every_order(shape, kind):
    for size in (0.5, 0.02, 1e-4):
        round_trip(smooth(shape), **{kind: size})


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("code", [*INTEGERS, "f2", "f4", "f8", ">f4", ">i2", "b1"])
def test_the_bound_holds_in_every_dtype(code, kind):
    X = (np.clip(smooth((12, 20, 40)), -2, 2) * 30 + 60).astype(code)
    for size in (0, 0.1, 0.3, 0.6, 1, 2.5, 1000):
        round_trip(X, **{kind: size})


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scale", [1e-310, 1e-150, 1e150, 1e307])
def test_any_scale(scale, kind):
    X = smooth((30, 40), float)
    round_trip(X * scale, **{kind: scale / 100})
    round_trip(X * scale, error=0.01)


@pytest.mark.parametrize("code", ["f2", "f4", "f8"])
def test_bounds_around_the_precision_of_the_dtype(code):
    X = (smooth((30, 40), float) + 100).astype(code)
    for share in (1e-30, 0.3, 0.9, 1.1, 3, 10):
        for kind in KINDS:
            data = round_trip(X, **{kind: share * float(np.spacing(X.max()))})
            assert len(data) < X.nbytes


def test_integers_at_the_ends_of_their_range(rng):
    for code in ("i8", "u8", "i4"):
        limits = np.iinfo(code)
        X = rng.integers(limits.min, limits.max, (20, 20), code, endpoint=True)
        X[0, :2] = limits.min, limits.max
        for size in (0, 3, limits.max / 100):
            round_trip(X, max_error=size)
            round_trip(limits.max - (X % 100), rms_error=size)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    arrays.arrays(
        st.sampled_from(["f2", "f4", "f8", "i1", "u2", "i8", "u8"]),
        arrays.array_shapes(max_dims=5, max_side=6),
    ),
    st.sampled_from([*KINDS, "error"]),
    st.floats(0, 1e308) | st.floats(0, 2),
)
def test_any_array(X, kind, size):
    round_trip(X, **{kind: size % 1 if kind == "error" else size})


def test_a_relative_bound_is_that_of_the_whole():
    X = smooth((40, 64)) * np.geomspace(1, 1000, 40, dtype="f4")[:, None]
    decoded = cs.decompress(round_trip(X, error=0.01, tile=(10, 64)))
    assert np.linalg.norm(decoded - X) > 0.005 * np.linalg.norm(X)


def test_an_rms_bound_is_nearly_used_up():
    X = spectra()
    for size in (0.3, 0.03, 0.003):
        assert np.std(cs.decompress(cs.compress(X, rms_error=size)) - X) > 0.94 * size


@pytest.mark.parametrize("value", [0, -3.7, np.nan, np.inf])
def test_a_constant_array_takes_few_bytes(value):
    X = np.full((50, 60, 70), value)
    data = cs.compress(X, error=0.01)
    assert len(data) < (120 if np.isfinite(value) else 500)
    assert_array_equal(cs.decompress(data), X)


def test_white_noise_is_near_the_shannon_bound(rng):
    X = rng.standard_normal((200, 300))
    bits = 8 * len(round_trip(X, rms_error=1 / 16)) / X.size
    assert 4 < bits < 4.25  # no code reaches log2(16), and rounding alone takes 4.25


def test_random_bytes_gain_only_a_header(rng):
    X = rng.integers(256, size=(50, 70), dtype=np.uint8)
    assert len(round_trip(X, max_error=0)) < X.nbytes + 40


@pytest.mark.parametrize("kind", [*KINDS, "error"])
def test_special_values_are_exact_and_cheap(kind, rng):
    X = smooth((10, 60, 80))
    whole = len(cs.compress(X, **{kind: 0.02}))
    X[:, 20:40, 10:50] = np.nan
    X[0, 0, :3] = np.inf, -np.inf, np.array(0x7FA01234, "u4").view("f4")
    X[5, 50:] = -9999
    decoded = cs.decompress(data := round_trip(X, **{kind: 0.02}))
    assert_array_equal(decoded[5, 50:], -9999)
    assert len(data) < 1.3 * whole


@pytest.mark.parametrize("code", ["f4", "i2"])
def test_a_mask_survives_and_hides_its_values(code, rng):
    values = (smooth((30, 40)) * 100).astype(code)
    X = np.ma.array(values, mask=rng.random((30, 40)) < 0.2, fill_value=-7)
    X.data[X.mask] = 30_000
    X[:10] = np.ma.masked
    decoded = cs.decompress(round_trip(X, rms_error=2, tile=(10, 40)))
    assert decoded.fill_value == -7
    assert_array_equal(decoded.data[X.mask], -7)


def test_kept_values_are_exact():
    X = np.maximum(smooth((60, 60)), 0)
    decoded = cs.decompress(round_trip(X, max_error=0.05, keep=0))
    assert_array_equal(decoded[X == 0], 0)


def test_values_stay_within_their_range():
    X = (smooth((60, 60)) > 0) * np.float32(0.7)
    decoded = cs.decompress(cs.compress(X, rms_error=0.1))
    assert decoded.min() >= 0 and decoded.max() <= X.max()


def test_a_learned_basis_finds_what_wavelets_miss(rng):
    X = spectra()
    unrelated = rng.permuted(X, axis=-1)
    sizes = [len(round_trip(each, rms_error=0.03)) for each in (X, unrelated)]
    assert sizes[0] < sizes[1] / 10


def test_learning_does_not_spoil_a_smooth_field(monkeypatch, rng):
    from commonsvd.applications.compression import planning, transform

    X = gaussian_filter(rng.normal(size=(6, 120, 240)), (0, 6, 3))
    X *= np.hanning(120)[:, None] ** 4 / X.std()
    bounds = (0.01, 0.03, 0.1)
    sizes = [len(cs.compress(X, rms_error=size)) for size in bounds]
    monkeypatch.setattr(
        planning,
        "learn_axis",
        lambda _, axis, levels, noise: transform.AxisBasis(levels),
    )
    for size, bound in zip(sizes, bounds, strict=True):
        assert size < 1.05 * len(cs.compress(X, rms_error=bound))


def test_the_input_is_left_alone():
    X = smooth((30, 40))
    X[3] = np.nan
    before = X.copy()
    round_trip(X, rms_error=0.1)
    assert_array_equal(X, before)
    X.flags.writeable = False
    assert round_trip(X, rms_error=0.1) == round_trip(
        np.asfortranarray(X), rms_error=0.1
    )


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ([1.0], {}, "exactly one"),
        ([1.0], {"error": 0.1, "max_error": 1}, "exactly one"),
        ([1.0], {"max_error": -1}, "zero or more"),
        ([1.0], {"rms_error": np.nan}, "finite"),
        ([1.0], {"error": "0.1"}, "finite number"),
        ([1.0], {"error": 5}, "share"),
        ([1j], {"error": 0.1}, "real and imaginary"),
        (["a"], {"error": 0.1}, "X"),
        (1.0, {"error": 0.1}, "1 to 5 axes"),
        (np.ones((1,) * 6), {"error": 0.1}, "1 to 5 axes"),
        (np.ones((0, 3)), {"error": 0.1}, "shape"),
        ([1.0], {"error": 0.1, "tile": (1, 1)}, "each axis"),
        ([1.0], {"error": 0.1, "tile": (0,)}, "tile"),
        (np.ones(70_000), {"error": 0.1, "tile": (70_000,)}, "at most"),
        ([1.0], {"error": 0.1, "keep": "x"}, "keep"),
    ],
)
def test_refusals(X, options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.compress(X, **options)
