import numpy as np
import pandas as pd
import pytest
from scipy.sparse import eye_array

import commonsvd as cs


def gapped(rows=120, columns=20, rank=3, noise=0.1, share=0.25):
    rng = np.random.default_rng(0)
    true = rng.normal(size=(rows, rank)) @ rng.normal(
        size=(rank, columns)
    ) + rng.normal(size=columns)
    return true, np.where(
        rng.random(true.shape) < share,
        np.nan,
        true + noise * rng.normal(size=true.shape),
    )


TRUE, M = gapped()
GAPS = np.isnan(M)


@pytest.mark.parametrize(
    ("shape", "share"), [((60, 40, 3), 0.3), ((200, 100, 5), 0.8), ((15, 300, 2), 0.3)]
)
def test_a_matrix_of_low_rank_is_recovered(shape, share):
    true, given = gapped(*shape, noise=0, share=share)
    filled, report = cs.complete(given, return_report=True)
    np.testing.assert_allclose(filled, true, atol=1e-4)
    assert (report.rank, report.gaps) == (shape[2], np.isnan(given).sum())


def test_the_rank_is_chosen_on_held_out_cells_and_known_cells_stay(rng):
    given = M.copy()
    given.flags.writeable = False
    filled, report = cs.complete(given, return_report=True)
    np.testing.assert_array_equal(filled[~GAPS], M[~GAPS])
    assert report.rank == 3
    assert np.std((filled - TRUE)[GAPS]) < 0.07
    noise = np.where(GAPS, np.nan, rng.normal(size=M.shape))
    with pytest.warns(cs.AccuracyWarning, match="say little about each other"):
        filled, report = cs.complete(noise, return_report=True)
    assert report.rank == 0
    np.testing.assert_allclose(
        filled, np.where(GAPS, np.nanmean(noise, axis=0), noise), atol=1e-9
    )


def test_too_large_a_rank_does_little_harm():
    assert np.std((cs.complete(M, 12) - TRUE)[GAPS]) < 0.08


def test_fill_is_the_gaussian_conditional_mean(rng):
    covariance = np.array([[1, 0.8, 0.5], [0.8, 1, 0.6], [0.5, 0.6, 1]])
    given = rng.multivariate_normal(np.zeros(3), covariance, 30_000)
    given[::5, 0] = np.nan
    expected = given[::5, 1:] @ np.linalg.solve(covariance[1:, 1:], covariance[1:, 0])
    assert np.std(cs.complete(given)[::5, 0] - expected) < 0.05


def test_shift_units_order_dtype_and_layout_change_nothing(rng):
    expected = cs.complete(M)
    for scale, shift in [
        (1, 1e8),
        (1e200, 0),
        (1e-200, 0),
        (np.logspace(-150, 150, 20), 0),
        (1, np.arange(20) * 1e3),
    ]:
        np.testing.assert_allclose(
            (cs.complete(M * scale + shift) - shift) / scale, expected, atol=1e-6
        )
    order = rng.permutation(len(M))
    np.testing.assert_allclose(cs.complete(M[order]), expected[order], atol=1e-8)
    for other in (
        np.asfortranarray(M),
        M.tolist(),
        np.where(GAPS, None, M),
        np.ma.array(np.nan_to_num(M), mask=GAPS),
    ):
        np.testing.assert_allclose(cs.complete(other), expected, atol=1e-8)
    single = cs.complete((M * 1e30).astype(np.float32))
    assert single.dtype == np.float32
    np.testing.assert_allclose(single / 1e30, expected, atol=1e-4)


def test_threads_change_nothing():
    given = gapped(3000, 40, 12)[1]
    with cs.settings(threads=1):
        expected = cs.complete(given, 12)
    with cs.settings(threads=3):
        np.testing.assert_allclose(cs.complete(given, 12), expected, atol=1e-9)


def test_tensors_and_dask_arrays(torch, da):
    expected = cs.complete(M, 3)
    torch.testing.assert_close(cs.complete(torch.tensor(M), 3), torch.tensor(expected))
    np.testing.assert_allclose(cs.complete(da.from_array(M, (50, 20)), 3), expected)


def test_a_frame_keeps_its_labels_text_and_integers():
    frame = pd.DataFrame(
        {
            "a": [1.0, 2, 3, 4, 5, 6],
            "b": pd.array([2, 4, None, 8, 10, 12]),
            "c": list("uvwxyz"),
        }
    )
    frame = frame.assign(d=np.arange(6), e=[3, 6, 9, None, 15, 18]).set_axis(
        list("ABCDEF")
    )
    before = frame.copy()
    filled = cs.complete(frame)
    pd.testing.assert_frame_equal(frame, before)
    pd.testing.assert_frame_equal(filled[["a", "c", "d"]], frame[["a", "c", "d"]])
    assert (filled.loc["C", "b"], filled.loc["D", "e"]) == pytest.approx(
        (6, 12), abs=1e-3
    )


def test_degenerate_tables():
    nan = np.nan
    assert cs.complete([[0.1, 0], [nan, nan], [0.1, 0]]).tolist() == [[0.1, 0]] * 3
    assert cs.complete([[1], [nan], [3]]).tolist() == [[1], [2], [3]]
    assert cs.complete([[1, nan], [2, 3]]).tolist() == [[1, 3], [2, 3]]
    assert cs.complete(np.array([[1, 2]], np.uint8)).dtype == np.float64
    assert cs.complete([[1, 2, 3], [2, 4, nan], [3, 6, 9]])[1, 2] == pytest.approx(
        6, abs=0.01
    )
    assert cs.complete([[1, 2, 3], [2, 4, 6], [3, 6, nan]])[2, 2] == pytest.approx(
        9, abs=0.01
    )
    np.testing.assert_allclose(
        cs.complete(np.vstack([M, np.full(20, nan)]))[-1], TRUE.mean(axis=0), atol=0.05
    )


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        ([[1, np.nan], [2, np.nan]], {}, r"M\[:, 1\] has no known value"),
        (pd.DataFrame({"a": [1, 2], "b": np.nan}), {}, "column 'b' has no known value"),
        (pd.DataFrame({"a": ["x"]}), {}, "no column of numbers"),
        ([[np.nan, 1], [np.inf, 2]], {}, r"M\[1, 0\] is infinity"),
        ([[1j, np.nan]], {}, "Complex"),
        ([1, np.nan], {}, "must be a matrix"),
        (eye_array(3), {}, "sparse"),
        (M, {"rank": 21}, "largest allowed here is 20"),
        (M, {"tol": 0}, "tol"),
        (np.broadcast_to(np.nan, (10**7, 10**6)), {}, "of memory"),
    ],
    ids=range(10),
)
def test_bad_input_is_refused(given, options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.complete(given, **options)


def test_stopping_early_is_reported():
    with pytest.warns(cs.ConvergenceWarning, match="raise max_iter"):
        cs.complete(M, 3, max_iter=3)


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize(("side", "rank", "share"), [(30, 10, 0.2), (20, 6, 0.25)])
def test_an_exact_table_with_few_cells_for_each_parameter_is_recovered(
    rng, side, rank, share, given
):
    true = rng.normal(size=(side, rank)) @ rng.normal(size=(rank, side))
    gapped = np.where(rng.random(true.shape) < share, np.nan, true)
    filled, report = cs.complete(gapped, rank if given else None, return_report=True)
    assert report.rank == rank
    np.testing.assert_allclose(filled, true, atol=0.01)


def test_a_given_rank_that_just_determines_the_table():
    assert cs.complete([[1, 2], [2, 4], [3, np.nan]], rank=1)[2, 1] == pytest.approx(
        6, rel=1e-3
    )


def half_known(seed, share=0.5):
    rng = np.random.default_rng(seed)
    true = rng.normal(size=(20, 4)) @ rng.normal(size=(4, 20))
    return true, np.where(rng.random(true.shape) < share, np.nan, true)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_factors_that_the_cells_only_just_determine_are_found(seed):
    true, given = half_known(seed)
    filled, report = cs.complete(given, return_report=True)
    assert report.rank == 4
    np.testing.assert_allclose(filled, true, atol=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_too_few_cells_bring_a_warning_and_a_fair_estimate(seed):
    true, given = half_known(seed, share=0.65)
    with pytest.warns(cs.AccuracyWarning, match="too few cells are known"):
        filled, report = cs.complete(given, return_report=True)
    misses = ((filled - true) / true.std(axis=0))[np.isnan(given)]
    assert report.error == pytest.approx(np.sqrt(np.mean(misses**2)), rel=0.25)
