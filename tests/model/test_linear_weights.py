"""A linear model predicts from the w that was verified, however much Σβx cancels."""

import pickle
from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse
from truth import dense, pair_functions

import widemargin
from widemargin import SVC, SVR, NuSVC


def prices(rows, classes=2):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(rows, 4))
    score = Z.sum(axis=1) + rng.normal(size=rows)
    y = np.searchsorted(np.quantile(score, np.arange(1, classes) / classes), score)
    return Z * [1e5, 1, 1, 1] + [6e5, 0, 0, 0], y, score


def exact_w(beta, vectors):
    return np.array(
        [float(sum(Fraction(b) * Fraction(x) for b, x in zip(beta, own, strict=True))) for own in vectors.T]
    )


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", [SVC, SVR])
def test_w_is_the_sum_to_the_last_digits_of_beta_and_meets_the_kkt_conditions(kind, container):
    X, y, score = prices(3000)
    model = kind(kernel="linear").fit(container(X), y if kind is SVC else score)
    beta = dense(model.dual_coef_)[0]
    w, vectors = dense(model.coef_)[0], X[model.support_]
    assert (abs(w - exact_w(beta, vectors)) <= 2**-52 * (abs(beta) @ abs(vectors))).all()
    f = getattr(model, "decision_function", model.predict)(container(X))
    np.testing.assert_allclose(f, X @ w + model.intercept_, atol=1e-12)
    free = model.support_[abs(beta) < 1]
    np.testing.assert_allclose(
        abs(f[free] if kind is SVC else (f - score)[free]), 1 if kind is SVC else 0.1, atol=1e-3
    )


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("model", "rows", "classes"), [(SVC(), 3000, 2), (NuSVC(nu=0.7), 1500, 3), (SVC(), 48, 16)], ids=str
)
def test_its_own_values_meet_the_kkt_conditions_with_copies_and_many_classes(model, rows, classes, container):
    X, y, _ = prices(rows, classes)
    X, y = np.vstack([X, X[::3]]), np.append(y, y[::3])
    model.set_params(kernel="linear", decision_function_shape="ovo").fit(container(X), y)
    values = model.decision_function(container(X)).reshape(len(X), -1) * (-1 if classes == 2 else 1)
    same_row = np.unique(X, axis=0, return_inverse=True)[1].ravel()
    for f, (members, signs, beta, _) in zip(values.T, pair_functions(model, y), strict=True):
        margins, supports = signs * f[members], np.bincount(same_row, abs(beta))[same_row[members]] > 0
        assert (margins[supports] < 1 + 1e-3).all()
        assert (margins[~supports] > 1 - 1e-3).all()


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_every_format_predicts_from_that_w(tmp_path, container):
    X, y, _ = prices(3000)
    model = SVC(kernel="linear").fit(container(X), y)
    want = model.decision_function(X)
    widemargin.save(model, tmp_path / "model.wm")
    widemargin.save(model, tmp_path / "model.txt", format="libsvm")
    for copy in pickle.loads(pickle.dumps(model)), widemargin.load(tmp_path / "model.wm"):
        np.testing.assert_array_equal(copy.decision_function(X), want)
    np.testing.assert_allclose(widemargin.load(tmp_path / "model.txt").decision_function(X), want, atol=1e-9)
    session = pytest.importorskip("onnxruntime").InferenceSession(
        widemargin.to_onnx(model).SerializeToString()
    )
    np.testing.assert_allclose(session.run(["decision_function"], {"X": X})[0], want, atol=1e-9)
