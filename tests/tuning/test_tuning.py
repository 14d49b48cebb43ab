"""With lists, SVCCV and SVRCV give the scores of GridSearchCV over the plain estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.base import is_classifier
from sklearn.datasets import make_classification, make_friedman1
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning, NotFittedError
from sklearn.metrics import accuracy_score, get_scorer, make_scorer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.utils.estimator_checks import check_estimator

from widemargin import SVC, SVCCV, SVR, SVRCV
from widemargin.kernels import RBF, Laplacian, Linear
from widemargin.solvers.control import Monitor
from widemargin.tuning import grams
from widemargin.tuning.search import Search

TIGHT = 1e-8
GRID = {"C": [0.5, 8, 100], "gamma": ["scale", 0.5]}


def classes(n=90, k=2, columns=6, **more):
    return make_classification(n, columns, n_informative=4, n_classes=k, flip_y=0.1, random_state=0, **more)


def assert_same_search(X, y, grid=GRID, plain=SVC, cv=3, scoring=None, fit=None, **parameters):
    lists, parameters = {name + "s": values for name, values in grid.items()}, {"tol": TIGHT} | parameters
    kind = SVCCV if is_classifier(plain()) else SVRCV
    ours = kind(**lists, cv=cv, scoring=scoring, **parameters).fit(X, y, **fit or {})
    theirs = GridSearchCV(plain(**parameters), grid, cv=cv, scoring=scoring).fit(X, y, **fit or {})
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for key, expected in theirs.cv_results_.items():
        if key.endswith("_score") and "rank" not in key:
            np.testing.assert_allclose(ours.cv_results_[key], expected, atol=2e-5, err_msg=key)
        elif key.startswith("param_"):
            assert ours.cv_results_[key].tolist() == expected.tolist()
    means = theirs.cv_results_["mean_test_score"].round(12)  # GridSearchCV lets rounding break a tie.
    assert ours.best_index_ == means.argmax()
    assert ours.best_params_ == theirs.cv_results_["params"][ours.best_index_]
    return ours


@pytest.mark.parametrize("k", [2, 4])
def test_classification(k):
    X, y = classes(k=k)
    y = np.array(list("dbca"))[y]
    search = assert_same_search(X, y, {"C": [100, 0.5, 1e4, 4, 1e3], "gamma": ["auto", 0.02, 2]}, cv=None)
    best = SVC(tol=TIGHT, **search.best_params_).fit(X, y)
    np.testing.assert_array_equal(search.decision_function(X), best.decision_function(X))
    np.testing.assert_array_equal(search.predict(X), best.predict(X))
    np.testing.assert_array_equal(search.classes_, best.classes_)


@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
def test_regression(scoring):
    X, y = make_friedman1(80, 5, noise=1, random_state=0)
    assert_same_search(X, y, {"C": [1, 30, 1e3], "gamma": [0.3, 3], "epsilon": [0, 1]}, SVR, scoring=scoring)


def test_against_scikit_learns_own_solver():
    assert_same_search(*classes(k=3), plain=svm.SVC)


def test_problems_larger_than_a_block():
    assert_same_search(*classes(400, 3), {"C": [1, 10], "gamma": [0.1]}, cache_size=0.2)


@pytest.mark.parametrize(
    "parameters",
    [
        {"kernel": "poly", "degree": 2, "coef0": 1},
        {"kernel": "laplacian"},
        {"loss": "squared_hinge"},
        {"loss": "logistic", "scoring": "neg_log_loss"},
        {"probability": True, "scoring": "neg_log_loss"},
        {"class_weight": "balanced", "scoring": "balanced_accuracy"},
        {"class_weight": {0: 3, 1: 0}},
        {"break_ties": True, "scoring": "f1_macro"},
        {"cv": ShuffleSplit(2, train_size=0.5, test_size=0.2, random_state=0)},
        {"cv": TimeSeriesSplit(2)},
        {"cv": GroupKFold(3), "fit": {"groups": np.arange(90) % 7}},
        {"cv": [(np.arange(120) % 70, np.arange(60, 90))]},
        {"scoring": lambda model, X, y: model.score(X, y) - model.n_support_.sum() / 100 - model.C / 1e3},
        {"scoring": lambda model, X, y: model.decision_function(X)[:5].sum() + model.predict(X + 1).mean()},
    ],
    ids=lambda parameters: "-".join(parameters),
)
def test_options(parameters):
    assert_same_search(*classes(k=3, weights=[0.6, 0.25]), **parameters)


def test_a_score_of_the_margins():
    assert_same_search(*classes(), scoring="roc_auc")


@pytest.mark.parametrize("scoring", [None, "balanced_accuracy"])
def test_weights_and_copies_that_the_folds_split(scoring):
    X, y = classes(50, 3)
    rows, weights = np.arange(120) % 50, np.random.default_rng(0).integers(0, 4, 120) / 2
    search = SVCCV(Cs=[0.3, 30], gammas=["scale"], cv=KFold(3), scoring=scoring, class_weight="balanced")
    search.fit(X[rows], y[rows], weights)
    for number, (train, test) in enumerate(KFold(3).split(rows)):
        for C, score in zip([0.3, 30], search.cv_results_[f"split{number}_test_score"], strict=True):
            model = SVC(C=C, class_weight="balanced").fit(X[rows[train]], y[rows[train]], weights[train])
            scorer = get_scorer(scoring or "accuracy")
            assert score == pytest.approx(
                scorer(model, X[rows[test]], y[rows[test]], sample_weight=weights[test])
            )


def test_a_scorer_without_weights_says_so():
    scoring = make_scorer(lambda y, predicted: accuracy_score(y, predicted))
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        SVCCV(Cs=1, gammas=1, scoring=scoring).fit(*classes(), np.ones(90))


def test_folds_that_lack_a_class():
    X, y = classes(k=4)
    assert_same_search(X[y.argsort()], np.sort(y), cv=KFold(3), class_weight="balanced")


@pytest.mark.parametrize("cache_size", [200, 0.01])
def test_kernels_with_no_gamma(cache_size):
    X, y = classes(k=3)
    assert_same_search(X, y, {"C": [0.1, 10]}, kernel="linear", cache_size=cache_size)
    assert_same_search(X, y, {"C": [0.1, 10]}, kernel=rbf_kernel, cache_size=cache_size)
    assert_same_search(
        rbf_kernel(X), y, {"C": [0.1, 10]}, kernel="precomputed", scoring=lambda m, X, y: m.score(X, y)
    )


def test_a_linear_kernel_far_from_the_origin():
    X, y = classes()
    near, far = (SVCCV(Cs=[0.1, 10], kernel="linear").fit(X + shift, y) for shift in (0, 1.7e9))
    np.testing.assert_array_equal(near.cv_results_["mean_test_score"], far.cv_results_["mean_test_score"])


def test_the_one_gamma_of_a_kernel_object():
    X, y = classes()
    frame, kernel = pd.DataFrame(X, columns=list("abcdef")), Linear().on(["a"]) + 2 * RBF().on(["b", "c"])
    name = next(name for name in kernel.get_params() if name.endswith("gamma"))
    ours = SVCCV(Cs=[1, 9], gammas=[0.1, 3], kernel=kernel, tol=TIGHT).fit(frame, y)
    theirs = GridSearchCV(SVC(kernel=kernel, tol=TIGHT), {"C": [1, 9], f"kernel__{name}": [0.1, 3]}).fit(
        frame, y
    )
    np.testing.assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert ours.best_estimator_.kernel.get_params()[name] == ours.best_params_["gamma"]
    assert kernel.get_params()[name] == 1


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "laplacian", Laplacian(norm=2)], ids=str)
def test_wide_rows_share_their_distances(kernel, container, monkeypatch):
    X, y = classes(70, 3, columns=901)
    X, weights = container(X * (np.arange(X.size).reshape(X.shape) % 3 == 0)), np.arange(70) % 5
    parameters = {"Cs": 3, "gammas": 3, "kernel": kernel, "tol": TIGHT, "decision_function_shape": "ovo"}
    search = SVCCV(
        **parameters, scoring=lambda model, X, y, sample_weight: model.decision_function(X)[:, 0] @ y
    )
    shared, sums = [], grams._sums
    monkeypatch.setattr(grams, "_sums", lambda *arguments: shared.append(sums(*arguments)) or shared[0])
    scores = search.fit(X, y, weights).cv_results_["mean_test_score"]
    assert len(shared) == 1 and shared[0] is not None
    monkeypatch.setattr(grams, "SHARING_COST", np.inf)
    np.testing.assert_allclose(scores, search.fit(X, y, weights).cv_results_["mean_test_score"], atol=1e-4)


@pytest.mark.parametrize("kernel", [2 * RBF(0.002), RBF(0.002) * Laplacian(0.001)], ids=str)
def test_wide_rows_with_a_compound_kernel(kernel):
    X, y = classes(50, columns=901)
    search = SVCCV(Cs=[3], gammas=None if "Lap" in str(kernel) else [0.002], kernel=kernel, tol=TIGHT)
    search.set_params(scoring=lambda model, X, y: model.decision_function(X).sum()).fit(X, y)
    expected = cross_val_score(SVC(C=3, kernel=kernel, tol=TIGHT), X, y, scoring=search.scoring)
    assert search.best_score_ == pytest.approx(expected.mean(), abs=1e-6)


def test_any_number_of_threads_and_trials_in_another_process_give_the_same(monkeypatch):
    X, y = classes(k=3)
    expected = SVCCV(n_jobs=1, scoring="f1_macro").fit(X, y).cv_results_
    threaded = SVCCV(n_jobs=3, scoring="f1_macro").fit(X, y).cv_results_

    def run_elsewhere(search, trials):
        study = pickle.loads(pickle.dumps(search.study))
        for trial in reversed(trials):
            result = study.run(pickle.loads(pickle.dumps(trial)), Monitor(study.options))
            search.record(trial, pickle.loads(pickle.dumps(result)))

    monkeypatch.setattr(Search, "run", run_elsewhere)
    for results in threaded, SVCCV(scoring="f1_macro").fit(X, y).cv_results_:
        assert results["params"] == expected["params"]
        np.testing.assert_array_equal(results["mean_test_score"], expected["mean_test_score"])


def test_a_point_with_no_model_scores_nan():
    X, y = classes()
    with pytest.warns(FitFailedWarning, match="1 of 2 points.*not separable"):
        search = SVCCV(Cs=[np.inf, 1], kernel="linear").fit(X, y)
    assert search.best_params_ == {"C": 1} and search.cv_results_["rank_test_score"].tolist() == [2, 1]
    with pytest.raises(ValueError, match=r"No point can be fitted.*not separable"):
        SVCCV(Cs=[np.inf], kernel="linear").fit(X, y)
    assert_same_search(X, y, {"C": [1, np.inf], "gamma": [1]})


def test_fits_that_stop_short_are_reported():
    with pytest.warns(ConvergenceWarning, match="5 fits of the search stopped early.*max_iter"):
        SVCCV(Cs=[1], gammas=[1], max_iter=3, refit=False).fit(*classes())


def test_without_refit_there_is_no_model():
    X, y = classes()
    search = SVCCV(Cs=2, gammas=3).fit(X, y)
    assert len(search.cv_results_["params"]) == 6
    with pytest.raises(NotFittedError, match="refit=False"):
        search.set_params(refit=False).fit(X, y).predict(X)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"Cs": 1.0}, "'Cs' parameter of SVCCV must be None, a count above 0, or a list"),
        ({"Cs": [1, 0]}, "each is a number above 0"),
        ({"Cs": []}, "'Cs'"),
        ({"gammas": "scale"}, "'gammas'"),
        ({"gammas": [np.nan]}, "'gammas'"),
        ({"gammas": [1], "kernel": "linear"}, "exactly one gamma"),
        ({"gammas": [1], "kernel": RBF() + Laplacian()}, "exactly one gamma"),
        ({"cv": "five"}, "'cv'"),
        ({"cv": []}, "no splits"),
        ({"cv": [([0], [1])]}, "Split 0 of cv.*got 1 class"),
        ({"cv": [(range(50), [])]}, "Split 0 of cv.*no test row"),
        ({"cv": [(range(50), [900])]}, "Split 0 of cv.*900"),
        ({"cv": ShuffleSplit(10**6)}, "limit of 50,000,000"),
        ({"scoring": ["f1", "accuracy"]}, "one scorer's name"),
        ({"scoring": "acuracy"}, "not a valid scoring value"),
        ({"scoring": lambda *_: np.nan}, "NaN on split 0"),
        ({"cv": "loo", "scoring": "neg_log_loss", "probability": True}, "only predict and decision_function"),
    ],
)
def test_bad_parameters_are_named_and_change_nothing(parameters, message):
    search = SVCCV(**parameters)
    with pytest.raises(ValueError, match=message):
        search.fit(*classes())
    assert not [name for name in vars(search) if name.endswith("_")]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "estimator",
    [SVCCV(Cs=[1, 8], cv=2, tol=1e-10), SVRCV(Cs=[1, 8], gammas=1, epsilons=[0.1], cv=2, tol=1e-10)],
    ids=["SVCCV", "SVRCV"],
)
def test_scikit_learns_estimator_checks(estimator):
    check_estimator(estimator, on_skip=None)
