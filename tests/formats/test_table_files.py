"""Tables as people save them give the clean table's numbers, or an error that names the cause."""

import csv
import gzip
import io
from datetime import date, timedelta

import numpy as np
import openpyxl
import polars as pl
import pytest

from widemargin import TableSVM
from widemargin.formats.table import text as table_text
from widemargin.formats.table.output import write_csv
from widemargin.formats.table.reader import Table
from widemargin.tables.frames import LINE, names_of

NAMES = ["kind", "größe", "count", "day", "place"]
rng = np.random.default_rng(0)
ROWS = [
    [
        str(rng.choice(["Adélie", "Gentoo"])),
        None if i == 3 else round(float(rng.normal(900, 700)), 3),
        int(rng.integers(1, 5000)),
        date(2024, 1, 1) + timedelta(days=int(rng.integers(300))),
        str(rng.choice(["Smith, Ann", 'the 5" reef', "a;b", "isle"])),
    ]
    for i in range(40)
]


def as_text(separator=",", spell=lambda cell: cell, names=NAMES, **dialect):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n", **dialect)
    writer.writerows([names, *([spell(cell) for cell in row] for row in ROWS)])
    return text.getvalue()


def spelled(kind, how):
    return lambda cell: how(cell) if isinstance(cell, kind) else cell


def european(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


def contents(path, **options):
    table = Table(path, **options)
    frame = table.read()
    studied = TableSVM()._study(frame, table.spelling, "kind")
    columns = studied.prepare(slice(None), 1)[0].columns
    values = [column.values(frame, column.name, table.spelling) for column in columns[:3]]
    return studied.target.classes, studied.y, np.array(values), columns[3].categories


def assert_clean(path, **options):
    classes, y, values, places = contents(path, **options)
    assert [classes[int(code)] for code in y] == [row[0] for row in ROWS]
    truth = [[np.nan if row[1] is None else row[1], row[2], (row[3] - date(1970, 1, 1)).days] for row in ROWS]
    np.testing.assert_array_equal(values.T, truth)
    assert set(places) == {row[4] for row in ROWS}


CLEAN = as_text()
SAVED = {
    "clean": CLEAN.encode(),
    "semicolons and decimal commas": as_text(
        ";", spelled(float, lambda x: str(x).replace(".", ","))
    ).encode(),
    "thousands points": as_text(";", spelled(float | int, european)).encode(),
    "thousands commas": as_text(",", spelled(float | int, "{:,}".format)).encode(),
    "tabs": as_text("\t").encode(),
    "pipes": as_text("|").encode(),
    "all quoted": as_text(quoting=csv.QUOTE_ALL).encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": as_text("\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big end first": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "CR": CLEAN.replace("\n", "\r").encode(),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 7).rstrip().encode(),
    "title": ("Survey, 2024\n\nBy Ann\n" + as_text(";")).encode(),
    "title in a full row": ("Survey,,,,\n,,,,\n" + CLEAN).encode(),
    "group names": ("Bird,Measures,,When,Where\n" + CLEAN).encode(),
    "sep line": ("sep=;\n" + as_text(";")).encode(),
    "empty rows": (CLEAN.replace("\n", "\n\n  \n,,,,\n", 3) + ",,,,\n\n").encode(),
    "empty last column": CLEAN.replace("\n", ",\n").encode(),
    "padded": as_text(spell=lambda cell: f"  {cell or ''} ", names=[f" {name} " for name in NAMES]).encode(),
    "padded outside quotes": as_text(quoting=csv.QUOTE_ALL).replace('","', '" , "').encode(),
    "bare quote": CLEAN.replace('"the 5"" reef"', 'the 5" reef').encode(),
    "line break in a cell": CLEAN.replace("Smith, Ann", "Smith,\nAnn").encode(),
    "capitals": as_text(names=[name.upper() for name in NAMES]).encode(),
    "missing spelled": as_text(spell=lambda cell: "#N/A" if cell is None else cell).encode(),
    "day first": as_text(spell=spelled(date, "{:%d/%m/%Y}".format)).encode(),
    "month first": as_text(spell=spelled(date, "{:%m/%d/%y}".format)).encode(),
    "spaces": as_text(" ").encode(),
    "doubled tabs": as_text("\t").replace("Gentoo\t", "Gentoo\t\t").replace("\t\t\t", "\t\tNA\t").encode(),
    "units": CLEAN.replace("\n", "\n,mm,1/m²,yyyy-mm-dd,-\n", 1).encode(),
    "totals and a remark": (CLEAN + "Total,1e6,1e6,,\n\nSource: our survey\n").encode(),
}


@pytest.mark.parametrize("chunk", [100, table_text.CHUNK])
@pytest.mark.parametrize("form", SAVED)
def test_text_as_people_save_it(form, chunk, tmp_path, monkeypatch):
    monkeypatch.setattr(table_text, "CHUNK", chunk)
    (path := tmp_path / "rows [1].CSV").write_bytes(SAVED[form])
    assert_clean(path)


def test_compressed_text(tmp_path):
    (path := tmp_path / "rows.csv.gz").write_bytes(gzip.compress(CLEAN.encode("cp1252")))
    assert_clean(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match="damaged"):
        Table(path).read()


def test_parquet(tmp_path):
    pl.DataFrame(ROWS, NAMES, orient="row").write_parquet(path := tmp_path / "rows [1].parquet")
    assert_clean(path)


def test_workbook(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet("Birds")
    for row in [[], ["Survey"], [], NAMES, *ROWS]:
        sheet.append([None, *row])
    workbook.save(path := tmp_path / "rows.xlsx")
    assert_clean(path)
    assert_clean(path, sheet="birds")
    assert Table(path).read()[LINE][0] == 5
    with pytest.raises(ValueError, match="no sheet 'fish'; the sheets are 'Sheet', 'Birds'"):
        Table(path, sheet="fish").read()


def test_an_accent_far_into_a_file_decides_its_encoding(tmp_path):
    for encoding in ("cp1252", "utf-8"):
        (path := tmp_path / "late.csv").write_bytes(("a,bc\n" + "1,x\n" * 65_534 + "2,éé\n").encode(encoding))
        assert Table(path).read()["bc"][-1] == "éé"


def test_rows_know_their_lines_and_what_is_passed_over_is_noted(tmp_path):
    (path := tmp_path / "rows.csv").write_text('Title\na,b,c\n1,"x\ny",3\n\n4,5\n6,7,8\n9,9,9\nTotal,,20\n')
    table = Table(path)
    assert table.read()[LINE].to_list() == [3, 6, 7, 8]
    assert table.notes == [
        "passed over 1 line above the column names: 'Title'",
        "cells are missing from the end of 1 row, from line 6",
        "passed over line 9, below the table: 'Total'",
        "passed over 1 empty row",
    ]


@pytest.mark.parametrize(
    ("text", "options", "names", "rows"),
    [
        (",a\n0,5\n1,6\n", {}, ["column 1", "a"], 2),
        ("a\n1\n2\n", {}, ["a"], 2),
        ("Title\na,b\n1,2\n", {}, ["a", "b"], 1),
        ("a,a\n1,2\n", {}, ["a", "a (2)"], 1),
        ("a,,c\nx,y,z\nx,y,z\nx,w,z\n", {}, ["a", "column 2", "c"], 3),
        ("a,b,c,\nx,y,z,note\nx,y,z,\nx,y,z,\n", {}, ["a", "b", "c", "column 4"], 3),
        ("1,2\n3,4\n", {"header": 0}, ["column 1", "column 2"], 2),
        ("x,y\na,b\n1,2\n", {"header": 2}, ["a", "b"], 1),
        ("a b\n1 2\n", {"separator": " "}, ["a", "b"], 1),
        ("^a.*$,b\n1,2\n", {}, ["(^a.*$)", "b"], 1),
        ('*,b\n1,"2"\n\n', {}, ["(*)", "b"], 1),
    ],
)
def test_column_names(text, options, names, rows, tmp_path):
    (path := tmp_path / "rows.csv").write_text(text)
    frame = Table(path, **options).read()
    assert (names_of(frame), len(frame)) == (names, rows)


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b"", "it is empty"),
        (b"a,b\n", "no rows below"),
        (b"a,b\n1,2\n1,2\n3,4,5\n1,2\n1,2\n", "line 4 has 3 cells, but there are 2 column names"),
        (b'a,b\n1,2\n3,"4\n5,6\n7,"8"\n', "line 3 opens a quote"),
        (b"a,b\n\x81\x8d\x90,1\n", "set `encoding`"),
        ("a,b\n1,2\n".encode("utf-16-le"), "set `encoding`"),
        (b"PK\x03\x04 and no more", "cannot be read as a spreadsheet"),
        (b"PAR1 and no more", "cannot be read as Parquet"),
    ],
)
def test_broken_files(saved, cause, tmp_path):
    (path := tmp_path / "rows.csv").write_bytes(saved)
    with pytest.raises(ValueError, match=cause):
        Table(path).read()


def test_libsvm_rows_become_columns_with_zeros(tmp_path):
    (path := tmp_path / "rows").write_text("+1 1:0.5 3:2\n-1\n2.5 3:-1\n")
    assert Table(path).read().drop(LINE).to_dict(as_series=False) == {
        "label": ["1", "-1", "2.5"],
        "1": [0.5, 0, 0],
        "3": [2, 0, -1],
    }


def test_a_wide_libsvm_file_stays_sparse(tmp_path):
    lines = [f"{i % 2} {i + 1}:4 {2_000_000_000 + i}:-0.5" if i else "0" for i in range(600)]
    (path := tmp_path / "rows").write_text("\n".join(lines))
    table = Table(path)
    frame = table.read()
    _, matrix = TableSVM()._study(frame, table.spelling, "label").prepare(slice(None), 1)
    np.testing.assert_array_equal(
        matrix.toarray(), np.hstack([np.eye(600, 599, -1), -np.eye(600, 599, -1) / 2])
    )


def test_text_cannot_become_a_formula():
    cells = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "-1.5", "+1", "-", "a=b"]
    write_csv(pl.DataFrame({"=name": cells}), file := io.BytesIO(), header=True)
    written = [row[0] for row in csv.reader(io.StringIO(file.getvalue().decode()))]
    assert written == ["'=name", *("'" + cell for cell in cells[:6]), *cells[6:]]
