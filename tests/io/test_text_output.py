import csv
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import commonsvd as cs
from commonsvd.io.output.writing import write_array, write_table


@pytest.mark.parametrize("dtype", [np.float64, np.float32, ">f8"])
def test_numbers_read_back_exactly_and_in_order(rng, tmp_path, dtype):
    values = (
        rng.normal(size=(30_000, 7)) * 10.0 ** rng.integers(-30, 30, (30_000, 7))
    ).astype(dtype)
    values[0] = [0, -0.0, 3, 1e16, np.inf, -np.inf, np.nan]
    write_array(tmp_path / "a.csv", np.asfortranarray(values))
    np.testing.assert_array_equal(
        np.loadtxt(tmp_path / "a.csv", dtype, delimiter=","), values
    )


def test_cells_survive_a_standard_reader(tmp_path):
    labels = ['say "hi"', "a,b", "two\nlines", "é", "=1+1", None]
    table = {
        "na,me": labels,
        "n": range(6),
        "x": [1.0, np.nan, 0.5, -2, 1e-7, 3],
        "flag": [True, False] * 3,
    }
    write_table(tmp_path / "t.csv", table)
    with (tmp_path / "t.csv").open(newline="", encoding="utf-8") as file:
        names, *rows = csv.reader(file)
    assert names == list(table)
    assert [row[0] for row in rows] == [*labels[:4], "'=1+1", ""]
    assert [row[1:] for row in rows[:2]] == [["0", "1.0", "True"], ["1", "", "False"]]


def test_numbers_with_a_unit_are_not_taken_for_labels(tmp_path):
    (path := tmp_path / "t.csv").write_text(
        "dose,length,x\n"
        + "".join(f"{k % 3}.5 mg,5.{k} cm,{k}\n" for k in range(1, 12))
    )
    with pytest.raises(
        cs.InputError, match=r"line 2, column 'length': '5\.1 cm' is not a number"
    ):
        cs.read(path)


@pytest.mark.parametrize("command", ["pca", "kpca", "lstsq --target b"])
def test_tables_of_numbers_load_neither_pandas_nor_scikit_learn(rng, tmp_path, command):
    frame = pd.DataFrame(rng.normal(size=(40, 3)), columns=list("abc")).assign(
        name=[f"r{k}" for k in range(40)]
    )
    frame.to_csv(tmp_path / "t.csv", index=False)
    script = f"""
import sys
from contextlib import suppress
from commonsvd.cli.app import main
sys.argv[1:] = "{command} t.csv -o out.csv".split()
with suppress(SystemExit):
    main()
assert not {{"pandas", "sklearn"}} & sys.modules.keys()
import commonsvd
assert commonsvd.read_table("t.csv").shape == (40, 4)
"""
    subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True
    )
    assert len(pd.read_csv(tmp_path / "out.csv")) == (2 if "lstsq" in command else 40)
