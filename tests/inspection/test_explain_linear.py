"""`explain` on a LinearSVC."""

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from truth import noisy_classes

from widemargin import LinearSVC, explain

OPTIONS = [{}, {"loss": "hinge"}, {"penalty": "l1"}, {"multi_class": "crammer_singer"}]


def test_a_closed_form():
    X, y = [[-1, 0], [1, 0], [4, 1]], ["no", "yes", "yes"]
    explained = explain(LinearSVC(loss="hinge", C=10).fit(X, y), X, y)
    assert explained.roles.tolist() == ["on_margin", "on_margin", "outside"]
    assert explained.alpha == pytest.approx([0.5, 0.5, 0])
    assert (explained.margin_width, explained.primal_objective) == pytest.approx((2, 0.5))


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("classes", [2, 3])
def test_the_objectives_meet_and_the_roles_follow_the_margins(options, classes):
    X, y = noisy_classes(0, 600, 5, classes, spread=0.7)
    weights = np.arange(len(y)) % 4
    model = LinearSVC(C=0.5, intercept_scaling=2, class_weight={0: 2}, **options).fit(X, y, weights)
    explained = explain(model, X, y, weights)
    boundaries = list(explained.pairs.values())
    assert len(boundaries) == (3 if classes == 3 and "multi_class" not in options else 1)
    assert sum(each.primal_objective for each in boundaries) == pytest.approx(
        -model.convergence_.objective, rel=1e-4
    )
    assert explained.zero_one_error == pytest.approx(1 - model.score(X, y, weights))
    for each in boundaries:
        assert -1e-9 <= each.duality_gap <= 1e-4 * each.primal_objective
        assert (each.margin[each.roles == "outside"] > 0.97).all()
        assert (abs(each.margin[each.roles == "on_margin"] - 1) < 0.03).all()
        assert ((each.roles == "misclassified") == (each.margin < 0)).all()
        assert not each.alpha[(each.roles == "outside") | (weights == 0)].any()
    assert len(explained.to_frame()) == len(boundaries) * len(y)
    assert "0/1 error" in repr(explained)


def test_each_class_stands_against_the_rest_and_its_multipliers_give_w():
    X, y = noisy_classes(0, 90, 3, 3)
    labels = np.array(["cat", "dog", "fox"])[y]
    pipeline = make_pipeline(StandardScaler(), LinearSVC(loss="hinge")).fit(X, labels)
    explained = explain(pipeline, X, labels)
    assert list(explained) == ["cat", "dog", "fox"]
    assert repr(explained["dog"]).startswith("'dog' against the rest, hinge loss")
    beta = explained["dog"].alpha * np.where(y == 1, 1, -1)
    np.testing.assert_allclose(beta @ pipeline[0].transform(X), pipeline[1].coef_[1], atol=1e-4)
    assert explained.to_frame()["boundary"].tolist() == np.repeat(["cat", "dog", "fox"], 90).tolist()


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_other_rows_are_refused(options):
    X, y = noisy_classes(0, 200, 5, 3, spread=0.5)
    model = LinearSVC(**options).fit(X[:100], y[:100])
    for rows in slice(100, None), y < 2:
        with pytest.raises(ValueError, match="not the optimum for these rows"):
            explain(model, X[rows], y[rows])
