"""Weights mean repetition, and a warm start ends where a cold one does."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from truth import kkt_gap, noisy_classes

from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM

KINDS = [SVC, NuSVC, SVR, NuSVR, OneClassSVM]


def values(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rows", [60, 3200])
def test_a_weight_is_that_many_copies_and_zero_is_absence(kind, rows):
    X, y = noisy_classes(0, rows, spread=0.3)
    counts = np.random.default_rng(0).integers(0, 4, rows)
    X[counts == 0] *= 100  # They must not reach gamma="scale".
    weighted = kind(tol=1e-5).fit(X, y, counts)
    copied = kind(tol=1e-5).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert weighted.gamma_ == pytest.approx(1 / (5 * X.repeat(counts, axis=0).var()))
    np.testing.assert_allclose(values(weighted, X), values(copied, X), atol=5e-4)
    assert counts[weighted.support_].all()
    np.testing.assert_array_equal(X[weighted.support_], weighted.support_vectors_)


@pytest.mark.parametrize("kind", [SVC, NuSVC])
def test_class_weights_are_row_weights_that_leave_gamma_alone(kind):
    X, y = noisy_classes(0, 120, classes=3)
    by_class = kind(class_weight={1: 2}).fit(X, y)
    assert by_class.gamma_ == kind().fit(X, y).gamma_
    by_row = kind(gamma=by_class.gamma_).fit(X, y, 1 + (y == 1))
    np.testing.assert_allclose(values(by_class, X), values(by_row, X), atol=1e-8)


def test_balanced_counts_copies():
    X, y = noisy_classes(0, 100)
    np.testing.assert_allclose(SVC(class_weight="balanced").fit(X, y, 1 + 3 * y).class_weight_, [2.5, 0.625])


@pytest.mark.parametrize("dropped", range(3))
def test_a_class_with_no_weight_is_absent(dropped):
    X, y = noisy_classes(0, 60, classes=3)
    alone = SVC(gamma=0.3).fit(X[y != dropped], y[y != dropped])
    for model in SVC(gamma=0.3).fit(X, y, y != dropped), SVC(gamma=0.3, class_weight={dropped: 0}).fit(X, y):
        np.testing.assert_array_equal(model.classes_, alone.classes_)
        np.testing.assert_allclose(model.decision_function(X), alone.decision_function(X), atol=1e-8)


def test_an_infeasible_nu_is_refused_before_any_kernel_value():
    X, y = np.eye(50), np.arange(50) < 5
    with pytest.raises(ValueError, match=r"nu can be at most 0\.2,"):
        NuSVC(nu=0.4, kernel=lambda *_: pytest.fail("computed")).fit(X, y)
    assert NuSVC(nu=0.4, class_weight="balanced").fit(X, y).score(X, y) == 1


def test_class_weights_that_put_nu_out_of_reach_act_on_the_c_that_it_implies():
    X, y = noisy_classes(0, 100, spread=0.3)
    with pytest.warns(UserWarning, match=r"at most 0\.2,"):
        model = NuSVC(class_weight={0: 9}).fit(X, y)
    same = SVC(C=abs(NuSVC().fit(X, y).dual_coef_).max(), class_weight={1: 1 / 9}).fit(X, y)
    np.testing.assert_allclose(values(model, X), values(same, X), atol=1e-6)


@pytest.mark.parametrize("form", ["precomputed", "function", "texts"])
def test_oversampled_rows_are_held_out_whole_with_any_kernel(form):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 20)), rng.random(400) < 0.5
    K, rows, new = rbf_kernel(X, gamma=0.05), np.arange(200).repeat(4), np.arange(200, 400)
    kernel, given = {
        "precomputed": ("precomputed", lambda some: K[np.ix_(some, rows)]),
        "function": (lambda A, B: rbf_kernel(A, B, 0.05), X.__getitem__),
        "texts": (
            lambda A, B: K[np.ix_(list(map(int, A)), list(map(int, B)))],
            lambda some: list(map(str, some)),
        ),
    }[form]
    model = SVC(kernel=kernel, C=100, probability=True).fit(given(rows), y[rows])
    # The labels are noise. A copy left among a fold's training rows would make f look informative.
    assert np.ptp(model.predict_proba(given(new))[:, 1]) < 0.5 < np.ptp(model.decision_function(given(new)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_warm_start_at_the_optimum_takes_no_step_even_if_the_rows_are_reordered(kind, container):
    X, y = noisy_classes(0, 400, classes=3, spread=0.5)
    X, y = np.vstack([X, X[:50]]), np.append(y, y[:50])
    model = kind(warm_start=True, tol=1e-5).fit(container(X), y)
    want = values(model, X)
    model.set_params(tol=1e-3).fit(container(X[::-1]), y[::-1])
    assert np.sum(model.n_iter_) == 0
    np.testing.assert_allclose(values(model, X), want, atol=1e-6)


CHANGES = {
    "more": lambda kind: {"nu": 0.6} if "nu" in kind().get_params() else {"C": 1.5},
    "less": lambda kind: {"nu": 0.4} if "nu" in kind().get_params() else {"C": 0.7},
    "kernel": lambda kind: {"kernel": "laplacian"},
    "rows": lambda kind: {},
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("rows", "classes"), [(300, 3), (2400, 2)])
def test_a_warm_start_ends_where_a_cold_one_does(kind, change, rows, classes):
    X, y = noisy_classes(0, rows, classes=classes, spread=0.6)
    first = slice(20 if change == "rows" else 0, None)
    warm = kind(warm_start=True, gamma=0.3, tol=1e-5).fit(X[first], y[first])
    warm.set_params(**CHANGES[change](kind)).fit(X, y)
    cold = kind(**warm.get_params()).fit(X, y)
    assert warm.convergence_.objective == pytest.approx(cold.convergence_.objective, rel=1e-4)


@pytest.mark.parametrize("kind", [SVC, SVR, NuSVR, OneClassSVM])
@pytest.mark.filterwarnings("ignore:Solver terminated early")
def test_after_added_rows_a_warm_start_begins_near_the_optimum(kind):
    X, y = noisy_classes(0, 1000, spread=0.6)
    warm = kind(warm_start=True, gamma=0.3).fit(X[2:], y[2:]).set_params(max_iter=0).fit(X, y)
    best, cold = (kind(gamma=0.3, max_iter=steps).fit(X, y).convergence_.objective for steps in (-1, 0))
    assert warm.convergence_.objective - best < 0.1 * (cold - best)


@pytest.mark.parametrize("loss", ["squared_hinge", "logistic", "exponential"])
@pytest.mark.parametrize("C", [0.1, 10])
def test_a_warm_start_suits_every_loss(loss, C):
    X, y = noisy_classes(0, 400, spread=0.5)
    warm = SVC(warm_start=True, tol=1e-6).fit(X, y).set_params(loss=loss).fit(X, y).set_params(C=C).fit(X, y)
    np.testing.assert_allclose(values(warm, X), values(SVC(**warm.get_params()).fit(X, y), X), atol=1e-4)


def test_warm_starts_finish_what_limits_cut_short():
    X, y = noisy_classes(0, 3000, spread=0.4)
    model = SVC(warm_start=True, max_iter=300)
    with pytest.warns(ConvergenceWarning):
        objectives = [model.fit(X, y).convergence_.objective for _ in range(3)]
        objectives.append(model.set_params(max_iter=-1, max_time=1e-9).fit(X, y).convergence_.objective)
    assert objectives[0] > objectives[1] > objectives[2] == pytest.approx(objectives[3], rel=1e-5)
    assert kkt_gap(model.set_params(max_time=None).fit(X, y), X, y) <= 1e-3


def test_a_warm_start_on_other_classes_columns_or_kernels_is_harmless():
    model = SVC(warm_start=True).fit(*noisy_classes(0, 90, classes=3))
    for rows, columns, classes in (90, 5, 2), (40, 7, 2), (60, 7, 4):
        X, y = noisy_classes(0, rows, columns, classes)
        assert kkt_gap(model.fit(X, y), X, y) <= 1e-3
    K, want = rbf_kernel(X, gamma=model.gamma_), model.convergence_.objective
    model.set_params(kernel="precomputed").fit(K[:50, :50], y[:50]).fit(K, y)
    assert model.convergence_.objective == pytest.approx(want, rel=1e-5)
