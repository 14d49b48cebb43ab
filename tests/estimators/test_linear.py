"""LinearSVC, LinearSVR and l1_min_c, as their users meet them."""

import doctest
import pickle
import signal
import threading

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks
from truth import dense, noisy_classes

import widemargin
from widemargin import LinearSVC, LinearSVR, l1_min_c
from widemargin.solvers.primal.problem import Problem

MODELS = [
    LinearSVC(),
    LinearSVC(loss="hinge"),
    LinearSVC(penalty="l1"),
    LinearSVC(multi_class="crammer_singer"),
    LinearSVR(),
    LinearSVR(loss="squared_epsilon_insensitive", epsilon=0.1),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=str)


def values(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def peer_of(model):
    kind = getattr(svm, type(model).__name__)
    shared = {name: value for name, value in model.get_params().items() if name in kind().get_params()}
    return kind(**shared | {"tol": 1e-9, "max_iter": 10**6, "random_state": 0})


@parametrize_with_checks(MODELS[:5])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [LinearSVC, LinearSVR])
def test_parameters_and_docstrings(kind):
    theirs = getattr(svm, kind.__name__)().get_params()
    assert kind().get_params().items() >= (theirs | {"max_iter": -1}).items()
    assert all(f"\n{name} : " in kind.__doc__ for name in kind().get_params())
    check_dataframe_column_names_consistency(kind.__name__, kind())


@pytest.mark.parametrize("thing", [LinearSVC, LinearSVR, l1_min_c])
def test_examples(thing):
    example = doctest.DocTestParser().get_doctest(thing.__doc__, {"l1_min_c": l1_min_c}, "", None, None)
    failed, tried = doctest.DocTestRunner().run(example)
    assert tried and not failed


@each_model
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "options", [{}, {"fit_intercept": False}, {"intercept_scaling": 5, "C": 0.1}], ids=str
)
def test_attributes_are_scikit_learns(model, classes, options):
    X, y = noisy_classes(0, 80, 4, classes, spread=0.6)
    model = clone(model).set_params(**options)
    weights = 1.0 + np.arange(len(y)) % 3
    if isinstance(model, LinearSVC):
        model.set_params(class_weight={0: 2, 1: 0.5})
    theirs = peer_of(model).fit(X, y, weights)
    model.fit(sparse.csr_matrix(X), y, weights)
    for name in "coef_", "intercept_", "n_features_in_":
        np.testing.assert_allclose(getattr(model, name), getattr(theirs, name), atol=1e-4, strict=True)
    np.testing.assert_allclose(values(model, X), values(theirs, X), atol=1e-3, strict=True)


@each_model
def test_a_weight_counts_as_copies_of_a_row(model):
    X, y = noisy_classes(0, 60, 4, 4)
    weights = np.arange(len(y)) % 3 * (y != 2)
    weighted, copied = (
        clone(model).fit(X, y, weights),
        clone(model).fit(X.repeat(weights, 0), y.repeat(weights)),
    )
    np.testing.assert_allclose(values(weighted, X), values(copied, X), atol=1e-6)


def test_crammer_and_singers_class_weights_are_weights_of_the_rows():
    X, y = noisy_classes(0, 60, 4, 3, spread=0.5)
    by_class = LinearSVC(multi_class="crammer_singer", class_weight={1: 4}).fit(X, y)
    by_row = LinearSVC(multi_class="crammer_singer").fit(X, y, np.where(y == 1, 4, 1))
    np.testing.assert_allclose(by_class.coef_, by_row.coef_, atol=1e-6)


@each_model
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_the_model_is_the_same_for_every_n_jobs(model, container):
    X, y = noisy_classes(0, 4000, 20, 10, spread=0.5)
    X = container(X * (abs(X) > 1))
    one, three = (clone(model).set_params(n_jobs=n, C=0.1).fit(X, y) for n in (1, 3))
    np.testing.assert_array_equal(one.coef_, three.coef_)


@each_model
def test_a_warm_start_saves_steps_and_takes_other_rows(model):
    X, y = noisy_classes(0, 2000, 10, 3, spread=0.5)
    model = clone(model).set_params(warm_start=True).fit(X, y)
    cold = model.n_iter_
    assert model.fit(X, y).n_iter_ < cold
    for rows, labels in (X[:900], y[:900]), (X[:, :4], y), (X[:, :4], y % 2):
        want = clone(model).fit(rows, labels).convergence_.objective
        assert model.fit(rows, labels).convergence_.objective == pytest.approx(want, rel=2e-4)


@each_model
@pytest.mark.parametrize(
    "limit, wording", [({"max_iter": 1}, "failed to converge"), ({"max_time": 1e-9}, "max_time")]
)
def test_a_limit_gives_a_warning_and_a_true_bound(model, limit, wording):
    X, y = noisy_classes(0, 500, 10, 3)
    with pytest.warns(ConvergenceWarning, match=wording):
        short = clone(model).set_params(**limit).fit(X, y)
    assert short.convergence_.reason in limit
    assert short.n_iter_ <= 1
    assert short.convergence_.objective >= clone(model).fit(X, y).convergence_.objective


def test_ctrl_c_leaves_the_estimator_as_it_was(monkeypatch):
    X, y = noisy_classes(0, 2000, 10, 20)
    model = LinearSVC(loss="hinge", n_jobs=2).fit(X[:, :3], y % 2)
    before, point, once = pickle.dumps(model), Problem.point, threading.Lock()

    def interrupted(*arguments):
        if once.acquire(blocking=False):
            signal.raise_signal(signal.SIGINT)
        return point(*arguments)

    monkeypatch.setattr(Problem, "point", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert pickle.dumps(model) == before


@each_model
def test_the_callers_rows_are_left_alone(model):
    X, y = noisy_classes(0, 200, 3)
    X += [1.7e9, 0, 0]
    X.flags.writeable = y.flags.writeable = False
    assert clone(model).fit(X, y).convergence_.reason == "optimal"


def test_a_billion_empty_columns_are_refused_for_many_classes():
    X = sparse.csr_array((np.ones(6), np.arange(6), np.arange(7)), (6, 10**9))
    with pytest.raises(ValueError, match="3 × 1,000,000,000 weights"):
        LinearSVC().fit(X, np.arange(6) % 3)


@pytest.mark.parametrize(
    "options", [{"penalty": "l1", "loss": "hinge"}, {"loss": "hinge", "dual": False}, {"C": np.inf}]
)
def test_what_scikit_learn_refuses_is_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        LinearSVC(**options).fit(*noisy_classes(0, 20))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"intercept_scaling": 100}], ids=str)
def test_l1_min_c_is_where_the_first_weight_appears(classes, options):
    X, y = noisy_classes(0, 101, 6, classes)
    least = l1_min_c(sparse.csr_array(X), y, **options)
    assert least == pytest.approx(svm.l1_min_c(X, y, **options))
    assert l1_min_c(X, y, loss="log", **options) == pytest.approx(svm.l1_min_c(X, y, loss="log", **options))
    below, above = (LinearSVC(penalty="l1", C=share * least, **options).fit(X, y) for share in (0.99, 1.01))
    assert not np.append(below.coef_, below.intercept_).any()
    assert np.append(above.coef_, above.intercept_).any()


def test_meta_estimators_give_what_they_give_with_scikit_learns():
    X, y = noisy_classes(0, 150, 6, 3, spread=0.4)
    ours, theirs = (
        GridSearchCV(m.LinearSVC(tol=1e-8), {"C": [1e-4, 0.01, 1]}).fit(X, y) for m in (widemargin, svm)
    )
    np.testing.assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    ours, theirs = (
        SelectFromModel(m.LinearSVC(penalty="l1", C=0.02, tol=1e-8)).fit(X, y) for m in (widemargin, svm)
    )
    assert 0 < ours.get_support().sum() < X.shape[1]
    np.testing.assert_array_equal(ours.get_support(), theirs.get_support())


@each_model
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_files_hold_the_model(model, classes, fit_intercept, tmp_path):
    X, y = noisy_classes(0, 90, 4, classes)
    y = np.array(["a", "b", "c"])[y] if isinstance(model, LinearSVC) else y
    model = clone(model).set_params(fit_intercept=fit_intercept).fit(X, y)
    if getattr(model, "penalty", "") == "l1":
        model.sparsify()
    widemargin.save(model, tmp_path / "model.wm")
    loaded = widemargin.load(tmp_path / "model.wm")
    np.testing.assert_array_equal(values(loaded, X), values(model, X))
    assert loaded.get_params() == model.get_params()
    assert loaded.convergence_ == model.convergence_
    with pytest.raises(ValueError, match="keeps no support vectors"):
        widemargin.save(model, tmp_path / "model.txt", format="libsvm")

    session = pytest.importorskip("onnxruntime").InferenceSession(
        widemargin.to_onnx(model).SerializeToString()
    )
    outputs = session.run(None, {"X": X})
    np.testing.assert_allclose(outputs[-1], values(model, X), atol=1e-12, strict=True)
    assert not isinstance(model, LinearSVC) or outputs[0].tolist() == model.predict(X).tolist()


@pytest.mark.parametrize("name, value", [("coef_", np.ones((2, 5))), ("intercept_", np.full(3, np.nan))])
def test_a_damaged_model_is_not_saved(name, value, tmp_path):
    model = LinearSVC().fit(*noisy_classes(0, 30, 5, 3))
    setattr(model, name, value)
    with pytest.raises(ValueError, match=r"bad coef_|NaN"):
        widemargin.save(model, tmp_path / "model.wm")


def test_sparsify_and_densify_keep_the_values():
    X, y = noisy_classes(0, 60, 8, 3)
    model = LinearSVC(penalty="l1", C=0.05).fit(X, y)
    want, w = model.decision_function(X), model.coef_
    assert sparse.issparse(model.sparsify().coef_)
    np.testing.assert_allclose(model.decision_function(sparse.csr_array(X)), want, atol=1e-12)
    np.testing.assert_array_equal(dense(model.densify().coef_), w)
