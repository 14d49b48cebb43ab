import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_score
from table_support import orchard

import widemargin
from widemargin import TableSVM
from widemargin.tables import holdout, recipe, search, splits, training

TABLE, NEW = orchard(), orchard(400, seed=1)
FEATURES = TABLE.drop(columns=["grade", "price"])
FIXED = {"C": 30.0, "gamma": 0.03}


@pytest.fixture(scope="module")
def grader():
    return TableSVM(drop=["price"]).fit(TABLE, "grade")


def test_a_messy_table_becomes_a_good_classifier(grader):
    kinds = {column["name"]: column["kind"] for column in grader.summary_["columns"]}
    assert kinds == {
        "weight": "number",
        "sugar": "number",
        "soil": "category",
        "picked": "date",
    } | dict.fromkeys(["tree_id", "farm", "price"], "left out")
    accuracy = np.mean(grader.predict(NEW) == NEW["grade"])
    assert accuracy > 0.9
    assert grader.score(NEW) == grader.score(NEW, NEW["grade"]) == accuracy
    held_out = grader.summary_["held_out"]
    assert held_out["scores"]["accuracy"] == pytest.approx(accuracy, abs=0.06)
    assert held_out["baseline"]["accuracy"] == pytest.approx(TABLE["grade"].value_counts().max() / len(TABLE))
    assert is_classifier(grader)


def test_regression_answers_in_the_targets_units():
    model = TableSVM(gamma=0.03).fit(FEATURES, TABLE["price"])
    assert is_regressor(model)
    assert model.score(NEW) == pytest.approx(r2_score(NEW["price"], model.predict(NEW)))
    assert model.score(NEW) > 0.97
    assert not hasattr(model, "classes_")


def test_novelty():
    model = TableSVM("novelty").fit(FEATURES)
    assert np.mean(model.predict(NEW) == 1) > 0.88
    assert (model.predict(NEW.assign(sugar=0.4)) == -1).all()


def test_columns_are_matched_by_name_in_any_frame(grader):
    expected = grader.predict(NEW)
    before = NEW.copy()
    shouted = NEW[NEW.columns[::-1]].rename(columns=str.upper).drop(columns=["FARM", "GRADE"])
    as_text = pl.DataFrame({name: [str(cell) for cell in cells] for name, cells in NEW.items()})
    for table in (shouted, as_text):
        np.testing.assert_array_equal(grader.predict(table), expected)
    pd.testing.assert_frame_equal(NEW, before)
    assert grader.predict(NEW.head(1).assign(soil="peat", weight=None))[0] in grader.classes_
    with pytest.raises(ValueError, match="no column 'sugar'; did you mean 'sugars'"):
        grader.predict(NEW.rename(columns={"sugar": "sugars"}))


def test_the_held_out_score_is_honest_on_noise():
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame(rng.normal(size=(200, 30))), rng.integers(0, 2, 200)
    model = TableSVM(C=100.0, gamma=0.1).fit(X, y)
    assert model.score(X, y) == 1
    assert model.summary_["held_out"]["scores"]["accuracy"] < 0.6


@pytest.mark.parametrize("small_table", [holdout.SMALL_TABLE, 100])
def test_held_out_rows_reach_neither_preparation_nor_tuning(small_table, monkeypatch):
    monkeypatch.setattr(holdout, "SMALL_TABLE", small_table)
    for module in training, search:
        monkeypatch.setattr(module, "MOST_TUNING_ROWS", 150)
    fits, fit = [], recipe.Recipe.fit
    monkeypatch.setattr(
        recipe.Recipe,
        "fit",
        lambda *given, **named: fits.append((given[1], fit(*given, **named))) or fits[-1][1],
    )
    model = TableSVM(gamma=0.03).fit(FEATURES, TABLE["grade"])
    assert model.summary_["held_out"]["rows"] == sum(len(TABLE) - len(rows) for rows, _ in fits[:-1])
    for rows, fitted in fits:
        sugar = next(column for column in fitted.preparation.columns if column.name == "sugar")
        assert sugar.centre == pytest.approx(TABLE["sugar"].iloc[rows].mean(), rel=1e-12)
        assert fitted.tuning["rows"] < len(fitted.y) == len(TABLE.iloc[rows])
    assert model.estimator_.shape_fit_[0] == len(TABLE)


def test_a_sample_keeps_rare_classes():
    y = np.repeat([0, 1, 2], [9000, 997, 3])
    rows = splits.sample(y, 100, np.random.default_rng(0), each_class=5)
    assert np.bincount(y[rows]) == pytest.approx([95, 15, 3], abs=1)


@pytest.mark.parametrize(
    ("target", "leak"), [("grade", TABLE["grade"].str[:3]), ("price", np.log(TABLE["price"]))]
)
def test_a_column_that_gives_the_target_away_is_pointed_out(target, leak):
    with pytest.warns(UserWarning, match="'hint' alone predicts"):
        model = TableSVM(**FIXED).fit(FEATURES.assign(hint=leak), TABLE[target])
    assert model.summary_["leaks"] == ["hint"]


def test_rows_with_no_target_are_counted():
    grades = TABLE["grade"].mask(TABLE.index.isin([7, 9]))
    with pytest.warns(UserWarning, match="left out 2 rows with no target, the first being row 7"):
        model = TableSVM(**FIXED).fit(FEATURES, grades)
    assert (model.summary_["rows"], model.summary_["rows_without_target"]) == (len(TABLE) - 2, 2)


@pytest.mark.parametrize("labels", [[False, True], [-1, 1], [0.0, 1.0], ["01", "02"]])
def test_labels_come_back_as_they_were_given(labels):
    y = np.array(labels)[(TABLE["grade"] == "table").astype(int)]
    predicted = TableSVM(**FIXED).fit(FEATURES, y).predict(FEATURES)
    assert np.mean(predicted == y) > 0.9
    assert type(predicted.tolist()[0]) is type(labels[0])


def test_a_target_left_in_the_table_is_no_feature():
    model = TableSVM(**FIXED).fit(TABLE, TABLE["grade"])
    assert "grade" not in model.feature_names_in_


def test_categoricals_and_float32_labels():
    table = FEATURES.assign(
        row=pd.Categorical(TABLE.index % 7), sweet=np.float32(0.1) * (TABLE["sugar"] > 0.12)
    )
    with pytest.warns(UserWarning, match="'sugar' alone predicts"):
        model = TableSVM(**FIXED).fit(table.astype({"sweet": "float32"}), "sweet")
    assert model.preparation_.columns[-1].categories == tuple("0123456")
    assert model.classes_.tolist() == [0, 0.1]
    assert model.score(table.astype({"sweet": "float32"})) > 0.95


@pytest.mark.filterwarnings("ignore:Solver terminated early")
def test_a_spent_time_budget_still_gives_a_model_and_says_so():
    with pytest.warns(UserWarning, match="time ran out before tuning ended"):
        model = TableSVM(max_time=1e-6).fit(FEATURES, TABLE["grade"])
    assert set(model.predict(NEW)) <= set(TABLE["grade"])


def test_a_class_of_one_row_is_no_obstacle():
    grades = TABLE["grade"].mask(TABLE.index == 5, "odd")
    model = TableSVM(gamma=0.03).fit(FEATURES.head(60), grades.head(60))
    assert model.classes_.tolist() == ["cider", "cooking", "odd", "table"]


def test_class_weights_are_given_by_label():
    plain, weighted = (TableSVM(C=0.1, gamma=0.03, class_weight=w) for w in (None, {"cooking": 20}))
    shares = [
        np.mean(model.fit(FEATURES, TABLE["grade"]).predict(NEW) == "cooking") for model in (plain, weighted)
    ]
    assert shares[1] > shares[0] + 0.2


@pytest.mark.parametrize(
    "options", [{}, FIXED, {"probability": True}, {"loss": "hinge"}, {"loss": "exponential"}]
)
def test_probabilities(options):
    model = TableSVM(**options).fit(FEATURES, TABLE["grade"])
    probabilities = model.predict_proba(NEW)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert np.mean(model.classes_[probabilities.argmax(axis=1)] == NEW["grade"]) > 0.85


def test_it_works_with_scikit_learn(grader):
    assert cross_val_score(TableSVM(**FIXED), FEATURES, TABLE["grade"], cv=2).min() > 0.8
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(grader)).predict(NEW), grader.predict(NEW))
    with pytest.raises(NotFittedError):
        clone(grader).predict(NEW)


def test_the_model_file_holds_everything(grader, tmp_path):
    widemargin.save(grader, tmp_path / "grader.wm")
    loaded = widemargin.load(tmp_path / "grader.wm")
    assert (loaded.preparation_.columns, loaded.summary()) == (grader.preparation_.columns, grader.summary())
    np.testing.assert_array_equal(loaded.decision_function(NEW), grader.decision_function(NEW))


@pytest.mark.parametrize(
    ("options", "table", "target", "cause"),
    [
        ({}, TABLE, None, "target y is None"),
        ({}, TABLE, "farm", "only one class, 'Hillside'"),
        ({}, TABLE, "picked", "must hold classes or numbers"),
        ({}, TABLE, [1, 2], "X has 240 rows, but y has 2"),
        ({}, TABLE.head(5), "grade", "has 5 rows; .* at least 10"),
        ({}, TABLE[["tree_id", "farm", "grade"]], "grade", "no column is left"),
        ({"task": "regression"}, TABLE, "grade", "row 0, column 'grade': .* is not a number"),
        ({"task": "classification"}, TABLE, "price", "different values in 240 rows"),
        ({"task": "cluster"}, TABLE, "grade", "`task` must be one of"),
        ({"C": -1}, TABLE, "grade", "`C` must be a positive number"),
        ({"probability": True}, TABLE, "price", "`probability` does not apply to regression"),
        ({"class_weight": {"jam": 2}}, TABLE, "grade", "names 'jam', but the classes are"),
        ({"class_weight": {"cider": 0}}, TABLE, "grade", "must be above 0"),
        ({"scoring": "roc_auc"}, TABLE, "price", "in regression `scoring` must be one of 'r2'"),
        ({"threshold": 0.3}, TABLE, "grade", "`threshold` needs a target of two classes"),
        ({"positive": "cider"}, TABLE, "grade", "`positive` needs two classes"),
        ({"time": "soil"}, TABLE, "grade", "`time` needs dates or numbers"),
        ({"group": "farm"}, TABLE, "grade", "`group` needs two subjects"),
        ({"group": "soil", "split": "random"}, TABLE, "grade", "`split` cannot be random"),
        ({"weight": "grade"}, TABLE, "grade", "cannot also be the `weight`"),
        ({"kernel": "linear", "gamma": 1}, TABLE, "grade", "`gamma` does not apply"),
        ({}, FEATURES, TABLE["price"] * 1e200, "row 0, .* beyond the limit"),
        ({"max_vectors": 2}, TABLE, "grade", "at least 3, one for each class"),
        ({"drop": ["wieght"]}, TABLE, "grade", "did you mean 'weight'"),
        ({"numbers": ["soil"]}, TABLE, "grade", "column 'soil': .* is not a number"),
    ],
)
def test_bad_input_is_named(options, table, target, cause):
    with pytest.raises(ValueError, match=cause):
        TableSVM(**options).fit(table, target)


def test_a_model_file_of_format_1_still_predicts_the_same():
    model = widemargin.load(Path(__file__).with_name("table_format_1.wm"))  # Fitted on orchard(40).
    rows = {"weight": [120000, None], "sugar": [0.1, 0.15], "soil": ["clay", "peat"]}
    predicted = model.predict(pd.DataFrame(rows).assign(picked=["2024-09-15", "31 Oct 2024"]))
    np.testing.assert_allclose(predicted, [2365.3596376767937, 3158.776507467057], rtol=1e-10)
    assert "Regression of 'price', learnt from 40 rows" in model.summary()


def test_an_array_of_the_right_width_is_read_by_position_as_shap_passes_it():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=["b", "a", "c"])
    model = TableSVM(C=1.0, gamma=0.3).fit(frame, frame.a - frame.b)
    model.feature_names_in_ = None
    np.testing.assert_array_equal(model.predict(frame.to_numpy()), model.predict(frame))
