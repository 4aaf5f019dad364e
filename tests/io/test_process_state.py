"""Reading leaves the process as it was, and what replaces global changes is exact."""

import csv
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tifffile

import commonsvd as cs
from commonsvd.io.tabular import arrow
from commonsvd.io.tabular.splitting import split_rows


def run(script, folder):
    subprocess.run([sys.executable, "-c", script], cwd=folder, check=True)


def test_long_cells_are_read_without_raising_the_limit(tmp_path):
    document = 'a "long", long\ntext ' * 20_000 + "ends"
    frame = pd.DataFrame({"id": [1, 2, 3], "text": ["short", document, "x" * 200_000]})
    frame.to_csv(tmp_path / "t.csv", index=False)
    script = f"""
import csv, logging, sys
limit = csv.field_size_limit()
import commonsvd
lengths = commonsvd.read_table("t.csv")["text"].map(len).tolist()
assert lengths == {frame["text"].map(len).tolist()}
assert csv.field_size_limit() == limit
assert not logging.getLogger("tifffile").handlers
"""
    run(script, tmp_path)


@pytest.mark.parametrize("separator", [",", " ", "\t", "\x1e"])
def test_rows_do_not_depend_on_the_limit(rng, separator):
    def rows(content, strict_for):
        try:
            return list(split_rows(content, separator, 1, strict_for))
        except cs.InputError as error:
            return str(error)

    pieces = ["a", "bc", '"', '""', " ", "\n", separator, separator]
    limit = csv.field_size_limit()
    for _ in range(500):
        content = ("skipped\n" + "".join(rng.choice(pieces, 14))).encode()
        for strict_for in (None, "t.csv"):
            expected = rows(content, strict_for)
            csv.field_size_limit(0)
            try:
                assert rows(content, strict_for) == expected
            finally:
                csv.field_size_limit(limit)


def test_numeric_tables_are_read_without_pandas(rng, tmp_path):
    frame = pd.DataFrame(rng.normal(size=(12_000, 2)), columns=["a", "b"])
    frame["name"] = [f"é{k}" for k in range(len(frame))]
    frame["flag"] = frame["a"] > 0
    frame.loc[3, "a"] = np.nan
    frame.to_csv(tmp_path / "t.csv", index=False, na_rep="NA")
    frame[:50].to_csv(tmp_path / "t.txt", index=False, sep=";", decimal=",")
    frame[:50].rename_axis("row").to_parquet(tmp_path / "t.parquet")
    frame[:50].to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    script = """
import sys
from commonsvd.io.arrays import open_array
for name in ("t.csv", "t.txt", "t.parquet", "t.jsonl"):
    assert open_array(name).values.shape[1] == 3, name
    assert "pandas" not in sys.modules, name
"""
    run(script, tmp_path)


@pytest.mark.parametrize("start", [0, 3, 11, 40])
def test_conversions_agree_with_those_of_arrow(rng, start):
    values = rng.normal(size=40)
    nulls = rng.random(40) < 0.3
    for given in (values, values > 0, values.astype(np.int16), values[::-1]):
        assert arrow.from_numpy(given, nulls) == pa.array(given, mask=nulls)
    texts = ["", "é", "abc", "\0"] * start
    assert arrow.from_texts(texts) == pa.array(texts, pa.string())

    floats = pa.array(values, mask=nulls)[start:]
    flags = pa.array(values > 0, mask=nulls)[start:]
    for chunks in (1, 2):
        np.testing.assert_array_equal(
            arrow.to_floats(pa.chunked_array([floats] * chunks)),
            np.tile(np.where(nulls, np.nan, values)[start:], chunks),
        )
        np.testing.assert_array_equal(
            arrow.to_flags(pa.chunked_array([flags] * chunks)),
            np.tile(((values > 0) & ~nulls)[start:], chunks),
        )


def test_each_file_of_an_ome_series_is_read_alone(tmp_path):
    planes = "".join(
        f'<TiffData FirstC="{k}" PlaneCount="1">'
        f'<UUID FileName="{k}.ome.tif">urn:uuid:{k}</UUID></TiffData>'
        for k in range(2)
    )
    for k in range(2):
        xml = (
            f'<?xml version="1.0"?><OME xmlns="urn:ome" UUID="urn:uuid:{k}"><Image>'
            '<Pixels DimensionOrder="XYCZT" Type="uint8" SizeX="5" SizeY="4" '
            f'SizeC="2" SizeZ="1" SizeT="1">{planes}</Pixels></Image></OME>'
        )
        picture = np.full((4, 5), k, np.uint8)
        path = tmp_path / f"{k}.ome.tif"
        tifffile.imwrite(path, picture, description=xml, metadata=None)
    assert np.asarray(cs.open_set(tmp_path))[:, 0, 0].tolist() == [0, 1]
