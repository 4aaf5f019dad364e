import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import commonsvd as cs

TEXTS, NAMES = (
    ["Cats chase mice.", "Banks lend money.", "Owls hunt."],
    ["cats", "banks", "owls"],
)


def test_any_library_gives_texts_and_names(optional):
    polars, xarray = optional("polars"), optional("xarray")
    for column in (
        pd.Series,
        polars.Series,
        pa.array,
        lambda items: pa.chunked_array([items]),
        xarray.DataArray,
    ):
        index = (
            cs.LSA()
            .fit(column(TEXTS), names=column(NAMES))
            .add(column(["Dogs bark."]), column(["dogs"]))
        )
        assert index.names_ == [*NAMES, "dogs"]
        assert index.similarity(column(["dog", "bank"])).argmax(axis=1).tolist() == [
            3,
            1,
        ]
    for frame in polars.DataFrame, polars.LazyFrame, pa.table:
        with pytest.raises(cs.InputError, match="one column"):
            cs.LSA().fit(frame({"text": TEXTS}))


def test_any_library_gives_images(optional, rng):
    polars, images = optional("polars"), rng.random((6, 7, 9))
    nested = [image.tolist() for image in images]
    for stack in (
        pd.Series(list(images)),
        polars.Series(images),
        polars.Series(nested),
        pa.array(nested),
    ):
        index = cs.ImageSearch().fit(stack)
        for frame in pd.DataFrame(images[4]), polars.DataFrame(images[4]):
            assert index.search(frame, 1)[0].index == 4
            np.testing.assert_allclose(
                index.transform(frame), index.transform(images[4]), atol=1e-5
            )
