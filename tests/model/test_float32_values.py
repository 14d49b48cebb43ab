"""A large model's values may be computed in float32, but stay within a tenth of `tol` of float64's."""

import numpy as np
import pytest
from scipy import sparse
from truth import kernel_matrix

from widemargin import SVC, SVR, OneClassSVM

ROWS, COLUMNS = 900, 300
KINDS = {
    "normal": lambda rng: rng.normal(size=(ROWS, COLUMNS)),
    "heavy tails": lambda rng: rng.standard_t(2.5, (ROWS, COLUMNS)),
    "bits": lambda rng: 1.0 * (rng.random((ROWS, COLUMNS)) < 0.12),
    "counts": lambda rng: np.floor(rng.lognormal(-1, 1, (ROWS, COLUMNS))),
}


def problem(kind):
    rng = np.random.default_rng(0)
    X, new = KINDS[kind](rng), KINDS[kind](rng)[:100]
    y = X[:, :5].sum(axis=1)
    shares = np.linspace(0, 1, 30)[:, None]
    towards_the_centre = shares * X[:30] + (1 - shares) * X.mean(axis=0)
    rows = np.vstack([new, X, 30 * new[:10], shares * X[:30], towards_the_centre])
    return X, (y - y.mean()) / y.std() + rng.normal(0, 0.5, ROWS), rows


def in_float64(model, rows):
    return kernel_matrix(model, rows, model.support_vectors_) @ model.dual_coef_[0] + model.intercept_


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("kernel", "sharpness"), [("rbf", 1), ("rbf", 8), ("laplacian", 1)])
def test_values_are_within_a_tenth_of_tol_and_keep_their_signs(kind, kernel, sharpness):
    X, y, rows = problem(kind)
    parameters = {"kernel": kernel, "gamma": sharpness / COLUMNS / X.var()}
    for model in SVC(**parameters).fit(X, y > 0), OneClassSVM(**parameters).fit(X):
        values = model.decision_function(rows)
        np.testing.assert_allclose(values, in_float64(model, rows), rtol=0, atol=1e-4)
        np.testing.assert_array_equal(values > 0, model.predict(rows) == 1)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_rows_value_in_float32_does_not_depend_on_its_batch(container):
    X, y, rows = problem("normal")
    model = SVR().fit(container(X), y)
    together = model.predict(container(rows))
    assert 1e-9 < abs(together - model.model_.decision_values(rows)[:, 0]).max() < 1e-4
    assert [model.predict(container(rows[[i]]))[0] for i in range(0, len(rows), 50)] == list(together[::50])


@pytest.mark.parametrize(("tol", "unit"), [(1e-8, 1), (1e-3, 1e-4)])
def test_the_error_follows_tol_and_the_targets_unit(tol, unit):
    X, y, rows = problem("normal")
    model = SVR(tol=tol, epsilon=0.1 * unit).fit(X, unit * y)
    np.testing.assert_allclose(model.predict(rows), in_float64(model, rows), rtol=0, atol=unit * tol / 10)
