from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn import svm
from sklearn.datasets import load_digits, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, log_loss
from truth import noisy_classes

from widemargin import SVC, SVR, NuSVC
from widemargin.kernels import RBF
from widemargin.model.probabilities import coupled
from widemargin.problem.formulations import EpsilonSVR, Examples
from widemargin.solvers.control import Options
from widemargin.training.calibration import ResidualCalibration
from widemargin.training.data import TrainingSet
from widemargin.training.folds import FOLDS, Folds, observations
from widemargin.training.sigmoids import fit_sigmoids
from widemargin.training.train import train


@pytest.mark.parametrize(("scale", "offset", "noise"), [(1, 0, 1), (1e-5, 1, 1), (1e4, 0, 2), (1, 0, 0.05)])
def test_the_sigmoid_minimises_platts_cross_entropy(scale, offset, noise):
    rng = np.random.default_rng(0)
    y, weights = np.where(np.arange(200) < 50, 1.0, -1.0), rng.integers(1, 4, 200).astype(float)
    f = y + noise * rng.normal(size=200)
    plus, minus = weights[y > 0].sum(), weights[y < 0].sum()
    targets = np.where(y > 0, (plus + 1) / (plus + 2), 1 / (minus + 2))
    best = minimize(lambda s: weights @ (np.logaddexp(0, z := s[0] * f + s[1]) - (1 - targets) * z), [0, 0]).x
    values = scale * f + offset
    examples = Examples(np.arange(200), y, weights, np.array([0, 200]))
    [(A, B)] = fit_sigmoids(values, values, examples, weights, even_B=np.array([50.0]))
    np.testing.assert_allclose(expit(A * values + B), expit(best[0] * f + best[1]), atol=1e-3)  # The ridge.


def test_a_sigmoid_rises_even_if_the_values_point_the_other_way():
    y = np.repeat([1.0, -1.0], [10, 30])
    [(A, B)] = fit_sigmoids(
        -y, y, Examples(np.arange(40), y, np.ones(40), np.array([0, 40])), np.ones(40), np.zeros(1)
    )
    assert A < 0
    assert expit(-B) == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize(("shift", "moves"), [(0.05, False), (1.0, True)])
def test_a_sigmoid_keeps_the_svms_boundary_unless_the_values_show_a_better_one(shift, moves):
    y = np.repeat([1.0, -1.0], 100)
    f, ones = y + shift + np.tile(np.linspace(-2, 2, 100), 2), np.ones(200)
    [(A, B)] = fit_sigmoids(f, f, Examples(np.arange(200), y, ones, np.array([0, 200])), ones, np.zeros(1))
    assert pytest.approx(shift if moves else 0, abs=0.01) == -B / A


@pytest.mark.parametrize("classes", [2, 3, 12])
def test_coupling_recovers_probabilities_that_the_pairs_agree_on(classes):
    p = np.random.default_rng(0).dirichlet(np.full(classes, 3), 50)
    log_odds = np.column_stack([np.log(p[:, i] / p[:, j]) for i, j in combinations(range(classes), 2)])
    got = coupled(log_odds, np.tile([-1.0, 0.0], (log_odds.shape[1], 1)), classes)
    np.testing.assert_allclose(got, p, atol=5e-3)
    np.testing.assert_allclose(got.sum(axis=1), 1)


@pytest.mark.parametrize("rows", [150, 2500])
def test_held_out_values_are_those_of_cold_refits(rows, monkeypatch):
    X, _ = noisy_classes(0, rows)
    data = TrainingSet(X, np.sin(X[:, 0]) + X[:, 1] * X[:, 2])
    summaries = []
    summary = ResidualCalibration.summary
    monkeypatch.setattr(
        ResidualCalibration, "summary", lambda *each: summaries.append(summary(*each)) or summaries[0]
    )
    scale = train(EpsilonSVR(), RBF(0.2), data, Options(tol=1e-5), folds_seed=0).laplace_scale
    values = summaries[0].values
    X, folds = X[data.rows], Folds.deal(data, np.zeros(rows, int), 0).counts.argmax(axis=0)
    assert scale == pytest.approx(abs(values[folds, np.arange(rows)] - data.y).mean(), rel=0.2)
    full = SVR(gamma=0.2, tol=1e-5).fit(X, data.y)
    for fold in range(FOLDS):
        cold = SVR(gamma=0.2, tol=1e-5).fit(X[folds != fold], data.y[folds != fold]).predict(X)
        kept = abs(full.dual_coef_[0]) * (folds[full.support_] != fold)
        (mean, variance), (cold_mean, cold_variance) = (
            (np.average(f, weights=kept), np.cov(f, aweights=kept, bias=True))
            for f in (full.predict(X)[full.support_], cold[full.support_])
        )
        want = mean + (cold - cold_mean) * np.sqrt(variance / cold_variance)
        np.testing.assert_allclose(values[fold, folds == fold], want[folds == fold], atol=2e-3)


@pytest.mark.parametrize(
    ("copies", "weights", "labels", "expected"),
    [
        ([3, 6, 9] * 20, 1, 1, [1, 2, 3] * 20),  # Oversampling.
        ([1] * 60, [100, 200, 300] * 20, 1, [1] * 60),  # A survey's weights.
        ([5, 9] * 30, 0.3, 1, [5, 9] * 30),  # Rows that keep recurring.
        ([1, 2, 3] * 20, 0.3, 2, [1, 2, 3] * 20),  # Categories.
        ([1] * 60, [1, 2, 3] * 20, 2, [1, 2, 3] * 20),  # Their counts.
        ([1] * 4, 50, 1, [50] * 4),  # A small table of cases.
    ],
)
def test_how_often_a_row_counts_as_observed(copies, weights, labels, expected):
    numbers = np.arange(len(copies)).repeat(copies)
    data = TrainingSet((numbers // labels)[:, None] * 1.0, numbers % labels, np.ones(len(numbers)) * weights)
    np.testing.assert_array_equal(observations(data, data.y)[np.argsort(data.rows)], expected)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("highest", [4, 20, 1000])
def test_whole_weights_do_not_make_a_model_overconfident(highest):
    X, y = make_classification(2600, flip_y=0.2, random_state=0)
    weights = np.random.default_rng(0).integers(1, highest, 600)
    ours, theirs = (
        of(C=10, probability=True, random_state=0).fit(X[:600], y[:600], weights) for of in (SVC, svm.SVC)
    )
    assert log_loss(y[600:], ours.predict_proba(X[600:])) < 1.03 * log_loss(
        y[600:], theirs.predict_proba(X[600:])
    )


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
    X, y = noisy_classes(1, 600, classes=classes, spread=0.5)
    probe = np.random.default_rng(0).normal(size=(2000, 5))
    # Classes of unequal weight, for which the SVM's own boundary is not the likeliest.
    options, weights = {"C": 0.01} if kind is SVC else {"nu": 0.79}, np.where(y == 0, 1.5, 1)
    model, plain = (
        kind(probability=asks, break_ties=True, **options).fit(X, y, weights) for asks in (True, False)
    )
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
    model = SVC(C=100, probability=True).fit(X.repeat(3, axis=0), y.repeat(3))
    np.testing.assert_allclose(model.predict_proba(rng.normal(size=(200, 10)))[:, 1], y.mean(), atol=0.2)


def test_the_seed_decides_the_folds():
    X, y = noisy_classes(0, 100)
    first, again, other = (SVC(probability=True, random_state=s).fit(X, y).probA_ for s in (None, None, 1))
    assert first == again != other


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("C", [0.1, 10])
def test_class_weights_move_the_labels_and_leave_the_probabilities_true(classes, C):
    shares = [0.95, 0.05] if classes == 2 else [0.85, 0.1, 0.05]
    X, y = make_classification(5000, weights=shares, n_classes=classes, n_informative=4, random_state=0)
    model = SVC(C=C, class_weight="balanced", probability=True).fit(X[:2000], y[:2000])
    chances, labels = model.predict_proba(X[2000:]), model.predict(X[2000:])
    np.testing.assert_allclose(chances.mean(axis=0), shares, atol=0.02)
    np.testing.assert_array_equal(labels, (chances * model.class_weight_).argmax(axis=1))
    plain = SVC(C=C, class_weight="balanced").fit(X[:2000], y[:2000]).predict(X[2000:])
    assert balanced_accuracy_score(y[2000:], labels) > balanced_accuracy_score(y[2000:], plain) - 0.01


def test_whole_weights_on_categories_are_copies():
    X, y = noisy_classes(0, 200, columns=2, classes=3, spread=0.6)
    X = X.round()
    counts = np.random.default_rng(0).integers(1, 5, 200)
    copies = SVC(probability=True).fit(X.repeat(counts, axis=0), y.repeat(counts))
    np.testing.assert_allclose(
        SVC(probability=True).fit(X, y, counts).predict_proba(X), copies.predict_proba(X)
    )


def test_a_table_of_counts_gives_its_frequencies():
    cells = np.array([[0, 0], [0, 1], [1, 0], [1, 1]] * 2, float)
    counts = np.array([800, 200, 200, 800, 200, 800, 800, 200])
    model = SVC(probability=True).fit(cells, np.repeat([0, 1], 4), counts)
    np.testing.assert_allclose(model.predict_proba(cells[:4])[:, 1], [0.2, 0.8, 0.8, 0.2], atol=0.01)


def test_classes_of_one_row_are_predicted_beside_large_ones():
    rng = np.random.default_rng(0)
    centres, y = rng.normal(size=(12, 40)), np.repeat(np.arange(12), [1] * 4 + [2] * 4 + [30] * 4)
    X, new = (centres[classes] + 0.3 * rng.normal(size=(len(classes), 40)) for classes in (y, np.arange(12)))
    np.testing.assert_array_equal(
        SVC(kernel="linear", probability=True).fit(X, y).predict(new), np.arange(12)
    )


def draw(kind, rng):
    """Rows, labels, and how many of them are for training."""

    def labels(logits):
        return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)

    if kind == "discrete":
        levels, classes = rng.integers(2, 4), rng.integers(2, 4)
        X = rng.integers(0, levels, (2600, 4))
        return X, labels(2 * rng.normal(size=(levels**4, classes))[X @ levels ** np.arange(4)]), 600
    if kind == "repeated with one label":
        pool, drawn = rng.normal(size=(200, 6)), rng.integers(0, 200, 2600)
        return pool[drawn], labels(2 * pool[:, :2])[drawn], 600
    if kind == "repeated":
        pool, drawn = rng.normal(size=(80, 6)), rng.integers(0, 80, 2600)
        return pool[drawn], labels((2 * rng.normal(size=(80, 2)) + pool[:, :2])[drawn]), 600
    if kind == "imbalanced":
        return *make_classification(
            2800, weights=[0.92], n_informative=5, random_state=rng.integers(999)
        ), 800
    y = np.arange(1400) % 40
    return rng.normal(size=(40, 24))[y] + 1.4 * rng.normal(size=(1400, 24)), y, 400


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("options", [{}, {"C": 0.05}, {"C": 100}, {"kernel": "linear"}], ids=str)
@pytest.mark.parametrize(
    "kind", ["discrete", "repeated", "repeated with one label", "imbalanced", "many classes"]
)
def test_probabilities_cost_no_accuracy_and_are_no_worse_than_scikit_learns(kind, options):
    gains, losses = [], []
    for seed in range(4):
        X, y, n = draw(kind, np.random.default_rng(seed))
        plain = SVC(**options).fit(X[:n], y[:n])
        ours, theirs = (
            of(probability=True, random_state=0, **options).fit(X[:n], y[:n]) for of in (SVC, svm.SVC)
        )
        gains.append(ours.score(X[n:], y[n:]) - plain.score(X[n:], y[n:]))
        losses.append([log_loss(y[n:], model.predict_proba(X[n:])) for model in (ours, theirs)])
    # An accuracy on these test rows has a standard error of about 0.01.
    assert min(gains) > -0.02
    assert np.mean(gains) > -0.005
    our_loss, their_loss = np.mean(losses, axis=0)
    assert our_loss < 1.03 * their_loss  # scikit-learn's own varies this much with its folds.


def test_with_many_classes_confidence_is_accuracy():
    X, y, n = draw("many classes", np.random.default_rng(0))
    model = SVC(probability=True).fit(X[:n], y[:n])
    assert model.predict_proba(X[n:]).max(axis=1).mean() == pytest.approx(model.score(X[n:], y[n:]), abs=0.06)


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
