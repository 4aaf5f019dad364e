"""AnnData objects and xarrays give the result of the array inside them, and odd
objects are refused at once.
"""

from collections import UserString, deque

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import commonsvd as cs

pytestmark = pytest.mark.filterwarnings("ignore:::anndata")

OF_TABLES = {
    "PCA": lambda X: cs.PCA(3).fit(X).transform(X),
    "partial_fit": lambda X: cs.PCA(3).partial_fit(X).components_,
    "KernelPCA": lambda X: cs.KernelPCA(2).fit(X).transform(X),
    "svd": lambda X: cs.svd(X).S,
    "low_rank": lambda X: cs.low_rank(X, 2),
    "matrix_rank": cs.matrix_rank,
    "pinv": cs.pinv,
    "lstsq": lambda X: cs.lstsq(X, np.arange(30.0)).x,
}
OF_SETS = {
    "csvd": lambda A: cs.csvd(A, rank=2).U,
    "centred": lambda A: cs.csvd(A, center=True).transform(A),
    "one matrix": lambda A: cs.csvd(A).transform(A[0]),
    "mean_svd": lambda A: cs.mean_svd(A).U,
    "refine": lambda A: cs.refine(A, objective="energy", rank=2).objective,
    "CommonSVD": lambda A: cs.CommonSVD(2).fit_transform(A),
    "svd": lambda A: cs.svd(A).S,
}


@pytest.fixture
def table(rng):
    return rng.poisson(1.0, (30, 6)) * np.arange(1.0, 7)


@pytest.mark.parametrize("state", ["whole", "view", "in a file"])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix, sparse.csc_array])
def test_anndata(optional, tmp_path, table, layout, state):
    anndata = optional("anndata")
    cells = anndata.AnnData(layout(table))
    if state == "view":
        cells = anndata.AnnData(layout(np.vstack([table, table + 1])))[:30]
    elif state == "in a file":
        for labels in (cells.obs, cells.var):
            labels.index = labels.index.astype(
                object
            )  # older releases cannot write pandas' own strings
        cells.write_h5ad(tmp_path / "cells.h5ad")
        cells = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    for name, call in OF_TABLES.items():
        assert_allclose(call(cells), call(table), atol=1e-6, err_msg=name)


def test_anndata_where_a_table_of_matrices_or_a_list_is_taken(optional, table):
    cells = optional("anndata").AnnData(table)
    model = cs.CommonSVD(shape=(2, 3))
    assert_allclose(model.fit_transform(cells), model.fit_transform(table))
    assert_allclose(cs.csvd([cells, cells]).V, cs.csvd([table, table]).V)
    assert_allclose(
        cs.PCA(2).fit(iter([cells[:9], cells[9:]])).components_,
        cs.PCA(2).fit(table).components_,
    )
    assert_allclose(cs.complete(cells), table)


@pytest.mark.parametrize("state", ["in memory", "dask", "in a file"])
def test_xarray(optional, tmp_path, rng, table, state):
    xarray = optional("xarray")

    def labelled(values):
        array = xarray.DataArray(values, name="values")
        if state == "dask":
            optional("dask.array")
            return array.chunk({"dim_0": 7, "dim_1": 2})
        if state == "in a file":
            array.to_netcdf(
                path := tmp_path / f"{len(list(tmp_path.iterdir()))}.nc", engine="scipy"
            )
            return xarray.open_dataarray(path, engine="scipy")
        return array

    A = rng.normal(size=(20, 4, 3))
    for calls, values in (
        (OF_TABLES, table),
        (OF_SETS, A),
        ({"svd": OF_SETS["svd"]}, A.reshape(5, 4, 4, 3)),
    ):
        for name, call in calls.items():
            assert_allclose(
                call(labelled(values)), call(values), atol=1e-6, err_msg=name
            )


def test_a_dask_backed_xarray_stays_lazy(optional, da, rng):
    A = optional("xarray").DataArray(
        da.from_array(rng.normal(size=(20, 4, 3)), (5, 4, 3))
    )
    assert isinstance(cs.csvd(A).transform(A), da.Array)


def test_containers_without_one_array_are_refused(optional):
    with pytest.raises(cs.InputError, match="one of its layers"):
        cs.PCA().fit(optional("anndata").AnnData(shape=(3, 2)))
    with pytest.raises(cs.InputError, match=r"one of its variables \('t'\)"):
        cs.svd(optional("xarray").Dataset({"t": (("x", "y"), np.eye(2))}))


class Endless:
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return [Endless() for _ in range(3)][index]


class EndlessWithShape(Endless):
    shape, ndim = (3, 3), 2


class Unwilling:
    def __array__(self, dtype=None, copy=None):
        raise ValueError("not today")


def holding_itself(container, *positions):
    for position in positions:
        container[position] = container
    return container


ODD = {
    "endless": Endless,
    "with a shape": EndlessWithShape,
    "in a list": lambda: [Endless(), Endless()],
    "after numbers": lambda: [[1.0, 2.0, 3.0], Endless()],
    "in an array": lambda: np.fromiter([Endless(), Endless()], object),
    "text": lambda: UserString("abc"),
    "unwilling": Unwilling,
    "list": lambda: holding_itself([0, 0], 0, 1),
    "list, later": lambda: holding_itself([1.0, 0], 1),
    "list, after a mask": lambda: holding_itself([np.ma.ones(2), 0], 1),
    "deque": lambda: holding_itself(deque([0, 0]), 0, 1),
    "array": lambda: holding_itself(np.zeros(2, object), 0, 1),
}


@pytest.mark.parametrize("make", ODD.values(), ids=ODD)
@pytest.mark.parametrize(
    "call", [cs.svd, cs.csvd, cs.pinv, cs.complete, cs.PCA().fit, cs.CommonSVD().fit]
)
def test_odd_objects_are_refused(call, make):
    with pytest.raises(cs.InputError):
        call(make())
