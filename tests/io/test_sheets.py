"""A spreadsheet means what it shows."""

import zipfile

import pytest
from openpyxl import Workbook

import commonsvd as cs
from commonsvd.io.tabular.matrices import numeric_table


def workbook(*rows):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    return book, book.active


def rewrite(path, old, new):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(old, new))


def test_a_merged_value_holds_for_all_of_its_cells(tmp_path):
    book, sheet = workbook(
        ["Trial 4"],
        ["group", "dose", "size"],
        [None, None, "x", "y"],
        ["ill", 5, 1.5, 2.5],
        [None, None, 3.5],
        ["well", 20, 4.5, 5.5],
        [None, None, 6.5, 7.5],
    )
    for cells in (
        "A1:D1",
        "A2:A3",
        "B2:B3",
        "C2:D2",
        "A4:A5",
        "B4:B5",
        "C5:D5",
        "A6:A7",
        "B6:B7",
    ):
        sheet.merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    table = numeric_table(tmp_path / "t.xlsx")
    assert table.values.tolist() == [
        [5, 1.5, 2.5],
        [5, 3.5, 3.5],
        [20, 4.5, 5.5],
        [20, 6.5, 7.5],
    ]
    assert (table.column_names, table.row_names) == (
        ["dose", "x", "y"],
        ["ill", "ill", "well", "well"],
    )


@pytest.mark.parametrize("stored", [b"<v />", b"", b"<v>0</v>", b"<v>6</v>"])
def test_a_formula_needs_its_value(tmp_path, stored):
    workbook(["a", "b"], [1, 2], [3, "=A3*2"])[0].save(path := tmp_path / "t.xlsx")
    rewrite(path, b"<v></v>", b"<v />")
    rewrite(path, b"<v />", stored)
    if b"6" in stored:
        assert cs.read(path).tolist() == [[1, 2], [3, 6]]
    else:
        with pytest.raises(cs.InputError, match="row 3: a formula has no stored value"):
            cs.read(path)


def test_hidden_rows_are_reported_for_the_sheet_that_is_read(tmp_path):
    book, sheet = workbook(["a", "b"], [1, 2], [3, 4], [5, 7])
    sheet.row_dimensions[3].hidden = True
    book.create_sheet("other", 0).append([1, 2, "=A1"])
    book.save(tmp_path / "t.xlsx")
    with pytest.warns(UserWarning, match="hidden in the sheet, but read: row 3"):
        assert len(cs.read(tmp_path / "t.xlsx", key=sheet.title)) == 3


def test_open_document_sheets(tmp_path):
    def cell(value, more=""):
        return (
            f'<table:table-cell office:value-type="float" office:value="{value}" '
            f"{more}><p/></table:table-cell>"
        )

    spanned = cell(5, 'table:number-rows-spanned="2"')
    rows = f"<table:table-row>{cell(1.5)}{spanned}</table:table-row>"
    rows += f'<table:table-row table:visibility="collapse">{cell(2.5)}'
    rows += "<table:covered-table-cell/></table:table-row>"
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table")
    )
    sheet = (
        "<office:spreadsheet><table:table "
        f'table:name="S">{rows}</table:table></office:spreadsheet>'
    )
    with zipfile.ZipFile(tmp_path / "t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}>{sheet}</office:document-content>",
        )
    with pytest.warns(UserWarning, match="hidden in the sheet, but read: row 2"):
        assert cs.read(tmp_path / "t.ods").tolist() == [[1.5, 5], [2.5, 5]]
