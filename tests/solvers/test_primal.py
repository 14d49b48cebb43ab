"""The primal solvers reach the optimum, whatever the columns' scales and offsets, and whatever C."""

import numpy as np
import pytest
from linear_truth import Hinges
from scipy import sparse
from scipy.optimize import linprog
from sklearn import svm
from sklearn.base import clone, is_classifier
from truth import kkt_gap, noisy_classes

from widemargin import SVC, SVCCV, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM
from widemargin.solvers.primal import solve, system

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

MODELS = [
    SVC(kernel="linear"),
    SVC(kernel="linear", loss="squared_hinge"),
    SVR(kernel="linear"),
    LinearSVC(),
    LinearSVC(loss="hinge"),
    LinearSVC(penalty="l1"),
    LinearSVR(),
    LinearSVR(loss="squared_epsilon_insensitive", epsilon=0.2),
]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_columns_scaled_and_shifted_by_up_to_a_billion(model, seed, monkeypatch):
    monkeypatch.setattr("widemargin.training.linear.TINY_VALUES", 0)  # So that `tol` is what ends the fit.
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(50, 3))
    y = Z @ rng.normal(size=3) + rng.normal(size=len(Z))
    y = 1 * (y > np.median(y)) if is_classifier(model) else y
    scales, shifts = 10.0 ** rng.integers(10, size=(2, 3))
    X = Z * scales + shifts * rng.choice([-1, 0, 1], 3)
    model = clone(model).set_params(C=10.0 ** rng.integers(-2, 4))
    model.fit(sparse.csr_array(X) if seed % 2 else X, y)
    problem = Hinges(model, X, y)
    assert model.convergence_.reason == "optimal"
    assert -1e-8 <= problem.of(model) / problem.minimum() - 1 <= model.tol


def texts(rows, classes, words=3000):
    rng = np.random.default_rng(0)
    y = np.arange(rows) % classes
    columns = (rng.zipf(1.2, (rows, 30)) + 7 * y[:, None] * (rng.random((rows, 30)) < 0.2)) % words
    X = sparse.csr_matrix(
        (np.full(30 * rows, 0.1), (np.arange(rows).repeat(30), columns.ravel())), (rows, words)
    )
    return X, y


def objective(model, X, y):
    """LIBLINEAR's, summed over the classes."""
    W = np.column_stack([np.atleast_2d(model.coef_), model.intercept_])
    if not is_classifier(model):
        slack = np.maximum(0, abs(y - model.predict(X)) - model.epsilon)
    elif model.multi_class == "crammer_singer":
        f, is_own = model.decision_function(X), y[:, None] == model.classes_
        return (W**2).sum() / 2 + model.C * ((f + ~is_own).max(axis=1) - f[is_own]).sum()
    else:
        signs = np.where(y[:, None] == model.classes_, 1, -1)[:, -len(W) :]
        slack = np.maximum(0, 1 - signs * model.decision_function(X).reshape(len(y), -1))
    penalty = abs(W).sum() if getattr(model, "penalty", "") == "l1" else (W**2).sum() / 2
    return penalty + model.C * (slack ** (1 + model.loss.startswith("squared"))).sum()


METHODS = {
    "chosen": {},
    "cholesky": {(solve, "_passes_to_try"): lambda *_: 0, (system, "ITERATIONS_SAVED"): np.inf},
    "conjugate gradients": {(solve, "_passes_to_try"): lambda *_: 0, (system, "MOST_UNKNOWNS"): 0},
    "descent": {(solve, "_passes_to_try"): lambda *_: 10**4},
    "a little descent": {(solve, "_passes_to_try"): lambda *_: 3},
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("data", ["dense", "text"])
@pytest.mark.parametrize("model", [*MODELS[3:], LinearSVC(multi_class="crammer_singer")], ids=str)
def test_each_method_reaches_liblinears_optimum(model, data, method, monkeypatch):
    for (module, name), value in METHODS[method].items():
        monkeypatch.setattr(module, name, value)
    X, y = noisy_classes(0, 300, 12, 3, spread=0.4) if data == "dense" else texts(300, 3, 200)
    ours = clone(model).fit(X, y)
    settings = {
        name: value
        for name, value in model.get_params().items()
        if name in ("loss", "penalty", "epsilon", "multi_class")
    }
    theirs = getattr(svm, type(model).__name__)(tol=1e-7, max_iter=10**6, random_state=0, **settings).fit(
        X, y
    )
    lowest = objective(theirs, X, y)
    assert -ours.convergence_.objective <= lowest * (1 + 1e-12)
    assert objective(ours, X, y) == pytest.approx(lowest, rel=1e-4)


@pytest.mark.parametrize("data", ["raw", "text", "wide"])
@pytest.mark.parametrize("model", [SVC(C=10), SVR(), OneClassSVM(nu=0.2)], ids=str)
def test_the_multipliers_of_a_large_linear_problem_meet_the_kkt_conditions(model, data):
    X, y = (
        texts(2500, 2) if data == "text" else noisy_classes(0, 2100, 5 if data == "raw" else 600, spread=0.1)
    )
    X = X * [1e4, 1, 1, 1e-2, 30] + [5e4, 0, 2000, 0, 0] if data == "raw" else X
    X = X + 1 if data == "wide" else X
    y = None if isinstance(model, OneClassSVM) else y
    model = clone(model).set_params(kernel="linear").fit(X, y)
    assert kkt_gap(model, X, y) <= model.tol


@pytest.mark.parametrize("kind", [NuSVC, NuSVR])
def test_the_nu_forms_of_a_large_linear_problem_are_scikit_learns(kind):
    X, y = noisy_classes(0, 2200, 4, spread=0.5)
    ours, theirs = (
        k(kernel="linear", nu=0.8, tol=1e-6).fit(X, y) for k in (kind, getattr(svm, kind.__name__))
    )
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-3)


@pytest.mark.parametrize("beside", ["price", "timestamp", "twelve columns", "two equal columns"])
@pytest.mark.parametrize(
    "model", [*MODELS[:5], LinearSVR(), LinearSVC(multi_class="crammer_singer")], ids=str
)
@pytest.mark.parametrize("method", ["chosen", "conjugate gradients"])
def test_text_beside_large_columns(model, beside, method, monkeypatch):
    rng = np.random.default_rng(0)
    X, y = texts(2100, 2)
    large = {
        "price": rng.lognormal(8, 1, (len(y), 1)),
        "timestamp": 1.7e9 + 3e7 * rng.random((len(y), 1)),
        "twelve columns": rng.lognormal(size=(len(y), 12)) * np.logspace(0, 5, 12),
        "two equal columns": rng.lognormal(8, 1, (len(y), 1)).repeat(2, axis=1),
    }[beside]
    without = -clone(model).fit(X, y).convergence_.objective
    for (module, name), value in METHODS[method].items():
        monkeypatch.setattr(module, name, value)
    X = sparse.hstack([large, X], "csr")
    model = clone(model).set_params(max_iter=300).fit(X, y)
    assert 0.95 * without < -model.convergence_.objective < 1.001 * without  # The columns are noise.
    if hasattr(model, "support_") and getattr(model, "loss", "hinge") == "hinge":
        assert kkt_gap(model, X, y) <= model.tol


def test_the_l1_norm_on_wide_rows_that_are_off_centre():
    X, y = noisy_classes(0, 40, 2000, spread=0.1)
    X = np.exp(X + 3)
    model = LinearSVC(penalty="l1").fit(X, y)
    assert np.count_nonzero(model.coef_) <= len(y)
    # A linear program's hard margin is a little more than the optimum, since C is large for these columns.
    A = np.where(y, -1, 1)[:, None] * np.column_stack([X, np.ones(len(y))])
    hard = linprog(np.ones(2 * A.shape[1]), np.hstack([A, -A]), -np.ones(len(y))).fun
    assert objective(model, X, y) == pytest.approx(hard, rel=1e-3)


@pytest.mark.parametrize("C", [1e-7, 1e-12, 1e-30])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_with_a_tiny_c_w_is_along_the_difference_of_the_classes_sums(C, loss):
    X, y = noisy_classes(0, 400)
    want, w = (2 * y - 1) @ X, LinearSVC(C=C, loss=loss).fit(X, y).coef_[0]
    np.testing.assert_allclose(w / np.linalg.norm(w), want / np.linalg.norm(want), rtol=0.01)


@pytest.mark.parametrize("model", [*MODELS, LinearSVC(multi_class="crammer_singer")], ids=str)
@pytest.mark.parametrize("width", [3, 3000])
def test_rows_with_no_values_give_no_weights(model, width):
    model = clone(model).fit(sparse.csr_array((10, width)), np.arange(10) % 2)
    assert not abs(model.coef_).sum()


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_a_huge_tol_is_met(model):
    X, y = noisy_classes(0, 2500)
    assert clone(model).set_params(tol=10).fit(X * 100, y).convergence_.reason == "optimal"


def test_pair_steps_leave_the_primal_some_of_max_iter():
    X, y = noisy_classes(0, 500)
    X[:, 0] = 1.7e9 + 3e7 * X[:, 0]
    assert SVC(kernel="linear", max_iter=200).fit(X, y).convergence_.reason == "optimal"


def test_a_search_of_c_is_not_led_astray_by_one_large_column():
    X, y = noisy_classes(0, 300, spread=0.6)
    raw = np.column_stack([X, 1.7e9 + 3e7 * np.random.default_rng(0).random(len(y))])
    plain, beside = (SVCCV(kernel="linear").fit(rows, y).best_score_ for rows in (X, raw))
    assert beside > plain - 0.02 > 0.65


def test_a_large_hard_margin_beside_a_timestamp_has_its_closed_form():
    rng = np.random.default_rng(0)
    y = np.arange(3000) % 2
    distance = np.append(np.ones(40), 1 + rng.exponential(size=len(y) - 40))
    X = np.column_stack([(2 * y - 1) * distance / 4, 1.7e9 + 1e6 * rng.normal(size=len(y))])
    model = SVC(kernel="linear", C=np.inf).fit(X, y)
    np.testing.assert_allclose(model.decision_function(X), 4 * X[:, 0], rtol=2e-3)
