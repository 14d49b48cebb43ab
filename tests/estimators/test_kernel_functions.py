"""A kernel function gets the caller's rows as they are, and can alter nothing."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.metrics.pairwise import rbf_kernel
from truth import dense, noisy_classes

from widemargin import SVC, SVCCV, SVR, SVRCV, NuSVC, NuSVR, OneClassSVM, explain
from widemargin.training import data

X, y = noisy_classes(0, 40, 4)
SMALL = np.round(2 * X).clip(0).astype(np.uint8)
KINDS = [SVC, NuSVC, SVR, NuSVR, OneClassSVM]


def values(model, rows):
    return getattr(model, "decision_function", model.predict)(rows)


def gaussian(A, B):
    return np.exp(-((A[:, None] - B) ** 2).sum(axis=2) / 8)


def product(A, B):
    return A @ B.T


def with_nan_for_zero(A):
    return np.where(A == 0, np.nan, A)


# Each holds the rows in some form, and the way back to plain numbers.
FORMS = {
    "bool": (SMALL > 0, lambda A: A),
    "int8": (SMALL.astype(np.int8), lambda A: A),
    "float32": (X.astype(np.float32), lambda A: A),
    "beyond float64": (SMALL.astype(np.uint64) + np.uint64(2**63), lambda A: A - np.uint64(2**63)),
    "negative and huge": (SMALL.astype(np.int64) - 2**62, lambda A: A + 2**62),
    "nan": (with_nan_for_zero(SMALL), np.nan_to_num),
    "infinity": (np.where(SMALL > 0, np.inf, -np.inf), np.sign),
    "signed zeros": (np.copysign(0, X), np.signbit),
    "images": (SMALL.reshape(-1, 2, 2), lambda A: A.reshape(-1, 4)),
    "dates": (SMALL.astype("datetime64[D]"), lambda A: A.view(np.int64)),
    "lists": (SMALL.tolist(), np.array),
    "texts": (["\0" * count for count in SMALL[:, 0]], lambda A: np.array([[len(text)] for text in A])),
    "csr": (sparse.csr_matrix(SMALL.astype(np.int64) + 2**60), lambda A: A.toarray() - 2**60),
    "csr bits": (sparse.csr_array(SMALL > 0), dense),
    "pandas": (pd.DataFrame(SMALL).add_prefix("x").astype({"x0": bool}), lambda A: A.to_numpy(float)),
    "polars": (pl.DataFrame(SMALL).cast({"column_0": bool}), lambda A: A.to_numpy()),
}


def form_of(rows):
    return type(rows), str(getattr(rows, "dtypes", getattr(rows, "dtype", None)))


def reading(name):
    """The rows, a kernel that insists on their form, and its matrix."""
    rows, numbers = FORMS[name]

    def kernel(A, B):
        assert form_of(A) == form_of(B) == form_of(rows)
        return gaussian(numbers(A).astype(float), numbers(B).astype(float))

    return rows, kernel, kernel(rows, rows)


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("cache_size", [200, 0.01])
def test_rows_arrive_unchanged_and_distinct_ones_are_not_merged(name, kind, cache_size):
    rows, kernel, K = reading(name)
    options = {"tol": 1e-7} | ({"nu": 0.8} if kind is NuSVC else {})
    got = kind(kernel=kernel, cache_size=cache_size, **options).fit(rows, y)
    want = kind(kernel="precomputed", **options).fit(K, y)
    np.testing.assert_allclose(values(got, rows), values(want, K), atol=1e-4)


@pytest.mark.parametrize("name", FORMS)
def test_searches_probabilities_and_explain_get_them_too(name):
    rows, kernel, K = reading(name)
    for kind, scoring in (SVCCV, "f1"), (SVRCV, None):
        options = {"Cs": [0.5, 5], "cv": 2, "tol": 1e-7, "scoring": scoring}
        got = kind(kernel=kernel, **options).fit(rows, y)
        want = kind(kernel="precomputed", **options).fit(K, y)
        np.testing.assert_allclose(values(got, rows), values(want, K), atol=1e-4)
    model = SVC(kernel=kernel, probability=True, tol=1e-7).fit(rows, y)
    assert model.predict_proba(rows).shape == (40, 2)
    explained = explain(model, rows, y)
    assert explained.primal_objective == pytest.approx(explained.dual_objective, abs=1e-4)


@pytest.mark.parametrize("name", ["bool", "beyond float64", "nan", "csr bits", "pandas"])
def test_dask_collections_keep_their_dtypes(name):
    arrays, frames = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")
    rows, kernel, _ = reading(name)
    collection = frames.from_pandas(rows, 3) if name == "pandas" else arrays.from_array(rows, (15, 4))
    want = SVC(kernel=kernel).fit(rows, y).decision_function(rows)
    got = SVC(kernel=kernel).fit(collection, y).decision_function(collection)
    np.testing.assert_allclose(got.compute(), want, atol=1e-12)
    SVCCV(kernel=kernel, Cs=[1], cv=2, scoring="f1").fit(collection, y)


@pytest.mark.parametrize("name", ["bool", "nan", "csr bits"])
def test_copies_are_still_merged_and_order_does_not_matter(name):
    rows, kernel, _ = reading(name)
    twice = np.random.default_rng(0).permutation(80) % 40
    weighted = SVC(kernel=kernel).fit(rows, y, np.full(40, 2))
    repeated = SVC(kernel=kernel).fit(rows[twice], y[twice])
    assert repeated.convergence_ == weighted.convergence_


@pytest.mark.parametrize("layout", ["csc", "coo", "lil", "dia"])
def test_other_sparse_formats_arrive_as_csr_of_the_same_dtype(layout):
    rows, kernel, _ = reading("csr bits")
    other = rows.asformat(layout)
    want = SVC(kernel=kernel).fit(rows, y).decision_function(rows)
    np.testing.assert_array_equal(SVC(kernel=kernel).fit(other, y).decision_function(other), want)


def erase(rows):
    if sparse.issparse(rows):
        rows.data[:] = 0
    elif isinstance(rows, pd.DataFrame):
        rows.iloc[:] = 0
    else:
        for row in rows:
            row[0] = 0


@pytest.mark.parametrize("container", [np.array, np.ndarray.tolist, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("cache_size", [200, 0.01])
def test_a_function_that_works_in_place_alters_neither_the_rows_nor_the_model(container, cache_size):
    def kernel(A, B):
        K = gaussian(np.array(dense(A)), np.array(dense(B)))
        erase(A)
        erase(B)
        return K

    rows, want = container(X), SVC(kernel=gaussian, tol=1e-7).fit(X, y).decision_function(X)
    model = SVC(kernel=kernel, tol=1e-7, cache_size=cache_size).fit(rows, y)
    for _ in range(2):
        np.testing.assert_allclose(model.decision_function(rows), want, atol=1e-5)
    np.testing.assert_array_equal(dense(rows), X)


def test_the_whole_matrix_is_asked_for_with_one_object_twice():
    def kernel(A, B):
        assert A is B
        return product(A, B)

    SVC(kernel=kernel).fit(X, y)


@pytest.mark.parametrize("cache_size", [200, 0.1])
def test_a_function_that_computes_in_float32_converges(cache_size):
    rows, labels = noisy_classes(0, 600, 30)
    model = SVC(kernel=product, cache_size=cache_size).fit(rows.astype(np.float32), labels)
    assert model.convergence_.reason == "optimal"


def test_a_pickle_keeps_its_predictions():
    bits = SMALL > 0  # Their product is a logical one, unless they become numbers.
    model = SVC(kernel=product).fit(bits, y)
    again = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(again.decision_function(bits), model.decision_function(bits))


def test_a_pickle_of_the_first_release_still_gets_float64():
    bits = SMALL > 0
    model = SVC(kernel=product).fit(bits * 1.0, y)
    want = model.decision_function(bits * 1.0)
    model.model_ = replace(model.model_, kernel=product)  # That release kept the bare function.
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).decision_function(bits), want)


@pytest.mark.parametrize(
    ("free", "options", "is_kept"),
    [
        (2**32, {}, True),
        (2**28, {}, False),
        (2**32, {"cache_size": 100}, False),
        (2**32, {"max_time": 1e3}, False),
    ],
)
def test_a_matrix_beyond_the_cache_is_kept_where_memory_allows(free, options, is_kept, monkeypatch):
    monkeypatch.setattr(data, "free_bytes", lambda: free)
    rows, labels = noisy_classes(0, 3700, 4)
    asked = []

    def counting(A, B):
        asked.append(len(A) * len(B))
        return rbf_kernel(A, B, 0.25)

    model = SVC(kernel=counting, **options).fit(rows, labels)
    assert (asked == [3700**2]) == is_kept
    peer = svm.SVC(gamma=0.25).fit(rows, labels)
    np.testing.assert_allclose(values(model, rows[:50]), values(peer, rows[:50]), atol=0.01)
