"""Scores, error bars, thresholds and intervals, against scikit-learn and closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn import metrics

from widemargin import TableSVM
from widemargin.tables import recipe
from widemargin.tables.intervals import Intervals
from widemargin.tables.scores import Predictions, comparison, scores, trivial_predictions


def loans(rows, seed):
    """About one in sixteen goes bad, and hardly any is likelier to than not."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["debt", "income", "age"])
    chance = 1 / (1 + np.exp(3.2 - table["debt"] + 0.5 * table["income"]))
    return table.assign(loan=np.where(rng.random(rows) < chance, "bad", "good")), chance


@pytest.fixture(scope="module")
def lender():
    return TableSVM().fit(loans(3000, 0)[0], "loan")


@pytest.mark.parametrize("classes", [2, 4])
def test_weighted_scores_are_scikit_learns(classes):
    rng = np.random.default_rng(0)
    chances = rng.dirichlet(np.ones(classes), 30)[rng.integers(30, size=400)]  # With ties.
    y = (rng.random(400)[:, None] > chances.cumsum(axis=1)).sum(axis=1)
    predicted, weights = chances.argmax(axis=1), rng.exponential(size=400)
    weighted = {"sample_weight": weights}
    averaged = weighted | {"average": "binary" if classes == 2 else "macro"}
    marks = (y, chances[:, 1]) if classes == 2 else (np.eye(classes)[y], chances)
    expected = {
        "accuracy": metrics.accuracy_score(y, predicted, **weighted),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted, **weighted),
        "precision": metrics.precision_score(y, predicted, **averaged),
        "recall": metrics.recall_score(y, predicted, **averaged),
        "f1": metrics.f1_score(y, predicted, **averaged),
        "roc_auc": metrics.roc_auc_score(*marks, **weighted),
        "average_precision": metrics.average_precision_score(*marks, **weighted),
        "log_loss": metrics.log_loss(y, chances, **weighted),
    }
    positive = 1 if classes == 2 else None
    assert scores(Predictions("classification", y, predicted, weights, chances, positive)) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("copies", [1, 9])
def test_an_error_bar_is_the_standard_error_of_the_independent_subjects(copies):
    rng = np.random.default_rng(0)
    bars = []
    for _ in range(30):
        truth = np.repeat(rng.normal(size=400), copies)
        of = Predictions("regression", truth, 0 * truth, np.ones(len(truth)))
        result = comparison(of, trivial_predictions(of, truth, of.weights), np.repeat(np.arange(400), copies))
        bars.append(result["errors"]["mean_absolute_error"])
    assert np.mean(bars) == pytest.approx(np.sqrt((1 - 2 / np.pi) / 400), rel=0.1)


def test_a_rare_class_is_found_by_default(lender):
    new, chance = loans(5000, 1)
    is_bad, is_called = new["loan"] == "bad", lender.predict(new) == "bad"
    best = max(metrics.f1_score(is_bad, chance > each) for each in np.linspace(0.05, 0.5, 10))
    assert metrics.f1_score(is_bad, is_called) > best - 0.04
    assert (is_called == (lender.predict_proba(new)[:, 0] >= lender.threshold_)).all()
    assert abs(lender.predict_proba(new)[:, 0] - chance).mean() < 0.02
    held_out = lender.summary_["held_out"]
    assert lender.summary_["positive"] == "bad"
    assert (
        abs(held_out["scores"]["roc_auc"] - metrics.roc_auc_score(is_bad, chance))
        < 3 * held_out["errors"]["roc_auc"]
    )


def test_a_threshold_can_be_changed_after_the_fit(lender, monkeypatch):
    new, _ = loans(500, 1)
    monkeypatch.setattr(lender, "threshold", 0.03)
    assert ((lender.predict(new) == "bad") == (lender.predict_proba(new)[:, 0] >= 0.03)).all()


@pytest.mark.parametrize(
    "options", [{"kernel": "rbf"}, {"scoring": "balanced_accuracy"}, {"scoring": "neg_log_loss"}]
)
def test_a_search_sees_a_rare_class(options):
    (table, _), (new, chance) = loans(1200, 0), loans(3000, 1)
    model = TableSVM(**options).fit(table, "loan")
    assert model.summary_["tuning"]["metric"] == options.get("scoring", "roc_auc").removeprefix("neg_")
    assert metrics.balanced_accuracy_score(new["loan"], model.predict(new)) > 0.55
    best = metrics.roc_auc_score(new["loan"] == "bad", chance)
    assert metrics.roc_auc_score(new["loan"], model.decision_function(new)) > best - 0.05


def test_a_named_kernel_ranks_the_rare_one_of_three_classes():
    def table(rows, seed):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(rows, 5))
        chances = softmax(np.c_[X[:, 0], -X[:, 0], -3.2 + X[:, 1] + X[:, 2] / 2], axis=1)
        return X, (rng.random(rows)[:, None] > chances.cumsum(axis=1)).sum(axis=1), chances

    (X, y, _), (new, truth, chances) = table(1200, 0), table(4000, 99)
    found = TableSVM(kernel="rbf").fit(X, y).predict_proba(new)
    ours, best = (metrics.roc_auc_score(truth == 2, each[:, 2]) for each in (found, chances))
    assert ours > best - 0.05


@pytest.mark.parametrize("target", ["loan", "income"])
def test_a_model_that_is_no_better_than_the_baseline_says_so_first(target, lender):
    table = loans(800, 0)[0][["age", target]]
    with pytest.warns(UserWarning, match="no better than the baseline"):
        model = TableSVM().fit(table, target)
    assert model.summary().startswith("This model is no better than the baseline")
    assert "no better" not in lender.summary()


def test_weights_move_the_probabilities_as_copies_of_rows_would():
    table, chance = loans(2000, 0)
    table["stake"] = np.where(table["loan"] == "bad", 5.0, 1.0)
    by_column = TableSVM(weight="stake").fit(table, "loan")
    by_argument = TableSVM(drop=["stake"]).fit(table, "loan", sample_weight=table["stake"])
    chances = by_column.predict_proba(table.drop(columns="stake"))[:, 0]
    np.testing.assert_array_equal(by_argument.predict_proba(table)[:, 0], chances)
    assert abs(chances - 5 * chance / (1 + 4 * chance)).mean() < 0.06
    with pytest.raises(ValueError, match=r"row 3, column 'stake'.* is no weight"):
        by_column.fit(table.assign(stake=table["stake"].mask(table.index == 3, -1)), "loan")


def test_intervals_cover_small_and_large_values_alike():
    rng = np.random.default_rng(0)
    size = rng.uniform(1, 10, 8000)
    table = pd.DataFrame({"size": size, "price": size * rng.normal(100, 10, len(size))})
    model, new = TableSVM().fit(table[:4000], "price"), table[4000:]
    lower, upper = model.predict_interval(new, 0.9).T
    is_covered = new["price"].between(lower, upper)
    assert is_covered.groupby(new["size"] > 5.5).mean().tolist() == pytest.approx([0.9, 0.9], abs=0.04)


def test_an_interval_is_the_conformal_quantile_and_no_surer_than_its_rows_allow():
    intervals = Intervals.of(np.arange(1.0, 20), np.zeros(19))
    np.testing.assert_allclose(intervals.around(np.array([5.0]), 0.9), [[5 - 18, 5 + 18]])
    with pytest.raises(ValueError, match=r"only 19 rows were held out, .* at most 0\.95"):
        intervals.around(np.zeros(1), 0.99)


@pytest.mark.parametrize("scoring", ["f1", "roc_auc"])
def test_a_threshold_from_the_folds_suits_the_final_model_whatever_c_is_chosen(scoring, monkeypatch):
    monkeypatch.setattr(recipe, "FACTORS", np.array([1e-3, 2e-3]))
    (table, _), (new, chance) = loans(1000, 0), loans(2000, 1)
    chances = TableSVM(scoring=scoring).fit(table, "loan").predict_proba(new)[:, 0]
    assert chances.std() == pytest.approx(chance.std(), rel=0.4)


def test_a_target_that_is_never_negative_is_not_predicted_to_be():
    X = np.random.default_rng(0).normal(size=(300, 2))
    model = TableSVM().fit(X[:150], np.exp(2 * X[:150, 0]) * (X[:150, 1] > 0))
    assert model.predict(X).min() == model.predict_interval(X).min() == 0
