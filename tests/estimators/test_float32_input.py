"""A large float32 X is neither copied to float64 nor stored so, and gives the model that a copy would."""

import tracemalloc

import numpy as np
import pytest

from widemargin import SVC, SVCCV, SVR, explain, load, save, to_onnx
from widemargin.formats.libsvm.conversion import matrix_rows
from widemargin.kernels import RBF, Laplacian

rng = np.random.default_rng(0)
X = rng.normal(size=(2100, 300)).astype(np.float32) + 2
Z = X[:200] + rng.normal(size=(200, 300)).astype(np.float32)
y = (X[:, 0] + rng.normal(size=len(X)) > 2).astype(int)


@pytest.fixture(scope="module")
def models():
    return [SVC(C=0.3).fit(rows, y) for rows in (X, X.astype(float))]


@pytest.mark.parametrize(
    "kernel", ["rbf", "poly", Laplacian(0.002), RBF(0.01).on(slice(50)) + RBF(0.003)], ids=str
)
def test_the_model_is_that_of_a_float64_copy(kernel):
    single, double = (SVR(kernel=kernel, C=0.1).fit(rows, y) for rows in (X, X.astype(float)))
    assert np.array_equal(single.dual_coef_, double.dual_coef_)
    assert np.array_equal(single.predict(Z), double.predict(Z.astype(float)))
    assert single.support_vectors_.dtype == np.float64


def test_so_is_a_searchs():
    single, double = (SVCCV(cv=2, Cs=[0.1], gammas=[0.003]).fit(rows, y) for rows in (X, X.astype(float)))
    assert single.best_params_ == double.best_params_
    assert np.array_equal(single.decision_function(Z), double.decision_function(Z))


def test_no_float64_copy_is_made(models):
    wide = np.random.default_rng(0).standard_normal((6000, 1000), np.float32)
    labels = np.arange(len(wide)) % 2
    wide += 3 * labels[:, None]
    SVC(cache_size=2).fit(wide, labels)  # Compiling takes memory too.
    tracemalloc.start()
    SVC(cache_size=2).fit(wide, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * wide.nbytes


def test_the_file_is_half_the_size_and_predicts_the_same(models, tmp_path):
    paths = tmp_path / "single", tmp_path / "double"
    for model, path in zip(models, paths, strict=True):
        save(model, path)
    assert paths[0].stat().st_size < 0.52 * paths[1].stat().st_size
    assert np.array_equal(load(paths[0]).decision_function(Z), models[1].decision_function(Z))


def test_exports_and_explanations_are_those_of_a_float64_copy(models):
    pytest.importorskip("onnx")
    single, double = models
    assert to_onnx(single).SerializeToString() == to_onnx(double).SerializeToString()
    assert matrix_rows(single.model_.vectors, 1).values.dtype == np.float64
    assert str(explain(single, X, y)) == str(explain(double, X, y))


@pytest.mark.filterwarnings("error")
def test_centred_columns_of_unequal_scale_get_no_warning():
    components = X * np.r_[np.full(10, 300.0), np.ones(290)]
    components = (components - components.mean(axis=0)).astype(np.float32)
    assert SVC().fit(components, y).score(components, y) > 0.7
