"""Changes of the input that must change nothing, and rows that lie exactly on a boundary."""

import numpy as np
import pytest
from truth import kkt_gap, noisy_classes

from widemargin import SVC, SVR, SVRCV, NuSVC, NuSVR, OneClassSVM, ScaleWarning
from widemargin.problem.formulations import target_spread

UNITS = [1e-30, 1e-9, 1e-4, 1e3]


def curve(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3))
    return X, np.sin(X[:, 0]) + X[:, 1] + 0.1 * rng.normal(size=rows)


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("rows", [60, 400, 2500])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_regression_is_the_same_in_any_unit(kernel, rows, unit):
    X, y = curve(rows)
    for make in (lambda u: SVR(kernel=kernel, C=u, epsilon=0.1 * u)), (lambda u: NuSVR(kernel=kernel, C=u)):
        model = make(unit).fit(X, y * unit)
        assert model.convergence_.gap <= 1e-3 * min(1, unit * y.std())
        np.testing.assert_allclose(model.predict(X) / unit, make(1.0).fit(X, y).predict(X), atol=0.01)


@pytest.mark.parametrize("unit", UNITS)
def test_a_search_is_the_same_in_any_unit(unit):
    X, y = curve(200)
    search = SVRCV().fit(X, y * unit)
    assert search.best_score_ == pytest.approx(SVRCV().fit(X, y).best_score_, abs=0.005)
    assert search.score(X, y * unit) > search.best_score_ > 0.97


def test_one_wild_target_does_not_hide_how_small_the_others_are():
    X, y = curve(400)
    wild = np.append(1e6, 1e-4 * y[1:])
    assert SVR(C=1e-3, epsilon=1e-5).fit(X, wild).score(X[1:], wild[1:]) > 0.98


def test_the_spread_of_ordinary_targets_is_their_standard_deviation():
    y, weights = np.random.default_rng(0).lognormal(size=(2, 500)) ** 0.5
    assert target_spread(y, weights) == pytest.approx(np.sqrt(np.cov(y, aweights=weights, bias=True)))
    assert target_spread(np.full(5, 3.0), np.ones(5)) == 0


@pytest.mark.parametrize("unit", [1e-4, 0.04])
def test_a_tube_that_holds_most_targets_is_pointed_out(unit):
    X, y = curve(100)
    with pytest.warns(ScaleWarning, match="Lower epsilon") as seen:
        SVR().fit(X, unit * y)
    assert seen[0].filename == __file__


@pytest.mark.parametrize("rows", [20, 400, 2500])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        SVC(probability=True),
        SVC(kernel="linear"),
        SVC(loss="logistic"),
        NuSVC(),
        SVR(),
        NuSVR(),
        OneClassSVM(),
    ],
    ids=str,
)
def test_every_row_twice_at_half_weight_changes_nothing(model, is_weighted, rows):
    X, y = noisy_classes(0, rows, spread=0.6)
    weights = np.random.default_rng(0).uniform(0.5, 2, rows) if is_weighted else np.ones(rows)
    method = next(name for name in ("predict_proba", "decision_function", "predict") if hasattr(model, name))
    once = getattr(model.fit(X, y, weights), method)(X)
    twice = getattr(model.fit(np.tile(X, (2, 1)), np.tile(y, 2), np.tile(weights / 2, 2)), method)(X)
    np.testing.assert_allclose(twice, once, atol=1e-10 if rows < 2000 else 2e-3)  # float32 rounds otherwise.


@pytest.mark.parametrize("seed", range(3))
def test_copies_of_very_unequal_weight_sum_to_the_verified_coefficient(seed):
    rng = np.random.default_rng(seed)
    distinct, drawn = rng.normal(size=(200, 3)), rng.integers(0, 200, 1000)
    labels, weights = distinct[:, 0] + rng.normal(size=200) > 0, 10 ** rng.uniform(-6, 6, 1000)
    model = SVC(C=1e6, gamma=5).fit(distinct[drawn], labels[drawn], weights)
    merged = SVC(C=1e6, gamma=5).fit(distinct, labels, np.bincount(drawn, weights, 200))
    sums = np.bincount(drawn[model.support_], model.dual_coef_[0], 200)
    np.testing.assert_allclose(sums, np.bincount(merged.support_, merged.dual_coef_[0], 200), rtol=1e-9)
    assert kkt_gap(model, distinct[drawn], labels[drawn], weights) <= 1e-3


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "linear", "poly"])
@pytest.mark.parametrize("nu", [0.01, 0.1, 0.5])
@pytest.mark.parametrize("seed", range(4))
def test_at_most_a_share_nu_of_the_training_rows_are_outliers(seed, nu, kernel):
    rng = np.random.default_rng(seed)
    rows = [2, 50, 500, 2500][seed]
    for X in rng.integers(0, 2, (rows, 3)), rng.normal(size=(rows, 3)), np.tile([1, 2, 3], (rows, 1)):
        model = OneClassSVM(kernel=kernel, nu=nu).fit(X)
        assert (model.predict(X) < 0).mean() <= nu
        np.testing.assert_array_equal(model.predict(X) > 0, model.decision_function(X) > 0)
        assert kkt_gap(model, X) <= 1e-3


@pytest.mark.parametrize("unit", [1e-6, 1e-3, 1e4, 1e5])
def test_a_linear_one_class_model_is_the_same_in_any_unit(unit):
    rng = np.random.default_rng(0)
    for X, nu in (rng.normal(5, 1, (300, 3)), 0.1), (rng.integers(1, 4, (2000, 2)), 0.5):
        want = OneClassSVM(kernel="linear", nu=nu).fit(X).predict(X)
        np.testing.assert_array_equal(
            OneClassSVM(kernel="linear", nu=nu).fit(X * unit).predict(X * unit), want
        )


def test_a_one_class_model_with_a_very_wide_kernel_still_finds_its_outliers():
    X = np.random.default_rng(0).normal(size=(300, 3))
    assert 0.085 < (OneClassSVM(nu=0.1, gamma=1e-6).fit(X).predict(X) < 0).mean() <= 0.1
