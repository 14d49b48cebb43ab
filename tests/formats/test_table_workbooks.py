"""Which sheet is read, and what becomes of formulas."""

import zipfile

import openpyxl
import pytest

from widemargin.formats.table.reader import Table
from widemargin.tables.frames import LINE

ROWS = [["size", "mass"], [1, 10], [2, 20], [3, 30]]
READ = [("1", "10"), ("2", "20"), ("3", "30")]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows.xlsx"


def workbook_of(rows, **cells):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for place, value in cells.items():
        workbook.active[place] = value
    return workbook


def rows_in(path, **options):
    return Table(path, **options).read().drop(LINE).rows()


def rewrite(path, old, new):
    """openpyxl cannot store a formula's result, so the sheet's XML is edited."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).replace(b" />", b"/>") for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part.replace(b"<v></v>", b"<v/>").replace(old, new))


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_by_name(state, path):
    workbook = workbook_of(ROWS)
    lists = workbook.create_sheet("Lists", 0)
    for row in [["code"], *[[7]] * 50]:
        lists.append(row)
    lists.sheet_state = state
    workbook.active = 1
    workbook.save(path)
    table = Table(path)
    assert table.read().drop(LINE).rows() == READ
    assert table.notes == ["did not read what is hidden ('Lists'); `sheet` picks a hidden sheet"]
    assert rows_in(path, sheet="lists") == [("7",)] * 50

    workbook["Sheet"].delete_rows(1, len(ROWS))
    workbook.save(path)
    with pytest.raises(ValueError, match=r"visible sheets are empty; .*'Lists'"):
        rows_in(path)


@pytest.mark.parametrize("place", ["B3", "A2", "B1", "A5", "AB2"])
def test_a_formula_with_no_result_is_refused(place, path):
    workbook_of(ROWS, **{place: "=2*10"}).save(path)
    with pytest.raises(ValueError, match=f"cell {place} holds a formula whose result is not stored"):
        rows_in(path)


def test_the_cell_is_named_wherever_the_table_stands(path):
    workbook_of([[], *([None, None, *row] for row in ROWS)], D4="=C4*10").save(path)
    with pytest.raises(ValueError, match="cell D4 holds"):
        rows_in(path)
    assert [row[0] for row in rows_in(path, unused=["Mass"])] == ["1", "2", "3"]


def test_totals_and_titles_need_no_results(path):
    workbook_of([["Made on", None], [], *ROWS, ["Total", "=SUM(B4:B6)"]], A2="=TODAY()").save(path)
    assert rows_in(path) == READ


def test_stored_results_are_read(path):
    workbook_of(ROWS, B3="=A3*10").save(path)
    rewrite(path, b"<v/>", b"<v>20</v>")
    assert rows_in(path) == READ


def test_empty_text_is_a_result(path):
    workbook_of(ROWS, B3='=""').save(path)
    rewrite(path, b'<c r="B3"', b'<c r="B3" t="str"')
    assert rows_in(path)[1] == ("2", None)


def test_zero_is_a_result_only_if_the_workbook_was_computed(path):
    workbook_of(ROWS, B3="=A3*0").save(path)
    rewrite(path, b"<v/>", b"<v>0</v>")
    with pytest.raises(ValueError, match="cell B3 holds"):
        rows_in(path)
    rewrite(path, b'fullCalcOnLoad="1"', b"")
    assert rows_in(path)[1] == ("2", "0")
