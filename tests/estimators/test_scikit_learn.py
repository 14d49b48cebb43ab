"""The five estimators as scikit-learn's users meet them."""

import doctest
import inspect

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import AdaBoostClassifier, BaggingRegressor
from sklearn.feature_selection import RFE
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks
from truth import dense, noisy_classes

import widemargin
from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM

KINDS = [SVC, NuSVC, SVR, NuSVR, OneClassSVM]


def values(model, X):
    return getattr(model, "decision_function", model.predict)(X)


# One check has classes of weight 3 and 14, which no nu above 0.35 can fit.
CHECKED = [
    SVC(),
    NuSVC(nu=0.3),
    SVR(),
    NuSVR(),
    OneClassSVM(),
    SVC(probability=True),
    SVC(kernel="precomputed"),
]


@pytest.mark.filterwarnings("ignore::UserWarning")  # The checks fit noise, and some set max_iter.
@parametrize_with_checks(CHECKED)
def test_estimator_checks(estimator, check):
    if getattr(estimator, "probability", False) and check.func.__name__ == "check_classifiers_train":
        pytest.skip("it wants predict to follow the margin, and with probabilities it follows those")
    check(estimator)


@pytest.mark.parametrize("kind", KINDS)
def test_feature_names(kind):
    check_dataframe_column_names_consistency(kind.__name__, kind())
    X, y = noisy_classes(0, 30, 2)
    model = kind().fit(pd.DataFrame(X, columns=["a", "b"]), y)
    assert not hasattr(model.fit(X, y), "feature_names_in_")


@pytest.mark.parametrize("kind", KINDS)
def test_every_parameter_of_scikit_learns_is_here_with_its_default(kind):
    theirs = getattr(svm, kind.__name__)().get_params()
    same = {name: False if value == "deprecated" else value for name, value in theirs.items()}
    assert kind().get_params().items() >= same.items()
    assert not hasattr(kind(**theirs).fit(*noisy_classes(0, 30)), "predict_proba")


@pytest.mark.parametrize("kind", KINDS)
def test_docstrings_list_every_parameter_and_their_examples_hold(kind):
    assert all(f"\n{name} : " in kind.__doc__ for name in inspect.signature(kind).parameters)
    example = doctest.DocTestParser().get_doctest(kind.__doc__, {}, kind.__name__, None, None)
    failed, tried = doctest.DocTestRunner().run(example)
    assert tried and not failed


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "precomputed", laplacian_kernel])
@pytest.mark.parametrize("seed", range(4))
def test_decision_values_agree_with_scikit_learns(kind, kernel, seed):
    rng = np.random.default_rng(seed)
    X, y = noisy_classes(seed, 100 * (1 + seed), classes=2 + seed % 2)
    X += 2 * (kind is OneClassSVM)  # Around the origin, a linear one-class model is w = 0.
    y = np.sin(X[:, 0]) + y if kind in (SVR, NuSVR) else y
    probe = X[::2] + 0.3 * rng.normal(size=X[::2].shape)
    if kernel == "precomputed":
        X, probe = rbf_kernel(X), rbf_kernel(probe, X)
    drawn = {"C": 2 ** rng.uniform(-1, 2), "nu": rng.uniform(0.5, 0.7), "epsilon": rng.uniform(0, 0.3)}
    drawn |= {"kernel": kernel, "gamma": 0.05, "coef0": 1, "tol": 1e-7, "decision_function_shape": "ovo"}
    options = {name: value for name, value in drawn.items() if name in kind().get_params()}
    ours, theirs = kind(**options).fit(X, y), getattr(svm, kind.__name__)(**options).fit(X, y)
    np.testing.assert_allclose(values(ours, probe), values(theirs, probe), rtol=0, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix, sparse.csr_array])
@pytest.mark.parametrize("classes", [2, 4])
def test_fitted_attributes_are_scikit_learns(kind, container, classes):
    X, y = noisy_classes(0, 40, 30, classes)
    X = container(X)
    ours, theirs = (k(kernel="linear", tol=1e-8).fit(X, y) for k in (kind, getattr(svm, kind.__name__)))
    names = "support_ support_vectors_ n_support_ dual_coef_ intercept_ coef_ shape_fit_ fit_status_ offset_"
    for name in [*names.split(), "classes_", "class_weight_", "n_features_in_"]:
        assert hasattr(ours, name) == hasattr(theirs, name), name
        if name == "n_support_" and kind is OneClassSVM:  # Theirs miscounts sparse support vectors.
            assert ours.n_support_.tolist() == [len(theirs.support_)]
        elif hasattr(ours, name):
            got, want = getattr(ours, name), getattr(theirs, name)
            assert sparse.issparse(got) == sparse.issparse(want), name
            np.testing.assert_allclose(dense(got), dense(want), atol=1e-4, err_msg=name, strict=True)
    assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)
    np.testing.assert_allclose(values(ours, X), values(theirs, X), atol=1e-4)


def test_break_ties_follows_the_scores_and_the_plain_vote_takes_the_earliest_class():
    X, y = noisy_classes(0, 100, 3, 5)
    probe = 2 * np.random.default_rng(0).normal(size=(2000, 3))
    voting, breaking = (SVC(kernel="linear", break_ties=b).fit(X, y) for b in (False, True))
    scores = voting.decision_function(probe)
    np.testing.assert_array_equal(voting.predict(probe), scores.round().argmax(axis=1))
    np.testing.assert_array_equal(breaking.predict(probe), scores.argmax(axis=1))
    assert (voting.predict(probe) != breaking.predict(probe)).any()


META = {
    "pipeline": lambda m: make_pipeline(StandardScaler(), m.NuSVC(tol=1e-7)),
    "search": lambda m: GridSearchCV(m.SVC(tol=1e-7), {"C": [0.01, 1], "gamma": [0.1, 9]}, cv=3, n_jobs=2),
    "calibrated": lambda m: CalibratedClassifierCV(m.SVC(tol=1e-7), cv=3),
    "one_vs_rest": lambda m: OneVsRestClassifier(m.SVC(tol=1e-7)),
    "rfe": lambda m: RFE(m.SVC(kernel="linear", tol=1e-7), n_features_to_select=2),
    "boosting": lambda m: AdaBoostClassifier(m.SVC(C=90, gamma=0.1, tol=1e-7), n_estimators=3),
    "bagging": lambda m: BaggingRegressor(m.SVR(gamma=0.1, tol=1e-7), 3, random_state=0),
}


@pytest.mark.parametrize("name", META)
def test_meta_estimators_give_what_they_give_with_scikit_learns(name):
    X, y = noisy_classes(0, 90, classes=3)
    ours, theirs = (META[name](module).fit(X, y) for module in (widemargin, svm))
    method = next(m for m in ("predict_proba", "decision_function", "predict") if hasattr(theirs, m))
    np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-3)


def test_cross_validation_cuts_a_precomputed_matrix_both_ways():
    X, y = noisy_classes(0, 90, spread=0.5)
    want = cross_val_score(SVC(gamma=0.2), X, y)
    np.testing.assert_array_equal(cross_val_score(SVC(kernel="precomputed"), rbf_kernel(X), y), want)


def test_weights_are_routed():
    X, y = noisy_classes(0, 90, classes=3)
    with sklearn.config_context(enable_metadata_routing=True):
        model = SVC().set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        results = cross_validate(model, X, y, params={"sample_weight": 1.0 * (y < 2)}, return_estimator=True)
    assert all(fitted.classes_.tolist() == [0, 1] for fitted in results["estimator"])
