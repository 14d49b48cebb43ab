"""`explain` against closed forms and the textbook's formulas in plain NumPy."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from truth import kernel_matrix, noisy_classes, pair_functions, qp_minimum

from widemargin import SVC, SVCCV, SVR, NuSVC, explain
from widemargin.kernels import RBF, Linear

LOSSES = {
    "hinge": lambda z: np.maximum(0, 1 - z),
    "squared_hinge": lambda z: np.maximum(0, 1 - z) ** 2,
    "logistic": lambda z: np.log1p(np.exp(-z)),
    "exponential": lambda z: np.exp(-z),
}


def test_all_four_roles_in_closed_form():
    """By symmetry b = 0. The rows at ±2 are on the margin if w = 2(2α + 0.5 − 1) = ½, so α = 0.375."""
    X, y = np.array([[5.0], [2], [0.5], [-1], [-5], [-2], [-0.5], [1]]), np.repeat(["up", "down"], 4)
    explained = explain(SVC(kernel="linear", C=1, tol=1e-10).fit(X, y), X, y)
    assert explained.roles.tolist() == ["outside", "on_margin", "inside", "misclassified"] * 2
    np.testing.assert_allclose(explained.alpha, [0, 0.375, 1, 1] * 2)
    np.testing.assert_allclose(explained.slack, [0, 0, 0.75, 1.5] * 2, atol=1e-9)
    np.testing.assert_allclose(explained.distance, abs(X[:, 0]))
    assert explained.margin_width == pytest.approx(4)
    assert (explained.structural_risk, explained.empirical_risk) == pytest.approx((0.125, 4.5))
    assert explained.zero_one_error == 0.25
    assert explained.duality_gap == pytest.approx(0, abs=1e-9)
    assert "8: 2 outside, 2 on margin, 2 inside, 2 misclassified" in str(explained)
    assert explained.pairs == {("down", "up"): explained}


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_with_weights_and_copies(loss, kernel, classes):
    X, y = noisy_classes(classes, 160, classes=classes, spread=0.6)
    X[-20:], y[-20:] = X[:20], y[:20]
    weights = np.random.default_rng(0).choice([0, 0.5, 1, 3], len(y))
    model = SVC(C=2, loss=loss, kernel=kernel, class_weight={1: 2}, tol=1e-7).fit(X, y, weights)
    explained, K = explain(model, X, y, weights), kernel_matrix(model, X, X)
    assert explained.zero_one_error == pytest.approx(1 - model.score(X, y, weights))
    for pair, (rows, signs, beta, bias) in zip(
        explained.pairs.values(), pair_functions(model, y), strict=True
    ):
        z, own_weights = signs * (K @ beta + bias)[rows], (weights * (1 + (y == 1)))[rows]
        np.testing.assert_array_equal(pair.rows, rows)
        np.testing.assert_allclose(pair.margin, z, atol=1e-9)
        np.testing.assert_allclose(pair.alpha, abs(beta[rows]))
        assert pair.structural_risk == pytest.approx(beta @ K @ beta / 2)
        assert pair.empirical_risk == pytest.approx(own_weights @ LOSSES[loss](z))
        assert -1e-9 <= pair.duality_gap <= 1e-6 * pair.primal_objective
        is_clear = abs(z - 1) > 1e-6
        expected = np.select([z < 0, z < 1], ["misclassified", "inside"], "outside")
        np.testing.assert_array_equal(pair.roles[is_clear], expected[is_clear])


@pytest.mark.parametrize("rows", [300, 3000])
@pytest.mark.parametrize("model", [SVC(C=3), SVC(C=3, tol=0.1), NuSVC(nu=0.6)], ids=str)
def test_at_a_loose_tolerance_the_hinge_s_roles_follow_alpha(model, rows):
    X, y = noisy_classes(1, rows, spread=0.5)
    explained = explain(model.fit(X, y), X, y)
    is_bound = np.isclose(explained.alpha, explained.alpha.max(), rtol=1e-9)
    np.testing.assert_array_equal(explained.roles == "outside", explained.alpha == 0)
    np.testing.assert_array_equal(explained.roles == "on_margin", (explained.alpha > 0) & ~is_bound)
    np.testing.assert_array_equal(explained.roles == "misclassified", model.predict(X) != y)


def test_the_objectives_bracket_the_optimum_of_an_unfinished_fit():
    X, y = noisy_classes(2, 50)
    with pytest.warns(ConvergenceWarning):
        model = SVC(max_iter=6).fit(X, y)
    explained = explain(model, X, y)
    optimum = -qp_minimum(kernel_matrix(model, X, X), 2.0 * y - 1, np.ones(50))
    assert explained.dual_objective + 0.1 < optimum < explained.primal_objective - 0.1
    assert np.all(abs(explained.margin[explained.roles == "on_margin"] - 1) < 2e-3)


def test_nu_svc_names_the_c_that_gives_the_same_boundary():
    X, y = noisy_classes(3, 150, classes=3, spread=0.5)
    weights = 1.0 + np.arange(150) % 3
    model = NuSVC(nu=0.6, gamma=0.2, tol=1e-8, class_weight={0: 1.5}).fit(X, y, weights)
    for pair in explain(model, X, y, weights).values():
        data = X[pair.rows], y[pair.rows], (weights * np.where(y == 0, 1.5, 1))[pair.rows]
        twin = explain(SVC(C=pair.C, gamma=0.2, tol=1e-8).fit(*data), *data)
        np.testing.assert_allclose(pair.margin, twin.margin, atol=1e-5)
        np.testing.assert_array_equal(pair.roles, twin.roles)
        assert pair.duality_gap == pytest.approx(0, abs=1e-4)


def test_a_nu_that_class_weights_rule_out_is_explained_as_the_svc_that_was_fitted():
    X, y = noisy_classes(3, 100, spread=0.5)
    with pytest.warns(UserWarning, match="Fitting SVC") as caught:
        model = NuSVC(nu=0.6, tol=1e-8, class_weight={0: 0.3, 1: 9}).fit(X, y)
    assert f"SVC(C={explain(model, X, y).C:.6g})" in str(caught[0].message)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_the_hard_margin_is_the_distance_between_the_hulls(loss):
    X, y = np.array([[0, -1], [0, 1], [-2, 0], [3, 0.5], [6, 2], [9, 9.0]]), [0, 0, 0, 1, 1, 0]
    weights = [1, 1, 1, 1, 1, 0]
    model = SVC(kernel="linear", C=np.inf, loss=loss, tol=1e-9).fit(X, y, weights)
    explained = explain(model, X, y, weights)
    assert explained.margin_width == pytest.approx(3)
    assert explained.roles.tolist() == [
        "on_margin",
        "on_margin",
        "outside",
        "on_margin",
        "outside",
        "misclassified",
    ]
    assert explained.primal_objective == pytest.approx(2 / 9) == explained.dual_objective
    assert explained.zero_one_error == 0


def test_every_kind_of_kernel_container_and_wrapper_gives_the_same():
    X, y = noisy_classes(4, 90, classes=3)
    kernel, table = RBF(0.3) + Linear(), pd.DataFrame(X, columns=list("abcde"))
    expected = explain(SVC(kernel=kernel, tol=1e-9).fit(X, y), X, y).to_frame()
    for model, rows in [
        (SVC(kernel=kernel, tol=1e-9), sparse.csr_array(X)),
        (SVC(kernel=kernel.on(list("edcba")), tol=1e-9), table),
        (SVCCV(kernel=kernel.on(list("edcba")), Cs=[1], gammas=[0.3], tol=1e-9), table),
        (SVC(kernel="precomputed", tol=1e-9), kernel(X)),
        (SVC(kernel=lambda A, B: kernel(A, B), tol=1e-9), X.tolist()),
        (GridSearchCV(SVC(kernel=kernel, tol=1e-9), {"C": [1]}, cv=2), X),
        (GridSearchCV(make_pipeline(PCA(), SVC(kernel=kernel, tol=1e-9)), {"svc__C": [1]}, cv=2), table),
    ]:
        pd.testing.assert_frame_equal(explain(model.fit(rows, y), rows, y).to_frame(), expected, atol=1e-5)


def test_several_classes_print_and_convert():
    X, codes = noisy_classes(5, 140, classes=7)
    y = np.array(list("abcdefg"), object)[codes]
    explained = pickle.loads(pickle.dumps(explain(SVC().fit(X, y), X, y)))
    assert len(explained) == 21 and explained["c", "a"] is explained["a", "c"] and "a" not in explained
    assert len(str(explained).splitlines()) == 17
    frame = explained.to_frame()
    assert frame.groupby("row")["against"].nunique().eq(6).all() and (frame.label != frame.against).all()
    np.testing.assert_array_equal(frame.label, y[frame.row])
    assert explained.to_frame("polars").to_dict(as_series=False) == frame.to_dict("list")
    with pytest.raises(AttributeError, match=r"use \[\('a', 'b'\)\].roles"):
        _ = explained.roles


def test_a_class_without_weight_is_left_out():
    X, y = noisy_classes(6, 90, classes=3)
    explained = explain(SVC(class_weight={1: 0}).fit(X, y), X, y)
    assert explained.classes == (0, 2)
    np.testing.assert_array_equal(explained.rows, np.flatnonzero(y != 1))


def test_other_rows_weights_or_models_are_refused():
    X, y = noisy_classes(7, 80, spread=0.4)
    model = SVC().fit(X, y)
    for rows, labels in (X[:60], y[:60]), (X[::-1], y[::-1]), (X + 0.1, y), (X, 1 - y):
        with pytest.raises(ValueError, match="fitted on, in the same order"):
            explain(model, rows, labels)
    for loss in LOSSES:
        with pytest.raises(ValueError, match="sample_weight"):
            explain(SVC(loss=loss).fit(X, y, 1 + y / 5), X, y)
    with pytest.raises(ValueError, match="parameters have changed"):
        explain(model.set_params(C=5), X, y)
    with pytest.raises(ValueError, match="none of the model's classes"):
        explain(model, X, y.astype(str))
    with pytest.raises(NotFittedError):
        explain(SVC(), X, y)
    for other in SVR(), svm.SVC():
        with pytest.raises(TypeError, match=r"widemargin's SVMs|belong to SVC, NuSVC and LinearSVC"):
            explain(other.fit(X, y), X, y)
