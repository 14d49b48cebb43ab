"""The main score is on rows that differ from the training rows as new ones will."""

import numpy as np
import pandas as pd
import pytest

from widemargin import TableSVM
from widemargin.tables.holdout import Holdout


def visits(people, first=0):
    """Half of the variance is a person's own, and their height gives the person away."""
    rng = np.random.default_rng(first)
    person = np.repeat(np.arange(people), 6)
    dose = rng.normal(size=len(person))
    response = dose + rng.normal(size=people)[person] + 0.2 * rng.normal(size=len(person))
    height = rng.normal(170, 10, people)[person]
    return pd.DataFrame({"patient_id": first + person, "height": height, "dose": dose, "response": response})


def sales(days):
    """The level wanders from day to day, which later rows cannot know."""
    rng = np.random.default_rng(0)
    day = np.repeat(np.arange(days), 5)
    discount = rng.normal(size=len(day))
    level = np.convolve(rng.normal(size=days + 4), np.ones(5) / 5**0.5, "valid")[day]
    dates = pd.Timestamp("2021-01-01") + pd.to_timedelta(day, "D")
    return pd.DataFrame({"date": dates, "discount": discount, "sold": discount + level})


def main_and_random(model):
    return (model.summary_[key]["scores"]["r2"] for key in ("held_out", "random_rows"))


def test_a_repeating_identifier_is_held_out_whole_and_costs_new_subjects_nothing():
    table, new = visits(200), visits(500, first=1000)
    model = TableSVM().fit(table, "response")
    main, random = main_and_random(model)
    best = 1 - (new["response"] - new["dose"]).var() / new["response"].var()
    assert model.score(new) > best - 0.03
    assert main == pytest.approx(model.score(new), abs=0.1)
    assert random > 0.9
    assert "new subjects (by 'patient_id')" in model.summary()
    assert "on random rows: 0.9" in model.summary()


@pytest.mark.parametrize("step", [1, -1])
def test_rows_in_date_order_are_scored_on_the_latest(step):
    table = sales(800)
    model = TableSVM().fit(table[:2500][::step], "sold")
    main, random = main_and_random(model)
    assert model.summary_["held_out"]["time"] == "date"
    assert main == pytest.approx(model.score(table[2500:]), abs=0.2)
    assert random > main + 0.15


def test_options_override_what_is_found():
    table = sales(60).sample(frac=1, random_state=0).assign(shop=np.arange(300) % 10)

    def how(table, **options):
        summary = TableSVM(C=1.0, gamma=0.3, **options).fit(table, "sold").summary_
        return summary["held_out"]["group"], summary["held_out"]["time"], bool(summary["random_rows"])

    assert how(table) == how(table.sort_index(), split="random") == (None, None, False)
    assert how(table, time="date") == how(table.sort_index(), drop=["date"]) == (None, "date", True)
    assert how(table.sort_index(), group="shop") == ("shop", None, True)


@pytest.mark.parametrize("seed", range(20))
def test_no_subject_or_moment_is_on_both_sides(seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(20, 400)
    subjects = np.unique(rng.integers(rng.integers(3, rows), size=rows), return_inverse=True)[1]
    times, y = 1.0 * rng.integers(rng.integers(3, rows), size=rows), rng.normal(size=rows)
    for holdout in Holdout(subjects, "id"), Holdout(subjects, "id", times, "day"):
        for train, test in holdout.splits(y, rng):
            assert len(train) and len(test)
            assert not set(subjects[train]) & set(subjects[test])
    for train, test in Holdout(np.arange(rows), None, times, "day").splits(y, rng):
        assert times[train].max() < times[test].min()


def test_later_rows_of_one_class_judge_nothing_and_set_neither_threshold_nor_baseline():
    table = sales(60).drop(columns="sold")
    table["fault"] = np.where((table["discount"] > -0.8) & (table.index < 170), "yes", "no")
    model = TableSVM(drop=["date"]).fit(table, "fault")
    assert model.summary().startswith("The later rows that were held out all have the same target")
    assert model.summary_["held_out"]["baseline"]["accuracy"] == 0
    assert model.threshold_ is None


@pytest.mark.parametrize("kind", [int, float, str])
def test_dates_that_are_saved_as_numbers_get_the_same_score(kind):
    table = sales(60)
    serials = (table["date"] - pd.Timestamp("1899-12-30")).dt.days
    spellings = [table["date"], serials.astype(kind), table["date"].dt.strftime("%Y%m%d").astype(int)]
    fitted = [TableSVM(C=1.0, gamma=0.3).fit(table.assign(date=dates), "sold") for dates in spellings]
    assert fitted[0].summary_["held_out"] == fitted[1].summary_["held_out"] == fitted[2].summary_["held_out"]
    assert (
        TableSVM(C=1.0, gamma=0.3).fit(table.assign(date=serials / 1e3), "sold").summary_["random_rows"]
        is None
    )
