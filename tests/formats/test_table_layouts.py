"""Each cell lands in its own column, and each line is known for names, units or a row."""

import numpy as np
import pandas as pd
import pytest

from widemargin.formats.table import text as table_text
from widemargin.formats.table.reader import Table
from widemargin.tables.frames import LINE, names_of

NAMES = ["size", "mass", "kind"]
NUMBERED = ["column 1", "column 2", "column 3"]
rng = np.random.default_rng(0)
ROWS = [
    [f"{rng.uniform(5, 15):.2f}", f"{rng.normal(0, 300):.1f}", ["ash", "birch"][i % 2]] for i in range(300)
]


@pytest.fixture(params=[200, table_text.CHUNK])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(table_text, "CHUNK", request.param)

    def read(lines, **options):
        (path := tmp_path / "rows.txt").write_text("\n".join(lines) + "\n", "utf-8")
        table = Table(path, **options)
        frame = table.read()
        return names_of(frame), [list(row) for row in frame.drop(LINE).rows()], " | ".join(table.notes)

    return read


def joined(mark, rows):
    return [mark.join(row) for row in rows]


def aligned(rows, layout="{:>8}  {:>8}  {}"):
    return [layout.format(*row).rstrip() for row in rows]


@pytest.mark.parametrize("end", ["", "\t"])
@pytest.mark.parametrize("doubled", [[0], [7, 22], [250], range(1, 300)], ids=str)
@pytest.mark.parametrize("top", [[NAMES], []], ids=["names", "no names"])
def test_doubled_tabs(top, doubled, end, read):
    lines = [line + end for line in joined("\t", top + ROWS)]
    for at in doubled:
        lines[at] = lines[at].replace("\t", "\t\t", 1)
    names, rows, notes = read(lines)
    assert (names, rows) == (NAMES if top else NUMBERED, ROWS)
    assert f"from line {doubled[0] + 1}" in notes


def test_a_late_row_without_the_usual_doubled_tab(read):
    lines = [line.replace("\t", "\t\t", 1) for line in joined("\t", [NAMES, *ROWS])]
    assert read([*lines, "1.5\t2.5\tash"])[:2] == (NAMES, [*ROWS, ["1.5", "2.5", "ash"]])


def test_two_tabs_around_a_missing_cell_are_not_spare(read):
    rows = [[size, None, kind] if i % 3 else [size, mass, kind] for i, (size, mass, kind) in enumerate(ROWS)]
    assert read(joined("\t", [NAMES, *([cell or "" for cell in row] for row in rows)])) == (NAMES, rows, "")


@pytest.mark.parametrize(
    ("mark", "row", "cause"),
    [
        ("\t", "1.5\t\t\tash", "line 8 has 4 cells, but there are 3 columns"),
        (",", "1.5,,2.5,ash", "line 8 has 4 cells, but there are 3 columns"),
        (",", "1.5,2.5,ash, white", "line 8 has 4 cells, but there are 3 columns"),
        (" ", "1.5 ash", "spaces do not split line 8 into 3 cells"),
        (" ", "1.5 2.5 white ash", "spaces do not split line 8 into 3 cells"),
    ],
)
@pytest.mark.parametrize("header", [None, 0])
def test_a_row_whose_cells_cannot_be_placed_is_refused(mark, row, cause, header, read):
    lines = joined(mark, ROWS)
    lines[7] = row
    with pytest.raises(ValueError, match=cause):
        read(lines, header=header)


def test_spare_tabs_beside_a_missing_cell_are_refused(read):
    with pytest.raises(ValueError, match="line 4 has spare tabs and a missing cell"):
        read(["a\tb\tc", "1\t\t2\t3", "4\t5\t6", "7\t\t8\t"])


@pytest.mark.parametrize(
    "layout", ["{} {} {}", "{:>8}  {:>8}  {}", "{:<5} {:<6} {}", "{:>5} {:>6} {:>5}", "{}\xa0 {}\xa0 {}"]
)
@pytest.mark.parametrize("top", [[NAMES], []], ids=["names", "no names"])
def test_columns_aligned_with_spaces(layout, top, read):
    assert read(aligned(top + ROWS, layout))[:2] == (NAMES if top else NUMBERED, ROWS)


def test_aligned_cells_may_hold_spaces_and_commas_or_be_blank(read):
    names = ["bill size", "body mass", "kind"]
    rows = [[size.replace(".", ","), mass, kind.replace("ash", "white ash")] for size, mass, kind in ROWS]
    rows[4][0] = rows[9][1] = rows[270][1] = ""
    table = aligned([names, ["-" * 9] * 3, *rows], "{:>9}  {:>9}  {}")
    found = read(["Trees of Fife", "", *table, "", "Source: our own survey"])
    assert found[:2] == (names, [[cell or None for cell in row] for row in rows])


def test_single_spaces_around_empty_cells(read):
    rows = [[*row[: i % 4], None, *row[i % 4 + 1 :]][:3] for i, row in enumerate(ROWS)]
    assert read(joined(" ", [NAMES, *([cell or "" for cell in row] for row in rows)]))[:2] == (NAMES, rows)


def test_aligned_numbers_before_a_tab_and_quoted_text(read):
    lines = [f'{size:<8}{mass:<8}\t"{kind}, ""tall"""' for size, mass, kind in ROWS]
    assert read(lines)[1] == [[size, mass, f'{kind}, "tall"'] for size, mass, kind in ROWS]


def test_what_pandas_prints_and_r_writes(read):
    labelled = [[str(i), *row] for i, row in enumerate(ROWS)]
    printed = pd.DataFrame(ROWS, columns=NAMES).to_string().splitlines()
    written = ['"size" "mass" "kind"', *aligned(labelled, '"{}" {} {} "{}"')]
    for lines in (printed, written):
        assert read(lines)[:2] == (["column 1", *NAMES], labelled)


@pytest.mark.parametrize(
    ("lines", "names"),
    [
        (["day", "31 Jan 2024", "1 Feb 2024"], ["day"]),
        (["a,  b", "1,  2", "3,  4"], ["a", "b"]),
        (["day,n", "Jan  5,1", "Jan  6,2"], ["day", "n"]),
        (["Survey 2024", "full name,n", "Ann Smith,1", "Bo Li,2"], ["full name", "n"]),
        (["a b\tc", "x y\t1", "y z\t2"], ["a b", "c"]),
    ],
)
def test_spaces_within_cells_do_not_split_them(lines, names, read):
    assert read(lines)[0] == names


@pytest.mark.parametrize("start", ["x^2", "x^", "x\x01"])
def test_text_that_begins_like_a_zlib_stream(start, read):
    rows = [[start, str(i)] for i in range(100)]
    assert read(joined(",", [["x^3", "n"], *rows]))[:2] == (["x^3", "n"], rows)


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        [row[:2] for row in ROWS],
        [["9.25", "", ""], *ROWS],
        [["9.25", "?", "ash"], *ROWS],
        [["99999", "0.1", "ASH"], *ROWS],
        [[kind, "deep" if float(mass) > 0 else "flat"] for _, mass, kind in ROWS],
        [[f"tree {i}", f"2024-01-{i % 9 + 11}", f"${size}"] for i, (size, _, _) in enumerate(ROWS)],
    ],
    ids=["mixed", "numbers", "gaps", "missing", "outlier", "categories", "dates and prices"],
)
@pytest.mark.parametrize("titles", [[], ["Trees", ""]])
def test_a_first_line_of_data_is_a_row(rows, titles, read):
    names, found, notes = read(titles + joined(",", rows))
    assert (names, found) == (NUMBERED[: len(rows[0])], [[cell or None for cell in row] for row in rows])
    assert f"set `header` to {len(titles) + 1}" in notes


@pytest.mark.parametrize(
    ("names", "low", "high", "noted"),
    [
        (["1990", "2000", "2005"], 1000, 3000, True),
        (["0", "1", "2", "3"], 0, 10, True),
        (["0", "1"], 0, 10, True),
        (["10", "20", "30"], 0, 100, True),
        (["400.5", "402.1", "403.9", "405.2", "407.7", "409.0"], 100, 900, True),
        (["850", "640", "910"], 0, 10, True),
        (["0", "1", "2", "3", "4", "5", "label"], 0, 10, False),
        (["id", "2023", "2024"], 1000, 3000, False),
    ],
)
def test_numbers_can_be_names(names, low, high, noted, read):
    rows = np.random.default_rng(0).integers(low, high, (50, len(names))).astype(str).tolist()
    found = read(joined(",", [names, *rows]))
    assert found[:2] == (names, rows)
    assert ("if it is a row, set `header` to 0" in found[2]) == noted
    assert read(joined(",", [names, *rows]), header=1) == (names, rows, "")


def test_names_that_come_again_as_a_whole_line_are_names(read):
    rows = [["kind", "soil"], *[["ash", "clay"], ["elm", "sand"]] * 5] * 2
    assert read(joined(",", rows))[0] == ["kind", "soil"]


@pytest.mark.parametrize(
    "units",
    [
        "cm,kg,",
        "cm,cm,-",
        "(cm),[1],(text)",
        "1/min,%,text",
        ",$,",
        "-,-,-",
        "-,-,",
        "---,:--:,===",
        "cm,kg,\n-,-,-",
    ],
)
@pytest.mark.parametrize("header", [None, 1])
def test_units_are_passed_over(units, header, read):
    names, rows, notes = read(["size,mass,kind", units, *joined(",", ROWS)], header=header)
    assert (names, rows) == (NAMES, ROWS)
    assert notes.startswith("passed over line 2, which holds units")


@pytest.mark.parametrize("first", ["NA,NA,NA", "-,-,ash", "-,-,elm", "lost,lost,elm", "lost,2.5,", "x,y,ash"])
def test_a_first_row_with_no_numbers_is_not_taken_for_units(first, read):
    assert len(read(["size,mass,kind", first, *joined(",", ROWS)])[1]) == len(ROWS) + 1


def test_declared_missing_values_and_signs_are_not_units(read):
    assert len(read(["a,b", "lost,lost", "1,2", "3,4"], missing=["lost"])[1]) == 3
    assert len(read(["a,b", "-,-", "+,-", "-,+"])[1]) == 3
    assert len(read(["a", "-", "1", "2"])[1]) == 3
