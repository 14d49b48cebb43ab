"""Labels come back exactly as they were given, or are refused."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

from widemargin import SVC, SVCCV, NuSVC, TableSVM, explain, load, save
from widemargin.estimators.labels import label_list, weights_of_classes

CODES = np.arange(18) % 3
X = (CODES + np.linspace(0, 0.1, 18))[:, None]
SIGNED, UNSIGNED = [-1, 2**53, 2**53 + 1], [1, 2**64 - 2, 2**64 - 1]
TEXTS = ["a", "a\0", "a "]
DAYS = [datetime.date(2020, 1, day) for day in (1, 2, 3)]
MOMENTS = list(np.datetime64("2020-01-01", "ns") + np.arange(3))


def array(dtype):
    return lambda labels: np.array(labels, dtype)


def series(dtype):
    def make(labels):
        if "pyarrow" in dtype:
            pytest.importorskip("pyarrow")
        return pd.Series(labels, dtype=dtype)

    return make


LABELS = [
    *((SIGNED, make) for make in (list, array("i8"), array(">i8"), array("O"), pl.Series)),
    *((SIGNED, series(dtype)) for dtype in ("Int64", "category", "int64[pyarrow]")),
    *((UNSIGNED, make) for make in (list, tuple, array("u8"), series("UInt64"), series("uint64[pyarrow]"))),
    (UNSIGNED, lambda labels: pl.Series(labels, dtype=pl.UInt64)),
    (SIGNED, lambda labels: [np.int64(label) if label < 0 else np.uint64(label) for label in labels]),
    ([-128, 0, 127], array("i1")),
    *(([False, True, True], make) for make in (list, array("?"), series("boolean"), pl.Series)),
    *(([-1.0, 2046.0, 2047.0], make) for make in (list, array("f2"), array("f4"), series("Float32"))),
    *((TEXTS, make) for make in (list, array("O"), array("T"), series("string"), pl.Series)),
    (TEXTS, lambda labels: pl.Series(labels, dtype=pl.Categorical)),
    (["01", "1", " 1"], array("U")),
    (DAYS, array("datetime64[D]")),
    (DAYS, pl.Series),
    (MOMENTS, pd.Series),
]


def assert_same(got, want):
    assert [(type(label), label) for label in label_list(got)] == [(type(label), label) for label in want]


@pytest.mark.parametrize(("classes", "make"), LABELS)
@pytest.mark.parametrize(
    "model", [SVC(C=100), NuSVC(), SVCCV(Cs=[100], gammas=[1], cv=2, scoring="f1_macro")]
)
def test_labels_keep_their_identity(classes, make, model, tmp_path):
    given = [classes[code] for code in CODES]
    save(model.fit(X, make(given)), tmp_path / "model.wm")
    for fitted in model, load(tmp_path / "model.wm"), pickle.loads(pickle.dumps(model)):
        assert_same(fitted.classes_, sorted(set(classes)))
        assert_same(fitted.predict(X), given)
    assert getattr(model, "best_score_", 1) == model.score(X, make(given)) == 1
    shifted = given[1:] + given[:1]
    assert model.score(X, make(shifted)) == np.mean([a == b for a, b in zip(given, shifted, strict=True)])
    explained = explain(model, X, make(given))
    first = explained if len(set(classes)) == 2 else next(iter(explained.values()))
    assert first.classes == tuple(sorted(set(classes))[:2])


@pytest.mark.parametrize(("classes", "make"), LABELS)
def test_a_class_weight_finds_its_own_class_only(classes, make):
    labels = make([classes[code] for code in CODES])
    want = [5 if label == classes[1] else 1 for label in sorted(set(classes))]
    assert SVC(class_weight={classes[1]: 5}).fit(X, labels).class_weight_.tolist() == want
    with pytest.raises(ValueError, match="not in class_weight"):
        SVC(class_weight={"other": 5}).fit(X, labels)


@pytest.mark.parametrize("key", [np.datetime64(DAYS[1]), pd.Timestamp(DAYS[1])])
@pytest.mark.parametrize("unit", ["D", "us", "ns"])
def test_a_class_weight_names_a_time_in_any_unit(key, unit):
    assert weights_of_classes({key: 5}, np.array(DAYS, f"datetime64[{unit}]")).tolist() == [1, 5, 1]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 2**64, 2**64 + 1] * 6, f"{2**64} at row 1"),
        ([-1, 2**63, 2**63 + 1] * 6, f"{2**63} at row 1"),
        ([1.0, 2**53, 2**53 + 1] * 6, "fit one of NumPy's dtypes exactly"),
        (["1", 1, "2"] * 6, "1 at row 1, among labels that are text"),
        (["a", "b", np.nan] * 6, "nan at row 2"),
        ([1, 2, np.nan] * 6, "NaN, first at row 2"),
        ([1, 2, None] * 6, "None at row 2"),
        ([b"a", b"a\0", b"b"] * 6, "b'a' at row 0"),
        (pd.Series([1, 2, None] * 6, dtype="Int64"), "NaN, first at row 2"),
        (pl.Series([1, 2, None] * 6), "NaN, first at row 2"),
        (np.ma.masked_equal(CODES, 2), "masked at row 2"),
        (np.array([*DAYS[:2], "NaT"] * 6, "datetime64[D]"), "NaT, first at row 2"),
        (pl.Series(DAYS * 6).cast(pl.Datetime(time_zone="Asia/Tokyo")), "time zone Asia/Tokyo"),
    ],
)
@pytest.mark.parametrize("kind", [SVC, SVCCV])
def test_labels_that_no_array_holds_are_refused(kind, labels, message):
    with pytest.raises(ValueError, match=message):
        kind().fit(X, labels)


def test_a_frame_of_one_column_is_exact_too():
    labels = pd.DataFrame({"label": SIGNED * 6}, dtype="Int64")
    with pytest.warns(UserWarning, match="column-vector"):
        model = SVC(C=100).fit(X, labels)
    assert_same(model.predict(X), SIGNED * 6)
    assert model.score(X, labels) == 1


def test_dask_labels_are_exact_too():
    table = pd.DataFrame({"x": X[:, 0], "label": pd.Series(SIGNED * 6, dtype="Int64")})
    frame = pytest.importorskip("dask.dataframe").from_pandas(table, 2)
    model = SVC(C=100).fit(frame[["x"]], frame["label"])
    assert_same(model.predict(frame[["x"]]).compute(), SIGNED * 6)
    assert model.score(frame[["x"]], frame["label"]) == 1


@pytest.mark.parametrize(
    ("dtype", "count"), [("i1", 128), ("i1", 256), ("u1", 255), ("u1", 256), ("i2", 257)]
)
def test_more_classes_than_a_byte_can_count(dtype, count):
    codes = np.arange(count).repeat(3)
    labels, rows = codes.astype(dtype), codes[:, None]
    predicted = SVC(gamma=1).fit(rows, labels).predict(rows)
    np.testing.assert_array_equal(predicted, labels, strict=True)


def test_a_table_keeps_large_integers_apart():
    model = TableSVM("classification", C=100, gamma=1)
    with pytest.warns(UserWarning, match="alone predicts"):
        model.fit(pd.DataFrame({"x": np.tile(X[:, 0], 4)}), np.array(UNSIGNED * 24, np.uint64))
    assert_same(model.classes_, UNSIGNED)
