"""The data is the block of rows that agree, and the names are the row above it that
fits.
"""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import commonsvd as cs
from commonsvd.io.tabular.matrices import numeric_table

X = np.random.default_rng(0).normal(20, 3, (7, 3)).round(2)
IDS = ["911", "42", "5003", "77", "1618", "314", "8"]


def rows(form, repeats=1):
    """A line for each row of X, with its number as k, an id, and its values as a, b
    and c.
    """
    lines = (
        form.format(k=k, id=IDS[k % 7], a=a, b=b, c=c)
        for k, (a, b, c) in enumerate(np.tile(X, (repeats, 1)))
    )
    return "".join(line + "\n" for line in lines)


def read(tmp_path, text, **options):
    (tmp_path / "table.txt").write_text(text, encoding="utf-8")
    return numeric_table(tmp_path / "table.txt", **options)


SETTINGS = "".join(f"setting {chr(65 + k)},{k}\n" for k in range(26))
# What stands above the data, the form of a row, what stands below, and the names that
# the values must get.
EXPORTS = {
    "station, names, units, processing": (
        '"LOG2","roof","unit 9","4","v3"\n"STAMP","u","v","w"\n'
        '"TS","m/s","m/s","degC"\n"","Avg","Avg","Max"\n',
        '"2025-03-01 10:00:{k:02}",{a},{b},{c}',
        "",
        "uvw",
    ),
    "a last name with no column": (
        "Export\t\nVersion\t3\n--end--\t\n\t\nSamples\t7\t7\t7\n"
        "Step\t0.5\t0.5\t0.5\n--end--\t\t\nu\tv\tw\tRemark\n",
        "{a}\t{b}\t{c}",
        "",
        "uvw",
    ),
    "settings beside the names": (
        "u,v,w,Begin,Step,\nVolt,Volt,Ampere,0.0e+00,2.0e-06\n",
        "{a},{b},{c},",
        "",
        "uvw",
    ),
    "a setting for each column": (
        '!title\t"p"\t"q"\t"r"\n!lanes\t"2"\t"2"\t"2"\n'
        '!kind\t"oak"\t"oak"\t"elm"\n!plate\t"5"\t"6"\t"9"\n!begin\n'
        '"probe"\t"u"\t"v"\t"w"\n',
        '"p{k}"\t{a}\t{b}\t{c}',
        "!end\n",
        "uvw",
    ),
    "gains above the names": (
        "Gain,2,5,10\nOffset,0.1,0,0.3\nsite,u,v,w\n",
        "s{k},{a},{b},{c}",
        "",
        "uvw",
    ),
    "gains between names and units": (
        "u,v,w\nGain,5,10\ns,mV,mV\n",
        "{a},{b},{c}",
        "",
        "uvw",
    ),
    "details between names and data": (
        "u,v,w\nRate: 50 Hz\nChannels,3\n>>> begin <<<\n",
        "{a},{b},{c}",
        "",
        "uvw",
    ),
    "units apart from the names": (
        "u,v,w\n\n(s),(V),(V)\n\n",
        "{a},{b},{c}",
        "",
        "uvw",
    ),
    "units beside a word": (
        "site,u,v,w\nunit,mm,kg,%\n",
        "s{k},{a},{b},{c}",
        "",
        "uvw",
    ),
    "questions below the names": (
        "begun,u,v,w\nStart date,How old?,How tall?,How far?\n"
        '"{""id"":""t""}",{id:1},{id:2},{id:3}\n',
        "2025-01-0{k},{a},{b},{c}",
        "",
        "uvw",
    ),
    "commented names and units": (
        "#u v w\n#m/s deg hPa\n",
        "{a} {b} {c}",
        "",
        ["#u", "v", "w"],
    ),
    "gains above dates": (
        "day,u,v,w\nGain,2,5,10\n",
        "2025-01-0{k},{a},{b},{c}",
        "",
        "uvw",
    ),
    "a rule": (
        "u    v    w\n---- ---- ----\n",
        "{a} {b} {c}",
        "Elapsed time 3 s\n",
        "uvw",
    ),
    "more details than data": (SETTINGS + "u,v,w\n", "{a},{b},{c}", "", "uvw"),
    "hundreds of details": (
        "Comment,none given\n" * 500 + "site,u,v,w\n",
        "s{k},{a},{b},{c}",
        "",
        "uvw",
    ),
    "details and no names": ("Model,Z9\nPoints,7\n", "{a},{b},{c}", "", None),
    "pairs around pairs": (
        "Mode,abs\nFirst,800\nPoints,7\nDATA\n",
        "{a},{b}",
        "\n[Notes]\nLamp,D2\nSlit,2\n",
        None,
    ),
    "a pile of pairs": ("Model,Z9\nOperator,Kim\nLamp,on\nu,v\n", "{a},{b}", "", "uv"),
    "padded details": ("Model,Z9,\nRate,100,\n,,\nu,v,w\n", "{a},{b},{c}", "", "uvw"),
    "decimal commas": (
        "Gerät;Z9\nRate;0,5\n\nu;v;w\nmm;mm;°C\n",
        "{a};{b};{c}",
        "",
        "uvw",
    ),
}


@pytest.mark.parametrize(
    "repeats", [1, 700], ids=["small", "large"]
)  # they take different parsers
@pytest.mark.parametrize("export", EXPORTS)
def test_exports(tmp_path, export, repeats):
    above, form, below, names = EXPORTS[export]
    body = rows(form, repeats).replace(".", ",") if ";" in form else rows(form, repeats)
    table = read(tmp_path, above + body + below)
    assert_array_equal(table.values, np.tile(X, (repeats, 1))[:, : 2 + ("{c}" in form)])
    assert table.column_names == (names and list(names))
    assert "set aside above the data" in table.notes[0]
    assert cs.read_table(tmp_path / "table.txt").shape == (
        7 * repeats,
        len(re.findall("{[abck]", form)),
    )


@pytest.mark.parametrize(
    "export",
    [name for name, parts in EXPORTS.items() if parts[3] and ";" not in parts[1]],
)
def test_skipping_to_the_data_keeps_the_names(tmp_path, export):
    above, form, below, names = EXPORTS[export]
    for lost in 0, 2:
        table = read(
            tmp_path, above + rows(form) + below, skip=above.count("\n") + lost
        )
        assert_array_equal(table.values, X[lost:, : len(names)])
        assert table.column_names == list(names)
    assert (
        read(
            tmp_path, above + rows(form) + below, skip=above.count("\n"), header=False
        ).column_names
        is None
    )


def test_skip_in_a_sheet_keeps_the_names(tmp_path):
    pd.DataFrame([["Gain", 2, 5], *X], columns=list("uvw")).to_excel(
        tmp_path / "t.xlsx", index=False
    )
    with pytest.raises(cs.InputError, match="skip=2"):
        numeric_table(tmp_path / "t.xlsx")
    table = numeric_table(tmp_path / "t.xlsx", skip=2)
    assert (table.column_names, table.values.tolist()) == (list("uvw"), X.tolist())


def test_a_remark_in_the_last_column_loses_no_row(tmp_path):
    table = read(tmp_path, "u\tv\tRemark\n1.5\t2.5\tlid open\n" + rows("{a}\t{b}"))
    assert_array_equal(table.values, [[1.5, 2.5], *X[:, :2]])


@pytest.mark.parametrize(
    "text",
    [
        "id,u,v\n"
        + rows("s{k},{a},{b}")
        + "\nid,p,q\n"
        + rows("s{k},{a},{b}", 2),  # two tables
        "u,v\n1,2\nu,v\n" + rows("{a},{b}"),  # two files, joined
        "id,u,v\nann,n.d.,n.d.\n" + rows("s{k},{a},{b}"),
        "ann,1,2\nbob,n.d.,n.d.\n" + rows("s{k},{a},{b}"),
        "ann,1\nbob,lost\n" + rows("s{k},{a}"),
        "id,u,v\nann,1\n" + rows("s{k},{a},{b}"),
        "day,u,v\n"
        + rows("2025-01-0{k},{a},{b}")
        + "\nwhat,p,q\n"
        + rows("s{k},{a},{b}", 2),
        "u,v\nblank,2\n" + rows("{a},{b}"),
        "u,v\n" + rows("{a},{b}") + "pause\n" + rows("{a},{b}"),
    ],
    ids=range(9),
)
def test_what_may_be_data_is_never_set_aside(tmp_path, text):
    with pytest.raises(cs.InputError, match=r"line \d+"):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("names", "form"),
    [
        ("u\tv\tw", "{id}\t{a}\t{b}\t{c}"),
        ('"u" "v" "w"', '"{id}" {a} {b} {c}'),
        ("u,v,w", "{id},{a},{b},{c}"),
        ("u v w", "{id} {a} {b} {c}"),
        ('"u"', '"{id}" {a}'),
        ('"10" "20" "40"', '"{id}" {a} {b} {c}'),
    ],
)
def test_a_header_that_is_one_cell_short(tmp_path, names, form):
    table = read(tmp_path, names + "\n" + rows(form))
    assert_array_equal(table.values, X[:, : form.count("{") - 1])
    assert table.row_names == IDS
    assert table.column_names == names.replace('"', "").replace(",", " ").split()


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(map(int, IDS), name="code"),
        pd.RangeIndex(101, 108, name="code"),
        pd.Index(np.arange(7) / 4 + 0.1, name="code"),
        pd.MultiIndex.from_arrays(
            [list(map(int, IDS)), range(7)], names=["code", "visit"]
        ),
    ],
    ids=["numbers", "range", "fractions", "two levels"],
)
def test_the_index_that_parquet_declares(tmp_path, index):
    pd.DataFrame(X, index, list("uvw")).assign(kind="oak").to_parquet(
        tmp_path / "t.parquet"
    )
    table = numeric_table(tmp_path / "t.parquet")
    assert_array_equal(table.values, X)
    names = [
        " ".join(map(str, levels))
        for levels in index.to_frame().itertuples(index=False)
    ]
    assert (table.row_title, table.row_names) == (" ".join(index.names), names)
    assert numeric_table(tmp_path / "t.parquet", columns="code,u").column_names == [
        "code",
        "u",
    ]


@pytest.mark.parametrize(
    "above", ["", "Harvest, by state, in tonnes, dried, est.\n", ",wheat,wheat,rye\n"]
)
@pytest.mark.parametrize(
    "years", ["2019,2020,2022", "2022,2021,2020", "2020,2010,2020"]
)
def test_years_in_any_order_are_names(tmp_path, above, years):
    table = read(tmp_path, f"{above}state,{years}\n" + rows("elm,{a},{b},{c}"))
    assert_array_equal(table.values, X)
    assert table.column_names[:2] == years.split(",")[:2]


@pytest.mark.parametrize(
    "values", [X, X.round().astype(int), np.sort(X) * 4, X[:2], X / 50], ids=range(5)
)
@pytest.mark.parametrize(
    "scale", ["0.1,1,10", "100,10,1", "0,0.5,25", "1e-3,1e-2,1e-1", "2.5,5,50"]
)
def test_a_scale_is_never_taken_for_data(tmp_path, scale, values):
    text = pd.DataFrame(
        values, list("abcdefg")[: len(values)], scale.split(",")
    ).to_csv(index_label="drug")
    try:
        table = read(tmp_path, text)
    except cs.InputError as error:
        assert "`header=True` or `header=False`" in str(error)
        table = read(tmp_path, text, header=True)
    assert_array_equal(table.values, values)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i4", "i2"])
def test_an_unknown_binary_file_is_called_that(cli, rng, dtype):
    for size in 500, 50_000:
        Path("dump.dat").write_bytes(rng.uniform(0, 3000, size).astype(dtype).tobytes())
        refusal = cli.error("svd", "dump.dat")
        assert "binary file" in refusal
        assert "encoding" not in refusal


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["°C", "½", "\x1b[31m–", "±µ", "stray\0zero"])
def test_short_utf8_is_not_open_to_guessing(tmp_path, name):
    assert read(tmp_path, f"{name}\n1\n").column_names == [name]
