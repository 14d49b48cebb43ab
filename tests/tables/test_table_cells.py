"""Numbers, dates and categories as people spell them."""

from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from widemargin.tables.categories import count_categories
from widemargin.tables.cells import Spelling
from widemargin.tables.columns import Column, learn, recognise
from widemargin.tables.frames import as_frame, find_columns, names_of
from widemargin.tables.preparation import Preparation
from widemargin.tables.target import recognise_target


def column_of(cells, name="x"):
    return as_frame(pl.DataFrame({name: cells}))


def read(kind, cells, **options):
    return Column("x", kind).values(column_of(cells), "x", Spelling(**options)).tolist()


def learnt(frame):
    spelling = Spelling().completed(frame)
    return [
        learn(recognise(frame, name, spelling), frame, spelling, keep=False, has_target=False)
        for name in names_of(frame)
    ]


@pytest.mark.parametrize("decimal", [None, ".", ","])
@pytest.mark.parametrize(
    ("text", "value"),
    {
        " 12.5 ": 12.5,
        "12,5": 12.5,
        "0,125": 0.125,
        "1,234.5": 1234.5,
        "1.234,5": 1234.5,
        "1\u202f234,5": 1234.5,
        "1'234.5": 1234.5,
        "1,234,567": 1234567,
        "1.234.567": 1234567,
        "12,34,567.5": 1234567.5,
        "1,5E-03": 0.0015,
        "1.234e3": 1234,
        "−7": -7,
        "(7.5)": -7.5,
        "7.5-": -7.5,
        "１２": 12,
        "12.5 %": 0.125,
    }.items(),
)
def test_a_number_with_one_reading_needs_no_option(text, value, decimal):
    assert read("number", [text, "N/A"], decimal=decimal) == pytest.approx([value, np.nan], nan_ok=True)


@pytest.mark.parametrize(
    "text", ["inf", "1e999", "about 3", "1,2,3", "12 34", "1.2.3", "0x10", "2024-01-05", "<5"]
)
def test_other_text_is_not_taken_for_a_number(text):
    with pytest.raises(ValueError, match=r"row 1, column 'x': .* is not a number"):
        read("number", ["1", text], decimal=".")


def test_thousands_or_decimals_is_settled_by_the_column_then_the_option():
    assert read("number", ["1,234", "0,5"], decimal=".") == [1.234, 0.5]
    assert read("number", ["1,234", "0.5"], decimal=",") == [1234, 0.5]
    assert read("number", ["1.234"], decimal=",") == [1234]
    assert read("number", ["1.234"], decimal=".") == [1.234]
    with pytest.raises(ValueError, match=r"'1\.234' may have decimals or thousands; set `decimal`"):
        read("number", ["1.234"])
    with pytest.raises(ValueError, match="other cells were read with"):
        read("number", ["1,234", "0.5", "0,5"])


def test_missing_codes_match_however_they_are_written():
    assert np.isnan(read("number", ["-999.0", "gone", "GONE"], decimal=".", missing=("-999", "gone"))).all()
    assert np.isnan(read("number", [-999], missing=("-999",))).all()


MIDNIGHTS = [
    "2024-01-31",
    "2024/1/31",
    "31/01/2024",
    "1/31/2024",
    "1/31/24",
    "31.01.2024",
    "31.01.24",
    "45322",
]
MIDNIGHTS += ["31 Jan 2024", "31-JAN-24", "January 31st, 2024", "Wed, 31 Jan 2024", "20240131"]
HOURS = {"2024-01-31 06:00:00": 6, "2024-01-31T18:00:00.000Z": 18, "1/31/2024 6:00 PM": 18}
HOURS |= {"1/31/2024 12:30 am": 0.5, "2024-01-31T08:00:00+02:00": 6, "2024-01-31 01:00-0330": 4.5}


@pytest.mark.parametrize(("text", "hours"), (dict.fromkeys(MIDNIGHTS, 0) | HOURS).items())
def test_dates(text, hours):
    assert read("date", [text]) == pytest.approx(
        [(date(2024, 1, 31) - date(1970, 1, 1)).days + hours / 24], abs=1e-9
    )


def test_day_or_month_first_is_never_guessed():
    second_of_january, first_of_february = read("date", ["2024-01-02", "2024-02-01"])
    assert read("date", ["01/02/2024", "13/02/2024"])[0] == first_of_february
    assert read("date", ["01/02/2024", "02/13/2024"], dates="day-first")[0] == second_of_january
    assert read("date", ["01/02/2024"], dates="day-first") == [first_of_february]
    with pytest.raises(ValueError, match="day or the month first; set `dates`"):
        read("date", ["01/02/2024"])
    with pytest.raises(ValueError, match=r"row 1.*'02/13/2024' needs `dates` 'month-first'"):
        read("date", ["13/02/2024", "02/13/2024"])
    with pytest.raises(ValueError, match="'2024-02-30' is not a date"):
        read("date", ["2024-02-30"])


def test_a_later_batch_cannot_silently_change_the_reading():
    spelling = Spelling(dates="month-first")
    spelling.days(column_of(["01/02/2024"]), "x")
    with pytest.raises(ValueError, match="other cells were read with 'month-first'"):
        spelling.days(column_of(["13/02/2024"]), "x")


def test_spellings_of_one_category_merge_but_codes_keep_their_case():
    cells = ["Crème", "Crème", " CRE\u0300ME", "crème.", "1", "1.0", "+1", *["Aa", "aa"] * 4, *["M"] * 9, "m"]
    counts = count_categories(pl.Series(cells))
    assert counts == {"Crème": 4, "+1": 3, "Aa": 4, "aa": 4, "M": 10}


def test_preparation_equals_scikit_learns():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"size": rng.normal(50, 9, 200), "colour": rng.choice(["blue", "green", "red"], 200)}
    )
    table.loc[:4, "size"] = np.nan
    frame = as_frame(table)
    matrix = Preparation(tuple(learnt(frame)), None).matrix(frame, Spelling())
    scaler = StandardScaler().fit(table[["size"]].to_numpy())
    size = scaler.transform(SimpleImputer(strategy="median").fit_transform(table[["size"]]))
    colour = OneHotEncoder(sparse_output=False).fit_transform(table[["colour"]])
    np.testing.assert_allclose(matrix, np.hstack([size, colour]), atol=1e-12)


def test_each_kind_of_column_is_recognised():
    rng, n = np.random.default_rng(0), 60
    noise = rng.normal(size=n)
    kinds = {
        "record": (np.arange(1001, 1001 + n), "left out"),
        "CustomerID": (rng.integers(0, 10**9, n), "left out"),
        "store_id": (rng.integers(1, 5, n), "category"),
        "paid": (rng.integers(0, 10**9, n), "number"),
        "year": (np.arange(1960, 1960 + n), "number"),
        "name": ([f"person {i}" for i in range(n)], "left out"),
        "same": (["a"] * n, "left out"),
        "nothing": (["NA"] * n, "left out"),
        "children": ((["0", "1", "2"] * n)[: n - 2] + ["3+"] * 2, "category"),
        "price": ([f"${value:.2f}" for value in noise], "number"),
        "length": ([f"{value:.1f} mm" for value in noise], "number"),
        "mixed units": ([f"{i % 5} {'kg' if i % 2 else 'g'}" for i in range(n)], "category"),
        "version": ([f"1.{i % 3}.10" for i in range(n)], "category"),
        "day": ([f"{1 + i % 28} Mar 2021" for i in range(n)], "date"),
        "moment": ([datetime(2020, 1, 1 + i % 9, tzinfo=UTC) for i in range(n)], "date"),
        "huge": (noise * 1e200, "number"),
        "lists": ([[1]] * n, "left out"),
    }
    frame = as_frame(pl.DataFrame({name: cells for name, (cells, _) in kinds.items()}))
    columns = learnt(frame)
    assert {column.name: column.kind for column in columns} == {
        name: kind for name, (_, kind) in kinds.items()
    }
    assert np.abs(Preparation(tuple(columns), None).matrix(frame, Spelling("."))).max() < 5


def test_pandas_types_convert_without_loss():
    table = pd.DataFrame(
        {
            "nullable": pd.array([1, None, 3], dtype="Int64"),
            "flag": pd.array([True, None, False], dtype="boolean"),
            "category": pd.Categorical(["a", None, "b"]),
            "mixed": [1, "a", None],
            "zoned": pd.to_datetime(["2024-01-01 01:00", None, "2024-01-01 02:00"]).tz_localize(
                "Europe/Paris"
            ),
        }
    )
    assert as_frame(table).drop("__line__").rows() == [
        (1, True, "a", "1", datetime(2024, 1, 1, 0)),
        (None, None, None, "a", None),
        (3, False, "b", None, datetime(2024, 1, 1, 1)),
    ]


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        ([0, 1] * 50, (0, 1)),
        ([0.5, 1.5, None, 0.5] * 25, (0.5, 1.5)),
        (["10", "9", "9.0", "8", "9"] * 20, ("8", "9", "10")),
        (["+", "-"] * 50, ("+", "-")),
        (["none", "mild"] * 50, ("mild", "none")),
        (["a", "b"] * 48 + ["None", "-", "NA", ""], ("a", "b")),
        (list(range(50)) * 2, ()),
        ([0.5, 1.5, 2.25, 3] * 25, ()),
        ([1200, 4500, 9900, 300] * 25, ()),
    ],
)
def test_classes_are_told_from_quantities(cells, classes):
    frame = as_frame(pl.DataFrame({"x": cells}, strict=False))
    assert recognise_target(frame, "x", Spelling("."), "auto").classes == classes


def test_columns_are_found_by_name():
    assert find_columns(["Body Mass", "a"], ["A", "a", "BODY_MASS"]) == ["BODY_MASS", "a"]
    with pytest.raises(ValueError, match="no column 'speceis'; did you mean 'Species'"):
        find_columns(["speceis"], ["Species", "island"])
    with pytest.raises(ValueError, match="could be any of the columns 'AB', 'Ab'"):
        find_columns(["ab"], ["AB", "Ab"])
