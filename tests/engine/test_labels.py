"""Over every call that takes two labelled things: another order changes nothing, and
other names are refused.
"""

import datetime
import decimal
import enum
import uuid

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import commonsvd as cs

_rng = np.random.default_rng(0)
TABLE, SET, VECTOR = (
    _rng.normal(size=(12, 4)) * [4, 3, 2, 1],
    _rng.normal(size=(12, 3, 4)),
    _rng.random(12) + 0.5,
)
COVARIANCES = SET.mT @ SET + np.eye(4)
NAMES = {
    "text": lambda count: [f"n{k}" for k in range(count)],
    "integers": lambda count: list(range(count)),
    "numbers": lambda count: list(400 + 12.5 * np.arange(count)),
    "dates": lambda count: list(pd.date_range("2024-01-01", periods=count)),
}


class Labelling:
    """Gives arrays labels of one kind in one library.

    `second` then reorders them, or changes one name.
    """

    def __init__(self, library, kind, change, optional):
        self.library, self.names, self.change, self.optional = (
            library,
            NAMES[kind],
            change,
            optional,
        )

    def first(self, values):
        return self._made(values, [self.names(side) for side in values.shape])

    def second(self, values, *axes):
        names = [self.names(side) for side in values.shape]
        for axis in axes:
            if self.change == "order":
                order = np.roll(np.arange(values.shape[axis]), 1)
                values, names[axis] = (
                    values.take(order, axis),
                    [names[axis][k] for k in order],
                )
            elif self.change == "name":
                names[axis][1] = self.names(100)[-1]
        return self._made(values, names)

    def _made(self, values, names):
        if self.library is None:
            return values
        if self.library == "xarray":
            dimensions = [
                f"axis of {side}" + "'" * values.shape[:k].count(side)
                for k, side in enumerate(values.shape)
            ]
            return self.optional("xarray").DataArray(
                values, dict(zip(dimensions, names, strict=True)), dimensions
            )
        if values.ndim == 1:
            return pd.Series(values, names[0])
        if values.ndim == 3:
            return pd.Series(
                [self._made(matrix, names[1:]) for matrix in values], names[0]
            )
        if self.library == "polars":
            return self.optional("polars").DataFrame(values, schema=names[1])
        if self.library == "anndata":
            frames = [pd.DataFrame(index=side) for side in names]
            return self.optional("anndata").AnnData(sparse.csr_array(values), *frames)
        return pd.DataFrame(values, *names)


def stored(model, folder):
    cs.save(model, folder / "model.npz")
    return cs.load(folder / "model.npz")


def mixed_set(of, A=SET):
    return [of.first(A[0]), *(of.second(matrix, 0, 1) for matrix in A[1:])]


def two_batches(model, of, A, *axes):
    return model.partial_fit(of.first(A)).partial_fit(of.second(A[::-1] ** 2, *axes))


def scores_again(of, model):
    names = model.fit(TABLE).get_feature_names_out()
    scores = pd.DataFrame(model.transform(TABLE), columns=names)
    changed = {
        "order": scores.iloc[:, ::-1],
        "name": scores.rename(columns={names[1]: "other"}),
    }
    return model.inverse_transform(changed.get(of.change, scores))


def ratings(of):
    pairs = np.c_[np.arange(12) // 3, np.arange(12) % 3]
    return (
        cs.MatrixCompletion(1, max_iter=3)
        .fit(of.first(pairs), of.second(VECTOR, 0))
        .predict(pairs)
    )


def names_of_texts(of):
    texts = np.array([f"cats chase {'mice ' * k}" for k in range(3)], object)
    return list(
        map(float, cs.LSA().fit(of.first(texts), names=of.second(VECTOR[:3], 0)).names_)
    )


BY_COLUMNS = {
    "PCA": lambda of, at: stored(cs.PCA(2).fit(of.first(TABLE)), at).transform(
        of.second(TABLE, 1)
    ),
    "PCA's densities": lambda of, at: (
        cs.PCA(2).fit(of.first(TABLE)).score_samples(of.second(TABLE, 1))
    ),
    "PCA's batches": lambda of, at: two_batches(cs.PCA(2), of, TABLE, 1).components_,
    "KernelPCA": lambda of, at: stored(
        cs.KernelPCA(2).fit(of.first(TABLE)), at
    ).transform(of.second(TABLE, 1)),
}
OF_DENSE_COLUMNS = {
    "a stream": lambda of, at: (
        cs.PCA(2).fit(iter([of.first(TABLE), of.second(TABLE**2, 1)])).components_
    ),
    "a new stream": lambda of, at: (
        cs.PCA(2).fit(of.first(TABLE)).transform(iter([of.second(TABLE, 1)]))
    ),
    "flat CommonSVD": lambda of, at: stored(
        cs.CommonSVD(shape=(2, 2)).fit(of.first(TABLE)), at
    ).transform(of.second(TABLE, 1)),
    "flat batches": lambda of, at: (
        two_batches(cs.CommonSVD(shape=(2, 2)), of, TABLE, 1).U_
    ),
    "flat mixture": lambda of, at: stored(
        cs.BasisMixture(2, shape=(2, 2)).fit(of.first(TABLE)), at
    ).transform(of.second(TABLE, 1)),
    "columns of a set": lambda of, at: (
        cs.csvd([of.first(SET[0]), of.second(SET[1], 1)]).V
    ),
    "columns of a matrix": lambda of, at: stored(
        cs.csvd([of.first(SET[0])]), at
    ).transform(of.second(SET[1], 1)),
}
BY_ROWS = {
    "csvd": lambda of, at: cs.csvd(mixed_set(of)).U,
    "mean_svd": lambda of, at: cs.mean_svd(mixed_set(of)).U,
    "refine": lambda of, at: cs.refine(mixed_set(of), n_starts=1).history[-1],
    "eigenmatrices": lambda of, at: cs.eigenmatrices(mixed_set(of), rank=2).matrices,
    "joint_diagonalize": lambda of, at: (
        cs.joint_diagonalize(mixed_set(of, COVARIANCES)).U
    ),
    "rows against columns": lambda of, at: (
        cs.csvd(
            [of.first(COVARIANCES[0]), of.second(COVARIANCES[1], 0)], symmetric=True
        ).U
    ),
    "a stack": lambda of, at: cs.svd(mixed_set(of)).Vh,
    "chunks": lambda of, at: (
        cs.csvd(cs.Chunks(lambda: [of.first(SET), of.second(SET**2, 1, 2)]), p=0.5).U
    ),
    "weights": lambda of, at: cs.csvd(of.first(SET), of.second(VECTOR, 0)).U,
    "weights in refine": lambda of, at: cs.refine(
        of.first(SET), weights=of.second(VECTOR, 0), n_starts=1
    ).history[-1],
    "sample_weight": lambda of, at: (
        cs.CommonSVD(shape=(2, 2)).fit(of.first(TABLE), None, of.second(VECTOR, 0)).U_
    ),
    "a mixture's weights": lambda of, at: (
        cs.BasisMixture(2).fit(of.first(SET), None, of.second(VECTOR, 0)).U_
    ),
    "whiten": lambda of, at: (
        cs.csvd(of.first(COVARIANCES), whiten=[of.second(COVARIANCES[0], 0, 1)] * 2).U
    ),
    "transform": lambda of, at: stored(cs.csvd(of.first(SET)), at).transform(
        of.second(SET, 1, 2)
    ),
    "transform of one": lambda of, at: cs.csvd(of.first(SET)).transform(
        of.second(SET[0], 0, 1)
    ),
    "transform of a list": lambda of, at: cs.csvd(of.first(SET)).transform(
        mixed_set(of)
    ),
    "stream": lambda of, at: next(cs.csvd(of.first(SET)).stream(of.second(SET, 1, 2))),
    "a refined basis": lambda of, at: stored(
        cs.refine(of.first(SET), n_starts=1), at
    ).transform(of.second(SET, 1)),
    "a start": lambda of, at: cs.refine(of.second(SET, 1, 2), cs.csvd(of.first(SET))).U,
    "a start of frames": lambda of, at: (
        cs.refine(of.first(SET), [of.second(np.eye(side), 0) for side in (3, 4)]).U
    ),
    "CommonSVD": lambda of, at: stored(cs.CommonSVD().fit(of.first(SET)), at).transform(
        of.second(SET, 1, 2)
    ),
    "batches": lambda of, at: two_batches(
        cs.CommonSVD(), of, SET, 1, 2
    ).basis_.transform(of.second(SET, 2)),
    "mixture": lambda of, at: stored(
        cs.BasisMixture(2).fit(of.first(SET)), at
    ).transform(of.second(SET, 1, 2)),
    "lstsq": lambda of, at: cs.lstsq(of.first(TABLE), of.second(VECTOR, 0)).x,
    "lstsq of several": lambda of, at: (
        cs.lstsq(of.first(TABLE), of.second(SET[:, 0, :2], 0)).x
    ),
    "lags": lambda of, at: cs.lag_coefficients(
        of.first(VECTOR), of.second(TABLE[:, 0], 0), max_lag=2
    ),
}
OF_PANDAS = {
    "ratings": lambda of, at: ratings(of),
    "names": lambda of, at: names_of_texts(of),
    "PCA's inverse": lambda of, at: scores_again(of, cs.PCA(3)),
    "CommonSVD's inverse": lambda of, at: scores_again(of, cs.CommonSVD(shape=(2, 2))),
}
CALLS = BY_COLUMNS | OF_DENSE_COLUMNS | BY_ROWS | OF_PANDAS
CASES = [
    *((call, "pandas", kind) for call in CALLS for kind in NAMES),
    *(
        (call, "xarray", kind)
        for call in CALLS
        if call not in OF_PANDAS
        for kind in ("text", "numbers")
    ),
    *((call, "polars", "text") for call in BY_COLUMNS | OF_DENSE_COLUMNS),
    *((call, "anndata", "text") for call in BY_COLUMNS),
]


@pytest.mark.parametrize(("call", "library", "kind"), CASES)
def test_another_order_is_matched_and_other_names_are_refused(
    call, library, kind, optional, tmp_path
):
    expected = CALLS[call](Labelling(None, kind, None, optional), tmp_path)
    assert_allclose(
        CALLS[call](Labelling(library, kind, "order", optional), tmp_path),
        expected,
        atol=1e-7,
    )
    with pytest.raises(
        cs.InputError, match=r"are not those of .*: it has .+ and lacks"
    ):
        CALLS[call](Labelling(library, kind, "name", optional), tmp_path)


def test_default_labels_give_way_only_to_unrelated_ones():
    A, expected = pd.DataFrame(TABLE), np.linalg.lstsq(TABLE, VECTOR)[0]
    assert_allclose(cs.lstsq(A, pd.Series(VECTOR, NAMES["text"](12))).x, expected)
    assert_allclose(cs.lstsq(A, pd.Series(VECTOR)[::-1]).x, expected)
    with pytest.raises(cs.InputError, match="has 11 and lacks 3"):
        cs.lstsq(A.drop(11), pd.Series(VECTOR).drop(3))
    windows = [A.iloc[start : start + 4] for start in range(8)]
    assert_allclose(cs.csvd(windows).U, cs.csvd(np.array(windows)).U)


def test_repeated_labels_must_be_in_one_order():
    A = pd.DataFrame(TABLE, ["cat", "dog"] * 6)
    assert_allclose(
        cs.lstsq(A, pd.Series(VECTOR, A.index.tolist())).x,
        np.linalg.lstsq(TABLE, VECTOR)[0],
    )
    with pytest.raises(cs.InputError, match="repeat"):
        cs.lstsq(A, pd.Series(VECTOR, A.index[::-1]))


def test_weights_for_a_stream_must_be_in_its_order(optional):
    of = Labelling("xarray", "text", "order", optional)
    chunks = cs.Chunks(lambda: [of.first(SET)[:5], of.first(SET)[5:]])
    assert_allclose(cs.csvd(chunks, of.first(VECTOR)).U, cs.csvd(SET, VECTOR).U)
    with pytest.raises(cs.InputError, match="weights"):
        cs.csvd(chunks, of.second(VECTOR, 0))


def test_dimensions_are_found_by_name_and_dask_stays_lazy(optional, da):
    xarray = optional("xarray")
    cube = xarray.DataArray(
        COVARIANCES + VECTOR[:4], {"x": [3, 5, 7, 9]}, ("time", "y", "x")
    )
    basis = cs.csvd(cube)
    found = basis.transform(
        cube.chunk(time=5).transpose("x", "time", "y").isel(x=[2, 0, 3, 1])
    )
    assert isinstance(found, da.Array)
    assert_allclose(found, basis.transform(cube.values))


class Colour(enum.Enum):
    RED, GREEN, BLUE, GREY = range(4)


DAYS = pd.date_range("2024-03-30", periods=4, name="day")
INDEXES = {
    "integers": pd.Index([7, 3, 2**60, -1]),
    "float32": pd.Index(np.float32([400.1, 400.2, 400.3, 400.4]), name="nm"),
    "mixed": pd.Index([1, "1a", 2.5, None]),
    "dates": DAYS,
    "zoned": DAYS.tz_localize("Europe/Berlin"),
    "periods": DAYS.to_period("D"),
    "spans": DAYS - DAYS[0],
    "intervals": pd.interval_range(0, 4),
    "levels": pd.MultiIndex.from_product(
        [["left", "right"], DAYS[:2]], names=["side", "day"]
    ),
    "categories": pd.CategoricalIndex(list("dcba")),
    "objects": pd.Index(
        [datetime.date(2024, 1, 1), decimal.Decimal("1.10"), uuid.UUID(int=5), b"\xff"]
    ),
}


@pytest.mark.parametrize("name", INDEXES)
def test_labels_of_any_type_are_saved_and_drawn(name, tmp_path):
    frame = pd.DataFrame(TABLE, columns=INDEXES[name])
    model, basis = (
        stored(cs.PCA(2).fit(frame), tmp_path),
        stored(cs.csvd([frame]), tmp_path),
    )
    for index in model.to_pandas().columns, basis.to_pandas()[1].index:
        assert index.tolist() == INDEXES[name].tolist()
        assert index.names == INDEXES[name].names
    assert_allclose(
        model.transform(frame.iloc[:, ::-1]), cs.PCA(2).fit_transform(TABLE)
    )
    for figure in cs.plot.basis(basis, 1), cs.plot.loadings(model):
        figure.draw_without_rendering()


def test_labels_of_your_own_class_are_saved_as_their_text(tmp_path):
    frame = pd.DataFrame(TABLE, columns=list(Colour))
    model = stored(cs.PCA(2).fit(frame), tmp_path)
    assert_allclose(
        model.transform(frame.iloc[:, ::-1]), cs.PCA(2).fit_transform(TABLE)
    )


def test_results_stay_arrays_and_offer_frames():
    frame = pd.DataFrame(TABLE, NAMES["dates"](12), list("abcd"))
    U, S, Vh = (result := cs.svd(frame)).to_pandas()
    assert type(result.U) is np.ndarray
    pd.testing.assert_frame_equal(U * S @ Vh, frame)
    assert cs.lstsq(frame, 2 * frame["c"]).to_pandas().round(9).to_dict() == {
        "a": 0,
        "b": 0,
        "c": 2,
        "d": 0,
    }
    assert cs.lstsq(frame, frame[["d", "a"]]).to_pandas().loc[
        "a", "a"
    ] == pytest.approx(1)


def test_spectra_are_drawn_over_their_wavelengths(rng):
    wavelengths = pd.Index(np.geomspace(400, 700, 40), name="$nm_")
    frame = pd.DataFrame(
        rng.normal(size=(3, 40)), ["$a_", "b", "c"], wavelengths.astype(str)
    )
    figure = cs.plot.basis(cs.csvd([frame]), 1)
    figure.draw_without_rendering()
    assert [tick.get_text() for tick in figure.axes[0].get_xticklabels()] == [
        "$a_",
        "b",
        "c",
    ]
    for axes in figure.axes[1], cs.plot.loadings(cs.svd(frame)).axes[0]:
        assert_array_equal(axes.lines[-1].get_xdata(), wavelengths)
        assert axes.get_xlabel() == "$nm_"
