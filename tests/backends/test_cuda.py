"""The GPU back end, against kernels and KKT conditions in plain NumPy."""

import gc
import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from truth import kernel_matrix, kkt_gap, noisy_classes, pair_functions

from widemargin import SVC, SVCCV, SVR, NuSVC, NuSVR, OneClassSVM
from widemargin.backends import cuda
from widemargin.gram.given import StoredGram
from widemargin.gram.matrix import DOUBLE, SINGLE
from widemargin.gram.tiled import KernelGram
from widemargin.kernels import RBF, Laplacian, Linear, Polynomial, Sigmoid

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.fixture
def float32_at_any_size(gpu, monkeypatch):
    monkeypatch.setattr("widemargin.backends.cuda.gram.SMALL_ROWS", 0)


def device_gram(host):
    from widemargin.backends.cuda.gram import device_gram  # It imports CuPy, which the fixture provides.

    return device_gram(host)


def half_sparse(rows, columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    X[:, columns // 2 :] *= rng.random((rows, columns - columns // 2)) < 0.02
    return X


def distances(X, power):
    return (abs(X[:, None] - X) ** power).sum(axis=2)


KERNELS = {
    "linear": (Linear(), lambda X: X @ X.T),
    "poly": (Polynomial(3, 0.01, 1), lambda X: (0.01 * (X @ X.T) + 1) ** 3),
    "constant": (Polynomial(0), lambda X: np.ones((len(X), len(X)))),
    "sigmoid": (Sigmoid(0.01, -0.5), lambda X: np.tanh(0.01 * (X @ X.T) - 0.5)),
    "rbf": (RBF(0.01), lambda X: np.exp(-0.01 * distances(X, 2))),
    "l1": (Laplacian(0.01), lambda X: np.exp(-0.01 * distances(X, 1))),
    "l2": (Laplacian(0.1, norm=2), lambda X: np.exp(-0.1 * np.sqrt(distances(X, 2)))),
    "algebra": (
        2 * RBF(0.01) * Linear() + Linear(),
        lambda X: (2 * np.exp(-0.01 * distances(X, 2)) + 1) * (X @ X.T),
    ),
}


@pytest.mark.parametrize("offset", [0, 30, 1e6])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.usefixtures("float32_at_any_size")
def test_rounding_bounds_the_errors_of_values_and_sums(name, container, offset):
    kernel, formula = KERNELS[name]
    X = half_sparse(48, 300)
    X[:, :5] += offset
    X[40:] = X[:8] * (1 + 1e-9)
    truth = formula(X.astype(np.longdouble))
    gram = device_gram(KernelGram(kernel.terms(), container(X)))
    rows = np.arange(len(X))
    weights = np.cos(rows)
    for dtype in (DOUBLE, SINGLE) if gram.suits_float32 else (DOUBLE,):
        errors = gram.rounding(dtype)
        K = np.empty((len(X), 64), dtype)
        gram.fill(rows, rows, K)
        assert np.all(abs(K[:, rows] - truth) <= np.outer(errors, errors))
        sums = gram.matvec(rows, rows, weights, dtype, 1)
        assert np.all(abs(sums - truth @ weights) <= errors * (errors @ abs(weights)))


def test_rounding_allows_for_a_sum_of_all_columns_in_any_order():
    X = half_sparse(10, 3000)
    gram = device_gram(KernelGram(Polynomial(1, 1, 0).terms(), X))
    assert np.all(gram.rounding(SINGLE) ** 2 >= 3000 * 2.0**-24 * (X**2).sum(axis=1))


def test_rows_far_from_the_origin_keep_their_digits_without_direct_sums(monkeypatch):
    from widemargin.backends.cuda import tiles

    X = half_sparse(40, 20) + 1e9
    monkeypatch.delattr(tiles, "_distances")
    K = device_gram(KernelGram(RBF(0.1).terms(), X)).block(np.arange(24, 40), np.arange(24))
    np.testing.assert_allclose(K, np.exp(-0.1 * cdist(X[24:], X[:24], "sqeuclidean")), rtol=1e-13)


def test_a_small_problem_has_the_digits_of_float64():
    model = SVC(C=np.inf, gamma=1e-8, device="cuda").fit([[0], [2]], [0, 1])
    np.testing.assert_allclose(abs(model.dual_coef_), -1 / np.expm1(-4e-8), rtol=1e-6)


def test_a_precomputed_matrix_is_looked_up():
    K = half_sparse(7, 9)
    rights = np.array([4, 1])
    lefts = np.array([8, 0, 2])
    np.testing.assert_array_equal(device_gram(StoredGram(K)).block(rights, lefts), K[rights][:, lefts])


@pytest.mark.parametrize(
    "estimator",
    [
        SVC(),
        SVC(tol=1e-9),
        SVC(kernel="linear"),
        SVC(kernel="laplacian"),
        SVC(kernel="poly"),
        SVC(C=1e4),
        SVR(epsilon=0.3),
        OneClassSVM(nu=0.3),
    ],
    ids=repr,
)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.usefixtures("float32_at_any_size")
def test_fits_meet_the_kkt_conditions(estimator, container):
    X = half_sparse(900, 12)
    y = (X[:, 0] * X[:, 1] + np.sin(100 * X[:, 2]) / 4 > 0).astype(int)
    model = clone(estimator).set_params(device="cuda").fit(container(X), y)
    assert kkt_gap(model, X, None if isinstance(model, OneClassSVM) else y) <= model.tol


@pytest.mark.parametrize(
    "estimator",
    [
        NuSVC(),
        NuSVR(nu=0.3, C=0.2),
        SVC(C=np.inf, gamma=3),
        SVC(loss="squared_hinge"),
        SVC(loss="logistic"),
        SVC(loss="exponential"),
        SVC(kernel=lambda A, B: np.exp(-0.2 * cdist(A, B, "sqeuclidean"))),
    ],
    ids=["nu-svc", "nu-svr", "hard", "squared", "logistic", "exponential", "function"],
)
def test_other_problems_reach_the_optimum_of_the_cpu(estimator):
    X, y = noisy_classes(0, 120, 4)
    ours = clone(estimator).set_params(device="cuda").fit(X, y)
    exact = clone(estimator).set_params(tol=1e-8, device="cpu").fit(X, y)
    assert ours.convergence_.reason == "optimal"
    method = "decision_function" if hasattr(exact, "decision_function") else "predict"
    np.testing.assert_allclose(getattr(ours, method)(X), getattr(exact, method)(X), atol=5 * ours.tol)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.usefixtures("float32_at_any_size")
def test_class_pairs_and_their_prediction(kernel, container):
    X, y = noisy_classes(0, 200, 3, classes=4)
    model = SVC(kernel=kernel, device="cuda", decision_function_shape="ovo", n_jobs=2).fit(container(X), y)
    assert kkt_gap(model, X, y) <= model.tol
    K = kernel_matrix(model, X, X)
    truth = np.column_stack([K @ beta + bias for _, _, beta, bias in pair_functions(model, y)])
    np.testing.assert_allclose(model.decision_function(container(X)), truth, atol=1e-11)
    on_cpu = pickle.loads(pickle.dumps(model)).set_params(device="cpu")
    np.testing.assert_array_equal(model.predict(container(X)), on_cpu.predict(X))


def test_the_copy_that_predicts_on_the_device_pickles_without_it():
    X, y = noisy_classes(0, 30)
    model = SVC().fit(X, y).model_
    copy = cuda.on_device(model)
    values = copy.decision_values(X)
    assert (model.device, copy.device) == ("cpu", "cuda")
    for each in model, copy:
        loaded = pickle.loads(pickle.dumps(each))
        assert loaded.device == "cpu"
        np.testing.assert_allclose(loaded.decision_values(X), values, atol=1e-13)


def test_rows_are_sent_once_for_a_search_and_support_vectors_once_for_a_model(simulated_gpu):
    X, y = noisy_classes(1, 90, 7, classes=3)
    search = SVCCV(Cs=[0.5, 2], gammas=[0.1, 1], cv=2, refit=False, tol=1e-6, n_jobs=1)
    scores = clone(search).set_params(device="cuda").fit(X, y).cv_results_["mean_test_score"]
    assert simulated_gpu.uploads.count(X.shape) == 1
    np.testing.assert_array_equal(
        scores, search.set_params(device="cpu").fit(X, y).cv_results_["mean_test_score"]
    )
    model = SVC(device="cuda").fit(X, y)
    for _ in range(2):
        model.predict(X[:3])
    assert simulated_gpu.uploads.count(model.support_vectors_.shape) == 1


@pytest.mark.parametrize("setting", [None, "variable", "library"])
@pytest.mark.usefixtures("float32_at_any_size")
def test_float32_is_used_unless_products_may_be_rounded_to_tf32(simulated_gpu, monkeypatch, setting):
    monkeypatch.setenv("CUPY_TF32", "1" if setting == "variable" else "0")
    simulated_gpu.uses_tf32 = setting is not None
    X, y = noisy_classes(0, 300)
    assert kkt_gap(SVC(device="cuda").fit(X, y), X, y) <= 1e-3
    probes = 1 if setting == "library" else 0
    assert (simulated_gpu.products.count(SINGLE) > probes) == (setting is None)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", ["sigmoid", "l1", "l2", "algebra"])
def test_tiles_fit_the_free_memory(simulated_gpu, name, container):
    kernel, formula = KERNELS[name]
    X = half_sparse(150, 20)
    rows = np.arange(len(X))
    gc.collect()
    simulated_gpu.reset(memory=200_000)  # Less than the rows and one whole matrix.
    gram = device_gram(KernelGram(kernel.terms(), container(X)))
    np.testing.assert_allclose(gram.block(rows, rows), formula(X), atol=1e-12)
    np.testing.assert_allclose(gram.times(rows, rows, X[:, 0]), formula(X) @ X[:, 0], atol=1e-11)


def test_too_little_memory_is_an_error_that_says_how_much(simulated_gpu):
    X, y = noisy_classes(0, 1024, 256)
    gc.collect()
    simulated_gpu.reset(memory=2**20)
    with pytest.raises(MemoryError, match=r"for the rows: 2\.0 MB are needed and 0\.8 MB can be used"):
        SVC(device="cuda").fit(X, y)
    with pytest.raises(MemoryError, match=r"for the kernel matrix: 8\.0 MB are needed"):
        SVC(kernel="precomputed", device="cuda").fit(X @ X.T, y)
