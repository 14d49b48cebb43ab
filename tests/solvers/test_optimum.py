"""A fit ends at the optimum: against a general QP solver, the KKT conditions and published figures."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.datasets import load_svmlight_file
from sklearn.preprocessing import MinMaxScaler
from truth import kernel_matrix, kkt_gap, noisy_classes, qp_minimum

from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM

KERNELS = ["linear", "poly", "rbf", "laplacian"]


def awkward_problem(seed):
    """A few weighted rows, some repeated and some repeated with the other label."""
    rng = np.random.default_rng(seed)
    X, y = noisy_classes(seed, rng.integers(6, 25), rng.integers(1, 5))
    again = rng.integers(len(y), size=6)
    X, y = np.vstack([X, X[again]]), np.append(y, y[again] ^ (np.arange(6) < 2))
    return X, y, rng.uniform(0.2, 3, len(y)), 10 ** rng.uniform(-2, 2)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("seed", range(12))
def test_objective_is_the_qp_minimum(kernel, seed):
    X, y, weights, C = awkward_problem(seed)
    model = SVC(kernel=kernel, C=C, coef0=1, degree=2, tol=1e-8).fit(X, y, weights)
    best = qp_minimum(kernel_matrix(model, X, X), 2.0 * y - 1, C * weights)
    assert model.convergence_.objective == pytest.approx(best, rel=1e-6)
    assert kkt_gap(model, X, y, weights) <= 1e-8


@pytest.mark.parametrize("seed", range(12))
def test_indefinite_kernel_ends_at_a_kkt_point(seed):
    X, y, weights, C = awkward_problem(seed)
    model = SVC(kernel="sigmoid", C=C, gamma=1, coef0=-1, tol=1e-8).fit(X, y, weights)
    assert np.linalg.eigvalsh(kernel_matrix(model, X, X))[0] < -1e-3
    assert kkt_gap(model, X, y, weights) <= 1e-8


def test_two_points_have_a_closed_form():
    model = SVC(kernel="linear", C=10).fit([[0.0, 0.0], [2.0, 0.0]], [0, 1])
    np.testing.assert_allclose(model.coef_, [[1, 0]])
    np.testing.assert_allclose(model.intercept_, [-1])
    assert model.convergence_.objective == pytest.approx(-0.5)


@pytest.mark.parametrize("kernel", [*KERNELS, "sigmoid"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("tol", [1e-3, 1e-7])
def test_large_fits_meet_tol_in_float64(kernel, container, tol):
    """These run in float32 with shrinking; half the columns are sparse."""
    X, y = noisy_classes(1, 5000, 12, spread=0.4)
    X[:, 6:] *= np.random.default_rng(0).random((5000, 6)) < 0.15
    model = SVC(kernel=kernel, C=3, tol=tol, gamma=0.05).fit(container(X), y)
    gap = kkt_gap(model, X, y)
    assert gap <= tol
    assert model.convergence_.gap == pytest.approx(gap, abs=1e-9)


@pytest.mark.parametrize("options", [{"cache_size": 0.01}, {"shrinking": False}, {"C": 1000}])
def test_settings_do_not_loosen_the_promise(options):
    X, y = noisy_classes(2, 3000, 3, classes=3)
    assert kkt_gap(SVC(**options).fit(X, y), X, y) <= 1e-3


@pytest.mark.parametrize("rows", [300, 4000])
def test_regression_and_one_class_meet_tol(rows):
    X, _ = noisy_classes(3, rows)
    y = np.sin(X[:, 0]) + 0.3 * np.random.default_rng(3).normal(size=rows)
    assert kkt_gap(SVR(C=5).fit(X, y), X, y) <= 1e-3
    assert kkt_gap(OneClassSVM(nu=0.2).fit(X), X) <= 1e-3


@pytest.mark.parametrize("ours", [NuSVC, NuSVR])
def test_large_nu_fits_match_scikit_learn(ours):
    X, y = noisy_classes(4, 2500, spread=0.7)
    target = y if ours is NuSVC else X[:, 0] * X[:, 1] + y
    models = (kind(nu=0.6, tol=1e-6).fit(X, target) for kind in (ours, getattr(svm, ours.__name__)))
    np.testing.assert_allclose(
        *(getattr(model, "decision_function", model.predict)(X) for model in models), atol=1e-3
    )


@pytest.mark.parametrize("rows", [200, 3000])
@pytest.mark.parametrize(
    ("scales", "options"),
    [
        ([1, 10, 300, 20000], {"kernel": "linear", "C": 10}),
        (1, {"kernel": "linear", "C": 1e6}),
        (1, {"C": 1e6, "gamma": 1e-3}),
        (2, {"kernel": "poly", "degree": 4, "gamma": 1, "C": 100}),
    ],
)
def test_ill_conditioned_problems_end_at_the_optimum(rows, scales, options):
    X, y = noisy_classes(5, rows, 4, spread=0.4)
    assert kkt_gap(SVC(**options).fit(X * scales, y), X * scales, y) <= 1e-3


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.filterwarnings("ignore:The kernel can hardly see")
def test_distances_far_from_the_origin_keep_their_digits(container):
    X, y = noisy_classes(6, 2600, 3)
    X[:, 0] += 1.7e9 + 1e8 * (np.arange(2600) % 3)
    assert kkt_gap(SVC(gamma=0.5).fit(container(X), y), X, y) <= 1e-3


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.filterwarnings("ignore:The kernel can hardly see")
def test_a_mostly_empty_column_of_timestamps_keeps_its_digits(kernel, container):
    X, y = noisy_classes(7, 600, 40)
    X *= np.random.default_rng(7).random(X.shape) < 0.1
    X[::5, 0] += 1.7e15
    assert kkt_gap(SVC(kernel=kernel, gamma=0.5).fit(container(X), y), X, y) <= 1e-3


@pytest.mark.parametrize("model", [SVC(C=100), SVR(C=10), OneClassSVM(nu=0.3)], ids=repr)
def test_tall_linear_problems_meet_tol(model):
    X, y = noisy_classes(8, 20000, 6, spread=0.3)
    X, y = (X + 1, None) if isinstance(model, OneClassSVM) else (X, y + X[:, 0] * isinstance(model, SVR) // 1)
    assert kkt_gap(model.set_params(kernel="linear").fit(X, y), X, y) <= 1e-3


def test_heart_scale(public_file):
    X, y = load_svmlight_file(public_file("files/heart_scale"))
    model = SVC(gamma=1 / 13).fit(X, y)
    assert model.convergence_.objective == pytest.approx(-100.877, abs=1e-3)
    assert abs(len(model.support_) - 132) <= 1


@pytest.mark.parametrize(
    ("name", "is_scaled", "options", "accuracy"),
    [
        ("svmguide1", False, {}, 66.925),
        # The guide has 96.15: one test row lies 0.0002 from the boundary, and LIBSVM's default tolerance
        # leaves it on the other side. Run to the optimum, LIBSVM gives this figure too.
        ("svmguide1", True, {"tol": 1e-6}, 96.125),
        ("svmguide1", True, {"C": 2, "gamma": 2}, 96.875),
        ("svmguide3", False, {}, 2.439),
        ("svmguide3", True, {}, 12.195),
        ("svmguide3", True, {"C": 128, "gamma": 0.125}, 87.805),
    ],
)
@pytest.mark.filterwarnings("ignore:.*scale:UserWarning")
def test_the_practical_guides_accuracies(public_file, name, is_scaled, options, accuracy):
    (X, y), (X_test, y_test) = (load_svmlight_file(public_file(f"files/{name}{end}")) for end in ("", ".t"))
    X, X_test = X.toarray(), X_test.toarray()
    if is_scaled:
        scaler = MinMaxScaler((-1, 1)).fit(X)
        X, X_test = scaler.transform(X), scaler.transform(X_test)
    score = SVC(**{"gamma": "auto"} | options).fit(X, y).score(X_test, y_test)
    assert 100 * score == pytest.approx(accuracy, abs=1e-3)
