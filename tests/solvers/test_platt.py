"""Platt's solver and its trace, against the default solver, a QP solver and the textbook's formulas."""

import signal
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from truth import kernel_matrix, kkt_gap, noisy_classes, qp_minimum

from widemargin import SVC, trace
from widemargin.kernels import RBF, Linear, Polynomial

KERNELS = ["linear", "poly", "rbf", "laplacian"]


def random_problem(seed, classes=2, most_rows=120):
    """Weighted rows, some repeated and some repeated with another label."""
    rng = np.random.default_rng(seed)
    X, y = noisy_classes(seed, rng.integers(10, most_rows), rng.integers(1, 6), classes)
    again = rng.integers(len(y), size=6)
    X, y = np.vstack([X, X[again]]), np.append(y, (y[again] + (np.arange(6) < 2)) % classes)
    return X, y, rng.uniform(0.2, 3, len(y)), 10 ** rng.uniform(-2, 0.5)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("seed", range(8))
def test_agrees_with_the_default_solver(kernel, seed):
    X, y, weights, C = random_problem(seed, classes=2 + seed % 3)
    params = {"kernel": kernel, "C": C, "coef0": 1, "degree": 2, "class_weight": "balanced"}
    platt, default = (SVC(solver=solver, **params).fit(X, y, weights) for solver in ("platt", "block"))
    assert platt.convergence_.objective == pytest.approx(default.convergence_.objective, rel=1e-4)
    assert kkt_gap(platt, X, y, weights) <= 1e-3


@pytest.mark.parametrize("seed", range(6))
def test_a_tight_tolerance_reaches_the_qp_minimum(seed):
    X, y, weights, C = random_problem(seed, most_rows=20)
    model = SVC(solver="platt", C=C, tol=1e-10).fit(X, y, weights)
    best = qp_minimum(kernel_matrix(model, X, X), 2.0 * y - 1, C * weights)
    assert model.convergence_.objective == pytest.approx(best, rel=1e-8)
    assert kkt_gap(model, X, y, weights) <= 1e-10


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_heart_scale(public_file, kernel):
    X, y = load_svmlight_file(public_file("files/heart_scale"))
    platt, default = (SVC(solver=solver, kernel=kernel).fit(X, y) for solver in ("platt", "block"))
    assert platt.convergence_.objective == pytest.approx(default.convergence_.objective, rel=1e-6)


def test_every_way_to_give_a_kernel_gives_the_same_model():
    X, y = noisy_classes(0, 60, classes=3)
    expected = SVC(gamma=0.3, tol=1e-9).fit(X, y).decision_function(X)

    def function(A, B):
        return rbf_kernel(A, B, gamma=0.3)

    for rows, params in [
        (sparse.csr_array(X), {"gamma": 0.3}),
        (function(X, X), {"kernel": "precomputed"}),
        (X, {"kernel": function}),
        (X, {"gamma": 0.3, "cache_size": 1e-6}),
    ]:
        model = SVC(solver="platt", tol=1e-7, **params).fit(rows, y)
        np.testing.assert_allclose(model.decision_function(rows), expected, atol=1e-6)
    uncached = SVC(solver="platt", kernel=function, cache_size=1e-6).fit(X, y)
    np.testing.assert_allclose(uncached.decision_function(X), expected, atol=1e-2)


def test_a_composite_kernel():
    X, y = noisy_classes(0, 40)
    kernel = RBF(0.5).on([0, 1]) * Polynomial(2, 0.1, 1) + 0.5 * Linear()
    best = qp_minimum(kernel(X, X), 2.0 * y - 1, np.ones(40))
    assert SVC(solver="platt", kernel=kernel).fit(X, y).convergence_.objective == pytest.approx(
        best, rel=1e-5
    )


@pytest.mark.parametrize("C", [1, np.inf])
def test_calibration_leaves_held_out_rows_out(C):
    X, y = noisy_classes(1, 60, 3)
    platt, default = (
        SVC(solver=s, C=C, gamma=1, probability=True, tol=1e-6).fit(X, y) for s in ("platt", "block")
    )
    np.testing.assert_allclose(platt.predict_proba(X), default.predict_proba(X), atol=0.02)


def test_hard_margin():
    X, y = noisy_classes(1, 60, 3, classes=3)
    platt, default = (SVC(solver=s, C=np.inf, gamma=1, tol=1e-7).fit(X, y) for s in ("platt", "block"))
    np.testing.assert_allclose(platt.decision_function(X), default.decision_function(X), atol=1e-6)
    assert platt.convergence_.objective == pytest.approx(default.convergence_.objective, rel=1e-6)
    with pytest.raises(ValueError, match="not separable"):
        SVC(solver="platt", C=np.inf, kernel="linear").fit(X[:, :1], y)


@pytest.mark.parametrize("loss", ["squared_hinge", "logistic", "exponential"])
def test_other_losses_are_refused(loss):
    X, y = noisy_classes(0, 10)
    with pytest.raises(ValueError, match="for loss='hinge'"):
        SVC(solver="platt", loss=loss).fit(X, y)
    with pytest.raises(ValueError, match="for loss='hinge'"):
        trace(X, y, loss=loss)


def test_random_starts_are_seeded():
    X, y = noisy_classes(2, 100, classes=3, spread=0.5)

    def fitted(**params):
        return SVC(solver="platt", **params).fit(X, y).dual_coef_.tobytes()

    assert fitted() == fitted() == fitted(n_jobs=1) != fitted(random_state=1) == fitted(random_state=1)
    assert fitted(random_state=np.random.RandomState(3)) == fitted(random_state=np.random.RandomState(3))


def crawling_problem():
    X, y = noisy_classes(3, 2000, 3, spread=0.3)
    return X * [1, 1e2, 1e4], y


@pytest.mark.parametrize("C", [1, np.inf])
@pytest.mark.parametrize("steps", [0, 7])
def test_max_iter(steps, C):
    X, y = noisy_classes(3, 50)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = SVC(solver="platt", C=C, max_iter=steps).fit(X, y)
    assert model.n_iter_ == [steps]
    assert np.isfinite(model.decision_function(X)).all()


def test_max_time():
    with pytest.warns(ConvergenceWarning, match="max_time"):
        SVC(solver="platt", kernel="linear", max_time=0.05).fit(*crawling_problem())


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_ctrl_c_ends_a_fit_wherever_it_arrives():
    X, y = crawling_problem()
    model = SVC(solver="platt", kernel="linear", max_time=20).fit(X[:10, :1], y[:10])
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(50):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.01)
                model.fit(X[:200], y[:200])
    finally:
        signal.signal(signal.SIGALRM, handler)


def test_a_tolerance_below_float64_is_reported():
    with pytest.warns(ConvergenceWarning, match="float64"):
        model = SVC(solver="platt", tol=1e-30).fit(*noisy_classes(4, 40))
    assert model.convergence_.gap < 1e-12


def test_kernel_rows_stay_within_the_cache():
    X, y = noisy_classes(5, 1500, 2, spread=0.1)
    SVC(solver="platt").fit(X[:20], y[:20])
    tracemalloc.start()
    SVC(solver="platt", C=0.01, cache_size=1).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 2**20  # The whole matrix has 18 MB.


@pytest.mark.parametrize("kernel", ["linear", "rbf", "sigmoid"])
@pytest.mark.parametrize("seed", range(4))
def test_each_step_follows_the_textbook(kernel, seed):
    X, labels, weights, C = random_problem(seed, most_rows=25)
    weights[0] = 0
    params = {"kernel": kernel, "C": C, "gamma": 1.0, "coef0": -1, "class_weight": {0: 2}}
    model = SVC(solver="platt", **params).fit(X, labels, weights)
    K, y, C = kernel_matrix(model, X, X), 2.0 * labels - 1, C * weights * (2 - labels)
    alpha, b = np.zeros(len(y)), 0.0

    def psi(alpha):
        return (alpha * y) @ K @ (alpha * y) / 2 - alpha.sum()

    for step in trace(X, labels, weights, **params):
        (i, j), E = step.pair, K @ (alpha * y) + b - y
        (a1, a2), s, eta = alpha[[i, j]], y[i] * y[j], K[i, i] + K[j, j] - 2 * K[i, j]
        L, H = (a2 - a1, C[i] + a2 - a1) if s < 0 else (a1 + a2 - C[i], a1 + a2)
        L, H = max(0, L), min(C[j], H)
        assert (y[j] * E[j] < -5e-4 and a2 < C[j]) or (y[j] * E[j] > 5e-4 and a2 > 0)
        found = step.E1, step.E2, step.eta, step.L, step.H, step.old_alpha1, step.old_alpha2
        assert found == pytest.approx((E[i], E[j], eta, L, H, a1, a2), abs=1e-9)
        assert (step.y1, step.y2, step.C1, step.C2) == pytest.approx((y[i], y[j], C[i], C[j]))

        def moved(new2, alpha=alpha, i=i, j=j, s=s):
            return alpha + np.bincount([i, j], [s * (alpha[j] - new2), new2 - alpha[j]], len(alpha))

        if eta > 1e-9:
            assert step.unclipped == pytest.approx(a2 + y[j] * (E[i] - E[j]) / eta, abs=1e-7, rel=1e-6)
            new = moved(np.clip(step.unclipped, L, H))
        else:
            new = min(moved(L), moved(H), key=psi)
        np.testing.assert_allclose(step.alpha, new, atol=1e-9)
        assert (step.alpha1, step.alpha2) == (step.alpha[i], step.alpha[j])
        b1, b2 = (y - K @ (new * y))[[i, j]]
        b = b1 if 0 < step.alpha1 < step.C1 else b2 if 0 < step.alpha2 < step.C2 else (b1 + b2) / 2
        assert (step.b, step.objective) == pytest.approx((b, psi(new)), abs=1e-9)
        assert psi(new) < psi(alpha)
        alpha = step.alpha
    assert step.gap <= 1e-3
    np.testing.assert_allclose(step.decision_function(X), K @ (alpha * y) + b, atol=1e-9)
    assert kkt_gap(model, X, labels, weights) <= 1e-3


def test_equal_rows_with_other_labels_step_to_an_end():
    (step,) = trace([[1.0], [1.0]], ["no", "yes"], C=3)
    assert (step.eta, step.alpha1, step.alpha2, step.objective) == (0, 3, 3, -6)


def test_sweeps_alternate():
    steps = list(trace(*noisy_classes(6, 60, spread=0.5), C=5))
    assert (steps[0].sweep, steps[0].only_free) == (1, False)
    assert next(step for step in steps if step.sweep == 2).only_free
    assert all(0 < step.old_alpha2 < step.C2 for step in steps if step.only_free)
    assert any(not step.only_free for step in steps if step.sweep > 2)


@pytest.mark.parametrize("params", [{}, {"C": np.inf, "gamma": 2}, {"kernel": "precomputed"}])
def test_a_trace_is_the_fit(params):
    X, y = noisy_classes(7, 50)
    X = rbf_kernel(X) if "kernel" in params else X
    model, steps = SVC(solver="platt", **params).fit(X, y), list(trace(X, y, **params))
    assert [len(steps)] == model.n_iter_
    assert steps[-1].objective == pytest.approx(model.convergence_.objective, rel=1e-3)
    np.testing.assert_allclose(steps[-1].decision_function(X), model.decision_function(X), atol=2e-3)
    assert len(list(trace(X, y, max_iter=5, **params))) == 5


def test_trace_checks_its_input_at_once():
    X, y = noisy_classes(8, 30, 1, classes=3)
    with pytest.raises(ValueError, match="y has 3"):
        trace(X, y)
    with pytest.raises(ValueError, match="'C' parameter"):
        trace(X, y > 0, C=-1)
    with pytest.raises(ValueError, match="not separable"):
        trace(X, y == 1, C=np.inf, kernel="linear")
