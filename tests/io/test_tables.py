import bz2
import gzip
import lzma
import multiprocessing
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import commonsvd as cs
from commonsvd.cli.command import command, group
from commonsvd.cli.reading import Reading, reading_options
from commonsvd.io.tabular import delimited
from commonsvd.io.tabular.matrices import numeric_table
from commonsvd.io.tabular.tables import numeric_column, place

ROWS = [
    ["Anna", 1.5, 1200.25, 3],
    ["José", -2.25, 3400.5, 1400],
    ["Carl", 0.125, 56.75, 5],
]
NUMBERS = np.array([row[1:] for row in ROWS], float)
HEAD = "name,x,y,n\n"
BODY = "".join(",".join(map(str, row)) + "\n" for row in ROWS)


def european(text):
    return text.replace(",", ";").replace(".", ",")


def each_line(text, form):
    return "".join(form(line) + "\n" for line in text.splitlines())


FORMS = {
    "clean": lambda body: HEAD + body,
    "no header": lambda body: body,
    "decimal commas": lambda body: european(HEAD + body),
    "decimal commas without a header": european,
    "thousands points": lambda body: (
        european(HEAD + body).replace("1200", "1.200").replace("1400", "1.400")
    ),
    "thousands spaces": lambda body: european(HEAD + body).replace(
        "1200", "1\u00a0200"
    ),
    "thousands commas": lambda body: (
        HEAD + body.replace("1200.25", '"1,200.25"').replace("1400", '"1,400"')
    ),
    "tabs": lambda body: (HEAD + body).replace(",", "\t"),
    "bars": lambda body: (HEAD + body).replace(",", "|"),
    "double colons": lambda body: body.replace(",", "::"),
    "aligned": lambda body: each_line(
        HEAD + body, lambda line: "".join(c.rjust(9) for c in line.split(","))
    ),
    "spaces with decimal commas": lambda body: european(HEAD + body).replace(";", " "),
    "space after each comma": lambda body: (HEAD + body).replace(",", ", "),
    "all quoted": lambda body: each_line(
        HEAD + body, lambda line: '"' + line.replace(",", '","') + '"'
    ),
    "byte-order mark": lambda body: "\ufeff" + body,
    "windows": lambda body: (HEAD + body).replace("\n", "\r\n"),
    "old mac": lambda body: (HEAD + body).replace("\n", "\r"),
    "title": lambda body: "Heights, in 2024\n\n" + HEAD + body,
    "padded title": lambda body: "Heights,,,\n" + HEAD + body,
    "export details": lambda body: "Device,A7\nRows,3\n\n" + HEAD + body,
    "comments": lambda body: "# by hand\n# " + HEAD + body + "# end\n",
    "units": lambda body: HEAD + ",m,kg,pieces\n" + body,
    "no units": lambda body: HEAD + ",-,-,-\n" + body,
    "groups": lambda body: ",size,,count\n" + HEAD + body,
    "separator line": lambda body: "sep=;\n" + european(HEAD + body),
    "empty margins": lambda body: each_line(
        HEAD + body + ",,,\n,,,\n", lambda line: line + ",,"
    ),
    "empty rows": lambda body: (
        HEAD + "\n" + body.replace("Carl", "\n  \nCarl") + "\n\n"
    ),
    "footer": lambda body: HEAD + body + "\nSource: a survey\n",
    "typographic minus": lambda body: HEAD + body.replace("-", "−"),
    "fortran exponent": lambda body: HEAD + body.replace("1400", "1.4D+03"),
    "r row names": lambda body: "x,y,n\n" + body,
}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "repeats", [1, 1500], ids=["small", "large"]
)  # they take different parsers
@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_equals_the_clean_one(saved, form, repeats):
    loaded = numeric_table(saved(FORMS[form](BODY * repeats)))
    np.testing.assert_array_equal(loaded.values, np.tile(NUMBERS, (repeats, 1)))
    assert loaded.row_names == ["Anna", "José", "Carl"] * repeats
    assert loaded.column_names == (["x", "y", "n"] if "x" in FORMS[form]("") else None)


@pytest.mark.filterwarnings("ignore:.* is read as")
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_encodings(saved, encoding):
    assert numeric_table(saved((HEAD + BODY).encode(encoding))).row_names[1] == "José"


def test_a_guessed_encoding_is_reported_and_can_be_given(saved):
    path = saved((HEAD + BODY).replace("José", "Москва").encode("cp1251"))
    with pytest.warns(UserWarning, match="encoding="):
        numeric_table(path)
    assert numeric_table(path, encoding="cp1251").row_names[1] == "Москва"
    with pytest.raises(cs.InputError, match="encoding="):
        numeric_table(path, encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "packer"), [("A.CSV.GZ", gzip), ("a.txt.bz2", bz2), ("a.xz", lzma)]
)
def test_compressed_text(saved, name, packer):
    packed = packer.compress(BODY.encode())
    np.testing.assert_array_equal(numeric_table(saved(packed, name)).values, NUMBERS)
    with pytest.raises(cs.InputError, match="damaged"):
        numeric_table(saved(packed[:-9], name))


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.jsonl"])
def test_typed_formats(tmp_path, name):
    frame, path = pd.DataFrame(ROWS, columns=["name", "x", "y", "n"]), tmp_path / name
    if name == "a.xlsx":
        frame.to_excel(path, index=False, startrow=2, startcol=1)
        with pd.ExcelWriter(path, mode="a") as book:
            pd.DataFrame(["Read me"]).to_excel(
                book, sheet_name="About", index=False, header=False
            )
    elif name == "a.parquet":
        frame.to_parquet(path)
    else:
        frame.to_json(path, orient="records", lines=True)
    np.testing.assert_array_equal(numeric_table(path).values, NUMBERS)
    pd.testing.assert_frame_equal(cs.read_table(path), frame)
    assert cs.read_table(path, text=True)["n"].tolist() == ["3", "1400", "5"]


def test_sheets_are_chosen_by_key(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        pd.DataFrame({"a": [1.234, "x", 2]}).to_excel(
            book, sheet_name="first", index=False
        )
        pd.DataFrame({"a": [1.234, "2.5"]}).to_excel(
            book, sheet_name="second", index=False
        )
    with pytest.raises(cs.InputError, match=r"`key=`: first \(4×1\), second"):
        cs.read(path)
    with pytest.raises(cs.InputError, match="row 3, column 'a': 'x'"):
        cs.read(path, key="first")
    assert cs.read(path, key="second").tolist() == [[1.234], [2.5]]


@pytest.mark.parametrize("repeats", [1, 1500])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("Dora,1.5x,2,3", "column 'x': '1.5x' is not a number"),
        ("Dora,#DIV/0!,2,3", "column 'x'"),
        ("Dora,(1.5),2,3", "column 'x'"),
        ('Dora,"1,5",2,3', "column 'x'"),
        ("Dora,1,2,0x10", "column 'n'"),
        ("Dora,1,2", "3 cell"),
        ("Dora,1,5,2,3", "5 cell"),
        ('Dora,1,2,"3', "quotation mark"),
    ],
)
def test_a_fault_is_refused_with_its_line(saved, row, message, repeats):
    with pytest.raises(cs.InputError, match=rf"line {3 * repeats + 3}\b.*{message}"):
        numeric_table(saved(HEAD + BODY * repeats + "\n" + row + "\n" + BODY))


@pytest.mark.parametrize(
    "text",
    ["name,x\nA,oops\nB,1\nC,2\n", "a,b\n1,oops\n1,2\n3,4\n", "a,b\n1\n1,2\n3,4\n"],
)
def test_a_faulty_first_row_is_not_taken_for_a_title(saved, text):
    with pytest.raises(cs.InputError, match="line 2"):
        numeric_table(saved(text))


@pytest.mark.parametrize(
    ("text", "message", "option", "values"),
    [
        (
            "a;b\n1.234;5\n2.500;6\n",
            "decimal=",
            {"decimal": ","},
            [[1234, 5], [2500, 6]],
        ),
        (
            'a,b\n"1,234",5\n"2,500",6\n',
            "decimal=",
            {"decimal": "."},
            [[1234, 5], [2500, 6]],
        ),
        ("x\n1,5\n2,25\n", "separator=", {"separator": ";"}, [[1.5], [2.25]]),
        (
            "a,b\n1,5,2,5\n3,5,4,5\n",
            "skip=1",
            {"skip": 1},
            [[1, 5, 2, 5], [3, 5, 4, 5]],
        ),
        (
            "id,7,b\n1,2,3\n4,5,6\n7,8,9\n",
            "header=",
            {"header": True},
            [[1, 2, 3], [4, 5, 6], [7, 8, 9]],
        ),
        ("a,b\n$1.50,2\n$2.50,3\n", "columns=", {"columns": "b"}, [[2], [3]]),
        (
            "a,b\n1,2\nnd,3\n2,4\n",
            "missing=",
            {"missing": "nd"},
            [[1, 2], [np.nan, 3], [2, 4]],
        ),
    ],
)
def test_ambiguity_names_the_option_that_settles_it(
    saved, text, message, option, values
):
    with pytest.raises(cs.InputError, match=message):
        numeric_table(saved(text))
    np.testing.assert_array_equal(numeric_table(saved(text), **option).values, values)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1,2,3\n4,5,6\n", [[1, 2, 3], [4, 5, 6]]),
        ("7\n", [[7]]),
        ("1.5\n2.5\n", [[1.5], [2.5]]),
        ("1.234,5.678\n", [[1.234, 5.678]]),
        (",2\n3,4\n5,6\n", [[np.nan, 2], [3, 4], [5, 6]]),
        ("NA,NA\n3,4\n", [[np.nan, np.nan], [3, 4]]),
        (",0,1\n0,5,6\n1,7,8\n", [[5, 6], [7, 8]]),
        ("0,1,2\n0.5,0.25,1.5\n", [[0.5, 0.25, 1.5]]),
        ("land,2019,2020\nA,5,6\nB,7,8\n", [[5, 6], [7, 8]]),
        ("k,a\nx,1\ny,2\nTotal,3\n", [[1], [2]]),
        ("k,a\nx,1\ny,2\nTotal,7\n", [[1], [2], [7]]),
        ("# a b\n1e0 2e0\n3e0 4e0\n", [[1, 2], [3, 4]]),
        ('k,a\n"two\nlines",1\ny,2\n', [[1], [2]]),
        ("when,a\n2024-01-02 10:00,1\n2024-01-03 11:00,2\n", [[1], [2]]),
        ("city,a\nNew York,1\nSan José,2\n", [[1], [2]]),
        ("1,5\t2,5\n3,5\t4,5\n", [[1.5, 2.5], [3.5, 4.5]]),
        ("a;1,5\nb;2,5\n", [[1.5], [2.5]]),
    ],
)
def test_data_is_told_from_names_and_totals(saved, text, values):
    np.testing.assert_array_equal(numeric_table(saved(text)).values, values)


@pytest.mark.parametrize("text", ["", "\n \n", "a,b\n", "a,b\nx,y\n", ",,\n,,\n"])
def test_a_table_without_numbers_is_refused(saved, text):
    with pytest.raises(cs.InputError, match=r"table\.csv (is empty|has)"):
        numeric_table(saved(text))


def test_what_is_set_aside_is_reported(saved):
    with pytest.warns(
        UserWarning, match=r"line 1 \('Heights'\).*empty: line 6.*labels: column 'name'"
    ):
        cs.read(saved("Heights\n" + HEAD + BODY + ",,,\n"))


def test_gaps_columns_and_missing(saved):
    path = saved("k;a;b;c\nx;1,5;-200;3\ny;n/a;-200,0;4\n")
    loaded = numeric_table(path, columns="C,2-3", missing=-200)
    np.testing.assert_array_equal(
        loaded.values, [[3, 1.5, np.nan], [4, np.nan, np.nan]]
    )
    assert (loaded.column_names, loaded.row_names) == (["c", "a", "b"], ["x", "y"])
    with pytest.raises(cs.InputError, match="line 3, column 'a': the value is missing"):
        numeric_table(path, gaps=False)
    with pytest.raises(cs.InputError, match=r"no column '9'.*k, a, b, c"):
        numeric_table(path, columns="9")


@pytest.mark.parametrize("repeats", [1, 3000])
def test_ids_lose_nothing(saved, repeats):
    path = saved(
        "user,item,rating\n" + "007,9007199254740993,4.5\n7,1,3\n\nNA,2,5\n" * repeats
    )
    assert cs.read_table(path, text=True).iloc[2].tolist() == ["NA", "2", "5"]
    frame = cs.read_table(path)
    assert frame["user"].tolist()[:3] == ["007", "7", "NA"]
    assert frame["item"][0] == 2**53 + 1
    assert place(frame, 2) == "line 5"


def test_a_column_of_a_frame_is_converted_with_its_lines(saved):
    frame = cs.read_table(saved("id;a;b\n1;4,5;1\n\n2;3;x\n3;2;2\n"), text=True)
    assert numeric_column(frame, "a").tolist() == [4.5, 3, 2]
    with pytest.raises(cs.InputError, match="line 4, column 'b'"):
        numeric_column(frame, "b")


@pytest.mark.parametrize("shape", [(3, 4), (3000, 4), (3, 3000)])
def test_every_digit_is_read(tmp_path, rng, shape):
    values = rng.normal(size=shape) * 10.0 ** rng.integers(-200, 200, shape)
    np.savetxt(tmp_path / "a.txt", values)
    np.testing.assert_array_equal(cs.read(tmp_path / "a.txt"), values)


def test_real_tables(data):
    shapes = {
        "iris.data": (150, 4),
        "wine.data": (178, 14),
        "winequality-white.csv": (4898, 12),
    }
    assert {
        name: numeric_table(data / "tables" / name).values.shape for name in shapes
    } == shapes
    path = data / "tables/AirQualityUCI.csv"
    expected = pd.read_csv(path, sep=";", decimal=",").iloc[:9357, 2:15]
    np.testing.assert_allclose(numeric_table(path).values, expected, rtol=1e-15)
    sheet = numeric_table(path.with_suffix(".xlsx"))
    assert sheet.column_names == list(expected)
    np.testing.assert_allclose(
        sheet.values, expected, atol=0.51
    )  # the text file is rounded
    for path in (data / "nist_strd").glob("*.dat"):
        np.testing.assert_array_equal(
            numeric_table(path).values, np.loadtxt(path, skiprows=60)
        )


def test_mangled_tables_give_a_result_or_a_refusal(saved, rng):
    forms, pieces = (
        list(FORMS.values()),
        [*',;\t "\n\r.#-:|e0²\0', "NA", "Total", "1e999", ""],
    )
    for _ in range(300):
        text = list(forms[rng.integers(len(forms))](BODY)[: rng.integers(200)])
        for position in rng.integers(len(text), size=3) if text else ():
            text[position] = pieces[rng.integers(len(pieces))]
        path = saved("".join(text))
        for read in (lambda path: numeric_table(path).values, cs.read_table):
            try:
                with warnings.catch_warnings(action="ignore", category=UserWarning):
                    assert len(read(path)) > 0
            except cs.InputError as error:
                assert str(path) in str(error)
                assert "damaged" not in str(error), "".join(
                    text
                )  # that would be a fault of ours, caught


def shape_of(path):
    return numeric_table(path).values.shape


@pytest.mark.filterwarnings("ignore:.*fork")
def test_reading_from_threads_and_after_a_fork(saved):
    path = saved(HEAD + BODY * 8000)
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(shape_of, [path] * 3)) == {(24_000, 3)}
    if "fork" in multiprocessing.get_all_start_methods():
        child = multiprocessing.get_context("fork").Process(
            target=lambda: sys.exit(shape_of(path)[1]), daemon=True
        )
        child.start()
        child.join(100)
        assert child.exitcode == 3


def test_commands_share_the_reading_options(saved):
    app = group()

    @command(app)
    @reading_options()
    def total(data: Path, reading: Reading, scale: int = 1):
        return {"total": scale * cs.read(data, **reading).sum()}

    arguments = [
        str(saved("x\n1,5\n2,25\n")),
        "--separator",
        "semicolon",
        "--scale",
        "2",
        "--json",
    ]
    assert CliRunner().invoke(app, arguments).stdout == '{"total": 7.5}\n'


@pytest.mark.parametrize("repeats", [1, 3000])
def test_double_colons_have_no_quoting(saved, repeats):
    frame = cs.read_table(
        saved('1::"Live" at 9, Part 2::x\n2::12" Single::y\n' * repeats)
    )
    assert frame["2"].tolist() == ['"Live" at 9, Part 2', '12" Single'] * repeats


@pytest.mark.parametrize("label", ["Anna", '"Anna, B"', '"two\nlines"'])
@pytest.mark.parametrize("threads", [1, 2])
def test_the_pieces_that_are_parsed_apart_do_not_show(
    saved, monkeypatch, label, threads
):
    monkeypatch.setattr(delimited, "_PIECE", 0)
    with cs.settings(threads=threads):
        loaded = numeric_table(
            saved(HEAD + BODY.replace("Anna", label) * 1500 + "Dora,NA,1,2")
        )
    np.testing.assert_array_equal(
        loaded.values, [*np.tile(NUMBERS, (1500, 1)), [np.nan, 1, 2]]
    )
    assert loaded.row_names[-4] == label.strip('"')


def test_one_late_letter_shows_that_a_large_file_is_not_utf8(saved):
    path = saved((HEAD + "Anna,1,2,3\n" * 9000 + "José,1,2,3\n").encode("cp1252"))
    with pytest.warns(UserWarning, match="encoding="):
        assert numeric_table(path).values.shape == (9001, 3)
