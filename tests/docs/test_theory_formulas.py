"""The theory page's derivations, written out as it states them and compared with fitted models."""

from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from sklearn.metrics.pairwise import rbf_kernel
from truth import noisy_classes

from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from widemargin.model.probabilities import coupled
from widemargin.problem.losses import LOSSES, is_logarithmic, penalty

X, labels = noisy_classes(3, 60, columns=2, spread=0.8)
y = 2 * labels - 1
targets = np.sin(2 * X[:, 0]) + np.random.default_rng(0).normal(0, 0.3, len(X))
n = len(X)
C, nu = 3.0, 0.6
K = rbf_kernel(X, gamma=1)
EXACT = {"gamma": 1, "tol": 1e-9}


def beta_of(model):
    beta = np.zeros(n)
    beta[model.support_] = model.dual_coef_[0]
    return beta


def close(value):
    return pytest.approx(value, abs=1e-6)


def test_the_soft_margin_s_objective_is_minus_psi():
    model = SVC(C=C, **EXACT).fit(X, y)
    beta = beta_of(model)
    psi = beta @ K @ beta / 2 - (y * beta).sum()
    assert beta @ K @ beta / 2 + C * np.maximum(0, 1 - y * model.decision_function(X)).sum() == close(-psi)
    assert model.convergence_.objective == close(psi)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("alpha", [0.2, 1.5, 2.9])
def test_h_is_minus_the_least_of_c_loss_plus_alpha_z(name, alpha):
    loss = LOSSES[name]
    least = minimize_scalar(lambda z: C * loss.of_margin(z) + alpha * z, tol=1e-12)
    arguments = loss.code, 0.0, alpha, C - alpha, C
    linear = 0 if is_logarithmic(loss.code) else -1  # The hinges' −α is in the dual's linear term.
    assert penalty(*arguments)[0] + linear * alpha == close(-least.fun)
    assert penalty(*arguments)[1] + linear == close(-least.x)
    above, below = (penalty(loss.code, 0.0, alpha + h, C - alpha - h, C)[1] for h in (1e-6, -1e-6))
    assert penalty(*arguments)[2] == close((above - below) / 2e-6)


def test_regression():
    epsilon = 0.2
    model = SVR(C=C, epsilon=epsilon, **EXACT).fit(X, targets)
    beta = beta_of(model)
    residuals = targets - (K @ beta + model.intercept_)
    psi = beta @ K @ beta / 2 - targets @ beta + epsilon * abs(beta).sum()
    assert beta @ K @ beta / 2 + C * np.maximum(0, abs(residuals) - epsilon).sum() == close(-psi)
    assert model.convergence_.objective == close(psi) and beta.sum() == close(0)
    is_free = (beta != 0) & (abs(beta) < C)
    assert residuals[is_free] == close(epsilon * np.sign(beta[is_free]))
    assert abs(residuals[beta == 0]).max() <= epsilon <= abs(residuals[abs(beta) == C]).min()


def test_nu_svc():
    model = NuSVC(nu=nu, **EXACT).fit(X, y)
    rho = nu * n / abs(beta_of(model)).sum()
    beta = rho * beta_of(model)
    slack = rho * np.maximum(0, 1 - y * model.decision_function(X))
    assert beta @ K @ beta / 2 - nu * n * rho + slack.sum() == close(-beta @ K @ beta / 2)
    assert abs(beta).max() == close(1) and (slack > 1e-8).sum() <= nu * n <= len(model.support_)
    assert SVC(C=1 / rho, **EXACT).fit(X, y).decision_function(X) == close(model.decision_function(X))


def test_nu_svr():
    model = NuSVR(C=C, nu=nu, **EXACT).fit(X, targets)
    beta = beta_of(model)
    errors = abs(targets - model.predict(X))
    epsilon = errors[model.support_].min()
    slack = np.maximum(0, errors - epsilon)
    psi = beta @ K @ beta / 2 - targets @ beta
    assert beta @ K @ beta / 2 + C * (nu * n * epsilon + slack.sum()) == close(-psi)
    assert abs(beta).sum() == close(C * nu * n) and (slack > 1e-8).sum() <= nu * n <= len(model.support_)


def test_one_class():
    model = OneClassSVM(nu=nu, **EXACT).fit(X)
    alpha, rho = beta_of(model), model.offset_[0]
    f = K @ alpha - rho
    assert model.decision_function(X) == close(f) and alpha.sum() == close(nu * n) and alpha.max() == 1
    assert alpha @ K @ alpha / 2 - nu * n * rho + np.maximum(0, -f).sum() == close(-alpha @ K @ alpha / 2)
    assert (model.predict(X) < 0).sum() <= nu * n <= len(model.support_)


def test_each_pair_is_its_own_svm_and_the_pairs_vote():
    rows, classes = noisy_classes(1, 120, columns=2, classes=4, spread=1)
    votes, sums = np.zeros((2, len(rows), 4))
    for i, j in combinations(range(4), 2):
        own = np.isin(classes, [i, j])
        f = SVC(**EXACT).fit(rows[own], classes[own] == i).decision_function(rows)
        votes[:, [i, j]] += np.column_stack([f > 0, f <= 0])
        sums[:, [i, j]] += np.column_stack([f, -f])
    model = SVC(**EXACT).fit(rows, classes)
    assert (model.predict(rows) == votes.argmax(axis=1)).all()
    assert model.decision_function(rows) == close(votes + sums / (3 * (abs(sums) + 1)))


def test_coupling_minimises_the_pairs_disagreement():
    f, A, B = np.array([0.8, -0.5, 1.1]), -1.5, 0.2
    terms = np.zeros((3, 3))
    for pair, (i, j) in enumerate(combinations(range(3), 2)):
        r = 1 / (1 + np.exp(A * f[pair] + B))
        terms[pair, [i, j]] = 1 - r, -r
    p = np.linalg.solve(terms.T @ terms, np.ones(3))
    assert coupled(f[None], np.tile([A, B], (3, 1)), 3)[0] == pytest.approx(p / p.sum(), abs=5e-3)
