"""What the default model gets out of each kind of column."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import roc_auc_score

import widemargin
from widemargin import TableSVM
from widemargin.tables import holdout

HALF = 1500


def halves(**columns):
    table = pd.DataFrame(columns)
    return table[:HALF], table[HALF:]


def reviews(rng):
    is_good = rng.random(2 * HALF) < 0.5
    filler = rng.choice([f"word{k}" for k in range(300)], (len(is_good), 6))
    telling = np.where(
        is_good, *(rng.choice(words, len(is_good)) for words in (["Fine", "好"], ["awful", "差"]))
    )
    return [" ".join(words) for words in np.column_stack([filler, telling])], is_good


def test_skewed_and_useless_columns_leave_it_ahead_of_boosting():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(2 * HALF, 12))
    y = Z[:, 0] * Z[:, 1] + (Z[:, 2] > 0.5) + np.sin(2 * Z[:, 3]) + 0.2 * rng.normal(size=len(Z))
    X = np.exp(2 * Z)
    ours, theirs = (
        model.fit(X[:HALF], y[:HALF]).score(X[HALF:], y[HALF:])
        for model in (TableSVM(), HistGradientBoostingRegressor())
    )
    assert 1 - ours < 0.7 * (1 - theirs)


def test_a_large_category_counts_by_its_mean_and_a_useless_one_does_no_harm():
    rng = np.random.default_rng(0)
    town, street = rng.integers(150, size=2 * HALF), rng.integers(600, size=2 * HALF)
    price = rng.normal(size=150)[town] + 0.5 * rng.normal(size=2 * HALF)
    table, new = halves(town=[f"t{k}" for k in town], street=[f"s{k}" for k in street], price=price)
    model = TableSVM().fit(table, "price")
    assert model.score(new) > 0.72  # Knowing each town's true mean would give 0.8.
    assert model.summary_["held_out"]["scores"]["r2"] == pytest.approx(model.score(new), abs=0.06)
    assert abs(model.predict(new.assign(town="elsewhere")).mean() - price.mean()) < 0.2


def test_the_weekday_and_the_season_carry_over_to_later_dates():
    rng = np.random.default_rng(0)
    date = pd.Timestamp("2015-01-01") + pd.to_timedelta(np.arange(2 * HALF), "D")
    riders = 2.0 * (date.day_of_week < 5) + np.cos(date.day_of_year / 58.1) + 0.2 * rng.normal(size=len(date))
    table, new = halves(date=date.strftime("%d %b %Y"), riders=riders)
    assert TableSVM().fit(table, "riders").score(new) > 0.93


def test_free_text_is_read(tmp_path):
    text, is_good = reviews(np.random.default_rng(0))
    table, new = halves(text=text, good=is_good)
    with pytest.warns(UserWarning, match="alone predicts"):
        widemargin.save(TableSVM().fit(table, "good"), tmp_path / "reviews.wm")
    model = widemargin.load(tmp_path / "reviews.wm")
    assert model.score(new) == 1
    assert model.predict(pd.DataFrame({"text": ["FINE!", "很差", None]})).tolist()[:2] == [True, False]


def test_beyond_its_range_a_column_keeps_the_prediction_at_the_edge():
    rng = np.random.default_rng(0)
    area, age = rng.uniform(50, 150, (2, 400))
    model = TableSVM().fit(pd.DataFrame({"area": area, "age": age}), 3 * area - age + rng.normal(size=400))
    predicted = model.predict(pd.DataFrame({"area": [-1e6, 50, 150, 300, 1e9], "age": 100.0}))
    np.testing.assert_allclose(predicted, [50, 50, 350, 350, 350], atol=8)


def test_a_sample_of_the_rows_keeps_the_probabilities_right():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12_000, 3))
    chance = 1 / (1 + np.exp(3 - 2 * X[:, 0] * X[:, 1]))
    y = rng.random(len(X)) < chance
    model = TableSVM(max_vectors=1500).fit(X[:6000], y[:6000])
    chances = model.predict_proba(X[6000:])[:, 1]
    assert model.summary_["support_vectors"] <= model.summary_["rows_fitted"] <= 1500
    assert chances.mean() == pytest.approx(chance.mean(), abs=0.015)
    assert roc_auc_score(y[6000:], chances) > roc_auc_score(y[6000:], chance[6000:]) - 0.03


@pytest.mark.parametrize(
    "options", [{}, {"max_vectors": 200, "weight": "stake"}, {"max_vectors": 100}, {"gamma": 0.1, "C": 1.0}]
)
def test_explain_speaks_of_the_tables_rows_and_labels(options, monkeypatch):
    monkeypatch.setattr(holdout, "SMALL_TABLE", 100)
    rng = np.random.default_rng(0)
    town, size = rng.integers(40, size=500), rng.normal(size=500)
    grade = np.array(["low", "fair", "high"])[np.digitize(size + town % 3 + rng.normal(size=500), [0.5, 1.5])]
    table = pd.DataFrame(
        {"town": [f"t{k}" for k in town], "size": size, "stake": 1 + town % 2, "grade": grade}
    )
    table.loc[[0, 7], "grade"] = None
    with pytest.warns(UserWarning, match="left out 2 rows"):
        model = TableSVM(**options).fit(table, "grade")
    explained = widemargin.explain(model, table, "grade")["high", "low"]
    assert (table["grade"][explained.rows] == explained.labels).all()
    assert abs(explained.duality_gap) < 0.01 * explained.primal_objective
    with pytest.raises(ValueError, match=r"rows .*that the model was fitted on"):
        widemargin.explain(model, table[::-1], "grade")
