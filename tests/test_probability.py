from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn import svm
from sklearn.datasets import load_digits, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from truth import noisy_classes

from widemargin import SVC, SVR, NuSVC
from widemargin.calibration import coupled, fit_sigmoids, train_with_held_out_values
from widemargin.folds import FOLDS, deal_folds
from widemargin.formulations import EpsilonTube, Examples
from widemargin.kernels import RBF
from widemargin.problems import TrainingSet
from widemargin.solvers.control import Options


@pytest.mark.parametrize(("scale", "offset", "noise"), [(1, 0, 1), (1e-5, 1, 1), (1e4, 0, 2), (1, 0, 0.05)])
def test_the_sigmoid_minimises_platts_cross_entropy(scale, offset, noise):
    rng = np.random.default_rng(0)
    y, weights = np.where(np.arange(200) < 50, 1.0, -1.0), rng.integers(1, 4, 200).astype(float)
    f = y + noise * rng.normal(size=200)
    plus, minus = weights[y > 0].sum(), weights[y < 0].sum()
    targets = np.where(y > 0, (plus + 1) / (plus + 2), 1 / (minus + 2))
    best = minimize(lambda s: weights @ (np.logaddexp(0, z := s[0] * f + s[1]) - (1 - targets) * z), [0, 0]).x
    values = scale * f + offset
    [(A, B)] = fit_sigmoids(values, values, Examples(np.arange(200), y, weights, np.array([0, 200])))
    np.testing.assert_allclose(expit(A * values + B), expit(best[0] * f + best[1]), atol=1e-3)  # The ridge.


def test_a_sigmoid_rises_even_if_the_values_point_the_other_way():
    y = np.repeat([1.0, -1.0], [10, 30])
    [(A, B)] = fit_sigmoids(-y, y, Examples(np.arange(40), y, np.ones(40), np.array([0, 40])))
    assert A < 0
    assert expit(-B) == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize("classes", [2, 3, 12])
def test_coupling_recovers_probabilities_that_the_pairs_agree_on(classes):
    p = np.random.default_rng(0).dirichlet(np.full(classes, 3), 50)
    log_odds = np.column_stack([np.log(p[:, i] / p[:, j]) for i, j in combinations(range(classes), 2)])
    got = coupled(log_odds, np.tile([-1.0, 0.0], (log_odds.shape[1], 1)), classes)
    np.testing.assert_allclose(got, p, atol=5e-3)
    np.testing.assert_allclose(got.sum(axis=1), 1)


@pytest.mark.parametrize("rows", [150, 2500])
def test_held_out_values_are_those_of_cold_refits(rows):
    X, _ = noisy_classes(0, rows)
    data = TrainingSet(X, np.sin(X[:, 0]) + X[:, 1] * X[:, 2])
    _, values = train_with_held_out_values(EpsilonTube(), RBF(0.2), data, Options(tol=1e-5))
    X, folds = X[data.rows], deal_folds(np.array([rows]), 0)
    full = SVR(gamma=0.2, tol=1e-5).fit(X, data.y)
    for fold in range(FOLDS):
        cold = SVR(gamma=0.2, tol=1e-5).fit(X[folds != fold], data.y[folds != fold]).predict(X)
        kept = abs(full.dual_coef_[0]) * (folds[full.support_] != fold)
        want = cold + np.average((full.predict(X) - cold)[full.support_], weights=kept)
        np.testing.assert_allclose(values[folds == fold], want[folds == fold], atol=2e-3)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("name", "options"), [("SVC", {}), ("SVC", {"C": 100}), ("NuSVC", {"nu": 0.3})])
@pytest.mark.parametrize("is_binary", [True, False])
def test_probabilities_are_as_good_as_scikit_learns(name, options, is_binary):
    X, y = (
        make_classification(1600, flip_y=0.1, random_state=0) if is_binary else load_digits(return_X_y=True)
    )
    ours, theirs = (
        kind(probability=True, random_state=0, **options).fit(X[::2], y[::2]).predict_proba(X[1::2])
        for kind in (globals()[name], getattr(svm, name))
    )
    assert log_loss(y[1::2], ours) < 1.05 * log_loss(y[1::2], theirs)


@pytest.mark.parametrize("kind", [SVC, NuSVC])
@pytest.mark.parametrize("classes", [2, 4])
def test_predict_is_the_likeliest_class_and_the_margin_is_untouched(kind, classes):
    X, y = noisy_classes(1, 200, classes=classes, spread=0.5)
    probe = np.random.default_rng(0).normal(size=(2000, 5))
    model, plain = kind(probability=True, break_ties=True).fit(X, y), kind(break_ties=True).fit(X, y)
    np.testing.assert_array_equal(model.predict(probe), model.predict_proba(probe).argmax(axis=1))
    assert (model.predict(probe) != plain.predict(probe)).any()
    np.testing.assert_array_equal(model.decision_function(probe), plain.decision_function(probe))
    assert not hasattr(plain, "predict_proba")


@pytest.mark.parametrize("kind", [SVC, NuSVC])
@pytest.mark.parametrize("each", [1, 2, 3, 5])
def test_a_few_separated_rows_are_predicted_right(kind, each):
    for seed in range(8):
        y = np.repeat([0, 1, 2], each)
        X = 0.3 * np.random.default_rng(seed).normal(size=(len(y), 3)) + 3 * np.eye(3)[y]
        model = kind(gamma=0.1, probability=True, random_state=seed).fit(X, y)
        assert (model.probA_ < 0).all()
        np.testing.assert_array_equal(model.predict(X), y)


def test_a_tiny_c_still_gives_sharp_probabilities():
    X, y = load_digits(return_X_y=True)  # Every multiplier is at its bound, so each fold has another bias.
    assert log_loss(y[1::2], SVC(C=1e-3, probability=True).fit(X[::2], y[::2]).predict_proba(X[1::2])) < 0.35


@pytest.mark.parametrize("gamma", [3, 1000, 0])
@pytest.mark.parametrize("rows", [12, 100])
def test_a_kernel_that_tells_nothing_of_new_rows_gives_them_the_base_rate(gamma, rows):
    for seed in range(10):
        X, y = np.random.default_rng(seed).normal(size=(rows + 50, 10)), np.arange(rows) % 4 == 0
        model = SVC(gamma=gamma, probability=True).fit(X[:rows], y)
        np.testing.assert_allclose(model.predict_proba(X[rows:])[:, 1], 0.25, atol=0.05)


def test_memorised_noise_gets_the_base_rate():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 10)), rng.random(300) < 0.3
    model = SVC(C=100, probability=True).fit(X.repeat(3, axis=0), y.repeat(3))  # Copies must share a fold.
    np.testing.assert_allclose(model.predict_proba(rng.normal(size=(200, 10)))[:, 1], y.mean(), atol=0.2)


def test_the_seed_decides_the_folds():
    X, y = noisy_classes(0, 100)
    first, again, other = (SVC(probability=True, random_state=s).fit(X, y).probA_ for s in (None, None, 1))
    assert first == again != other


def test_class_weights_tilt_probabilities_as_row_weights_do():
    X, y = noisy_classes(0, 200, spread=0.4)
    by_class = SVC(gamma=0.2, probability=True, class_weight={1: 4}).fit(X, y).predict_proba(X)
    copies = SVC(gamma=0.2, probability=True).fit(X.repeat(1 + 3 * y, axis=0), y.repeat(1 + 3 * y))
    np.testing.assert_allclose(by_class, copies.predict_proba(X), atol=1e-9)
    assert by_class[:, 1].mean() > 0.65


def test_weights_that_sum_to_one_do_not_flatten_probabilities():
    X, y = noisy_classes(0, 256)
    small = SVC(C=256, probability=True).fit(X, y, np.full(256, 1 / 256))
    np.testing.assert_allclose(small.predict_proba(X), SVC(probability=True).fit(X, y).predict_proba(X))


@pytest.mark.parametrize("class_weight", [None, {0: 1, 1: 3}])
def test_the_logistic_loss_gives_logistic_regressions_probabilities(class_weight):
    X, y = noisy_classes(0, 200, spread=0.5)
    model = SVC(kernel="linear", loss="logistic", tol=1e-8, class_weight=class_weight).fit(X, y)
    truth = LogisticRegression(tol=1e-10, class_weight=class_weight).fit(X, y)
    np.testing.assert_allclose(model.predict_log_proba(X), truth.predict_log_proba(X), atol=1e-5)


def test_the_exponential_loss_doubles_the_log_odds():
    X, y = noisy_classes(0, 100)
    model = SVC(loss="exponential").fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], expit(2 * model.decision_function(X)))
