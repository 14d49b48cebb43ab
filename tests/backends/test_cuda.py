"""The device kernels under Numba's simulator, against the CPU and the KKT conditions in float64."""

import pickle
import threading

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from truth import kkt_gap, noisy_classes

from widemargin import SVC, SVCCV, SVR, NuSVC, NuSVR, OneClassSVM
from widemargin.backends.cuda import batches, block, card, convoy, state
from widemargin.backends.cuda.gram import DeviceGram
from widemargin.gram.given import StoredGram
from widemargin.gram.linear import kernel_gram
from widemargin.gram.matrix import DOUBLE, SINGLE
from widemargin.kernels import RBF, Laplacian, Linear, Polynomial, Sigmoid
from widemargin.solvers import solve


@pytest.fixture
def unaided(gpu, monkeypatch):
    """A fit on the card fails if it leaves a problem for the host to finish."""
    State = solve.State
    monkeypatch.setattr(
        solve,
        "State",
        lambda gram, *rest: pytest.fail() if isinstance(gram, DeviceGram) else State(gram, *rest),
    )
    return gpu


def half_sparse(seed, rows):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 9))
    X[:, 3:] *= rng.random((rows, 6)) < 0.25
    return X


KERNELS = {
    "linear": Linear(),
    "poly": Polynomial(3, 0.3, 1),
    "rbf": RBF(0.3),
    "l1": Laplacian(0.3),
    "l2": Laplacian(0.3, norm=2),
    "sigmoid": Sigmoid(0.2, -0.5),
    "algebra": 2 * RBF(0.2).on([7, 0, 4, 3]) * Polynomial(2, 0.1, 1) + Linear() + Laplacian(0.1).on([8, 1]),
}


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", KERNELS)
def test_kernel_values_are_the_cpus(gpu, name, container):
    X, Z = container(half_sparse(0, 7)), container(half_sparse(1, 8))
    host = kernel_gram(KERNELS[name].for_columns(9, None).terms(), X).against(Z)
    assert bool(len(host.right.double.values)) == (container is not np.asarray)
    rights, lefts, weights = np.array([6, 0, 3, 2, 5]), np.arange(8)[::-1].copy(), np.arange(5) - 1.5
    K = host.block(rights, lefts)
    np.testing.assert_allclose(DeviceGram(host).block(rights, lefts), K, rtol=1e-12, atol=1e-14)
    sums = DeviceGram(host).matvec(lefts, rights, weights, SINGLE)
    np.testing.assert_allclose(sums, weights @ K, atol=1e-5 * abs(K).max())


def test_rows_far_from_the_origin_keep_their_digits(gpu):
    X, everyone = half_sparse(0, 5), np.arange(5)
    K = DeviceGram(kernel_gram(RBF(0.3).terms(), X + 1e6)).block(everyone, everyone)
    np.testing.assert_allclose(K, RBF(0.3)(X, X), rtol=1e-8)


def test_a_precomputed_matrix_is_looked_up(gpu):
    K, rights, lefts = half_sparse(0, 7), np.array([4, 1]), np.array([8, 0, 2])
    np.testing.assert_array_equal(DeviceGram(StoredGram(K)).block(rights, lefts), K[rights][:, lefts])


def agrees_with_the_cpu(estimator, X, y):
    ours = clone(estimator).set_params(device="cuda").fit(X, y)
    exact = clone(estimator).set_params(tol=1e-8).fit(X, y)
    assert ours.convergence_.reason == "optimal"
    assert ours.convergence_.gap <= estimator.tol
    assert ours.convergence_.objective == pytest.approx(exact.convergence_.objective, rel=5e-3)
    method = "decision_function" if hasattr(exact, "decision_function") else "predict"
    ours.set_params(device="cpu")
    np.testing.assert_allclose(getattr(ours, method)(X), getattr(exact, method)(X), atol=5 * estimator.tol)
    return ours


@pytest.mark.parametrize(
    "estimator",
    [SVC(), NuSVC(), SVR(epsilon=0.3), NuSVR(nu=0.3, C=0.2), OneClassSVM(nu=0.3), SVC(C=np.inf, gamma=3)],
    ids=repr,
)
def test_problems_larger_than_a_block_reach_the_optimum(unaided, estimator):
    X, y = noisy_classes(0, 21, 2)
    model = agrees_with_the_cpu(estimator.set_params(tol=0.01), X, y)
    assert {arguments[1].dtype for name, arguments in unaided.launches if name == "solve_blocks"} == {SINGLE}
    if type(model) in (SVC, SVR, OneClassSVM) and getattr(model, "C", 1) < np.inf:
        gap = kkt_gap(model, X, None if isinstance(model, OneClassSVM) else y)
        assert gap == pytest.approx(model.convergence_.gap, abs=1e-12)


@pytest.mark.parametrize("loss", ["squared_hinge", "logistic", "exponential"])
def test_smooth_losses(unaided, loss):
    agrees_with_the_cpu(SVC(loss=loss, tol=0.01), *noisy_classes(0, 10, 2))


def test_sleepers_are_woken_and_a_round_makes_one_transfer(unaided, monkeypatch):
    monkeypatch.setattr(state, "SHRINK_EVERY", 1)
    X, y = noisy_classes(3, 40, 2, spread=1.5)
    model = SVC(device="cuda", tol=1e-4).fit(X, y)
    assert kkt_gap(model, X, y) <= 1e-4
    assert min(arguments[2].counts[0] for name, arguments in unaided.launches if name == "expand") < 30
    # Two wakes and the last check ask for the gap again, and the solution takes five.
    assert unaided.count("solve_blocks") > 5
    assert unaided.downloads <= unaided.count("solve_blocks") + 10


def test_float32_gives_way_to_float64(unaided, monkeypatch):
    monkeypatch.setattr(state, "WAKES_IN_FLOAT32", 0)
    X, y = noisy_classes(3, 18, 2, spread=2)
    assert kkt_gap(SVC(device="cuda", tol=1e-9).fit(X, y), X, y) <= 1e-9
    precisions = [arguments[1].dtype for name, arguments in unaided.launches if name == "solve_blocks"]
    assert (precisions[0], precisions[-1]) == (SINGLE, DOUBLE)


def test_class_pairs_are_one_batch_and_prediction_is_the_cpus(unaided):
    X, y = noisy_classes(0, 16, 2, classes=3, spread=2)
    model = SVC(device="cuda", decision_function_shape="ovo").fit(X, y)
    assert kkt_gap(model, X, y) <= model.tol
    assert {len(arguments[1]) for name, arguments in unaided.launches if name == "solve_blocks"} == {3}
    before = unaided.count("expand")
    values, classes = model.decision_function(X), model.predict(X)
    assert unaided.count("expand") == before + 2
    model = pickle.loads(pickle.dumps(model)).set_params(device="cpu")
    np.testing.assert_allclose(values, model.decision_function(X), atol=1e-13)
    np.testing.assert_array_equal(classes, model.predict(X))


def test_folds_and_search_points_are_one_batch(unaided):
    X, y = noisy_classes(1, 12, 2, classes=3, spread=2)
    search = SVCCV(Cs=[0.5, 2], gammas=[0.1, 1], cv=2, refit=False, tol=1e-4)
    ours = clone(search).set_params(device="cuda").fit(X, y)
    assert (
        len(next(arguments[1] for name, arguments in unaided.launches if name == "solve_blocks")) == 2 * 2 * 3
    )
    np.testing.assert_array_equal(*(each.cv_results_["mean_test_score"] for each in (ours, search.fit(X, y))))


def test_a_scorer_may_fit_on_the_card_while_it_holds_a_lock(gpu):
    lock = threading.Lock()

    def scorer(estimator, X, y):
        assert lock.acquire(blocking=False)
        steps = SVC(device="cuda").fit([[0], [1]], [0, 1]).n_iter_[0]
        lock.release()
        return steps

    search = SVCCV(Cs=[1], gammas=[1], cv=2, scoring=scorer, refit=False, device="cuda")
    assert search.fit(*noisy_classes(0, 4, 1)).best_score_ == 1


def test_a_failed_task_ends_its_convoy():
    def task(number):
        try:
            return 1 / convoy.ask("key", list, [number])[0]
        finally:
            ended.release()

    ended = threading.Semaphore(0)
    with pytest.raises(ZeroDivisionError):
        convoy.in_convoys(task, [1, 0, 2])
    assert all(ended.acquire(timeout=10) for _ in range(3))


def test_a_slow_problem_is_finished_by_the_host(gpu, monkeypatch):
    monkeypatch.setattr(state, "LEAST_PATIENCE", 3)
    monkeypatch.setattr(state, "PATIENCE", 0)
    X, y = noisy_classes(0, 12, 2)
    model = SVC(device="cuda", C=1e4).fit(X, y)
    assert model.n_iter_[0] > 3
    assert kkt_gap(model, X, y) <= model.tol


def test_max_iter_holds_for_each_pair(gpu):
    with pytest.warns(ConvergenceWarning):
        model = SVC(device="cuda", max_iter=2).fit(*noisy_classes(0, 12, 2, classes=3))
    assert model.n_iter_.tolist() == [2, 2, 2]


def test_batches_fit_the_free_memory(unaided, monkeypatch):
    X, y = noisy_classes(0, 9, 2, classes=3, spread=2)
    for module in card, batches:
        monkeypatch.setattr(module, "free_bytes", lambda: 6000)
    assert kkt_gap(SVC(device="cuda").fit(X, y), X, y) <= 1e-3
    assert {len(arguments[1]) for name, arguments in unaided.launches if name == "solve_blocks"} == {1, 2}
    with pytest.raises(MemoryError, match="CUDA device has too little memory for a problem of 30 rows"):
        SVC(device="cuda").fit(*noisy_classes(0, 30, 2))
    with pytest.raises(MemoryError, match="CUDA device has too little memory for the rows"):
        SVC(device="cuda").fit(*noisy_classes(0, 10, 200))


def test_no_kernel_has_a_race(unaided):
    unaided.watch_for_races()
    X, y = noisy_classes(0, 9, 3, classes=3)
    assert NuSVC(kernel=RBF(0.3) + Linear(), device="cuda", tol=0.1).fit(X, y).fit_status_ == 0


def test_a_missing_barrier_would_be_found(gpu, monkeypatch):
    gpu.watch_for_races()
    monkeypatch.setattr(block, "agree", lambda shared, *offer: (shared.__setitem__((0, 0), 0), *offer)[1:])
    with pytest.raises(AssertionError, match="a race"):
        SVC(device="cuda").fit(*noisy_classes(0, 4, 1))


def test_the_geometry_of_a_real_card(full_size):
    X, rights, lefts = np.random.default_rng(0).normal(size=(130, 2)), np.arange(65), np.arange(130)
    host = kernel_gram(Polynomial(degree=1).terms(), X)
    sums = DeviceGram(host).matvec(lefts, rights[:20], X[:20, 0])
    np.testing.assert_allclose(sums, X @ X[:20].T @ X[:20, 0])
    model = SVC(kernel="linear", C=10, device="cuda").fit([[0.0], [2.0]], [0, 1])
    assert (model.coef_[0, 0], model.intercept_[0]) == pytest.approx((1, -1))
